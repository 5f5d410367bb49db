"""The answer of a sweep, a search or an audit in a few sentences, and what to do next.

It leads the report, ends a run in the terminal, and is the description of the parent run in MLflow.
"""

import shlex

import pandas as pd

from leakgrid.findings.gate import checks
from leakgrid.findings.judge import confirmation
from leakgrid.findings.remedies import WHITE_BOX
from leakgrid.findings.values import SUGGESTED_LIMIT, Findings, Leak, Step, Topic
from leakgrid.plans.winner import winner_name
from leakgrid.results.curves import residual_table
from leakgrid.results.stored import Results
from leakgrid.spec.model import Search
from leakgrid.store.records import CellRecord
from leakgrid.words import defences, leak, release, texts
from leakgrid.words import verdicts as verdict_words
from leakgrid.words.gate import outcome_of
from leakgrid.words.studies import study_brief
from leakgrid.words.threats import against_the_limit
from leakgrid_dashboards.contents import Brief
from leakgrid_dashboards.labels import cell_label, ranged
from leakgrid_workers.audit.metrics import all_metrics

_COLUMNS_TOLD = 3
"""On the first screen. The section on subgroups has them all."""
_STEPS = {
    Step.RESUME: "Mend any error, and run it again. That retries only what has failed or is missing.",
    Step.STRONGER_ATTACKS: "Try stronger attacks, which may find more: {stronger}.",
    Step.MEND_DOUBTS: "Mend what the cautions name, and measure again. Until then no limit on leakage can pass.",
    Step.MORE_REPEATS: "Raise `repeats` and run the spec again. That narrows the intervals, and reuses the models.",
    Step.MORE_ROWS: "Audit it again with more training and test rows, which narrows the interval.",
    Step.CHECK_SOURCE: "Check that the training and test rows come from one source, by a random split, and try again.",
    Step.ACCEPT: "The leak is small. Release the model if this much is acceptable for the people in your data.",
    Step.RETRAIN: "If being in the training data is itself sensitive, don't release this model or its exact outputs.",
    Step.IMPROVE: "Find the most accurate settings that leak less: "
    "`leakgrid.improve(model, train, test, max_leakage={limit})`.",
    Step.FORECAST: "See how much data it would take to meet the limit: "
    "`leakgrid.forecast(model, train, test).rows_for({limit})`.",
    Step.TUNE_LESS: "To leak less, take secrets and duplicates out of the texts, and train for fewer epochs or at a "
    "lower rate. Only DP-SGD comes with a guarantee.",
    Step.CHECK_LIMIT: "The fresh repeats don't confirm the limit. Raise `search.fresh_repeats`, or search "
    "with a lower one.",
    Step.REDUCE: "{least}If that is too much for your data, don't release: train on more rows, or compare defences "
    "such as `dp_sgd`.",
    Step.HOLD: "{hold}: `leakgrid check {name} {limits}`.",
    Step.SETTLE: "To settle what is inconclusive, {more} and run the spec again.",
    Step.OWN_DATA: "These rows are generated, so nobody is at risk. To study your own, start with `leakgrid init`.",
    Step.RELEASE_WITH_NOISE: "Release weights only with enough noise to make the leak acceptable, and not at all if "
    "that costs too much. `Sweep.model` gives a cell's weights with fresh, secret noise.",
    Step.RELEASE_NOTHING: "Release none of these models, and rely on no promise, until you have found why it broke.",
    Step.TAKE_GUARANTEE: "Only `dp_sgd` comes with a guarantee. If you need one, take the lowest DP ε whose accuracy "
    "you can accept. `Sweep.model` hands out that cell's model, trained with secret noise.",
    Step.TAKE_LEAST: "Take the least leaky setting that is accurate enough for you. For a guarantee, add `dp_sgd`.",
    Step.WIDEN_SEARCH: "Ask for less, widen the grid or raise `search.trials`, and search again.",
    Step.AWAIT_WINNER: "Quote the sweep {winner}, which measures it again once the search is over.",
    Step.CHECK_FLOORS: "The fresh repeats don't confirm that it is accurate enough. Raise `search.fresh_repeats`, or "
    "ask for more accuracy than you need.",
    Step.ADD_PRIVACY: "Train with these settings if this much leakage is acceptable. If not, {privacy}.",
    Step.QUOTE_WINNER: "Quote these fresh numbers, since the search's own are partly lucky. For more, run "
    "`leakgrid report {winner}`.",
}


