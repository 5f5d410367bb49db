"""Settings that keep Ray and MLflow off the network. They must be in place before either is imported."""

import os
from pathlib import Path

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # else one report is sent to say that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would rebuild the environment
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}

SINGLE_NODE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""On Linux too, this keeps a Ray node on 127.0.0.1."""


def ray_address() -> str | None:
    """The cluster that the user chose, if any. Otherwise leakgrid starts a private one."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def environment() -> dict[str, str]:
    """For a process that may import Ray or MLflow."""
    return {**os.environ, **QUIET, **({} if ray_address() else SINGLE_NODE)}


def decoy_home(scratch: Path) -> Path:
    """A HOME for Ray's own processes.

    Ray asks cloud metadata addresses which cloud it is on, and no variable stops that. It skips the
    question if it finds a cluster configuration in HOME.
    """
    home = scratch / "home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return home
