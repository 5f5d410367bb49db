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

from leakgrid_workers import references
from leakgrid_workers.arrays import pack, unpack
from leakgrid_workers.data.gaussian import GaussianSource
from leakgrid_workers.data.preprocessing import preprocess
from leakgrid_workers.data.rows import Source
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.release import NO_NOISE, Release
from leakgrid_workers.seeding import Stream
from leakgrid_workers.signals import Scoring
from leakgrid_workers.trainers.common import Trained, Work


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    scoring: Scoring | None
    """None for models of which only predictions are needed: references, and `linear_loss`'s batch of shadows."""
    first: int
    count: int = 1
    reference: int | None = None
    """Which of each repeat's reference models this is, if it is one."""
    release: Release = NO_NOISE

    @property
    def role(self) -> str:
        return "target" if self.scoring else "shadow" if self.reference is None else f"reference{self.reference}"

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


def execute(
    job: Job, source: Source, device: str = "cpu", weights: bytes | None = None, attachment: bytes = b""
) -> Outcome:
    recipe, repeats = job.recipe, range(job.first, job.first + job.count)
    if job.role == "shadow":
        assert isinstance(source, GaussianSource)
        source = replace(source, stream=Stream.SHADOW_ROWS)
    rows = [source.draw(recipe.seed, recipe.n, repeat) for repeat in repeats]
    if job.reference is not None:
        orders = [references.row_order(recipe, len(rows[0].y), repeat, job.reference) for repeat in repeats]
        rows = [each.reordered(order) for each, order in zip(rows, orders, strict=True)]
        recipe = references.own_recipe(recipe, job.reference)

    trainer = trainer_of(job)
    with _numerics(job, device) as device_name, recipe.model.imported():
        rows = [preprocess(recipe.data, each, source.reserved) for each in rows]
        work = Work(recipe, job.first, rows, device, job.release, attachment)
        trained = trainer.train(work) if weights is None else Trained(unpack(weights))
        signals = trainer.score(work, trained.weights, job.scoring)
    if job.reference is not None:
        signals = references.in_targets_order(signals, orders)
    environment = _versions() | {"device": device_name}
    if weights is not None:
        return Outcome(pack(signals.flatten()), None, None, environment)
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
