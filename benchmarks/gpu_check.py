"""Checks a GPU's results against the CPU's, then times a PGD-10 epoch against plain fp32 PyTorch.

It needs the workers package, and neither Ray nor MLflow. It ends within 8 minutes, and exits with 1 if a check fails.
"""

import argparse
import gc
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from leakgrid_workers.signals import Scoring

os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"  # as workers have it. torch reads it on import

import numpy as np
import torch
from plain import EPSILON, STEPS, Epoch, epoch_of, problem
from rounds import medians
from torch import Tensor, nn

from leakgrid_workers.base.arrays import pack, unpack
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of, resolve
from leakgrid_workers.jobs.job import Job, cuda_problem, execute, executing, train_together
from leakgrid_workers.settings.methods import train_config
from leakgrid_workers.settings.models import Logistic, Mlp, ModelConfig, Network, Resnet18, SmallCnn
from leakgrid_workers.settings.recipe import Recipe

DIGITS = open_source(Digits(), [])
Check = tuple[str, float, float]
"""What is compared, the difference, and the most that it may be."""


def job_of(model: ModelConfig, method: str, n: int, data: Digits | None = None, canaries: int = 0, **train: Any) -> Job:
    settings = train_config(train)
    recipe = resolve(data or Digits(), model, settings, seed=0, n=n, epsilon=0.1, method=method, canaries=canaries)
    wanted = Scoring(epsilon=0.1, norm=settings.ball, pgd_steps=20, head_l2=1e-3, attack_members=False)
    return Job(recipe, family_of(recipe).scoring(recipe, wanted), 0)


def same_weights(job: Job, device: str) -> Iterator[Check]:
    """Only rounding may differ, except that it can turn a step of the attack."""
    source = open_source(job.recipe.data, [])
    on_card = execute(job, source, device)
    expected, found = unpack(execute(job, source, "cpu", on_card.weights).signals), unpack(on_card.signals)
    for name, most in {"members.logits": 1e-4, "members.fil": 1e-3, "others.adversarial_margin": 0.02}.items():
        error = float(np.linalg.norm(found[name] - expected[name]) / np.linalg.norm(expected[name]))
        yield f"{name} from the same weights, relative", error, most


def same_recipe(device: str, repeats: int) -> Iterator[Check]:
    """Rounding sends training another way, so means are compared. Without its adversary, robustness falls by 0.2."""

    def means(where: str, precision: str) -> dict[str, float]:
        job = job_of(SmallCnn(), "pgd", 301, epochs=10, pgd_steps=5, audit_epochs=[2], precision=precision)
        runs = [unpack(execute(replace(job, first=first), DIGITS, where).signals) for first in range(repeats)]
        names = ("members.loss", "others.correct", "others.robust_correct")
        return {name: float(np.mean([run[name] for run in runs])) for name in names}

    expected = means("cpu", "fp32")
    for precision in ("fp32", "bf16"):
        for name, value in means(device, precision).items():
            yield f"small_cnn, trained in {precision}: mean of {name}", abs(value - expected[name]), 0.04


def private(device: str) -> Iterator[Check]:
    """A card draws other noise, so one step is compared at next to none. Its FIL is taken before the step."""
    job = job_of(SmallCnn(activation="gelu"), "dp_sgd", 20, noise_multiplier=0.01, epochs=1, fil_coordinates=4)
    expected, found = (unpack(execute(job, DIGITS, where).signals) for where in ("cpu", device))
    for name, most in {"members.logits": 0.01, "members.dfil": 1e-3}.items():
        error = float(np.linalg.norm(found[name] - expected[name]) / np.linalg.norm(expected[name]))
        yield f"small_cnn, after a step of DP-SGD: {name}, relative", error, most


def resumed(device: str) -> Iterator[Check]:
    """DP-SGD with canaries. Had its noise not been restored, it would end far away."""
    job = job_of(Mlp(activation="tanh"), "dp_sgd", 60, canaries=10, noise_multiplier=2, epochs=2)
    (update,) = executing(job, DIGITS, device, checkpointing=Checkpointing(0))
    again = finish(executing(job, DIGITS, device, checkpointing=Checkpointing(latest=update.checkpoint)))
    expected, found = (unpack(each.signals)["canaries.margin"] for each in (execute(job, DIGITS, device), again))
    yield "the canaries' margins, relative", float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), 1e-3


def stacked(device: str) -> Check:
    jobs = [replace(job_of(Mlp(), "pgd", 101, epochs=5), first=first) for first in range(3)]
    if not (together := train_together(jobs, DIGITS, device)):
        return "mlp: not stacked on this device, so models that a stack changes", 0, 0
    alone = [execute(job, DIGITS, device).weights for job in jobs]
    changed = sum(pack(each.weights, compress=False) != weights for each, weights in zip(together, alone, strict=True))
    return "mlp: models that a stack changes", changed, 0


def training_of(recipe: Recipe, rows: Rows, device: str) -> Training:
    return Training(
        initial_model(Work(family_of(recipe), recipe, 0, [rows], device)), Resident(rows, device), recipe, 0
    )


