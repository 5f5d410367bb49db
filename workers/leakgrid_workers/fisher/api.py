"""FIL on plain arrays: the function that `leakgrid` exports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from leakgrid_workers.arrays import Array
from leakgrid_workers.errors import InputError
from leakgrid_workers.fisher.linear import least_squares_eta, logistic_eta
from leakgrid_workers.models.binary import fit_least_squares, fit_logistic


@dataclass(frozen=True)
class FisherInformationLoss:
    eta: Array
    """η of each row."""
    weights: Array
    """The minimiser, before any noise is added."""


def fisher_information_loss(
    X: ArrayLike,
    y: ArrayLike,
    model: str = "logistic",
    l2: float = 1e-3,
    sigma: float = 1.0,
    adv_epsilon: float = 0.0,
    include_label: bool = True,
) -> FisherInformationLoss:
    """Fit a linear model, and give each row's FIL for a release of its weights plus N(0, sigma²) noise.

    The objective is Σ ℓ(w·x_i, y_i) + (n·l2/2)‖w‖², on X as given, with no intercept. `model` is
    "least_squares" or "logistic" (labels 0 and 1, or −1 and 1). `adv_epsilon` makes logistic regression
    robust in ℓ∞. `include_label` counts a row's label as part of its data.
    """
    x, labels = _finite("X", X, dimensions=2), _finite("y", y, dimensions=1)
    if len(x) != len(labels):
        raise InputError(f"X has {len(x)} rows and y has {len(labels)}.")
    for name, value in {"l2": l2, "adv_epsilon": adv_epsilon}.items():
        if not 0 <= value < np.inf:
            raise InputError(f"{name} must be finite and at least 0, not {value}.")
    if not 0 < sigma < np.inf:
        raise InputError(f"sigma must be finite and greater than 0, not {sigma}: FIL is infinite without noise.")

    private = np.ones(x.shape[1], dtype=bool)
    if model == "least_squares":
        if adv_epsilon:
            raise InputError('adv_epsilon needs model="logistic".')
        weights = fit_least_squares(x, labels, l2)
        eta = least_squares_eta(x, labels, weights, l2, private)
    elif model == "logistic":
        labels, radii = _binary(labels), adv_epsilon * private
        weights = fit_logistic(x, labels, l2, radii)
        eta = logistic_eta(x, labels, weights, l2, private, radii)
    else:
        raise InputError(f'model must be "logistic" or "least_squares", not {model!r}.')
    return FisherInformationLoss((eta.with_label if include_label else eta.features_only) / sigma, weights)


def _finite(name: str, values: ArrayLike, dimensions: int) -> Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if array.ndim != dimensions or not array.size:
        raise InputError(f"{name} must be a non-empty {dimensions}-D array, not one of shape {array.shape}.")
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{name} has NaN or infinity in row {row}. Drop or fill such values.")
    return array


def _binary(labels: Array) -> Array:
    found = np.unique(labels).tolist()
    if found not in ([0, 1], [-1, 1]):
        raise InputError(f"Logistic regression needs both labels 0 and 1 (or -1 and 1), but y has {found[:5]}.")
    return (labels > 0).astype(np.float64)
