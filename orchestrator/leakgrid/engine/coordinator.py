"""The user's process: records the sweep, supervises the two children, and writes the outputs."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import metadata
from multiprocessing.connection import wait
from typing import Any

from filelock import FileLock, Timeout

from leakgrid import describe
from leakgrid.engine.events import Ended, Notice
from leakgrid.engine.processes import Child
from leakgrid.engine.progress import Display
from leakgrid.home import Home, PathLike
from leakgrid.ledger import Ledger, SweepRecord, open_ledger
from leakgrid.outputs import write_outputs
from leakgrid.plan import Plan, make_plan
from leakgrid.results import Sweep
from leakgrid_workers.data.download import download
from leakgrid_workers.errors import InputError, LeakgridError

_PACKAGES = ("leakgrid", "torch", "torchvision", "numpy", "scipy", "scikit-learn", "ray", "mlflow")
# An outage must fail at once, so that the publisher can back off by itself.
_FAIL_FAST = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}


@dataclass(frozen=True)
class Finished:
    sweep: Sweep
    models_trained: int
    failures: dict[str, str]
    """The cause, by cell name."""


def prepare(spec: PathLike | Mapping[str, Any], home: Home, overrides: Sequence[str] = ()) -> Plan:
    """Plan, downloading the data only once the spec is known to be good."""
    plan = make_plan(spec, home, overrides)
    if not plan.absent:
        return plan
    if home.data_dir and not home.data_dir.is_dir():
        raise InputError(f"The data directory {home.data_dir} does not exist.")
    home.create()
    with FileLock(home.path / "locks" / "download"):
        for config in {source.config.kind: source.config for source in plan.absent}.values():
            download(config, home.data_folders)
    return make_plan(spec, home, overrides)


def run_plan(plan: Plan, home: Home, display: Display) -> Finished:
    sweep = Sweep(plan.spec.name, plan.sweep_id, home)
    with open_ledger(home, create=True) as ledger, _sole_runner(sweep, home), ExitStack() as stack:
        _begin(ledger, plan)
        stack.enter_context(display.showing(plan.spec.name, len(plan.cells)))
        for note in describe.notes(plan):
            display.show(Notice(note))

        def start(role: str, target: str, settings: dict[str, str], **arguments: Any) -> Child:
            log = home.path / "logs" / f"{sweep.folder.name}-{role}.log"
            child = Child(target, {"home": home, **arguments}, log, settings)
            stack.callback(child.end)
            child.start()
            return child

        children = []
        try:
            publisher = start(
                "mlflow",
                "leakgrid.tracking.publisher:publish",
                _FAIL_FAST,
                sweep_id=sweep.id,
                uri=home.tracking_uri,
            )
            children.append(publisher)
            if len(ledger.settled_positions(sweep.id)) < len(plan.cells):
                driver = start("ray", "leakgrid.engine.driver:drive", {}, plan=plan)
                children.append(driver)
                if error := _follow(driver, children, display):
                    raise error
            display.set_stage("writing the report")
            write_outputs(ledger, sweep.id, sweep.folder)
        except BaseException as error:
            ledger.end_sweep(sweep.id, "failed" if isinstance(error, Exception) else "interrupted")
            display.set_stage("stopping")
            for child in children:
                child.ask_to_stop()
            raise

        failures = {cell.name: cell.error for cell in ledger.cells(sweep.id) if cell.error}
        ledger.end_sweep(sweep.id, "failed" if failures else "finished")
        display.set_stage("publishing")
        if publisher in children:
            _follow(publisher, children, display)
    return Finished(sweep, display.models_trained, failures)


@contextmanager
def _sole_runner(sweep: Sweep, home: Home) -> Iterator[None]:
    lock = FileLock(home.path / "locks" / sweep.id)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{sweep.name} is already running in {home.path}.") from None
    try:
        yield
    finally:
        lock.release()


def _begin(ledger: Ledger, plan: Plan) -> None:
    # A cell whose files were deleted is made again whole, so that its row and its examples always agree.
    audited, details = ledger.audit_keys(), ledger.keys("details")
    signals, weights = ledger.keys("signals"), ledger.keys("weights")
    ledger.drop_audits(
        cell.audit_key
        for cell in plan.cells
        if cell.audit_key in audited
        and (
            cell.audit_key not in details
            or any(unit.signals_key not in signals or unit.weights_key not in weights for unit in cell.units())
        )
    )
    ledger.save({("names", each.config.names_key): each.names for each in plan.readings.values()}, {})
    versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}}
    record = SweepRecord(plan.sweep_id, plan.spec.name, describe.resolved_spec(plan), versions, "running")
    bodies = (
        {
            "name": cell.name,
            "axes": cell.axes,
            "settings": describe.settings(cell),
            "facts": describe.facts(cell),
        }
        for cell in plan.cells
    )
    ledger.begin_sweep(record, zip((cell.audit_key for cell in plan.cells), bodies, strict=True))


def _follow(awaited: Child, children: list[Child], display: Display) -> LeakgridError | None:
    """Show every child's events until `awaited` ends, and return its error. Ended children leave the list."""
    publisher = children[0]
    while True:
        ready = wait([child.connection for child in children], timeout=1)
        display.tick()
        for child in [child for child in children if child.connection in ready]:
            event = child.receive()
            if not isinstance(event, Ended):
                display.show(event)
                continue
            children.remove(child)
            if event.error and child is publisher:
                advice = "The results are safe in the ledger: run the spec again to publish them."
                display.show(Notice(f"MLflow is not up to date: {event.error}\n{advice}", warning=True))
            if child is awaited:
                return event.error
