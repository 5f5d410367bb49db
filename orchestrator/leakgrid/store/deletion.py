"""Deleting a sweep from the home, with all that no other sweep uses."""

import shutil
from collections.abc import Iterable

from filelock import FileLock

from leakgrid.store.checkpoints import Checkpoints, stem_of_passes
from leakgrid.store.home import Home
from leakgrid.store.ledger import Ledger, stem_of
from leakgrid.store.records import CellRecord, SweepRecord


def delete_sweep(home: Home, ledger: Ledger, sweep: SweepRecord) -> tuple[int, int]:
    """Return the bytes freed, and how many of its cells' models were kept for other sweeps."""
    folder = home.sweep_folder(sweep.name, sweep.id)
    with FileLock(home.path / "locks" / "store"):
        own = list(ledger.cells(sweep.id))
        others = [cell for other in ledger.sweeps() if other.id != sweep.id for cell in ledger.cells(other.id)]
        stems = _stems(own) - _stems(others)
        freed = ledger.drop_sweep(sweep.id, stems | {sweep.id})
        stored = set(map(stem_of, ledger.keys("weights")))
    Checkpoints(home).discard_all(stems | {stem_of_passes(sweep.name)})
    shutil.rmtree(folder, ignore_errors=True)
    leftovers = [
        home.confidential_report(sweep.name, sweep.id),
        home.path / "progress" / f"{sweep.id}.json",
        *(
            home.path / "logs" / f"{folder.name}-{role}{age}.log"
            for role in ("ray", "mlflow")
            for age in ("", ".previous")
        ),
        *home.path.glob("ledger.db.format-*"),  # the copy from before a migration would still describe the sweep
    ]
    for file in leftovers:
        file.unlink(missing_ok=True)
    return freed, sum(not stored.isdisjoint(cell.stems) for cell in own)


def _stems(cells: Iterable[CellRecord]) -> set[str]:
    """Return the first parts of the keys of all that these cells have stored."""
    stems: set[str] = set()
    for cell in cells:
        stems |= {cell.key, *(key for _, key in cell.looks), *cell.stems}
        stems |= {cell.audit.names or "", *map(stem_of, cell.audit.signals)} if cell.audit else set()
    return stems - {""}
