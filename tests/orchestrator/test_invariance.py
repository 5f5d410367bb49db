"""What should not matter to an audit, such as a unit or one stray label, does not lower what it finds."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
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
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.one_model import audit_one_model
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.scores import lira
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


def leakage_of(own, references, y, classes=()):
    """Audit the outputs of a model and of references that were trained on `assign_rows`' splits."""
    signals = Scored("", own, y, MEMBER, Names(None, classes or None), None, {}, Fil(None)).signals()
    each = [signals_of(outputs, y) for outputs in references]
    known = {name: np.stack([one[name] for one in each]) for name in each[0]}
    known["trained_on"] = assign_rows(N, np.arange(2 * N), len(each))
    return audit_one_model(signals, known, attacks_for(signals.members, len(each)), classes, {}).metrics


def ridge_outputs(y, references=8):
    splits = (MEMBER, *assign_rows(N, np.arange(2 * N), references))
    return [Ridge().fit(X[each], y[each]).predict(X) for each in splits]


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
    def leakage(unit):
        own, *others = (Outputs("losses", unit * (each - Y)[:, None] ** 2) for each in ridge_outputs(Y, 4))
        return leakage_of(own, others, np.zeros(2 * N, int))["mia_rmia_auc"]

    assert leakage(1e8) == pytest.approx(leakage(1), abs=1e-3)


def test_one_wild_test_label_does_not_hide_a_leak(audit):
    wild = np.r_[Y[:-1], 99]
    clean, found = of_ridge(audit, X, Y), of_ridge(audit, X, wild)
    assert row_of(found)["leakage_auc"] == pytest.approx(row_of(clean)["leakage_auc"], abs=0.03)
    assert row_of(found)["flags"] == row_of(clean)["flags"]
    own = found.report(with_rows=True).read_text()
    assert ("far from all the others: 1." in own, "so uneven a split" in own) == (True, False)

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


