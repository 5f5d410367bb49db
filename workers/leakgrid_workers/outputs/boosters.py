"""What is particular to XGBoost, LightGBM and CatBoost: their own boosters, threads, seeds and early stopping."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

_CLASS_OBJECTIVES = ("binary", "multi", "cross_entropy ", "xentropy")


def library_of(model: Any) -> str:
    """Return xgboost, lightgbm or catboost if the model's class is that library's, or derives from one that is."""
    names = {each.__module__.partition(".")[0] for each in type(model).__mro__}
    return next(iter(names & {"xgboost", "lightgbm", "catboost"}), "")


def is_native(model: Any) -> bool:
    """Whether it is what `xgboost.train` or `lightgbm.train` returns."""
    return bool(library_of(model)) and not hasattr(model, "get_params")


def predicts_numbers(booster: Any) -> bool:
    if library_of(booster) == "xgboost":
        objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    else:
        objective = booster.dump_model(num_iteration=1).get("objective", "binary")  # a user's own has no name
    return not f"{objective} ".startswith(_CLASS_OBJECTIVES)


def own_method(model: Any, is_regression: bool) -> tuple[str, Callable[[Any], Any]] | None:
    """Return the kind of its outputs and what gives them, if it can't be asked as other models are."""
    if library_of(model) == "catboost":
        settings = {} if is_regression else {"prediction_type": "Probability"}
        ask_for = partial(model.predict, thread_count=model.get_params().get("thread_count", -1), **settings)
        return "values" if is_regression else "probabilities", ask_for
    if library_of(model) == "lightgbm":
        params = model.params if is_native(model) else model.get_params()
        # One against all gives probabilities that don't sum to 1.
        is_apart = str(params.get("objective")).endswith(("ova", "ovr"))
        return ("logits", partial(model.predict, raw_score=True)) if is_apart else None
    if library_of(model) != "xgboost" or not is_native(model):
        return None
    rows = partial(sys.modules["xgboost"].DMatrix, enable_categorical=True)

    def ask(x: Any) -> Any:
        names = {} if hasattr(x, "columns") else {"feature_names": model.feature_names}
        types = {} if hasattr(x, "columns") else {"feature_types": model.feature_types}
        # Its probabilities are in single precision, and under multi:softmax it gives none.
        return model.predict(rows(x, **names, **types), output_margin=not is_regression)

    return "values" if is_regression else "logits", ask


def trained_columns(model: Any) -> list[str] | None:
    """Return the names of the columns that any model was trained on, if it says."""
    if library_of(model) == "lightgbm" and is_native(model):
        return model.feature_name()
    names = (getattr(model, name, None) for name in ("feature_names_in_", "feature_names_", "feature_names"))
    return next((list(each) for each in names if each is not None), None)


def unlisted_settings(model: Any, seed: int | None, threads: int) -> dict[str, Any]:
    """CatBoost lists only the settings that were given, and by default takes every core and writes files."""
    if library_of(model) != "catboost":
        return {}
    seeds = {} if seed is None or "random_state" in model.get_params() else {"random_seed": seed}
    return {"thread_count": threads, "allow_writing_files": False, **seeds}


def instead_of_stopping(model: Any) -> dict[str, Any]:
    """If it stopped early on rows that a clone won't get, return the settings that train it as long without them."""
    library, given = library_of(model), model.get_params(deep=False)
    if library == "xgboost" and hasattr(model, "best_iteration"):
        return {"n_estimators": model.best_iteration + 1, "early_stopping_rounds": None, "callbacks": None}
    if library == "lightgbm" and (rounds := getattr(model, "best_iteration_", 0)):
        return {"n_estimators": rounds} | {name: 0 for name in given if name.startswith(("early_stop", "n_iter_no"))}
    if library == "catboost" and model.is_fitted() and model.get_best_iteration() is not None:
        name = next((name for name in ("n_estimators", "num_boost_round", "num_trees") if name in given), "iterations")
        rate = float(f"{model.learning_rate_:.6g}")  # its default follows the number of trees
        return {name: model.tree_count_, "eta" if "eta" in given else "learning_rate": rate, "use_best_model": False}
    return {}
