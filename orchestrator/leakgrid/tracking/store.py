"""MLflow's store: opening it, finding a sweep's experiment in it, and serving its UI to its owner."""

import gzip
import itertools
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import mlflow
import platformdirs
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, RunInfo, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy import Engine, event

from leakgrid.processes.children import Link, Notice
from leakgrid.processes.programs import answers
from leakgrid.store.files import write_whole
from leakgrid.store.home import Home
from leakgrid.store.records import SweepRecord
from leakgrid.tracking import FIRST_PAGE, FOLDER_VARIABLE, RunPages
from leakgrid_workers.base.errors import InputError, LeakgridError

# Without this, the UI opens an experiment on its pages for language-model traces.
_TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}
OURS = "leakgrid.created"
"""The tag of an experiment that leakgrid made, and so may delete."""
_BUSY = (429, 503)
_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 16)


@event.listens_for(Engine, "connect")
def _sync_less(connection: Any, _: Any) -> None:
    """With a write-ahead log this can't corrupt the database, and saves several flushes for each run."""
    if isinstance(connection, sqlite3.Connection) and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
        connection.execute("PRAGMA synchronous = NORMAL")


def connect(uri: str) -> MlflowClient:
    if uri.startswith("sqlite:///"):
        _create_database(path := Path(uri.removeprefix("sqlite:///")))
        _refuse_if_damaged(path)
    return MlflowClient(tracking_uri=uri, registry_uri=uri)


def _refuse_if_damaged(path: Path) -> None:
    """MLflow would try such a file again for 100 s. One that is only busy is left to it."""
    try:
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path, timeout=0)) as db:
            db.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        raise LeakgridError(f"{path} is damaged. Move it aside, and `leakgrid sync` fills a new one.") from error


class _LastAnswer(threading.local):
    status = 0


_LAST_ANSWER = _LastAnswer()


@cache
def _note_statuses() -> None:
    """MLflow's errors drop the HTTP status if the body is JSON, and a gateway's JSON is its own."""
    send = requests.Session.send

    def noting(session: requests.Session, *arguments: Any, **options: Any) -> requests.Response:
        _LAST_ANSWER.status = 0
        try:
            response = send(session, *arguments, **options)
        except requests.exceptions.RetryError as error:  # a refused file gives no response, and only this names why
            _LAST_ANSWER.status = next((each for each in _BUSY if f"too many {each} error" in str(error)), 0)
            raise
        _LAST_ANSWER.status = response.status_code
        return response

    requests.Session.send = noting  # type: ignore[method-assign,assignment]


class PatientClient:
    """An `MlflowClient` that asks again while the server says that it is busy. MLflow's own retries outages too."""

    def __init__(self, uri: str, stopping: threading.Event) -> None:
        _note_statuses()
        self._client, self._stopping = connect(uri), stopping
        self.tracking_uri, self.has_retried = uri, False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            for pause in _PAUSES:
                try:
                    return getattr(self._client, name)(*arguments, **options)
                except Exception:
                    if _LAST_ANSWER.status not in _BUSY or self._stopping.wait(pause):
                        raise
                self.has_retried = True
            return getattr(self._client, name)(*arguments, **options)

        return call


