"""`leakgrid.audit`, and the audit of saved predictions. Once the model is scored, it is a sweep of one cell."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from pydantic import TypeAdapter, ValidationError

from leakgrid.cluster.addresses import driver_settings
from leakgrid.cluster.precision import THIS_MACHINE
from leakgrid.findings.judge import judge
from leakgrid.plans.existing import References, plan_audit
from leakgrid.processes.children import Notice
from leakgrid.reports.sweep import Sweep
from leakgrid.runs.coordinator import run_plan
from leakgrid.runs.progress import Display
from leakgrid.spec.model import Name
from leakgrid.spec.sections import explain
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home, PathLike
from leakgrid.words.answer import brief
from leakgrid.words.leak import quality
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.existing.in_memory import By, Pair, score_model
from leakgrid_workers.existing.references import MAX_REFERENCES, cargo_of, recipe_of
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs import is_module

_USUAL_REFERENCES = 16
_FIT_ADVICE = "If training needs more than a clone's fit(X, y), as early stopping does, pass your own as fit=...."


def audit(
    model: Any,
    train: Pair,
    test: Pair,
    *,
    references: int = 0,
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

    `references` is how many more models to train in the same way on other splits, which the strong attacks need. 16 is
    usual. They are clones of an estimator, or else what `fit(X, y)` returns. They are stored, so a second call resumes.

    `by` names columns of X whose subgroups get their own leakage, or maps names to pairs (for_train, for_test).
    `group` is the column, or such a pair, that says whose each row is, if a person can have several.
    """
    if isinstance(references, bool) or not isinstance(references, Integral) or not 0 <= references <= MAX_REFERENCES:
        raise InputError(f"references must be a whole number from 0 to {MAX_REFERENCES:,}, not {references!r}.")
    if fit is not None and not references:
        raise InputError(f"fit trains the references, so say how many: references={_USUAL_REFERENCES} is usual.")
    name, place = name and checked_name(name), Home.locate(home)
    scored, handed = score_model(model, train, test, by, group)
    wanted = References()
    if references:
        recipe, identity = recipe_of(model, fit, scored)
        wanted = References(int(references), identity, *cargo_of(recipe, handed, scored.people), is_module(model))
    display = Display(quiet=not progress)
    sweep = run_audit(name or default_name(scored.description.split()[-1]), scored, wanted, place, display)
    for notice in (*in_words(sweep), Notice(f"Report: {sweep.folder / 'report.html'}")):
        display.show(notice)
    return sweep


def in_words(audit: Sweep) -> list[Notice]:
    said = brief(results := audit._stored(), found := judge(results))
    answer = [*map(Notice, said.answer), Notice(quality(found.cells[0]))]
    return [
        *(Notice(text, True) for text in said.alarms),
        *answer,
        *(Notice(f"Caution: {text}", True) for text in said.cautions),
    ]


def run_audit(
    name: str, scored: Scored, references: References, home: Home, display: Display, notes: Sequence[str] = ()
) -> Sweep:
    plan, blobs = plan_audit(name, scored, references)
    plan = replace(plan, remarks=tuple(notes))
    with open_ledger(home, create=True) as ledger:
        while blobs:  # each is freed once it is stored
            ledger.save(dict([blobs.popitem()]), {})
    finished = run_plan(plan, home, display, driver_settings(home) if references.count else THIS_MACHINE)
    if cause := next(iter(finished.failures.values()), None):
        raise LeakgridError(
            f"The audit failed. Any references that were trained are kept. The cause: {cause}\n{_FIT_ADVICE}"
        )
    if references.count:
        reused = references.count - finished.models_trained
        display.show(Notice(f"{name}: trained {finished.models_trained:,} reference models and reused {reused:,}."))
    return finished.sweep


def checked_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as invalid:
        raise InputError(f"name {explain(invalid.errors()[0], [])}") from None


def default_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:60] or "audit"
