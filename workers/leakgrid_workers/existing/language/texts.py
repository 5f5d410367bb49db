"""The forms that a language model's texts come in: strings, prompts with answers, chats, and tokens."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.rows import as_frame

_USUAL_COLUMNS = [
    ("messages",),
    ("conversations",),
    ("conversation",),
    *((first, second) for first in ("prompt", "question") for second in ("completion", "answer", "response")),
    ("text",),
]
_WRITTEN_OUT = re.compile(r"""\[\s*\{\s*['"](role|content)['"]\s*:""")
_FORMS = "a string, a pair (prompt, answer), a list of messages that each have a role and a content"


@dataclass(frozen=True)
class Written:
    prompt: str
    answer: str


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]
    first_answer: int = 0
    """The messages before it are a prompt, whoever wrote them."""


@dataclass(frozen=True)
class Encoded:
    ids: Any
    labels: Any
    attention_mask: Any


Text = Written | Chat | Encoded


@dataclass(frozen=True)
class Side:
    texts: list[Text]
    table: pd.DataFrame
    """A row for each text, with any other columns."""
    columns: list[Any]
    """Those that the texts came from."""


def read_side(side: str, given: Any, columns: Sequence[str] = ()) -> Side:
    table = _as_table(side, given)
    if table.empty:
        raise InputError(f"{side} has no texts.")
    names = list(columns) or _text_columns(side, table)
    if missing := [name for name in names if name not in table]:
        raise InputError(f"{side} has no column {missing[0]!r}. It has {_listed(table)}.")
    are_tokens = names == ["input_ids"]
    cells = table.reindex(columns=[*names, "labels", "attention_mask"] if are_tokens else names)
    texts = []
    for position, row in enumerate(cells.itertuples(index=False, name=None)):
        text = _encoded(*row) if are_tokens else _text(row if len(row) == 2 else row[0])
        if text is None:
            kinds = " and ".join(type(each).__name__ for each in row[: len(names)])
            raise InputError(f"{side}: text {position:,} must be {_FORMS}, or a dict with input_ids. It is of {kinds}.")
        texts.append(text)
    return Side(texts, table, names)


def _as_table(side: str, given: Any) -> pd.DataFrame:
    given = as_frame(given.to_pandas() if hasattr(given, "column_names") else given)  # as a Hugging Face Dataset has
    if isinstance(given, pd.DataFrame):
        return given
    if isinstance(given, Mapping):
        if not all(map(_is_list, given.values())) or len({len(each) for each in given.values()}) > 1:
            raise InputError(f"{side} is a dict, so each of its columns must have a value for every text.")
        return pd.DataFrame({name: pd.Series(list(values), dtype=object) for name, values in given.items()})
    if isinstance(given, str | bytes) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise InputError(f"{side} must be a list of texts or a table, and not a {type(given).__name__}.")
    if isinstance(given, tuple) and len(given) == 2 and all(map(_is_list, given)):
        raise InputError(
            f"{side}: a language model is audited on texts, with no labels. If these are prompts and their answers, "
            "give list(zip(prompts, answers))."
        )
    rows, index = list(given), given.index if isinstance(given, pd.Series) else None
    if rows and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(list(map(dict, rows)), index, dtype=object).infer_objects()
    return pd.DataFrame({"text": pd.Series(rows, index, dtype=object)})


def _text_columns(side: str, table: pd.DataFrame) -> list[Any]:
    known = {str(name).lower(): name for name in table}
    usual = [[known[name] for name in names] for names in _USUAL_COLUMNS if {*names} <= {*known}]
    if "input_ids" in table or len(usual) == 1:
        return ["input_ids"] if "input_ids" in table else usual[0]
    if len(table.columns) == 1:
        return list(table)
    raise InputError(
        f"{side}: which of {_listed(table)} was the model trained on? Give only one column called text or messages, "
        "or only two called prompt and completion. On the command line, name them with --text."
    )


def _listed(table: pd.DataFrame) -> str:
    return ", ".join(f"{name!r:.40}" for name in table.columns[:20])


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_missing(value: Any) -> bool:
    return not _is_list(value) and bool(pd.isna(value))


def _is_chat(value: Any) -> bool:
    return _is_list(value) and all(isinstance(each, Mapping) and {"role", "content"} <= {*each} for each in value)


def _text(value: Any) -> Text | None:
    """A missing text is an empty one, as it is in a CSV file."""
    if isinstance(value, str) and _WRITTEN_OUT.match(value):  # as a chat is in a CSV file
        try:
            value = json.loads(value)
        except json.JSONDecodeError:
            raise InputError("A chat is written out as a string, and not as JSON. Save chats as JSON Lines.") from None
    if isinstance(value, str) or _is_missing(value):
        return Written("", value if isinstance(value, str) else "")
    if _is_chat(value):
        return Chat(_messages(value)) if len(value) else Written("", "")
    if not (_is_list(value) and len(value) == 2):
        return None
    if all(isinstance(each, str) or _is_missing(each) for each in value):
        return Written(*(each if isinstance(each, str) else "" for each in value))
    return Chat(_messages([*value[0], *value[1]]), len(value[0])) if all(map(_is_chat, value)) else None


def _messages(messages: Any) -> list[dict[str, Any]]:
    """Parquet gives every message the keys that any has, and templates test for a key's presence."""
    return [{key: value for key, value in each.items() if value is not None or key == "content"} for each in messages]


def _encoded(ids: Any, labels: Any, mask: Any) -> Encoded | None:
    given = [np.asarray(each) if _is_list(each) else None for each in (ids, labels, mask)]
    if given[0] is None or any(
        each.shape != (len(given[0]),) or (each.size and each.dtype.kind not in "iub")
        for each in given
        if each is not None
    ):
        return None
    return Encoded(*given)
