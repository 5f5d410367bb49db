"""A row per cell and subgroup, and the sentence that says who is worst off."""

import pandas as pd

from leakgrid.results.cells import as_shown
from leakgrid.results.upgrading import subgroups_of
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_dashboards.labels import cell_label, setting_label
from leakgrid_workers.audit.intervals import LEVEL, Estimate, share_interval
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS
from leakgrid_workers.base.text import printable
from leakgrid_workers.data.subgroups import BY_LABEL

_COLUMNS = {
    **dict.fromkeys(["by", "group"], "string"),
    "members": "float64",
    **{name + end: "float64" for name in LEAKAGE_METRICS for end in ("", "_low", "_high")},
    "leakage_attack": "string",
    **dict.fromkeys(["leakage_auc_floor", "overall_leakage_auc"], "float64"),
}
HOW_SUBGROUPS_ARE_JUDGED = (
    "A subgroup's training rows are compared with its own unseen rows. “At least” is the least that its AUC can be, "
    "with 95% confidence for all the subgroups at once."
)


def subgroup_table(ledger: Ledger, cells: list[CellRecord], axes: list[str]) -> pd.DataFrame:
    rows = [
        cell.axes | row | {"overall_leakage_auc": cell.audit["metrics"].get("leakage_auc")}
        for cell in cells
        if cell.audit
        for row in subgroups_of(ledger, cell)
    ]
    for row in rows:
        error, degrees, trials = row["spread"]
        interval = share_interval(Estimate(row["leakage_auc"], error, degrees), trials, LEVEL / len(rows))
        row["leakage_auc_floor"] = interval and interval[0]
    return pd.DataFrame(rows, columns=[*axes, *_COLUMNS]).astype(_COLUMNS)


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Order by the floor, since the highest AUC is often only a small subgroup's luck. Those that `stand_out` lead."""
    clear = stand_out(table)
    rest = table.drop(clear.index).sort_values(["leakage_auc_floor", "leakage_auc"], ascending=False, kind="stable")
    return table.loc[[*clear.index, *rest.index]]


def stand_out(table: pd.DataFrame) -> pd.DataFrame:
    """Return the subgroups that surely leak more than their cell does as a whole, by the widest gap first."""
    gap = table["leakage_auc_floor"] - table["overall_leakage_auc"].clip(lower=0.5)
    return table.loc[gap[gap > 0].sort_values(ascending=False, kind="stable").index]


def worst_in_brief(table: pd.DataFrame) -> str:
    """Return one sentence about the worst subgroup, or nothing if there are no subgroups."""
    if table.empty:
        return ""
    row, among = as_shown(worst_first(table).head(1)).iloc[0].to_dict(), f"the {len(table):,} subgroups looked at"
    if pd.isna(row["leakage_auc_floor"]):
        return "There are too few rows or repeats to say who is worst off."
    if stand_out(table).empty:
        names = " or ".join("class" if each == BY_LABEL else each for each in table["by"].unique()[:5])
        return printable(f"No {names} is clearly worse off than the rest, among {among}.")
    axes = list(table.columns[: list(table.columns).index("by")])
    where = f", for {cell_label(row, axes)}" if len(table[axes].drop_duplicates()) > 1 else ""
    lead = "The rows that stand out most from the rest have" if where else "Worst off are the rows with"
    return printable(
        f"{lead} {row['by']} = {row['group']}{where}: their leakage AUC is "
        f"{row['leakage_auc']:.3f} against {row['overall_leakage_auc']:.3f} for all of that model's rows, and at least "
        f"{row['leakage_auc_floor']:.3f} allowing for {among}."
    )


def worst_off(table: pd.DataFrame) -> str:
    """Return a sentence about the worst subgroup, or nothing if there are no subgroups."""
    if table.empty:
        return ""
    clear = stand_out(table)
    row = as_shown(worst_first(table).head(1)).iloc[0].to_dict()
    axes = [axis for axis in table.columns[: list(table.columns).index("by")] if table[axis].nunique(dropna=False) > 1]
    where = f" at {', '.join(setting_label(row, axes))}" if axes else ""
    who = (
        f"{row['by']} = {row['group']}{where}, with {'about ' * bool(row['members'] % 1)}{row['members']:,.0f} "
        "audited training rows"
    )
    found = f"Its leakage AUC is {row['leakage_auc']:.3f}, against {row['overall_leakage_auc']:.3f} for all rows"
    if pd.isna(row["leakage_auc_floor"]):
        return printable(f"There are too few rows or repeats to judge the subgroups. The highest is {who}. {found}.")
    floor = f"Allowing for the {len(table):,} subgroups looked at, it is at least {row['leakage_auc_floor']:.3f}."
    lead = "The subgroup that stands out most from its cell is" if axes else "The worst-off subgroup is"
    if clear.empty:
        lead = "No subgroup clearly leaks more than the whole. The worst is"
    return printable(f"{lead} {who}. {found}. {floor}")
