"""Projecting leakage to sizes that were not measured.

Tobaben et al. find a power law: ln Φ⁻¹(AUC) is linear in ln n. But a curve can stay flat until the model runs out of
room, and then fall. So the interval allows for other slopes, and for more the more the curve has bent already.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from leakgrid.results.cells import Row
from leakgrid_workers.base.arrays import Array

REACH = 10
"""So many times the rows at hand is as far as a projection is trusted."""
_MEASURED_ERROR, _AUDIT_ERROR = 0.2, 0.41
"""Times √n, the standard errors of a size's AUC over its many models, and of one audit's on an even split."""
_FITTED = 3
_STEEPER, _FLATTER = 0.15, 0.08
"""How far the slope may change beyond anything that was seen."""
_SLOPES, _SLOPES_AT_WORST = (-0.6, 0.05), (-0.8, 0.3)
"""A model with a fixed number of weights has −0.5."""


@dataclass(frozen=True)
class Projection:
    """The leakage AUC that is expected at n rows, and a 95% interval for what an audit would then read."""

    n: int
    leakage_auc: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    sizes: Array
    aucs: Array
    slopes: tuple[float, float, float]
    """Beyond the largest size: the expected one, the lowest and the highest."""

    @classmethod
    def through(cls, rows: Sequence[Row]) -> Self | None:
        """Return None unless the three largest sizes were measured."""
        if not all("leakage_auc" in row for row in rows[-_FITTED:]):
            return None
        sizes, aucs = np.array([(row["n"], row["leakage_auc"]) for row in rows if "leakage_auc" in row]).T
        errors = _MEASURED_ERROR / np.sqrt(sizes)
        # A leak that is within the noise of none has no logarithm to speak of.
        aucs = np.clip(np.maximum(aucs, 1 - aucs), 0.5 + errors / 2, 0.9995)
        x, y = np.log(sizes), _straightened(aucs)
        spreads = _straightened(np.minimum(aucs + errors * np.sqrt(4 * aucs * (1 - aucs)), 0.9999)) - y
        (slope, _), covariance = np.polyfit(x[-_FITTED:], y[-_FITTED:], 1, w=1 / spreads[-_FITTED:], cov="unscaled")
        # How far the smaller sizes miss the largest says how much the curve bends.
        earlier = np.polyfit(x[:-1], y[:-1], 1, w=1 / spreads[:-1])[0]
        bend, noise = (y[-1] - y[-2]) / (x[-1] - x[-2]) - earlier, math.sqrt(covariance[0, 0])
        expected = float(np.clip(slope, *_SLOPES))
        lowest = max(expected + min(bend, 0) - _STEEPER - noise, _SLOPES_AT_WORST[0])
        return cls(
            sizes, aucs, (expected, lowest, min(expected + max(bend, 0) + _FLATTER + noise, _SLOPES_AT_WORST[1]))
        )

    def at(self, n: int) -> Projection:
        beyond, nearest = max(math.log(n / self.sizes[-1]), 0), min(n, self.sizes[-1])
        level = np.interp(math.log(n), np.log(self.sizes), _straightened(self.aucs))
        expected, low, high = (float(ndtr(math.exp(level + slope * beyond))) for slope in self.slopes)
        noise = _reach(expected, math.hypot(_MEASURED_ERROR / math.sqrt(nearest), _AUDIT_ERROR / math.sqrt(n)))
        below, above = math.hypot(expected - low, noise), math.hypot(high - expected, noise)
        return Projection(n, expected, expected - below, min(expected + above, 1.0))

    def rows_for(self, limit: float, at_hand: int) -> int | None:
        """Return the fewest rows, to two digits, from which on an audit is expected to pass the limit.

        The gate goes by the upper end of the audit's interval, which is taken to have as many test rows.
        """
        found, most = None, REACH * at_hand
        steps = {digits * 10**power for digits in range(10, 100) for power in range(len(str(most)))} | {most, at_hand}
        for n in sorted((each for each in steps if self.sizes[0] <= each <= most), reverse=True):
            expected = self.at(n).leakage_auc
            if expected + _reach(expected, _AUDIT_ERROR / math.sqrt(n)) > limit:
                break
            found = n
        return found


def _reach(auc: float, error: float) -> float:
    """Return half of a 95% interval, given the standard error at 0.5. Near 1, an AUC has less room to vary."""
    return 1.96 * error * math.sqrt(4 * auc * (1 - auc))


def _straightened(aucs: Array) -> Array:
    return np.log(ndtri(aucs))
