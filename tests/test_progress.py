"""What a terminal shows during a long job."""

import re
from functools import partial
from itertools import count

import pytest
import rich.console
import rich.progress
from clips import write_clip
from helpers import save, scene

from unweather.cli import terminal


class EagerProgress(rich.progress.Progress):
    """Drawn at every update, however fast the work is."""

    def update(self, *arguments, **changes):
        super().update(*arguments, refresh=True, **changes)


@pytest.mark.parametrize("source", ["clip.mp4", "frames"])
def test_progress_and_time_left_are_shown(source, tmp_path, command, monkeypatch):
    frames = [scene(seed) for seed in range(10)]
    write_clip(tmp_path / "clip.mp4", frames)
    for index, frame in enumerate(frames):
        save(tmp_path / "frames" / f"{index}.png", frame)
    monkeypatch.setenv("TERM", "xterm")
    screen = partial(
        rich.console.Console,
        force_terminal=True,
        force_interactive=True,
        color_system=None,
        width=80,
    )
    monkeypatch.setattr(terminal, "Console", screen)
    monkeypatch.setattr(terminal, "Progress", partial(EagerProgress, get_time=count().__next__))
    status, _, lines = command("restore", tmp_path / source, "--strength", 0)
    shown = re.findall(r"\.(?:mp4|png) .*?(\d+)% (\d:\d\d:\d\d)", "\n".join(lines))
    shares = [int(share) for share, left in shown if left != "0:00:00"]
    assert (status, shares) == (0, sorted(shares))
    assert len(set(shares)) >= 5
