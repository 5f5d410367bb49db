"""A reference of a model that the user already has. Its outputs for all rows stand in for weights."""

import pickle
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.existing.rows import take
from leakgrid_workers.families.black_box import estimator
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.outputs import Outputs, fitted, predict, widened

score = estimator.score
_MOST_REFUSED = 0.2
"""Of the rows that a reference was not trained on."""


def train(work: Work) -> Trained:
    recipe, (x, y, classes) = map(pickle.loads, pickle.loads(work.attachment))
    (rows,), seed = work.rows, int(work.recipe.generator(Stream.REFERENCE_SEED, work.first).integers(2**31))
    own, codes = rows.ids[: rows.n], rows.y[: rows.n]

    def outputs_after(labels: Any, classes: Array | None) -> Outputs:
        return _outputs(fitted(recipe, take(x, own), labels, seed), x, rows.ids, rows.n, classes)

    with threadpool_limits(work.recipe.threads):  # unpickling may have loaded another library's threads
        try:
            return Trained(outputs_after(take(y, own), classes).stored())
        except Exception:
            if classes is None or len(present := np.unique(codes)) == len(classes):
                raise
        # It lacks a rare class. Some models need their classes numbered without a gap, and most need two.
        found = Outputs("probabilities", np.ones((len(rows.ids), 1)))
        if len(present) > 1:
            labels, numbers = take(y, own), np.searchsorted(present, codes)
            found = outputs_after(
                pd.Series(numbers, labels.index) if hasattr(labels, "iloc") else numbers, np.arange(len(present))
            )
    return Trained(widened(found, present.tolist(), len(classes)).stored())


def _outputs(model: Any, x: Any, ids: Array, n: int, classes: Array | None) -> Outputs:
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
