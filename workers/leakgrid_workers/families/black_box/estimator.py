"""A scikit-learn estimator, or whatever a user's `fit(x, y)` returns.

Its outputs for all its rows stand in for weights, so an audit never unpickles a model.
"""

import contextlib
import pickle
from contextlib import ExitStack
from typing import Any

import cloudpickle
import numpy as np
import sklearn.ensemble  # noqa: F401  # loads OpenMP now, so that its threads are limited too

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.families.common import predicted_signals
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.outputs.calls import predict
from leakgrid_workers.outputs.fitting import fitted, on_threads
from leakgrid_workers.outputs.values import Outputs
from leakgrid_workers.settings.estimators import Estimator
from leakgrid_workers.settings.own_models import OwnEstimator
from leakgrid_workers.signals import Scoring, Signals


def train(work: Work) -> Trained:
    (rows,), data = work.rows, work.recipe.data
    seed = int(work.recipe.generator(Stream.INITIAL_WEIGHTS, work.first).integers(2**31))
    with work.recipe.model.imported(), ExitStack() as limits:
        recipe, threads = _recipe(work), work.recipe.threads
        limits.enter_context(on_threads(threads))  # only now, since the recipe may load another library
        model = fitted(recipe, _inputs(work)[: rows.n], rows.y[: rows.n].copy(), seed, threads)
        outputs = predict(model, _inputs(work), np.arange(data.num_classes) if data.labels else None)
        weights = outputs.stored()
        with contextlib.suppress(pickle.PicklingError, TypeError):  # only `rebuild` needs it
            weights |= {"pickle": np.frombuffer(cloudpickle.dumps(model), np.uint8)} if work.is_target else {}
    return Trained(weights)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    return predicted_signals(work.rows[0], Outputs.of_stored(weights).predictions(work.rows[0].y))


def rebuild(work: Work, weights: Arrays) -> Any:
    if "pickle" not in weights:
        raise InputError("What model.fit returned can't be pickled, so only its predictions were kept.")
    with work.recipe.model.imported():
        return pickle.loads(weights["pickle"].tobytes())


def _inputs(work: Work) -> Array:
    """A new copy, since a model may change its input. Estimators take an image as a row."""
    flat = work.rows[0].flat()
    return flat if isinstance(work.recipe.model, Estimator) else flat.reshape(work.rows[0].stored.shape)


def _recipe(work: Work) -> Any:
    config = work.recipe.model
    if isinstance(config, OwnEstimator) and config.code:
        return config.code.factory()
    assert isinstance(config, Estimator)
    return config.build()
