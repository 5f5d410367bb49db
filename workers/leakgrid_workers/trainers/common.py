"""What the trainers share."""

from dataclasses import dataclass, field

import numpy as np

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.signals import Signals, predictions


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


@dataclass(frozen=True)
class Findings:
    """What is known of one model beyond its predictions, for each group of `Signals`."""

    members: Arrays = field(default_factory=dict)
    others: Arrays = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)


def classifier_signals(rows: Rows, logits: Array, *findings: Findings) -> Signals:
    """The signals of one model with cross-entropy loss."""
    shared = {"example_id": rows.ids, "label": rows.labels, "logits": logits.astype(np.float32)}
    constant = len(np.unique(logits.argmax(axis=1))) == 1 and len(np.unique(rows.y)) > 1
    members: Arrays = {}
    others: Arrays = {}
    models = {"collapsed_share": float(constant), "shadow_overlap": rows.shadow_overlap}
    for each in findings:
        members, others, models = members | each.members, others | each.others, models | each.diagnostics
    groups = (shared | predictions(logits, rows.y), members, others, models)
    return Signals.split(rows.n, *({name: np.asarray(group[name])[None] for name in group} for group in groups))
