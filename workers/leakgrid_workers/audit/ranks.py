"""Where each row's score stands among those of the other side: the counts behind an AUC and a rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgrid_workers.base.arrays import Array


@dataclass(frozen=True)
class Standing:
    """A row is compared only with the rows of its own segment. Every array has a value for each row."""

    rivals: Array
    """How many rows the other side has."""
    below: Array
    """How many of them score lower."""
    tied: Array

    @classmethod
    def of(cls, scores: Array, member: Array, segment: Array | None = None) -> Self:
        order = np.argsort(scores)
        starts_segment = np.arange(len(order)) == 0
        if segment is not None:
            order = order[np.argsort(segment[order], kind="stable")]
            starts_segment[1:] = np.diff(segment[order]) != 0
        ranked, is_member = scores[order], member[order]
        starts_tie = starts_segment | np.r_[True, ranked[1:] != ranked[:-1]]
        members_before = np.r_[0, np.cumsum(is_member)]

        def rivals_before(places: Array) -> Array:
            return np.where(is_member, places - members_before[places], members_before[places])

        first, last = map(rivals_before, _spans(starts_segment))
        tie_first, tie_last = map(rivals_before, _spans(starts_tie))
        counts = np.empty((3, len(order)), np.int64)
        counts[:, order] = last - first, tie_first - first, tie_last - tie_first
        return cls(*counts)

    @property
    def wins(self) -> Array:
        """How many rivals each row outscores. Ties count half."""
        return self.below + self.tied / 2

    def is_caught(self, one_in: int) -> Array:
        """Whether a threshold can catch this member while it accuses at most one non-member in `one_in`."""
        return self.rivals - self.below <= self.rivals // one_in


def _spans(starts: Array) -> tuple[Array, Array]:
    """Return for each place where its run begins, and where the next one does."""
    edges, run = np.r_[np.flatnonzero(starts), len(starts)], np.cumsum(starts) - 1
    return edges[run], edges[run + 1]


def by_person(people: Array, scores: Array) -> tuple[Array, Array]:
    """Return a row of each person's, and the mean of their scores."""
    _, rows, person, counts = np.unique(people, return_index=True, return_inverse=True, return_counts=True)
    # Taken from one of the person's own scores, so that people whose scores are all equal still tie.
    return rows, scores[rows] + np.bincount(person, scores - scores[rows][person]) / counts
