"""The lines that figures draw."""

import numpy as np
import pandas as pd

from leakgrid.ledger import CellRecord, Ledger
from leakgrid.tables.cells import details_of
from leakgrid.tables.examples import example_columns
from leakgrid_theory import loss_gap
from leakgrid_workers.audit.attacks import distinct_rankings


def history_table(cells: list[CellRecord]) -> pd.DataFrame:
    """A row per cell and audit epoch."""
    return pd.DataFrame([cell.axes | row for cell in cells if cell.audit for row in cell.audit.get("history", ())])


def roc_table(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """One curve per cell and way of ranking. `gap` has a single point, and no curve."""
    curves = []
    for cell in cells:
        if details := details_of(ledger, cell):
            attacks = [name for name in cell.settings["audit.attacks"] if name in details.roc and name != "gap"]
            for name in dict.fromkeys(distinct_rankings(attacks).values()):
                curves.append({**cell.axes, "attack": name, "fpr": details.roc["fpr"], "tpr": details.roc[name]})
    return _stack([pd.DataFrame(curve) for curve in curves])


def fil_quantiles(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """Of the members in each cell's per-example rows."""
    shares, curves = np.linspace(0, 1, 51), []
    for cell in cells:
        if cell.audit and "fil_mean" in cell.audit["metrics"] and (columns := example_columns(ledger, cell)):
            quantiles = np.quantile(columns["fil"][columns["member"]], shares)
            curves.append(pd.DataFrame({**cell.axes, "share": shares, "fil": quantiles}))
    return _stack(curves)


def theory_curves(cells: list[CellRecord], most: int = 200) -> pd.DataFrame:
    """Both r(n, ε) curves over the sweep's range of n, for each ε and setting that has theory."""
    sizes = [cell.axes["n"] for cell in cells]
    margin = 1.04 if min(sizes) == max(sizes) else 1  # a single n still gets a stroke of each curve
    n = np.geomspace(min(sizes) / margin, max(sizes) * margin, 80)
    curves: dict[str, pd.DataFrame] = {}
    for cell in cells:
        axes = {axis: value for axis, value in cell.axes.items() if axis not in ("n", "method")}
        if "theory_loss_gap" in cell.facts and repr(axes) not in curves and len(curves) < most:
            model = {name: cell.settings[f"data.{name}"] for name in ("d", "mu", "sigma")}
            model["gamma"] = cell.settings["model.gamma"]
            gaps = {name: loss_gap(n, axes["epsilon"], **model, estimator=name) for name in ("robust_exact", "hayes")}
            curves[repr(axes)] = pd.DataFrame({**axes, "n": n, "standard": loss_gap(n, 0, **model), **gaps})
    return _stack(list(curves.values()))


def _stack(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
