"""95% intervals by Student's t over independent units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from leakgrid_workers.arrays import Array


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float | None
    """None with fewer than two units."""
    degrees: int

    def interval(self) -> tuple[float, float] | None:
        if self.standard_error is None:
            return None
        reach = float(stdtrit(self.degrees, 0.975)) * self.standard_error
        return self.mean - reach, self.mean + reach


def wilson(share: float, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    pull = float(ndtri(0.975)) ** 2 / trials
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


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
