"""Rows that come from a torch `Dataset` or `DataLoader`. They are read a batch at a time, and never held together."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.outputs.containers import Inputs, as_numpy, count_rows, like, take
from leakgrid_workers.outputs.sketches import has_content, sketch

LABEL_NAMES = ("labels", "label", "label_ids", "target", "targets", "y")
_BATCH = 64
_MOST_PASSES, _QUIET_PASSES = 200, 10
"""A sampler of the user's own is run until so many passes in a row have drawn no new row."""
_TRANSFORMS = ("transform", "transforms")


@dataclass(frozen=True)
class Batch:
    x: Any
    size: int
    kept: int
    """So many of its first rows count. The rest only fill it up."""
    labels: Array | None = None
    sketches: Array | None = None


@dataclass(frozen=True)
class Stream:
    dataset: Any
    """As it is read for scoring."""
    rows: Array | None
    """Their places in the data set. None if it can only be iterated, in an order that may change."""
    size: int | None
    """Of a batch. None if the data set gives whole batches."""
    collate: Callable[[Any], Any] | None = None
    workers: dict[str, Any] = field(default_factory=dict)
    """The loader's settings for its processes."""
    for_training: Any = None
    """The same rows with their random transforms, if `dataset` is without them."""

    @classmethod
    def of(cls, given: Any) -> Self:
        from torch.utils import data

        if not isinstance(given, data.DataLoader):
            return cls(given, None if isinstance(given, data.IterableDataset) else np.arange(len(given)), _BATCH)
        if given.batch_sampler is None:
            return cls(given, None, None)
        workers = {name: getattr(given, name) for name in ("num_workers", "worker_init_fn", "multiprocessing_context")}
        if isinstance(given.dataset, data.IterableDataset):
            return cls(given.dataset, None, given.batch_size, given.collate_fn, workers)
        with seeded(0):
            size = given.batch_size or len(next(iter(given.batch_sampler), [0]))
            rows = _rows_drawn(given)
        return cls(given.dataset, rows, min(size, len(rows)), given.collate_fn, workers)

    def __len__(self) -> int:
        assert self.rows is not None
        return len(self.rows)

    def __getitem__(self, positions: Array) -> Self:
        assert self.rows is not None
        return replace(self, rows=self.rows[positions])

    def as_dataset(self) -> Any:
        """Return the rows for a user's `fit`."""
        from torch.utils.data import Subset

        assert self.rows is not None
        return Subset(self.dataset if self.for_training is None else self.for_training, self.rows.tolist())

    def followed_by(self, other: "Stream") -> "Stream":
        from torch.utils.data import ConcatDataset

        assert self.rows is not None
        assert other.rows is not None
        both, rows = ConcatDataset[Any]([self.dataset, other.dataset]), np.r_[self.rows, len(self.dataset) + other.rows]
        for_training = None
        if self.for_training is not None:
            for_training = ConcatDataset[Any]([self.for_training, _transformed_as(other.dataset, self.for_training)])
        return Stream(both, rows, self.size, self.collate or other.collate, for_training=for_training)

    def is_random(self) -> bool:
        """Whether its rows come out differently each time, as they do under random crops or mixup."""
        if self.rows is None or not len(self):
            return False
        few = replace(self, rows=self.rows[np.linspace(0, len(self) - 1, _BATCH).astype(int)], workers={})
        first, second = ([sketch(each.x) for each in few.batches(seed)] for seed in (0, 1))
        return not np.array_equal(first, second, equal_nan=True)

    def read_as(self, other: "Stream") -> "Stream":
        """Return these rows with the other's transforms in place of their own, if that leaves nothing random."""
        plain = replace(self, dataset=_transformed_as(self.dataset, other.dataset), for_training=self.dataset)
        return next((each for each in (plain, replace(plain, collate=other.collate)) if not each.is_random()), self)

    def batches(self, seed: int = 0) -> Iterator[Batch]:
        """Yield every row once, and in order if they have one."""
        from torch.utils.data import DataLoader

        collate: Any = partial(_collated, self.collate)
        if self.size is None:
            loader: Any = self.dataset
        elif self.rows is None:
            loader = DataLoader(self.dataset, self.size, collate_fn=collate, **self.workers)
        else:
            full = np.resize(self.rows, (-(-len(self) // self.size), self.size)).tolist()
            loader = DataLoader(self.dataset, batch_sampler=full, collate_fn=collate, **self.workers)
        left = np.inf if self.rows is None else len(self)
        with seeded(seed):
            for batch in chain.from_iterable(loader) if self.size else (_batch(each, None) for each in loader):
                if left > 0:
                    yield replace(batch, kept=int(min(batch.size, left)))
                left -= batch.size

    def first_inputs(self) -> Any:
        with closing(replace(self, workers={}).batches()) as batches:  # type: ignore[type-var]
            return next(batches).x


def _rows_drawn(loader: Any) -> Array:
    """Return the rows that the loader can give. Two loaders often share a data set, and differ in their samplers."""
    from torch.utils import data

    sampler = loader.batch_sampler.sampler if type(loader.batch_sampler) is data.BatchSampler else None
    if type(sampler) in (data.SequentialSampler, data.RandomSampler, data.DistributedSampler):
        return np.arange(len(getattr(sampler, "data_source", loader.dataset)))
    if type(sampler) is data.WeightedRandomSampler:
        return np.flatnonzero(as_numpy(sampler.weights))
    if type(sampler) in (data.SubsetRandomSampler, list, range, np.ndarray):
        listed: Any = getattr(sampler, "indices", sampler)
        return np.array(list(dict.fromkeys(map(int, listed))), int)
    found, counts = set[int](), [-1] * _QUIET_PASSES
    while len(counts) < _MOST_PASSES and counts[-_QUIET_PASSES] < len(found) < len(loader.dataset):
        drawn: Any = chain.from_iterable(loader.batch_sampler) if sampler is None else sampler
        found.update(map(int, islice(drawn, 10 * len(loader.dataset))))  # some never end
        counts.append(len(found))
    return np.array(sorted(found), int)


def _transformed_as(dataset: Any, other: Any) -> Any:
    """Return a shallow copy with the other's `transform`, which is torchvision's name for it, if they are alike."""
    from torch.utils.data import ConcatDataset, Subset

    while isinstance(other, Subset | ConcatDataset):
        other = other.dataset if isinstance(other, Subset) else other.datasets[0]
    if isinstance(dataset, Subset):
        return Subset(_transformed_as(dataset.dataset, other), dataset.indices)
    if isinstance(dataset, ConcatDataset):
        return ConcatDataset([_transformed_as(each, other) for each in dataset.datasets])
    if type(dataset) is type(other) and (names := [name for name in _TRANSFORMS if name in vars(other)]):
        dataset = copy.copy(dataset)
        vars(dataset).update({name: vars(other)[name] for name in names})
    return dataset


def _collated(collate: Callable[[Any], Any] | None, items: list[Any]) -> list[Batch]:
    """Without a loader to say how, rows of different lengths are batches of one, which need no padding."""
    from torch.utils.data import default_collate

    # Before they are collated, since a row's padding depends on its batch.
    sketches = np.stack([sketch(_parted(item)[0]) for item in items])
    if collate:  # which may look the rows up by their numbers
        return [_batch(collate(items), sketches if has_content(_parted(items[0])[0]) else None)]
    items = [_with_arrays(item) for item in items]
    try:
        return [_batch(default_collate(items), sketches)]
    except RuntimeError:
        return [_batch(default_collate([item]), own[None]) for item, own in zip(items, sketches, strict=True)]


def _with_arrays(item: Any) -> Any:
    """torch would take a list of numbers, as Hugging Face's data sets give, for so many inputs."""
    if isinstance(item, Mapping):
        return {name: _with_arrays(part) for name, part in item.items() if part is not None}
    return np.array(item) if isinstance(item, list) and item and isinstance(item[0], int | float) else item


def _parted(given: Any) -> tuple[Any, Any]:
    """Return the inputs and the label of a row or a batch. The label is None if it has none."""
    if isinstance(given, Mapping) and (name := next((name for name in LABEL_NAMES if name in given), None)):
        return like(given, {key: part for key, part in given.items() if key != name}), given[name]
    if isinstance(given, tuple | list) and len(given) > 1:
        return given[0] if len(given) == 2 else tuple(given[:-1]), given[-1]
    return given, None


def _batch(collated: Any, sketches: Array | None) -> Batch:
    x, labels = _parted(collated)
    if labels is None:
        found = f"has {', '.join(map(repr, collated))[:200]}" if isinstance(collated, Mapping) else "has one part"
        raise InputError(
            f"A Dataset's row must end in its label, or be a dict with one of {', '.join(LABEL_NAMES)}. This {found}."
        )
    if isinstance(x, list) and hasattr(x[0], "shape"):  # torch collates a tuple of inputs as a list
        x = Inputs(x)
    elif isinstance(x, tuple) and isinstance(x[0], str):
        x = list(x)
    size = len(labels := as_numpy(labels))
    if sketches is None:
        sketches = np.stack([sketch(take(x, np.array([row]))) for row in range(min(size, count_rows(x)))])
    if len(sketches) != size:
        raise InputError(f"A batch of {len(sketches):,} rows has {size:,} labels. Its last part must be the labels.")
    return Batch(x, size, size, labels, sketches)
