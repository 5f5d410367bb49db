"""The `Runner` seam: what runs jobs for the engine, what it is handed, and what it gives back."""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from leakgrid.plans.plan import Unit
from leakgrid.processes.children import Notice
from leakgrid_workers.base.errors import LeakgridError
from leakgrid_workers.base.updates import NO_CHECKPOINTS, Checkpointing, Update
from leakgrid_workers.jobs.job import Job, Outcome, executing
from leakgrid_workers.jobs.stacks import Stacks, stack_key, stack_size

CPU_PACK_SECONDS = 1.0
OUT_OF_MEMORY = "out of memory."
MEMORY_REMEDY = (
    "Lower train.batch_size, or run fewer models at once: lower resources.workers, or on a GPU raise resources.gpus"
)


@dataclass(frozen=True, slots=True)
class Item:
    unit: Unit
    seconds: float
    """Estimated."""


@dataclass(frozen=True, slots=True)
class Supplies:
    """What an item starts from. It is looked up last thing, since another sweep may have stored more by then."""

    weights: bytes | None = None
    checkpointing: Checkpointing = NO_CHECKPOINTS


@dataclass(frozen=True, slots=True)
class Advance:
    item: Item
    update: Update


@dataclass(frozen=True, slots=True)
class Retry:
    item: Item
    cause: str


@dataclass(frozen=True, slots=True)
class Stall:
    item: Item
    seconds: float
    """For which it has given no sign of progress."""


@dataclass(frozen=True, slots=True)
class Result:
    """With neither an outcome nor a cause, the ledger had it already, or no cell wants it any more."""

    item: Item
    outcome: Outcome | None = None
    cause: str = ""
    seconds: float = 0.0


Supply = Callable[[Item], Supplies | Result]
"""Gives what an item starts from, or its result if there is no need to run it."""
RunEvents = Iterator[Result | Advance | Retry | Stall | Notice | None]
Report = tuple[Outcome | None, str, float]
"""A job's outcome or the cause of its failure, and the seconds that it took."""


class Runner(Protocol):
    def run(self, items: list[Item], supply: Supply) -> RunEvents:
        """Run the items. Yield one `Result` for each, any events on the way, and None while nothing happens."""

    def abandon(self, is_wanted: Callable[[Item], bool]) -> None:
        """From now on, end any running item that is not wanted, with an empty `Result`."""

    def running(self) -> list[Item]:
        """The items that are being worked on now."""

    def slots(self, on_gpu: bool) -> int:
        """How many items can run at once."""


def run_jobs(jobs: list[tuple[Job, Supplies]], fetch: Callable[[Any], Any], device: str) -> Iterator[Update | Report]:
    """Run the jobs in turn, each ending with its report. `fetch` gives a value of `Plan.cargo` by its key."""
    stacks = Stacks([(job, supplies.weights is None, supplies.checkpointing) for job, supplies in jobs])
    for position, (job, supplies) in enumerate(jobs):
        started, outcome, cause = time.monotonic(), None, ""
        try:
            job.family.trainer()
            source, key = fetch(job.recipe.data), job.recipe.model.attachment
            attachment = fetch(key) if key else b""
            trained, its_share = stacks.take(position, source, device)
            # torch's import and the data's transfer happen once, and would skew the pace.
            started = time.monotonic() - its_share
            outcome = yield from executing(
                job, source, device, supplies.weights, attachment, supplies.checkpointing, trained
            )
        except Exception as error:
            cause = describe_error(error)
        yield outcome, cause, time.monotonic() - started


def describe_error(error: Exception) -> str:
    """Our own errors speak for themselves. Others also need their type and place."""
    if isinstance(error, LeakgridError):
        return str(error)
    # torch raises a plain RuntimeError for the host's memory.
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
        return f"{OUT_OF_MEMORY} {MEMORY_REMEDY}. ({type(error).__name__}: {str(error)[:500]})"
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {str(error)[:2000]} (in {place.name}, {place.filename}:{place.lineno})"


def pack_items(items: list[Item], target_seconds: float, slots: int) -> list[list[Item]]:
    """Group neighbours into tasks of about `target_seconds`, or of a full stack, unless that would leave slots idle."""
    fair = sum(item.seconds for item in items) / (2 * max(slots, 1))
    packs: list[list[Item]] = []
    filled, stacked, last_key = 0.0, 0, None
    for item in items:
        key = stack_key(item.unit.job)
        joins_stack = key is not None and key == last_key and stacked < stack_size(item.unit.job)
        # A stack takes a fraction of its models' time, so one for each slot is fair enough.
        if not packs or filled + item.seconds > (2 * fair if joins_stack else min(target_seconds, fair)):
            packs.append([])
            filled, joins_stack = 0.0, False
        packs[-1].append(item)
        filled, stacked, last_key = filled + item.seconds, stacked + 1 if joins_stack else 1, key
    return packs
