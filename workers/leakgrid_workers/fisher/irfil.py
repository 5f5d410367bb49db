"""IRFIL, which evens out η by reweighting the rows, and the Jacobians of that whole procedure.

The paper's η takes the rows' weights as constants. They depend on the data, so only the whole procedure's η is a bound.
"""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError, NumericalError
from leakgrid_workers.fisher.exact import jacobians_of
from leakgrid_workers.solvers.convex import Problem, Selection

_MOST_DERIVATIVES, _MOST_WORK = 50_000_000, 100_000_000_000
_CHUNK_ENTRIES = 4_000_000
TOO_LARGE = (
    "The true η after IRFIL is found only if rows × weights × (columns + 1) is at most "
    f"{_MOST_DERIVATIVES:,}, and updates × rows × weights³ at most {_MOST_WORK:.0e}."
)


def is_within_reach(rows: int, columns: int, classes: int, updates: int) -> bool:
    """Whether the whole procedure can be differentiated. `classes` is 1 unless the model is softmax regression."""
    weights = classes * columns
    return rows * weights * (columns + 1) <= _MOST_DERIVATIVES and updates * rows * weights**3 <= _MOST_WORK


@dataclass(frozen=True)
class WholeJacobians:
    """At unit noise, with the methods of `LinearJacobians`."""

    slopes: Array
    """Indexed [row, weight, value]. A row's last value is its label."""

    def eta(self, chosen: Selection) -> Array:
        return np.concatenate([np.linalg.norm(each, 2, axis=(1, 2)) for each in self._chunks(chosen)])

    def squared_sums(self, chosen: Selection) -> Array:
        return np.concatenate([np.square(each).sum(axis=(1, 2)) for each in self._chunks(chosen)])

    def group_eta(self, chosen: Selection, group: Array) -> float:
        total = sum(np.tensordot(each, each, ([0, 2], [0, 2])) for each in self._chunks(chosen, np.flatnonzero(group)))
        return float(np.sqrt(max(np.linalg.eigvalsh(total)[-1], 0.0)))

    def jacobian(self, row: int) -> Array:
        return self.slopes[row].copy()

    def _chunks(self, chosen: Selection, rows: Array | None = None) -> Iterator[Array]:
        scales, rows = np.append(chosen.columns, chosen.label), np.arange(len(self.slopes)) if rows is None else rows
        for part in np.array_split(rows, self.slopes.size // _CHUNK_ENTRIES + 1):
            yield self.slopes[part][..., scales > 0] * scales[scales > 0]


@dataclass(frozen=True)
class Reweighted:
    fits: list[tuple[Problem, Array]]
    """Each problem and its minimiser, from the unweighted one on."""
    chosen: Selection
    history: Arrays
    """The `mean`, `std` and `max` of the paper's η at unit noise, for each fit."""

    @property
    def is_within_reach(self) -> bool:
        problem, w = self.fits[-1]
        rows, columns = problem.x.shape
        return is_within_reach(rows, columns, w.size // columns, len(self.fits) - 1)

    @cached_property
    def jacobians(self) -> WholeJacobians:
        if not self.is_within_reach:
            raise InputError(f"{TOO_LARGE} The paper's η is no bound. Use fewer rows or columns, or no IRFIL.")
        solver = importlib.import_module("leakgrid_workers.solvers.through_irfil")  # which alone needs torch
        if not np.isfinite(slopes := solver.whole_jacobians(self.fits, self.chosen)).all():
            raise NumericalError("IRFIL has no finite derivative in these data. Raise l2, or make fewer updates.")
        return WholeJacobians(slopes)


def irfil(problem: Problem, updates: int, chosen: Selection) -> Reweighted:
    """Even out η: fit, divide each row's weight by its η, and rescale the weights to sum to n."""
    w, fits, history = None, [], []
    for update in range(updates + 1):
        fits.append((problem, w := problem.fit(w)))
        eta = jacobians_of(problem, w).eta(chosen)
        history.append([eta.mean(), eta.std(ddof=len(eta) > 1), eta.max()])
        if update == updates:
            break
        # Rounding leaves a true 0 as a tiny number, whose inverse would hand that row all the weight.
        if len(zeros := np.flatnonzero(~(eta > 1e-13 * eta.max()))):
            raise NumericalError(
                f"IRFIL divides by η, which is 0 or nearly so for {len(zeros):,} rows in update {update + 1}, such as "
                f"row {zeros[0]}. If they are classified with near certainty, raise l2 or even out the whole example's "
                "η, label included. If they are all zero, drop them. If the weights are zero, lower ε."
            )
        omega = problem.omega / eta
        problem = replace(problem, omega=omega * (len(omega) / omega.sum()))
    return Reweighted(fits, chosen, dict(zip(("mean", "std", "max"), np.transpose(history), strict=True)))
