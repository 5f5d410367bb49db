"""Training a network to the end, with its curves, and checkpoints from which any machine can carry on."""

import copy
import json
import math
import random
import time
from collections.abc import Generator
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid_workers.base.arrays import Arrays
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.base.generators import preserved
from leakgrid_workers.base.updates import Checkpointing, Update
from leakgrid_workers.descent.adversary import log_odds
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Batches, Training, row_loss
from leakgrid_workers.networks.own.hidden_state import hidden_state
from leakgrid_workers.settings.methods import Step
from leakgrid_workers.settings.own_models import OwnNetwork
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.signals import HISTORY, predictions

CURVE_ROWS = 500


def fit(
    model: nn.Module, data: Resident, recipe: Recipe, repeat: int, checkpointing: Checkpointing, has_curves: bool = True
) -> Generator[Update, None, Arrays]:
    """Train in place. Return the curves, the `predictions` at each audit epoch under `HISTORY`, and any `ACCOUNT`."""
    assert recipe.descent is not None
    training, device = Training(model, data, recipe, repeat), str(data.y.device)
    at_the_start = _hidden_state(training, recipe)
    if checkpointing.latest:
        restore(training, device, checkpointing.latest)
        with preserved(device):
            yield Update(training.epochs_done, resumed=True)

    updated = saved = time.monotonic()
    for running_loss in training.epochs():
        _record(training, data, recipe, repeat, running_loss, has_curves)
        _sums(training)  # or each step's part would pile up on the device
        now = time.monotonic()
        is_due = now - saved >= checkpointing.seconds
        if training.epochs_done == recipe.descent.epochs or not (
            is_due or now - updated >= checkpointing.update_seconds
        ):
            continue
        update = Update(training.epochs_done, graph_problem=training.batches.graph_problem)
        if is_due and (at_the_start is None or _hidden_state(training, recipe) != at_the_start):
            update = replace(update, cannot_checkpoint=True)
        elif is_due:
            update = replace(update, checkpoint=capture(training, device))
        with preserved(device):  # when an update falls is chance, so what the caller draws must not count
            yield update
        updated = time.monotonic()
        saved = updated if is_due else saved
    return {name: np.array(values) for name, values in training.curves.items()} | _sums(training)


def _sums(training: Training) -> Arrays:
    return training.account.read() if training.account else {}


def _hidden_state(training: Training, recipe: Recipe) -> bytes | None:
    """Hash the state that a checkpoint would miss. Return None if it can't be read."""
    if any(momentum.is_sparse for momentum in _remembered(training).values()):
        return None
    return hidden_state(training.model) if isinstance(recipe.model, OwnNetwork) else b""


def _record(
    training: Training, data: Resident, recipe: Recipe, repeat: int, running_loss: Tensor, has_curves: bool
) -> None:
    descent, model, epoch = recipe.descent, training.model, training.epochs_done
    assert descent is not None
    is_recorded, is_audited = epoch in descent.curve_epochs(), epoch in (descent.audit_epochs or ())
    if not (is_recorded or is_audited):
        return  # reading the loss would make the host wait for a GPU
    if not math.isfinite(running_loss):
        raise NumericalError(f"Training diverged: the loss is {running_loss} in epoch {epoch}. Lower train.lr.")
    if epoch == descent.epochs:
        _settle_batch_norm(model, data, recipe, repeat)
    if is_recorded and has_curves:
        for name, value in {"epoch": float(epoch), "running_loss": float(running_loss), **_losses(model, data)}.items():
            training.curves[name].append(value)
    if is_audited:
        # A copy is settled, so that auditing leaves the training as it would have been.
        snapshot = copy.deepcopy(model)
        if epoch < descent.epochs:
            _settle_batch_norm(snapshot, data, recipe, repeat)
        for name, values in predictions(data.logits(snapshot), data.y.cpu().numpy()).items():
            training.curves[HISTORY + name].append(values)


