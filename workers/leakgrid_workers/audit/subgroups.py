"""A cell's leakage within each subgroup of its rows, and by person.

A subgroup's members are compared with its own non-members, so it doesn't count that its rows are easier or harder
than others. Each gets the attack that did best on it in other repeats.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgrid_workers.audit.attacks import Evidence, by_reputation
from leakgrid_workers.audit.intervals import Estimate, auc_trials, estimate, share_interval
from leakgrid_workers.audit.leakage import can_attack_references, choose_on_other_repeats, scores_of_every_model
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS
from leakgrid_workers.audit.ranks import Standing, by_person
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import BY_LABEL, Subgroups
from leakgrid_workers.signals import whose

Row = dict[str, Any]
_Split = tuple[list[str], Array]
"""The subgroups' names, and each audited row's position among them, indexed [repeat, example]."""


def subgroup_row(by: str, group: str, members: float, attack: str, auc: Estimate, trials: float) -> Row:
    """Return a subgroup as an audit stores it. `spread` lets a table widen the interval for all that it shows."""
    spread = [auc.standard_error, auc.degrees, trials]
    row = {"by": by, "group": group, "members": members, "leakage_attack": attack, "spread": spread}
    return row | with_ends("leakage_auc", auc.mean, share_interval(auc, trials))


def with_ends(name: str, value: float, interval: tuple[float, float] | None) -> dict[str, float]:
    return {name: value} | ({f"{name}_low": interval[0], f"{name}_high": interval[1]} if interval else {})


@dataclass(frozen=True)
class Breakdown:
    evidence: Evidence
    attacks: Sequence[str]
    on_targets: Arrays
    """The scores of the targets' audited rows, by attack, as `Details` has them."""
    paired: bool
    fixed_split: bool

    def subgroups(self, classes: Sequence[str], columns: dict[str, Subgroups]) -> list[Row]:
        """Return a row for each class, and for each subgroup of the columns, that has members and non-members."""
        rows, labels = self.evidence.rows, np.array(self.evidence.labels)
        splits = {name: (each.names, each.codes[rows["example_id"]]) for name, each in columns.items()}
        if len(labels):
            splits = {BY_LABEL: (list(classes), np.searchsorted(labels, rows["label"]))} | splits
        measured: dict[str, dict[str, list[Arrays]]] = {by: defaultdict(list) for by in splits}
        for attack, repeats, scores, member in self._scores() if splits else ():
            for by, (names, codes) in splits.items():
                measured[by][attack].append(_within(scores, member, codes[repeats], len(names)))
        return [row for by, split in splits.items() for row in self._rows(by, split, _joined(measured[by]))]

    def by_person(self) -> dict[str, float]:
        """Return the `person_leakage_*` columns. A person's score is the mean of their rows' scores."""
        measured, people = defaultdict(list), self.evidence.rows["person"]
        for attack, repeats, scores, member in self._scores():
            for repeat, own in enumerate(people[repeats]):
                found = [by_person(own, each) for each in scores[:, repeat]]
                means, sides = np.stack([mean for _, mean in found]), member[:, repeat, found[0][0]]
                measured[attack].append(_within(means[:, None], sides[:, None], np.zeros((1, len(means[0])), int), 1))
        members, others = self._sizes(np.zeros_like(people), 1)
        columns: dict[str, float] = {}
        for kind, values in _joined(measured).items():
            if chosen := self._strongest(kind, values[..., 0], members[0], others[0]):
                _, found_value, trials = chosen
                columns |= with_ends(f"person_leakage_{kind}", found_value.mean, share_interval(found_value, trials))
        return columns

    @property
    def _ranked(self) -> list[str]:
        """The attacks in the order in which `_scores` first yields them."""
        usable = [name for name in by_reputation(self.attacks) if name in self.on_targets]
        return sorted(usable, key=lambda name: not can_attack_references(name, self.evidence))

    def _scores(self) -> Iterator[tuple[str, slice, Array, Array]]:
        """Yield an attack, some repeats, and its scores and the members in them, indexed [model, repeat, example]."""
        on_all = [name for name in self._ranked if can_attack_references(name, self.evidence)]
        for repeats, scores, member in scores_of_every_model(self.evidence, on_all) if on_all else ():
            yield from ((name, repeats, each, member) for name, each in zip(on_all, scores, strict=True))
        for name in self._ranked[len(on_all) :]:
            yield name, slice(None), self.on_targets[name][None], self.evidence.rows["member"][None]

    def _rows(self, by: str, split: _Split, measured: Arrays) -> Iterator[Row]:
        names, codes = split
        members, others = self._sizes(codes, len(names))
        member_rows = np.bincount(codes[self.evidence.rows["member"]], minlength=len(names)) / len(codes)
        for code, name in enumerate(names):
            found = {
                kind: self._strongest(kind, values[..., code], members[code], others[code])
                for kind, values in measured.items()
            }
            if auc := found.pop("auc"):
                row = subgroup_row(by, name, float(member_rows[code]), *auc)
                for kind, rate in found.items():
                    row |= with_ends(f"leakage_{kind}", rate[1].mean, share_interval(*rate[1:])) if rate else {}
                yield row

    def _sizes(self, codes: Array, count: int) -> Array:
        """Return how many people each subgroup has among a target's members, and among its non-members, on average."""
        rows = self.evidence.rows
        people = whose(rows) + (whose(rows).max() + 1) * np.arange(len(codes))[:, None]
        sizes = []
        for side in (rows["member"], ~rows["member"]):
            pairs = np.sort(people[side] * count + codes[side])
            sizes.append(np.bincount(pairs[np.r_[True, np.diff(pairs) != 0]] % count, minlength=count) / len(codes))
        return np.array(sizes)

    def _strongest(self, kind: str, values: Array, members: float, others: float) -> tuple[str, Estimate, float] | None:
        """Return the attack, its result and its trials. `values` is [attack, repeat], and NaN where there is none."""
        if not (members and others):
            return None
        known = ~np.isnan(values)
        # An attack on the targets alone sees fewer rows. It mustn't cost the others the repeats that it lacks.
        options = np.flatnonzero(known.sum(axis=1) == known.sum(axis=1).max())
        kept: Array = np.all(known[options], axis=0)
        if self.paired:
            kept &= kept[(np.arange(len(kept)) ^ 1).clip(max=len(kept) - 1)]
        if not kept.any() or (kind != "auc" and kept.mean() < 0.5):
            return None
        values = values[options][:, kept]
        best = choose_on_other_repeats(values, self.paired)
        chosen = values[best, np.arange(len(best))]
        trials = auc_trials(members, others) if kind == "auc" else members
        # Repeats of a fixed split have the very same rows, so one model's error over its rows is added.
        shared = chosen.mean() * (1 - chosen.mean()) / trials * (1 if kind == "auc" else 2) * self.fixed_split
        attack = self._ranked[options[np.bincount(best).argmax()]]
        return attack, estimate(chosen, self.paired, shared), float(trials * (1 if self.fixed_split else len(chosen)))


