"""What every audit comes to, whether of a sweep's cell or of a model that exists already."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from leakgrid_workers.audit.flags import Measured, flags_on
from leakgrid_workers.audit.intervals import Sample
from leakgrid_workers.audit.measures import roc_curve, roc_points
from leakgrid_workers.audit.subgroups import OverRepeats, OverRows, Subgroup, splits_of
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import Subgroups

AUDIT_VERSION = 2
"""Raise this when a change alters the metrics that given signals lead to."""


@dataclass(frozen=True)
class Details:
    samples: dict[str, Sample]
    scores: Arrays
    """By attack, indexed [repeat, example]: the audited members, then as many non-members.

    Of attacks with the same scores only the first is kept. `exposure` ranks the members in place of the exposure
    attack's own scores, if those tie, or if some members can't be ranked. These have −∞.
    """
    roc: Arrays
    """`fpr`, and by attack the mean true-positive rate at each."""
    images: Arrays = field(default_factory=dict)
    """The `pixels`, `example_id`, `label` and `fil` of the members that leak most, then of as many that leak least."""

    def flatten(self) -> Arrays:
        groups = {
            "values": {name: sample.values for name, sample in self.samples.items()},
            "paired": {name: np.array([sample.paired]) for name, sample in self.samples.items()},
            "shared": {name: sample.shared for name, sample in self.samples.items()},
            "scores": self.scores,
            "roc": self.roc,
            "images": self.images,
        }
        return {f"{group}.{name}": values for group in groups for name, values in groups[group].items()}

    @classmethod
    def unflatten(cls, flat: Arrays) -> Self:
        groups: dict[str, Arrays] = defaultdict(dict)
        for key, values in flat.items():
            group, name = key.split(".")
            groups[group][name] = values
        samples = {
            name: Sample(values, bool(groups["paired"][name][0]), groups["shared"][name])
            for name, values in groups["values"].items()
        }
        return cls(samples, groups["scores"], groups["roc"], groups["images"])


@dataclass(frozen=True)
class Audit:
    metrics: dict[str, float]
    """What doesn't apply is left out."""
    flags: list[str]
    details: Details
    leakage_attacks: dict[str, str]
    """The attack behind each `leakage_*` and `canary_*` metric."""
    subgroups: list[Subgroup]
    deciles: list[dict[str, float]] = field(default_factory=list)
    """The attribute attacks' accuracies in each tenth of the members, by η before IRFIL."""

    @classmethod
    def of(
        cls,
        cell: Measured,
        noticed: dict[str, bool],
        details: Details,
        used: dict[str, str],
        breakdown: OverRepeats | OverRows,
        classes: Sequence[str],
        by: dict[str, Subgroups],
    ) -> Self:
        """Add the leakage by person and by subgroup to what was measured, and raise the flags."""
        cell.metrics.update(breakdown.by_person() if "person" in cell.evidence.rows else {})
        subgroups = list(breakdown.subgroups(splits_of(cell.evidence, classes, by)))
        return cls(cell.metrics, flags_on(cell, noticed), details, used, subgroups)


def roc_curves(scores: dict[str, tuple[Array, Array]]) -> Arrays:
    """Return `Details.roc`, given each attack's scores for the members and for the non-members."""
    others = next(iter(scores.values()))[1].shape[1]
    allowed = roc_points(others)
    return {"fpr": allowed / others} | {name: roc_curve(*sides, allowed) for name, sides in scores.items()}
