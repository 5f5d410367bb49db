"""Failed cells, lost workers, interrupts and outages."""

import contextlib
import signal
import socket
import sqlite3
from pathlib import Path

import psutil
import pytest

from helpers import wait_for

SPEC = {
    "name": "faults",
    "data": "gaussian",
    "model": "linear_loss",
    "grid": {"n": [1000], "seed": list(range(8))},
    "repeats": 80,
}
MODELS = 8 * (80 + 10)


def stored(project):
    path = project.folder / ".leakgrid" / "ledger.db"
    if not path.exists():
        return set()
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        return set(ledger.execute("SELECT key, digest FROM artifacts WHERE kind = 'weights'"))


def busy_workers(running):
    found = []
    for process in running.seen:
        with contextlib.suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith("ray::n=1000"):
                found.append(process)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_failed_cell_is_reported_and_the_others_finish(project):
    grid = {"n": 50, "train.lr": [0.05, 1e9]}
    project.write({"name": "faults", "data": "digits", "model": "mlp", "grid": grid, "repeats": 2})
    done = project.call("run", "spec.yaml", status=1)
    assert "train.lr=1e+09 failed" in done.stderr
    rows = project.results("faults")
    assert list(rows["status"]) == ["finished", "failed"]
    assert list(rows["loss_gap"].isna()) == [False, True]
    assert "diverged" in rows["error"][1]
    runs = {run.info.status: run for run in project.runs("faults", "cell")}
    assert runs.keys() == {"FINISHED", "FAILED"}
    assert "diverged" in runs["FAILED"].data.tags["leakgrid.error"]
    assert project.runs("faults", "sweep")[0].info.status == "FAILED"


@pytest.mark.slow
def test_ctrl_c_a_killed_command_and_a_killed_worker_lose_nothing(project):
    project.write(SPEC)
    running = project.start("run", "spec.yaml")
    first = running.until(lambda: stored(project))
    running.process.send_signal(signal.SIGINT)
    done = running.finish()
    assert done.returncode == 130
    assert "run the same command again" in done.stderr
    assert "Traceback" not in done.stderr
    kept = stored(project)
    assert first <= kept
    assert "pending" in set(project.results("faults")["status"])

    running = project.start("run", "spec.yaml")
    running.until(lambda: stored(project) > kept)
    scratch = [Path(child.cwd()) for child in running.process.children()]
    running.process.kill()
    wait_for(lambda: not running.survivors())
    assert not any(folder.exists() for folder in scratch)
    assert [run.info.status for run in project.runs("faults", "sweep")] == ["KILLED"]
    cached = project.plan()["cached_models"]
    assert 0 < cached < MODELS

    running = project.start("run", "spec.yaml")
    running.until(lambda: busy_workers(running))[0].kill()
    assert "already running" in project.call("run", "spec.yaml", status=2).stderr
    done = running.finish()
    assert done.returncode == 0, done.stderr
    assert f"trained {MODELS - cached} models" in done.stderr
    assert kept < stored(project)
    assert [run.info.status for run in project.runs("faults", "cell")] == ["FINISHED"] * 8
    assert [run.info.status for run in project.runs("faults", "sweep")] == ["FINISHED"]


@pytest.mark.slow
def test_an_mlflow_outage_stops_no_training_and_is_caught_up(project):
    project.write(SPEC | {"grid": {"n": [2, 3]}})
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    done = project.call("run", "spec.yaml", MLFLOW_TRACKING_URI=uri)
    assert "MLflow is not up to date" in done.stderr
    assert list(project.results("faults")["status"]) == ["finished"] * 2

    server = project.start("ui", "--port", str(port))
    try:
        server.until(lambda: uri in server.out.read_text())
        assert "Choose another with --port" in project.call("ui", "--port", str(port), status=2).stderr
        assert "trained 0 models" in project.call("run", "spec.yaml", MLFLOW_TRACKING_URI=uri).stderr
        runs = project.runs("faults", "cell", uri)
        assert [run.info.status for run in runs] == ["FINISHED"] * 2
        assert [file.path for file in project.mlflow(uri).list_artifacts(runs[0].info.run_id)] == ["per_example.csv"]
    finally:
        server.process.send_signal(signal.SIGINT)
    assert server.finish().returncode == 0
    assert len(list(project.folder.glob(".leakgrid/mlflow-artifacts/**/per_example.csv"))) == 2
