"""The global random generators of Python, NumPy and torch, which a user's code draws from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def preserved(device: str = "cpu") -> Iterator[None]:
    """Put the global generators back afterwards, whatever is drawn from them inside this."""
    import torch  # an audit of another kind of model never needs it

    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.startswith("cuda") else []):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    import torch

    with preserved(device):
        torch.default_generator.manual_seed(seed)
        if device.startswith("cuda"):
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield
