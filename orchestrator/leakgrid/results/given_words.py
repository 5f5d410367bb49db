"""The audit of a model that the user already has, in words: for the terminal, the report and MLflow."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from leakgrid.results.cells import cell_row, untried_note
from leakgrid.results.leaks import ABOVE_CHANCE, is_below_chance, leak_found, may_leak
from leakgrid.results.subgroups import subgroup_table, worst_off
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_workers.audit.metrics import FLAGS

ATTACK_NAMES = {
    "malt_median": "the loss attack",
    "modified_entropy": "the modified-entropy attack",
    "mast": "MAST",
    "lira": "LiRA",
    "lira_offline": "offline LiRA",
    "rmia": "RMIA",
}
AMISS = "The training rows can be told from the test rows, but by scoring lower, so something is amiss"
_ABOUT_FIL = ("no_fil", "fitted_on_members")


@dataclass(frozen=True)
class Summary:
    answer: list[str]
    cautions: list[str]
    """What casts doubt on the answer."""
    about_fil: list[str]
    subgroups: pd.DataFrame


def summary(ledger: Ledger, cells: list[CellRecord]) -> Summary:
    (cell,), subgroups = cells, subgroup_table(ledger, cells, list(cells[0].axes))
    if not cell.audit:
        return Summary([], [f"The audit has not finished. {cell.error or 'Run it again to resume.'}"], [], subgroups)
    row, flags, particulars = cell_row(cell), cell.audit["flags"], cell.audit["particulars"]
    if "references_unlike" in flags and "train_accuracy" in row:
        theirs = [f"{row[f'reference_{side}_accuracy']:.1%}" for side in ("train", "test")]
        particulars = particulars | {
            "references_unlike": f"Theirs are {theirs[0]} right on training rows and {theirs[1]} on others."
        }
    cautions = [
        f"{FLAGS[flag]} {particulars.get(flag, '')}".strip() for flag in flags if not flag.startswith(_ABOUT_FIL)
    ]
    answer = [*_leakage(row), worst_off(subgroups), _quality(row), *untried_note(row, is_given=True)]
    about_fil = [FLAGS[flag] for flag in flags if flag.startswith(_ABOUT_FIL)]
    return Summary(list(filter(None, answer)), cautions, about_fil, subgroups)


def _leakage(row: dict[str, Any]) -> list[str]:
    if is_below_chance(row):
        lead = f"{AMISS}."
    elif leak_found(row):
        lead = "The model leaks which rows it was trained on."
    elif may_leak(row):
        lead = "The model may leak, but there are too few rows to be sure."
    else:
        lead = "No leak was found, which doesn't prove that there is none."
    found = [
        f"{lead} By {ATTACK_NAMES[row['leakage_attack']]}, its leakage AUC is {ranged(row, 'leakage_auc', '.3f')}. "
        "That is the chance that the attack scores a training row above an unseen one, so 0.5 is guessing."
    ]
    if row.get("leakage_tpr_at_1pct_high", 1) < ABOVE_CHANCE["leakage_tpr_at_1pct"]:
        found.append("Its highest scores are shared by many unseen rows, so this attack singles out nobody.")
    elif "leakage_tpr_at_1pct" in row:
        named = ranged(row, "leakage_tpr_at_1pct", ".1%")
        found.append(f"An attacker who wrongly accuses 1% of unseen rows can name {named} of the training rows.")
    return [*found, by_person(row)]


def by_person(row: dict[str, Any], where: str = "") -> str:
    if "person_leakage_auc" not in row:
        return ""
    return f"With all of a person's rows to go on, the AUC is {ranged(row, 'person_leakage_auc', '.3f')}{where}."


def _quality(row: dict[str, Any]) -> str:
    if "test_mse" in row:
        errors = f"{2 * row['train_loss']:.4g} on the training rows and {row['test_mse']:.4g} on the test rows"
        return f"The model's mean squared error is {errors}."
    train, test = row["train_accuracy"], row["test_accuracy"]
    return f"The model is right on {train:.1%} of the training rows and {test:.1%} of the test rows."


def ranged(row: dict[Any, Any], name: str, form: str) -> str:
    """Such as "0.712 (95% interval 0.704 to 0.720)"."""
    if pd.isna(low := row.get(f"{name}_low")) or format(low, form) == format(row[f"{name}_high"], form):
        return format(row[name], form)
    return f"{row[name]:{form}} (95% interval {row[f'{name}_low']:{form}} to {row[f'{name}_high']:{form}})"
