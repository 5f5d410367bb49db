"""`leakgrid ui`, `leakgrid theory serve` and `leakgrid node`, which serve until Ctrl-C, and what `up` prints."""

import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

from leakgrid.cluster import addresses
from leakgrid.processes.children import run_child
from leakgrid.processes.programs import Node
from leakgrid.service import lifecycle
from leakgrid.store import tokens
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.store.locks import Services
from leakgrid.tracking import FIRST_PAGE, UI_PORT
from leakgrid_workers.base.errors import InputError, LeakgridError


def serve_ui(home: Home, port: int | None, name: str | None) -> None:
    """If `up` serves the UI already, and no port is asked for, only print the links to it."""
    from leakgrid.reports.sweep import find_sweep

    uri = home.tracking_uri
    if home.has_tracking_server:
        raise InputError("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that.")
    if not (home.path / "ledger.db").exists():
        raise InputError(f"{home.path} has no sweeps. Run one, or set --home.")
    services = Services.of(home)
    is_up = bool(services and "mlflow" in services.ports and not port)
    port = services.ports["mlflow"] if services and is_up else port or UI_PORT
    if not is_up:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise InputError(f"Can't listen on port {port} ({error.strerror}). Choose another with --port.") from None

    home.create()
    with open_ledger(home) as ledger:
        sweep = ledger.sweep(find_sweep(name, home).id) if name else next(iter(ledger.sweeps()), None)
    log, where = home.path / "logs" / f"ui-{port}.log", {"uri": uri, "port": port, "sweep": sweep}
    if is_up:
        _attend("leakgrid.tracking.store:point_to", log, {}, **where)
    else:
        _attend("leakgrid.tracking.store:serve", log, {}, artifacts=home.artifacts, **where)


def serve_node(
    home: Home,
    head: str | None,
    host: str | None,
    ports: dict[str, int],
    cpus: int | None,
    gpus: int | None,
    token_file: Path | None,
) -> None:
    """Run a node that joins `head`, or without one, a head whose sweeps are kept in `home`."""
    token = tokens.read(token_file) if token_file else tokens.of_user()
    if head:
        head, services = addresses.head_address(head), Services.of(home)
        if services and head == services.ray_address and not token_file:
            token = tokens.read(home.ray_token)
        if not token:
            raise InputError("A node needs the cluster's token. Give it with --token-file or RAY_AUTH_TOKEN.")
        seen_at = addresses.check_reachable(head)
        node = Node(lifecycle.own_address(host) if host else seen_at, head, cpus=cpus, gpus=gpus)
    else:
        host = lifecycle.own_address(host or "127.0.0.1")
        wanted = {name: ports.get(name, lifecycle.PORTS[name]) for name in ("ray", "dashboard")}
        found = lifecycle.free_ports(host, wanted)
        with open_ledger(home, create=True):
            token = token or tokens.read(tokens.of_home(home))
        node = Node(host, None, found["ray"], found["dashboard"], cpus, gpus)

    with tempfile.TemporaryDirectory(prefix="leakgrid-") as private:
        (file := Path(private) / "token").write_text(token)
        settings = tokens.settings(file) | {"RAY_ADDRESS": "", "MLFLOW_TRACKING_URI": home.tracking_uri}
        if head:
            _attend("leakgrid.cluster.node:stay_joined", None, settings, node=node)
        else:
            _attend("leakgrid.processes.programs:run_node", None, settings, node=node, home=home)


def print_services(home: Home, services: Services, as_json: bool) -> None:
    places = {name: services.url(name) for name in services.ports if name != "ray"}
    places |= {"metrics": f"{places['theory']}/metrics", "ray": services.ray_address, "token_file": str(home.ray_token)}
    if as_json:
        print(json.dumps({"mlflow": None} | places, indent=2))
        return
    print(f"Ray dashboard    {places['dashboard']} (to sign in, paste the token in {places['token_file']})")
    print(f"MLflow UI        {places['mlflow'] + FIRST_PAGE if 'mlflow' in places else 'your MLFLOW_TRACKING_URI'}")
    print(f"Theory explorer  {places['theory']}")
    print(f"Metrics          {places['metrics']}")
    print(f"Nodes join at    {places['ray']}")


def _attend(target: str, log: Path | None, settings: dict[str, str], **arguments: Any) -> None:
    """Run a child until Ctrl-C, and print what it says."""
    try:
        with contextlib.suppress(KeyboardInterrupt):
            for notice in run_child(target, log, settings, **arguments):
                print(notice.text, flush=True)
    except LeakgridError as error:
        raise LeakgridError(f"{error} See {log}." if log else str(error)) from None


def serve_theory(home: Home, host: str, port: int) -> None:
    from leakgrid.service.theory import home_app
    from leakgrid_theory.service.server import TOKEN_VARIABLE, listen, serve

    token = os.environ.get(TOKEN_VARIABLE) or None
    try:
        listener = listen(host, port, token)
    except ValueError as error:
        raise InputError(str(error)) from None
    with listener, contextlib.suppress(KeyboardInterrupt):
        app, (address, port, *_) = home_app(home, token), listener.getsockname()
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        print(f"The theory explorer is at {url}/ and its API at {url}/openapi.json. Ctrl-C stops it.", flush=True)
        serve(app, listener)
