"""A table of verdicts in words, and laid out for people."""

from typing import Any

import pandas as pd

from leakgrid.results.cells import Row, as_shown, flags_of
from leakgrid.results.verdicts import OF_BASELINE
from leakgrid_dashboards.labels import axis_value, difference_text, setting_label
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, UNTRIED
from leakgrid_workers.audit.metrics import CANARY_METRICS, LEAKAGE_METRICS, all_metrics
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, LESS, MORE, SAME
from leakgrid_workers.base.text import printable

_AS_VERBS = {MORE: MORE, LESS: LESS, SAME: "leaks about the same", INCONCLUSIVE: "is inconclusive"}
_BY_THE_STRONGEST = LEAKAGE_METRICS + CANARY_METRICS
_MEANINGS = {
    "auc": "the chance that the attack scores a training row above an unseen one, so 0.5 is guessing",
    "accuracy": "how often the attack is right about whether a row was trained on, so 0.5 is guessing",
    "1pct": "the share of training rows that the attack names while it accuses 1% of unseen ones",
    "0p1pct": "the share of training rows that the attack names while it accuses 0.1% of unseen ones",
}


def summary(table: pd.DataFrame) -> str:
    """Return the verdicts in one sentence, or nothing if there are none."""
    if (judged := as_shown(table).dropna(subset=["verdict"])).empty:
        return ""
    if len(judged[[*_axes(table)[1:], "baseline"]].drop_duplicates()) == 1:
        return answer(judged)[0]
    counts, baseline = judged["verdict"].value_counts(), _baseline(" or ".join(judged["baseline"].unique()[:3]))
    clauses = [f"{each.removeprefix('leaks ')} in {counts[each]:,}" for each in (MORE, LESS, SAME) if each in counts]
    if not clauses:
        return f"All {len(judged):,} comparisons with {baseline} are inconclusive."
    text = f"Of {len(judged):,} comparisons with {baseline}, leakage is {_listed(clauses)}."
    if left := counts.get(INCONCLUSIVE):
        text += " The other is inconclusive." if left == 1 else f" The other {left:,} are inconclusive."
    if doubts := [*filter(None, map(_caveats, judged[judged["verdict"] != INCONCLUSIVE].to_dict("records")))]:
        reasons = ", ".join(dict.fromkeys(", ".join(doubts).split(", ")))
        text += f" Flags cast doubt on {len(doubts):,} of these verdicts ({reasons})."
    return text


def _baseline(label: str) -> str:
    return label.replace("method = standard", "standard training")


