"""16 repeats of a digits mlp as one stack, against one after another. In CPU seconds, on one thread."""

import time
from collections.abc import Callable
from functools import partial

from rounds import medians

from leakgrid.spec.audit import AuditConfig
from leakgrid_workers.base.updates import finish
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.families.neural import stack
from leakgrid_workers.families.registry import resolve
from leakgrid_workers.jobs.job import Job, Outcome, execute, executing, train_together
from leakgrid_workers.settings.models import Mlp
from leakgrid_workers.settings.train import TrainConfig

DIGITS = open_source(Digits(), [])


def alone(jobs: list[Job]) -> list[Outcome]:
    return [execute(job, DIGITS) for job in jobs]


def stacked(jobs: list[Job]) -> list[Outcome]:
    stack.IS_EXACT.clear()  # so that each round pays for the trial
    trained = train_together(jobs, DIGITS)
    assert trained, "This machine's batched products round differently, so leakgrid doesn't stack on it."
    return [finish(executing(job, DIGITS, trained=each)) for job, each in zip(jobs, trained, strict=True)]


def timed(way: Callable[[list[Job]], list[Outcome]], jobs: list[Job]) -> float:
    started = time.process_time()
    way(jobs)
    return time.process_time() - started


def compare(method: str, rounds: int) -> None:
    recipe = resolve(Digits(), Mlp(), TrainConfig(), seed=0, n=200, epsilon=0.1, method=method)
    jobs = [Job(recipe, AuditConfig().scoring(recipe, 0.1), repeat) for repeat in range(16)]
    assert alone(jobs) == stacked(jobs)
    print(f"mlp, {method}: seconds to train and score 16 models on 200 digits")
    found = medians({way.__name__: partial(timed, way, jobs) for way in (stacked, alone)}, rounds)
    print(f"  {found['alone'] / found['stacked']:.2f} times as fast")


if __name__ == "__main__":
    compare("standard", rounds=5)
    compare("pgd", rounds=3)
