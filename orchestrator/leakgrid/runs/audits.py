"""`leakgrid.audit`, and the audit of saved predictions. Once the model is scored, it is a sweep of one cell."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from leakgrid.cluster.addresses import driver_settings
from leakgrid.cluster.precision import THIS_MACHINE
from leakgrid.findings.judge import judge
from leakgrid.plans.existing import References, plan_audit
from leakgrid.processes.children import Notice
from leakgrid.reports.sweep import Sweep
from leakgrid.runs.coordinator import run_plan
from leakgrid.runs.progress import Display
from leakgrid.runs.reuse import as_they_train_now
from leakgrid.spec.model import Name
from leakgrid.spec.sections import explain
from leakgrid.store.attempts import Attempt
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home, PathLike
from leakgrid.words.answer import brief
from leakgrid.words.leak import quality
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.existing.in_memory import By, Handed, Pair, describe, score_model
from leakgrid_workers.existing.references import (
    MAX_REFERENCE_ROWS,
    MAX_REFERENCES,
    USUAL_REFERENCES,
    cargo_of,
    recipe_of,
)
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs import is_module

_FIT_ADVICE = "If training needs more than a clone's fit(X, y), as early stopping does, pass your own as fit=...."


class _Untrainable(InputError):
    """References can't be made of this model or of these rows."""


class _TrainingFailed(LeakgridError):
    pass


def audit(
    model: Any,
    train: Pair,
    test: Pair,
    *,
    references: int | Literal["auto"] = "auto",
    fit: Any = None,
    by: By = None,
    group: str | Pair | None = None,
    name: str | None = None,
    home: PathLike | None = None,
    progress: bool = True,
) -> Sweep:
    """Measure how much a trained model leaks about the rows that it was trained on. The model is not changed.

    `model` is a fitted scikit-learn estimator or pipeline, a torch module, or a function from rows to probabilities.
    `train` is the pair (X, y) that it was trained on, and `test` is a pair of like rows that it has never seen.

    The strong attacks need references, which are more models that are trained in the same way on other splits. They
    are clones of an estimator, or else what `fit(X, y)` returns. By default 16 are trained wherever that can be done.
    With none, the leakage is only the least that it can be. They are stored, so a second call resumes.

    `by` names columns of X whose subgroups get their own leakage, or maps names to pairs (for_train, for_test).
    `group` is the column, or such a pair, that says whose each row is, if a person can have several.
    """
    name, place = checked_name(name) if name else default_name(describe(model).split()[-1]), Home.locate(home)
    display, is_auto = Display(quiet=not progress), isinstance(references, str) and references == "auto"
    with Attempt(place, name, describe(model)) as attempt:
        if not is_auto:
            _check_count(references, fit)
        scored, handed, notes = score_model(model, train, test, by, group)
        count = min(USUAL_REFERENCES, MAX_REFERENCE_ROWS // len(scored.y)) if is_auto else int(references)
        try:
            wanted = _references(attempt, count, model, fit, scored, handed) if count else References()
            sweep = run_audit(attempt, scored, wanted, display, notes)
        except (_Untrainable, _TrainingFailed) as error:
            if not (is_auto and fit is None):
                raise
            display.show(Notice(f"Going on without references. {error}", warning=isinstance(error, _TrainingFailed)))
            sweep = run_audit(attempt, scored, References(), display, notes)
    for notice in (*in_words(sweep), Notice(f"Report: {sweep.folder / 'report.html'}")):
        display.show(notice)
    return sweep


def _check_count(references: Any, fit: Any) -> None:
    is_whole = isinstance(references, Integral) and not isinstance(references, bool)
    if not (is_whole and (references == 0 or 2 <= int(references) <= MAX_REFERENCES)):
        raise InputError(
            f'references must be "auto", 0, or a whole number from 2 to {MAX_REFERENCES:,}, not {references!r}.'
        )
    if fit is not None and not references:
        raise InputError("fit trains the references, so references can't be 0.")


def _references(attempt: Attempt, count: int, model: Any, fit: Any, scored: Scored, handed: Handed) -> References:
    try:
        recipe, identity = recipe_of(model, fit, scored)
        wanted = References(count, identity, *cargo_of(recipe, handed, scored.people), is_module(model))
        plan, _ = plan_audit(attempt.name, scored, wanted)
    except InputError as error:
        raise _Untrainable(str(error)) from None
    return as_they_train_now(wanted, plan, attempt.home)


def in_words(audit: Sweep) -> list[Notice]:
    said = brief(results := audit._stored(), found := judge(results))
    answer = [*map(Notice, said.answer), Notice(quality(found.cells[0]))]
    return [
        *(Notice(text, True) for text in said.alarms),
        *answer,
        *(Notice(f"Caution: {text}", True) for text in said.cautions),
    ]


def run_audit(
    attempt: Attempt, scored: Scored, references: References, display: Display, notes: Sequence[str] = ()
) -> Sweep:
    name, home = attempt.name, attempt.home
    plan, blobs = plan_audit(name, scored, references)
    plan = replace(plan, remarks=(*notes, *plan.remarks))
    if references.count:
        display.show(
            Notice(f"{name}: training {references.count:,} reference models, or reusing those that are stored.")
        )
    attempt.enter()
    with open_ledger(home, create=True) as ledger:
        while blobs:  # each is freed once it is stored
            ledger.save(dict([blobs.popitem()]), {})
    finished = run_plan(plan, home, display, driver_settings(home) if references.count else THIS_MACHINE)
    if cause := next(iter(finished.failures.values()), None):
        raise _TrainingFailed(
            f"A reference failed, and those that were trained are kept. The cause: {cause}\n{_FIT_ADVICE}"
        )
    if references.count:
        reused = references.count - finished.models_trained
        display.show(Notice(f"{name}: trained {finished.models_trained:,} reference models and reused {reused:,}."))
    attempt.led_to(finished.sweep.id)
    return finished.sweep


def checked_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as invalid:
        raise InputError(f"name {explain(invalid.errors()[0], [])}") from None


def default_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:60] or "audit"
