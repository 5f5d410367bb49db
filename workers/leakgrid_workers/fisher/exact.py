"""Exact FIL of any convex model, and its uses: the noise for a target η, and attribute inference.

Attribute inference is guessing one categorical value of a training row, given all its others.
"""

from dataclasses import replace

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError, NumericalError
from leakgrid_workers.fisher.linear import LinearJacobians
from leakgrid_workers.fisher.softmax import SoftmaxJacobians
from leakgrid_workers.solvers.convex import Problem
from leakgrid_workers.solvers.placement import Placed

Jacobians = LinearJacobians | SoftmaxJacobians
MOST_VALUES = 100
_CHUNK_ENTRIES = 4_000_000


def jacobians_of(problem: Problem, w: Placed) -> Jacobians:
    return SoftmaxJacobians(problem, w) if problem.model == "softmax" else LinearJacobians(problem, w)


def calibrated_noise(unit_eta: Array, target: float) -> float:
    """The σ at which the largest η is `target`."""
    if not unit_eta.max() > 0:
        raise NumericalError("η is 0 for every row, so no noise gives the target. If all weights are 0, lower ε.")
    return float(unit_eta.max() / target)


def infer_attribute(problem: Problem, w: Array, columns: Array, noise: Array) -> Arrays:
    """For each row, the share of the releases w + noise[k] from which each attack guesses its value.

    The candidates are the patterns that `columns` take among the rows.
    """
    values, truth, counts = np.unique(problem.x[:, columns], axis=0, return_inverse=True, return_counts=True)
    if len(values) > MOST_VALUES:
        raise InputError(
            f"The attribute takes {len(values):,} values. Inference is for a category with at most {MOST_VALUES}."
        )
    candidates, truth = _Candidates(problem, columns, values), truth.ravel()
    return {
        "baseline": _credit(np.tile(counts, (len(truth), 1)), truth),
        "black_box": np.mean([_credit(candidates.posterior(w + each, counts), truth) for each in noise], axis=0),
        "white_box": _white_box(candidates, w, truth, noise.reshape(len(noise), -1)),
    }


def deciles(eta: Array) -> Array:
    """From 1, for the tenth of the rows with the lowest η, to 10."""
    return np.argsort(np.argsort(eta, kind="stable")) * 10 // len(eta) + 1


class _Candidates:
    def __init__(self, problem: Problem, columns: Array, values: Array) -> None:
        self.problem, self._columns, self.values = problem, columns, values
        self._scratch = problem.x.copy()

    def rows(self, value: Array, chosen: slice = slice(None)) -> Array:
        """With the attribute set to `value`. The next call overwrites them."""
        self._scratch[chosen, self._columns] = value
        return self._scratch[chosen]

    def posterior(self, released: Array, counts: Array) -> Array:
        """The black box: ln prior + ln likelihood of the label under the released model (Fredrikson et al.)."""
        problem = self.problem
        losses = np.column_stack([problem.omega * problem.losses(released, self.rows(each)) for each in self.values])
        if problem.model == "least_squares":
            n, d = problem.x.shape
            variance = 2 * problem.omega @ problem.losses(released, problem.x) / max(n - d, 1)
            losses /= max(variance, 1e-200)  # a perfect fit has none
        return np.log(counts) - losses


def _white_box(candidates: _Candidates, w: Array, truth: Array, noise: Array) -> Array:
    """Refit with each candidate, and guess the one whose fit is nearest the release."""
    problem, count = candidates.problem, len(candidates.values)
    step, shares = max(1, _CHUNK_ENTRIES // (count * max(w.size, len(noise)))), []
    for start in range(0, len(truth), step):
        rows = slice(start, start + step)
        shift = _rank_two if problem.model == "least_squares" else _refit
        shifts = [shift(problem, w, rows, candidates.rows(value, rows)) for value in candidates.values]
        moved = np.stack(shifts, axis=1)
        # Rounding must not tell apart candidates that give the same fit, as when the attribute's weight is 0.
        moved[np.linalg.norm(moved, axis=2) <= 1e-12 * np.linalg.norm(w)] = 0
        moved[np.arange(len(moved)), truth[rows]] = 0
        closeness = 2 * moved @ noise.T - np.square(moved).sum(axis=2, keepdims=True)
        shares.append(_credit(closeness, truth[rows]).mean(axis=1))
    return np.concatenate(shares)


def _rank_two(problem: Problem, w: Array, rows: slice, swapped: Array) -> Array:
    """How least squares moves when one row at a time is swapped, by Woodbury's identity."""
    pair = np.stack([swapped, problem.x[rows]], axis=1)
    solved, signed = pair @ problem.ridge_inverse, problem.omega[rows, None] * np.array([1, -1])
    capacitance = np.eye(2) + signed[:, :, None] * (solved @ pair.transpose(0, 2, 1))
    gradient = signed * (pair @ w - problem.y[rows, None])
    # Without a penalty, a swap can empty a rare level's column. The pseudo-inverse then picks one of the fits.
    return -(np.linalg.pinv(capacitance, rcond=1e-11) @ gradient[:, :, None] * solved).sum(axis=1)


def _refit(problem: Problem, w: Array, rows: slice, swapped: Array) -> Array:
    x, shifts = problem.x.copy(), np.zeros((len(swapped), w.size))
    for offset in np.flatnonzero((swapped != x[rows]).any(axis=1)):
        x[rows.start + offset] = swapped[offset]
        shifts[offset] = (replace(problem, x=x).fit(w) - w).ravel()
        x[rows.start + offset] = problem.x[rows.start + offset]
    return shifts


def _credit(scores: Array, truth: Array) -> Array:
    """1 where the true candidate, along axis 1, scores highest. Tied candidates share the credit."""
    is_top = scores == scores.max(axis=1, keepdims=True)
    return is_top[np.arange(len(truth)), truth] / is_top.sum(axis=1)
