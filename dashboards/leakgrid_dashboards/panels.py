"""The layout that figures share: n across, a series per method, and a panel per ε and other setting."""

import textwrap
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from leakgrid_dashboards.contents import Panel, Styles
from leakgrid_dashboards.specs import Spec, plain, unit

# Okabe and Ito's colours, each with its own shape and dash, so that figures survive colour blindness and print.
SERIES = [
    ("#333333", "circle", [1, 0]),
    ("#D55E00", "diamond", [4, 4]),
    ("#0072B2", "square", [2, 2]),
    ("#009E73", "cross", [10, 3]),
    ("#E69F00", "triangle-up", [6, 3]),
    ("#CC79A7", "triangle-down", [7, 2, 1.5, 2]),
]
LINE = {"type": "line", "strokeWidth": 1.2}
GUESSING = {"type": "rule", "color": "#999999", "strokeDash": [4, 3]}
SHARED_Y = {"resolve": {"scale": {"y": "shared"}}}
BARS = "Bars are 95% intervals."
_HOLLOW = "Hollow points are weak models, such as underfitted ones."
_ONLY_NOISE = "Nothing here differs clearly from chance, so read no trend into it."
_LEAST_REACH = 0.05


def _wrapped(letters: int) -> str:
    """Return the Vega expression that breaks a label into lines, so that it is never cut short."""
    lines = f"replace('' + datum.label, regexp('(.{{1,{letters}}})(?: +|$)|(.{{{letters}}})', 'g'), '$1$2\\n')"
    return f"split(trim({lines}), '\\n')"


def faceted(chart: Any, field: str, order: list[str], columns: int) -> Any:
    """Return a plot of an Altair chart for each value of `field`."""
    header = alt.Header(labelExpr=_wrapped(22), labelBaseline="bottom", labelLimit=0)
    return chart.facet(alt.Facet(f"{field}:N", sort=order, title=None, header=header), columns=columns)


def names_axis(field: str, names: list[str]) -> tuple[alt.Y, int]:
    """Return an axis with a row for each name, and the height that they need."""
    lines = max(len(textwrap.wrap(name, 20)) for name in names)
    axis = alt.Axis(labelExpr=_wrapped(20), labelLimit=0, labelLineHeight=12)
    return alt.Y(f"{field}:N", title=None, sort=names, axis=axis), max((10 + 12 * lines) * len(names), 80)


def around(chance: float, rows: pd.DataFrame, metric: str = "") -> alt.Scale:
    """Return a scale for the rows that never zooms in on chance so far that noise looks like a trend."""
    values = rows.reindex(columns=[metric, f"{metric}_low", f"{metric}_high"] if metric else ["value", "low", "high"])
    low, high = min(values.min().min(), chance), max(values.max().max(), chance)
    if high - low < 2 * _LEAST_REACH:
        low, high = min(low, chance - _LEAST_REACH), max(high, chance + _LEAST_REACH)
    return alt.Scale(domain=[float(low), float(high)], zero=False, padding=10, nice=False)


def is_noise(rows: pd.DataFrame, metrics: Sequence[str], chance: float) -> bool:
    """Whether every interval holds chance, once they are widened for how many there are."""
    ends = [rows.reindex(columns=[name, f"{name}_low", f"{name}_high"]).to_numpy(float) for name in metrics]
    value, low, high = (known := np.vstack(ends))[~np.isnan(known).any(axis=1)].T
    if not len(value):
        return False
    widening = NormalDist().inv_cdf(0.025 / len(value)) / NormalDist().inv_cdf(0.025)
    return bool((np.abs(value - chance) <= widening * np.where(value > chance, value - low, high - value)).all())


def as_noise(figure: Spec) -> Spec:
    """Say on the figure that it shows only noise. A report then leaves it out, unless it is the leading one."""
    title = figure["title"] | {"subtitle": [_ONLY_NOISE, *figure["title"]["subtitle"]]}
    return figure | {"title": title, "usermeta": {"noise": True}}


def hollow_note(rows: pd.DataFrame) -> list[str]:
    return [_HOLLOW] if rows["weak"].any() else []


def styles_of(rows: pd.DataFrame, styles: Styles) -> Styles:
    return {method: styles[method] for method in rows["method"].unique()}


def by_method(styles: Styles, second: str, legend: str = "method") -> dict[str, Any]:
    """Return the channels that tell methods apart: colour, and "shape" for points or "strokeDash" for lines."""
    return channels("method", styles, second, legend)


