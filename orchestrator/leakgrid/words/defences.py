"""A sweep of defences in words: which leaks least, at what cost, and what is proved."""

import pandas as pd

from leakgrid.findings.remedies import Choice
from leakgrid.findings.values import Findings
from leakgrid.results.cells import Row, has_effect
from leakgrid.results.defences import MEASURED
from leakgrid_dashboards.labels import cell_label, interval_text, ranged
from leakgrid_workers.audit.flags import Effect
from leakgrid_workers.audit.metrics import all_metrics
from leakgrid_workers.base.text import printable


def least(choice: Choice) -> str:
    best, base, sound = choice.best, choice.base, choice.sound
    doubt = ", but perhaps only because it learns little" * (sound is not best)
    text = (
        f"At {best['setting']}, {best['defence']} leaks least{doubt}: it has a test accuracy of "
        f"{best['test_accuracy']:.1%} against {base['test_accuracy']:.1%} for {base['defence']}. Its leakage AUC is "
        f"{ranged(best, 'leakage_auc', '.3f')} against {base['leakage_auc']:.3f}."
    )
    if pd.isna(best["leakage_auc_low"]) or pd.isna(base["leakage_auc_low"]):
        text += " There are too few repeats to say whether that order would hold."
    elif (rival := choice.rival) and sound is best:
        text += f" Its interval overlaps that of {rival['defence']}, whose accuracy is {rival['test_accuracy']:.1%}."
    if sound is base:
        text += f" Only the ways that learn little leak less than {base['defence']}."
    elif sound and sound is not best:
        text += f" Of those that fit their training rows, {sound['defence']} leaks least: "
        text += f"{sound['leakage_auc']:.3f}, at an accuracy of {sound['test_accuracy']:.1%}."
    return printable(text)


def promise(row: Row) -> str:
    """Say what DP-SGD proves of this row's training, if it is DP-SGD."""
    if pd.isna(row["dp_epsilon"]) or has_effect(row, Effect.VOIDS_PROMISE):
        return ""
    budget = f"DP ε = {row['dp_epsilon']:.3g} at δ = {row['dp_delta']:g}"
    return printable(f"For {row['defence']}, a privacy budget of {budget} is proved, where lower is more private.")


def in_own_units(mse_bound: float, has_pixels: bool) -> str:
    """Complete "No unbiased attacker rebuilds a row with ..."."""
    scale = (
        "for each pixel, where black is 0 and white is 1" if has_pixels else "over its values, in the data's own units"
    )
    return f"a typical (root mean square) error under {mse_bound**0.5:.2g} {scale}"


def on_canaries(found: Findings) -> str:
    if not (rows := sorted((row for row in found.judged if "canary_auc" in row), key=lambda row: row["canary_auc"])):
        return ""
    low, high = (f"{row['canary_auc']:.3f}, for {cell_label(row, found.axes)}" for row in (rows[0], rows[-1]))
    span = f"AUC is {ranged(rows[0], 'canary_auc', '.3f')}"
    if len(rows) > 1:
        span = f"lowest AUC is {low}. The highest is {high}"
    return printable(
        f"On canaries, which are planted rows with a wrong label and stand for the worst-off ones, the {span}."
    )


def for_people(found: Findings) -> str:
    if not (rows := [row for row in found.judged if "person_dp_epsilon" in row]):
        return ""
    row = min(rows, key=lambda row: row["person_dp_epsilon"])
    return printable(
        f"For a person with all their rows, DP-SGD's best promise here is DP ε = {row['person_dp_epsilon']:.3g}, "
        f"against {row['dp_epsilon']:.3g} for one row, at δ = {row['dp_delta']:g}. That is for "
        f"{cell_label(row, found.axes)}."
    )


def proved_and_measured(table: pd.DataFrame, has_pixels: bool) -> list[str]:
    """Return what the table's numbers prove, and what they only measure."""
    if table.empty:
        return []
    found = [
        "Only measured: every AUC and rate is that of the attacks that were tried. A better attack could find more."
    ]
    if table["dp_epsilon"].notna().any():
        deltas = " or ".join(f"{each:g}" for each in table["dp_delta"].dropna().unique())
        found.append(
            "Proved: the promised DP ε of DP-SGD. Adding or removing one training row changes the chance of any "
            f"outcome by a factor of at most e^(DP ε), plus δ = {deltas}, whatever the attack. "
            "A lower DP ε is more private. The "
            "promise is for the weights that Sweep.model hands out, whose noise is secret. It doesn't cover choosing "
            "among these cells, or this report's own numbers."
        )
    else:
        found.append("Nothing here is proved. For a guarantee that holds against every attack, add the method dp_sgd.")
    if table["mse_bound_min"].notna().any():
        weakest = table.iloc[int(table["mse_bound_min"].argmin())]
        found.append(
            "Proved in expectation, and estimated from each run: the Fisher bound. No unbiased attacker rebuilds a "
            "row with a lower mean squared error than its bound. The table has that of a model's worst-off row, "
            f"averaged over repeats. The lowest, for {weakest['defence']}, rules out "
            f"{in_own_units(weakest['mse_bound_min'], has_pixels)}."
        )
    if table["epsilon_lower_bound"].notna().any():
        found.append(
            "Measured with 95% confidence: the audited DP ε, which the canaries show the true DP ε to be at least. "
            "It can expose a broken promise, and can never confirm one."
        )
    return found


def shown_rows(table: pd.DataFrame) -> list[dict[str, str]]:
    forms = {name: ".1%" if "auc" not in name else ".3f" for name in MEASURED if name != "leakage_tpr_at_1pct"}
    bounds = [name for name in ("dp_epsilon", "person_dp_epsilon", "epsilon_lower_bound") if name in table]
    titles = {name: all_metrics()[name].label for name in (*forms, *bounds)}
    titles["dp_epsilon"] += " (at most)"
    titles["epsilon_lower_bound"] += " (at least)"
    titles = {
        name: title for name, title in (titles | {"mse_bound_min": "Fisher bound"}).items() if table[name].notna().any()
    }
    return [
        ({"setting": row["setting"]} if table["setting"].nunique() > 1 else {})
        | {"defence": row["defence"]}
        | {
            title: "" if pd.isna(row[name]) else format(row[name], forms.get(name, ".3g"))
            for name, title in titles.items()
        }
        | {titles["leakage_auc"]: interval_text(row, "leakage_auc")}  # there is no room for the others' intervals
        for row in table.to_dict("records")
    ]
