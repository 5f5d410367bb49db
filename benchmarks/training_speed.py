"""Training on one CPU thread against its peers, with the same network, batches and attack steps. In CPU seconds."""

import os
import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import torch
import torchattacks
from plain import EPSILON, STEPS, Attack, Epoch, Pictures, epoch_of, network_and_optimiser, problem
from rounds import medians
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from leakgrid.cluster.precision import cpu_has_bf16
from leakgrid.processes.loopback import KEEP_MEMORY
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Batches, Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of
from leakgrid_workers.settings.models import Network, Resnet18, SmallCnn, SmallResnet
from leakgrid_workers.settings.recipe import Recipe

_SIDE, _PRODUCTS = 2048, 2


def ours(recipe: Recipe, rows: Rows) -> Epoch:
    return partial(
        next,
        Training(initial_model(Work(family_of(recipe), recipe, 0, [rows])), Resident(rows, "cpu"), recipe, 0).epochs(),
    )


def our_batches(recipe: Recipe, rows: Rows) -> Epoch:
    return partial(list, Batches(nn.Identity(), Resident(rows, "cpu"), recipe, 0))


def compiled(recipe: Recipe, rows: Rows) -> Epoch:
    """Compiling is not timed."""
    model = initial_model(Work(family_of(recipe), recipe, 0, [rows]))
    training = Training(model, Resident(rows, "cpu"), recipe, 0)
    model.compile()
    next(epochs := training.epochs())
    return partial(next, epochs)


def usual(recipe: Recipe, rows: Rows, is_tuned: bool = False) -> Epoch:
    def attack_on(model: nn.Module) -> Attack:
        if recipe.method.name == "pgd":
            return torchattacks.PGD(model, EPSILON, EPSILON / 4, STEPS)
        step = torchattacks.FGSM(model, EPSILON)
        return lambda x, y: step((x + torch.empty_like(x).uniform_(-2 * EPSILON, 2 * EPSILON)).clamp_(0, 1), y)

    return epoch_of(recipe, rows, attack_on, is_tuned=is_tuned)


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


def gemm(dtype: torch.dtype) -> Epoch:
    square, product = torch.rand(2, _SIDE, _SIDE, dtype=dtype)
    return lambda: [torch.mm(square, square, out=product) for _ in range(_PRODUCTS)]


def numpy_sgemm() -> Epoch:
    square, product = torch.rand(2, _SIDE, _SIDE).numpy()
    return lambda: [np.matmul(square, square, out=product) for _ in range(_PRODUCTS)]


def timed(work: Epoch) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def compare(model: Network, method: str, batch: int, steps: int, rounds: int) -> None:
    recipe, rows = problem(model, method, batch, batch * steps)
    forms, peers = {"fp32": ours(recipe, rows)}, {"DataLoader": usual(recipe, rows)}
    others = {"torch's sgemm": gemm(torch.float32), "NumPy's sgemm": numpy_sgemm()}
    if cpu_has_bf16():
        mixed = problem(model, method, batch, batch * steps, "bf16")
        forms["bf16"], peers["tuned DataLoader"] = ours(*mixed), usual(recipe, rows, is_tuned=True)
        others["bf16 products"] = gemm(torch.bfloat16)
        if isinstance(model, SmallResnet) and method == "standard":
            forms["bf16, compiled"] = compiled(*mixed)
    if isinstance(model, Resnet18):
        peers["ART"] = art(recipe, rows)
    if method == "standard":
        others |= {"our batches alone": our_batches(recipe, rows), "DataLoader's alone": usual_batches(recipe, rows)}
    print(f"{model.kind}, {method}: seconds for {steps} steps of {batch} images")
    found = medians({name: partial(timed, work) for name, work in (forms | peers | others).items()}, rounds)

    with FlopCounterMode(display=False) as counter:
        network_and_optimiser(recipe)[0].eval()(torch.zeros(1, 3, 32, 32))
    # A training step costs three forward passes, and each step of the attack two.
    flops = rows.n * (3 + 2 * (recipe.adversary.steps if recipe.adversary else 0)) * counter.get_total_flops()
    for form in forms:
        products = min(found["torch's sgemm"], found["NumPy's sgemm"]) if form == "fp32" else found["bf16 products"]
        rate, peak = flops / found[form], _PRODUCTS * 2 * _SIDE**3 / products
        ratios = ", ".join(f"{found[name] / found[form]:.2f} times {name}" for name in peers)
        print(f"  {form}: {rows.n / found[form]:.4g} images a second, {ratios}")
        print(f"    {rate / 1e9:.1f} GFLOP/s, {rate / peak:.0%} of the {peak / 1e9:.1f} of a matrix product")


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
    compare(SmallResnet(), "n_fgsm", batch=128, steps=3, rounds=11)
    compare(SmallResnet(), "standard", batch=128, steps=3, rounds=11)
    compare(SmallCnn(), "standard", batch=50, steps=20, rounds=11)
    compare(SmallCnn(), "pgd", batch=50, steps=4, rounds=11)
    compare(Resnet18(), "pgd", batch=32, steps=1, rounds=5)
    profile(SmallResnet(), "n_fgsm", batch=128, steps=10)


if __name__ == "__main__":
    main()
