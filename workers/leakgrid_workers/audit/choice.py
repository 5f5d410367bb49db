"""Choosing the strongest attack. The one that scored best on a model would overstate its leak, so others choose."""

from collections.abc import Iterable, Sequence

import numpy as np

from leakgrid_workers.audit.measures import auc, tpr_at
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.base.arrays import Array, Arrays

_BY_CHANCE = 0.0027
"""How often another attack may seem surely better than the chosen one, or surely worse, by luck."""
_RATES_FROM = 500
_FAR_AHEAD = 4
"""In standard errors of guessing."""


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
    values, and make intervals too narrow. A lone unit chooses for itself: it has no interval to spoil, and that errs
    far less than a fixed choice does.
    """
    units = np.arange(values.shape[1]) // (2 if paired else 1)
    count = units[-1] + 1
    following = max((count - 1) // 2, 1)
    running = np.tile([np.bincount(units, each) for each in values], 2).cumsum(axis=1)
    return (running[:, units + following] - running[:, units]).round(9).argmax(axis=0)


def choose_on_other_people(scores: Arrays, sides: Sides, kind: str) -> tuple[str, Array]:
    """Score each person's rows by the attack that does best on one half of the other people.

    Return the attack that was chosen most often, and each row's rank by its own. Two halves that chose for each other
    would make the interval too narrow, so the people stand in a circle, as repeats do.
    """
    from scipy.stats import rankdata  # a second to import, which planning should not pay

    ranks = (rankdata(list(scores.values()), axis=1) - 0.5) / len(sides.member)
    # A rate depends only on the highest scores, which a power brings out. Of few rows, those are mostly luck.
    worth = ranks ** (8 if kind != "auc" and min(side.sum() for side in sides.both) >= _RATES_FROM else 1)
    worth = (worth - worth.mean(axis=1, keepdims=True)) * (sides.member - sides.member.mean())
    people = np.arange(len(sides.member)) if sides.people is None else sides.people
    seats = np.random.default_rng(0).permutation(people.max() + 1)[people]
    chosen = choose_on_other_repeats(np.array([np.bincount(seats, each) for each in worth]), paired=False)[seats]
    return list(scores)[np.bincount(chosen).argmax()], ranks[chosen, np.arange(len(chosen))]


def unless_overruled(chosen: str, scores: Arrays, sides: Sides, kind: str = "auc") -> str:
    """Return the chosen attack, unless another surely has a higher AUC on the model itself.

    The two are compared row by row, so a small lead can be sure. That says less of a rate, which needs a large one.
    """
    standings = {name: Standing.of(values, sides.member) for name, values in scores.items()}
    aucs = {name: (each.wins / each.rivals)[sides.member].mean() for name, each in standings.items()}
    for name in sorted(aucs, key=lambda name: -aucs[name]):
        if (lead := aucs[name] - aucs[chosen]) <= 0:
            break
        trials, paired = (
            sides.auc(standings[chosen])[1],
            sides.lead(standings[name], standings[chosen]).interval(_BY_CHANCE),
        )
        # A few rows can agree exactly by chance, and so show no error.
        if (paired and paired[0] > 1 / trials) if kind == "auc" else lead > _FAR_AHEAD * np.sqrt(0.5 / trials):
            return name
    return chosen
