"""A row per cell, with its results."""

from typing import Any

import pandas as pd

from leakgrid.plans.predictions import MEMBERSHIP
from leakgrid.store.records import CellRecord
from leakgrid_dashboards.labels import IDLE, without_idle
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, UNTRIED, Effect, is_untried, with_effect
from leakgrid_workers.audit.metrics import DEFAULT_METRIC, LEAKAGE_METRICS, all_metrics, attack_metrics
from leakgrid_workers.settings.existing import GIVEN
from leakgrid_workers.settings.methods import METHODS

_MEASURED = [
    *("train_loss", "test_loss", "loss_gap", "train_accuracy", "test_accuracy", "robust_accuracy"),
    *("membership_accuracy", "membership_auc", "fil_mean", "fil_max", *LEAKAGE_METRICS),
]
_WHERE_MEASURED = [
    *("test_mse", "fil_dataset", "fil_attribute_mean", "fil_attribute_max", "fil_paper_mean", "fil_paper_max"),
    *(name for name in all_metrics() if name.startswith(("attribute_", "person_leakage_", "canary_"))),
]
_THEORY = ["theory_loss_gap", "theory_loss_gap_hayes"]
_OF_A_SWEEP = ("epsilon", "method", "repeats", "eval_epsilon")
ACCURACIES = ("test_accuracy", "robust_accuracy")
ENDS = ("", "_low", "_high")
Row = dict[Any, Any]


def cell_row(cell: CellRecord) -> dict[str, Any]:
    status = "finished" if cell.audit else "failed" if cell.error else "pending"
    row = {**cell.axes, **cell.facts, "status": status, "error": cell.error}
    if "train.precision" in cell.settings:
        row["precision"] = cell.settings["train.precision"]
    if any(ATTACKS[name].references for name in cell.settings["audit.attacks"]):
        row["references"] = cell.settings["audit.references"]
    if cell.audit:
        row |= cell.audit.metrics | cell.audit.theory | {"flags": " ".join(cell.audit.flags) or None}
        row["leakage_attack"] = cell.audit.leakage_attacks.get("leakage_auc")
    return row


def flags_of(row: Row) -> list[str]:
    return [] if pd.isna(row.get("flags")) else row["flags"].split()


def has_effect(row: Row, *effects: Effect) -> bool:
    return bool(with_effect(flags_of(row), *effects))


def doubts_on(row: Row) -> list[str]:
    """Return a cell's stored flags, and those that follow from its row."""
    if row["status"] != "finished":
        return ["unfinished"]
    derived = ["below_chance"] * is_below_chance(row) + [UNTRIED] * is_untried(row)
    return list(dict.fromkeys([*flags_of(row), *derived]))


def understating(row: Row, metric: str = DEFAULT_METRIC) -> list[str]:
    """Return the flags by which this metric of an attack could be lower than the truth."""
    flags = [flag for flag in doubts_on(row) if flag != "below_chance"]  # which counts as its mirror image
    flags, kind = with_effect(flags, Effect.HIDES, Effect.UNDERSTATES, Effect.DISTORTS), all_metrics()[metric]
    flags = [flag for flag in flags if kind.uses_scores or not FLAGS[flag].only_with_scores]
    return [flag for flag in flags if kind.uses_references or not FLAGS[flag].only_with_references]


def is_inflated(row: Row) -> bool:
    """Whether the attacks that use references overstate its leak, though the loss attack doesn't."""
    return any(FLAGS[flag].only_with_references for flag in with_effect(flags_of(row), Effect.OVERSTATES))


def is_below_chance(row: Row) -> bool:
    return bool(row.get("leakage_auc_high", 1) < 0.5)


def leak_size(row: Row) -> float:
    """Return the leakage AUC, or its mirror image if it is clearly under 0.5, since an attacker can swap answers."""
    return 1 - row["leakage_auc"] if is_below_chance(row) else row["leakage_auc"]


def reach_of(row: Row, metric: str) -> float:
    """Return the most that an AUC or its mirror image could be. Without an interval, that is 1."""
    return max(row.get(f"{metric}_high", 1), 1 - row.get(f"{metric}_low", 0))


def idle_settings() -> dict[str, set[str]]:
    """Return for each method the settings that only other methods have."""
    own = {name: {f"train.{key}" for key in method.model_fields} for name, method in METHODS.items()}
    return {name: set().union(*own.values()) - own[name] for name in own}


def distinct_axes(cell: CellRecord) -> Row:
    """A setting that only one method has gives the others the same cell again. Return the axes with theirs blanked."""
    return cell.axes | dict.fromkeys(idle_settings().get(cell.axes["method"], set()) & cell.axes.keys(), IDLE)


def as_shown(table: pd.DataFrame) -> pd.DataFrame:
    return without_idle(table, idle_settings())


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
        *(name + end for name in measured for end in ENDS),
        *_THEORY,
        *predicted,
        *(name + end for name in further for end in ENDS),
    ]
    precision = ["precision"] if "precision" in table else []
    trailing = [*precision, "fil_hessian", "leakage_attack", "exposure_attack", *notes, "flags", "status", "error"]
    diagnostics = sorted(set(table.columns) - {*leading, *trailing})
    table = table.reindex(columns=list(dict.fromkeys(leading + diagnostics + trailing)))
    return table.astype(
        dict.fromkeys([*notes, "leakage_attack", "flags", "error"], "string") | dict.fromkeys(predicted, "float64")
    )


def table_for_users(cells: list[CellRecord]) -> pd.DataFrame:
    """For a model that exists already, the leakage comes first, and the columns that can't apply are left out."""
    table = results_table(cells)
    if cells[0].axes["method"] != GIVEN:
        return table
    named = {
        name for name in table.columns if name.startswith(("leakage_", "membership_")) or name in ("flags", "error")
    }
    measured = {name + end for name in table.dropna(axis=1).columns for end in ENDS}
    rates = {name for name in table.columns if "_tpr_" in name}  # which only want more rows
    kept = [name for name in table.columns if name in named | measured | rates and name not in _OF_A_SWEEP]
    order = [
        *(f"leakage_auc{end}" for end in ENDS),
        "leakage_attack",
        "leakage_",
        "person_",
        "regurgitation_",
        "secret_",
        "membership_",
        "",
    ]
    return table[sorted(kept, key=lambda name: [*map(name.startswith, order)].index(True))]
