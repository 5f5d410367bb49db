"""What `leakgrid audit`, `check`, `subgroups` and `list` print."""

import sys
import textwrap

import pandas as pd
from rich.console import Console

from leakgrid.reports.sweep import Sweep
from leakgrid.results.given_words import summary
from leakgrid.results.subgroups import HOW_SUBGROUPS_ARE_JUDGED, worst_first, worst_off
from leakgrid.store.home import Home
from leakgrid.store.ledger import open_ledger
from leakgrid.terminal.hints import command, near, say_next
from leakgrid.terminal.tables import number, print_notes, print_rows
from leakgrid_dashboards.labels import axis_value, interval_text
from leakgrid_workers.audit.metrics import FLAGS
from leakgrid_workers.base.text import printable

_SUBGROUPS_SHOWN = 40


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), min(Console().width, 100), subsequent_indent="   ")


def print_audit(sweep: Sweep, home: Home) -> None:
    with open_ledger(home) as ledger:
        found = summary(ledger, list(ledger.cells(sweep.id)))
    print(*map(_paragraph, [*found.answer, *(f"Caution: {text}" for text in found.cautions)]), sep="\n")
    print(f"\nReport: {near(sweep.folder / 'report.html')}")
    say_next(command(home, "check", sweep.name, "--max", "leakage_auc=0.6"))


def print_subgroups(table: pd.DataFrame) -> None:
    if table.empty:
        print("There are no subgroups. They need a finished cell, with classes or with audit.by.")
        return
    print(_paragraph(worst_off(table)), end="\n\n")
    axes = [axis for axis in table.columns[: list(table.columns).index("by")] if table[axis].nunique(dropna=False) > 1]
    print_rows(
        [
            {"ε" if axis == "epsilon" else axis: printable(axis_value(axis, row[axis])) for axis in axes}
            | {name: number(row[name]) for name in ("by", "group")}
            | {"members": f"{round(row['members'], 1):,.10g}", "leakage AUC": interval_text(row, "leakage_auc")}
            | {"at least": number(row["leakage_auc_floor"], ".3f")}
            for row in worst_first(table).head(_SUBGROUPS_SHOWN).to_dict("records")
        ]
    )
    print_notes([f"Brackets hold 95% intervals. {HOW_SUBGROUPS_ARE_JUDGED}"])
    if len(table) > _SUBGROUPS_SHOWN:
        print(f"These are the worst {_SUBGROUPS_SHOWN} of {len(table):,}. For all, use --format csv, json or parquet.")


def print_checks(table: pd.DataFrame) -> None:
    failed = int((~table["passed"]).sum())
    print(
        f"Failed: {failed:,} of {len(table):,} checks."
        if failed
        else f"Passed: {len(table):,} of {len(table):,} checks."
    )
    for row in table.sort_values("passed", kind="stable").to_dict("records"):
        where = f" at {row['cell']}" if table["cell"].nunique() > 1 else ""
        text = f"{'pass' if row['passed'] else 'FAIL'}  {row['metric']} must be {row['rule']}{where}."
        if not pd.isna(row["worse_end"]):
            text += f" It is {row['value']:.4g}, and the worse end of its 95% interval is {row['worse_end']:.4g}."
        print(_paragraph(text if pd.isna(row["why"]) else f"{text} {row['why']}"))


def warn_of_doubts(table: pd.DataFrame, unchecked: list[str]) -> None:
    """A gate that passes should still say what casts doubt on its numbers."""
    flags = [flag for flag in dict.fromkeys(" ".join(table["flags"].dropna()).split()) if not flag.startswith("no_fil")]
    for text in (*unchecked, *(FLAGS.get(flag, flag) for flag in flags)):
        print(_paragraph(f"Caution: {text}"), file=sys.stderr)


def print_sweeps(table: pd.DataFrame) -> None:
    if table.empty:
        print("This home has no sweeps or audits. Run one, or set --home.")
        return
    print_rows(
        [
            {name: number(row[name]) for name in ("name", "id", "kind", "state")}
            | {"cells": f"{row['finished']:,}/{row['cells']:,}", "last run": number(row["last_run"])[:16]}
            for row in table.to_dict("records")
        ]
    )
