"""What should not matter to an audit, such as a unit or one stray label, does not lower what it finds."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import leakgrid
from helpers import row_of, run_in_process, settle_in_process
from leakgrid.runs import studies
from leakgrid_workers.audit import one_model
from leakgrid_workers.audit.attacks import attacks_for
from leakgrid_workers.audit.choice import strength
from leakgrid_workers.audit.one_model import audit_one_model
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.existing.attributes import guesses
from leakgrid_workers.existing.in_memory import score_model
from leakgrid_workers.existing.likeness import shift
from leakgrid_workers.existing.references import assign_rows, signals_of, splits_of, wild_test_rows
from leakgrid_workers.existing.scored import Fil, Scored
from leakgrid_workers.outputs.values import Outputs

N = 400
RNG = np.random.default_rng(0)
X, MEMBER = RNG.normal(size=(2 * N, 120)), np.arange(2 * N) < N
SEVERAL = X[:, :9] + RNG.normal(size=(2 * N, 9))
Y = SEVERAL[:, 0]


def sides(x, y):
    return (x[:N], y[:N]), (x[N:], y[N:])


def of_ridge(audit, x, y, **more):
    return audit(Ridge().fit(x[:N], y[:N]), *sides(x, y), **{"references": 8} | more)


def test_a_regressors_leakage_does_not_depend_on_the_unit_of_its_labels(audit, tmp_path):
    def leakage(unit):
        x, y = X[:, :8], unit * Y
        audited = audit(KNeighborsRegressor().fit(x[:N], y[:N]), *sides(x, y), references=4)
        spec = {"name": "s", "data": {"x": x, "y": y}, "model": "least_squares", "grid": {"n": 30}, "repeats": 4}
        swept = run_in_process(spec | {"audit": {"references": 2}}, tmp_path / "swept")
        found = [each.results().filter(regex="^(leakage|mia_.*)_auc$").iloc[0] for each in (audited, swept)]
        return pd.concat(found, keys=["audit", "sweep"])

    in_dollars = leakage(1e4)
    assert {("audit", "mia_mast_auc"), ("sweep", "mia_rmia_adversarial_auc")} <= set(in_dollars.index)
    pd.testing.assert_series_equal(leakage(1e-2), in_dollars, atol=1e-3)


def test_nor_does_the_label_with_the_largest_unit_decide_among_several(audit, tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "run_plan", settle_in_process)

    def leakage(unit):
        x, y = X[:, :30], SEVERAL * np.r_[unit, [1] * 8]
        model = Ridge().fit(x[:N], y[:N])
        forecast = leakgrid.forecast(model, *sides(x, y), references=4, home=tmp_path / "other", progress=False)
        return row_of(of_ridge(audit, x, y, references=4))["leakage_auc"], forecast.at(N).leakage_auc

    assert leakage(1000) == pytest.approx(alike := leakage(1), abs=0.005)
    assert min(alike) > 0.75


def test_nor_does_the_unit_of_saved_squared_errors():
    splits = assign_rows(N, np.arange(2 * N), 4)
    errors = [(Ridge().fit(X[each], Y[each]).predict(X) - Y) ** 2 for each in (MEMBER, *splits)]

    def leakage(unit):
        own, *others = (Outputs("losses", unit * each[:, None]) for each in errors)
        signals = Scored("", own, y := np.zeros(2 * N, int), MEMBER, Names(None, None), None, {}, Fil(None)).signals()
        each = [signals_of(outputs, y) for outputs in others]
        known = {name: np.stack([one[name] for one in each]) for name in each[0]} | {"trained_on": splits}
        return audit_one_model(signals, known, attacks_for(signals.members, 4), [], {}).metrics["mia_rmia_auc"]

    assert leakage(1e8) == pytest.approx(leakage(1), abs=1e-3)


def test_one_wild_test_label_does_not_hide_a_leak(audit):
    wild = np.r_[Y[:-1], 99]
    clean, found = of_ridge(audit, X, Y), of_ridge(audit, X, wild)
    assert row_of(found)["leakage_auc"] == pytest.approx(row_of(clean)["leakage_auc"], abs=0.03)
    assert row_of(found)["flags"] == row_of(clean)["flags"]
    found.report()
    assert "far from all the others: 1." in (found.folder / "notes.txt").read_text()
    assert "uneven" not in (found.folder / "notes.txt").read_text()

    splits = assign_rows(N, np.arange(2 * N), 8)
    for y, is_flagged in ((Y, False), (wild, True)):
        own = [(Ridge().fit(X[each], y[each]), each) for each in splits]
        assert ("references_unlike" in row_of(of_ridge(audit, X, y, references=own))["flags"]) == is_flagged


def test_the_learned_attack_is_as_strong_on_a_stand_in_as_on_the_model(audit, monkeypatch):
    """Or it would be passed over. An SVC's scores differ from model to model in a way that shows that."""
    choose, seen = one_model.choose_on_stand_ins, []
    monkeypatch.setattr(
        one_model, "choose_on_stand_ins", lambda batches, kinds: choose(seen.extend(batches) or seen, kinds)
    )
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    row = row_of(audit(make_pipeline(StandardScaler(), SVC()).fit(x, y), (x, y), (x_test, y_test), references=16))
    on_stand_ins = np.mean([strength("auc", *each) for each in seen], axis=0).max()
    assert row["mia_learned_auc"] > row["mia_rmia_auc"] + 0.02
    assert on_stand_ins == pytest.approx(row["mia_learned_auc"], abs=0.02)


