"""Each row's own gradient of a model's loss, by the quickest way that is right for that model.

A gradient is flat. That of a parameter with four axes is in channels-last order, as a convolution's patches are.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional

from leakgrid_workers.base.generators import seeded

Losses = Callable[[Callable[[Tensor], Tensor], Tensor, Tensor], Tensor]
"""Takes a model, inputs and labels to a loss for each row."""


@dataclass(frozen=True)
class Whole:
    """One parameter's gradients, indexed [row, weight]."""

    values: Tensor

    def dot(self, other: "Whole") -> Tensor:
        return torch.linalg.vecdot(self.values, other.values)

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        total.addmv_(self.values.T, factors)

    def with_slope(self) -> tuple["Whole", "Whole"]:
        """Return the gradients, and their derivatives along the tangent that the inputs carried."""
        value, slope = _unpacked(self.values)
        return Whole(value), Whole(slope)


@dataclass(frozen=True)
class Factored:
    """A row's gradient is the sum over positions of left ⊗ right. Both are indexed [row, position, unit]."""

    left: Tensor
    right: Tensor

    def dot(self, other: "Factored") -> Tensor:
        if self.left.shape[1] == 1:  # batched products of single rows are slow
            lefts, rights = torch.linalg.vecdot(self.left, other.left), torch.linalg.vecdot(self.right, other.right)
            return torch.linalg.vecdot(lefts, rights)
        return ((self.left @ other.left.mT) * (self.right @ other.right.mT)).sum((1, 2))

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        left = (self.left * factors[:, None, None]).flatten(0, 1)
        total.view(left.shape[1], -1).addmm_(left.T, self.right.flatten(0, 1))

    def with_slope(self) -> tuple["Factored", "Factored"]:
        (left, left_slope), (right, right_slope) = _unpacked(self.left), _unpacked(self.right)
        return Factored(left, right), Factored(torch.cat([left_slope, left], 1), torch.cat([right, right_slope], 1))


Gradients = dict[Tensor, Any]
"""By parameter, a `Whole` or a `Factored`. A parameter that the loss doesn't use may be left out."""
Way = Callable[[nn.Module, Losses, Tensor, Tensor], tuple[Tensor, Gradients]]


def _unpacked(dual: Tensor) -> tuple[Tensor, Tensor]:
    value, slope = forward_ad.unpack_dual(dual)
    return value.detach(), torch.zeros_like(value) if slope is None else slope.detach()


def trainable(model: nn.Module) -> list[Tensor]:
    return [each for each in model.parameters() if each.requires_grad]


def shaped(flat: Tensor, parameter: Tensor) -> Tensor:
    if parameter.ndim != 4:
        return flat.view(parameter.shape)
    outputs, inputs, height, width = parameter.shape
    return flat.view(outputs, height, width, inputs).permute(0, 3, 1, 2)


def _whole(rows: Tensor) -> Whole:
    return Whole((rows.permute(0, 1, 3, 4, 2) if rows.ndim == 5 else rows).reshape(len(rows), -1))


def _has_tangent(x: Tensor) -> bool:
    """Then a backward pass must make a graph: only so does torch use formulas that carry tangents, for some layers."""
    return forward_ad.unpack_dual(x).tangent is not None


def by_layer(model: nn.Module, losses_of: Losses, x: Tensor, y: Tensor) -> tuple[Tensor, Gradients]:
    """Take one backward pass, and make each layer's gradients from its inputs and its outputs' gradients."""
    calls: list[tuple[Any, Tensor, GradientEdge]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.requires_grad:
            calls.append((layer, inputs[0], get_gradient_edge(output)))  # the edge outlasts an in-place activation

    with contextlib.ExitStack() as hooks:
        for layer in [each for each in model.modules() if type(each) in _RULES]:
            hooks.enter_context(layer.register_forward_hook(note))
        losses = losses_of(model, x, y)
    at_outputs = torch.autograd.grad(losses.sum(), [edge for _, _, edge in calls], create_graph=_has_tangent(x))
    found: Gradients = {}
    with torch.no_grad():
        for (layer, inputs, _), at_output in zip(calls, at_outputs, strict=True):
            gradients = zip((layer.weight, layer.bias), _RULES[type(layer)](layer, inputs, at_output), strict=True)
            found |= {parameter: each for parameter, each in gradients if getattr(parameter, "requires_grad", False)}
    return losses.detach(), found


def _of_linear(layer: Any, inputs: Tensor, at_output: Tensor) -> tuple[Whole | Factored, Whole]:
    left, right = (each.reshape(len(each), -1, each.shape[-1]) for each in (at_output, inputs))
    (_, positions, outputs), width = left.shape, right.shape[2]
    is_small = outputs * width <= positions * (outputs + width)
    return Whole((left.mT @ right).flatten(1)) if is_small else Factored(left, right), Whole(left.sum(1))


def _of_convolution(layer: Any, inputs: Tensor, at_output: Tensor) -> tuple[Whole | Factored, Whole]:
    """It is a linear layer on patches. Groups, dilation or other padding fail the trial in `quickest`."""
    (above, beside), (height, width), (down, across) = layer.padding, layer.kernel_size, layer.stride
    padded = functional.pad(inputs.permute(0, 2, 3, 1), (0, 0, beside, beside, above, above))
    # A patch's row is one run of memory, which is quicker to copy than its pixels.
    runs = padded.flatten(2).unfold(2, width * inputs.shape[1], across * inputs.shape[1])
    patches = runs.unfold(1, height, down).transpose(3, 4).flatten(3)
    return _of_linear(layer, patches, at_output.permute(0, 2, 3, 1))


def _of_group_norm(layer: Any, inputs: Tensor, at_output: Tensor) -> tuple[Whole, Whole]:
    inputs = inputs.contiguous() if _has_tangent(inputs) else inputs
    normalised, places = functional.group_norm(inputs, layer.num_groups, eps=layer.eps), tuple(range(2, inputs.ndim))
    if not places:
        return Whole(normalised * at_output), Whole(at_output)
    return Whole((normalised * at_output).sum(places)), Whole(at_output.sum(places))


def _of_layer_norm(layer: Any, inputs: Tensor, at_output: Tensor) -> tuple[Whole, Whole]:
    normalised = functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps)
    shape = len(inputs), -1, math.prod(layer.normalized_shape)
    return Whole((normalised * at_output).reshape(shape).sum(1)), Whole(at_output.reshape(shape).sum(1))


