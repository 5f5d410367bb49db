"""The Jacobians of IRFIL as a whole, in which the rows' weights ω move with the data. See docs/fisher.md.

An update sets ω_i in proportion to 1/g_i, where g_i = ‖H⁻¹M_i‖₂ and M_i is the derivative of row i's gradient in its
own values. Reverse mode goes back through the updates, with one pass for each of the model's weights.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.func import grad, hessian, jacfwd, jvp, vmap
from torch.nn.functional import logsigmoid, pad

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.solvers.convex import Problem, Selection

_CHUNK_ENTRIES = 2_000_000
_CACHED_ENTRIES = 200_000
"""Up to this many derivatives, all the passes are quicker as one batch."""


def whole_jacobians(fits: Sequence[tuple[Problem, Array]], chosen: Selection) -> Array:
    """Return the last fit's derivatives, indexed [row, weight, value]. A row's last value is its label.

    `fits` has each problem with its minimiser, from the unweighted one on. IRFIL evened out the η of `chosen`.
    """
    problem, w = fits[-1]
    total = torch.zeros(w.size, len(problem.x), problem.x.shape[1] + 1, dtype=torch.float64)
    pulls, is_small = torch.eye(w.size, dtype=torch.float64), total.numel() <= _CACHED_ENTRIES
    # Forward mode warns of torch's own use of torch.jit.
    with torch.enable_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        for step, fit in enumerate(_Fit(*each) for each in reversed(fits)):
            if not fit.active.any():
                break
            output, earlier = fit.next_omega(chosen) if step else fit.all_weights(), []
            back = partial(torch.autograd.grad, output, (fit.values, fit.omega), retain_graph=True)
            for pull, rows in [(pulls, total)] if is_small else zip(pulls, total, strict=True):
                of_values, of_omega = back(pull, is_grads_batched=is_small)
                rows += of_values
                earlier.append(of_omega)
            pulls = torch.vstack(earlier)
    return total.numpy().transpose(1, 0, 2)


class _Fit:
    """One minimiser, as a function of the rows' values and of ω that has the right first derivatives."""

    def __init__(self, problem: Problem, w: Array) -> None:
        # The weights that robust training leaves at zero stay there when a row moves a little.
        self.active = torch.tensor(((w != 0) | (problem.radii == 0)).ravel())
        self.values = torch.tensor(np.column_stack([problem.x, problem.y]), dtype=torch.float64, requires_grad=True)
        self.omega = torch.tensor(problem.omega, requires_grad=True)
        self._loss, self._solved = _row_loss(problem, w, self.active), torch.tensor(w.ravel())[self.active]
        self._ridge = torch.tensor(len(problem.x) * np.broadcast_to(problem.penalties, w.shape).ravel())[self.active]

    def all_weights(self) -> Tensor:
        return self.values.new_zeros(len(self.active)).masked_scatter(self.active, self._minimiser())

    def next_omega(self, chosen: Selection) -> Tensor:
        """A largest singular value has the derivative that it would have if its singular vector stood still."""
        w = self._minimiser()
        inverse = torch.linalg.inv(hessian(self._objective)(w))

        directions = self._steepest(inverse.detach(), chosen)

        def slopes(weights: Tensor) -> Tensor:
            return jvp(lambda values: self._loss(weights, values), (self.values,), (directions,))[1]

        lengths = (jacfwd(slopes)(w) @ inverse).norm(dim=1)
        return len(lengths) / lengths / (1 / lengths).sum()

    def _objective(self, w: Tensor) -> Tensor:
        return self.omega @ self._loss(w, self.values) + self._ridge @ w.square() / 2

    def _minimiser(self) -> Tensor:
        """A Newton step from the minimiser goes nowhere, and its derivative is that of the implicit function."""
        curvature = hessian(self._objective)(self._solved).detach()
        return self._solved - torch.linalg.solve(curvature, grad(self._objective)(self._solved))

    def _steepest(self, inverse: Tensor, chosen: Selection) -> Tensor:
        """Return for each row the direction, among its chosen values, that moves the minimiser most."""
        scales = torch.tensor(np.append(chosen.columns, float(chosen.label)))
        kept, values = scales > 0, self.values.detach()
        directions, step = torch.zeros_like(values), max(_CHUNK_ENTRIES // (len(inverse) * len(scales)), 1)
        for rows, found in zip(values.split(step), directions.split(step), strict=True):
            mixed = vmap(jacfwd(grad(self._loss), 1), (None, 0))(self._solved, rows)
            slopes = inverse @ mixed[..., kept] * scales[kept]
            found[:, kept] = torch.linalg.eigh(slopes.mT @ slopes).eigenvectors[..., -1] * scales[kept]
        return directions


def _row_loss(problem: Problem, solved: Array, active: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the loss of one row or of each, given the active weights, and the values with the label last."""
    onto_columns = torch.eye(len(active), dtype=torch.float64)[active]

    def squared(w: Tensor, rows: Tensor) -> Tensor:
        return (rows @ pad(w, (0, 1), value=-1)) ** 2 / 2

    def logistic(w: Tensor, rows: Tensor) -> Tensor:
        scores, reach, y = rows @ pad(w @ onto_columns, (0, 1)), shift @ w, rows[..., -1]
        return -y * logsigmoid(scores - reach) - (1 - y) * logsigmoid(-scores - reach)

    def softmax(w: Tensor, rows: Tensor) -> Tensor:
        logits = rows @ pad(w.view(len(solved), -1), (0, 1)).T
        return logits.logsumexp(-1) - (logits * (torch.arange(len(solved)) == rows[..., -1:])).sum(-1)

    shift = torch.tensor((problem.radii * np.sign(solved)).ravel())[active]
    return {"least_squares": squared, "logistic": logistic, "softmax": softmax}[problem.model]
