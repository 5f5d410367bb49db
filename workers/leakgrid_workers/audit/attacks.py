"""Membership attacks. A higher score means member, and no threshold is ever chosen on the target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.signals import Signals


@dataclass(frozen=True)
class Attack:
    score: Callable[[Arrays], Array]
    """Ranks one side's examples."""
    guess: Callable[[Arrays, Signals], Array]
    """Says which of one side's examples are members, given each repeat's shadow."""


def _low_loss(side: Arrays) -> Array:
    """The margin orders examples as the loss does, and doesn't round to a tie."""
    return side["margin"]


def _malt_median(side: Arrays, shadow: Signals) -> Array:
    medians = [np.median(rows["loss"], axis=1, keepdims=True) for rows in (shadow.members, shadow.others)]
    return side["loss"] <= (medians[0] + medians[1]) / 2


def _malt_mean(side: Arrays, shadow: Signals) -> Array:
    return side["loss"] <= shadow.members["loss"].mean(axis=1, keepdims=True)


ATTACKS = {
    "malt_median": Attack(_low_loss, _malt_median),
    "malt_mean": Attack(_low_loss, _malt_mean),
}
