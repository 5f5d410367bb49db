"""A trained module's state as arrays, and the check that a module which loads them is the same model."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded


def unsaved_buffers(model: nn.Module) -> dict[str, Tensor]:
    """Copy the buffers that `state_dict` leaves out: those registered with `persistent=False`."""
    saved = model.state_dict()
    return {name: buffer.clone() for name, buffer in model.named_buffers() if name not in saved}


def stored_state(model: nn.Module, before_training: dict[str, Tensor]) -> Arrays:
    """Return the model's `state_dict`, and those of its `unsaved_buffers` that training has changed."""
    changed = {
        name: buffer
        for name, buffer in unsaved_buffers(model).items()
        if name not in before_training or not torch.equal(buffer, before_training[name])
    }
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in (model.state_dict() | changed).items()}


def load_state(model: nn.Module, state: Arrays) -> None:
    """Load what `stored_state` gave into a newly built model."""
    saved, device = model.state_dict(), next(model.parameters()).device
    model.load_state_dict({name: torch.tensor(state[name]) for name in saved})
    for name in state.keys() - saved.keys():
        path, _, attribute = name.rpartition(".")
        layer, buffer = model.get_submodule(path), torch.tensor(state[name], device=device)
        is_scalar = getattr(getattr(layer, attribute, None), "ndim", None) == 0  # which is stored as one value in a row
        setattr(layer, attribute, buffer.squeeze() if is_scalar else buffer)


def outputs_twice(outputs: Callable[[], Array], device: str = "cpu") -> Array:
    """Compute a model's outputs twice from one seed. The two differ only by noise that no seed controls."""
    found = []
    for _ in range(2):
        with seeded(0, device):
            found.append(outputs())
    return np.array(found, np.float64)


def check_reloaded(trained: Array, reloaded: Array) -> None:
    """Refuse a model whose `outputs_twice` change when it is stored and loaded."""
    noise = np.linalg.norm(trained[1] - trained[0])
    if np.linalg.norm(reloaded[0] - trained[0]) > 1e-4 * np.linalg.norm(trained[0]) + 3 * noise:
        raise InputError(
            "The model gives other outputs once it is stored and loaded, so its scores would not be the trained "
            "model's. Some of its state is in a plain attribute or a global. Keep it in a parameter, or use "
            "register_buffer."
        )
