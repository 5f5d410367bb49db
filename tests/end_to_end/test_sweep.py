"""One sweep on real digits: what it publishes, and what later runs reuse."""

import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import leakgrid
from helpers import LEAKGRID, ONE_WORKER, Project, write_cifar

SPEC = {
    "name": "digits",
    "data": "digits",
    "model": "small_cnn",
    "grid": {"n": [30], "epsilon": [0.1], "method": ["standard", "fgsm", "pgd"]},
    "repeats": 4,
    "train": {"epochs": 8, "batch_size": 10, "augment": True, "audit_epochs": [2, 5]},
    "resources": {"workers": 2, "gpus": 0},
}
MEASURED = [
    *("train_loss", "test_loss", "loss_gap", "train_accuracy", "test_accuracy", "robust_accuracy"),
    *("membership_accuracy", "membership_auc", "mia_malt_mean_accuracy", "fil_mean", "fil_max"),
]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("digits")).write(SPEC)
    done = project.call("run", "spec.yaml")
    assert "trained 12 models" in done.stderr
    assert "Stronger attacks were not tried" in " ".join(done.stdout.rpartition("\n\n")[2].split())
    assert "Ray dashboard: http://127.0.0.1:" in done.stderr
    return project


@pytest.fixture
def copy(swept, project):
    shutil.copytree(swept.folder / ".leakgrid", project.folder / ".leakgrid")
    return project.write(SPEC)


def artifacts(run):
    return Path(run.info.artifact_uri.removeprefix("file://"))


def test_each_cell_has_a_run_that_agrees_with_its_row(swept):
    (parent,), rows = swept.runs("digits", "sweep"), swept.results("digits").set_index("method")
    runs = swept.runs("digits", "cell")
    assert sorted(run.data.params["method"] for run in runs) == ["fgsm", "pgd", "standard"]
    for run in runs:
        assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent.info.run_id)
        assert (run.data.params["train.lr"], run.data.params["fil_kind"]) == ("0.05", "proxy")
        row, metrics = rows.loc[run.data.params["method"]], run.data.metrics
        for name in MEASURED:
            assert metrics[f"{name}_low"] <= metrics[name] == row[name] <= metrics[f"{name}_high"]
        assert "theory_loss_gap" not in metrics
        curve = swept.mlflow().get_metric_history(run.info.run_id, "epoch_train_loss")
        assert sorted(point.step for point in curve) == list(range(1, 9))
        for name in ("membership_accuracy", "mia_malt_mean_accuracy", "loss_gap", "train_accuracy", "test_accuracy"):
            steps = {p.step: p.value for p in swept.mlflow().get_metric_history(run.info.run_id, f"epoch_{name}")}
            assert (sorted(steps), steps[8]) == ([2, 5, 8], row[name])


def test_the_metrics_can_be_recomputed_from_the_per_example_table(swept):
    for run in swept.runs("digits", "cell"):
        examples = pd.read_csv(artifacts(run) / "per_example.csv")
        assert examples["fil"].notna().equals(examples["member"])
        repeats = [rows for _, rows in examples.groupby("repeat")]
        accuracies = []
        for target, shadow in zip(repeats, [repeats[index] for index in (1, 0, 3, 2)], strict=True):
            threshold = shadow.groupby("member")["loss"].median().mean()
            accuracies.append(((target["loss"] <= threshold) == target["member"]).mean())
        members = examples[examples["member"]]
        expected = {
            "membership_accuracy": np.mean(accuracies),
            "membership_auc": np.mean([roc_auc_score(rows["member"], -rows["loss"]) for rows in repeats]),
            "train_loss": members["loss"].mean(),
            "fil_max": members.groupby("repeat")["fil"].max().mean(),
        }
        assert {name: run.data.metrics[name] for name in expected} == pytest.approx(expected)


def test_the_parent_run_has_the_spec_versions_table_and_figures(swept):
    (parent,) = swept.runs("digits", "sweep")
    folder = artifacts(parent)
    assert parent.info.status == "FINISHED"
    assert yaml.safe_load((folder / "spec.yaml").read_text())["train"]["momentum"] == 0.9
    assert json.loads((folder / "versions.json").read_text())["leakgrid"] == leakgrid.__version__
    assert len(pd.read_csv(folder / "results.csv")) == 3
    report = (folder / "report.html").read_text("utf-8")
    assert ('id="attacks"' in report, 'id="theory_overlay"' in report) == (True, False)
    assert not (folder / "figures").exists()


