"""Thresholds fitted to a model whose members the attacker knows. That is never the target."""

import numpy as np

from leakgrid_workers.arrays import Array, Arrays


def best_threshold(scores: Array, member: Array) -> float:
    """The τ at which `score > τ` has the highest balanced accuracy, midway between two scores."""
    values, places = np.unique(scores, return_inverse=True)
    if len(values) < 2 or member.all() or not member.any():
        return np.inf
    # In whole numbers, so that equally good thresholds tie exactly.
    gain = np.bincount(places, np.where(member, -(~member).sum(), member.sum())).cumsum()[:-1]
    best = np.flatnonzero(gain == gain.max())
    cut = best[len(best) // 2]
    return float(values[cut] + values[cut + 1]) / 2


def transfer(target: Arrays, shadow: Arrays, per_class: bool) -> Array:
    """Guess one target's members by its shadow's best thresholds.

    Both have `score`, `label` and `example_id`, and the shadow has `member`.
    """
    # A threshold fitted to rows that the target is then judged on would find leakage in pure noise.
    # So where they share rows, odd ids are judged by a fit to the even ones, and the reverse.
    folds = 2 if np.isin(target["example_id"], shadow["example_id"]).any() else 1
    thresholds = np.empty(len(target["score"]))
    for fold in range(folds):
        judged, known = target["example_id"] % folds == fold, (shadow["example_id"] + 1) % folds == fold
        thresholds[judged] = best_threshold(shadow["score"][known], shadow["member"][known])
        for label in np.unique(target["label"]) if per_class else ():
            rows = known & (shadow["label"] == label)
            if len(np.unique(shadow["member"][rows])) == 2:
                own = best_threshold(shadow["score"][rows], shadow["member"][rows])
                thresholds[judged & (target["label"] == label)] = own
    return target["score"] > thresholds