def _listed(parts: list[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _caveats(row: Row) -> str:
    # That one is true of a whole sweep, and has its own sentence.
    return ", ".join(flag.replace("_", " ") for flag in flags_of(row) if flag != UNTRIED)


def qualified(row: Row) -> str:
    """Return the verdict, never without what casts doubt on it."""
    return f"{'' if pd.isna(row['verdict']) else row['verdict']} ({_caveats(row)})".removesuffix("()").strip()


def _at_sizes(rows: list[Row]) -> str:
    return "at n = " + _listed([f"{row['n']:,} ({_caveats(row)})".removesuffix(" ()") for row in rows])


def answer(table: pd.DataFrame, most: int = 12) -> list[str]:
    """Return a sentence for each method and setting, and one more if stronger attacks were not tried."""
    others = [axis for axis in _axes(table) if axis not in ("n", "epsilon", "method")]
    table = as_shown(table)
    judged = table.dropna(subset=["verdict"])
    groups = judged.groupby([*others, "epsilon", "method", "baseline"], sort=False, dropna=False)
    found = []
    for _, rows in list(groups)[:most]:
        first = rows.iloc[0].to_dict()
        by_verdict = rows.groupby("verdict", sort=False)
        clauses = [f"{_AS_VERBS[str(verdict)]} {_at_sizes(each.to_dict('records'))}" for verdict, each in by_verdict]
        listed = _listed(clauses, ", and ")
        setting = ", ".join(setting_label(first, ["epsilon", *others] if first["epsilon"] else others))
        subject = f"{first['method']} training at {setting}" if setting else f"{first['method']} training"
        baseline = _baseline(first["baseline"])
        found.append(printable(f"{_opening(first['metric'])} with {baseline}, {subject} {listed}."))
    if groups.ngroups > most:
        found.append(f"The table has {groups.ngroups - most:,} more settings.")
    if len(judged) < len(table):
        found.append(
            f"Comparisons with no verdict: {len(table) - len(judged):,} of {len(table):,}. Their flags say why."
        )
    return found + untried(table)


def untried(table: pd.DataFrame) -> list[str]:
    return [FLAGS[UNTRIED].text] if any(UNTRIED in flags_of(row) for row in table.to_dict("records")) else []


def _opening(metric: str) -> str:
    if metric == "leakage_auc":
        return "Compared"
    return f"By {all_metrics()[metric].label}{'' if metric in _BY_THE_STRONGEST else ' alone'}, and compared"


def notes(table: pd.DataFrame) -> list[str]:
    """Explain the metric, the intervals and the flags of a table that has rows."""
    metric, margin = table["metric"].iloc[0], table["margin"].iloc[0]
    found = [f"The metric is {all_metrics()[metric].label}: {_MEANINGS[metric.rpartition('_')[2]]}."]
    if metric in CANARY_METRICS:
        found[0] += " Here the rows are canaries: planted rows with a wrong label, which stand for the worst-off ones."
    if metric in _BY_THE_STRONGEST:
        found[0] += " Each side faces the strongest of its attacks, which is chosen on other models."
    if len(confidences := table["confidence"].dropna()):
        digits = len(f"{int(1 / (1 - confidences.iloc[0]))}")
        found.append(
            f"Differences are the cell minus its baseline. Intervals are at {confidences.iloc[0]:.{digits - 1}%}, so "
            "that the chance of any wrong verdict in the sweep is at most 5%. An interval above 0 is more, and one "
            f"below 0 is less. One that holds 0 and lies within ±{margin:g} is about the same."
        )
    if (table["verdict"] == INCONCLUSIVE).any():
        found.append(
            "Inconclusive doesn't mean equal. If more repeats would settle it, the table guesses how many. "
            "repeats: auto adds them, up to verdict.max_repeats."
        )
    for flag in dict.fromkeys(" ".join(table["flags"].dropna()).split()):
        if flag != UNTRIED:
            found.append(f"{flag.replace('_', ' ').capitalize()}: {FLAGS[flag.removeprefix(OF_BASELINE)].explanation}")
    return found


def shown_rows(table: pd.DataFrame) -> list[dict[str, str]]:
    """Return each row as text, with the verdict first. The baseline gets a column only if it varies."""
    axes = _axes(table)
    rows = []
    for row in as_shown(table).to_dict("records"):
        shown = {"ε" if axis == "epsilon" else axis: axis_value(axis, row[axis]) for axis in axes}
        if table["baseline"].nunique() > 1:
            shown["against"] = row["baseline"]
        shown |= {"verdict": qualified(row), "difference": difference_text(row)}
        shown |= {"this cell": _side(row["value"], row["attack"])}
        shown |= {"baseline": _side(row["baseline_value"], row["baseline_attack"])}
        for name in ("test", "robust"):
            change = row[f"{name}_accuracy_difference"]
            shown[f"{name} accuracy change"] = "" if pd.isna(change) else f"{change:+z.3f}"
        needed = "" if pd.isna(row["repeats_needed"]) else f" of about {row['repeats_needed']:,}"
        shown["repeats"] = "" if pd.isna(row["repeats"]) else f"{row['repeats']:,}{needed}"
        rows.append({name: printable(text) for name, text in shown.items()})
    return rows


def _axes(table: pd.DataFrame) -> list[str]:
    return list(table.columns[: list(table.columns).index("baseline")])


def _side(value: float, attack: Any) -> str:
    return "" if pd.isna(value) else f"{value:.3f} {ATTACKS[attack].label}"
