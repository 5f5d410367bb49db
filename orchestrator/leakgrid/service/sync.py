"""`leakgrid sync`."""

from collections.abc import Iterator
from pathlib import Path

from leakgrid.engine.tally import destination, read_tally
from leakgrid.reports.sweep import find_sweep
from leakgrid.runs.coordinator import publish_stored
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError


def publish_missing(home: Home, name: str | None) -> Iterator[str]:
    """Publish, with a line per sweep. Without a name, skip any that was published whole and may since be deleted."""
    uri = home.tracking_uri
    with open_ledger(home) as ledger:
        sweeps = ledger.sweeps()[::-1]
    if name:
        name = find_sweep(name, home).name
        sweeps = [sweep for sweep in sweeps if sweep.name == name]
    elif not sweeps:
        raise InputError(f"{home.path} has no sweeps. Run one, or set --home.")
    elif not uri.startswith("sqlite:///") or Path(uri.removeprefix("sqlite:///")).exists():
        sweeps = [sweep for sweep in sweeps if read_tally(home, sweep.id).get("whole_in") != destination(home)]
    if not sweeps:
        yield "MLflow is up to date."
        return
    home.create()
    yield from (notice.text for notice in publish_stored(home, sweeps, are_named=bool(name)))
