"""What a cell's row of results shows of its leak, so that every sentence reads it the same way."""

from typing import Any

from leakgrid.results.comparison import flags_of

Row = dict[Any, Any]
ABOVE_CHANCE = {"leakage_auc": 0.5, "leakage_tpr_at_1pct": 0.01, "person_leakage_auc": 0.5}
SUGGESTED_LIMIT = 0.6


def leak_found(row: Row) -> bool:
    return any(row.get(f"{name}_low", 0) > chance for name, chance in ABOVE_CHANCE.items())


def may_leak(row: Row) -> bool:
    """Whether the leakage AUC has no interval, or one that leaves room for a leak that matters."""
    return bool(max(row.get("leakage_auc_high", 1), 1 - row.get("leakage_auc_low", 0)) > SUGGESTED_LIMIT)


def is_below_chance(row: Row) -> bool:
    return bool(row.get("leakage_auc_high", 1) < 0.5)


def is_inflated(row: Row) -> bool:
    return "few_nonmembers" in flags_of(row)


def leak_size(row: Row) -> float:
    """Return the leakage AUC, or its mirror image if it is clearly under 0.5, since an attacker can swap answers."""
    return 1 - row["leakage_auc"] if is_below_chance(row) else row["leakage_auc"]


def sure_size(row: Row) -> float:
    """Return the size of the leak, by the loss attack alone where few non-members inflate the others."""
    return row["membership_auc"] if is_inflated(row) else leak_size(row)
