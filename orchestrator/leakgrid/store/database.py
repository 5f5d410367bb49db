"""Opening the ledger's database: making a new one, and bringing an old one up to date."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock

from leakgrid.store import format_2
from leakgrid.store.files import explaining_full_disk
from leakgrid.store.home import Home
from leakgrid.store.ledger import Ledger
from leakgrid.store.locks import is_held
from leakgrid_workers.base.errors import InputError, LeakgridError

MIGRATIONS = {2: format_2.migrate}
"""By the format that each leads to. None may commit, since all run in one transaction."""
FORMAT = max(MIGRATIONS)

_SCHEMA = f"""
BEGIN;
CREATE TABLE artifacts (
    kind TEXT, key TEXT, digest TEXT NOT NULL, environment TEXT NOT NULL, PRIMARY KEY (kind, key)
) WITHOUT ROWID;
CREATE TABLE audits (key TEXT PRIMARY KEY, body TEXT NOT NULL, created REAL NOT NULL, version INTEGER);
CREATE TABLE sweeps (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, spec TEXT NOT NULL, versions TEXT NOT NULL,
    state TEXT NOT NULL, last_run REAL NOT NULL
);
CREATE TABLE cells (
    sweep TEXT, position INTEGER, audit TEXT NOT NULL, body TEXT NOT NULL, error TEXT,
    PRIMARY KEY (sweep, position)
);
CREATE TABLE attempts (id TEXT PRIMARY KEY, name TEXT, source TEXT, started REAL, ended REAL, sweep TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@contextmanager
def open_ledger(home: Home, create: bool = False) -> Iterator[Ledger]:
    """Without `create`, a home that has no ledger reads as an empty one and stays untouched."""
    with explaining_full_disk(home.path), ExitStack() as cleanup:
        try:
            yield _open(home, create, cleanup)
        except sqlite3.DatabaseError as error:
            path = home.path / "ledger.db"
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise LeakgridError(
                    f"The ledger {path} is damaged, and has been left as it is. Restore it from a backup. Without one, "
                    "move it aside and run your specs again, which trains them afresh. The reports and tables of "
                    f"finished sweeps are still in {home.path / 'sweeps'}."
                ) from error
            raise LeakgridError(f"Can't use the ledger {path}: {error}.") from error


def _open(home: Home, create: bool, cleanup: ExitStack) -> Ledger:
    path, stores = home.path / "ledger.db", [home.path / "store"]
    if create and not path.exists():
        home.create()
        with FileLock(home.path / "locks" / "ledger"):
            if not path.exists():
                _create(path)
    is_read_only = path.exists() and not (os.access(path, os.W_OK) and os.access(home.path, os.W_OK))
    if is_read_only and create:
        raise InputError(f"The home {home.path} is read-only. Its results can be read, but nothing can run in it.")
    opened = path
    if is_read_only:  # even to read, SQLite must write beside a database that has a write-ahead log
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="leakgrid-")))
        for file in filter(Path.exists, (path, path.with_name(f"{path.name}-wal"))):
            shutil.copyfile(file, scratch / file.name)
        opened, stores = scratch / path.name, [*stores, scratch / "store"]
    db = cleanup.enter_context(closing(sqlite3.connect(opened if path.exists() else ":memory:", timeout=60)))
    if not path.exists():
        db.executescript(_SCHEMA)
    if not 1 <= (found := _format_of(db)) <= FORMAT:
        remedy = "Upgrade leakgrid" if found > FORMAT else "It is not leakgrid's: choose another --home"
        raise InputError(f"{path} has format {found}, and this leakgrid reads format {FORMAT}. {remedy}.")
    ledger = Ledger(db, stores)
    if found < FORMAT and is_read_only:
        _migrate(db, ledger)
    elif found < FORMAT:
        _upgrade(home, db, ledger)
    if create:
        home.create()
    db.execute("PRAGMA synchronous = NORMAL")
    return ledger


def _format_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _upgrade(home: Home, db: sqlite3.Connection, ledger: Ledger) -> None:
    """Keep a copy of the ledger, and migrate it."""
    home.create()
    with FileLock(home.path / "locks" / "ledger"):
        if (found := _format_of(db)) == FORMAT:  # another process got there first
            return
        for sweep_id, name in db.execute("SELECT id, name FROM sweeps").fetchall():
            if is_held(home, sweep_id):  # it would go on writing the old format
                raise InputError(
                    f"An earlier leakgrid is running {name} in {home.path}. Let it end, or stop it, first."
                )
        copy = home.path / f"ledger.db.format-{found}"
        with _new_database(copy) as target:
            db.backup(target)
        print(f"Upgrading the ledger to format {FORMAT}, once. The old one is kept as {copy}.", file=sys.stderr)
        _migrate(db, ledger)


def _migrate(db: sqlite3.Connection, ledger: Ledger) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        for number in range(_format_of(db) + 1, FORMAT + 1):
            MIGRATIONS[number](db, ledger)
        db.execute(f"PRAGMA user_version = {FORMAT}")


def _create(path: Path) -> None:
    with _new_database(path) as db:
        db.executescript(_SCHEMA + "PRAGMA journal_mode = WAL;")


@contextmanager
def _new_database(path: Path) -> Iterator[sqlite3.Connection]:
    """The file appears whole or not at all, and only its owner can read it."""
    partial = path.with_name("ledger.partial")
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(partial)) as db:
            yield db
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
