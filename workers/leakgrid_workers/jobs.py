"""The unit of work: train some repeats of a recipe, or take their stored weights, and score them."""

import importlib
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from types import ModuleType

from threadpoolctl import ThreadpoolController

from leakgrid_workers.arrays import pack, unpack
from leakgrid_workers.data.gaussian import GaussianSource
from leakgrid_workers.data.rows import Source
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.seeding import Stream
from leakgrid_workers.signals import Scoring
from leakgrid_workers.trainers.common import Work


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    scoring: Scoring | None
    """None marks the separate batch of shadow models that a `linear_loss` cell takes its thresholds from."""
    first: int
    count: int = 1

    @property
    def uses_torch(self) -> bool:
        """The other trainers are NumPy alone, and have no use for a GPU."""
        return self.recipe.trainer in ("network", "softmax")


@dataclass(frozen=True)
class Outcome:
    signals: bytes
    weights: bytes | None
    curves: bytes | None
    """Like `weights`, None if the job was handed its weights."""
    environment: dict[str, str]


def trainer_of(job: Job) -> ModuleType:
    """Imported by name, so that the NumPy trainers don't wait for torch."""
    return importlib.import_module(f"leakgrid_workers.trainers.{job.recipe.trainer}")


def execute(job: Job, source: Source, device: str = "cpu", weights: bytes | None = None) -> Outcome:
    recipe = job.recipe
    if job.scoring is None:
        assert isinstance(source, GaussianSource)
        source = replace(source, stream=Stream.SHADOW_ROWS)
    trainer = trainer_of(job)
    rows = [source.draw(recipe.seed, recipe.n, job.first + offset) for offset in range(job.count)]
    work = Work(recipe, job.first, rows, device)
    environment = dict(_versions())
    with _numerics(job, device) as device_name:
        environment["device"] = device_name
        if weights is not None:
            return Outcome(pack(trainer.score(work, unpack(weights), job.scoring).flatten()), None, None, environment)
        trained = trainer.train(work)
        signals = trainer.score(work, trained.weights, job.scoring)
    return Outcome(pack(signals.flatten()), pack(trained.weights), pack(trained.curves), environment)


@contextmanager
def _numerics(job: Job, device: str) -> Iterator[str]:
    """Fix the thread count, which changes the order of sums and so the weights. Yields the device's name."""
    name = "cpu"
    if job.uses_torch:
        import torch

        torch.set_num_threads(job.recipe.threads)
        if device != "cpu":
            torch.backends.cudnn.allow_tf32 = False  # TF32 keeps 10 bits, too few to rank losses by
            name = torch.cuda.get_device_name(device)
    with _thread_pools(job.recipe.trainer).limit(limits=job.recipe.threads):
        yield name


@cache
def _thread_pools(trainer: str) -> ThreadpoolController:
    """Found once per trainer, whose imports may have loaded another BLAS."""
    return ThreadpoolController()


@cache
def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("numpy", "scipy", "torch")}
    return {"python": platform.python_version(), **packages}