@pytest.mark.parametrize(
    "splits",
    [
        lambda: assign_rows(N, np.arange(2 * N), 16),
        lambda: assign_rows(N + 1, np.arange(2 * N), 16),
        lambda: assign_rows(3 * N // 2, np.arange(2 * N), 8),
        lambda: assign_rows(2 * N, np.arange(4 * N) // 2, 8),
        lambda: np.random.default_rng(0).random((16, 2 * N)) < 0.5,
    ],
    ids=["even", "nearly even", "75/25", "by person", "independent"],
)
def test_no_attack_finds_a_stand_ins_members_by_which_references_are_left(splits):
    """Each reference gives one value to all rows, so it has a quirk and knows nothing."""
    trained_on, rng = splits(), np.random.default_rng(1)
    trained_on, found = trained_on[:, one_model.can_be_attacked(trained_on)], []
    for _ in range(4):
        margin = rng.normal(size=(len(trained_on), 1)) + rng.normal(0, 0.01, trained_on.shape)
        known = {"margin": margin[None], "loss": np.logaddexp(0, -margin[None]), "trained_on": trained_on[None]}
        evidence = Evidence({}, None, None, known, [], has_pairs=False)
        found += [strength("auc", *each) for each in one_model._stand_ins(evidence, ["lira", "rmia", "learned"])]
    assert np.abs(np.array(found) - 0.5).mean(axis=0).max() < 0.035


def test_several_test_labels_are_wild_together_though_none_is_alone():
    y, member = np.random.default_rng(1).normal(size=4000), np.arange(4000) < 2000
    assert not wild_test_rows(np.r_[y[:-1], -9], member).any()
    assert np.flatnonzero(wild_test_rows(np.r_[y[:-10], [-9] * 10], member)).tolist() == list(range(3990, 4000))


def test_labels_that_are_rare_on_both_sides_are_not_wild():
    assert not wild_test_rows(1.0 * (np.arange(4000) % 60 == 0), np.arange(4000) < 2000).any()


def test_a_wild_test_label_does_not_hide_that_the_references_are_unlike(audit):
    y = np.r_[Y[:-1], 9999]
    model = Ridge().fit(X[:N, :5], y[:N], sample_weight=np.exp(y[:N]))
    assert "references_unlike" in row_of(audit(model, *sides(X[:, :5], y), references=8))["flags"]


def test_references_with_the_models_own_seed_find_more(audit):
    def fit(x, y, seed=0):
        return make_pipeline(RBFSampler(gamma=0.1, n_components=120, random_state=seed), Ridge(0.01)).fit(x, y)

    model, given = fit(X[:N, :20], Y[:N]), sides(X[:, :20], Y)
    others = row_of(audit(model, *given, references=8, fit=lambda x, y: fit(x, y, None)))
    assert row_of(audit(model, *given, references=8))["leakage_auc"] > others["leakage_auc_high"]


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


@pytest.mark.parametrize("move", [lambda z: z + 0.4, lambda z: z / 3, lambda z: 2 * z - 1, np.tanh])
@pytest.mark.parametrize("kind", ["logits", "values"])
def test_a_calibration_or_an_offset_that_the_references_lack_does_not_hide_a_leak(kind, move):
    y, classes = (Y, ()) if kind == "values" else ((Y > 0) * 1, ("no", "yes"))
    own, *others = ridge_outputs(Y if kind == "values" else 2.0 * y - 1)
    references = [Outputs.checked(kind, each) for each in others]
    plain, moved = (leakage_of(Outputs.checked(kind, each), references, y, classes) for each in (own, move(own)))
    assert moved["leakage_auc"] == pytest.approx(plain["leakage_auc"], abs=0.015)
    assert plain["leakage_auc"] > plain["membership_auc_high"]
    margin = Outputs.checked(kind, move(own)).predictions(y)["margin"]
    assert moved["membership_auc"] == pytest.approx(roc_auc_score(MEMBER, margin))


def test_a_model_that_is_like_its_references_keeps_its_own_outputs():
    own, *others = (Outputs.checked("values", each) for each in ridge_outputs(Y))
    margins = np.stack([each.predictions(Y)["margin"] for each in others])
    scores = lira(own.predictions(Y)["margin"], margins, assign_rows(N, np.arange(2 * N), 8), pooled=True)
    assert leakage_of(own, others, Y)["mia_lira_auc"] == pytest.approx(roc_auc_score(MEMBER, scores), abs=1e-9)


def test_outputs_keep_their_own_scale_if_that_surely_shows_more():
    """Most of its errors are tiny. Ranking the outputs would move each by more than that."""
    splits = (MEMBER, *assign_rows(N, np.arange(2 * N), 4))
    errors = np.random.default_rng(1).normal(size=(5, 2 * N)) * np.where(splits, 1e-4, 1e-3)
    errors[0, ::20] += 3
    own, *others = (Outputs.checked("values", Y + each) for each in errors)
    densities = norm.pdf(errors, scale=np.sqrt(np.square(errors[1:]).mean(where=~np.array(splits[1:]))))
    by_hand = roc_auc_score(MEMBER, densities[0] / densities[1:].mean(axis=0))
    assert leakage_of(own, others, Y)["mia_rmia_auc"] == pytest.approx(by_hand, abs=1e-3)


def test_putting_outputs_on_another_scale_finds_no_leak_in_a_model_of_other_rows():
    rng, y = np.random.default_rng(1), (Y > 0) * 1
    references, found = [Outputs.checked("logits", each) for each in ridge_outputs(2.0 * y - 1, 4)[1:]], []
    for _ in range(40):
        other = rng.permutation(MEMBER)
        own = (2 * Ridge().fit(X[other], 2.0 * y[other] - 1).predict(X) + 1).round(1)
        found.append(leakage_of(Outputs.checked("logits", own), references, y, ("no", "yes")))
    table = pd.DataFrame(found)
    assert table["leakage_auc"].mean() == pytest.approx(0.5, abs=0.01)
    assert (table["leakage_auc_low"] > 0.5).sum() <= 3


@pytest.mark.parametrize(
    "labels",
    [
        lambda y: y,
        lambda y: np.r_[y[:-1], 1e8],
        lambda y: np.r_[999, y[1:]],
        lambda y: np.column_stack([y, 1000 * SEVERAL[:, 8]]),
    ],
    ids=["plain", "a wild test label", "a wild training label", "another label in a large unit"],
)
def test_a_forest_that_regresses_gives_away_an_attribute(labels):
    x = pd.DataFrame(X[:, :8]).add_prefix("c").assign(s=(X[:, 20] > 0.5) * 1)
    y = labels(Y + x["s"].to_numpy())
    model = RandomForestRegressor(30, random_state=0).fit(x[:N], y[:N])
    scored, handed, _ = score_model(model, *sides(x, y), None, None)
    (guess,) = guesses(model, handed.x, handed.classes, scored, ["s"])
    assert guess.leaks


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1, 1.7e9)])
def test_a_shifted_column_is_noticed_in_any_unit(unit, offset):
    x = np.column_stack([X[:, :4], unit * (X[:, 4] + 2 * MEMBER) + offset])
    assert "column 4" in shift(x, np.zeros(2 * N), Sides(MEMBER))["test_rows_differ"]
