"""Hayes's model by brute force, sharing no code with the product."""

import numpy as np

ESTIMATORS = {
    "robust_exact": lambda u, epsilon: np.sign(u) * (abs(u) > epsilon),
    "hayes": lambda u, epsilon: np.sign(u - epsilon * np.sign(u)),
}


def simulate(n, epsilon, mu, sigma, estimator, noise=0, models=20_000):
    """Each model's weights at γ = 1, and the margins of its members and of as many others. `mu` lists coordinates."""
    rng = np.random.default_rng(0)
    signed = rng.normal(mu, sigma, (models, 2 * n, len(mu))) * np.where(rng.random((models, 2 * n, 1)) < noise, -1, 1)
    theta = ESTIMATORS[estimator](signed[:, :n].mean(axis=1), epsilon)
    margins = np.einsum("mid,md->mi", signed, theta)
    return theta, margins[:, :n], margins[:, n:]


def close(values, expected):
    """Whether their mean is within 4 standard errors."""
    return abs(values.mean() - expected) <= 4 * values.std() / np.sqrt(len(values))
