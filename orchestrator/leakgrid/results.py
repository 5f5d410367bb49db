"""A sweep's results as tables, read from the ledger."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.home import Home
from leakgrid.ledger import CellRecord, Ledger, open_ledger
from leakgrid.spec.document import nearest
from leakgrid_workers.arrays import unpack
from leakgrid_workers.audit.measures import LOW_RATES
from leakgrid_workers.errors import InputError
from leakgrid_workers.signals import Signals

_MEASURED = [
    "train_loss",
    "test_loss",
    "loss_gap",
    "train_accuracy",
    "test_accuracy",
    "robust_accuracy",
    "membership_accuracy",
    "membership_auc",
    "fil_mean",
    "fil_max",
]
_PER_ATTACK = ["accuracy", "auc", *(f"tpr_at_{label}" for label in LOW_RATES)]
_THEORY = ["theory_loss_gap", "theory_loss_gap_hayes"]
_PER_EXAMPLE = ["repeat", "example_id", "member", "label", "loss", "fil", "fil_features"]


@dataclass(frozen=True)
class Sweep:
    """What `leakgrid.run` returns. Its tables are described in docs/metrics.md."""

    name: str
    id: str
    _home: Home

    def results(self) -> pd.DataFrame:
        """A row per cell."""
        with open_ledger(self._home) as ledger:
            return results_table(list(ledger.cells(self.id)))

    def examples(self) -> pd.DataFrame:
        """A row per cell, repeat and example."""
        with open_ledger(self._home) as ledger:
            cells = list(ledger.cells(self.id))
            tables = [examples_table(ledger, cell) for cell in cells if cell.audit]
        filled = [table for table in tables if len(table)]
        return pd.concat(filled, ignore_index=True) if filled else _no_examples(cells[0])

    @property
    def folder(self) -> Path:
        """Where the results table, the resolved spec and the figures are written."""
        return self._home.sweep_folder(self.name, self.id)


def find_sweep(name: str, home: Home) -> Sweep:
    """The sweep of this name that ran last."""
    name = unicodedata.normalize("NFC", name)
    with open_ledger(home) as ledger:
        sweeps = ledger.latest_sweeps()
    if name not in sweeps:
        others = f"{nearest(name, sweeps)} It has {', '.join(sweeps)}." if sweeps else " Run one, or set --home."
        raise InputError(f"{home.path} has no sweep named {name!r}.{others}")
    return Sweep(name, sweeps[name], home)


def cell_row(cell: CellRecord) -> dict[str, Any]:
    status = "finished" if cell.audit else "failed" if cell.error else "pending"
    row = {**cell.axes, **cell.facts, "status": status, "error": cell.error}
    if cell.audit:
        row |= cell.audit["metrics"] | {"flags": " ".join(cell.audit["flags"]) or None}
    return row


def results_table(cells: list[CellRecord]) -> pd.DataFrame:
    table = pd.DataFrame([cell_row(cell) for cell in cells])
    attacks = dict.fromkeys(attack for cell in cells for attack in cell.settings["audit.attacks"])
    measured = _MEASURED + [f"mia_{attack}_{metric}" for attack in attacks for metric in _PER_ATTACK]
    leading = [
        *cells[0].axes,
        "repeats",
        "eval_epsilon",
        "fil_kind",
        *(name + end for name in measured for end in ("", "_low", "_high")),
        *_THEORY,
    ]
    trailing = ["flags", "status", "error"]
    diagnostics = sorted(set(table.columns) - {*leading, *trailing})
    table = table.reindex(columns=list(dict.fromkeys(leading + diagnostics + trailing)))
    return table.astype({"flags": "string", "error": "string"})


def examples_table(ledger: Ledger, cell: CellRecord) -> pd.DataFrame:
    assert cell.audit is not None
    wanted = cell.settings["audit.example_repeats"]
    if not wanted:
        return _no_examples(cell)
    parts: list[Signals] = []
    for key in cell.audit["signals"]:
        if sum(map(len, parts)) < wanted:
            parts.append(Signals.unflatten(unpack(ledger.load("signals", key))))
    signals = Signals.join(parts).take(slice(wanted))

    members, others = signals.members, signals.others
    has_fil = "fil_mean" in cell.audit["metrics"]
    columns = {name: np.hstack([members[name], others[name]]) for name in ("example_id", "label", "loss")}
    shape, n = columns["loss"].shape, members["loss"].shape[1]
    for name in ("fil", "fil_features"):
        columns[name] = np.full(shape, np.nan)
        if has_fil:
            columns[name][:, :n] = members[name]
    places = np.indices(shape)
    columns |= {"repeat": places[0], "member": places[1] < n, "label": columns["label"].astype(np.int64)}
    return pd.DataFrame({**cell.axes, **{name: columns[name].ravel() for name in _PER_EXAMPLE}})


def _no_examples(cell: CellRecord) -> pd.DataFrame:
    return pd.DataFrame(columns=[*cell.axes, *_PER_EXAMPLE])
