"""Sweeps in which the attacks can't tell members from non-members, whatever the model has memorised."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn.datasets import load_digits

from helpers import from_losses, run_in_process

SPEC = {"name": "alike", "data": "digits", "model": "mlp", "grid": {"n": 40}, "repeats": 4, "audit": {"references": 4}}
KNOWS_EVERY_ROW = """
import torch
from sklearn.datasets import load_digits
from torch import nn

ROWS, LABELS = map(torch.tensor, load_digits(return_X_y=True))

class Net(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        nearness = (-torch.cdist(16 * x.flatten(1).double(), ROWS) / 4).softmax(1)
        return (nearness @ nn.functional.one_hot(LABELS).double()).log().float() + 0 * self.unused
"""


def test_references_that_are_copies_of_the_target_are_flagged_and_nobody_is_named(tmp_path, project):
    (tmp_path / "net.py").write_text(KNOWS_EVERY_ROW)
    model, grid = {"kind": "python", "factory": f"{tmp_path}/net.py:Net"}, {"n": 20, "method": ["standard", "fgsm"]}
    spec = SPEC | {"model": model, "grid": grid, "train": {"epochs": 1}, "audit": {"references": 4, "pgd_steps": 1}}
    sweep = run_in_process(spec, project.folder / ".leakgrid")
    assert list(sweep.results()["mia_lira_auc"]) == pytest.approx([0.5, 0.5], abs=0.1)
    assert list(sweep.results()["flags"].str.contains("copied_references")) == [True, True]
    assert sweep.most_exposed(5).empty
    assert "Nobody is named" in project.call("results", "alike", "--most-exposed", "5").stdout
    flags = [sweep.verdicts(name)["flags"][0] for name in ("mia_lira_auc", "membership_auc")]
    assert ["copied_references" in str(each) for each in flags] == [True, False]
    assert "whichever rows they were trained on" in sweep.report(tmp_path / "page.html").read_text("utf-8")

    # As a record of an earlier version could be. Running the spec again adds the flag.
    with closing(sqlite3.connect(project.folder / ".leakgrid" / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE audits SET version = 1, body = json_set(body, '$.flags', json('[]'))")
    assert sweep.results()["flags"].isna().all()
    assert run_in_process(spec, project.folder / ".leakgrid").results()["flags"].str.contains("copied").all()


def test_rows_that_every_model_has_a_copy_of_are_flagged_and_only_the_others_are_named(tmp_path):
    x, y = load_digits(return_X_y=True)
    chosen = np.r_[np.arange(400) % 10, 10:20]  # ten rows forty times over, and ten rows once
    data = {"x": x[chosen] / 16, "y": y[chosen], "standardise": False}
    sweep = run_in_process(SPEC | {"data": data, "grid": {"n": 100}, "train": {"epochs": 10}}, tmp_path)
    assert "duplicated_rows" in sweep.results()["flags"].item()
    named = sweep.most_exposed(50)["example_id"]
    assert len(named) > 0
    assert set(named) <= set(range(400, 410))


def test_an_ordinary_sweep_has_neither_flag(tmp_path):
    sweep = run_in_process(SPEC | {"model": "logistic"}, tmp_path)
    assert sweep.results()["flags"].isna().all()
    assert len(sweep.most_exposed(5)) == 5


def test_a_member_who_scores_just_as_a_non_member_does_is_not_named(tmp_path):
    def signals_for(cell, job):
        members, others = np.ones((2, 1, 40))
        members[0, 7] = 0.5
        return from_losses(members, others)

    sweep = run_in_process(SPEC | {"audit": {}}, tmp_path, signals_for)
    assert list(sweep.most_exposed(5)["example_id"]) == [7]
