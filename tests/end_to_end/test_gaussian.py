"""Measurement against theory, through real Ray and real MLflow."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers import Project
from leakgrid.reports.sweep import find_sweep
from leakgrid.store.home import Home
from leakgrid_theory import loss_gap

SPEC = {
    "name": "theory",
    "data": "gaussian",
    "model": "linear_loss",
    "grid": {
        "n": [1, 2, 5, 10, 20],
        "epsilon": [0, 0.5, 1, 2, 4],
        "method": ["standard", "fgsm", "pgd", "robust_exact", "hayes"],
    },
    "repeats": 1000,
    "audit": {"example_repeats": 3},
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gaussian")).write(SPEC)
    running = project.start("run", "spec.yaml")
    running.until(lambda: (project.folder / ".leakgrid" / "mlflow.db").exists())
    early = running.until(lambda: [run for run in project.runs("theory", "cell") if run.info.status == "FINISHED"])
    by_then = find_sweep("theory", Home(project.folder / ".leakgrid")).results()
    done = running.finish()
    assert done.returncode == 0, done.stderr
    return project, early, by_then, done


@pytest.fixture(scope="module")
def cells(swept):
    runs = swept[0].runs("theory", "cell")
    return pd.DataFrame([run.data.metrics | {"method": run.data.params["method"]} for run in runs])


def within_tolerance(cells, estimator):
    error = (cells["loss_gap_high"] - cells["loss_gap"]) / stats.t.ppf(0.975, 999)
    return (cells["loss_gap"] - loss_gap(cells["n"], cells["epsilon"], estimator=estimator)).abs() <= 4 * error + 0.5


def test_every_method_follows_its_curve(cells):
    assert len(cells) == 105
    assert within_tolerance(cells[cells["method"] != "hayes"], "robust_exact").all()
    assert within_tolerance(cells[cells["method"] == "hayes"], "hayes").all()


def test_trained_cells_do_not_follow_the_hayes_curve(cells):
    trained = cells[cells["method"].isin(["fgsm", "pgd"]) & (cells["epsilon"] > 0)]
    assert not within_tolerance(trained, "hayes").all()
    assert not within_tolerance(trained[trained["epsilon"] == 1], "hayes").any()


def test_both_curves_are_metrics_of_every_cell(cells):
    for column, estimator in {"theory_loss_gap": "robust_exact", "theory_loss_gap_hayes": "hayes"}.items():
        np.testing.assert_allclose(cells[column], loss_gap(cells["n"], cells["epsilon"], estimator=estimator))


def test_membership_is_as_predicted(cells):
    predicted = cells.dropna(subset=["theory_membership_accuracy"])
    assert predicted.index.equals(cells.index[~(cells["method"].isin(["fgsm", "pgd"]) & (cells["epsilon"] > 1))])
    for metric in ("membership_accuracy", "membership_auc"):
        error = (predicted[metric] - predicted[f"{metric}_low"]) / stats.t.ppf(0.975, 999)
        used = (predicted[metric] - predicted[f"theory_{metric}"]).abs() / (4 * error + 0.01)
        print(f"{metric}: the worst of {len(used)} cells uses {used.max():.0%} of the allowance")
        assert (used <= 1).all()


def test_the_overlay_finds_the_sweep_consistent(swept):
    assert "Consistent. Of 275 measurements" in swept[0].call("theory", "overlay", "theory").stdout


def test_fil_is_empty_exactly_where_it_does_not_apply(cells):
    leftover = cells["method"].isin(["fgsm", "pgd"]) & (cells["epsilon"] > 1)
    assert cells["fil_mean"].isna().equals((cells["n"] == 1) | leftover)
    assert (cells["fil_mean"].dropna() > 0).all()


def test_runs_appear_while_the_sweep_is_going(swept):
    _, early, by_then, done = swept
    assert 0 < len(early) < 105
    assert "pending" in set(by_then["status"])
    assert " left" in done.stderr


def test_examples_are_kept_for_the_stated_repeats(swept):
    examples = swept[0].results("theory", "--per-example")
    assert set(examples["repeat"]) == {0, 1, 2}
    assert len(examples) == 21 * 3 * 2 * sum(SPEC["grid"]["n"])


def test_the_parent_run_has_the_overlay(swept):
    (parent,) = swept[0].runs("theory", "sweep")
    report = Path(swept[0].mlflow().download_artifacts(parent.info.run_id, "report.html"))
    assert '<figure id="theory_overlay"' in report.read_text("utf-8")
