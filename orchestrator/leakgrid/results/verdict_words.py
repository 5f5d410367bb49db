"""A table of verdicts in words, and laid out for people: for the terminal, the report, Markdown and LaTeX."""

import html
import re
from typing import Any

import pandas as pd

from leakgrid.results.cells import UNTRIED, as_shown
from leakgrid.results.comparison import at_sizes, flag_notes, flags_of, qualified
from leakgrid_dashboards.contents import Brief
from leakgrid_dashboards.labels import axis_value, difference_text, setting_label
from leakgrid_workers.audit.metrics import CANARY_METRICS, LEAKAGE_METRICS, METRICS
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
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "ε": r"$\varepsilon$"}
)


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
        clauses = [f"{_AS_VERBS[str(verdict)]} {at_sizes(each.to_dict('records'))}" for verdict, each in by_verdict]
        listed = ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
        setting = ", ".join(setting_label(first, ["epsilon", *others] if first["epsilon"] else others))
        subject = f"{first['method']} training at {setting}" if setting else f"{first['method']} training"
        baseline = first["baseline"].replace("method = standard", "standard training")
        found.append(printable(f"{_opening(first['metric'])} with {baseline}, {subject} {listed}."))
    if groups.ngroups > most:
        found.append(f"The table has {groups.ngroups - most:,} more settings.")
    if len(judged) < len(table):
        found.append(
            f"Comparisons with no verdict: {len(table) - len(judged):,} of {len(table):,}. Their flags say why."
        )
    if any("stronger_attacks_untried" in flags_of(row) for row in table.to_dict("records")):
        found.append(UNTRIED)
    return found


def _opening(metric: str) -> str:
    if metric == "leakage_auc":
        return "Compared"
    return f"By {METRICS[metric].label}{'' if metric in _BY_THE_STRONGEST else ' alone'}, and compared"


def notes(table: pd.DataFrame) -> list[str]:
    """Explain the metric, the intervals and the flags of a table that has rows."""
    metric, margin = table["metric"].iloc[0], table["margin"].iloc[0]
    found = [f"The metric is {METRICS[metric].label}: {_MEANINGS[metric.rpartition('_')[2]]}."]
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
    return found + flag_notes(table)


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
    """MALT ranks rows by their loss, and that name says more."""
    return "" if pd.isna(value) else f"{value:.3f} {attack.replace('malt_median', 'loss')}"


def escaped(text: str) -> str:
    """Return the text as Markdown that shows it as it is."""
    # MLflow's Markdown would show the backslash in front of a >.
    return re.sub(r"([\\`*|\[\]~]|(?<!\w)_|_(?!\w))", r"\\\1", html.escape(text, quote=False)).replace("$", "&#36;")


def markdown(table: pd.DataFrame) -> str:
    """Return the answer, the table and its notes. The table must have rows."""
    rows = shown_rows(table)
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    grid = "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)
    return "\n\n".join([*map(escaped, answer(table)), grid, *map(escaped, notes(table))]) + "\n"


def brief_markdown(brief: Brief, notes: list[str]) -> str:
    def with_code(text: str) -> str:
        return "`".join(part if index % 2 else escaped(part) for index, part in enumerate(text.split("`")))

    lines = [
        *(f"**{escaped(text)}**" for text in brief.alarms),
        *map(escaped, brief.answer),
    ]
    lines += ["**What to do next**", "\n".join(f"- {with_code(step)}" for step in brief.next_steps)]
    if doubts := [*notes, *brief.cautions]:
        lines += ["**Cautions**", "\n".join(f"- {escaped(text)}" for text in doubts)]
    return "\n\n".join(lines) + "\n"


def latex(table: pd.DataFrame) -> str:
    """Return a `table` environment that needs no package, with the notes as its caption. The table must have rows."""
    rows = shown_rows(table)
    lines = [
        " & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in (rows[0], *map(dict.values, rows))
    ]
    caveat = [UNTRIED] if UNTRIED in answer(table) else []
    caption = " ".join([*notes(table), *caveat]).translate(_LATEX).replace("±", r"$\pm$").replace("μ", r"$\mu$")
    body = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    start, end = r"\begin{table}\centering\scriptsize", [r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"]
    return "\n".join([start, *body, *end]) + "\n"
