"""The state of `torch.optim`'s steps. Its classes would import torch's compiler, for seconds in each process."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from leakgrid_workers.settings.train import Descent


class Optimiser:
    def __init__(self, parameters: Iterable[Tensor], descent: Descent) -> None:
        self._parameters, self._descent = list(parameters), descent
        self.state: dict[str, dict[Tensor, Tensor]] = defaultdict(dict)
        """All that it remembers: by a name such as "momentum", a tensor for each parameter."""

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameters by their gradients at this learning rate."""
        gradients = {each: each.grad for each in self._parameters if each.grad is not None}
        (self._adam if self._descent.optimiser else self._sgd)(gradients, rate)

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _sgd(self, gradients: dict[Tensor, Tensor], rate: float) -> None:
        moved, momentum, known = list(gradients), self._descent.momentum, self.state["momentum"]
        fused = all(map(_can_fuse, moved)) or None
        if fused and momentum:
            # The fused kernel wants a momentum for all or for none. From zero, the first step is the same.
            known |= {each: torch.zeros_like(each) for each in moved if each not in known}
        momenta = [known.get(each) for each in moved] if momentum else []
        sgd(
            moved,
            list(gradients.values()),
            momenta,
            has_sparse_grad=any(each.is_sparse for each in gradients.values()),
            fused=fused,
            lr=rate,
            momentum=momentum,
            weight_decay=self._descent.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        known |= {each: found for each, found in zip(moved, momenta, strict=False) if found is not None}
        torch.autograd.graph.increment_version(moved)  # the fused kernel doesn't, and a user's model may cache by it

    def _adam(self, gradients: dict[Tensor, Tensor], rate: float) -> None:
        moved, state = list(gradients), self.state
        for each in [each for each in moved if each not in state["steps"]]:
            state["momentum"][each], state["square"][each] = torch.zeros_like(each), torch.zeros_like(each)
            state["steps"][each] = torch.zeros(())
        means, squares, steps = ([state[name][each] for each in moved] for name in ("momentum", "square", "steps"))
        adam(
            moved,
            [each.to_dense() for each in gradients.values()],
            means,
            squares,
            [],
            steps,
            decoupled_weight_decay=self._descent.optimiser == "adamw",
            amsgrad=False,
            beta1=self._descent.momentum,
            beta2=0.999,
            lr=rate,
            weight_decay=self._descent.weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _can_fuse(parameter: Tensor) -> bool:
    """The fused kernel walks raw memory, so a parameter and its gradient must be dense and laid out alike."""
    assert parameter.grad is not None
    return (
        (parameter.is_cpu or parameter.is_cuda)
        and parameter.dtype == torch.float32
        and not parameter.grad.is_sparse
        and parameter.stride() == parameter.grad.stride()
        and (parameter.is_contiguous() or parameter.is_contiguous(memory_format=torch.channels_last))
    )
