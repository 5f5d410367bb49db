"""Names and numbers as people read them. This imports no plotting library, so the terminal can use it too."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

_FIL_KINDS = {
    "exact": "With no noise added, exact FIL guarantees nothing, and is given per unit of noise.",
    "marginal": "Marginal FIL bounds an attacker who doesn't know the other rows.",
    "private_sgd": "Under DP-SGD, FIL is of the whole network, and bounds unbiased attackers who see every step.",
    "proxy": (
        "Proxy FIL is that of the last layer alone. It ranks one model's rows, and is no guarantee, nor a way to "
        "compare models."
    ),
}
FIL_NAMES = {"private_sgd": "η under DP-SGD", "exact": "exact η", "marginal": "marginal η", "proxy": "proxy η"}
IDLE = "–"
_NOISY_FIL = "With noise, exact FIL bounds unbiased attackers of the noisy weights."


def fil_remarks(rows: Iterable[dict[Any, Any]]) -> list[str]:
    """What the FIL of these result rows does and doesn't promise."""
    kinds = {(row["fil_kind"], row["fil_kind"] == "exact" and pd.notna(row.get("noise_std"))): None for row in rows}
    return [_NOISY_FIL if noisy else _FIL_KINDS[kind] for kind, noisy in kinds if kind in _FIL_KINDS]


def without_idle(table: pd.DataFrame, idle: Mapping[str, Collection[str]]) -> pd.DataFrame:
    """Blank the settings that a row's method doesn't have, and keep one of the rows that are then alike.

    `idle` has those settings by method. Otherwise standard training would seem to have a privacy budget.
    """
    axes = [axis for axis in table.columns if any(axis in each for each in idle.values())]
    for axis in axes:
        is_idle = table["method"].isin([method for method in idle if axis in idle[method]])
        table = table.assign(**{axis: table[axis].astype(object).mask(is_idle, IDLE)})
    return table.drop_duplicates() if axes else table


def fil_name(row: dict[Any, Any]) -> str:
    """Name the row's kind of η. With no noise added, exact η is a rate, and so another quantity."""
    per_unit = row["fil_kind"] == "exact" and pd.isna(row.get("noise_std"))
    return FIL_NAMES.get(row["fil_kind"], "η") + " per unit of noise" * per_unit


def cell_label(row: dict[Any, Any], axes: Sequence[str]) -> str:
    """Such as "pgd training at n = 100, ε = 0.1"."""
    shown = [axis for axis in axes if axis != "method" and (axis != "epsilon" or row[axis])]
    return f"{row['method']} training at {', '.join(setting_label(row, shown))}"


def radius(epsilon: float) -> str:
    levels = epsilon * 255
    in_levels = abs(levels - round(levels)) < 1e-9 and round(epsilon, 4) != epsilon
    return f"{round(levels)}/255" if in_levels else f"{epsilon:.4g}"


def attack_radii(results: pd.DataFrame) -> str:
    """Such as "ε = 8/255", or "ε = 0.5 in ℓ2"."""
    rows = results.reindex(columns=["eval_epsilon", "eval_norm"]).drop_duplicates().head(5)
    return "ε = " + " or ".join(radius(size) + ("" if pd.isna(norm) else " in ℓ2") for size, norm in rows.to_numpy())


def axis_value(axis: str, value: Any) -> str:
    if pd.isna(value):
        return "none" if axis.startswith(("release.", "model.params.")) else "default"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 and axis != "n":
        return str(int(value))
    return radius(value) if axis == "epsilon" else f"{value:,}" if axis == "n" else str(value)


def setting_label(row: dict[Any, Any], axes: Sequence[str]) -> list[str]:
    return [
        f"{'ε' if axis == 'epsilon' else axis} = {axis_value(axis, row[axis])}"
        for axis in axes
        if str(row[axis]) != IDLE
    ]


def model_label(model: dict[str, Any]) -> str:
    """Of the Gaussian model."""
    noise = f", label noise {model['label_noise']:g}" if model["label_noise"] else ""
    return f"d = {model['d']:,}, μ = {model['mu']:g}, σ = {model['sigma']:g}, γ = {model['gamma']:g}{noise}"


def describe_rows(rows: pd.DataFrame, axes: Sequence[str], among: pd.DataFrame | None = None) -> list[str]:
    """Each row by the axes that vary, in `rows` or `among` others. If none does, by the first."""
    varying = [axis for axis in axes if (rows if among is None else among)[axis].nunique(dropna=False) > 1]
    shown = varying or axes[:1]
    return [", ".join(setting_label(row, shown)) for row in rows[list(shown)].to_dict("records")]


def difference_text(row: dict[Any, Any]) -> str:
    """With enough digits that a narrow interval doesn't read as none."""
    value, low, high = (row[f"difference{end}"] for end in ("", "_low", "_high"))
    if pd.isna(low):
        return "" if pd.isna(value) else f"{value:+z.3f}"
    digits = next((digits for digits in range(3, 6) if high - low >= 4 * 10**-digits), 6)
    return f"{value:+z.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]"


def interval_text(row: dict[Any, Any], name: str, form: str = ".3f") -> str:
    value, low, high = (row.get(name + end) for end in ("", "_low", "_high"))
    if pd.isna(value):
        return ""
    return format(value, form) if pd.isna(low) else f"{value:{form}} [{low:{form}}, {high:{form}}]"


def ranged(row: dict[Any, Any], name: str, form: str) -> str:
    """Such as "0.712 (95% interval 0.704 to 0.720)"."""
    if pd.isna(low := row.get(f"{name}_low")) or format(low, form) == format(row[f"{name}_high"], form):
        return format(row[name], form)
    return f"{row[name]:{form}} (95% interval {row[f'{name}_low']:{form}} to {row[f'{name}_high']:{form}})"
