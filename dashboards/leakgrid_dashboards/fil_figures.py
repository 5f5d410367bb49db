"""Figures of exact FIL: its spread over examples, the images at either end, and what IRFIL and noise do."""

import base64
import io
import textwrap
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from leakgrid_dashboards.contents import MAX_PANELS, Contents
from leakgrid_dashboards.labels import describe_rows, fil_remarks
from leakgrid_dashboards.panels import (
    BARS,
    SERIES,
    around,
    bars,
    cut_note,
    faceted,
    finish,
    interval,
    is_noise,
    series_style,
)
from leakgrid_dashboards.specs import Spec, layered, unit

RELEASE_AXES = ("release.noise_std", "release.target_eta")

_DECADES = alt.Axis(format="~g", tickCount=4, labelOverlap=True)
_ALONG_NOISE = {
    "test_accuracy": "test accuracy",
    "test_mse": "test MSE",
    "fil_max": "largest η",
    "leakage_auc": "leakage AUC",
    "attribute_black_box_accuracy": "black-box attribute accuracy",
    "attribute_white_box_accuracy": "white-box attribute accuracy",
}
_IMAGE_SIDE = 64
_MOST_IMAGE_CELLS = 4


def noisy_cells(contents: Contents) -> pd.DataFrame:
    """Empty unless the noise is an axis."""
    results = contents.results
    swept = "noise_std" in results and set(RELEASE_AXES) & set(contents.axes)
    return results.dropna(subset=["noise_std"]) if swept else results.head(0)


def release_summary_figure(contents: Contents) -> Any:
    """One measure of leakage, beside what the noise costs."""
    rows = noisy_cells(contents)
    has_bound = (rows["fil_kind"] == "exact").all() and rows["fil_max"].notna().any()
    leak = "attribute_white_box_accuracy" if "attribute_white_box_accuracy" in rows else None
    chosen = [leak or ("fil_max" if has_bound else "leakage_auc"), "test_accuracy", "test_mse"]
    return release_figure(contents, chosen)


def release_figure(contents: Contents, chosen: list[str] | None = None) -> Any:
    rows, style, note = _with_series(noisy_cells(contents), [a for a in contents.axes if a not in RELEASE_AXES])
    measured = [name for name in chosen or _ALONG_NOISE if name in rows and rows[name].notna().any()]
    if (
        not chosen
        and "leakage_auc" in measured
        and is_noise(rows, ["leakage_auc"], 0.5)
        and not contents.brief.has_leak
    ):
        measured.remove("leakage_auc")
        note = [*note, "The leakage AUC is left out, since there is too little evidence to tell it from chance."]
    if "test_accuracy" in measured and "test_mse" in measured:
        measured.remove("test_mse")
    if (rows["fil_kind"] != "exact").any() and "fil_max" in measured:
        measured.remove("fil_max")  # against σ, a proxy would read as a guarantee

    def plot(along: str, along_title: str, name: str) -> Any:
        data = pd.DataFrame({"along": rows[along], "series": rows["series"], **interval(rows, name)})
        data = data.dropna(subset=["along", "value"])
        wide = name in ("fil_max", "test_mse") and data["value"].max() > 20 * data["value"].min() > 0
        if wide:
            data = data.assign(low=data["low"].where(data["low"] > 0))
        scale = alt.Scale(type="log") if wide else alt.Scale(zero=False)
        if name.endswith(("accuracy", "auc")):
            scale = around(0.5 if name == "leakage_auc" else data["value"].median(), data)
        x = alt.X("along:Q", title=along_title, scale=alt.Scale(type="log", nice=False, padding=10), axis=_DECADES)
        y = alt.Y("value:Q", title=_ALONG_NOISE[name], scale=scale, axis=_DECADES if wide else alt.Axis())
        return layered(_line(data, {"x": x, "y": y}, style), width=210 if chosen else 250, height=180)

    charts = [plot("noise_std", "noise σ", name) for name in measured]
    if not chosen and "fil_max" in measured and rows["fil_max"].min() > 0:
        charts.insert(0, plot("fil_max", "largest η", measured[0]))
    subtitle = [f"{BARS} Every value is measured on the noisy weights.", *fil_remarks(rows.to_dict("records")), *note]
    if chosen:
        return finish({"concat": charts}, "What noise buys, and what it costs", [BARS, *note])
    return finish({"concat": charts, "columns": 3}, "Accuracy and leakage against the noise", subtitle)


