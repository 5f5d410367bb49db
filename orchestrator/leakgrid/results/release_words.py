"""A sweep of noise, IRFIL or attribute inference, in words."""

import pandas as pd

from leakgrid.results.curves import decile_table, irfil_table
from leakgrid.results.given_words import ranged
from leakgrid.results.leaks import Row, is_inflated
from leakgrid.store.ledger import CellRecord
from leakgrid_dashboards.contents import matching
from leakgrid_dashboards.labels import setting_label

_WHITE_BOX, _BLACK_BOX = "attribute_white_box_accuracy", "attribute_black_box_accuracy"
_FREE_ACCURACY, _FREE_ERROR = 0.01, 0.02
"""Noise counts as nearly free if it costs at most this much accuracy, or this share more squared error."""


def release_findings(cells: list[CellRecord], results: pd.DataFrame) -> dict[str, str]:
    """Return sentences by topic, for the largest n that has enough non-members and the first value of any other axis.

    A topic may have none.
    """
    found = dict.fromkeys(("noise", "bound", "irfil", "deciles"), "")
    rows = results[results["status"] == "finished"].reindex(columns=[*results.columns.union(["noise_std"], sort=False)])
    if rows.empty:
        return found
    first = min(rows.to_dict("records"), key=lambda row: (is_inflated(row), -row["n"]))
    fixed = {axis: first[axis] for axis in cells[0].axes if not axis.startswith("release.") and axis != "train.irfil"}
    varying = [axis for axis in fixed if rows[axis].nunique(dropna=False) > 1]
    rows, settings = matching(rows, fixed), cells[0].settings
    plain = matching(rows, {"train.irfil": rows["train.irfil"].min()}) if "train.irfil" in rows else rows
    line = plain.sort_values("noise_std", na_position="first").to_dict("records")
    attribute = settings.get("audit.attribute")

    found["noise"], found["bound"] = _noise(line, attribute)
    if len(history := irfil_table(cells)):
        found["irfil"] = _irfil(history, rows, fixed, evened_attribute(cells))
    if len(deciles := decile_table(cells)):
        found["deciles"] = _deciles(matching(deciles, fixed), attribute)
    where = f"At {', '.join(setting_label(first, varying))}: " if varying else ""
    return {topic: text and where + text for topic, text in found.items()}


def evened_attribute(cells: list[CellRecord]) -> str | None:
    """Return the column whose η IRFIL evens out, if it is not the whole row's."""
    return next(filter(None, (cell.settings.get("train.irfil_attribute") for cell in cells)), None)


def _quality(before: Row, after: Row) -> str:
    has_classes = bool(pd.notna(before["test_accuracy"]))
    metric, title, form = ("test_accuracy", "accuracy", ".1%") if has_classes else ("test_mse", "MSE", ".3g")
    old, new = format(before[metric], form), format(after[metric], form)
    return f"test {title} stays at {old}" if old == new else f"test {title} goes from {old} to {new}"


def _is_nearly_free(base: Row, row: Row) -> bool:
    if pd.notna(base["test_accuracy"]):
        return row["test_accuracy"] >= base["test_accuracy"] - _FREE_ACCURACY
    return row["test_mse"] <= base["test_mse"] * (1 + _FREE_ERROR)


