"""Putting a model's outputs on the scale of its references.

Calibration, class weights or a correction for a prior move all of a model's outputs, and hide nothing from an attacker,
who can undo that. But the attacks compare each row with references that were not moved, and would read far too low.
"""

from dataclasses import replace

import numpy as np

from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.signals import AUGMENTED, predictions

_FAR_FROM = 2
"""Times as far from the references' scale as one more reference would be."""
_OWN_SCALE_FROM = 50
"""Classes with fewer rows share one scale. Ranks among a few rows would lose most of the evidence."""


def on_references_scale(evidence: Evidence) -> Evidence:
    """If one model's outputs are spread unlike its references', give each the references' value of the same rank.

    That uses no row's membership. A classifier's rows are ranked within their class.
    """
    if not evidence.references:
        return evidence
    rows, known = ({name: values[0] for name, values in each.items()} for each in (evidence.rows, evidence.references))
    everyone = np.zeros(len(rows["loss"]), int)
    if "residual" in rows and "label" in rows:
        y = rows["label"]
        outputs, is_far = _by_rank(rows["residual"] + y, known["residual"] + y, everyone)
        moved = predictions(outputs[:, None], y)
    else:
        classes = rows.get("label", everyone)
        classes = np.where(np.bincount(classes)[classes] < _OWN_SCALE_FROM, -1, classes)
        margin, is_far = _by_rank(rows["margin"], known["margin"], classes)
        losses = [name for name in ("loss", AUGMENTED) if is_far and name in known]
        moved = {"margin": margin} | {name: _by_rank(rows[name], known[name], classes)[0] for name in losses}
    return replace(evidence, rows=evidence.rows | {name: moved[name][None] for name in moved}) if is_far else evidence


def _by_rank(own: Array, theirs: Array, groups: Array) -> tuple[Array, bool]:
    """Return the references' mean value at each row's rank in its group, and whether its own is far from that."""
    moved, count = np.empty(len(own)), len(theirs)
    own_distance = usual_distance = 0.0
    for chosen in (groups == group for group in np.unique(groups)):
        ranked, each = np.sort(own[chosen]), np.sort(theirs[:, chosen])
        usual = each.mean(axis=0, dtype=np.float64)
        first, last = (np.searchsorted(ranked, own[chosen], side) for side in ("left", "right"))
        moved[chosen] = np.interp((first + last - 1) / 2, np.arange(len(usual)), usual)  # ties stay ties
        own_distance += np.abs(ranked - usual).sum()
        usual_distance += np.abs(each - usual).sum() / count
    # The references are nearer to their own mean than one more would be.
    return moved, own_distance > _FAR_FROM * usual_distance * np.sqrt((count + 1) / (count - 1))
