"""Finding and opening data sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import Config
from leakgrid_workers.data.config import DataConfig, Gaussian
from leakgrid_workers.data.images import (
    Cifar10,
    Cifar100,
    Digits,
    Images,
    Mnist,
    PublishedImages,
    read_digits,
    read_parts,
)
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.rows import GaussianSource, Pool, Rows, Source
from leakgrid_workers.data.tables import Adult, Iwpc, Table, read_table

DATA_KINDS: dict[str, type[Config]] = {
    "gaussian": Gaussian,
    "digits": Digits,
    "mnist": Mnist,
    "cifar10": Cifar10,
    "cifar100": Cifar100,
    "adult": Adult,
    "iwpc": Iwpc,
    "file": FileData,
}

Published = PublishedImages | Table


@dataclass(frozen=True)
class Absent:
    """Stands in for files that are not here yet, so that a spec can be planned from published sizes."""

    config: Published
    fingerprint: str = "absent"
    description: str = "absent"
    reserved: None = None

    @property
    def max_n(self) -> int:
        train, test = self.config.published_rows
        candidates = train if self.config.fixed_split else train + test
        return candidates - _reserved_count(self.config, candidates) - (not self.config.fixed_split)

    def draw(self, seed: int, n: int, repeat: int) -> Rows:
        raise InputError(f"The {self.config.kind} files have not been downloaded.")


def open_source(config: DataConfig, folders: Sequence[Path]) -> Source:
    """Open the data from the first folder that has it. Nothing is downloaded."""
    if isinstance(config, Gaussian):
        return GaussianSource(config)
    assert isinstance(config, Images | Table)
    if (pool := _find(config, folders)) is None:
        assert isinstance(config, Published)
        return Absent(config)
    count = _reserved_count(config, pool.train_rows or len(pool.labels))
    return pool.reserving(count) if count else pool


def places(config: Published, folders: Sequence[Path]) -> list[Path]:
    """Where a data set's files are looked for, in order. "raw" is torchvision's layout."""
    below = [config.kind, *([f"{config.TORCHVISION_NAME}/raw"] if isinstance(config, PublishedImages) else []), "."]
    return [folder / name for folder in folders for name in below]


def _find(config: Images | Table, folders: Sequence[Path]) -> Pool | None:
    if isinstance(config, Digits):
        return _pool(config, *read_digits(), None)
    assert isinstance(config, Published)
    for place in places(config, folders):
        if isinstance(config, Table):
            if pool := read_table(config, place):
                return pool
        elif parts := read_parts(config, place):
            (x, y), (test_x, test_y) = parts
            train_rows = len(y) if config.fixed_split else None
            return _pool(config, np.concatenate([x, test_x]), np.concatenate([y, test_y]), train_rows)
    return None


def _reserved_count(config: Images | Table, candidates: int) -> int:
    """By default a tenth of the rows that could be members, up to 2,000."""
    if config.fitted_on != "reserved":
        return 0
    assert isinstance(config, Images | Adult)
    count = config.reserved_rows or min(candidates // 10, 2000)
    fewest = config.pca + 1 if isinstance(config, Images) and config.pca else 2
    if not fewest <= count <= candidates - 2:
        raise InputError(
            f"data.reserved_rows must be from {fewest:,} to {candidates - 2:,} for these {config.kind} data, and is "
            f"{count:,}. It needs more rows than data.pca has components, and must leave some to train on."
        )
    return count


def _pool(config: Images, images: Array, labels: Array, train_rows: int | None) -> Pool:
    classes = np.array(config.labels)
    ids = np.flatnonzero(np.isin(labels, classes))
    if train_rows is not None:
        train_rows = int((ids < train_rows).sum())
    if len(np.unique(labels[ids])) < 2 or train_rows in (0, len(ids)):
        raise InputError(f"The {config.kind} files have too few rows of the classes {classes.tolist()}.")
    stored = np.ascontiguousarray(images[ids].transpose(0, 3, 1, 2))
    return Pool(stored, labels[ids].astype(np.int64), ids, classes, config.PEAK, train_rows)
