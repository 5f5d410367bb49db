"""Figures of a sweep of defences, at its largest n: leakage against accuracy, and ε as promised and as audited."""

import altair as alt
import pandas as pd

from leakgrid_dashboards.contents import MAX_PANELS, Contents
from leakgrid_dashboards.panels import (
    BARS,
    around,
    baseline,
    channels,
    crossed_bars,
    cut_note,
    finish,
    hollow_note,
    interval,
    names_axis,
    points,
    series_style,
)
from leakgrid_dashboards.specs import Spec, Specs, layered, unit

_BOUNDS = {
    "audited: at least this": ("#D55E00", "triangle-right", None),
    "promised: at most this": ("#0072B2", "triangle-left", None),
}


def defence_figures(contents: Contents) -> Specs:
    if contents.defences.empty:
        return {}
    table = contents.defences
    table = table[table["setting"] == table["setting"].iloc[0]]
    rows, cut = table.head(MAX_PANELS), cut_note(MAX_PANELS, len(table))
    figures = {"defences": _against_accuracy(rows, contents.titles, cut)} if len(rows) > 1 else {}
    if rows["epsilon_lower_bound"].notna().any():
        figures["promised_epsilon"] = _promises(rows, cut)
    return figures


def _against_accuracy(rows: pd.DataFrame, titles: dict[str, str], cut: list[str]) -> Spec:
    style = series_style("defence", list(rows["defence"]), None, "shape")
    accuracy = interval(rows, "test_accuracy", ("accuracy", "left", "right"))
    scale, panels = alt.Scale(zero=False, padding=16, nice=False), []
    x = alt.X(
        "accuracy:Q", title="test accuracy", scale=scale, axis=alt.Axis(format=".0%", tickMinStep=0.01, tickCount=5)
    )
    for metric in [name for name in ("leakage_auc", "canary_auc") if rows[name].notna().any()]:
        y = alt.Y("value:Q", title=titles[metric], scale=around(0.5, rows, metric))
        data = rows[["defence", "weak"]].assign(**interval(rows, metric), **accuracy).dropna(subset=["value"])
        place = {"x": x, "y": y, "color": style["color"]}
        tooltip = ["defence:N", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in ("value", "accuracy"))]
        layers = [
            baseline(0.5, y=y),
            *crossed_bars(data, "accuracy", 0.5, **place),
            *points(data, shape=style["shape"], tooltip=tooltip, **place),
        ]
        panels.append(layered(layers, width=220 if rows["canary_auc"].notna().any() else 340, height=220))
    subtitle = [f"{BARS} Lower right is better, and the dashed line is guessing.", *hollow_note(rows), *cut]
    return finish({"concat": panels}, f"Leakage against accuracy, at {rows['setting'].iloc[0]}", subtitle)


def _promises(rows: pd.DataFrame, cut: list[str]) -> Spec:
    ends = rows[["defence"]].assign(value=rows["epsilon_lower_bound"], promised=rows["dp_epsilon"])
    audited, promised = _BOUNDS
    marks = pd.concat([ends.assign(bound=audited), ends.assign(value=ends["promised"], bound=promised)])
    x, (y, height) = alt.X("value:Q", title="DP ε"), names_axis("defence", list(rows["defence"]))
    between, point = ends.dropna(), {"type": "point", "filled": True, "size": 110, "opacity": 1}
    layers = [
        *([unit(between, {"type": "rule", "color": "#999999"}, x=x, x2="promised:Q", y=y)] if len(between) else []),
        unit(marks.dropna(subset=["value"]), point, x=x, y=y, **channels("bound", _BOUNDS, "shape", None)),
    ]
    subtitle = ["The true DP ε lies between the two marks. A row with no blue mark promises nothing.", *cut]
    return finish(layered(layers, width=380, height=height), "The promised DP ε against the audited one", subtitle)
