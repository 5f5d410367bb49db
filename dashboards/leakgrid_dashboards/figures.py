"""Figures of a sweep's cells: a metric against n, the attacks against each other, and leakage against robustness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import altair as alt
import pandas as pd

from leakgrid_dashboards.contents import Contents, Styles, of_one_fil_kind, split
from leakgrid_dashboards.labels import attack_radii, fil_name, fil_remarks
from leakgrid_dashboards.panels import (
    BARS,
    LINE,
    around,
    arrange,
    as_noise,
    bars,
    baseline,
    by_method,
    crossed_bars,
    hollow_note,
    interval,
    is_noise,
    measured,
    points,
    size_axis,
    styles_of,
)
from leakgrid_dashboards.specs import Spec, layered, unit
from leakgrid_dashboards.theory_figures import curves_figure, overlay_figure


@dataclass(frozen=True)
class _Caption:
    title: str
    axis: str
    remark: str = ""
    baseline: float | None = None
    bars: str = BARS
    is_share: bool = True
    """Whether it is on a scale of 0 to 1, on which a small range is a small effect."""
    is_settled: bool = False
    """Whether the report states a finding in it, so that it must never be called noise."""


_CAPTIONS = {
    "leakage_auc": _Caption(
        "How well an attacker tells training rows from unseen ones",
        "leakage AUC",
        "Higher leaks more, and the dashed line is guessing.",
        baseline=0.5,
    ),
    "membership_auc": _Caption(
        "How often a member has the lower loss", "membership AUC (loss)", "The dashed line is guessing.", baseline=0.5
    ),
    "loss_gap": _Caption("Loss gap", "test loss − train loss", baseline=0, is_share=False),
    "test_accuracy": _Caption("Accuracy on non-members", "test accuracy"),
    "robust_accuracy": _Caption("Accuracy on non-members under attack", "robust accuracy"),
    "fil_mean": _Caption("Fisher information loss", "mean η", baseline=0, is_share=False),
    "fil_attack_correlation": _Caption(
        "Does FIL predict exposure?", "rank correlation of η with the score", baseline=0
    ),
}


def sweep_figures(results: pd.DataFrame, contents: Contents) -> dict[str, Spec]:
    """Each metric against n, and against the theory where one applies."""
    axes, curves, styles = contents.axes, contents.theory, contents.styles
    captions = _CAPTIONS | {"leakage_auc": replace(_CAPTIONS["leakage_auc"], is_settled=contents.brief.has_leak)}
    for name, label in contents.thresholds.items():
        title = f"How often the {label} attack tells members from non-members"
        captions[name] = _Caption(title, "membership accuracy", "The dashed line is guessing.", baseline=0.5)
    present = [name for name in captions if name in results and results[name].notna().any()]
    figures = {name: metric_figure(results, axes, name, captions[name], styles) for name in present}
    predicted = results.dropna(subset=["theory_loss_gap", "loss_gap"])
    if len(predicted) and len(curves):
        figures["theory_curves"] = curves_figure(curves, "loss_gap", axes)
        for metric in curves["metric"].unique():
            name = "theory_overlay" if metric == "loss_gap" else f"theory_{metric}"
            figures[name] = overlay_figure(predicted, axes, curves, metric, styles)
    return figures


def leakage_figure(results: pd.DataFrame, axes: Sequence[str], styles: Styles, has_leak: bool) -> Spec:
    return metric_figure(results, axes, "leakage_auc", replace(_CAPTIONS["leakage_auc"], is_settled=has_leak), styles)


def verdict_figure(contents: Contents) -> Spec:
    verdicts = contents.verdicts
    remark = f"Bars are the verdicts' intervals, and the dashed line is the baseline: {verdicts['baseline'].iloc[0]}."
    caption = _Caption(
        "Each cell minus its baseline", f"difference in {contents.titles[contents.verdict_metric]}", remark, 0, ""
    )
    caption = replace(caption, is_settled=bool(verdicts["verdict"].str.startswith(("leaks", "about")).any()))
    return metric_figure(verdicts, contents.axes, "difference", caption, contents.styles)


def metric_figure(results: pd.DataFrame, axes: Sequence[str], name: str, caption: _Caption, styles: Styles) -> Spec:
    results = of_one_fil_kind(results) if name == "fil_mean" else results.dropna(subset=[name])
    x, methods = size_axis(list(results["n"])), styles_of(results, styles)
    scale = alt.Scale(zero=False, padding=10, nice=False)
    if caption.baseline is not None and caption.is_share:
        scale = around(caption.baseline, results, name)
    kinds = set(map(fil_name, results.to_dict("records"))) if name == "fil_mean" else ()
    y = alt.Y("value:Q", title=f"mean {min(kinds, key=len)}" if kinds else caption.axis, scale=scale)
    panels, total = split(results, axes)
    charts = []
    for panel in panels:
        layers = measured(panel, name, y, x, methods, joined=True)
        if caption.baseline is not None:
            layers.insert(0, baseline(caption.baseline, y=y))
        charts.append(layered(layers, panel.title))

    remark = caption.remark
    if name == "robust_accuracy":
        remark = f"Attacked at {attack_radii(results)}."
    if name == "fil_mean":
        remark = " ".join(fil_remarks(results.to_dict("records")))
    if name == "fil_attack_correlation":
        remark = "Over each model's members, with the score of the attack that ranks their exposure."
    subtitle = [f"{caption.bars} {remark}".strip(), *hollow_note(results)]
    if name.startswith("fil") and "fil_hessian" in results and results["fil_hessian"].nunique() > 1:
        subtitle.append("Lines break where the full Hessian gives way to the factored one, whose scale differs.")
    figure = arrange(charts, total, caption.title, subtitle)
    is_tested = caption.baseline is not None and name != "fil_mean" and not caption.is_settled
    shows_nothing = is_tested and is_noise(results, [name], caption.baseline or 0)
    return as_noise(figure) if shows_nothing else figure


def attacks_figure(results: pd.DataFrame, contents: Contents) -> Spec:
    """Every attack's accuracy at the largest n."""
    results, attacks = results[results["n"] == results["n"].max()], contents.attacks
    methods, (panels, total) = styles_of(results, contents.styles), split(results, contents.axes)
    style = by_method(methods, "shape")
    y = alt.Y("value:Q", title="membership accuracy", scale=alt.Scale(zero=False, padding=10, nice=False))
    x = alt.X(
        "attack:N", sort=list(attacks.values()), title=None, axis=alt.Axis(labelAngle=-40 if len(attacks) > 3 else 0)
    )
    place: dict[str, Any] = {"x": x.scale(paddingInner=0.35), "y": y, "color": style["color"]}
    place["xOffset"] = alt.XOffset("method:N", sort=list(methods))
    charts = []
    for panel in panels:
        rows = panel.rows[["method", "weak"]]
        parts = [rows.assign(**interval(panel.rows, f"mia_{name}_accuracy"), attack=attacks[name]) for name in attacks]
        data = pd.concat(parts).dropna(subset=["value"])
        tooltip = ["method:N", "attack:N", alt.Tooltip("value:Q", format=".3f")]
        dots = points(data, shape=style["shape"], tooltip=tooltip, **place)
        layers = [baseline(0.5, y=y), *bars(data, **place), *dots]
        charts.append(layered(layers, panel.title))
    title = f"Each attack's accuracy at n = {results['n'].max():,}"
    figure = arrange(charts, total, title, [f"{BARS} The dashed line is guessing.", *hollow_note(results)])
    return as_noise(figure) if is_noise(results, [f"mia_{attack}_accuracy" for attack in attacks], 0.5) else figure


