"""`leakgrid submit`, `status`, `logs` and `cancel`."""

import json
import re
import sys
import tempfile
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgrid.processes.programs import JOB_MODULE
from leakgrid.runs.progress import MARK, Status
from leakgrid.spec.document import nearest
from leakgrid.store.home import Home
from leakgrid.store.locks import Services
from leakgrid.tracking import RunPages
from leakgrid_workers.base.errors import InputError, LeakgridError

if TYPE_CHECKING:
    from leakgrid.cluster.submissions import Submission, Submissions

_ACCEPT_SECONDS, _RUN_SECONDS = 120, 30
_JOBS_SHOWN = 20


def submit(
    jobs: "Submissions", spec: str, overrides: Sequence[str], data_dir: Path | None, cluster_files: bool
) -> dict[str, Any]:
    """Waits until the cluster has checked the spec and taken it on, so that a refusal comes back here.

    Returns its row of `status`.
    """
    from leakgrid.service import submission

    name, content = submission.wrap(spec, overrides, sends_files=not (cluster_files or jobs.server.is_own))
    stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or "sweep"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / submission.FILE).write_bytes(content)
        arguments = [str(data_dir)] if data_dir else []
        job_id = jobs.start(stem, JOB_MODULE, *arguments, sweep=name, files=Path(folder))

    deadline = time.monotonic() + _ACCEPT_SECONDS
    try:
        while True:
            job = jobs.look(job_id)
            log, statuses = _log(jobs, job)
            if job.state == "finished" or (statuses and statuses[-1].stage not in ("starting", "stopping")):
                return _row(jobs, job)
            if job.is_over:
                break
            if time.monotonic() > deadline:
                print(f"{job_id} is still starting. Its log will say whether the cluster takes it.", file=sys.stderr)
                return _row(jobs, job)
            time.sleep(0.5)
    except KeyboardInterrupt:
        print(f"{job_id} was submitted, and goes on.", file=sys.stderr)
        raise
    said = log.strip()
    if job.exit_code == 2:
        jobs.forget(job_id)  # or it would hide the running sweep of the same name
        raise InputError(said)
    raise LeakgridError(f"{job_id} could not start on the cluster.\n{said or job.message}")


def mlflow_run(jobs: "Submissions", job_id: str) -> RunPages | None:
    """Wait a little for the job's run in MLflow, which is made a few seconds after the job starts."""
    deadline = time.monotonic() + _RUN_SECONDS
    while not (run := _row(jobs, job := jobs.look(job_id))["mlflow_run"]):
        if job.is_over or time.monotonic() > deadline:
            return None
        time.sleep(0.5)
    return RunPages(*run)


def find(jobs: "Submissions", name: str) -> "Submission":
    """By its id, its sweep's id or its name: the one that is running, or else the latest."""
    found = _matching(jobs, name)
    running = [job for job in found if not job.is_over]
    if len(running) > 1:
        raise InputError(
            f"Several sweeps named {name} are running. Give an id: {', '.join(job.id for job in running)}."
        )
    return (running or found)[0]


def _matching(jobs: "Submissions", name: str) -> list["Submission"]:
    name, known = unicodedata.normalize("NFC", name), jobs.sweeps()
    found = [job for job in known if job.id == name] or [job for job in known if job.name == name]
    if not found and re.fullmatch("[0-9a-f]{8,32}", name):
        found = [job for job in known if _row(jobs, job)["sweep_id"] == name[:8]]
    if not found:
        hint = nearest(name, [each for job in known for each in (job.name, job.id)])
        raise InputError(f"No sweep {name!r} has been submitted to {jobs.server.url} since it started.{hint}")
    return found


