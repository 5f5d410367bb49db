"""The settings of a model that follows scikit-learn's conventions, as XGBoost's and LightGBM's do too."""

import contextlib
import importlib
import inspect
import json
import sys
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_serializer, model_validator

from leakgrid_workers.base.fields import Text, UnknownName, brief
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.settings.models import ModelConfig
from leakgrid_workers.user_code.code import is_library

PARAMS = "params."
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_EXAMPLE = "such as sklearn.ensemble.RandomForestClassifier"


class Estimator(ModelConfig):
    kind: Literal["sklearn"] = "sklearn"
    estimator: Text
    params: str = "{}"
    """As JSON, which can be hashed and tells 1 from 1.0, as scikit-learn does. Each is the setting `params.NAME`."""

    @model_validator(mode="before")
    @classmethod
    def _gather_params(cls, values: dict[str, Any]) -> dict[str, Any]:
        dotted = {key.removeprefix(PARAMS): value for key, value in values.items() if key.startswith(PARAMS)}
        given = _typed(values.get("params")) or {}
        kept = {key: value for key, value in values.items() if not key.startswith(PARAMS)}
        return kept | {"params": given | dotted if isinstance(given, dict) else given}

    @field_validator("estimator")
    @classmethod
    def _is_an_estimator(cls, path: str) -> str:
        _find(path)
        return path

    @field_validator("params", mode="before")
    @classmethod
    def _as_json(cls, params: Any) -> str:
        if not isinstance(params, dict) or not all(str(name).isidentifier() for name in params):
            raise ValueError(
                f"must be the estimator's arguments by name, such as {{max_depth: 5}}, not {brief(params)}"
            )
        try:
            return json.dumps(_typed(params), sort_keys=True)
        except TypeError as error:
            raise ValueError(f"must be plain values ({error}). For a pipeline, write model.fit") from None

    @model_validator(mode="after")
    def _accepts_its_params(self) -> Self:
        known = inspect.signature(_find(self.estimator)).parameters
        for name in json.loads(self.params):
            if name not in known and not self._takes_any_name:
                raise UnknownName(name, list(known))
        try:
            self.build().fit(None, None)
        except Exception as error:
            # scikit-learn checks the values before it looks at the data. Its class for that error is private.
            if type(error).__name__ == "InvalidParameterError" or "required positional" in str(error):
                raise ValueError(str(error).rstrip(".")) from None
        return self

    @model_serializer
    def _flat(self) -> dict[str, Any]:
        params = {PARAMS + name: value for name, value in json.loads(self.params).items()}
        return {"kind": self.kind, "estimator": self.estimator, **params}

    def setting(self, key: str) -> Any:
        if not key.startswith(PARAMS):
            return super().setting(key)
        value = json.loads(self.params)[key.removeprefix(PARAMS)]
        return json.dumps(value) if isinstance(value, dict | list) else value

    def build(self) -> Any:
        params = _typed(json.loads(self.params))
        return _find(self.estimator)(
            **{name: tuple(each) if isinstance(each, list) else each for name, each in params.items()}
        )

    def notes(self) -> list[str]:
        """Name the arguments that may do nothing."""
        given = json.loads(self.params)
        known = _find(self.estimator)().get_params() if self._takes_any_name else given
        found = [
            f"{self.estimator} doesn't list {name} among its parameters, and may ignore it. Check its spelling."
            for name in given
            if name not in known
        ]
        return found + ["model.params.random_state has no effect: seed gives each model its own."] * (
            "random_state" in given
        )

    @property
    def _takes_any_name(self) -> bool:
        return any(
            each.kind is each.VAR_KEYWORD for each in inspect.signature(_find(self.estimator)).parameters.values()
        )

    @property
    def is_rehearsed(self) -> bool:
        return True

    def family(self, data: DataConfig) -> str:
        return "estimator"

    def objection(self, data: DataConfig) -> str | None:
        from sklearn.base import is_classifier, is_regressor  # slow to import

        model = self.build()
        if not data.labels:
            return None if is_regressor(model) else f"needs a regressor for a numeric target, not {self.estimator}"
        if not is_classifier(model):
            return f"needs a classifier, not {self.estimator}. If the label is a quantity, set data.task: regression"
        has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
        return None if has_scores else f"needs predict_proba or decision_function, which {self.estimator} lacks"


def _find(path: str) -> type:
    module, _, name = path.replace(":", ".").rpartition(".")
    try:
        namespace = importlib.import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise ValueError(f"must be the full path of an installed class, {_EXAMPLE} ({error})") from None
    if (found := getattr(namespace, name, None)) is None:
        raise UnknownName(name, [each for each in dir(namespace) if each[0].isupper()])
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "get_params")):
        raise ValueError(f"must be an estimator's class, {_EXAMPLE}, and {brief(path)} is not one")
    if not is_library(sys.modules[found.__module__].__file__ or "."):
        raise ValueError("is your own code, and an edit of it would not retrain its models. Call it from model.fit")
    return found


def _typed(value: Any) -> Any:
    """Read a spec's text as the number, truth value, None or JSON that it spells, if it spells one."""
    if isinstance(value, Mapping):
        return {key if str(key).isidentifier() else _typed(key): _typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_typed(each) for each in value]
    if not isinstance(value, str):
        return value.item() if isinstance(value, np.generic) else value
    for read in (int, float):
        with contextlib.suppress(ValueError):
            return read(value)
    return _typed(json.loads(value)) if value.startswith(("{", "[")) else _WORDS.get(value.lower(), value)
