"""A repeat's rows, kept on the training device in their stored type: batches of them, and passes over them all."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.networks.runtime import evaluating, upload
from leakgrid_workers.settings.recipe import Recipe


def target_scale(rows: Rows, recipe: Recipe) -> tuple[float, float]:
    """Return the centre and the scale of a numeric target.

    Under DP-SGD the members' would be outside its promise. So they are the non-members', and coarse, so that they say
    next to nothing of those.
    """
    if not (recipe.privacy and recipe.privacy.target_scale):
        return float(rows.y[: rows.n].mean()), float(rows.y[: rows.n].std()) or 1.0
    others = rows.y[rows.n :]
    scale = 2.0 ** round(math.log2(others.std() or abs(others.mean()) or 1))
    return round(2 * others.mean() / scale) * scale / 2, scale


class Resident:
    def __init__(self, rows: Rows, device: str, batch: int = 250) -> None:
        self.n, self.planted, self.units = rows.n, rows.planted, rows.units
        self.first_canary = len(rows.y) - rows.canaries
        self.stored = torch.from_numpy(rows.stored).to(device)
        if self.stored.ndim == 4:
            self.stored = self.stored.contiguous(memory_format=torch.channels_last)
        self.y = torch.from_numpy(rows.y.astype(np.float32 if rows.y.dtype.kind == "f" else np.int64)).to(device)
        self.rows = rows
        self._peak, self._batch = rows.peak, batch

    def inputs(self, stored: Tensor) -> Tensor:
        x = stored.to(torch.float32, copy=True).div_(self._peak)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def logits(self, model: nn.Module) -> Array:
        return self.map(model, lambda x, y: model(x), slice(None))

    def map(self, model: nn.Module, function: Callable[[Tensor, Tensor], Tensor], rows: slice) -> Array:
        """Apply `function(x, y)` by the batch, in eval mode and with no augmentation."""
        return map_together([self], model, function, rows)[0]

    def batches(self, rows: slice) -> Iterator[tuple[Tensor, Tensor]]:
        for stored, y in zip(self.stored[rows].split(self._batch), self.y[rows].split(self._batch), strict=True):
            yield self.inputs(stored), y


def map_together(
    data: Sequence[Resident], model: nn.Module, function: Callable[[Tensor, Tensor], Tensor], rows: slice
) -> Array:
    """Like `Resident.map`, for a stack whose models each have their own rows. The first axis runs over the models."""
    parts = []
    with evaluating(model), torch.no_grad():
        for batch in zip(*(each.batches(rows) for each in data), strict=True):
            x, y = batch[0] if len(data) == 1 else map(torch.cat, zip(*batch, strict=True))
            parts.append(function(x, y).unflatten(0, (len(data), -1)))
    return torch.cat(parts, dim=1).cpu().numpy()


def select(stored: Tensor, rows: Tensor) -> Tensor:
    """`stored[rows]`. Taken in the order of its memory, a channels-last image is one copy."""
    if stored.ndim == 4:
        return stored.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
    return stored.index_select(0, rows)


def augment(images: Tensor, rng: np.random.Generator, mirror: bool) -> Tensor:
    """Shift each (channel, row, column) image by up to an eighth of its side, filling with zeros."""
    count, channels, height, width = images.shape
    pad = max(1, height // 8)
    top, left = rng.integers(2 * pad + 1, size=count), rng.integers(2 * pad + 1, size=count)
    chosen = np.arange(count)
    if mirror and len(mirrored := np.flatnonzero(rng.random(count) < 0.5)):
        images = torch.cat([images, select(images, upload(mirrored, images.device)).flip(3)])
        chosen[mirrored], left[mirrored] = count + np.arange(len(mirrored)), 2 * pad - left[mirrored]
    padded = functional.pad(images, [pad] * 4)
    # A crop's row is one run of memory, and copying runs is several times quicker than picking pixels.
    rows = (chosen * padded.shape[2] + top)[:, None] + np.arange(height)
    starts = (rows * padded.shape[3] + left[:, None]) * channels
    runs = padded.permute(0, 2, 3, 1).flatten().unfold(0, width * channels, 1)
    crops = runs.index_select(0, upload(starts.ravel(), images.device))
    return crops.view(count, height, width, channels).permute(0, 3, 1, 2)
