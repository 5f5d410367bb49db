"""What a worker is sent to train the references of a model that the user already has."""

import copy
import hashlib
import inspect
import multiprocessing
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.in_memory import NO_ORDER, Handed
from leakgrid_workers.existing.rows import as_frame
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs import boosters
from leakgrid_workers.outputs.containers import as_numpy, mapped
from leakgrid_workers.outputs.fitting import cloned, parts_of
from leakgrid_workers.outputs.streams import Stream
from leakgrid_workers.user_code.pickles import steady, with_its_code

_SURVIVE_A_FORK = ("sklearn", "lightgbm", "xgboost", "pandas", "numpy", "scipy", "builtins")
_NATIVE = {
    "xgboost": "xgboost.train(params, xgboost.DMatrix(X, y, enable_categorical=True), {rounds})",
    "lightgbm": "lightgbm.train(params, lightgbm.Dataset(X, y), {rounds})",
}


class NeedsFit(InputError):
    """The references can't be trained without a `fit`, and the message has one to paste."""


def recipe_of(model: Any, fit: Any, scored: Scored, handed: Handed, params: Iterable[str] = ()) -> tuple[bytes, str]:
    """Return what makes a reference, pickled, and a hash of that. `fit` must take arguments of these names too."""
    if handed.x is None:
        raise InputError(f"References can't be trained on {NO_ORDER}")
    call = "fit(dataset)" if isinstance(handed.x, Stream) else "fit(X, y)"
    if fit is not None:
        _check_fit(fit, call, params)
        # A function can depend on files and variables that its pickle lacks. If one changes, so does the model.
        pickled, of_the_model = with_its_code(fit, "fit"), scored.outputs.values.tobytes()
    elif hasattr(model, "get_params") and not isinstance(handed.x, Stream):
        pickled, of_the_model = with_its_code(_clone(model), "The model"), b""
    elif boosters.is_native(model):
        raise NeedsFit(f"A booster doesn't say how it was trained, so its references need a fit. {fit_to_paste(model)}")
    else:
        raise InputError(
            "References must be trained as the model was, and only a scikit-learn estimator says how. "
            f"Pass fit=..., a function {call} that trains a new model and returns it."
        )
    return pickled, hashlib.sha256(steady(pickled) + of_the_model).hexdigest()[:32]


def _check_fit(fit: Any, call: str, params: Iterable[str]) -> None:
    named = dict.fromkeys(params)
    wanted = (
        f"fit must be a function {call.replace(')', ', **params)') if named else call} that returns a trained model"
    )
    if not callable(fit):
        raise InputError(f"{wanted}, not a {type(fit).__name__}.")
    try:
        inspect.signature(fit).bind(*call.split(","), **named)
    except TypeError as error:
        raise InputError(f"{wanted}, and yours can't be called so: {error}.") from None


def _clone(model: Any) -> Any:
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
    if _instead_of_stopping(model):
        raise NeedsFit(f"The model was stopped early, by rows that its clones would not get. {fit_to_paste(model)}")
    try:
        return cloned(model)
    except Exception as error:
        raise NeedsFit(f"The model can't be cloned: {error} {fit_to_paste(model, can_be_cloned=False)}") from None


def _instead_of_stopping(model: Any) -> dict[str, Any]:
    found = {prefix: boosters.instead_of_stopping(part) for prefix, part in parts_of(model).items()}
    return {prefix + name: value for prefix, settings in found.items() for name, value in settings.items()}


def fit_to_paste(model: Any, can_be_cloned: bool = True) -> str:
    """Return a sentence and then the source of a `fit`, in which the user's model is called `model`."""
    if boosters.is_native(model):
        library = boosters.library_of(model)
        rounds = model.num_boosted_rounds() if library == "xgboost" else model.current_iteration()
        lead = "Pass this as fit=fit, where params are yours, without any early stopping:"
        lines = [f"import {library}", f"return {_NATIVE[library].format(rounds=rounds)}"]
    elif _instead_of_stopping(model):
        lead, lines = "This trains them for as many rounds as it kept. Pass it as fit=fit:", _lines_for_stopped(model)
    else:
        lead = "If it takes more than a clone's fit(X, y), complete this, and pass it as fit=fit:"
        made = "sklearn.clone(model)" if can_be_cloned else f"{type(model).__name__}(...)"
        lines = [*["import sklearn"] * can_be_cloned, f"return {made}.fit(X, y)  # add what you passed to yours"]
    return "\n".join([lead, "", "def fit(X, y):", *(f"    {line}" for line in lines), ""])


def _lines_for_stopped(model: Any) -> list[str]:
    made, written = "sklearn.clone(model)", []
    for prefix, part in parts_of(model).items():
        if settings := boosters.instead_of_stopping(part):
            written += [f"{prefix}{name}={value!r}" for name, value in settings.items()]
            if boosters.library_of(part) == "catboost":  # whose own clone can fail
                own = f"model.get_params()[{prefix[:-2]!r}]" if prefix else "model"
                again = f"type({own})(**{own}.get_params())"
                made = f"copy.deepcopy(model).set_params(**{{{prefix[:-2]!r}: {again}}})" if prefix else again
    return [
        *(f"import {name}" for name in ("copy", "sklearn") if made.startswith(name)),
        f"new = {made}",
        f"new.set_params({', '.join(written)})",
        "return new.fit(X, y)",
    ]


def can_train_in_forks(estimator: Any, handed: Handed) -> bool:
    """Whether its clones can train in forks of the user's process. The threads of polars or torch don't survive one."""
    kinds = [*map(type, parts_of(estimator).values()), type(handed.x), type(handed.y)]
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return can_fork and all(each.__module__.partition(".")[0] in _SURVIVE_A_FORK for each in kinds)


@dataclass(frozen=True)
class Cargo:
    """All that a worker needs to train a model like the user's."""

    recipe: bytes
    handed: Handed
    with_views: bool
    sklearn_settings: dict[str, Any]
    params: dict[str, dict[str, Any]]
    """The settings that a search tries, by their hashes."""


def cargo_of(
    recipe: bytes, scored: Scored, handed: Handed, params: dict[str, dict[str, Any]] | None = None
) -> tuple[bytes, str]:
    """Return the pickled `Cargo`, and a hash of the rows."""
    rows = replace(handed, train=None, table=None)
    cargo = Cargo(recipe, rows, scored.augmented_loss is not None, _sklearn_settings(), params or {})
    return with_its_code(cargo, "X"), _fingerprint(scored, handed)


def with_params(recipe: Any, params: dict[str, Any]) -> Any:
    """Return an estimator to clone, or a `fit`, with these settings."""
    if not params:
        return recipe
    params = copy.deepcopy(params)  # one of them may be a step of the user's own pipeline
    return cloned(recipe).set_params(**params) if hasattr(recipe, "get_params") else partial(recipe, **params)


def _sklearn_settings() -> dict[str, Any]:
    """A pipeline may work only under them, as with transform_output="pandas"."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}


def _fingerprint(scored: Scored, handed: Handed) -> str:
    """A tensor's pickle has its address in memory, so it is hashed as an array, and a stream by its rows' sketches."""

    def plain(rows: Any) -> Any:
        return as_numpy(rows) if hasattr(rows, "detach") else as_frame(rows)

    x = handed.table if isinstance(handed.x, Stream) else mapped(plain, handed.x)
    views = [] if scored.augmented_loss is None else ["with views"]
    return joblib.hash((x, plain(handed.y), handed.classes, scored.people, *views), "sha1")
