"""Child processes that can't outlive their parent, and the events that they send it.

Each child leads a new session, which its descendants inherit even when orphaned. Parent and child each
end that session if the other dies, so only processes that leakgrid started are ever signalled.
"""

import contextlib
import ctypes
import gc
import math
import os
import pkgutil
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from leakgrid.processes import loopback
from leakgrid_workers.base.errors import LeakgridError

GRACE_SECONDS = 8
NO_LOG = Path(os.devnull)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LONGEST_SCRATCH_ROOT = 13  # Ray's sockets go below the scratch folder, and their paths hold 107 bytes


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False
    stage: str | None = None
    """What the sweep is doing from now until it reports progress."""
    is_for_sweeps: bool = False
    """Whether it would only clutter an audit's output."""


@dataclass(frozen=True)
class Progress:
    share: float = 0.0
    """Of the estimated work."""
    seconds_left: float | None = None
    cells_done: int = 0
    cells_running: int = 0
    models_trained: int = 0
    images: int = 0
    """Training examples, counted once in each epoch."""
    retries: int = 0


@dataclass(frozen=True)
class Published:
    cells: int
    is_whole: bool = False
    """Whether the parent run is closed, with nothing left to publish."""
    parent_run: tuple[str, str] | None = None
    """Its experiment's id, and its own."""


@dataclass(frozen=True)
class Ended:
    """A child's last word."""

    error: LeakgridError | None = None


Event = Notice | Progress | Published | Ended


@dataclass(frozen=True)
class Link:
    """A child's view of its parent."""

    stopping: threading.Event
    scratch: Path
    _connection: Connection

    def send(self, event: object) -> None:
        with contextlib.suppress(OSError):  # the parent is gone, and `stopping` says so
            self._connection.send(event)


class Child:
    """Calls `target`, written "module:function", with a Link and `arguments`. Without a log, it prints as we do."""

    def __init__(
        self, target: str, arguments: dict[str, Any], log: Path | None, settings: dict[str, str] | None = None
    ) -> None:
        if not hasattr(os, "fork"):
            raise LeakgridError("Running sweeps and servers needs Linux. On Windows, use WSL, or submit to a cluster.")
        self.log = log
        if log and log.exists() and log.stat().st_size:
            log.replace(log.with_suffix(".previous.log"))
        root = tempfile.gettempdir()
        self._scratch = tempfile.mkdtemp(prefix="leakgrid-", dir=root if len(root) <= _LONGEST_SCRATCH_ROOT else "/tmp")
        self.connection, theirs = Pipe()
        environment = loopback.environment({"OPENBLAS_NUM_THREADS": "1", **(settings or {})})
        if search_path := environment.get("PYTHONPATH"):
            environment["PYTHONPATH"] = os.pathsep.join(
                str(Path(part).resolve()) for part in search_path.split(os.pathsep)
            )
        with log.open("ab") if log else contextlib.nullcontext() as output, theirs:
            # Run from an empty folder: Ray puts its driver's folder on every worker's import path.
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._scratch,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._call = target, arguments

    def start(self) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a child that died at once
            self.connection.send(self._call)

    def receive(self) -> Event:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            where = f" Its log is {self.log}." if self.log and self.log != NO_LOG else ""
            return Ended(LeakgridError(f"A leakgrid process died unexpectedly.{where}"))

    def ask_to_stop(self) -> None:
        self.connection.close()

    def end(self) -> None:
        """Give the child a moment to save its work, then end its whole session."""
        try:
            self.ask_to_stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS + 3)
        finally:
            _end_session(self._process.pid)
            self._process.wait()
            shutil.rmtree(self._scratch, ignore_errors=True)


def run_child(target: str, log: Path | None, settings: dict[str, str], **arguments: Any) -> Iterator[Any]:
    """Run a `Child` to its end. Yield all that it sends, and raise its error if it has one."""
    child = Child(target, arguments, log, settings)
    try:
        child.start()
        while not isinstance(event := child.receive(), Ended):
            yield event
    finally:
        child.end()
    if event.error:
        raise event.error


def serve(descriptor: int) -> None:
    """The child's side. It forks to do the work, because Ray exits a driver abruptly when its node dies."""
    os.set_inheritable(descriptor, False)
    # Ray's jobs, systemd and Slurm send this to every process at once. The parent then stops these in good order.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _on_linux(_PR_SET_CHILD_SUBREAPER, 1)  # to reap orphaned descendants: in a container, nothing else may
    scratch, worker = Path.cwd(), os.fork()
    if not worker:
        try:
            _work(Connection(descriptor), scratch)
        finally:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(0)  # the libraries' exit hooks are slow, and the session is about to end anyway

    _await_end(worker, descriptor)
    for descendant in psutil.Process().children(recursive=True):  # a job of Ray's has a session of its own
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    _end_session(os.getpid())
    deadline = time.monotonic() + 1  # a killed process can be reaped only once its last thread is gone
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
    shutil.rmtree(scratch, ignore_errors=True)


def end_with_parent() -> None:
    """For a fork that is in no session of ours."""
    _on_linux(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _on_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _work(connection: Connection, scratch: Path) -> None:
    link = Link(threading.Event(), scratch, connection)
    gc.set_threshold(100_000)  # Python's own setting slows the import of Ray and MLflow

    def watch_parent() -> None:
        """Set `stopping` once the parent's end closes, which it does to say stop, or because it has died."""
        connection.poll(None)
        link.stopping.set()

    try:
        target, arguments = connection.recv()
        threading.Thread(target=watch_parent, daemon=True).start()
        pkgutil.resolve_name(target)(link, **arguments)
        link.send(Ended())
    except LeakgridError as error:
        link.send(Ended(error))
    except Exception as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        link.send(Ended(LeakgridError(f"{type(error).__name__}: {error}")))


def _await_end(worker: int, descriptor: int) -> None:
    """Wait until the worker exits, or has had its grace since the parent hung up."""
    hang_up, deadline = select.poll(), math.inf
    hang_up.register(descriptor, select.POLLHUP)
    while time.monotonic() < deadline and os.waitpid(-1, os.WNOHANG)[0] != worker:
        if hang_up.poll(0):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        time.sleep(0.02)


def _end_session(session: int) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        alive = False
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if pid != os.getpid() and os.getsid(pid) == session:
                    process = psutil.Process(pid)
                    alive |= process.status() != psutil.STATUS_ZOMBIE
                    process.kill()
        if not alive:
            return
        time.sleep(0.02)
