"""`leakgrid run`, `leakgrid demo` and `leakgrid search`."""

import json
import os
import sys
import time
from dataclasses import replace
from typing import Any

import pandas as pd

from leakgrid.cluster.addresses import driver_settings
from leakgrid.findings.judge import judge
from leakgrid.findings.winner import stands
from leakgrid.plans.plan import Plan
from leakgrid.plans.winner import winner_plan
from leakgrid.reports.outputs import Answered
from leakgrid.results.cells import ACCURACIES, results_table
from leakgrid.results.trials import frontier_table
from leakgrid.runs.coordinator import Finished, prepare, published_again, run_plan
from leakgrid.runs.progress import Display
from leakgrid.spec.model import Search
from leakgrid.store.database import open_ledger
from leakgrid.store.home import ADDRESS_VARIABLE, Home
from leakgrid.store.locks import Services
from leakgrid.terminal.hints import command, near, say_next
from leakgrid.terminal.tables import (
    number,
    plain_rows,
    print_cells,
    print_notes,
    print_paragraphs,
    print_rows,
    with_interval,
)
from leakgrid.terminal.verdicts import print_verdicts
from leakgrid.tracking.addresses import served_at
from leakgrid_workers.audit.metrics import all_metrics

_ROWS_SHOWN = 60
_OF_RANKING = ["meets_floors", "is_useful", "is_under_limit", "on_frontier", "chosen"]
_FRONTIER_SHOWN = 30


def run_and_show(plan: Plan, home: Home, display: Display, cluster: dict[str, str]) -> int:
    return _show_last([run_timed(plan, home, display, cluster)], home)


def run_demo(home: Home) -> int:
    cluster = driver_settings(home)
    gaussian, digits = (
        run_timed(prepare(spec, home, cluster, wants_search=False), home, Display(), cluster)
        for spec in ("demo-gaussian", "demo-digits")
    )
    table = gaussian.sweep.results()
    print("\nHayes's Gaussian model at n = 5: the measured loss gap beside its analytic value")
    print_cells(table[table["n"] == 5], replace(judge(gaussian.sweep._stored()), doubts=[]))
    print(f"The other sizes: {command(home, 'results', gaussian.sweep.name)}")
    print("\nA small network on handwritten digits")
    return _show_last([gaussian, digits], home)


def run_timed(plan: Plan, home: Home, display: Display, cluster: dict[str, str]) -> Finished:
    started = time.monotonic()
    if os.environ.get(ADDRESS_VARIABLE):
        print(
            f"This runs here, not at {ADDRESS_VARIABLE}. To read it: {command(home, 'results', plan.spec.name)}",
            file=sys.stderr,
        )
    try:
        finished = run_plan(plan, home, display, cluster)
    except KeyboardInterrupt:
        print("Stopped. Finished models are kept: run the same command again to resume.", file=sys.stderr)
        raise
    is_whole = not (finished.failures or plan.spec.search)
    if plan.spec.looks:
        plan = plan.with_repeats(dict(enumerate(finished.sweep.results()["repeats"].tolist())))
    reused = f" and reused {sum(plan.models.values()) - finished.models_trained:,}" if is_whole else ""
    seconds = time.monotonic() - started
    print(f"{plan.spec.name}: trained {finished.models_trained:,} models{reused}, in {seconds:.0f} s.", file=sys.stderr)
    return finished


def _answered(finished: Finished, home: Home) -> Answered:
    with open_ledger(home) as ledger:
        return Answered.of(ledger, finished.sweep.id)


def _show_last(runs: list[Finished], home: Home) -> int:
    """Print the last run's verdicts, or its cells if it has none, then where the files are, and last the answer."""
    sweep, answered = runs[-1].sweep, _answered(runs[-1], home)
    table, verdicts, brief = results_table(answered.results.cells), answered.verdicts, answered.brief
    is_judged = verdicts["verdict"].notna().any() and (table["status"] == "finished").all()
    if is_judged:
        print_verdicts(verdicts.head(_ROWS_SHOWN))
    else:
        print_cells(table.head(_ROWS_SHOWN), answered.findings)
    if (total := len(verdicts if is_judged else table)) > _ROWS_SHOWN:
        everything = command(home, "verdict" if is_judged else "results", sweep.name)
        print(f"These are {_ROWS_SHOWN} of {total:,} rows. All: {everything}")
    status = conclude(runs, home)
    print()
    print_paragraphs([*brief.alarms, *brief.answer, *(f"Caution: {text}" for text in brief.cautions if is_judged)])
    _say_next(runs[-1], home)
    return status


def _say_next(finished: Finished, home: Home) -> None:
    is_served = home.has_tracking_server or Services.of(home)
    say_next(command(home, "subgroups" if is_served else "ui", finished.sweep.name))