_RULES: dict[type, Callable[[Any, Tensor, Tensor], tuple[Whole | Factored, Whole]]] = {
    nn.Linear: _of_linear,
    nn.Conv2d: _of_convolution,
    nn.GroupNorm: _of_group_norm,
    nn.LayerNorm: _of_layer_norm,
}


def by_vmap(model: nn.Module, losses_of: Losses, x: Tensor, y: Tensor) -> tuple[Tensor, Gradients]:
    """It suits any layer, but not code that branches on its values."""
    named = {name: each for name, each in model.named_parameters() if each.requires_grad}

    def loss(weights: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        return losses_of(lambda x: torch.func.functional_call(model, weights, x), row[None], label[None])[0]

    of_each = torch.func.vmap(torch.func.grad_and_value(loss), (None, 0, 0), randomness="different")
    gradients, losses = of_each({name: each.detach() for name, each in named.items()}, x, y)
    return losses.detach(), {named[name]: _whole(rows) for name, rows in gradients.items()}


def one_by_one(model: nn.Module, losses_of: Losses, x: Tensor, y: Tensor) -> tuple[Tensor, Gradients]:
    parameters, losses, rows = trainable(model), [], []
    for row, label in zip(x.split(1), y.split(1), strict=True):
        losses.append(losses_of(model, row, label))
        rows.append(torch.autograd.grad(losses[-1], parameters, create_graph=_has_tangent(x), materialize_grads=True))
    with torch.no_grad():
        stacked = [torch.stack([each.to_dense() for each in column]) for column in zip(*rows, strict=True)]
        return torch.cat(losses), dict(zip(parameters, map(_whole, stacked), strict=True))


def quickest(model: nn.Module, losses_of: Losses, x: Tensor, y: Tensor, use: Callable[[Way], object]) -> Way:
    """Try the quick ways on a few rows. `use` is what the caller will do with one, which must not raise."""
    for way in (by_layer, by_vmap):
        with seeded(0, str(x.device)), contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError):
            use(way)
            if way is not by_layer or _adds_up(model, losses_of, x, y):
                return way
    return one_by_one


def _adds_up(model: nn.Module, losses_of: Losses, x: Tensor, y: Tensor) -> bool:
    """Whether a random mix of `by_layer`'s gradients is autograd's. Shared weights or other layers spoil that."""
    factors, parameters = 0.5 + torch.rand(len(x), device=x.device), trainable(model)
    owned = {id(each) for layer in model.modules() if type(layer) in _RULES for each in layer.parameters()}
    with seeded(0, str(x.device)):
        found = by_layer(model, losses_of, x, y)[1]
    with seeded(0, str(x.device)):
        wanted = torch.autograd.grad(losses_of(model, x, y) @ factors, parameters, materialize_grads=True)
    return set(map(id, parameters)) <= owned and sums_to(found, factors, dict(zip(parameters, wanted, strict=True)))


@torch.no_grad()
def sums_to(gradients: Gradients, factors: Tensor, wanted: dict[Tensor, Tensor]) -> bool:
    """Whether the rows' gradients, weighted by `factors`, add up to those wanted, but for rounding."""
    rounding = 1e-5 * max(each.norm() for each in wanted.values())
    for parameter, expected in wanted.items():
        total = parameter.new_zeros(parameter.numel())
        if parameter in gradients:
            gradients[parameter].add_to(total, factors)
        if not (shaped(total, parameter) - expected).norm() <= 1e-3 * expected.norm() + rounding:
            return False
    return True
