"""The `Runner` that uses Ray Core tasks: it packs small jobs, bounds what is in flight, and retries lost workers."""

import gc
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, RayTaskError

from leakgrid.cluster.session import NOT_ON_GPU_PODS, Request, describe, live_nodes, may_grow
from leakgrid.engine.runner import (
    CPU_PACK_SECONDS,
    MEMORY_REMEDY,
    OUT_OF_MEMORY,
    Advance,
    Item,
    Report,
    Result,
    Retry,
    RunEvents,
    Stall,
    Supplies,
    Supply,
    pack_items,
    run_jobs,
)
from leakgrid.processes import loopback
from leakgrid.processes.children import Notice
from leakgrid_workers.base.errors import LeakgridError
from leakgrid_workers.base.updates import Update
from leakgrid_workers.base.version import source_digest
from leakgrid_workers.jobs.job import Job

ATTEMPTS = 3
_GPU_PACK_SECONDS = 600.0  # of CPU time: enough to repay a new process and CUDA's start
_LOOK_SECONDS, _CHECK_SECONDS = 3, 0.5
_GRACE_SECONDS = 1
"""A job that nobody wants may run this long, since ending it costs a worker that takes seconds to replace."""
_LEAST_SILENCE, _MOST_SILENCE, _SILENCE_PER_SECOND = 90, 900, 20
"""A job is named once it has said nothing for so many times its estimate, within these bounds."""
_LEAST_DEMAND = 32
"""An autoscaler adds nodes only for the tasks that it sees waiting."""


