"""The rows of one repeat, and the sources that they are drawn from: a finite pool, or fresh Gaussian rows."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.seeds import Stream, generator
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.people import blocks, shuffled
from leakgrid_workers.data.subgroups import Subgroups

MAX_VALUES = 50_000_000
"""The limit on n·d: one repeat's rows are held in memory."""
_OF_EACH_ROW = ("stored", "labels", "ids", "people")


@dataclass(frozen=True)
class Rows:
    """The n members, then the non-members."""

    n: int
    stored: Array
    """Inputs as they are stored. Divided by `peak`, they are in the units of ε."""
    y: Array
    """Class indices from 0, or the targets of a regression."""
    labels: Array
    """Classes as the data set numbers them."""
    ids: Array
    peak: int = 1
    shadow_overlap: float = 0.0
    """The share of these rows that the repeat's shadow also uses."""
    units: Array | None = None
    """After preprocessing: how much of the data's own unit one unit of each column is."""
    people: Array | None = None
    """With `data.group`, the number of the person whose row each is."""
    canaries: int = 0
    """So many of the last rows are canaries, which are there to be scored."""
    planted: int = 0
    """So many of those are trained on, and so are the last members as well."""

    def flat(self) -> Array:
        return self.stored.reshape(len(self.y), -1).astype(np.float64) / self.peak

    def reordered(self, order: Array) -> Self:
        return replace(self, **_taken(self, (*_OF_EACH_ROW, "y"), order))

    def followed_by(self, other: Self) -> Self:
        names = [name for name in (*_OF_EACH_ROW, "y") if getattr(self, name) is not None]
        joined: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names}
        return replace(self, **joined)


def _taken(rows: object, names: tuple[str, ...], chosen: Array) -> dict[str, Any]:
    return {name: getattr(rows, name)[chosen] for name in names if getattr(rows, name) is not None}


class Source(Protocol):
    @property
    def fingerprint(self) -> str:
        """A hash of the content. Other data means other models."""

    @property
    def description(self) -> str:
        """Enough for a reader to tell a subset from the full set, or one copy from another."""

    @property
    def reserved(self) -> Array | None:
        """Rows as stored that no repeat draws, for preprocessing to be fitted on."""

    @property
    def max_n(self) -> int: ...

    def draw(self, seed: int, n: int, repeat: int) -> Rows: ...


