"""What a reader sees of a sweep in MLflow: its runs' names, and its parent run's description and charts."""

import math
import re
from collections.abc import Iterator
from typing import Any

from mlflow.entities import Metric

from leakgrid.reports.outputs import Answered
from leakgrid.results.cells import cell_row
from leakgrid.store.records import CellRecord, SweepRecord
from leakgrid.tracking import RunPages
from leakgrid.words.markup import brief_markdown, escaped, markdown
from leakgrid.words.verdicts import answer
from leakgrid_dashboards.labels import axis_value

LONGEST_TAG = 5000
_NAME_FITS = 18
"""How many letters of a run's name the UI's table shows."""
_HEADLINES = ("leakage_auc", "membership_accuracy", "membership_auc", "loss_gap", "test_accuracy", "robust_accuracy")
_MOST_LINES = 24
_CELLS_LINKED = 4
FIGURE = "against_n.png"
"""MLflow would draw all of a run's lines in one colour, so the description links to a figure of our own."""
_IN_THEORY = " in theory"


def _varying(sweep: SweepRecord, cell: CellRecord) -> dict[str, str]:
    """Return the cell's method, its ε if it has one, and its values on the axes that have several."""
    grid = sweep.spec.get("grid", {})
    axes = [axis for axis in cell.axes if len(grid.get(axis, ())) > 1 and (axis != "epsilon" or cell.axes[axis])]
    ordered = sorted(axes, key=lambda axis: axis != "method") or ["method"]
    return {axis: axis_value(axis, cell.axes[axis]).replace(",", "" if axis == "n" else ",") for axis in ordered}


def parent_name(sweep: SweepRecord) -> str:
    """An experiment's sweeps share a name, so theirs start with the id. Audits are compared across experiments."""
    return f"{sweep.name} {sweep.id[:8]}" if sweep.kind == "audit" else f"{sweep.id[:8]} {sweep.name}"


def run_name(sweep: SweepRecord, cell: CellRecord) -> str:
    """A name that is too long for the table starts with the cell's number, so that what shows of it is unique."""
    if sweep.kind == "audit":
        return parent_name(sweep)
    values = _varying(sweep, cell)
    short = {"method": "", "epsilon": "ε="}
    name = " ".join(short.get(axis, f"{axis.rpartition('.')[2]}=") + value for axis, value in values.items())
    if len(name) <= _NAME_FITS:
        return name
    bare = " ".join(values.values())
    return bare if len(bare) <= _NAME_FITS else f"{cell.position + 1}: {bare}"[:250]


def charts(sweep: SweepRecord, cells: list[CellRecord], moment: int) -> Iterator[Metric]:
    """Yield each headline metric with n as the step. The UI puts the charts of keys that start alike in one section."""
    lines: dict[str, dict[str, Any]] = {}
    for cell in cells:
        values = {
            axis: value for axis, value in _varying(sweep, cell).items() if axis not in ("n", "method", "epsilon")
        }
        radius = f" eps {cell.axes['epsilon']:.6g}" if cell.axes["epsilon"] else ""
        settings = "".join(f" {axis.rpartition('.')[2]} {value}" for axis, value in values.items())
        line = " ".join(re.sub(r"[^A-Za-z0-9_. -]|\.\.+", " ", cell.axes["method"] + radius + settings).split())[:150]
        setting = {axis: value for axis, value in cell.axes.items() if axis != "n"}
        if lines.get(line, setting) != setting:  # the two differ only in signs that MLflow doesn't allow
            line += f" {[*lines.values(), setting].index(setting) + 1}"
        if not cell.audit or (line not in lines and len(lines) >= _MOST_LINES):
            continue
        lines[line], row = setting, cell_row(cell)
        row["theory_loss_gap"] = row.get(f"theory_loss_gap_{row['method']}", row.get("theory_loss_gap"))
        # Sections are in alphabetical order, and mean_fil lets the leakage come first.
        for metric in (*_HEADLINES, "test_mse", "fil_mean"):
            for name, suffix in ((metric, ""), (f"theory_{metric}", _IN_THEORY)):
                if row.get(name) is not None and math.isfinite(row[name]):
                    yield Metric(
                        f"{metric.replace('fil_mean', 'mean_fil')} against n/{line}{suffix}",
                        row[name],
                        moment,
                        row["n"],
                    )


def columns(sweep: SweepRecord) -> list[str]:
    """Return the metrics that the table of cells shows."""
    of_theory = ["loss_gap", "theory_loss_gap"] if sweep.spec["model"].get("kind") == "linear_loss" else []
    return [
        "leakage_auc",
        "leakage_auc_low",
        "leakage_auc_high",
        "n",
        "test_accuracy",
        *(of_theory or ["membership_auc"]),
    ]


def description(
    answered: Answered, parent: RunPages, with_fil: dict[str, RunPages], is_charted: bool, has_figure: bool
) -> str:
    """`with_fil` has the runs that have per-example FIL, by their names."""
    places = [f"[the report]({parent.page('artifacts/report.html')})"]
    if answered.findings.kind != "audit":
        places.append(f"[the table of cells]({parent.cells})")
    if has_figure:
        places.append(f"[the leakage against n]({parent.page(f'artifacts/{FIGURE}')})")
    if is_charted:
        places.append(f"[every chart]({parent.page('model-metrics')}), in which the step is n")
    linked = list(with_fil.items())[:_CELLS_LINKED]
    files = ", ".join(f"[{escaped(name)}]({run.page('artifacts/per_example.csv')})" for name, run in linked)
    about_fil = ""
    if files:
        about_fil = (
            "Per-example Fisher information loss (FIL) is the column fil of per_example.csv, among the artifacts of "
            f"each cell's run: {files}{', and so on' * (len(with_fil) > len(linked))}."
        )
    text = brief_markdown(answered.brief, answered.notes, links=f"See {', '.join(places)}. {about_fil}")
    if len(answered.verdicts):
        table = markdown(answered.verdicts)
        in_words = "\n\n".join([*map(escaped, answer(answered.verdicts)), "The table is in the artifact verdicts.md."])
        text += "\n" + (table if len(text + table) < LONGEST_TAG else in_words)
    more = "\n\nThe rest is in the artifacts summary.md and verdicts.md."
    return text if len(text) <= LONGEST_TAG else text[: LONGEST_TAG - len(more)].rpartition("\n")[0] + more
