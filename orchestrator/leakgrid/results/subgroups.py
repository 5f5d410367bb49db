"""A row per cell and subgroup."""

import pandas as pd

from leakgrid.store.records import CellRecord
from leakgrid_workers.audit.intervals import LEVEL
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS

_COLUMNS = {
    **dict.fromkeys(["by", "group"], "string"),
    "members": "float64",
    **{name + end: "float64" for name in LEAKAGE_METRICS for end in ("", "_low", "_high")},
    "leakage_attack": "string",
    **dict.fromkeys(["leakage_auc_floor", "overall_leakage_auc"], "float64"),
}


def subgroup_table(cells: list[CellRecord], axes: list[str]) -> pd.DataFrame:
    found = [(cell.axes, cell.audit.metrics, each) for cell in cells if cell.audit for each in cell.audit.subgroups]
    rows = [
        place
        | vars(each)
        | each.metrics
        | {"leakage_attack": each.attack}
        | {"leakage_auc_floor": each.floor(LEVEL / len(found)), "overall_leakage_auc": metrics.get("leakage_auc")}
        for place, metrics, each in found
    ]
    return pd.DataFrame(rows, columns=[*axes, *_COLUMNS]).astype(_COLUMNS)


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Order by how far the floor is above the whole cell's AUC, and then by the floor, which luck can't raise."""
    gap = (table["leakage_auc_floor"] - table["overall_leakage_auc"].clip(lower=0.5)).clip(lower=0)
    order = table.assign(gap=gap).sort_values(["gap", "leakage_auc_floor", "leakage_auc"], ascending=False)
    return table.loc[order.index]
