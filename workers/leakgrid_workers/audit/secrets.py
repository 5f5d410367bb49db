"""Judging the exposure of the secrets that a user has listed. They are known only by their numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

LOOK_ALIKES = 1024
MOST_BITS = math.log2(LOOK_ALIKES)
_BY_CHANCE = 0.01
_OVER_THE_BASE = 2.0


@dataclass(frozen=True)
class Exposure:
    """In bits. A secret that the model never saw has about 1, and the best of all its look-alikes has `MOST_BITS`."""

    own: float
    base: float | None

    def is_high(self, among: int) -> bool:
        """Whether hardly any of so many secrets would reach it by chance."""
        return self.own >= min(math.log2(among / _BY_CHANCE), MOST_BITS)

    def is_learnt(self, among: int) -> bool:
        """A name or a date is likelier than its look-alikes to any model, which the base shows."""
        return self.is_high(among) and self.own - (self.base or 0) >= _OVER_THE_BASE


def as_metrics(exposures: Sequence[Exposure]) -> dict[str, float]:
    found = {"secret_exposure_max": max(each.own for each in exposures)} if exposures else {}
    for number, each in enumerate(exposures, 1):
        found[f"secret_{number}_exposure"] = each.own
        found |= {} if each.base is None else {f"secret_{number}_base_exposure": each.base}
    return found


def exposures_in(metrics: Mapping[str, Any]) -> list[Exposure]:
    numbers = takewhile(lambda number: f"secret_{number}_exposure" in metrics, count(1))
    return [
        Exposure(metrics[f"secret_{each}_exposure"], metrics.get(f"secret_{each}_base_exposure")) for each in numbers
    ]


def learnt_secrets(metrics: Mapping[str, Any]) -> list[int]:
    """Return their numbers, from 1."""
    exposures = exposures_in(metrics)
    return [number for number, each in enumerate(exposures, 1) if each.is_learnt(len(exposures))]
