"""The files in a sweep's folder: its table, resolved spec, versions and figures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from leakgrid.ledger import CellRecord, Ledger
from leakgrid.results import results_table
from leakgrid_theory import loss_gap


def write_outputs(ledger: Ledger, sweep_id: str, folder: Path) -> None:
    sweep, cells = ledger.sweep(sweep_id), list(ledger.cells(sweep_id))
    table = results_table(cells)
    text, figures = table.to_csv(index=False), folder / "figures"
    if figures.exists() and (folder / "results.csv").exists() and (folder / "results.csv").read_text("utf-8") == text:
        return

    shutil.rmtree(figures, ignore_errors=True)
    figures.mkdir(parents=True)
    spec = yaml.safe_dump(sweep.spec, sort_keys=False, default_flow_style=None, allow_unicode=True)
    (folder / "spec.yaml").write_text(spec, "utf-8")
    trained_on = [environment for cell in cells if cell.audit for environment in cell.audit["environments"]]
    distinct = list({json.dumps(environment): environment for environment in trained_on}.values())
    (folder / "versions.json").write_text(json.dumps({**sweep.versions, "trained_on": distinct}, indent=2))

    from leakgrid_dashboards.figures import (
        sweep_figures,
    )  # slow to import, and a repeated run has no use for it

    extra_axes = list(cells[0].axes)[3:]
    for name, chart in sweep_figures(table, extra_axes, theory_curves(cells)).items():
        chart.save(figures / f"{name}.png", scale_factor=2)
    (folder / "results.csv").write_text(text, "utf-8")  # last, since it marks the folder as complete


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
    return pd.concat(curves.values(), ignore_index=True) if curves else pd.DataFrame()
