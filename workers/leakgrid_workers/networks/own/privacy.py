"""What DP-SGD must know of a user's module: whether it mixes rows, and whether its gradient is continuous in them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode

from leakgrid_workers.base.generators import seeded
from leakgrid_workers.networks.own.hidden_state import hidden_state
from leakgrid_workers.networks.runtime import awakened

_SMOOTH = """
    add sub rsub mul div neg mm bmm addmm baddbmm convolution sum mean var var_mean cumsum pow rsqrt exp log sin cos erf
    tanh sigmoid gelu silu mish softplus glu log_sigmoid_forward softmax safe_softmax log_softmax
    native_group_norm native_layer_norm native_batch_norm weight_norm_interface
    avg_pool2d avg_pool3d adaptive_avg_pool2d upsample_bilinear2d upsample_bilinear2d_aa upsample_nearest2d
    scaled_dot_product_flash_attention_for_cpu mkldnn_rnn_layer
    view unsafe_view t transpose permute expand repeat squeeze unsqueeze select slice index index_select flip roll
    cat stack split unsafe_split split_with_sizes unbind as_strided constant_pad_nd reflection_pad2d
    clone copy to_copy alias empty_like zeros_like ones_like new_zeros new_ones bernoulli
""".split()  # noqa: SIM905
"""torch's operators with a continuous gradient. Any other is taken to jump, since a false bound is worse than none.

`detach` is not among them, because it would hide a path from the derivative.
"""
_MOST_SEEDS, _MULTIPLICATIONS_TRIED = 20, 2 * 10**9


def privacy_traits(
    build: Callable[[], nn.Module], x: Tensor, others: Tensor, multiplications: int
) -> tuple[str | None, str | None]:
    """Return the `mixing` and the `jump` of a new model. No failure here may stop a sweep that has no DP-SGD."""
    try:
        with seeded(0):
            model = awakened(build()).train()
        seeds = min(max(_MULTIPLICATIONS_TRIED // (2 * len(x) * multiplications + 1), 1), _MOST_SEEDS)
        return mixing(model, x, others, seeds), jump(model, x)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        return f"leakgrid can't check that this model keeps rows apart ({cause})", "code that can't be checked"


@torch.no_grad()
def mixing(model: nn.Module, x: Tensor, others: Tensor, seeds: int = _MOST_SEEDS) -> str | None:
    """Run two copies on batches that share only their first row. Its output and their state must then agree."""
    for name, layer in model.named_modules():
        if isinstance(layer, _BatchNorm) and layer.training:
            return f"the layer {name.removeprefix('inner.')} is a {type(layer).__name__}, which mixes a batch's rows"
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm:
            return f"the layer {name.removeprefix('inner.')} has a max_norm, which rewrites the rows that it looks up"
    twins, batches = [copy.deepcopy(model) for _ in range(2)], (x, torch.cat([x[:1], others[1:]]))
    before = hidden_state(twins[0])
    for seed in range(seeds):  # a model may mix only now and then
        outputs = []
        for twin, batch in zip(twins, batches, strict=True):
            with seeded(seed):
                outputs.append(twin(batch.clone())[0])
        if not torch.allclose(outputs[0], outputs[1], rtol=1e-5, atol=1e-7):
            return "in training, the model's output for one row depends on the other rows of its batch"
    tensors = ([each.to_dense() for each in (*twin.parameters(), *twin.buffers())] for twin in twins)
    if not all(map(torch.equal, *tensors)) or hidden_state(twins[0]) not in (before, hidden_state(twins[1])):
        return "in training, the model keeps something of its inputs that no gradient put there"
    return None


@torch.no_grad()
def jump(model: nn.Module, x: Tensor) -> str | None:
    """Return the first operator that the inputs pass through and that is not known to be smooth."""
    twin = copy.deepcopy(model)
    with seeded(0), _Follower(x := x.clone()) as follower:
        twin(x)
    return follower.rough[0] if follower.rough else None


class _Follower(TorchDispatchMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._reached = [x]
        self.rough: list[str] = []

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # By storage, so that writing to a view reaches all that share it.
        reached = {each.untyped_storage().data_ptr() for each in self._reached}
        if any(each.untyped_storage().data_ptr() in reached for each in _tensors([*args, *(kwargs or {}).values()])):
            name, made = func.__name__.partition(".")[0].strip("_"), _tensors([result])
            self._reached += made
            if name not in _SMOOTH or (kwargs or {}).get("rounding_mode"):
                self.rough.append(name)
            elif made and made[0].dtype not in (torch.float32, torch.float64):
                self.rough.append("a cast that rounds")
        return result


def _tensors(values: list[Any]) -> list[Tensor]:
    flat = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
    return [each for each in flat if isinstance(each, Tensor) and each.layout == torch.strided and each.numel()]
