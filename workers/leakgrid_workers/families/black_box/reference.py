"""A model like one that the user already has, such as a reference. Its outputs for all rows stand in for weights."""

import pickle
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.existing.recipes import Cargo, with_params
from leakgrid_workers.existing.references import signals_of
from leakgrid_workers.families.common import Extras, model_signals
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.outputs.calls import Classes, askable, predict
from leakgrid_workers.outputs.containers import take
from leakgrid_workers.outputs.fitting import fitted, on_threads
from leakgrid_workers.outputs.values import Outputs, widened
from leakgrid_workers.outputs.views import augmented_loss
from leakgrid_workers.settings.existing import GivenModel
from leakgrid_workers.signals import AUGMENTED, Scoring, Signals

_MOST_REFUSED = 0.2
"""Of the rows that a reference was not trained on."""


def train(work: Work) -> Trained:
    cargo: Cargo = pickle.loads(work.attachment)
    assert isinstance(work.recipe.model, GivenModel)
    recipe = with_params(pickle.loads(cargo.recipe), cargo.params.get(work.recipe.model.params or "", {}))
    handed, x, y, classes = cargo.handed, cargo.handed.x, cargo.handed.y, cargo.handed.classes
    (rows,), seed = work.rows, int(work.recipe.generator(Stream.REFERENCE_SEED, work.first).integers(2**31))
    own, codes = rows.ids[: rows.n], rows.y[: rows.n]

    def trained(labels: Any) -> Any:
        # A seed is in the model's file, so an attacker can use it, and finds more with it.
        model = fitted(recipe, take(x, own), labels, seed, work.recipe.threads, keeps_seeds=True)
        return askable(model, handed.tokenizer)

    # Only now, since unpickling may have loaded another library's threads.
    with on_threads(work.recipe.threads), sklearn.config_context(**cargo.sklearn_settings):
        try:
            outputs = _outputs(model := trained(take(y, own)), x, rows.ids, rows.n, classes)
            views = augmented_loss(model, take(x, rows.ids), rows.y, classes, outputs) if cargo.with_views else None
            return Trained(outputs.stored() | ({} if views is None else {AUGMENTED: views}))
        except Exception:
            if not isinstance(classes, np.ndarray) or len(present := np.unique(codes)) == len(classes):
                raise
        # It lacks a rare class. Some models need their classes numbered without a gap, and most need two.
        found = Outputs("probabilities", np.ones((len(rows.ids), 1)))
        if len(present) > 1:
            labels, numbers = take(y, own), np.searchsorted(present, codes)
            model = trained(pd.Series(numbers, labels.index) if hasattr(labels, "iloc") else numbers)
            found = _outputs(model, x, rows.ids, rows.n, np.arange(len(present)))
    return Trained(widened(found, present.tolist(), len(classes)).stored())


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), outputs = work.rows, Outputs.of_stored(weights)
    found = signals_of(outputs, rows.y, weights.get(AUGMENTED))
    errors = Extras(others={"squared_error": found["residual"][rows.n :] ** 2} if "residual" in found else {})
    answers = outputs.values.argmax(axis=-1) if "correct" in found else outputs.values
    signals = model_signals(rows, found, np.unique(answers, axis=0, return_inverse=True)[1], errors)
    for side in (signals.members, signals.others) if rows.y.ndim > 1 else ():
        del side["label"]
    return signals


def _outputs(model: Any, x: Any, ids: Array, n: int, classes: Classes) -> Outputs:
    """Return the outputs for the n training rows and then the rest.

    A model may refuse a row whose category it never saw. Such rows are found by halving, and get its mean output.
    """
    try:
        return predict(model, take(x, ids), classes)
    except Exception:
        parts = [trained := predict(model, take(x, ids[:n]), classes)]
    mean, waiting, refused = trained.values.mean(axis=0, keepdims=True), [ids[n:]], 0
    while waiting:
        try:
            parts.append(predict(model, take(x, chosen := waiting.pop()), classes))
        except Exception:
            if len(chosen) > 1:
                waiting += np.array_split(chosen, 2)[::-1]
            elif (refused := refused + 1) > _MOST_REFUSED * (len(ids) - n):
                raise
            else:
                parts.append(Outputs(trained.kind, mean))
    answers = [part.values.argmax(axis=1) if part.answers is None else part.answers for part in parts]
    values = np.concatenate([part.values for part in parts])
    return Outputs(trained.kind, values, None if trained.answers is None else np.concatenate(answers))