class Cargo:
    """Each value goes into the object store once, and Ray copies it to a node when a task there first needs it."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = dict(values)

    def reference(self, key: Any) -> Any:
        if not isinstance(self._values[key], ray.ObjectRef):
            self._values[key] = ray.put(self._values[key])
        return self._values[key]


@dataclass
class _Pack:
    items: deque[Item]
    """Those that have not reported yet."""
    gpus: float
    began: float | None = None
    """When its first item started. None while Ray has not started the task."""
    heard: float | None = None
    """When that item last gave a sign of progress. None once its silence has been reported."""


class RayRunner:
    def __init__(self, request: Request, cargo: Cargo, stopping: threading.Event) -> None:
        self._request, self._cargo, self._stopping = request, cargo, stopping
        self._losses: Counter[str] = Counter()
        self._queue: deque[_Pack] = deque()
        self._running: dict[Any, _Pack] = {}
        self._is_wanted: Callable[[Item], bool] = lambda _: True
        self._nodes, self._looked = live_nodes(), time.monotonic()
        self._checked = self._looked
        self._stranded_since: float | None = None

    def abandon(self, is_wanted: Callable[[Item], bool]) -> None:
        self._is_wanted = is_wanted

    def slots(self, on_gpu: bool) -> int:
        slots = self._request.slots(self._nodes, on_gpu)
        return min(slots, self._request.workers or slots)

    def running(self) -> list[Item]:
        """The item at the head of each task that Ray has."""
        return [pack.items[0] for pack in self._running.values()]

    def run(self, items: list[Item], supply: Supply) -> RunEvents:
        """Yield one result per item, and None while nothing happens. Once asked to stop, yield only what is in."""
        for on_gpu, target in ((True, _GPU_PACK_SECONDS), (False, CPU_PACK_SECONDS)):
            chosen = [item for item in items if on_gpu == (item.unit.job.family.USES_TORCH and self._request.gpus > 0)]
            packs = pack_items(chosen, target, self.slots(on_gpu))
            self._queue += [_Pack(deque(pack), self._request.gpus * on_gpu) for pack in packs]

        while self._queue or self._running:
            stopping = self._stopping.is_set()
            while self._queue and self._has_room() and not stopping:
                yield from self._submit(self._queue.popleft(), supply)
            ready, _ = ray.wait(list(self._running), timeout=0 if stopping else 0.25)
            if ready:
                yield from self._collect(ready[0])
            elif stopping:
                return
            else:
                yield None
            yield from self._look_at_jobs()
            yield from self._look_at_nodes()

    def _has_room(self) -> bool:
        """Whether to submit another task. Workers should be kept busy while the driver stores results and audits."""
        count, workers = len(self._running), self._request.workers
        if not workers:
            return count < max(2 * self.slots(False), _LEAST_DEMAND if may_grow(self._nodes) else 1)
        if not workers <= count < 2 * workers:
            return count < workers
        # Ray would run a queued task at once, so here one is added only for each that has ended.
        ended, _ = ray.wait([stream.completed() for stream in self._running], num_returns=count, timeout=0)
        return count - len(ended) < workers

    def _look_at_jobs(self) -> RunEvents:
        """End the jobs that are not wanted or are out of time, and name those that are silent."""
        now, timeout = time.monotonic(), self._request.timeout or math.inf
        if now - self._checked < _CHECK_SECONDS or not self._running:
            return
        # One that has spoken while the driver was busy is not late.
        self._checked, streams = now, list(self._running)
        for stream in ray.wait(streams, num_returns=len(streams), timeout=0)[1]:
            pack = self._running[stream]
            item, seconds = pack.items[0], now - (pack.began or now)
            patience = min(max(_SILENCE_PER_SECOND * item.seconds, _LEAST_SILENCE), _MOST_SILENCE, timeout / 2)
            if not self._is_wanted(item) and (pack.began is None or seconds > _GRACE_SECONDS):
                yield Result(self._end(stream))
            elif seconds > timeout:
                yield Result(
                    self._end(stream), cause=f"it was stopped after {timeout:g} s, which is resources.timeout."
                )
            elif pack.heard and (silence := now - pack.heard) > patience:
                pack.heard = None
                yield Stall(item, silence)

    def _end(self, stream: Any) -> Item:
        """End a task that is still at work, and return the item that it was on.

        One that is ending by itself is only dropped, since Ray can crash a driver that cancels a task as it finishes.
        """
        ray.cancel(stream, force=True)
        return self._drop(stream)

    def _drop(self, stream: Any) -> Item:
        """Stop following a task, and return the item that it was on. The rest of its pack is queued again."""
        pack = self._running.pop(stream)
        item = pack.items.popleft()
        if pack.items:
            self._queue.appendleft(_Pack(pack.items, pack.gpus))
        return item

    def _look_at_nodes(self) -> RunEvents:
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._nodes, self._looked = live_nodes(), time.monotonic()
        if not (stranded := [pack for pack in self._running.values() if not self.slots(pack.gpus > 0)]):
            self._stranded_since = None
            return
        wanted, most = describe(self._request, stranded[0].gpus > 0), self._request.node_seconds
        if self._stranded_since is None:
            self._stranded_since = self._looked
            yield Notice(f"No node is left that can run a task of {wanted}. Waiting for one to join.", warning=True)
        elif self._looked - self._stranded_since > most:
            raise LeakgridError(
                f"No node for a task of {wanted} has joined in {most:g} s. Finished models are kept: run it again to "
                "resume. resources.timeout sets this wait."
            )

    def _submit(self, pack: _Pack, supply: Supply) -> RunEvents:
        jobs, cargo = [], dict[Any, Any]()
        for item in list(pack.items):
            if isinstance(supplies := supply(item), Result):
                pack.items.remove(item)
                yield supplies
                continue
            jobs.append((job := item.unit.job, supplies))
            cargo |= {key: self._cargo.reference(key) for key in (job.recipe.data, job.recipe.model.attachment) if key}
        if jobs:
            first, *others = dict.fromkeys(item.unit.cell_name for item in pack.items)
            task = (_gpu_task if pack.gpus else _cpu_task).options(
                name=f"{first} and {len(others)} more" if others else first,
                num_cpus=self._request.threads,
                num_gpus=pack.gpus,
                label_selector=None if pack.gpus else NOT_ON_GPU_PODS,
            )
            device = self._request.gpu_device if pack.gpus else "cpu"
            self._running[task.remote(jobs, cargo, device, source_digest(), pack.gpus > 0)] = pack

    def _collect(self, stream: Any) -> RunEvents:
        pack = self._running[stream]
        try:
            report: Update | Report | None = ray.get(next(stream))
        except (RayTaskError, StopIteration) as error:
            yield from self._retry(self._drop(stream), pack, error)
            return
        except RayError as error:  # if only a result was lost, the task is still at work
            yield from self._retry(self._end(stream), pack, error)
            return
        pack.heard = time.monotonic()
        if isinstance(report, Update):
            if report.checkpoint:  # a long job may be pre-empted any number of times, so long as it gets on
                del self._losses[pack.items[0].unit.signals_key]
            yield Advance(pack.items[0], report)
            return
        pack.began = pack.heard
        if report is None:
            return
        if pack.gpus and (cause := report[1]):
            # After most CUDA errors a process can do nothing more, so a GPU task ends itself at any failure.
            if cause.startswith(OUT_OF_MEMORY) and pack.gpus < 1:
                pack.gpus = min(2 * pack.gpus, 1)
                self._queue.appendleft(_Pack(deque([item := self._drop(stream)]), pack.gpus))
                yield Retry(item, f"its share of the GPU ran out of memory, so it now asks for {pack.gpus:g}")
            else:
                yield Result(self._drop(stream), *report)
            return
        item = pack.items.popleft()
        if not pack.items:
            del self._running[stream]
        yield Result(item, *report)

    def _retry(self, suspect: Item, pack: _Pack, error: Exception) -> RunEvents:
        self._losses[suspect.unit.signals_key] += 1
        is_memory = isinstance(error, OutOfMemoryError)
        lost = "node" if isinstance(error, NodeDiedError) else "worker"
        what = "node ran out of memory" if is_memory else f"{lost} was lost"
        if not self._is_wanted(suspect):
            yield Result(suspect)
        elif self._losses[suspect.unit.signals_key] < ATTEMPTS:
            self._queue.appendleft(_Pack(deque([suspect]), pack.gpus))
            yield Retry(suspect, f"its {what}")
        else:
            advice = MEMORY_REMEDY if is_memory else f"The usual cause is lack of memory. {MEMORY_REMEDY}"
            detail = " ".join(str(error).split())[:1000]
            yield Result(suspect, cause=f"its {what}, on the last of {ATTEMPTS} attempts. {advice}. Ray says: {detail}")


def run_pack(
    jobs: list[tuple[Job, Supplies]], cargo: dict[Any, Any], device: str, version: str, ends_on_failure: bool
) -> Iterator[Update | Report | None]:
    """Run the jobs on a worker, which may share no disk with the driver. `cargo` points into Ray's object store.

    The first that it yields is None, which says that it has started.
    """
    loopback.restore_home()
    gc.set_threshold(20_000)  # Python's own setting adds a second to the import of torch
    yield None
    if version == source_digest():
        for report in run_jobs(jobs, lambda key: ray.get(cargo[key]), device):
            yield report
            if ends_on_failure and isinstance(report, tuple) and report[1]:
                break
        return
    # Other code could store other numbers under the same key.
    node = ray.util.get_node_ip_address()
    cause = f"the node {node} has another build of leakgrid than the driver. Install the same one on every node."
    yield from ((None, cause, 0.0) for _ in jobs)


# Ray would splice a retried stream onto the first, so retries are the scheduler's.
# "DEFAULT" lets a search's trial start tasks outside its own placement group.
_cpu_task = ray.remote(max_retries=0, scheduling_strategy="DEFAULT")(run_pack)
# A reused process could be handed another card after CUDA has started, so each GPU task gets a new one.
_gpu_task = ray.remote(max_retries=0, max_calls=1, scheduling_strategy="DEFAULT")(run_pack)
