"""Running a user's torch module, and leaving it as it was."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from itertools import chain, product
from typing import Any

import numpy as np

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.outputs.containers import Inputs, as_numpy, fresh, mapped
from leakgrid_workers.outputs.ways import Call, FirstThatWorks, spread

_MOST_ROWS, _MOST_VALUES = 256, 2**21
_ROWS_OF_TOKENS = 32
"""For tokens and texts, whose size says little of the memory that they take."""


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def language_model_in(model: Any) -> Any:
    """Return Hugging Face's causal language model, if this is one, or one's pipeline or wrapper. Otherwise None."""
    model = model.model if getattr(model, "task", None) == "text-generation" else model
    while (
        is_module(model) and (wrapped := {"_orig_mod", "module"} & model._modules.keys()) and len(model._modules) == 1
    ):
        model = model._modules[wrapped.pop()]  # as torch.compile and DataParallel leave it
    writes = is_module(model) and hasattr(model, "can_generate") and model.can_generate()
    return model if writes and not model.config.is_encoder_decoder else None


def batch_size(x: Any) -> int:
    if "float" not in str(getattr(x, "dtype", "float" * hasattr(x, "columns"))):
        return _ROWS_OF_TOKENS
    return int(np.clip(_MOST_VALUES // max(math.prod(x.shape[1:]), 1), 2, _MOST_ROWS))


@contextmanager
def running(module: Any) -> Iterator[Call]:
    """Yield a function from a batch of rows to the module's scores.

    The rows are given as they are, on the module's device. They are converted only if the module can't take them so.
    """
    import torch

    stored = next(chain(module.parameters(), module.buffers()), torch.zeros(()))
    kind = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)

    def moved(rows: Any) -> Any:
        return rows.to(stored.device) if hasattr(rows, "to") else rows

    def as_tensor(rows: Any) -> Any:
        if hasattr(rows, "iloc") and rows.to_numpy().dtype == object:  # as when some columns are true or false
            rows = rows.astype(float)
        return moved(rows if torch.is_tensor(rows) else torch.from_numpy(as_numpy(rows).copy()))

    def as_floats_or_tokens(rows: Any) -> Any:
        return (rows := as_tensor(rows)).to(kind if rows.is_floating_point() else torch.long)

    def call(with_gradients: bool, convert: Call, hand_over: Call, x: Any) -> Any:
        _check_mask(module, x)
        with torch.set_grad_enabled(with_gradients):
            return logits_in(hand_over(mapped(convert, fresh(x))))

    conversions = moved, lambda rows: rows, as_tensor, as_floats_or_tokens, lambda rows: as_tensor(rows).to(kind)
    ways = product((False, True), conversions, (module, partial(spread, module)))
    with as_it_is_used(module):
        yield FirstThatWorks([partial(call, *way) for way in ways])


@contextmanager
def as_it_is_used(module: Any) -> Iterator[None]:
    with _in_eval_mode(module), in_full_precision():
        yield


@contextmanager
def _in_eval_mode(module: Any) -> Iterator[None]:
    """Put its modes, attributes and buffers back afterwards.

    A copy won't do: some modules can't be copied, and the hooks and lambdas of others still act on the original.
    """
    attributes = [(part, part.training, dict(vars(part))) for part in module.modules()]
    buffers = [(part, *each, each[1].clone()) for part, *_ in attributes for each in part.named_buffers(recurse=False)]
    # An embedding with a max_norm shortens its own weights as it looks them up.
    buffers += [
        (part, "weight", part.weight, part.weight.detach().clone())
        for part, *_ in attributes
        if getattr(part, "max_norm", None)
    ]
    try:
        with suppress(NotImplementedError):  # an exported module has no modes
            module.eval()
        yield
    finally:
        for part, was_training, _ in attributes:
            if part.training != was_training:
                part.train(was_training)  # which may do more than set the flag
        for part, _, before in attributes:
            vars(part).clear()
            vars(part).update(before)
        for part, name, buffer, values in buffers:
            if getattr(part, name) is not buffer:
                setattr(part, name, buffer)
            if not buffer.is_sparse and not buffer.equal(values):
                buffer.data = values


def _check_mask(module: Any, x: Any) -> None:
    """A Hugging Face model reads padding as words unless it gets a mask, and says nothing."""
    if not hasattr(getattr(module, "config", None), "pad_token_id"):
        return
    if (isinstance(x, list) or getattr(x, "ndim", 0) == 1) and isinstance(next(iter(x)), str):
        raise InputError("The rows are texts, and the model takes tokens, so pass its tokenizer=.")
    if isinstance(x, tuple | Inputs):
        x = dict(zip(signature(module.forward).parameters, x, strict=False))
    mask = x.get("attention_mask") if isinstance(x, Mapping) else None
    if getattr(mask, "ndim", 0) == 2 and not (as_numpy(mask).any(axis=1).all() and as_numpy(mask).max() <= 1):
        raise InputError("What the model gets as its attention_mask is no mask. Give its inputs by name, as a dict.")
    if (pad := module.config.pad_token_id) is None:
        return
    ids: Any = x.get("input_ids") if isinstance(x, Mapping) and x.get("attention_mask") is None else x
    if "int" in str(getattr(ids, "dtype", "")) and ids.ndim == 2 and (ids[:, [0, -1]] == pad).any():
        raise InputError(
            "The rows are padded and have no attention_mask, so the model would read the padding as words. Give all "
            "that the tokenizer returns as X, or give the texts and tokenizer=. If the model was trained with no mask, "
            "give one of ones."
        )


def logits_in(output: Any) -> Any:
    """Return the `logits` entry or attribute of a module's output, or a tuple's first item."""
    if isinstance(output, Mapping) and "logits" not in output:
        keys = ", ".join(map(repr, output))[:200]
        raise InputError(f"The model gives a dict with {keys}. Its class scores must be under 'logits'.")
    output = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
    return output[0] if isinstance(output, tuple | list) and output else output


def use_full_precision() -> None:
    """Turn off TF32 and the like, which keep too few bits to rank losses by."""
    torch = sys.modules["torch"]
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def in_full_precision() -> Iterator[None]:
    """Put the caller's own settings back afterwards."""
    torch = sys.modules["torch"]
    with ExitStack() as undo:
        for each in (
            torch.backends.cuda.matmul,
            torch.backends.mkldnn.matmul,
            torch.backends.cudnn.conv,
            torch.backends.cudnn.rnn,
        ):
            undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
        with suppress(RuntimeError):  # the older settings can't be read once the newer ones are used
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        use_full_precision()
        yield
