"""Many monotone searches at once. SciPy's vectorised solver takes too long per step for a slider."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from leakgrid_theory._arguments import Array


def first_true(holds: Callable[[Array], NDArray[np.bool_]], low: Array | float, high: Array) -> Array:
    """The least x at which `holds`, to rounding, given that it does at `high` and that `low` is positive."""
    for _ in range(64):
        middle = np.sqrt(low) * np.sqrt(high)
        found = holds(middle)
        low, high = np.where(found, low, middle), np.where(found, middle, high)
    return high
