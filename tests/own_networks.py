"""Networks as users write them, for recipes to name."""

import torch
from torch import nn


class Denoiser(nn.Module):
    """With dropout, batch norm, an unused layer, and names like the authors' checkpoints'."""

    def __init__(self, width=8):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 3, padding=1)
        self.net = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.1))
        self.output = nn.Conv2d(width, 3, 3, padding=1)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return x + 0.1 * self.output(self.net(self.conv1(x)))


def doubler():
    return nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))


def strided():
    return nn.Sequential(nn.PixelUnshuffle(4), nn.Conv2d(48, 48, 1), nn.PixelShuffle(4))


class Awkward(nn.Module):
    """Computed weights, a `view` of its input and an FFT, none of which every tool allows for."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.utils.weight_norm(nn.Conv2d(3, 3, 3, padding=1))

    def forward(self, x):
        flat = self.conv1(x).view(len(x), -1)
        return x + 0.1 * torch.fft.irfft(torch.fft.rfft(flat), flat.shape[1]).view(x.shape)
