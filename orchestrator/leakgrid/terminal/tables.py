"""Result tables for the terminal, and for other programs."""

import json
import math
import string
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TextIO

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from leakgrid.findings.values import Findings
from leakgrid.results.cells import as_shown
from leakgrid.results.export import csv_text
from leakgrid.words import leak
from leakgrid.words.answer import headline
from leakgrid_dashboards.labels import attack_radii, fil_remarks
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, UNTRIED
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.text import printable

_EXAMPLES_SHOWN = 40
_FAILURES_SHOWN = 10
_NEVER_FOLDED = 32
_LEFT = {"name", "kind", "state", "by", "group", "method", "metric", "landmark", "verdict", "against", ""}
_LEFT |= {"setting"}
_FURTHER = {
    "test_mse": "test\nMSE",
    "noise_std": "σ",
    "canary_auc": "canary\nAUC",
    "dp_epsilon": "promised\nDP ε",
    "epsilon_lower_bound": "audited\nDP ε",
    "attribute_baseline_accuracy": "attribute\nbaseline",
    "attribute_black_box_accuracy": "black\nbox",
    "attribute_white_box_accuracy": "white\nbox",
    "attribute_white_box_span": "its\nspan",
}


def show(table: pd.DataFrame, output_format: str, summarise: Callable[[pd.DataFrame], None]) -> None:
    if output_format == "table":
        summarise(table)
    elif output_format == "csv":
        sys.stdout.write(csv_text(table))
    elif output_format == "parquet":
        if sys.stdout.isatty():
            raise InputError("Parquet is binary. Send it to a file: add > results.parquet")
        sys.stdout.buffer.write(table.to_parquet(index=False))
    else:
        print("[" + ",\n ".join(json.dumps(row) for row in plain_rows(table)) + "]")


def plain_rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as values for JSON. pandas's own writer rounds, which would turn a small FIL into 0."""
    return table.astype(object).where(table.notna() & ~table.isin([math.inf]), None).to_dict("records")


def print_headline(found: Findings) -> None:
    print_paragraphs([*leak.alarms(found), headline(found)])


def print_cells(results: pd.DataFrame, found: Findings) -> None:
    axes = [axis for axis in found.axes if axis != "repeats"]
    if results["repeats"].nunique() > 1:
        axes.append("repeats")
    flags = [
        flag
        for flag in dict.fromkeys(" ".join(results["flags"].dropna()).split())
        if flag != UNTRIED and not FLAGS[flag].is_obvious
    ]
    letters = dict(zip(flags, string.ascii_lowercase, strict=False))
    has_theory, kinds = results["theory_loss_gap"].notna().any(), list(results["fil_kind"].unique())
    # With noise or a secret to show, the columns about robustness and the loss gap make room.
    further = {name: title for name, title in _FURTHER.items() if name in results}
    brief = has_theory or bool(further.keys() - {"test_mse"})
    accuracies = ["test"] if brief else ["train", "test", "robust"]
    if (results["status"] == "finished").any():
        accuracies = [name for name in accuracies if results[f"{name}_accuracy"].notna().any()]

    has_other_attacks = (results["leakage_auc"] - results["membership_auc"]).abs().max() > 0

    rows = []
    for row in as_shown(results).to_dict("records"):
        shown = {"ε" if axis == "epsilon" else axis.replace(".", ".\n"): number(row[axis], ".4g") for axis in axes}
        marks = "" if pd.isna(row["flags"]) else "".join(letters.get(flag, "") for flag in row["flags"].split())
        shown[""] = marks if row["status"] == "finished" else row["status"]
        if has_other_attacks:
            shown["leakage\nAUC"] = with_interval(row, "leakage_auc", 3)
        shown["loss\nAUC"] = number(row["membership_auc"], ".3f")
        shown |= {f"{name}\nacc.": number(row[f"{name}_accuracy"], ".2f") for name in accuracies}
        if has_theory or not brief:
            shown["loss gap"] = with_interval(row, "loss_gap", 2)
        if has_theory:
            shown["theory"] = number(row.get(f"theory_loss_gap_{row['method']}", row["theory_loss_gap"]), "z.2f")
        shown["membership\naccuracy"] = with_interval(row, "membership_accuracy", 3)
        if has_theory:
            shown["its\ntheory"] = number(row["theory_membership_accuracy"], ".3f")
        if "person_leakage_auc" in row:
            shown["by\nperson"] = number(row["person_leakage_auc"], ".3f")
        if results["fil_mean"].notna().any():
            shown["mean\nFIL"] = number(row["fil_mean"], ".3g")
        shown |= {title: number(row[name], ".3g") for name, title in further.items() if f"release.{name}" not in axes}
        if len(kinds) > 1:
            shown["FIL kind"] = number(row["fil_kind"])
        if results["fil_hessian"].nunique() > 1:
            shown["Hessian"] = number(row["fil_hessian"])
        rows.append(shown)
    print_rows(rows)

    lead = "± spans the 95% interval. Guessing membership scores 0.5."
    lead += "" if "robust" not in accuracies else f" Robust accuracy is at {attack_radii(results)}."
    lead += " The leakage AUC is that of the strongest attack." if has_other_attacks else ""
    notes = [" ".join([lead, *fil_remarks(results.to_dict("records"))])]
    notes += [FLAGS[UNTRIED].text] * any(doubt.flag == UNTRIED for doubt in found.doubts)
    notes += [f"{letter}: {FLAGS[flag].text}" for flag, letter in letters.items()]
    notes += [f"No theory of membership: {note}" for note in results.get("theory_note", pd.Series()).dropna().unique()]
    for row in results[results["status"] == "failed"].head(_FAILURES_SHOWN).to_dict("records"):
        notes.append(f"{' '.join(f'{axis}={number(row[axis])}' for axis in axes)} failed: {row['error']}")
    print_notes(notes)


