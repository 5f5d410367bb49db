"""Deciding whether an audit's stored references may be reused, by training one of them again.

Their key can't cover all that they depend on, such as a file that `fit` reads, or a library's version.
"""

import hashlib
import uuid
from dataclasses import replace

import numpy as np

from leakgrid.plans.existing import References
from leakgrid.plans.plan import Plan, digest
from leakgrid.processes.children import Link, Notice, run_child
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.errors import LeakgridError
from leakgrid_workers.data.rows import Source
from leakgrid_workers.jobs.job import Job, execute


def as_they_train_now(references: References, plan: Plan, home: Home) -> References:
    """Return them unchanged, or under a key of their own if training no longer gives the stored ones."""
    with open_ledger(home) as ledger:
        if not (
            unit := next((unit for unit in plan.cells[0].units() if ledger.holds("weights", unit.weights_key)), None)
        ):
            return references
        stored = ledger.load("weights", unit.weights_key)
    given = {"job": unit.job, "source": plan.sources[unit.job.recipe.data], "cargo": references.cargo, "stored": stored}
    home.create()
    try:
        change = "".join(
            each.text for each in run_child(f"{__name__}:train_again", home.path / "logs" / "reuse.log", {}, **given)
        )
    except LeakgridError:  # the run that follows will say why
        change = uuid.uuid4().hex
    return replace(references, recipe=digest(references.recipe, change)) if change else references


def train_again(link: Link, job: Job, source: Source, cargo: bytes, stored: bytes) -> None:
    """Send a hash of the reference's outputs, if they differ from the stored ones by more than rounding."""
    fresh = execute(job, source, attachment=cargo).weights or b""
    old, new = unpack(stored), unpack(fresh)
    if old.keys() != new.keys() or not all(np.allclose(new[name], old[name], rtol=1e-4, atol=1e-7) for name in old):
        link.send(Notice(hashlib.sha256(fresh).hexdigest()))
