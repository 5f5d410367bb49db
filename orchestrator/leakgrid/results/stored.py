"""All that the ledger has of one sweep, which is what its findings are drawn from."""

import gzip
from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter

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

    def packed(self) -> bytes:
        return gzip.compress(TypeAdapter(Results).dump_json(self))

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        return TypeAdapter(cls).validate_json(gzip.decompress(packed))
