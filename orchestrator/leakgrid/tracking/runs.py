"""A sweep's parent run and its cells' runs, or the one run of an audit. Every write is safe to repeat."""

import json
import math
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunInfo, RunTag
from mlflow.exceptions import MlflowException

from leakgrid.engine.tally import revision
from leakgrid.reports.outputs import Answered, figure_against_n
from leakgrid.results.cells import cell_row, doubts_on
from leakgrid.results.shareable import examples_csv, shareable_cell, shareable_notes
from leakgrid.store.home import Home
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord, SweepRecord
from leakgrid.tracking import RunPages
from leakgrid.tracking.overview import FIGURE, LONGEST_TAG, charts, columns, description, parent_name, run_name
from leakgrid.tracking.store import PatientClient, describe_failure, every, experiment_id, is_served, remove_files
from leakgrid.words.markup import escaped
from leakgrid_dashboards.labels import fil_remarks
from leakgrid_workers.audit.flags import FLAGS
from leakgrid_workers.signals import IRFIL
from leakgrid_workers.user_code.code import file_digest

_END_STATES = {"finished": "FINISHED", "failed": "FAILED"}
_REVISION, _SUMMARY = "leakgrid.revision", "leakgrid.summary"
_MOST_CELLS_CHARTED = 2000
_PER_ATTEMPT = ("resources.gpus", "resources.workers", "resources.checkpoint_seconds", "resources.timeout")
_LACKS, _EXAMPLES = "leakgrid.lacks", "per_example.csv"
"""A run has this tag until its files are on the server."""
MAY_NAME_ROWS = {_EXAMPLES, "figures", "most_exposed.csv", "subgroups.csv", "results.csv", "report.html"}
MAY_NAME_ROWS |= {"notes.txt", "summary.md"}
"""The files that did so in an earlier revision."""


