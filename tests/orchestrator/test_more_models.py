"""Estimators, a user's own training loop and regression in sweeps, and getting their models back."""

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import leakgrid
from helpers import run_in_process, visits
from leakgrid.plans.description import notes, resolved_spec
from leakgrid.plans.plan import make_plan
from leakgrid.store.database import open_ledger
from leakgrid.store.deletion import delete_sweep
from leakgrid.store.home import Home
from leakgrid_workers.data.images import read_digits
from leakgrid_workers.outputs.calls import predict

TREES = """
name: trees
data: {kind: file, path: t.csv, label: y, drop: patient}
model: {kind: sklearn, estimator: sklearn.tree.DecisionTreeClassifier, params: {class_weight: {0: 1, 1: 2}}}
grid: {n: 80, model.params.max_depth: [1, null], model.params.max_features: [1, 1.0, sqrt]}
repeats: 4
verdict: {baseline: {model.params.max_depth: null}}
"""
LOOPS = """
import torch
from sklearn.tree import DecisionTreeClassifier

def build(input_shape, num_classes):
    return torch.nn.Sequential(torch.nn.Linear(input_shape[0], 32), torch.nn.Tanh(), torch.nn.Linear(32, num_classes))

def train(model, x, y):
    optimiser = torch.optim.Rprop(model.parameters())
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()

def idle(model, x, y):
    pass

def tree(x, y):
    return DecisionTreeClassifier().fit(x, y)
"""


@pytest.fixture
def folder(tmp_path):
    visits().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "trees.yaml").write_text(TREES)
    (tmp_path / "loops.py").write_text(LOOPS)
    return tmp_path


def of_the_table(folder, model, label="y", **more):
    data = {"kind": "file", "path": folder / "t.csv", "label": label, "drop": "patient"}
    return {"name": "own", "data": data, "model": model, "grid": {"n": 80}, "repeats": 2} | more


def assert_is_the_audited_model(sweep, probabilities_of, repeat=0):
    rows = sweep.examples().query("repeat == @repeat")
    found = probabilities_of(visits().loc[rows["example_id"]])[np.arange(len(rows)), (rows["label"] == "well") * 1]
    np.testing.assert_allclose(found, np.exp(-rows["loss"]), atol=0.006)


def test_an_estimators_params_are_axes_and_its_resolved_spec_is_the_same_sweep(folder):
    sweep = run_in_process(folder / "trees.yaml", folder / "home")
    verdicts = sweep.verdicts()
    assert verdicts["model.params.max_features"].tolist() == ["1", "1.0", "sqrt"]
    assert (verdicts["difference"] < 0).all()
    assert sweep.results().to_parquet()
    tree = sweep.model({"model.params.max_depth": None, "model.params.max_features": "1.0"})[-1]
    assert (tree.max_depth, tree.max_features_, tree.class_weight) == (None, 5, {0: 1, 1: 2})

    plan = make_plan(folder / "trees.yaml", Home(folder))
    (folder / "again.yaml").write_text(yaml.safe_dump(resolved_spec(plan), sort_keys=False))
    assert make_plan(folder / "again.yaml", Home(folder)).sweep_id == plan.sweep_id
    (cell, *_) = make_plan(folder / "trees.yaml", Home(folder), ["model.params.max_features=3"]).cells
    assert cell.recipe.model.build().max_features == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grid.method=[standard, pgd]", "has no method 'pgd'. It needs gradient steps"),
        ("grid.epsilon=0.1", "no adversarial training"),
        ("model.params.max_dept=3", "Did you mean 'max_depth'"),
        ("model.params.min_samples_leaf=0", "'min_samples_leaf' parameter .* must be"),
        ("model.estimator=sklearn.tree.DecisionTreeClassifer", "Did you mean 'DecisionTreeClassifier'"),
        ("model.estimator=collections.Counter", "must be an estimator's class"),
        ("model.estimator=RandomForestClassifier", "must be the full path"),
        ("data.label=a", "needs a regressor"),
    ],
)
def test_what_an_estimator_cannot_do_is_refused_at_plan(folder, override, message):
    with pytest.raises(leakgrid.InputError, match=message):
        make_plan(folder / "trees.yaml", Home(folder), [override])


