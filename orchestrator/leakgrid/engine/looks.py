"""Running a whole sweep. With `repeats: auto` that takes several rounds, each for the comparisons still open.

What is due next follows from the stored audits alone, so a sweep that is resumed takes the same path.
"""

import threading
from collections.abc import Callable
from dataclasses import replace

from leakgrid.engine.backlog import Backlog, Events
from leakgrid.engine.runner import Item, Runner
from leakgrid.plans.description import entry
from leakgrid.plans.plan import Cell, Plan
from leakgrid.processes.children import Notice
from leakgrid.results.verdicts import judge_all
from leakgrid.store.home import Home
from leakgrid.store.ledger import Ledger


def settle_sweep(
    plan: Plan, home: Home, ledger: Ledger, stopping: threading.Event, runner_for: Callable[[list[Item]], Runner]
) -> Events:
    backlog = Backlog(plan, home, ledger, stopping)
    if not plan.spec.looks:
        yield from backlog.settle(dict(enumerate(plan.cells)), runner_for)
    while plan.spec.looks and not stopping.is_set():
        due, still_open = _take_stock(plan, ledger)
        if not due:
            return
        if (repeats := max(cell.variant.repeats for cell in due.values())) > plan.spec.looks[0]:
            yield Notice(f"Comparisons still open: {still_open} of {len(plan.pairs)}. Going on to {repeats} repeats.")
        yield from backlog.settle(due, runner_for)


def _take_stock(plan: Plan, ledger: Ledger) -> tuple[dict[int, Cell], int]:
    """Enter in the ledger how far each cell has come. Return the cells that are due, and the comparisons still open."""
    assert plan.spec.verdict is not None
    looks = plan.spec.looks
    # Without their audits, so that a cell which was finished when its partner failed can go on.
    records = [replace(record, audit=None) for record in ledger.cells(plan.sweep_id)]
    failed = {record.position for record in records if record.error}
    wanted, is_open, still_open = [looks[0]] * len(records), set[int](), 0
    for judged in judge_all(ledger, records, plan.spec.verdict):
        pair = {judged.cell.position, judged.baseline.position}
        goes_on = judged.awaits is not None and not pair & failed
        repeats = judged.awaits if judged.awaits and goes_on else judged.cell.facts["repeats"]
        for position in pair:
            wanted[position] = max(wanted[position], repeats)
        if goes_on:
            is_open, still_open = is_open | pair, still_open + 1

    due, entries = {}, []
    for record, most in zip(records, wanted, strict=True):
        if (position := record.position) in failed:
            continue
        missing = [repeats for repeats, key in record.looks if repeats <= most and not ledger.has_audit(key)]
        cell = plan.cells[position].at(min(missing, default=most))
        entries.append(entry(plan, position, cell, is_final=not missing and position not in is_open))
        if missing:
            due[position] = cell
    ledger.replace_cells(plan.sweep_id, entries)
    return due, still_open
