"""A step of DP-SGD against a plain step and against each of Opacus's modes, and what its FIL adds. In CPU time."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from opacus import PrivacyEngine
from rounds import medians
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from leakgrid.processes.loopback import KEEP_MEMORY
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.images import Cifar10, Digits, Mnist
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of, resolve
from leakgrid_workers.networks.built_in import build
from leakgrid_workers.settings.methods import train_config
from leakgrid_workers.settings.models import BuiltIn, Mlp, SmallCnn

N, BATCH = 800, 50
MODES = ("hooks", "functorch", "ew", "ghost")


def ours(data: DataConfig, model: BuiltIn, rows: Rows, method: str, **train: int) -> Callable[[], object]:
    settings = train_config({"epochs": 1000, "batch_size": BATCH, "noise_multiplier": 5, "lr": 1e-3, **train})
    recipe = resolve(data, model, settings, seed=0, n=N, epsilon=0, method=method)
    return partial(
        next,
        Training(initial_model(Work(family_of(recipe), recipe, 0, [rows])), Resident(rows, "cpu"), recipe, 0).epochs(),
    )


def opacus(data: DataConfig, model: BuiltIn, rows: Rows, mode: str) -> Callable[[], object]:
    """Its batches are ready-made, so that it doesn't pay for a DataLoader."""
    x, y = torch.tensor(rows.stored[:N] / rows.peak).float().contiguous(), torch.tensor(rows.y[:N]).long()
    module, loss = build(model, data, keeps_rows_apart=True), nn.CrossEntropyLoss()
    module, optimiser, *rest = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 1e-3, momentum=0.9, weight_decay=5e-4),
        criterion=loss,
        data_loader=DataLoader(TensorDataset(x, y), batch_size=BATCH),
        noise_multiplier=5,
        max_grad_norm=1,
        grad_sample_mode=mode,
    )
    criterion, batches = rest[0] if mode == "ghost" else loss, list(zip(x.split(BATCH), y.split(BATCH), strict=True))

    def epoch() -> None:
        for inputs, labels in batches:
            optimiser.zero_grad(set_to_none=True)
            criterion(module(inputs), labels).backward()
            optimiser.step()

    return epoch


def milliseconds(epoch: Callable[[], object]) -> float:
    started = time.process_time()
    epoch()
    return (time.process_time() - started) * 1000 * BATCH / N


def compare(data: DataConfig, model: BuiltIn) -> None:
    print(f"{model.kind} on {data.kind}: milliseconds a step of {BATCH} rows", flush=True)
    rows = open_source(data, [Path(os.environ["LEAKGRID_DATA_DIR"])]).draw(0, N, 0)
    epochs = {
        "plain": ours(data, model, rows, "standard"),
        "DP-SGD": ours(data, model, rows, "dp_sgd", fil_coordinates=0),
        "with FIL": ours(data, model, rows, "dp_sgd"),
        **{f"Opacus, {mode}": opacus(data, model, rows, mode) for mode in MODES},
    }
    found = medians({name: partial(milliseconds, epoch) for name, epoch in epochs.items()}, rounds=11)
    peer = min((name for name in found if name.startswith("Opacus")), key=found.__getitem__)
    print(
        f"  {found['DP-SGD'] / found['plain']:.2f} plain steps, and {found[peer] / found['DP-SGD']:.2f} times as fast "
        f"as {peer}. With FIL it takes {found['with FIL'] / found['DP-SGD']:.1f} times as long."
    )


def main() -> None:
    """Workers run with these allocator settings. Opacus gets them too, since one process runs all."""
    if not KEEP_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_MEMORY)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    for data, model in ((Digits(), Mlp), (Mnist(), Mlp), (Mnist(), SmallCnn), (Cifar10(), SmallCnn)):
        compare(data, model(activation="gelu"))


if __name__ == "__main__":
    main()
