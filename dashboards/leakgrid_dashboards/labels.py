"""Names and numbers as people read them. This imports no plotting library, so the terminal can use it too."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_METRICS = {
    "membership_auc": "membership AUC (loss)",
    "membership_accuracy": "membership accuracy (MALT, median)",
}
_SUMMARIES = {"accuracy": "accuracy", "auc": "AUC", "tpr_at_1pct": "TPR at 1% FPR", "tpr_at_0p1pct": "TPR at 0.1% FPR"}


def metric_title(metric: str) -> str:
    if found := re.fullmatch(f"mia_(.+?)_({'|'.join(_SUMMARIES)})", metric):
        return f"{found[1].replace('_', ' ')} {_SUMMARIES[found[2]]}"
    return _METRICS.get(metric, metric.replace("_", " "))


def radius(epsilon: float) -> str:
    levels = epsilon * 255
    in_levels = abs(levels - round(levels)) < 1e-9 and round(epsilon, 4) != epsilon
    return f"{round(levels)}/255" if in_levels else f"{epsilon:.4g}"


def axis_value(axis: str, value: Any) -> str:
    if pd.isna(value):
        return "default"
    return radius(value) if axis == "epsilon" else f"{value:,}" if axis == "n" else str(value)


def setting_label(row: dict[Any, Any], axes: Sequence[str]) -> list[str]:
    return [f"{'ε' if axis == 'epsilon' else axis} = {axis_value(axis, row[axis])}" for axis in axes]


def difference_text(row: dict[Any, Any]) -> str:
    """With enough digits that a narrow interval doesn't read as none."""
    value, low, high = (row[f"difference{end}"] for end in ("", "_low", "_high"))
    if pd.isna(low):
        return "" if pd.isna(value) else f"{value:+z.3f}"
    digits = next((digits for digits in range(3, 6) if high - low >= 4 * 10**-digits), 6)
    return f"{value:+z.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]"


def p_text(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
