"""One picture for each prior, and for each kind of attention."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.inject.attaching import PRIOR
from unweather.layers import CondensedAttention, FrequencyAttention, HogAttention, HogBias
from unweather.layers.ordered_attention import OrderedAttention
from unweather.layers.swin import SwinBlock
from unweather.layers.windows import Windows
from unweather.visualize.drawing import (
    Picture,
    as_picture,
    bars,
    by_hue,
    enlarged,
    heat,
    sheet,
)
from unweather.visualize.watching import watch

_PANEL, _WIDE = 192, 384
_MOST_PANELS = 4


class Scene(NamedTuple):
    """What a network is shown, (1, C, H, W), and the chosen x and y as shares of its sides."""

    image: Tensor
    mark: tuple[float, float]

    def cell(self, height: int, width: int) -> tuple[int, int]:
        return int(self.mark[1] * height), int(self.mark[0] * width)


def orientations(image: Tensor) -> Picture:
    """The hue is the direction that leads in `ops.hog`: red for upright edges, cyan for level."""
    histogram = ops.hog(image)[0]
    angles = torch.arange(len(histogram))[:, None, None] * (2 * math.pi / len(histogram))
    x, y = (histogram * angles.cos()).sum(0), (histogram * angles.sin()).sum(0)
    return by_hue(torch.atan2(y, x) / (2 * math.pi) % 1, x.hypot(y) / 3)


def magnitudes(image: Tensor) -> Picture:
    return heat(ops.edge_code(image, bins=1)[0, -1].sqrt())


def prior_of(layer: nn.Module) -> HogBias | None:
    if not isinstance(layer, HogAttention | SwinBlock):
        return None
    prior = layer.prior if isinstance(layer, HogAttention) else getattr(layer, PRIOR, None)
    return prior if isinstance(prior, HogBias) and prior.window else None


def attention(network: nn.Module, layer: nn.Module, scene: Scene) -> Picture:
    """Where the chosen pixel looks within its window, by head. The layer's prior is spoiled."""
    prior = prior_of(layer)
    assert prior is not None
    assert prior.window is not None
    given, (guided,) = watch(network, layer, scene.image)
    for parameter in prior.parameters():
        parameter.zero_()
    (plain,) = watch(network, layer, scene.image).weights

    height, width = given.shape[2:] if isinstance(layer, HogAttention) else given.shape[1:3]
    side, stride = prior.window, scene.image.shape[2] // height
    windows, (row, column) = Windows(height, width, side, layer.shift), scene.cell(height, width)  # type: ignore[arg-type]
    places = windows.cut(torch.arange(1, height * width + 1).view(1, height, width, 1))[..., 0]
    ((window, query),) = (places == row * width + column + 1).nonzero().tolist()
    finer = Windows(*(stride * number for number in windows))
    pixels = finer.cut(scene.image.permute(0, 2, 3, 1))[window].T.unflatten(1, (stride * side, -1))

    mark = ((query % side + 0.5) / side, (query // side + 0.5) / side)
    both = torch.stack([plain[window, :, query], guided[window, :, query]]).unflatten(2, (side, -1))
    shares = both / both.amax((0, 2, 3), keepdim=True)
    sources = [
        ("around the pixel", enlarged(as_picture(scene.image[0]), _PANEL, scene.mark)),
        ("its window", enlarged(as_picture(pixels), _PANEL, mark)),
    ]
    return sheet(
        [
            [source]
            + [
                (f"head {n}, {word} the prior", enlarged(heat(s), _PANEL, mark))
                for n, s in enumerate(heads)
            ]
            for source, word, heads in zip(sources, ("without", "with"), shares, strict=True)
        ]
    )


def bins(network: nn.Module, layer: OrderedAttention, scene: Scene) -> Picture:
    """The bin that each pixel is sorted into, from the lowest in black."""
    maps = layer.bins(watch(network, layer, scene.image).given)[0]
    # Half of the channels have been moved about in space, so the last ones are shown.
    shown = list(enumerate(maps))[-_MOST_PANELS + 1 :]
    panels = [
        (
            f"{layer.heads} bins" + f", channel {n}" * (len(maps) > 1),
            heat(m / max(1, layer.heads - 1)),
        )
        for n, m in shown
    ]
    panels.insert(0, ("the picture", as_picture(scene.image[0])))
    size = panels[0][1].size
    return sheet([[(label, enlarged(p.resize(size, 0), _WIDE * 2 // 3)) for label, p in panels]])


def superpixels(network: nn.Module, layer: CondensedAttention, scene: Scene) -> Picture:
    """Where the chosen pixel's superpixel looks: the mean of the heads, and the choosiest one."""
    given, (weights,) = watch(network, layer.over_positions, scene.image)
    height, width = given.shape[2:]
    row, column = scene.cell(height, width)
    heads = weights[0, :, row * width + column].unflatten(1, (height, width))
    chosen = int(heads.amax((1, 2)).argmax())
    panels = [("the picture", as_picture(scene.image[0]))]
    for label, shares in (("all heads", heads.mean(0)), (f"head {chosen}", heads[chosen])):
        low, high = shares.min(), shares.max()
        picture = heat((shares - low) / (high - low + 1e-12)).resize(panels[0][1].size, 0)
        panels.append((f"{label}: weights from {low:.2g} to {high:.2g}", picture))
    return sheet([[(label, enlarged(p, _WIDE * 3 // 4, scene.mark)) for label, p in panels]])


def frequencies(network: nn.Module, layer: FrequencyAttention, scene: Scene) -> Picture:
    """The layer's basis functions, and the weight that it gives each channel of this picture."""
    gates = layer.gates(watch(network, layer, scene.image).given)[0]
    pairs, runs, counts = layer.channel_frequencies.unique_consecutive(True, True, dim=0)
    filters = layer.dct_filters() if layer.filters is None else layer.filters
    firsts = filters[counts.cumsum(0) - counts]
    shares = F.normalize(firsts.flatten(1), torch.inf).view_as(firsts) / 2 + 0.5
    panels = [
        (f"{u}, {v}", enlarged(as_picture(basis[None]), 84))
        for (u, v), basis in zip(pairs.tolist(), shares, strict=True)
    ]
    label = f"the weights of the {len(gates)} channels, from 0 to 1, in a hue for each frequency"
    chart = bars(gates, runs / len(pairs), 8 * 92 - 8)
    return sheet(
        [*(panels[start : start + 8] for start in range(0, len(panels), 8)), [(label, chart)]]
    )
