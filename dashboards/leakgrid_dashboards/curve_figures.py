"""Grids of small plots, with a line per method in each: through training, ROC curves and FIL distributions."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from leakgrid_dashboards.contents import Contents, of_one_fil_kind, split_by_size, within
from leakgrid_dashboards.labels import FIL_NAMES, fil_remarks
from leakgrid_dashboards.panels import as_noise, by_method, cut_note, faceted, finish, interval, is_noise, styles_of

_THROUGH_TRAINING = {"loss_gap": "loss gap", "train_accuracy": "train accuracy", "test_accuracy": "test accuracy"}


class _Grid:
    """A table of curves, with each row labelled by the setting whose plots it is drawn in."""

    def __init__(self, contents: Contents, curves: pd.DataFrame) -> None:
        panels, total = split_by_size(contents.results, contents.axes)
        parts = [within(curves, panel.where).assign(setting=", ".join(panel.title)) for panel in panels]
        self.rows = pd.concat(parts, ignore_index=True).drop(columns=contents.axes)
        self.settings = list(self.rows["setting"].unique())
        self.style = by_method(styles_of(self.rows, contents.styles), "strokeDash")
        self.notes = cut_note(len(panels), total)

    def stacked(self, chart: Any, rows: pd.DataFrame, column: str, order: list[str]) -> Any:
        """A plot for each setting and each value of `column`, in a row per setting if there is room."""
        names = [f"{each}, {setting}" for setting in self.settings for each in order]
        chart.data = rows.assign(panel=rows[column] + ", " + rows["setting"]).drop(columns=["setting", column])
        return faceted(chart, "panel", names, len(order)).resolve_axis(x="independent")

    def wrapped(self, chart: Any) -> Any:
        return faceted(chart, "setting", self.settings, 4).resolve_axis(x="independent")


def training_figure(contents: Contents) -> Any:
    grid, parts = _Grid(contents, contents.history), []
    titles = {name: f"{label} attack" for name, label in contents.thresholds.items()} | _THROUGH_TRAINING
    for metric, title in titles.items():
        parts.append(grid.rows[["setting", "method", "epoch"]].assign(**interval(grid.rows, metric), metric=title))
    x = alt.X("epoch:Q", axis=alt.Axis(tickCount=4, tickMinStep=1), scale=alt.Scale(nice=False))
    y = alt.Y("value:Q", title=None, scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=4))
    base = alt.Chart().encode(x=x, y=y)
    bands = base.transform_filter("isValid(datum.low)").transform_calculate(value="datum.low")
    tooltip = ["method:N", "epoch:Q", alt.Tooltip("value:Q", format=".3f")]
    rows = pd.concat(parts)
    layers = [
        base.mark_line(strokeWidth=1.6).encode(**grid.style),
        base.mark_circle(size=10, opacity=1).encode(color=grid.style["color"], tooltip=tooltip),
    ]
    if rows["low"].notna().any():
        layers.insert(0, bands.mark_area(opacity=0.1).encode(y2="high:Q", color=grid.style["color"]))
    plot = alt.layer(*layers, data=rows).properties(width=145, height=110)
    figure = grid.stacked(plot, rows, "metric", list(titles.values())).resolve_scale(y="independent")
    subtitle = (
        "Bands are 95% intervals. An attack is shown by its membership accuracy. Its threshold comes from the "
        "shadow model at the same epoch."
    )
    return finish(figure, "Through training", [subtitle, *grid.notes])


def roc_figure(contents: Contents) -> Any:
    grid = _Grid(contents, contents.roc)
    floor = min(grid.rows["fpr"].min(), 0.1)
    rows = grid.rows[grid.rows["tpr"] >= floor].replace({"attack": contents.attacks})
    attacks = list(rows["attack"].unique())
    scale = alt.Scale(type="log", domain=[floor, 1], nice=False)
    axis = alt.Axis(
        values=[10.0**-power for power in range(int(-np.log10(floor) + 1e-9) + 1)], format="~g", labelFlush=True
    )
    x = alt.X("fpr:Q", title="false-positive rate", scale=scale, axis=axis)
    y = alt.Y("tpr:Q", title="true-positive rate", scale=scale, axis=axis)
    chance = alt.Chart().transform_aggregate(count="count()")
    chance = chance.transform_calculate(fpr=repr(float(floor)), tpr=repr(float(floor)), end="1")
    side = 135
    plot = alt.layer(
        chance.mark_rule(color="#bbbbbb").encode(x=x, y=y, x2="end:Q", y2="end:Q"),
        alt.Chart().mark_line(strokeWidth=1.6, interpolate="step-after").encode(x=x, y=y, **grid.style),
        data=rows,
    ).properties(width=side, height=side)
    title = "ROC curves" if len(attacks) > 1 else "ROC curves of the loss"
    subtitle = "Means over repeats, without interpolation. The grey line is guessing. A curve starts at 1/non-members."
    figure = grid.stacked(plot, rows, "attack", attacks) if len(attacks) > 1 else grid.wrapped(plot)
    figure = finish(figure, title, [subtitle, *grid.notes])
    names_nobody = is_noise(contents.results, ["leakage_auc"], 0.5) and not contents.brief.has_leak
    return as_noise(figure) if names_nobody else figure


def fil_figure(contents: Contents) -> Any:
    cells = of_one_fil_kind(contents.results)
    grid = _Grid(contents, contents.fil[contents.fil["method"].isin(cells["method"])])
    values = grid.rows["fil"]
    # A log scale has no place for 0, which marginal FIL can round to.
    wide = values.min() > 0 and values.max() > 30 * values.min()
    scale = alt.Scale(type="log", nice=False) if wide else alt.Scale(zero=True)
    x = alt.X(
        "fil:Q",
        title=FIL_NAMES[cells["fil_kind"].iloc[0]],
        scale=scale,
        axis=alt.Axis(tickCount=4, format=".3~g", labelOverlap=True),
    )
    y = alt.Y("share:Q", title="share of members below", axis=alt.Axis(tickCount=4))
    lines = alt.Chart(grid.rows, width=170, height=140).mark_line(strokeWidth=1.6)
    plot = lines.encode(x=x, y=y, order="share:Q", **grid.style)
    remarks = fil_remarks(cells.to_dict("records"))
    figure = grid.wrapped(plot).resolve_scale(x="independent")
    return finish(figure, "How Fisher information loss is distributed over members", [*remarks, *grid.notes])
