"""The library's results laid out as the command line, the figures and the HTTP service all give them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from leakgrid_theory._arguments import Array, flip_rate, positive, whole
from leakgrid_theory._gap import fisher_bound, loss_gap
from leakgrid_theory._generalisation import generalisation_bounds, generalisation_gap
from leakgrid_theory._margins import OutOfReach
from leakgrid_theory._membership import membership
from leakgrid_theory._regimes import log_gap_ratio, regimes, size_for_gap
from leakgrid_theory._zones import ESTIMATORS

CurveMetric = Literal["loss_gap", "generalisation_gap", "membership_accuracy", "membership_auc", "fisher_bound"]

NOISY_REGIMES = "Under label noise only the two generalisation estimates have formulas. Read the rest off the curves."


@dataclass(frozen=True)
class Model:
    d: int = 100
    mu: float = 1.0
    sigma: float = 1.0
    gamma: float = 1.0
    label_noise: float = 0.0

    def __post_init__(self) -> None:
        whole("d", self.d)
        flip_rate(self.label_noise)
        for name in ("mu", "sigma", "gamma"):
            positive(name, getattr(self, name))

    @property
    def noiseless(self) -> tuple[int, float, float, float]:
        return self.d, self.mu, self.sigma, self.gamma


@dataclass(frozen=True)
class Curve:
    metric: str
    estimator: str
    epsilon: float
    values: Array
    """NaN where there is no prediction."""


def whole_sizes(low: float, high: float, points: int) -> Array:
    """Up to `points` of them, evenly on a log scale."""
    return np.unique(np.geomspace(low, high, points).round())


def curves(model: Model, n: ArrayLike, radii: Sequence[float], metrics: Sequence[str]) -> list[Curve]:
    """For each metric, standard training and then both estimators at each ε."""
    lines = [("standard", 0.0), *((estimator, epsilon) for epsilon in dict.fromkeys(radii) for estimator in ESTIMATORS)]
    return [
        Curve(metric, name, epsilon, _values(metric, model, n, epsilon, name.replace("standard", "robust_exact")))
        for metric in dict.fromkeys(metrics)
        for name, epsilon in lines
    ]


def _values(metric: str, model: Model, n: ArrayLike, epsilon: float, estimator: str) -> Array:
    if metric == "fisher_bound" and model.label_noise:
        return np.full(np.shape(n), np.nan)
    if metric == "fisher_bound":
        return fisher_bound(n, epsilon, *model.noiseless, estimator)
    if metric.startswith("membership_"):
        return np.array([_membership(metric, model, size, epsilon, estimator) for size in np.ravel(n)])
    gap = {"loss_gap": loss_gap, "generalisation_gap": generalisation_gap}[metric]
    return gap(n, epsilon, **asdict(model), estimator=estimator)


def _membership(metric: str, model: Model, n: float, epsilon: float, estimator: str) -> float:
    try:
        return getattr(membership(n, epsilon, **asdict(model), estimator=estimator), metric.removeprefix("membership_"))
    except OutOfReach:
        return np.nan


def regime_rows(model: Model, radii: Sequence[float], max_gap: float | None) -> list[dict[str, Any]]:
    """A row per ε and estimator. Infinite means never, and NaN that label noise leaves no formula."""
    bounds = generalisation_bounds(radii, model.d, model.mu, model.sigma, label_noise=model.label_noise)
    columns = {}
    for estimator in ESTIMATORS:
        found = asdict(regimes(radii, *model.noiseless, estimator))
        if max_gap is not None:
            found["n_for_max_gap"] = size_for_gap(max_gap, radii, *model.noiseless, estimator)
        if model.label_noise:
            found = {name: np.full(len(radii), np.nan) for name in found}
        columns[estimator] = found | {f"generalisation_{name}": values for name, values in asdict(bounds).items()}
    return [
        {"epsilon": epsilon, "estimator": estimator, **{name: float(values[index]) for name, values in found.items()}}
        for index, epsilon in enumerate(radii)
        for estimator, found in columns.items()
    ]


@dataclass(frozen=True)
class Map:
    n: Array
    epsilon: Array
    n_edges: Array
    epsilon_edges: Array
    log10_ratio: Array
    """Of the minimiser's gap to the standard one, indexed [ε, n]. Clipped to ±300, and NaN if both underflow."""
    crossover_n: Array


def gap_map(model: Model, n_max: float, epsilon_max: float, points: int) -> Map:
    n, radii = whole_sizes(1, n_max, points), epsilon_max * (np.arange(points) + 0.5) / points
    ratio = log_gap_ratio(n, radii[:, None], model.mu, model.sigma, float(flip_rate(model.label_noise)))
    crossover = np.full(points, np.nan) if model.label_noise else regimes(radii, *model.noiseless).crossover_n
    n_edges = np.sqrt(np.r_[0.5, n] * np.r_[n, n[-1] * max(n_max ** (1 / points), 1 + 1 / n_max)])
    return Map(
        n, radii, n_edges, np.linspace(0, epsilon_max, points + 1), np.clip(ratio / np.log(10), -300, 300), crossover
    )
