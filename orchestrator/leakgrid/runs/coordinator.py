"""`leakgrid.run`, in the user's process: records the sweep, supervises its two children, and writes the outputs."""

import contextlib
import sqlite3
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum, auto
from multiprocessing.connection import wait
from typing import Any

from filelock import FileLock
from threadpoolctl import threadpool_limits

from leakgrid.cluster.addresses import ClusterWatch, driver_settings
from leakgrid.cluster.precision import with_precision
from leakgrid.engine.forked import ForkedRunner
from leakgrid.engine.looks import settle_sweep
from leakgrid.engine.runner import Item, Runner
from leakgrid.engine.tally import Tally
from leakgrid.findings.judge import judge
from leakgrid.plans import description
from leakgrid.plans.description import begin
from leakgrid.plans.plan import Plan, make_plan
from leakgrid.plans.rehearsal import rehearsed
from leakgrid.processes.children import Child, Ended, Notice, run_child
from leakgrid.reports.outputs import write_outputs
from leakgrid.reports.sweep import Sweep
from leakgrid.runs.progress import Display
from leakgrid.spec.sources import load
from leakgrid.store.attempts import Attempt, record_start
from leakgrid.store.database import open_ledger
from leakgrid.store.files import explaining_full_disk
from leakgrid.store.home import Home, PathLike
from leakgrid.store.ledger import Ledger
from leakgrid.store.locks import holding
from leakgrid.store.records import SweepRecord
from leakgrid.tracking import FAIL_FAST, RunPages
from leakgrid.words.leak import alarms
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.data.download import download

_UNPUBLISHED = "MLflow is not up to date: {}\nThe results are safe in the ledger, and `leakgrid sync` publishes them."


class Start(Enum):
    """Where a plan's jobs are tried first. Those that prove long go on to Ray."""

    ON_RAY = auto()
    IN_THE_DRIVER = auto()
    """In its forks."""
    HERE = auto()
    """In forks of this process, which has their libraries loaded already."""


class _NeedsRay(Exception):
    pass


@dataclass(frozen=True)
class Finished:
    sweep: Sweep
    models_trained: int
    failures: dict[str, str]
    """The cause, by cell name."""
    unpublished: str = ""
    """What MLflow lacks and why, if it lacks anything."""
    parent_run: RunPages | None = None


def run(
    spec: PathLike | Mapping[str, Any],
    *,
    home: PathLike | None = None,
    data_dir: PathLike | None = None,
    progress: bool = True,
) -> Sweep:
    """Run or resume a sweep, given as a file, a bundled spec's name or a mapping.

    In a mapping, `data` may hold a DataFrame as `table`, or arrays as `x` and `y`, and `model.factory` a function.

    A bad spec raises `InputError`. A failed cell doesn't raise: it has a `status` and an `error` in
    `results()`. Ray and MLflow run in child processes, so the caller's own are left as they were.
    """
    place = Home.locate(home, data_dir)
    cluster = driver_settings(place)
    return run_plan(
        prepare(spec, place, cluster, wants_search=False), place, Display(quiet=not progress), cluster
    ).sweep


def prepare(
    spec: PathLike | Mapping[str, Any],
    home: Home,
    cluster: dict[str, str],
    overrides: Sequence[str] = (),
    *,
    wants_search: bool,
) -> Plan:
    def planner() -> Plan:
        plan = make_plan(spec, home, overrides)
        if plan.spec.search and not wants_search:
            raise InputError("This spec is a search. Use leakgrid search, or run all its grid with --set search=null.")
        if wants_search and not plan.spec.search:
            raise InputError("A search needs a floor. Add to the spec, say, search: {min_test_accuracy: 0.9}")
        return plan

    with contextlib.suppress(LeakgridError):  # a spec that can't be read has no name
        named = load(spec, [each for each in overrides if each.startswith("name=")])
        record_start(home, str(named.values.get("name")))
    return with_precision(rehearsed(with_data(planner, home), home), home, cluster)


def with_data(planner: Callable[[], Plan], home: Home) -> Plan:
    """Plan, downloading the data only once the spec is known to be good."""
    plan = planner()
    if not plan.absent:
        return plan
    if home.data_dir and not home.data_dir.is_dir():
        raise InputError(f"The data directory {home.data_dir} does not exist.")
    home.create()
    with explaining_full_disk(home.path), FileLock(home.path / "locks" / "download"):
        for config in {source.config.kind: source.config for source in plan.absent}.values():
            download(config, home.data_folders)
    return planner()


