"""Training and scoring several MLPs as one module of batched products, to the very numbers that each gets alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.descent.adversary import InTurn, log_odds
from leakgrid_workers.descent.loop import CURVE_ROWS
from leakgrid_workers.descent.optimisers import Optimiser
from leakgrid_workers.descent.resident import Resident, map_together, select
from leakgrid_workers.descent.steps import row_loss, training_attacker
from leakgrid_workers.families.common import output_signals
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.families.neural import network
from leakgrid_workers.families.neural.robustness import COLLAPSE_ROWS, attack, resident
from leakgrid_workers.networks.built_in import Classifier
from leakgrid_workers.networks.runtime import upload
from leakgrid_workers.networks.state import stored_state
from leakgrid_workers.settings.methods import Step
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.signals import Scoring, Signals

_TRIAL_BATCHES = 16
_VECTOR_WIDTH = 64
_SCORED_AT_ONCE = 16
"""Scoring has larger batches than training, and more models' would not fit in the cache."""
IS_EXACT: dict[tuple[object, ...], bool] = {}


class Stacked(nn.Module):
    """Its input is each model's batch in turn, and they are of equal size."""

    def __init__(self, models: Sequence[Classifier]) -> None:
        super().__init__()
        self._centre, self._scale = models[0].centre, models[0].scale
        self._layers = [[layer for layer in model.modules() if isinstance(layer, nn.Linear)] for model in models]
        by_depth = list(zip(*self._layers, strict=True))
        self.weights = nn.ParameterList(torch.stack([each.weight.detach() for each in row]) for row in by_depth)
        self.biases = nn.ParameterList(torch.stack([each.bias.detach() for each in row]) for row in by_depth)
        self._pairs = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor, only: list[int] | None = None) -> Tensor:
        """With `only`, the input has the batches of just those models."""
        # Attacks run in eval mode, and have no use for the weights' gradients.
        pairs = self._pairs if self.training else [(weight.detach(), bias.detach()) for weight, bias in self._pairs]
        if only is not None:
            pairs = [(weight[only], bias[only]) for weight, bias in pairs]
        count, _, inputs = pairs[0][0].shape
        x = (x - self._centre).div_(self._scale).reshape(count, -1, inputs)
        for weight, bias in pairs[:-1]:
            x = _Linear.apply(x, weight, bias).relu_()
        return _Linear.apply(x, *pairs[-1]).flatten(0, 1)

    @torch.no_grad()
    def unstack(self) -> None:
        """Give the models that this was made of their weights."""
        for position, layers in enumerate(self._layers):
            for layer, (weight, bias) in zip(layers, self._pairs, strict=True):
                layer.weight.copy_(weight[position])
                layer.bias.copy_(bias[position])


