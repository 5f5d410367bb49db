"""The published image sets: their settings, and reading them from arrays, MNIST's IDX files or scikit-learn."""

import gzip
import math
import struct
import zipfile
import zlib
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import Listed, Whole
from leakgrid_workers.data.config import DataConfig, FittedOn, ReservedRows, Split

PARTS = ("train.npz", "test.npz")
IDX_PARTS = [(f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte") for part in ("train", "t10k")]
MNIST_CHECKSUMS = {60_000: 8_505_836_182, 10_000: 1_441_434_027}
"""By the number of images in a part. Fashion-MNIST and others have the same file names, shapes and counts."""
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, struct.error, zipfile.BadZipFile, zlib.error)


class Images(DataConfig):
    """A finite set of images with pixels in [0, 1]."""

    SHAPE: ClassVar[tuple[int, int, int]]
    CLASSES: ClassVar[int]
    PEAK: ClassVar[int] = 255
    USUAL_EPSILON: ClassVar[float]
    NORMALISATION: ClassVar[tuple[float, float]]
    mirrored: ClassVar[bool] = False

    classes: Annotated[tuple[Whole, ...], Listed] | None = None
    pca: Annotated[Whole, Field(ge=1)] | None = None
    preprocess_on: Annotated[FittedOn | None, Field(validate_default=True)] = None
    reserved_rows: ReservedRows | None = None

    @field_validator("classes")
    @classmethod
    def _known_classes(cls, classes: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if classes is None:
            return None
        if len(set(classes)) < 2 or not set(classes) <= set(range(cls.CLASSES)):
            raise ValueError(f"must name at least two different classes from 0 to {cls.CLASSES - 1}")
        return tuple(sorted(set(classes)))

    @field_validator("pca")
    @classmethod
    def _within_the_pixels(cls, pca: int | None) -> int | None:
        if pca and pca > math.prod(cls.SHAPE):
            raise ValueError(f"must be at most {math.prod(cls.SHAPE):,}, the values in an image")
        return pca

    @field_validator("preprocess_on", "reserved_rows")
    @classmethod
    def _only_with_pca(cls, value: Any, info: ValidationInfo) -> Any:
        """Without PCA nothing is fitted, and a setting that does nothing must not change a model's key."""
        if not info.data.get("pca"):
            return None
        return value or ("reserved" if info.field_name == "preprocess_on" else None)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.pca,) if self.pca else self.SHAPE

    @property
    def is_pixels(self) -> bool:
        return not self.pca

    @property
    def fitted_on(self) -> str | None:
        return self.preprocess_on

    @property
    def labels(self) -> tuple[int, ...]:
        return self.classes or tuple(range(self.CLASSES))

    @property
    def usual_epsilon(self) -> float:
        return 0.01 if self.pca else self.USUAL_EPSILON

    @property
    def normalisation(self) -> tuple[float, float]:
        return (0.0, 0.1) if self.pca else self.NORMALISATION


class Digits(Images):
    """The 1,797 handwritten digits that ship with scikit-learn."""

    SHAPE = (1, 8, 8)
    CLASSES = 10
    PEAK = 16
    USUAL_EPSILON = 0.1
    NORMALISATION = (0.3, 0.4)

    kind: Literal["digits"] = "digits"


class PublishedImages(Images):
    """Images that are read from files, and that their publishers split into training and test rows."""

    TORCHVISION_NAME: ClassVar[str]
    PUBLISHED_ROWS: ClassVar[tuple[int, int]]

    split: Split = "redraw"

    @property
    def fixed_split(self) -> bool:
        return self.split == "fixed"

    @property
    def published_rows(self) -> tuple[int, int]:
        train, test = (rows * self.num_classes // self.CLASSES for rows in self.PUBLISHED_ROWS)
        return train, test


class Cifar10(PublishedImages):
    SHAPE = (3, 32, 32)
    CLASSES = 10
    USUAL_EPSILON = 8 / 255
    NORMALISATION = (0.47, 0.25)
    mirrored = True
    TORCHVISION_NAME = "CIFAR10"
    PUBLISHED_ROWS = (50_000, 10_000)

    kind: Literal["cifar10"] = "cifar10"


class Cifar100(PublishedImages):
    """With the fine labels."""

    SHAPE = (3, 32, 32)
    CLASSES = 100
    USUAL_EPSILON = 8 / 255
    NORMALISATION = (0.48, 0.27)
    mirrored = True
    TORCHVISION_NAME = "CIFAR100"
    PUBLISHED_ROWS = (50_000, 10_000)

    kind: Literal["cifar100"] = "cifar100"


class Mnist(PublishedImages):
    SHAPE = (1, 28, 28)
    CLASSES = 10
    USUAL_EPSILON = 0.1
    NORMALISATION = (0.13, 0.31)
    TORCHVISION_NAME = "MNIST"
    PUBLISHED_ROWS = (60_000, 10_000)

    kind: Literal["mnist"] = "mnist"


def read_parts(config: Images, place: Path) -> list[tuple[Array, Array]] | None:
    """The training and the test images with their labels, if this folder has them."""
    if isinstance(config, Mnist) and any(_idx_path(place, name).exists() for part in IDX_PARTS for name in part):
        paths = [[_idx_path(place, name) for name in part] for part in IDX_PARTS]
        parts = [
            _checked(config, images, _read_idx(images), _read_idx(labels), is_whole=True) for images, labels in paths
        ]
    elif any((place / part).exists() for part in PARTS):
        parts = [_checked(config, place / part, *_read_npz(config, place / part)) for part in PARTS]
    else:
        return None
    if isinstance(config, Cifar100) and (highest := max(y.max() for _, y in parts)) < 20:
        raise InputError(
            f"The labels in {place} stop at {highest}, so these are CIFAR-10 or the coarse labels. "
            "cifar100 needs the fine labels, from 0 to 99."
        )
    return parts


def read_digits() -> tuple[Array, Array]:
    """From scikit-learn's file if it is in its usual place, since importing the library takes over a second."""
    path = Path(str(metadata.distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")))
    if path.is_file():
        table = np.loadtxt(path, delimiter=",")
    else:
        from sklearn.datasets import load_digits

        table = np.column_stack(load_digits(return_X_y=True))
    return table[:, :-1].reshape(-1, 8, 8, 1).astype(np.uint8), table[:, -1].astype(np.int64)


def layout(config: Images) -> str:
    channels, height, width = config.SHAPE
    return f"x, uint8 of shape (N, {height}, {width}, {channels}), and y, N integers from 0 to {config.CLASSES - 1}"


def _read_npz(config: Images, path: Path) -> tuple[Array, Array]:
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            return arrays["x"], arrays["y"]
    except _UNREADABLE as error:
        raise InputError(f"Can't read {path}: {error}. It must hold {layout(config)}.") from error


def _idx_path(place: Path, name: str) -> Path:
    return place / name if (place / name).is_file() else place / f"{name}.gz"


def _read_idx(path: Path) -> Array:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):  # by content, since browsers unpack a download and keep its name
            content = gzip.decompress(content)
        zeros, kind, axes = struct.unpack_from(">HBB", content)
        if (zeros, kind) != (0, 8):
            raise ValueError("it is not an IDX file of bytes")
        shape, values = struct.unpack_from(f">{axes}I", content, 4), content[4 + 4 * axes :]
        if len(values) != math.prod(shape):
            raise ValueError(f"it has {len(values):,} values, and its header says {math.prod(shape):,}")
        return np.frombuffer(values, np.uint8).reshape(shape)
    except _UNREADABLE as error:
        raise InputError(f"Can't read {path}: {error}. Put the publisher's file there.") from error


def _checked(config: Images, path: Path, x: Array, y: Array, is_whole: bool = False) -> tuple[Array, Array]:
    """Refuse arrays that are not of this data set. Prepared arrays may be a subset, which can't be recognised."""
    if y.ndim == 2 and y.shape[1] == 1:  # as Keras gives it
        y = y[:, 0]
    channels, height, width = config.SHAPE
    if x.ndim == 3 and channels == 1:
        x = x[..., None]
    if x.dtype != np.uint8 or x.shape[1:] != (height, width, channels) or not len(x):
        found = f"x is {x.dtype} of shape {x.shape}"
    elif y.dtype.kind not in "iu" or y.shape != (len(x),):
        found = f"y is {y.dtype} of shape {y.shape}, for {len(x)} images"
    elif y.min() < 0 or y.max() >= config.CLASSES:
        found = f"y runs from {y.min()} to {y.max()}"
    elif isinstance(config, Mnist) and (is_whole or len(y) in MNIST_CHECKSUMS) and not _is_mnist(x, y):
        raise InputError(
            f"The images in {path} or their labels are not MNIST's. Fashion-MNIST, for one, has the same file names. "
            "To use other images, save them as x and y in an npz file, and give data: {kind: file, path: ...}."
        )
    else:
        return x, y.astype(np.int64)
    raise InputError(f"{path} must hold {layout(config)}, but {found}.")


def _is_mnist(x: Array, y: Array) -> bool:
    """The checksum adds up each image's pixels times its label plus 1, so the order of the rows doesn't matter."""
    return x.sum(axis=(1, 2, 3), dtype=np.int64) @ (y.astype(np.int64) + 1) == MNIST_CHECKSUMS.get(len(y))
