"""Training one more model of a user's kind."""

import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.outputs.boosters import library_of, unlisted_settings
from leakgrid_workers.outputs.streams import Stream

_THREADS = re.compile("(^|__)(n_jobs|nthreads?|num_threads?)$")
_CORES = "LOKY_MAX_CPU_COUNT"


@contextmanager
def on_threads(threads: int) -> Iterator[None]:
    """Hold the libraries that are loaded to so many. LightGBM and `n_jobs=-1` ask joblib how many cores there are."""
    before, os.environ[_CORES] = os.environ.get(_CORES), str(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        del os.environ[_CORES]
        os.environ.update({_CORES: before} if before else {})


def parts_of(estimator: Any) -> dict[str, Any]:
    """Return the estimator and those inside it, by the prefix that their settings have."""
    inner = {f"{name}__": each for name, each in estimator.get_params().items() if hasattr(each, "get_params")}
    return {"": estimator} | {name: each for name, each in inner.items() if not isinstance(each, type)}


def cloned(estimator: Any) -> Any:
    """CatBoost copies a list such as `cat_features` as it is asked for it, which scikit-learn's own check refuses."""
    from sklearn import clone

    with ExitStack() as undo:
        for part in parts_of(estimator).values():
            if library_of(part) == "catboost" and "__sklearn_clone__" not in vars(part):
                kind: Any = part.__class__
                part.__sklearn_clone__ = partial(kind, **part.get_params())
                undo.callback(delattr, part, "__sklearn_clone__")
        return clone(estimator)


def fitted(recipe: Any, x: Any, y: Any, seed: int, threads: int = 1, keeps_seeds: bool = False) -> Any:
    """Train a new model, from an estimator to clone or by a function `fit`, with a seed of its own.

    With `keeps_seeds`, that seed is only for what the estimator leaves to chance.
    """
    random.seed(seed := seed % 2**31)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    if not hasattr(recipe, "get_params"):
        if (model := recipe(x.as_dataset()) if isinstance(x, Stream) else recipe(x, y)) is None:
            raise InputError("fit returned None. It must return the model that it trained.")
        return model

    model = cloned(recipe)
    given = [name for name, value in model.get_params().items() if value is not None]
    model.set_params(**dict.fromkeys(filter(_THREADS.search, given), threads))
    model.set_params(**dict.fromkeys(_open_seeds(model) if keeps_seeds else _all_seeds(model), seed))
    for part in parts_of(model).values():
        if settings := unlisted_settings(part, None if keeps_seeds else seed, threads):
            part.set_params(**settings)
    model.fit(x, y)
    return model


def _all_seeds(model: Any) -> list[str]:
    """Boosters also call it seed, random_seed or bagging_seed. One that was left would make every model alike."""
    return [
        name
        for name, value in model.get_params().items()
        if name.endswith("random_state") or (value is not None and re.search("(^|_)seed$", name))
    ]


def _open_seeds(model: Any) -> list[str]:
    """Return those that no number fixes. A booster's are fixed even if they are not set."""
    of_boosters = tuple(prefix for prefix, part in parts_of(model).items() if library_of(part))
    given = model.get_params()
    return [
        name
        for name in _all_seeds(model)
        if not (isinstance(given[name], Integral) or (given[name] is None and name.startswith(of_boosters)))
    ]
