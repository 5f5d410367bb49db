"""Finding, reading and downloading data sets."""

import contextlib
import socket
import sys
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakgrid_workers.arrays import Array
from leakgrid_workers.data.config import DataConfig, Digits, Gaussian, Images, PublishedImages
from leakgrid_workers.data.gaussian import GaussianSource
from leakgrid_workers.data.pool import Pool
from leakgrid_workers.data.rows import Rows, Source
from leakgrid_workers.errors import InputError

PARTS = ("train.npz", "test.npz")


@dataclass(frozen=True)
class Absent:
    """Stands in for files that are not here yet, so that a spec can be planned from published sizes."""

    config: PublishedImages
    fingerprint: str = "absent"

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
    for folder in folders:
        for place in (folder / config.kind, folder):
            if any((place / part).exists() for part in PARTS):
                (x, y), (test_x, test_y) = (_read_part(config, place / part) for part in PARTS)
                train_rows = len(y) if config.fixed_split else None
                return _pool(config, np.concatenate([x, test_x]), np.concatenate([y, test_y]), train_rows)
    return Absent(config)


def download(config: PublishedImages, folders: Sequence[Path]) -> None:
    """Write the prepared arrays under the last folder. torchvision checks the publisher's checksums."""
    import torchvision

    dataset = getattr(torchvision.datasets, config.TORCHVISION_NAME)
    target = folders[-1] / config.kind
    at_hand = [
        place
        for folder in folders
        for place in (folder / config.kind, folder)
        if (place / dataset.base_folder).is_dir()
    ]
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)  # torchvision sets none, and would hang behind a firewall
    try:
        with contextlib.redirect_stdout(sys.stderr):
            parts = [dataset([*at_hand, target][0], train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{config.kind} is not in {folders[0]}, and its download failed ({error}).\n"
            f"Put {' and '.join(PARTS)} in {folders[0] / config.kind}, or name another folder with "
            f"--data-dir. Each holds {_layout(config)}. The publisher's {dataset.base_folder} folder also works."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)

    target.mkdir(parents=True, exist_ok=True)
    for name, part in zip(PARTS, parts, strict=True):
        np.savez(target / f"partial-{name}", x=np.asarray(part.data), y=np.asarray(part.targets))
    for name in PARTS:
        (target / f"partial-{name}").replace(target / name)


def _layout(config: Images) -> str:
    channels, height, width = config.SHAPE
    return f"x, uint8 of shape (N, {height}, {width}, {channels}), and y, N integers from 0 to {config.CLASSES - 1}"


def _read_part(config: Images, path: Path) -> tuple[Array, Array]:
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            x, y = arrays["x"], arrays["y"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Can't read {path}: {error}. It must hold {_layout(config)}.") from error
    if y.ndim == 2 and y.shape[1] == 1:  # as Keras gives it
        y = y[:, 0]
    channels, height, width = config.SHAPE
    if x.dtype != np.uint8 or x.shape[1:] != (height, width, channels) or not len(x):
        found = f"x is {x.dtype} of shape {x.shape}"
    elif y.dtype.kind not in "iu" or y.shape != (len(x),):
        found = f"y is {y.dtype} of shape {y.shape}, for {len(x)} images"
    elif y.min() < 0 or y.max() >= config.CLASSES:
        found = f"y runs from {y.min()} to {y.max()}"
    else:
        return x, y.astype(np.int64)
    raise InputError(f"{path} must hold {_layout(config)}, but {found}.")


def _pool(config: Images, images: Array, labels: Array, train_rows: int | None) -> Pool:
    classes = np.array(config.classes or range(config.CLASSES))
    ids = np.flatnonzero(np.isin(labels, classes))
    if train_rows is not None:
        train_rows = int((ids < train_rows).sum())
    if len(np.unique(labels[ids])) < 2 or train_rows in (0, len(ids)):
        raise InputError(f"The {config.kind} files have too few rows of the classes {classes.tolist()}.")
    stored = np.ascontiguousarray(images[ids].transpose(0, 3, 1, 2))
    return Pool(stored, labels[ids].astype(np.int64), ids, classes, config.PEAK, train_rows)
