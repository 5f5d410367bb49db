"""A row per cell that a search tried, with its leakage and its rank."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.results.cells import ACCURACIES, ENDS, cell_row, reach_of, understating
from leakgrid.results.subgroups import subgroups_of
from leakgrid.spec.model import Search
from leakgrid.store.records import PARAMS, UNCHANGED, CellRecord, Study
from leakgrid_workers.audit.intervals import LEVEL
from leakgrid_workers.audit.metrics import all_metrics
from leakgrid_workers.data.subgroups import BY_LABEL

_AUDIT_FINDS = 1.1
"""An audit's references find about this much more of the leak above chance than a trial's few do."""
_LEAST_GAIN = 0.05
"""The share of the error of guessing that a useful model does away with."""
_INTERVAL, _LUCK = 1.96, 1.3
"""In the audit's standard errors: the reach of its interval, and room for a model that leaks more than most."""


def frontier_table(
    cells: list[CellRecord], search: Search, fresh: Sequence[CellRecord] = (), study: Study | None = None
) -> pd.DataFrame:
    """Indexed by position, best first: by how far a cell falls short of the floors, and then by its leakage.

    Under a limit on leakage, those that keep to it are first, by their accuracy.
    The best is the chosen one, unless `fresh` has another that was chosen before, and measured again.
    """
    table = pd.DataFrame([_row(cell, search) for cell in cells], index=[cell.position for cell in cells])
    # Below chance is a leak too, since an attacker can swap the answers.
    size = (table["leakage"] - 0.5 * (all_metrics()[search.minimise].chance == 0.5)).abs()
    shortfall = sum((floor - table[metric]).clip(lower=0) for metric, floor in search.floors.items()) + 0 * size
    error = table["test_mse"] if "test_mse" in table else 1 - table["test_accuracy"]
    # A mean of shares that equals its floor may be a rounding error below it.
    order = pd.DataFrame({"shortfall": np.round(shortfall, 12), "size": size, "error": error})
    order = order.mask(order.isna().any(axis=1), axis=0)
    table["meets_floors"] = order["shortfall"] == 0
    is_eligible, gains = table["meets_floors"], [-table[metric] for metric in search.floors]
    if limit := search.max_leakage_auc:
        table["is_useful"] = _are_useful(cells, table, study)
        table["is_under_limit"] = [_is_surely_under(cell, limit, study) for cell in cells]
        is_sound = table["meets_floors"] & table["is_useful"]
        # If none has room to spare, the least leaky may yet be confirmed.
        is_eligible, is_safe = is_sound & (size <= limit - 0.5), is_sound & table["is_under_limit"]
        losses = pd.Series([cell_row(cell).get("test_loss") for cell in cells], table.index, float)
        ranks = {"unsound": ~is_sound, "if_safe": error.where(is_safe, np.inf), "tie": losses.where(is_safe, 0)}
        order, gains = pd.concat([pd.DataFrame(ranks), order], axis=1), [*gains, error]

    costs = np.column_stack([order["size"], *gains])
    beaten = [((costs <= cost).all(axis=1) & (costs < cost).any(axis=1)).any() for cost in costs]
    table["on_frontier"] = order["size"].notna() & ~np.array(beaten, dtype=bool)
    table = table.loc[order.sort_index().sort_values(list(order.columns), kind="stable").index]
    table["chosen"] = (np.arange(len(table)) == 0) & is_eligible[table.index]
    if fresh:
        again = repr(sorted(fresh[0].axes.items()))  # which tells max_features=1 from 1.0
        table["chosen"] = table.index.isin(
            [each.position for each in cells if repr(sorted(each.axes.items())) == again]
        )
    return table.astype({"flags": "string", "error": "string"})


def _are_useful(cells: list[CellRecord], table: pd.DataFrame, study: Study | None) -> "pd.Series[bool]":
    """A useful model beats guessing, keeps half of what the best one gains, and doesn't give every row one answer."""
    guessing = study.by_guessing if study else max(map(_commonest_share, cells))
    has_classes = "test_mse" not in table
    gain = table["test_accuracy"] - guessing if has_classes else guessing - table["test_mse"]
    is_constant = np.array([bool(cell.audit and cell.audit.metrics.get("collapsed_share", 0) > 0) for cell in cells])
    least = _LEAST_GAIN * (1 - guessing if has_classes else guessing)
    if (best := gain[~is_constant].max()) >= least:
        return (gain >= max(best / 2, least)) & ~is_constant
    # A model that seeks a rare class can be less accurate than guessing. The user's own is then the yardstick.
    is_own = [has_classes and all(cell.axes[name] == UNCHANGED for name in _settings_of(cell)) for cell in cells]
    return (gain >= gain[is_own].max() - 0.01) & ~is_constant & bool(study)


def _settings_of(cell: CellRecord) -> list[str]:
    return [name for name in cell.axes if name.startswith(PARAMS)]


def _commonest_share(cell: CellRecord) -> float:
    sizes = [each.members for each in cell.audit.subgroups if each.by == BY_LABEL] if cell.audit else []
    return max(sizes) / sum(sizes) if sizes else 0.0


def _is_surely_under(cell: CellRecord, limit: float, study: Study | None) -> bool:
    """A remedy needs room for its last audit too, whose attacks are stronger and whose interval is wider."""
    row, subgroups = cell_row(cell), subgroups_of(cell)
    if "leakage_auc" not in row or understating(row):
        return False
    names = [name for name in ("leakage_auc", "person_leakage_auc") if name in row]
    if not study:
        floors = [each.floor(LEVEL / len(subgroups)) or 0 for each in subgroups]
        return max(*(reach_of(row, name) for name in names), *floors, 0) <= limit

    def in_an_audit(auc: float) -> float:
        return 0.5 + _AUDIT_FINDS * abs(auc - 0.5)

    sure = NormalDist().inv_cdf(1 - LEVEL / 2 / max(len(subgroups), 1))
    errors = (study.audit_error * math.sqrt(row["n"] / each.members) for each in subgroups)
    reaches = [in_an_audit(row[name]) + (_INTERVAL + _LUCK) * study.audit_error for name in names]
    # The gate fails a subgroup only if it is surely over the limit.
    reaches += [
        in_an_audit(each.auc.mean) + (_LUCK - sure) * error for each, error in zip(subgroups, errors, strict=True)
    ]
    return max(reaches) <= limit


def _row(cell: CellRecord, search: Search) -> dict[str, Any]:
    row, metric = cell_row(cell), search.minimise
    return {
        **cell.axes,
        "repeats": row["repeats"],
        "eval_epsilon": row["eval_epsilon"],
        "metric": metric,
        **{f"leakage{end}": row.get(metric + end, math.nan) for end in ENDS},
        **{name + end: row.get(name + end, math.nan) for name in ACCURACIES for end in ENDS},
        **({"test_mse": row["test_mse"]} if "test_mse" in row else {}),
        **{name: row.get(name) for name in ("flags", "status", "error")},
    }