def test_the_verdicts_are_in_the_terminal_and_on_the_parent_run(swept, tmp_path):
    (parent,) = swept.runs("digits", "sweep")
    described = swept.call("verdict", "digits", "--format", "markdown").stdout
    assert parent.data.tags["mlflow.note.content"].endswith(described)
    assert re.search(r"pgd, ε = 0.1\) leaks [\w ,]+ at n = 30", described)
    assert swept.call("verdict", "digits", "--format", "csv").stdout == (artifacts(parent) / "verdicts.csv").read_text()

    page = Path(swept.call("report", "digits", "-o", str(tmp_path / "copy.html")).stdout.strip())
    assert page.read_bytes() == (artifacts(parent) / "report.html").read_bytes()
    assert swept.results("digits", "--most-exposed", "10").equals(pd.read_csv(artifacts(parent) / "most_exposed.csv"))


@pytest.mark.slow
@pytest.mark.xdist_group("swept")
def test_new_attacks_train_only_their_references(swept, copy):
    more = ["--set", "audit={references: 4, attacks: [malt_mean, adversarial_loss, lira, rmia]}"]
    done = copy.call("run", "spec.yaml", ONE_WORKER, *more)
    assert "trained 48 models and reused 12" in done.stderr
    assert "than standard training" in done.stdout
    after = copy.results("digits")
    assert after[MEASURED].equals(swept.results("digits")[MEASURED])
    assert after[["mia_lira_auc", "mia_rmia_accuracy", "mia_adversarial_loss_auc"]].notna().all(axis=None)


def test_every_format_holds_the_same_numbers(swept):
    expected = swept.results("digits")
    rows = json.loads(swept.call("results", "digits", "--format", "json").stdout)
    command = [*LEAKGRID, "results", "digits", "--format", "parquet"]
    parquet = pd.read_parquet(io.BytesIO(subprocess.check_output(command, cwd=swept.folder)))
    for table in (pd.DataFrame(rows), parquet):
        assert list(table.columns) == list(expected.columns)
        assert table[MEASURED].equals(expected[MEASURED])
    assert rows[0]["theory_loss_gap"] is None
    assert f"{expected['membership_accuracy'][0]:.3f}±" in swept.call("results", "digits").stdout
    assert "of 720 rows" in swept.call("results", "digits", "--per-example").stdout


def test_a_second_run_trains_nothing_and_adds_no_run(copy):
    done = copy.call("run", "spec.yaml")
    assert "trained 0 models" in done.stderr
    assert "Ray dashboard" not in done.stderr
    assert (len(copy.runs("digits", "sweep")), len(copy.runs("digits", "cell"))) == (1, 3)


def test_a_new_learning_rate_reuses_nothing(swept):
    assert swept.plan()["cached_models"] == 12
    assert swept.plan("--set", "train.lr=0.04")["cached_models"] == 0


@pytest.mark.slow
@pytest.mark.xdist_group("swept")
def test_a_larger_grid_trains_only_what_is_new_and_a_new_radius_only_rescores(swept, copy):
    done = copy.call("run", "spec.yaml", ONE_WORKER, "--set=grid.n=[30, 12]", "--set=grid.audit.epsilon=[0.1, 0]")
    assert "trained 12 models and reused 12" in done.stderr
    before, after = swept.results("digits"), copy.results("digits")
    same, unattacked = (after[(after["n"] == 30) & (after["eval_epsilon"] == radius)] for radius in (0.1, 0))
    assert same.reset_index()[MEASURED].equals(before[MEASURED])
    assert list(unattacked["robust_accuracy"]) == list(before["test_accuracy"])
    assert (len(copy.runs("digits", "sweep")), len(copy.runs("digits", "cell"))) == (2, 15)


@pytest.mark.slow
@pytest.mark.xdist_group("swept")
def test_one_worker_from_python_gives_the_numbers_of_two(swept, project):
    script = f"""
import sys, leakgrid
sweep = leakgrid.run({SPEC | {"resources": {"workers": 1, "gpus": 0}}!r}, progress=False)
assert not {{"ray", "mlflow", "torch"}} & sys.modules.keys()
print(sweep.results().to_csv(index=False) + sweep.examples().to_csv(index=False), end="")
"""
    done = project.call(program=[sys.executable, "-c", script])
    tables = [swept.call("results", "digits", "--format", "csv", *more).stdout for more in ([], ["--per-example"])]
    assert (done.stdout, done.stderr) == ("".join(tables), "")


def test_runs_of_an_earlier_release_gain_the_new_metrics_and_verdicts(copy):
    with closing(sqlite3.connect(copy.folder / ".leakgrid" / "mlflow.db")) as store, store:
        store.execute("DELETE FROM tags WHERE key IN ('leakgrid.revision', 'mlflow.note.content')")
        for table in ("metrics", "latest_metrics"):
            store.execute(f"DELETE FROM {table} WHERE key LIKE 'leakage%'")
        store.execute("UPDATE metrics SET timestamp = 1")
    copy.call("sync", "digits")
    (parent,), runs = copy.runs("digits", "sweep"), copy.runs("digits", "cell")
    assert "than standard training" in parent.data.tags["mlflow.note.content"]
    assert ["leakage_auc" in run.data.metrics for run in runs] == [True] * 3
    assert len(copy.mlflow().get_metric_history(runs[0].info.run_id, "epoch_train_loss")) == 8


