"""The report of a search under a limit on leakage, and that of a forecast, with their figures."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

from leakgrid_dashboards.contents import MAX_ROWS, Heading
from leakgrid_dashboards.page import Table, render_page, subgroup_rows
from leakgrid_dashboards.panels import GUESSING, LINE, SERIES, around, channels, finish
from leakgrid_dashboards.specs import Spec, Specs, layered, unit

_LIMIT = GUESSING | {"color": SERIES[1][0]}
_BLUE = SERIES[2][0]


@dataclass(frozen=True)
class StudyContents(Heading):
    title: str
    finding: str
    note: str
    rows: list[dict[str, str]]
    file: str
    is_of_a_spec: bool


def render_study(contents: StudyContents, figures: Specs) -> str:
    table = Table(contents.rows[:MAX_ROWS], len(contents.rows), contents.file)
    lead, subgroups = next(iter(figures), None), subgroup_rows(contents.named_subgroups, ["n"])
    return render_page("study.html", contents, figures, lead=lead, rows=table, subgroups=subgroups)


def remedy_figure(trials: pd.DataFrame, quality: str, limit: float) -> Spec:
    """`trials` has `settings`, `leakage`, `quality`, `standing` and `chosen`. `quality` is that column's title."""
    x = alt.X("quality:Q", title=quality, scale=alt.Scale(zero=False, padding=14, nice=False))
    y = alt.Y("value:Q", title="leakage AUC", scale=around(limit, data := trials.rename(columns={"leakage": "value"})))
    looks = dict(
        zip(
            ("under the limit", "over or too near", "not accurate enough"),
            (SERIES[2], SERIES[1], SERIES[0]),
            strict=True,
        )
    )
    style = channels("standing", {name: looks[name] for name in looks if name in set(data["standing"])}, "shape", None)
    tooltip: list[Any] = ["settings:N", *(alt.Tooltip(f"{name}:Q", format=".4g") for name in ("value", "quality"))]
    mark = {"type": "point", "filled": True, "size": 42, "opacity": 1}
    layers = [unit(pd.DataFrame({"value": [limit]}), _LIMIT, y=y), unit(data, mark, x=x, y=y, tooltip=tooltip, **style)]
    if data["chosen"].any():
        layers.append(unit(data[data["chosen"]], {"type": "point", "size": 300, "color": "#333333"}, x=x, y=y))
    subtitle = [
        "Each point is a trial. The chosen one is ringed, and must be clear of the dashed limit in its subgroups too."
    ]
    return finish(layered(layers, width=340, height=250), "What each setting leaks, and what it costs", subtitle)


def forecast_figure(measured: pd.DataFrame, projected: pd.DataFrame, limit: float, at_hand: int) -> Spec:
    """Both have `n` and `value`, and `projected` has `low` and `high`."""
    ticks = sorted({*measured["n"][::2], at_hand, projected["n"].max()})
    scale = alt.Scale(type="log", nice=False, padding=10)
    x = alt.X("n:Q", title="training rows", scale=scale, axis=alt.Axis(values=list(map(int, ticks)), format=",d"))
    y = alt.Y("value:Q", title="leakage AUC", scale=around(limit, pd.concat([measured, projected])))
    band = projected.assign(value=projected["low"])
    layers = [
        unit(band, {"type": "area", "color": _BLUE, "opacity": 0.15}, x=x, y=y, y2="high:Q"),
        unit(pd.DataFrame({"value": [limit]}), _LIMIT, y=y),
        unit(projected, LINE | {"color": _BLUE, "strokeDash": [5, 3]}, x=x, y=y),
        unit(measured, LINE | {"color": "#333333", "point": {"color": "#333333", "size": 42}}, x=x, y=y),
    ]
    subtitle = [
        "Black points were measured. The blue line is projected, with its 95% interval. The orange line is the limit."
    ]
    return finish(layered(layers, width=340, height=250), "Leakage against the number of training rows", subtitle)
