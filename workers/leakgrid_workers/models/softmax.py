"""Softmax regression solved to optimality, and the log-odds that every classifier is audited by."""

from functools import lru_cache

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp, softmax

from leakgrid_workers.arrays import Array
from leakgrid_workers.errors import NumericalError


def log_odds(logits: Array, y: Array) -> Array:
    """φ = g_y − logsumexp(the other logits). Unlike cross-entropy, it doesn't saturate."""
    logits = logits.astype(np.float64)
    is_label = np.arange(logits.shape[1]) == y[:, None]
    return logits[is_label] - logsumexp(np.where(is_label, -np.inf, logits), axis=1)


def fit_softmax(
    x: Array, y: Array, classes: int, l2: float, omega: Array | None = None, start: Array | None = None
) -> Array:
    """Return the (classes, columns) minimiser of mean ω·cross-entropy + (λ/2)‖W‖², for λ > 0."""
    shape, size = (classes, x.shape[1]), classes * x.shape[1]
    onehot = np.eye(classes)[y]
    weight = np.ones((len(x), 1)) if omega is None else omega[:, None]

    def objective(flat: Array) -> tuple[float, Array]:
        logits = x @ flat.reshape(shape).T
        value = (weight[:, 0] * np.logaddexp(0, -log_odds(logits, y))).mean() + l2 * (flat @ flat) / 2
        return value, ((weight * (softmax(logits, axis=1) - onehot)).T @ x).ravel() / len(x) + l2 * flat

    @lru_cache(maxsize=1)
    def hessian(point: bytes) -> LinearOperator:
        p = softmax(x @ np.frombuffer(point).reshape(shape).T, axis=1)

        def times(direction: Array) -> Array:
            change = p * (x @ direction.reshape(shape).T)
            change -= p * change.sum(axis=1, keepdims=True)
            return ((weight * change).T @ x).ravel() / len(x) + l2 * direction

        return LinearOperator((size, size), matvec=times, dtype=np.float64)

    flat = optimize.minimize(
        objective,
        np.zeros(size) if start is None else start.ravel(),
        jac=True,
        hessp=lambda point, direction: hessian(point.tobytes()) @ direction,
        method="trust-ncg",
        options={"gtol": 1e-8, "maxiter": 500},
    ).x
    # A trust region compares values of the objective, and stalls on rounding. Plain Newton steps don't.
    for _ in range(10):
        gradient = objective(flat)[1]
        # By strong convexity, ‖gradient‖/λ bounds the distance to the minimiser.
        if np.linalg.norm(gradient) <= max(1e-8 * l2 * np.linalg.norm(flat), 1e-14):
            return flat.reshape(shape)
        flat = flat - cg(hessian(flat.tobytes()), gradient, rtol=1e-4, maxiter=5000)[0]
    raise NumericalError("Softmax regression did not converge. Standardise the columns, or raise l2.")
