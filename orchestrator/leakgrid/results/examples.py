"""A row per example."""

import numpy as np
import pandas as pd

from leakgrid.results.cells import attacks_of
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord
from leakgrid_workers.audit.attacks import ATTACKS, distinct_rankings
from leakgrid_workers.audit.metrics import ATTRIBUTE_ATTACKS
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.signals import Signals

_PER_EXAMPLE = ["repeat", "example_id", "member", "label", "loss", "fil", "fil_features"]
_OF_ALL_ROWS = ("example_id", "person", "label", "loss", "regurgitated")
_WHERE_MEASURED = [
    *(
        "dfil",
        "dfil_error",
        "mse_bound",
        "example_weight",
        "fil_paper",
        "fil_attribute",
        "attribute_variance_bound",
        "attribute_decile",
    ),
    *(f"attribute_{attack}" for attack in ATTRIBUTE_ATTACKS),
]
_EXPOSED = ["rank", "example_id", "label", "repeat", "attack", "score", "false_positive_rate", "loss", "fil"]
_NAMED = ("example_id", "label", "person")
_LAST: dict[str, Arrays] = {}


def example_columns(ledger: Ledger, cell: CellRecord) -> Arrays:
    """Return the cell's per-example columns, each indexed [repeat, example]. There are none if it keeps no rows."""
    wanted = cell.settings["audit.example_repeats"]
    if not wanted or not cell.audit:
        return {}
    parts: list[Signals] = []
    for key in cell.audit.signals:
        if sum(map(len, parts)) < wanted:
            parts.append(ledger.signals([key]))
    signals = Signals.join(parts).take(slice(wanted))

    members, others = signals.members, signals.others
    of_all = [name for name in _OF_ALL_ROWS if name in members]
    columns = {name: np.hstack([members[name], others[name]]) for name in of_all}
    shape, n = columns["loss"].shape, members["loss"].shape[1]
    for name in ("fil", "fil_features", *(name for name in _WHERE_MEASURED if name in members)):
        columns[name] = np.full(shape, np.nan)
        if cell.audit.metrics.keys() & {"fil_mean", "fil_paper_mean"}:
            columns[name][:, :n] = members[name]
    if details := ledger.details(cell.audit):
        rankings = distinct_rankings(cell.settings["audit.attacks"])
        stored = {f"mia_{attack}_score": first for attack, first in rankings.items()} | {"exposure": "exposure"}
        for name in [name for name in stored if stored[name] in details.scores]:
            columns[name], scores = np.full(shape, np.nan), details.scores[stored[name]][:wanted]
            audited = scores.shape[1] - others["loss"].shape[1]
            columns[name][:, np.r_[:audited, n : shape[1]]] = scores
    places = np.indices(shape)
    if "label" in columns and columns["label"].dtype.kind != "f":
        columns["label"] = columns["label"].astype(np.int64)
    return columns | {"repeat": places[0], "member": places[1] < n}


