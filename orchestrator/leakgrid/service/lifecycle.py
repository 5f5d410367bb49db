"""`leakgrid up` and `leakgrid down`."""

import contextlib
import errno
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import asdict, replace

import psutil
from filelock import FileLock

from leakgrid.processes.programs import answers
from leakgrid.store import tokens
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.store.locks import Services, is_held
from leakgrid_workers.base.errors import InputError, LeakgridError

PORTS = {"ray": 6379, "dashboard": 8265, "mlflow": 5000, "theory": 8700}
_HEALTH = {"dashboard": "/api/version", "mlflow": "/health", "theory": "/health"}
_SUPERVISOR = "leakgrid.service.supervisor"
_START_SECONDS = 180
_STOP_SECONDS = 60


def up(
    home: Home, host: str | None, ports: dict[str, int], cpus: int | None, gpus: int | None
) -> tuple[Services, bool]:
    """`ports` has those that the user chose. Returns the services once they answer, and whether they are new."""
    with open_ledger(home, create=True), FileLock(home.path / "locks" / "up"):
        if services := Services.of(home):
            _check_unchanged(services, home, host, ports, cpus, gpus)
            _await_health(home, services, None)
            return services, False
        if home.data_dir and not home.data_dir.is_dir():
            raise InputError(f"The data directory {home.data_dir} does not exist.")
        host, wanted = own_address(host or "127.0.0.1"), PORTS | ports
        if home.has_tracking_server:
            del wanted["mlflow"]
        services = Services(host, free_ports(host, wanted), cpus, gpus, str(home.data_dir) if home.data_dir else None)
        (home.path / "stack.json").unlink(missing_ok=True)
        tokens.of_home(home)
        with (home.path / "logs" / "stack.log").open("ab") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", _SUPERVISOR, str(home.path), json.dumps(asdict(services))],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home.path,
                env=os.environ | {"MLFLOW_TRACKING_URI": home.tracking_uri},
                start_new_session=True,
            )
        try:
            _await_health(home, services, supervisor)
        except BaseException:
            supervisor.terminate()
            supervisor.wait(_STOP_SECONDS)
            raise
        return replace(services, supervisor=supervisor.pid), True


def down(home: Home) -> list[str] | None:
    """The names of the sweeps that this interrupted, or None if nothing was up."""
    if not (services := Services.of(home)):
        return None
    before = _running(home)
    with contextlib.suppress(psutil.NoSuchProcess):
        supervisor = psutil.Process(services.supervisor)
        if _SUPERVISOR not in supervisor.cmdline():
            raise InputError(f"The services of {home.path} run on another machine or container. Stop them there.")
        supervisor.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    while is_held(home, "stack"):
        if time.monotonic() > deadline:
            raise LeakgridError(f"The services' process {services.supervisor} has not stopped after {_STOP_SECONDS} s.")
        time.sleep(0.1)
    return [before[sweep_id] for sweep_id in before.keys() - _running(home).keys()]


def _running(home: Home) -> dict[str, str]:
    with contextlib.suppress(LeakgridError), open_ledger(home) as ledger:
        return {sweep.id: sweep.name for sweep in ledger.sweeps() if is_held(home, sweep.id)}
    return {}


def own_address(host: str) -> str:
    try:
        address = socket.gethostbyname(host)
        socket.create_server((address, 0)).close()
    except (OSError, UnicodeError):
        raise InputError(f"--host must be an IPv4 address or a name of this machine, not {host!r}.") from None
    if address == "0.0.0.0":
        raise InputError("--host must be the one address at which other machines reach this one, not 0.0.0.0.")
    return address


def free_ports(host: str, wanted: dict[str, int]) -> dict[str, int]:
    """With any 0 replaced by a free port."""
    found, problems = {}, []
    with contextlib.ExitStack() as held:
        for name, port in wanted.items():
            try:
                listener = socket.create_server((host if name in ("ray", "dashboard") else "127.0.0.1", port))
                found[name] = held.enter_context(listener).getsockname()[1]
            except OSError as error:
                why = "is taken" if error.errno == errno.EADDRINUSE else f"can't be used ({error.strerror})"
                problems.append(f"Port {port} {why}. Choose another with --{name}-port, or 0 for any free one.")
    if problems:
        raise InputError("\n".join(problems))
    return found


def _check_unchanged(
    services: Services, home: Home, host: str | None, ports: dict[str, int], cpus: int | None, gpus: int | None
) -> None:
    pairs = {f"{name}-port": (port or None, services.ports.get(name)) for name, port in ports.items()}
    pairs |= {"cpus": (cpus, services.cpus), "gpus": (gpus, services.gpus)}
    places = {
        "host": (host and own_address(host), services.host),
        "data-dir": (home.data_dir and str(home.data_dir), services.data_dir),
    }
    for option, (asked, has) in {**pairs, **places}.items():
        if asked is not None and asked != has:
            raise InputError(f"The services are already up, and not with --{option} {asked}. Run leakgrid down first.")


def _await_health(home: Home, services: Services, supervisor: subprocess.Popen[bytes] | None) -> None:
    """With `supervisor`, the services are new, and a service that ends has failed to start."""
    waiting, deadline = _HEALTH.keys() & services.ports.keys(), time.monotonic() + _START_SECONDS
    while waiting := {name for name in waiting if not _answers(home, services, name)}:
        if supervisor and supervisor.poll() is not None:
            raise LeakgridError(f"The services could not start. See {home.path / 'logs' / 'stack.log'}.")
        if supervisor and (now := Services.of(home)) and now.faults:
            raise LeakgridError("\n".join([*now.faults.values(), f"See {home.path / 'logs'}."]))
        if time.monotonic() > deadline:
            names = " and ".join(sorted(waiting))
            raise LeakgridError(f"No answer from {names} after {_START_SECONDS} s. See {home.path / 'logs'}.")
        time.sleep(0.3)


def _answers(home: Home, services: Services, name: str) -> bool:
    return answers(services.url(name) + _HEALTH[name], tokens.read(home.ray_token) if name == "dashboard" else None)
