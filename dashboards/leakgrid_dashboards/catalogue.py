"""Every figure that a sweep has data for, as Vega-Lite specs, and their export."""

import vl_convert

from leakgrid_dashboards.contents import Contents
from leakgrid_dashboards.curve_figures import fil_figure, roc_figure, training_figure
from leakgrid_dashboards.defence_figures import defence_figures
from leakgrid_dashboards.figures import attacks_figure, sweep_figures, tradeoff_figure, verdict_figure
from leakgrid_dashboards.fil_figures import (
    RELEASE_AXES,
    decile_figure,
    histogram_figure,
    image_figure,
    irfil_figure,
    noisy_cells,
    release_figure,
    release_summary_figure,
)
from leakgrid_dashboards.specs import VEGA_LITE, Spec, Specs


def figure_specs(contents: Contents) -> Specs:
    finished = contents.results[contents.results["status"] == "finished"]
    # One point to a panel says nothing. Such sweeps have figures along their own axes.
    is_about_noise = {*RELEASE_AXES, "train.irfil"} & set(contents.axes)
    along_n = finished["n"].nunique() > 1 or set(finished["method"]) - {"standard"} or not is_about_noise
    figures: Specs = {}
    if along_n:
        figures, metric = sweep_figures(finished, contents), contents.verdict_metric
        if contents.verdicts["difference"].notna().any() and contents.verdicts["baseline"].nunique() == 1:
            figures["verdicts"] = verdict_figure(contents)
        if len(finished):
            figures["attacks"] = attacks_figure(finished, contents)
        if metric in finished and len(measured := finished.dropna(subset=[metric, "robust_accuracy"])):
            figures["tradeoff"] = tradeoff_figure(measured, contents)
    for name, curves, draw in (
        ("through_training", contents.history, training_figure),
        ("roc", contents.roc, roc_figure),
        ("fil_distribution", contents.fil, fil_figure),
        ("fil_by_class", contents.histograms, histogram_figure),
        ("extreme_images", contents.images, image_figure),
        ("irfil", contents.irfil, irfil_figure),
        ("attribute_deciles", contents.deciles, decile_figure),
        ("release", noisy_cells(contents), release_figure),
        ("release_summary", noisy_cells(contents), release_summary_figure),
    ):
        if len(curves):
            figures[name] = draw(contents)
    return defence_figures(contents) | figures


def as_png(spec: Spec) -> bytes:
    return vl_convert.vegalite_to_png(spec, VEGA_LITE, scale=2, allowed_base_urls=[])


def export(figures: Specs) -> dict[str, bytes]:
    """Each as PNG and PDF, by file name."""
    files = {}
    for name, spec in figures.items():
        svg = vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE, allowed_base_urls=[])
        files[f"figures/{name}.png"] = vl_convert.svg_to_png(svg, scale=2)
        files[f"figures/{name}.pdf"] = vl_convert.svg_to_pdf(svg)
    return files
