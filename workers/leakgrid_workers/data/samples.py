"""A few of the data's rows as a model will get them, for trying it before a sweep."""

from dataclasses import dataclass

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.rows import Pool, Rows, Source
from leakgrid_workers.data.sources import Absent
from leakgrid_workers.data.transforms import preprocess

_FEWEST_ROWS, _ROWS_PER_CLASS, _MOST_EXTREMES = 64, 5, 200
_CANDIDATES = 100_000


@dataclass(frozen=True)
class Sample:
    shapes: tuple[tuple[int, ...], int]
    """An input's shape, and the number of outputs."""
    x: Array
    y: Array


def sample_of(data: DataConfig, source: Source) -> Sample:
    """Data that are not downloaded yet have random rows."""
    rng, count = np.random.default_rng(0), max(_FEWEST_ROWS, _ROWS_PER_CLASS * data.outputs)
    shapes = data.input_shape, data.outputs
    if isinstance(source, Absent):
        y = np.arange(count) % data.outputs if data.labels else rng.random(count)
        return Sample(shapes, rng.random((count, *data.input_shape), np.float32), y)
    rows = _chosen(data, source, count, rng) if isinstance(source, Pool) else source.draw(0, count // 2, 0)
    rows = preprocess(data, rows, source.reserved)
    x = (rows.stored.astype(np.float32) / rows.peak).reshape(len(rows.y), *data.input_shape)
    return Sample(shapes, x, rows.y.astype(np.int64) if data.labels else rows.y)


def _chosen(data: DataConfig, pool: Pool, count: int, rng: np.random.Generator) -> Rows:
    """Take different rows at random, then some of each class, and then those with a column's extremes."""
    order = rng.permutation(len(pool.labels))[:_CANDIDATES]
    different = {pool.stored[row].tobytes(): row for row in order[: 10 * count]}
    parts = [np.resize(list(different.values()), count)]
    for label in np.unique(pool.labels[order]) if data.labels else ():
        lacking = _ROWS_PER_CLASS - int((pool.labels[parts[0]] == label).sum())
        parts.append(np.resize(order[pool.labels[order] == label], max(lacking, 0)))
    if data.attributes:
        for extremes in (np.fmax.reduce(pool.stored), np.fmin.reduce(pool.stored)):
            columns = np.argsort(-np.abs(np.nan_to_num(extremes)))[:_MOST_EXTREMES]
            parts.append(np.unique([(pool.stored[:, each] == extremes[each]).argmax() for each in columns]))
    chosen = np.concatenate(parts)
    return pool.rows(chosen, len(chosen))