class _Linear(torch.autograd.Function):
    """The very products that `nn.Linear` takes. Autograd's for `baddbmm` are transposed, and can round otherwise."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.baddbmm(bias[:, None], x, weight.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_weights = (gradient.mT @ x, gradient.sum(1)) if ctx.needs_input_grad[1] else (None, None)
        return gradient @ weight if ctx.needs_input_grad[0] else None, *of_weights


def train_exactly(works: Sequence[Work], scorings: Sequence[Scoring | None]) -> list[Trained] | None:
    """Train and score the models as one stack. Return None if one diverges, or if it would get other weights."""
    recipe = works[0].recipe
    assert recipe.descent is not None
    count = math.ceil(recipe.n / recipe.descent.batch_size)
    models, batches = _initial_models(works), {recipe.n // count, math.ceil(recipe.n / count)}
    with_curves = [model for model, work in zip(models, works, strict=True) if work.is_target]
    if not _is_exact(models, works[0], batches, bool(recipe.adversary)):
        return None
    if with_curves and not _is_exact(with_curves, works[0], _chunks(recipe, min(recipe.n, CURVE_ROWS)), False):
        return None
    trained = train(works, models)
    if not all(np.isfinite(each.curves["running_loss"]).all() for each in trained):
        return None
    for scoring in dict.fromkeys(scorings):
        alike = [index for index, each in enumerate(scorings) if each == scoring]
        for first in range(0, len(alike), _SCORED_AT_ONCE):
            some = alike[first : first + _SCORED_AT_ONCE]
            found = _score([works[index] for index in some], [models[index] for index in some], scoring)
            for index, signals in zip(some, found, strict=False):
                trained[index] = replace(trained[index], signals=signals)
    return trained


def train(works: Sequence[Work], models: Sequence[Classifier]) -> list[Trained]:
    """Train the models in place."""
    curves = fit_stack(stack := Stacked(models), works)
    stack.unstack()
    return [Trained(stored_state(model, {}), each) for model, each in zip(models, curves, strict=True)]


def _score(works: Sequence[Work], models: Sequence[Classifier], scoring: Scoring | None) -> list[Signals]:
    """Score and attack the models together. Return nothing if they must be scored one by one."""
    recipe, total = works[0].recipe, len(works[0].rows[0].y)
    sizes = _chunks(recipe, total, total - recipe.n, min(recipe.n, COLLAPSE_ROWS))
    if len(works) < 2 or any(work.release.noise_std for work in works) or not _is_exact(models, works[0], sizes, True):
        return []
    stack, data = Stacked(models), [resident(work) for work in works]
    logits = list(map_together(data, stack, lambda x, y: stack(x), slice(None)))
    if scoring is None:
        return [output_signals(work.rows[0], each) for work, each in zip(works, logits, strict=True)]
    attacked = attack(stack, data, works, logits, scoring)
    fil = [network.head_fil(*each, scoring) for each in zip(models, data, works, strict=True)]
    return list(map(output_signals, [work.rows[0] for work in works], logits, attacked, fil))


def _chunks(recipe: Recipe, *totals: int) -> set[int]:
    """The sizes of the batches in which so many rows are scored."""
    most = recipe.model.scoring_batch(recipe.data)
    return {size for total in totals for size in (min(total, most), total % most)} - {0}


def _initial_models(works: Sequence[Work]) -> list[Classifier]:
    return [model for work in works if isinstance(model := network.initial_model(work), Classifier)]


def _is_exact(models: Sequence[Classifier], work: Work, sizes: set[int], is_attacked: bool) -> bool:
    """Whether a stack gives each model its own numbers, to the bit, on batches of these sizes.

    It doesn't where batched products round otherwise, or where the method's loss mixes rows or draws at random.
    Neither depends on the values, so a few random batches settle it for these shapes.
    """
    recipe = work.recipe
    smoothing = recipe.descent and recipe.descent.label_smoothing
    for size in sizes:
        key = recipe.data, recipe.model, recipe.method, smoothing, work.device, len(models), size, is_attacked
        if key not in IS_EXACT:
            IS_EXACT[key] = _rounds_alike(models, work, size, is_attacked)
        if not IS_EXACT[key]:
            return False
    return True


def _rounds_alike(models: Sequence[Classifier], work: Work, size: int, is_attacked: bool) -> bool:
    """Compare gradients and not weights, since a step hides most of a difference."""
    recipe, stack, count, rng = work.recipe, Stacked(models), len(models), np.random.default_rng(0)
    for _ in range(math.ceil(_TRIAL_BATCHES / count)):
        x = torch.from_numpy(rng.random((count, size, *recipe.data.input_shape), np.float32)).to(work.device)
        y = torch.from_numpy(rng.integers(recipe.data.num_classes, size=(count, size))).to(x.device)
        together = _quantities(stack, x.flatten(0, 1), y.flatten(), count, recipe, is_attacked)
        alone = [_quantities(*each, 1, recipe, is_attacked) for each in zip(models, x, y, strict=True)]
        if not all(torch.equal(found, torch.cat(parts)) for found, *parts in zip(together, *alone, strict=True)):
            return False
    return True


def _quantities(model: nn.Module, x: Tensor, y: Tensor, count: int, recipe: Recipe, is_attacked: bool) -> list[Tensor]:
    """Return all that training computes from a batch, with a row for each model."""
    margins = log_odds(model(x := x.detach().requires_grad_(is_attacked)), y)
    # A real attack's signs would hide rounding, so its gradient is compared by itself.
    losses = recipe.method.losses(Step(model, lambda x, y: x / 2, row_loss(recipe)), x, y)
    totals = losses.view(count, -1).sum(1) if count > 1 else losses.sum()
    parameters = sorted(model.parameters(), key=lambda each: -each.ndim)  # the weights, and then the biases
    gradients = torch.autograd.grad(totals.sum() / (len(y) // count), parameters)
    attack = torch.autograd.grad(margins.sum(), x) if is_attacked else ()
    return [each.detach().reshape(count, -1) for each in (margins, totals, *gradients, *attack)]


def fit_stack(stack: Stacked, works: Sequence[Work]) -> list[Arrays]:
    """Train in place. Returns each model's curves. The recipes may differ only in their seeds."""
    recipe, models = works[0].recipe, len(works)
    descent, n = recipe.descent, recipe.n
    assert descent is not None
    residents = [resident(work) for work in works]
    x = torch.cat([data.inputs(data.stored[:n]) for data in residents])
    y = torch.cat([data.y[:n] for data in residents])
    shufflers = [work.recipe.generator(Stream.BATCHES, work.first) for work in works]
    starts = InTurn([work.recipe.generator(Stream.TRAINING_ADVERSARY, work.first) for work in works])
    attacker = training_attacker(recipe, starts)

    watched = [index for index, work in enumerate(works) if work.is_target]
    firsts = {"train_loss": 0, "test_loss": n} if watched else {}
    sides = {name: _curve_batches([residents[each] for each in watched], firsts[name], recipe) for name in firsts}
    curves: dict[str, list[Array]] = {name: [] for name in ("epoch", "running_loss", *sides)}
    step = Step(stack, partial(attacker.perturb, stack) if attacker else lambda x, y: x, row_loss(recipe))
    parameters = list(stack.parameters())
    pieces = [piece for parameter in parameters for piece in _pieces(parameter.detach())]
    optimiser = Optimiser(pieces, descent)
    count, recorded = math.ceil(n / descent.batch_size), descent.curve_epochs()
    for epoch, rates in enumerate(descent.rates(count).reshape(descent.epochs, count), 1):
        orders = np.stack([rng.permutation(n) for rng in shufflers]) + n * np.arange(models)[:, None]
        totals = torch.zeros(models, device=y.device)
        for rate, batch in zip(rates, upload(orders, y.device).tensor_split(count, dim=1), strict=True):
            losses = recipe.method.losses(step, select(x, batch.flatten()), select(y, batch.flatten())).view(models, -1)
            gradients = torch.autograd.grad(losses.mean(1).sum(), parameters)
            for piece, gradient in zip(pieces, chain.from_iterable(map(_pieces, gradients)), strict=True):
                piece.grad = gradient
            optimiser.step(float(rate))
            totals += losses.detach().sum(1)
        if epoch in recorded:
            curves["epoch"].append(np.full(models, epoch))
            curves["running_loss"].append((totals / n).cpu().numpy())
            for name, batches in sides.items():
                curves[name].append(np.full(models, np.nan))
                curves[name][-1][watched] = _mean_losses(stack, batches, watched)
    return [{name: np.array(curves[name], np.float64)[:, model] for name in curves} for model in range(models)]