def test_a_users_loop_trains_their_module_and_is_part_of_its_key(folder):
    model = {"kind": "python", "factory": f"{folder}/loops.py:build", "fit": f"{folder}/loops.py:train"}
    sweep = run_in_process(of_the_table(folder, model), folder / "home")
    row, net = sweep.results().iloc[0], sweep.model(repeat=1)
    assert (row["train_accuracy"] > 0.97, row["fil_mean"] > 0, row["robust_accuracy"] < row["test_accuracy"]) == (
        True,
    ) * 3
    assert_is_the_audited_model(sweep, lambda rows: net(rows).softmax(1).detach().numpy(), repeat=1)

    (folder / "loops.py").write_text(LOOPS.replace("60", "61"))
    with pytest.raises(leakgrid.InputError, match="have changed since"):
        sweep.model()
    with pytest.raises(leakgrid.InputError, match="left the weights as they were"):
        make_plan(of_the_table(folder, model | {"fit": f"{folder}/loops.py:idle"}), Home(folder))


def test_a_fit_with_no_factory_may_return_any_model(folder):
    sweep = run_in_process(of_the_table(folder, {"kind": "python", "fit": f"{folder}/loops.py:tree"}), folder / "home")
    assert sweep.results()["train_accuracy"][0] == 1
    assert_is_the_audited_model(sweep, sweep.model().predict_proba)


@pytest.mark.parametrize("model", ["mlp", {"kind": "sklearn", "estimator": "sklearn.linear_model.Ridge"}])
def test_regression_is_learnt_and_audited_in_the_targets_own_unit(folder, model):
    table = visits().assign(price=lambda table: 250_000 + 40_000 * (table["a"] + table["b"].abs() / 2))
    table.to_csv(folder / "t.csv", index=False)
    spec = of_the_table(folder, model, "price", audit={"references": 4})
    if model == "mlp":
        spec |= {"grid": {"n": 80, "method": ["standard", "pgd"]}, "train": {"audit_epochs": 5, "pgd_steps": 2}}
    sweep = run_in_process(spec, folder / "home")
    results, rows = sweep.results(), sweep.examples().query("repeat == 0 and method == 'standard'")
    assert (results["test_mse"] < table["price"].var() / 4).all()
    assert results["mia_lira_auc"].notna().all()
    assert results["fil_mean"].notna().all() == (model == "mlp")
    back, given = sweep.model(method="standard"), table.loc[rows["example_id"]]
    predicted = back(given).detach().numpy()[:, 0] if model == "mlp" else back.predict(given)
    np.testing.assert_allclose(abs(predicted - given["price"]), np.sqrt(2 * rows["loss"]), atol=1)
    assert "test mse" in sweep.report(folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("data", "model"),
    [
        ("digits", "mlp"),
        ({"kind": "digits", "pca": 5}, "logistic"),
        ({"kind": "digits", "classes": [0, 1]}, "logistic"),
    ],
)
def test_a_model_comes_back_as_it_was_audited(tmp_path, data, model):
    run_in_process({"name": "back", "data": data, "model": model, "grid": {"n": [20, 30]}, "repeats": 2}, tmp_path)
    sweep = leakgrid.load("back", home=tmp_path)
    rows, (images, labels) = sweep.examples().query("n == 30 and repeat == 1"), read_digits()
    x = torch.tensor(images[rows["example_id"]] / 16, dtype=torch.float32).permute(0, 3, 1, 2)
    losses = torch.nn.functional.cross_entropy(
        sweep.model(n=30, repeat=1)(x), torch.tensor(labels[rows["example_id"]]).long(), reduction="none"
    )
    np.testing.assert_allclose(losses.detach(), rows["loss"], atol=1e-4)
    with pytest.raises(leakgrid.InputError, match=r"2 cells match. Say which, as in model\({'n': 20}\)"):
        sweep.model()


