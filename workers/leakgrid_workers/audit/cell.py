"""The audit of a sweep's cell, whose intervals are over its repeats."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leakgrid_workers.audit.attacks import ATTACKS, LOSS, THRESHOLDS, distinct_rankings, exposure_attack
from leakgrid_workers.audit.canaries import audit_canaries
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.flags import DUPLICATED_FROM, Measured
from leakgrid_workers.audit.intervals import Estimate, Sample, estimate, wilson
from leakgrid_workers.audit.leakage import leakage
from leakgrid_workers.audit.measures import Attacked, by_decile, means, measure, run_attacks
from leakgrid_workers.audit.metrics import ATTRIBUTE_ATTACKS, LOW_RATES, all_metrics
from leakgrid_workers.audit.result import Audit, Details, roc_curves
from leakgrid_workers.audit.shared_errors import pooled, row_errors, threshold_errors
from leakgrid_workers.audit.subgroups import OverRepeats
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.settings.accountant import USUAL_DELTA
from leakgrid_workers.settings.train import Privacy
from leakgrid_workers.signals import Signals

_CONVERGED_WITHIN, _LARGEST_BIAS_SHARE = 0.05, 0.2
_MOST_MEMBERS_TOLD = 0.1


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
    noticed = _descent_flags(targets, metrics, has_theory or "fil" in targets.members)
    lacks_fil = not np.isfinite(targets.members.get("fil", 0)).all()
    noticed["no_fil_irfil_too_large" if "fil_paper" in targets.members else "no_fil_undefined"] = lacks_fil
    if noticed.get("not_converged") or lacks_fil:
        kept = {name: each for name, each in targets.members.items() if name == "fil_paper" or name[:3] != "fil"}
        targets = replace(targets, members=kept)
        metrics.pop("fil_dataset", None)
    elif "noise_std" in metrics and np.isfinite(bounds := targets.members.get("mse_bound", np.array(np.nan))).all():
        metrics.setdefault("mse_bound_min", float(bounds.min(axis=1).mean()))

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
    samples["membership_auc"] = samples[f"mia_{LOSS}_auc"]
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
    noticed |= {
        "duplicated_rows": bool(duplicated.any()),
        "few_nonmembers": bool(references) and has_few_nonmembers(targets.members["loss"].shape[1], audited),
        "few_repeats": any(f"{name}_low" not in metrics for name in samples),
    }
    details = _details(samples, rows, attacks, unrankable)
    breakdown = OverRepeats(evidence, attacks, details.scores, samples["membership_auc"].paired, fixed_split)
    cell = Measured(targets, evidence, metrics, privacy.epsilon if privacy else np.inf)
    found = Audit.of(cell, noticed, details, used, breakdown, classes, by or {})
    return replace(found, deciles=_deciles(targets, samples["train_loss"].paired, fixed_split))


def columns_of(samples: dict[str, Sample], audited: float) -> dict[str, float]:
    """Return each metric's mean and interval. `audited` is the number of non-members in one repeat."""
    columns: dict[str, float] = {}
    for name, sample in samples.items():
        columns |= _columns(name, sample.estimate(), len(sample.values) * int(audited))
    return columns


def has_few_nonmembers(n: int, audited: float) -> bool:
    """Members beyond the audited ones are in every reference, which is as if the attacker had been told them."""
    return n - audited > _MOST_MEMBERS_TOLD * n


def _duplicated_members(targets: Signals, originals: Array | None) -> Array:
    """If nearly all non-members are copies of members, mark the audited members that have a copy. Else mark none."""
    members, others = targets.members["example_id"], targets.others["example_id"]
    if originals is not None:
        seen = [np.isin(*repeat) for repeat in zip(originals[others], originals[members], strict=True)]
        if np.mean(seen) >= DUPLICATED_FROM:
            return np.bincount(originals)[originals[members[:, : others.shape[1]]]] > 1
    return np.zeros(others.shape, dtype=bool)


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
    rows = run_attacks(targets, Evidence.gather(targets, shadows, (), ()), THRESHOLDS)
    measured = partial(means, attacks=THRESHOLDS)
    shared = row_errors(rows, measured) if fixed_split else {}
    samples = _samples(measured(rows), shared, THRESHOLDS, targets.models["shadow_overlap"].mean())
    metrics: dict[str, float] = {}
    for name in ("membership_accuracy", f"mia_{THRESHOLDS[1]}_accuracy", "loss_gap", "train_accuracy", "test_accuracy"):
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
    return samples | {"membership_accuracy": samples[f"mia_{LOSS}_accuracy"]}


def _details(samples: dict[str, Sample], rows: Attacked, attacks: Sequence[str], unrankable: Array) -> Details:
    scores = {name: np.hstack(rows.scores(name)) for name in sorted(set(distinct_rankings(attacks).values()))}
    if ATTACKS[exposure_attack(attacks)].untied or unrankable.any():
        members, others = rows.scores("exposure")
        scores["exposure"] = np.hstack([np.where(unrankable, -np.inf, members), others])
    return Details(samples, scores, roc_curves({name: rows.scores(name) for name in attacks}))


def _diagnostics(targets: Signals) -> dict[str, float]:
    known = {name: values[~np.isnan(values)] for name, values in targets.models.items()}
    if "train_pgd_accuracy" in known:
        known["catastrophic_share"] = is_catastrophic(known["train_fgsm_accuracy"], known["train_pgd_accuracy"])
    return {name: float(values.mean()) for name, values in known.items() if len(values)}


def _descent_flags(targets: Signals, diagnostics: dict[str, float], relies_on_minimiser: bool) -> dict[str, bool]:
    """Whether descent on the Gaussian model ended near enough to the minimiser for theory and FIL to apply."""
    if "descent_bias" not in diagnostics:
        return {}
    gap = estimate(targets.others["loss"].mean(axis=1) - targets.members["loss"].mean(axis=1), paired=False)
    bias, interval = abs(diagnostics["descent_bias"]), gap.interval()
    visible = interval is not None and bias > interval[1] - gap.mean
    # The few weights near the threshold decide the gap and the FIL, and a mean distance can hide them.
    dominant = visible and bias > _LARGEST_BIAS_SHARE * abs(gap.mean) and relies_on_minimiser
    is_far = dominant or diagnostics["distance_to_minimiser"] > _CONVERGED_WITHIN
    return {"not_converged": is_far, "descent_bias": visible and not is_far}


def _columns(name: str, value: Estimate, rows: int) -> dict[str, float]:
    """Return the metric's mean, and its interval within the metric's range. `rows` is how many it is taken over."""
    metric, interval = all_metrics()[name], value.interval()
    if interval is None:
        return {name: value.mean}
    low, high = interval
    if metric.is_share and high - low < 1e-12:
        # Shares take few values, so units can agree exactly by chance. That is not certainty.
        low, high = wilson(value.mean, rows)
    low, high = min(max(low, metric.low), value.mean), max(min(high, metric.high), value.mean)
    return {name: value.mean, f"{name}_low": low, f"{name}_high": high}


def is_catastrophic(fgsm_accuracy: Array, pgd_accuracy: Array) -> Array:
    """PGD takes away over half of the accuracy that FGSM leaves, and that is more than a few rows' worth."""
    return fgsm_accuracy - pgd_accuracy > (fgsm_accuracy / 2).clip(min=0.2)
