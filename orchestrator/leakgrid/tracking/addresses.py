"""Where a home's MLflow runs can be seen."""

import re

from leakgrid.store.home import Home
from leakgrid.store.locks import Services
from leakgrid.tracking import UI_PORT


def served_at(home: Home, ui_command: str) -> tuple[str, str]:
    """Return the address of MLflow's UI, or "" if it has none, and the words that introduce links to it."""
    services = Services.of(home)
    if services and "mlflow" in services.ports:
        return services.url("mlflow"), "In MLflow:"
    if home.has_tracking_server:
        server = re.sub(r"//[^/]*@", "//", home.tracking_uri).rstrip("/")
        return server if server.startswith("http") else "", "The runs are on your MLflow server."
    return f"http://127.0.0.1:{UI_PORT}", f"In MLflow, once {ui_command} is running:"