def _pieces(stacked: Tensor) -> Sequence[Tensor]:
    """A CPU rounds a tensor's last few values another way. Where a model has such a tail, it is stepped by itself."""
    return stacked.unbind() if stacked[0].numel() % _VECTOR_WIDTH else [stacked]


def _curve_batches(residents: list[Resident], first: int, recipe: Recipe) -> list[tuple[Tensor, Tensor]]:
    chosen, size = slice(first, first + min(recipe.n, CURVE_ROWS)), recipe.model.scoring_batch(recipe.data)
    x = torch.stack([data.inputs(data.stored[chosen]) for data in residents]).split(size, dim=1)
    y = torch.stack([data.y[chosen] for data in residents]).split(size, dim=1)
    return [(inputs.flatten(0, 1), labels.flatten()) for inputs, labels in zip(x, y, strict=True)]


@torch.no_grad()
def _mean_losses(stack: Stacked, batches: list[tuple[Tensor, Tensor]], models: list[int]) -> Array:
    parts = [log_odds(stack(x, models), y).view(len(models), -1) for x, y in batches]
    margins = torch.cat(parts, dim=1).cpu().numpy()
    with np.errstate(invalid="ignore"):  # a model that diverges is trained again alone, which reports it
        return np.logaddexp(0, -margins.astype(np.float64)).mean(axis=1)
