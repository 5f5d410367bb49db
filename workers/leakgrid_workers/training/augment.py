"""Random crops and mirror images, for a whole batch in one indexing step."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def augment(images: Tensor, rng: np.random.Generator, mirror: bool) -> Tensor:
    """Shift each (channel, row, column) image by up to an eighth of its side, filling with zeros."""
    count, _, height, width = images.shape
    pad = max(1, height // 8)
    rows = rng.integers(2 * pad + 1, size=(count, 1)) + np.arange(height)
    columns = rng.integers(2 * pad + 1, size=(count, 1)) + np.arange(width)
    if mirror:
        columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    indices = (np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :])
    padded = functional.pad(images, [pad] * 4).permute(0, 2, 3, 1)
    return padded[tuple(torch.from_numpy(index).to(images.device) for index in indices)].permute(0, 3, 1, 2)
