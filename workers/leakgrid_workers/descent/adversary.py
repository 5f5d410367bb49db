"""Adversarial examples, for training and for evaluation, and the quicker stand-in that training attacks."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.networks.built_in import Folded, can_fold
from leakgrid_workers.networks.runtime import evaluating, upload
from leakgrid_workers.settings.methods import divergence
from leakgrid_workers.settings.train import Adversary

Function = Callable[[Tensor], Tensor]

_TOLERANCE = 0.05
"""Far above bf16's rounding, and far below the error of a graph that reads the wrong memory."""
_NUDGE = 0.001
"""The divergence has no gradient at the clean row, so its attack starts this far off."""


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """φ. Its input gradient has the signs of cross-entropy's, reversed, but never rounds to zero.

    For a numeric target it is minus the size of the error, which an adversary likewise lowers.
    """
    if y.is_floating_point():
        return -(logits[:, 0] - y).abs()
    label = y[:, None]
    return logits.gather(1, label)[:, 0] - logits.scatter(1, label, -torch.inf).logsumexp(1)


@torch.enable_grad()
def input_gradient(model: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, φ, and the gradient of φ."""
    margins = log_odds(logits := model(x := x.detach().requires_grad_()), y)
    return logits.detach(), margins.detach(), torch.autograd.grad(margins.sum(), x)[0]


@torch.enable_grad()
def _divergence_gradient(model: nn.Module, x: Tensor, clean: Tensor) -> Tensor:
    return torch.autograd.grad(divergence(clean, model(x := x.detach().requires_grad_())).sum(), x)[0]


def _lengths(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.ndim)), keepdim=True)


def _of_length_one(rows: Tensor) -> Tensor:
    rows = rows.double()  # a sure model's gradient is too small to square in fp32
    return (rows / _lengths(rows).clamp(min=1e-300)).float()


@dataclass(frozen=True)
class InTurn:
    """Stands in for a stack's random generator, and draws each model's part of a batch from that model's own."""

    generators: list[np.random.Generator]

    def random(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.concatenate([rng.random(self._each(shape), dtype) for rng in self.generators])

    def standard_normal(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.concatenate([rng.standard_normal(self._each(shape), dtype) for rng in self.generators])

    def _each(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0] // len(self.generators), *shape[1:]


@dataclass(frozen=True)
class Attacker:
    adversary: Adversary
    epsilon: float
    unit_range: bool
    """Whether inputs must stay within [0, 1]."""
    rng: np.random.Generator | InTurn
    movable: Array | None = None
    """Which inputs may move, if not all."""

    def perturb(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """The last point of the attack."""
        with evaluating(model):
            return self._walk(model, x, y)

    def assess(self, model: nn.Module, x: Tensor, y: Tensor, guide: nn.Module | None = None) -> Tensor:
        """Two columns: 1 if no other class comes out on top at any point of the attack, and the lowest φ met.

        A `guide` is a quicker, rounder copy that leads the walk. The model itself judges the worst point and the last.
        """
        visited: list[Tensor] = []
        worst, lowest = x, torch.full((len(x),), torch.inf, device=x.device)

        def visit(point: Tensor, logits: Tensor, margins: Tensor) -> None:
            nonlocal worst, lowest
            if guide is None:
                visited.append(logits)
            else:
                worst = torch.where((margins < lowest).view(-1, *[1] * (x.ndim - 1)), point, worst)
                lowest = torch.minimum(margins, lowest)

        with evaluating(model), torch.no_grad():
            visited.append(model(self._walk(guide or model, x, y, visit)))
            visited += [model(worst)] if guide else []
        logits, margins = torch.stack(visited), torch.stack([log_odds(each, y) for each in visited])
        label = torch.zeros_like(y, dtype=torch.int64) if y.is_floating_point() else y
        survives = (logits[:, torch.arange(len(y), device=y.device), label] >= logits.amax(2)).all(0)
        return torch.stack([survives.to(margins.dtype), margins.amin(0)], dim=1)

    def _walk(self, model: nn.Module, x: Tensor, y: Tensor, visit: Callable[..., None] = lambda *_: None) -> Tensor:
        """Return the last point. If the goal is the label, `visit` gets each point before it, its logits and its φ."""
        if self.movable is not None and not self.movable.any():  # and then the model need have no gradient
            return x
        movable = None if self.movable is None or self.movable.all() else upload(self.movable, x.device)
        if self.adversary.noise:
            wider = replace(self, epsilon=self.adversary.noise * self.epsilon)
            x = wider._projection(x, movable)(wider._near(x))
        project = self._projection(x, movable)
        if self.adversary.goal:
            clean = input_gradient(model, x, y)[0].clone()  # a recorded graph reuses its output's memory
            x = project(x + _NUDGE * self._draw(self.rng.standard_normal, x))
        elif self.adversary.random_start:
            x = project(self._near(x))
        for _ in range(self.adversary.steps):
            if self.adversary.goal:
                gradient = -_divergence_gradient(model, x, clean)
            else:
                logits, margins, gradient = input_gradient(model, x, y)
                visit(x, logits, margins)
            if self.adversary.norm:
                direction = _of_length_one(gradient if movable is None else gradient * movable)
            else:
                direction = gradient.sign_()
            x = project(x.detach().sub(direction, alpha=self.adversary.step_size * self.epsilon))
        return x

    def _near(self, x: Tensor) -> Tensor:
        """Return a random point of the ball around each row."""
        if not self.adversary.norm:
            return x + self.epsilon * (2 * self._draw(self.rng.random, x) - 1)
        radii = self._draw(self.rng.random, _lengths(x))
        return x + self.epsilon * radii * _of_length_one(self._draw(self.rng.standard_normal, x))

    def _draw(self, distribution: Callable[..., Array], like: Tensor) -> Tensor:
        """Draw on the host, so that every device attacks from the same start."""
        return upload(distribution(like.shape, dtype=np.float32), like.device)

    def _projection(self, centre: Tensor, movable: Tensor | None) -> Function:
        """Return the function that takes points into the ball, and then into the pixels' range."""
        reach = self.epsilon if movable is None else self.epsilon * movable
        low, high = centre - reach, centre + reach
        if self.unit_range:
            low, high = low.clamp_(min=0), high.clamp_(max=1)

        def into_the_l2_ball(x: Tensor) -> Tensor:
            shift = x - centre if movable is None else (x - centre) * movable
            return (centre + shift * (self.epsilon / _lengths(shift)).clamp_(max=1)).clamp_(low, high)

        return into_the_l2_ball if self.adversary.norm else lambda x: x.clamp_(low, high)


class Replayed:
    """`function` and its input gradient, recorded once for each shape. It must have no state but tensors it reads.

    A result is good only until the next call. Keep one of these alive at a time: torch records on a small pool of
    streams, and freeing a graph frees the cuBLAS workspace of any other that was recorded on its stream.
    """

    def __init__(self, function: Function, record: Callable[..., Any] = torch.cuda.make_graphed_callables) -> None:
        self._function, self._record = function, record
        self._by_shape: dict[torch.Size, Function] = {}
        self.problem = ""
        """Why `function` is called as it is, if for some shape it is."""

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape not in self._by_shape:
            self._by_shape[x.shape] = self._checked_recording(x.detach())
        return self._by_shape[x.shape](x)

    def _checked_recording(self, x: Tensor) -> Function:
        """It is made on zeros and tried on `x`, so one that ignores its input is caught."""
        gc.collect()  # frees earlier models' graphs, which must not be destroyed while another is being recorded
        try:
            # A recording that fails would leave torch on the recording's stream.
            with torch.cuda.stream(torch.cuda.current_stream()) if x.is_cuda else nullcontext():
                recorded = self._record(self._function, (torch.zeros_like(x).requires_grad_(),))
            pairs = zip(_with_gradient(recorded, x), _with_gradient(self._function, x), strict=True)
            if all((found - expected).norm() <= _TOLERANCE * expected.norm() for found, expected in pairs):
                return recorded
            self.problem = "it gave other numbers"
        except RuntimeError as error:
            self.problem = " ".join(str(error).split())[:300] or "recording failed"
        return self._function


def _with_gradient(function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
    output = function(x := x.clone().requires_grad_())
    return output.detach(), torch.autograd.grad(output[:, 0].sum(), x)[0]


def logits_of(model: Function, x: Tensor, is_mixed: bool) -> Tensor:
    """Under mixed precision the layers work in bf16, while `x`, the logits and the weights stay in fp32."""
    if not is_mixed:
        return model(x)
    with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):  # a CUDA graph can't use the cache
        return model(x).float()


class Sparring(nn.Module):
    """The quickest stand-in for `model` in eval mode, as it was at the last `refresh`."""

    def __init__(self, model: nn.Module, is_mixed: bool, replays: bool = False) -> None:
        super().__init__()
        dtype = torch.bfloat16 if is_mixed else torch.float32
        self.inner = inner = Folded(model, dtype) if can_fold(model) else model
        self._forward: Function = lambda x: logits_of(inner, x, is_mixed)
        if replays and isinstance(inner, Folded) and next(inner.parameters()).is_cuda:
            self._forward = Replayed(self._forward)

    @property
    def graph_problem(self) -> str:
        return self._forward.problem if isinstance(self._forward, Replayed) else ""

    def refresh(self) -> None:
        if isinstance(self.inner, Folded):
            self.inner.refresh()

    def forward(self, x: Tensor) -> Tensor:
        return self._forward(x)
