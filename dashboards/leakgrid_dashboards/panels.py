"""The layout that figures share: n across, a series per method, and a panel per ε and other setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

MAX_PANELS = 12

# Okabe and Ito's colours, each with its own shape, so that figures survive colour blindness and print.
STYLES = {
    "standard": ("#333333", "circle"),
    "fgsm": ("#E69F00", "triangle-up"),
    "pgd": ("#0072B2", "square"),
    "robust_exact": ("#009E73", "cross"),
    "hayes": ("#D55E00", "diamond"),
}


@dataclass(frozen=True)
class Panel:
    title: list[str]
    where: dict[str, Any]
    rows: pd.DataFrame


def matching(table: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    for column, value in where.items():
        table = table[table[column].isna() if pd.isna(value) else table[column] == value]
    return table


def split(results: pd.DataFrame, axes: Sequence[str]) -> tuple[list[Panel], int]:
    """The first panels, and how many there are in all. Standard training is the baseline in each."""
    robust = results[results["method"] != "standard"]
    keys = (robust if len(robust) else results)[[*axes, "epsilon"]].drop_duplicates()
    panels = []
    for record in keys.head(MAX_PANELS).to_dict("records"):
        where = {str(name): value for name, value in record.items()}
        rows = matching(results, {axis: where[axis] for axis in axes})
        rows = rows[(rows["method"] == "standard") | (rows["epsilon"] == where["epsilon"])]
        title = [f"ε = {_radius(where['epsilon'])}"] if len(robust) else []
        title += [f"{axis} = {'default' if pd.isna(where[axis]) else where[axis]}" for axis in axes]
        panels.append(Panel(title, where, rows))
    return panels, len(keys)


def _radius(epsilon: float) -> str:
    levels = epsilon * 255
    in_levels = abs(levels - round(levels)) < 1e-9 and round(epsilon, 4) != epsilon
    return f"{round(levels)}/255" if in_levels else f"{epsilon:.4g}"


def size_axis(sizes: Sequence[int]) -> alt.X:
    low, high = min(sizes), max(sizes)
    ticks: list[int] = []
    for n in sorted(set(sizes)):
        if not ticks or n / ticks[-1] >= (high / low) ** (1 / 9):  # closer labels would collide
            ticks.append(int(n))
    margin = max(high / low, 2) ** 0.07
    return alt.X(
        "n:Q",
        title="training-set size n",
        scale=alt.Scale(type="log", domain=[low / margin, high * margin], nice=False),
        axis=alt.Axis(values=ticks, format=",d", labelFlush=False),
    )


def measured(panel: Panel, metric: str, y: alt.Y, x: alt.X, methods: Sequence[str], joined: bool) -> list[alt.Chart]:
    """Points with their intervals. Hollow points are cells flagged as collapsed or underfitted."""
    rows = panel.rows.dropna(subset=[metric])
    data = pd.DataFrame(
        {
            "n": rows["n"],
            "method": rows["method"],
            "value": rows[metric],
            "low": rows[f"{metric}_low"],
            "high": rows[f"{metric}_high"],
            "weak": rows["flags"].str.contains("collapsed|underfitted", na=False).astype(bool) & joined,
        }
    )
    if joined and len(methods) > 1:
        # Side by side, so that one method's error bar doesn't hide another's.
        place = data["method"].map(methods.index).astype(float) - (len(methods) - 1) / 2
        data["n"] = data["n"] * max(data["n"].max() / data["n"].min(), 2) ** (0.018 * place)
    colours, shapes = zip(*(STYLES[method] for method in methods), strict=True)
    legend = "method" if joined else "measured"
    colour = alt.Color("method:N", title=legend, scale=alt.Scale(domain=methods, range=colours))
    shape = alt.Shape("method:N", title=legend, scale=alt.Scale(domain=methods, range=shapes))
    base = alt.Chart(data).encode(x=x, color=colour)
    layers = [base.mark_line(strokeWidth=1.2).encode(y=y)] if joined else []
    bars = base.transform_filter("isValid(datum.low)").transform_calculate(value="datum.low")
    points = base.encode(y=y, shape=shape)
    return [
        *layers,
        bars.mark_rule(strokeWidth=1.4).encode(y=y, y2="high:Q"),
        points.transform_filter("!datum.weak").mark_point(filled=True, size=42, opacity=1),
        points.transform_filter("datum.weak").mark_point(fill="white", size=42, opacity=1, strokeWidth=1.4),
    ]


def arrange(charts: Sequence[Any], total: int, title: str, subtitle: Sequence[str]) -> alt.ConcatChart:
    subtitle = list(subtitle)
    if total > len(charts):
        subtitle.append(f"These are the first {len(charts)} of {total:,} panels. The results table has every cell.")
    width, height = (420, 280) if len(charts) == 1 else (300, 220)
    return (
        alt.concat(
            *(chart.properties(width=width, height=height) for chart in charts),
            columns=2 if len(charts) in (2, 4) else 3,
        )
        .resolve_scale(y="shared")
        .properties(title=alt.Title(title, subtitle=subtitle, anchor="start", fontSize=15, offset=14), padding=14)
        .configure_axis(gridColor="#eeeeee", titleFontWeight="normal", titleFontSize=12, labelFontSize=11)
        .configure_legend(labelFontSize=11, labelLimit=260)
        .configure_view(stroke=None)
    )
