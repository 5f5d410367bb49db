"""From the interval of a difference to its verdict, and the looks at which `repeats: auto` asks for one."""

import numpy as np
from scipy.special import stdtrit

from leakgrid_workers.audit.intervals import LEVEL, Estimate, Sample

MORE, LESS, SAME, INCONCLUSIVE = "leaks more", "leaks less", "about the same", "inconclusive"
FIRST_LOOK = 6
_MOST_UNITS = 100_000


def looks_until(max_repeats: int, first: int = FIRST_LOOK) -> tuple[int, ...]:
    """Return the numbers of repeats at which comparisons are judged. They double, and the last is `max_repeats`."""
    doubling = (first * 2**step for step in range(max_repeats.bit_length()))
    return (*(repeats for repeats in doubling if repeats < max_repeats), max_repeats)


def level_of_each(comparisons: int, looks: int) -> float:
    """Share the sweep's 5% chance of a wrong verdict among all the intervals that it may look at (Bonferroni)."""
    return LEVEL / (comparisons * looks)


def verdict_of(interval: tuple[float, float] | None, margin: float) -> str:
    if interval is None:
        return INCONCLUSIVE
    low, high = interval
    if low > 0 or high < 0:
        return MORE if low > 0 else LESS
    return SAME if -margin <= low and high <= margin else INCONCLUSIVE


def repeats_to_settle(found: Estimate, differences: Sample, level: float, margin: float) -> int | None:
    """Guess how many repeats would give a verdict, if the mean and the spread held. None if no number would."""
    if found.standard_error is None:
        return None
    shared, so_far = float(np.square(differences.shared).sum()), found.degrees + 1
    units = np.unique(np.geomspace(so_far + 1, so_far + _MOST_UNITS, 300).astype(int))
    errors = np.sqrt(max(found.standard_error**2 - shared, 0) * so_far / units + shared)
    reach = stdtrit(units - 1, 1 - level / 2) * errors
    enough = units[reach < max(abs(found.mean), margin - abs(found.mean))]
    return int(enough[0]) * (2 if differences.paired else 1) if len(enough) else None
