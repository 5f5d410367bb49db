"""Reading a cluster's sweeps from a machine that shares no disk with it.

The client submits this module as a short job, which reads the cluster's home and answers in its log.
"""

import base64
import contextlib
import gzip
import io
import json
import os
import re
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from leakgrid.cluster.addresses import Dashboard
from leakgrid.processes import loopback
from leakgrid.processes.programs import settle_in
from leakgrid.store.files import confidential_page, is_page, write_confidential, write_report_files
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError, LeakgridError

if TYPE_CHECKING:
    import pandas as pd

    from leakgrid.cluster.submissions import Submissions
    from leakgrid.results.stored import Attempted, Results
STEM = "leakgrid-query"
MARK = "leakgrid answers: "
CAUTION = "leakgrid cautions: "
_TABLES = ("results", "examples", "verdicts", "most_exposed", "subgroups")
_KEPT_SECONDS = 600


def connect(server: Dashboard) -> "Submissions":
    # The token is sent as a header. Left to itself, Ray's client would look for one of its own.
    os.environ.update(loopback.QUIET, RAY_AUTH_MODE="disabled")
    from leakgrid.cluster.submissions import Submissions

    return Submissions(server)


def ask(jobs: "Submissions", *question: Any) -> bytes:
    job_id = jobs.start(STEM, __name__, json.dumps(question))
    while not (job := jobs.look(job_id)).is_over:
        time.sleep(0.2)
    log = jobs.log(job_id)
    jobs.forget(job_id)
    if not (found := re.search(rf"^{MARK}(ok|bad|failed) (\S*) end$", log, re.MULTILINE)):
        raise LeakgridError(f"The cluster gave no answer. Does its head have leakgrid?\n{(log or job.message)[-1000:]}")
    for caution in re.findall(f"^{CAUTION}(.*)", log, re.MULTILINE):
        print(caution, file=sys.stderr)
    body = base64.b64decode(found[2])
    if found[1] != "ok":
        raise (InputError if found[1] == "bad" else LeakgridError)(f"On the cluster: {body.decode()}")
    return body


@dataclass(frozen=True)
class RemoteSweep:
    """With the methods of `Sweep` that the commands use."""

    jobs: "Submissions"
    name: str

    def results(self) -> "pd.DataFrame":
        return self._table("results")

    def examples(self) -> "pd.DataFrame":
        return self._table("examples")

    def verdicts(self, metric: str | None, baseline: dict[str, Any] | None, margin: float | None) -> "pd.DataFrame":
        return self._table("verdicts", metric, baseline, margin)

    def subgroups(self) -> "pd.DataFrame":
        return self._table("subgroups")

    def most_exposed(self, top: int) -> "pd.DataFrame":
        return self._table("most_exposed", top)

    def report(self, output: Path | None, metric: str | None, *, with_rows: bool = False) -> Path:
        usual = self.name.replace(" ", "-") + ("-confidential.html" if with_rows else "-report")
        output = output.expanduser() if output else Path(usual)
        page_only = is_page(confidential_page(output) if with_rows else output)
        with zipfile.ZipFile(io.BytesIO(ask(self.jobs, "report", self.name, metric, page_only, with_rows))) as archive:
            if with_rows:
                return write_confidential(output, archive.read("report.html"))
            names = [name for name in archive.namelist() if re.fullmatch(r"(figures/)?\w[\w.-]*", name)]
            return write_report_files(output, {name: archive.read(name) for name in names}, is_own=False)

    def _stored(self) -> "Results":
        from leakgrid.results.stored import Results

        return self._record(Results, "_stored")

    def _attempts(self) -> list["Attempted"]:
        from leakgrid.results.stored import Attempted

        return self._record(list[Attempted], "_attempts")

    def _record(self, kind: Any, verb: str) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(kind).validate_json(gzip.decompress(ask(self.jobs, verb, self.name)))

    def _table(self, verb: str, *arguments: Any) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(io.BytesIO(ask(self.jobs, verb, self.name, *arguments)))


def answer(home: Home, verb: str, name: str | None, *arguments: Any) -> bytes:
    from leakgrid.reports.sweep import find_sweep, reading_cautions
    from leakgrid.service.sync import publish_missing

    if verb == "sync":
        return "\n".join(publish_missing(home, name)).encode()
    sweep = find_sweep(name or "", home)
    for caution in reading_cautions(home, name or "", sweep.id):
        print(f"\n{CAUTION}{caution}")
    if verb in _TABLES:
        return getattr(sweep, verb)(*arguments).to_parquet(index=False, compression="zstd")
    if verb in ("_stored", "_attempts"):
        return gzip.compress(to_json(getattr(sweep, verb)()))
    if verb != "report":
        raise InputError(f"The cluster's leakgrid has no {verb!r}. Upgrade it.")
    metric, page_only, with_rows = arguments
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        sweep.report(Path(scratch) / "report.html" if page_only else scratch, metric, with_rows=with_rows)
        for file in sorted(Path(scratch).rglob("[!.]*.*")):
            archive.write(file, file.relative_to(scratch), zipfile.ZIP_DEFLATED)
    return output.getvalue()


def _remove_old_answers() -> None:
    """Ray keeps the log of a deleted job, and these would pile up."""
    with contextlib.suppress(OSError):
        for log in Path("/proc/self/fd/1").resolve().parent.glob(f"job-driver-{STEM}-*.log"):
            if time.time() - log.stat().st_mtime > _KEPT_SECONDS:
                log.unlink()


def main() -> None:
    try:
        kind, body = "ok", answer(settle_in(), *json.loads(sys.argv[1]))
    except LeakgridError as error:
        kind, body = "bad" if isinstance(error, InputError) else "failed", str(error).encode()
    print(f"\n{MARK}{kind} {base64.b64encode(body).decode()} end", flush=True)
    _remove_old_answers()


if __name__ == "__main__":
    main()
