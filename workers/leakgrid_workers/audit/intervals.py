"""95% intervals by Student's t over independent units, and the difference between two cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from leakgrid_workers.base.arrays import Array

LEVEL = 0.05
"""The most that the chance of any wrong verdict in a sweep may be."""
SURE_AT = 0.001
"""How often a test may raise its flag by chance."""
_FEWEST_EVENTS = 10


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float | None
    """None with fewer than two units."""
    degrees: int

    def interval(self, level: float = LEVEL) -> tuple[float, float] | None:
        """`level` is the chance that it misses the true mean."""
        if self.standard_error is None:
            return None
        reach = float(stdtrit(self.degrees, 1 - level / 2)) * self.standard_error
        return self.mean - reach, self.mean + reach


def wilson(share: float, trials: float, level: float = LEVEL) -> tuple[float, float]:
    """Wilson's interval for a proportion."""
    pull = float(ndtri(1 - level / 2)) ** 2 / trials
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def share_interval(found: Estimate, trials: float, level: float = LEVEL) -> tuple[float, float] | None:
    """Return the interval of an AUC or a rate that is as uncertain as a proportion of so many trials.

    Near 0 or 1 a few rows can agree by chance and show no error, so there it is at least as wide as Wilson's.
    """
    if not (interval := found.interval(level)):
        return None
    if trials * min(found.mean, 1 - found.mean) < _FEWEST_EVENTS or interval[1] - interval[0] < 1e-12:
        low, high = wilson(found.mean, trials, level)
        interval = min(low, interval[0]), max(high, interval[1])
    return max(interval[0], 0.0), min(interval[1], 1.0)


def auc_trials(members: float, others: float) -> float:
    """Return the number of coin tosses whose mean varies as much as the AUC of guessing does."""
    return 3 / (1 / members + 1 / others)


def estimate(values: Array, paired: bool, shared_variance: float = 0.0) -> Estimate:
    """Average one value per repeat. If `paired`, repeats 2k and 2k + 1 count as one unit.

    `shared_variance` is that of an error common to all repeats, which their spread can't show.
    """
    units = np.arange(len(values)) // (2 if paired else 1)
    count, mean = int(units[-1]) + 1, float(values.mean())
    if count < 2:
        return Estimate(mean, None, 0)
    # The cluster-robust form: the variance of the units' means, which also allows for a lone last repeat.
    shares = np.bincount(units, values - mean) / len(values)
    scale = float(np.abs(shares).max()) or 1.0  # marginal FIL can be too small to square
    spread = scale * np.sqrt(count / (count - 1) * np.square(shares / scale).sum())
    return Estimate(mean, float(np.hypot(spread, np.sqrt(shared_variance))), count - 1)


@dataclass(frozen=True)
class Sample:
    """One metric of one cell."""

    values: Array
    """One per repeat."""
    paired: bool
    """Whether repeats 2k and 2k + 1 are one unit."""
    shared: Array
    """See `shared_errors`. Empty if there is none."""

    def estimate(self) -> Estimate:
        return estimate(self.values, self.paired, float(np.square(self.shared).sum()))

    def __sub__(self, other: Self) -> "Sample":
        both_share = self.shared.size and other.shared.size
        shared = self.shared - other.shared if both_share else np.r_[self.shared, -other.shared]
        return Sample(self.values - other.values, self.paired or other.paired, shared)


def difference(method: Sample, standard: Sample, rows: int | None) -> Estimate:
    """Method minus standard, repeat by repeat. For a share, `rows` is how many it is taken over in all."""
    found = (method - standard).estimate()
    if rows and found.standard_error is not None and found.standard_error < 1e-12:
        # Shares take few values, so units can agree exactly by chance. That is not certainty.
        widths = [np.ptp(wilson(float(sample.values.mean()), rows)) for sample in (method, standard)]
        return replace(found, standard_error=float(np.hypot(*widths) / (2 * ndtri(0.975))))
    return found
