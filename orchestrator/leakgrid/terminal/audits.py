"""What `leakgrid audit`, `check`, `subgroups` and `list` print."""

import pandas as pd

from leakgrid.findings.values import Findings
from leakgrid.reports.checks import Checked
from leakgrid.reports.sweep import Sweep
from leakgrid.results.cells import as_shown
from leakgrid.results.subgroups import worst_first
from leakgrid.runs.audits import in_words, link_to_the_run
from leakgrid.runs.progress import Display
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, near, say_next
from leakgrid.terminal.tables import number, print_headline, print_notes, print_paragraphs, print_rows
from leakgrid.words.leak import HOW_SUBGROUPS_ARE_JUDGED, by_column, worst_off
from leakgrid_dashboards.labels import axis_value, interval_text
from leakgrid_workers.base.text import printable
from leakgrid_workers.data.subgroups import BY_LABEL

_SUBGROUPS_SHOWN = 40


def print_audit(sweep: Sweep, home: Home, display: Display) -> None:
    print_paragraphs(notice.text for notice in in_words(sweep))
    print(
        f"\nReport: {near(sweep.folder / 'report.html')}",
        *link_to_the_run(home, display, command(home, "ui")),
        sep="\n",
    )
    say_next(command(home, "subgroups", sweep.name))


def print_subgroups(table: pd.DataFrame, found: Findings) -> None:
    if table.empty:
        print("There are no subgroups. They need a finished cell, with classes or with audit.by.")
        return
    print_paragraphs([worst_off(found), *by_column(found)])
    print()
    table = as_shown(table).replace({"by": {BY_LABEL: found.label_name}})
    axes = [axis for axis in found.axes if table[axis].nunique(dropna=False) > 1]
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


def print_checks(checked: Checked) -> None:
    table = checked.table
    failed = int((~table["passed"]).sum())
    print(
        f"Failed: {failed:,} of {len(table):,} checks."
        if failed
        else f"Passed: {len(table):,} of {len(table):,} checks."
    )
    print_paragraphs(checked.judged)
    for row in table.sort_values("passed", kind="stable").to_dict("records"):
        where = f" at {row['cell']}" if row["cell"] and table["cell"].nunique() > 1 else ""
        where += f" in {row['id']}" if len(checked.judged) > 1 and pd.notna(row["id"]) else ""
        text = f"{'pass' if row['passed'] else 'FAIL'}  {row['metric']} must be {row['rule']}{where}."
        if not pd.isna(row["worse_end"]):
            text += f" It is {row['value']:.4g}, and the worse end of its 95% interval is {row['worse_end']:.4g}."
        print_paragraphs([text if pd.isna(row["why"]) else f"{text} {row['why']}"])
    for found in checked.findings:
        print()
        print_headline(found)
        print_paragraphs([worst_off(found)] if found.worst_off and found.worst_off.stands_out else [])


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
