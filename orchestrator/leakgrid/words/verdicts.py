"""A table of verdicts in words, and laid out for people."""

from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from leakgrid.results.cells import Row, as_shown, flags_of
from leakgrid.results.verdicts import OF_BASELINE
from leakgrid_dashboards.labels import axis_value, cell_label, difference_text, setting_label
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, UNTRIED
from leakgrid_workers.audit.metrics import CANARY_METRICS, LEAKAGE_METRICS, all_metrics
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, LESS, MORE, SAME
from leakgrid_workers.base.text import printable

_OUTCOMES = {MORE: "more", LESS: "less", SAME: SAME, INCONCLUSIVE: "still open"}
_FINDINGS_TOLD, _WAYS_NAMED = 2, 3
_BY_THE_STRONGEST = LEAKAGE_METRICS + CANARY_METRICS
_MEANINGS = {
    "auc": "the chance that the attack scores a training row above an unseen one, so 0.5 is guessing",
    "accuracy": "how often the attack is right about whether a row was trained on, so 0.5 is guessing",
    "1pct": "the share of training rows that the attack names while it accuses 1% of unseen ones",
    "0p1pct": "the share of training rows that the attack names while it accuses 0.1% of unseen ones",
}


def summary(table: pd.DataFrame) -> str:
    """Answer the sweep's question in a paragraph: what leaks more or less, by how much, and how sure that is."""
    if (judged := as_shown(table).dropna(subset=["verdict"])).empty:
        return ""
    rows, sentences = judged.to_dict("records"), _sentences(judged)
    settled = [row for row in rows if row["verdict"] in (MORE, LESS)]
    if len(sentences) > _FINDINGS_TOLD:
        sentences = [_overall(rows)]
    # A rise matters more than a fall.
    shown = max(settled or rows, key=lambda row: (row["verdict"] == MORE, abs(row["difference"])))
    sentences.append(_size(shown, _axes(table), among=len(settled or rows), is_alone=len(rows) == 1))
    if untried(judged):
        sentences.append("Stronger attacks were not tried, and could change this.")
    return printable(" ".join([*sentences, *_unjudged(as_shown(table))]))


def _unjudged(table: pd.DataFrame) -> list[str]:
    count = table["verdict"].isna().sum()
    return [f"Comparisons with no verdict: {count:,} of {len(table):,}. Their flags say why."] if count else []


def _overall(rows: list[Row]) -> str:
    """Sum up more settings than can each have a sentence."""
    baseline = _baseline(" or ".join(list(dict.fromkeys(row["baseline"] for row in rows))[:3]))
    counts = Counter(row["verdict"] for row in rows)
    ways = [each.removeprefix("leaks ") for each in (MORE, LESS) if counts[each]]
    lead = f"No setting was shown to differ from {baseline}"
    if ways:
        share = "Most" if 2 * (counts[MORE] or counts[LESS]) > len(rows) else "Some"
        lead = f"{share} settings leak {ways[0]} than {baseline}"
    lead += (
        ", and some less"
        if ways[1:]
        else f", and none was shown to leak {'less' if counts[MORE] else 'more'}" * bool(ways)
    )
    parts = [f"{_OUTCOMES[each]} in {counts[each]:,}" for each in _OUTCOMES if counts[each]]
    text = f"{_by_metric(rows[0]['metric'], lead)}. Of {len(rows):,} comparisons, the answer is {_listed(parts)}."
    if doubts := [*filter(None, (_caveats(row) for row in rows if row["verdict"] != INCONCLUSIVE))]:
        reasons = ", ".join(dict.fromkeys(", ".join(doubts).split(", ")))
        text += f" Cautions apply to {len(doubts):,} of the settled ones ({reasons})."
    return text


def _size(row: Row, axes: list[str], among: int, is_alone: bool) -> str:
    metric = all_metrics()[row["metric"]].label
    where = "Its" if is_alone else f"For {cell_label(row, axes)}, the"
    if among > 1:
        change = {MORE: "rise", LESS: "fall"}.get(row["verdict"], "difference")
        where = f"The largest {change} is for {cell_label(row, axes)}, where the"
    text = f"{where} {metric} is {row['value']:.3f} against {row['baseline_value']:.3f}."
    if pd.isna(row["difference_low"]):
        return text
    low, high = row["difference_low"], row["difference_high"]
    return f"{text} With 95% confidence, the difference lies between {low:+.3f} and {high:+.3f}."


def _baseline(label: str) -> str:
    return "standard training" if label == "method = standard" else f"training with {label.replace('method = ', '')}"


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


