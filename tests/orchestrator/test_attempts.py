"""The gate judges the latest attempt under a name, whatever became of it."""

import signal
import subprocess
import sys

import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import leakgrid
from leakgrid.service import submission
from leakgrid.store.home import Home

X, Y = make_classification(1000, 8, flip_y=0.3, random_state=0)
TRAIN, TEST = (X[:500], Y[:500]), (X[500:], Y[500:])
PRIVATE, LEAKY = LogisticRegression(C=0.01).fit(*TRAIN), DecisionTreeClassifier().fit(*TRAIN)
KILLED = """
import os, sys, numpy as np, leakgrid
rows = np.eye(4), [0, 1, 0, 1]
leakgrid.audit(lambda x: os.kill(os.getpid(), 9), rows, rows, name="model", home=sys.argv[1])
"""


@pytest.fixture
def passes(audit, tmp_path):
    def passes(name="model"):
        return leakgrid.load(name, home=tmp_path / "home").check(max={"membership_auc": 0.6})["passed"].all()

    audit(PRIVATE, TRAIN, TEST, name="model")
    assert passes()
    return passes


def test_an_audit_that_is_refused_leaves_no_earlier_pass_standing(audit, passes, tmp_path):
    first = leakgrid.load("model", home=tmp_path / "home").id
    with pytest.raises(leakgrid.InputError):
        audit(LEAKY, TRAIN, (X[500:], Y[:3]), name="model")
    assert (passes(), passes(first)) == (False, True)
    audit(PRIVATE, TRAIN, TEST, name="model")
    assert passes()


def test_nor_does_one_that_is_killed(audit, passes, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "home"]).returncode == -9
    assert not passes()
    audit(PRIVATE, TRAIN, TEST, name="model")
    assert passes()


def test_nor_does_a_spec_that_is_refused(passes, tmp_path):
    with pytest.raises(leakgrid.InputError):
        leakgrid.run({"name": "model", "data": "digits", "model": "mpl", "grid": {"n": 10}}, home=tmp_path / "home")
    assert not passes()


def test_nor_does_a_submitted_spec_that_the_cluster_refuses(passes, tmp_path):
    (tmp_path / "spec.yaml").write_text("{name: model, data: digits, model: mpl, grid: {n: 10}}")
    content = submission.wrap(str(tmp_path / "spec.yaml"), (), sends_files=False)[1]
    with pytest.raises(leakgrid.InputError, match="mpl"):
        submission.unwrap(content, Home(tmp_path / "home"))
    assert not passes()


def test_nor_does_a_sweep_that_is_stopped_before_it_trains(passes, tmp_path, monkeypatch):
    monkeypatch.setattr("leakgrid.runs.coordinator.rehearsed", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        leakgrid.run({"name": "model", "data": "digits", "model": "mlp", "grid": {"n": 10}}, home=tmp_path / "home")
    assert not passes()


@pytest.mark.parametrize(("outer", "inner"), [(LEAKY, PRIVATE), (PRIVATE, LEAKY)], ids=["leaky", "private"])
def test_audits_that_overlap_do_not_hide_each_other(audit, passes, outer, inner):
    meanwhile = []

    def model(rows):
        if not meanwhile:
            audit(inner, TRAIN, TEST, name="model")
            meanwhile.append(passes())
        return outer.predict_proba(rows) * 0.999 + 0.0005 + 1e-6 * rows[:, :1] * [1, -1]

    audit(model, TRAIN, TEST, name="model")
    assert (meanwhile, passes()) == ([False], False)
