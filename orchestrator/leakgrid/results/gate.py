"""The gate for CI: each cell's metrics against limits, judged by the worse end of their intervals."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from leakgrid.plans.baselines import cells_where
from leakgrid.results.cells import untried_note
from leakgrid.results.leaks import Row
from leakgrid.spec.document import nearest
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.metrics import METRICS
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.settings.existing import GIVEN

COLUMNS = ["cell", "metric", "rule", "value", "worse_end", "passed", "why", "flags"]
_COMPARED = "leakage_auc"
_UNDERSTATING = ("copied_references", "references_unlike", "rows_in_both", "people_in_both", "saturated_outputs")
_OVERSTATING = ("few_nonmembers", "test_rows_differ")
_OF_THE_WORST_OFF = {"person_leakage_auc": "by person", "canary_auc": "on canaries"}
_WITHOUT_INTERVALS = ("fil_mean", "fil_max")
"""For a model that the user already has, these are facts about its own rows."""


def chosen_rows(results: pd.DataFrame, where: Mapping[str, Any]) -> list[Row]:
    """Return the rows of the cells that have these values, each with its axes as `axes`."""
    axes = [name for name in results.columns[: list(results.columns).index("eval_epsilon")] if name != "repeats"]
    rows = results.astype(object).where(results.notna(), None).to_dict("records")
    rows = [row | {"axes": {axis: row[axis] for axis in axes}} for row in rows]
    return [rows[position] for position in cells_where([row["axes"] for row in rows], where)]


def judge(
    rows: list[Row], most: Mapping[str, float], least: Mapping[str, float], others: list[Row] | None, margin: float
) -> pd.DataFrame:
    """Return a row for each cell and rule. No cell may leak over `margin` more than its match in `others`."""
    for metric, limit in (*most.items(), *least.items()):
        if metric not in METRICS:
            raise InputError(
                f"There is no metric {metric!r}.{nearest(metric, METRICS)} docs/reading-results.md lists them."
            )
        if METRICS[metric].is_share and not 0 <= limit <= 1:
            raise InputError(f"{metric} runs from 0 to 1, so its limit can't be {limit:g}. For a percentage, add %.")
    checks = []
    for row in rows:
        found = [_within(row, metric, limit, is_most=True) for metric, limit in most.items()]
        found += [_within(row, metric, limit, is_most=False) for metric, limit in least.items()]
        found += [] if others is None else [_no_leakier(row, others, margin)]
        cell = ", ".join(setting_label(row["axes"], list(row["axes"])))
        checks += [{"cell": cell, "flags": row["flags"], "passed": False} | each for each in found]
    return pd.DataFrame(checks, columns=COLUMNS)


def unchecked(rows: list[Row], most: Mapping[str, float]) -> list[str]:
    """Return what the rules leave unseen: attacks that weren't tried, and measured leaks without a limit."""
    measured = [{name: value for name, value in row.items() if value is not None} for row in rows]
    found = [text for row in measured if _COMPARED in row for text in untried_note(row, row["method"] == GIVEN)]
    for metric, whose in _OF_THE_WORST_OFF.items():
        if metric not in most and (values := [row[metric] for row in measured if metric in row]):
            found.append(f"The AUC {whose} is up to {max(values):.3f}, and has no limit. Add --max {metric}=LIMIT.")
    for row in measured if _COMPARED in most else ():
        for name in row:
            if name.startswith("mia_") and name.endswith("_auc_low") and row[name] > row.get(f"{_COMPARED}_high", 1):
                found.append(f"{name.removesuffix('_low')} is clearly above {_COMPARED}, so give it a limit too.")
    return list(dict.fromkeys(found))


