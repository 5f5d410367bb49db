"""Judging the exposure of the secrets that a user has listed. They are known only by their numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import count, takewhile
from typing import Any

LOOK_ALIKES = 1024
MOST_BITS = math.log2(LOOK_ALIKES)
_BY_CHANCE, _SUSPECT_FROM = 0.01, 5.0
_OVER_THE_BASE = 2.0
Known = Enum("Known", "LEARNT PERHAPS LIKELY_ANYWAY OUT_OF_CONTEXT NO_SIGN")


@dataclass(frozen=True)
class Exposure:
    """In bits. A secret that the model never saw has about 1, and the best of all its look-alikes has `MOST_BITS`."""

    own: float
    base: float | None
    lacks_context: bool = False
    """Whether it is in none of the texts, and was read with next to nothing before it."""

    def standing(self, among: int) -> Known:
        """A name or a date is likelier than its look-alikes to any model, which the base shows."""
        if self.own < _SUSPECT_FROM:
            return Known.OUT_OF_CONTEXT if self.lacks_context else Known.NO_SIGN
        if self.own - (self.base or 0) < _OVER_THE_BASE:
            return Known.LIKELY_ANYWAY
        return Known.LEARNT if self.own >= min(math.log2(among / _BY_CHANCE), MOST_BITS) else Known.PERHAPS


def as_metrics(exposures: Sequence[Exposure]) -> dict[str, float]:
    found = {"secret_exposure_max": max(each.own for each in exposures)} if exposures else {}
    for number, each in enumerate(exposures, 1):
        found[f"secret_{number}_exposure"] = each.own
        found |= {} if each.base is None else {f"secret_{number}_base_exposure": each.base}
        found |= {f"secret_{number}_lacks_context": 1.0} if each.lacks_context else {}
    return found


def exposures_in(metrics: Mapping[str, Any]) -> list[Exposure]:
    numbers = takewhile(lambda number: f"secret_{number}_exposure" in metrics, count(1))
    names = [f"secret_{each}_" for each in numbers]
    return [
        Exposure(metrics[f"{name}exposure"], metrics.get(f"{name}base_exposure"), f"{name}lacks_context" in metrics)
        for name in names
    ]


def standings(metrics: Mapping[str, Any]) -> list[Known]:
    exposures = exposures_in(metrics)
    return [each.standing(len(exposures)) for each in exposures]