def print_notes(notes: list[str]) -> None:
    for position, note in enumerate(notes):
        print(textwrap.fill(note, min(Console().width, 100), subsequent_indent="   " if position else ""))


def print_paragraphs(texts: Iterable[str], file: TextIO | None = None) -> None:
    for text in filter(None, texts):
        print(textwrap.fill(printable(text), min(Console().width, 100), subsequent_indent="   "), file=file)


def print_examples(examples: pd.DataFrame) -> None:
    if examples.empty:
        why = "No score singles out a member, or the sweep has no per-example rows. Its flags may say why."
        print(f"Nobody is named. {why}" if "rank" in examples else "There are no per-example rows.")
        return
    weak = [f"mia_{name}_score" for name, attack in ATTACKS.items() if not attack.is_strong]
    shown = examples.head(_EXAMPLES_SHOWN).drop(columns=weak, errors="ignore").dropna(axis=1, how="all")
    rows = shown.drop(columns="text", errors="ignore").rename(columns={"epsilon": "ε"}).to_dict("records")
    print_rows([{str(name): number(value, ".4g") for name, value in row.items()} for row in rows])
    if "text" in shown:
        print("\nThe tokens that give a text away most are ⟦marked⟧.")
        print_paragraphs(f"{row['rank']}. {row['text']}" for row in shown.dropna(subset="text").to_dict("records"))
    if len(examples) > _EXAMPLES_SHOWN:
        print(f"These are {_EXAMPLES_SHOWN} of {len(examples):,} rows. For all, use --format csv, json or parquet.")


def print_rows(rows: list[dict[str, str]]) -> None:
    """Print a table that is too wide in parts, each of which starts with the columns that tell its rows apart."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    room = Console().width
    widths = {name: 1 + max(map(cell_len, [*name.split("\n"), *(row[name] for row in rows)])) for name in names}
    count = next(
        (end for end in range(1, len(names)) if len({tuple(map(row.get, names[:end])) for row in rows}) == len(rows)), 1
    )
    keys = names[:count] if len(rows) > 1 else []
    parts = [keys.copy()]
    for name in names[len(keys) :]:
        if parts[-1] != keys and sum(widths[each] for each in (*parts[-1], name)) > room + 1:
            parts.append(keys.copy())
        parts[-1].append(name)
    for position, part in enumerate(parts):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
        for name in part:
            # Only long text is folded onto more lines. A number must stay whole, even if the line is then too long.
            table.add_column(
                name,
                justify="left" if name in _LEFT else "right",
                overflow="fold",
                no_wrap=widths[name] <= _NEVER_FOLDED,
            )
        for row in rows:
            table.add_row(*(row[name] for name in part))
        least = sum(min(widths[name], _NEVER_FOLDED) for name in part) - 1
        console = Console(width=max(room, least), markup=False, emoji=False, highlight=False)
        console.print(*["\n"] * bool(position), table, sep="", end="")


def print_whole(rows: list[dict[str, str]]) -> None:
    """Print one table, however wide. Words are folded onto more lines, and numbers stay whole."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for name in names:
        table.add_column(name, justify="left" if name in _LEFT else "right", overflow="fold", no_wrap=name not in _LEFT)
    for row in rows:
        table.add_row(*(row[name] for name in names))
    Console(markup=False, emoji=False, highlight=False).print(table)


def number(value: Any, form: str = "g") -> str:
    return "" if pd.isna(value) else format(value, form) if isinstance(value, float) else printable(str(value))


def with_interval(row: dict[Any, Any], name: str, digits: int) -> str:
    value, low, high = (row[name + end] for end in ("", "_low", "_high"))
    if pd.isna(low):
        return number(value, f"z.{digits}f")
    reach = max(value - low, high - value)
    while 0 < reach < 10**-digits and digits < 6:  # ±0.00 would read as certainty
        digits += 1
    return f"{value:z.{digits}f}±{reach:.{digits}f}"