def _sentences(judged: pd.DataFrame) -> list[str]:
    """Return the verdicts along n. Settings whose verdicts are all alike share their sentences."""
    others = [axis for axis in _axes(judged) if axis not in ("n", "epsilon", "method")]
    alike = defaultdict(list)
    for _, rows in judged.groupby([*others, "epsilon", "method", "baseline"], sort=False, dropna=False):
        first = rows.iloc[0].to_dict()
        sizes = {str(verdict): _at_sizes(each.to_dict("records")) for verdict, each in rows.groupby("verdict")}
        setting = setting_label(first, ["epsilon", *others] if first["epsilon"] else others)
        key = first["metric"], first["baseline"], tuple((each, sizes[each]) for each in _OUTCOMES if each in sizes)
        alike[key].append((first["method"], tuple(setting), bool(first["epsilon"])))
    return [_finding(*key, _subject(ways)) for key, ways in alike.items()]


def _subject(ways: list[tuple[str, tuple[str, ...], bool]]) -> str:
    """Name some ways of training. Each has its method, its settings, and whether it has an adversary."""
    kind = "adversarial training" if all(is_robust for _, _, is_robust in ways) else "training"
    if len(ways) > _WAYS_NAMED:
        return f"{kind} in each of {len(ways):,} settings, such as {', '.join([ways[0][0], *ways[0][1]])},"
    if len({setting for _, setting, _ in ways}) == 1:
        return f"{kind} ({', '.join([' or '.join(method for method, _, _ in ways), *ways[0][1]])})"
    return f"{kind} ({'; '.join(', '.join([method, *setting]) for method, setting, _ in ways)})"


def _finding(metric: str, baseline: str, verdicts: tuple[tuple[str, str], ...], subject: str) -> str:
    sizes, baseline = dict(verdicts), _baseline(baseline)
    unsettled = sizes.pop(INCONCLUSIVE, None)
    if not sizes:
        text = f"there is too little evidence to tell whether {subject} leaks more or less than {baseline}, {unsettled}"
        return _by_metric(metric, text) + "."
    (first, where), *rest = sizes.items()
    clauses = [f"leaks {_OUTCOMES[first]} {'as' if first == SAME else 'than'} {baseline} {where}"]
    clauses += [f"{_OUTCOMES[verdict]} {where}" for verdict, where in rest]
    text = _by_metric(metric, f"{subject} {_listed(clauses, ', and ')}.")
    return f"{text} There is too little evidence to tell which leaks more {unsettled}." if unsettled else text


def answer(table: pd.DataFrame, most: int = 12) -> list[str]:
    """Return the verdicts of each method and setting, and a sentence more if stronger attacks were not tried."""
    table = as_shown(table)
    sentences = _sentences(table.dropna(subset=["verdict"]))
    found = list(map(printable, sentences[:most]))
    if len(sentences) > most:
        found.append("The table has more settings.")
    return found + _unjudged(table) + untried(table)


def untried(table: pd.DataFrame) -> list[str]:
    return [FLAGS[UNTRIED].text] if any(UNTRIED in flags_of(row) for row in table.to_dict("records")) else []


def _by_metric(metric: str, text: str) -> str:
    """Start a sentence, with the metric if it is not the usual one."""
    if metric == "leakage_auc":
        return text[0].upper() + text[1:]
    alone = "" if metric in _BY_THE_STRONGEST else " alone"
    return f"By {all_metrics()[metric].label}{alone}, {text[0].lower()}{text[1:]}"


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


def brief_rows(table: pd.DataFrame) -> list[dict[str, str]]:
    """Return the main columns alone, for a narrow screen. One column has all the settings that vary."""
    table = as_shown(table)
    varying = [axis for axis in _axes(table)[1:] if table[axis].nunique(dropna=False) > 1]
    rows = []
    for row in table.to_dict("records"):
        named = [axis for axis in varying if axis != "method" and (axis != "epsilon" or row[axis])]
        setting = [row["method"]] * ("method" in varying) + [
            each.replace(" = ", "=") for each in setting_label(row, named)
        ]
        setting += [f"against {row['baseline']}"] * (table["baseline"].nunique() > 1)
        needed = "" if pd.isna(row["repeats_needed"]) else f"; needs about {row['repeats_needed']:,} repeats"
        change = row["test_accuracy_difference"]
        shown = {"n": f"{row['n']:,}", "setting": " ".join(setting), "verdict": qualified(row) + needed}
        shown |= {"this cell": "" if pd.isna(row["value"]) else f"{row['value']:.3f}"}
        shown |= {"difference": difference_text(row), "accuracy change": "" if pd.isna(change) else f"{change:+z.3f}"}
        rows.append({name: printable(text) for name, text in shown.items()})
    return rows


def _axes(table: pd.DataFrame) -> list[str]:
    return list(table.columns[: list(table.columns).index("baseline")])


def _side(value: float, attack: Any) -> str:
    return "" if pd.isna(value) else f"{value:.3f} {ATTACKS[attack].label}"