def _within(row: Row, metric: str, limit: float, is_most: bool) -> Row:
    check = {"metric": metric, "rule": f"at {'most' if is_most else 'least'} {limit:g}", "value": row.get(metric)}
    if why := _unjudged(row, metric):
        return check | {"why": why}
    low, high = _ends(row, metric)
    if not is_most:
        return check | {"worse_end": low, "passed": low >= limit}
    if METRICS[metric].chance == 0.5 and 1 - low > high:
        why = "An attacker can swap the answers, so under 0.5 counts as its mirror image."
        return check | {"worse_end": 1 - low, "passed": 1 - low <= limit, "why": why if 1 - low > limit else None}
    return check | {"worse_end": high, "passed": high <= limit}


def _unjudged(row: Row, metric: str) -> str | None:
    if row["status"] != "finished":
        return f"The cell {'has failed' if row['status'] == 'failed' else 'has not run yet'}."
    if row.get(metric) is None:
        return f"{metric} was not measured."
    if METRICS[metric].higher_is == "leakier" and "duplicated_rows" in _flags(row):
        return "Nearly all non-members are copies of members, so no attack could show a leak."
    if metric == "dp_epsilon" and "dp_violated" in _flags(row):
        return "The canaries show that this promise is broken."
    needs_none = METRICS[metric].is_bound or (metric in _WITHOUT_INTERVALS and row["method"] == GIVEN)
    if row.get(f"{metric}_low") is None and not needs_none:
        return f"{metric} has no interval, since there are too few repeats or rows."
    return None


def _flags(row: Row) -> list[str]:
    return (row["flags"] or "").split()


def _ends(row: Row, metric: str) -> tuple[float, float]:
    low, high = row.get(f"{metric}_low"), row.get(f"{metric}_high")
    return (row[metric], row[metric]) if low is None or high is None else (low, high)


def _no_leakier(row: Row, others: list[Row], margin: float) -> Row:
    check = {"metric": f"rise in {_COMPARED}", "rule": f"at most {margin:g}"}
    matching = others if len(others) == 1 else [other for other in others if other["axes"] == row["axes"]]
    if len(matching) != 1:
        return check | {"why": "The other sweep has no cell with the same settings."}
    (other,) = matching
    if why := _unjudged(row, _COMPARED) or _unjudged(other, _COMPARED):
        return check | {"why": why if _unjudged(row, _COMPARED) else f"In the other sweep: {why}"}
    if why := _easier_test(row, other):
        return check | {"why": why}
    (low, high), (their_low, their_high) = _ends(row, _COMPARED), _ends(other, _COMPARED)
    rise = max(row[_COMPARED], 1 - row[_COMPARED]) - other[_COMPARED]
    # The two are taken as independent. If they share rows, that errs on the wide side.
    reach = math.hypot(
        high - row[_COMPARED] if row[_COMPARED] >= 0.5 else row[_COMPARED] - low, other[_COMPARED] - their_low
    )
    is_the_same = (low, high, row["train_loss"]) == (their_low, their_high, other["train_loss"])
    rise, reach = (0.0, 0.0) if is_the_same else (rise, reach)
    return check | {"value": rise, "worse_end": rise + reach, "passed": rise + reach <= margin}


def _easier_test(row: Row, other: Row) -> str | None:
    """Say why `row` could read lower than `other` without leaking less, if it could."""
    lira = [name for name in other if name.startswith("mia_lira") and name.endswith("_auc") and other[name] is not None]
    if missed := [name for name in lira if row.get(name) is None]:
        return f"The other sweep faced stronger attacks: this one lacks {missed[0]}."
    if (own := row.get("references") or 0) < (theirs := other.get("references") or 0):
        return f"The other sweep faced stronger attacks: it had {theirs:,.0f} references, and this one has {own:,.0f}."
    for flag in _UNDERSTATING:
        if flag in _flags(row) and flag not in _flags(other):
            return f"This one's leakage may be understated, since it is flagged {flag}."
    for flag in _OVERSTATING:
        if flag in _flags(other) and (flag not in _flags(row) or (flag == "few_nonmembers" and row["n"] < other["n"])):
            return f"The other sweep's leakage may be overstated, since it is flagged {flag}."
    return None
