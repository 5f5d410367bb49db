"""What trainers share: a model's outputs and extras as `Signals`, and linear weights as a module."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.images import Images
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.signals import ACCOUNT, Signals, predictions

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Extras:
    """What is known of one model beyond its predictions, for each group of `Signals`."""

    members: Arrays = field(default_factory=dict)
    others: Arrays = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)


def output_signals(rows: Rows, logits: Array, *extras: Extras) -> Signals:
    """The signals of one model with cross-entropy loss, or for a numeric target with squared error."""
    return predicted_signals(rows, {"logits": logits.astype(np.float32), **predictions(logits, rows.y)}, *extras)


def predicted_signals(rows: Rows, predicted: Arrays, *extras: Extras) -> Signals:
    """`predicted` has a model's `predictions` and its `logits`."""
    if "residual" not in predicted:
        return model_signals(rows, predicted, predicted["logits"].argmax(axis=1), *extras)
    outputs = {name: values for name, values in predicted.items() if name != "logits"}
    errors = Extras(others={"squared_error": outputs["residual"][rows.n :] ** 2})
    return model_signals(rows, outputs, predicted["logits"], errors, *extras)


def model_signals(rows: Rows, outputs: Arrays, answers: Array, *extras: Extras) -> Signals:
    members: Arrays = {}
    others: Arrays = {}
    constant = len(np.unique(answers)) == 1 and len(np.unique(rows.y)) > 1
    models = {"collapsed_share": float(constant), "shadow_overlap": rows.shadow_overlap}
    for each in extras:
        members, others, models = members | each.members, others | each.others, models | each.diagnostics
    whose = {} if rows.people is None else {"person": rows.people}
    groups = ({"example_id": rows.ids, "label": rows.labels, **whose, **outputs}, members, others, models)
    return Signals.split(rows.n, *({name: np.asarray(group[name])[None] for name in group} for group in groups))


def mse_bound(data: DataConfig, information: Array) -> Array:
    """`information` is the trace of each row's Fisher information, in the data's own units."""
    # PCA's axes are orthonormal, so the trace is the same over pixels, of which there are more.
    return inverse(information / math.prod(data.SHAPE if isinstance(data, Images) else data.input_shape))


def inverse(information: Array) -> Array:
    """With no information the bound is infinite, which no table format can hold."""
    return np.divide(1, information, out=np.full(len(information), np.nan), where=information > 1e-300)


def split_off_account(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """Return the arrays without DP-SGD's account of Fisher information, and that account."""
    account = {name: values for name, values in arrays.items() if name.startswith(ACCOUNT)}
    return {name: values for name, values in arrays.items() if name not in account}, account


def accounted_fil(data: DataConfig, rows: Rows, account: Arrays) -> Extras:
    """Return the FIL that DP-SGD added up for each member as it trained, if it did."""
    if not account:
        return Extras()
    trace, in_units, variance, steps = (account[ACCOUNT + name] for name in ("trace", "in_units", "variance", "steps"))
    inputs, natural = math.prod(data.input_shape), slice(rows.n - rows.planted)
    members = dict.fromkeys(("fil", "fil_features"), np.sqrt(trace)) | {
        "dfil": trace / inputs,
        "dfil_error": np.sqrt(variance) / inputs,
        "mse_bound": mse_bound(data, in_units),
    }
    diagnostics = {
        "mse_bound_min": float(mse_bound(data, in_units[natural].max(keepdims=True))[0]),
        "fil_unsampled_share": float((steps[natural] == 0).mean()),
    }
    return Extras(members, diagnostics=diagnostics)


def linear_module(w: Array, intercept: bool) -> "nn.Sequential":
    """`w` has a row for each output, and any intercept as its last column."""
    import torch  # most linear models are trained without it

    layer = torch.nn.Linear(w.shape[1] - intercept, len(w), bias=intercept, device="meta")
    state = {"weight": w[:, :-1], "bias": w[:, -1]} if intercept else {"weight": w}
    layer.load_state_dict({name: torch.tensor(state[name], dtype=torch.float32) for name in state}, assign=True)
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
