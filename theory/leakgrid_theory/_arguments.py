"""Checks on arguments. Each error begins with the argument's name."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def positive(name: str, value: ArrayLike) -> Array:
    array = _numbers(name, value)
    return _require(name, array, np.isfinite(array) & (array > 0), "finite and greater than 0")


def not_negative(name: str, value: ArrayLike) -> Array:
    array = _numbers(name, value)
    return _require(name, array, np.isfinite(array) & (array >= 0), "finite and at least 0")


def whole(name: str, value: ArrayLike) -> Array:
    array = positive(name, value)
    return _require(name, array, array == np.floor(array), "a whole number")


def flip_rate(value: ArrayLike) -> Array:
    array = _numbers("label_noise", value)
    wanted = "the share of labels flipped (1 − ζ in the paper), at least 0 and below 0.5"
    _require("label_noise", array, (array >= 0) & (array < 0.5), wanted)
    return np.where(array < 1e-100, 0.0, array)  # SciPy's binomial overflows at the smallest rates


def sizes(n: ArrayLike, noise: Array) -> Array:
    """The noiseless curves extend to any n > 0, but flips are counted in whole rows."""
    array = positive("n", n)
    if noise.any():
        _require("n", array, (array == np.floor(array)) & (array <= 2**53), "a whole number under label noise")
    return array


def coordinates(d: ArrayLike | None, mu: ArrayLike, sigma: ArrayLike) -> tuple[Array, Array, Array]:
    """The count, μ and σ of each group of like coordinates, along a new last axis.

    With `d` None, `mu` and `sigma` already have that axis, and each entry is one coordinate.
    """
    if d is not None:
        return positive("d", d)[..., None], positive("mu", mu)[..., None], positive("sigma", sigma)[..., None]
    mu, sigma = not_negative("mu", mu), positive("sigma", sigma)
    if not (mu.ndim or sigma.ndim) or not (mu.size and sigma.size):
        raise ValueError("d must be a number, unless mu or sigma lists the coordinates")
    try:
        mu, sigma = np.broadcast_arrays(mu, sigma)
    except ValueError:
        raise ValueError(f"mu must list as many coordinates as sigma, not {mu.shape} against {sigma.shape}") from None
    return np.ones(1), mu, sigma


def _numbers(name: str, value: ArrayLike) -> Array:
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be a number or an array of numbers, not {repr(value)[:60]}") from None


def _require(name: str, array: Array, valid: NDArray[np.bool_], wanted: str) -> Array:
    if not valid.all():
        raise ValueError(f"{name} must be {wanted}, not {array[~valid].flat[0]}")
    return array
