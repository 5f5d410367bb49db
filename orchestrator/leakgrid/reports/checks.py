"""`leakgrid check` and `Sweep.check`: holding the attempts under a name to limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from leakgrid.findings.gate import checks
from leakgrid.findings.judge import judge
from leakgrid.findings.values import Findings
from leakgrid.results.stored import Attempted, Results
from leakgrid.words.gate import cautions, check_table, what_was_judged
from leakgrid_workers.base.errors import InputError

MARGIN = 0.02


@dataclass(frozen=True)
class Checked:
    table: pd.DataFrame
    judged: list[str]
    findings: list[Findings]
    cautions: list[str]


def checked_limit(name: str, limit: Any) -> float:
    if not (isinstance(limit, Real) and 0.5 < float(limit) <= 1) or isinstance(limit, bool):
        raise InputError(
            f"{name} is a leakage AUC, so it must be over 0.5 and at most 1, such as 0.6. It is {limit!r:.60}."
        )
    return float(limit)


def check(
    attempts: list[Attempted],
    most: Mapping[str, float],
    least: Mapping[str, float],
    against: Results | None,
    margin: float,
    where: Mapping[str, Any],
) -> Checked:
    if not (most or least or against):
        raise InputError("There is nothing to check. Give --max, --min or --against, as in --max leakage_auc=0.6.")
    for name, limit in (*most.items(), *least.items(), ("margin", margin)):
        if not isinstance(limit, Real) or not math.isfinite(limit):
            raise InputError(f"The limit on {name} must be a number, not {limit!r}.")
    if against and any(each.results and each.results.sweep.id == against.sweep.id for each in attempts):
        raise InputError(
            f"Both are {against.sweep.name} {against.sweep.id[:8]}, and nothing leaks more than itself. Give the two "
            "audits different names, or name the earlier one by its id, which leakgrid list shows."
        )
    for results in (against, *(each.results for each in attempts)):
        if results and results.sweep.study:
            raise InputError(
                f"{results.sweep.name} {results.sweep.id[:8]} is a study of models like yours, on parts of your rows, "
                "and passes no gate. Check an audit of the model itself, by its id if they have the same name."
            )
    other = judge(against) if against else None
    findings = [judge(each.results) if each.results else None for each in attempts]
    made, tables = [], []
    for attempt, found in zip(attempts, findings, strict=True):
        made += (own := checks(found, most, least, other, margin, where))
        sweep_id = attempt.results.sweep.id[:8] if attempt.results else None
        tables.append(check_table(own, found.axes if found else []).assign(id=sweep_id))
    table = pd.concat(tables, ignore_index=True)
    return Checked(table, list(map(what_was_judged, attempts)), [*filter(None, findings)], cautions(made))
