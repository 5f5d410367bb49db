"""The one place where results become findings."""

from collections import Counter
from dataclasses import replace

import pandas as pd

from leakgrid.findings.gate import Check, checks
from leakgrid.findings.leak import leak_of, size_of, trend_of
from leakgrid.findings.remedies import choices, release_of
from leakgrid.findings.values import Doubt, Findings, Leak, Step, Topic
from leakgrid.plans.winner import floor_verdicts
from leakgrid.results.cells import (
    Row,
    cell_row,
    doubts_on,
    has_effect,
    idle_settings,
    understating,
)
from leakgrid.results.defences import defence_table
from leakgrid.results.stored import Results
from leakgrid.results.subgroups import subgroups_of
from leakgrid.spec.model import Search
from leakgrid.store.records import CellRecord
from leakgrid_dashboards.labels import IDLE
from leakgrid_workers.audit.attacks import strong_attacks_in
from leakgrid_workers.audit.flags import FLAGS, UNTRIED, Effect
from leakgrid_workers.audit.verdicts import INCONCLUSIVE


def judge(results: Results, verdicts: pd.DataFrame | None = None) -> Findings:
    """Decide how much leaks and how sure that is, who is worst off, what is in doubt, and what to do next.

    It reads nothing but its arguments. The table of `verdicts` only adds to the steps.
    """
    kind, cells, axes = results.sweep.kind, results.cells, list(results.cells[0].axes)
    everything, fresh = _distinct(cells), _distinct(results.fresh)
    # A search picked its trials by their results, so only its fresh repeats say how much leaks.
    measured = [(row, cell) for row, cell in (fresh if kind == "search" else everything) if "leakage_auc" in row]
    rows = [row for row, _ in measured]
    leak, worst_off = leak_of([(row, subgroups_of(cell) if cell.is_of_people else []) for row, cell in measured])
    size = size_of(rows, leak) if rows else None
    defences = choices(defence_table(cells, results.question)) if kind == "sweep" else []
    release = release_of(cells) if kind == "sweep" else None
    topic = Topic.LEAKAGE if cells[0].is_of_people else Topic.THEORY
    if release and size and size.worst["fil_kind"] == "exact":
        topic = Topic.RELEASE
    search = Search(**results.sweep.spec["search"]) if kind == "search" else None
    found = Findings(
        kind,
        axes,
        cells=list(map(cell_row, cells)),
        subgroups=[subgroups_of(cell) if cell.is_of_people else [] for cell in cells],
        judged=[row for row, _ in fresh or everything],
        leak=leak,
        size=size,
        worst_off=worst_off,
        trend=trend_of(rows, axes),
        broken=[row for row, _ in (*everything, *fresh) if has_effect(row, Effect.VOIDS_PROMISE)],
        doubts=_doubts(fresh or everything),
        topic=Topic.DEFENCES if defences else topic,
        defences=defences,
        release=release,
        trials=results.frontier().to_dict("records") if search else [],
        steps=[],
    )
    is_open = verdicts is not None and (verdicts["verdict"] == INCONCLUSIVE).any()
    steps = {
        Step.STRONGER_ATTACKS: size and not strong_attacks_in(size.worst) and found.topic != Topic.RELEASE,
        Step.RESUME: any(row["status"] != "finished" for row in found.judged),
        **dict.fromkeys(
            _search_steps(results, found, search)
            if search
            else _steps(found, _meets_own_limit(results, found))
            if size
            else (),
            True,
        ),
        Step.SETTLE: is_open,
    }
    return replace(found, steps=[step for step in steps if steps[step]])


def confirmation(results: Results, found: Findings) -> list[Check]:
    """Return the gate's checks of a search's fresh repeats against its limit on leakage, if it has both."""
    if not (results.fresh and (limit := results.sweep.spec["search"].get("max_leakage_auc"))):
        return []
    fresh = replace(found, cells=list(map(cell_row, results.fresh)), subgroups=list(map(subgroups_of, results.fresh)))
    return checks(fresh, {"leakage_auc": limit})


def _distinct(cells: list[CellRecord]) -> list[tuple[Row, CellRecord]]:
    """A setting that only one method has gives the others the same cell again. Theirs is blanked, and one is kept."""
    idle, found = idle_settings(), {}
    for cell in cells:
        row = cell_row(cell) | dict.fromkeys(idle.get(cell.axes["method"], set()) & cell.axes.keys(), IDLE)
        found[repr([row[axis] for axis in cell.axes])] = row, cell
    return list(found.values())


def _doubts(cells: list[tuple[Row, CellRecord]]) -> list[Doubt]:
    counts = Counter(flag for row, _ in cells for flag in doubts_on(row))
    particulars = {flag: text for _, cell in cells if cell.audit for flag, text in cell.audit.particulars.items()}
    ordered = sorted(counts, key=lambda flag: (flag != "unfinished", not FLAGS[flag].mimics_a_leak, flag == UNTRIED))
    return [Doubt(flag, counts[flag], particulars.get(flag, "")) for flag in ordered]


def _meets_own_limit(results: Results, found: Findings) -> bool:
    limit = results.own_limit
    return limit is not None and all(each.passed for each in checks(found, {"leakage_auc": limit}))


def _steps(found: Findings, meets_own_limit: bool) -> list[Step]:
    is_audit = found.kind == "audit"
    if meets_own_limit:
        return [Step.HOLD]
    if found.broken:
        return [Step.RELEASE_NOTHING]
    if found.topic == Topic.DEFENCES:
        return [Step.TAKE_GUARANTEE if any("dp_epsilon" in row for row in found.judged) else Step.TAKE_LEAST]
    if found.topic != Topic.LEAKAGE:
        return [Step.RELEASE_WITH_NOISE if found.topic == Topic.RELEASE else Step.OWN_DATA]
    by_leak = {
        Leak.NOT_SHOWN: Step.HOLD,
        Leak.UNTOLD: Step.MEND_DOUBTS,
        Leak.POSSIBLE: Step.MORE_ROWS if is_audit else Step.MORE_REPEATS,
        Leak.REVERSED: Step.CHECK_SOURCE,
    }
    remedies = [Step.TUNE_LESS] if found.is_of_texts else [Step.IMPROVE, Step.FORECAST]
    return [
        *[Step.CHECK_SOURCE] * found.may_be_mimicked,
        by_leak.get(found.leak, Step.RETRAIN if is_audit else Step.REDUCE),
        *remedies * (is_audit and found.leak not in by_leak),
        *[Step.HOLD] * (is_audit and not understating(found.judged[0])),
    ]


def _search_steps(results: Results, found: Findings, search: Search) -> list[Step]:
    steps = [Step.RELEASE_NOTHING] if found.broken else []
    if not found.size:
        if any(row["chosen"] for row in found.trials):
            return [*steps, Step.AWAIT_WINNER]
        return steps + [Step.WIDEN_SEARCH] * any(row["status"] == "finished" for row in found.trials)
    if set(floor_verdicts(found.size.worst, search).values()) - {"met"}:
        steps.append(Step.CHECK_FLOORS)
    if search.max_leakage_auc:
        steps += [] if all(each.passed for each in confirmation(results, found)) else [Step.CHECK_LIMIT]
    elif found.has_leak and not steps:
        steps.append(Step.ADD_PRIVACY)
    return [*steps, Step.QUOTE_WINNER]
