"""Learning to classify: the data, the loss and the validation that a recipe asks for."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather.checkpoints import load_model
from unweather.checkpoints.models import Checkpoint
from unweather.data.classes import ClassSource, find_classes
from unweather.errors import UsageError
from unweather.evaluation.classification import score_examples
from unweather.models import PRESETS, FcaNet, FcaNetConfig
from unweather.training.networks import starting_network
from unweather.training.problem import Measures, Run, naming, open_library, refuse_overlap, split
from unweather.training.recipe import Recipe


class Classification:
    def __init__(self, recipe: Recipe, given: nn.Module | None, saved: Checkpoint | None) -> None:
        assert recipe.classes is not None
        assert recipe.photos is not None
        self.settings, self.size = recipe.classes, recipe.stages[-1].size
        examples, labels = find_classes(recipe.photos)
        preset = PRESETS.get(str(recipe.model.get("name")))
        own = given is not None or "factory" in recipe.model or (recipe.init and not recipe.model)
        if not own and not isinstance(preset, FcaNetConfig):
            raise UsageError("[classes] needs a classifier: set model.name to fcanet34 or the like")
        from_data: dict[str, object] = {"classes": len(labels)}
        if recipe.init and not own and isinstance(before := load_model(recipe.init), FcaNet):
            from_data = {"classes": before.config.classes, "labels": before.config.labels}
        self.network = self.pupil = starting_network(recipe, given, saved, **from_data)
        if isinstance(self.network, FcaNet):
            _teach_classes(self.network, labels, self.size, self.settings.crop)

        trained, held = split(examples, [example.name for example in examples], recipe.hold_out)
        self.sets = {"hold_out": held} if held else {}
        for name, wanted in recipe.validation.items():
            with naming(f"validation.{name}"):
                self.sets[name] = find_classes(wanted.data, labels)[0]
        checked = {name: [example.path for example in found] for name, found in self.sets.items()}
        paths = [example.path for example in trained]
        self.library = open_library(recipe, [*paths, *(p for ps in checked.values() for p in ps)])
        refuse_overlap(recipe, self.library, paths, checked)
        self.source = ClassSource(
            self.library, trained, recipe.seed, self.settings.smallest_crop, self.settings.mirror
        )

    def loss(self, run: Run, *batch: Tensor) -> Tensor:
        pictures, labels = batch
        return F.cross_entropy(
            run(pictures).float(), labels, label_smoothing=self.settings.smoothing
        )

    def validate(self, network: nn.Module, precision: torch.dtype) -> Measures:
        return {
            name: score_examples(examples, network.eval(), self.size, self.settings.crop).means
            | {"count": len(examples)}
            for name, examples in self.sets.items()
        }

    def samples(self, network: nn.Module, precision: torch.dtype) -> None:
        return None


def _teach_classes(network: FcaNet, labels: tuple[str, ...], size: int, crop: float) -> None:
    """Weights that were trained on other classes get a new last layer, which starts undecided."""
    config = network.config
    if config.classes != len(labels) or config.labels not in ((), labels):
        network.classifier = nn.Linear(network.classifier.in_features, len(labels))
        for parameter in network.classifier.parameters():
            nn.init.zeros_(parameter)
    network.config = replace(
        config, classes=len(labels), labels=labels, picture_size=size, crop=crop
    )
