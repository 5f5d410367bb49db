"""Each cell against its baseline, by the strongest attack on each side, with an interval that decides the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.plans.baselines import pair_up
from leakgrid.plans.predictions import has_leftover_weights, model_of
from leakgrid.results.cells import ACCURACIES, ENDS
from leakgrid.spec.model import Question
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import AuditRecord, CellRecord
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.attacks import ATTACKS, LOSS, by_reputation
from leakgrid_workers.audit.flags import FLAGS, UNTRIED, Effect, with_effect
from leakgrid_workers.audit.intervals import Estimate, Sample, difference
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS, all_metrics, attack_metrics
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, level_of_each, repeats_to_settle, verdict_of

OF_BASELINE = "baseline_"
"""In front of a flag that the baseline has."""
_COLUMNS = {
    **dict.fromkeys(["baseline", "metric", "verdict"], "string"),
    **dict.fromkeys(
        ["value", "baseline_value", *(f"difference{end}" for end in ENDS), "confidence", "margin"], "float64"
    ),
    **dict.fromkeys(["attack", "baseline_attack"], "string"),
    **{f"{accuracy}_difference{end}": "float64" for accuracy in ACCURACIES for end in ENDS},
    **dict.fromkeys(["repeats", "repeats_needed"], "Int64"),
    "flags": "string",
}


@dataclass(frozen=True)
class Judged:
    """One comparison, at the first look that settles it, or else at the last that both cells have reached."""

    cell: CellRecord
    baseline: CellRecord
    findings: dict[str, Any]
    flags: list[str]
    awaits: int | None
    """The repeats of the next look, if the comparison is still open and has one."""


def verdict_table(ledger: Ledger, cells: list[CellRecord], question: Question) -> pd.DataFrame:
    rows = []
    for judged in judge_all(ledger, cells, question):
        is_cut_short = not (cells[judged.cell.position].audit and cells[judged.baseline.position].audit)
        flags = [*judged.flags, "unfinished"] if judged.awaits and is_cut_short else judged.flags
        asked = {"baseline": _label(judged, question), "metric": question.metric, "margin": question.margin}
        rows.append(judged.cell.axes | asked | judged.findings | {"flags": " ".join(flags) or None})
    columns = dict.fromkeys(cells[0].axes) | _COLUMNS
    return pd.DataFrame(rows, columns=list(columns)).astype(_COLUMNS)


def judge_all(ledger: Ledger, cells: list[CellRecord], question: Question) -> Iterator[Judged]:
    keys = [cell.looks[0][1] if cell.looks else cell.key for cell in cells]
    pairs = pair_up([cell.axes for cell in cells], keys, question)
    tests = {(keys[own], keys[base]) for own, base in pairs}  # methods that share their models make one test
    for own, base in pairs:
        level = level_of_each(len(tests), len(cells[own].looks) or 1)
        yield _judge(ledger, cells[own], cells[base], question, level)


def _judge(ledger: Ledger, cell: CellRecord, baseline: CellRecord, question: Question, level: float) -> Judged:
    looks = list(zip(_at_each_look(ledger, cell), _at_each_look(ledger, baseline), strict=True))
    reached, findings, flags = looks[0], dict[str, Any](), list[str]()
    for own, base in looks:
        if not (own.audit and base.audit):
            return Judged(*reached, findings, flags, awaits=own.facts["repeats"])
        reached, (findings, flags) = (own, base), _compare(ledger, own, base, question, level)
        if findings.get("verdict") != INCONCLUSIVE:
            break
    return Judged(*reached, findings, flags, awaits=None)


def _at_each_look(ledger: Ledger, cell: CellRecord) -> Iterator[CellRecord]:
    """Yield the cell as it was at each look of `repeats: auto`, or else as it is. A look not reached has no audit."""
    if not cell.looks:
        yield cell
    for repeats, key in cell.looks:
        is_past_its_end = cell.audit and repeats > cell.facts["repeats"]  # though another sweep may have stored it
        yield replace(
            cell, facts=cell.facts | {"repeats": repeats}, audit=None if is_past_its_end else ledger.audit(key)
        )


def _compare(
    ledger: Ledger, cell: CellRecord, baseline: CellRecord, question: Question, level: float
) -> tuple[dict[str, Any], list[str]]:
    """Return the columns and the flags of two finished cells with equal repeats."""
    own, base, metric = ledger.details(cell.audit), ledger.details(baseline.audit), question.metric
    if not (cell.audit and baseline.audit and own and base and metric in own.samples and metric in base.samples):
        return {}, ["not_measured"]
    found = _paired_difference(cell, own.samples[metric], base.samples[metric], metric)
    flags, interval = _doubts(cell, baseline, metric), found.interval(level)
    hidden = [_hidden_below_chance(each.samples, metric, level) for each in (own, base)]
    # The verdict must hold even if each side leaks that much more than it scores.
    verdict = verdict_of(interval and (interval[0] - hidden[1], interval[1] + hidden[0]), question.margin)
    raised = {
        "few_repeats": interval is None,
        "below_chance": any(hidden),
        UNTRIED: not all(_faced_the_strong(each, metric, cell, baseline) for each in (cell, baseline)),
    }
    flags += [flag for flag in raised if raised[flag]]

    findings = {"verdict": verdict, "confidence": 1 - level, "repeats": cell.facts["repeats"]}
    findings |= _with_interval("difference", found, interval)
    for side, audit in (("", cell.audit), ("baseline_", baseline.audit)):
        findings |= {f"{side}value": audit.metrics[metric], f"{side}attack": _attack_behind(metric, audit)}
    for accuracy in [name for name in ACCURACIES if name in own.samples and name in base.samples]:
        cost = _paired_difference(cell, own.samples[accuracy], base.samples[accuracy], accuracy)
        findings |= _with_interval(f"{accuracy}_difference", cost, cost.interval())
    if verdict == INCONCLUSIVE and "below_chance" not in flags:
        differences = own.samples[metric] - base.samples[metric]
        findings["repeats_needed"] = repeats_to_settle(found, differences, level, question.margin)
    return findings, flags


def _paired_difference(cell: CellRecord, own: Sample, base: Sample, metric: str) -> Estimate:
    assert cell.audit is not None
    audited = cell.facts["repeats"] * cell.audit.metrics["audited_per_side"]
    return difference(own, base, audited if all_metrics()[metric].is_share else None)


def _doubts(cell: CellRecord, baseline: CellRecord, metric: str) -> list[str]:
    """Return the flags of two finished cells that cast doubt on their comparison."""
    own, theirs = (each.audit.flags if each.audit else [] for each in (cell, baseline))
    flags = with_effect(own, Effect.WEAK_MODEL) + [
        OF_BASELINE + flag for flag in with_effect(theirs, Effect.WEAK_MODEL)
    ]
    grave = Effect.VOIDS_PROMISE, Effect.HIDES, Effect.UNDERSTATES, Effect.OVERSTATES, Effect.OFF_THEORY
    for flag in with_effect(dict.fromkeys(flag for flag in own + theirs if flag != UNTRIED), *grave):
        if all_metrics()[metric].uses_references or not FLAGS[flag].only_with_references:
            flags.append(flag)
    return flags + ["leftover_weights"] * any(
        has_leftover_weights(each.axes, each.settings) for each in (cell, baseline)
    )


def _with_interval(name: str, found: Estimate, interval: tuple[float, float] | None) -> dict[str, Any]:
    low, high = np.clip(interval or (np.nan, np.nan), -1, 1)  # it is a difference of two shares
    return {name: found.mean, f"{name}_low": low, f"{name}_high": high}


def _hidden_below_chance(samples: dict[str, Sample], metric: str, level: float) -> float:
    """Return how much higher the metric could be if an attack that is surely under 0.5 had its answers swapped.

    A rate has no such mirror image, so it could be anything.
    """
    is_rate = all_metrics()[metric].chance != 0.5
    judged = ["membership_auc" if is_rate else metric]
    if metric in LEAKAGE_METRICS:
        judged = ["membership_auc", "leakage_auc"]
    found = [samples[name].estimate() for name in judged]
    swapped = max((1 - each.mean for each in found if (each.interval(level) or (0, 1))[1] < 0.5), default=0)
    gain = max(swapped - max(each.mean for each in found), 0)
    return 1.0 if is_rate and gain else gain


def _faced_the_strong(cell: CellRecord, metric: str, *pair: CellRecord) -> bool:
    """Whether it faced the most reputed attack, and its like on perturbed rows if either side had an adversary."""
    assert cell.audit is not None
    is_robust = any(each.axes["epsilon"] for each in pair) and not model_of(
        cell.settings
    )  # linear_loss can't face them
    strong = [name for name in by_reputation(list(ATTACKS)) if ATTACKS[name].is_strong]
    firsts = [
        next(name for name in strong if ATTACKS[name].is_adversarial == kind) for kind in {False, bool(is_robust)}
    ]
    needed = {name: ATTACKS[name] for name in firsts}
    if is_robust and not cell.facts["eval_epsilon"]:
        return False
    spare = cell.settings["audit.references"] - 2
    if metric in LEAKAGE_METRICS and any(spare < each.references for each in needed.values()):
        # They were then run on the targets alone, which may have too few rows for a rate.
        return all(metric.replace("leakage", f"mia_{name}") in cell.audit.metrics for name in needed)
    return needed.keys() <= set(cell.settings["audit.attacks"])


def _attack_behind(metric: str, audit: AuditRecord) -> str:
    own = next((name for name in ATTACKS if metric in attack_metrics([name])), LOSS)
    return audit.leakage_attacks.get(metric, own)


def _label(judged: Judged, question: Question) -> str:
    """Name the baseline by its own axes, with its ε where the cell's doesn't imply it."""
    axes, of_baseline = list(dict(question.baseline)), judged.baseline.axes
    if "epsilon" not in axes and of_baseline["epsilon"] not in (0, judged.cell.axes["epsilon"]):
        axes.append("epsilon")
    return ", ".join(setting_label(of_baseline, axes))
