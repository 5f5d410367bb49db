"""Finding and opening data sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakgrid_workers.arrays import Array
from leakgrid_workers.data.config import DataConfig, Digits, Gaussian, Images, PublishedImages
from leakgrid_workers.data.files import read_parts
from leakgrid_workers.data.gaussian import GaussianSource
from leakgrid_workers.data.pool import Pool
from leakgrid_workers.data.rows import Rows, Source
from leakgrid_workers.errors import InputError


@dataclass(frozen=True)
class Absent:
    """Stands in for files that are not here yet, so that a spec can be planned from published sizes."""

    config: PublishedImages
    fingerprint: str = "absent"
    description: str = "absent"

    @property
    def max_n(self) -> int:
        train, test = (rows * self.config.num_classes // self.config.CLASSES for rows in self.config.PUBLISHED_ROWS)
        return train if self.config.fixed_split else train + test - 1

    def draw(self, seed: int, n: int, repeat: int) -> Rows:
        raise InputError(f"The {self.config.kind} files have not been downloaded.")


def open_source(config: DataConfig, folders: Sequence[Path]) -> Source:
    """Open the data from the first folder that has it. Nothing is downloaded."""
    if isinstance(config, Gaussian):
        return GaussianSource(config)
    if isinstance(config, Digits):
        from sklearn.datasets import load_digits

        digits = load_digits()
        return _pool(config, digits.images[..., None].astype(np.uint8), digits.target, None)

    assert isinstance(config, PublishedImages)
    for place in places(config, folders):
        if parts := read_parts(config, place):
            (x, y), (test_x, test_y) = parts
            train_rows = len(y) if config.fixed_split else None
            return _pool(config, np.concatenate([x, test_x]), np.concatenate([y, test_y]), train_rows)
    return Absent(config)


def places(config: PublishedImages, folders: Sequence[Path]) -> list[Path]:
    """Where a data set's files are looked for, in order. The second of each three is torchvision's layout."""
    return [
        place
        for folder in folders
        for place in (folder / config.kind, folder / config.TORCHVISION_NAME / "raw", folder)
    ]


def _pool(config: Images, images: Array, labels: Array, train_rows: int | None) -> Pool:
    classes = np.array(config.labels)
    ids = np.flatnonzero(np.isin(labels, classes))
    if train_rows is not None:
        train_rows = int((ids < train_rows).sum())
    if len(np.unique(labels[ids])) < 2 or train_rows in (0, len(ids)):
        raise InputError(f"The {config.kind} files have too few rows of the classes {classes.tolist()}.")
    stored = np.ascontiguousarray(images[ids].transpose(0, 3, 1, 2))
    return Pool(stored, labels[ids].astype(np.int64), ids, classes, config.PEAK, train_rows)
