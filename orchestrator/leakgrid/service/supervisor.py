"""The process that `up` leaves running. It starts the services, and starts again any that ends."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from leakgrid.processes.children import Child, Ended
from leakgrid.processes.programs import Node
from leakgrid.store import tokens
from leakgrid.store.home import Home
from leakgrid.store.locks import LOCK, Services, holding

_LONGEST_PAUSE = 60


class _Service:
    def __init__(self, log: Path, target: str, settings: dict[str, str], **arguments: Any) -> None:
        self._call = target, arguments, log, settings
        self.child: Child | None = None
        self._pause, self._due = 0.5, 0.0

    def start_if_due(self) -> None:
        if self.child is None and time.monotonic() >= self._due:
            try:
                self.child, self._due = Child(*self._call), time.monotonic()
                self.child.start()
            except OSError:  # as on a full disk, which is no reason to end the other services
                self._due = time.monotonic() + _LONGEST_PAUSE

    def end(self) -> None:
        if self.child:
            self.child.end()
        was_steady = time.monotonic() - self._due > _LONGEST_PAUSE
        self._pause = 1 if was_steady else min(2 * self._pause, _LONGEST_PAUSE)
        self.child, self._due = None, time.monotonic() + self._pause


def supervise(home: Home, services: Services) -> None:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    services, processes = replace(services, supervisor=os.getpid()), _processes(home, services)
    with holding(home, LOCK, f"The services are already up for {home.path}."):
        try:
            services.save(home)
            while not stopping.is_set():
                for service in processes.values():
                    service.start_if_due()
                children = {name: service.child for name, service in processes.items() if service.child}
                ready = wait([child.connection for child in children.values()], timeout=0.3)
                for name, child in children.items():
                    if child.connection in ready and isinstance(event := child.receive(), Ended):
                        services.faults[name] = f"{time.strftime('%F %T')}: {event.error}{_last_words(child.log)}"
                        with contextlib.suppress(OSError):
                            print(f"{name}, {services.faults[name]}", flush=True)
                            services.save(home)
                        processes[name].end()
        finally:
            for service in processes.values():
                service.end()
            (home.path / "stack.json").unlink(missing_ok=True)


def _last_words(log: Path | None) -> str:
    with contextlib.suppress(OSError):
        if log and (lines := log.read_bytes()[-1000:].decode(errors="replace").strip().splitlines()):
            return f" Its log ends: {lines[-1]}"
    return ""


def _processes(home: Home, services: Services) -> dict[str, _Service]:
    ports, log = services.ports, lambda name: home.path / "logs" / f"stack-{name}.log"
    node = Node(services.host, None, ports["ray"], ports["dashboard"], services.cpus, services.gpus)
    # Submissions run from another folder, where a relative path would name another store.
    settings = tokens.settings(tokens.of_home(home)) | {"RAY_ADDRESS": "", "MLFLOW_TRACKING_URI": home.tracking_uri}
    processes = {
        "ray": _Service(log("ray"), "leakgrid.processes.programs:run_node", settings, node=node, home=home),
        "theory": _Service(
            log("theory"), "leakgrid.processes.programs:run_theory", {}, home=home, port=ports["theory"]
        ),
    }
    if "mlflow" in ports:
        arguments = {"uri": home.tracking_uri, "artifacts": home.artifacts, "port": ports["mlflow"]}
        processes["mlflow"] = _Service(log("mlflow"), "leakgrid.tracking.store:serve", {}, **arguments)
    return processes


if __name__ == "__main__":
    given = Services(**json.loads(sys.argv[2]))
    supervise(Home(Path(sys.argv[1]), Path(given.data_dir) if given.data_dir else None), given)
