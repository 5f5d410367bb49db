"""The gate's checks, as a table and in words."""

from datetime import datetime

import pandas as pd

from leakgrid.findings.gate import Cause, Check, unlimited
from leakgrid.results.cells import doubts_on, has_effect
from leakgrid.results.stored import Attempted
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.flags import FLAGS, Effect
from leakgrid_workers.audit.metrics import all_metrics

_WHY = {
    Cause.FAILED: "The cell has failed.",
    Cause.PENDING: "The cell has not run yet.",
    Cause.NOT_MEASURED: "{metric} was not measured.",
    Cause.FLAGGED: "It is flagged {flag}. {explanation}",
    Cause.NO_INTERVAL: "{metric} has no interval, since there are too few repeats or rows.",
    Cause.MIRRORED: "An attacker can swap the answers, so under 0.5 counts as its mirror image.",
    Cause.NO_MATCH: "The other sweep has no cell with the same settings.",
    Cause.FEWER_ATTACKS: "The other sweep faced stronger attacks: this one lacks mia_{attack}_auc.",
    Cause.FEWER_REFERENCES: "The other sweep faced stronger attacks, with {theirs:,} references against {own:,}.",
    Cause.TOO_WEAK: "There were no reference models, and the weak attacks can prove a leak but never its absence. Add "
    "references, or accept the loss attack by name, with a limit on membership_auc.",
    Cause.IN_A_SUBGROUP: "It is surely over that for the rows with {by} = {group}, where it is at least {floor:.3g}.",
    Cause.NO_RESULT: "This attempt has no result. It was refused or stopped, or is still running, or its search "
    "found nothing.",
    Cause.NO_CONTEXT: "A secret is in none of the texts, so it could read too low. Give it with what comes before it.",
    Cause.OVERSTATED: "The other sweep's leakage may be overstated, since it is flagged {flag}.",
}


def check_table(checks: list[Check], axes: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "cell": ", ".join(setting_label(check.cell, axes)) if check.cell else "",
            "metric": "rise in " * (check.rule == "rise") + check.metric,
            "rule": f"at {'least' if check.rule == 'least' else 'most'} {check.limit:g}",
            **{name: getattr(check, name) for name in ("value", "worse_end", "passed")},
            "why": _why(check),
            "flags": check.cell.get("flags"),
        }
        for check in checks
    )


def outcome_of(checks: list[Check], name: str = "limit") -> str:
    """Say whether a limit on the leakage AUC is met, and if it isn't, why not."""
    limit, failed = checks[0].limit, next((check for check in checks if not check.passed), None)
    if not failed:
        worst = max(check.worse_end or 0 for check in checks)
        return f"It meets the {name} of {limit:g}: with 95% confidence the leakage AUC is at most {worst:.3f}."
    if failed.metric == "leakage_auc" and failed.cell.get("leakage_auc_low", 0) > limit:
        if has_effect(failed.cell, Effect.DISTORTS, Effect.OVERSTATES):
            return f"It doesn't meet the {name} of {limit:g}, though what the cautions name may be why."
        return f"It is clearly over the {name} of {limit:g}."
    why = _why(failed) or f"The {all_metrics()[failed.metric].label} could be as high as {failed.worse_end:.3f}."
    return f"It doesn't meet the {name} of {limit:g}. {why}"


def what_was_judged(attempt: Attempted) -> str:
    when = datetime.fromtimestamp(attempt.started).astimezone().isoformat(" ", "seconds")
    if not attempt.results:
        return f"Judged an attempt of {when}, on {attempt.source}."
    sweep, data = attempt.results.sweep, next((cell.audit.data for cell in attempt.results.cells if cell.audit), "")
    return f"Judged {sweep.name} {sweep.id[:8]} of {when}, from {attempt.source}{data and f' ({data})'}."


def _why(check: Check) -> str | None:
    if not (why := check.why):
        return None
    explanation = FLAGS[why.details["flag"]].explanation if "flag" in why.details else ""
    text = _WHY[why.cause].format(metric=check.metric, explanation=explanation, **why.details)
    return "In the other sweep: " * why.is_of_the_other + text


def cautions(checks: list[Check]) -> list[str]:
    """A gate that passes should still say what casts doubt on its numbers, and what its limits leave unseen."""
    flags = [
        FLAGS[flag] for flag in dict.fromkeys(flag for check in checks if check.cell for flag in doubts_on(check.cell))
    ]
    return [flag.text for flag in flags if flag.effect != Effect.ABOUT_FIL] + [
        f"The {all_metrics()[metric].label} is up to {value:.3f}, and has no limit. Add --max {metric}=LIMIT."
        for metric, value in unlimited(checks).items()
    ]
