"""What `fisher_information_loss` returns: a fitted model, and everything that can be asked about its release."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.seeds import secret_normal
from leakgrid_workers.fisher.exact import Jacobians, calibrated_noise, deciles, infer_attribute, jacobians_of
from leakgrid_workers.fisher.inputs import Attribute, Columns, count, positive, row_mask
from leakgrid_workers.fisher.irfil import Reweighted, WholeJacobians
from leakgrid_workers.solvers.convex import Problem, Selection


@dataclass(frozen=True)
class Scope:
    """Turns a caller's attribute into a `Selection`."""

    problem: Problem
    columns: Columns
    include_label: bool
    units: Array
    index: "pd.Index[Any] | None"

    def select(self, attribute: Attribute | None) -> Selection:
        if attribute is None:
            return replace(self.problem.features, label=self.include_label)
        parts = list(attribute) if isinstance(attribute, Iterable) and not isinstance(attribute, str) else [attribute]
        features = [part for part in parts if part != "label" or part in self.columns.attributes]
        if len(features) == len(parts):
            return self.problem.select(tuple(self.columns.find(features)))
        if self.problem.model == "softmax":
            raise InputError("A softmax model has no derivative in the label, so the label has no FIL.")
        return replace(self.problem.select(tuple(self.columns.find(features)) if features else ()), label=True)


@dataclass(frozen=True)
class FisherInformationLoss:
    """An `attribute` is a name, "label", a position in `columns`, or a list of those. None is the whole example."""

    weights: Array
    """The minimiser, before any noise is added. Don't publish it: publish `release()`."""
    sigma: float
    _scope: Scope = field(repr=False)
    _at_fixed_weights: Jacobians = field(repr=False)
    _irfil: Reweighted | None = field(repr=False)

    @cached_property
    def eta(self) -> Array:
        """η of each row."""
        return self._jacobians.eta(self._scope.select(None)) / self.sigma if self._irfil else self.paper_eta

    @cached_property
    def paper_eta(self) -> Array:
        """η as Hannun et al. give it, which takes IRFIL's weights as constants. After IRFIL it is no bound."""
        return self._at_fixed_weights.eta(self._scope.select(None)) / self.sigma

    @property
    def columns(self) -> list[str]:
        """What each weight multiplies."""
        return list(self._scope.columns.names)

    @property
    def example_weights(self) -> Array:
        """IRFIL's weight for each row. They average 1."""
        return self._scope.problem.omega.copy()

    @property
    def irfil_history(self) -> pd.DataFrame:
        """The `mean`, `std` and `max` of the paper's η that IRFIL evens out, from update 0, which is unweighted."""
        history = self._irfil.history if self._irfil else {}
        return (pd.DataFrame(history, columns=["mean", "std", "max"]) / self.sigma).rename_axis("update")

    @property
    def dfil(self) -> Array:
        """Each row's Fisher information, averaged over its features."""
        return self._mean_information(self._scope.problem.features)

    def attribute_eta(self, attribute: Attribute) -> Array:
        """Each row's η for that attribute alone."""
        return self._eta(attribute)

    def group_eta(self, rows: ArrayLike | None = None, attribute: Attribute | None = None) -> float:
        """η of some rows together, given as positions or a mask. By default, of the whole data set."""
        group = np.ones(len(self.eta), dtype=bool) if rows is None else row_mask(rows, len(self.eta))
        return self._jacobians.group_eta(self._scope.select(attribute), group) / self.sigma

    def jacobian(self, row: int) -> Array:
        """The derivative of `weights.ravel()` in one row's columns, and then in its label if η counts that."""
        if count("row", row, 0) >= len(self.eta):
            raise InputError(f"row must be below {len(self.eta)}, not {row}.")
        return self._jacobians.jacobian(row)[:, : len(self.columns) + self._scope.include_label]

    def variance_bound(self, attribute: Attribute | None = None, releases: int = 1) -> Array:
        """Cramér-Rao: the least variance of an unbiased estimate of any one of each row's values, in `units`."""
        eta = self._jacobians.eta(self._scope.select(attribute).in_units(self._scope.units)) / self.sigma
        with np.errstate(divide="ignore"):
            return 1 / (count("releases", releases, 1) * eta**2)

    def mse_bound(self, releases: int = 1) -> Array:
        """The least mean squared error per feature of an unbiased reconstruction of each row, in `units`."""
        information = self._mean_information(self._scope.problem.features.in_units(self._scope.units))
        with np.errstate(divide="ignore"):
            return 1 / (count("releases", releases, 1) * information)

    def calibrate(self, target_eta: float, attribute: Attribute | None = None, releases: int = 1) -> Self:
        """The same model, with the `sigma` at which that many releases together give a largest η of `target_eta`."""
        each = positive("target_eta", target_eta) / np.sqrt(count("releases", releases, 1))
        sigma = calibrated_noise(self._eta(attribute) * self.sigma, each)
        return replace(self, sigma=sigma)

    def release(self, rng: np.random.Generator | None = None) -> Array:
        """The weights plus N(0, sigma²) noise from the operating system. Every call is one more release.

        `rng` is for experiments only: whoever knows its seed can subtract the noise.
        """
        if rng is None:
            noise = secret_normal(self.weights.shape)
        elif isinstance(rng, np.random.Generator):
            noise = rng.standard_normal(self.weights.shape)
        else:
            raise InputError(f"rng must be a numpy.random.Generator, or None for a real release, not {rng!r}.")
        return self.weights + self.sigma * noise

    def infer_attribute(
        self, attribute: Attribute, draws: int = 100, seed: int = 0, noise: bool = True
    ) -> pd.DataFrame:
        """For each row, the share of simulated releases from which each attack recovers a categorical attribute.

        `eta` is the attribute's. `decile` is that of its η before IRFIL, so that before and after can be compared.
        """
        problem, columns = self._scope.problem, np.array(self._scope.columns.find(attribute))
        shape = (count("draws", draws, 1), *self.weights.shape)
        drawn = self.sigma * np.random.default_rng(count("seed", seed, 0)).standard_normal(shape)
        found = infer_attribute(problem, self.weights, columns, drawn if noise else 0 * drawn[:1])
        plain = replace(problem, omega=np.ones(len(problem.y)))
        before = jacobians_of(plain, plain.fit(self.weights)).eta(self._scope.select(attribute))
        is_known = not self._irfil or self._irfil.is_within_reach
        table = {"eta": self._eta(attribute) if is_known else np.nan, "decile": deciles(before), **found}
        return pd.DataFrame(table, self._scope.index)

    @property
    def _jacobians(self) -> Jacobians | WholeJacobians:
        return self._irfil.jacobians if self._irfil else self._at_fixed_weights

    def _eta(self, attribute: Attribute | None) -> Array:
        return self.eta if attribute is None else self._jacobians.eta(self._scope.select(attribute)) / self.sigma

    def _mean_information(self, chosen: Selection) -> Array:
        return self._jacobians.squared_sums(chosen) / (len(self.columns) * self.sigma**2)


def composed_eta(releases: Iterable[FisherInformationLoss], attribute: Attribute | None = None) -> Array:
    """An upper bound on each row's η after all these releases, which must be of the same rows in the same units."""
    etas = [release._eta(attribute) for release in releases]
    if len({len(eta) for eta in etas}) != 1:
        raise InputError(f"Composition needs releases of the same rows, but their sizes are {[len(e) for e in etas]}.")
    return np.linalg.norm(etas, axis=0)
