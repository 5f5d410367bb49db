"""The references of a model that the user already has: which rows each trains on, and what is kept of it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from leakgrid_workers.audit.one_model import can_be_attacked, fewest_a_side
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.seeds import Stream, generator
from leakgrid_workers.data.rows import Pool, Rows
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.outputs.values import Outputs
from leakgrid_workers.signals import AUGMENTED

MAX_REFERENCES = 1024
MAX_REFERENCE_ROWS = 50_000_000
USUAL_REFERENCES = 16
_WILD_FROM, _WILD_SHARE = 6, 0.1
"""Wild labels are so many standard deviations out, and together add this share to the others' sum of squares."""
_MOST_WILD = 0.05


@dataclass(frozen=True)
class GivenRows:
    """The `Source` of such an audit. Its repeats are the references, and a row as stored is its position."""

    y: Array
    trained_on: Array
    """Indexed [reference, example id]."""
    description: str
    fingerprint: str = ""
    subgroups: dict[str, Subgroups] = field(default_factory=dict)
    reserved: None = None

    @property
    def max_n(self) -> int:
        return len(self.y)

    def draw(self, seed: int, n: int, repeat: int) -> Rows:
        trained_on, order = self.trained_on[repeat], generator(Stream.ROWS, seed, n, repeat).permutation(len(self.y))
        order = order[np.argsort(~trained_on[order], kind="stable")]
        return Rows(int(trained_on.sum()), order, self.y[order], self.y[order], order)


class GivenPool(Pool):
    """The `Source` of a sweep of such a model. A row as stored is its position."""

    originals = None


def assign_rows(n: int, people: Array, references: int) -> Array:
    """Return which rows each reference trains on: n of them, or with several rows a person as near to n as can be.

    The first n rows are the model's. Each reference leaves out the people who have been left out least so far, in
    random order, so it doesn't depend on which rows the model had. If one side is too large for all of its rows to be
    both in and out of enough references, the rest of it stays where it was, and is not attacked.
    """
    check_count(references, len(people))
    sizes, is_member = np.bincount(people), np.bincount(people, np.arange(len(people)) < n) > 0
    is_larger = is_member == (2 * n > len(people))
    room = sizes[~is_larger].sum() * (references / fewest_a_side(references) - 1)
    larger = generator(Stream.REFERENCE_ROWS, 1, n, 0).permutation(np.flatnonzero(is_larger))
    pool = np.sort(
        np.r_[np.flatnonzero(~is_larger), larger[: max(1, np.searchsorted(sizes[larger].cumsum(), room, "right"))]]
    )
    times_out, others = np.zeros(len(pool)), sizes[pool][~is_member[pool]].sum()
    found = np.tile(is_member, (references, 1))
    for index, trained_on in enumerate(found):
        order = np.argsort(times_out + generator(Stream.REFERENCE_ROWS, 0, n, index).random(len(pool)))
        left_out = order[: 1 + np.abs(sizes[pool][order].cumsum()[:-1] - others).argmin()]
        trained_on[pool], trained_on[pool[left_out]] = True, False
        times_out[left_out] += 1
    attacked = can_be_attacked(found)
    if min(sizes[attacked & is_member].sum(), sizes[attacked & ~is_member].sum()) < 2:
        raise InputError(f"There are too few people to split among {references} references.")
    return found[:, people]


def splits_of(member: Array, people: Array | None, references: int, left_out: Array) -> Array:
    """Return which rows each reference trains on. It doesn't matter how the two sides are interleaved.

    None trains on the test rows that are `left_out`, or on the other rows of their people.
    """
    kept = np.flatnonzero(~left_out if people is None else ~np.isin(people, people[left_out]))
    order, found = kept[np.argsort(~member[kept], kind="stable")], np.zeros((references, len(member)), bool)
    numbers = np.arange(len(order)) if people is None else pd.factorize(people[order])[0]
    found[:, order] = assign_rows(int(member.sum()), numbers, references)
    return found


def wild_test_rows(y: Array, member: Array) -> Array:
    """Mark the few test rows whose label is so far out, as a code for a missing value is, that it would ruin a fit.

    The references that trained on one would say nothing of the model, which didn't.
    """
    if y.dtype.kind != "f":
        return np.zeros(len(y), bool)
    labels = y.reshape(len(y), -1)
    squares = np.square(labels - labels[member].mean(axis=0))
    variances = squares[member].mean(axis=0)
    is_far = ~member[:, None] & (squares > _WILD_FROM**2 * variances) & (variances > 0)
    is_far &= (labels < labels[member].min(axis=0)) | (labels > labels[member].max(axis=0))  # or it is merely rare
    is_wild = (is_far & (squares.sum(axis=0, where=is_far) > _WILD_SHARE * member.sum() * variances)).any(axis=1)
    # Many are a shift of the test rows, which has a flag of its own.
    return is_wild & (is_wild.sum() <= _MOST_WILD * (~member).sum())


def signals_of(outputs: Outputs, y: Array, augmented_loss: Array | None = None) -> Arrays:
    """Return what the attacks use of one reference, for each of the rows that it scored."""
    found = {name: values for name, values in outputs.predictions(y).items() if name != "logits"}
    return found | ({} if augmented_loss is None else {AUGMENTED: augmented_loss})


def check_count(references: int, rows: int) -> None:
    if references > MAX_REFERENCES:
        raise InputError(f"There may be at most {MAX_REFERENCES:,} references, not {references:,}.")
    if references * rows > MAX_REFERENCE_ROWS:
        raise InputError(f"references × rows may be at most {MAX_REFERENCE_ROWS:,}, not {references} × {rows:,}.")