def series_style(field: str, names: Sequence[str], legend: str | None, second: str = "strokeDash") -> dict[str, Any]:
    """The same for series that aren't methods. Past the palette's end, colours come again with other marks."""
    count = len(SERIES)
    looks = [(SERIES[index % count][0], *SERIES[(index + index // count) % count][1:]) for index in range(len(names))]
    return channels(field, dict(zip(names, looks, strict=True)), second, legend)


def channels(field: str, looks: dict[str, Any], second: str, legend: str | None) -> dict[str, Any]:
    """`looks` has the colour, the shape and the dashes of each value of `field`."""
    colours, shapes, dashes = zip(*looks.values(), strict=True)
    ranges = {"color": colours, second: shapes if second == "shape" else dashes}
    shown = {"title": legend, "symbolOpacity": 1, "labelExpr": _wrapped(38)}
    if second != "shape":
        shown |= {"symbolType": "stroke", "symbolSize": 700}
    shared = {"field": field, "type": "nominal", "legend": shown}
    return {name: shared | {"scale": {"domain": list(looks), "range": list(each)}} for name, each in ranges.items()}


def interval(rows: pd.DataFrame, metric: str, names: Sequence[str] = ("value", "low", "high")) -> dict[str, Any]:
    """Return a metric and the two ends of its interval, as columns with these names. An absent one is empty."""
    return {name: rows.get(metric + end, np.nan) for name, end in zip(names, ("", "_low", "_high"), strict=True)}


def points(data: pd.DataFrame, **encoding: Any) -> list[Spec]:
    """Filled, or hollow where the column `weak` is true. Vega warns of an empty layer, so none is made."""
    looks: dict[Any, Any] = {False: {"filled": True}, True: {"fill": "white", "strokeWidth": 1.4}}
    return [
        unit(rows, {"type": "point", "size": 42, "opacity": 1, **looks[weak]}, **encoding)
        for weak, rows in data.groupby("weak")
    ]


def bars(data: pd.DataFrame, opacity: float = 1, **encoding: Any) -> list[Spec]:
    """Upright, from the column `low` to `high`. `encoding` has `y` on the column `value`."""
    known = data.assign(value=data["low"]).dropna(subset=["low"])
    mark = {"type": "rule", "strokeWidth": 1.4, "opacity": opacity}
    return [unit(known, mark, y2="high:Q", **encoding)] if len(known) else []


def crossed_bars(data: pd.DataFrame, across: str, opacity: float, **encoding: Any) -> list[Spec]:
    """Upright bars, and level ones from the column `left` to `right`. `encoding` has `x` on the column `across`."""
    known = data.assign(**{across: data["left"]}).dropna(subset=["left"])
    level = [unit(known, {"type": "rule", "opacity": opacity}, x2="right:Q", **encoding)] if len(known) else []
    return [*bars(data, opacity, **encoding), *level]


def baseline(value: float, **encoding: Any) -> Spec:
    return unit(pd.DataFrame({"value": [value]}), GUESSING, **encoding)


def size_axis(sizes: Sequence[int]) -> alt.X:
    low, high = min(sizes), max(sizes)
    ticks: list[int] = []
    for n in sorted(set(sizes)):
        if not ticks or n / ticks[-1] >= (high / low) ** (1 / 9):  # closer labels would collide
            ticks.append(int(n))
    margin = max(high / low, 2) ** 0.07
    scale = alt.Scale(type="log", domain=[low / margin, high * margin], nice=False)
    axis = alt.Axis(values=ticks, format=",d", labelFlush=False)
    return alt.X("n:Q", title="training-set size n", scale=scale, axis=axis)


def measured(panel: Panel, metric: str, y: alt.Y, x: alt.X, methods: Styles, joined: bool) -> list[Spec]:
    """Points with their intervals. `joined` ones have a line, and are hollow where the model is weak.

    A column `hollow` overrides that.
    """
    rows = panel.rows.dropna(subset=[metric])
    data = pd.DataFrame(
        {
            "n": rows["n"],
            "size": rows["n"],
            # Two estimators of FIL have different scales, and a line between them would be a false trend.
            "stretch": rows.get("fil_hessian", "") if metric.startswith("fil") else "",
            "method": rows["method"],
            **interval(rows, metric),
            "weak": rows.get("hollow", rows["weak"] & joined),
            "remark": rows["remark" if "remark" in rows else "flags"].fillna(""),
        }
    )
    if joined and len(methods) > 1:
        # Side by side, so that one method's error bar doesn't hide another's.
        slot = data["method"].map(list(methods).index).astype(float) - (len(methods) - 1) / 2
        data["n"] = data["n"] * max(data["n"].max() / data["n"].min(), 2) ** (0.018 * slot)
    style = by_method(methods, "shape", "method" if joined else "measured")
    place = {"x": x, "y": y, "color": style["color"]}
    numbers = [alt.Tooltip(f"{name}:Q", format=".4~g") for name in ("value", "low", "high")]
    tooltip = ["method:N", alt.Tooltip("size:Q", title="n"), *numbers, "remark:N"]
    line = [unit(data, LINE, detail="stretch:N", **place)] if joined else []
    return [*line, *bars(data, **place), *points(data, shape=style["shape"], tooltip=tooltip, **place)]


def arrange(charts: Sequence[Spec], total: int, title: str, subtitle: Sequence[str]) -> Spec:
    width, height = (380, 250) if len(charts) == 1 else (280, 210)
    sized = [chart | {"width": width, "height": height} for chart in charts]
    together = {"concat": sized, "columns": 2 if len(charts) in (2, 4) else 3, **SHARED_Y}
    return finish(together, title, [*subtitle, *cut_note(len(charts), total)])


def cut_note(shown: int, total: int) -> list[str]:
    return [f"These are the first {shown} of {total:,} settings. The tables have every cell."] if total > shown else []


def finish(chart: Any, title: str, subtitle: Sequence[str], **config: Any) -> Spec:
    return plain(chart) | {
        "$schema": alt.SCHEMA_URL,
        "title": {"text": title, "subtitle": list(subtitle), "anchor": "start", "fontSize": 15, "offset": 14},
        "padding": 14,
        "config": {
            "axis": {"gridColor": "#eeeeee", "titleFontWeight": "normal", "titleFontSize": 12, "labelFontSize": 11},
            "legend": {"labelFontSize": 11, "labelLimit": 0},
            "header": {"labelFontSize": 12, "labelFontWeight": "bold"},
            "view": {"stroke": None},
            **config,
        },
    }
