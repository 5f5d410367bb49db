"""A sweep of defences: a row for each distinct way of training, and which leaks least at what cost in accuracy."""

from collections import defaultdict

import pandas as pd

from leakgrid.results.cells import cell_row, idle_settings, untried_note
from leakgrid.results.comparison import flags_of
from leakgrid.results.given_words import ranged
from leakgrid.results.leaks import Row, is_below_chance, is_inflated, leak_size
from leakgrid.spec.model import Question
from leakgrid.store.ledger import CellRecord
from leakgrid_dashboards.labels import interval_text, setting_label
from leakgrid_workers.audit.metrics import CANARY_METRICS, FLAGS, METRICS, WEAKNESSES
from leakgrid_workers.base.text import printable
from leakgrid_workers.settings.methods import METHODS, Method

_OF_TRAINING = ("train.", "model.", "release.")
_MEASURED = ("leakage_auc", "leakage_tpr_at_1pct", *CANARY_METRICS, "test_accuracy", "robust_accuracy")
_BOUNDS = ("dp_epsilon", "dp_delta", "epsilon_lower_bound", "mse_bound_min")
_COLUMNS = [
    *("setting", "defence", "method", "is_baseline"),
    *(name + end for name in _MEASURED for end in ("", "_low", "_high")),
    *(*_BOUNDS, "flags"),
]
_SETTINGS_TOLD = 3


def defence_table(cells: list[CellRecord], question: Question) -> pd.DataFrame:
    """Return no rows unless the sweep is of defences. Rows of one `setting` were measured on the same data.

    The settings that were measured best are first: with references, with enough non-members, and at the largest n.
    Within a setting, the least leakage is first.
    """
    baseline = dict(question.baseline)
    is_of_defences = any(axis.startswith(_OF_TRAINING) for axis in baseline) or any(
        METHODS.get(cell.axes["method"], Method).IS_DEFENCE or "audit.canaries" in cell.settings for cell in cells
    )
    alike = defaultdict(list)  # a setting that only one method has gives the others the same cell again
    for cell in cells if is_of_defences else ():
        if cell.audit and {"leakage_auc", "test_accuracy"} <= cell.audit["metrics"].keys():
            alike[cell.key].append(cell)
    rows = [
        cell_row(same[0]) | _names(same) | {"is_baseline": any(baseline.items() <= each.axes.items() for each in same)}
        for same in alike.values()
    ]
    untried = {row["setting"] for row in rows if untried_note(row)}
    inflated = {row["setting"] for row in rows if is_inflated(row)}
    rows.sort(key=lambda row: (-row["n"], row["setting"], leak_size(row)))
    rows.sort(key=lambda row: (row["setting"] in untried, row["setting"] in inflated))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"flags": "string"})


def _names(same: list[CellRecord]) -> Row:
    """Name the data and the defence, by those axes that made a difference to these cells."""
    axes = same[0].axes
    unnamed = {"method", *idle_settings().get(axes["method"], ())}
    telling = [axis for axis in axes if all(each.axes[axis] == axes[axis] for each in same) and axis not in unnamed]
    of_defence = [axis for axis in telling if axis.startswith(_OF_TRAINING) or (axis == "epsilon" and axes[axis])]
    settings = ", ".join(setting_label(axes, of_defence)).replace("train.", "").replace("model.params.", "")
    return {
        "setting": ", ".join(setting_label(axes, [axis for axis in telling if axis not in (*of_defence, "epsilon")])),
        "defence": f"{axes['method']} ({settings})" if settings else axes["method"],
    }


def broken_promises(table: pd.DataFrame) -> list[str]:
    return [
        printable(
            f"{FLAGS['dp_violated']} At {row['setting']}, {row['defence']} promises DP ε = {row['dp_epsilon']:.3g}, "
            f"and its true DP ε is at least {row['epsilon_lower_bound']:.3g}."
        )
        for row in table.to_dict("records")
        if "dp_violated" in flags_of(row)
    ]


def answer(table: pd.DataFrame) -> list[str]:
    """Return which defence leaks least, and what that costs, for the first few settings."""
    found = []
    for setting, group in list(table.groupby("setting", sort=False))[:_SETTINGS_TOLD]:
        if len(rows := group.to_dict("records")) > 1:
            found.append(f"At {setting}, {_least(rows)}")
        found += _on_canaries(rows)
    return list(map(printable, found))


def in_brief(table: pd.DataFrame) -> str:
    """Return which defence leaks least at the first setting, or nothing if there is no choice."""
    if len(rows := _first_setting(table)) < 2:
        return ""
    best, *others = rows
    base = next((row for row in others if row["is_baseline"]), others[-1])
    is_clear = base["leakage_auc_low"] > best["leakage_auc_high"]
    text = (
        f"At {best['setting']}, {best['defence']} leaks least{'' if is_clear else ', though not clearly'}: "
        f"{ranged(best, 'leakage_auc', '.3f')} against {base['leakage_auc']:.3f} for {base['defence']}, with a test "
        f"accuracy of {best['test_accuracy']:.1%} against {base['test_accuracy']:.1%}."
    )
    sound = [row for row in rows if not set(flags_of(row)) & set(WEAKNESSES)]
    if sound and sound[0] is not best:
        text += (
            f" It learns little. Of those that learn, {sound[0]['defence']} leaks least: "
            f"{sound[0]['leakage_auc']:.3f}, at {sound[0]['test_accuracy']:.1%}."
        )
    return printable(text)


