"""The unit of work: train some repeats of a recipe, or take their stored weights, and score them.

A job's model is a target, which is audited, or one of its references. A reference is trained like its target, on a
random half of the rows that the target is audited on.
"""

import platform
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata

import numpy as np
from threadpoolctl import ThreadpoolController

from leakgrid_workers.base.arrays import Array, pack, unpack
from leakgrid_workers.base.seeds import Stream, generator
from leakgrid_workers.base.updates import NO_CHECKPOINTS, Checkpointing, Update, finish
from leakgrid_workers.data.people import halved
from leakgrid_workers.data.rows import GaussianSource, Source
from leakgrid_workers.data.transforms import preprocess
from leakgrid_workers.families.family import Family, Trained, Work
from leakgrid_workers.families.registry import family_of
from leakgrid_workers.jobs.canaries import coins, curves_without, planted, set_apart
from leakgrid_workers.outputs.modules import use_full_precision
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.settings.train import NO_NOISE, Release
from leakgrid_workers.signals import AUGMENTED, Scoring, Signals


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    scoring: Scoring | None
    """None if only predictions are needed: of `linear_loss`'s batch of shadows, and of references not attacked."""
    first: int
    count: int = 1
    reference: int | None = None
    """Which of each repeat's reference models this is, if it is one."""
    release: Release = NO_NOISE

    @property
    def role(self) -> str:
        if self.reference is not None:
            return f"reference{self.reference}"
        return "target" if self.scoring else "shadow"

    @property
    def family(self) -> Family:
        return family_of(self.recipe)

    def seconds(self, trains: bool) -> float:
        """Estimate its CPU time, with its training or for the scoring alone."""
        return self.family.seconds(self.recipe, self.scoring, self.count, trains)

    @property
    def training_seconds(self) -> float:
        return self.seconds(trains=True) - self.seconds(trains=False)


@dataclass(frozen=True)
class Outcome:
    signals: bytes
    weights: bytes | None
    curves: bytes | None
    """Like `weights`, None if the job was handed its weights."""
    environment: dict[str, str]
    scoring_seconds: float = field(default=0.0, compare=False)


def execute(
    job: Job, source: Source, device: str = "cpu", weights: bytes | None = None, attachment: bytes = b""
) -> Outcome:
    return finish(executing(job, source, device, weights, attachment))


def executing(
    job: Job,
    source: Source,
    device: str = "cpu",
    weights: bytes | None = None,
    attachment: bytes = b"",
    checkpointing: Checkpointing = NO_CHECKPOINTS,
    trained: Trained | None = None,
) -> Generator[Update, None, Outcome]:
    """Train the job's models and score them. Stored `weights`, or a model `trained` in a stack, save that work."""
    with _numerics(job, device) as device_name:
        if trained and trained.signals:
            signals, seconds = trained.signals, 0.0
        else:
            work, orders = work_of(job, source, device)
            work = replace(work, attachment=attachment, checkpointing=checkpointing)
            if weights is not None:
                trained = Trained(unpack(weights))
            elif trained is None:
                training = job.family.train(work)
                trained = training if isinstance(training, Trained) else (yield from training)
            started = time.perf_counter()
            signals = job.family.score(work, trained.weights, job.scoring)
            if job.recipe.canaries:
                signals = set_apart(signals, work.rows[0], coins(job.recipe, job.first, job.reference))
                trained = replace(trained, curves=curves_without(trained.curves, work.rows[0]))
            signals = in_targets_order(signals, orders)
            seconds = time.perf_counter() - started
    environment = _versions() | {"device": device_name}
    if weights is not None:
        return Outcome(pack(signals.flatten()), None, None, environment, seconds)
    stored = pack(trained.weights, compress=job.family.COMPRESSES_WEIGHTS)
    curves = trained.curves if job.reference is None else {}
    return Outcome(pack(signals.flatten()), stored, pack(curves), environment, seconds)


def train_together(jobs: Sequence[Job], source: Source, device: str = "cpu") -> list[Trained] | None:
    """Train and score the jobs as one stacked model. Return None if stacking would change their weights."""
    with _numerics(jobs[0], device):
        works, orders = zip(*(work_of(job, source, device) for job in jobs), strict=True)
        trained = jobs[0].family.train_stack(list(works), [job.scoring for job in jobs])
    return trained and [
        replace(each, signals=each.signals and in_targets_order(each.signals, order))
        for each, order in zip(trained, orders, strict=True)
    ]


