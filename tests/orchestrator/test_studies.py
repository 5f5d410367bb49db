"""`leakgrid.improve`, `leakgrid.forecast`, and a spec's search under a limit on leakage."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import leakgrid
from helpers import answer_of, row_of, run_in_process, settle_in_process
from leakgrid import InputError
from leakgrid.findings.forecast import Curve
from leakgrid.plans.plan import make_plan
from leakgrid.plans.winner import winner_plan
from leakgrid.runs import studies
from leakgrid.store.home import Home
from leakgrid_workers.existing.spaces import candidates
from leakgrid_workers.families.black_box import reference

X, Y = make_classification(2000, 6, n_informative=3, flip_y=0.3, class_sep=1.5, random_state=0)
FRAME = pd.DataFrame(X).add_prefix("x").assign(site=list("ns") * 1000)
TRAIN, TEST = (FRAME[:1000], Y[:1000]), (FRAME[1000:], Y[1000:])
LEAVES = {"max_leaf_nodes": [2, 6, 100], "min_impurity_decrease": [0.0, 1.0]}


def numbers(rows):
    return rows.drop(columns="site")


TREE = make_pipeline(FunctionTransformer(numbers), DecisionTreeClassifier(random_state=0)).fit(*TRAIN)


@pytest.fixture
def call(default_audit, monkeypatch):
    monkeypatch.setattr(studies, "run_plan", settle_in_process)
    return lambda function: functools.partial(function, **default_audit.keywords)


def test_a_remedy_is_the_most_accurate_that_stays_under_and_the_test_rows_never_choose_it(call, monkeypatch):
    seen, train = [], reference.train
    monkeypatch.setattr(reference, "train", lambda work: seen.append(work.rows[0].ids) or train(work))
    found = call(leakgrid.improve)(TREE, TRAIN, TEST, 0.62, LEAVES, by="site", references=4, name="tree")
    assert found.params == {
        f"decisiontreeclassifier__{name}": value for name, value in zip(LEAVES, (6, 0.0), strict=True)
    }
    assert (max(ids.max() for ids in seen[:-4]), min(ids.max() for ids in seen[-4:])) == (999, 1999)

    by_hand = DecisionTreeClassifier(max_leaf_nodes=6, random_state=0).fit(X[:1000], Y[:1000])
    assert (found.model.predict(TEST[0]) == by_hand.predict(X[1000:])).all()
    assert (TREE[-1].max_leaf_nodes, row_of(found.audit)["test_accuracy"]) == (
        None,
        pytest.approx(found.model.score(*TEST)),
    )
    assert leakgrid.load("tree", home=found.sweep._home.path).check(max={"leakage_auc": 0.62})["passed"].all()
    assert set(found.audit.subgroups()["by"]) == {"label", "site"}

    frontier = found.frontier()
    stumps = frontier[frontier["decisiontreeclassifier__min_impurity_decrease"] == 1]
    assert (len(frontier), frontier["chosen"][0], stumps["is_useful"].any()) == (7, True, False)
    assert "With max_leaf_nodes=6, min_impurity_decrease=0.0, the model stays under" in found.report().read_text()
    assert "<img" in found._repr_html_()

    before = len(seen)
    again = call(leakgrid.improve)(TREE, TRAIN, TEST, 0.62, LEAVES, by="site", references=4, name="tree")
    assert (again.params, again.audit.id, len(seen)) == (found.params, found.audit.id, before)


def test_a_useless_model_is_no_remedy_and_then_the_gate_fails(call, capsys):
    space = {"max_leaf_nodes": [100], "min_impurity_decrease": [0.0, 1.0]}
    call(leakgrid.audit)(TREE, TRAIN, TEST, references=2, name="tree")
    found = call(leakgrid.improve)(TREE, TRAIN, TEST, 0.52, space, name="tree")
    assert (found.found, found.params, found.model, found.audit) == (False, None, None, None)
    assert found.nearest.get("decisiontreeclassifier__min_impurity_decrease", 0) == 0
    assert "No settings that were tried keep the leakage AUC under 0.52" in " ".join(capsys.readouterr().err.split())
    assert not leakgrid.load("tree", home=found.sweep._home.path).check(max={"leakage_auc": 1})["passed"].any()


def test_a_model_that_fails_its_last_audit_is_not_handed_out(call):
    def fit(x, y, leaves):
        is_the_last = len(x) == 1000
        return make_pipeline(TREE[0], DecisionTreeClassifier(max_leaf_nodes=None if is_the_last else leaves)).fit(x, y)

    found = call(leakgrid.improve)(TREE.predict_proba, TRAIN, TEST, space={"leaves": [4]}, fit=fit, references=4)
    assert (found.model, found.nearest, row_of(found.audit)["leakage_auc"] > 0.6) == (None, {"leaves": 4}, True)
    assert answer_of(found.sweep).brief.answer[0].startswith("No remedy is confirmed.")


def test_a_regressor_of_people_is_improved_by_its_error(call):
    y, person = X[:, 0] + np.random.default_rng(0).normal(size=2000), np.arange(2000) // 2
    model, sides = DecisionTreeRegressor().fit(X[:1000], y[:1000]), ((X[:1000], y[:1000]), (X[1000:], y[1000:]))
    found = call(leakgrid.improve)(
        model, *sides, 0.7, {"max_leaf_nodes": [2, 4, 300]}, group=np.split(person, 2), references=4
    )
    assert (found.params, "person_leakage_auc" in row_of(found.audit)) == ({"max_leaf_nodes": 4}, True)
    assert "a mean squared error of" in found.report().read_text()


def test_a_fit_whose_defaults_are_not_the_models_is_never_taken_for_it(call):
    def fit(x, y, max_depth=2):
        return make_pipeline(TREE[0], DecisionTreeClassifier(max_depth=max_depth)).fit(x, y)

    with pytest.raises(InputError, match="fit doesn't train a model like yours"):
        call(leakgrid.forecast)(TREE, TRAIN, TEST, fit=fit)
    search = functools.partial(call(leakgrid.improve), max_leakage=0.501, space={"max_depth": [9]}, fit=fit)
    assert [len(search(model, TRAIN, TEST).frontier()) for model in (TREE, fit(*TRAIN))] == [1, 2]


def test_the_best_of_useless_settings_is_no_remedy(call):
    y = X[:, 0] + np.random.default_rng(0).normal(size=2000)

    def fit(x, y, alpha):
        return Ridge(alpha).fit(x, y)

    sides = (X[:1000], y[:1000]), (X[1000:], y[1000:])
    found = call(leakgrid.improve)(fit(*sides[0], 1), *sides, space={"alpha": [1e7, 1e8]}, fit=fit)
    assert (found.found, found.nearest) == (False, None)


def test_a_search_changes_no_step_of_the_model_and_keeps_its_answer_after_a_later_audit(call):
    before, space = TREE.predict_proba(FRAME), {"decisiontreeclassifier": [TREE[-1]], "max_leaf_nodes": [4]}
    found = call(leakgrid.improve)(TREE, TRAIN, TEST, 0.62, space, references=4, name="tree")
    assert (found.model[-1].max_leaf_nodes, TREE[-1].max_leaf_nodes) == (4, None)
    assert (TREE.predict_proba(FRAME) == before).all()
    call(leakgrid.audit)(TREE, TRAIN, TEST, references=0, name="tree")
    assert "the model stays under the limit" in answer_of(found.sweep).brief.answer[0]


def test_copies_of_a_training_row_stay_together_in_audits_and_forecasts(call):
    ids = np.repeat(np.arange(200), 3)
    sides = (X[ids], Y[ids]), (X[600:1200], Y[600:1200])
    model = DecisionTreeClassifier(random_state=0).fit(*sides[0])
    own, grouped = (
        row_of(call(leakgrid.audit)(model, *sides, references=8, group=group))["leakage_auc"]
        for group in (None, (ids, np.arange(600, 1200)))
    )
    assert own == grouped > 0.65
    assert call(leakgrid.forecast)(model, *sides, references=4).rows_for(0.6) is None


def test_the_common_estimators_have_settings_that_they_take():
    from audit_defaults import estimators
    from catboost import CatBoostRegressor
    from sklearn import ensemble, linear_model, svm
    from xgboost import XGBClassifier

    from leakgrid_workers.outputs.fitting import cloned

    known = [each for name, each in estimators().items() if name != "naive Bayes"]
    known += [
        XGBClassifier(),
        ensemble.GradientBoostingRegressor(),
        linear_model.Ridge(),
        linear_model.Lasso(),
        svm.LinearSVC(),
    ]
    known += [make_pipeline(TREE[0], CatBoostRegressor(n_estimators=5, verbose=0, allow_writing_files=False))]
    for model in known:
        tried = candidates(model, None, False, 100)
        assert len(tried) >= 3
        cloned(model).set_params(**tried[0]).fit(FRAME[:60] if model is known[-1] else X[:60], Y[:60])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": make_pipeline(TREE[0], GaussianNB()).fit(*TRAIN)}, "doesn't know which settings"),
        ({"space": {"max_leaves": [2]}}, "no setting 'max_leaves'. Its last step has"),
        ({"space": {"max_depth": 2}}, "must have a list of values"),
        ({"space": {"max_depth": range(1, 99)}}, "98 combinations, and the limit is 64"),
        ({"space": {"max_depth": [2]}, "fit": lambda x, y: TREE}, r"fit\(X, y, \*\*params\)"),
        ({"max_leakage": 0.4}, "over 0.5"),
        ({"model": TREE.predict}, "gives only classes"),
        ({"references": 0}, "trains models of its own"),
        ({"train": (FRAME[:30], Y[:30])}, "needs two sets of 25 rows"),
    ],
)
def test_a_bad_search_names_its_cause(call, options, message):
    with pytest.raises(InputError, match=message):
        call(leakgrid.improve)(**{"model": TREE, "train": TRAIN, "test": TEST} | options)


def curve_of(law, sizes=(250, 500, 1000, 2000)):
    return Curve.through([{"n": n, "leakage_auc": law(n)} for n in sizes])


def test_a_power_law_is_followed_and_a_curve_that_bends_late_is_covered():
    law = lambda n: ndtr(8 * n**-0.35)  # noqa: E731
    curve = curve_of(law)
    assert [curve.at(n).leakage_auc for n in (700, 20_000)] == pytest.approx([law(700), law(20_000)])
    # The gate goes by the upper end. An audit's standard error is that of Hanley and McNeil.
    spread = lambda a, n: np.sqrt(a * (1 - a) + (n - 1) * (a / (2 - a) + 2 * a**2 / (1 + a) - 2 * a**2)) / n  # noqa: E731
    exact = next(n for n in range(2000, 50_000, 10) if law(n) + 1.96 * spread(law(n), n) <= 0.6)
    assert (exact <= curve.rows_for(0.6, 3000) < 1.1 * exact, curve.rows_for(0.6, 2000)) == (True, None)

    boosted = {250: 0.731, 500: 0.735, 1000: 0.726, 2000: 0.699, 8000: 0.630, 16_000: 0.597}  # LightGBM on Adult
    assert all(
        curve_of(boosted.get).at(n).low < boosted[n] < curve_of(boosted.get).at(n).leakage_auc for n in (8000, 16_000)
    )
    nothing = curve_of({250: 0.48, 500: 0.5, 1000: 0.505, 2000: 0.499}.get)
    assert (nothing.at(8000).low < 0.5 < nothing.at(8000).high < 0.54, nothing.rows_for(0.6, 2000)) == (True, 250)


def test_a_forecast_measures_what_an_audit_does_and_more_rows_do_not_mend_a_forest(call):
    train, test = (X[:400], Y[:400]), (X[400:800], Y[400:800])
    model = RandomForestClassifier(5, random_state=0).fit(*train)
    found = call(leakgrid.forecast)(model, train, test, references=6)
    assert (found.sweep.results()["n"].tolist(), found.rows_for(0.6)) == ([50, 100, 200, 400], None)
    assert (
        found.at(400).low
        < row_of(call(leakgrid.audit)(model, train, test, references=6))["leakage_auc"]
        < found.at(400).high
    )
    assert found.at(1600).high - found.at(1600).low > 0.05
    assert "Even 10 times the training rows are not expected to be enough" in found.report().read_text()
    with pytest.raises(InputError, match="passes no gate"):
        found.sweep.check(max={"leakage_auc": 1})
    assert (found.sweep.folder / "figures" / "forecast.png").exists()
    with pytest.raises(InputError, match="from 50, the least size measured"):
        found.at(10)


def test_a_spec_can_ask_for_the_most_accurate_cell_under_a_limit(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv(tmp_path / "rows.csv", index=False)
    spec = {
        "name": "limit",
        "data": {"kind": "file", "path": str(tmp_path / "rows.csv"), "label": "y"},
        "model": {"kind": "sklearn", "estimator": "sklearn.tree.DecisionTreeClassifier"},
        "grid": {"n": 300, "model.params.max_leaf_nodes": [2, 4, 100]},
        "repeats": 4,
        "audit": {"references": 2},
        "search": {"max_leakage_auc": 0.62},
    }
    with pytest.raises(InputError, match="max_leakage_auc: needs the strong attacks"):
        make_plan(spec | {"audit": {}}, home := Home.locate(tmp_path / "home"))
    plan = make_plan(spec, home)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(plan), "picks_its_cells", False)
        search = run_in_process(spec, home.path)
    trials = search._stored().frontier()
    assert trials[["model.params.max_leaf_nodes", "is_under_limit"]].values.tolist() == [
        [4, True],
        [2, True],
        [100, False],
    ]
    settle_in_process(winner_plan(plan, trials.index[0]), home)
    page = search.report().read_text()
    assert ("It meets the limit of 0.62" in page, "leakgrid search spec.yaml" in page) == (True, True)


@pytest.mark.slow
def test_mlflow_has_a_remedys_final_answer(project):
    found = leakgrid.improve(
        TREE, TRAIN, TEST, 0.62, {"max_leaf_nodes": [4]}, name="tree", home=project.folder / ".leakgrid"
    )
    (search,), (audit,) = project.runs("tree search", "sweep"), project.runs("tree", "sweep")
    assert "the model stays under the limit" in search.data.tags["mlflow.note.content"]
    assert audit.data.metrics["leakage_auc"] == row_of(found.audit)["leakage_auc"]
    assert len(project.runs("tree search", "cell")) == 2
    for command in (["list"], ["results", "tree search"], ["report", "tree search"], ["delete", "tree search", "-y"]):
        project.call(*command)
