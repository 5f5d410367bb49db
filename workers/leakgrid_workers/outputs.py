"""Calling someone else's model: an estimator, a torch module, or a function from rows to probabilities.

Neither torch nor scikit-learn is imported for a model that doesn't use it.
"""

import copy
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.signals import from_probabilities, predictions

_TORCH_BATCH = 256
_ROUNDING_PER_CLASS, _MOST_ROUNDING = 0.005, 0.05
"""Probabilities may have been saved to two decimals."""
_ABSENT_BY = 30.0
_ROWS_ASKED_TWICE, _MOST_DRAWS = 256, 200
_NOISE_LEFT = 1e-3
"""Random outputs are averaged until their variance is this share of that between rows."""


@dataclass(frozen=True)
class Outputs:
    kind: Literal["probabilities", "logits", "values"]
    values: Array
    """A row for each example, and a column for each class. Values have one column."""
    answers: Array | None = None
    """The position of the class that the model's own `predict` gives, which a tuned threshold can move."""

    @classmethod
    def checked(cls, kind: Any, values: Array, place: Callable[[int], str] = "row {}".format) -> Self:
        """A single probability or logit is that of the second of two classes. `place` names a row in messages."""
        values = values.reshape(len(values), -1)
        if (bad := ~np.isfinite(values).all(axis=1)).any():
            raise InputError(f"The model's {kind} are missing, NaN or infinite in {place(int(bad.argmax()))}.")
        if kind == "values" and values.shape[1] > 1:
            raise InputError(f"The labels are numbers, so the model must give one number a row, not {values.shape[1]}.")
        if kind == "probabilities":
            _check_probabilities(values, place)
        if kind != "values" and values.shape[1] == 1:
            values = np.hstack([1 - values if kind == "probabilities" else np.zeros_like(values), values])
        return cls(kind, values)

    def predictions(self, y: Array) -> Arrays:
        """`y` has the position of each row's class, or its number."""
        own = {} if self.answers is None else {"correct": (self.answers == y).astype(np.float32)}
        if self.kind == "probabilities":
            return from_probabilities(self.values, y) | own
        return predictions(self.values, y) | {"logits": self.values.astype(np.float32)} | own

    def stored(self) -> Arrays:
        """Answers are kept only if the values don't imply them."""
        if self.answers is None or (self.values[np.arange(len(self.values)), self.answers] == self.values.max(1)).all():
            return {self.kind: self.values}
        return {self.kind: self.values, "answers": self.answers}

    @classmethod
    def of_stored(cls, stored: Arrays) -> Self:
        kind: Any = next(name for name in ("probabilities", "logits", "values") if name in stored)
        return cls(kind, stored[kind], stored.get("answers"))


def _check_probabilities(values: Array, place: Callable[[int], str]) -> None:
    if (bad := ((values < 0) | (values > 1 + 1e-6)).any(axis=1)).any():
        raise InputError(
            f"Probabilities must be from 0 to 1, and {place(int(bad.argmax()))} has "
            f"{np.array2string(values[bad.argmax()], precision=4, threshold=8)}. Are they logits, or percentages?"
        )
    sums, allowed = values.sum(axis=1), min(_ROUNDING_PER_CLASS * values.shape[1], _MOST_ROUNDING) + 1e-9
    if values.shape[1] > 1 and (bad := np.abs(sums - 1) > allowed).any():
        raise InputError(
            f"Each row's probabilities must sum to 1, and those of {place(int(bad.argmax()))} sum to "
            f"{sums[bad.argmax()]:.4g}. Rows that don't: {bad.sum():,} of {len(sums):,}. Is a class left out?"
        )


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def count_rows(x: Any) -> int:
    return x.shape[0] if hasattr(x, "shape") else len(x)


