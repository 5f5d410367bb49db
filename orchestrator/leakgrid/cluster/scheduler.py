"""Runs jobs as Ray Core tasks: packs the small ones, bounds what is in flight, and retries lost workers."""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from leakgrid.cluster import tasks
from leakgrid.cluster.session import Capacity
from leakgrid.engine.work import Item, Result, pack_items
from leakgrid.ledger import Ledger
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.rows import Source
from leakgrid_workers.errors import LeakgridError

ATTEMPTS = 3
_CPU_PACK_SECONDS = 1.0
_GPU_PACK_SECONDS = 600.0  # of CPU time: enough to repay a new process and CUDA's start


@dataclass(frozen=True)
class _Pack:
    items: deque[Item]
    """Those that have not reported yet."""
    on_gpu: bool


class Scheduler:
    def __init__(
        self, capacity: Capacity, cargo: dict[Any, Source | bytes], ledger: Ledger, stopping: threading.Event
    ) -> None:
        """`cargo` has each source by its data's settings, and each attachment by its key."""
        self._capacity, self._cargo, self._ledger, self._stopping = capacity, cargo, ledger, stopping
        self._shipped: dict[DataConfig | str, Any] = {}
        self._losses: Counter[str] = Counter()
        self._queue: deque[_Pack] = deque()
        self._running: dict[Any, _Pack] = {}

    def run(self, items: list[Item]) -> Iterator[Result]:
        """Yield one result per item. Once asked to stop, yield only those that have finished already."""
        capacity = self._capacity
        for on_gpu, target in ((True, _GPU_PACK_SECONDS), (False, _CPU_PACK_SECONDS)):
            chosen = [item for item in items if on_gpu == (item.unit.job.uses_torch and capacity.gpus > 0)]
            self._queue += [_Pack(deque(pack), on_gpu) for pack in pack_items(chosen, target, capacity.slots(on_gpu))]

        # Tasks queued behind the running ones keep the workers busy while the driver audits.
        in_flight = capacity.workers or 2 * capacity.cpu_slots
        while self._queue or self._running:
            stopping = self._stopping.is_set()
            while self._queue and len(self._running) < in_flight and not stopping:
                yield from self._submit(self._queue.popleft())
            ready, _ = ray.wait(list(self._running), timeout=0 if stopping else 0.25)
            if ready:
                yield from self._collect(ready[0])
            elif stopping:
                return

    def _submit(self, pack: _Pack) -> Iterator[Result]:
        arguments = []
        for item in list(pack.items):
            unit, recipe = item.unit, item.unit.job.recipe
            try:
                weights = None if item.trains else self._ledger.load("weights", unit.weights_key)
            except LeakgridError as error:
                pack.items.remove(item)
                yield Result(item, None, str(error), 0.0)
                continue
            attachment = recipe.model.attachment
            arguments.append((unit.job, self._ship(recipe.data), weights, attachment and self._ship(attachment)))
        if arguments:
            task = (tasks.on_gpu if pack.on_gpu else tasks.on_cpu).options(
                name=pack.items[0].unit.cell_name,
                num_cpus=self._capacity.threads,
                num_gpus=self._capacity.gpus if pack.on_gpu else 0,
            )
            self._running[task.remote(arguments, "cuda" if pack.on_gpu else "cpu")] = pack

    def _ship(self, key: DataConfig | str) -> Any:
        if key not in self._shipped:
            self._shipped[key] = ray.put(self._cargo[key])
        return self._shipped[key]

    def _collect(self, stream: Any) -> Iterator[Result]:
        pack = self._running[stream]
        try:
            report: tasks.Report = ray.get(next(stream))
        except (RayError, StopIteration) as error:
            del self._running[stream]
            yield from self._retry(pack, error)
            return
        item = pack.items.popleft()
        if not pack.items:
            del self._running[stream]
        yield Result(item, *report)

    def _retry(self, pack: _Pack, error: Exception) -> Iterator[Result]:
        """Blame only the job that was running. The rest of its pack never started."""
        suspect = pack.items.popleft()
        if pack.items:
            self._queue.appendleft(pack)
        self._losses[suspect.unit.signals_key] += 1
        if self._losses[suspect.unit.signals_key] < ATTEMPTS:
            self._queue.appendleft(_Pack(deque([suspect]), pack.on_gpu))
        else:
            detail = " ".join(str(error).split())[:1000]
            advice = "If memory ran out, lower resources.workers or train.batch_size"
            yield Result(suspect, None, f"its worker was lost {ATTEMPTS} times. {advice}. Ray says: {detail}", 0.0)
