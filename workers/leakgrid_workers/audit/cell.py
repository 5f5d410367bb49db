"""A cell's metrics, intervals and flags."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgrid_workers.audit.flags import CONVERGED_WITHIN, LARGEST_BIAS_SHARE, UNDERFITTED_BELOW
from leakgrid_workers.audit.intervals import Estimate, estimate, wilson
from leakgrid_workers.audit.measures import (
    LOW_RATES,
    measure,
    pooled,
    row_variance,
    run_attacks,
    threshold_variance,
)
from leakgrid_workers.signals import Signals

AUDIT_VERSION = 1
"""Raise this when a change alters the metrics that given signals lead to."""


@dataclass(frozen=True)
class Audit:
    metrics: dict[str, float]
    """What doesn't apply is left out."""
    flags: list[str]


def audit(
    models: Signals,
    repeats: int,
    attacks: Sequence[str],
    *,
    shadow_batch: Signals | None = None,
    fixed_split: bool = False,
) -> Audit:
    """Audit the first `repeats` models. Without a `shadow_batch`, repeats 2k and 2k + 1 shadow each other."""
    targets = models.take(slice(repeats))
    metrics = _diagnostics(targets)
    flags = _descent_flags(targets, metrics)
    if not np.isfinite(targets.members.get("fil", 0)).all():
        flags.append("no_fil_undefined")
    if {"not_converged", "no_fil_undefined"} & set(flags):
        kept = {name: values for name, values in targets.members.items() if not name.startswith("fil")}
        targets = Signals(kept, targets.others, targets.models)

    shadows = models.take(np.arange(repeats) ^ 1) if shadow_batch is None else pooled(shadow_batch)
    rows = run_attacks(targets, shadows, attacks)
    audited = rows.others["loss"].shape[1]
    rates = {label: one_in for label, one_in in LOW_RATES.items() if audited >= one_in}
    shared = row_variance(rows, attacks, rates) if fixed_split else {}
    if shadow_batch is not None:
        shared = threshold_variance(targets, shadow_batch, attacks)

    estimates = {}
    for name, values in measure(rows, attacks, rates).items():
        # Partners are tied together by a threshold that one gives the other, or by rows that they share.
        uses_partner = shadow_batch is None and name.startswith("mia_") and name.endswith("_accuracy")
        estimates[name] = estimate(values, uses_partner or metrics["shadow_overlap"] > 0, shared.get(name, 0.0))
    estimates["membership_accuracy"] = estimates["mia_malt_median_accuracy"]
    for name, value in estimates.items():
        metrics |= _columns(name, value, repeats * audited)
    metrics["audited_per_side"] = audited

    raised = {
        "collapsed": metrics["collapsed_share"] > 0,
        "underfitted": metrics["train_accuracy"] < UNDERFITTED_BELOW,
        "shadow_overlap": metrics["shadow_overlap"] > 0,
        "few_repeats": any(value.standard_error is None for value in estimates.values()),
    }
    return Audit(metrics, flags + [flag for flag, applies in raised.items() if applies])


def _diagnostics(targets: Signals) -> dict[str, float]:
    known = {name: values[~np.isnan(values)] for name, values in targets.models.items()}
    return {name: float(values.mean()) for name, values in known.items() if len(values)}


def _descent_flags(targets: Signals, diagnostics: dict[str, float]) -> list[str]:
    """Whether descent on the Gaussian model ended near enough to the minimiser for theory and FIL to apply."""
    if "descent_bias" not in diagnostics:
        return []
    gap = estimate(targets.others["loss"].mean(axis=1) - targets.members["loss"].mean(axis=1), paired=False)
    bias, interval = abs(diagnostics["descent_bias"]), gap.interval()
    visible = interval is not None and bias > interval[1] - gap.mean
    # The few weights near the threshold decide the gap and the FIL, and a mean distance can hide them.
    dominant = visible and bias > LARGEST_BIAS_SHARE * abs(gap.mean) and "fil" in targets.members
    if dominant or diagnostics["distance_to_minimiser"] > CONVERGED_WITHIN:
        return ["not_converged"]
    return ["descent_bias"] if visible else []


def _columns(name: str, value: Estimate, rows: int) -> dict[str, float]:
    interval = value.interval()
    if interval is None:
        return {name: value.mean}
    low, high = interval
    if name.startswith("fil_"):
        low = max(low, 0.0)
    elif name not in ("train_loss", "test_loss", "loss_gap"):  # the rest are shares
        if high - low < 1e-12:
            # Shares take few values, so units can agree exactly by chance. That is not certainty.
            low, high = wilson(value.mean, rows)
        low, high = min(max(low, 0.0), value.mean), max(min(high, 1.0), value.mean)
    return {name: value.mean, f"{name}_low": low, f"{name}_high": high}
