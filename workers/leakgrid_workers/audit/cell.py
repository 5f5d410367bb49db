"""A cell's audit: its metrics, intervals and flags, and the details that its tables and figures are made from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from leakgrid_workers.audit.attacks import ATTACKS, Evidence, distinct_rankings, exposure_attack
from leakgrid_workers.audit.canaries import audit_canaries
from leakgrid_workers.audit.intervals import Estimate, Sample, estimate, wilson
from leakgrid_workers.audit.leakage import leakage
from leakgrid_workers.audit.measures import Attacked, by_decile, means, measure, roc_curve, roc_points, run_attacks
from leakgrid_workers.audit.metrics import (
    ATTRIBUTE_ATTACKS,
    CONVERGED_WITHIN,
    DUPLICATED_FROM,
    LARGEST_BIAS_SHARE,
    LEAST_EXPLAINED,
    LOW_RATES,
    METRICS,
    MOST_MEMBERS_TOLD,
    UNDERFITTED_BELOW,
    USELESS_BELOW,
)
from leakgrid_workers.audit.shared_errors import pooled, row_errors, threshold_errors
from leakgrid_workers.audit.subgroups import Breakdown, Row
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.settings.accountant import USUAL_DELTA
from leakgrid_workers.settings.train import Privacy
from leakgrid_workers.signals import Signals

AUDIT_VERSION = 2
"""Raise this when a change alters the metrics that given signals lead to."""
AUDIT_REVISION = 2
"""Raise this for a new metric or flag. Keys stay, and a run audits its stored cells again."""

_THROUGH_TRAINING = ("malt_median", "malt_mean")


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
    deciles: list[dict[str, float]]
    """The attribute attacks' accuracies in each tenth of the members, by η before IRFIL."""
    leakage_attacks: dict[str, str]
    """The attack behind each `leakage_*` and `canary_*` metric."""
    subgroups: list[Row]