def _noise(line: list[Row], attribute: str | None) -> tuple[str, str]:
    """Compare the least noise with the most that is nearly free, and say what that promises."""
    base = line[0]
    chosen = ([row for row in line[1:] if _is_nearly_free(base, row)] or line[:2])[-1]

    def amount(row: Row) -> str:
        return "no noise" if pd.isna(row["noise_std"]) else f"noise σ = {row['noise_std']:.3g}"

    def leak(row: Row) -> str:
        return ranged(row, _WHITE_BOX, ".1%") if attribute and _WHITE_BOX in row else ranged(row, "leakage_auc", ".3f")

    text = f"With {amount(base)} on the weights, the leakage AUC is {leak(base)}, where 0.5 is guessing."
    if attribute and _WHITE_BOX in base:
        text = (
            f"With {amount(base)} on the weights, an attacker who has them and all the other training data recovers "
            f"the hidden {attribute} of {leak(base)} of the rows, where guessing gets "
            f"{base['attribute_baseline_accuracy']:.0%}."
        )
    if chosen is not base:
        text += f" With {amount(chosen)} it is {leak(chosen)}, and {_quality(base, chosen)}."
    if attribute and chosen.get(f"{_BLACK_BOX}_low", 0) > chosen.get("attribute_baseline_accuracy", 1):
        text += (
            f" Predictions alone still give {chosen[_BLACK_BOX]:.0%}, which is what the model has learnt of everyone."
        )
    if chosen["fil_kind"] != "exact" or pd.isna(chosen["noise_std"]) or not chosen["fil_max"] > 0:
        return text, ""
    return text, (
        f"With {amount(chosen)} a model's largest η is {chosen['fil_max']:.3g}, on average over the repeats. From one "
        "release of a model with that η, an unbiased attacker's "
        f"estimate of any value of any row has a standard error of at least {1 / chosen['fil_max']:.2g}, in the units "
        "that the model sees."
    )


def _irfil(history: pd.DataFrame, rows: pd.DataFrame, fixed: Row, attribute: str | None) -> str:
    history = matching(history, {axis: value for axis, value in fixed.items() if axis in history})
    if history.empty:
        return ""
    first, last = history.iloc[int(history["update"].argmin())], history.iloc[int(history["update"].argmax())]
    text = (
        "IRFIL, which makes the rows that leak most count for less in training, took the worst-off row's leakage "
        f"(the η of {'its ' + attribute if attribute else 'the whole row'}) from {first['max'] / first['mean']:.1f} "
        f"times the average to {last['max'] / last['mean']:.1f} times. The same bound on that η then takes "
        f"{last['max'] / first['max']:.0%} of the noise"
    )
    if "train.irfil" in rows and rows["train.irfil"].nunique() > 1:
        quiet = rows.sort_values("noise_std", na_position="first", kind="stable")
        ends = (
            matching(quiet, {"train.irfil": each}).iloc[0].to_dict() for each in rows["train.irfil"].agg(["min", "max"])
        )
        text += f", and {_quality(*ends)}"
    return f"{text}."


def _deciles(deciles: pd.DataFrame, attribute: str | None) -> str:
    """Compare the first tenth of the rows with the last, at the noise that parts them most."""
    if _WHITE_BOX not in deciles:
        return ""
    axes = [axis for axis in deciles.columns if axis.startswith("release.") or axis == "train.irfil"]
    ends = deciles[deciles["decile"] == 10].merge(deciles[deciles["decile"] == 1], on=["n", *axes], suffixes=("", " 1"))
    lows, highs = (ends.get(f"{_WHITE_BOX}{end}", pd.Series(dtype=float)) for end in ("_low", "_high 1"))
    if lows.isna().all():
        return (
            f"There are too few repeats to say whether the rows with the highest η have their {attribute} recovered "
            "more often."
        )
    if not len(apart := ends[(lows > highs).reindex(ends.index, fill_value=False)]):
        return (
            f"The rows with the highest η have their {attribute} recovered about as often as those with the lowest, "
            "as far as the intervals can tell."
        )
    row = apart.iloc[int((apart[_WHITE_BOX] - apart[f"{_WHITE_BOX} 1"]).argmax())].to_dict()
    where = f"at {', '.join(setting_label(row, axes))}, " if axes else ""
    return (
        f"Worst off are the tenth of the rows with the highest η: {where}their {attribute} is recovered "
        f"{row[_WHITE_BOX]:.0%} of the time, against {row[f'{_WHITE_BOX} 1']:.0%} for the lowest tenth."
    )
