"""What the driver hands to the scheduler, and what it gets back."""

import traceback
from dataclasses import dataclass

from leakgrid.plan import Unit
from leakgrid_workers.errors import LeakgridError
from leakgrid_workers.jobs import Outcome


@dataclass(frozen=True, slots=True)
class Item:
    unit: Unit
    trains: bool
    """Otherwise it scores stored weights."""
    seconds: float
    """Estimated."""


@dataclass(frozen=True, slots=True)
class Result:
    item: Item
    outcome: Outcome | None
    cause: str
    """Why there is no outcome."""
    seconds: float


def describe_error(error: Exception) -> str:
    """Our own errors speak for themselves. Others also need their type and place."""
    if isinstance(error, LeakgridError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {str(error)[:2000]} (in {place.name}, {place.filename}:{place.lineno})"


def pack_items(items: list[Item], target_seconds: float, slots: int) -> list[list[Item]]:
    """Group neighbours into tasks of about `target_seconds`, or less if that would leave slots idle."""
    limit = min(target_seconds, sum(item.seconds for item in items) / (2 * max(slots, 1)))
    packs: list[list[Item]] = []
    filled = 0.0
    for item in items:
        if not packs or filled + item.seconds > limit:
            packs.append([])
            filled = 0.0
        packs[-1].append(item)
        filled += item.seconds
    return packs
