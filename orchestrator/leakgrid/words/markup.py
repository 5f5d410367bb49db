"""The answer and the verdicts as Markdown and LaTeX."""

import html
import re

import pandas as pd

from leakgrid.words.verdicts import answer, notes, shown_rows, untried
from leakgrid_dashboards.contents import Brief

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "ε": r"$\varepsilon$"}
)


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


def brief_markdown(brief: Brief, notes: list[str], links: str = "") -> str:
    def with_code(text: str) -> str:
        return "`".join(part if index % 2 else escaped(part) for index, part in enumerate(text.split("`")))

    lines = [*(f"**{escaped(text)}**" for text in brief.alarms), *map(escaped, brief.answer), links]
    lines += ["**What to do next**", "\n".join(f"- {with_code(step)}" for step in brief.next_steps)]
    if doubts := [*notes, *brief.cautions]:
        lines += ["**Cautions**", "\n".join(f"- {escaped(text)}" for text in doubts)]
    return "\n\n".join(filter(None, lines)) + "\n"


def latex(table: pd.DataFrame) -> str:
    """Return a `table` environment that needs no package, with the notes as its caption. The table must have rows."""
    rows = shown_rows(table)
    lines = [
        " & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in (rows[0], *map(dict.values, rows))
    ]
    caption = " ".join([*notes(table), *untried(table)]).translate(_LATEX).replace("±", r"$\pm$").replace("μ", r"$\mu$")
    body = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    start, end = r"\begin{table}\centering\scriptsize", [r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"]
    return "\n".join([start, *body, *end]) + "\n"
