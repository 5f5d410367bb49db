"""Transforms that are fitted to rows: PCA for images, and standardised numbers for tables."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.images import Images
from leakgrid_workers.data.rows import Rows


@dataclass(frozen=True)
class Transform:
    """Takes flat rows to what a model sees."""

    centre: Array
    units: Array
    axes: Array | None = None

    def __call__(self, x: Array) -> Array:
        if self.axes is not None:
            return (x - self.centre) @ self.axes / self.units
        return np.where(np.isnan(x), 0, x - self.centre) / self.units  # a missing number becomes the mean


def preprocess(config: DataConfig, rows: Rows, reserved: Array | None) -> Rows:
    if not (transform := fitted_transform(config, rows, reserved)):
        return rows
    return replace(rows, stored=transform(rows.flat()), peak=1, units=transform.units)


def fitted_transform(config: DataConfig, rows: Rows, reserved: Array | None) -> Transform | None:
    """Fitted on the `reserved` rows if there are any, and else on the members, without any canaries."""
    if not config.fitted_on:
        return None
    sample = (
        rows.flat()[: rows.n - rows.planted] if reserved is None else reserved.reshape(len(reserved), -1) / rows.peak
    )
    if isinstance(config, Images):
        assert config.pca is not None
        # In the unit ball first, as Hannun et al. do, so that η means the same at any brightness.
        units, centre = np.full(config.pca, linalg.norm(sample, axis=1).max()), sample.mean(axis=0)
        return Transform(centre, units, _components(sample - centre, config.pca))
    numbers, known = config.movable(), ~np.isnan(sample)
    count = np.maximum(known.sum(axis=0), 1)
    centre = np.where(known, sample, 0).sum(axis=0) / count
    spread = np.sqrt(np.square(np.where(known, sample - centre, 0)).sum(axis=0) / count)
    varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)  # rounding gives a constant a tiny spread
    return Transform(numbers * centre, np.where(numbers & varies & (spread > 0), spread, 1.0))


def _components(centred: Array, count: int) -> Array:
    """The leading principal axes as columns, from whichever Gram matrix is the smaller."""
    wide = len(centred) < centred.shape[1]
    gram = centred @ centred.T if wide else centred.T @ centred
    values, vectors = linalg.eigh(gram, subset_by_index=[max(len(gram) - count, 0), len(gram) - 1])
    if len(values) < count or not values[0] > 1e-12 * values[-1]:
        raise NumericalError(f"The rows that PCA is fitted on span fewer than {count} dimensions. Lower data.pca.")
    axes = (centred.T @ vectors / np.sqrt(values) if wide else vectors)[:, ::-1]
    # An eigenvector's sign is arbitrary, and stored weights must still fit after LAPACK changes its mind.
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
