"""The size and cost of each preset. Counting them takes ten seconds, so a test does it."""

from typing import NamedTuple


class Overview(NamedTuple):
    """`gmac` is for 256x256, or 224x224 for a classifier."""

    parameters: int
    gmac: float
    made_for: str


OVERVIEW = {
    "priornet": Overview(2_629_123, 6.1, "all the damage, fast"),
    "window-transformer": Overview(878_343, 68.9, "a host for the HOG prior"),
    "window-transformer-small": Overview(49_507, 4.3, "training on a CPU"),
    "hogformer": Overview(16_646_220, 114.3, "weather, noise, blur and low light"),
    "hogformer-small": Overview(490_835, 3.0, "training on a CPU"),
    "histoformer": Overview(16_615_100, 113.3, "rain, snow and raindrops"),
    "histoformer-small": Overview(489_218, 3.0, "training on a CPU"),
    "code": Overview(12_232_867, 55.1, "noise and blur"),
    "code-grey": Overview(12_230_561, 55.0, "noise and JPEG damage, in grey"),
    "code-small": Overview(525_511, 2.1, "training on a CPU"),
    "fcanet34": Overview(21_954_856, 3.7, "classification"),
    "fcanet50": Overview(28_071_976, 4.1, "classification"),
    "fcanet101": Overview(49_292_328, 7.8, "classification"),
    "fcanet152": Overview(66_770_984, 11.5, "classification"),
}
