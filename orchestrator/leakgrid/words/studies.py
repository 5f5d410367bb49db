"""The answers of `improve` and `forecast`."""

import shlex
from dataclasses import replace

from leakgrid.findings.forecast import REACH, Curve
from leakgrid.findings.judge import judge
from leakgrid.findings.remedy import Remedy, remedy_of
from leakgrid.findings.values import SUGGESTED_LIMIT, Findings
from leakgrid.results.cells import Row
from leakgrid.results.stored import Results
from leakgrid.store.records import PARAMS, UNCHANGED, Study
from leakgrid.words import leak
from leakgrid.words.gate import outcome_of
from leakgrid_dashboards.contents import Brief
from leakgrid_dashboards.labels import ranged
from leakgrid_workers.base.text import printable

_RESUME = "Mend any error, and make the same call again. It reuses the models that are stored."
_IF_NONE = [
    "Give `improve` a `space` of stronger settings, or try a simpler kind of model.",
    "See whether more training rows would meet the limit: `leakgrid.forecast(model, train, test)`.",
]


def study_brief(results: Results, found: Findings, study: Study) -> Brief:
    model = results.sweep.spec["model"]["description"]
    if study.purpose == "forecast":
        subject = f"leakgrid trained {model} on {len(found.cells)} sizes of your rows, to see how its leakage changes."
        return Brief(subject, *_forecast(found, study), _cautions(found), has_leak=found.has_leak)
    if found.kind != "search":
        subject = f"leakgrid trained {model} with {settings(found.cells[0])} on fresh halves of your training rows."
        steps = ["This only confirms the search's choice. The search's own report has the outcome."]
        return Brief(subject, [f"{leak.lead(found)} {leak.how_much(found)}".strip()], steps, _cautions(found))
    wanted = f"the most accurate one with a leakage AUC under {study.limit:g}, where 0.5 is guessing"
    subject = f"leakgrid tried {len(found.trials):,} settings of {model}, for {wanted}."
    cautions = leak.cautions(judge(results.audit)) if results.audit else []
    return Brief(subject, *_remedy(results, found, study), cautions)


def _cautions(found: Findings) -> list[str]:
    """A study sets its own repeats, and its intervals don't come from them."""
    return leak.cautions(replace(found, doubts=[each for each in found.doubts if each.flag != "few_repeats"]))


def settings(row: Row) -> str:
    changed = {axis.removeprefix(PARAMS): value for axis, value in row.items() if axis.startswith(PARAMS)}
    named = [f"{name.rpartition('__')[2]}={value}" for name, value in changed.items() if value != UNCHANGED]
    return printable(", ".join(named) or "its own settings")


def _quality(row: Row) -> str:
    if "test_mse" in row:
        return f"a mean squared error of {row['test_mse']:.4g}"
    if "test_accuracy" not in row:
        return "an error that one row could dominate"
    return f"an accuracy of {row['test_accuracy']:.1%}"


def _in_trials(row: Row) -> str:
    return f"{settings(row)}, with a leakage AUC of {row['leakage']:.3f} and {_quality(row)}"


def _remedy(results: Results, found: Findings, study: Study) -> tuple[list[str], list[str]]:
    outcome, checks = remedy_of(results, found)
    measured = [row for row in found.trials if row["status"] == "finished"]
    own = next((row for row in measured if settings(row) == settings({})), None)
    before = [f"In the trials, the model had {_in_trials(own)}."] if own else []
    if outcome == Remedy.UNFINISHED or not measured:
        return ["The search is not over, so no settings are confirmed yet."], [_RESUME]
    if outcome == Remedy.NONE_NEAR:
        useful = [row for row in measured if row["is_useful"]]
        text = f"No settings that were tried keep the leakage AUC under {study.limit:g} and leave a useful model."
        nearest = f" The nearest are {_in_trials(min(useful, key=lambda row: row['leakage']))}." if useful else ""
        return [text + nearest, *before], _IF_NONE
    chosen = next(row for row in found.trials if row["chosen"])
    if outcome == Remedy.UNCONFIRMED:
        text = f"No settings were confirmed to stay under {study.limit:g}. The nearest are {_in_trials(chosen)}."
        return [text, f"They were measured again on fresh splits. {outcome_of(checks)}"], _IF_NONE
    audit = checks[0].cell
    figures = f"Trained on your training rows, it has a leakage AUC of {ranged(audit, 'leakage_auc', '.3f')}"
    figures += f", and {_quality(audit)} on your test rows, which played no part in the choice. {outcome_of(checks)}"
    if outcome == Remedy.FAILS_THE_AUDIT:
        text = f"No remedy is confirmed. The nearest is the model with {settings(chosen)}, which fails the last audit."
        return [text, figures], ["Mend what the cautions name, or audit with more test rows.", *_IF_NONE]
    if own:
        before = [
            f"The trials trained on half as many rows. There these settings had {_quality(chosen)}, and the original "
            f"ones had {_quality(own)} with a leakage AUC of {own['leakage']:.3f}."
        ]
    gate = f"leakgrid check {shlex.quote(study.audit or '')} --max leakage_auc={study.limit:g}"
    steps = ["Use the result's `.model`, or train with its `.params`.", f"Hold each new model to the limit: `{gate}`."]
    steps.append("For a sign-off, forward the report of the result's `.audit`.")
    return [f"With {settings(chosen)}, the model stays under the limit. {figures}", *before], steps


def _forecast(found: Findings, study: Study) -> tuple[list[str], list[str]]:
    if not (curve := Curve.through(found.cells)):
        return ["Some sizes have no measurement, so there is no forecast."], [_RESUME]
    limit, most = study.limit or SUGGESTED_LIMIT, REACH * study.rows
    needed = curve.rows_for(limit, study.rows)
    improve = (
        f"Look for training settings that leak less: `leakgrid.improve(model, train, test, max_leakage={limit:g})`."
    )
    shown = f"for an audit with as many test rows to show a leakage AUC under {limit:g}"
    if needed is None:
        first = f"Even {REACH} times the training rows are not expected to be enough {shown}."
        steps = [improve]
    elif needed <= study.rows:
        first = f"The {study.rows:,} training rows at hand are expected to be enough already {shown}."
        steps = ["Audit the model itself before you rely on that: `leakgrid.audit(model, train, test)`."]
    else:
        first = f"About {needed:,} training rows are expected to be enough {shown}."
        steps = ["Audit the model again once it has more rows, since a forecast passes no gate.", improve]
    now, *later = (curve.at(n) for n in (study.rows, 4 * study.rows, most))
    figures = f"It is about {now.leakage_auc:.3f} at the {study.rows:,} rows at hand, where 0.5 is guessing."
    figures += "".join(
        f" At {each.n:,} rows it is projected to be {each.leakage_auc:.3f}, "
        f"and could be from {each.low:.3f} to {each.high:.3f}."
        for each in later
    )
    return [first, figures], steps