def as_numpy(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def predict(model: Any, x: Any, classes: Array | None) -> Outputs:
    """Return the model's outputs for these rows, with a column for each of the `classes`. None is regression."""
    kind, values = raw_outputs(model, x, is_regression=classes is None)
    found = Outputs.checked(kind, values)
    if classes is None:
        return found
    if (own := getattr(model, "classes_", None)) is not None and own.tolist() != classes.tolist():
        columns = values.reshape(len(values), -1)[:, :1] if len(own) == 1 else found.values
        found = widened(
            Outputs(found.kind, columns), [classes.tolist().index(each) for each in own.tolist()], len(classes)
        )
    if found.values.shape[1] != len(classes):
        raise InputError(f"The model gives {found.values.shape[1]} {kind} a row, and there are {len(classes)} classes.")
    return replace(found, answers=answers_of(model, x, classes.tolist()))


def widened(outputs: Outputs, positions: list[int], count: int) -> Outputs:
    """A rare class can be missing from the rows that a model was fitted to. Its rows get the worst margins."""
    columns, answers = outputs.values, outputs.answers
    absent = 0.0 if outputs.kind == "probabilities" else columns.min() - np.ptp(columns) - _ABSENT_BY
    values = np.full((len(columns), count), absent)
    values[:, positions] = columns[:, : len(positions)]
    return Outputs(outputs.kind, values, None if answers is None else np.array(positions)[answers])


def answers_of(model: Any, x: Any, classes: list[Any]) -> Array | None:
    """Return the position of the class that an estimator predicts for each row. Other models have only outputs."""
    if not (hasattr(model, "classes_") and hasattr(model, "predict")):
        return None
    positions = pd.Index(classes).get_indexer(pd.Index(as_numpy(model.predict(x)).ravel()))
    return positions if len(positions) == count_rows(x) and (positions >= 0).all() else None


def raw_outputs(model: Any, x: Any, is_regression: bool) -> tuple[str, Array]:
    """Return what kind of outputs the model has, and those for these rows, unchecked. Random ones are averaged."""
    kind, method = (
        ("logits", partial(_of_module, evaluable(model))) if is_module(model) else _method_of(model, is_regression)
    )
    values = as_numpy(method(x))
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2) or len(values) != count_rows(x):
        raise InputError(
            f"For {count_rows(x):,} rows the model gave {values.dtype} in the shape {values.shape}. "
            "It must give a row of numbers for each."
        )
    if kind == "logits" and values.ndim == 2 and _scores_pairs(model):
        raise InputError('The model gives a score for each pair of classes. Set decision_function_shape="ovr".')
    draws = _draws_needed(method, x, values)
    if is_module(model) and _look_like_probabilities(values):
        kind = "probabilities"
    total = sum((as_numpy(method(x)) for _ in range(draws - 1)), start=values.astype(np.float64))
    return "values" if is_regression else kind, total / draws


def _of_module(module: Any, x: Any) -> Array:
    return np.concatenate([as_numpy(logits_in(each)) for each in run_module(module, x)])


def _draws_needed(method: Callable[[Any], Any], x: Any, values: Array) -> int:
    """An attacker can ask many times, so one draw of a model whose dropout stays on would understate its leak."""
    few = x if len(values) <= _ROWS_ASKED_TWICE else getattr(x, "iloc", x)[:_ROWS_ASKED_TWICE]
    try:
        first, second = (as_numpy(method(few)).astype(np.float64) for _ in range(2))
    except Exception:  # a function may answer only for all of its rows
        first, second = values.astype(np.float64), as_numpy(method(x))
    noise, spread = np.square(first - second).mean() / 2, values.var(axis=0, dtype=np.float64).mean()
    return int(np.clip(np.ceil(noise / spread / _NOISE_LEFT), 1, _MOST_DRAWS)) if noise > 0 and spread > 0 else 1