def headline(found: Findings) -> str:
    """Say whether it leaks, and how much."""
    if found.topic == Topic.RELEASE and found.release:
        # Where values are recovered, it would mislead to open with doubt about a leak of membership.
        is_told = found.leak > Leak.POSSIBLE or WHITE_BOX not in found.release.least_noise
        return f"{leak.lead(found) * is_told} {release.noise(found.release)}".strip()
    if found.kind == "search" and not found.size:
        if not any(row["status"] == "finished" for row in found.trials):
            return "No way of training has finished, so nothing was measured."
        if not (best := found.trials[0])["chosen"]:
            if "is_useful" not in best:
                return "No way of training that was tried is accurate enough."
            nearest = f" The nearest is {cell_label(best, found.axes)}, at {best['leakage']:.3f}." * best["is_useful"]
            return f"No way of training that was tried is both under the limit and accurate enough.{nearest}"
        value = f"{all_metrics()[best['metric']].label} was {best['leakage']:.3f}"
        return f"The chosen model has not been measured again yet. Its {value}, but the best of many is partly lucky."
    return f"{leak.lead(found)} {leak.how_much(found)}".strip()


def brief(results: Results, found: Findings, verdicts: pd.DataFrame | None = None) -> Brief:
    if study := results.sweep.study:
        return study_brief(results, found, study)
    cautions, stands_out = leak.cautions(found), bool(found.worst_off and found.worst_off.stands_out)
    asked = "" if verdicts is None else verdict_words.summary(verdicts)
    more, whose = [], leak.worst_off(found) if stands_out else defences.on_canaries(found)
    if found.kind == "search":
        more = [_chosen(found, Search(**results.sweep.spec["search"]))]
        more[0] += f" {outcome_of(made)}" if (made := confirmation(results, found)) else ""
    elif found.kind == "audit":
        naming = leak.naming(found) if found.size else results.cells[0].error or ""
        more = [f"{_against_a_limit(found, results.own_limit)} {naming}".strip()]
        more += [texts.regurgitation(found.cells[0]), texts.secrets(found.cells[0])] if found.is_of_texts else []
    elif found.topic == Topic.DEFENCES:
        asked = f"{defences.least(found.defences[0])} {defences.promise(found.defences[0].best)}".strip()
    elif found.topic == Topic.RELEASE and found.release:
        asked, more = "", [release.irfil(found.release) or release.bound(found.release)]
        if deciles := release.deciles(found.release):
            whose = f"{deciles} {whose}" if stands_out else deciles
        cautions = [release.CAUTION, *cautions]
    elif found.size and "theory_loss_gap" in found.size.worst:
        whose = f"Compared with Hayes's theory: {residual_table(results.cells)[1]}"
    whose = " ".join([whose, *leak.by_column(found)[:_COLUMNS_TOLD]]).strip()
    answer = [*filter(None, [asked, headline(found), *more, whose, defences.for_people(found)])]
    steps, subject = _steps(results, found), _subject(results, found)
    subject += " The number of training rows is n." * any(" n = " in each for each in answer)
    return Brief(subject, answer, steps, cautions, leak.alarms(found), found.has_leak, leak.naming(found))


def _against_a_limit(found: Findings, own_limit: float | None) -> str:
    if own_limit or not found.has_leak:
        return against_the_limit(found, own_limit)
    return outcome_of(checks(found, {"leakage_auc": SUGGESTED_LIMIT}), "suggested limit")


