"""The references of a model that the user already has: which rows each trains on, and what a worker is sent."""

import hashlib
import pickle
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from leakgrid_workers.audit.one_model import can_be_attacked, fewest_a_side
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.seeds import Stream, generator
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.existing.in_memory import Handed
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs import as_numpy
from leakgrid_workers.user_code.pickles import steady, with_its_code

MAX_REFERENCES = 1024
MAX_REFERENCE_ROWS = 50_000_000
USUAL_REFERENCES = 16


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


def assign_rows(n: int, people: Array, references: int) -> Array:
    """Return which rows each reference trains on: n of them, or with several rows a person as near to n as can be.

    The first n rows are the model's. Each reference leaves out the people who have been left out least so far, in
    random order, so it doesn't depend on which rows the model had. If one side is too large for all of its rows to be
    both in and out of enough references, the rest of it stays where it was, and is not attacked.
    """
    if references * len(people) > MAX_REFERENCE_ROWS:
        raise InputError(
            f"references × rows may be at most {MAX_REFERENCE_ROWS:,}, not {references} × {len(people):,}."
        )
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


def recipe_of(model: Any, fit: Any, scored: Scored) -> tuple[bytes, str]:
    """Return what makes a reference, pickled, and a hash of that."""
    if fit is not None and not callable(fit):
        raise InputError(f"fit must be a function fit(X, y) that returns a trained model, not a {type(fit).__name__}.")
    if fit is not None:
        # A function can depend on files and variables that its pickle lacks. If one changes, so does the model.
        pickled, of_the_model = with_its_code(fit, "fit"), scored.outputs.values.tobytes()
    elif hasattr(model, "get_params"):
        from sklearn import clone

        if any(type(part).__name__ == "FrozenEstimator" for part in (model, *model.get_params().values())):
            raise InputError(
                "Part of the model is frozen, so its clones would not be trained afresh. "
                "Pass fit=..., a function fit(X, y) that trains all of a new model and returns it."
            )
        if any(isinstance(value, str) and value == "precomputed" for value in model.get_params().values()):
            raise InputError(
                "The model's kernel or metric is precomputed, so its columns stand for its own training rows, and a "
                "clone can't be trained on others. Audit a pipeline or a function that computes it from the rows."
            )
        pickled, of_the_model = with_its_code(clone(model), "The model"), b""
    else:
        raise InputError(
            "References must be trained as the model was, and only a scikit-learn estimator says how. "
            "Pass fit=..., a function fit(X, y) that trains a new model and returns it."
        )
    return pickled, hashlib.sha256(steady(pickled) + of_the_model).hexdigest()[:32]


def cargo_of(recipe: bytes, handed: Handed, people: Array | None) -> tuple[bytes, str]:
    """Return what a worker needs to train references, and a hash of the rows."""
    rows = with_its_code((handed.x, handed.y, handed.classes), "X")
    return pickle.dumps((recipe, rows)), _fingerprint(handed, people)


def _fingerprint(handed: Handed, people: Array | None) -> str:
    """A tensor's pickle has its address in memory, so it is hashed as an array."""
    x, y = (as_numpy(each) if hasattr(each, "detach") else each for each in (handed.x, handed.y))
    return joblib.hash((x, y, handed.classes, people), "sha1")