def waits(model: Network, device: str) -> Iterator[Check]:
    training = training_of(*problem(model, "pgd", 16, 47, "bf16"), device)
    epoch = partial(next, training.epochs())
    epoch()  # the first records its graphs
    trouble = training.batches.graph_problem
    yield f"{model.kind}: CUDA graphs that are not used {trouble}".strip(), bool(trouble), 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        epoch()
        torch.cuda.set_sync_debug_mode("default")
    count = sum("called a synchronizing CUDA operation" in str(each.message) for each in caught)
    yield f"{model.kind}: times that the host waits in an epoch", count, 0


def checks(model: Network, device: str, repeats: int) -> dict[str, Callable[[], Iterable[Check]]]:
    """Return each check by its name, the quickest first."""
    two = Digits(classes=(3, 8))
    short: dict[str, Any] = {"epochs": 3, "lr": 0.01}
    jobs: dict[str, Job] = {
        "exact FIL": job_of(Logistic(), "standard", 100),
        **{each.kind: job_of(each, "fgsm", 100, **short) for each in (Logistic(), Mlp(), SmallCnn())},
        "two classes": job_of(Mlp(), "fgsm", 100, two, **short),
        "TRADES in ℓ2": job_of(SmallCnn(activation="tanh"), "trades", 100, norm="l2", pgd_steps=2, **short),
        "AdamW and dropout": job_of(Mlp(dropout=0.2), "pgd", 100, optimiser="adamw", label_smoothing=0.1, **short),
    }
    found: dict[str, Callable[[], Iterable[Check]]] = {
        name: partial(same_weights, job, device) for name, job in jobs.items()
    }
    found |= {
        "DP-SGD": partial(private, device),
        "resuming": partial(resumed, device),
        "stacks": lambda: [stacked(device)],
    }
    if device.startswith("cuda"):
        found["waiting"] = partial(waits, model, device)
    found["training"] = partial(same_recipe, device, repeats)
    return found | {model.kind: partial(same_weights, job_of(model, "fgsm", 100, **short), device)}


def passes(name: str, check: Callable[[], Iterable[Check]]) -> bool:
    """Print the check's lines. An error fails this check alone."""
    is_sound = True
    try:
        for what, found, most in check():
            is_sound &= found <= most
            print(f"{'ok    ' if found <= most else 'FAILED'} {name}: {what}: {found:.2g}, of at most {most:g}")
    except Exception as error:
        traceback.print_exc()
        print(f"FAILED {name}: {type(error).__name__}: {str(error)[:300]}")
        return False
    return is_sound


def out_of_time(*_: object) -> None:
    print("FAILED: out of time. The checks above stand.")
    os._exit(1)


def plain_pgd(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    model.eval()
    moved = (x + torch.empty_like(x).uniform_(-EPSILON, EPSILON)).clamp(0, 1)
    for _ in range(STEPS):
        (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(moved.requires_grad_()), y), moved)
        moved = (x + (moved.detach() + EPSILON / 4 * gradient.sign() - x).clamp(-EPSILON, EPSILON)).clamp(0, 1)
    model.train()
    return moved


def race(model: Network, device: str, images: int, rounds: int) -> None:
    is_cuda = device.startswith("cuda")

    def timed(epoch: Epoch, allows_tf32: bool) -> float:
        torch.backends.cudnn.allow_tf32 = allows_tf32
        started = time.perf_counter()
        epoch()
        if is_cuda:
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    recipe, rows = problem(model, "pgd", 128, images, "bf16")
    loading = {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if is_cuda else {}
    plain = epoch_of(recipe, rows, lambda network: partial(plain_pgd, network), device, loading=loading)
    ours = partial(next, training_of(recipe, rows, device).epochs())
    # The peer keeps torch's default, which lets convolutions round to TF32.
    cases = {"leakgrid": partial(timed, ours, False), "plain": partial(timed, plain, True)}
    name = torch.cuda.get_device_name(device) if is_cuda else "the CPU"
    print(f"{model.kind}, PGD-10: seconds for an epoch of {images:,} images on {name}, torch {torch.__version__}")
    print(f"  first epochs, not counted: {', '.join(f'{case():.3g}' for case in cases.values())}")
    found = medians(cases, rounds)
    print(f"  {found['plain'] / found['leakgrid']:.2f} times as fast, in bf16 against fp32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu:0 rehearses the script without a GPU")
    parser.add_argument("--model", default="resnet18", choices=["resnet18", "small_cnn"])
    parser.add_argument("--images", type=int, default=5_000)
    parser.add_argument("--seconds", type=int, default=460, help="after which it stops, with what it has found")
    parser.add_argument("--rounds", type=int, default=3, help="of the timing, and repeats of the training check")
    given = parser.parse_args()
    if given.device.startswith("cuda") and (problem := cuda_problem()):
        print(f"The GPU path is neither checked nor timed. {problem}.")
        return
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    timer = threading.Timer(given.seconds, out_of_time)
    timer.daemon = True  # a signal couldn't end a hung kernel
    timer.start()
    model = Resnet18() if given.model == "resnet18" else SmallCnn()
    results = [passes(name, check) for name, check in checks(model, given.device, given.rounds).items()]
    gc.collect()  # or the DataLoader's forks might free the checks' graphs

    def timing() -> list[Check]:
        race(model, given.device, given.images, given.rounds)
        return []

    sys.exit(not all([*results, passes("timing", timing)]))


if __name__ == "__main__":
    main()
