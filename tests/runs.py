"""Tiny recipes, and what the tests of training do with them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from unweather.checkpoints import load_checkpoint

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
