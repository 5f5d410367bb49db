"""A search through real Ray Tune."""

import json
import signal

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gaussian_search
from clusters import stored, titled
from helpers import wait_for
from leakgrid.reports.sweep import find_sweep
from leakgrid.store.home import Home


@pytest.mark.slow
def test_the_known_optimum_is_found_across_an_interrupt_and_measured_on_unused_seeds(project):
    floor, truth = gaussian_search.truth()
    project.write(gaussian_search.spec(floor, repeats=2000, audit={"example_repeats": 5}, resources={"workers": 2}))
    running = project.start("search", "spec.yaml")
    running.until(lambda: len(stored(project)) > 20)
    running.process.send_signal(signal.SIGINT)
    assert running.finish().returncode == 130

    running, actors = project.start("search", "spec.yaml", "--format=json"), set()

    def has_ended():
        running.look()
        actors.update(titled(running.survivors(), "ray::_Trial"))
        return running.process.poll() is not None

    wait_for(has_ended, seconds=400)
    done = running.finish()
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert len(actors) == 2  # one for each worker, kept from round to round
    found = json.loads(done.stdout)
    trials, winner, best = pd.DataFrame(found["trials"]), found["winner"], min(truth, key=truth.get)
    assert len(trials) == 24 < len(truth)
    assert (winner["epsilon"], winner["method"]) == best
    assert (winner["repeats"], winner["floors"]) == (4000, {"test_accuracy": "met"})
    for name, expected in {
        "leakage": gaussian_search.gap(*best),
        "test_accuracy": gaussian_search.accuracy(*best),
    }.items():
        assert abs(winner[name] - expected) < 4 * (winner[name] - winner[f"{name}_low"]) / stats.norm.ppf(0.975)

    runs, (again,) = project.runs("known", "cell"), project.runs(winner["sweep"], "cell")
    assert [run.info.status for run in [*runs, again]] == ["FINISHED"] * 25
    assert int(again.data.params["seed"]) == winner["seed"] not in {int(run.data.params["seed"]) for run in runs}
    home = Home(project.folder / ".leakgrid")
    tried, fresh = (find_sweep(name, home).examples()["loss"] for name in ("known", winner["sweep"]))
    assert not np.isin(fresh[fresh != 0], tried).any()
    (parent,) = project.runs("known", "sweep")
    assert "fresh repeats" in parent.data.tags["mlflow.note.content"]
    assert "not been measured again" not in parent.data.tags["mlflow.note.content"]
    assert "frontier.csv" in [file.path for file in project.mlflow().list_artifacts(parent.info.run_id)]
    assert (find_sweep("known", home).report().parent / "figures" / "frontier.png").exists()

    repeated = project.call("search", "spec.yaml")
    assert (repeated.stderr.count("trained 0 models"), "Ray dashboard" in repeated.stderr) == (2, False)
    assert "chosen" in repeated.stdout
    assert f"Quote the sweep {winner['sweep']!r}" in project.call("results", "known").stderr
    assert "is a search" in project.call("verdict", "known", status=2).stderr
    assert (
        project.call("plan", str(find_sweep(winner["sweep"], home).folder / "spec.yaml")).stdout.count(
            "leaves 0 to train"
        )
        == 1
    )
