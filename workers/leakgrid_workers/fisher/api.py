"""FIL on plain arrays: the function that `leakgrid` exports."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError, NumericalError
from leakgrid_workers.fisher import exact, inputs
from leakgrid_workers.fisher.inputs import Attribute
from leakgrid_workers.fisher.irfil import irfil as reweight
from leakgrid_workers.fisher.result import FisherInformationLoss, Scope
from leakgrid_workers.fisher.softmax import MAX_HESSIAN_SIDE
from leakgrid_workers.solvers.convex import Problem


def fisher_information_loss(
    X: ArrayLike | pd.DataFrame,
    y: ArrayLike,
    model: str = "logistic",
    l2: float = 1e-3,
    sigma: float = 1.0,
    adv_epsilon: float = 0.0,
    include_label: bool = True,
    *,
    attributes: Mapping[str, Attribute] | None = None,
    units: ArrayLike | Mapping[str, float] | None = None,
    irfil: int = 0,
    irfil_attribute: Attribute | None = None,
) -> FisherInformationLoss:
    """Fit a linear model, and give each row's FIL for a release of its weights plus N(0, sigma²) noise.

    The objective is Σ ω_i ℓ(w·x_i, y_i) + (n·l2/2)‖w‖², on X as given, with no intercept. A DataFrame's text
    columns are one-hot encoded. `model` is "least_squares", "logistic" (labels 0 and 1, or −1 and 1) or "softmax".
    `adv_epsilon` makes logistic regression robust in ℓ∞. `include_label` counts a row's label as part of its data.

    `attributes` names groups of columns. `units` is what each column was divided by, and puts the bounds in the
    data's own units. `irfil` is a number of reweighting updates, which even out η, or that of `irfil_attribute`.
    After them, η and every bound are those of the whole procedure, and `paper_eta` is the paper's.
    """
    (x, columns), labels = inputs.read_features(X), inputs.finite("y", y, dimensions=1)
    if len(x) != len(labels):
        raise InputError(f"X has {len(x)} rows and y has {len(labels)}.")
    for name, value in {"l2": l2, "adv_epsilon": adv_epsilon}.items():
        if not 0 <= value < np.inf:
            raise InputError(f"{name} must be finite and at least 0, not {value}.")
    sigma = inputs.positive("sigma", sigma, ": FIL is infinite without noise")

    # An adversary can't move a row part of the way to another category.
    movable = np.array([name in columns.attributes or not columns.attributes for name in columns.names])
    problem = _problem(model, x, labels, l2, adv_epsilon, movable)
    named, index = columns.with_attributes(attributes or {}), X.index if isinstance(X, pd.DataFrame) else None
    scope = Scope(problem, named, include_label, inputs.read_units(units, named), index)
    evened = scope.select(irfil_attribute)  # a misspelt name is an error even where it has no effect
    done = reweight(problem, irfil, evened) if inputs.count("irfil", irfil, 0) else None
    problem, weights = done.fits[-1] if done else (problem, problem.fit())
    jacobians = exact.jacobians_of(problem, weights)
    found = FisherInformationLoss(weights, sigma, replace(scope, problem=problem), jacobians, done)
    if not np.isfinite(found.paper_eta).all():
        raise NumericalError("η overflows. Rescale X, y and sigma so that they are nearer to 1.")
    return found


def _problem(model: str, x: Array, labels: Array, l2: float, epsilon: float, movable: Array) -> Problem:
    if model == "logistic":
        return Problem.of("logistic", x, inputs.binary_labels(labels), l2, radii=epsilon * movable)
    if model not in ("least_squares", "softmax"):
        raise InputError(f'model must be "logistic", "least_squares" or "softmax", not {model!r}.')
    if epsilon:
        raise InputError('adv_epsilon needs model="logistic".')
    if model == "least_squares":
        if not np.ptp(labels):
            raise InputError(f"y is {labels[0]:g} in every row: a single class, with nothing to fit. Check the labels.")
        return Problem.of("least_squares", x, labels, l2)

    indices = inputs.class_indices(labels)
    classes = int(indices.max()) + 1
    if not l2:
        raise InputError("Softmax regression has no single minimiser without a penalty. Raise l2 above 0.")
    if (classes - 1) * x.shape[1] > MAX_HESSIAN_SIDE:
        raise InputError(
            f"With {classes:,} classes and {x.shape[1]:,} columns the Hessian has over {MAX_HESSIAN_SIDE:,} rows. "
            "Use fewer columns, as by PCA."
        )
    return Problem.of("softmax", x, indices, l2, classes=classes)
