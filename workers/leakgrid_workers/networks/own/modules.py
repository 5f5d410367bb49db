"""Building the modules of a user's factory, a torchvision architecture or a frozen backbone."""

import difflib
import inspect
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.networks.built_in import Rescale
from leakgrid_workers.networks.runtime import upload
from leakgrid_workers.outputs.modules import logits_in
from leakgrid_workers.settings.own_models import Architecture, Backbone, PythonModel, Shapes, Torchvision
from leakgrid_workers.user_code.code import Code

_WITH_SIDE_HEADS = ("googlenet", "inception_v3")


class Wrapped(nn.Module):
    """Someone else's classifier, with the inputs of its last layer laid open."""

    def __init__(self, inner: nn.Module, prepare: nn.Module, head: str | None, outputs: int) -> None:
        super().__init__()
        self.inner, self.prepare, self._head, self._outputs = inner, prepare, head, outputs
        self.finish: nn.Module = nn.Identity() if outputs > 1 else Rescale()
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in inner.modules())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not mode:
            self.inner.eval()  # which torch calls only on the outermost module, and the user may have overridden
        return self

    def forward(self, x: Tensor) -> Tensor:
        # cuDNN has no backward pass for a recurrent layer in eval mode, and attacks need one.
        without_cudnn = self._is_recurrent and x.is_cuda and x.requires_grad
        # A tensor that the user's code makes with no device would be on the host.
        on_device = nullcontext() if x.is_cpu else x.device
        with on_device, torch.backends.cudnn.flags(enabled=False) if without_cudnn else nullcontext():
            # Batches are channels-last, on which the usual x.view(len(x), -1) fails.
            return self.finish(self._logits(self.inner(self.prepare(x.contiguous())), len(x)))

    def _logits(self, output: Any, rows: int) -> Tensor:
        """A single logit is that of the second of two classes."""
        logits = logits_in(output)
        if not isinstance(logits, Tensor):
            raise InputError(f"The model gives a {type(logits).__name__}, where it must give a tensor of logits.")
        if self._outputs <= 2 and logits.shape in ((rows,), ()) and logits.numel() == rows:
            logits = logits.reshape(rows, 1)
        if self._outputs == 2 and logits.shape == (rows, 1):
            return torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits

    def features(self, x: Tensor) -> Tensor:
        assert self._head is not None
        seen = []
        with self.inner.get_submodule(self._head).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self(x)
        return seen[-1]


class _ForImages(nn.Module):
    def __init__(self, size: int | None, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self._size, self._mean, self._std = size, mean, std

    def forward(self, x: Tensor) -> Tensor:
        if self._size and x.shape[2:] != (self._size, self._size):
            x = functional.interpolate(x, self._size, mode="bilinear", antialias=max(x.shape[2:]) > self._size)
        mean, std = (
            upload(np.array(values, np.float32), x.device)[:, None, None] for values in (self._mean, self._std)
        )
        return (x - mean) / std  # which also gives a grey image three channels


def network(settings: PythonModel | Torchvision, code: Code | None, shapes: Shapes, head: str | None) -> Wrapped:
    shape, classes = shapes
    if isinstance(settings, Torchvision):
        prepare = _ForImages(settings.image_size, (0.5,) * 3, (0.25,) * 3)
        return Wrapped(architecture(settings, num_classes=classes), prepare, head, classes)
    assert code is not None
    with seeded(0):  # what an import draws must not touch a repeat's own draws
        factory = code.factory()
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"{settings.factory} must be a function or a class, so that each repeat starts afresh. "
            f"It is a {type(factory).__name__}."
        )
    try:
        named = inspect.signature(factory).bind(input_shape=shape, num_classes=classes).kwargs is not None
    except (TypeError, ValueError):
        named = False
    inner = factory(input_shape=shape, num_classes=classes) if named else factory(shape, classes)
    if not isinstance(inner, nn.Module):
        raise InputError(f"{settings.factory} must return a torch.nn.Module, and returned a {type(inner).__name__}.")
    model = Wrapped(inner, nn.Identity(), head, classes)
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        model.eval()(torch.zeros(2, *shape))
    return model.train()


def train_by_loop(model: Wrapped, code: Code, x: Tensor, y: Tensor) -> None:
    """Have the user's `fit(model, x, y)` train the module. It may do so in place, or return the trained one."""
    assert code.loop is not None
    before = [each.detach().clone() for each in model.parameters()]
    if isinstance(returned := code.function(code.loop)(model.inner, x, y), nn.Module):
        model.inner = returned
    model.to(x.device)
    if all(map(torch.equal, before, model.parameters())):
        raise InputError("model.fit left the weights as they were. It must train the module that it is handed.")


def architecture(settings: Architecture, **options: Any) -> nn.Module:
    from torchvision import models  # slow to import

    name, known = settings.architecture, models.list_models(models)
    if name not in known:
        close = ", ".join(difflib.get_close_matches(name, known, n=5) or known)
        raise InputError(f"torchvision has no classifier {name!r}. It has {close}.")
    if name in _WITH_SIDE_HEADS:
        options |= {"aux_logits": False, "init_weights": True, "transform_input": isinstance(settings, Backbone)}
    if name.startswith("vit") and settings.image_size:
        options["image_size"] = settings.image_size
    return models.get_model(name, weights=None, **options)


class Embedding:
    """A frozen backbone's features, scaled to length 1.

    It is no `nn.Module`, so that training a model around it can reach neither its weights nor its BatchNorm.
    """

    def __init__(self, settings: Backbone, weights: bytes, device: str) -> None:
        with torch.random.fork_rng(devices=[]):
            body = architecture(settings)
        linear = [name for name, module in body.named_modules() if isinstance(module, nn.Linear)]
        if not linear:
            raise InputError(f"{settings.architecture} has no linear last layer to replace. Choose another.")
        body.set_submodule(linear[-1], nn.Identity())
        _load(body, linear[-1], settings, weights)
        prepare = _ForImages(settings.image_size, settings.mean, settings.std)
        self._layers = nn.Sequential(prepare, body).requires_grad_(False).eval().to(device)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.normalize(self._layers(x))

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Embedded(nn.Module):
    def __init__(self, embedding: Embedding) -> None:
        super().__init__()
        self._embedding = embedding

    def forward(self, x: Tensor) -> Tensor:
        return self._embedding(x)


def _load(body: nn.Module, head: str, settings: Backbone, weights: bytes) -> None:
    """Load the weights, and refuse any that don't fit exactly: they would give numbers that look right."""
    try:
        state = {name.removeprefix("module."): value for name, value in safetensors.torch.load(weights).items()}
    except safetensors.SafetensorError as error:
        raise InputError(f"{settings.weights} is damaged or cut short: {error}.") from None
    state = {name: value for name, value in state.items() if not name.lower().startswith((f"{head}.", "aux"))}
    wanted = body.state_dict()
    problems = {
        "lacks": [name for name in wanted if name not in state and not name.endswith("num_batches_tracked")],
        "has the extra": [name for name in state if name not in wanted],
        "has another shape of": [
            name for name in state if name in wanted and state[name].squeeze().shape != wanted[name].squeeze().shape
        ],
        "has NaN or infinity in": [name for name in state if not state[name].float().isfinite().all()],
    }
    for problem, names in problems.items():
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise InputError(
                f"{settings.weights} doesn't fit torchvision's {settings.architecture}: "
                f"it {problem} {', '.join(names[:3])}{more}."
            )
    body.load_state_dict(wanted | {name: value.reshape(wanted[name].shape) for name, value in state.items()})
