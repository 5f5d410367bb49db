"""Which jobs can be trained as one stack. A tiny network's step is nearly all overhead, which a stack shares."""

import math
import time
from collections.abc import Sequence

from leakgrid_workers.base.updates import Checkpointing
from leakgrid_workers.data.rows import Source
from leakgrid_workers.families.family import Trained
from leakgrid_workers.jobs.job import Job, own_recipe, train_together
from leakgrid_workers.settings.recipe import Recipe

_MOST_MODELS = 64
_MOST_VALUES = 16_000_000
"""In the training rows of all its models, which are held in memory."""
_MOST_SECONDS, _MOST_SECONDS_EACH = 32.0, 2.0
"""What its models would take alone, in all and each. A stack has no checkpoints, so it must be short."""


def stack_size(job: Job) -> int:
    """The most jobs like this one that share a stack."""
    values = job.recipe.n * math.prod(job.recipe.data.input_shape)
    return min(_MOST_MODELS, _MOST_VALUES // values, int(_MOST_SECONDS / job.training_seconds))


def stack_key(job: Job) -> Recipe | None:
    """Jobs with equal keys can share a stack, unless the key is None."""
    recipe = job.recipe if job.reference is None else own_recipe(job.recipe, job.reference)
    if not job.family.can_stack(recipe) or job.training_seconds > _MOST_SECONDS_EACH:
        return None
    return recipe.model_copy(update={"seed": 0})


class Stacks:
    """Trains each run of stackable jobs when its first is reached. A job comes with whether it is to be trained."""

    def __init__(self, jobs: Sequence[tuple[Job, bool, Checkpointing]]) -> None:
        self._jobs = jobs
        self._ready: dict[int, tuple[Trained | None, float]] = {}

    def take(self, position: int, source: Source, device: str) -> tuple[Trained | None, float]:
        """The job's model and its share of the stack's seconds, or None if it is for the caller to train."""
        if position not in self._ready and len(jobs := self._run_from(position)) > 1:
            started = time.monotonic()
            try:
                trained = train_together(jobs, source, device)
            except Exception:  # the jobs then train alone, so only the one at fault fails
                trained = None
            share = (time.monotonic() - started) / len(jobs)
            self._ready = {position + step: (trained[step] if trained else None, share) for step in range(len(jobs))}
        return self._ready.pop(position, (None, 0.0))

    def _run_from(self, position: int) -> list[Job]:
        """Return the jobs from `position` on that can share a stack, and finish before a checkpoint is due."""
        first = self._jobs[position][0]
        key, run = stack_key(first), list[Job]()
        for job, trains, checkpointing in self._jobs[position : position + stack_size(first)] if key else ():
            is_long = (len(run) + 1) * job.training_seconds > checkpointing.seconds
            if not trains or checkpointing.latest or is_long or stack_key(job) != key:
                break
            run.append(job)
        return run
