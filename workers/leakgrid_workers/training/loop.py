"""Minibatch SGD on a classifier."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid_workers.arrays import Arrays
from leakgrid_workers.errors import NumericalError
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.seeding import Stream
from leakgrid_workers.signals import HISTORY, predictions
from leakgrid_workers.training.adversary import Attacker, log_odds
from leakgrid_workers.training.augment import augment
from leakgrid_workers.training.resident import Resident

CURVE_ROWS = 500


def training_attacker(recipe: Recipe, repeat: int) -> Attacker | None:
    if recipe.adversary is None:
        return None
    rng = recipe.generator(Stream.TRAINING_ADVERSARY, repeat)
    return Attacker(recipe.adversary, recipe.epsilon, recipe.data.is_pixels, rng, recipe.data.movable())


def fit(model: nn.Module, data: Resident, recipe: Recipe, repeat: int) -> Arrays:
    """Train in place. Returns the training curves, and under `HISTORY` the `predictions` at each audit epoch."""
    descent = recipe.descent
    assert descent is not None
    recorded, audited = set(descent.curve_epochs()), set(descent.audit_epochs or ())
    curves: dict[str, list[Any]] = defaultdict(list)
    for epoch, running_loss in enumerate(epochs(model, data, recipe, repeat), start=1):
        if epoch not in recorded and epoch not in audited:
            continue  # reading the loss would make the host wait for a GPU
        if not math.isfinite(running_loss):
            raise NumericalError(f"Training diverged: the loss is {running_loss} in epoch {epoch}. Lower train.lr.")
        if epoch == descent.epochs:
            _settle_batch_norm(model, data, recipe, repeat)
        if epoch in recorded:
            for name, value in {
                "epoch": float(epoch),
                "running_loss": float(running_loss),
                **_losses(model, data),
            }.items():
                curves[name].append(value)
        if epoch in audited:
            # A copy is settled, so that auditing leaves the training as it would have been.
            snapshot = copy.deepcopy(model)
            if epoch < descent.epochs:
                _settle_batch_norm(snapshot, data, recipe, repeat)
            for name, values in predictions(data.logits(snapshot), data.y.cpu().numpy()).items():
                curves[HISTORY + name].append(values)
    return {name: np.array(values) for name, values in curves.items()}


def _losses(model: nn.Module, data: Resident) -> dict[str, float]:
    count, losses = min(data.n, CURVE_ROWS), {}
    for side, first in (("train", 0), ("test", data.n)):
        margins = data.map(model, lambda x, y: log_odds(model(x), y), slice(first, first + count))
        losses[f"{side}_loss"] = np.logaddexp(0, -margins.astype(np.float64)).mean()
    return losses


def epochs(model: nn.Module, data: Resident, recipe: Recipe, repeat: int) -> Iterator[Tensor]:
    """Train one epoch per item. Yields the mean loss on the batches as they were trained on."""
    descent = recipe.descent
    assert descent is not None
    batches = _Batches(data, recipe, repeat)
    optimiser = torch.optim.SGD(
        model.parameters(), descent.lr, momentum=descent.momentum, weight_decay=descent.weight_decay
    )
    model.train()
    for rates in descent.rates(batches.count).reshape(descent.epochs, batches.count):
        total = torch.zeros((), device=data.y.device)
        for rate, (x, y) in zip(rates, batches.against(model), strict=True):
            loss = functional.cross_entropy(model(x), y)
            optimiser.param_groups[0]["lr"] = float(rate)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach() * len(y)
        yield total / data.n


def _settle_batch_norm(model: nn.Module, data: Resident, recipe: Recipe, repeat: int) -> None:
    """Measure BatchNorm's statistics afresh, at the final weights, on the kind of batches trained on.

    Running averages lag, and small n means few steps, so they would bias every result by an amount that depends on n.
    """
    # A layer that its model keeps in eval mode is frozen, and keeps its statistics.
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training}
    if not momenta:
        return
    batches = _Batches(data, recipe, repeat).against(copy.deepcopy(model))
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    # Forked, or an audit would change what dropout draws next.
    with torch.no_grad(), torch.random.fork_rng([data.y.device] if data.y.is_cuda else []):
        for x, _ in batches:
            model(x)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


class _Batches:
    def __init__(self, data: Resident, recipe: Recipe, repeat: int) -> None:
        assert recipe.descent is not None
        self._data, self._augment = data, recipe.descent.augment
        self._mirror = recipe.data.mirrored
        self._attacker = training_attacker(recipe, repeat)
        self._rng = recipe.generator(Stream.BATCHES, repeat)
        self.count = math.ceil(data.n / recipe.descent.batch_size)

    def against(self, model: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch, with any adversarial examples crafted on `model` as it is at that batch."""
        data = self._data
        order = torch.from_numpy(self._rng.permutation(data.n)).to(data.y.device)
        # Of nearly equal size: a last batch of a row or two would take a wild step.
        for batch in order.tensor_split(self.count):
            stored, y = data.stored[batch], data.y[batch]
            x = data.inputs(augment(stored, self._rng, self._mirror) if self._augment else stored)
            yield (self._attacker.perturb(model, x, y) if self._attacker else x), y