def _losses(model: nn.Module, data: Resident) -> dict[str, float]:
    count, losses = min(data.n - data.planted, CURVE_ROWS), {}
    for side, rows in (("train", slice(count)), ("test", slice(data.n, min(data.n + count, data.first_canary)))):
        margins = data.map(model, lambda x, y: log_odds(model(x), y), rows).astype(np.float64)
        losses[f"{side}_loss"] = (margins**2 / 2 if data.y.is_floating_point() else np.logaddexp(0, -margins)).mean()
    return losses


def _settle_batch_norm(model: nn.Module, data: Resident, recipe: Recipe, repeat: int) -> None:
    """Measure BatchNorm's statistics afresh, at the final weights, on the kind of batches trained on.

    Running averages lag, and small n means few steps, so they would bias every result by an amount that depends on n.
    """
    # A layer that its model keeps in eval mode is frozen, and keeps its statistics.
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training}
    if not momenta:
        return
    batches = Batches(copy.deepcopy(model), data, recipe, repeat)
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    # Forked, or an audit would change what dropout draws next.
    with torch.no_grad(), torch.random.fork_rng([data.y.device] if data.y.is_cuda else []):
        for _, x, y in batches:
            recipe.method.losses(Step(model, batches.perturb, row_loss(recipe)), x, y)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def capture(training: Training, device: str) -> bytes:
    plain = {
        "epochs_done": training.epochs_done,
        "generators": [rng.bit_generator.state for rng in training.generators],
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
    }
    tensors = {
        "plain": torch.frombuffer(bytearray(json.dumps(plain, default=np.ndarray.tolist).encode()), dtype=torch.uint8),
        "generator/cpu": torch.get_rng_state(),
        **({"generator/cuda": torch.cuda.get_rng_state(device)} if device.startswith("cuda") else {}),
        **{f"model/{name}": tensor for name, tensor in _tensors(training.model).items()},
        **_remembered(training),
        **{name: torch.from_numpy(values) for name, values in _sums(training).items()},
        **{f"curve/{name}": torch.from_numpy(np.array(values)) for name, values in training.curves.items()},
    }
    # Copied, since safetensors refuses tensors that share memory.
    return safetensors.torch.save(
        {name: each.detach().to("cpu", copy=True).contiguous() for name, each in tensors.items()}
    )


def restore(training: Training, device: str, checkpoint: bytes) -> None:
    stored = safetensors.torch.load(checkpoint)
    plain = json.loads(stored["plain"].numpy().tobytes())
    training.epochs_done = plain["epochs_done"]
    for rng, state in zip(training.generators, plain["generators"], strict=True):
        rng.bit_generator.state = state
    version, words, spare = plain["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(plain["numpy"])
    torch.set_rng_state(stored["generator/cpu"])
    if device.startswith("cuda") and "generator/cuda" in stored:
        torch.cuda.set_rng_state(stored["generator/cuda"], device)

    # Into tensors of the original memory layout, which decides the order of sums.
    for name, tensor in _tensors(training.model).items():
        tensor.detach().copy_(stored[f"model/{name}"])
    for name, values in _sums(training).items():
        values[:] = stored[name].numpy()
    for key, tensor in stored.items():
        group, _, name = key.partition("/")
        if group in ("momentum", "square", "steps"):
            parameter = training.model.get_parameter(name)
            placed = tensor if group == "steps" else torch.empty_like(parameter).copy_(tensor)
            training.optimiser.state[group][parameter] = placed
        elif group == "curve":
            training.curves[name] = list(tensor.numpy())


def _remembered(training: Training) -> dict[str, Tensor]:
    """Return the optimiser's state by names such as "momentum/head.bias"."""
    names: dict[Tensor, str] = {each: name for name, each in training.model.named_parameters()}
    state = training.optimiser.state
    return {f"{group}/{names[each]}": tensor for group in state for each, tensor in state[group].items()}


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and all buffers, including those that `state_dict` leaves out."""
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}
