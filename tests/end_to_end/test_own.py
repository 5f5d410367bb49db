"""A user's own data and model, through real Ray and real MLflow."""

import re
import sys

import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from helpers import ONE_WORKER

NET = "import torch\nbuild = lambda input_shape, num_classes: torch.nn.Linear(input_shape[0], num_classes)\n"


@pytest.mark.slow
def test_a_users_table_and_module_reach_mlflow_by_their_own_names_if_asked_and_with_no_features(project):
    table = load_breast_cancer(as_frame=True).frame.rename(index="P{:03}".format).rename_axis("patient")
    table["diagnosis"] = table.pop("target").map({0: "malignant", 1: "benign"})
    table.to_csv(project.folder / "patients.csv")
    (project.folder / "my_nets.py").write_text(NET)
    data = {"kind": "file", "path": "patients.csv", "label": "diagnosis", "id": "patient"}
    model = {"kind": "python", "factory": "my_nets.py:build"}
    project.write({"name": "patients", "data": data, "model": model, "grid": {"n": [60, 120], "epsilon": 0.1}})
    printed = project.call("plan", "spec.yaml").stdout
    assert re.search(r"diagnosis +the label, 2 classes: benign \(357\), malignant \(212\)", printed)
    project.call("run", "spec.yaml", ONE_WORKER, forked=True, LEAKGRID_MLFLOW_ROWS="true")
    project.call("report", "patients", "--with-rows", "-o", "patients.html")
    assert re.search(r"\bP\d{3}\b", (project.folder / "patients.html").read_text("utf-8").partition("<script")[0])
    assert not (project.folder / "__pycache__").exists()

    runs = project.runs("patients", "cell")
    assert len(runs) == 4
    assert all(run.data.metrics["test_accuracy"] > 0.85 and run.data.metrics["fil_mean"] > 0 for run in runs)
    examples = pd.read_csv(project.mlflow().download_artifacts(runs[0].info.run_id, "per_example.csv"))
    assert list(examples["label"]) == list(table["diagnosis"][examples["example_id"]])
    assert not set(examples) & set(table)


NOTEBOOK = """
import os, random, sys
import numpy as np, torch
from sklearn.datasets import load_wine
import leakgrid

class Net(torch.nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.layer = torch.nn.Linear(input_shape[0], num_classes)
    def forward(self, x):
        return self.layer(x)

def state():
    generators = random.getstate(), np.random.get_state()[1:], torch.get_rng_state().tolist()
    return repr((generators, os.environ, sys.path, os.getcwd()))

frame, before = load_wine(as_frame=True).frame, state()
data = {"table": frame, "label": "target"}
sweep = leakgrid.run({"name": "wine", "data": data, "model": {"factory": Net}, "grid": {"n": 40}, "repeats": 2})
assert sweep.results()["test_accuracy"].item() > 0.85
assert state() == before and frame.equals(load_wine(as_frame=True).frame)
assert not {"ray", "mlflow"} & sys.modules.keys()
print(sweep.id)
"""


@pytest.mark.slow
def test_a_script_hands_over_a_frame_and_a_class_and_keeps_its_state(project):
    (project.folder / "script.py").write_text(NOTEBOOK)
    first, second = (project.call("script.py", program=[sys.executable]).stdout for _ in range(2))
    assert first == second


CNN = """
from torch import nn

class Cnn(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(input_shape[0], 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.ReLU())
        self.head = nn.Linear(16 * 6 * 6, num_classes)

    def forward(self, x):
        return self.head(self.body(4 * x - 2).view(len(x), -1))
"""


@pytest.mark.slow
def test_a_users_cnn_runs_on_cifar_files_with_all_three_methods(project, real_data):
    (project.folder / "workers.py").write_text(CNN)
    data = {
        "kind": "file",
        "path": str(real_data / "cifar10" / "train.npz"),
        "test": str(real_data / "cifar10" / "test.npz"),
    }
    grid = {"n": 100, "epsilon": "8/255", "method": ["standard", "fgsm", "pgd"]}
    model = {"kind": "python", "factory": "workers.py:Cnn"}
    project.write({"name": "cnn", "data": data, "model": model, "grid": grid, "repeats": 2, "train": {"epochs": 30}})
    project.call("run", "spec.yaml", ONE_WORKER)
    results = project.results("cnn").set_index("method")
    print(results[["train_accuracy", "test_accuracy", "robust_accuracy", "membership_auc"]])
    assert (results["membership_auc"] > 0.7).all()
    assert results["fil_mean"].notna().all()
