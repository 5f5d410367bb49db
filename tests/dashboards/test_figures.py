from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import vl_convert

from leakgrid_dashboards import figures as drawn
from leakgrid_dashboards.contents import MAX_PANELS, split
from leakgrid_workers.settings.methods import METHODS

STYLES = {name: method.STYLE for name, method in METHODS.items()}
METRICS = ["membership_accuracy", "loss_gap", "test_accuracy", "robust_accuracy", "fil_mean"]


def sweep_figures(table, axes, curves, styles):
    named = {"thresholds": {"membership_accuracy": "loss"}, "brief": SimpleNamespace(has_leak=False)}
    return drawn.sweep_figures(table, SimpleNamespace(axes=axes, theory=curves, styles=styles, **named))


def results(sizes=(10, 100), radii=(8 / 255, 0.1), seeds=(0,)):
    points = [("standard", 0.0), *(("pgd", epsilon) for epsilon in radii)]
    table = pd.DataFrame(
        [{"n": n, "method": m, "epsilon": e, "train.lr": seed} for seed in seeds for n in sizes for m, e in points]
    )
    for name in METRICS:
        table[name], table[f"{name}_low"], table[f"{name}_high"] = 0.6, 0.55, 0.65
    return table.assign(
        flags=pd.array([None] * len(table), "string"),
        weak=False,
        fil_kind="proxy",
        eval_epsilon=0.1,
        theory_loss_gap=np.nan,
    )


def marks(chart, kind):
    """The items of one mark type that Vega draws, leaving out axes and legends."""

    def walk(node):
        if node.get("marktype") == kind and node.get("role") == "mark":
            yield from node["items"]
        for child in node.get("items", []):
            yield from walk(child)

    return list(walk(vl_convert.vegalite_to_scenegraph(chart)["scenegraph"]))


def test_standard_is_the_baseline_in_every_panel():
    panels, total = split(results(), [])
    assert [panel.title for panel in panels] == [["ε = 8/255"], ["ε = 0.1"]]
    assert [list(panel.rows["method"]) for panel in panels] == [["standard", "pgd"] * 2] * total


def test_other_axes_get_their_own_panels_up_to_a_stated_limit():
    table = results(seeds=range(10))
    panels, total = split(table, ["train.lr"])
    assert (len(panels), total) == (MAX_PANELS, 20)
    assert all(panel.rows["train.lr"].nunique() == 1 for panel in panels)
    assert "first 12 of 20" in str(sweep_figures(table, ["train.lr"], pd.DataFrame(), STYLES)["loss_gap"]["title"])


def test_weak_models_are_hollow_and_missing_values_are_not_drawn():
    table = results(radii=[0.1])
    table.loc[0, "weak"] = True
    table.loc[1, ["test_accuracy_low", "test_accuracy_high"]] = np.nan
    table.loc[2, "test_accuracy"] = np.nan
    figures = sweep_figures(table.assign(fil_mean=np.nan), [], pd.DataFrame(), STYLES)
    assert figures.keys() == set(METRICS) - {"fil_mean"}
    assert sorted(point["fill"] == "white" for point in marks(figures["test_accuracy"], "symbol")) == [
        False,
        False,
        True,
    ]
    assert len(marks(figures["test_accuracy"], "rule")) == 2


def test_fil_lines_break_between_estimators():
    table = results(sizes=(10, 20, 30, 40), radii=[])
    figures = sweep_figures(
        table.assign(fil_hessian=["full", "full", "kronecker", "kronecker"]), [], pd.DataFrame(), STYLES
    )
    lines = [vl_convert.vegalite_to_svg(figures[name]).count('"line mark"') for name in ("fil_mean", "loss_gap")]
    assert lines == [2, 1]


@pytest.mark.parametrize(("sizes", "radii", "lines"), [((10, 100), (0.5,), 3), ((5,), (), 1)])
def test_the_overlay_has_lines_under_points_with_bars(sizes, radii, lines):
    table = results(sizes, radii).assign(theory_loss_gap=0.6)
    curves = pd.DataFrame({"n": [5, 100], "epsilon": max([0, *radii]), "standard": 1, "robust_exact": 2, "hayes": 3})
    overlay = sweep_figures(table, [], curves.assign(metric="loss_gap"), STYLES)["theory_overlay"]
    assert len(marks(overlay, "line")) == 2 * lines
    assert len(marks(overlay, "symbol")) == len(marks(overlay, "rule")) == len(table)
