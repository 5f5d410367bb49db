"""What each further digits mlp costs, trained and attacked: in a sweep on one worker, and in a hand-stacked loop.

The sweep's figure is the wall time that more repeats add to `leakgrid run`, so it leaves out only start-up. A sweep
also finds its targets' FIL and runs the membership attacks. The loop doesn't, so that work is timed apart.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from no_leak import made_up_repeats
from rounds import medians
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from leakgrid.spec.audit import AuditConfig
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.data.images import Digits
from leakgrid_workers.fisher.softmax import head_eta, softmax_eta
from leakgrid_workers.settings.models import Mlp
from leakgrid_workers.settings.train import TrainConfig

EPSILON, EPOCHS, BATCH, ATTACK_STEPS, REFERENCES = 0.1, 50, 50, 20, 8
MODELS_AT = {100: (4, 68), 400: (4, 28)}
"""For each n, the two numbers of repeats whose difference is timed."""


def sweep_seconds(n: int, method: str, repeats: int) -> float:
    spec = {
        "name": "cost",
        "data": "digits",
        "model": "mlp",
        "grid": {"n": n, "epsilon": EPSILON, "method": method},
        "repeats": repeats,
        "audit": {"references": REFERENCES},
        "resources": {"workers": 1},
    }
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "spec.json").write_text(json.dumps(spec))
        started = time.perf_counter()
        command = [sys.executable, "-m", "leakgrid", "run", "spec.json", "--home", "home"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started


def in_a_sweep(n: int, method: str) -> float:
    few, many = MODELS_AT[n]
    added = sweep_seconds(n, method, many) - sweep_seconds(n, method, few)
    return 1000 * added / ((many - few) * (1 + REFERENCES))


def logits_of(weights: list[Tensor], x: Tensor) -> Tensor:
    hidden = torch.baddbmm(weights[1], (x - 0.3) / 0.4, weights[0]).relu_()
    return torch.baddbmm(weights[3], hidden, weights[2])


def margins_of(weights: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    logits, label = logits_of(weights, x), y[..., None]
    return logits.gather(2, label)[..., 0] - logits.scatter(2, label, -torch.inf).logsumexp(2)


def attacked(weights: list[Tensor], x: Tensor, y: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Return the last point of FGSM or of PGD, and the lowest margin before it."""
    low, high = (x - EPSILON).clamp_(min=0), (x + EPSILON).clamp_(max=1)
    if steps > 1:
        x = (x + EPSILON * (2 * torch.rand_like(x) - 1)).clamp_(low, high)
    frozen, lowest = [each.detach() for each in weights], torch.full(y.shape, torch.inf)
    for _ in range(steps):
        margins = margins_of(frozen, x := x.detach().requires_grad_(), y)
        (gradient,) = torch.autograd.grad(margins.sum(), x)
        lowest = torch.minimum(lowest, margins.detach())
        x = x.detach().sub(gradient.sign_(), alpha=EPSILON * min(1, 2.5 / steps)).clamp_(low, high)
    return x, lowest


def hand_stack(images: Tensor, labels: Tensor, n: int, method: str, models: int) -> Tensor:
    """Train the models, and return each one's clean and adversarial margins on its members and non-members."""
    rows = torch.stack([torch.randperm(len(labels))[: 2 * n] for _ in range(models)])
    shapes = [(64, 64), (1, 64), (64, 10), (1, 10)]
    weights = [torch.empty(models, *shape).uniform_(-1 / 8, 1 / 8).requires_grad_() for shape in shapes]
    optimiser = torch.optim.SGD(weights, 0.05, momentum=0.9, weight_decay=5e-4, fused=True)
    count = math.ceil(n / BATCH)
    for epoch in range(EPOCHS):
        shuffled = rows[:, :n].gather(1, torch.rand(models, n).argsort(1))
        for step, batch in enumerate(shuffled.tensor_split(count, dim=1), epoch * count):
            x, y = images[batch], labels[batch]
            if method == "fgsm":
                x = attacked(weights, x, y, steps=1)[0]
            optimiser.param_groups[0]["lr"] = 0.025 * (1 + math.cos(math.pi * step / (EPOCHS * count)))
            optimiser.zero_grad()
            (functional.cross_entropy(logits_of(weights, x).flatten(0, 1), y.flatten()) * models).backward()
            optimiser.step()
    found = []
    for part in rows.split(200, dim=1):  # larger parts fall out of the cache
        x, y = images[part], labels[part]
        end, lowest = attacked(weights, x, y, ATTACK_STEPS)
        with torch.no_grad():
            found.append(torch.stack([margins_of(weights, x, y), lowest.minimum(margins_of(weights, end, y))]))
    return torch.cat(found, dim=2)


def fil_and_audit(n: int) -> float:
    """Return the milliseconds for each model that leakgrid's own FIL and audit take, with nothing around them."""
    digits, rng = load_digits(), np.random.default_rng(0)
    features = np.maximum((digits.data[:n] / 16 - 0.3) @ rng.normal(0, 0.4, (64, 64)), 0)
    targets, *references = made_up_repeats(rng, n, REFERENCES, repeats=12, cells=1)[0]
    attacks = AuditConfig(references=REFERENCES).for_model(Mlp(), Digits(), TrainConfig()).attacks
    with threadpool_limits(1):
        started = time.perf_counter()
        for _ in range(len(targets)):
            head_eta(features, digits.target[:n], 10, 1e-3, softmax_eta)
        audit(targets, len(targets), attacks, references=references)
        return 1000 * (time.perf_counter() - started) / (len(targets) * (1 + REFERENCES))


def hand_milliseconds(n: int, method: str, models: int, stacks: int) -> float:
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    started = time.perf_counter()
    for _ in range(stacks):
        clean = hand_stack(images, labels, n, method, models)[0]
    assert (clean[:, :n] > 0).float().mean() > 0.95, "The loop has not learnt its rows."
    return 1000 * (time.perf_counter() - started) / (models * stacks)


@cache
def best_size(n: int, method: str) -> int:
    return min((9, 18, 36, 72), key=lambda models: hand_milliseconds(n, method, models, 72 // models))


def by_hand(n: int, method: str) -> float:
    """Return the milliseconds for each model, at the loop's best size of stack."""
    return hand_milliseconds(n, method, best_size(n, method), 28_800 // (n * best_size(n, method)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for n, method in ((100, "standard"), (100, "fgsm"), (400, "fgsm")):
        print(f"n = {n}, {method}: milliseconds for each further model")
        ways = {way.__name__: partial(way, n, method) for way in (in_a_sweep, by_hand)}
        ours, loop, rest = medians(ways | {"fil_and_audit": partial(fil_and_audit, n)}, rounds=3).values()
        print(
            f"  {ours / (loop + rest):.2f} times the same work, and {ours / loop:.2f} times the loop alone", flush=True
        )
