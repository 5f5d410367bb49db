"""A column's values as subgroups, each of which gets its own leakage."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError

MAX_SUBGROUPS = 1_000
BY_LABEL = "label"
SMALLEST_SHOWN = 10
"""A value that fewer people have could give them away, and so stays in the home."""
_MOST_NUMBERS = 12


def name_beside_classes(column: str) -> str:
    """A column may have the name that the classes go by."""
    return f"{column} (column)" if column == BY_LABEL else column


@dataclass(frozen=True)
class Subgroups:
    names: list[str]
    codes: Array
    """For each example's id, the position of its subgroup's name."""

    @classmethod
    def of(cls, column: str, values: Any) -> Self:
        """Each value is a subgroup, and so are the missing ones. Many different numbers are cut into quarters."""
        import pandas as pd  # slow to import

        series = pd.Series(values).infer_objects()
        are_numbers = series.dtype.kind in "fiu"
        if are_numbers and series.nunique() > _MOST_NUMBERS:
            names, codes = _quarters(series.to_numpy(np.float64, na_value=np.nan))
        else:
            codes, distinct = pd.factorize(series if are_numbers else series.astype("string"), sort=True)
            names = [f"{each:.15g}" if are_numbers else str(each) for each in distinct]
        if len(names) > MAX_SUBGROUPS:
            raise InputError(
                f"{column!r} has {len(names):,} different values, and the limit for subgroups is {MAX_SUBGROUPS:,}. "
                "Merge its rare values."
            )
        if (codes < 0).any():
            names, codes = [*names, "(missing)"], np.where(codes < 0, len(names), codes)
        return cls(names, codes.astype(np.int16))

    def at(self, ids: Array) -> Self:
        """The same subgroups, where these are of the rows with those ids."""
        codes = np.zeros(ids.max() + 1, self.codes.dtype)
        codes[ids] = self.codes
        return type(self)(self.names, codes)


def _quarters(numbers: Array) -> tuple[list[str], Array]:
    """Cut near the quartiles, at round numbers that no row has. Equal values share a band, so there may be under 4."""
    known = np.sort(numbers[np.isfinite(numbers)])
    distinct = np.unique(known)
    spread = np.ptp(np.quantile(known, [0.25, 0.75])) or np.ptp(np.quantile(distinct, [0.25, 0.75]))
    digits = 1 - math.floor(math.log10(spread))
    digits = digits if (distinct % 1).any() else min(digits, 0)
    edges = np.array([_edge(each, digits, distinct) for each in np.quantile(known, [0.25, 0.5, 0.75], method="lower")])
    below, firsts = np.unique(np.searchsorted(known, edges), return_index=True)
    edges = edges[firsts[(below > 0) & (below < len(known))]]  # so that no band is empty
    texts = [f"{edge:.15g}" for edge in edges]
    names = [f"under {texts[0]}", *map(" to ".join, pairwise(texts)), f"over {texts[-1]}"] if texts else ["any number"]
    return names, np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))


def _edge(value: float, digits: int, taken: Array) -> float:
    """Cut the value short at so many decimals, and append as many fives as it takes to be none of those taken."""
    edge = math.floor(value * 10.0**digits) / 10.0**digits
    for place in range(digits + 1, digits + 10):
        edge = round(edge + 5 / 10.0**place, place)
        if np.abs(taken - edge).min() > 10.0**-place / 1000:  # which a value in single precision is not
            break
    return edge
