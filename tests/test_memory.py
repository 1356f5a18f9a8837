"""The manual's bound on memory, measured in a process of its own."""

import sys

import numpy as np
import PIL.Image
import pytest
from helpers import noisy, psnr
from runs import python

import unweather

MEASURE = """
import re, sys
from pathlib import Path
import torch
from unweather.cli import run

def size(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

before = size("VmRSS")
assert run(sys.argv[1:]) == 0
print(size("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_24_megapixel_photo_comes_back_whole_within_the_default_budget(photo, tmp_path):
    pixels = np.tile(noisy(photo, 5), (16, 24, 1))[:4000, :6000]
    PIL.Image.fromarray(pixels).save(tmp_path / "a.jpg", quality=90)
    tiny = {
        "widths": (16, 16),
        "encoder_blocks": (1, 0),
        "decoder_blocks": (0, 1),
        "windows": (0, 0),
    }
    unweather.save_model(
        unweather.create_model("priornet", global_width=0, **tiny), tmp_path / "net"
    )
    done = python("-c", MEASURE, "restore", tmp_path / "a.jpg", "--model", tmp_path / "net")
    assert done.returncode == 0, done.stderr
    target, grown = done.stdout.splitlines()
    # The network's 600 MB, the picture twice, and the libraries other than PyTorch.
    assert int(grown) < 600e6 + 2 * pixels.nbytes + 250e6
    with PIL.Image.open(target) as result:
        assert result.size == (6000, 4000)
        assert psnr(result.crop((5900, 3900, 6000, 4000)), pixels[3900:, 5900:]) > 25
