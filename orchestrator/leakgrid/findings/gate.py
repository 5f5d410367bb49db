"""The gate for CI: each cell's metrics against limits, judged by the worse end of their intervals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

from leakgrid.findings.values import Findings
from leakgrid.plans.baselines import cells_where
from leakgrid.results.cells import Row, flags_of, understating
from leakgrid.spec.document import nearest
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, UNTRIED, Effect, with_effect
from leakgrid_workers.audit.intervals import LEVEL
from leakgrid_workers.audit.metrics import CANARY_METRICS, DEFAULT_METRIC, LEAKAGE_KINDS, all_metrics
from leakgrid_workers.audit.secrets import Known, standings
from leakgrid_workers.audit.subgroups import Subgroup
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.settings.existing import GIVEN

Cause = Enum(
    "Cause",
    "FAILED PENDING NOT_MEASURED FLAGGED NO_INTERVAL MIRRORED NO_MATCH FEWER_ATTACKS FEWER_REFERENCES "
    "OVERSTATED TOO_WEAK IN_A_SUBGROUP NO_RESULT NO_CONTEXT",
)
_FACTS_OF_ONE_MODEL = ("fil_mean", "fil_max")


@dataclass(frozen=True)
class Why:
    cause: Cause
    details: dict[str, Any] = field(default_factory=dict)
    is_of_the_other: bool = False


@dataclass(frozen=True)
class Check:
    cell: Row
    metric: str
    rule: Literal["most", "least", "rise"]
    limit: float
    value: float | None = None
    worse_end: float | None = None
    why: Why | None = None

    @property
    def passed(self) -> bool:
        if self.worse_end is None:
            return False
        return self.worse_end >= self.limit if self.rule == "least" else self.worse_end <= self.limit


def checks(
    findings: Findings | None,
    most: Mapping[str, float] = {},
    least: Mapping[str, float] = {},
    against: Findings | None = None,
    margin: float = 0.0,
    where: Mapping[str, Any] = {},
) -> list[Check]:
    """Return a check for each cell and rule. No cell may leak over `margin` more than its match in `against`.

    A limit on an attack also holds for people, and for subgroups. An attempt without `findings` fails every rule.
    """
    for metric, limit in (*most.items(), *least.items()):
        if metric not in all_metrics():
            hint = nearest(metric, all_metrics())
            raise InputError(f"There is no metric {metric!r}.{hint} docs/reading-results.md lists them.")
        if all_metrics()[metric].is_share and not 0 <= limit <= 1:
            raise InputError(f"{metric} runs from 0 to 1, so its limit can't be {limit:g}. For a percentage, add %.")
    # Whoever sets a limit on the loss attack alone has accepted it as the measure.
    compared = "membership_auc" if "membership_auc" in most and DEFAULT_METRIC not in most else DEFAULT_METRIC
    rules = [Check({}, metric, "most", limit) for metric, limit in most.items()]
    rules += [Check({}, metric, "least", limit) for metric, limit in least.items()]
    rules += [Check({}, compared, "rise", margin)] if against else []
    if not (findings and findings.cells):
        return [replace(rule, why=Why(Cause.NO_RESULT)) for rule in rules]
    found, axes = [], [{axis: row[axis] for axis in findings.axes} for row in findings.cells]
    for position in cells_where(axes, where):
        for check in (replace(rule, cell=findings.cells[position]) for rule in rules):
            if against and check.rule == "rise":
                found.append(_no_leakier(check, axes[position], against))
            else:
                found += [_within(check, check.metric), *_for_the_worst_off(check, findings.subgroups[position])]
    return found


def _for_the_worst_off(check: Check, subgroups: list[Subgroup]) -> Iterator[Check]:
    """Hold people to a limit on DP ε or on an attack's AUC or rate, and fail it if a subgroup is surely over it."""
    has_people = "person_leakage_auc" in check.cell
    if has_people and (check.rule, check.metric) == ("most", "dp_epsilon") and check.metric in check.cell:
        yield _within(replace(check, metric="person_dp_epsilon"), check.metric)
    kind = next((kind for kind in LEAKAGE_KINDS if check.metric.endswith(f"_{kind}")), None)
    if check.rule != "most" or not kind or check.metric in CANARY_METRICS:
        return
    metric = f"leakage_{kind}"
    if has_people and not check.metric.startswith("person_"):
        yield _within(replace(check, metric=f"person_{metric}"), check.metric)
    floors = [(each.floor(LEVEL / len(subgroups), kind) or 0, each) for each in subgroups]
    if floors and (worst := max(floors, key=lambda each: each[0]))[0] > check.limit:
        why = Why(Cause.IN_A_SUBGROUP, {"by": worst[1].by, "group": worst[1].group, "floor": worst[0]})
        yield replace(check, metric=metric, value=worst[1].metrics[metric], why=why)


