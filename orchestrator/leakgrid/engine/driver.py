"""The training child: runs what the ledger lacks, stores each result, and audits cells as they complete."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from leakgrid.engine.auditing import audit_cell
from leakgrid.engine.events import Notice, Progress
from leakgrid.engine.processes import Link
from leakgrid.engine.work import Item, Result, describe_error
from leakgrid.home import Home
from leakgrid.ledger import Kind, Ledger, open_ledger
from leakgrid.plan import Plan, Unit
from leakgrid_workers import cost
from leakgrid_workers.errors import LeakgridError

_PRIOR_SECONDS = 10.0
"""How much evidence the static cost model is worth against measured times."""


def drive(link: Link, plan: Plan, home: Home) -> None:
    with open_ledger(home) as ledger:
        sweep = _Sweep(link, plan, ledger)
        sweep.settle_ready()
        if not sweep.items:
            return
        from leakgrid.cluster.scheduler import Scheduler
        from leakgrid.cluster.session import open_cluster

        needs_gpu = any(item.unit.job.uses_torch for item in sweep.items)
        with open_cluster(link, home, plan.spec.resources, needs_gpu) as capacity:
            scheduler = Scheduler(capacity, {**plan.sources, **plan.attachments}, ledger, link.stopping)
            sweep.slots = capacity.slots(needs_gpu)
            sweep.report()
            for wave in sweep.waves():
                for result in scheduler.run(wave):
                    sweep.record(result)


class _Sweep:
    def __init__(self, link: Link, plan: Plan, ledger: Ledger) -> None:
        self._link, self._plan, self._ledger = link, plan, ledger
        self._lacking: dict[int, set[str]] = {}
        self._waiting: dict[str, list[int]] = defaultdict(list)
        self._unsaved: set[str] = set()
        self._audited = ledger.audit_keys()
        self._followers: list[Item] = []
        self._leaders = self._find_work()
        self.items = self._leaders + self._followers
        self.slots = 0
        self._total = sum(item.seconds for item in self.items)
        self._done = self._measured = 0.0
        self._trained = 0

    def _find_work(self) -> list[Item]:
        """The costliest cells first, each cell's jobs together so that it is published early."""
        signals, weights = (
            self._ledger.keys("signals"),
            self._ledger.keys("weights") & self._ledger.keys("curves"),
        )
        training: set[str] = set()
        groups = []
        for position, cell in enumerate(self._plan.cells):
            if cell.audit_key in self._audited:
                continue
            lacking = [
                unit for unit in cell.units() if unit.signals_key not in signals or unit.weights_key not in weights
            ]
            self._lacking[position] = {unit.signals_key for unit in lacking}
            group: list[Item] = []
            for unit in lacking:
                self._waiting[unit.signals_key].append(position)
                if len(self._waiting[unit.signals_key]) > 1:
                    continue
                follows = unit.weights_key in training
                trains = not follows and unit.weights_key not in weights
                item = Item(unit, trains, cost.seconds(unit.job, trains))
                (self._followers if follows else group).append(item)
                if trains:
                    training.add(unit.weights_key)
            groups.append(group)
        groups.sort(key=lambda group: -max((item.seconds for item in group), default=0))
        return [item for group in groups for item in group]

    def waves(self) -> Iterator[list[Item]]:
        """A job that rescores weights from this very run waits for the next wave."""
        wave, waiting = self._leaders, self._followers
        while wave:
            yield wave
            wave, later, retrained = [], [], set()
            for item in [] if self._link.stopping.is_set() else waiting:
                key = item.unit.weights_key
                if key in retrained:
                    later.append(item)
                elif key in self._unsaved:
                    # The fault may have been in the other job's scoring, so this one trains for itself.
                    self._unsaved.remove(key)
                    retrained.add(key)
                    wave.append(replace(item, trains=True))
                else:
                    wave.append(item)
            waiting = later

    def settle_ready(self) -> None:
        for position in [position for position, lacking in self._lacking.items() if not lacking]:
            if not self._link.stopping.is_set():
                self._audit(position)
                self.report()

    def record(self, result: Result) -> None:
        unit = result.item.unit
        if result.outcome:
            self._save(unit, result)
        elif result.item.trains:
            self._unsaved.add(unit.weights_key)
        for position in self._waiting.pop(unit.signals_key):
            if position not in self._lacking:
                continue  # it has failed already
            self._lacking[position].discard(unit.signals_key)
            if not result.outcome:
                self._fail(position, f"repeat {unit.job.first}: {result.cause}")
            elif not self._lacking[position] and not self._link.stopping.is_set():
                self._audit(position)
        self._done += result.item.seconds
        self._measured += result.seconds
        self.report()

    def report(self) -> None:
        pace = (self._measured + _PRIOR_SECONDS) / (self._done + _PRIOR_SECONDS)
        left = pace * (self._total - self._done) / self.slots if self.slots else None
        share = self._done / self._total if self._total else 1.0
        self._link.send(Progress(share, len(self._plan.cells) - len(self._lacking), self._trained, left))

    def _save(self, unit: Unit, result: Result) -> None:
        outcome = result.outcome
        assert outcome is not None
        blobs: dict[tuple[Kind, str], bytes] = {("signals", unit.signals_key): outcome.signals}
        if outcome.weights is not None and outcome.curves is not None:
            blobs |= {
                ("weights", unit.weights_key): outcome.weights,
                ("curves", unit.weights_key): outcome.curves,
            }
            self._trained += unit.job.count
        self._store(blobs, outcome.environment)

    def _store(self, blobs: dict[tuple[Kind, str], bytes], environment: dict[str, str]) -> None:
        try:
            self._ledger.save(blobs, environment)
        except OSError as error:
            raise LeakgridError(f"Can't store a result: {error}. What finished before is kept.") from error

    def _audit(self, position: int) -> None:
        cell = self._plan.cells[position]
        if cell.audit_key not in self._audited:
            try:
                body, details = audit_cell(self._ledger, cell, self._plan.sources[cell.variant.data])
            except Exception as error:
                self._fail(position, describe_error(error))
                return
            self._store({("details", cell.audit_key): details}, {})
            self._ledger.save_audit(cell.audit_key, body)
            self._audited.add(cell.audit_key)
        del self._lacking[position]

    def _fail(self, position: int, cause: str) -> None:
        del self._lacking[position]
        self._ledger.fail_cell(self._plan.sweep_id, position, cause)
        self._link.send(Notice(f"{self._plan.cells[position].name} failed: {cause}", warning=True))
