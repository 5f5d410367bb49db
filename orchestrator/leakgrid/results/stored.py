"""All that the ledger has of one sweep, which is what its findings are drawn from."""

from dataclasses import dataclass, field
from typing import Self

from leakgrid.plans.winner import winner_name
from leakgrid.spec.model import Question
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord, SweepRecord
from leakgrid_workers.base.errors import InputError


@dataclass(frozen=True)
class Results:
    sweep: SweepRecord
    cells: list[CellRecord]
    fresh: list[CellRecord] = field(default_factory=list)
    """A search's chosen cell on fresh repeats, once those have finished."""

    @classmethod
    def read(cls, ledger: Ledger, sweep_id: str) -> Self:
        sweep = ledger.sweep(sweep_id)
        if not (cells := list(ledger.cells(sweep_id))):
            raise InputError(f"The search {sweep.name} has not picked any cell yet.")
        winner = ledger.latest_sweeps().get(winner_name(sweep.name, sweep_id), "")
        return cls(sweep, cells, [cell for cell in ledger.cells(winner) if cell.audit])

    @property
    def question(self) -> Question:
        return Question(**self.sweep.spec.get("verdict", {}))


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
