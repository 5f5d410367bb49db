"""Taking a user's model through a small copy of each kind of job, as a worker would, before any sweep starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from leakgrid_workers.base.errors import InputError, LeakgridError, NumericalError
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.rows import Source
from leakgrid_workers.jobs.job import Job, executing
from leakgrid_workers.user_code.apart import described

_MOST_ROWS, _FEWEST_ROWS = 128, 4
_SECONDS = 1.0
_STEPS = 2


def rehearse(jobs: Sequence[tuple[str, Job]], sources: Mapping[DataConfig, Source]) -> None:
    """Each job comes with its cell's name. Raise an `InputError` for the first that fails."""
    for name, job in jobs:
        source, brief = sources[job.recipe.data], _brief(job)
        small = _with_rows(brief, min(brief.recipe.n, _MOST_ROWS))
        while small.recipe.n >= 2 * _FEWEST_ROWS and small.seconds(trains=True) > _SECONDS:
            small = _with_rows(brief, small.recipe.n // 2)
        # A model may need more rows than the small copy has, so a failure counts only at the cell's own n.
        if (cause := _failure(small, source)) and small.recipe.n < brief.recipe.n:
            cause = _failure(brief, source)
        if cause:
            raise InputError(f"The model would fail in the cell {name}: {cause.rstrip('.')}.")


def smallest_batch(job: Job) -> int:
    n, descent = job.recipe.n, job.recipe.descent
    return n // math.ceil(n / descent.batch_size) if descent else n


def _brief(job: Job) -> Job:
    """Return the job with two epochs, and two steps in each attack."""
    recipe, scoring = job.recipe, job.scoring
    if recipe.descent:
        audited = recipe.descent.audit_epochs and (1, _STEPS)
        descent = recipe.descent.model_copy(update={"epochs": _STEPS, "audit_epochs": audited})
        recipe = recipe.model_copy(update={"descent": descent})
    if recipe.adversary:
        adversary = recipe.adversary.model_copy(update={"steps": min(recipe.adversary.steps, _STEPS)})
        recipe = recipe.model_copy(update={"adversary": adversary})
    if scoring and scoring.pgd_steps:
        scoring = scoring.model_copy(update={"pgd_steps": min(scoring.pgd_steps, _STEPS)})
    return replace(job, recipe=recipe, scoring=scoring)


def _with_rows(job: Job, n: int) -> Job:
    """Its batches stay as small as the job's smallest, since BatchNorm fails on a batch of one."""
    recipe = job.recipe.model_copy(update={"n": n, "canaries": job.recipe.canaries and min(job.recipe.canaries, 8)})
    if recipe.privacy:
        privacy = recipe.privacy.model_copy(update={"steps_per_epoch": _STEPS, "sample_rate": 1 / _STEPS})
        recipe = recipe.model_copy(update={"privacy": privacy})
    elif recipe.descent and smallest_batch(job) == 1:
        recipe = recipe.model_copy(update={"descent": recipe.descent.model_copy(update={"batch_size": 1})})
    return replace(job, recipe=recipe)


def _failure(job: Job, source: Source) -> str | None:
    try:
        finish(executing(job, source, checkpointing=Checkpointing(seconds=0)))
    except NumericalError:  # that depends on the rate and the schedule, which the copy doesn't share
        return None
    except LeakgridError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        advice = ". Return the module without Opacus's wrapper, and train it with the method dp_sgd"
        return described(error) + advice * ("opacus" in described(error))
    return None