def conclude(runs: list[Finished], home: Home) -> int:
    print()
    for finished in runs:
        print(f"Report: {near(finished.sweep.folder / 'report.html')}")
    if missing := [finished.unpublished for finished in runs if finished.unpublished]:
        print(missing[-1])
    else:
        _print_links(runs[-1], home)
    failed = sum(len(finished.failures) for finished in runs)
    if failed:
        print(f"Failed cells: {failed}. Running the spec again retries only those.", file=sys.stderr)
    return 1 if failed else 0


def _print_links(finished: Finished, home: Home) -> None:
    server, lead = served_at(home, command(home, "ui"))
    print(lead)
    if finished.parent_run and server:
        print(*finished.parent_run.links(server), sep="\n")


def search_and_show(plan: Plan, home: Home, display: Display, cluster: dict[str, str], as_json: bool = False) -> int:
    search = plan.spec.search
    assert search is not None
    runs = [run_timed(plan, home, display, cluster)]
    table, winner = _table(home, plan.sweep_id, search), None
    if table["chosen"].any():
        again = winner_plan(plan, table.index[0])
        runs.append(run_timed(again, home, display, cluster))
        runs[0] = published_again(runs[0], home)  # now that its answer can give the fresh numbers
        (row,) = plain_rows(_table(home, again.sweep_id, search).drop(columns=_OF_RANKING, errors="ignore"))
        if row["status"] == "finished":
            floors = judge(runs[0].sweep._stored()).demands
            winner = {"sweep": again.spec.name, "seed": again.spec.variants[0].seed, **row, "floors": floors}

    if as_json:
        print(json.dumps({"name": plan.spec.name, "trials": plain_rows(table), "winner": winner}, indent=2))
    else:
        if winner:
            _print_winner(plan, winner, search)
        _print_frontier(plan, table, search)
        conclude(runs, home)
        brief = _answered(runs[0], home).brief
        print()
        print_paragraphs([*brief.alarms, *brief.answer, *(f"Caution: {text}" for text in brief.cautions)])
    if not table["chosen"].any():
        wanted = "limit" if search.max_leakage_auc else "floors"
        hint = "Ask for less, widen the grid, or raise search.trials."
        if table["leakage"].isna().all():
            hint = f"No cell has a value of {search.minimise}. A rate needs 1/FPR non-members."
        print(f"None of the {len(table):,} cells that were tried meets the {wanted}. {hint}", file=sys.stderr)
    if not as_json:
        _say_next(runs[-1], home)
    is_sound = winner and stands(winner["floors"]) and not any(run.failures for run in runs)
    return 0 if is_sound else 1


def _table(home: Home, sweep_id: str, search: Search) -> pd.DataFrame:
    with open_ledger(home) as ledger:
        return frontier_table(list(ledger.cells(sweep_id)), search)


def _shown(row: dict[Any, Any], plan: Plan, search: Search) -> dict[str, str]:
    return {
        **{
            "ε" if axis == "epsilon" else axis.replace(".", ".\n"): number(row[axis], ".4g")
            for axis in plan.cells[0].axes
        },
        search.minimise.replace("_", " "): with_interval(row, "leakage", 3),
        **{metric.replace("_", " "): with_interval(row, metric, 3) for metric in ACCURACIES},
    }


def _print_frontier(plan: Plan, table: pd.DataFrame, search: Search) -> None:
    rows = table[table["on_frontier"]].head(_FRONTIER_SHOWN).sort_values("leakage").to_dict("records")
    if not rows:
        return
    print(f"\nThe frontier, of {len(table):,} cells tried from {len(plan.cells):,}")
    marks = ["chosen" if row["chosen"] else "" if row["meets_floors"] else "under a floor" for row in rows]
    print_rows([{"": mark} | _shown(row, plan, search) for row, mark in zip(rows, marks, strict=True)])
    radius = rows[0]["eval_epsilon"]
    print_notes([f"These were picked for their numbers, which flatter them. Robust accuracy is at ε = {radius:.4g}."])


def _print_winner(plan: Plan, winner: dict[str, Any], search: Search) -> None:
    fresh = f"{winner['repeats']:,} fresh repeats"
    print_notes([f"The chosen cell on {fresh}, as the sweep {winner['sweep']!r}. Quote these."])
    print_rows([_shown(winner, plan, search)])
    floors = [
        f"The {'floor' if metric in search.floors else 'limit'} on {all_metrics()[metric].label}: {verdict}."
        for metric, verdict in winner["floors"].items()
    ]
    print_notes([" ".join(["± spans the 95% interval.", *floors])])
