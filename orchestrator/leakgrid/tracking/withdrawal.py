"""Taking sweeps out of MLflow, as far as its store allows."""

import shutil
import sqlite3
from contextlib import closing, suppress

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from leakgrid.processes.children import Link, Notice
from leakgrid.store.files import erase_free_pages
from leakgrid.store.home import Home
from leakgrid.tracking import VIEW_TAG
from leakgrid.tracking.store import OURS, PatientClient, describe_failure, is_served, remove_files, runs_of
from leakgrid_workers.base.errors import LeakgridError

_TEXTS = ("mlflow.note.content", "leakgrid.error", "leakgrid.flags")
_LEFT = (
    "Your MLflow server has {:,} runs as deleted. It keeps their settings and metrics, and old links show those, until "
    "`mlflow gc` is run there."
)


def withdraw(link: Link, home: Home, sweep_ids: list[str], uri: str) -> None:
    """Delete the sweeps' runs, and each experiment that has no others. Say what is left, if anything is."""
    try:
        client = PatientClient(uri, link.stopping)
        runs = [run for sweep_id in sweep_ids for run in runs_of(client, sweep_id, ViewType.ALL)]
        kept = [cause for run in runs if (cause := remove_files(client, run.info))]
        for run in runs:
            shutil.rmtree(home.artifacts / run.info.run_id, ignore_errors=True)
            if run.data.tags.get("leakgrid.role") == "sweep":
                with suppress(MlflowException):  # it may have no view of its cells
                    client.delete_experiment_tag(run.info.experiment_id, VIEW_TAG + run.info.run_id)
        left = _hide(client, runs) if is_served(uri) else _purge(uri, runs, home)
    except Exception as error:
        raise LeakgridError(
            f"Can't delete the runs in MLflow, so nothing in the ledger was deleted: {describe_failure(error)}"
        ) from error
    if kept:
        left.append(f"MLflow kept the files of {len(kept):,} runs, so remove those there. {kept[0]}")
    for text in left:
        link.send(Notice(text))


def _purge(uri: str, runs: list[Run], home: Home) -> list[str]:
    """This takes MLflow's private methods, since `mlflow gc` would also purge what others have deleted."""
    store = MlflowClient(uri)._tracking_client.store
    for run in runs:
        store._hard_delete_run(run.info.run_id)
    for experiment in map(store.get_experiment, _experiments_of(runs)):
        is_ours = OURS in experiment.tags or experiment.artifact_location == home.artifacts.as_uri()
        if is_ours and not store.search_runs([number := experiment.experiment_id], "", ViewType.ALL, max_results=1):
            if experiment.lifecycle_stage == "active":
                store.delete_experiment(number)
            store._hard_delete_experiment(number)
    if uri.startswith("sqlite:///"):
        with closing(sqlite3.connect(uri.removeprefix("sqlite:///"), timeout=60)) as db:
            erase_free_pages(db)
    return []


def _hide(client: PatientClient, runs: list[Run]) -> list[str]:
    """A server only marks a run as deleted, and its link still opens. So its findings are taken off it first."""
    for run in runs:
        if run.info.lifecycle_stage != "active":
            if client.get_experiment(run.info.experiment_id).lifecycle_stage != "active":
                continue
            client.restore_run(run.info.run_id)  # a deleted run can't be changed
        for tag in run.data.tags.keys() & _TEXTS:
            client.delete_tag(run.info.run_id, tag)
        client.update_run(run.info.run_id, name="deleted")
        client.delete_run(run.info.run_id)
    left = [_LEFT.format(len(runs))] if runs else []
    for experiment in map(client.get_experiment, _experiments_of(runs)):
        number = experiment.experiment_id
        if experiment.lifecycle_stage != "active":
            left.append(f"The runs in the deleted experiment {experiment.name} keep their descriptions too.")
        elif OURS not in experiment.tags:
            left.append(f"The experiment {experiment.name} is left there, since it may not be leakgrid's.")
        elif not client.search_runs([number], max_results=1):
            try:
                client.rename_experiment(number, "".join(experiment.name.rpartition("/")[:2]) + f"deleted {number}")
                client.delete_experiment(number)
            except Exception as error:
                left.append(f"The experiment {experiment.name} is left there, empty: {describe_failure(error)}")
    return left


def _experiments_of(runs: list[Run]) -> set[str]:
    return {run.info.experiment_id for run in runs}