class SweepRuns:
    """MLflow itself is asked what it has, so a crash between two writes can't double a run."""

    def __init__(
        self, client: PatientClient, home: Home, sweep: SweepRecord, scratch: Path, after_outage: bool = False
    ) -> None:
        self._client, self._home, self._sweep, self._scratch = client, home, sweep, scratch
        self._experiment = experiment_id(client, sweep.name, home)
        self._tags = {"leakgrid.sweep_id": sweep.id}
        found = list(self._search(f"tags.`leakgrid.sweep_id` = '{sweep.id}' and tags.`leakgrid.role` = 'sweep'"))
        self._parent = found[0].info if found else self._create_parent()
        self.pages = RunPages(self._experiment, self._parent.run_id)
        self._complete = bool(found) and _LACKS not in found[0].data.tags and self._is_up_to_date(found[0])
        self._params: set[str] = set()
        if not self._complete:
            client.update_run(self._parent.run_id, status="RUNNING", name=parent_name(sweep))
            # Params can never change, so those that may differ between attempts are left to spec.yaml.
            skipped = {*_PER_ATTEMPT, *(found[0].data.params if found else ())}
            spec = [Param(name, _text(value)) for name, value in _flatten(sweep.spec) if name not in skipped]
            self._params = skipped | {each.key for each in spec}
            versions = [RunTag(f"leakgrid.version.{name}", version) for name, version in sweep.versions.items()]
            client.log_batch(self._parent.run_id, params=spec, tags=versions)
            if sweep.kind != "audit":
                with suppress(MlflowException):  # a user who may add runs may not be allowed to tag the experiment
                    client.set_experiment_tag(self._experiment, *self.pages.view(columns(sweep)))

        self._run_ids: dict[int, str] = {}
        self._audits: dict[int, str] = {}
        self._logged: dict[str, set[str]] = {}
        """For each finished run that is out of date, the metrics that it has."""
        self._outdated: dict[int, RunInfo] = {}
        """Those runs by their cells' positions, until they get a new file."""
        self._had_failed: set[str] = set()
        self._open: set[str] = set()
        self.published: set[int] = set()
        self._lacking: set[int] = set()
        """The cells whose file is still to be sent."""
        self._refused: dict[int | str, str] = {}
        """Why a file was not taken, by its cell's position, or for the parent run by its name."""
        self._after_outage, self._not_removed = after_outage, ""
        self._had_files = bool(found)
        self._summary_sent = found[0].data.tags.get(_SUMMARY) if found else None
        self._survey([run.info.run_id for run in found[1:]])
        if sweep.kind == "audit":
            self._run_ids[0] = self._parent.run_id
            self._logged[self._parent.run_id] = set(found[0].data.metrics) if found else set()
            self._had_failed |= {self._parent.run_id} if found and "leakgrid.error" in found[0].data.tags else set()
            self.published |= {0} if self._complete else set()

    def _survey(self, doubles: list[str]) -> None:
        for run in self._search(f"tags.`mlflow.parentRunId` = '{self._parent.run_id}'"):
            if "leakgrid.cell" not in run.data.tags:
                continue
            position, run_id = int(run.data.tags["leakgrid.cell"]), run.info.run_id
            if self._sweep.kind == "audit":  # an earlier release gave it a child
                self._remove_files([run.info], MAY_NAME_ROWS)
                with suppress(MlflowException):  # a user may have no right to delete, and the child does no harm
                    self._client.delete_run(run_id)
                continue
            if self._run_ids.setdefault(position, run_id) != run_id:
                doubles.append(run_id)
                continue
            if "leakgrid.audit" in run.data.tags:
                self._audits[position] = run.data.tags["leakgrid.audit"]
            if "leakgrid.error" in run.data.tags:
                self._had_failed.add(run_id)
            if self._is_up_to_date(run):
                self.published.add(position)
                self._lacking |= {position} if _LACKS in run.data.tags and position not in self._refused else set()
            elif run.info.status == "FINISHED":
                self._logged[run_id], self._outdated[position] = set(run.data.metrics), run.info
            elif run.info.status == "RUNNING":
                self._open.add(run_id)
        # A request that timed out may yet have made its run, after the next try had looked.
        for run_id in doubles:
            self._client.delete_run(run_id)

    def is_current(self, position: int, audit_key: str) -> bool:
        """Whether the cell's run is complete, and of this audit. A cell that failed between two looks has no key."""
        return position in self.published and audit_key in ("", self._audits.get(position, audit_key))

    def publish_cell(self, ledger: Ledger, cell: CellRecord) -> None:
        cell = shareable_cell(cell)
        tags = _cell_tags(cell, shareable_notes(ledger, self._sweep.id))
        if self._sweep.kind == "audit":
            self._log_cell(self._parent.run_id, cell, tags, self._params)
            self.published.add(cell.position)  # the run stays open until `close` has sent its files
            return
        tags[_REVISION], key = revision(self._home), cell.key or dict(cell.looks)[cell.facts["repeats"]]
        # After a failure, `repeats: auto` can add repeats to a cell that has a run. Params can't change.
        if self._audits.get(cell.position, key) != key and cell.position in self._run_ids:
            self._client.delete_run(self._run_ids[cell.position])
            self._open.discard(self._run_ids.pop(cell.position))
        if cell.looks:
            tags["leakgrid.audit"] = self._audits[cell.position] = key
        # A server can be slow with a file, or refuse it, so there files wait until all the metrics are in.
        if file_waits := bool(cell.audit) and is_served(self._client.tracking_uri):
            tags[_LACKS] = _EXAMPLES
        if cell.position not in self._run_ids:
            tags |= self._tags | {"leakgrid.role": "cell", "leakgrid.cell": str(cell.position)}
            tags["mlflow.parentRunId"] = self._parent.run_id
            run = self._client.create_run(self._experiment, tags=tags, run_name=run_name(self._sweep, cell))
            self._run_ids[cell.position], tags = run.info.run_id, {}
        run_id = self._run_ids[cell.position]
        if cell.audit and not file_waits:  # quicker now, since MLflow reads the whole run back to find its folder
            self._client.log_artifact(run_id, self._examples_file(ledger, cell))
        self._log_cell(run_id, cell, tags)
        # Last, because FINISHED is what says that no metric is missing.
        self._client.set_terminated(run_id, "FINISHED" if cell.audit else "FAILED")
        self._open.discard(run_id)
        self.published.add(cell.position)
        if cell.audit:
            self._outdated.pop(cell.position, None)
        self._lacking |= {cell.position} if file_waits else set()

    def _log_cell(self, run_id: str, cell: CellRecord, tags: dict[str, str], logged: Container[str] = ()) -> None:
        """`logged` are the params that the run has already."""
        if cell.audit and run_id in self._had_failed:
            self._client.delete_tag(run_id, "leakgrid.error")
        params = cell.axes | cell.settings | {name: cell.facts.get(name) for name in ("fil_kind", "exposure_attack")}
        self._client.log_batch(
            run_id,
            metrics=[each for each in _metrics(cell) if each.key not in self._logged.get(run_id, ())],
            params=[Param(name, _text(value)) for name, value in params.items() if name not in logged],
            tags=[RunTag(name, value) for name, value in tags.items()],
        )

    def send_a_file(self, ledger: Ledger) -> bool:
        """Send one cell's waiting file. Return False if there is none."""
        if not self._lacking:
            return False
        position = self._lacking.pop()
        (cell,), run_id = ledger.cells(self._sweep.id, position, position), self._run_ids[position]
        if self._upload(position, run_id, self._examples_file(ledger, cell)):
            self._client.delete_tag(run_id, _LACKS)
        return True

    def _examples_file(self, ledger: Ledger, cell: CellRecord) -> str:
        (file := self._scratch / _EXAMPLES).write_text(examples_csv(ledger, cell, self._home.publishes_rows), "utf-8")
        return str(file)

    def _upload(self, key: int | str, run_id: str, path: str) -> bool:
        try:
            self._client.log_artifact(run_id, path)
        except Exception as error:
            self._refused[key] = describe_failure(error)
        return key not in self._refused

    def shortfall(self) -> str:
        """Say which files are not in MLflow and why, if any aren't."""
        if not (self._refused or self._lacking):
            return self._not_removed
        cells = len(self._lacking) + sum(isinstance(key, int) for key in self._refused)
        names = [f"{_EXAMPLES} of {cells:,} cells"] * bool(cells) + [
            key for key in self._refused if isinstance(key, str)
        ]
        shown = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
        cause = next(iter(self._refused.values()), "The run was stopped first.")
        text = f"The metrics of {len(self.published):,} cells are there, but these files are not: {shown}. {cause}"
        return f"{text} {self._not_removed}".strip()

    def close(self, state: str, ledger: Ledger) -> None:
        if self._after_outage or self._client.has_retried:
            self._survey([])
        for run_id in self._open:
            self._client.set_terminated(run_id, "KILLED")
        folder = self._home.sweep_folder(self._sweep.name, self._sweep.id)
        # A search's answer changes after it has ended, once its winner is measured again.
        summary = file_digest(folder / "summary.md").hex() if (folder / "summary.md").exists() else ""
        if self._complete and (self._summary_sent in (None, summary) or not summary or state not in _END_STATES):
            return
        run_id, files = self._parent.run_id, sorted(folder.glob("*")) if state in _END_STATES else []
        if folder / "summary.md" in files:
            files += self._present(ledger)
        elif self._had_files:
            self._client.log_batch(run_id, tags=[RunTag("mlflow.note.content", "This sweep was stopped early.")])
        tags = [
            RunTag(_REVISION, revision(self._home)),
            RunTag(_SUMMARY, summary),
            RunTag(_LACKS, "the report and its files"),
        ]
        self._client.log_batch(run_id, tags=tags)
        unreplaced = MAY_NAME_ROWS - {file.name for file in files if file.is_file()}
        self._remove_files([self._parent] * self._had_files + list(self._outdated.values()), unreplaced)
        sent = [self._upload(file.name, run_id, str(file)) for file in files]
        if all(sent) and not self._not_removed:
            self._client.delete_tag(run_id, _LACKS)
        self._client.set_terminated(run_id, _END_STATES.get(state, "KILLED"))

    def _remove_files(self, runs: list[RunInfo], names: Collection[str]) -> None:
        if cause := next(filter(None, [remove_files(self._client, run, names) for run in runs]), ""):
            self._not_removed = f"MLflow still has earlier files, which may name rows. Remove them there. {cause}"

    def _present(self, ledger: Ledger) -> list[Path]:
        """Give the parent run its description and its charts. Return the files that it gets beside the folder's."""
        answered, files = Answered.of(ledger, self._sweep.id), []
        cells = answered.results.cells[:_MOST_CELLS_CHARTED]
        points = list(charts(self._sweep, cells, self._parent.start_time)) if self._sweep.kind == "sweep" else []
        self._client.log_batch(self._parent.run_id, metrics=points)
        if figure := figure_against_n(answered):
            files.append(self._scratch / FIGURE)
            files[0].write_bytes(figure)
        if self._sweep.kind == "audit" and cells[0].audit:
            files.append(Path(self._examples_file(ledger, cells[0])))
        with_fil = {
            run_name(self._sweep, cell): RunPages(self._experiment, self._run_ids[cell.position])
            for cell in cells
            if cell.audit
            and "fil_mean" in cell.audit.metrics
            and cell.settings["audit.example_repeats"]
            and cell.position in self._run_ids
        }
        text = description(answered, self.pages, with_fil, bool(points), bool(figure))
        self._client.log_batch(self._parent.run_id, tags=[RunTag("mlflow.note.content", text)])
        return files

    def _is_up_to_date(self, run: Run) -> bool:
        """A run of another revision may lack metrics, name rows, or be described by findings that don't stand."""
        return run.info.status == "FINISHED" and run.data.tags.get(_REVISION) == revision(self._home)

    def _create_parent(self) -> Any:
        tags = {**self._tags, "leakgrid.role": "sweep"}
        return self._client.create_run(self._experiment, tags=tags, run_name=parent_name(self._sweep)).info

    def _search(self, condition: str) -> Iterator[Run]:
        """The last made first, as that is the one of two doubles that was written to."""
        return every(self._client.search_runs, [self._experiment], condition)