def test_each_training_setting_changes_the_model_and_its_default_keeps_the_key(tmp_path):
    spec = {"name": "ways", "data": "digits", "model": "mlp", "grid": {"n": 30}, "repeats": 1, "train": {"epochs": 5}}
    ways = ["seed=0", "train.optimiser=adam", "train.optimiser=AdamW", "train.label_smoothing=0.1", "model.dropout=0.3"]
    losses = [run_in_process(spec, tmp_path, overrides=[way]).results()["train_loss"][0] for way in ways]
    assert pd.Series(losses).dropna().nunique() == len(ways)
    plain = make_plan(spec, Home(tmp_path), ["train.optimiser=sgd", "train.label_smoothing=0", "model.dropout=0"])
    assert (plain.models, notes(plain)) == (make_plan(spec, Home(tmp_path)).models, [])


def test_deleting_keeps_what_other_sweeps_use_even_if_they_have_not_finished(folder):
    home = Home(folder / "home")
    first, second = (
        run_in_process(of_the_table(folder, "logistic", name=name, grid={"n": sizes}), home.path)
        for name, sizes in (("first", [20, 30]), ("second", [30, 40]))
    )
    expected = second.examples()
    with open_ledger(home) as ledger:
        before = ledger.keys("weights")
        assert delete_sweep(home, ledger, ledger.sweep(first.id))[1] == 1
        assert len(ledger.keys("weights")) == len(before) - 2
    assert second.examples().equals(expected)

    third = run_in_process(of_the_table(folder, "logistic", name="third", grid={"n": 40}, repeats=1), home.path)
    with open_ledger(home) as ledger:
        ledger.drop_audits([cell.key for cell in ledger.cells(third.id)])
        delete_sweep(home, ledger, ledger.sweep(second.id))
        assert len(ledger.keys("weights")) == 2
        delete_sweep(home, ledger, ledger.sweep(third.id))
        assert (ledger.sweeps(), ledger.audit_keys(), list(home.path.glob("store/*/*"))) == ([], set(), [])


def test_nothing_is_deleted_while_mlflow_refuses(project):
    spec = {"name": "kept", "data": "digits", "model": "logistic", "grid": {"n": 30}, "repeats": 1}
    sweep = run_in_process(spec, home := project.folder / ".leakgrid")
    expected = sweep.examples()
    (home / "mlflow.db").write_text("This is no database. " * 100)
    said = " ".join(project.call("delete", "kept", status=1).stderr.split())
    assert ("nothing in the ledger was deleted" in said, "is damaged" in said) == (True, True)
    assert sweep.examples().equals(expected)
    (home / "mlflow.db").unlink()
    assert "Deleted kept" in project.call("delete", "kept").stdout


@pytest.mark.parametrize(
    ("model", "known"), [(SGDClassifier(random_state=0), [0, 2, 3]), (DecisionTreeClassifier(), [2])]
)
def test_an_estimator_that_never_saw_a_class_is_scored_by_its_own_answers(model, known):
    rng = np.random.default_rng(0)
    x, y = 10 * rng.normal(size=(300, 20)), rng.integers(4, size=300)
    seen = np.isin(y, known)
    model.fit(x[seen][:40], y[seen][:40])
    found = predict(model, x, np.arange(4)).predictions(y)
    np.testing.assert_array_equal(found["correct"], model.predict(x) == y)
    assert found["margin"][~seen].max() < found["margin"][seen].min()


def test_scores_of_pairs_of_classes_are_not_taken_for_those_of_classes():
    x, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3
    with pytest.raises(leakgrid.InputError, match="each pair of classes"):
        predict(SVC(decision_function_shape="ovo").fit(x, y), x, np.arange(3))