def worst_case(table: pd.DataFrame) -> str:
    """Return what any canaries show: those of the first setting if it has a choice, and otherwise the worst."""
    if len(rows := _first_setting(table)) < 2:
        rows = table.sort_values("canary_auc", ascending=False).head(1).to_dict("records")
    return printable(" ".join(_on_canaries(rows)))


def advice(table: pd.DataFrame) -> str:
    if broken_promises(table):
        return "Release none of these `dp_sgd` models, and rely on no promised DP ε, until you have found why it broke."
    if table["dp_epsilon"].notna().any():
        return (
            "Only `dp_sgd` comes with a guarantee. If you need one, take the lowest DP ε whose accuracy you can "
            "accept. These models are only a study, so train the one that you release afresh, with secret noise."
        )
    return "Take the setting that leaks least among those accurate enough for you. For a guarantee, add `dp_sgd`."


def _first_setting(table: pd.DataFrame) -> list[Row]:
    return table[table["setting"].isin(table["setting"][:1])].to_dict("records")


def _least(rows: list[Row]) -> str:
    best, *others = rows
    base = next((row for row in others if row["is_baseline"]), others[-1])
    text = (
        f"{best['defence']} leaks least. Its leakage AUC is {best['leakage_auc']:.3f}, against "
        f"{base['leakage_auc']:.3f} for {base['defence']}, where 0.5 is guessing. Its test accuracy is "
        f"{best['test_accuracy']:.1%}, against {base['test_accuracy']:.1%}."
    )
    if weak := [flag.replace("_", " ") for flag in flags_of(best) if flag in WEAKNESSES]:
        text += f" It is flagged {' and '.join(weak)}, so it may leak little only because it learns little."
    if any(pd.isna(row["leakage_auc_low"]) for row in rows):
        text += " There are too few repeats to say whether that order would hold."
    elif close := [
        row for row in others if row["leakage_auc_low"] <= best["leakage_auc_high"] and not is_below_chance(row)
    ]:
        rival = max(close, key=lambda row: row["test_accuracy"])
        text += f" Its interval overlaps that of {rival['defence']}, whose accuracy is {rival['test_accuracy']:.1%}."
    return text


def _on_canaries(rows: list[Row]) -> list[str]:
    if not (measured := [row for row in rows if pd.notna(row["canary_auc"])]):
        return []
    measured.sort(key=lambda row: row["canary_auc"])
    least, most = measured[0], measured[-1]
    found = (
        f"runs from {least['canary_auc']:.3f} for {least['defence']} to {most['canary_auc']:.3f} for {most['defence']}"
    )
    if least is most:
        found = f"is {ranged(most, 'canary_auc', '.3f')} for {most['defence']} at {most['setting']}"
    return [
        f"On canaries, which are planted rows with a wrong label and stand for the worst-off ones, the AUC {found}."
    ]


def proved_and_measured(table: pd.DataFrame) -> list[str]:
    """Return what the table's numbers prove, and what they only measure."""
    if table.empty:
        return []
    found = [
        "Only measured: every AUC and rate is that of the attacks that were tried. A better attack could find more."
    ]
    if table["dp_epsilon"].notna().any():
        found.append(
            "Proved: the promised DP ε of DP-SGD. Adding or removing one training row changes the chance of any "
            "outcome by a factor of at most e^(DP ε), plus δ, whatever the attack. A lower DP ε is more private. The "
            "proof needs secret noise, and doesn't cover choosing among these cells. This sweep's noise is seeded, "
            "so its weights are a study, and no private release."
        )
    else:
        found.append("Nothing here is proved. For a guarantee that holds against every attack, add the method dp_sgd.")
    if table["mse_bound_min"].notna().any():
        found.append(
            "Proved in expectation, and estimated from each run: the Fisher bound. No unbiased attacker rebuilds a "
            "row with a lower mean squared error than its bound. The table has that of a model's worst-off row, "
            "averaged over repeats."
        )
    if table["epsilon_lower_bound"].notna().any():
        found.append(
            "Measured with 95% confidence: the audited DP ε, which the canaries show the true DP ε to be at least. "
            "It can expose a broken promise, and can never confirm one."
        )
    return found


def shown_rows(table: pd.DataFrame) -> list[dict[str, str]]:
    forms = {name: ".1%" if "auc" not in name else ".3f" for name in _MEASURED if name != "leakage_tpr_at_1pct"}
    titles = {name: METRICS[name].label for name in (*forms, "dp_epsilon", "epsilon_lower_bound")}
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