def _joined(measured: dict[str, list[Arrays]]) -> Arrays:
    """By kind of metric, the values indexed [attack, repeat, subgroup]."""
    return {
        kind: np.stack([np.concatenate([part[kind] for part in parts]) for parts in measured.values()])
        for kind in LEAKAGE_KINDS
    }


def _within(scores: Array, member: Array, codes: Array, count: int) -> Arrays:
    """Return each kind of metric, indexed [repeat, subgroup]. AUCs are of each model, and rates of all pooled."""
    models, repeats, _ = scores.shape
    place = np.broadcast_to(codes + count * np.arange(repeats)[:, None], scores.shape)
    of_a_model = (place * models + np.arange(models)[:, None, None]).ravel()
    scores, member, place = scores.ravel(), member.ravel(), place.ravel()

    def total(values: Array) -> Array:
        return np.bincount(place[member], values[member], repeats * count).reshape(repeats, count)

    standing = Standing.of(scores, member, of_a_model)
    others = np.bincount(place[~member], minlength=repeats * count).reshape(repeats, count)
    with np.errstate(invalid="ignore"):
        found = {"auc": total(standing.wins) / total(standing.rivals)}
        rates = {kind: one_in for kind, one_in in LEAKAGE_KINDS.items() if kind != "auc"}
        if models > 1 and others.max() >= min(rates.values()):
            standing = Standing.of(scores, member, place)
        for kind, one_in in rates.items():
            found[kind] = np.where(others >= one_in, total(standing.is_caught(one_in)) / total(member), np.nan)
    return found