@runtime_checkable
class HasSpareRows(Protocol):
    def spare_count(self, n: int) -> int:
        """How many rows a repeat of this size leaves unused."""

    def spare(self, used: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Draw rows that are none of these. They have no members."""


@dataclass(frozen=True)
class Pool:
    stored: Array
    labels: Array
    ids: Array
    classes: Array
    peak: int
    train_rows: int | None = None
    """With a fixed split: members come from this many leading rows, and non-members from the rest."""
    reserved: Array | None = None
    people: Array | None = None
    """With `data.group`, the number of the person whose row each is."""
    subgroups: dict[str, Subgroups] = field(default_factory=dict)
    """By the name of a column that `audit.by` can have."""

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.stored.shape, self.peak, self.train_rows)).encode())
        for array in (self.stored, self.labels, self.ids, self.reserved, self.people):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @cached_property
    def originals(self) -> Array | None:
        """For each id, that of the first row with the same inputs and label. None if no row has a copy."""
        hashes = [hash((row.tobytes(), label)) for row, label in zip(self.stored, self.labels.tolist(), strict=True)]
        _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
        originals = np.arange(self.ids.max() + 1)
        originals[self.ids] = self.ids[firsts[places]]
        return originals if len(firsts) < len(hashes) else None

    @property
    def description(self) -> str:
        train, total = self.train_rows, len(self.labels)
        rows = f"{total:,}" if train is None else f"{train:,} training and {total - train:,} test"
        aside = "" if self.reserved is None else f" and {len(self.reserved):,} reserved"
        whose = "" if self.people is None else f" of {len(np.unique(self.people)):,} people"
        return f"{rows} rows{whose}{aside}, fingerprint {self.fingerprint[:16]}"

    @property
    def max_n(self) -> int:
        total, train = len(self.labels), self.train_rows
        if train is None:
            return total - 1 - 2 * self._most_unused
        return train if train <= total - train else train - self._most_unused

    @cached_property
    def _most_unused(self) -> int:
        """How many rows can be lost where a block of rows ends in the middle of a person's."""
        return 0 if self.people is None else int(np.bincount(self.people).max(initial=1)) - 1

    def reserving(self, count: int) -> Self:
        """Set training rows aside. They are the same rows for every seed and n, so all cells share one transform."""
        candidates = len(self.labels) if self.train_rows is None else self.train_rows
        chosen = np.isin(np.arange(len(self.labels)), np.random.default_rng(0).permutation(candidates)[:count])
        if self.people is not None:
            order = shuffled(self.people[:candidates], np.random.default_rng(0))
            chosen = np.isin(self.people, self.people[order[:count]])
        kept = _taken(self, _OF_EACH_ROW, ~chosen)
        train_rows = self.train_rows and self.train_rows - int(chosen.sum())
        return replace(self, **kept, train_rows=train_rows, reserved=self.stored[chosen])

    def draw(self, seed: int, n: int, repeat: int) -> Rows:
        """Repeats 2k and 2k + 1 read one shuffle from opposite ends, so they share as few rows as can be."""
        rng = generator(Stream.ROWS, seed, n, repeat // 2)
        total = len(self.labels)
        if self.people is not None:
            pair = self._pair_by_people(self.people, n, rng)
        elif self.train_rows is None:
            order = rng.permutation(total)
            pair = [order[: 2 * n], order[::-1][: 2 * n]]
        else:
            train = rng.permutation(self.train_rows)
            test = self.train_rows + rng.permutation(total - self.train_rows)
            pair = [np.concatenate([train[::end][:n], test[::end][:n]]) for end in (1, -1)]
        own, shadows = pair if self.people is None else (self.people[each] for each in pair)
        return replace(self.rows(pair[repeat % 2], n), shadow_overlap=float(np.isin(own, shadows).mean()))

    def rows(self, chosen: Array, n: int) -> Rows:
        """Return the rows at these positions, of which the first n are members."""
        labels = self.labels[chosen]
        y = np.searchsorted(self.classes, labels) if len(self.classes) else labels
        return Rows(n, y=y, peak=self.peak, **_taken(self, _OF_EACH_ROW, chosen))

    def spare_count(self, n: int) -> int:
        total = len(self.labels)
        return total - n - min(n, total - (self.train_rows or n))

    def spare(self, used: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Those of other people come first."""
        nearness = 2.0 * np.isin(self.ids, used.ids) + rng.random(len(self.ids))
        if self.people is not None and used.people is not None:
            nearness += np.isin(self.people, used.people)
        return self.rows(np.argsort(nearness)[:count], 0)

    def _pair_by_people(self, people: Array, n: int, rng: np.random.Generator) -> list[Array]:
        """The audited members, any other members and the non-members share nobody."""
        total, train, pair = len(people), self.train_rows, []
        if train is None:
            order = shuffled(people, rng)
            audited = n if 2 * n + self._most_unused <= total else total - n - 2 * self._most_unused
            for end in (1, -1):
                members, others, rest = blocks(order[::end], people, [audited, audited, n - audited])
                pair.append(np.r_[members, rest, others])
            return pair
        order, test = shuffled(people[:train], rng), train + shuffled(people[train:], rng)
        audited = min(n, len(test))
        return [np.r_[*blocks(order[::end], people, [audited, n - audited]), test[::end][:n]] for end in (1, -1)]


@dataclass(frozen=True)
class GaussianSource:
    config: Gaussian
    stream: Stream = Stream.ROWS
    fingerprint: str = "generated"
    description: str = "generated from the seed"
    reserved: None = None

    @property
    def max_n(self) -> int:
        return MAX_VALUES // self.config.d

    def draw(self, seed: int, n: int, repeat: int) -> Rows:
        return self._generated(n, generator(self.stream, seed, n, repeat), 2 * n * repeat)

    def spare_count(self, n: int) -> int:
        return self.max_n

    def spare(self, used: Rows, count: int, rng: np.random.Generator) -> Rows:
        return replace(self._generated(count, rng, -2 * count).reordered(np.arange(count)), n=0)

    def _generated(self, n: int, rng: np.random.Generator, first_id: int) -> Rows:
        y = rng.integers(2, size=2 * n, dtype=np.int8)
        x = rng.normal(self.config.mu, self.config.sigma, size=(2 * n, self.config.d))
        x *= 2 * y[:, None] - 1
        if self.config.label_noise:  # drawn last, so that every level of noise has the same inputs
            y ^= rng.random(2 * n) < self.config.label_noise
        return Rows(n, x, y, 2 * y - 1, ids=np.arange(2 * n) + first_id)
