"""`leakgrid verdict`, and the verdicts that a run ends with."""

import sys
from typing import Any

import pandas as pd

from leakgrid.plans.baselines import NOTHING_TO_JUDGE
from leakgrid.spec.document import Document
from leakgrid.spec.reader import parse
from leakgrid.terminal.tables import print_notes, print_paragraphs, print_whole, show
from leakgrid.words import markup
from leakgrid.words import verdicts as verdict_words
from leakgrid_workers.base.errors import InputError


def read_axes(flag: str, options: list[str]) -> dict[str, Any]:
    """Read each AXIS=VALUE, with the value as YAML. A word alone is a method."""
    values = {}
    for option in options:
        axis, _, text = option.partition("=") if "=" in option else ("method", "", option)
        if not text.strip():
            raise InputError(f"{flag} takes AXIS=VALUE, such as train.weight_decay=0, not {option!r}.")
        values[axis.strip()] = parse(text, Document(flag), (), flag)
    return values


def show_verdicts(table: pd.DataFrame, output_format: str) -> None:
    if table.empty:
        print(NOTHING_TO_JUDGE, file=sys.stdout if output_format == "table" else sys.stderr)
    if output_format not in ("table", "markdown", "latex"):
        show(table, output_format, print_verdicts)
    elif len(table) and output_format == "table":
        print_paragraphs(verdict_words.answer(table))
        print()
        print_verdicts(table)
    elif len(table):
        print(markup.markdown(table) if output_format == "markdown" else markup.latex(table), end="")


def print_verdicts(table: pd.DataFrame) -> None:
    rows = verdict_words.brief_rows(table)
    print_whole([{name.replace(" ", "\n"): text for name, text in row.items()} for row in rows])
    print_notes(verdict_words.notes(table))
