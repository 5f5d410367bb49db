"""Each cell minus standard training, with a verdict: as a table, and in the words that every output uses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.plans.predictions import has_leftover_weights
from leakgrid.results.cells import UNTRIED, attacks_of, details_of
from leakgrid.results.upgrading import at_each_look
from leakgrid.spec.document import choose_from
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.cell import Details
from leakgrid_workers.audit.intervals import LEVEL, Estimate, Sample, difference, holm, p_value
from leakgrid_workers.audit.metrics import FLAGS, LEAKAGE_METRICS, METRICS, WEAKNESSES, attack_metrics
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, LESS, MORE
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import OneOf, UnknownName
from leakgrid_workers.settings.methods import METHODS

DEFAULT_METRIC = "membership_auc"
"""It needs no threshold, which a change of method can make better or worse while the leak stays the same."""

_ALSO_COMPARED = ("loss_gap", "train_accuracy", "test_accuracy", "robust_accuracy")

COMPARISON_FLAGS = {
    **{
        flag: FLAGS[flag]
        for flag in (*WEAKNESSES, "dp_violated", "duplicated_rows", "copied_references", "few_nonmembers")
    },
    **{
        f"{side}_{flag}": f"The {side} model, which it is compared with, is flagged {flag}."
        for side in ("standard", "baseline")
        for flag in WEAKNESSES
    },
    "stronger_attacks_untried": UNTRIED,
    "not_converged": "Descent stopped far from the minimiser, so this is not the model that the theory describes.",
    "leftover_weights": "With ε above μ most of the minimiser is zero. What descent leaves there leaks, however tiny.",
    "below_chance": "One side scores under 0.5, which is also a leak, since an attacker can swap the answers.",
    "attacks_disagree": "Another attack or metric gives the opposite verdict here. `compare --metric all` lists them.",
    "few_repeats": "There are too few repeats for an interval.",
    "not_measured": (
        "A cell lacks this metric. A rate of 1% needs 100 non-members, some attacks don't apply to some models, and "
        "a sweep of an earlier release needs its stored files."
    ),
    "unfinished": "One of the two cells has failed, or has not run yet.",
}
_NUMBERS = ["standard", "value", "difference", "difference_low", "difference_high", "p_value", "p_holm"]
HOW_JUDGED = (
    "Differences are paired over repeats, with 95% intervals. Verdicts are Holm-corrected over the whole sweep, so an "
    "interval can exclude 0 and still be inconclusive. Inconclusive doesn't mean equal: more repeats may settle it."
)
NOTHING_TO_COMPARE = "There is nothing to compare: grid.method needs standard and another method, with any ε above 0."
_CAVEATS = {flag: flag.replace("_", " ") for flag in COMPARISON_FLAGS} | {
    "catastrophic_overfitting": "catastrophically overfitted",
    "few_repeats": "too few repeats",
    "dp_violated": "privacy promise broken",
}


def compared_metrics(cells: list[CellRecord]) -> list[str]:
    return [DEFAULT_METRIC, "membership_accuracy", *attack_metrics(attacks_of(cells)), *_ALSO_COMPARED]


def has_verdict(metric: str) -> bool:
    return METRICS[metric].higher_is == "leakier"


def known_metric(metric: str, cells: list[CellRecord], also: Sequence[str] = ()) -> str:
    try:
        return OneOf([*compared_metrics(cells), *also])(metric)
    except UnknownName as error:
        hint = choose_from(metric, error.allowed)
        if metric in LEAKAGE_METRICS:
            hint = " It is not that of one attack. Use leakgrid verdict, or sweep.verdicts()."
        raise InputError(f"This sweep has no metric {metric!r} to compare.{hint}") from None


def comparison_table(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """Each metric is corrected by itself, over all the sweep's comparisons, finished or not."""
    metrics, axes = compared_metrics(cells), list(cells[0].axes)
    leakage = list(filter(has_verdict, metrics))
    rows = [
        _row(cell, standard, metric, details) | {"pair": cell.position, "test": _test(cell, standard)}
        for cell, standard, details in _pairs(ledger, cells)
        for metric in metrics
    ]
    table = pd.DataFrame(rows, columns=[*axes, "metric", *_NUMBERS, "verdict", "flags", "pair", "test"])
    table = table.astype(dict.fromkeys(_NUMBERS, float) | {"flags": "string"})
    table.loc[~table["metric"].isin(leakage), "p_value"] = np.nan
    looks = len(cells[0].looks) or 1  # a sweep that could stop at any of them had that many chances
    family = table[~table["flags"].str.contains("not_measured").astype(bool)].drop_duplicates(["metric", "test"])
    family = family.assign(p_holm=family.groupby("metric")["p_value"].transform(lambda p: holm(looks * p.to_numpy())))
    table["p_holm"] = table[["metric", "test"]].merge(family, how="left")["p_holm"]

    clear = (table["p_holm"] < LEVEL) & ~table["flags"].str.contains("below_chance").astype(bool)
    more, less = clear & (table["difference"] > 0), clear & (table["difference"] < 0)
    verdicts = pd.Series(np.select([more, less], [MORE, LESS], INCONCLUSIVE), dtype="string")
    table["verdict"] = verdicts.where(table["metric"].isin(leakage) & table["difference"].notna())
    split = more.groupby(table["pair"]).transform("any") & less.groupby(table["pair"]).transform("any")
    table.loc[split & clear, "flags"] += " attacks_disagree"
    table["flags"] = table["flags"].str.strip().replace({"": pd.NA})
    return table.drop(columns=["pair", "test"])


