"""The expected gap between test and training loss, r(n, ε)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

ESTIMATORS = ("robust_exact", "hayes")


def loss_gap(
    n: ArrayLike,
    epsilon: ArrayLike,
    d: ArrayLike = 100,
    mu: ArrayLike = 1.0,
    sigma: ArrayLike = 1.0,
    gamma: ArrayLike = 1.0,
    estimator: str = "robust_exact",
) -> NDArray[np.float64]:
    """Return r(n, ε) for x_j ~ N(yμ, σ²), the loss −y⟨θ, x⟩ and ‖θ‖∞ ≤ γ. The numbers broadcast.

    `robust_exact` is the minimiser of the robust objective, which adversarial training converges to.
    `hayes` is the estimator of the paper's Eq. 13. At ε = 0 both are standard training.
    """
    if estimator not in ESTIMATORS:
        raise ValueError(f"estimator must be one of {', '.join(ESTIMATORS)}, not {estimator!r}")
    n, d = _checked("n", n), _checked("d", d)
    mu, sigma, gamma = _checked("mu", mu), _checked("sigma", sigma), _checked("gamma", gamma)
    epsilon = _checked("epsilon", epsilon, allow_zero=True)

    rate = n / (2 * sigma**2)
    scale = d * gamma * sigma * np.sqrt(2 / (n * np.pi))
    far = np.exp(-rate * (epsilon + mu) ** 2)
    near = np.exp(-rate * (epsilon - mu) ** 2)
    if estimator == "robust_exact":
        return scale * (far + near) / 2

    # `near` and the standard term cancel at ε = 2μ, so their difference is formed in the exponent.
    log_ratio = rate * epsilon * (2 * mu - epsilon)
    larger = np.maximum(near, np.exp(-rate * mu**2))
    return scale * (far - np.sign(log_ratio) * larger * np.expm1(-np.abs(log_ratio)))


def _checked(name: str, value: ArrayLike, *, allow_zero: bool = False) -> NDArray[np.float64]:
    array = np.asarray(value, dtype=np.float64)
    valid = np.isfinite(array) & (array >= 0 if allow_zero else array > 0)
    if not valid.all():
        wanted = "at least 0" if allow_zero else "greater than 0"
        raise ValueError(f"{name} must be finite and {wanted}, not {array[~valid].flat[0]}")
    return array
