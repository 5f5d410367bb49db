"""With default settings, an audit gives the right number, or else its gate can't pass."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from helpers import row_of, visits
from leakgrid import InputError
from leakgrid_workers.existing.fil import fil_of
from leakgrid_workers.families.black_box import reference
from leakgrid_workers.outputs.fitting import fitted

X, Y = make_classification(1000, 8, n_informative=5, flip_y=0.2, random_state=0)
TRAIN, TEST = (X[:600], Y[:600]), (X[600:], Y[600:])


def forest(x, y, **settings):
    return RandomForestClassifier(8, random_state=0, **settings).fit(x, y)


FOREST = forest(*TRAIN)


def why_it_fails(sweep, metric="leakage_auc"):
    """Against a limit that no number is over."""
    return " ".join(sweep.check(max={metric: 1}).query("not passed")["why"])


def test_references_train_unless_they_cannot_and_their_number_is_said_first(default_audit, capsys):
    row = row_of(sweep := default_audit(FOREST, TRAIN, TEST, progress=True))
    assert "training 16 reference models" in capsys.readouterr().err.splitlines()[0]
    assert (row["references"], why_it_fails(sweep)) == (16, "")
    assert row["leakage_auc_low"] > row["membership_auc"]
    assert row_of(default_audit(FOREST.predict_proba, TRAIN, TEST, fit=forest))["references"] == 16
    assert row_of(default_audit(FOREST, TRAIN, TEST, references=2))["leakage_auc"] > row["membership_auc"]


@pytest.mark.parametrize("members", [990, 10])
def test_any_split_is_attacked_with_sixteen_references(default_audit, members):
    train, test = (X[:members], Y[:members]), (X[members:], Y[members:])
    row = row_of(default_audit(forest(*train), train, test))
    assert (row["references"], row["leakage_auc"] > 0.6, row["mia_lira_auc"] > 0.6) == (16, True, True)


def test_the_loss_attack_alone_can_prove_a_leak_but_not_its_absence(default_audit, capsys):
    private = LogisticRegression(C=0.01).fit(*TRAIN).predict_proba
    sweep = default_audit(private, TRAIN, TEST, progress=True)
    said = " ".join(capsys.readouterr().err.split())
    assert ("could name more" in said, "can't tell whether there is a leak" in said, "No leak" in said) == (1, 1, 0)
    assert "never its absence" in why_it_fails(sweep)
    assert sweep.check(max={"membership_auc": 0.6})["passed"].all()
    default_audit(FOREST.predict_proba, TRAIN, TEST, progress=True)
    said = " ".join(capsys.readouterr().err.split())
    assert ("which rows it was trained on" in said, "so the truth may be higher" in said) == (True, True)


def test_copies_of_training_rows_are_left_out_and_counted(audit, capsys):
    padded = tuple(np.concatenate([test, train[:500]]) for train, test in zip(TRAIN, TEST, strict=True))
    clean, row = row_of(audit(FOREST, TRAIN, TEST)), row_of(audit(FOREST, TRAIN, padded, progress=True))
    assert "Test rows that copy a training row: 500 of 900" in " ".join(capsys.readouterr().err.split())
    assert [row[name] for name in ("leakage_auc", "test_accuracy")] == [clean["leakage_auc"], clean["test_accuracy"]]
    with pytest.raises(InputError, match=r"copy a training row: 600 of 600\. That leaves too few"):
        audit(FOREST, TRAIN, TRAIN)


@pytest.mark.parametrize(("columns", "is_sparse"), [(3, False), (3, True), (6, False), (6, True)])
def test_twins_that_a_few_categories_make_by_chance_are_kept(audit, columns, is_sparse):
    x = OneHotEncoder(sparse_output=is_sparse).fit_transform(np.digitize(X[:, :columns], [-1, 0, 1]))
    sweep = audit(forest(x[:600], Y[:600]), (x[:600], Y[:600]), (x[600:], Y[600:]))
    assert (len(sweep.examples()), "test_rows_left_out" in row_of(sweep)["flags"]) == (1000, False)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_rows_that_were_oversampled_before_the_split_are_copies_though_both_sides_have_them(audit, form):
    rng = np.random.default_rng(0)
    x, y = rng.integers([60, 40, 3, 3, 3], size=(1000, 5)).astype(float), (rng.random(1000) < 0.15).astype(int)
    chosen = rng.permutation(np.repeat(np.arange(1000), 1 + 5 * y))
    train, test = ((form(x[side]), y[side]) for side in (chosen[:1200], chosen[1200:]))
    kept, strangers = (
        (~audit(forest(*train), train, test).examples()["member"]).sum(),
        ~np.isin(chosen[1200:], chosen[:1200]),
    )
    assert kept == pytest.approx(strangers.sum(), abs=5)


def test_a_shops_id_and_a_towns_figures_make_no_person(audit):
    shop = np.random.default_rng(0).integers(200, size=1000)
    frame = pd.DataFrame(X[shop]).add_prefix("of_town").assign(shop_id=shop, own=Y ^ (X[:, 0] > 0))
    train, test = (frame[:600], Y[:600]), (frame[600:], Y[600:])
    row = row_of(audit(forest(*train), train, test))
    assert ("person_leakage_auc" in row, row["flags"] & {"near_copies", "rows_in_clusters"}) == (False, set())


def split_by_row(columns):
    table = visits(400).sample(frac=1, random_state=0)
    return [(rows[columns], rows["y"]) for rows in (table[:500], table[500:])]


def test_people_on_both_sides_are_left_out_whether_their_column_is_named_or_only_repeats(audit):
    train, test = split_by_row([*"abcd", "patient"])
    model, is_stranger = forest(train[0][list("abcd")], train[1]), ~test[0]["patient"].isin(train[0]["patient"])
    expected = row_of(audit(model, train, [each[is_stranger] for each in test], group="patient"))
    for name, options in (("patient", {"group": "patient"}), ("patient", {}), ("who", {})):
        sides = [(x.rename(columns={"patient": name}), y) for x, y in (train, test)]
        row = row_of(audit(model, *sides, **options))
        assert [row[each] - expected[each] for each in ("leakage_auc", "person_leakage_auc")] == [0, 0]
        assert row["flags"] - expected["flags"] == {"test_rows_left_out"}


def test_visits_with_no_id_are_noticed_as_near_copies(audit):
    train, test = split_by_row(list("abcd"))
    assert "near_copies" in why_it_fails(audit(forest(*train), train, test), "membership_auc")
    useless = np.arange(500), 500 + np.arange(len(test[1]))
    assert "near_copies" in why_it_fails(audit(forest(*train), train, test, group=useless), "membership_auc")
    by_person = [(rows[list("abcd")], rows["y"]) for rows in (visits(200, seed) for seed in (0, 1))]
    assert "rows_in_clusters" in why_it_fails(audit(forest(*by_person[0]), *by_person), "membership_auc")


def test_rounded_outputs_and_bare_labels_cannot_pass(audit):
    model = LogisticRegression().fit(*TRAIN)
    assert not why_it_fails(audit(model.predict_proba, TRAIN, TEST), "membership_auc")
    assert "coarse" in why_it_fails(audit(lambda x: model.predict_proba(x).round(2), TRAIN, TEST), "membership_auc")
    assert "labels_only" in why_it_fails(audit(lambda x: model.predict(x).astype(float), TRAIN, TEST), "membership_auc")


def test_random_outputs_are_averaged(audit):
    class Noisy(torch.nn.Module):
        def forward(self, x):
            logits = torch.tensor(FOREST.predict_proba(x.numpy()) + 0.05).log()
            return logits + 2 * torch.randn_like(logits)

    torch.manual_seed(0)
    steady, noisy = (row_of(audit(model, TRAIN, TEST))["membership_auc"] for model in (FOREST, Noisy()))
    assert noisy == pytest.approx(steady, abs=0.015)


def test_references_are_reused_only_if_training_gives_them_again(audit, monkeypatch, tmp_path):
    trained, train, file = [], reference.train, tmp_path / "depth.txt"
    monkeypatch.setattr(reference, "train", lambda work: trained.append(work.first) or train(work))

    def fit(x, y):
        return DecisionTreeClassifier(max_depth=int(file.read_text()), random_state=0).fit(x, y)

    model, counts = DecisionTreeClassifier(random_state=0).fit(*TRAIN), []
    for depth in ("1", "1", "50"):
        file.write_text(depth)
        row = row_of(audit(model, TRAIN, TEST, references=6, fit=fit))
        counts.append(len(trained))
    assert (counts, "references_unlike" in row["flags"]) == ([6, 6, 12], False)


def test_the_choice_among_attacks_costs_little_with_four_references(audit):
    x, y, costs = *(each[:568] for each in load_breast_cancer(return_X_y=True)), []
    for seed in range(8):
        train_x, test_x, train_y, test_y = train_test_split(x, y, test_size=0.5, random_state=seed)
        model = RandomForestClassifier(20, min_samples_leaf=5, random_state=0).fit(train_x, train_y)
        row = audit(model, (train_x, train_y), (test_x, test_y), references=4).results().iloc[0]
        costs.append(row.filter(regex=r"^mia_\w+_auc$").max() - row["leakage_auc"])
    assert np.mean(costs) < 0.01


def test_a_category_or_a_class_that_one_row_has_does_not_stop_the_references(default_audit):
    frame = pd.DataFrame(X).add_prefix("x").assign(town=["Lone", *["A", "B", "C"] * 333])
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    labels = np.r_[0, Y[1:] + 1]

    def gapless(x, y):  # as XGBoost insists
        assert set(y) == set(range(len(set(y))))
        return DecisionTreeClassifier(random_state=0).fit(x, y)

    for model, x, y, fit in (
        (make_pipeline(encoder, DecisionTreeClassifier(random_state=0)), frame, Y, None),
        (DecisionTreeClassifier(random_state=0), X, labels, gapless),
    ):
        train, test = (x[:600], y[:600]), (x[600:], y[600:])
        row = row_of(default_audit(model.fit(*train), train, test, references=6, fit=fit))
        assert row["leakage_auc_low"] > 0.6


def test_a_precomputed_kernel_gets_no_references(default_audit):
    train, test = ((x @ TRAIN[0][:100].T, y) for x, y in ((X[:100], Y[:100]), TEST))
    model = SVC(kernel="precomputed").fit(*train)
    with pytest.raises(InputError, match="precomputed"):
        default_audit(model, train, test, references=8)
    assert "never its absence" in why_it_fails(default_audit(model, train, test))


def test_accuracy_comes_from_the_models_own_threshold(audit):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(*TRAIN)
    row = row_of(audit(model, TRAIN, TEST, references=6))
    assert (row["train_accuracy"], row["test_accuracy"]) == pytest.approx((model.score(*TRAIN), model.score(*TEST)))
    assert "references_unlike" not in row["flags"]


def test_a_rate_has_no_interval_where_too_few_people_set_its_threshold(audit):
    def has_interval(people):
        group = np.arange(600) // 5, 1000 + np.arange(400) % people
        return pd.notna(row_of(audit(FOREST, TRAIN, TEST, group=group)).get("leakage_tpr_at_1pct_low"))

    assert [has_interval(people) for people in (12, 100)] == [False, True]


@pytest.mark.parametrize("alias", ["seed", "random_seed", "feature_fraction_seed"])
def test_a_sweeps_estimators_get_seeds_of_their_own_under_any_name(alias):
    recipe = LGBMClassifier(n_estimators=3, colsample_bytree=0.3, n_jobs=1, verbose=-1, **{alias: 7})
    first, again, other = (fitted(recipe, *TRAIN, seed).predict_proba(X) for seed in (1, 1, 2))
    assert ((first == again).all(), (first == other).all()) == (True, False)


@pytest.mark.parametrize(
    ("recipe", "is_fixed"),
    [
        (RandomForestClassifier(3, random_state=7), True),
        (RandomForestClassifier(3), False),
        (RandomForestClassifier(3, random_state=np.random.RandomState(7)), False),
        (LGBMClassifier(n_estimators=3, colsample_bytree=0.3, n_jobs=1, verbose=-1), True),
    ],
)
def test_references_keep_only_the_seeds_that_are_fixed(recipe, is_fixed):
    first, again, other = (fitted(recipe, *TRAIN, seed, keeps_seeds=True).predict_proba(X) for seed in (1, 1, 2))
    assert ((first == again).all(), (first == other).all()) == (True, is_fixed)


def test_fil_is_called_exact_only_within_one_per_cent_of_the_minimisers():
    x, y = make_classification(200, 10, n_redundant=0, class_sep=3, flip_y=0, random_state=0)
    settled = fil_of(LogisticRegression(C=1e4, solver="newton-cg", tol=1e-13).fit(x, y), x, y, 2).eta
    found = [fil_of(LogisticRegression(C=1e4, tol=tol).fit(x, y), x, y, 2) for tol in (1e-4, 1e-6, 1e-8, 1e-12)]
    assert (found[0].flag, found[-1].kind) == ("no_fil_not_minimiser", "exact")
    assert all(each.eta.max() == pytest.approx(settled.max(), rel=0.01) for each in found if each.kind)


@pytest.mark.parametrize("audits", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_an_honest_audit_of_a_private_model_passes(default_audit, audits):
    passed = []
    for seed in range(audits):
        x, y = make_classification(2000, 8, n_informative=5, flip_y=0.1, random_state=seed)
        train, test = (x[:1500], y[:1500]), (x[1500:], y[1500:])
        model = [LogisticRegression(), DecisionTreeClassifier(max_depth=2)][seed % 2].fit(*train)
        passed.append(default_audit(model, train, test).check(max={"leakage_auc": 0.6})["passed"].all())
    assert sum(passed) >= int(0.9 * audits)
