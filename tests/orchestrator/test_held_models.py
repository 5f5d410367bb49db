"""`leakgrid.audit` on boosters, on tables of every kind, and on several labels. Each AUC is scikit-learn's."""

import os
import pickle
import re
import sys

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from helpers import row_of
from leakgrid import InputError
from leakgrid_workers.outputs.calls import raw_outputs
from leakgrid_workers.outputs.fitting import fitted, on_threads
from leakgrid_workers.user_code.pickles import with_its_code

X, Y = make_classification(400, 8, n_informative=5, n_classes=3, flip_y=0.2, random_state=0)
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=pd.Categorical(list("abcd") * 100))
NUMBERS, ROWS = np.round(10 * X[:, 0] + 10 * Y), np.arange(400)


def sides(x, y=Y):
    return (x[:200], y[:200]), (x[200:], y[200:])


def auc_of(fits):
    return pytest.approx(roc_auc_score(ROWS < 200, fits), abs=2e-4)


def pasted(message, **names):
    exec(message[message.index("def fit") :], names)
    return names["fit"]


@pytest.mark.parametrize("task", ["binary", "classes", "numbers"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_native_booster_is_read_by_its_objective_and_its_message_has_a_fit_that_works(audit, library, task):
    import xgboost

    y = {"binary": Y % 2, "classes": Y, "numbers": NUMBERS}[task]
    (train, _), more = sides(FRAME, y), {"num_class": 3} if task == "classes" else {}
    if library == "xgboost":
        params = {"objective": {"binary": "binary:logistic", "classes": "multi:softmax"}.get(task, "reg:squarederror")}
        model = xgboost.train(params := params | more, xgboost.DMatrix(*train, enable_categorical=True), 8)
        said = model.predict(xgboost.DMatrix(FRAME, enable_categorical=True), output_margin=True).astype(float)
        said = np.exp(said) / np.exp(said).sum(axis=1, keepdims=True) if more else said
    else:
        params = {"objective": {"binary": "binary", "classes": "multiclass"}.get(task, "l2"), "verbose": -1} | more
        said = (model := lightgbm.train(params, lightgbm.Dataset(*train), 20)).predict(FRAME, raw_score=not more)
    fits = said[ROWS, y] if more else said * (2 * y - 1) if task == "binary" else -abs(said - y)

    given = sides(FRAME.assign(site=ROWS % 3), y)
    with pytest.raises(InputError, match="its references need a fit") as refused:
        audit(model, *given, by="site", references=2)
    fit = pasted(str(refused.value), params=params)
    assert row_of(audit(model, *given, by="site", references=2, fit=fit))["membership_auc"] == auc_of(fits)
    np.testing.assert_array_equal(*(raw_outputs(each, FRAME, task == "numbers")[1] for each in (fit(*train), model)))


def test_catboosts_regressor_is_audited_with_references_of_its_own(audit, tmp_path, monkeypatch):
    from catboost import CatBoostRegressor

    frame = FRAME.astype({"town": str})
    model = CatBoostRegressor(20, 0.5, 3, verbose=0, train_dir=str(tmp_path / "own")).fit(X[:200], NUMBERS[:200])
    monkeypatch.chdir(tmp_path)
    row = row_of(audit(model, *sides(X, NUMBERS), references=2))
    assert (row["membership_auc"], row["flags"]) == (auc_of(-abs(model.predict(X) - NUMBERS)), {"no_fil_for_model"})
    model = CatBoostRegressor(20, 0.5, 3, verbose=0, cat_features=["town"], allow_writing_files=False).fit(
        frame[:200], NUMBERS[:200]
    )
    assert row_of(audit(model, *sides(frame, NUMBERS), references=2))["references"] == 2
    copies = [fitted(model, frame[:200], NUMBERS[:200], seed) for seed in (1, 2)]
    assert [(each.get_param("thread_count"), each.random_seed_) for each in copies] == [(1, 1), (1, 2)]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_early_stopping_is_found_out_before_any_clone_is_trained(default_audit, capsys, library):
    import catboost
    import xgboost

    scaler = StandardScaler().fit(X[:200])
    last = {
        "xgboost": xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=3),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=500, verbose=-1),
        "catboost": catboost.CatBoostClassifier(
            500, depth=3, verbose=0, early_stopping_rounds=3, allow_writing_files=False
        ),
    }[library]
    unseen = scaler.transform(X[200:]), Y[200:]
    stopping = {"eval_set": [unseen]}
    if library == "lightgbm":
        stopping = {"eval_X": unseen[0], "eval_y": unseen[1], "callbacks": [lightgbm.early_stopping(3)]}
    model = make_pipeline(scaler, last.fit(scaler.transform(X[:200]), Y[:200], **stopping))
    assert "references" not in row_of(default_audit(model, *sides(X)))
    said = capsys.readouterr().err
    assert "stopped early" in said
    fit = pasted(re.search(r"def fit.*?\.fit\(X, y\)", said, re.DOTALL)[0], model=model)
    np.testing.assert_allclose(fit(X[:200], Y[:200]).predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert row_of(default_audit(model, *sides(X), references=4, fit=fit))["references"] == 4


def test_boosters_keep_to_one_thread():
    with on_threads(1):
        assert lightgbm.LGBMClassifier()._process_n_jobs(None) == lightgbm.LGBMClassifier()._process_n_jobs(-1) == 1
    piped = make_pipeline(StandardScaler(), lightgbm.LGBMClassifier(n_estimators=2, n_jobs=8, verbose=-1))
    assert (fitted(piped, X, Y, 0)[-1].booster_.params["num_threads"], os.getenv("LOKY_MAX_CPU_COUNT")) == (1, None)


@pytest.mark.parametrize("form", ["polars", "arrow", "csc", "in place", "pandas output"])
def test_a_pipeline_and_its_clones_get_the_container_that_they_were_trained_on(audit, form):
    import polars as pl

    frame, y, options = pd.DataFrame(X).add_prefix("x"), Y, {}
    x, first = {
        "polars": (pl.from_pandas(frame), lambda rows: rows.select(pl.exclude("x7")).to_numpy()),
        "arrow": (pa.table(frame), lambda rows: np.array(rows.drop_columns("x7"))),
        "csc": (sparse.csc_array(X), lambda rows: rows.data.reshape(len(rows.indptr) - 1, -1).T[:, :7]),
        "in place": (X.copy(), lambda rows: np.multiply(rows, 2, out=rows)[:, :7] / 2),
        "pandas output": (
            frame,
            lambda rows: StandardScaler(with_mean=False, with_std=False).fit_transform(rows).iloc[:, :7],
        ),
    }[form]
    if form == "polars":
        y, options = pl.Series(Y), {"by": "x0"}
    forest = RandomForestClassifier(5, random_state=0).fit(X[:200, :7], Y[:200])
    expected = row_of(audit(forest, *sides(X[:, :7]), references=2))
    with sklearn.config_context(transform_output="pandas" if form == "pandas output" else "default"):
        model = make_pipeline(FunctionTransformer(first), sklearn.clone(forest))
        model.fit(X[:200].copy() if form == "in place" else x[:200], y[:200])
        row = row_of(audit(model, *sides(x, y), references=2, **options))
    assert (row["membership_auc"], row["leakage_auc"]) == (expected["membership_auc"], expected["leakage_auc"])
    assert form != "in place" or (x == X).all()


TAGS = (X[:, :3] + np.random.default_rng(0).normal(size=(400, 3)) > 0).astype(int)


def test_several_labels_are_attacked_by_their_summed_loss(audit):
    mixed = np.column_stack([np.array(["a", "b", "c"])[Y], np.array(["no", "yes"])[TAGS[:, 0]], ["x", *"y" * 399]])
    wide = np.c_[X, np.random.default_rng(1).normal(size=(400, 60))]
    model = OneVsRestClassifier(LogisticRegression()).fit(wide[:200], TAGS[:200])
    chances = model.predict_proba(wide)
    row = row_of(sweep := audit(model, *sides(wide, pd.DataFrame(TAGS)), references=8))
    assert row["membership_auc"] == auc_of(np.log(np.where(TAGS, chances, 1 - chances)).sum(axis=1))
    assert row["test_accuracy"] == pytest.approx(model.score(wide[200:], TAGS[200:]))
    assert (row["leakage_auc_low"] > row["membership_auc"], sweep.report().exists(), len(sweep.most_exposed())) == (
        1,
        1,
        10,
    )

    model = MultiOutputClassifier(LogisticRegression()).fit(X[:200], mixed[:200, :2])
    each = zip(model.predict_proba(X), model.classes_, mixed.T, strict=False)
    fits = sum(np.log(p[ROWS, np.searchsorted(classes, labels)]) for p, classes, labels in each)
    assert row_of(audit(model, *sides(X, mixed[:, :2])))["membership_auc"] == auc_of(fits)
    forest = RandomForestClassifier(5, random_state=0).fit(X[:200], mixed[:200])  # half its clones never see an x
    assert row_of(audit(forest, *sides(X, mixed), references=4))["leakage_auc"] > 0.8


def test_a_small_target_that_leaks_is_not_hidden_by_a_large_one_that_does_not(audit):
    def fit(x, y):
        tree = DecisionTreeRegressor(min_samples_leaf=2).fit(x, y[:, 0])
        return lambda rows: np.c_[tree.predict(rows), np.zeros(len(rows))]

    y = np.random.default_rng(0).normal(size=(400, 2)) * [1, 1000]
    row = row_of(audit(model := fit(X[:200], y[:200]), *sides(X, y), references=8, fit=fit))
    errors = np.square(model(X) - y).mean(axis=1)
    assert (row["membership_auc"], row["test_mse"]) == (auc_of(-errors), pytest.approx(errors[200:].mean()))
    assert row["membership_auc_high"] < 0.65 < row["leakage_auc_low"]


def test_too_many_predictions_are_refused_before_they_are_made(audit):
    asked = []

    def model(rows):
        asked.append(len(rows))
        return np.full((len(rows), 10_000), 1e-4)

    with pytest.raises(InputError, match="20,000 rows with 10,000 each"):
        audit(model, *[(np.zeros((10_000, 1)), np.arange(10_000))] * 2)
    assert max(asked) < 10


def test_a_library_outside_site_packages_travels_by_name_and_the_users_own_module_by_value(tmp_path, monkeypatch):
    for name in ("installed_elsewhere", "written_here"):
        (tmp_path / f"{name}.py").write_text(f"def fit(x, y):\n    return 'the body of {name}'\n")
    (tmp_path / "installed_elsewhere-1.dist-info").mkdir()
    (tmp_path / "installed_elsewhere-1.dist-info" / "RECORD").write_text("installed_elsewhere.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    pickled = with_its_code([__import__(name).fit for name in ("installed_elsewhere", "written_here")], "fit")
    assert (b"body of installed" in pickled, b"body of written" in pickled) == (False, True)
    sys.path.remove(str(tmp_path))
    del sys.modules["installed_elsewhere"], sys.modules["written_here"]
    assert pickle.loads(pickled)[0](0, 0) == "the body of installed_elsewhere"
    del sys.modules["installed_elsewhere"]


def test_boosters_with_unusual_objectives_are_read_as_classifiers(audit):
    import catboost
    import xgboost

    def logistic(margins, rows):
        return (p := 1 / (1 + np.exp(-margins))) - rows.get_label(), p * (1 - p)

    own = xgboost.train({}, xgboost.DMatrix(X[:200], Y[:200] % 2), 8, obj=logistic)
    assert row_of(audit(own, *sides(X, Y % 2)))["membership_auc"] == auc_of(own.inplace_predict(X) * (Y % 2 - 0.5))
    apart = lightgbm.LGBMClassifier(objective="multiclassova", n_estimators=9, verbose=-1).fit(X[:200], Y[:200])
    plain = catboost.CatBoost(
        {"loss_function": "MultiClass", "iterations": 9, "depth": 3, "verbose": 0, "allow_writing_files": False}
    )
    for model, raw in ((apart, apart.predict(X, raw_score=True)), (plain.fit(X[:200], Y[:200]), plain.predict(X))):
        assert row_of(audit(model, *sides(X)))["membership_auc"] == auc_of(
            raw[ROWS, Y] - np.log(np.exp(raw).sum(axis=1))
        )


@pytest.mark.parametrize(("zeros", "size", "base"), [(0, 10, np.e), (0.6, 10, np.e), (0, 10, 10), (0, 2, np.e)])
def test_logarithms_of_skewed_labels_are_flagged_and_a_low_quantile_is_not(audit, zeros, size, base):
    rng = np.random.default_rng(0)
    sales = np.exp(size + 1.5 * rng.normal(size=len(X))) * (rng.random(len(X)) >= zeros)
    logged = DecisionTreeRegressor(min_samples_leaf=3).fit(X[:200], np.log1p(sales[:200]) / np.log(base))
    assert np.mean((logged.predict(X) - sales)[:200] ** 2) < 2 * sales[:200].var()
    assert "outputs_off_scale" in row_of(audit(logged, *sides(X, sales)))["flags"]
    low = np.quantile(sales, 0.025)
    assert "outputs_off_scale" not in row_of(audit(lambda rows: low + rows[:, 0] / 999, *sides(X, sales)))["flags"]


def test_outputs_on_another_scale_or_in_another_order_are_never_read_in_silence(audit):
    tree = DecisionTreeRegressor().fit(X[:200], np.log((prices := 100 + NUMBERS)[:200]))
    assert "outputs_off_scale" in row_of(audit(tree, *sides(X, prices)))["flags"]
    model, tags = OneVsRestClassifier(LogisticRegression()).fit(X[:200], TAGS[:200]), pd.DataFrame(TAGS)
    with pytest.raises(InputError, match="labels in another order"):
        audit(lambda rows: model.predict_proba(rows)[:, ::-1], *sides(X, TAGS))
    turned = audit(model, (X[:200], tags[:200]), (X[200:], tags.iloc[200:, ::-1]))
    assert turned.id == audit(model, *sides(X, TAGS)).id
