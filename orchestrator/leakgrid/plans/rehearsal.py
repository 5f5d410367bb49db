"""Choosing the jobs that a user's model is tried on before a sweep: one of each kind that is still to run."""

from typing import Any

from leakgrid.plans.plan import Plan
from leakgrid.spec.inputs import run_apart
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.data.sources import Absent
from leakgrid_workers.jobs.job import Job
from leakgrid_workers.jobs.rehearsal import smallest_batch

_MOST_JOBS = 50


def rehearsed(plan: Plan, home: Home) -> Plan:
    """Return the plan, or raise an `InputError` if its cells would fail for their model's sake."""
    cells = [cell for cell in plan.cells if cell.variant.model.is_rehearsed]
    cells = [cell for cell in cells if not isinstance(plan.sources[cell.variant.data], Absent)]
    if not cells:
        return plan
    with open_ledger(home) as ledger:
        audited = ledger.audit_keys()
    kinds: dict[Any, tuple[str, Job]] = {}
    for cell in sorted(cells, key=lambda each: each.recipe.n):
        if cell.audit_key not in audited:
            job = Job(cell.recipe, cell.scoring, 0, release=cell.variant.release)
            kinds.setdefault(_kind(job), (cell.name, job))
    if jobs := list(kinds.values())[:_MOST_JOBS]:
        sources = {job.recipe.data: plan.sources[job.recipe.data] for _, job in jobs}
        run_apart("leakgrid_workers.jobs.rehearsal:rehearse", jobs, sources)
    return plan


def _kind(job: Job) -> Any:
    """Equal for jobs that take a model through the same code."""
    recipe, descent, scoring = job.recipe, job.recipe.descent, job.scoring
    how = descent and (descent.optimiser, descent.augment, descent.precision, bool(descent.audit_epochs))
    is_attacked = bool(scoring and scoring.epsilon), bool(recipe.epsilon)
    return recipe.data, recipe.model, recipe.method.name, how, is_attacked, smallest_batch(job) == 1
