"""Each try at an audit or a sweep, so that one which is refused or killed can't leave an earlier pass standing."""

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from filelock import FileLock

from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.store.locks import is_held
from leakgrid.store.records import AttemptRecord
from leakgrid_workers.base.errors import LeakgridError


class Attempt:
    """It holds a lock for as long as it lasts. A home that is new has no pass to spoil, and is not made for it."""

    def __init__(self, home: Home, name: str, source: str) -> None:
        self.home, self.name = home, name
        self._record = AttemptRecord(f"attempt-{uuid.uuid4().hex}", name, source, time.time())
        self._lock = FileLock(home.path / "locks" / self._record.id)

    def __enter__(self) -> Self:
        if (self.home.path / "ledger.db").exists():
            self.enter()
        return self

    def enter(self) -> None:
        """Put it in the ledger, unless it is there."""
        if self._lock.is_locked:
            return
        with open_ledger(self.home, create=True) as ledger:
            self._lock.acquire()
            for other in ledger.attempts(self.name):
                if other.ended is None and not is_held(self.home, other.id):  # killed, and now superseded
                    ledger.save_attempt(replace(other, ended=other.started))
                    (self.home.path / "locks" / other.id).unlink(missing_ok=True)
            ledger.save_attempt(self._record)

    def led_to(self, sweep_id: str) -> None:
        self.enter()
        self._save(sweep=sweep_id)

    def __exit__(self, *_: object) -> None:
        if not self._lock.is_locked:
            return
        with suppress(LeakgridError):  # as on a full disk. It then counts as killed.
            self._save(ended=time.time())
        self._lock.release()
        (self.home.path / "locks" / self._record.id).unlink(missing_ok=True)

    def _save(self, **changes: Any) -> None:
        self._record = replace(self._record, **changes)
        with open_ledger(self.home) as ledger:
            ledger.save_attempt(self._record)


def record_start(home: Home, name: str) -> None:
    """Enter an attempt with no result, which stays the latest unless its spec gets as far as running."""
    with suppress(LeakgridError), open_ledger(home) as ledger:  # a new home has no pass to spoil
        if name in ledger.latest_sweeps():
            ledger.save_attempt(AttemptRecord(f"attempt-{uuid.uuid4().hex}", name, "a spec", now := time.time(), now))
