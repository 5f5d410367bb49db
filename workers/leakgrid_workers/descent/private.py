"""DP-SGD's gradient, and the account of the Fisher information that it gives away about each row.

The account is that of Guo, Karrer, Chaudhuri and van der Maaten, "Bounding Training Data Reconstruction in Private
(Deep) Learning".
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.base.seeds import Stream, secret_normal
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.row_gradients import Losses, Way, by_layer, quickest, shaped, sums_to, trainable
from leakgrid_workers.networks.runtime import awakened, evaluating, room_on, upload
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.signals import ACCOUNT

_TRIAL_ROWS = 7
_MULTIPLICATIONS_AT_ONCE, _VALUES_AT_ONCE = 3 * 10**8, 5 * 10**7


class _RowWise:
    def __init__(self, model: nn.Module, losses_of: Losses, data: Resident, recipe: Recipe) -> None:
        assert recipe.privacy is not None
        self._model, self._losses_of, self._privacy = model, losses_of, recipe.privacy
        self._parameters, self._device = trainable(model), str(data.y.device)
        with seeded(0, self._device):
            self.way = self._choose(awakened(model), data.inputs(data.stored[-_TRIAL_ROWS:]), data.y[-_TRIAL_ROWS:])
        multiplications = max(recipe.model.multiplications(recipe.data), 1)
        self._at_once = min(max(_MULTIPLICATIONS_AT_ONCE // multiplications, 32), 4096)
        if self.way is not by_layer:  # each row then has a whole gradient in memory
            self._at_once = min(self._at_once, max(_VALUES_AT_ONCE // sum(map(torch.numel, self._parameters)), 1))
        self._at_once *= room_on(data.y.device)

    def _choose(self, twin: nn.Module, x: Tensor, y: Tensor) -> Way:
        """Return the way to take gradients, after trials on a copy of the model."""
        return quickest(twin, self._losses_of, x, y, lambda way: way(twin, self._losses_of, x, y))


class PrivateGradient(_RowWise):
    def __init__(self, model: nn.Module, losses_of: Losses, data: Resident, recipe: Recipe) -> None:
        super().__init__(model, losses_of, data, recipe)
        self._sizes, self._is_secret = [each.numel() for each in self._parameters], recipe.is_secret

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """Set each parameter's `grad`, and return the sum of the losses. An empty batch gives noise alone."""
        clip, batch = self._privacy.clip_norm, self._privacy.batch_size
        gradient = self.noise(x.device).div_(batch)
        totals, loss = dict(zip(self._parameters, gradient.split(self._sizes), strict=True)), x.new_zeros(())
        for first in range(0, len(x), self._at_once):
            chosen = slice(first, first + self._at_once)
            losses, gradients = self.way(self._model, self._losses_of, x[chosen], y[chosen])
            with torch.no_grad():
                squares = torch.stack([each.dot(each) for each in gradients.values()]).sum(0)
                factors = squares.clamp_(min=clip**2).rsqrt_().mul_(clip / batch)
                for parameter, each in gradients.items():
                    each.add_to(totals[parameter], factors)
            loss += losses.sum()
        for parameter, total in totals.items():
            parameter.grad = shaped(total, parameter)
        return loss

    def noise(self, device: torch.device) -> Tensor:
        deviation = self._privacy.noise_multiplier * self._privacy.clip_norm
        if self._is_secret:
            return upload((deviation * secret_normal((sum(self._sizes),))).astype(np.float32), device)
        return torch.empty(sum(self._sizes), device=device).normal_(std=deviation)


