"""Getting a trained model back out of the ledger."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from leakgrid.plans.baselines import cells_where
from leakgrid.plans.plan import Cell, Plan, cells_of, make_plan
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home, PathLike
from leakgrid.store.ledger import stem_of
from leakgrid.store.records import CellRecord
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.jobs.whole_model import rebuilt


def trained_model(
    home: Home, sweep_id: str, where: Mapping[str, Any], repeat: int, spec: PathLike | Mapping[str, Any] | None
) -> Any:
    with open_ledger(home) as ledger:
        sweep = ledger.sweep(sweep_id)
        if sweep.kind == "audit":
            raise InputError(f"{sweep.name} is an audit of your own model, and leakgrid kept only its predictions.")
        record = _one_cell(list(ledger.cells(sweep_id)), where, repeat)
        plan = make_plan(spec or sweep.spec, home)
        cell = _planned(plan, record).at(record.facts["repeats"])
        unit = next(unit for unit in cell.units() if repeat < unit.job.first + unit.job.count)
        weights = unpack(ledger.load("weights", unit.weights_key))
    data, reading = cell.variant.data, plan.readings.get(cell.variant.data)
    attachment = plan.attachments.get(cell.variant.model.attachment or "", b"")
    return rebuilt(unit.job, repeat, plan.sources[data], weights, attachment, reading.levels if reading else None)


def _one_cell(cells: list[CellRecord], where: Mapping[str, Any], repeat: int) -> CellRecord:
    cell, *others = (cells[position] for position in cells_where([cell.axes for cell in cells], where))
    if differing := [axis for axis in cell.axes if any(other.axes[axis] != cell.axes[axis] for other in others)]:
        example = {axis: cell.axes[axis] for axis in differing}
        raise InputError(f"{1 + len(others):,} cells match. Say which, as in model({example!r}).")
    if not cell.audit:
        raise InputError(f"The cell {cell.name} has not finished. {cell.error or 'Run the sweep again.'}")
    if not isinstance(repeat, Integral) or not 0 <= repeat < cell.facts["repeats"]:
        raise InputError(f"repeat must be from 0 to {cell.facts['repeats'] - 1}, not {repeat!r}.")
    if any(name.startswith("release.") for name in cell.settings):
        raise InputError(
            "This cell was measured with noise that anyone can draw again from its seed, so its model is not safe to "
            "release. Take the model from the same cell without a release section, and add noise of your own."
        )
    if "dp_epsilon" in cell.facts:
        warnings.warn(
            "This model's noise can be drawn again from the sweep's seed, so its weights are not a private release. "
            "Train the model that you release with the same settings and secret noise.",
            stacklevel=4,
        )
    return cell


def _planned(plan: Plan, record: CellRecord) -> Cell:
    """Find the cell by its key, which proves that the data and the code are those that it was trained with."""
    stem = stem_of(record.audit.signals[0]) if record.audit else None
    mixed = cells_of(plan.spec.model_copy(update={"mixed_by_default": True}), plan.sources.__getitem__)
    if cell := next((cell for cell in (*plan.cells, *mixed) if cell.recipe_key == stem), None):
        return cell
    if plan.absent:
        raise InputError(f"The {plan.absent[0].config.kind} files were not found. Pass data_dir to leakgrid.load.")
    raise InputError("The data, the model's code or the spec have changed since this model was trained.")