def audit(
    models: Signals,
    repeats: int,
    attacks: Sequence[str],
    *,
    shadow_batch: Signals | None = None,
    references: Sequence[Signals] = (),
    labels: Sequence[int] = (),
    fixed_split: bool = False,
    has_theory: bool = False,
    originals: Array | None = None,
    classes: Sequence[str] = (),
    by: dict[str, Subgroups] | None = None,
    privacy: Privacy | None = None,
) -> Audit:
    """Audit the first `repeats` models. Without a `shadow_batch`, repeats 2k and 2k + 1 shadow each other.

    `has_theory` says that their attacks would be predicted from the minimiser, were they near it.
    `originals` gives for each id that of the first row with the same content, if the data have any copies.
    `classes` has the names of the `labels`, if they have any, and `by` the other subgroups.
    `privacy` has the promise that any canaries put to the test.
    """
    targets = models.take(slice(repeats))
    metrics = _diagnostics(targets)
    flags = _descent_flags(targets, metrics, has_theory or "fil" in targets.members)
    if not np.isfinite(targets.members.get("fil", 0)).all():
        flags.append("no_fil_undefined")
    if {"not_converged", "no_fil_undefined"} & set(flags):
        kept = {name: values for name, values in targets.members.items() if not name.startswith("fil")}
        targets = replace(targets, members=kept)
        metrics.pop("fil_dataset", None)

    shadows = models.take(np.arange(repeats) ^ 1) if shadow_batch is None else pooled(shadow_batch)
    evidence = Evidence.gather(targets, shadows, references, labels)
    rows = run_attacks(targets, evidence, attacks)
    audited = rows.others["loss"].shape[1]
    rates = {label: one_in for label, one_in in LOW_RATES.items() if audited >= one_in}
    measured = partial(measure, attacks=attacks, rates=rates)
    shared = row_errors(rows, measured) if fixed_split else {}
    shadowed = [name for name in attacks if ATTACKS[name].uses_shadow]
    if shadow_batch is not None:
        shared, shadowed = threshold_errors(targets, evidence, shadow_batch, shadowed), []

    samples = _samples(measured(rows), shared, shadowed, metrics["shadow_overlap"])
    # Rows can't be resampled for it, so with a fixed split it would have too little error.
    if "fil_dataset" in metrics and not fixed_split:
        samples["fil_dataset"] = Sample(targets.models["fil_dataset"], samples["fil_mean"].paired, np.empty(0))
    samples["membership_auc"] = samples["mia_malt_median_auc"]
    strongest = leakage(evidence, attacks, samples)
    samples |= strongest.samples
    metrics |= columns_of(samples, audited)
    metrics["audited_per_side"] = audited
    used = strongest.attacks
    if targets.canaries:
        delta = privacy.delta if privacy else USUAL_DELTA
        canaries = audit_canaries(targets, references, attacks, samples["membership_auc"].paired, delta)
        metrics |= columns_of(canaries.samples, (targets.canaries["loss"].shape[1] + 1) // 2)
        metrics["epsilon_lower_bound"] = canaries.epsilon_lower_bound
        samples, used = samples | canaries.samples, used | canaries.attacks

    copied, duplicated = evidence.has_copied_references(), _duplicated_members(targets, originals)
    unrankable = duplicated | (copied[:, None] & (ATTACKS[exposure_attack(attacks)].references > 0))
    raised = {
        "dp_violated": privacy is not None and metrics.get("epsilon_lower_bound", 0) > privacy.epsilon,
        "fil_unsampled_rows": metrics.get("fil_unsampled_share", 0) > 0,
        "copied_references": copied.mean() >= 0.5,
        "duplicated_rows": duplicated.any(),
        "collapsed": metrics["collapsed_share"] > 0,
        "underfitted": is_underfitted(targets),
        "single_class": "dfil" in targets.members and _has_single_class(targets, labels),
        "catastrophic_overfitting": metrics.get("catastrophic_share", 0) > 0,
        "few_nonmembers": bool(references) and has_few_nonmembers(targets.members["loss"].shape[1], audited),
        "shadow_overlap": metrics["shadow_overlap"] > 0,
        "few_repeats": any(f"{name}_low" not in metrics for name in samples),
    }
    flags += [flag for flag in raised if raised[flag]]
    details = _details(samples, rows, attacks, unrankable)
    deciles = _deciles(targets, samples["train_loss"].paired, fixed_split)
    breakdown = Breakdown(evidence, attacks, details.scores, samples["membership_auc"].paired, fixed_split)
    metrics |= breakdown.by_person() if "person" in evidence.rows else {}
    subgroups = breakdown.subgroups(classes or list(map(str, labels)), by or {})
    return Audit(metrics, flags, details, deciles, used, subgroups)


def columns_of(samples: dict[str, Sample], audited: float) -> dict[str, float]:
    """Return each metric's mean and interval. `audited` is the number of non-members in one repeat."""
    columns: dict[str, float] = {}
    for name, sample in samples.items():
        columns |= _columns(name, sample.estimate(), len(sample.values) * int(audited))
    return columns


def has_few_nonmembers(n: int, audited: float) -> bool:
    """Members beyond the audited ones are in every reference, which is as if the attacker had been told them."""
    return n - audited > MOST_MEMBERS_TOLD * n


def _duplicated_members(targets: Signals, originals: Array | None) -> Array:
    """If nearly all non-members are copies of members, mark the audited members that have a copy. Else mark none."""
    members, others = targets.members["example_id"], targets.others["example_id"]
    if originals is not None:
        seen = [np.isin(*repeat) for repeat in zip(originals[others], originals[members], strict=True)]
        if np.mean(seen) >= DUPLICATED_FROM:
            return np.bincount(originals)[originals[members[:, : others.shape[1]]]] > 1
    return np.zeros(others.shape, dtype=bool)


def _has_single_class(targets: Signals, labels: Sequence[int]) -> bool:
    return bool(labels) and not np.ptp(targets.members["label"], axis=1).all()


def _deciles(targets: Signals, paired: bool, fixed_split: bool) -> list[dict[str, float]]:
    members = targets.members
    if "attribute_decile" not in members or (n := members["loss"].shape[1]) < 10:
        return []
    rows: list[dict[str, float]] = [{"decile": decile} for decile in range(1, 11)]
    for name in (f"attribute_{attack}" for attack in ATTRIBUTE_ATTACKS):
        accuracies = by_decile(members, name)
        squares = by_decile(members | {name: members[name] ** 2}, name)
        # Repeats of a fixed split can have the very same rows, so one model's error over its rows is added.
        shared = (squares - accuracies**2).clip(min=0).mean(axis=0) / (n / 10) * fixed_split
        for row, values, variance in zip(rows, accuracies.T, shared, strict=True):
            found = estimate(values, paired, variance)
            row |= _columns(f"{name}_accuracy", found, (1 if fixed_split else len(targets)) * n // 10)
    return rows


def audit_epoch(models: Signals, repeats: int, fixed_split: bool) -> dict[str, float]:
    """The metrics of models part-way through training. Each shadow is taken at the same epoch."""
    targets, shadows = models.take(slice(repeats)), models.take(np.arange(repeats) ^ 1)
    rows = run_attacks(targets, Evidence.gather(targets, shadows, (), ()), _THROUGH_TRAINING)
    measured = partial(means, attacks=_THROUGH_TRAINING)
    shared = row_errors(rows, measured) if fixed_split else {}
    samples = _samples(measured(rows), shared, _THROUGH_TRAINING, targets.models["shadow_overlap"].mean())
    metrics: dict[str, float] = {}
    for name in ("membership_accuracy", "mia_malt_mean_accuracy", "loss_gap", "train_accuracy", "test_accuracy"):
        metrics |= _columns(name, samples[name].estimate(), rows.others["loss"].size) if name in samples else {}
    return metrics


def _samples(values: Arrays, shared: Arrays, shadowed: Sequence[str], overlap: float) -> dict[str, Sample]:
    # Partners are tied together by a threshold that one gives the other, or by rows that they share.
    tied = {f"mia_{name}_accuracy" for name in shadowed}
    samples = {
        name: Sample(values[name], bool(name in tied or overlap > 0), shared.get(name, np.empty(0)))
        for name in values
        if not np.isnan(values[name]).any()
    }
    return samples | {"membership_accuracy": samples["mia_malt_median_accuracy"]}


def _details(samples: dict[str, Sample], rows: Attacked, attacks: Sequence[str], unrankable: Array) -> Details:
    audited = rows.others["loss"].shape[1]
    allowed = roc_points(audited)
    curves = {name: roc_curve(*rows.scores(name), allowed) for name in attacks}
    scores = {name: np.hstack(rows.scores(name)) for name in sorted(set(distinct_rankings(attacks).values()))}
    if ATTACKS[exposure_attack(attacks)].untied or unrankable.any():
        members, others = rows.scores("exposure")
        scores["exposure"] = np.hstack([np.where(unrankable, -np.inf, members), others])
    return Details(samples, scores, {"fpr": allowed / audited, **curves})


def _diagnostics(targets: Signals) -> dict[str, float]:
    known = {name: values[~np.isnan(values)] for name, values in targets.models.items()}
    if "train_pgd_accuracy" in known:
        known["catastrophic_share"] = is_catastrophic(known["train_fgsm_accuracy"], known["train_pgd_accuracy"])
    return {name: float(values.mean()) for name, values in known.items() if len(values)}


def _descent_flags(targets: Signals, diagnostics: dict[str, float], relies_on_minimiser: bool) -> list[str]:
    """Whether descent on the Gaussian model ended near enough to the minimiser for theory and FIL to apply."""
    if "descent_bias" not in diagnostics:
        return []
    gap = estimate(targets.others["loss"].mean(axis=1) - targets.members["loss"].mean(axis=1), paired=False)
    bias, interval = abs(diagnostics["descent_bias"]), gap.interval()
    visible = interval is not None and bias > interval[1] - gap.mean
    # The few weights near the threshold decide the gap and the FIL, and a mean distance can hide them.
    dominant = visible and bias > LARGEST_BIAS_SHARE * abs(gap.mean) and relies_on_minimiser
    if dominant or diagnostics["distance_to_minimiser"] > CONVERGED_WITHIN:
        return ["not_converged"]
    return ["descent_bias"] if visible else []


def _columns(name: str, value: Estimate, rows: int) -> dict[str, float]:
    """Return the metric's mean, and its interval within the metric's range. `rows` is how many it is taken over."""
    metric, interval = METRICS[name], value.interval()
    if interval is None:
        return {name: value.mean}
    low, high = interval
    if metric.is_share and high - low < 1e-12:
        # Shares take few values, so units can agree exactly by chance. That is not certainty.
        low, high = wilson(value.mean, rows)
    low, high = min(max(low, metric.low), value.mean), max(min(high, metric.high), value.mean)
    return {name: value.mean, f"{name}_low": low, f"{name}_high": high}


def is_underfitted(targets: Signals) -> bool:
    if "correct" in targets.members:
        accuracies = targets.members["correct"].mean(axis=1)
        # One failed repeat among good ones lowers the cell's leakage too.
        return bool(accuracies.mean() < UNDERFITTED_BELOW or accuracies.min() < USELESS_BELOW)
    if "squared_error" not in targets.others:
        return False
    error, variance = 2 * targets.members["loss"].mean(), targets.members["label"].var(axis=1).mean()
    return bool(error > (1 - LEAST_EXPLAINED) * variance)


def is_catastrophic(fgsm_accuracy: Array, pgd_accuracy: Array) -> Array:
    """PGD takes away over half of the accuracy that FGSM leaves, and that is more than a few rows' worth."""
    return fgsm_accuracy - pgd_accuracy > (fgsm_accuracy / 2).clip(min=0.2)
