"""Files of texts. A table's reader trims its cells, and a text must keep every space that the model was trained on."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.text import decode
from leakgrid_workers.data.own.config import MAX_TEXT_BYTES, check_bytes
from leakgrid_workers.data.own.files import explaining_damage, identify
from leakgrid_workers.existing.language.request import Language

_JSON, _CSV = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")


def language_in_files(
    model: Path, base: str | None, train: Path | None, test: Path | None, secrets: Path | None, columns: list[str]
) -> Language:
    if not (train and test):
        raise InputError("A language model needs --train, the texts that it was tuned on, and --test, unseen ones.")
    if len(columns) > 2:
        raise InputError("--text names one column, or two: the prompt's and the answer's.")
    listed = read_secrets(secrets) if secrets else None
    return Language(str(model), base, None, read_texts(train), read_texts(test), secrets=listed, text_columns=columns)


def read_texts(path: Path) -> Any:
    """Return the rows of a file of JSON Lines, CSV or Parquet, in a form that `read_side` takes."""
    kind, suffix = identify(str(path), {}), path.suffix.lower()
    if kind != "parquet" and (kind != "text" or suffix not in _JSON + _CSV):
        raise InputError(f"{path} must be a file of JSON Lines, CSV or Parquet, that ends in .jsonl, .csv or .parquet.")
    check_bytes(str(path), path.stat().st_size, MAX_TEXT_BYTES)
    if kind == "parquet":
        with explaining_damage(path):
            return pyarrow.parquet.read_table(path).to_pylist()
    text = _text_of(path)
    return _of_csv(path, text) if suffix in _CSV else _of_json(path, text)


def read_secrets(path: Path) -> list[Any]:
    """A line is a secret. In JSON Lines it may also be a pair: what comes before the secret, and the secret."""
    if identify(str(path), {}) != "text" or path.suffix.lower() in _CSV:
        raise InputError(f"{path} must be a .txt file with a secret on each line, or JSON Lines.")
    text = _text_of(path)
    return _of_json(path, text) if path.suffix.lower() in _JSON else [*filter(None, map(str.strip, text.splitlines()))]


def _text_of(path: Path) -> str:
    with explaining_damage(path):
        text = decode(path.read_bytes())
    if "\0" in text:
        raise InputError(f"{path} is not text, or is cut short. If it is text, save it as UTF-8.")
    return text


def _of_json(path: Path, text: str) -> list[Any]:
    """A .json file may hold one list. Otherwise each line is a row."""
    rows, decoder, end, skip = [], json.JSONDecoder(), 0, json.decoder.WHITESPACE.match  # type: ignore[attr-defined]
    try:
        while (start := skip(text, end).end()) < len(text):
            row, end = decoder.raw_decode(text, start)
            rows.append(row)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, is not JSON: {error.msg}.") from None
    return rows[0] if len(rows) == 1 and isinstance(rows[0], list) and path.suffix.lower() == ".json" else rows


def _of_csv(path: Path, text: str) -> pd.DataFrame:
    """The first row is the header, and its commonest sign is the delimiter."""
    lines = io.StringIO(text.lstrip("\r\n"), newline="")
    delimiter = max(",;\t", key=lines.readline().count)
    lines.seek(0)
    csv.field_size_limit(MAX_TEXT_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        header, rows = [name.strip() for name in next(reader, [])], []
        for row in (each for each in reader if "".join(each).strip()):
            if len(row) != len(header):
                raise csv.Error(f"it has {len(row)} cells, and the header has {len(header)}")
            rows.append(row)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. A text with a delimiter, a quote or a line break in it must be "
            "in quotes, with its own quotes doubled."
        ) from None
    if len(header) == 1 and len(header[0].split()) > 2:
        raise InputError(f"{path} seems to start with a text. Its first line must be a header, such as text.")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns called {twice[0]!r}.")
    if any(not name and any(row[place] for row in rows) for place, name in enumerate(header) if place):
        raise InputError(
            f"{path} has a column with no name. Its first line must be the header, with no title above it."
        )
    table = pd.DataFrame(rows, columns=header).drop(columns="", errors="ignore")
    return table.where(table != "")
