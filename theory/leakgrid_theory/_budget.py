"""A cap on the terms that sums may take, for callers that must answer promptly."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class TooMuchWork(ValueError):
    pass


@dataclass
class _Budget:
    limit: int
    spent: float = 0


_CURRENT: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def budget(terms: int) -> Iterator[None]:
    token = _CURRENT.set(_Budget(terms))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def spend(terms: float) -> None:
    """Call this before the work."""
    if current := _CURRENT.get():
        current.spent += terms
        if current.spent > current.limit:
            raise TooMuchWork(
                f"needs more than the limit of {current.limit:,} summed terms. Ask for fewer points. Label noise "
                "and a large mu / sigma make each point cost more."
            )
