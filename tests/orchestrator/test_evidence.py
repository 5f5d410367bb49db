"""The evidence for a sign-off: attribute inference, rows inside the model, labels alone, and the table of threats."""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from bs4 import BeautifulSoup
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import BallTree, KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from helpers import answer_of, row_of
from leakgrid import InputError
from leakgrid.findings.judge import judge
from leakgrid.words.threats import threat_rows
from leakgrid_workers.existing.attributes import guesses
from leakgrid_workers.existing.contents import contents_of
from leakgrid_workers.existing.in_memory import score_model
from made_up import around, made_up_cell, made_up_results


def people(count, seed):
    """The label all but gives `sex` away, so it can be guessed well of anyone."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("abcd")).assign(sex=rng.integers(2, size=count))
    return x, ((x["sex"] == 1) ^ (rng.random(count) < 0.15)).to_numpy(int)


TRAIN, TEST = people(500, 0), people(500, 1)
FOREST = RandomForestClassifier(10, random_state=0).fit(*TRAIN)


def guessed(model, train, test, attribute="sex"):
    scored, handed, _ = score_model(model, train, test, None, None)
    return guesses(model, handed.x, handed.classes, scored, [attribute])[0]


def threats_in(sweep):
    page = BeautifulSoup(sweep.report(sweep._home.path / "page.html").read_text(), "html.parser")
    rows = {row.th.text: [cell.text for cell in row("td")] for row in page.select(".threats tbody tr")}
    return rows, page.select_one("#evidence").get_text(" "), page.body.get_text(" ")


def test_an_attribute_that_anyone_could_guess_is_no_leak_and_a_memorised_one_is():
    found = [guessed(FOREST, people(300, 2 * seed + 2), people(300, 2 * seed + 3)) for seed in range(12)]
    assert min(each.on_train for each in found) > 0.7
    assert sum(each.leaks for each in found) <= 1  # each has a chance of 2.5%
    assert np.mean([each.on_train - each.on_test for each in found]) == pytest.approx(0, abs=0.025)

    own, prior = guessed(FOREST, TRAIN, TEST), np.bincount(np.r_[TRAIN[0]["sex"], TEST[0]["sex"]])
    x, y = TRAIN
    by_hand = np.argmax(
        [prior[each] * (FOREST.predict_proba(x.assign(sex=each))[range(500), y] + 1e-9) for each in (0, 1)], 0
    )
    assert (own.leaks, own.on_train) == (True, pytest.approx((by_hand == x["sex"]).mean()))


@pytest.mark.parametrize("form", ["array", "polars", "one-hot"])
def test_an_attribute_is_found_in_any_form_of_table(form):
    change, name, back = {
        "array": (np.array, 4, lambda x: pd.DataFrame(x, columns=TRAIN[0].columns)),
        "polars": (pl.from_pandas, "sex", lambda x: x.to_pandas()),
        "one-hot": (
            lambda x: pd.get_dummies(x, columns=["sex"]),
            "sex",
            lambda x: x[list("abcd")].assign(sex=x["sex_1"] & ~x["sex_0"]),
        ),
    }[form]
    found = guessed(lambda x: FOREST.predict_proba(back(x)), *((change(x), y) for x, y in (TRAIN, TEST)), name)
    assert (found.on_train, found.on_test) == ((own := guessed(FOREST, TRAIN, TEST)).on_train, own.on_test)


def test_a_quantity_is_guessed_by_its_tenth_of_a_regressor():
    sides = [(x, x["a"] + np.random.default_rng(seed).normal(size=500)) for seed, (x, _) in enumerate((TRAIN, TEST))]
    found = guessed(DecisionTreeRegressor(random_state=0).fit(*sides[0]), *sides, "a")
    assert (found.on_test, found.leaks) == (pytest.approx(0.13, abs=0.05), True)


class Keeps:
    def fit(self, x, y):
        self.notes = {"all": [x[::2]]}
        return self


@pytest.mark.parametrize(
    ("model", "form", "rows"),
    [
        (KNeighborsClassifier(), np.array, 500),
        (make_pipeline(StandardScaler(), SVC()), pd.DataFrame, "support"),
        (SVC(), sparse.csr_matrix, "support"),
        (BaggingClassifier(KNeighborsClassifier(), 2, max_features=2, random_state=0), np.array, 500),
        (Keeps(), pd.DataFrame, 250),
        (LogisticRegression(), np.array, 0),
        (make_pipeline(StandardScaler(), LogisticRegression()), pd.DataFrame, 0),
        (RandomForestClassifier(3), np.array, 0),
    ],
)
def test_a_model_is_said_to_hold_rows_only_if_it_does(model, form, rows):
    model.fit(x := form(TRAIN[0].to_numpy()), TRAIN[1])
    last = model[-1] if hasattr(model, "steps") else model
    assert contents_of(model, x, None).rows == (len(last.support_) if rows == "support" else rows)


def holding(part):
    return SimpleNamespace(part=part)


@pytest.mark.parametrize(
    ("made", "rows", "is_unread"),
    [
        (lambda x, y: functools.partial(KNeighborsClassifier.predict, KNeighborsClassifier().fit(x, y)), 500, None),
        (lambda x, y: holding(BallTree(x)), 500, None),
        (lambda x, y: holding(x.assign(y=y)), 500, None),
        (lambda x, y: holding(lambda: x), 500, None),
        (lambda x, y: holding((x - x.mean()) / x.std()), 0, True),
        (lambda x, y: holding(ctypes.c_void_p()), 0, True),
        (lambda x, y: LGBMClassifier(n_estimators=2, verbose=-1).fit(x, y), 0, True),
        (lambda x, y: make_pipeline(StandardScaler(), RandomForestClassifier(2)).fit(x, y), 0, False),
        (lambda x, y: HistGradientBoostingClassifier(max_iter=2).fit(x, y), 0, False),
        (lambda x, y: torch.nn.Sequential(torch.nn.Linear(5, 9), torch.nn.BatchNorm1d(9)), 0, False),
    ],
)
def test_rows_are_found_in_wrappers_and_what_cannot_be_searched_is_named(made, rows, is_unread):
    found = contents_of(made(*TRAIN), TRAIN[0], None)
    assert (found.rows, None if rows else bool(found.unread)) == (rows, is_unread)


def test_a_threat_that_could_be_missed_counts_as_not_tested(audit):
    model = LGBMClassifier(n_estimators=2, verbose=-1).fit(*TRAIN)
    threats = threats_in(audit(model, TRAIN, people(20, 1), references=0, attributes="sex"))[0]
    assert (threats["Exfiltration"][0], threats["Attribute inference"][0]) == ("not tested", "not tested")


@pytest.mark.parametrize(("reach", "outcome"), [(0.05, "not found by these tests"), (0.13, "not tested")])
def test_membership_is_not_tested_if_there_are_too_few_rows_to_tell(reach, outcome):
    cell = made_up_cell(100, 0.52, reach, **around("mia_label_only_auc", 0.52, reach))
    for row in threat_rows(judge(made_up_results([cell], "audit")), cell)[:2]:
        assert (row["outcome"], "More rows are needed" in row["reason"]) == (outcome, reach > 0.1)


def test_a_module_that_keeps_its_rows_in_a_buffer_is_found_out_from_a_dataset(audit):
    sides = [torch.utils.data.TensorDataset(torch.tensor(x.to_numpy("f")), torch.tensor(y)) for x, y in (TRAIN, TEST)]
    model = torch.nn.Sequential(torch.nn.Linear(5, 50), torch.nn.Linear(50, 2))
    torch.nn.init.zeros_(model[1].weight)
    assert "holds_rows" not in row_of(audit(model, *sides))["flags"]
    model.register_buffer("memory", sides[0].tensors[0][:40])
    assert "memory has 40 of them" in " ".join(answer_of(audit(model, *sides)).brief.cautions)


def test_the_share_of_rows_in_small_leaves_is_counted():
    tree = DecisionTreeClassifier(random_state=0).fit(*TRAIN)
    sizes = np.bincount(leaves := tree.apply(TRAIN[0]))[leaves]
    assert contents_of(tree, TRAIN[0], None).in_small_leaves == pytest.approx((sizes < 5).mean())


def test_a_model_that_gives_only_labels_is_audited_and_gated_as_such(audit):
    names, right = (
        np.array(["no", "yes"]),
        np.r_[FOREST.predict(TRAIN[0]) == TRAIN[1], FOREST.predict(TEST[0]) == TEST[1]],
    )
    words = [(x, names[y]) for x, y in (TRAIN, TEST)]

    def fit(x, y):
        return RandomForestClassifier(10).fit(x, y).predict

    full = row_of(audit(FOREST, TRAIN, TEST, references=8))
    row = row_of(sweep := audit(lambda x: names[FOREST.predict(x)], *words, references=8, fit=fit))
    assert row["membership_auc"] == full["mia_gap_auc"] == pytest.approx(roc_auc_score(np.arange(1000) < 500, right))
    assert row["mia_label_only_auc"] == pytest.approx(full["mia_label_only_auc"], abs=0.02)
    assert "labels_only" in sweep.check(max={"leakage_auc": 1})["why"][0]
    assert sweep.check(max={"mia_label_only_auc": 1})["passed"].all()
    for model in (FOREST.predict, OutputCodeClassifier(LogisticRegression(), random_state=0, code_size=3).fit(*TRAIN)):
        assert "labels_only" in row_of(audit(model, TRAIN, TEST))["flags"]


def test_the_report_has_each_threat_with_its_outcome_and_the_limit(audit):
    leaky = audit(FOREST, TRAIN, TEST, references=4, attributes=["sex"], max_leakage=0.55)
    threats, evidence, page = threats_in(leaky)
    assert [outcome for outcome, _ in threats.values()] == ["found"] * 4 + ["not tested"] * 3
    assert "It is clearly over the limit of 0.55" in evidence
    assert pd.Timestamp.now("UTC").strftime("%Y-") in evidence
    assert ("max_leakage=0.55)" in page, ".rows_for(0.55)" in page, "anonym" in page.lower()) == (True, True, False)

    sound = audit(LogisticRegression(C=0.01).fit(*TRAIN), TRAIN, TEST, references=4, attributes="sex", max_leakage=0.6)
    threats, evidence, page = threats_in(sound)
    assert [outcome for outcome, _ in threats.values()][:4] == ["not found by these tests"] * 4
    assert ("It meets the limit of 0.6" in evidence, "leakgrid.improve" in page) == (True, False)

    weak = audit(lambda x: np.full(len(x), 0.4) + x["sex"] / 5 + x["a"] / 100, TRAIN, TEST)
    assert {name: outcome for name, (outcome, _) in threats_in(weak)[0].items() if outcome != "not tested"} == {}
    prints = [each._stored().cells[0].audit.inspection for each in (leaky, sound, audit(FOREST, TEST, TRAIN))]
    assert [len({getattr(each, f"{name}_fingerprint") for each in prints}) for name in ("outputs", "rows")] == [3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": ["gender"]}, "the model takes no column 'gender'"),
        ({"max_leakage": 60}, "must be over 0.5 and at most 1"),
        ({"max_leakage": 0.5}, "must be over 0.5"),
    ],
)
def test_a_bad_question_names_its_cause(audit, options, message):
    with pytest.raises(InputError, match=message):
        audit(FOREST, TRAIN, TEST, **options)