def _pairs(ledger: Ledger, cells: list[CellRecord]) -> Iterator[tuple[CellRecord, CellRecord, list[Details | None]]]:
    def setting(cell: CellRecord) -> str:
        return repr([value for axis, value in cell.axes.items() if axis not in ("epsilon", "method")])

    standards = {setting(cell): cell for cell in cells if cell.axes["method"] == "standard"}
    for cell in cells:
        standard, method = standards.get(setting(cell), cell), METHODS.get(cell.axes["method"])
        is_standard_training = method and method.USES_EPSILON and not cell.axes["epsilon"]
        if standard is not cell and not is_standard_training:
            both = [(cell, standard), *zip(at_each_look(ledger, cell), at_each_look(ledger, standard), strict=True)]
            # Under `repeats: auto` the two may have stopped at different looks.
            own, base = next((pair for pair in reversed(both) if pair[0].audit and pair[1].audit), both[0])
            yield own, base, [details_of(ledger, own), details_of(ledger, base)]


def _test(cell: CellRecord, standard: CellRecord) -> str:
    """Methods that share their models make one test, not several."""
    return " ".join(str((each.audit or {}).get("details", each.position)) for each in (cell, standard))


def _row(cell: CellRecord, standard: CellRecord, metric: str, details: list[Details | None]) -> dict[str, Any]:
    row = {**cell.axes, "metric": metric}
    own, base = details
    if not (cell.audit and standard.audit and own and base):
        return row | {"flags": "unfinished"}
    flags = doubts(cell, standard, metric, "standard")
    if metric not in own.samples:
        return row | {"flags": "not_measured"}

    found = paired_difference(cell, own.samples[metric], base.samples[metric], metric)
    row |= {"standard": standard.audit["metrics"][metric], "value": cell.audit["metrics"][metric]}
    row |= {"difference": found.mean, "p_value": p_value(found)}
    if interval := found.interval():
        widest = METRICS[metric].high - METRICS[metric].low
        low, high = np.clip(interval, -widest, widest)
        row |= {"difference_low": low, "difference_high": high}
    else:
        flags.append("few_repeats")
    about_half = metric if METRICS[metric].chance == 0.5 else DEFAULT_METRIC
    highs = [audit["metrics"].get(f"{about_half}_high", 1) for audit in (cell.audit, standard.audit)]
    if has_verdict(metric) and min(highs) < 0.5:
        flags.append("below_chance")
    return row | {"flags": " ".join(flags)}


def paired_difference(cell: CellRecord, own: Sample, base: Sample, metric: str) -> Estimate:
    assert cell.audit is not None
    audited = cell.facts["repeats"] * cell.audit["metrics"]["audited_per_side"]
    return difference(own, base, audited if METRICS[metric].is_share else None)


def doubts(cell: CellRecord, other: CellRecord, metric: str, side: str) -> list[str]:
    """Return the flags of two finished cells that cast doubt on their comparison. `side` is what `other` is called."""
    assert cell.audit is not None
    assert other.audit is not None
    flags = [flag for flag in WEAKNESSES if flag in cell.audit["flags"]]
    flags += [f"{side}_{flag}" for flag in WEAKNESSES if flag in other.audit["flags"]]
    of_either = ["dp_violated", "not_converged", "duplicated_rows"]
    if METRICS[metric].uses_references:
        of_either += ["copied_references", "few_nonmembers"]
    flags += [flag for flag in of_either if flag in cell.audit["flags"] + other.audit["flags"]]
    if any(has_leftover_weights(each.axes, each.settings) for each in (cell, other)):
        flags.append("leftover_weights")
    return flags


def flags_of(row: dict[Any, Any]) -> list[str]:
    return [] if pd.isna(row["flags"]) else row["flags"].split()


def qualified(row: dict[Any, Any]) -> str:
    """The verdict, never without what casts doubt on it."""
    verdict, doubt = "" if pd.isna(row["verdict"]) else row["verdict"], caveats(row)
    return f"{verdict} ({doubt})".strip() if doubt else verdict


def flag_notes(table: pd.DataFrame) -> list[str]:
    flags = dict.fromkeys(" ".join(table["flags"].dropna()).split())
    return [
        f"{_CAVEATS[flag].capitalize()}: {COMPARISON_FLAGS[flag]}"
        for flag in flags
        if flag != "stronger_attacks_untried"
    ]


def sentences(table: pd.DataFrame, most: int = 12) -> list[str]:
    """For a table of one metric, a sentence per method and setting."""
    axes = list(table.columns[3 : list(table.columns).index("metric")])
    groups = table.dropna(subset=["verdict"]).groupby([*axes, "epsilon", "method"], sort=False, dropna=False)
    found = []
    for _, rows in list(groups)[:most]:
        first, clauses = rows.iloc[0].to_dict(), []
        for verdict in (MORE, LESS, INCONCLUSIVE):
            if chosen := rows[rows["verdict"] == verdict].to_dict("records"):
                clauses.append(f"{verdict} {at_sizes(chosen)}")
        setting = ", ".join(setting_label(first, ["epsilon", *axes] if first["epsilon"] else axes))
        subject = f"{first['method']} at {setting}" if setting else first["method"]
        found.append(f"{subject}: {'; '.join(clauses)}.")
    if groups.ngroups > most:
        found.append(f"The table has {groups.ngroups - most:,} more settings.")
    return found


def at_sizes(rows: list[dict[Any, Any]]) -> str:
    """Such as "at n = 25, 100 (underfitted) and 400"."""
    sizes = [f"{row['n']:,} ({caveats(row)})".removesuffix(" ()") for row in rows]
    return f"at n = {' and '.join(filter(None, [', '.join(sizes[:-1]), sizes[-1]]))}"


def caveats(row: dict[Any, Any]) -> str:
    # That one is true of a whole sweep, and has its own sentence.
    return ", ".join(_CAVEATS[flag] for flag in flags_of(row) if flag != "stronger_attacks_untried")
