"""What child processes tell the coordinator."""

from dataclasses import dataclass

from leakgrid_workers.errors import LeakgridError


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Progress:
    share: float
    """Of the estimated work."""
    cells_done: int
    models_trained: int
    seconds_left: float | None


@dataclass(frozen=True)
class Published:
    cells: int


@dataclass(frozen=True)
class Ended:
    """A child's last word."""

    error: LeakgridError | None = None


Event = Notice | Progress | Published | Ended
