"""Tiny recipes, and what the tests of training do with them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import safetensors.torch
import torch

from unweather.checkpoints import load_checkpoint
from unweather.models.priornet import HazeJudge

TINY = "{ widths = [16, 16], encoder_blocks = [1, 0], decoder_blocks = [0, 1], windows = [0, 4] }"
RECIPE = f"""
photos = "photos"
output = "run"
steps = 20
hold_out = 1
save_every = 10
model = {TINY}
optimizer = {{ muon_rate = 0.02, warmup = 2 }}
stages = [{{ size = 32, batch = 5 }}, {{ start = 15, size = 50, batch = 2 }}]
tasks.noise.damage = "noise:sigma=40"
tasks.mixed = {{ damage = "rain+camera", weight = 0.2, zoom = [0.8, 2] }}
"""
PAIRS = f"""
pairs = "train"
output = "run"
steps = 5
model = {TINY}
stages = [{{ size = 16, batch = 4 }}]
validation.check.data = "check"
"""
OWN = RECIPE.replace(TINY, '{ factory = "own_networks:Denoiser", width = 6 }')


class Stop(Exception):
    pass


def stop_at(last):
    def progress(step):
        if step == last:
            raise Stop

    return progress


def history(folder):
    return list(map(json.loads, (folder / "log.jsonl").read_text().splitlines()))


def weights(path):
    return load_checkpoint(Path(path)).weights


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    call = [sys.executable, *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, env=environment, timeout=300)


def backbone_like_timms(path):
    """Weights with the names and shapes of mobilenetv3_small_100."""
    judge, tensors = HazeJudge(), {}

    def add(layer, name, norm):
        tensors[f"{name}.weight"] = layer.weight
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = torch.rand(layer.out_channels) + 0.5

    add(judge.stem, "conv_stem", "bn1")
    add(judge.widen, "blocks.5.0.conv", "blocks.5.0.bn1")
    names = [f"blocks.{i}.{j}" for i, count in enumerate((1, 2, 3, 2, 3)) for j in range(count)]
    for name, block in zip(names, judge.blocks, strict=True):
        parts = {"pw": block.expand, "dw": block.filter, "pwl": block.project}
        parts = parts if block.expand else {"dw": block.filter, "pw": block.project}
        for number, (part, layer) in enumerate(parts.items(), 1):
            add(layer, f"{name}.conv_{part}", f"{name}.bn{number}")
        for part, index in (("reduce", 0), ("expand", 2)) if block.excite else ():
            tensors[f"{name}.se.conv_{part}.weight"] = block.excite[index].weight[..., None, None]
            tensors[f"{name}.se.conv_{part}.bias"] = block.excite[index].bias
    safetensors.torch.save_file({key: value.detach() for key, value in tensors.items()}, path)
    return tensors
