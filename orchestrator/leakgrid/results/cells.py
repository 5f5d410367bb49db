"""A row per cell: its results, and in a search, its leakage and rank."""

import math
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.plans.predictions import MEMBERSHIP, predicted_membership
from leakgrid.spec.model import STRONGEST_AUC, Search
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_dashboards.labels import without_idle
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.cell import Details
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS, METRICS, attack_metrics
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.settings.methods import METHODS
from leakgrid_workers.signals import Signals

_MEASURED = [
    *("train_loss", "test_loss", "loss_gap", "train_accuracy", "test_accuracy", "robust_accuracy"),
    *("membership_accuracy", "membership_auc", "fil_mean", "fil_max", *LEAKAGE_METRICS),
]
_WHERE_MEASURED = [
    *("test_mse", "fil_dataset", "fil_attribute_mean", "fil_attribute_max"),
    *(name for name in METRICS if name.startswith(("attribute_", "person_", "canary_"))),
]
_THEORY = ["theory_loss_gap", "theory_loss_gap_hayes"]
ACCURACIES = ("test_accuracy", "robust_accuracy")
UNTRIED = (
    "Stronger attacks were not tried, so the models may leak more than this. To add them, run the spec with "
    "audit.references of 8 or more, no audit.attacks, and no audit.epsilon of 0."
)
_UNTRIED_ON_GIVEN = (
    "Stronger attacks were not tried, so the model may leak more than this. They need reference models, which "
    "leakgrid.audit trains if it is passed references=16."
)
_ENDS = ("", "_low", "_high")


def cell_row(cell: CellRecord) -> dict[str, Any]:
    status = "finished" if cell.audit else "failed" if cell.error else "pending"
    row = {**cell.axes, **cell.facts, "status": status, "error": cell.error}
    if "train.precision" in cell.settings:
        row["precision"] = cell.settings["train.precision"]
    if any(ATTACKS[name].references for name in cell.settings["audit.attacks"]):
        row["references"] = cell.settings["audit.references"]
    if cell.audit:
        row |= cell.audit["metrics"] | {"flags": " ".join(cell.audit["flags"]) or None}
        row["leakage_attack"] = cell.audit.get("leakage_attacks", {}).get("leakage_auc")
        row |= cell.audit.get("theory") or predicted_membership(cell.axes, cell.settings, cell.audit)
    return row


def idle_settings() -> dict[str, set[str]]:
    """Return for each method the settings that only other methods have."""
    own = {name: {f"train.{key}" for key in method.model_fields} for name, method in METHODS.items()}
    return {name: set().union(*own.values()) - own[name] for name in own}


def as_shown(table: pd.DataFrame) -> pd.DataFrame:
    return without_idle(table, idle_settings())


def untried_note(columns: Container[str], is_given: bool = False) -> list[str]:
    """Return a warning, if results with these columns were not attacked with references."""
    if "mia_lira_auc" in columns or "mia_lira_adversarial_auc" in columns:
        return []
    return [_UNTRIED_ON_GIVEN if is_given else UNTRIED]


def attacks_of(cells: list[CellRecord]) -> list[str]:
    return list(dict.fromkeys(attack for cell in cells for attack in cell.settings["audit.attacks"]))


def results_table(cells: list[CellRecord]) -> pd.DataFrame:
    table = pd.DataFrame([cell_row(cell) for cell in cells])
    measured = _MEASURED + attack_metrics(attacks_of(cells))
    further = ["fil_attack_correlation", *(name for name in _WHERE_MEASURED if name in table)]
    predicted = [f"theory_{name}" for name in MEMBERSHIP if "theory_loss_gap" in table]
    notes = ["theory_note"] if predicted else []
    leading = [
        *cells[0].axes,
        "repeats",
        "eval_epsilon",
        "fil_kind",
        *(name + end for name in measured for end in _ENDS),
        *_THEORY,
        *predicted,
        *(name + end for name in further for end in _ENDS),
    ]
    precision = ["precision"] if "precision" in table else []
    trailing = [*precision, "fil_hessian", "leakage_attack", "exposure_attack", *notes, "flags", "status", "error"]
    diagnostics = sorted(set(table.columns) - {*leading, *trailing})
    table = table.reindex(columns=list(dict.fromkeys(leading + diagnostics + trailing)))
    return table.astype(
        dict.fromkeys([*notes, "leakage_attack", "flags", "error"], "string") | dict.fromkeys(predicted, "float64")
    )


def details_of(ledger: Ledger, cell: CellRecord) -> Details | None:
    """None if the cell is unfinished, or was audited by a release that kept no details."""
    if not (cell.audit and "details" in cell.audit):
        return None
    details = Details.unflatten(unpack(ledger.load("details", cell.audit["details"])))
    return replace(details, samples=details.samples | cell.audit.get("added_samples", {}))


def signals_of(ledger: Ledger, keys: Iterable[str]) -> Signals:
    return Signals.join([Signals.unflatten(unpack(ledger.load("signals", key))) for key in keys])


def lack_details(cells: list[CellRecord]) -> bool:
    return any(cell.audit and "details" not in cell.audit for cell in cells)


def frontier_table(cells: list[CellRecord], search: Search) -> pd.DataFrame:
    """Indexed by position, best first: by how far a cell falls short of the floors, and then by its leakage."""
    table = pd.DataFrame([_row(cell, search) for cell in cells], index=[cell.position for cell in cells])
    # Below chance is a leak too, since an attacker can swap the answers.
    size = (table["leakage"] - METRICS[search.minimise].chance).abs()
    shortfall = sum((floor - table[metric]).clip(lower=0) for metric, floor in search.floors.items())
    # A mean of shares that equals its floor may be a rounding error below it.
    order = pd.DataFrame({"shortfall": np.round(shortfall, 12), "size": size, "error": 1 - table["test_accuracy"]})
    order = order.mask(order.isna().any(axis=1), axis=0)
    table["meets_floors"] = order["shortfall"] == 0

    costs = np.column_stack([order["size"], *(-table[metric] for metric in search.floors)])
    beaten = [((costs <= cost).all(axis=1) & (costs < cost).any(axis=1)).any() for cost in costs]
    table["on_frontier"] = order["size"].notna() & ~np.array(beaten, dtype=bool)
    table = table.loc[order.sort_index().sort_values(list(order.columns), kind="stable").index]
    table["chosen"] = (np.arange(len(table)) == 0) & table["meets_floors"]
    return table.astype({"flags": "string", "error": "string"})


def _row(cell: CellRecord, search: Search) -> dict[str, Any]:
    row, metric = cell_row(cell), search.minimise
    if metric == STRONGEST_AUC:
        measured = [name for attack in cell.settings["audit.attacks"] if (name := f"mia_{attack}_auc") in row]
        metric = max(["membership_auc", *measured], key=lambda name: abs(row.get(name, 0.5) - 0.5))
    return {
        **cell.axes,
        "repeats": row["repeats"],
        "eval_epsilon": row["eval_epsilon"],
        "metric": metric,
        **{f"leakage{end}": row.get(metric + end, math.nan) for end in _ENDS},
        **{name + end: row.get(name + end, math.nan) for name in ACCURACIES for end in _ENDS},
        **{name: row.get(name) for name in ("flags", "status", "error")},
    }
