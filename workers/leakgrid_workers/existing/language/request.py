"""What an audit of a language model is given. Importing this needs neither torch nor transformers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgrid_workers.existing.columns import By, Pair
from leakgrid_workers.outputs.modules import language_model_in


@dataclass(frozen=True)
class Language:
    model: Any
    base: Any
    tokenizer: Any
    train: Any
    test: Any
    by: By = None
    group: str | Pair | None = None
    secrets: Any = None
    text_columns: Sequence[str] = ()
    id_column: str | None = None


def is_place(given: Any) -> bool:
    """Whether it is a folder or a name, and not the thing itself."""
    return isinstance(given, str | os.PathLike)


def is_language_model(model: Any, train: Any) -> bool:
    """No other kind of model is loaded from a folder, and this kind has no labels."""
    if is_place(model):
        return not (isinstance(train, tuple) and len(train) == 2) and not Path(model).is_file()
    return language_model_in(model) is not None


def describe_language_model(model: Any) -> str:
    """The rest of a folder's path is left out, since the report is forwarded."""
    name = Path(model).resolve().name if is_place(model) else type(language_model_in(model)).__name__
    return f"the language model {name}"
