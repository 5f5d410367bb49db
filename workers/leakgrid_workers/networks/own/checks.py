"""What a module must do for its numbers to be right, tried on some of the rows that it will be given."""

import copy
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.networks.own.modules import Wrapped
from leakgrid_workers.settings.own_models import Shapes, Trial

ROWS = 7
_MOST_COLUMNS_TRIED = 50
_SHAKES, _SIGNS_TRIED = 8, 40


def examine(name: str, model: Wrapped, shapes: Shapes, rows: Tensor) -> Trial:
    """Refuse a model that would give wrong numbers, and describe any other. Errors of its own are passed on.

    `rows` are at least twice `ROWS` inputs.
    """
    classes, x, others = shapes[1], rows[:ROWS].clone().requires_grad_(), rows[ROWS : 2 * ROWS]
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"{name} gives a model with no weights to train.")
    take_two_steps(name, model, x, classes)
    _check_storable(name, model)

    _check_learns_nothing(name, model.eval(), x.detach(), others)
    with FlopCounterMode(display=False) as counter:
        logits = _logits(name, model, x, classes)
    if classes > 1 and _gives_probabilities(model, x.detach()):
        raise InputError(f"{name} gives probabilities, and the loss needs logits. Remove the last softmax or sigmoid.")
    if classes == 2 and not logits[:, 0].any() and _keeps_its_sign(model, x.detach()):
        raise InputError(
            f"{name} gives one output that never changes sign, so it can predict only one class. A logit must be free "
            "to. Remove the last LogSigmoid or ReLU."
        )
    is_random, alone = not torch.equal(logits, model(x)), _logits(name, model, x[:1], classes)
    if not is_random and (alone - logits[:1]).abs().max() > 1e-3 * logits.abs().max() + 1e-6:
        raise InputError(
            f"{name} lets the rows of a batch affect each other in eval mode, so no score would be one example's. "
            "Look for a missing batch_first=True, or statistics of the batch."
        )
    with torch.no_grad():
        for batch in rows.split(ROWS):  # they hold each column's extremes, such as the largest code
            _logits(name, model, batch, classes)
    has_gradient = x.grad is not None and bool(x.grad.any())
    return Trial(
        shapes,
        *_head(model, x),
        counter.get_total_flops() // (2 * ROWS),
        is_random,
        has_gradient=has_gradient,
        stepwise=() if is_random else _stepwise(model, x, others),
    )


@torch.no_grad()
def _gives_probabilities(model: Wrapped, x: Tensor) -> bool:
    """Logits can lie from 0 to 1 by chance. Only probabilities stay there however the weights are shaken."""
    with seeded(0):
        for is_training in (False, True):
            twin = copy.deepcopy(model).train(is_training)
            seen: list[Tensor] = []
            while len(seen) < _SHAKES and all(((each >= 0) & (each <= 1)).all() for each in seen):
                seen.append(twin(x.clone()).nan_to_num(0))
                for parameter in twin.parameters():
                    parameter.add_(torch.randn_like(parameter, dtype=torch.float32).to(parameter.dtype))
            outputs = torch.stack(seen)
            if outputs.min() >= 0 and 0 < outputs.max() <= 1:
                return True
    return False


@torch.no_grad()
def _keeps_its_sign(model: Wrapped, x: Tensor) -> bool:
    twin, signs = copy.deepcopy(model), set[float]()
    with seeded(0):
        for _ in range(_SIGNS_TRIED):
            for parameter in twin.parameters():
                parameter.copy_(torch.randn_like(parameter, dtype=torch.float32))
            if len(signs := signs | set(twin(x.clone())[:, 1].sign().nan_to_num(0).tolist()) - {0}) > 1:
                return False
    return len(signs) == 1