def run_plan(
    plan: Plan, home: Home, display: Display, cluster: dict[str, str], first: Start = Start.ON_RAY
) -> Finished:
    """`cluster` has the driver's settings, from `leakgrid.cluster.addresses`."""
    sweep = Sweep(plan.spec.name, plan.sweep_id, home)
    busy = f"{sweep.name} is already running in {home.path}, with this very spec."
    with open_ledger(home, create=True) as ledger, holding(home, sweep.id, busy), ExitStack() as stack:
        begin(ledger, plan)
        is_audit = ledger.sweep(sweep.id).kind == "audit"
        if not is_audit:  # an audit's attempt began before its model was scored
            stack.enter_context(Attempt(home, sweep.name, "a study" if plan.spec.study else "a spec")).led_to(sweep.id)
        tally = Tally(home, sweep.id, is_new_run=True)
        stack.callback(tally.write, now=True)
        stack.enter_context(display.showing(sweep.name, sweep.id, 0 if is_audit else plan.cells_to_run))
        for note in description.notes(plan):
            display.show(Notice(note))

        def start(role: str, target: str, settings: dict[str, str], **arguments: Any) -> Child:
            log = home.path / "logs" / f"{sweep.folder.name}-{role}.log"
            child = Child(target, {"home": home, **arguments}, log, settings)
            stack.callback(child.end)
            child.start()
            children.append(child)
            return child

        children: list[Child] = []
        unpublished: list[str] = []
        try:
            target = "leakgrid.tracking.publisher:publish"
            publisher = start("mlflow", target, FAIL_FAST, sweep_id=sweep.id, uri=home.tracking_uri)
            is_done = ledger.count_cells(sweep.id)["finished"] >= plan.cells_to_run
            if not (is_done or (first is Start.HERE and _settled_here(plan, home, ledger, display, tally))):
                function = "drive_search" if plan.picks_its_cells else "drive_sweep"
                options = {"tries_forks": True} if first is Start.IN_THE_DRIVER else {}
                driver = start("ray", f"leakgrid.cluster.drivers:{function}", cluster, plan=plan, **options)
                watch = ClusterWatch(home, cluster)
                if error := _follow(driver, publisher, children, display, tally, unpublished, watch.check_services):
                    raise watch.explain(error)
            display.set_stage("writing the report")
            tally.write(now=True)
            write_outputs(ledger, sweep.id, sweep.folder)
        except BaseException as error:
            with contextlib.suppress(sqlite3.Error):  # the disk may be full, and the first error says more
                ledger.end_sweep(sweep.id, "failed" if isinstance(error, Exception) else "interrupted")
                if isinstance(error, InputError) and not ledger.count_cells(sweep.id)["finished"]:
                    ledger.set_aside(sweep.id)  # a request that the cluster refused must not hide earlier results
            display.set_stage("stopping")
            for child in children:
                child.ask_to_stop()
            raise

        failures = {cell.name: cell.error for cell in ledger.cells(sweep.id) if cell.error}
        ledger.end_sweep(sweep.id, "failed" if failures else "finished")
        display.set_stage("publishing")
        if publisher in children:
            _follow(publisher, publisher, children, display, tally, unpublished)
        for text in alarms(judge(sweep._stored())) if any(cell.recipe.privacy for cell in plan.cells) else ():
            display.show(Notice(text, warning=True))
        display.set_stage("done")
    parent_run = RunPages(*display.parent_run) if display.parent_run else None
    return Finished(sweep, display.models_trained, failures, "".join(unpublished), parent_run)


def publish_stored(home: Home, sweeps: list[SweepRecord], are_named: bool) -> Iterator[Notice]:
    """Write the sweeps' reports again, and bring their runs in MLflow up to date."""
    log, target = home.path / "logs" / "sync.log", "leakgrid.tracking.publisher:sync"
    return run_child(target, log, FAIL_FAST, home=home, sweeps=sweeps, uri=home.tracking_uri, are_named=are_named)


def published_again(finished: Finished, home: Home) -> Finished:
    try:
        list(publish_stored(home, [finished.sweep._stored().sweep], are_named=False))
    except LeakgridError as error:
        return replace(finished, unpublished=_UNPUBLISHED.format(error))
    return replace(finished, unpublished="")


def _settled_here(plan: Plan, home: Home, ledger: Ledger, display: Display, tally: Tally) -> bool:
    """Return False if some jobs are left for Ray. What was done until then is stored."""

    def on_ray(items: list[Item]) -> Runner:
        display.keep_count()
        raise _NeedsRay

    never = threading.Event()  # an interrupt comes as an exception
    with contextlib.suppress(_NeedsRay), threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for event in settle_sweep(plan, home, ledger, never, lambda _: ForkedRunner(plan.cargo, never, on_ray)):
            display.show(event)
            display.tick()
            tally.note(event)
            tally.write()
        return True
    return False


def _follow(
    awaited: Child,
    publisher: Child,
    children: list[Child],
    display: Display,
    tally: Tally,
    unpublished: list[str],
    check: Callable[[], None] = lambda: None,
) -> LeakgridError | None:
    """Show every child's events until `awaited` ends, and return its error. Ended children leave the list.

    The publisher's error is added to `unpublished`.
    """
    while True:
        ready = wait([child.connection for child in children], timeout=1)
        check()
        display.tick()
        tally.write()
        for child in [child for child in children if child.connection in ready]:
            event = child.receive()
            if not isinstance(event, Ended):
                display.show(event)
                tally.note(event)
                continue
            children.remove(child)
            if event.error and child is publisher:
                unpublished.append(_UNPUBLISHED.format(event.error))
                display.show(Notice(unpublished[-1], warning=True))
            if child is awaited:
                return event.error
