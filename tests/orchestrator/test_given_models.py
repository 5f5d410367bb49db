"""`leakgrid.audit`, on each kind of model and of rows."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from helpers import gate, row_of, visits
from leakgrid import InputError, LeakgridError
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.flags import UNTRIED
from leakgrid_workers.audit.one_model import _against_references
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.existing.fil import fil_of
from leakgrid_workers.existing.references import assign_rows
from leakgrid_workers.families.black_box import reference

X, Y = make_classification(500, 8, n_informative=5, n_classes=3, flip_y=0.2, random_state=0)
TRAIN, TEST, MEMBER = (X[:300], Y[:300]), (X[300:], Y[300:]), np.arange(500) < 300


def forest(x, y):
    return RandomForestClassifier(10, random_state=0).fit(x, y)


def test_the_loss_attack_is_scikit_learns_auc_and_references_beat_it(audit):
    model = forest(*TRAIN)
    before = pickle.dumps(model)
    row = row_of(sweep := audit(model, TRAIN, TEST, references=8))
    assert row["membership_auc"] == pytest.approx(roc_auc_score(MEMBER, model.predict_proba(X)[np.arange(500), Y]))
    assert row["leakage_auc_low"] > row["membership_auc"] > 0.7
    assert row["references"] == 8
    assert (row["train_accuracy"], row["test_accuracy"]) == pytest.approx(
        (model.score(*TRAIN), model.score(*TEST)), abs=0.02
    )
    assert (row["flags"], pickle.dumps(model)) == ({"no_fil_for_model"}, before)

    examples = sweep.examples()
    assert examples["example_id"].tolist() == list(range(500))
    assert roc_auc_score(examples["member"], examples["mia_lira_score"]) == pytest.approx(row["mia_lira_auc"])
    assert (
        sweep.most_exposed(3)["example_id"].tolist()
        == examples[MEMBER].nlargest(3, f"mia_{row['leakage_attack']}_score")["example_id"].tolist()
    )
    assert sweep.verdicts().empty


def test_its_row_leads_with_the_leakage_and_a_notebook_shows_the_answer_and_a_figure(audit):
    by = {"<i>site</i>": [np.where(y, "<b>", "south") for _, y in (TRAIN, TEST)]}
    table = (sweep := audit(forest(*TRAIN), TRAIN, TEST, references=2, by=by)).results()
    assert list(table)[:4] == ["leakage_auc", "leakage_auc_low", "leakage_auc_high", "leakage_attack"]
    assert [name for name in table if table[name].isna().all() and "0p1pct" not in name] == ["error"]
    assert not {"epsilon", "method", "repeats"} & set(table)
    page = BeautifulSoup(sweep._repr_html_(), "html.parser")
    assert f"the leakage AUC is {table['leakage_auc'][0]:.3f}" in page.p.text
    assert ([each["alt"] for each in page("img")], page.i) == (["How many training rows each attack names"], None)


def test_the_learned_attack_finds_a_leak_that_is_of_no_other_attacks_form():
    rng = np.random.default_rng(0)
    trained_on = np.r_[[np.arange(4000) < 2000], assign_rows(2000, np.arange(4000), 16)]
    # Training raises the margins of hard rows by a fixed amount, and leaves the easy ones noisy and unchanged.
    usual = rng.normal(size=4000)
    margins = usual + np.where(
        usual < 0, 0.5 * trained_on + 0.3 * rng.normal(size=(17, 4000)), rng.normal(size=(17, 4000))
    )
    signals = {"margin": margins, "loss": np.logaddexp(0, -margins), "trained_on": trained_on}
    own, theirs = ({name: each[None, chosen] for name, each in signals.items()} for chosen in (0, slice(1, None)))
    evidence = Evidence(own, None, None, theirs, [0, 1], has_pairs=False)
    aucs = {
        name: roc_auc_score(trained_on[0], ATTACKS[name].best_score(evidence)[0])
        for name in ("learned", "lira", "rmia")
    }
    best = roc_auc_score(trained_on[0], np.where(usual < 0, margins[0] - usual - 0.25, 0))
    assert best > aucs["learned"] > max(aucs["lira"], aucs["rmia"]) + 0.01


def test_a_model_whose_probabilities_round_to_one_still_shows_its_leak(audit):
    y = np.arange(400) % 2
    x = np.random.default_rng(0).normal(size=(400, 4000)) + 0.3 * y[:, None]
    sides, model = [(x[side], y[side]) for side in (slice(200), slice(200, None))], GaussianNB().fit(x[:200], y[:200])
    assert (model.predict_proba(x).max(axis=1) == 1).all()
    logs = model.predict_joint_log_proba(x)
    expected = roc_auc_score(np.arange(400) < 200, logs[np.arange(400), y] - logs[np.arange(400), 1 - y])
    row = row_of(audit(model, *sides))
    assert row["membership_auc"] == pytest.approx(expected)
    assert expected > 0.9
    assert "saturated_outputs" not in row["flags"]
    assert "saturated_outputs" in row_of(audit(lambda rows: model.predict_proba(rows)[:, 1], *sides))["flags"]


def test_two_rare_classes_in_the_wrong_order_are_refused_and_a_model_that_guesses_is_not(audit):
    x, y = make_classification(3000, 8, n_informative=6, n_classes=3, weights=[0.86, 0.08], random_state=0)
    sides, model = [(x[:2000], y[:2000]), (x[2000:], y[2000:])], forest(x[:2000], y[:2000])
    with pytest.raises(InputError, match="if some of its classes were swapped"):
        audit(lambda rows: model.predict_proba(rows)[:, [0, 2, 1]], *sides)
    rng = np.random.default_rng(0)
    many = [(rows, np.arange(len(rows)) // 2 % 200) for rows, _ in sides]
    assert row_of(audit(lambda rows: rng.dirichlet(np.ones(200), len(rows)), *many))["test_accuracy"] < 0.02


def test_values_beside_the_rows_must_line_up_and_may_be_missing_in_a_list(audit):
    frame, sites = pd.DataFrame(X).sample(frac=1, random_state=0), pd.Series(np.where(X[:, 0] > 0, "north", "south"))
    sides = [(rows, Y[rows.index]) for rows in (frame[:300], frame[300:])]
    model, in_their_own_order = forest(*sides[0]), [sites[sites.index.isin(rows.index)] for rows, _ in sides]
    with pytest.raises(InputError, match="X and by have the same index in different orders"):
        audit(model, *sides, by={"site": in_their_own_order})
    with pytest.raises(InputError, match="group is missing for 100 rows"):
        audit(model, *sides, group=(["a", "b"] * 150, ["c", np.nan] * 100))


def test_fit_can_look_rows_up_by_their_index(audit):
    frame, labels = pd.DataFrame(X, index=np.arange(500)[::-1]), pd.Series(Y)

    def fit(x, y):
        if not (x.equals(frame.loc[x.index]) and x.index.equals(y.index)):
            raise ValueError("These are other rows.")
        return RandomForestClassifier(3, random_state=0).fit(x, y)

    sides = [(frame[side], labels[side].reset_index(drop=True)) for side in (slice(300), slice(300, None))]
    assert row_of(audit(forest(*sides[0]), *sides, references=6, fit=fit))["status"] == "finished"


def test_a_ridge_whose_alpha_is_an_array_has_the_same_fil():
    etas = [fil_of(Ridge(alpha).fit(X, X[:, 0] + Y), X, X[:, 0] + Y, 0).eta for alpha in (2.0, np.array([2.0]))]
    np.testing.assert_allclose(*etas)


def test_too_few_rows_are_not_reported_as_no_leak(audit, tmp_path):
    def answer(size):
        rows, labels = make_classification(2 * size, 8, random_state=0)
        sides = [(rows[side], labels[side]) for side in (slice(size), slice(size, None))]
        return (
            audit(LogisticRegression(C=0.01).fit(*sides[0]), *sides, references=6)
            .report(tmp_path / "r.html")
            .read_text()
        )

    few, many = answer(12), answer(1000)
    assert "The model may leak, but there are too few rows to be sure" in few
    assert ("No leak was shown" in few, "No leak was shown" in many) == (False, True)


def test_references_are_stored_and_more_of_them_train_only_the_rest(audit, monkeypatch):
    trained, train = [], reference.train
    monkeypatch.setattr(reference, "train", lambda work: trained.append(work.first) or train(work))
    for depth, references in ((3, 6), (3, 6), (3, 8), (4, 6)):
        audit(DecisionTreeClassifier(max_depth=depth, random_state=0).fit(*TRAIN), TRAIN, TEST, references=references)
    assert trained == [*range(8), *range(6)]


def test_every_form_of_rows_and_of_model_gives_the_same_numbers(audit):
    model, names = LogisticRegression().fit(*TRAIN), np.array(["ant", "bee", "cat"])
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(8, 3))
    module[1].load_state_dict({"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)})
    frame = pd.DataFrame(X, index=[f"row {each}" for each in range(500)])
    forms = [
        (model, sparse.csc_array(X), Y),
        (lambda rows: model.predict_proba(np.array(rows)), X.tolist(), names[Y]),
        (module, torch.tensor(X), torch.tensor(Y)),
        (module, frame, pd.Series(Y + 1.0)),
    ]
    expected = row_of(audit(model, TRAIN, TEST))
    for each, x, y in forms:
        row = row_of(sweep := audit(each, (x[:300], y[:300]), (x[300:], y[300:])))
        assert (row["membership_auc"], row["loss_gap"]) == pytest.approx(
            (expected["membership_auc"], expected["loss_gap"]), abs=1e-4
        )
    assert (row["fil_kind"], module.training, sweep.examples()["example_id"][301]) == ("proxy", True, "row 301")
    assert row_of(audit(LinearSVC().fit(*TRAIN), TRAIN, TEST))["train_accuracy"] > 0.5


def test_a_torch_module_keeps_its_state_and_its_references_come_from_fit(audit):
    def fit(x, y):
        net = torch.nn.Sequential(
            torch.nn.Linear(8, 64), torch.nn.BatchNorm1d(64), torch.nn.ReLU(), torch.nn.Linear(64, 3)
        )
        optimiser = torch.optim.Adam(net.parameters(), 0.05)
        for _ in range(40):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(net(torch.tensor(x).float()), torch.tensor(y)).backward()
            optimiser.step()
        return net

    torch.manual_seed(0)
    before = copy.deepcopy((model := fit(*TRAIN)).state_dict())
    row = row_of(audit(model, TRAIN, TEST, references=6, fit=fit))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (row["leakage_auc_low"] > 0.6, row["flags"], model.training) == (True, set(), True)
    with pytest.raises(InputError, match="Pass fit="):
        audit(model, TRAIN, TEST, references=6)
    with pytest.raises(LeakgridError, match="fit returned None"):
        audit(model, TRAIN, TEST, references=6, fit=lambda x, y: None)


def test_a_weak_attack_whose_best_scores_tie_gives_no_comfort(audit, capsys):
    x, y = make_classification(2000, 8, flip_y=0.3, random_state=0)
    tree = DecisionTreeClassifier(random_state=0).fit(x[:1000], y[:1000])
    audit(tree, (x[:1000], y[:1000]), (x[1000:], y[1000:]), progress=True)
    said = " ".join(capsys.readouterr().err.split())
    assert ("too weak to say how many" in said, "nobody" in said, "can name 0.0%" in said) == (True, False, False)


def test_test_columns_in_another_order_are_lined_up_for_a_model_that_goes_by_position(audit):
    model, frame = forest(*TRAIN), pd.DataFrame(X).rename(columns={0: "label"})
    train, test = (frame[:300], Y[:300]), (frame.iloc[300:, ::-1], Y[300:])
    sweep = audit(lambda rows: model.predict_proba(rows.to_numpy()), train, test, by="label")
    assert row_of(sweep)["membership_auc"] == row_of(audit(model, TRAIN, TEST))["membership_auc"]
    assert set(sweep.subgroups()["by"]) == {"label", "label (column)"}


def test_the_score_of_a_rare_class_that_sorts_first_is_not_taken_for_the_others(audit):
    x, y = make_classification(2000, 8, weights=[0.95], class_sep=0.5, random_state=0)
    model, names = LogisticRegression(C=0.001).fit(x[:1500], y[:1500]), np.array(["legit", "fraud"])[y]
    assert not model.predict(x).any()
    with pytest.raises(InputError, match="ranks its training rows' classes backwards"):
        audit(lambda rows: model.predict_proba(rows)[:, 1], (x[:1500], names[:1500]), (x[1500:], names[1500:]))


def test_the_gate_is_not_passed_by_useless_references(audit):
    model = forest(*TRAIN)
    sound, copied = (audit(model, TRAIN, TEST, references=6, fit=fit) for fit in (None, lambda x, y: model))
    assert "copied_references" in gate(copied, against=sound, margin=0.5)["why"][0]


def test_a_regressor_is_attacked_by_its_errors(audit):
    y = 100 * (X[:, 0] + np.random.default_rng(0).normal(size=500))
    model = DecisionTreeRegressor(min_samples_leaf=3).fit(X[:300], y[:300])
    row, errors = row_of(audit(model, (X[:300], y[:300]), (X[300:], y[300:]), references=8)), model.predict(X) - y
    assert (row["membership_auc"], row["test_mse"]) == pytest.approx(
        (roc_auc_score(MEMBER, -abs(errors)), np.mean(errors[300:] ** 2))
    )
    assert (row["leakage_auc"] > row["membership_auc"], row["flags"]) == (True, {"no_fil_for_model"})


def test_a_model_that_is_right_on_every_training_row_is_still_compared_with_its_references():
    rng, member = np.random.default_rng(0), np.arange(600) < 300
    trained_on = rng.random((16, 600)) < 0.5
    own = {"correct": np.where(member, 1.0, rng.random(600) < 0.85), "margin": rng.normal(size=600)}

    def is_unlike(accuracy):
        correct = rng.random(trained_on.shape) < np.where(trained_on, accuracy, 0.85)
        theirs = {"trained_on": trained_on, "correct": correct, "margin": rng.normal(size=trained_on.shape)}
        return _against_references(own, theirs, Sides(member))[1]

    assert [is_unlike(0.88), is_unlike(0.99)] == [True, False]


@pytest.mark.parametrize(
    ("estimator", "y"),
    [(LogisticRegression(C=0.5, tol=1e-12, solver="newton-cg"), y) for y in (Y[:40] > 0, Y[:40])]
    + [(Ridge(3), X[:40, 7])],
    ids=["logistic", "softmax", "ridge"],
)
def test_exact_fil_is_how_far_scikit_learns_own_weights_move(estimator, y):
    x, step = X[:40, :3] + 1, 1e-4

    def weights(shift):
        moved = estimator.fit(x + shift, y)
        return np.r_[moved.coef_.ravel(), moved.intercept_]

    shifts = step * np.eye(120).reshape(120, 40, 3)[15:18]
    jacobian = np.array([(weights(shift) - weights(-shift)) / (2 * step) for shift in shifts])
    fil = fil_of(
        estimator.fit(x, y), x, y if y.dtype == float else y.astype(int), len(getattr(estimator, "classes_", ()))
    )
    assert (fil.kind, fil.eta[5]) == ("exact", pytest.approx(np.linalg.norm(jacobian, 2), rel=1e-3))


def test_fil_is_left_out_with_a_reason_where_it_is_not_defined():
    weighted = LogisticRegression().fit(*TRAIN, sample_weight=1 + 5 * (Y[:300] == 0))
    models = (
        weighted,
        forest(*TRAIN),
        weighted.predict_proba,
        make_pipeline(StandardScaler(), LogisticRegression()).fit(*TRAIN),
    )
    flags = [fil_of(model, *TRAIN, 3).flag for model in models]
    assert flags == ["no_fil_not_minimiser", "no_fil_for_model", "no_fil_predictions_only", "fitted_on_members"]


def test_shifted_rows_and_unlike_references_are_flagged(audit):
    model = forest(*TRAIN)
    assert "test_rows_differ" in row_of(audit(model, TRAIN, (X[300:] + 2 * np.eye(8)[2], Y[300:])))["flags"]
    assert "members_score_lower" in row_of(audit(model, TEST, TRAIN))["flags"]
    row = row_of(
        audit(model, TRAIN, TEST, references=6, fit=lambda x, y: DecisionTreeClassifier(max_depth=1).fit(x, y))
    )
    assert "references_unlike" in row["flags"]
    assert row["leakage_auc"] >= row["membership_auc"]
    copied = audit(model, TRAIN, TEST, references=6, fit=lambda x, y: model)
    assert (row_of(copied)["flags"], len(copied.most_exposed())) == ({"copied_references", "no_fil_for_model"}, 0)
    assert row_of(copied)["leakage_auc"] == row["membership_auc"]


def test_references_notice_test_rows_that_are_only_harder(audit, monkeypatch):
    monkeypatch.setattr("leakgrid_workers.existing.likeness.shift", lambda *_: {})
    # Half the test labels are wrong. That is an AUC of about 0.59, which takes more rows than X has to be sure of.
    x, y = make_classification(2000, 8, n_informative=5, n_classes=3, flip_y=0.2, random_state=0)
    train, noisy = (x[:1000], y[:1000]), np.where(np.arange(1000) % 2, y[1000:], (y[1000:] + 1) % 3)
    model = LogisticRegression().fit(*train)
    flags = [row_of(audit(model, train, (x[1000:], each), references=6))["flags"] for each in (noisy, y[1000:])]
    assert ["test_rows_differ" in each for each in flags] == [True, False]


def test_people_and_subgroups_come_from_columns_that_the_model_never_saw(audit):
    table = visits()
    x, is_train = table.drop(columns="y"), table["patient"].str[1:].astype(int) < 70
    sides = [(x[side], table["y"][side]) for side in (is_train, ~is_train)]
    model = forest(sides[0][0][list("abcd")], sides[0][1])
    row = row_of(sweep := audit(model, *sides, by=["site", "a"], group="patient"))
    examples = sweep.examples().set_index("example_id").join(x)
    people = examples.groupby("person").agg({"member": "first", "mia_malt_median_score": "mean"})
    assert examples["person"].equals(examples["patient"])
    assert row["person_leakage_auc"] == pytest.approx(roc_auc_score(*people.T.to_numpy(float)), abs=1e-3)
    assert row["flags"] == {"no_fil_for_model", UNTRIED}

    subgroups = sweep.subgroups().set_index("group")
    assert subgroups["by"].value_counts().to_dict() == {"a": 4, "label": 2, "site": 2}
    for name, rows in (*examples.groupby("site"), *examples.groupby("label")):
        assert subgroups["leakage_auc"][name] == pytest.approx(roc_auc_score(rows["member"], -rows["loss"]))
        assert subgroups["members"][name] == rows["member"].sum()
    assert (subgroups["leakage_auc_floor"] < subgroups["leakage_auc_low"]).all()


LINEAR = LogisticRegression().fit(*TRAIN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": (X[:300], Y[:299])}, "train: X has 300 rows and y has 299 labels"),
        ({"test": (X[300:], Y[300:] + 1)}, "test has the class 3, which the model doesn't know. It knows 0, 1, 2"),
        ({"test": (X[300:, :5], Y[300:])}, r"A training row has the shape \(8,\), and a test row \(5,\)"),
        ({"test": (X[300:], np.eye(3)[Y[300:]])}, "one-hot"),
        ({"test": X}, "test must be a pair"),
        ({"test": (X[:1], Y[:1])}, "at least two training rows and two test rows"),
        ({"model": lambda x: LINEAR.predict_proba(x) * 0.9}, "must sum to 1, and those of row 0 of train sum to 0.9"),
        ({"model": LINEAR.decision_function}, "Are they logits"),
        ({"model": lambda x: np.array(["ant"] * len(x))}, "row 0 of train, the model gives none of the labels"),
        ({"model": lambda x: np.roll(LINEAR.predict_proba(x), 1, axis=1)}, "another order than the classes"),
        ({"model": lambda x: np.full((len(x), 2), 0.5)}, "has 2 classes, so it can't know all of the training labels"),
        ({"model": LogisticRegression()}, "fails on the rows of train: NotFittedError"),
        ({"model": lambda x: LINEAR.predict_proba(x).max(axis=1)}, "probability of every class"),
        ({"model": SVC(decision_function_shape="ovo").fit(*TRAIN)}, "each pair of classes"),
        (
            {"model": GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}).fit(*TRAIN)},
            "disagrees with its predict",
        ),
        ({"model": CalibratedClassifierCV(FrozenEstimator(LINEAR)).fit(*TRAIN), "references": 6}, "is frozen"),
        ({"by": (Y[:300], Y[300:])}, "by must name columns"),
        ({"model": "model.pkl"}, "loads no model files"),
        ({"by": "sex"}, "by: X has no column 'sex'"),
        ({"group": (Y[:300], Y[:3])}, "group has 3 values for test, which has 200 rows"),
        ({"references": 1}, "a whole number from 2 to 1,024, not 1"),
        ({"references": -1}, "whole number"),
        ({"fit": forest}, "references can't be 0"),
        ({"name": "../up"}, "name must be up to 60 letters"),
    ],
)
def test_bad_input_names_its_cause(audit, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        audit(**{"model": LINEAR, "train": TRAIN, "test": TEST} | changes)
    assert not (tmp_path / "home").exists()
