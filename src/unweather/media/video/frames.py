"""A frame's planes as RGB, and a change in RGB as new planes.

Only the change is converted back, so what is left alone suffers no round trip.
"""

import re

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.media.picture import Pixels, Refused

# By FFmpeg's code for the matrix, the shares of red and of blue in the luma.
_BT601, _BT709 = (0.299, 0.114), (0.2126, 0.0722)
_SHARES = {1: _BT709, 4: (0.3, 0.11), 5: _BT601, 6: _BT601, 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_FULL_RANGE = 2
_PLANAR = re.compile(r"yuvj?(420|422|444)p(10le|12le)?")


def as_planar(frame: av.VideoFrame) -> av.VideoFrame:
    """In the nearest format that has three planes of luma and chroma."""
    format = frame.format
    if _PLANAR.fullmatch(format.name):
        return frame
    if any(component.is_alpha for component in format.components):
        raise Refused("its transparency would be lost; restore its frames as pictures")
    full, half = format.chroma_width(2) == 2, format.chroma_height(2) == 1
    name = f"yuv{420 if half else 444 if full else 422}p"
    name += "10le" * (format.components[0].bits > 8)
    if not (format.is_rgb or format.has_palette):
        return frame.reformat(format=name)
    planar = frame.reformat(format=name, dst_colorspace="ITU709", dst_color_range="JPEG")
    planar.colorspace, planar.color_range = 1, _FULL_RANGE
    return planar


class Planes:
    """`rgb` is (H, W, 3), from 0 to 1."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self.frame, bits = frame, frame.format.components[0].bits
        self.step = 2 // frame.format.chroma_height(2), 2 // frame.format.chroma_width(2)
        # Players take an untagged picture for BT.709 if it is in high definition.
        usual = _BT709 if max(frame.width, frame.height) >= 1280 else _BT601
        full = frame.color_range == _FULL_RANGE or "j" in frame.format.name
        red, blue = _SHARES.get(frame.colorspace, _BT601 if "j" in frame.format.name else usual)
        luma = torch.tensor([red, 1 - red - blue, blue])
        chroma = (torch.eye(3)[[2, 0]] - luma) / torch.tensor([[2 - 2 * blue], [2 - 2 * red]])
        unit, self.white = 2 ** (bits - 8), 2**bits - 1
        spans = [self.white] * 3 if full else [219 * unit, 224 * unit, 224 * unit]
        self.matrix = torch.cat([luma[None], chroma]) * torch.tensor(spans)[:, None]
        self.zeros = (0 if full else 16 * unit, 128 * unit, 128 * unit)
        self.values = [
            torch.from_numpy(_view(frame, index).astype(np.float32)).sub_(zero)
            for index, zero in enumerate(self.zeros)
        ]
        wide = F.interpolate(torch.stack(self.values[1:])[None], None, self.step, "bilinear")[0]
        planes = torch.cat([self.values[0][None], wide[:, : frame.height, : frame.width]])
        rgb = planes.flatten(1).T @ self.matrix.inverse().T
        self.rgb: Pixels = rgb.clamp_(0, 1).view(frame.height, frame.width, 3).numpy()

    def changed_to(self, rgb: Pixels) -> av.VideoFrame:
        """A frame like the first, of any size."""
        same = rgb.shape == self.rgb.shape
        change = torch.from_numpy(rgb - self.rgb if same else np.ascontiguousarray(rgb))
        planes = (self.matrix @ change.flatten(0, 1).T).view(3, *rgb.shape[:2])
        coarse = F.avg_pool2d(planes[1:], self.step, ceil_mode=True)
        frame = av.VideoFrame(rgb.shape[1], len(rgb), self.frame.format.name)
        for index, plane in enumerate([planes[0], *coarse]):
            total: Tensor = plane + self.values[index] if same else plane
            _view(frame, index)[...] = total.add_(self.zeros[index]).round_().clamp_(0, self.white)
        for name in _TAGS:
            setattr(frame, name, getattr(self.frame, name))
        return frame


COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_TAGS = (*COLOUR_TAGS, "pts", "duration")


def _view(frame: av.VideoFrame, index: int) -> Pixels:
    plane, kind = frame.planes[index], "<u2" if frame.format.components[0].bits > 8 else "u1"
    count = plane.height * plane.line_size // np.dtype(kind).itemsize
    rows: Pixels = np.frombuffer(plane, kind, count)
    return rows.reshape(plane.height, -1)[:, : plane.width]
