"""`leakgrid ui` and `leakgrid theory serve`."""

import contextlib
import os
import socket

from leakgrid.engine.events import Ended, Notice
from leakgrid.engine.processes import Child
from leakgrid.home import Home
from leakgrid_workers.errors import InputError, LeakgridError


def serve_ui(home: Home, port: int) -> None:
    uri = home.tracking_uri
    if uri.startswith(("http", "databricks")):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that.")
    if not (home.path / "ledger.db").exists():
        raise InputError(f"{home.path} has no sweeps. Run one, or set --home.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"Can't listen on port {port} ({error.strerror}). Choose another with --port.") from None

    home.create()
    arguments = {"uri": uri, "artifacts": home.artifacts, "port": port}
    child = Child("leakgrid.tracking.ui:serve", arguments, home.path / "logs" / f"ui-{port}.log")
    try:
        child.start()
        with contextlib.suppress(KeyboardInterrupt):
            while not isinstance(event := child.receive(), Ended):
                if isinstance(event, Notice):
                    print(event.text, flush=True)
            raise LeakgridError(f"{event.error} See {child.log}.")
    finally:
        child.end()


def serve_theory(home: Home, host: str, port: int) -> None:
    from leakgrid.theory_service import home_app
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
