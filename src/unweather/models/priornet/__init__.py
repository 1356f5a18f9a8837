"""The shipped network: a local branch for each tile, and a global one that all tiles share."""

from unweather.models.priornet.config import PRESETS, PriorNetConfig
from unweather.models.priornet.judge import HazeJudge
from unweather.models.priornet.network import PriorNet
from unweather.models.priornet.survey import Survey

__all__ = ["PRESETS", "HazeJudge", "PriorNet", "PriorNetConfig", "Survey"]