def test_only_a_few_test_rows_are_wild_and_their_people_are_left_out_with_them():
    assert not wild_test_rows(Y, MEMBER).any()
    assert not wild_test_rows(Y + 99 * ~MEMBER, MEMBER).any()
    is_wild = wild_test_rows(np.r_[20, Y[1:-1], 99], MEMBER)
    assert np.flatnonzero(is_wild).tolist() == [2 * N - 1]
    splits = splits_of(MEMBER, np.arange(2 * N) // 2, 8, is_wild)
    assert (np.flatnonzero(~splits.any(axis=0)).tolist(), set(splits.sum(axis=1))) == ([2 * N - 2, 2 * N - 1], {N})


@pytest.mark.parametrize(("temperature", "is_flagged"), [(1, False), (0.5, True), (2, True)])
def test_a_temperature_that_the_references_lack_is_flagged(audit, temperature, is_flagged):
    x, y = load_digits(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(y))[: 2 * N]
    train, test = sides(x[chosen] / 16, y[chosen])

    def fit(x, y):
        return LogisticRegression(max_iter=300).fit(x, y)

    model = fit(*train)
    found = audit(
        lambda rows: softmax(model.decision_function(rows) / temperature, 1), train, test, fit=fit, references=8
    )
    assert ("references_unlike" in row_of(found)["flags"]) == is_flagged


@pytest.mark.parametrize("last", [0, 99])
def test_a_forest_that_regresses_gives_away_an_attribute_whatever_one_test_label_is(last):
    x = pd.DataFrame(X[:, :8]).add_prefix("c").assign(s=(X[:, 20] > 0.5) * 1)
    y = np.r_[(Y + x["s"])[:-1], last]
    model = RandomForestRegressor(30, random_state=0).fit(x[:N], y[:N])
    scored, handed, _ = score_model(model, *sides(x, y), None, None)
    (guess,) = guesses(model, handed.x, handed.classes, scored, ["s"])
    assert guess.leaks


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1, 1.7e9)])
def test_a_shifted_column_is_noticed_in_any_unit(unit, offset):
    x = np.column_stack([X[:, :4], unit * (X[:, 4] + 2 * MEMBER) + offset])
    assert "column 4" in shift(x, np.zeros(2 * N), Sides(MEMBER))["test_rows_differ"]
