"""The one place where results become findings."""

from collections import Counter
from dataclasses import replace

import pandas as pd

from leakgrid.findings.gate import Check, checks
from leakgrid.findings.leak import contrasts_in, degree_of, leak_of, size_of, trend_of
from leakgrid.findings.remedies import choices, release_of
from leakgrid.findings.values import SUGGESTED_LIMIT, Degree, Demand, Doubt, Findings, Leak, Step, Topic
from leakgrid.findings.winner import demands_on
from leakgrid.results.cells import (
    Row,
    cell_row,
    distinct_axes,
    doubts_on,
    has_effect,
    understating,
)
from leakgrid.results.defences import defence_table
from leakgrid.results.stored import Results
from leakgrid.results.subgroups import subgroups_of
from leakgrid.spec.model import Search
from leakgrid.store.records import CellRecord
from leakgrid_workers.audit.attacks import strong_attacks_in
from leakgrid_workers.audit.flags import FLAGS, UNTRIED, Effect
from leakgrid_workers.audit.subgroups import Subgroup
from leakgrid_workers.audit.verdicts import INCONCLUSIVE
from leakgrid_workers.data.subgroups import BY_LABEL


def judge(results: Results, verdicts: pd.DataFrame | None = None) -> Findings:
    """Decide how much leaks and how sure that is, who is worst off, what is in doubt, and what to do next.

    It reads nothing but its arguments. The table of `verdicts` only adds to the steps.
    """
    kind, cells, axes = results.sweep.kind, results.cells, list(results.cells[0].axes)
    everything, fresh = _distinct(cells), _distinct(results.fresh)
    # A search picked its trials by their results, so only its fresh repeats say how much leaks.
    measured = [(row, cell) for row, cell in (fresh if kind == "search" else everything) if "leakage_auc" in row]
    rows = [row for row, _ in measured]
    leak, worst_off = leak_of(with_subgroups := [(row, _subgroups(cell)) for row, cell in measured])
    size = size_of(rows, leak) if rows else None
    leakiest = [cell for row, cell in measured if size and row is size.worst]
    defences = choices(defence_table(cells, results.question)) if kind == "sweep" else []
    release = release_of(cells) if kind == "sweep" else None
    topic = Topic.LEAKAGE if cells[0].is_of_people else Topic.THEORY
    if release and size and size.worst["fil_kind"] == "exact":
        topic = Topic.RELEASE
    search = Search(**results.sweep.spec["search"]) if kind == "search" else None
    broken = [(row, cell) for row, cell in (*everything, *fresh) if has_effect(row, Effect.VOIDS_PROMISE)]
    gated = results.fresh if search else cells
    if search and gated:  # a trial's broken promise is no matter of luck
        gated = [*gated, *(cell for _, cell in broken if cell not in gated)]
    found = Findings(
        kind,
        axes,
        cells=list(map(cell_row, gated)),
        subgroups=list(map(_subgroups, gated)),
        judged=[row for row, _ in fresh or everything],
        leak=leak,
        size=size,
        degree=Degree.UNGRADED,
        worst_off=worst_off,
        contrasts=[
            each for cell in leakiest for each in contrasts_in(_subgroups(cell), cell.settings.get("audit.by", []))
        ],
        label_name=cells[0].label_name,
        trend=trend_of(rows, axes),
        broken=[row for row, _ in broken],
        doubts=_doubts(fresh or everything),
        topic=Topic.DEFENCES if defences else topic,
        defences=defences,
        release=release,
        trials=results.frontier().to_dict("records") if search else [],
        demands={},
        steps=[],
    )
    found = replace(found, degree=degree_of(with_subgroups, _meets(found, SUGGESTED_LIMIT)))
    if search and size:
        found = replace(found, demands=demands_on(size.worst, search, confirmation(results, found)))
    is_open = verdicts is not None and (verdicts["verdict"] == INCONCLUSIVE).any()
    steps = {
        Step.STRONGER_ATTACKS: size
        and not strong_attacks_in(size.worst)
        and found.topic not in (Topic.RELEASE, Topic.THEORY),
        Step.RESUME: any(row["status"] != "finished" for row in found.judged),
        **dict.fromkeys(
            _search_steps(found, search) if search else _steps(found, results.own_limit) if size else (),
            True,
        ),
        Step.SETTLE: is_open,
    }
    return replace(found, steps=[step for step in steps if steps[step]])


def confirmation(results: Results, found: Findings) -> list[Check]:
    """Return the gate's checks of a search's fresh repeats against its limit on leakage, if it has both."""
    limit = results.sweep.spec["search"].get("max_leakage_auc")
    return checks(found, {"leakage_auc": limit}) if results.fresh and limit else []


def _distinct(cells: list[CellRecord]) -> list[tuple[Row, CellRecord]]:
    """Keep one of the cells that differ only in settings which their method doesn't have."""
    found = {repr(axes := distinct_axes(cell)): (cell_row(cell) | axes, cell) for cell in cells}
    return list(found.values())


def _doubts(cells: list[tuple[Row, CellRecord]]) -> list[Doubt]:
    counts = Counter(flag for row, _ in cells for flag in doubts_on(row))
    particulars = {flag: text for _, cell in cells if cell.audit for flag, text in cell.audit.particulars.items()}
    ordered = sorted(counts, key=lambda flag: (flag != "unfinished", not FLAGS[flag].mimics_a_leak, flag == UNTRIED))
    return [Doubt(flag, counts[flag], particulars.get(flag, "")) for flag in ordered]


def _subgroups(cell: CellRecord) -> list[Subgroup]:
    """Return those that are judged, with the classes under the name of their column."""
    found = subgroups_of(cell) if cell.is_of_people else []
    return [replace(each, by=cell.label_name) if each.by == BY_LABEL else each for each in found]


def _meets(found: Findings, limit: float | None) -> bool:
    return limit is not None and all(each.passed for each in checks(found, {"leakage_auc": limit}))


def _steps(found: Findings, own_limit: float | None) -> list[Step]:
    is_audit = found.kind == "audit"
    if _meets(found, own_limit):
        return [Step.HOLD]
    if found.broken:
        return [Step.RELEASE_NOTHING]
    if found.topic == Topic.DEFENCES:
        return [Step.TAKE_GUARANTEE if any("dp_epsilon" in row for row in found.judged) else Step.TAKE_LEAST]
    if found.topic != Topic.LEAKAGE:
        return [Step.RELEASE_WITH_NOISE if found.topic == Topic.RELEASE else Step.OWN_DATA]
    if found.has_leak and found.degree == Degree.SLIGHT and own_limit is None:
        return [Step.ACCEPT, Step.HOLD]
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


def _search_steps(found: Findings, search: Search) -> list[Step]:
    steps = [Step.RELEASE_NOTHING] if found.broken else []
    if not found.size:
        if any(row["chosen"] for row in found.trials):
            return [*steps, Step.AWAIT_WINNER]
        return steps + [Step.WIDEN_SEARCH] * any(row["status"] == "finished" for row in found.trials)
    if any(found.demands[metric] != Demand.MET for metric in search.floors):
        steps.append(Step.CHECK_FLOORS)
    if search.max_leakage_auc:
        steps += [] if found.demands["leakage_auc"] == Demand.MET else [Step.CHECK_LIMIT]
    elif found.has_leak and not steps:
        steps.append(Step.ADD_PRIVACY)
    return [*steps, Step.QUOTE_WINNER]
