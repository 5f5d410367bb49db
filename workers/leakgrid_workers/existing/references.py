"""The references of a model that the user already has: which rows each trains on, and what a worker is sent."""

import hashlib
import math
import pickle
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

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
_FEWEST_A_SIDE = 2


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

    Each leaves out the people who have been left out least so far, in random order. So more references only add to
    the earlier ones, and nothing depends on which rows the model had.
    """
    if references * len(people) > MAX_REFERENCE_ROWS:
        raise InputError(
            f"references × rows may be at most {MAX_REFERENCE_ROWS:,}, not {references} × {len(people):,}."
        )
    sizes, others = np.bincount(people), len(people) - n
    times_out, found = np.zeros(len(sizes), np.int64), list[Array]()

    def is_enough() -> bool:
        return min(times_out.min(), len(found) - times_out.max()) >= _FEWEST_A_SIDE

    needed = math.ceil(_FEWEST_A_SIDE * len(people) / min(n, others))
    while len(found) < references or (not is_enough() and max(needed, len(found)) <= 2 * references):
        order = np.argsort(times_out + generator(Stream.REFERENCE_ROWS, 0, n, len(found)).random(len(sizes)))
        count = 1 + np.abs(sizes[order].cumsum()[:-1] - others).argmin()
        found.append(np.ones(len(sizes), dtype=bool))
        found[-1][order[:count]] = False
        times_out += ~found[-1]
    if len(found) > references or not is_enough():
        raise InputError(
            f"With {n:,} training rows and {others:,} test rows, references must be at least "
            f"{max(needed, len(found))}, not {references}. Each trains on as many rows as the model did, and every row "
            "must be in two of them and out of two."
        )
    return np.stack(found)[:, people]


def recipe_of(model: Any, fit: Any, scored: Scored) -> tuple[bytes, str]:
    """Return what makes a reference, pickled, and a hash that changes whenever its models would."""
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
