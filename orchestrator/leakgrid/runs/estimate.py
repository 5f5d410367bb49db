"""`plan --estimate`: how long a sweep would take on this machine, and how much it would store."""

import os
import statistics
import time
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from typing import Any

from leakgrid.engine.runner import describe_error
from leakgrid.plans.plan import Cell, Plan
from leakgrid.processes import loopback
from leakgrid.processes.children import NO_LOG, Link, run_child
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.families.registry import card_share
from leakgrid_workers.jobs.cost import Prediction, predict
from leakgrid_workers.jobs.job import Job

_SAMPLING_SECONDS = 20
# What a run needs besides its models, as on two cores: Ray's start and the report, and each cell's audit and run.
_FIXED_SECONDS, _CELL_SECONDS = 16, 0.04
_FIXED_BYTES, _CELL_BYTES, _EXAMPLE_BYTES = 6e6, 40e3, 110


@dataclass(frozen=True)
class _Demand:
    """How many jobs like this one are still to be trained, and scored."""

    job: Job
    trained: int = 0
    scored: int = 0

    @property
    def seconds(self) -> float:
        return self.trained * self.job.training_seconds + self.scored * self.job.seconds(trains=False)


def estimate(plan: Plan, most: Plan, home: Home) -> dict[str, Any]:
    """`most` is the plan with all the repeats that it may come to, which for fixed repeats is the plan itself."""
    if plan.absent:
        kind = plan.absent[0].config.kind
        raise InputError(f"An estimate needs the data, and {kind} is not prepared. Set --data-dir.")
    with open_ledger(home) as ledger:
        audited, weights, signals = ledger.audit_keys(), ledger.keys("weights"), ledger.keys("signals")
    cells = [[cell for cell in each.cells if cell.audit_key not in audited] for each in (plan, most)]
    demands = [_demands(each, weights, signals) for each in cells]
    kinds = dict(sorted((demands[0] | demands[1]).items(), key=lambda item: -item[1].seconds))
    device, cards, predictions = _sample(plan, list(kinds.values())) if kinds else ("cpu", 0, [])

    resources = plan.spec.resources
    slots = max((loopback.allotted_cpus() or os.cpu_count() or 1) // resources.threads, 1)
    per_card = int(1 / (resources.gpus or card_share(cell.recipe for cell in cells[1]) or 1))
    slots = min(slots, resources.workers or slots, cards * per_card or slots)
    timed, found = dict(zip(kinds, predictions, strict=True)), {"device": device, "workers": slots}
    for prefix, wanted, needed in zip(("", "most_"), cells, demands, strict=True):
        work = [(demand, timed[kind]) for kind, demand in needed.items()]
        found[f"{prefix}seconds"], found[f"{prefix}bytes"] = _cost(plan, wanted, work, slots)
    return found


def _cost(plan: Plan, cells: list[Cell], timed: list[tuple[_Demand, Prediction]], slots: int) -> tuple[float, int]:
    """Return the seconds and the bytes that these cells and their jobs take."""
    if not cells:
        return 0, 0
    work = size = longest = 0.0
    for demand, found in timed:
        work += demand.trained * found.training + demand.scored * found.scoring
        size += demand.trained * found.weights + demand.scored * found.signals
        longest = max(longest, found.scoring + (found.training if demand.trained else 0))
    size += _EXAMPLE_BYTES * sum(2 * cell.recipe.n * cell.example_repeats for cell in cells) + _CELL_BYTES * len(cells)
    share = plan.cells_to_run / len(plan.cells)  # a search tries only some, and which is not known
    seconds = _FIXED_SECONDS + max(share * (work / slots + _CELL_SECONDS * len(cells)), longest)
    return seconds, round(_FIXED_BYTES + share * size)


def _demands(cells: list[Cell], weights: set[str], signals: set[str]) -> dict[Job, _Demand]:
    """Count the jobs that are still to run. Those that differ only in seed, repeat or radius are one kind."""
    found: dict[Job, _Demand] = {}
    weights, signals = set(weights), set(signals)
    for cell in cells:
        alike = cell.recipe.model_copy(update={"seed": 0, "epsilon": float(bool(cell.recipe.epsilon))})
        for unit in cell.units():
            trains = unit.weights_key not in weights
            if trains or unit.signals_key not in signals:
                weights.add(unit.weights_key)
                signals.add(unit.signals_key)
                kind = replace(unit.job, recipe=alike, first=0, reference=None if unit.job.reference is None else 0)
                demand = found.get(kind) or _Demand(unit.job)
                found[kind] = _Demand(demand.job, demand.trained + trains, demand.scored + 1)
    return found


def _sample(plan: Plan, demands: list[_Demand]) -> tuple[str, int, list[Prediction]]:
    """Time the jobs in a child, as a worker would run them, and so that a user's code stays out of this process."""
    jobs = [demand.job for demand in demands]
    (answer,) = run_child(f"{__name__}:sample_jobs", NO_LOG, loopback.FOR_WORKERS, plan=plan, jobs=jobs)
    return answer


def sample_jobs(link: Link, plan: Plan, jobs: list[Job]) -> None:
    """Time the costliest jobs until time is up, and scale the rest from those of the same kind of model."""
    name, cards = "cpu", 0
    if plan.spec.resources.gpus != 0 and any(job.family.USES_TORCH for job in jobs):
        import torch

        if cards := torch.cuda.device_count():
            name = torch.cuda.get_device_name()
    started, answers = time.monotonic(), []
    timed: dict[str, list[list[float]]] = defaultdict(list)
    for job in jobs:
        recipe, alone = job.recipe, job.seconds(trains=False)
        scales = (max(job.training_seconds, 0) or alone, alone, job.count, job.count * recipe.n)
        kin = timed[recipe.model.model_dump_json()]
        if kin and time.monotonic() - started > _SAMPLING_SECONDS:
            answers.append(tuple(scale * statistics.median(rates) for scale, *rates in zip(scales, *kin, strict=True)))
            continue
        device, attachment = "cuda" if cards and job.family.USES_TORCH else "cpu", recipe.model.attachment
        try:
            found = predict(job, plan.sources[recipe.data], device, plan.attachments[attachment] if attachment else b"")
        except Exception as error:
            raise LeakgridError(f"The estimate's trial failed: {describe_error(error)}") from error
        answers.append(astuple(found))
        kin.append([value / scale for value, scale in zip(answers[-1], scales, strict=True)])
    link.send((name, cards, [Prediction(*answer) for answer in answers]))
