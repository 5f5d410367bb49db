"""Predicting a job's time and size from a shortened copy of it."""

import time
from dataclasses import dataclass, replace

from leakgrid_workers.base.updates import Checkpointing
from leakgrid_workers.data.rows import Source
from leakgrid_workers.jobs.job import Job, Outcome, executing

_EPOCHS = 3
_FEWEST_ROWS = 16
_SAMPLE_SECONDS = 6.0


@dataclass(frozen=True)
class Prediction:
    training: float
    """Seconds, without the scoring."""
    scoring: float
    weights: float
    """Bytes, with the curves."""
    signals: float


def shortened(job: Job) -> Job:
    """Return the job with a few epochs, and if that would still be slow, with fewer rows."""
    recipe = job.recipe
    if recipe.descent and job.family.USES_TORCH:
        epochs = min(recipe.descent.epochs, _EPOCHS)
        descent = recipe.descent.model_copy(update={"epochs": epochs, "audit_epochs": None})
        recipe = recipe.model_copy(update={"descent": descent})
    while recipe.n >= 2 * _FEWEST_ROWS and replace(job, recipe=recipe).seconds(trains=True) > _SAMPLE_SECONDS:
        recipe = recipe.model_copy(update={"n": recipe.n // 2})
    return replace(job, recipe=recipe)


def predict(job: Job, source: Source, device: str, attachment: bytes) -> Prediction:
    short = shortened(job)
    job.family.trainer()  # so that its imports are not timed
    outcome, marks = _timed(short, source, device, attachment)
    scoring = marks[-1] - marks[-2]
    training = marks[-2] - marks[0]
    if job.recipe.descent and len(marks) == _EPOCHS + 2:
        # The second epoch is the typical one. The first warms up, and the last settles BatchNorm.
        training += (marks[2] - marks[1]) * (job.recipe.descent.epochs - _EPOCHS)

    fewer_rows = replace(job, recipe=job.recipe.model_copy(update={"n": short.recipe.n}))
    slower = job.seconds(trains=True) / fewer_rows.seconds(trains=True)
    if fewer_rows.training_seconds > 0:
        slower = job.training_seconds / fewer_rows.training_seconds
    return Prediction(
        training * slower,
        scoring * job.seconds(trains=False) / fewer_rows.seconds(trains=False),
        len(outcome.weights or b"") + len(outcome.curves or b""),
        len(outcome.signals) * job.recipe.n / short.recipe.n,
    )


def _timed(job: Job, source: Source, device: str, attachment: bytes) -> tuple[Outcome, list[float]]:
    """The clock at the start, after each epoch but the last, after training, and at the end."""
    marks = [time.perf_counter()]
    steps = executing(job, source, device, None, attachment, Checkpointing(update_seconds=0))
    while True:
        try:
            next(steps)
            marks.append(time.perf_counter())
        except StopIteration as end:
            outcome: Outcome = end.value
            ended = time.perf_counter()
            return outcome, [*marks, ended - outcome.scoring_seconds, ended]
