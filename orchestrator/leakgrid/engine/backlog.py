"""Taking cells to their results: runs the jobs that the ledger lacks, and audits each cell as it completes."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from filelock import FileLock

from leakgrid.engine.records import audit_cell
from leakgrid.engine.runner import Advance, Item, Result, Retry, Runner, Stall, Supplies, describe_error
from leakgrid.engine.tally import Meter
from leakgrid.plans.plan import Cell, Plan, Unit
from leakgrid.processes.children import Notice, Progress
from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.home import Home
from leakgrid.store.ledger import Kind, Ledger
from leakgrid_workers.base.errors import LeakgridError
from leakgrid_workers.base.updates import Checkpointing
from leakgrid_workers.jobs.job import Outcome
from leakgrid_workers.settings.existing import GivenModel

Events = Iterator[Notice | Progress]

_NO_CHECKPOINTS = (
    "This model's attributes or globals change as it trains, or can't be read, so it gets no checkpoints, and starts "
    "again if its worker is lost. Keep such state in buffers."
)
_CHECKPOINT_SECONDS = 300


class Backlog:
    def __init__(self, plan: Plan, home: Home, ledger: Ledger, stopping: threading.Event) -> None:
        self._plan, self._ledger, self._stopping = plan, ledger, stopping
        self._keeper = Keeper(home, ledger, plan.spec.resources.checkpoint_seconds)
        self._cells: dict[int, Cell] = {}
        self._lacking: dict[int, set[str]] = {}
        self._waiting: dict[str, list[int]] = defaultdict(list)
        self._next_wave: list[Item] = []
        """Jobs that score weights from this very run."""
        self._meter, self._warned, self._stalled = Meter(), set[str](), set[str]()

    def settle(self, cells: dict[int, Cell], runner_for: Callable[[list[Item]], Runner]) -> Events:
        """Take these cells, by position, to their audits. `runner_for` is called only if some job must run.

        While jobs run this yields at least once a second, unless it is auditing.
        """
        self._cells |= cells
        wave = self._find_work(cells)
        self._meter.add(items := wave + self._next_wave)
        for position in [position for position, lacking in self._lacking.items() if not lacking]:
            if not self._stopping.is_set():
                yield from self._audit(position)
                yield replace(self._meter.progress(1, self._cells_done, 0), seconds_left=None)
        if items and not self._stopping.is_set():
            yield from self._run(wave, runner_for(items), any(item.unit.job.family.USES_TORCH for item in items))

    @property
    def _cells_done(self) -> int:
        return len(self._cells) - len(self._lacking)

    def _find_work(self, cells: dict[int, Cell]) -> list[Item]:
        """The costliest cells first, each cell's jobs together so that it is published early."""
        ledger, groups = self._ledger, []
        audited, signals = ledger.audit_keys(), ledger.keys("signals")
        weights, training = ledger.keys("weights") & ledger.keys("curves"), set[str]()
        for position, cell in cells.items():
            if cell.audit_key in audited:
                continue
            lacking = [
                unit for unit in cell.units() if unit.signals_key not in signals or unit.weights_key not in weights
            ]
            self._lacking[position] = {unit.signals_key for unit in lacking}
            self._keeper.stale |= self._lacking[position] & signals
            group: list[Item] = []
            for unit in lacking:
                self._waiting[unit.signals_key].append(position)
                if len(self._waiting[unit.signals_key]) > 1:
                    continue
                follows = unit.weights_key in training
                trains = not follows and unit.weights_key not in weights
                (self._next_wave if follows else group).append(Item(unit, unit.job.seconds(trains)))
                if trains:
                    training.add(unit.weights_key)
            groups.append(group)
        groups.sort(key=lambda group: -max((item.seconds for item in group), default=0))
        return [item for group in groups for item in group]

    def _run(self, wave: list[Item], runner: Runner, on_gpu: bool) -> Events:
        runner.abandon(self._is_wanted)
        while wave and not self._stopping.is_set():
            for event in runner.run(wave, self._supply):
                if isinstance(event, Result | Advance | Retry):
                    self._stalled.discard(event.item.unit.signals_key)
                if isinstance(event, Result):
                    yield from self._record(event)
                elif isinstance(event, Advance):
                    yield from self._advance(event)
                elif isinstance(event, Retry):
                    self._meter.retry(event.item)
                    yield Notice(f"{_name(event.item)} is being retried: {event.cause}.", warning=True)
                elif isinstance(event, Stall):
                    self._stalled.add(event.item.unit.signals_key)
                    yield _silence(event)
                elif event:
                    yield event
                running = {cell for item in runner.running() for cell in self._waiting[item.unit.signals_key]}
                now = self._meter.progress(runner.slots(on_gpu), self._cells_done, len(running & self._lacking.keys()))
                yield replace(now, seconds_left=None) if self._stalled else now
            wave, self._next_wave = self._next_wave, []

    def _is_wanted(self, item: Item) -> bool:
        """False once every cell that needs it has failed."""
        return any(position in self._lacking for position in self._waiting[item.unit.signals_key])

    def _supply(self, item: Item) -> Supplies | Result:
        return self._keeper.supply(item) if self._is_wanted(item) else Result(item)

    def _advance(self, event: Advance) -> Events:
        item, update = event.item, event.update
        self._meter.advance(item, update)
        if update.checkpoint:
            self._keeper.checkpoints.save(item.unit.weights_key, update.checkpoint)
        if update.resumed:
            yield Notice(f"{_name(item)} resumes from its checkpoint at epoch {update.epochs}.")
        if update.cannot_checkpoint:
            yield from self._warn_once(_NO_CHECKPOINTS)
        if update.graph_problem:
            yield from self._warn_once("Training without a CUDA graph, which is slower: ", update.graph_problem)

    def _warn_once(self, text: str, detail: str = "") -> Events:
        if text not in self._warned:
            self._warned.add(text)
            yield Notice(text + detail, warning=True)

    def _record(self, result: Result) -> Events:
        item, unit = result.item, result.item.unit
        kept = self._keeper.keep(unit, result.outcome) if result.outcome else None
        if kept == "overtaken":
            self._next_wave.append(item)
            return
        self._meter.finish(item, result.seconds, trained=kept == "trained")
        for position in self._waiting.pop(unit.signals_key):
            if position not in self._lacking:
                continue  # it has failed already
            self._lacking[position].discard(unit.signals_key)
            if result.cause:
                yield self._fail(position, f"repeat {unit.job.first}: {result.cause}")
            elif not self._lacking[position] and not self._stopping.is_set():
                yield from self._audit(position)

    def _audit(self, position: int) -> Events:
        cell = self._cells[position]
        if not self._ledger.has_audit(cell.audit_key):
            try:
                record, details = audit_cell(self._ledger, cell, self._plan.sources[cell.variant.data])
            except Exception as error:
                yield self._fail(position, describe_error(error))
                return
            self._ledger.save({("details", cell.audit_key): details}, {})
            self._ledger.save_audit(cell.audit_key, record)
        del self._lacking[position]

    def _fail(self, position: int, cause: str) -> Notice:
        del self._lacking[position]
        self._ledger.fail_cell(self._plan.sweep_id, position, cause)
        return Notice(f"{self._cells[position].name} failed: {cause}", warning=True)