def examples_table(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    tables = []
    for cell in cells:
        if columns := example_columns(ledger, cell):
            flat = {name: named(ledger, cell, name, values.ravel()) for name, values in columns.items()}
            tables.append(pd.DataFrame(cell.axes | flat))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    scores = [f"mia_{attack}_score" for attack in attacks_of(cells)]
    measured = [name for name in (*_WHERE_MEASURED, "person", "regurgitated") if name in table]
    return _of_one_type(table.reindex(columns=[*cells[0].axes, *_PER_EXAMPLE, *scores, *measured]))


def exposed_table(ledger: Ledger, cells: list[CellRecord], top: int) -> pd.DataFrame:
    rows = [cell.axes | row for cell in cells for row in _most_exposed(ledger, cell, top)]
    whose, text = ([name] if any(name in row for row in rows) else [] for name in ("person", "text"))
    scores = [f"mia_{attack}_score" for attack in attacks_of(cells) if ATTACKS[attack].compares_models]
    return _of_one_type(pd.DataFrame(rows, columns=[*cells[0].axes, *_EXPOSED, *whose, *scores, *text]))


def _of_one_type(table: pd.DataFrame) -> pd.DataFrame:
    """Make ids and labels text if they are mixed, as when one file of a sweep has numbers and another names."""
    return table.astype({name: str for name in table.filter(_NAMED) if table[name].dtype == object})


def _most_exposed(ledger: Ledger, cell: CellRecord, top: int) -> list[dict[str, object]]:
    """Rank the audited members by how few non-members an attacker must accuse to catch them, then by score.

    The attack is that of the cell's leakage AUC, unless it would rank rows by how easy they are. Texts are ranked by
    the attack that chose which of them to keep.
    Each id comes once. A member is left out if a non-member has the very same score, since that singles nobody out.
    """
    columns, usual = example_columns(ledger, cell), cell.facts.get("exposure_attack", "")
    if not cell.audit or (finer := columns.get("exposure", columns.get(f"mia_{usual}_score"))) is None:
        return []
    attack = cell.audit.leakage_attacks.get("leakage_auc", usual)
    is_cruder = ATTACKS[attack].needs == "correct" or ATTACKS[attack].compares_models < ATTACKS[usual].compares_models
    if is_cruder or "regurgitated" in columns or f"mia_{attack}_score" not in columns:
        attack = usual
    # The usual attack's scores break ties, and mark the members that can't be ranked.
    scores = finer if attack == usual else np.where(finer == -np.inf, -np.inf, columns[f"mia_{attack}_score"])
    n = cell.axes["n"]
    audited = int(np.flatnonzero(~np.isnan(scores[0, :n]))[-1]) + 1  # a row that was not attacked has no score
    others = int((~np.isnan(scores[0, n:])).sum())
    below = [np.searchsorted(np.sort(repeat[n:]), repeat[:audited]) for repeat in scores]
    shown = [name for name in columns if name in (*_NAMED, "repeat", "loss", "fil") or name.startswith("mia_")]
    members = {name: columns[name][:, :audited].ravel() for name in shown}
    members |= {"score": scores[:, :audited].ravel(), "false_positive_rate": (others - np.ravel(below)) / others}
    tied = np.ravel([np.isin(repeat[:audited], repeat[n:]) for repeat in scores])
    order = np.lexsort([-finer[:, :audited].ravel(), -members["score"], members["false_positive_rate"]])
    order = order[(~tied & (members["score"] > -np.inf))[order]]
    chosen = order[np.sort(np.unique(members["example_id"][order], return_index=True)[1])[:top]]
    found = {name: named(ledger, cell, name, values[chosen]).tolist() for name, values in members.items()}
    if "regurgitated" in columns and cell.audit and cell.audit.names:
        texts = dict(Names.unpacked(ledger.load("names", cell.audit.names)).texts or ())
        found["text"] = [texts.get(each) for each in members["example_id"][chosen]]
    return [
        {"rank": index + 1, "attack": attack, **{name: values[index] for name, values in found.items()}}
        for index in range(len(chosen))
    ]


def named(ledger: Ledger, cell: CellRecord, column: str, numbers: Array) -> Array:
    """`numbers` as they are, unless `column` is one of `_NAMED` and the data have names for it."""
    if not (cell.audit and (key := cell.audit.names)):
        return numbers
    if (lookup := _LAST.get(key)) is None:  # a key is a hash of the content, so this can't be stale
        names = Names.unpacked(ledger.load("names", key))
        lists = {"example_id": names.ids, "label": names.classes, "person": names.people}
        lookup = {
            name: np.array(each, object if isinstance(each[0], str) else np.int64)
            for name, each in lists.items()
            if each
        }
        _LAST.clear()
        _LAST[key] = lookup
    return lookup[column][numbers] if column in lookup else numbers