def _method_of(model: Any, is_regression: bool) -> tuple[str, Callable[[Any], Any]]:
    methods = (
        {"predict": "values"} if is_regression else {"predict_proba": "probabilities", "decision_function": "logits"}
    )
    for name, kind in methods.items():
        if hasattr(model, name):
            return kind, getattr(model, name)
    if hasattr(model, "predict") and not hasattr(model, "get_params"):  # a booster's or Keras's gives probabilities
        return "probabilities", model.predict
    if not callable(model):
        raise InputError(
            f"The model is a {type(model).__name__}, which has no {' or '.join(methods)}. Give a fitted estimator, a "
            "torch module, or a function from rows to probabilities."
        )
    return "probabilities", model


def _scores_pairs(model: Any) -> bool:
    settings = model.get_params() if hasattr(model, "get_params") else {}
    return any(name.endswith("decision_function_shape") and value == "ovo" for name, value in settings.items())


def _look_like_probabilities(values: Array) -> bool:
    columns = values.reshape(len(values), -1)
    sum_to_one = columns.shape[1] == 1 or np.allclose(columns.sum(axis=1), 1, atol=0.01)
    return bool(sum_to_one and columns.min() >= 0 and columns.max() <= 1)


def logits_in(output: Any) -> Any:
    """Return the `logits` entry or attribute of a module's output, or a tuple's first item."""
    if isinstance(output, Mapping) and "logits" not in output:
        keys = ", ".join(map(repr, output))[:200]
        raise InputError(f"The model gives a dict with {keys}. Its class scores must be under 'logits'.")
    output = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
    return output[0] if isinstance(output, tuple | list) and output else output


def evaluable(module: Any) -> Any:
    """Return a copy in eval mode, so that the user's own keeps its mode and its state."""
    return copy.deepcopy(module).eval()


def use_full_precision() -> None:
    """Turn off TF32 and the like, which keep too few bits to rank losses by."""
    torch = sys.modules["torch"]
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def in_full_precision() -> Iterator[None]:
    """Put the caller's own settings back afterwards."""
    torch = sys.modules["torch"]
    with ExitStack() as undo:
        for each in (
            torch.backends.cuda.matmul,
            torch.backends.mkldnn.matmul,
            torch.backends.cudnn.conv,
            torch.backends.cudnn.rnn,
        ):
            undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
        with suppress(RuntimeError):  # the older settings can't be read once the newer ones are used
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        use_full_precision()
        yield


def run_module(module: Any, x: Any) -> Iterator[Any]:
    """Yield the module's output for each batch. Whole numbers stay whole only if it has embeddings to look up."""
    import torch

    weights = next(module.parameters(), torch.zeros(()))
    looks_up = any(isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag) for layer in module.modules())
    for first in range(0, count_rows(x), _TORCH_BATCH):
        rows = getattr(x, "iloc", x)[first : first + _TORCH_BATCH]
        if hasattr(rows, "iloc") and rows.to_numpy().dtype == object:  # as when some columns are true or false
            rows = rows.astype(float)
        batch = torch.tensor(as_numpy(rows), device=weights.device)
        with torch.no_grad(), in_full_precision():
            output = module(batch.long() if looks_up and not batch.is_floating_point() else batch.to(weights.dtype))
        yield output


def fitted(recipe: Any, x: Any, y: Any, seed: int) -> Any:
    """Train a new model, from an estimator to clone or by a function `fit(x, y)`, with a seed of its own."""
    random.seed(seed := seed % 2**31)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    if not hasattr(recipe, "get_params"):
        if (model := recipe(x, y)) is None:
            raise InputError("fit returned None. It must return the model that it trained.")
        return model

    from sklearn import clone

    model = clone(recipe)
    # Boosters also call it seed, random_seed or bagging_seed. One that is left as it is would make every model alike.
    given = [name for name, value in model.get_params().items() if re.search("(^|_)seed$", name) and value is not None]
    model.set_params(
        **dict.fromkeys([*given, *(name for name in model.get_params() if name.endswith("random_state"))], seed)
    )
    model.fit(x, y)
    return model