def every(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """Yield all that one of the client's searches finds, a page after another."""
    token = None
    while True:
        page = search(*arguments, max_results=1000, page_token=token)
        yield from page
        if not (token := page.token):
            return


def runs_of(client: PatientClient, sweep_id: str, view: int) -> list[Run]:
    """Return a sweep's runs in every experiment, deleted ones included. `view` is a `ViewType`."""
    experiments = [each.experiment_id for each in every(client.search_experiments, ViewType.ALL)]
    return list(every(client.search_runs, experiments, f"tags.`leakgrid.sweep_id` = '{sweep_id}'", view))


def remove_files(client: PatientClient, run: RunInfo, names: Collection[str] | None = None) -> str:
    """Remove those of a run's files and folders that have these names, or all. Return why not, if that failed."""
    try:
        repository = get_artifact_repository(run.artifact_uri, client.tracking_uri)
        for each in repository.list_artifacts():
            if names is None or each.path in names:
                repository.delete_artifacts(each.path)
    except Exception as error:
        return describe_failure(error) or "Its artifact store deletes nothing."
    return ""


def is_served(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def describe_failure(error: Exception) -> str:
    """On one line, and without any password from the URI, since logs get passed around."""
    status = f"The server answered {_LAST_ANSWER.status}. " if _LAST_ANSWER.status >= 400 else ""
    return status + re.sub(r"://[^/\s]*@", "://", " ".join(str(error).split()))[:300]


def _create_database(path: Path) -> None:
    """Made aside and under a lock: MLflow can't resume a schema that was half made, or made twice at once."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            return
        partial = path.with_name(f"{path.name}.partial")
        for leftover in path.parent.glob(f"{partial.name}*"):
            leftover.unlink()
        partial.write_bytes(_empty_database())
        if path.with_name("ledger.db").exists():  # it is in a home
            partial.chmod(0o600)
        with closing(sqlite3.connect(partial)) as db:
            default = str(path.parent / "mlflow-artifacts" / "0")  # the copy has the folder where it was first made
            with db:
                db.execute("UPDATE experiments SET artifact_location = ?", [default])
            db.execute("PRAGMA journal_mode = WAL")  # faster, and the UI can read during a write
        partial.replace(path)


def _empty_database() -> bytes:
    """MLflow takes seconds to make its schema, so a copy is kept, under gzip's checksum."""
    copy = platformdirs.user_cache_path("leakgrid") / f"mlflow-{mlflow.__version__}.db.gz"
    with suppress(OSError, EOFError, zlib.error):
        if content := gzip.decompress(copy.read_bytes()):
            return content
    with tempfile.TemporaryDirectory(prefix="leakgrid-") as scratch:
        MlflowClient(tracking_uri=f"sqlite:///{scratch}/empty.db").search_experiments(max_results=1)
        content = Path(scratch, "empty.db").read_bytes()
    with suppress(OSError):
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(copy, gzip.compress(content), durable=False)
    return content


def experiment_id(client: PatientClient, name: str, home: Home) -> str:
    """A deleted experiment still holds its name, so the next free one is used: "name (2)"."""
    folder = os.environ.get(FOLDER_VARIABLE, "").strip().rstrip("/")
    if client.tracking_uri.startswith("databricks") and not folder.startswith("/"):
        # No default, since a shared folder would show everyone which rows were trained on.
        raise InputError(
            f"Databricks keeps experiments in a workspace folder. Set {FOLDER_VARIABLE}, as to /Users/YOU."
        )
    name = f"{folder}/{name}" if folder else name
    for number in itertools.count(1):
        candidate = name if number == 1 else f"{name} ({number})"
        experiment = client.get_experiment_by_name(candidate)
        if experiment is None:
            break
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
    # A server decides where artifacts go. Without one, MLflow would use the working directory.
    location = None if is_served(client.tracking_uri) else home.artifacts.as_uri()
    return client.create_experiment(candidate, artifact_location=location, tags=_TRAINING_VIEW | {OURS: "true"})


def serve(link: Link, uri: str, artifacts: Path, port: int, sweep: SweepRecord | None = None) -> None:
    """Once the UI answers, send links to it and to `sweep`."""
    url = f"http://127.0.0.1:{port}"
    lines = _links(connect(uri), url, sweep)
    # MLflow's default is several workers and some gigabytes.
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    options += ["--artifacts-destination", artifacts.as_uri()]  # else what clients upload would be temporary
    options += ["--uvicorn-opts", "--http leakgrid.tracking.first_page:WithFirstPage"]
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options])
    announced = False
    while not link.stopping.wait(0.3):
        if server.poll() is not None:
            raise LeakgridError(f"The MLflow server ended with status {server.returncode}.")
        if not announced and answers(f"{url}/health"):
            announced = True
            link.send(Notice("\n".join([*lines, "Ctrl-C stops it."])))


def point_to(link: Link, uri: str, port: int, sweep: SweepRecord | None) -> None:
    """Send the links of a UI that is running already."""
    link.send(Notice("\n".join(_links(connect(uri), f"http://127.0.0.1:{port}", sweep))))


def _links(client: MlflowClient, server: str, sweep: SweepRecord | None) -> list[str]:
    every = f"MLflow UI: {server}{FIRST_PAGE}"
    if not sweep:
        return [every]
    named = [each.experiment_id for each in client.search_experiments(max_results=50_000) if sweep.name in each.name]
    condition = f"tags.`leakgrid.sweep_id` = '{sweep.id}' and tags.`leakgrid.role` = 'sweep'"
    if not (found := named and client.search_runs(named, condition, max_results=1)):
        return [f"{sweep.name} is not in MLflow yet. `leakgrid sync` publishes it.", every]
    pages = RunPages(found[0].info.experiment_id, found[0].info.run_id)
    return [f"{sweep.name} in MLflow:", *pages.links(server, sweep.kind == "audit"), every]
