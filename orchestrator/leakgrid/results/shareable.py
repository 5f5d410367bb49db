"""What may leave the home. Of a user's own data that is no id, no value, and nothing on which rows were trained on."""

import re
from dataclasses import replace

import pandas as pd

from leakgrid.results.examples import example_columns, examples_table
from leakgrid.results.export import csv_text
from leakgrid.results.stored import Results
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord
from leakgrid_workers.data.own.cautions import without_values

_KIND_OF_ERROR = re.compile(r"(?:repeat \d+: )?([A-Z]\w*(?:Error|Exception))\b")


def shareable(results: Results) -> Results:
    return replace(results, cells=list(map(shareable_cell, results.cells)))


def shareable_cell(cell: CellRecord) -> CellRecord:
    """Withhold the cause of a failure, since a library's message may quote the value that it failed on."""
    if not (cell.error and cell.is_confidential):
        return cell
    kind = f"It raised {found[1]}. " if (found := _KIND_OF_ERROR.match(cell.error)) else ""
    return replace(cell, error=f"{kind}The cause may quote a row, so only leakgrid results shows it.")


def shareable_notes(ledger: Ledger, sweep_id: str) -> list[str]:
    return list(filter(None, dict.fromkeys(map(without_values, ledger.notes(sweep_id)))))


def examples_csv(ledger: Ledger, cell: CellRecord, with_rows: bool) -> str:
    """Return one cell's table for MLflow. Without rows, it has each repeat's FIL values, sorted by size."""
    if with_rows or not cell.is_confidential:
        table = examples_table(ledger, [cell])
        # The axes go last, since MLflow's preview has room for only a few columns.
        return csv_text(table[[*table.columns[len(cell.axes) :], *cell.axes]])
    columns = example_columns(ledger, cell)
    table = pd.DataFrame({name: columns[name].ravel() if columns else [] for name in ("repeat", "fil")})
    return csv_text(table.dropna().sort_values(["repeat", "fil"], ascending=[True, False]))
