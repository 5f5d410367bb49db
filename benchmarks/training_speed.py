"""Training on one CPU thread against its peers, with the same network, batches and attack steps. In CPU seconds."""

import os
import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import torch
import torchattacks
from plain import EPSILON, STEPS, Epoch, Pictures, epoch_of, network_and_optimiser, problem
from rounds import medians
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from leakgrid.processes.loopback import KEEP_MEMORY
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Batches, Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of
from leakgrid_workers.settings.models import Network, Resnet18, SmallCnn
from leakgrid_workers.settings.recipe import Recipe

_SIDE, _PRODUCTS = 2048, 2


def ours(recipe: Recipe, rows: Rows) -> Epoch:
    return partial(
        next,
        Training(initial_model(Work(family_of(recipe), recipe, 0, [rows])), Resident(rows, "cpu"), recipe, 0).epochs(),
    )


def our_batches(recipe: Recipe, rows: Rows) -> Epoch:
    return partial(list, Batches(nn.Identity(), Resident(rows, "cpu"), recipe, 0))


def usual(recipe: Recipe, rows: Rows) -> Epoch:
    return epoch_of(recipe, rows, lambda model: torchattacks.PGD(model, EPSILON, EPSILON / 4, STEPS))


def usual_batches(recipe: Recipe, rows: Rows) -> Epoch:
    assert recipe.descent is not None
    return partial(list, DataLoader(Pictures(rows), recipe.descent.batch_size, shuffle=True))


def art(recipe: Recipe, rows: Rows) -> Epoch:
    """It does no augmentation, which is in its favour."""
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    assert recipe.descent is not None
    model, optimiser = network_and_optimiser(recipe)
    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), (3, 32, 32), 10, optimiser, clip_values=(0, 1), device_type="cpu"
    )
    trainer = AdversarialTrainerMadryPGD(classifier, 1, recipe.descent.batch_size, EPSILON, EPSILON / 4, STEPS)
    return partial(trainer.fit, rows.stored.astype(np.float32) / 255, np.eye(10, dtype=np.float32)[rows.y])


def sgemm(recipe: Recipe, rows: Rows) -> Epoch:
    square, product = torch.rand(2, _SIDE, _SIDE)
    return lambda: [torch.mm(square, square, out=product) for _ in range(_PRODUCTS)]


def numpy_sgemm(recipe: Recipe, rows: Rows) -> Epoch:
    square, product = torch.rand(2, _SIDE, _SIDE).numpy()
    return lambda: [np.matmul(square, square, out=product) for _ in range(_PRODUCTS)]


def timed(work: Epoch) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def compare(model: Network, method: str, batch: int, steps: int, rounds: int) -> None:
    recipe, rows = problem(model, method, batch, batch * steps)
    peers = {"DataLoader": usual} | ({"ART": art} if isinstance(model, Resnet18) else {})
    makers = {"leakgrid": ours, **peers, "torch's sgemm": sgemm, "NumPy's sgemm": numpy_sgemm}
    if method == "standard":
        makers |= {"our batches alone": our_batches, "DataLoader's batches alone": usual_batches}
    print(f"{model.kind}, {method}: seconds for {steps} steps of {batch} images")
    found = medians({name: partial(timed, maker(recipe, rows)) for name, maker in makers.items()}, rounds)

    ratios = [f"{found[name] / found['leakgrid']:.2f} times {name}" for name in peers]
    print(f"  {rows.n / found['leakgrid']:.4g} images a second: {', '.join(ratios)}")
    with FlopCounterMode(display=False) as counter:
        network_and_optimiser(recipe)[0].eval()(torch.zeros(1, 3, 32, 32))
    # A training step costs three forward passes, and each step of the attack two.
    rate = rows.n * (3 + 2 * STEPS * (method == "pgd")) * counter.get_total_flops() / found["leakgrid"]
    peak = _PRODUCTS * 2 * _SIDE**3 / min(found["torch's sgemm"], found["NumPy's sgemm"])
    print(f"  {rate / 1e9:.1f} GFLOP/s, {rate / peak:.0%} of sgemm's {peak / 1e9:.1f}")


def profile(model: Network, method: str, batch: int, steps: int) -> None:
    epoch = ours(*problem(model, method, batch, batch * steps))
    epoch()
    torch.ones(2**27)  # grows the heap now, or the profiler's own records would add page faults to the operators
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        epoch()
    times = Counter({each.key: each.self_cpu_time_total for each in profiler.key_averages()})
    print(f"{model.kind}, {method}: shares of the time in torch's operators")
    for name, taken in times.most_common(8):
        print(f"  {taken / times.total():.0%} {name}")


def main() -> None:
    """Workers run with these allocator settings. The peers get them too, since one process runs all."""
    if not KEEP_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_MEMORY | {"TQDM_DISABLE": "1"})
    torch.set_num_threads(1)
    threadpool_limits(1)
    compare(SmallCnn(), "standard", batch=50, steps=20, rounds=21)
    compare(SmallCnn(), "pgd", batch=50, steps=4, rounds=21)
    compare(Resnet18(), "pgd", batch=32, steps=1, rounds=5)
    profile(SmallCnn(), "standard", batch=50, steps=100)


if __name__ == "__main__":
    main()
