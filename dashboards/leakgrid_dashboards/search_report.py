"""The report of a search, and its figure."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

from leakgrid_dashboards.contents import MAX_ROWS, Heading
from leakgrid_dashboards.labels import radius
from leakgrid_dashboards.page import Table, number, place, render_page, subgroup_rows
from leakgrid_dashboards.panels import (
    BARS,
    GUESSING,
    SHARED_Y,
    by_method,
    crossed_bars,
    finish,
    interval,
    points,
    styles_of,
)
from leakgrid_dashboards.specs import Specs, layered, unit


@dataclass(frozen=True)
class SearchContents(Heading):
    axes: list[str]
    metric: str
    floors: dict[str, float]
    trials: pd.DataFrame
    """Best first."""


def search_figures(contents: SearchContents) -> Specs:
    measured = contents.trials.dropna(subset=["leakage"])
    if measured.empty:
        return {}
    panels = [_panel(contents, measured, accuracy, floor) for accuracy, floor in contents.floors.items()]
    subtitle = [
        "Each point is a cell. Filled ones are accurate enough (right of the dashed lines), and the chosen one is "
        f"ringed. Frontier cells have bars. {BARS}",
        f"Robustness is at ε = {radius(measured['eval_epsilon'].iloc[0])}. "
        "Cells were picked for these numbers, which flatter the best.",
    ]
    chart = {"concat": panels, **SHARED_Y}
    return {"frontier": finish(chart, "Leakage against accuracy", subtitle)}


def _panel(contents: SearchContents, trials: pd.DataFrame, accuracy: str, floor: float) -> Any:
    data = trials[["method", "leakage", "on_frontier", "chosen"]].assign(
        **interval(trials, "leakage"),
        **interval(trials, accuracy, ("accuracy", "left", "right")),
        weak=~trials["meets_floors"],
        cell=[", ".join(map("=".join, place(row, contents.axes).items())) for row in trials.to_dict("records")],
    )
    style = by_method(styles_of(data.sort_values("method"), contents.styles), "shape")
    scale = alt.Scale(zero=False, padding=14, nice=False)
    x = alt.X("accuracy:Q", title=contents.titles[accuracy], scale=scale)
    y = alt.Y("value:Q", title=contents.titles[contents.metric], scale=scale)
    where: dict[str, Any] = {"x": x, "y": y, "color": style["color"]}
    tooltip = ["cell:N", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in ("leakage", "accuracy"))]
    layers = [
        unit(pd.DataFrame({"accuracy": [floor]}), GUESSING, x=x),
        *crossed_bars(data[data["on_frontier"]], "accuracy", 0.4, **where),
        *points(data, shape=style["shape"], tooltip=tooltip, **where),
    ]
    if data["chosen"].any():
        layers.append(unit(data[data["chosen"]], {"type": "point", "size": 300, "strokeWidth": 1.5}, **where))
    return layered(layers, width=230 if len(contents.floors) > 1 else 380, height=260)


def render_search(contents: SearchContents, figures: Specs) -> str:
    rows = [
        {
            **place(row, contents.axes),
            contents.titles[contents.metric]: number(row["leakage"]),
            **{contents.titles[name]: number(row[name]) for name in ("test_accuracy", "robust_accuracy")},
            "standing": _standing(row),
            "on the frontier": "yes" if row["on_frontier"] else "no",
            "flags": ": ".join(row[name] for name in ("flags", "error") if not pd.isna(row[name])),
        }
        for row in contents.trials.head(MAX_ROWS).to_dict("records")
    ]
    return render_page(
        "search.html",
        contents=contents,
        figures=figures,
        metric=contents.titles[contents.metric],
        floors=[f"{contents.titles[name]} of at least {floor:g}" for name, floor in contents.floors.items()],
        lead="frontier" if figures else None,
        passing=int(contents.trials["meets_floors"].sum()),
        subgroups=subgroup_rows(contents.named_subgroups, []),
        cells=Table(rows, len(contents.trials), "frontier.csv"),
    )


def _standing(row: dict[Any, Any]) -> str:
    if row["status"] != "finished":
        return row["status"]
    return "chosen" if row["chosen"] else "accurate enough" if row["meets_floors"] else "not accurate enough"
