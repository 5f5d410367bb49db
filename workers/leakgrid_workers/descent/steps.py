"""Minibatch descent on a network, an epoch at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.descent.adversary import Attacker, Function, InTurn, Sparring, logits_of
from leakgrid_workers.descent.optimisers import Optimiser
from leakgrid_workers.descent.private import FisherAccount, PrivateGradient
from leakgrid_workers.descent.resident import Resident, augment, select, target_scale
from leakgrid_workers.networks.runtime import upload
from leakgrid_workers.settings.methods import Step
from leakgrid_workers.settings.recipe import Recipe


def row_loss(recipe: Recipe, scale: float = 1.0) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the loss that is trained on. A numeric target's errors are divided by `scale`, so any unit will do."""
    if not recipe.data.labels:
        return lambda outputs, y: ((outputs[:, 0] - y) / scale).square() / 2
    smoothing = recipe.descent.label_smoothing if recipe.descent else None
    return partial(functional.cross_entropy, reduction="none", label_smoothing=smoothing or 0.0)


def training_attacker(recipe: Recipe, rng: np.random.Generator | InTurn) -> Attacker | None:
    """`rng` draws its random starts."""
    if recipe.adversary is None:
        return None
    return Attacker(recipe.adversary, recipe.epsilon, recipe.data.is_pixels, rng, recipe.data.movable())


class Training:
    """One model in training. This and the global generators are all the state that there is between two epochs."""

    def __init__(self, model: nn.Module, data: Resident, recipe: Recipe, repeat: int) -> None:
        assert recipe.descent is not None
        self.model, self._data, self._descent = model.train(), data, recipe.descent
        self.batches, self._method = Batches(model, data, recipe, repeat, replays=True), recipe.method
        self.optimiser = Optimiser(model.parameters(), recipe.descent)
        self._loss = row_loss(recipe, target_scale(data.rows, recipe)[1])
        self.private = PrivateGradient(model, self._losses, data, recipe) if recipe.privacy else None
        is_accounted = recipe.privacy and recipe.privacy.fil_coordinates
        self.account = FisherAccount(model, self._losses, data, recipe, repeat) if is_accounted else None
        self.epochs_done = 0
        self.curves: dict[str, list[Any]] = defaultdict(list)

    @property
    def generators(self) -> list[np.random.Generator]:
        return [*self.batches.generators, *([self.account.rng] if self.account else [])]

    def epochs(self) -> Iterator[Tensor]:
        """Train one of the remaining epochs per item. Yields the mean loss on the batches as they were trained on."""
        schedule = self._descent.rates(self.batches.count).reshape(self._descent.epochs, self.batches.count)
        for rates in schedule[self.epochs_done :]:
            total = torch.zeros((), device=self._data.y.device)
            for rate, (rows, x, y) in zip(rates, self.batches, strict=True):
                if self.account and len(rows):
                    self.account.add(rows, x, y)
                total += (self.private or self._plain_gradient)(x, y)
                self.optimiser.step(float(rate))
            self.epochs_done += 1
            yield total / self._data.n

    def _plain_gradient(self, x: Tensor, y: Tensor) -> Tensor:
        """Set each parameter's `grad`, and return the sum of the losses."""
        losses = self._losses(self.model, x, y)
        self.optimiser.zero_grad()
        losses.mean().backward()
        return losses.detach().sum()

    def _losses(self, model: Function, x: Tensor, y: Tensor) -> Tensor:
        step = Step(partial(logits_of, model, is_mixed=self._descent.is_mixed), self.batches.perturb, self._loss)
        return self._method.losses(step, x, y)


class Batches:
    """A model's batches, an epoch for each pass over this, and the adversary that perturbs them."""

    def __init__(self, model: nn.Module, data: Resident, recipe: Recipe, repeat: int, replays: bool = False) -> None:
        assert recipe.descent is not None
        self._data, self._augment = data, recipe.descent.augment
        self._mirror = recipe.data.mirrored
        self._starts = recipe.generator(Stream.TRAINING_ADVERSARY, repeat)
        self._attacker = training_attacker(recipe, self._starts)
        self._sparring = Sparring(model, recipe.descent.is_mixed, replays) if self._attacker else None
        self._rng = recipe.generator(Stream.BATCHES, repeat)
        self._privacy = recipe.privacy
        self.count = recipe.privacy.steps_per_epoch if recipe.privacy else math.ceil(data.n / recipe.descent.batch_size)

    @property
    def generators(self) -> list[np.random.Generator]:
        return [self._rng, *([self._starts] if self._attacker else [])]

    @property
    def graph_problem(self) -> str:
        return self._sparring.graph_problem if self._sparring else ""

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each batch's rows, inputs and labels."""
        data = self._data
        for rows in self._rows():
            stored, y = select(data.stored, rows), select(data.y, rows)
            is_augmented = self._augment and len(rows)
            yield rows, data.inputs(augment(stored, self._rng, self._mirror) if is_augmented else stored), y

    def _rows(self) -> Iterable[Tensor]:
        n, device = self._data.n, self._data.y.device
        if privacy := self._privacy:  # its accountant needs each row to be taken by a coin of its own
            return (
                upload(np.flatnonzero(self._rng.random(n) < privacy.sample_rate), device) for _ in range(self.count)
            )
        # Of nearly equal size: a last batch of a row or two would take a wild step.
        return upload(self._rng.permutation(n), device).tensor_split(self.count)

    def perturb(self, x: Tensor, y: Tensor) -> Tensor:
        """Attack the model as it is now. Without an adversary, return `x`."""
        if not (self._attacker and self._sparring):
            return x
        self._sparring.refresh()
        return self._attacker.perturb(self._sparring, x, y)
