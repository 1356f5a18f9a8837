"""Scoring under named protocols."""

from unweather.evaluation.folders import evaluate
from unweather.evaluation.protocols import PROTOCOLS, Protocol
from unweather.evaluation.scores import Scores

__all__ = ["PROTOCOLS", "Protocol", "Scores", "evaluate"]
