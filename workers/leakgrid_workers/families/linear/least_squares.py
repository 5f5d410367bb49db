"""Ridge regression, on a numeric target or on two classes as −1 and 1."""

import numpy as np

from leakgrid_workers.base.arrays import Arrays
from leakgrid_workers.families import convex
from leakgrid_workers.families.common import Extras, model_signals
from leakgrid_workers.families.family import Work
from leakgrid_workers.signals import Scoring, Signals, sign_correct

train, noisy, rebuild = convex.train, convex.noisy, convex.rebuild


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), n, y = work.rows, work.recipe.n, convex.targets(work)
    released, fil = convex.release(work, weights, scoring)
    scores = convex.columns(work) @ released
    errors, reach = np.abs(scores - y), convex.reach(work, released, scoring) if scoring else 0
    # The margin is whatever ranks rows as the loss does, in reverse.
    outputs = {"loss": errors**2 / 2, "margin": -errors} | ({"adversarial_margin": -errors - reach} if scoring else {})
    found = Extras(others={"squared_error": errors[n:] ** 2})
    if not work.recipe.data.labels:
        return model_signals(rows, outputs, scores, fil, found)
    found.others["robust_correct"] = sign_correct((y * scores)[n:] - reach)
    return model_signals(rows, outputs | {"correct": sign_correct(y * scores)}, np.sign(scores), fil, found)