@torch.no_grad()
def _stepwise(model: Wrapped, x: Tensor, others: Tensor) -> tuple[int, ...]:
    """Find the columns of a table that move the outputs and yet have no gradient, as an embedding's codes do."""
    if x.ndim != 2:
        return ()
    flat = torch.ones(x.shape[1], dtype=torch.bool) if x.grad is None else ~x.grad.any(0)
    found, logits = [], model(x)
    for column in flat.nonzero()[:_MOST_COLUMNS_TRIED, 0].tolist():
        changed = x.detach().clone()
        changed[:, column] = others[:, column]
        found += [] if torch.equal(model(changed), logits) else [column]
    return tuple(found)


def check_fresh(name: str, first: nn.Module, second: nn.Module) -> None:
    places = [{each.data_ptr() for each in chain(model.parameters(), model.buffers())} for model in (first, second)]
    if places[0] & places[1] - {0}:
        raise InputError(
            f"{name} gives the same weights on each call, so one repeat would go on training another's model. "
            "Build the layers inside it, or use copy.deepcopy of the shared ones."
        )


def _logits(name: str, model: nn.Module, x: Tensor, classes: int) -> Tensor:
    logits, wanted = model(x), (len(x), classes)
    if logits.shape != wanted:
        found = f"the shape {tuple(logits.shape)} for a batch of {len(x)}"
        raise InputError(f"{name} gives {found}. It must give logits in the shape {wanted}.")
    if not logits.isfinite().all():
        raise InputError(f"{name} gives NaN or infinite logits before any training.")
    return logits


def take_two_steps(name: str, model: nn.Module, x: Tensor, classes: int) -> None:
    """Train a little. The first step wakes any layer that starts at zero."""
    for _ in range(2):
        logits, y = _logits(name, model, x, classes), torch.arange(ROWS)
        (
            functional.cross_entropy(logits, y % classes) if classes > 1 else (logits[:, 0] - y).square().mean()
        ).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.sub_(1e-5 * parameter.grad.to_dense().sign())
        model.zero_grad()


def _check_learns_nothing(name: str, model: nn.Module, x: Tensor, others: Tensor) -> None:
    """Show two copies of the model different inputs. Their outputs for `x` must then still agree."""
    outputs = []
    for shown in (x, others):
        with seeded(0), torch.no_grad():
            (twin := copy.deepcopy(model))(shown)
            outputs.append(twin(x))
    if (outputs[0] - outputs[1]).norm() > 1e-6 * outputs[0].norm():
        raise InputError(
            f"{name} goes on learning in eval mode, so it would learn from the non-members and the attacks. "
            "Change its state only if self.training is true, and draw any noise from torch's global generator."
        )


def _check_storable(name: str, model: nn.Module) -> None:
    try:
        for tensor in copy.deepcopy(model).state_dict().values():
            tensor.numpy()
    except (RuntimeError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name} gives a model that can't be copied and stored: {str(error)[:200]}. Keep its state in float32, "
            "keep no outputs as attributes, and take weight_norm from torch.nn.utils.parametrizations."
        ) from None


def _head(model: Wrapped, x: Tensor) -> tuple[str | None, int]:
    """The last linear layer and its width, if the logits are its output or their log-softmax."""
    calls: list[tuple[str, Tensor, Tensor]] = []
    for path, layer in model.inner.named_modules():
        if type(layer) in (nn.Linear, nn.LazyLinear):
            layer.register_forward_hook(lambda _, inputs, output, path=path: calls.append((path, inputs[0], output)))
    logits = model(x)
    head, inputs, output = calls[-1] if calls else ("", x, x[:0])
    if logits.shape[1] == 2 and output.shape == (len(x), 1):
        logits = logits[:, 1:] - logits[:, :1]
    if logits.shape[1] > 1 and output.shape == logits.shape:
        output, logits = output.log_softmax(1), logits.log_softmax(1)
    is_head = output.shape == logits.shape and torch.allclose(output, logits, atol=1e-5)
    return (head, inputs.shape[1]) if is_head else (None, 0)
