"""What `plan --estimate` counts. How near its time comes is a benchmark's question."""

from helpers import job_for, run_in_process
from leakgrid_workers.data.images import Cifar10
from leakgrid_workers.jobs.cost import shortened
from leakgrid_workers.settings.models import Resnet18

SPEC = {
    "name": "guess",
    "data": "digits",
    "model": {"kind": "mlp", "hidden": [4000, 8]},
    "grid": {"n": 20},
    "repeats": 4,
    "train": {"epochs": 4, "lr": 0.001},
    "resources": {"workers": 1, "gpus": 0},
}


def test_it_writes_nothing_counts_only_what_is_missing_and_says_that_it_is_a_guess(project):
    whole = project.write(SPEC).plan("--estimate", "--set=repeats=8")["estimate"]
    assert not (project.folder / ".leakgrid").exists()
    assert (whole["device"], whole["workers"]) == ("cpu", 1)

    run_in_process(SPEC, project.folder / ".leakgrid")
    half = project.plan("--estimate", "--set=repeats=8")["estimate"]
    stored = sum(file.stat().st_size for file in project.folder.glob(".leakgrid/store/*/*"))
    assert 0.95 < (whole["bytes"] - half["bytes"]) / stored < 1.05
    assert "about 0:00:00 and 0 MB" in (text := project.call("plan", "spec.yaml", "--estimate").stdout)
    assert "It is a guess" in " ".join(text.split())


def test_it_needs_the_data(project):
    assert "cifar10 is not prepared" in project.call("plan", "cifar10-small", "--estimate", status=2).stderr


def test_a_model_that_takes_days_is_sampled_in_seconds():
    job = job_for(Cifar10(), Resnet18(), 50_000, "pgd", 8 / 255)
    assert job.seconds(trains=True) > 86_400 > 60 > shortened(job).seconds(trains=True)
