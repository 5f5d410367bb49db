"""Noise, IRFIL and attribute inference, from the command into MLflow."""

import pytest

from helpers import ONE_WORKER, write_tables


def test_irfils_updates_and_the_deciles_are_step_metrics(project):
    write_tables(project.folder)
    cuts = ["grid.n=50", "repeats=4", "release.noise_std=0.01", "audit.attribute_draws=20"]
    done = project.call("run", "irfil-iwpc", "--data-dir", ".", *(f"--set={each}" for each in cuts), ray=False)
    assert "white" in done.stdout
    runs = {run.data.params.get("train.irfil"): run for run in project.runs("irfil-iwpc", "cell")}

    def steps(run, name):
        history = project.mlflow().get_metric_history(run.info.run_id, name)
        return [point.value for point in sorted(history, key=lambda point: point.step)]

    before, after = (runs[updates].data.metrics for updates in ("0", "10"))
    mean, spread, largest = (steps(runs["10"], f"irfil_eta_{name}") for name in ("mean", "std", "max"))
    assert (len(mean), spread[-1] < spread[0] / 10) == (11, True)
    assert (mean[0], largest[0]) == pytest.approx(
        (before["fil_attribute_mean"] / 100, before["fil_attribute_max"] / 100)
    )
    assert largest[-1] < after["irfil_true_eta_max"] == pytest.approx(after["fil_attribute_max"] / 100)
    deciles = steps(runs["0"], "decile_attribute_white_box_accuracy")
    assert sum(deciles) / 10 == pytest.approx(before["attribute_white_box_accuracy"])
    assert "noisy weights" in runs["0"].data.tags["mlflow.note.content"]


@pytest.mark.slow
def test_a_release_that_fails_spares_the_cells_that_share_its_weights(project):
    grid = {"n": 40, "epsilon": 3, "method": "pgd", "release.target_eta": [1, 2, None]}
    data, model = {"kind": "digits", "classes": [3, 8], "pca": 4}, {"kind": "logistic", "intercept": False}
    project.write({"name": "zero", "data": data, "model": model, "grid": grid, "repeats": 2})
    assert "no noise gives the target" in project.call("run", "spec.yaml", ONE_WORKER, status=1).stderr
    assert project.results("zero")["status"].tolist() == ["failed", "failed", "finished"]
