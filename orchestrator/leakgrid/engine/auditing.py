"""From a cell's stored signals to the audit that the ledger keeps."""

import json
from typing import Any

import numpy as np

from leakgrid.ledger import Ledger
from leakgrid.plan import Cell, Unit
from leakgrid_workers.arrays import unpack
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.fisher.kinds import fil_obstacle
from leakgrid_workers.signals import Signals


def audit_cell(ledger: Ledger, cell: Cell) -> dict[str, Any]:
    repeats, units = cell.variant.repeats, cell.units()
    models = [unit for unit in units if unit.job.scoring]
    shadows = [unit for unit in units if not unit.job.scoring]
    targets = [unit for unit in models if unit.job.first < repeats]
    result = audit(
        _signals(ledger, models),
        repeats,
        cell.variant.audit.attacks,
        shadow_batch=_signals(ledger, shadows) if shadows else None,
        fixed_split=cell.variant.data.fixed_split,
    )
    environments = [ledger.environment(unit.weights_key) for unit in targets]
    return {
        "metrics": dict(sorted(result.metrics.items())),
        "flags": [flag for flag in (*result.flags, fil_obstacle(cell.recipe)) if flag],
        "curves": _mean_curves(ledger, targets),
        "environments": list({json.dumps(environment): environment for environment in environments}.values()),
        "signals": [unit.signals_key for unit in targets],
    }


def _signals(ledger: Ledger, units: list[Unit]) -> Signals:
    return Signals.join([Signals.unflatten(unpack(ledger.load("signals", unit.signals_key))) for unit in units])


def _mean_curves(ledger: Ledger, units: list[Unit]) -> dict[str, list[float]]:
    curves = [unpack(ledger.load("curves", unit.weights_key)) for unit in units]
    counts = [unit.job.count for unit in units]
    return {
        name: np.average([each[name] for each in curves], axis=0, weights=counts).tolist() for name in sorted(curves[0])
    }
