"""A row per cell and subgroup, with those pooled that are so small that they could give someone away."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from leakgrid.results.cells import distinct_axes
from leakgrid.store.records import CellRecord
from leakgrid_workers.audit.intervals import LEVEL, Estimate, share_interval
from leakgrid_workers.audit.metrics import LEAKAGE_METRICS
from leakgrid_workers.audit.over_rows import with_ends
from leakgrid_workers.audit.subgroups import Subgroup
from leakgrid_workers.data.subgroups import SMALLEST_SHOWN
from leakgrid_workers.settings.existing import GIVEN

POOLED = f"(groups of under {SMALLEST_SHOWN}, pooled)"
UNNAMED = f"(a group of under {SMALLEST_SHOWN})"
_SAFE_NAMES_FROM = 4
"""Earlier versions of the record name a band by its lowest and its highest value, and don't count people."""
_BAND = re.compile(r"-?[\d.]+(e[+-]\d+)?( to -?[\d.]+(e[+-]\d+)?)?")
_COLUMNS = {
    **dict.fromkeys(["by", "group"], "string"),
    "members": "float64",
    **{name + end: "float64" for name in LEAKAGE_METRICS for end in ("", "_low", "_high")},
    "leakage_attack": "string",
    **dict.fromkeys(["leakage_auc_floor", "overall_leakage_auc"], "float64"),
}


def subgroups_of(cell: CellRecord) -> list[Subgroup]:
    """Return the subgroups that are judged. Of a user's own data, the small ones count pooled, and each without a name.

    Pooling alone could hide a small group that leaks among others that don't.
    """
    if not (cell.audit and cell.is_confidential):
        return cell.audit.subgroups if cell.audit else []
    found, by_column = [], defaultdict(list)
    for each in cell.audit.subgroups:
        by_column[each.by].append(each)
    for own in by_column.values():
        if cell.audit.version < _SAFE_NAMES_FROM:
            own = _numbered(own, has_people="person_leakage_auc" in cell.audit.metrics)
        small = [each for each in own if (each.people or each.members) < SMALLEST_SHOWN]
        found += [each for each in own if each not in small]
        if len(small) > 1:
            found += [_pooled(small, cell.axes["method"] == GIVEN), *(replace(each, group=UNNAMED) for each in small)]
        elif small:
            found.append(replace(small[0], group=POOLED))
    return found


def _numbered(subgroups: list[Subgroup], has_people: bool) -> list[Subgroup]:
    """Put numbers in place of those of an earlier record's names that could give someone away."""
    bands = [each for each in subgroups if _BAND.fullmatch(each.group)]
    hidden = subgroups if has_people else bands if any(" to " in each.group for each in bands) else []
    numbered = [replace(each, group=f"(number {place} of {len(hidden)})") for place, each in enumerate(hidden, 1)]
    return numbered + [each for each in subgroups if each not in hidden]


def _pooled(small: list[Subgroup], of_one_model: bool) -> Subgroup:
    """Average the AUCs by training rows, so that each is still compared with the unseen rows of its own group."""
    sizes, trials = np.array([each.members for each in small]), np.array([each.trials for each in small])
    shares, errors = sizes / sizes.sum(), np.array([each.auc.standard_error for each in small], float)
    mean, degrees = float(shares @ [each.auc.mean for each in small]), [each.auc.degrees for each in small]
    # A few rows may agree by chance, or be too few to show any error.
    by_chance, is_known = np.sqrt(max(mean * (1 - mean), 0) / trials), ~np.isnan(errors)
    if of_one_model:
        auc = Estimate(mean, float(np.linalg.norm(shares * np.fmax(errors, by_chance))), sum(degrees) + len(small) - 1)
    elif is_known.any():  # the groups share their models, so their errors may all go the same way
        auc = Estimate(mean, float(shares @ np.where(is_known, errors, by_chance)), min(filter(None, degrees)))
    else:
        auc = Estimate(mean, None, 0)
    together = float(1 / (shares**2 / trials).sum())
    metrics = with_ends("leakage_auc", mean, share_interval(auc, together))
    attack = small[int(sizes.argmax())].attack
    return Subgroup(small[0].by, POOLED, float(sizes.sum()), attack, metrics, auc, together)


def subgroup_table(cells: list[CellRecord], axes: list[str], with_rows: bool = False) -> pd.DataFrame:
    """`with_rows` gives the small subgroups one by one, by their names."""
    own = [(cell, cell.audit.subgroups if with_rows else subgroups_of(cell)) for cell in cells if cell.audit]
    found = [(cell.axes, cell.audit.metrics, each) for cell, subgroups in own if cell.audit for each in subgroups]
    tests = sum({repr(distinct_axes(cell)): len(subgroups) for cell, subgroups in own}.values())
    rows = [
        place
        | vars(each)
        | each.metrics
        | {"leakage_attack": each.attack}
        | {"leakage_auc_floor": each.floor(LEVEL / tests), "overall_leakage_auc": metrics.get("leakage_auc")}
        for place, metrics, each in found
        if each.group != UNNAMED
    ]
    return pd.DataFrame(rows, columns=[*axes, *_COLUMNS]).astype(_COLUMNS)


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Order by how far the floor is above the whole cell's AUC, and then by the floor, which luck can't raise."""
    gap = (table["leakage_auc_floor"] - table["overall_leakage_auc"].clip(lower=0.5)).clip(lower=0)
    order = table.assign(gap=gap).sort_values(["gap", "leakage_auc_floor", "leakage_auc"], ascending=False)
    return table.loc[order.index]
