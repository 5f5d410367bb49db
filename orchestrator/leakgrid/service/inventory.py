"""`leakgrid list` and `leakgrid delete`."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pandas as pd

from leakgrid.processes.children import run_child
from leakgrid.reports.sweep import find_sweep
from leakgrid.store.checkpoints import Checkpoints, stem_of_passes
from leakgrid.store.database import open_ledger
from leakgrid.store.deletion import delete_sweep
from leakgrid.store.home import Home
from leakgrid.store.locks import BusyError, holding, is_held
from leakgrid.store.records import SweepRecord
from leakgrid.tracking import FAIL_FAST
from leakgrid_workers.base.errors import InputError


def sweep_list(home: Home) -> pd.DataFrame:
    """A row per sweep, search and audit, the latest first."""
    rows = []
    with open_ledger(home) as ledger:
        for sweep in ledger.sweeps():
            state = "interrupted" if sweep.state == "running" and not is_held(home, sweep.id) else sweep.state
            counts, started = ledger.count_cells(sweep.id), ledger.last_run(sweep.id)
            when = datetime.fromtimestamp(started).astimezone().isoformat(" ", "minutes") if started else None
            rows.append((sweep.name, sweep.id[:8], sweep.kind, state, sum(counts.values()), counts["finished"], when))
    return pd.DataFrame(rows, columns=["name", "id", "kind", "state", "cells", "finished", "last_run"])


def to_delete(home: Home, name: str, every: bool) -> list[SweepRecord]:
    """There are none if the name is only that of a language model's audit that never finished."""
    if Checkpoints(home).holds_any(stem_of_passes(name)):
        with open_ledger(home) as ledger:
            if any(is_held(home, attempt.id) for attempt in ledger.attempts(name)):
                raise BusyError(f"{name} is running. Stop it before you delete it.")
            if all(sweep.name != name for sweep in ledger.sweeps()):
                return []
    found = find_sweep(name, home)
    with open_ledger(home) as ledger:
        named = [sweep for sweep in ledger.sweeps() if sweep.name == found.name]
    if every or len(named) == 1:
        return named
    if not (len(name) >= 8 and found.id.startswith(name)):
        ids = ", ".join(sweep.id[:8] for sweep in named[:20])
        raise InputError(
            f"{len(named)} sweeps are named {found.name}. Add --all, or give one's id. The latest first: {ids}."
        )
    return [sweep for sweep in named if sweep.id == found.id]


def delete(home: Home, sweeps: list[SweepRecord]) -> Iterator[str]:
    """Delete them, and yield what to tell the user. MLflow is first, so that a failure there can be tried again."""
    uri, left = home.tracking_uri, []
    with open_ledger(home, create=True) as ledger, ExitStack() as locks:
        for sweep in sweeps:
            locks.enter_context(holding(home, sweep.id, f"{sweep.name} is running. Stop it before you delete it."))
        if not uri.startswith("sqlite:///") or Path(uri.removeprefix("sqlite:///")).exists():
            log, ids = home.path / "logs" / "delete.log", [sweep.id for sweep in sweeps]
            target = "leakgrid.tracking.withdrawal:withdraw"
            left = [notice.text for notice in run_child(target, log, FAIL_FAST, home=home, sweep_ids=ids, uri=uri)]
        for sweep in sweeps:
            freed, shared = delete_sweep(home, ledger, sweep)
            kept = f" Cells whose models are kept, since other sweeps use them: {shared:,}." if shared else ""
            yield f"Deleted {sweep.name} {sweep.id[:8]}, which freed {freed / 1e6:,.1f} MB of models and scores.{kept}"
    yield from left


def delete_unfinished(home: Home, name: str) -> Iterator[str]:
    Checkpoints(home).discard_all({stem_of_passes(name)})
    yield f"Deleted the token probabilities that the unfinished audit {name} had saved. It had stored nothing else."