def _name(item: Item) -> str:
    return f"{item.unit.cell_name}, repeat {item.unit.job.first},"


def _silence(stall: Stall) -> Notice:
    if isinstance(stall.item.unit.job.recipe.model, GivenModel):  # its fit never reports, and it has no spec
        return Notice(f"A reference model has been training for {stall.seconds:.0f} s. Ctrl-C keeps the finished ones.")
    text = (
        f"{_name(stall.item)} has shown no progress for {stall.seconds:.0f} s. It may be slow, or it may have hung. "
        "resources.timeout, in seconds, would fail such a model."
    )
    return Notice(text, warning=True, stage="waiting for a model that shows no progress")


class Keeper:
    """Supplies jobs from the ledger and stores their outcomes, while other sweeps may be doing the same.

    The first result to be stored stands. On a GPU a second would differ, and contradict audits of the first.
    """

    def __init__(self, home: Home, ledger: Ledger, checkpoint_seconds: float | None) -> None:
        self._ledger, self._lock = ledger, FileLock(home.path / "locks" / "store")
        self._interval = _CHECKPOINT_SECONDS if checkpoint_seconds is None else checkpoint_seconds
        self.checkpoints = Checkpoints(home)
        self.stale: set[str] = set()
        """Keys of signals whose weights were deleted."""

    def supply(self, item: Item) -> Supplies | Result:
        unit = item.unit
        if not self._has_weights(unit):
            return Supplies(None, Checkpointing(self._interval, self.checkpoints.load(unit.weights_key)))
        if self._has_signals(unit):
            return Result(item)
        try:
            return Supplies(self._ledger.load("weights", unit.weights_key))
        except LeakgridError as error:
            return Result(item, cause=str(error))

    def keep(self, unit: Unit, outcome: Outcome) -> Literal["trained", "scored", "overtaken"]:
        """Store the outcome. Return "overtaken" if other weights were stored meanwhile, and are still to be scored."""
        blobs: dict[tuple[Kind, str], bytes] = {("signals", unit.signals_key): outcome.signals}
        with self._lock:
            if outcome.weights is not None and outcome.curves is not None and not self._has_weights(unit):
                blobs |= {("weights", unit.weights_key): outcome.weights, ("curves", unit.weights_key): outcome.curves}
            elif self._has_signals(unit):
                blobs = {}
            elif outcome.weights is not None and not self._ledger.holds("weights", unit.weights_key, outcome.weights):
                return "overtaken"
            self._ledger.save(blobs, outcome.environment)
        self.stale.discard(unit.signals_key)
        self.checkpoints.discard(unit.weights_key)
        return "trained" if len(blobs) > 1 else "scored"

    def _has_weights(self, unit: Unit) -> bool:
        return self._ledger.holds("weights", unit.weights_key) and self._ledger.holds("curves", unit.weights_key)

    def _has_signals(self, unit: Unit) -> bool:
        return unit.signals_key not in self.stale and self._ledger.holds("signals", unit.signals_key)
