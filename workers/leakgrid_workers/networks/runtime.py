"""What surrounds a module as it runs: its mode, and uploads to its device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from leakgrid_workers.base.arrays import Array

_Module = TypeVar("_Module", bound=nn.Module)
_OF_EVERY_MODULE = set(vars(nn.Module()))
_BYTES_A_SHARE = 8 * 10**9
"""A CPU's batch takes under 2 GB, and four tasks may share a card."""


def upload(array: Array, device: torch.device) -> Tensor:
    """Copy an array to the device. From pinned memory, a GPU queues the copy and the host need not wait."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def room_on(device: torch.device) -> int:
    """Return how many times as many rows to take at once as on a CPU. A card idles on small batches."""
    return (
        max(torch.cuda.get_device_properties(device).total_memory // _BYTES_A_SHARE, 1) if device.type == "cuda" else 1
    )


def placed(model: _Module, device: str) -> _Module:
    """Move a model to the device, with the tensors that it keeps as plain attributes, which `to` leaves behind."""
    for layer in model.to(device).modules() if device != "cpu" else ():
        for name, value in list(vars(layer).items()):
            if name not in _OF_EVERY_MODULE:
                vars(layer)[name] = _moved(value, device)
    return model


def _moved(value: Any, device: str) -> Any:
    """Containers are changed in place where they can be, since the model may hold them twice."""
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return value.to(device)
    if type(value) is tuple:
        return tuple(_moved(each, device) for each in value)
    for key in list(value) if type(value) is dict else range(len(value)) if type(value) is list else ():
        value[key] = _moved(value[key], device)
    return value


@torch.no_grad()
def awakened(model: nn.Module) -> nn.Module:
    """Return a copy with random values in any parameter that is all zeros, which would hide its layer from a trial."""
    twin = copy.deepcopy(model)
    for parameter in twin.parameters():
        if parameter.is_floating_point() and not parameter.any():
            parameter.normal_(std=0.05)
    return twin


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, and afterwards give each layer its own mode back.

    This calls `eval` and `train`, since a module may override them to switch state of its own.
    """
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])
        for module, mode in modes.items():
            if module.training != mode:
                module.train(mode)