def test_a_deleted_experiment_is_published_again_from_the_ledger(copy):
    client = copy.mlflow()
    client.delete_experiment(client.get_experiment_by_name("digits").experiment_id)
    assert "trained 0 models" in copy.call("run", "spec.yaml").stderr
    assert len(copy.runs("digits (2)", "cell")) == 3


def test_a_backup_of_the_ledger_and_the_store_gives_back_the_report_and_the_runs(swept, project):
    home, backup = swept.folder / ".leakgrid", project.folder / ".leakgrid"
    shutil.copytree(home / "store", backup / "store")
    with closing(sqlite3.connect(home / "ledger.db")) as ledger, closing(sqlite3.connect(backup / "ledger.db")) as copy:
        ledger.backup(copy)
    assert "3 cells in MLflow" in project.call("sync").stdout
    (before,), (after,) = (each.runs("digits", "sweep") for each in (swept, project))
    assert (artifacts(after) / "report.html").read_bytes() == (artifacts(before) / "report.html").read_bytes()
    assert artifacts(after).is_relative_to(backup)


@pytest.mark.slow
def test_real_cifar10(project, real_data):
    small = ["grid.n=100", "repeats=2", "train.epochs=10", "grid.method=[standard, pgd]"]
    project.call("run", "cifar10-small", "--data-dir", str(real_data), ONE_WORKER, *(f"--set={each}" for each in small))
    standard, pgd = project.results("cifar10-small").to_dict("records")
    assert standard["membership_auc"] > 0.8
    assert standard["train_accuracy"] > 0.8 > standard["test_accuracy"] > standard["robust_accuracy"]
    assert pgd["robust_accuracy"] > standard["robust_accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "methods"), [(10, ["standard", "fgsm"]), (100, ["pgd"])])
def test_the_papers_specs_run_when_cut_down(project, classes, methods):
    write_cifar(project.folder, classes=classes)
    name, cuts = f"hayes-cifar{classes}", ["grid.n=4", "train.epochs=2", "repeats=2", "audit.pgd_steps=2"]
    cuts.append(f"grid.method={methods}")
    project.call("run", name, "--data-dir", ".", ONE_WORKER, *(f"--set={each}" for each in cuts))
    table = project.results(name)
    assert table[["method", "fil_hessian"]].values.tolist() == [[each, "kronecker"] for each in methods]
    assert table[[*MEASURED, "mia_adversarial_loss_auc"]].notna().all(axis=None)


FLAKY = """
import os
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        if self.training and len(x) == 21 and os.path.exists(BROKEN):
            raise RuntimeError("broken for now")
        return super().forward(x.flatten(1))

def build(input_shape, num_classes):
    return Net(64, num_classes)
"""


@pytest.mark.slow
def test_auto_publishes_each_cell_once_with_its_last_repeats_even_after_a_failure(project):
    """With no margin, and sizes that leak alike, the comparison stays open to the last look."""
    (broken := project.folder / "broken").touch()
    (project.folder / "net.py").write_text(f"BROKEN = {str(broken)!r}\n{FLAKY}")
    spec = {"name": "auto", "data": "digits", "model": {"kind": "python", "factory": "net.py:build"}}
    spec |= {
        "grid": {"n": [20, 21]},
        "repeats": "auto",
        "verdict": {"baseline": {"n": 20}, "margin": 0, "max_repeats": 12},
    }

    def published():
        runs = project.runs("auto", "cell")
        return sorted((run.data.params["n"], run.data.params["repeats"], run.info.status) for run in runs)

    project.write(spec).call("run", "spec.yaml", ONE_WORKER, status=1)
    assert published() == [("20", "6", "FINISHED"), ("21", "6", "FAILED")]
    broken.unlink()
    done = project.call("run", "spec.yaml", ONE_WORKER)
    assert "Going on to 12 repeats" in done.stderr
    assert "trained 18 models and reused 6" in done.stderr
    assert published() == [("20", "12", "FINISHED"), ("21", "12", "FINISHED")]
    assert "Ray dashboard" not in project.call("run", "spec.yaml").stderr
    assert len(published()) == 2


@pytest.mark.slow
def test_the_demo_ends_with_settled_verdicts_that_agree_with_an_independent_implementation(project):
    done = project.call("demo")
    answer = " ".join(done.stdout.rpartition("\n\n")[2].split())
    assert "leaks more than standard training at n = 100 and 400, and about the same at n = 25." in answer
    assert answer.startswith("Adversarial training (fgsm or pgd, ε = 0.1)")
    assert "inconclusive" not in done.stdout.lower()
    found = project.results("demo-digits").query("method != 'pgd'")["leakage_auc"]
    assert (found >= np.array([0.939, 0.938, 0.769, 0.827, 0.628, 0.719]) - 0.02).all()