def unlimited(found: list[Check]) -> dict[str, float]:
    """Return the highest value of each measured leak that the limits leave unseen."""
    limited, highest = {check.metric for check in found if check.rule == "most"}, dict[str, float]()
    for row in (check.cell for check in found):
        attacks = [f"mia_{name}_auc" for name in ATTACKS] if DEFAULT_METRIC in limited else []
        above = [name for name in attacks if row.get(f"{name}_low", 0) > row.get(f"{DEFAULT_METRIC}_high", 1)]
        for metric in ("person_leakage_auc", "canary_auc", *above):
            if metric in row and metric not in limited:
                highest[metric] = max(row[metric], highest.get(metric, 0))
    return highest


def _within(check: Check, asked: str) -> Check:
    """`asked` is the metric that the user named, which says what strength of attack they accept."""
    check = replace(check, value=check.cell.get(check.metric))
    row, metric = check.cell, check.metric
    if why := _unjudged(row, metric) or (_too_low(row, asked) if check.rule == "most" else None):
        return replace(check, why=why)
    low, high = (row[metric + end if metric + end in row else metric] for end in ("_low", "_high"))
    if check.rule == "most" and all_metrics()[metric].chance == 0.5 and 1 - low > high:
        return replace(check, worse_end=1 - low, why=Why(Cause.MIRRORED) if 1 - low > check.limit else None)
    return replace(check, worse_end=high if check.rule == "most" else low)


def _unjudged(row: Row, metric: str) -> Why | None:
    if row["status"] != "finished":
        return Why(Cause.FAILED if row["status"] == "failed" else Cause.PENDING)
    if metric not in row:
        return Why(Cause.NOT_MEASURED)
    if metric == "secret_exposure_max" and Known.OUT_OF_CONTEXT in standings(row):
        return Why(Cause.NO_CONTEXT)
    kind = all_metrics()[metric]
    fatal = [Effect.HIDES] * (kind.higher_is == "leakier") + [Effect.VOIDS_PROMISE] * metric.endswith("dp_epsilon")
    fatal += [Effect.UNDERSTATES_FIL] * metric.startswith("fil_")
    if flags := with_effect(flags_of(row), *fatal):
        return Why(Cause.FLAGGED, {"flag": flags[0]})
    needs_none = kind.is_bound or (metric in _FACTS_OF_ONE_MODEL and row["method"] == GIVEN)
    return None if needs_none or f"{metric}_low" in row else Why(Cause.NO_INTERVAL)


def _too_low(row: Row, metric: str) -> Why | None:
    """Say why an attack's metric could be under a limit while the model's leakage is over it, if it could."""
    is_of_the_sides = all_metrics()[metric].is_of_membership or metric == "regurgitation_gap"
    flags = understating(row, metric) if is_of_the_sides else []
    flags += with_effect(flags_of(row), Effect.GIVES_AWAY) if "leakage_" in metric else []
    if others := [flag for flag in flags if flag != UNTRIED]:
        return Why(Cause.FLAGGED, {"flag": others[0]})
    # A limit on one attack by its name is judged by that attack.
    return Why(Cause.TOO_WEAK) if flags and not metric.startswith("mia_") else None


def _no_leakier(check: Check, axes: Row, against: Findings) -> Check:
    row, metric, others = check.cell, check.metric, against.cells
    if not others:
        return replace(check, why=Why(Cause.NO_RESULT, is_of_the_other=True))
    matching = (
        others if len(others) == 1 else [each for each in others if {axis: each[axis] for axis in against.axes} == axes]
    )
    if len(matching) != 1:
        return replace(check, why=Why(Cause.NO_MATCH))
    (other,) = matching
    theirs = _unjudged(other, metric)
    if (
        why := _unjudged(row, metric)
        or (theirs and replace(theirs, is_of_the_other=True))
        or _too_low(row, metric)
        or _easier_test(row, other, metric)
    ):
        return replace(check, why=why)
    if all(row[name] == other[name] for name in (f"{metric}_low", f"{metric}_high", "train_loss")):
        return replace(check, value=0.0, worse_end=0.0)
    rise = max(row[metric], 1 - row[metric]) - other[metric]
    own = row[f"{metric}_high"] - row[metric] if row[metric] >= 0.5 else row[metric] - row[f"{metric}_low"]
    # The two are taken as independent. If they share rows, that errs on the wide side.
    return replace(check, value=rise, worse_end=rise + math.hypot(own, other[metric] - other[f"{metric}_low"]))


def _easier_test(row: Row, other: Row, metric: str) -> Why | None:
    """Say why `row` could read lower than `other` without leaking less, if it could."""
    uses_references = all_metrics()[metric].uses_references
    for name, attack in ATTACKS.items():
        if uses_references and attack.references and f"mia_{name}_auc" in other.keys() - row.keys():
            return Why(Cause.FEWER_ATTACKS, {"attack": name})
    if uses_references and (own := row.get("references", 0)) < (theirs := other.get("references", 0)):
        return Why(Cause.FEWER_REFERENCES, {"own": own, "theirs": theirs})
    for flag in with_effect(flags_of(other), Effect.OVERSTATES, Effect.DISTORTS):
        # What inflates the references' attacks does so more at a larger n.
        if (uses_references or not FLAGS[flag].only_with_references) and (
            flag not in flags_of(row) or row["n"] < other["n"]
        ):
            return Why(Cause.OVERSTATED, {"flag": flag})
    return None
