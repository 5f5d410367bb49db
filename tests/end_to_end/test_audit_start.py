"""Where an audit's references train: in forks while they are cheap, and on Ray once they are not."""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import leakgrid
from helpers import wait_for
from leakgrid import LeakgridError
from leakgrid.engine import forked
from leakgrid.engine.looks import settle_sweep
from leakgrid.plans.description import begin
from leakgrid.processes.children import Notice
from leakgrid.reports.sweep import Sweep
from leakgrid.runs import audits, coordinator
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from plain_loop import LocalRunner

X, Y = make_classification(300, 8, flip_y=0.2, random_state=0)
SIDES = (X[:150], Y[:150]), (X[150:], Y[150:])


def fit(x, y):
    return RandomForestClassifier(5).fit(x, y)


MODEL = fit(*SIDES[0])


@pytest.mark.parametrize(
    ("options", "longest", "children", "uses_ray"),
    [({}, 15, 1, False), ({"fit": fit}, 15, 2, False), pytest.param({}, 0, 2, True, marks=pytest.mark.slow)],
    ids=["in this process's forks", "in the driver's", "on Ray"],
)
def test_references_give_the_same_numbers_wherever_they_train(
    audit, monkeypatch, tmp_path, capsys, options, longest, children, uses_ray
):
    expected, started, child = audit(MODEL, *SIDES, references=4, **options), [], coordinator.Child
    monkeypatch.undo()
    monkeypatch.setattr(forked, "LONGEST_JOB", longest)
    monkeypatch.setattr(coordinator, "Child", lambda *arguments: started.append(arguments[0]) or child(*arguments))
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path / "temporary"))
    temporary.mkdir()
    before = set(psutil.Process().children(recursive=True))
    found = leakgrid.audit(MODEL, *SIDES, references=4, home=tmp_path / "real", **options)
    said = capsys.readouterr().err
    pd.testing.assert_frame_equal(found.examples(), expected.examples(), check_exact=True)
    log = "".join(file.read_text() for file in (tmp_path / "real" / "logs").glob("*-ray.log"))
    assert (len(started), (tmp_path / "real" / "ray-token").exists()) == (children, uses_ray), log
    assert ("trained 4 reference models" in said, "Ray dashboard" in said, " cells" in said) == (True, False, False)
    assert (set(psutil.Process().children(recursive=True)) <= before, list(temporary.glob("pymp-*"))) == (True, [])


@pytest.mark.parametrize("trouble", ["slow", "dies"])
def test_what_proves_long_or_kills_its_worker_is_handed_on(audit, monkeypatch, tmp_path, trouble):
    here, handed_on, said = os.getpid(), [], []

    def troubled(x, y):
        if os.getpid() != here and (tmp_path / "first is over").exists():
            time.sleep(600) if trouble == "slow" else os._exit(1)
        (tmp_path / "first is over").touch()
        return fit(x, y)

    def run_plan(plan, home, *_):
        def on_ray(items):
            handed_on.extend(items)
            return LocalRunner(plan.cargo)

        with open_ledger(home, create=True) as ledger:
            begin(ledger, plan)
            never = threading.Event()
            said.extend(
                settle_sweep(plan, home, ledger, never, lambda _: forked.ForkedRunner(plan.cargo, never, on_ray))
            )
        return coordinator.Finished(Sweep(plan.spec.name, plan.sweep_id, home), 0, {})

    monkeypatch.setattr(audits, "run_plan", run_plan)
    monkeypatch.setattr(forked, "LONGEST_JOB", 2)
    monkeypatch.setattr(forked.loopback, "usable_cpus", lambda: 1)
    assert audit(MODEL, *SIDES, references=4, fit=troubled).results()["status"][0] == "finished"
    assert (len(handed_on), sum(isinstance(each, Notice) for each in said)) == (3, 1)


def test_forks_end_with_a_caller_that_is_killed(project):
    script = f"""
import pathlib, time, leakgrid, numpy as np
from sklearn import linear_model, pipeline, preprocessing
def slowly(x, marker=pathlib.Path({str(project.folder / "forked")!r}), pid=__import__("os").getpid()):
    if __import__("os").getpid() != pid:
        marker.touch()
        time.sleep(600)
    return x
x, y = np.random.default_rng(0).normal(size=(99, 2)), np.arange(99) % 2
model = pipeline.make_pipeline(preprocessing.FunctionTransformer(slowly), linear_model.LogisticRegression())
leakgrid.audit(model.fit(x[:50], y[:50]), (x[:50], y[:50]), (x[50:], y[50:]))
"""
    running = project.start("-c", script, program=[sys.executable])
    running.until((project.folder / "forked").exists)
    running.look()
    running.process.kill()
    assert len(running.seen) > 1
    wait_for(lambda: not running.survivors(), 30)


@pytest.mark.parametrize("failures", [1, 3])
def test_a_start_of_ray_that_times_out_is_tried_again(monkeypatch, tmp_path, failures):
    from leakgrid.cluster import session

    tries, said = [], []

    def init(*arguments, **options):
        tries.append(options)
        if len(tries) <= failures:
            raise Exception("The current node timed out during startup.")
        return "started"

    for owner, name, value in (
        (session.ray, "init", init),
        (session.psutil, "Process", lambda: SimpleNamespace(children=lambda recursive: [])),
        (os, "environ", os.environ.copy()),
        (tempfile, "tempdir", None),
    ):
        monkeypatch.setattr(owner, name, value)
    (home := Home.locate(tmp_path / "home")).create()
    link = SimpleNamespace(scratch=Path(tmp_path), send=said.append, stopping=threading.Event())
    if failures == 1:
        assert (session._start_private(link, home), len(said)) == ("started", 1)
    else:
        with pytest.raises(LeakgridError, match=r"Ray didn't start in 3 tries\. If the machine is very busy"):
            session._start_private(link, home)
