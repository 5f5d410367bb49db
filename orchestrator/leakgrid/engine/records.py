"""From a cell's stored signals to the audit that the ledger keeps."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from leakgrid.plans import description
from leakgrid.plans.existing import GivenCell
from leakgrid.plans.plan import Cell
from leakgrid.plans.predictions import has_leftover_weights, predicted_membership
from leakgrid.results.cells import signals_of
from leakgrid.store.ledger import Ledger
from leakgrid_workers.audit.cell import AUDIT_REVISION, audit, audit_epoch
from leakgrid_workers.audit.one_model import audit_one_model
from leakgrid_workers.base.arrays import Arrays, pack, unpack
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.own.config import OwnData
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.data.rows import Pool, Source
from leakgrid_workers.existing.references import GivenRows
from leakgrid_workers.signals import HISTORY, Signals

_IMAGES_PER_END = 8


def audit_cell(ledger: Ledger, cell: Cell, source: Source) -> tuple[dict[str, Any], bytes]:
    """The audit's body, and its packed `Details`."""
    if isinstance(cell, GivenCell):
        return _audit_given(ledger, cell, source)
    repeats, data, by_role = cell.variant.repeats, cell.variant.data, defaultdict(list)
    for unit in cell.units():
        by_role[unit.job.role].append(unit)
    signals = {role: signals_of(ledger, [unit.signals_key for unit in units]) for role, units in by_role.items()}
    models, shadow_batch = signals.pop("target"), signals.pop("shadow", None)
    settings = description.settings(cell)
    result = audit(
        models,
        repeats,
        cell.attacks,
        shadow_batch=shadow_batch,
        references=list(signals.values()),
        labels=data.labels,
        fixed_split=data.fixed_split,
        has_theory=not has_leftover_weights(cell.axes, settings),
        originals=source.originals if isinstance(source, Pool) else None,
        classes=_class_names(ledger, data),
        by={name: source.subgroups[name] for name in cell.variant.audit.by if isinstance(source, Pool)},
        privacy=cell.recipe.privacy,
    )
    targets = [unit for unit in by_role["target"] if unit.job.first < repeats]
    curves = [unpack(ledger.load("curves", unit.weights_key)) for unit in by_role["target"]]
    environments = [ledger.environment(unit.weights_key) for unit in targets]
    fitted_on_members = "fitted_on_members" if data.fitted_on == "members" else None
    no_fil = cell.family.fil_obstacle(cell.recipe, cell.scoring)
    body = {
        "metrics": dict(sorted(result.metrics.items())),
        "flags": [flag for flag in (*result.flags, *cell.family.flags(cell.recipe), no_fil, fitted_on_members) if flag],
        "curves": _mean_curves(curves[: len(targets)], [unit.job.count for unit in targets]),
        "history": _history(cell, models, curves),
        "deciles": result.deciles,
        "leakage_attacks": result.leakage_attacks,
        "subgroups": result.subgroups,
        "environments": list({json.dumps(environment): environment for environment in environments}.values()),
        "data": f"{data.kind}, {source.description}",
        "signals": [unit.signals_key for unit in targets],
        "details": cell.audit_key,
        "revision": AUDIT_REVISION,
    }
    if isinstance(data, OwnData):
        body |= {"names": data.names_key, "data": f"{body['data']}. {data.epsilon_unit}"}
    # Stored, since they take milliseconds and the row is read many times.
    body["theory"] = predicted_membership(cell.axes, settings, body)
    images = _extreme_images(cell, models, source) if "fil_mean" in result.metrics and data.shows_images else {}
    return body, pack(replace(result.details, images=images).flatten())


def _audit_given(ledger: Ledger, cell: GivenCell, source: Source) -> tuple[dict[str, Any], bytes]:
    assert isinstance(source, GivenRows)
    each = [_by_example(signals_of(ledger, [unit.signals_key])) for unit in cell.units()]
    references = {name: np.stack([rows[name] for rows in each]) for name in each[0]} if each else {}
    classes = [str(name) for name in Names.unpacked(ledger.load("names", cell.names_key)).classes or ()]
    result = audit_one_model(
        signals_of(ledger, [cell.signals_key]), references, cell.attacks, classes, source.subgroups
    )
    environments = {json.dumps(each): each for each in (ledger.environment(unit.weights_key) for unit in cell.units())}
    body = {
        "metrics": dict(sorted(result.metrics.items())),
        "flags": list(dict.fromkeys([*result.flags, *cell.cautions])),
        "particulars": {flag: text for flag, text in cell.cautions.items() if text},
        "curves": {},
        "leakage_attacks": result.leakage_attacks,
        "subgroups": result.subgroups,
        "environments": list(environments.values()),
        "data": source.description,
        "signals": [cell.signals_key],
        "names": cell.names_key,
        "details": cell.audit_key,
        "revision": AUDIT_REVISION,
    }
    return body, pack(result.details.flatten(), compress=False)


def _by_example(reference: Signals) -> Arrays:
    """Return a reference's signals in the order of the examples' ids, with `trained_on`."""
    members, others = reference.members, reference.others
    order = np.argsort(np.r_[members["example_id"][0], others["example_id"][0]])
    names = [name for name in ("margin", "loss", "correct", "residual") if name in members]
    rows = {name: np.r_[members[name][0], others[name][0]][order] for name in names}
    return rows | {"trained_on": order < members["loss"].shape[1]}


def _class_names(ledger: Ledger, data: DataConfig) -> list[str]:
    names = Names.unpacked(ledger.load("names", data.names_key)).classes if isinstance(data, OwnData) else None
    return [str(name) for name in names or ()]


def _extreme_images(cell: Cell, models: Signals, source: Source) -> Arrays:
    """The first repeat's members with the highest exact η, and those with the lowest. IRFIL leaves no extremes."""
    is_exact = cell.family.fil_kind(cell.recipe, cell.scoring) == "exact"
    if not (is_exact and isinstance(source, Pool) and source.stored.ndim == 4) or cell.recipe.irfil:
        return {}
    if source.stored.shape[1] not in (1, 3, 4):
        return {}
    order, count = np.argsort(-models.members["fil"][0], kind="stable"), min(_IMAGES_PER_END, cell.recipe.n // 2)
    chosen = np.r_[order[:count], order[::-1][:count]]
    found = {name: models.members[name][0, chosen] for name in ("example_id", "label", "fil")}
    pixels = source.stored[np.searchsorted(source.ids, found["example_id"])] * (255 / source.peak)
    return found | {"pixels": pixels.round().astype(np.uint8)}


def _mean_curves(curves: list[Arrays], counts: list[int]) -> dict[str, list[float]]:
    names = [name for name in sorted(curves[0]) if not name.startswith(HISTORY)]
    return {name: np.average([each[name] for each in curves], axis=0, weights=counts).tolist() for name in names}


def _history(cell: Cell, models: Signals, curves: list[Arrays]) -> list[dict[str, float]]:
    """The metrics at each audit epoch."""
    descent, history = cell.recipe.descent, []
    names = [name for name in ("example_id", "person") if name in models.members]
    ids = {name: np.hstack([models.members[name], models.others[name]]) for name in names}
    for index, epoch in enumerate((descent and descent.audit_epochs) or ()):
        recorded = [name for name in curves[0] if name.startswith(HISTORY)]
        rows = {name.removeprefix(HISTORY): np.stack([each[name][index] for each in curves]) for name in recorded}
        then = Signals.split(cell.recipe.n, rows | ids, {}, {}, models.models)
        history.append({"epoch": epoch, **audit_epoch(then, cell.variant.repeats, cell.variant.data.fixed_split)})
    return history