def tradeoff_figure(results: pd.DataFrame, contents: Contents) -> Spec:
    methods, (panels, total) = styles_of(results, contents.styles), split(results, contents.axes)
    style, scale = by_method(methods, "shape"), alt.Scale(zero=False, padding=16, nice=False)
    x = alt.X("robust:Q", title="robust accuracy", scale=scale)
    y = alt.Y("value:Q", title=contents.titles[contents.verdict_metric], scale=scale)
    place: dict[str, Any] = {"x": x, "y": y, "color": style["color"]}
    charts = []
    for panel in panels:
        robust = interval(panel.rows, "robust_accuracy", ("robust", "left", "right"))
        data = panel.rows[["n", "method", "weak"]].assign(**interval(panel.rows, contents.verdict_metric), **robust)
        tooltip = ["method:N", "n:Q", alt.Tooltip("value:Q", format=".3f"), alt.Tooltip("robust:Q", format=".3f")]
        layers = [
            unit(data, LINE, order="n:Q", **place),
            *crossed_bars(data, "robust", 0.4, **place),
            *points(data, shape=style["shape"], tooltip=tooltip, **place),
            unit(data[data["n"] == data["n"].max()], {"type": "point", "size": 230, "strokeWidth": 1}, **place),
        ]
        charts.append(layered(layers, panel.title))
    sizes = results["n"]
    subtitle = [
        f"{BARS} Robustness is at {attack_radii(results)}. Lower right is better.",
        f"Lines run in order of n, from {sizes.min():,} to {sizes.max():,}, which is ringed.",
    ]
    shown = subtitle if sizes.nunique() > 1 else subtitle[:1]
    figure = arrange(charts, total, "Leakage against robustness", [*shown, *hollow_note(results)])
    return as_noise(figure) if is_noise(results, ["leakage_auc"], 0.5) and not contents.brief.has_leak else figure
