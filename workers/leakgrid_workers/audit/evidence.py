"""What an attack is given: the target's signals on the audited rows, and those of its shadow and references."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import LeakgridError
from leakgrid_workers.signals import Signals

_BY_CHANCE = 5
"""In standard errors of a correlation."""


def audited_rows(signals: Signals) -> Arrays:
    """As many members as there are non-members, and then those. Rows are in random order, so the first will do."""
    count = signals.others["loss"].shape[1]
    names = [name for name in signals.others if name in signals.members]
    rows = {name: np.concatenate([signals.members[name][:, :count], signals.others[name]], axis=1) for name in names}
    return rows | {"member": np.broadcast_to(np.arange(2 * count) < count, rows["loss"].shape)}


@dataclass(frozen=True)
class Evidence:
    rows: Arrays
    """The target's audited rows, indexed [repeat, example]. An attack may not read `member` to score a row."""
    train_loss: Array
    shadow: Signals
    references: Arrays
    """Indexed [repeat, reference, example]."""
    labels: Sequence[int]
    has_pairs: bool = True
    """Whether references 2k and 2k + 1 were trained on complementary rows."""
    loss_is: Literal["cross-entropy", "squared error", "unknown"] = "cross-entropy"
    """A squared error is halved, and is in whatever unit the user's labels have."""

    @classmethod
    def gather(cls, targets: Signals, shadow: Signals, references: Sequence[Signals], labels: Sequence[int]) -> Self:
        each = [audited_rows(reference) for reference in references]
        stacked = {name: np.stack([rows[name] for rows in each], axis=1) for name in each[0]} if each else {}
        own = audited_rows(targets)
        # References of other rows would not fail. They would read as no leak.
        if any(not np.array_equal(rows["example_id"], own["example_id"]) for rows in each):
            raise LeakgridError("The stored reference models are of other rows than their target. Use a new home.")
        found = cls(own, targets.members["loss"].mean(axis=1), shadow, stacked, labels)
        return (
            found if len(labels) or "squared_error" not in targets.others else replace(found, loss_is="squared error")
        )

    @classmethod
    def of_one_model(cls, model: Signals, references: Arrays, labels: Sequence[int]) -> Self:
        """All of its rows are audited. `references` are indexed [reference, example id]."""
        names = [name for name in model.others if name in model.members]
        rows = {name: np.hstack([model.members[name], model.others[name]]) for name in names}
        rows["member"] = np.arange(rows["loss"].shape[1])[None] < model.members["loss"].shape[1]
        known = {name: values[None, :, rows["example_id"][0]] for name, values in references.items()}
        found = cls(rows, model.members["loss"].mean(axis=1), model, known, labels, has_pairs=False)
        if "correct" in rows:
            return found
        return replace(found, loss_is="squared error" if "residual" in rows else "unknown")

    @property
    def reference_count(self) -> int:
        return self.references["loss"].shape[1]

    def has_copied_references(self) -> Array:
        """For each repeat, whether all its references give the target's margins, but for rounding."""
        own = self.rows["margin"]
        if not self.references:
            return np.zeros(len(own), dtype=bool)
        return np.abs(self.references["margin"] - own[:, None]).max(axis=(1, 2)) <= 1e-6 * np.abs(own).max(axis=1)

    @cached_property
    def of_shadow(self) -> Self:
        """The shadow in the target's place."""
        return replace(self, rows=audited_rows(self.shadow))

    def of_rows(self, chosen: Array) -> Self:
        rows = {name: values[:, chosen] for name, values in self.rows.items()}
        return replace(self, rows=rows, references={name: each[:, :, chosen] for name, each in self.references.items()})

    def of_reference(self, index: int, leave_out: bool = True) -> Self:
        """Put a reference in the target's place, as its stand-in.

        With `leave_out`, each row loses that reference and one more, which is its pair if it has one.
        Otherwise the references that are left would give the row's side away.
        """
        rows = {name: values[:, index] for name, values in self.references.items()}
        stand_in = replace(self, rows=rows | {"member": rows["trained_on"]})
        if not leave_out:
            return stand_in
        if self.has_pairs:
            kept = np.arange(self.reference_count) // 2 != index // 2
            return replace(stand_in, references={name: values[:, kept] for name, values in self.references.items()})
        other = _counterparts(self.references["trained_on"][0], index)[None, None]
        places = np.arange(self.reference_count - 2)[:, None]
        places = places + (places >= np.minimum(other, index))
        places += places >= np.maximum(other, index)
        rest = {
            name: np.take_along_axis(values, places.reshape(places.shape + (1,) * (values.ndim - 3)), axis=1)
            for name, values in self.references.items()
        }
        return replace(stand_in, references=rest)


def _counterparts(trained_on: Array, index: int) -> Array:
    """For each row, draw the reference that is left out with this one, so that the rest say nothing of the row's side.

    Splits are made to complement each other, and a complement that stayed would mark the members by its own quirks.
    So it is one of the other side, drawn by how far its split runs against this one's, beyond what chance gives.
    """
    is_allowed, own = trained_on != trained_on[index], trained_on[index] - trained_on[index].mean()
    against = -np.array([own[each].sum() for each in trained_on]) / max(own @ own, 1e-9)
    others = np.delete(against, index)
    if others.sum() < 0.5:  # it is 1 for balanced splits, and 0 for independent ones, where either side must do
        is_allowed |= (~is_allowed).sum(axis=0) > 2
        is_allowed[index] = False
    weights = (against - others.min() - _BY_CHANCE / np.sqrt(len(own))).clip(min=1e-4)
    running = np.cumsum(is_allowed * weights[:, None], axis=0)
    return (running > running[-1] * np.random.default_rng(index).random(len(own))).argmax(axis=0)