def cuda_problem() -> str:
    """Return why torch can't compute on this machine's GPU, and the remedy. Return "" if it can."""
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return f"This torch, {torch.__version__}, is built for CPUs alone. Install a CUDA build of it"
    try:
        torch.ones(2, device="cuda").add(1).cpu()  # a card can be seen, and yet be too old for this build's kernels
    except Exception as error:
        return (
            f"This torch is built for CUDA {torch.version.cuda}, and says: {' '.join(str(error).split())[:200]} "
            "Update the NVIDIA driver, or install a build of torch for the CUDA version that nvidia-smi shows"
        )
    return ""


def has_bf16() -> bool:
    import torch

    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def work_of(job: Job, source: Source, device: str) -> tuple[Work, list[Array]]:
    """Draw the job's rows. For a reference model, also return the order in which it has each target's rows."""
    recipe, repeats, orders = job.recipe, range(job.first, job.first + job.count), []
    if job.role == "shadow":
        assert isinstance(source, GaussianSource)
        source = replace(source, stream=Stream.SHADOW_ROWS)
    rows = [source.draw(recipe.seed, recipe.n, repeat) for repeat in repeats]
    if job.reference is not None:
        orders = [
            row_order(recipe, len(each.y), repeat, job.reference, each.people)
            for repeat, each in zip(repeats, rows, strict=True)
        ]
        rows = [each.reordered(order) for each, order in zip(rows, orders, strict=True)]
        recipe = own_recipe(recipe, job.reference)
    if recipe.canaries:
        rows = [planted(rows[0], job.recipe, source, job.first, coins(job.recipe, job.first, job.reference))]
        recipe = recipe.model_copy(update={"n": rows[0].n})
    rows = [preprocess(recipe.data, each, source.reserved) for each in rows]
    device = device if job.family.USES_TORCH else "cpu"
    return Work(job.family, recipe, job.first, rows, device, job.release, is_target=job.reference is None), orders


@contextmanager
def _numerics(job: Job, device: str) -> Iterator[str]:
    """Fix the thread count, which changes the order of sums and so the weights. Yields the device's name."""
    name = "cpu"
    job.family.trainer()  # its imports may load another BLAS, whose threads must be limited too
    if job.family.USES_TORCH:
        import torch

        torch.set_num_threads(job.recipe.threads)
        use_full_precision()
        if device.startswith("cuda"):
            # cuDNN times its kernels afresh for each shape, and DP-SGD's batches differ in size at every step.
            torch.backends.cudnn.benchmark = not job.recipe.privacy
            name = torch.cuda.get_device_name(device)
    with _thread_pools(job.recipe.trainer).limit(limits=job.recipe.threads):
        yield name


@cache
def _thread_pools(family: str) -> ThreadpoolController:
    """Find the thread pools once for each family, since the search is slow."""
    return ThreadpoolController()


@cache
def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("numpy", "scipy", "torch")}
    return {"python": platform.python_version(), **packages}


def row_order(recipe: Recipe, total: int, repeat: int, reference: int, people: Array | None = None) -> Array:
    """The target's rows, with the n that this reference trains on first. References 2k and 2k + 1 are complementary.

    Members beyond the audited ones are in every reference, which keeps its training set at the target's size.
    """
    n, per_side = recipe.n, total - recipe.n
    audited = np.r_[:per_side, n:total]
    rng = generator(Stream.REFERENCE_ROWS, recipe.seed, n, repeat, reference // 2)
    shuffled = rng.permutation(audited) if people is None else audited[halved(people[audited], rng)]
    return np.r_[per_side:n, np.roll(shuffled, per_side * (reference % 2))]


def own_recipe(recipe: Recipe, reference: int) -> Recipe:
    """With another seed, since an attacker doesn't know the target's initial weights or batches."""
    seed = int(generator(Stream.REFERENCE_SEED, recipe.seed, recipe.n, reference).integers(2**63))
    descent = recipe.descent and recipe.descent.model_copy(update={"audit_epochs": None})
    privacy = recipe.privacy and recipe.privacy.model_copy(update={"fil_coordinates": 0})
    return recipe.model_copy(update={"seed": seed, "descent": descent, "privacy": privacy})


def in_targets_order(signals: Signals, orders: Sequence[Array]) -> Signals:
    """Line up a reference's ids, margins and losses with its target's rows, and add `trained_on`."""
    if not orders:  # it is no reference
        return signals
    n, places = signals.members["loss"].shape[1], np.argsort(np.stack(orders), axis=1)
    rows = {"trained_on": places < n}
    for name in ("example_id", "margin", "loss", "adversarial_margin", "residual", "parts", AUGMENTED):
        if name in signals.members:
            rows[name] = np.hstack([signals.members[name], signals.others[name]])[
                np.arange(len(places))[:, None], places
            ]
    members, others = ({name: rows[name][:, side] for name in rows} for side in (slice(n), slice(n, None)))
    return Signals(members, others, {}, signals.canaries)
