"""What the trainers share."""

from dataclasses import dataclass, field

import numpy as np

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.errors import NumericalError
from leakgrid_workers.models.softmax import log_odds
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.signals import Signals


@dataclass(frozen=True)
class Work:
    """Consecutive repeats of one recipe. Only `linear_loss` is given more than one at a time."""

    recipe: Recipe
    first: int
    rows: list[Rows]
    device: str = "cpu"


@dataclass(frozen=True)
class Trained:
    weights: Arrays
    curves: Arrays = field(default_factory=dict)
    """`epoch`, and each curve's mean over the repeats. Empty for a model that is solved, not descended to."""


def check_logits(logits: Array) -> Array:
    if not np.isfinite(logits).all():
        raise NumericalError("Training diverged: the model gives NaN or infinite logits. Lower train.lr.")
    return logits


def top_class_credit(logits: Array, y: Array) -> Array:
    """1 for a correct prediction. Tied classes share the credit, as if one were picked at random."""
    is_top = logits == logits.max(axis=1, keepdims=True)
    return (is_top[np.arange(len(y)), y] / is_top.sum(axis=1)).astype(np.float32)


def classifier_signals(
    rows: Rows, logits: Array, robust_correct: Array, fil: Arrays, diagnostics: dict[str, float] | None = None
) -> Signals:
    """The signals of one model with cross-entropy loss."""
    margins = log_odds(logits, rows.y)
    shared = {
        "example_id": rows.ids,
        "label": rows.labels,
        "logits": logits.astype(np.float32),
        "margin": margins,
        "loss": np.logaddexp(0, -margins),
        "correct": top_class_credit(logits, rows.y),
    }
    constant = len(np.unique(logits.argmax(axis=1))) == 1 and len(np.unique(rows.y)) > 1
    models = {
        "collapsed_share": float(constant),
        "shadow_overlap": rows.shadow_overlap,
        **(diagnostics or {}),
    }
    groups = (shared, fil, {"robust_correct": robust_correct}, models)
    return Signals.split(rows.n, *({name: np.asarray(group[name])[None] for name in group} for group in groups))
