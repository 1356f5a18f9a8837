"""Small networks of each kind that the prior can be injected into."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import unweather
from unweather.layers.windows import Windows


class SwinLikeAttention(nn.Module):
    def __init__(self, dim, num_heads):
        super().__init__()
        self.num_heads, self.qkv, self.softmax = num_heads, nn.Linear(dim, 3 * dim), nn.Softmax(-1)

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return (self.softmax(q @ k.mT + mask) @ v).transpose(1, 2).flatten(2)


class SwinLikeBlock(nn.Module):
    """It has the attributes and the arguments of SwinIR's block."""

    def __init__(self, shift_size):
        super().__init__()
        self.window_size, self.shift_size, self.attn = 4, shift_size, SwinLikeAttention(8, 2)

    def forward(self, x, x_size):
        windows = Windows(*x_size, self.window_size, self.shift_size)
        regions = windows.regions(len(x), x.device)
        mask = (
            0 if regions is None else -100 * (regions[:, None, None] != regions[:, None, :, None])
        )
        return x + windows.merge(self.attn(windows.cut(x.unflatten(1, x_size)), mask)).flatten(1, 2)


class SwinLike(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.stem, self.checkpoints = nn.Conv2d(3, 8, 3, padding=1), checkpoints
        self.blocks = nn.ModuleList(SwinLikeBlock(shift) for shift in (0, 2, 0))

    def forward(self, image):
        x, size = self.stem(image).flatten(2).mT, tuple(image.shape[2:])
        for block in self.blocks:
            x = (
                checkpoint(block, x, size, use_reentrant=False)
                if self.checkpoints
                else block(x, size)
            )
        return x


class Encoder(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.stem, self.token = nn.Conv2d(3, 16, 4, 4), nn.Parameter(torch.randn(1, 1, 16))
        layer = nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=batch_first)
        self.batch_first = batch_first

    def forward(self, image):
        x = torch.cat([self.token.expand(len(image), 1, -1), self.stem(image).flatten(2).mT], 1)
        return self.encoder(x if self.batch_first else x.transpose(0, 1))


class Multihead(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.attention = nn.Conv2d(3, 8, 2, 2), nn.MultiheadAttention(8, 2)

    def forward(self, image):
        x = self.stem(image).flatten(2).permute(2, 0, 1)
        return self.attention(x, x, x)[0]


def vit(implementation):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": (16, 24), "patch_size": 4}
    config = transformers.ViTConfig(
        num_hidden_layers=3,
        num_attention_heads=2,
        initializer_range=0.3,
        attn_implementation=implementation,
        **sizes,
    )
    return transformers.ViTForImageClassification(config)


def swin2sr():
    import transformers

    config = transformers.Swin2SRConfig(
        embed_dim=8, depths=[3], num_heads=[2], window_size=4, drop_path_rate=0.0
    )
    return transformers.Swin2SRForImageSuperResolution(config)


def window_transformer(**settings):
    small = {"width": 8, "blocks": (3,), "heads": 2, "window": 4, "hog": False}
    return unweather.create_model("window-transformer", **small | settings)


# How to make each, and what `inject_hog` must be told. All take pictures of 16x24.
HOSTS = {
    "window-transformer": (window_transformer, {}),
    "swin-like": (SwinLike, {}),
    "swin2sr": (swin2sr, {}),
    "vit": (lambda: vit("sdpa"), {}),
    "vit-eager": (lambda: vit("eager"), {}),
    "encoder": (Encoder, {"patch": 4}),
    "encoder-tokens-first": (lambda: Encoder(batch_first=False), {"grid": (4, 6)}),
    "multihead": (Multihead, {"patch": 2}),
}


def output_of(model, image):
    result = model(image)
    return result if isinstance(result, torch.Tensor) else result[0]
