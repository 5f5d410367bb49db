"""What a sweep shows of its remedies: which defence leaks least, and what noise and IRFIL buy."""

from dataclasses import dataclass

import pandas as pd

from leakgrid.results.cells import Row, has_effect, is_below_chance, is_inflated, results_table
from leakgrid.results.curves import decile_table, irfil_table
from leakgrid.store.records import CellRecord
from leakgrid_dashboards.contents import matching
from leakgrid_workers.audit.flags import Effect

WHITE_BOX = "attribute_white_box_accuracy"
_SETTINGS_TOLD = 3
_FREE_ACCURACY, _FREE_ERROR = 0.01, 0.02
"""Noise counts as nearly free if it costs at most this much accuracy, or this share more squared error."""


@dataclass(frozen=True)
class Choice:
    """Among defences that were measured on the same data."""

    best: Row
    base: Row
    rival: Row | None
    """The most accurate of those whose interval overlaps the best's."""
    sound: Row | None
    """The least leaky of those that learn their data."""


def choices(defences: pd.DataFrame) -> list[Choice]:
    found = []
    for _, group in list(defences.groupby("setting", sort=False))[:_SETTINGS_TOLD]:
        best, *others = rows = group.to_dict("records")
        if others:
            close = [
                row for row in others if row["leakage_auc_low"] <= best["leakage_auc_high"] and not is_below_chance(row)
            ]
            base = next((row for row in others if row["is_baseline"]), others[-1])
            sound = next((row for row in rows if not has_effect(row, Effect.WEAK_MODEL)), None)
            found.append(Choice(best, base, max(close, key=lambda row: row["test_accuracy"], default=None), sound))
    return found


@dataclass(frozen=True)
class Release:
    """It is of the largest n that has enough non-members, and of the first value of any other axis."""

    where: Row
    has_pixels: bool
    attribute: str | None
    least_noise: Row
    most_free_noise: Row
    most_noise: Row
    evened: str | None
    """The column whose η IRFIL evens out, if it is not the whole row's."""
    irfil: list[Row]
    """The paper's η before IRFIL's first update and after its last, if there were any."""
    true_eta: float
    """The largest after the last update, through the whole procedure. NaN if that is not known."""
    irfil_cost: list[Row]
    """The cells with the fewest updates and with the most, if those differ."""
    deciles: list[Row]
    """For each setting, the tenth of the rows with the highest η beside the lowest, whose values end in " 1". Those
    where it `is_apart`, and so clearly fares worse, come first, and then the widest gap."""


def release_of(cells: list[CellRecord]) -> Release | None:
    """None unless the sweep is of noise, IRFIL or attribute inference."""
    cells, asked = [cell for cell in cells if cell.audit], ("release.", "train.irfil", "audit.attribute")
    if not any(value and name.startswith(asked) for cell in cells for name, value in cell.settings.items()):
        return None
    rows = results_table(cells)
    rows = rows.reindex(columns=[*rows.columns.union(["noise_std", "train.irfil"], sort=False)])
    first = min(rows.to_dict("records"), key=lambda row: (is_inflated(row), -row["n"]))
    fixed = {axis: first[axis] for axis in cells[0].axes if not axis.startswith("release.") and axis != "train.irfil"}
    where = {axis: value for axis, value in fixed.items() if rows[axis].nunique(dropna=False) > 1}
    rows = matching(rows, fixed).sort_values("noise_std", na_position="first", kind="stable")
    fewest, most = (
        matching(rows, {"train.irfil": each}).to_dict("records") for each in rows["train.irfil"].agg(["min", "max"])
    )
    chosen = ([row for row in fewest[1:] if _is_nearly_free(fewest[0], row)] or fewest[:2])[-1]
    history = irfil_table(cells)
    history = matching(history, {axis: value for axis, value in fixed.items() if axis in history})
    updates = history.sort_values("update").iloc[[0, -1]] if len(history) else history
    return Release(
        where,
        cells[0].has_pixels,
        cells[0].settings.get("audit.attribute"),
        fewest[0],
        chosen,
        fewest[-1],
        next(filter(None, (cell.settings.get("train.irfil_attribute") for cell in cells)), None),
        updates.to_dict("records"),
        most[0].get("irfil_true_eta_max", float("nan")),
        [fewest[0], most[0]] if rows["train.irfil"].nunique() > 1 else [],
        _deciles(decile_table(cells), fixed),
    )


def _is_nearly_free(base: Row, row: Row) -> bool:
    if pd.notna(base["test_accuracy"]):
        return row["test_accuracy"] >= base["test_accuracy"] - _FREE_ACCURACY
    return row["test_mse"] <= base["test_mse"] * (1 + _FREE_ERROR)


def _deciles(table: pd.DataFrame, fixed: Row) -> list[Row]:
    if WHITE_BOX not in table:
        return []
    table = matching(table, fixed).reindex(
        columns=table.columns.union([f"{WHITE_BOX}_low", f"{WHITE_BOX}_high"], sort=False)
    )
    axes = [axis for axis in table.columns if axis.startswith("release.") or axis == "train.irfil"]
    ends = table[table["decile"] == 10].merge(table[table["decile"] == 1], on=["n", *axes], suffixes=("", " 1"))
    rows = ends.assign(is_apart=ends[f"{WHITE_BOX}_low"] > ends[f"{WHITE_BOX}_high 1"]).to_dict("records")
    return sorted(rows, key=lambda row: (not row["is_apart"], row[f"{WHITE_BOX} 1"] - row[WHITE_BOX]))
