"""Choosing the strongest attack. The one that scored best on a model would overstate its leak, so others choose."""

from collections.abc import Iterable, Sequence

import numpy as np

from leakgrid_workers.audit.measures import auc, tpr_at
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.base.arrays import Array, Arrays

_OVERRULED_FROM = 4
"""Standard errors by which another attack must beat the chosen one. Chance alone all but never gets there."""


def strength(kind: str, scores: Array, member: Array) -> Array:
    """Reduce [..., model, repeat, example] to [..., repeat]. AUCs are averaged over the models, and rates pooled."""
    members, others = (scores[..., side].reshape(*scores.shape[:-1], -1) for side in (member, ~member))
    if kind == "auc":
        return auc(members, others).mean(axis=-2)
    return tpr_at(_pooled(members), _pooled(others), LEAKAGE_KINDS[kind])


def _pooled(values: Array) -> Array:
    return values.swapaxes(-3, -2).reshape(*values.shape[:-3], values.shape[-2], -1)


def choose_on_stand_ins(batches: Iterable[tuple[Array, Array]], kinds: Sequence[str]) -> Arrays:
    """For each kind of metric and each repeat, find the attack that does best on references in the target's place.

    A batch has their scores, indexed [attack, model, repeat, example], and which rows they were trained on.
    """
    totals = sum(np.stack([strength(kind, *batch) for kind in kinds]) for batch in batches)
    by_kind = dict(zip(kinds, np.asarray(totals), strict=True))
    # Rates often tie, and the AUC then decides.
    return {kind: (by_kind[kind] + 1e-9 * by_kind["auc"]).argmax(axis=0) for kind in kinds}


def choose_on_other_repeats(values: Array, paired: bool) -> Array:
    """Give each repeat the option that did best on the repeats that follow it, up to half-way round a circle.

    `values` is indexed [option, repeat]. From three units on, no two choose for each other. That would tie their
    values, and make intervals too narrow. A lone unit takes the first option.
    """
    units = np.arange(values.shape[1]) // (2 if paired else 1)
    count = units[-1] + 1
    following = 1 if count == 2 else (count - 1) // 2
    running = np.tile([np.bincount(units, each) for each in values], 2).cumsum(axis=1)
    return (running[:, units + following] - running[:, units]).round(9).argmax(axis=0)


def unless_overruled(chosen: str, scores: Arrays, sides: Sides) -> str:
    """Return the chosen attack, unless another is plainly stronger, as it can be if the references are poor."""
    if len(scores) == 1:
        return chosen
    found = {name: sides.auc(Standing.of(values, sides.member)) for name, values in scores.items()}
    strongest = max(found, key=lambda name: found[name][0].mean)
    # The error of guessing, since a few rows can show none.
    error = np.hypot(*(0.5 / np.sqrt(found[name][1]) for name in (chosen, strongest)))
    return strongest if found[strongest][0].mean - found[chosen][0].mean > _OVERRULED_FROM * error else chosen
