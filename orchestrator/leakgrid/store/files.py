"""Writing files whole or not at all, never over a user's own, and with a plain message if the disk is full."""

import errno
import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leakgrid_workers.base.errors import InputError, LeakgridError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_ALMOST_NOTHING = 128 * 1024
_MANIFEST = ".leakgrid-files"


class DiskFullError(LeakgridError):
    pass


def write_whole(file: Path, *parts: bytes, durable: bool = True) -> None:
    handle, partial = tempfile.mkstemp(dir=file.parent, suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as output:
            output.writelines(parts)
            output.flush()
            if durable:
                os.fsync(handle)
        Path(partial).replace(file)
    finally:
        Path(partial).unlink(missing_ok=True)


@contextmanager
def explaining_full_disk(place: Path) -> Iterator[None]:
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if not _is_full(error, place):
            raise
        raise DiskFullError(
            f"The disk is full, so nothing more can be written to {place}. What finished before is kept: "
            "free some space, and run the same command again."
        ) from error


def _is_full(error: BaseException, place: Path) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return True
    if error.__cause__ and _is_full(error.__cause__, place):
        return True
    # SQLite often says only "disk I/O error", and a process that can't write its log may just die.
    with suppress(OSError):
        return not isinstance(error, InputError) and shutil.disk_usage(place).free < _ALMOST_NOTHING
    return False


def erase_free_pages(db: sqlite3.Connection) -> None:
    """SQLite keeps what was deleted, in free pages and in its write-ahead log, until this is done."""
    db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def is_page(output: Path) -> bool:
    """Whether a user who names this place wants the report alone."""
    return output.suffix.lower() in (".html", ".htm") and not output.is_dir()


def confidential_page(output: Path) -> Path:
    if not is_page(output):
        raise InputError(f"A report with rows is one file, so its name must end in .html, and {output} doesn't.")
    return output


def write_report_files(output: Path, files: dict[str, bytes], is_own: bool) -> Path:
    """Returns the report's path. `is_own` is for a sweep's folder in the home."""
    try:
        if is_page(output) and not is_own:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_bytes(files["report.html"])
            return output
        (write_own if is_own else write_beside_others)(output, files)
    except OSError as error:
        raise InputError(f"Can't write the report to {output}: {error.strerror}.") from error
    return output / "report.html"


def write_confidential(output: Path, page: bytes) -> Path:
    """Write a report that names rows, so that only its owner can read it."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_whole(output, page)
    except OSError as error:
        raise InputError(f"Can't write the report to {output}: {error.strerror}.") from error
    return output


def write_own(folder: Path, files: dict[str, bytes]) -> None:
    """For a sweep's folder in the home."""
    (folder / "results.csv").unlink(missing_ok=True)  # written last, it marks the folder as complete
    (folder / "most_exposed.csv").unlink(missing_ok=True)
    shutil.rmtree(folder / "figures", ignore_errors=True)
    _write(folder, files)


def write_beside_others(folder: Path, files: dict[str, bytes]) -> None:
    """For a user's folder. Only files that are still as leakgrid wrote them are replaced or removed."""
    manifest = folder / _MANIFEST
    listed = set(manifest.read_text("utf-8", "replace").splitlines()) if manifest.is_file() else set()
    present = [path for place in (folder, folder / "figures") if place.is_dir() for path in place.iterdir()]
    names = {line.partition(" ")[2] for line in listed}
    candidates = [name for path in present if (name := path.relative_to(folder).as_posix()) in names and path.is_file()]
    ours = {name for name in candidates if _entry(name, (folder / name).read_bytes()) in listed}
    for name, content in files.items():
        if name not in ours and (folder / name).exists() and (folder / name).read_bytes() != content:
            raise InputError(f"{folder / name} would be overwritten. Move it, or choose another folder.")
    for name in ours - files.keys():
        (folder / name).unlink()
    _write(folder, {_MANIFEST: "".join(f"{_entry(*file)}\n" for file in files.items()).encode(), **files})


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