def _chosen(found: Findings, search: Search) -> str:
    if not (best := next((row for row in found.trials if row["chosen"]), None)):
        return ""
    count = sum(row["meets_floors"] for row in found.trials)
    among = f"of {_count(count, 'way')} that seemed accurate enough"
    if search.max_leakage_auc:
        among = "the most accurate that seemed surely under the limit" if best["is_under_limit"] else "the least leaky"
    text = f"The search chose {cell_label(best, found.axes)}, {among}."
    fresh = [
        f"its {all_metrics()[metric].label} is {ranged(found.judged[0], metric, '.1%')}"
        for metric in (search.floors or ["test_accuracy"])
        if found.size
    ]
    return f"{text} On the fresh repeats, {', and '.join(fresh)}." if fresh else text


def _steps(results: Results, found: Findings) -> list[str]:
    worst, least = (found.size.worst, found.size.least) if found.size else ({}, None)
    limit = results.own_limit or SUGGESTED_LIMIT
    values = {
        "name": shlex.quote(results.sweep.name),
        "winner": shlex.quote(winner_name(results.sweep.name, results.sweep.id)),
        "limit": limit,
        "hold": "Hold each new model to your limit"
        if results.own_limit
        else f"Choose a limit, such as {limit}, and hold each new model to it",
        "limits": " ".join(f"--max {each}={limit}" for each in ("leakage_auc", "person_leakage_auc") if each in worst),
        "more": "raise `verdict.max_repeats`" if results.cells[0].looks else "set `repeats: auto`",
        "privacy": "try a lower `train.dp_epsilon`" if "dp_epsilon" in worst else "add `dp_sgd` to the methods",
        "stronger": "set `audit.references` to 8 or more, and leave `audit.attacks` out",
        "least": "",
    }
    if found.kind == "audit":
        values["stronger"] = (
            "give `leakgrid.audit` a `fit` that trains your model, or train references on what `leakgrid splits` writes"
        )
    if found.is_of_texts:
        values["stronger"] = "give the audit `base`, the model that fine-tuning started from"
    if least:
        label = cell_label(least, found.axes).replace("`", "")
        values["least"] = (
            f"The least leakage of a model that fits its rows is {least['leakage_auc']:.3f}, for {label}. "
        )
    return [_STEPS[step].format(**values) for step in found.steps]


def _subject(results: Results, found: Findings) -> str:
    spec, purpose = results.sweep.spec, f"to see what it gives away about its training {leak.rows_of(found)}"
    if found.kind == "audit":
        return f"leakgrid attacked {spec['model']['description']}, {purpose}."
    cells, keys = results.cells, ("estimator", "architecture", "factory", "fit", "kind")
    models = f"{_names(cells, 'model', *keys)} models on {_names(cells, 'data', 'path', 'kind')}"
    if found.kind == "sweep":
        return f"leakgrid trained {models} in {_count(len(found.judged), 'way')}, and attacked each {purpose}."
    if limit := spec["search"].get("max_leakage_auc"):
        wanted = f"the most accurate with a leakage AUC of at most {limit:g}"
        return f"leakgrid tried {_count(len(cells), 'way')} of training {models}, for {wanted}."
    floors = " and ".join(
        f"{all_metrics()[name].label} of at least {floor:.0%}"
        for name, floor in Search(**spec["search"]).floors.items()
    )
    wanted = f"the least leaky with a {floors}"
    return f"leakgrid tried {_count(len(cells), 'way')} of training {models}, for {wanted}."


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _names(cells: list[CellRecord], section: str, *keys: str) -> str:
    found = (
        next(cell.settings[name] for key in keys if (name := f"{section}.{key}") in cell.settings) for cell in cells
    )
    return " and ".join(list(dict.fromkeys(each.rpartition("/")[2] for each in found))[:3])
