"""Figures of single examples' FIL: histograms by class, and the images at either end."""

import base64
import io
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from leakgrid_dashboards.contents import Contents
from leakgrid_dashboards.labels import describe_rows, fil_remarks
from leakgrid_dashboards.panels import finish, series_style

_IMAGE_SIDE = 64
_MOST_IMAGE_CELLS = 4


def histogram_figure(contents: Contents) -> Any:
    rows = contents.histograms
    data = rows[["fil", "share"]].assign(label=rows["label"].astype(str), cell=_cells(rows, contents))
    plot = (
        alt.Chart(data, width=300, height=200)
        .mark_line(interpolate="step-after", strokeWidth=1.6)
        .encode(
            x=alt.X("fil:Q", title="η", axis=alt.Axis(tickCount=5, format=".3~g")),
            y=alt.Y("share:Q", title="share of the class's members"),
            **series_style("label", list(data["label"].unique()), "class"),
        )
    )
    header = alt.Header(labelExpr="split(datum.label, ', ')", labelBaseline="bottom")
    cells = alt.Facet("cell:N", sort=list(data["cell"].unique()), title=None, header=header)
    figure = plot.facet(cells, columns=3).resolve_scale(x="independent")
    return finish(figure, "Fisher information loss by class", fil_remarks(contents.results.to_dict("records")))


def image_figure(contents: Contents) -> Any:
    rows = contents.images.assign(cell=_cells(contents.images, contents))
    # Noise scales every η alike, so cells that differ only in that have the same images.
    same = rows.groupby("cell", sort=False)["example_id"].agg(tuple).drop_duplicates()
    charts = []
    for cell in same.index[:_MOST_IMAGE_CELLS]:
        own = rows[rows["cell"] == cell]
        captions = [[f"η = {row['fil']:.3g}", f"id {_short(str(row['example_id']))}"] for row in own.to_dict("records")]
        data = own[["rank"]].assign(
            end="leak " + own["end"], url=own["pixels"].map(_data_url), caption=pd.Series(captions, own.index)
        )
        axis = alt.Axis(domain=False, ticks=False, labelFontSize=12, labelPadding=6)
        base = alt.Chart(data).encode(
            x=alt.X("rank:O", axis=None), y=alt.Y("end:N", sort=["leak most", "leak least"], title=None, axis=axis)
        )
        layers = (
            base.mark_image(width=_IMAGE_SIDE, height=_IMAGE_SIDE, yOffset=-14, aria=False).encode(url="url:N"),
            base.mark_text(dy=28, fontSize=10).encode(text="caption:N"),
        )
        size: dict[str, Any] = {"width": alt.Step(_IMAGE_SIDE + 8), "height": alt.Step(_IMAGE_SIDE + 38)}
        charts.append(alt.layer(*layers, title=alt.Title(str(cell), fontSize=12), **size))
    subtitle = ["The first repeat's members with the highest and the lowest η."]
    if len(same) > len(charts):
        subtitle.append(f"These are the first {len(charts)} of {len(same)} cells.")
    return finish(alt.vconcat(*charts), "The images that leak most and least", subtitle)


def _cells(rows: pd.DataFrame, contents: Contents) -> list[str]:
    return describe_rows(rows, ["n", "epsilon", "method", *contents.axes], among=contents.results)


def _short(name: str) -> str:
    """To fit under its image. A path's end says the most."""
    return name if len(name) <= 10 else f"…{name[-9:]}"


def _data_url(pixels: NDArray[np.uint8]) -> str:
    """Enlarged here, since viewers would blur it."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((2 * _IMAGE_SIDE, 2 * _IMAGE_SIDE))
    factor, file = max(1, 2 * _IMAGE_SIDE // image.width), io.BytesIO()
    image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
