"""The estimators as step functions of a normal variable.

The edges −ε, 0 and ε cut the mean u of the training rows into four zones, and θ/γ is constant in each.
"""

import numpy as np
from scipy.special import ndtr

from leakgrid_theory._arguments import Array

ESTIMATORS = {"robust_exact": np.array([-1.0, 0, 0, 1]), "hayes": np.array([-1.0, 1, -1, 1])}


def zone_values(estimator: str) -> Array:
    if not isinstance(estimator, str) or estimator not in ESTIMATORS:
        raise ValueError(f"estimator must be one of {', '.join(ESTIMATORS)}, not {estimator!r}")
    return ESTIMATORS[estimator]


def edges(epsilon: Array | float, mean: Array | float, deviation: Array | float) -> Array:
    """In standard units, along a new last axis."""
    return (np.multiply.outer(epsilon, [-1.0, 0, 1]) - np.asarray(mean)[..., None]) / np.asarray(deviation)[..., None]


def density(x: Array) -> Array:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def mass(low: Array, high: Array) -> Array:
    """Φ(high) − Φ(low), taken in the nearer tail so that it keeps its digits."""
    side = np.where(low > 0, -1.0, 1.0)
    return np.abs(ndtr(side * high) - ndtr(side * low))


def zone_masses(cuts: Array) -> Array:
    return np.concatenate([ndtr(cuts[..., :1]), mass(cuts[..., :-1], cuts[..., 1:]), ndtr(-cuts[..., -1:])], axis=-1)


def across_zones(at_edges: Array) -> Array:
    """f(lower edge) − f(upper edge) for each zone, of an f that vanishes at ±∞."""
    return -np.diff(at_edges, prepend=0, append=0)
