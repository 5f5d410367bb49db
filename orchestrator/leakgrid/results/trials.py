"""A row per cell that a search tried, with its leakage and its rank."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.results.cells import ACCURACIES, ENDS, cell_row
from leakgrid.spec.model import Search
from leakgrid.store.records import CellRecord
from leakgrid_workers.audit.metrics import all_metrics


def frontier_table(cells: list[CellRecord], search: Search, fresh: Sequence[CellRecord] = ()) -> pd.DataFrame:
    """Indexed by position, best first: by how far a cell falls short of the floors, and then by its leakage.

    The best is the chosen one, unless `fresh` has another that was chosen before, and measured again.
    """
    table = pd.DataFrame([_row(cell, search) for cell in cells], index=[cell.position for cell in cells])
    # Below chance is a leak too, since an attacker can swap the answers.
    size = (table["leakage"] - 0.5 * (all_metrics()[search.minimise].chance == 0.5)).abs()
    shortfall = sum((floor - table[metric]).clip(lower=0) for metric, floor in search.floors.items())
    # A mean of shares that equals its floor may be a rounding error below it.
    order = pd.DataFrame({"shortfall": np.round(shortfall, 12), "size": size, "error": 1 - table["test_accuracy"]})
    order = order.mask(order.isna().any(axis=1), axis=0)
    table["meets_floors"] = order["shortfall"] == 0

    costs = np.column_stack([order["size"], *(-table[metric] for metric in search.floors)])
    beaten = [((costs <= cost).all(axis=1) & (costs < cost).any(axis=1)).any() for cost in costs]
    table["on_frontier"] = order["size"].notna() & ~np.array(beaten, dtype=bool)
    table = table.loc[order.sort_index().sort_values(list(order.columns), kind="stable").index]
    table["chosen"] = (np.arange(len(table)) == 0) & table["meets_floors"]
    if fresh:
        table["chosen"] = table.index.isin([cell.position for cell in cells if cell.axes == fresh[0].axes])
    return table.astype({"flags": "string", "error": "string"})


def _row(cell: CellRecord, search: Search) -> dict[str, Any]:
    row, metric = cell_row(cell), search.minimise
    return {
        **cell.axes,
        "repeats": row["repeats"],
        "eval_epsilon": row["eval_epsilon"],
        "metric": metric,
        **{f"leakage{end}": row.get(metric + end, math.nan) for end in ENDS},
        **{name + end: row.get(name + end, math.nan) for name in ACCURACIES for end in ENDS},
        **{name: row.get(name) for name in ("flags", "status", "error")},
    }