class FisherAccount(_RowWise):
    """Adds up ‖∂(clipped gradient)/∂x‖² / (σC)² over the steps that sample each row."""

    def __init__(self, model: nn.Module, losses_of: Losses, data: Resident, recipe: Recipe, repeat: int) -> None:
        super().__init__(model, losses_of, data, recipe)
        self.rng, inputs = recipe.generator(Stream.FIL_COORDINATES, repeat), math.prod(recipe.data.input_shape)
        self._unread: list[tuple[Tensor, Tensor, Array]] = []
        self._sums: Arrays = {ACCOUNT + name: np.zeros(data.n) for name in ("trace", "in_units", "variance", "steps")}
        self._per_unit = np.ones(inputs) if data.units is None else data.units**-2.0
        # Half the draws go where the sum in the data's own units is largest, or one narrow column could be missed.
        self._chances = (1 / inputs + self._per_unit / self._per_unit.sum()) / 2

    def _choose(self, twin: nn.Module, x: Tensor, y: Tensor) -> Way:
        with self._differentiable():
            way = quickest(twin, self._losses_of, x, y, lambda way: self._try(way, twin, x, y))
            try:
                self._try(way, twin, x, y)
            except RuntimeError as error:
                raise InputError(
                    f"The model's gradient can't be differentiated in its inputs, which FIL needs: {str(error)[:200]} "
                    "To train it without FIL, set train.fil_coordinates to 0."
                ) from None
        return way

    def add(self, rows: Tensor, x: Tensor, y: Tensor) -> None:
        """Account for a batch, at the weights that are about to be stepped."""
        count, inputs = self._privacy.fil_coordinates, len(self._chances)
        if count == inputs:
            coordinates = np.tile(np.arange(inputs), (len(x), 1))
        else:
            coordinates = self.rng.choice(inputs, (len(x), count), p=self._chances)
        owners = torch.arange(len(x), device=x.device).repeat_interleave(count)
        pairs = zip(
            owners.split(self._at_once), upload(coordinates.ravel(), x.device).split(self._at_once), strict=True
        )
        with self._differentiable():
            found = [self._squared_slopes(x[own], y[own], along) for own, along in pairs]
        self._unread.append((rows, torch.cat(found).detach().view(len(x), count), coordinates))

    def read(self) -> Arrays:
        """Return the sums. This makes the host wait for a card, so it is done once an epoch and not at each step."""
        for rows, squares, coordinates in self._unread:
            self._enter(rows.cpu().numpy(), squares.cpu().numpy().astype(np.float64), coordinates)
        self._unread.clear()
        return self._sums

    def _enter(self, rows: Array, squares: Array, coordinates: Array) -> None:
        count, inputs = self._privacy.fil_coordinates, len(self._chances)
        is_exact = count == inputs
        squares /= (self._privacy.noise_multiplier * self._privacy.clip_norm) ** 2
        estimates = squares * inputs if is_exact else squares / self._chances[coordinates]
        added = {
            "trace": estimates.mean(axis=1),
            "in_units": (estimates * self._per_unit[coordinates]).mean(axis=1),
            "variance": 0 if is_exact else estimates.var(axis=1, ddof=1) / count,
            "steps": 1,
        }
        for name, values in added.items():
            self._sums[ACCOUNT + name][rows] += values

    def _try(self, way: Way, twin: nn.Module, x: Tensor, y: Tensor) -> None:
        """Raise unless its slopes are those of two backward passes. For some layers torch gives wrong ones quietly."""
        tangents, parameters = torch.randn(x.shape, device=x.device), trainable(twin)
        self._with_slopes(way, twin, x, y, tangents)  # in training's own mode too
        with evaluating(twin):  # or dropout would differ between the two
            slopes = {each: slope for each, (_, slope) in self._with_slopes(way, twin, x, y, tangents).items()}
            losses = self._losses_of(twin, x := x.contiguous().clone().requires_grad_(), y)
            along = (torch.autograd.grad(losses.sum(), x, create_graph=True)[0] * tangents).sum()
            wanted = torch.autograd.grad(along, parameters, materialize_grads=True)
        if not sums_to(slopes, x.new_ones(len(x)), dict(zip(parameters, wanted, strict=True))):
            raise RuntimeError("torch's forward and backward derivatives of it disagree.")

    def _with_slopes(self, way: Way, model: nn.Module, x: Tensor, y: Tensor, tangents: Tensor) -> dict[Tensor, Any]:
        """Return each row's gradients, and their derivatives as the row moves along its tangent."""
        with forward_ad.dual_level():
            gradients = way(model, self._losses_of, forward_ad.make_dual(x.contiguous(), tangents), y)[1]
            return {parameter: each.with_slope() for parameter, each in gradients.items()}

    @contextmanager
    def _differentiable(self) -> Iterator[None]:
        """Turn off the fused kernels that have no second derivative, and keep dropout's draws from training's own."""
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng([self._device] if self._device.startswith("cuda") else []))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if any(isinstance(layer, nn.RNNBase) for layer in self._model.modules()):
                stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            yield

    def _squared_slopes(self, x: Tensor, y: Tensor, coordinates: Tensor) -> Tensor:
        """Return for each row the squared length of its clipped gradient's derivative along one of its inputs."""
        tangents = x.new_zeros(len(x), len(self._chances)).scatter_(1, coordinates[:, None], 1).view(x.shape)
        pairs = self._with_slopes(self.way, self._model, x, y, tangents).values()
        products = [torch.stack([value.dot(value), value.dot(slope), slope.dot(slope)]) for value, slope in pairs]
        (length, along, slope), clip = torch.stack(products).sum(0), self._privacy.clip_norm
        # A clipped gradient keeps its length, so only the part of the slope that turns it is left.
        return torch.where(length > clip**2, clip**2 / length * (slope - along**2 / length), slope).clamp_(min=0)
