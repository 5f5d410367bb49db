"""All that the ledger has of one sweep, which is what its findings are drawn from."""

from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from leakgrid.plans.winner import winner_name
from leakgrid.results.trials import frontier_table
from leakgrid.spec.model import Question, Search
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord, SweepRecord
from leakgrid_workers.base.errors import InputError


@dataclass(frozen=True)
class Results:
    sweep: SweepRecord
    cells: list[CellRecord]
    fresh: list[CellRecord] = field(default_factory=list)
    """A search's chosen cell on fresh repeats, once those have finished."""
    audit: "Results | None" = None
    """In a search for a remedy, the audit of the model that was then trained with those settings."""

    @classmethod
    def read(cls, ledger: Ledger, sweep_id: str) -> Self:
        sweep = ledger.sweep(sweep_id)
        if not (cells := list(ledger.cells(sweep_id))):
            raise InputError(f"The search {sweep.name} has not picked any cell yet.")
        winner = ledger.latest_sweeps().get(winner_name(sweep.name, sweep_id), "")
        # A search that was run again may have chosen otherwise. A study's last run is only to write its report.
        is_current = winner and (sweep.study or 0 < ledger.last_run(sweep_id) <= ledger.last_run(winner))
        fresh = [cell for cell in ledger.cells(winner) if cell.audit and is_current]
        named = [each.id for each in ledger.sweeps() if each.name == sweep.study.audit] if fresh and sweep.study else []
        audit = next((cls.read(ledger, each) for each in named if _remedy_of(ledger, each) == winner), None)
        return cls(sweep, cells, fresh, audit)

    @property
    def own_limit(self) -> float | None:
        """The most leakage that an audit's user accepts, if they said."""
        audit = self.cells[0].audit
        return audit.inspection.max_leakage if audit and audit.inspection else None

    def frontier(self) -> pd.DataFrame:
        return frontier_table(self.cells, Search(**self.sweep.spec["search"]), self.fresh, self.sweep.study)

    @property
    def question(self) -> Question:
        return Question(**self.sweep.spec.get("verdict", {}))


def _remedy_of(ledger: Ledger, sweep_id: str) -> str | None:
    cell = next(iter(ledger.cells(sweep_id)), None)
    return cell.audit.inspection.remedy_of if cell and cell.audit and cell.audit.inspection else None


@dataclass(frozen=True)
class Attempted:
    """What the gate judges of one attempt."""

    started: float
    source: str
    results: Results | None
    """None if it was refused or killed, or has not got so far."""


def attempts_at(ledger: Ledger, sweep_id: str, by_name: bool) -> list[Attempted]:
    """Return the sweep itself, or `by_name` the latest attempt under its name and any that overlapped that one."""
    sweep = ledger.sweep(sweep_id)
    if not (by_name and (attempts := ledger.attempts(sweep.name))):
        source = sweep.spec["model"]["description"] if sweep.kind == "audit" else "a spec"
        return [Attempted(ledger.last_run(sweep_id), source, Results.read(ledger, sweep_id))]
    return [
        Attempted(each.started, each.source, Results.read(ledger, each.sweep) if each.sweep else None)
        for each in attempts
    ]
