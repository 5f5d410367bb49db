"""The commands that start neither Ray nor MLflow."""

import json
import sys

import pytest

from helpers import run_in_process
from leakgrid.spec.sources import bundled_specs


@pytest.mark.parametrize("name", bundled_specs())
def test_a_bundled_spec_is_listed_and_its_printed_form_plans(project, name):
    assert name in project.call("examples").stdout
    (project.folder / "spec.yaml").write_text(project.call("examples", name).stdout)
    assert project.plan()["name"] == name


def test_plan_needs_no_data_and_writes_nothing(project):
    summary = json.loads(project.call("plan", "cifar10-small", "--format", "json").stdout)
    assert (summary["cells"], summary["models"], summary["cached_models"]) == (9, 54, None)
    assert "54" in project.call("plan", "cifar10-small").stdout
    assert not (project.folder / ".leakgrid").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "cifar10-small", "--set", "grid.epsilon=8"], "Did you mean 8/255?"),
        (["run", "cifar10-small", "--set", "grid.n=60000"], "beyond the cifar10 data"),
        (["run", "cifar10-small", "--data-dir", "nowhere"], "nowhere does not exist"),
        (["run", "cifar-small"], "Did you mean 'cifar10-small'?"),
        (["run", "demo-digits", "--set", "audit={attacks: LiRA}"], "lira needs audit.references of at least 4"),
        (["run", "demo-digits", "--set", "audit.references=5"], "must be even"),
        (["run", "demo-gaussian", "--set", "grid.method=fgsm_rs"], "has no method 'fgsm_rs'"),
        (["run", "demo-digits", "--set", "model=resnet18", "--set", "grid.n=1"], "BatchNorm needs n from 2"),
        (["report", "nothing"], "no sweep named 'nothing'"),
        (["results", "nothing"], "no sweep named 'nothing'"),
        (["demo", "--home", "my%20runs"], "Choose another --home"),
        (["ui"], "has no sweeps"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(project, arguments, message):
    done = project.call(*arguments, status=2)
    assert message in done.stderr
    assert not done.stdout
    assert not (project.folder / ".leakgrid").exists()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["plan", "demo-digits"], 0), (["run", "demo-digits", "--set", "seed=x"], 2)],
)
def test_the_heavy_libraries_stay_unloaded(project, arguments, status):
    done = project.call(*arguments, status=status, program=[sys.executable, "-X", "importtime", "-m", "leakgrid"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow"}


def test_a_name_with_several_sweeps_says_so_and_each_can_be_read_by_its_id(project):
    spec = {"name": "twice", "data": "gaussian", "model": "linear_loss", "repeats": 4}
    first, second = (run_in_process(spec | {"grid": {"n": n}}, project.folder / ".leakgrid") for n in (2, 3))
    said = project.call("results", "twice").stderr
    assert said.startswith(f"This is {second.id[:8]}, the latest of 2")
    assert first.id[:8] in said
    assert list(project.results(first.id[:8])["n"]) == [2]
