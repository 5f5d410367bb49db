"""The one writer that drains the ledger to MLflow: while a sweep runs, or afterwards for `sync`."""

import gc
import time
import traceback
from collections.abc import Callable
from dataclasses import astuple

from mlflow.entities import Run, ViewType

from leakgrid.engine.tally import Tally
from leakgrid.processes.children import GRACE_SECONDS, Event, Link, Notice, Published
from leakgrid.reports.outputs import write_outputs
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.store.ledger import Ledger
from leakgrid.store.locks import BusyError, holding
from leakgrid.store.records import SweepRecord
from leakgrid.tracking.runs import MAY_NAME_ROWS, SweepRuns
from leakgrid.tracking.store import PatientClient, describe_failure, remove_files, runs_of
from leakgrid_workers.base.errors import InputError, LeakgridError

_POLL_SECONDS = 0.05, 0.3
"""The least and the most. A large sweep's ledger takes longer to read, and is read less often."""
_LONGEST_PAUSE = 60
_TRIES_AFTER_THE_END = 2


def publish(link: Link, home: Home, sweep_id: str, uri: str) -> None:
    failures = late_failures = published = 0
    with open_ledger(home) as ledger:
        while True:
            try:
                client = PatientClient(uri, link.stopping)
                runs = SweepRuns(client, home, ledger.sweep(sweep_id), link.scratch, after_outage=failures > 0)
                if len(runs.published) > published:  # the last outage was got over, so this one is news
                    failures, published = 0, len(runs.published)
                drain(link, ledger, runs, sweep_id, link.send)
                break
            except InputError:
                raise
            except Exception as error:
                traceback.print_exc()
                cause = describe_failure(error)
            failures += 1
            late_failures += ledger.sweep(sweep_id).state != "running"
            if late_failures >= _TRIES_AFTER_THE_END or link.stopping.is_set():
                raise LeakgridError(cause)
            if failures == 1:
                link.send(Notice(f"Can't write to MLflow, and will try again. The sweep goes on. ({cause})", True))
            resume_at = time.monotonic() + min(2 ** min(failures, 10), _LONGEST_PAUSE)
            while not link.stopping.wait(1) and time.monotonic() < resume_at:
                if ledger.sweep(sweep_id).state != "running":
                    break
    if shortfall := runs.shortfall():
        raise LeakgridError(shortfall)


def drain(link: Link, ledger: Ledger, runs: SweepRuns, sweep_id: str, tell: Callable[[Event], None]) -> None:
    """Until the sweep has ended and is all in MLflow, or a moment after being asked to stop."""
    stop_by = None
    # MLflow makes hundreds of short-lived objects for each run, and each collection would walk all that it imported.
    gc.freeze()
    while True:
        # Read before the cells, so that nothing can settle unseen between the last pass and the end.
        began = time.process_time()
        stopping, state = link.stopping.is_set(), ledger.sweep(sweep_id).state
        tell(Published(len(runs.published), parent_run=astuple(runs.pages)))
        for position, key in ledger.settled_positions(sweep_id).items():
            if runs.is_current(position, key):
                continue
            if link.stopping.is_set():
                stop_by = stop_by or time.monotonic() + GRACE_SECONDS / 4
                if time.monotonic() > stop_by:
                    runs.close("interrupted", ledger)
                    return
            (cell,) = ledger.cells(sweep_id, position, position)
            runs.publish_cell(ledger, cell)
            tell(Published(len(runs.published), parent_run=astuple(runs.pages)))
        # One file at a time while the sweep runs, so that a cell which has just ended doesn't wait for them all.
        has_sent = not stopping and runs.send_a_file(ledger)
        while has_sent and state != "running" and not link.stopping.is_set():
            has_sent = runs.send_a_file(ledger)
        if stopping or state != "running":
            runs.close(state, ledger)
            tell(Published(len(runs.published), not runs.shortfall(), astuple(runs.pages)))
            return
        pause = min(max(100 * (time.process_time() - began), _POLL_SECONDS[0]), _POLL_SECONDS[1])
        link.stopping.wait(0 if has_sent else pause)


def sync(link: Link, home: Home, sweeps: list[SweepRecord], uri: str, are_named: bool) -> None:
    incomplete = 0
    with open_ledger(home, create=True) as ledger:
        for sweep in sweeps:
            if link.stopping.is_set():
                return
            try:
                with holding(home, sweep.id, "it is running, and publishes itself"):
                    outcome, is_whole = _catch_up(link, home, ledger, sweep.id, uri, are_named)
                incomplete += not is_whole
            except BusyError as error:
                outcome = str(error)
            link.send(Notice(f"{sweep.name} {sweep.id[:8]}: {outcome.rstrip('.')}."))
    if incomplete:
        raise LeakgridError(f"Sweeps with files that MLflow has not taken: {incomplete:,}. Sync again once it will.")


def _catch_up(link: Link, home: Home, ledger: Ledger, sweep_id: str, uri: str, is_named: bool) -> tuple[str, bool]:
    """Return what to tell the user, and whether all of the sweep is in MLflow."""
    if ledger.sweep(sweep_id).state == "running":  # its runner died with no last word
        ledger.end_sweep(sweep_id, "interrupted")
    sweep = ledger.sweep(sweep_id)
    folder, has_ended = home.sweep_folder(sweep.name, sweep_id), sweep.state != "interrupted"
    is_whole = has_ended and not ledger.count_cells(sweep_id)["pending"] and ledger.settled_positions(sweep_id)
    if is_whole or (folder / "report.html").exists():  # a restored backup has no report, and an old one may name rows
        write_outputs(ledger, sweep_id, folder)
    tally = Tally(home, sweep_id, is_new_run=False)
    try:
        client = PatientClient(uri, link.stopping)
        earlier = runs_of(client, sweep_id, ViewType.ALL)
        kept = _clear_deleted(client, earlier)
        parents = {run.info.lifecycle_stage for run in earlier if run.data.tags.get("leakgrid.role") == "sweep"}
        if parents == {"deleted"} and not is_named:
            tally.note(Published(0, is_whole=True))
            return f"it was deleted in MLflow, and stays so unless you sync it by name{kept}", True
        runs = SweepRuns(client, home, sweep, link.scratch)
        before = len(runs.published)
        drain(link, ledger, runs, sweep_id, tally.note)
    except Exception as error:
        raise LeakgridError(f"Can't write to MLflow: {describe_failure(error)}") from error
    finally:
        tally.write(now=True)
    done = f"{len(runs.published):,} cells in MLflow, {len(runs.published) - before:,} of them just published"
    return runs.shortfall() or done + kept, not runs.shortfall()


def _clear_deleted(client: PatientClient, runs: list[Run]) -> str:
    """Deleted runs still open, so take any rows off them. Return a sentence to append, if that failed."""
    causes = [remove_files(client, run.info, MAY_NAME_ROWS) for run in runs if run.info.lifecycle_stage != "active"]
    return ". Its deleted runs have files that may name rows, until `mlflow gc` is run there" * any(causes)
