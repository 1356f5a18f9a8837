"""What a run tells about itself: messages, a log, curves and sample pictures."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from unweather import media
from unweather.storage import write_atomically

log = logging.getLogger(__name__)

LOG, SAMPLES = "log.jsonl", "samples.png"


class Journal:
    def __init__(self, output: Path, step: int) -> None:
        self.output = output
        # Points from after the checkpoint belong to steps that are about to be taken again.
        self.curves = SummaryWriter(str(output / "tensorboard"), purge_step=step + 1)

    def note_step(self, step: int, loss: float, rate: float) -> None:
        self.curves.add_scalar("train/loss", loss, step)
        self.curves.add_scalar("train/share of rate", rate, step)

    def note_validation(self, history: list[dict[str, Any]], samples: Tensor | None) -> None:
        step, loss, sets = (history[-1][key] for key in ("step", "loss", "validation"))
        for name, measures in sets.items():
            for measure in measures.keys() & {"psnr", "ssim", "top1", "top5"}:
                self.curves.add_scalar(f"{measure}/{name}", measures[measure], step)
        if samples is not None:
            self.curves.add_image("damaged, restored, clean", samples, step)
            pixels = media.from_float(samples.permute(1, 2, 0).numpy(), np.dtype(np.uint8))
            media.write(media.Picture("PNG", [media.Page(pixels)]), self.output / SAMPLES)
        self.curves.flush()
        self.write_log(history)
        shown = "".join(f", {name} {_headline(measures)}" for name, measures in sets.items())
        log.info("step %d: loss %.4f%s", step, loss, shown)

    def write_log(self, history: list[dict[str, Any]]) -> None:
        lines = "".join(json.dumps(entry) + "\n" for entry in history)
        write_atomically(self.output / LOG, lines.encode())

    def close(self) -> None:
        self.curves.close()


def _headline(measures: dict[str, float]) -> str:
    forms = {"psnr": "{:.2f} dB", "top1": "top-1 {:.1f}%"}
    score = " ".join(form.format(measures[key]) for key, form in forms.items() if key in measures)
    return score + (f" ({measures['count']} images)" if "count" in measures else "")
