"""A reference of a model that the user already has. Its outputs for all rows stand in for weights."""

import pickle

from threadpoolctl import threadpool_limits

from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.existing.rows import take
from leakgrid_workers.families.black_box import estimator
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.outputs import fitted, predict

score = estimator.score


def train(work: Work) -> Trained:
    recipe, (x, y, classes) = map(pickle.loads, pickle.loads(work.attachment))
    (rows,), seed = work.rows, int(work.recipe.generator(Stream.REFERENCE_SEED, work.first).integers(2**31))
    with threadpool_limits(work.recipe.threads):  # unpickling may have loaded another library's threads
        model = fitted(recipe, take(x, rows.ids[: rows.n]), take(y, rows.ids[: rows.n]), seed)
        outputs = predict(model, take(x, rows.ids), classes)
    return Trained({outputs.kind: outputs.values})