def _metrics(cell: CellRecord) -> Iterator[Metric]:
    """n and ε are metrics as well as params, because the UI charts and filters only metrics as numbers."""
    if not cell.audit or cell.audited_at is None:
        return
    moment = int(cell.audited_at * 1000)  # a replayed metric is a duplicate unless its timestamp is the same
    for name, value in cell_row(cell).items():
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            yield Metric(name, float(value), moment, 0)
    curves = dict(cell.audit.curves)
    epochs = curves.pop("epoch", [])
    for name, values in curves.items():
        if name.startswith(IRFIL):
            yield from (Metric(name, value, moment, update) for update, value in enumerate(values))
            continue
        for epoch, value in zip(epochs, values, strict=True):
            if math.isfinite(value):
                yield Metric(f"epoch_{name}", value, moment, round(epoch))
    for rows, step in ((cell.audit.history, "epoch"), (cell.audit.deciles, "decile")):
        for row in rows:
            yield from (Metric(f"{step}_{name}", row[name], moment, int(row[step])) for name in row if name != step)


def _cell_tags(cell: CellRecord, of_the_sweep: list[str]) -> dict[str, str]:
    if not cell.audit:
        return {"leakgrid.error": (cell.error or "")[:4000], "mlflow.note.content": f"Failed: {cell.error}"[:4000]}
    row = cell_row(cell)
    notes = [*(f"**{flag}**: {FLAGS[flag].text}" for flag in doubts_on(row)), *fil_remarks([row])]
    return {
        "leakgrid.flags": " ".join(cell.audit.flags),
        "leakgrid.device": ", ".join(sorted({environment["device"] for environment in cell.audit.environments})),
        "mlflow.note.content": "\n\n".join([*notes, *map(escaped, of_the_sweep)])[:LONGEST_TAG],
    }


def _flatten(spec: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for section, value in spec.items():
        if isinstance(value, dict):
            yield from ((f"{section}.{key}", item) for key, item in value.items())
        else:
            yield section, value


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:5000]
