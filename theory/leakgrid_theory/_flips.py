"""Exact averages over the binomial number of flipped labels."""

from collections.abc import Callable

import numpy as np

from leakgrid_theory._arguments import Array
from leakgrid_theory._budget import spend

_CHUNK = 100_000
_UNDERFLOW = 745


def nodes(trials: Array, noise: Array, width: Array, depth: Array | float) -> tuple[Array, Array, Array]:
    """The first count of flips to sum over, the stride, and the number of terms.

    The counts left out have a probability below exp(−depth), by Bernstein's inequality. The summand is smooth over
    `width` flips, and a sum of such terms at half their width is exact to rounding, so n = 1e9 costs no more than 1e4.
    """
    centre, variance = trials * noise, trials * noise * (1 - noise)
    reach = np.where(noise > 0, np.sqrt(2 * depth * variance) + 2 * depth / 3, 0)
    first, last = np.maximum(np.floor(centre - reach), 0), np.minimum(np.ceil(centre + reach), trials)
    half_width = np.sqrt(variance / (1 + variance / width**2)) / 2
    stride = np.where(centre > 1.5 * reach, np.maximum(np.floor(half_width), 1), 1)
    return first, stride, (last - first) // stride + 1


def chance(flips: Array, trials: Array | float, noise: Array | float) -> Array:
    if not np.any(noise):
        return np.ones_like(flips)
    from scipy.stats import binom  # a second to import

    return binom.pmf(flips, trials, noise)


def average(
    term: Callable[..., Array], trials: Array, noise: Array, n: Array, epsilon: Array, mu: Array, sigma: Array
) -> Array:
    """The mean of `term(flips, noise, n, epsilon, mu, sigma)` over flips ~ Binomial(trials, noise).

    `term` may add a last axis.
    """
    arrays = np.broadcast_arrays(trials, noise, n, epsilon, mu, sigma)
    trials, noise, n, epsilon, mu, sigma = (array.ravel() for array in arrays)
    # A tiny result comes from rare counts, which carry u to the nearest edge. The window must reach them.
    distance = np.minimum(mu * (1 - 2 * noise), np.abs(mu * (1 - 2 * noise) - epsilon))
    depth = np.minimum(40 + n * (distance / sigma) ** 2 / 2, _UNDERFLOW)
    first, stride, count = nodes(trials, noise, np.sqrt(n) * sigma / (2 * mu + 1e-9 * sigma), depth)
    spend(count.sum())

    ends, total = np.cumsum(count), None
    for start in range(0, max(int(count.sum()), 1), _CHUNK):
        flat = np.arange(start, min(start + _CHUNK, count.sum()))
        point = np.searchsorted(ends, flat, "right")
        flips = first[point] + stride[point] * (flat - ends[point] + count[point])
        terms = term(flips, *(array[point] for array in (noise, n, epsilon, mu, sigma)))
        if total is None:
            total = np.zeros((len(n), *terms.shape[1:]))
        np.add.at(total, point, (terms.T * stride[point] * chance(flips, trials[point], noise[point])).T)
    assert total is not None
    return total.reshape((*arrays[0].shape, *total.shape[1:]))
