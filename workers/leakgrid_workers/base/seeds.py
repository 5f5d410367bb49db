"""Independent random streams, each a function of (seed, n, index) alone.

No stream depends on the method, ε or the rest of the grid, which is what pairs comparisons. The noise of what is
handed out is the exception: it comes from the operating system, so that nobody can draw it again.
"""

import math
import os
from enum import IntEnum

import numpy as np

from leakgrid_workers.base.arrays import Array


class Stream(IntEnum):
    """These numbers decide every stored result. Add new ones; never renumber."""

    ROWS = 0
    SHADOW_ROWS = 1
    INITIAL_WEIGHTS = 2
    BATCHES = 3
    TRAINING_ADVERSARY = 4
    AUDIT_ADVERSARY = 5
    REFERENCE_ROWS = 6
    REFERENCE_SEED = 7
    RELEASE = 8
    ATTRIBUTE_ATTACK = 9
    INSIDE_THE_MODEL = 10
    FIL_COORDINATES = 11
    CANARIES = 12
    CANARY_COINS = 13


def generator(stream: Stream, seed: int, n: int, *index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), n, *index)))


def secret_normal(shape: tuple[int, ...]) -> Array:
    """Return standard normal values from the operating system's generator. torch's has only 32 bits of seed."""
    from scipy.special import ndtri  # slow to import

    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> 12
    return ndtri((bits + 0.5) / 2**52).reshape(shape)
