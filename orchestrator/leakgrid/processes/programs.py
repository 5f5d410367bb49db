"""Children that run another program, a Ray node or the theory service, and the start of a job on such a node."""

import contextlib
import os
import subprocess
import sys
import urllib.request
from dataclasses import dataclass

import psutil

from leakgrid.processes import loopback
from leakgrid.processes.children import GRACE_SECONDS, Child, Link
from leakgrid.store.home import ADDRESS_VARIABLE, Home
from leakgrid_workers.base.errors import LeakgridError

JOB_MODULE = "leakgrid.service.job"
PYTHON_VARIABLE = "LEAKGRID_PYTHON"


@dataclass(frozen=True)
class Node:
    host: str
    """The address at which other nodes reach this one."""
    head: str | None = None
    """The head to join. Without it, this is the head."""
    port: int = 6379
    dashboard_port: int = 8265
    cpus: int | None = None
    gpus: int | None = None


def run_node(link: Link, node: Node, home: Home | None) -> None:
    """Run a Ray node until asked to stop. `home` is where a head's sweeps keep their results."""
    options = {
        "node-ip-address": node.host,
        "num-cpus": loopback.allotted_cpus() if node.cpus is None else node.cpus,
        "num-gpus": node.gpus,
        "temp-dir": link.scratch,
        # Ray's fixed defaults would keep two nodes from sharing a machine.
        **dict.fromkeys(("dashboard-agent-listen-port", "min-worker-port", "max-worker-port"), 0),
    }
    command = [sys.executable, "-m", "leakgrid.cluster.patches", "start", "--block", "--disable-usage-stats"]
    if node.head:
        options["address"] = node.head
    else:
        options |= {"port": node.port, "dashboard-port": node.dashboard_port, "dashboard-host": node.host}
        options["include-dashboard"] = "true"
        command.append("--head")
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    settings = {PYTHON_VARIABLE: sys.executable, **loopback.node_settings(link.scratch)}
    if home:
        settings |= {"LEAKGRID_HOME": str(home.path), "LEAKGRID_DATA_DIR": str(home.data_dir or "")}
    try:
        _run(link, "Ray", command, settings)
    finally:
        _stop_jobs()


def run_theory(link: Link, home: Home, port: int) -> None:
    command = [sys.executable, "-m", "leakgrid", "theory", "serve", "--port", str(port), "--home", str(home.path)]
    _run(link, "The theory service", command, {})


def _run(link: Link, name: str, command: list[str], settings: dict[str, str]) -> None:
    """Run a program until asked to stop. It then ends with this child's session."""
    program = subprocess.Popen(command, env=os.environ | settings)
    while not link.stopping.wait(0.3):
        if program.poll() is not None:
            raise LeakgridError(f"{name} ended with status {program.returncode}.")


def answers(url: str, token: str | None = None) -> bool:
    """Whether one of our own servers is up. No proxy is asked."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=3).close()
    except OSError:
        return False
    return True


def _stop_jobs() -> None:
    """Stop the submitted sweeps, and wait for their children, which need a moment to close their MLflow runs."""
    awaited = []
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            command = " ".join(process.cmdline())
            if f"-m {JOB_MODULE}" in command:
                process.terminate()
                awaited.append(process)
            elif Child.__module__ in command and os.getsid(process.pid) != os.getsid(0):
                awaited.append(process)
    psutil.wait_procs(awaited, timeout=GRACE_SECONDS - 1)


def settle_in(data_dir: str | None = None) -> Home:
    """Prepare a job's process on the head, and return its home. That is not ./.leakgrid, since Ray deletes it."""
    loopback.restore_home()
    os.environ.pop(ADDRESS_VARIABLE, None)
    return Home.locate(os.environ.get("LEAKGRID_HOME") or "~/.leakgrid", data_dir)