def irfil_figure(contents: Contents) -> Any:
    rows, style, note = _with_series(contents.irfil, [axis for axis in contents.axes if axis in contents.irfil])
    charts = []
    for name, title in (("max", "largest"), ("mean", "mean"), ("std", "standard deviation")):
        data = rows[["update", "series"]].assign(value=rows[name], low=float("nan"))
        log = name == "std" and (data["value"] > 0).all()
        scale, axis = alt.Scale(type="log" if log else "linear"), _DECADES if log else alt.Axis(format="~g")
        y = alt.Y(
            "value:Q", title=[title, f"of {contents.attribute or 'the row'}'s η, at σ = 1"], scale=scale, axis=axis
        )
        x = alt.X("update:Q", title="IRFIL update", axis=alt.Axis(tickMinStep=1), scale=alt.Scale(nice=False))
        charts.append(layered(_line(data, {"x": x, "y": y}, style), width=250, height=180))
    remark = "Each update reweights the rows. Update 0 is ordinary training, and its η alone is a bound."
    return finish({"concat": charts}, "The paper's η through IRFIL", [remark, *note])


def decile_figure(contents: Contents) -> Any:
    noise = [axis for axis in contents.axes if axis in RELEASE_AXES]
    rows, style, note = _with_series(contents.deciles, [axis for axis in contents.axes if axis not in noise])
    charts = []
    rows = rows.assign(noise=describe_rows(rows, noise) if noise else "")
    levels = list(rows["noise"].unique())
    x = alt.X("decile:Q", title="decile of η before IRFIL", scale=alt.Scale(domain=[0.6, 10.4], nice=False))
    for attack in ("white_box", "black_box"):
        y = alt.Y("value:Q", title=f"{attack.replace('_', '-')} accuracy", scale=alt.Scale(domain=[0, 1]))
        for level in levels[: MAX_PANELS // 2]:
            own = rows[rows["noise"] == level]
            data = own[["decile", "series"]].assign(**interval(own, f"attribute_{attack}_accuracy"))
            layers = _line(data, {"x": x.axis(values=list(range(1, 11)), format="d"), "y": y}, style)
            charts.append(layered(layers, level, 11, width=165, height=130))
    guessing = contents.results["attribute_baseline_accuracy"].dropna().round(2)
    scores = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (guessing.min(), guessing.max())))
    remark = f"{BARS} A flat line treats all members alike. Guessing the commonest value scores {scores} overall."
    subtitle = [remark, *note, *cut_note(len(charts) // 2, len(levels))]
    return finish({"concat": charts, "columns": max(len(charts) // 2, 2)}, "Attribute inference by η decile", subtitle)


def _with_series(rows: pd.DataFrame, axes: list[str]) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """Name each row's line, and keep as many lines as can be told apart. Also return their style, and any note."""
    rows = rows.copy().assign(series=describe_rows(rows, ["n", "epsilon", "method", *axes]))
    names = list(rows["series"].unique())
    kept = names[: len(SERIES)]
    return rows[rows["series"].isin(kept)], series_style("series", kept, None), cut_note(len(kept), len(names))


def _line(data: pd.DataFrame, place: dict[str, Any], style: dict[str, Any]) -> list[Spec]:
    tooltip: Any = ["series:N", alt.Tooltip("value:Q", format=".4~g")]
    return [
        unit(data, {"type": "line", "strokeWidth": 1.6}, **place, **style),
        *bars(data, opacity=0.5, color=style["color"], **place),
        unit(data, {"type": "circle", "size": 22, "opacity": 1}, color=style["color"], tooltip=tooltip, **place),
    ]


def histogram_figure(contents: Contents) -> Any:
    rows = contents.histograms
    data = rows[["fil", "share"]].assign(label=rows["label"].astype(str), cell=_cells(rows, contents))
    x = alt.X("fil:Q", title="exact η", axis=alt.Axis(tickCount=5, format=".3~g"))
    y = alt.Y("share:Q", title="share of the class's members")
    lines = alt.Chart(data, width=300, height=200).mark_line(interpolate="step-after", strokeWidth=1.6)
    plot = lines.encode(x=x, y=y, **series_style("label", list(data["label"].unique()), "class"))
    figure = faceted(plot, "cell", list(data["cell"].unique()), 3).resolve_scale(x="independent")
    return finish(figure, "Fisher information loss by class", fil_remarks(contents.results.to_dict("records")))


def _distinct_cells(contents: Contents) -> list[tuple[str, pd.DataFrame]]:
    """Noise scales every η alike, so cells that differ only in that have the same images."""
    rows = contents.images.assign(cell=_cells(contents.images, contents))
    same = rows.groupby("cell", sort=False)["example_id"].agg(tuple).drop_duplicates()
    return [(cell, rows[rows["cell"] == cell]) for cell in same.index]


def image_rows(contents: Contents) -> dict[str, list[dict[str, str]]]:
    """Return the images of `image_figure` by their heading, for a page that lays them out itself."""
    return {
        f"The images that leak {end}, at {cell}": [
            {"url": _data_url(row["pixels"]), "eta": f"{row['fil']:.3g}", "id": str(row["example_id"])}
            for row in own[own["end"] == end].to_dict("records")
        ]
        for cell, own in (_distinct_cells(contents)[:_MOST_IMAGE_CELLS] if len(contents.images) else ())
        for end in ("most", "least")
    }


def image_figure(contents: Contents) -> Any:
    same, charts = _distinct_cells(contents), []
    for cell, own in same[:_MOST_IMAGE_CELLS]:
        captions = [
            [f"η = {row['fil']:.3g}", *textwrap.wrap(f"id {row['example_id']}", 11)] for row in own.to_dict("records")
        ]
        lines = max(map(len, captions)) - 2
        data = own[["rank"]].assign(
            end="leak " + own["end"], url=own["pixels"].map(_data_url), caption=pd.Series(captions, own.index)
        )
        axis = alt.Axis(domain=False, ticks=False, labelFontSize=12, labelPadding=6)
        base = alt.Chart(data).encode(
            x=alt.X("rank:O", axis=None), y=alt.Y("end:N", sort=["leak most", "leak least"], title=None, axis=axis)
        )
        layers = (
            base.mark_image(width=_IMAGE_SIDE, height=_IMAGE_SIDE, yOffset=-14 - lines * 6, aria=False).encode(
                url="url:N"
            ),
            base.mark_text(dy=22 - lines * 6, fontSize=11, baseline="top").encode(text="caption:N"),
        )
        size: dict[str, Any] = {"width": alt.Step(_IMAGE_SIDE + 20), "height": alt.Step(_IMAGE_SIDE + 40 + 13 * lines)}
        charts.append(alt.layer(*layers, title=alt.Title(str(cell), fontSize=12), **size))
    subtitle = ["The first repeat's members with the highest and the lowest η."]
    if len(same) > len(charts):
        subtitle.append(f"These are the first {len(charts)} of {len(same)} cells.")
    return finish(alt.vconcat(*charts), "The images that leak most and least", subtitle)


def _cells(rows: pd.DataFrame, contents: Contents) -> list[str]:
    return describe_rows(rows, ["n", "epsilon", "method", *contents.axes], among=contents.results)


def _data_url(pixels: NDArray[np.uint8]) -> str:
    """Enlarged here, since viewers would blur it."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((2 * _IMAGE_SIDE, 2 * _IMAGE_SIDE))
    factor, file = max(1, 2 * _IMAGE_SIDE // image.width), io.BytesIO()
    image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
