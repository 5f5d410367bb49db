"""Deleting a sweep from the home, with all that no other sweep uses."""

import shutil
from collections.abc import Iterable

from filelock import FileLock

from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.home import Home
from leakgrid.store.ledger import STEMS, CellRecord, Ledger, SweepRecord, stem_of


def delete_sweep(home: Home, ledger: Ledger, sweep: SweepRecord) -> tuple[int, int]:
    """Return the bytes freed, and how many of its cells' models were kept for other sweeps."""
    folder = home.sweep_folder(sweep.name, sweep.id)
    with FileLock(home.path / "locks" / "store"):
        own = list(ledger.cells(sweep.id))
        others = [cell for other in ledger.sweeps() if other.id != sweep.id for cell in ledger.cells(other.id)]
        # An unfinished cell of the first release doesn't say which models are its own, so all like it are kept.
        unsure = {_likeness(cell) for cell in others if not (cell.audit or STEMS in cell.settings)}
        kept = _stems([*others, *(cell for cell in own if _likeness(cell) in unsure)])
        stems = _stems(own) - kept
        freed = ledger.drop_sweep(sweep.id, stems | {sweep.id})
        stored = set(map(stem_of, ledger.keys("weights")))
    Checkpoints(home).discard_all(stems)
    shutil.rmtree(folder, ignore_errors=True)
    logs = [home.path / "logs" / f"{folder.name}-{role}.log" for role in ("ray", "mlflow")]
    for file in (home.path / "progress" / f"{sweep.id}.json", *logs):
        file.unlink(missing_ok=True)
    return freed, sum(cell.models_stem in stored for cell in own)


def _stems(cells: Iterable[CellRecord]) -> set[str]:
    """Return the first parts of the keys of all that these cells have stored."""
    stems: set[str] = set()
    for cell in cells:
        audit = cell.audit or {}
        stems |= {cell.key, *(key for _, key in cell.looks), *cell.settings.get(STEMS, ()), audit.get("names", "")}
        stems |= set(map(stem_of, audit.get("signals", ())))
    return stems - {""}


def _likeness(cell: CellRecord) -> tuple[object, ...]:
    return cell.axes["n"], *(cell.settings[name] for name in ("seed", "data.kind", "model.kind"))
