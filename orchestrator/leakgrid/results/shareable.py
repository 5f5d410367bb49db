"""What may leave the home. Of a user's own data that is no id, no value, and nothing on which rows were trained on."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from leakgrid.results.examples import example_columns, examples_table
from leakgrid.results.export import csv_text
from leakgrid.results.stored import Results
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord, Numbers
from leakgrid_workers.audit.flags import is_of_texts
from leakgrid_workers.data.own.cautions import without_values
from leakgrid_workers.settings.existing import GIVEN

_LOSSES = ("train_loss", "test_loss")
_ERRORS = (*_LOSSES, "loss_gap", "test_mse", "reference_train_error", "reference_test_error")
_KIND_OF_ERROR = re.compile(r"(?:repeat \d+: )?([A-Z]\w*(?:Error|Exception))\b")


def shareable(results: Results) -> Results:
    audit = results.audit and shareable(results.audit)
    return replace(results, cells=list(map(shareable_cell, results.cells)), audit=audit)


def shareable_cell(cell: CellRecord) -> CellRecord:
    return _without_telling_errors(_without_the_cause(cell))


def _without_telling_errors(cell: CellRecord) -> CellRecord:
    """Withhold what an audit's mean errors would say of one extreme row, which is its label and its side.

    Their intervals always go, since such a row sets a width long before it moves a mean.
    """
    if not (cell.audit and cell.axes["method"] == GIVEN and cell.facts["repeats"] == 1):
        return cell
    if "train_accuracy" in (metrics := cell.audit.metrics) or is_of_texts(metrics):
        return cell
    ends = ("_low", "_high", *[""] * _could_be_dominated(metrics, cell.axes["n"]))
    withheld = {name + end for name in _ERRORS for end in ends}
    kept = {name: value for name, value in metrics.items() if name not in withheld}
    return replace(cell, audit=cell.audit.model_copy(update={"metrics": kept}))


def _could_be_dominated(metrics: Numbers, n: int) -> bool:
    """Whether one row could be a quarter of a side's error, or spreads that side's far more than the other's."""
    means = np.array([metrics[name] for name in _LOSSES])
    reaches = np.array([metrics.get(f"{name}_high", math.inf) for name in _LOSSES]) - means
    if not np.isfinite(reaches).all():
        return True
    # An interval reaches about two standard errors, and such a row adds its share to one.
    deviations = reaches / 2 * np.sqrt([n, metrics["audited_per_side"]])
    # A loss that goes below zero has no natural origin. Most begin about one standard deviation under their mean.
    origin = means.min() - deviations.min() if means.min() < 0 else 0
    sizes = np.maximum(means - origin, 1e-300)
    spreads = (deviations / sizes)[deviations > 0].tolist()
    return bool((reaches > sizes / 2).any() or max(spreads, default=0) > 2 * min(spreads, default=0))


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
