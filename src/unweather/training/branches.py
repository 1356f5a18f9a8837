"""Teaching one branch of a priornet, with labels that say what each picture suffers from."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from unweather.errors import UsageError
from unweather.fixes import COLOUR_FIXES, LOCAL_FIXES
from unweather.models import PriorNet
from unweather.models.priornet.survey import joint_odds
from unweather.models.priornet.transforms import place_of


class Branch(nn.Module, ABC):
    """Maps pictures and the fixes that are asked for to the results, and to the log-odds of the
    last of `fixes`, as many as it can detect. The rest of the network is frozen.
    """

    fixes: ClassVar[tuple[str, ...]]
    whole: ClassVar[bool]

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        if not isinstance(network, PriorNet) or network.surveyor is None:
            raise UsageError("branch needs a priornet whose global_width is above 0")
        self.network, self.surveyor = network, network.surveyor

    def freeze_the_rest(self) -> None:
        self.network.requires_grad_(False)
        self.taught().requires_grad_(True)

    @abstractmethod
    def taught(self) -> nn.Module: ...

    @abstractmethod
    def forward(self, images: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]: ...


class LocalBranch(Branch):
    """The detector learns from the same patches."""

    fixes, whole = LOCAL_FIXES, False

    def taught(self) -> nn.Module:
        local = (part for part in self.network.children() if part is not self.surveyor)
        return nn.ModuleList([*local, self.surveyor.detector])

    def forward(self, images: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.repair(images, asked), self.surveyor.detector(images)


class DetectorBranch(Branch):
    """Alone, it learns from several times as many patches in the same time."""

    fixes, whole = LOCAL_FIXES, False

    def taught(self) -> nn.Module:
        return self.surveyor.detector

    def forward(self, images: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        return images, self.surveyor.detector(images)


class ColourBranch(Branch):
    fixes, whole = COLOUR_FIXES, True

    def taught(self) -> nn.Module:
        return self.surveyor.colour

    def forward(self, images: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        reading, place = self.surveyor.colour(images), place_of(images, 0, 0, *images.shape[2:])
        hazy, dark = asked[..., None, None].chunk(2, 1)
        # Each transform was read from the picture as it is, so each is applied to that.
        change = reading.dehazing(images, place, hazy * (1 - dark)) - images
        return reading.brightening(images, place, dark) + change, reading.odds


class JudgeBranch(Branch):
    """It is marked on the joint verdict, and so learns where the colour network errs."""

    fixes, whole = ("haze",), True

    def taught(self) -> nn.Module:
        if self.surveyor.judge is None:
            raise UsageError("this network has no haze judge; give a backbone to start one from")
        return self.surveyor.judge

    def forward(self, images: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        by_colour = self.surveyor.colour(images).odds[:, :1]
        return images, joint_odds(by_colour, self.taught()(images))


BRANCHES: dict[str, type[Branch]] = {
    "local": LocalBranch,
    "detector": DetectorBranch,
    "colour": ColourBranch,
    "judge": JudgeBranch,
}
