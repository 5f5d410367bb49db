"""A cap on the terms that sums may take, for callers that must answer promptly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

Answer = TypeVar("Answer")


class TooMuchWork(ValueError):
    pass


@dataclass
class _Budget:
    limit: int
    spent: float = 0
    answers: dict[tuple[Any, ...], Any] = field(default_factory=dict)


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


def cached(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Each budget has a cache of its own, so that whether a request is refused doesn't depend on earlier ones."""
    shared = lru_cache(maxsize=20_000)(function)

    def call(*arguments: Any) -> Answer:
        if not (current := _CURRENT.get()):
            return shared(*arguments)
        if (key := (function, *arguments)) not in current.answers:
            current.answers[key] = function(*arguments)
        return current.answers[key]

    return call
