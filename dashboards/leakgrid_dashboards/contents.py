"""What the figures and the report are made from, and how a sweep's cells are split into panels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pandas as pd

from leakgrid_dashboards.labels import FIL_NAMES, setting_label

MAX_PANELS = 12
MAX_ROWS = 300
Styles = dict[str, tuple[str, str, list[float]]]
"""The colour, point shape and dashes of each method."""


@dataclass(frozen=True)
class Brief:
    """A report's first screen, in whole sentences."""

    subject: str
    """What was measured."""
    answer: list[str]
    next_steps: list[str]
    """Commands and settings stand between backticks."""
    cautions: list[str] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    has_leak: bool = False
    naming: str = ""
    """How many rows an attacker can name."""


@dataclass(frozen=True)
class Term:
    name: str
    pattern: str
    meaning: str

    def is_in(self, text: str) -> bool:
        return bool(re.search(rf"(?<![\w-])(?:{self.pattern})(?![\w-])", text))


@dataclass(frozen=True)
class Heading:
    """What every kind of report has."""

    name: str
    id: str
    brief: Brief
    notes: list[str]
    """On the data and the model."""
    spec: str
    versions: dict[str, Any]
    titles: dict[str, str]
    """Each metric's name as people read it."""
    attacks: dict[str, str]
    """The same for each attack that was run."""
    terms: list[Term]
    styles: Styles
    idle: dict[str, set[str]]
    """The settings that each method doesn't have."""
    subgroups: pd.DataFrame
    """The worst first."""
    worst_off: str
    by_column: list[str]
    """A sentence for each column that the user asked about."""
    label_name: str
    subgroup_note: str
    exposed: pd.DataFrame
    with_rows: bool
    """Whether this is the owner's confidential copy."""
    withholds_rows: bool
    exposure_scores: list[str]
    """The attacks that use references, whose scores are shown beside the most exposed rows."""

    @property
    def named_subgroups(self) -> pd.DataFrame:
        """With the classes under the name of their column."""
        return self.subgroups.replace({"by": {"label": self.label_name}})


@dataclass(frozen=True)
class Contents(Heading):
    axes: list[str]
    """The grid's axes beyond n, ε and method."""
    thresholds: dict[str, str]
    """The columns of the two attacks that are followed through training, and their labels."""
    results: pd.DataFrame
    """This table, `defences` and `verdicts` say in `weak` which rows are of models that learn little."""
    defences: pd.DataFrame
    """Empty unless the sweep is of defences."""
    defence_rows: list[dict[str, str]]
    defence_answer: list[str]
    defence_notes: list[str]
    verdicts: pd.DataFrame
    """With each qualified verdict as `remark`."""
    verdict_metric: str
    verdict_rows: list[dict[str, str]]
    verdict_count: int
    answer: list[str]
    verdict_notes: list[str]
    flags: dict[str, str]
    theory: pd.DataFrame
    residuals: pd.DataFrame
    theory_verdict: str
    history: pd.DataFrame
    roc: pd.DataFrame
    fil: pd.DataFrame
    histograms: pd.DataFrame
    images: pd.DataFrame
    irfil: pd.DataFrame
    deciles: pd.DataFrame
    openings: dict[str, str]
    """The sentence that each section opens with."""
    attribute: str | None
    """The column that IRFIL evens out the η of, if it is not the whole row."""


@dataclass(frozen=True)
class Panel:
    title: list[str]
    where: dict[str, Any]
    rows: pd.DataFrame


def matching(table: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    for column, value in where.items():
        table = table[table[column].isna() if pd.isna(value) else table[column] == value]
    return table


def within(table: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    """Return the rows of a panel. A method with no ε, such as standard training, is in the panels of every ε."""
    rows = table[~_has_epsilon(table) | (table["epsilon"] == where["epsilon"])]
    return matching(rows, {axis: value for axis, value in where.items() if axis != "epsilon"})


def _has_epsilon(table: pd.DataFrame) -> "pd.Series[bool]":
    return table["method"].isin(table["method"][table["epsilon"] > 0].unique())


def split(results: pd.DataFrame, axes: Sequence[str]) -> tuple[list[Panel], int]:
    """Return the first few panels, one for each ε and each point of `axes`, and how many there are in all."""
    robust = results[_has_epsilon(results)]
    keys = (robust if len(robust) else results)[[*axes, "epsilon"]].drop_duplicates()
    named = ["epsilon", *axes] if len(robust) else axes

    def panels() -> Iterator[Panel]:
        for record in keys.to_dict("records"):
            where = {str(name): value for name, value in record.items()}
            yield Panel(setting_label(where, named), where, within(results, where))

    return list(islice(panels(), MAX_PANELS)), len(keys)


def split_by_size(results: pd.DataFrame, axes: Sequence[str]) -> tuple[list[Panel], int]:
    """For figures that don't have n as an axis. Titles leave out an ε that all panels share."""
    panels, total = split(results, ["n", *axes])
    if len({panel.where["epsilon"] for panel in panels}) == 1:
        panels = [Panel(setting_label(panel.where, ["n", *axes]), panel.where, panel.rows) for panel in panels]
    return panels, total


def drawn_cells(results: pd.DataFrame, axes: Sequence[str]) -> list[int]:
    """The positions of the cells whose curves are drawn, so that no others need be loaded."""
    return sorted({position for panel in split_by_size(results, axes)[0] for position in panel.rows.index})


def of_one_fil_kind(results: pd.DataFrame) -> pd.DataFrame:
    """Return the cells with the most telling kind of FIL that there is, since kinds can't share an axis."""
    measured = results.dropna(subset=["fil_mean"])
    kinds = [kind for kind in FIL_NAMES if (measured["fil_kind"] == kind).any()]
    return measured[measured["fil_kind"].isin(kinds[:1])]