def status(jobs: "Submissions", name: str | None, as_json: bool) -> str | None:
    """Print the jobs, and return the id of the latest."""
    from leakgrid.terminal.tables import print_rows

    found = _matching(jobs, name) if name else jobs.sweeps()
    shown = [job for age, job in enumerate(found) if as_json or age < _JOBS_SHOWN or not job.is_over]
    rows = [_row(jobs, job) for job in shown]
    if as_json:
        print(json.dumps(rows, indent=2))
        return None
    if not rows:
        print(f"No sweep has been submitted to {jobs.server.url} since it started.")
        return None
    lines = [["id", "name", "sweep", "state", "cells", "in MLflow", "time", ""]]
    for job, row in zip(shown, rows, strict=True):
        cells = "" if row["cells"] is None else f"{row['cells_done']:,}/{row['cells']:,}"
        published = "" if row["published"] is None else f"{row['published']:,}"
        taken = timedelta(seconds=max(round((job.ended or time.time()) - job.started), 0))
        lines.append(
            [job.id, job.name, row["sweep_id"] or "", job.state, cells, published, str(taken), row["stage"] or ""]
        )
    print_rows([dict(zip(lines[0], line, strict=True)) for line in lines[1:]])
    if len(found) > len(shown):
        print(f"And {len(found) - len(shown):,} earlier ones, which --format json lists.")
    return shown[0].id


def print_losses(jobs: "Submissions", home: Home) -> None:
    """What the home's services know and Ray doesn't, since it forgets its jobs when it stops."""
    from leakgrid.reports.sweep import unfinished

    for service, fault in (services.faults if (services := Services.of(home)) else {}).items():
        print(f"{service} was started again at {fault}", file=sys.stderr)
    known = {job.name for job in jobs.sweeps()}
    for name in [name for name in unfinished(home) if name not in known][:_JOBS_SHOWN]:
        print(f"{name} was cut short, and is not running. Submit it again to resume.", file=sys.stderr)


def _row(jobs: "Submissions", job: "Submission") -> dict[str, Any]:
    statuses, progress = _log(jobs, job)[1], dict[str, Any].fromkeys(each.name for each in fields(Status))
    for each in statuses:
        progress |= asdict(each) if each.name == statuses[0].name else {"stage": f"its winner: {each.stage}"}
    times = {"started": job.started, "ended": job.ended}
    return {
        "id": job.id,
        **progress,
        "name": job.name,
        "state": job.state,
        **({"stage": None} if job.is_over else {}),
        **{key: at and datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds") for key, at in times.items()},
    }


def logs(jobs: "Submissions", name: str, follow: bool) -> int:
    """With `follow`, the exit code is the sweep's."""
    job, printed = find(jobs, name), 0
    while True:
        log, _ = _log(jobs, job)
        print(log[printed:], end="", flush=True)
        printed = max(printed, len(log))
        if job.is_over or not follow:
            break
        time.sleep(2)
        job = jobs.look(job.id)
    if job.state == "failed" and job.exit_code is None:  # Ray's own fault, which the job never saw
        print(job.message)
    return 0 if job.state == "finished" or not follow else 130 if job.state == "cancelled" else 1


def cancel(jobs: "Submissions", name: str) -> None:
    if (job := find(jobs, name)).is_over:
        print(f"{job.id} had already ended: {job.state}.", file=sys.stderr)
        return
    jobs.stop(job.id)
    while not jobs.look(job.id).is_over:
        time.sleep(0.3)
    print(f"{job.id} has stopped. Its models and checkpoints are kept: submit it again to resume.", file=sys.stderr)


def _log(jobs: "Submissions", job: "Submission") -> tuple[str, list[Status]]:
    """Return what the job wrote for people, from after Ray's own preamble, and each status that it gave."""
    written = "" if job.state == "starting" else jobs.log(job.id)
    lines = written.partition("Running entrypoint for job")[2].split("\n")[1:-1]  # the last may be half written
    statuses = [Status(**json.loads(line.removeprefix(MARK))) for line in lines if line.startswith(MARK)]
    return "".join(f"{line}\n" for line in lines if not line.startswith(MARK)), statuses
