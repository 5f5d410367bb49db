"""What may leave the home. Of a user's own data that is no id, no value, and nothing on which rows were trained on."""

import math
import re
from dataclasses import replace

import pandas as pd

from leakgrid.results.examples import example_columns, examples_table
from leakgrid.results.export import csv_text
from leakgrid.results.stored import Results
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord
from leakgrid_workers.data.own.cautions import without_values
from leakgrid_workers.settings.existing import GIVEN

_LOSSES = ("train_loss", "test_loss")
_ERRORS = (*_LOSSES, "loss_gap", "test_mse", "reference_train_error", "reference_test_error")
_KIND_OF_ERROR = re.compile(r"(?:repeat \d+: )?([A-Z]\w*(?:Error|Exception))\b")


def shareable(results: Results) -> Results:
    return replace(results, cells=list(map(shareable_cell, results.cells)))


def shareable_cell(cell: CellRecord) -> CellRecord:
    return _without_telling_errors(_without_the_cause(cell))


def _without_telling_errors(cell: CellRecord) -> CellRecord:
    """Withhold an audit's mean errors if one row could dominate them. They would give away its label and its side.

    A row that makes up a quarter of a mean gives it an interval that reaches half as high again.
    """
    if not (cell.audit and cell.axes["method"] == GIVEN and cell.facts["repeats"] == 1):
        return cell
    metrics = cell.audit.metrics
    if "train_accuracy" in metrics or all(
        metrics.get(f"{name}_high", math.inf) - metrics[name] <= abs(metrics[name]) / 2 for name in _LOSSES
    ):
        return cell
    kept = {name: value for name, value in metrics.items() if not name.startswith(_ERRORS)}
    return replace(cell, audit=cell.audit.model_copy(update={"metrics": kept}))


def _without_the_cause(cell: CellRecord) -> CellRecord:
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
