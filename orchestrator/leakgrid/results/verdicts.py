"""Each cell against its baseline, by the strongest attack on each side, with an interval that decides the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.plans.baselines import pair_up
from leakgrid.plans.predictions import model_of
from leakgrid.results.cells import ACCURACIES, details_of
from leakgrid.results.comparison import doubts, paired_difference
from leakgrid.results.upgrading import at_each_look
from leakgrid.spec.model import Question
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.intervals import Estimate, Sample
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS, METRICS, attack_metrics
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, level_of_each, repeats_to_settle, verdict_of

_ENDS = ("", "_low", "_high")
_COLUMNS = {
    **dict.fromkeys(["baseline", "metric", "verdict"], "string"),
    **dict.fromkeys(
        ["value", "baseline_value", *(f"difference{end}" for end in _ENDS), "confidence", "margin"], "float64"
    ),
    **dict.fromkeys(["attack", "baseline_attack"], "string"),
    **{f"{accuracy}_difference{end}": "float64" for accuracy in ACCURACIES for end in _ENDS},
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
    looks = list(zip(at_each_look(ledger, cell), at_each_look(ledger, baseline), strict=True))
    reached, findings, flags = looks[0], dict[str, Any](), list[str]()
    for own, base in looks:
        if not (own.audit and base.audit):
            return Judged(*reached, findings, flags, awaits=own.facts["repeats"])
        reached, (findings, flags) = (own, base), _compare(ledger, own, base, question, level)
        if findings.get("verdict") != INCONCLUSIVE:
            break
    return Judged(*reached, findings, flags, awaits=None)


def _compare(
    ledger: Ledger, cell: CellRecord, baseline: CellRecord, question: Question, level: float
) -> tuple[dict[str, Any], list[str]]:
    """Return the columns and the flags of two finished cells with equal repeats."""
    own, base, metric = details_of(ledger, cell), details_of(ledger, baseline), question.metric
    if not (cell.audit and baseline.audit and own and base and metric in own.samples and metric in base.samples):
        return {}, ["not_measured"]
    found = paired_difference(cell, own.samples[metric], base.samples[metric], metric)
    flags, interval = doubts(cell, baseline, metric, "baseline"), found.interval(level)
    hidden = [_hidden_below_chance(each.samples, metric, level) for each in (own, base)]
    # The verdict must hold even if each side leaks that much more than it scores.
    verdict = verdict_of(interval and (interval[0] - hidden[1], interval[1] + hidden[0]), question.margin)
    raised = {
        "few_repeats": interval is None,
        "below_chance": any(hidden),
        "stronger_attacks_untried": not all(_faced_lira(each, metric, cell, baseline) for each in (cell, baseline)),
    }
    flags += [flag for flag in raised if raised[flag]]

    findings = {"verdict": verdict, "confidence": 1 - level, "repeats": cell.facts["repeats"]}
    findings |= _with_interval("difference", found, interval)
    for side, audit in (("", cell.audit), ("baseline_", baseline.audit)):
        findings |= {f"{side}value": audit["metrics"][metric], f"{side}attack": _attack_behind(metric, audit)}
    for accuracy in [name for name in ACCURACIES if name in own.samples and name in base.samples]:
        cost = paired_difference(cell, own.samples[accuracy], base.samples[accuracy], accuracy)
        findings |= _with_interval(f"{accuracy}_difference", cost, cost.interval())
    if verdict == INCONCLUSIVE and "below_chance" not in flags:
        differences = own.samples[metric] - base.samples[metric]
        findings["repeats_needed"] = repeats_to_settle(found, differences, level, question.margin)
    return findings, flags


def _with_interval(name: str, found: Estimate, interval: tuple[float, float] | None) -> dict[str, Any]:
    low, high = np.clip(interval or (np.nan, np.nan), -1, 1)  # it is a difference of two shares
    return {name: found.mean, f"{name}_low": low, f"{name}_high": high}


def _hidden_below_chance(samples: dict[str, Sample], metric: str, level: float) -> float:
    """Return how much higher the metric could be if an attack that is surely under 0.5 had its answers swapped.

    A rate has no such mirror image, so it could be anything.
    """
    is_rate = METRICS[metric].chance != 0.5
    judged = ["membership_auc" if is_rate else metric]
    if metric in LEAKAGE_METRICS:
        judged = ["membership_auc", "leakage_auc"]
    found = [samples[name].estimate() for name in judged]
    swapped = max((1 - each.mean for each in found if (each.interval(level) or (0, 1))[1] < 0.5), default=0)
    gain = max(swapped - max(each.mean for each in found), 0)
    return 1.0 if is_rate and gain else gain


def _faced_lira(cell: CellRecord, metric: str, *pair: CellRecord) -> bool:
    """Whether it faced LiRA, and also its adversarial form if either side was trained against an adversary."""
    assert cell.audit is not None
    needed = {"lira"}
    if any(each.axes["epsilon"] for each in pair) and not model_of(cell.settings):  # linear_loss has no such form
        needed.add("lira_adversarial")
        if not cell.facts["eval_epsilon"]:
            return False
    if metric in LEAKAGE_METRICS and cell.settings["audit.references"] - 2 < ATTACKS["lira"].references:
        # LiRA was then run on the targets alone, which may have too few rows for a rate.
        return all(metric.replace("leakage", f"mia_{name}") in cell.audit["metrics"] for name in needed)
    return needed.issubset(cell.settings["audit.attacks"])


def _attack_behind(metric: str, audit: dict[str, Any]) -> str:
    if metric in audit.get("leakage_attacks", ()):
        return audit["leakage_attacks"][metric]
    return next((name for name in ATTACKS if metric in attack_metrics([name])), "malt_median")


def _label(judged: Judged, question: Question) -> str:
    """Name the baseline by its own axes, with its ε where the cell's doesn't imply it."""
    axes, of_baseline = list(dict(question.baseline)), judged.baseline.axes
    if "epsilon" not in axes and of_baseline["epsilon"] not in (0, judged.cell.axes["epsilon"]):
        axes.append("epsilon")
    return ", ".join(setting_label(of_baseline, axes))
