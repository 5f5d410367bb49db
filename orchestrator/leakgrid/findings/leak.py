"""Whether cells leak, how much, and who is worst off.

Of many cells, some look leaky by chance. So a cell's intervals are widened for the number of cells that read no higher
than it does. For the highest that is Bonferroni's rule, and a cell that is added above the rest changes nothing that
they have shown.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from scipy.special import stdtrit

from leakgrid.findings.values import SUGGESTED_LIMIT, Contrast, Degree, Leak, Size, Trend, WorstOff
from leakgrid.results.cells import Row, flags_of, has_effect, is_inflated, leak_size, reach_of, understating
from leakgrid_workers.audit.attacks import strong_attacks_in
from leakgrid_workers.audit.flags import FLAGS, Effect
from leakgrid_workers.audit.intervals import LEVEL, share_interval
from leakgrid_workers.audit.subgroups import Subgroup

CHANCE = {"leakage_auc": 0.5, "leakage_tpr_at_1pct": 0.01, "person_leakage_auc": 0.5}
_SEVERE_AUC, _FEW_NAMED = 0.7, 0.05


def leak_of(cells: list[tuple[Row, list[Subgroup]]]) -> tuple[Leak, WorstOff | None]:
    cells = sorted(cells, key=lambda cell: cell[0]["leakage_auc"])
    aucs, looked_at = [row["leakage_auc"] for row, _ in cells], list(accumulate(len(each) for _, each in cells))
    columns = list(dict.fromkeys(each.by for _, subgroups in cells for each in subgroups))
    leak, candidates = Leak.UNMEASURED, []
    for row, subgroups in cells:
        count, whole = bisect_right(aucs, max(row["leakage_auc"], 1 - row["leakage_auc"])), max(row["leakage_auc"], 0.5)
        leak = max(leak, _of_one(row, count))
        for each in subgroups:
            stands_out, floor = (
                (each.floor(LEVEL / looked_at[count - 1]) or 0) > whole,
                each.floor(LEVEL / looked_at[-1]),
            )
            rank = stands_out, (floor or 0) - whole * stands_out, each.auc.mean
            candidates.append((rank, WorstOff(each, row, stands_out, looked_at[-1], columns)))
    worst = max(candidates, key=lambda each: each[0])[1] if candidates else None
    return max(leak, Leak.IN_A_SUBGROUP) if worst and worst.stands_out else leak, worst


def _of_one(row: Row, count: int) -> Leak:
    # Repeats that share rows count in pairs.
    degrees = max((row["repeats"] + 1) // 2 if row.get("shadow_overlap") else row["repeats"], 2) - 1
    widening = stdtrit(degrees, LEVEL / 2 / count) / stdtrit(degrees, LEVEL / 2)

    def end(metric: str, side: str) -> float:
        value = row.get(metric, float("nan"))
        return value + widening * (row.get(f"{metric}_{side}", float("nan")) - value)

    if any(end(metric, "low") > chance for metric, chance in CHANCE.items()):
        return Leak.SHOWN
    if has_effect(row, Effect.GIVES_AWAY):
        return Leak.IN_TEXTS
    if end("canary_auc", "low") > 0.5:
        return Leak.IN_CANARIES
    if end("leakage_auc", "high") < 0.5:
        return Leak.REVERSED
    return Leak.POSSIBLE if leaves_room(row) else Leak.UNTOLD if understating(row) else Leak.NOT_SHOWN


def leaves_room(row: Row, metric: str = "leakage_auc") -> bool:
    """Whether an AUC could be over the suggested limit, by row or by person."""
    return any(reach_of(row, name) > SUGGESTED_LIMIT for name in (metric, f"person_{metric}") if name in row)


def degree_of(cells: list[tuple[Row, list[Subgroup]]], meets_the_suggested_limit: bool) -> Degree:
    fair = [row for row, _ in cells if not is_inflated(row)]
    if any(
        row.get(f"{metric}_low", 0) >= _SEVERE_AUC for row in fair for metric in ("leakage_auc", "person_leakage_auc")
    ):
        return Degree.SEVERE
    is_slight = meets_the_suggested_limit and not any(_hides_more(*cell) for cell in cells)
    return Degree.SLIGHT if is_slight else Degree.UNGRADED


def _hides_more(row: Row, subgroups: list[Subgroup]) -> bool:
    """Whether some rows may be plain to see, although the average is low."""
    return (
        any(row.get(f"{whose}_tpr_at_1pct", 0) > _FEW_NAMED for whose in ("leakage", "person_leakage", "canary"))
        or row.get("canary_auc_high", 0) > SUGGESTED_LIMIT
        or any(FLAGS[flag].is_another_leak for flag in flags_of(row))
        or any(each.metrics.get("leakage_tpr_at_1pct_low", 0) > _FEW_NAMED for each in subgroups)
        or any(
            (each.floor(LEVEL) or 0) > row["leakage_auc"] and each.metrics.get("leakage_auc_high", 1) > SUGGESTED_LIMIT
            for each in subgroups
        )
    )


def contrasts_in(subgroups: list[Subgroup], columns: list[str]) -> list[Contrast]:
    """The two ends of a column differ clearly only if that holds for all its pairs at once (Bonferroni)."""
    found = []
    for column in columns:
        own = sorted((each for each in subgroups if each.by == column), key=lambda each: each.floor(LEVEL) or 0)
        if not own:
            continue
        level = LEVEL / max(math.comb(len(own), 2), 1)
        highest, lowest = own[-1], min(own, key=lambda each: (each.metrics.get("leakage_auc_high", 1), each.auc.mean))
        # From the intervals' reach, which allows for a few rows agreeing by chance.
        ends = [share_interval(each.auc, each.trials, level) or (0, 1) for each in (highest, lowest)]
        reach = math.hypot(highest.auc.mean - ends[0][0], ends[1][1] - lowest.auc.mean)
        if not (is_clear := highest.auc.mean - lowest.auc.mean > reach):
            lowest, highest = (end(own, key=lambda each: each.auc.mean) for end in (min, max))
        found.append(Contrast(highest, lowest, is_clear))
    return found


def size_of(rows: list[Row], leak: Leak) -> Size:
    # Few non-members inflate every attack but that on the loss.
    worst = max(rows, key=lambda row: row["membership_auc"] if is_inflated(row) else leak_size(row))
    worst = min(rows, key=lambda row: row["leakage_auc"]) if leak == Leak.REVERSED else worst
    highest, fair = max(rows, key=leak_size), [row for row in rows if row is worst or not is_inflated(row)]
    sound = [row for row in rows if not has_effect(row, Effect.WEAK_MODEL)]
    return Size(
        worst,
        inflated=highest if is_inflated(highest) and leak_size(highest) > leak_size(worst) else None,
        by_person=max(rows, key=lambda row: row.get("person_leakage_auc", 0)),
        most_named=max(fair, key=lambda row: row.get("leakage_tpr_at_1pct", -1)),
        least=min([*filter(strong_attacks_in, sound)] or sound, key=leak_size) if sound and len(rows) > 1 else None,
    )


def trend_of(rows: list[Row], axes: list[str]) -> Trend:
    inflated = [row["n"] for row in rows if is_inflated(row)] if len({row["n"] for row in rows}) > 1 else []
    rows, lines = [row for row in rows if not (inflated and is_inflated(row))], defaultdict(list)
    for row in sorted(rows, key=lambda row: row["n"]):
        lines[repr([row[axis] for axis in axes if axis != "n"])].append(row)

    def above(first: int, second: int) -> int:
        return sum(
            each[first].get("leakage_auc_low", 0) > each[second].get("leakage_auc_high", 1) for each in lines.values()
        )

    return Trend(rows, len(lines), above(0, -1), above(-1, 0), min(inflated, default=None))
