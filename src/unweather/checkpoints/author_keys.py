"""The names in the authors' checkpoints, and ours for the same tensors."""

import re
from collections.abc import Callable

from unweather.checkpoints.reading import Tensors

Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def _from_zero(template: str, first: int = 1) -> Callable[[re.Match[str]], str]:
    return lambda match: template.format(int(match[1]) - first)


def _deepest_first(template: str, last: int) -> Callable[[re.Match[str]], str]:
    return lambda match: template.format(last - int(match[1]))


# Each rule replaces whole parts of a dotted name. They apply in turn.
_SORTING: list[Rule] = [
    (r"patch_embed\.proj", "stem"),
    (r"encoder_level(\d)", _from_zero("encoders.{}")),
    (r"latent", "encoders.3"),
    (r"decoder_level(\d)", _from_zero("decoders.{}")),
    (r"down(\d)_\d\.body\.0", _from_zero("downs.{}")),
    (r"up\d_(\d)\.body\.0", _from_zero("ups.{}")),
    (r"skip_patch_embed(\d)\.proj\.1", _from_zero("pyramid.{}.0")),
    (r"skip_patch_embed(\d)\.proj\.2", _from_zero("pyramid.{}.1")),
    (r"reduce_chan_level_(\d)", _from_zero("add_image.{}")),
    (r"reduce_chan_level(\d)", _from_zero("add_skip.{}")),
    (r"output", "head"),
    (r"attn_g(_spatial)?", "attention"),
    (r"qkv_dwconv", "qkv_depthwise"),
    (r"bin_proj", "embed_histogram"),
    (r"ffn", "feed_forward"),
    (r"project_in", "expand"),
    (r"project_out", "project"),
    (r"dwconv_5", "dense"),
    (r"dwconv_dilated2_1", "dilated"),
    (r"decompose", "contrast.shared"),
    (r"sigma", "contrast"),
]
_CODE: list[Rule] = [
    (r"patch_embed", "stem"),
    (r"^encoder", "encoders"),
    (r"^decoder\.(\d)", _deepest_first("decoders.{}", 3)),
    (r"downsampler\.(\d)\.0", r"downs.\1"),
    (r"upsampler\.(\d)\.1", _deepest_first("ups.{}", 2)),
    (r"conv_last", "head"),
    (r"norm1", "attention_norm"),
    (r"norm2", "feed_forward_norm"),
    (r"ca", "attention"),
    (r"ch_sp_squeeze\.0", "squeeze_channels"),
    (r"ch_sp_squeeze\.1", "squeeze_cells"),
    (r"channel_attention", "over_channels"),
    (r"spatial_attention", "over_positions"),
    (r"group_qkv", "qkv"),
    (r"group_fus", "fuse"),
    (r"t", "temperature"),
    (r"sp_ch_unsqueeze\.0", "spread_cells"),
    (r"sp_ch_unsqueeze\.2", "spread_channels"),
    (r"da", "feed_forward"),
    (r"group_conv\.0", "mix"),
    (r"group_conv\.1", "pairs"),
    (r"post_conv", "project"),
]
_FCANET: list[Rule] = [
    (r"^conv1", "stem.conv"),
    (r"^bn1", "stem.norm"),
    (r"layer(\d)", _from_zero("stages.{}")),
    (r"conv(\d)", _from_zero("branch.{}.conv")),
    (r"bn(\d)", _from_zero("branch.{}.norm")),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"att", "attention"),
    (r"fc\.0", "reduce"),
    (r"fc\.2", "expand"),
    (r"^fc", "classifier"),
    (r"dct_layer\.weight", "filters"),
]
# No name of one system means something else in another, so one list serves them all.
_RULES = [
    (re.compile(rf"(?<![^.])(?:{pattern})(?![^.])"), replacement)
    for pattern, replacement in (*_SORTING, *_CODE, *_FCANET)
]
_PREFIXES = re.compile(r"^((module|net|_orig_mod)\.)*")
_CONSTANTS = ("sobel_x", "sobel_y")


def rename(tensors: Tensors) -> Tensors:
    """A whole network, a block or a layer under our names. Ours pass through unchanged."""
    learned = {key: value for key, value in tensors.items() if not key.endswith(_CONSTANTS)}
    return _with_keys(without_prefixes(learned), our_name)


def without_prefixes(tensors: Tensors) -> Tensors:
    # Beside its `net`, a Lightning module may hold losses and metrics that have tensors too.
    inside = {key: value for key, value in tensors.items() if re.match(r"(module\.)?net\.", key)}
    return _with_keys(inside or tensors, lambda key: _PREFIXES.sub("", key))


def _with_keys(tensors: Tensors, change: Callable[[str], str]) -> Tensors:
    changed = {change(key): value for key, value in tensors.items()}
    # Two networks under different prefixes must not be mixed into one.
    return changed if len(changed) == len(tensors) else tensors


def our_name(key: str) -> str:
    for pattern, replacement in _RULES:
        key = pattern.sub(replacement, key)
    return key
