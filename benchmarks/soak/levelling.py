"""The rule that says whether a series of samples has levelled off."""

from typing import NamedTuple

FEWEST_SAMPLES = 9
RULE = (
    "The first third of a stretch is for warming up. A figure is level if its 20th percentile "
    "rises from the second third to the last by no more than its allowance."
)


class Verdict(NamedTuple):
    earlier: float
    later: float
    allowance: float

    @property
    def is_level(self):
        return self.later - self.earlier <= self.allowance


def judge(samples, allowance):
    """Work under way lifts a sample now and then. Only what is never given back lifts them all."""
    if len(samples) < FEWEST_SAMPLES:
        raise ValueError(f"{len(samples)} samples are too few to judge: it takes {FEWEST_SAMPLES}")
    third = len(samples) // 3
    earlier, later = samples[-2 * third : -third], samples[-third:]
    return Verdict(_floor(earlier), _floor(later), allowance)


def _floor(samples):
    return sorted(samples)[(len(samples) - 1) // 5]
