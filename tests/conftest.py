import os

import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import settings

import unweather
from unweather.cli import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
# On a GPU, float32 should mean what it does on a CPU, and runs should repeat.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.deterministic = True
# Two workers share the cores. Subprocesses inherit this.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photo():
    pixels = np.array(skimage.data.astronaut()[20:276, 100:356])
    pixels.setflags(write=False)
    return pixels


@pytest.fixture(scope="session")
def restorer():
    return unweather.Restorer()


@pytest.fixture
def command(capfd):
    """Runs the command, and returns its exit status, standard output and lines of errors.

    Most test pictures are clean, so the note that says so is left out unless it is asked for.
    """

    def call(*arguments, notes=False):
        status = run([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        lines = [line for line in err.splitlines() if notes or "almost nothing" not in line]
        return status, out, lines

    return call
