"""The built-in networks, and the folded form in which they are quickest to attack.

Each takes inputs in the data's own units, which are also the units of ε.
"""

import copy
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.settings.models import BuiltIn, Mlp, ModelConfig, Resnet18, SmallCnn, SmallResnet

_Norm = Callable[[int], nn.Module]


class Classifier(nn.Module):
    """A body that makes features, and a linear head, whose inputs FIL is measured on."""

    def __init__(self, body: nn.Module, head: nn.Linear, normalisation: tuple[float, float]) -> None:
        super().__init__()
        self.body, self.head = body, head
        self.finish: nn.Module = nn.Identity() if head.out_features > 1 else Rescale()
        self.centre, self.scale = normalisation

    def features(self, x: Tensor) -> Tensor:
        return self.body((x - self.centre).div_(self.scale))

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.head(self.features(x)))


class Rescale(nn.Module):
    """Takes a network's output to one column in a numeric target's own unit."""

    def __init__(self, centre: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        self.centre, self.scale = centre, scale

    def forward(self, x: Tensor) -> Tensor:
        return self.centre + self.scale * x.float().reshape(len(x), -1)


class FlattenMaps(nn.Flatten):
    """Hands its gradient back channels-last, since a layer whose two operands are laid out differently is slow."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def build(config: ModelConfig, data: DataConfig, keeps_rows_apart: bool = False) -> Classifier:
    """To keep rows apart, as DP-SGD must, GroupNorm takes the place of BatchNorm."""
    body = _BODIES[config.kind](config, data, _group_norm if keeps_rows_apart else nn.BatchNorm2d)
    return Classifier(body, nn.Linear(config.feature_count(data), data.outputs), data.normalisation)


def _group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(min(32, channels // 4), channels)


def _activation(config: BuiltIn, inplace: bool = False) -> nn.Module:
    return {"relu": nn.ReLU(inplace), "gelu": nn.GELU(), "tanh": nn.Tanh()}[config.activation]


def _mlp(config: Mlp, data: DataConfig, make_norm: _Norm) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([math.prod(data.input_shape), *config.hidden]):
        layers += [nn.Linear(inputs, outputs), _activation(config), *_dropout(config)]
    return nn.Sequential(*layers)


def _small_cnn(config: SmallCnn, data: DataConfig, make_norm: _Norm) -> nn.Module:
    channels, height, width = data.input_shape
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, *config.CHANNELS]):
        height, width = (height + 1) // 2, (width + 1) // 2
        # On a map of one pixel, a batch of one row would have no variance to normalise by.
        norm = [make_norm(outputs)] if height * width > 1 else []
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=not norm)
        layers += [convolution, *norm, _activation(config, inplace=True)]
    dense = nn.Linear(config.CHANNELS[-1] * height * width, config.feature_count(data))
    return nn.Sequential(*layers, FlattenMaps(), dense, _activation(config), *_dropout(config))


def _small_resnet(config: SmallResnet, data: DataConfig, make_norm: _Norm) -> nn.Module:
    def normed(channels: int) -> list[nn.Module]:
        return [make_norm(channels), _activation(config, inplace=True)]

    stem = config.CHANNELS[0]
    layers = [nn.Conv2d(data.input_shape[0], stem, 4, stride=2, padding=1, bias=False), *normed(stem)]
    for inputs, outputs in pairwise(config.CHANNELS):
        # Pooling comes before the norm, which then has a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.MaxPool2d(2), *normed(outputs)]
        layers += [Residual(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), *normed(outputs))]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), FlattenMaps(), *_dropout(config))


def _resnet18(config: Resnet18, data: DataConfig, make_norm: _Norm) -> nn.Module:
    from torchvision.models import resnet18  # slow to import

    body = resnet18(weights=None, norm_layer=make_norm)
    for block in [each for each in body.modules() if hasattr(each, "relu")]:
        block.relu = _activation(config, inplace=True)
    body.conv1 = nn.Conv2d(data.input_shape[0], 64, 3, padding=1, bias=False)
    body.maxpool, body.fc = nn.Identity(), nn.Dropout(config.dropout)
    return body


def _dropout(config: BuiltIn) -> list[nn.Module]:
    """Even an idle layer would shift the names of the stored weights after it."""
    return [nn.Dropout(config.dropout)] if config.dropout else []


_BODIES: dict[str, Callable[[Any, DataConfig, _Norm], nn.Module]] = {
    "mlp": _mlp,
    "small_cnn": _small_cnn,
    "small_resnet": _small_resnet,
    "resnet18": _resnet18,
}


def can_fold(model: nn.Module) -> bool:
    """True for built-in CNNs without GroupNorm. In a user's, a BatchNorm need not follow the layer before it."""
    kinds = {type(layer) for layer in model.modules()}
    return isinstance(model, Classifier) and nn.Conv2d in kinds and nn.GroupNorm not in kinds


def _gains_by_halving(layer: nn.Conv2d | nn.Linear, dtype: torch.dtype) -> bool:
    """`Halving` multiplies in NumPy, whose threads would fight torch's if there were several."""
    return (
        isinstance(layer, nn.Conv2d)
        and (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (2, 2), (1, 1))
        and layer.in_channels <= 32
        and (layer.weight.is_cpu and dtype != torch.bfloat16 and torch.get_num_threads() == 1)
    )


class Folded(nn.Module):
    """A frozen copy of `model` in eval mode, with each BatchNorm that follows a convolution merged into it."""

    def __init__(self, model: nn.Module, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        assert can_fold(model)
        self.twin = copy.deepcopy(model)
        self._layers: list[tuple[Any, Any, nn.BatchNorm2d | None]] = []
        for parent, twin_parent in list(zip(model.modules(), self.twin.modules(), strict=True)):
            for (name, layer), (next_name, following) in pairwise([*parent.named_children(), ("", None)]):
                if not isinstance(layer, nn.Conv2d | nn.Linear):
                    continue
                twin_layer: Any = twin_parent.get_submodule(name)
                norm = following if isinstance(following, nn.BatchNorm2d) else None
                if norm:
                    assert layer.bias is None
                    twin_layer.bias = nn.Parameter(torch.empty_like(norm.bias))
                    setattr(twin_parent, next_name, nn.Identity())
                if _gains_by_halving(layer, dtype):
                    setattr(twin_parent, name, Halving(twin_layer.weight, twin_layer.bias))
                self._layers.append((layer, twin_layer, norm))
        self._unmerged = [
            (model.get_submodule(name), twin_norm)
            for name, twin_norm in self.twin.named_modules()
            if isinstance(twin_norm, nn.BatchNorm2d)
        ]
        self.requires_grad_(False).eval().to(dtype)
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Catch up with the model. In place, since a CUDA graph reads the addresses that it recorded."""
        for layer, twin, norm in self._layers:
            weight, bias = layer.weight, layer.bias
            if norm:
                assert norm.running_var is not None
                assert norm.running_mean is not None
                scale = norm.weight * (norm.running_var + norm.eps).rsqrt_()
                weight, bias = weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
            twin.weight.copy_(weight)
            if bias is not None:
                twin.bias.copy_(bias)
        for layer, twin in self._unmerged:
            twin.load_state_dict(layer.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        return self.twin(x)


class Halving(nn.Module):
    """A frozen 3 × 3 convolution of stride 2. Its input gradient is one matrix product, where torch's is slow."""

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x: Tensor) -> Tensor:
        return _Halve.apply(x, self.weight, self.bias)


class _Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, ctx.shape = weight, x.shape
        return functional.conv2d(x, weight, bias, stride=2, padding=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _input_gradient(gradient, ctx.weight)[:, :, : ctx.shape[2], : ctx.shape[3]], None, None


def _input_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    """Output (i, j) reads the 2 × 2 block (i, j) through its last taps, and the blocks before it through its first."""
    (count, outputs, height, width), c = gradient.shape, weight.shape[1]
    rows, kernels = gradient.permute(0, 2, 3, 1).reshape(-1, outputs), weight.permute(0, 2, 3, 1).reshape(outputs, -1)
    taps = torch.from_numpy(rows.detach().numpy() @ kernels.detach().numpy())
    # Both are indexed [image, i, row of taps or of the block, j, column and channel].
    taps = taps.view(count, height, width, 3, 3 * c).transpose(2, 3)
    blocks = taps[:, :, 1:, :, c:].clone(memory_format=torch.contiguous_format)
    blocks[:, :, :, :-1, c:].add_(taps[:, :, 1:, 1:, :c])
    blocks[:, :-1, 1].add_(taps[:, 1:, 0, :, c:])
    blocks[:, :-1, 1, :-1, c:].add_(taps[:, 1:, 0, 1:, :c])
    return blocks.view(count, 2 * height, 2 * width, c).permute(0, 3, 1, 2)
