"""The report of a sweep: one HTML file that holds its own scripts, styles and data."""

from dataclasses import replace
from typing import Any

import pandas as pd

from leakgrid_dashboards.contents import MAX_ROWS, Contents, matching
from leakgrid_dashboards.fil_figures import image_rows
from leakgrid_dashboards.labels import cell_label, fil_name, fil_remarks, without_idle
from leakgrid_dashboards.page import Table, exposed_rows, number, place, render_page, subgroup_rows
from leakgrid_dashboards.specs import Spec, Specs

_CELL_COLUMNS = [
    *("leakage_auc", "person_leakage_auc", "test_accuracy", "robust_accuracy", "test_mse", "train_accuracy"),
    *("membership_auc", "membership_accuracy", "loss_gap"),
    *("attribute_black_box_accuracy", "attribute_white_box_accuracy"),
]
_LEADING_FIGURES = ("defences", "release_summary", "leakage_auc", "irfil", "attribute_deciles", "roc")
_CELLS_EXPOSED = 3


def render(contents: Contents, figures: Specs) -> str:
    tables = ("results", "exposed", "subgroups")
    shown: dict[str, Any] = {name: without_idle(getattr(contents, name), contents.idle) for name in tables}
    contents, (lead, figures) = replace(contents, **shown), with_leading_figure(figures)
    results, axes = contents.results, ["n", "epsilon", "method", *contents.axes]
    raised = [flag for flag in " ".join(results["flags"].dropna()).split() if flag in contents.flags]
    return render_page(
        "report.html",
        contents=contents,
        figures=figures,
        lead=lead,
        images=image_rows(contents),
        defences=Table(contents.defence_rows, len(contents.defences), "defences.csv"),
        verdicts=Table(contents.verdict_rows, contents.verdict_count, "verdicts.csv"),
        cells=_cells(contents, axes),
        exposed=_exposed(contents, axes),
        subgroups=subgroup_rows(contents.named_subgroups, axes),
        departures=_departures(contents, axes),
        fil_remarks=fil_remarks(results.to_dict("records")),
        flags={flag: contents.flags[flag] for flag in raised},
    )


def with_leading_figure(figures: Specs) -> tuple[str | None, Specs]:
    """Return the first screen's figure by name. Of the leakage in many panels, it has the one that goes highest."""
    name = next((name for name in _LEADING_FIGURES if name in figures), None)
    if name != "leakage_auc" or len(panels := figures[name]["concat"]) == 1:
        return name, figures

    def highest(panel: Spec) -> float:
        return max(row["value"] for layer in panel["layer"] for row in layer["data"]["values"])

    title = figures[name]["title"]
    subtitle = [*title["subtitle"], f"Of {len(panels)} panels further down, this one has the highest AUC."]
    alone = {"concat": [max(panels, key=highest) | {"width": 380}], "title": title | {"subtitle": subtitle}}
    return "leakiest", figures | {"leakiest": figures[name] | alone}


def _head(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.head(MAX_ROWS).to_dict("records")


def _cells(contents: Contents, axes: list[str]) -> Table:
    results = contents.results
    metrics = [metric for metric in _CELL_COLUMNS if metric in results and results[metric].notna().any()]
    kinds, rows = dict.fromkeys(map(fil_name, _head(results.dropna(subset=["fil_max"])))), []
    for row in _head(results):
        shown = place(row, axes) | {contents.titles[metric]: number(row[metric], "z.3f") for metric in metrics}
        shown |= {
            f"largest {kind}, mean of repeats": number(row["fil_max"], ".3g") if fil_name(row) == kind else ""
            for kind in kinds
        }
        flags = [] if pd.isna(row["flags"]) else [flag for flag in row["flags"].split() if flag in contents.flags]
        remarks = [" ".join(flags)] if row["status"] == "finished" else [row["status"], row["error"]]
        rows.append(shown | {"flags": ": ".join(remark for remark in remarks if not pd.isna(remark))})
    return Table(rows, len(results), "results.csv")


def _departures(contents: Contents, axes: list[str]) -> Table:
    differing = contents.residuals[contents.residuals["verdict"] == "differs"]
    rows = [
        {
            **place(row, axes),
            "metric": contents.titles[row["metric"]],
            "measured": number(row["value"], "z.4g"),
            "predicted": number(row["prediction"], "z.4g"),
            "standard errors apart": number(row["residual"], "+.1f"),
        }
        for row in _head(differing)
    ]
    return Table(rows, len(differing), "theory.csv")


def _exposed(contents: Contents, axes: list[str]) -> dict[str, Table]:
    """Return a table for each of the few cells that leak most."""
    tables: dict[str, Table] = {}
    most = _CELLS_EXPOSED if contents.brief.has_leak else 1
    leakiest = contents.results.sort_values("leakage_auc", ascending=False, kind="stable")
    for row in leakiest.to_dict("records") if len(contents.exposed) else ():
        if len(tables) < most and len(own := matching(contents.exposed, {axis: row[axis] for axis in axes})):
            tables[f"For {cell_label(row, axes)}"] = exposed_rows(contents, own, row)
    return tables
