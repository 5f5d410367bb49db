"""Hayes's model, many repeats at once: the loss −y⟨θ, x⟩ with ‖θ‖∞ ≤ γ. It sees the data only through u = mean(y x)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.families.common import linear_module
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.fisher.marginal import marginal_eta
from leakgrid_workers.settings.models import LinearLoss
from leakgrid_workers.signals import Scoring, Signals, sign_correct

if TYPE_CHECKING:
    from torch import nn


def robust_exact(u: Array, epsilon: float, gamma: float) -> Array:
    """The minimiser of −θu + ε|θ|."""
    return gamma * np.sign(u) * (np.abs(u) > epsilon)


def hayes(u: Array, epsilon: float, gamma: float) -> Array:
    """Hayes's Eq. 13, which flips the sign where the minimiser is zero."""
    return gamma * np.sign(u - epsilon * np.sign(u))


CLOSED_FORMS = {"robust_exact": robust_exact, "hayes": hayes}


def descend(u: Array, epsilon: float, gamma: float, rates: Array) -> Iterator[Array]:
    """Projected full-batch descent on adversarial examples. Yields θ, one array updated in place.

    FGSM and PGD both find δ = −ε y sign(θ), so the gradient over the batch is ε sign(θ) − u.
    """
    theta, step = np.zeros_like(u), np.empty_like(u)
    for rate in rates:
        np.sign(theta, out=step)
        step *= -epsilon
        step += u
        step *= rate
        theta += step
        np.clip(theta, -gamma, gamma, out=theta)
        yield theta


def train(work: Work) -> Trained:
    recipe, z = work.recipe, _signed_rows(work)
    assert isinstance(recipe.model, LinearLoss)
    means = {"train_loss": z[:, : recipe.n].mean(axis=1), "test_loss": z[:, recipe.n :].mean(axis=1)}
    u = means["train_loss"]
    if recipe.closed_form:
        return Trained({"theta": CLOSED_FORMS[recipe.closed_form](u, recipe.epsilon, recipe.model.gamma)})

    assert recipe.descent is not None
    recorded = recipe.descent.curve_epochs()
    curves: dict[str, list[float]] = {name: [] for name in means}
    steps = descend(u, recipe.epsilon, recipe.model.gamma, recipe.descent.rates(1))
    for epoch, theta in enumerate(steps, start=1):
        if epoch in recorded:
            for name, mean in means.items():
                curves[name].append(-float(np.vdot(theta, mean)) / len(theta))
    arrays = {name: np.array(values, dtype=float) for name, values in {"epoch": recorded, **curves}.items()}
    return Trained({"theta": theta}, arrays)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    recipe, z, theta = work.recipe, _signed_rows(work), weights["theta"]
    assert isinstance(recipe.data, Gaussian)
    assert isinstance(recipe.model, LinearLoss)
    n, gamma = recipe.n, recipe.model.gamma
    margins = np.einsum("rid,rd->ri", z, theta)
    shared = {"margin": margins, "loss": 0.0 - margins, "correct": sign_correct(margins)}
    shared["example_id"] = np.stack([rows.ids for rows in work.rows])
    if scoring is None:
        return Signals.split(n, shared, {}, {}, {})

    shared["label"] = np.stack([rows.labels for rows in work.rows])
    worst = margins[:, n:] - scoring.epsilon * np.abs(theta).sum(axis=1, keepdims=True)
    models = {"collapsed_share": (~theta.any(axis=1)).astype(float), "shadow_overlap": np.zeros(len(theta))}
    if recipe.descent:
        u = z[:, :n].mean(axis=1)
        error = theta - robust_exact(u, recipe.epsilon, gamma)
        models["distance_to_minimiser"] = np.abs(error).mean(axis=1) / gamma
        models["descent_bias"] = (error * (u - recipe.data.signed_mean)).sum(axis=1)
    fil = {}
    if not work.family.fil_obstacle(recipe, scoring):
        estimator = recipe.closed_form or "robust_exact"
        eta = marginal_eta(z[:, :n], n, recipe.epsilon, recipe.data.mu, recipe.data.sigma, estimator)
        fil = {"fil": eta, "fil_features": eta}
    return Signals.split(n, shared, fil, {"robust_correct": sign_correct(worst)}, models)


def rebuild(work: Work, weights: Arrays) -> "nn.Module":
    """Return the score ⟨θ, x⟩ of the work's first repeat."""
    return linear_module(weights["theta"][:1], intercept=False)


def _signed_rows(work: Work) -> Array:
    """y·x, indexed [repeat, example, coordinate]."""
    return np.stack([rows.stored * rows.labels[:, None] for rows in work.rows])
