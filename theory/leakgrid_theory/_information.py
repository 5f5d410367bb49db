"""The bound that ties the loss gap to Fisher information."""

import numpy as np
from numpy.typing import ArrayLike

from leakgrid_theory._arguments import Array, not_negative, positive, whole
from leakgrid_theory._budget import spend
from leakgrid_theory._zones import across_zones, density, edges, zone_masses, zone_values

# An even grid, since the rows that carry the information can lie far beyond the reach of Gauss-Hermite nodes.
_STEP = 0.2
_ROWS = np.linspace(-190 * _STEP, 190 * _STEP, 381, dtype=np.float64)
_CHUNK = 200


def fisher_bound(
    n: ArrayLike,
    epsilon: ArrayLike,
    d: ArrayLike = 100,
    mu: ArrayLike = 1.0,
    sigma: ArrayLike = 1.0,
    gamma: ArrayLike = 1.0,
    estimator: str = "robust_exact",
) -> Array:
    """Return dγσ²√E[I], which |r(n, ε)| never exceeds. I is θ_j's Fisher information about one member's x_j.

    The other rows are the noise, so at n = 1 the bound is infinite. There is no label noise.
    """
    values = zone_values(estimator)
    outcomes = (values[:, None] == np.unique(values)).astype(float)
    arrays = np.broadcast_arrays(
        whole("n", n), not_negative("epsilon", epsilon), positive("mu", mu), positive("sigma", sigma)
    )
    scale = positive("d", d) * positive("gamma", gamma) * arrays[-1]
    spend(arrays[0].size * len(_ROWS))
    points, information = np.stack(arrays, axis=-1).reshape(-1, 4), np.empty(arrays[0].size)
    for start in range(0, len(points), _CHUNK):
        size, radius, mean, spread = points[start : start + _CHUNK].T[..., None]
        others = np.maximum(size - 1, 1)
        cuts = edges(radius, mean + spread * _ROWS / size, spread * np.sqrt(others) / size)
        chances, slopes = zone_masses(cuts) @ outcomes, across_zones(density(cuts)) @ outcomes
        scores = np.divide(slopes, chances, out=np.zeros_like(slopes), where=chances > 0)
        information[start : start + _CHUNK] = ((slopes * scores).sum(axis=-1) / others) @ (_STEP * density(_ROWS))
    return np.where(arrays[0] > 1, scale * np.sqrt(information.reshape(arrays[0].shape)), np.inf)[()]
