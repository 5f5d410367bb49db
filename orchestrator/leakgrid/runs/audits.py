"""`leakgrid.audit`, and the audit of saved predictions. Once the model is scored, it is a sweep of one cell."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from leakgrid.cluster.addresses import driver_settings
from leakgrid.cluster.precision import THIS_MACHINE
from leakgrid.findings.judge import judge
from leakgrid.plans.existing import Blobs, References, plan_audit
from leakgrid.processes.children import Notice
from leakgrid.reports.checks import checked_limit
from leakgrid.reports.sweep import Sweep
from leakgrid.runs.coordinator import Start, run_plan
from leakgrid.runs.progress import Display
from leakgrid.runs.reuse import as_they_train_now
from leakgrid.spec.model import Name
from leakgrid.spec.sections import explain
from leakgrid.store.attempts import Attempt
from leakgrid.store.checkpoints import Checkpoints, stem_of_passes
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home, PathLike
from leakgrid.tracking import RunPages
from leakgrid.tracking.addresses import served_at
from leakgrid.words.answer import brief
from leakgrid.words.leak import quality
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.existing.columns import By, Pair
from leakgrid_workers.existing.given import from_python, gathered
from leakgrid_workers.existing.in_memory import Handed, blaming, describe, score_model
from leakgrid_workers.existing.inspecting import checked_attributes, inspected
from leakgrid_workers.existing.language.request import Language, describe_language_model, is_language_model
from leakgrid_workers.existing.recipes import NeedsFit, can_train_in_forks, cargo_of, fit_to_paste, recipe_of
from leakgrid_workers.existing.references import MAX_REFERENCE_ROWS, MAX_REFERENCES, USUAL_REFERENCES
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs.calls import askable
from leakgrid_workers.outputs.modules import is_module
from leakgrid_workers.outputs.views import augmented_loss, has_images


class _TrainingFailed(LeakgridError):
    pass


def audit(
    model: Any,
    train: Any,
    test: Any,
    *,
    references: int | Literal["auto"] | Sequence[Pair] = "auto",
    fit: Any = None,
    tokenizer: Any = None,
    base: Any = None,
    secrets: Sequence[str | tuple[str, str]] | None = None,
    by: By = None,
    group: str | Pair | None = None,
    attributes: Sequence[Any] | None = None,
    max_leakage: float | None = None,
    name: str | None = None,
    home: PathLike | None = None,
    progress: bool = True,
) -> Sweep:
    """Measure how much a trained model leaks about the rows that it was trained on. The model is not changed.

    `model` is a fitted estimator or pipeline, a booster, a torch module, a Hugging Face classifier with its
    `tokenizer`, or a function from rows to probabilities. `train` is what it was trained on: a pair (X, y), a torch
    `Dataset` or a `DataLoader`. `test` has like rows that it has never seen.

    The strong attacks need references, which are more models that are trained in the same way on other splits. They
    are clones of an estimator, or else what `fit(X, y)` or `fit(dataset)` returns. By default 16 are trained wherever
    that can be done. With none, the leakage is only the least that it can be. They are stored, so a second call
    resumes. If you have some already, give a list of pairs: a model or its predictions, and a mask of the rows that it
    was trained on. Both run over the training rows and then the test rows.

    `by` names columns of X whose subgroups get their own leakage, or maps names to pairs (for_train, for_test).
    `group` is the column, or such a pair, that says whose each row is, if a person can have several.
    `attributes` names columns that an attacker tries to guess. `max_leakage` is your limit on the leakage AUC, which
    the answer and the report then hold the model to.

    `model` may also be a causal language model of Hugging Face's, or its folder or name. `train` and `test` are then
    lists or tables of strings, pairs (prompt, answer) or chats. In place of references it needs `base`, the model that
    fine-tuning started from, unless it is a PEFT adapter. `secrets` lists strings that it should not have learnt.
    """
    is_language = is_language_model(model, train)
    what = describe_language_model(model) if is_language else describe(model)
    name, place = checked_name(name) if name else default_name(what.split()[-1]), Home.locate(home)
    display = Display(quiet=not progress)
    with Attempt(place, name, what) as attempt:
        limit = None if max_leakage is None else checked_limit("max_leakage", max_leakage)
        asked = Asked(train, test, checked_references(references, fit), fit, tokenizer, by, group, attributes, limit)
        if is_language:
            _refuse({"references": asked.references or None, "fit": fit, "attributes": attributes}, "doesn't apply to")
            sweep = audit_texts(
                attempt, Language(model, base, tokenizer, train, test, by, group, secrets), limit, display
            )
        else:
            _refuse({"base": base, "secrets": secrets}, "is only for")
            sweep = audited(attempt, model, asked, display)
    say(sweep, display)
    return sweep


def _refuse(arguments: dict[str, Any], relation: str) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"{given[0]} {relation} a causal language model. Leave it out.")


def audit_texts(attempt: Attempt, given: Language, limit: float | None, display: Display) -> Sweep:
    from leakgrid_workers.existing.language.passes import Passes  # imports transformers
    from leakgrid_workers.existing.language.scoring import score_language

    attempt.enter()
    saves, stem = Checkpoints(attempt.home), stem_of_passes(attempt.name)
    scored, notes = score_language(given, Passes(saves, stem, display.counting))
    sweep = run_audit(attempt, with_limit(scored, limit), References(), display, notes)
    saves.discard_all({stem})  # a text can be worked out from its tokens' probabilities, so they aren't kept
    return sweep


@dataclass(frozen=True)
class Asked:
    """The arguments of `audit`, but for the model."""

    train: Any
    test: Any
    references: int | list[Any] | None
    """How many to train, the user's own, or None for as many as suits."""
    fit: Any
    tokenizer: Any
    by: By
    group: str | Pair | None
    attributes: Sequence[Any] | None
    max_leakage: float | None


def audited(attempt: Attempt, model: Any, asked: Asked, display: Display, remedy_of: str | None = None) -> Sweep:
    scored, handed, notes = score_model(model, asked.train, asked.test, asked.by, asked.group, asked.tokenizer)
    scored = inspected(model, scored, handed, checked_attributes(asked.attributes, handed.x))
    labels = asked.train[-1] if isinstance(asked.train, tuple | list) else None
    scored = with_limit(scored, asked.max_leakage, remedy_of, getattr(labels, "name", None))
    if not isinstance(asked.references, list):
        return _training(attempt, asked.references, model, asked.fit, scored, handed, display, notes)
    scored = _with_views(model, scored, handed)
    scored, given = gathered(scored, from_python(asked.references, scored, handed))
    return run_audit(attempt, scored, References.of_the_users(given), display, notes)


def with_limit(scored: Scored, limit: float | None, remedy_of: str | None = None, label: Any = None) -> Scored:
    """Add what the user said of the model: their limit, and the name of the labels' column."""
    assert scored.inspection is not None
    name = label if isinstance(label, str) else None
    return replace(
        scored, inspection=replace(scored.inspection, max_leakage=limit, remedy_of=remedy_of, label_name=name)
    )


def say(sweep: Sweep, display: Display) -> None:
    places = [f"Report: {sweep.folder / 'report.html'}", *link_to_the_run(sweep._home, display)]
    for notice in (*in_words(sweep), *map(Notice, places)):
        display.show(notice)


def link_to_the_run(home: Home, display: Display, ui_command: str = "leakgrid ui") -> list[str]:
    """Return the line that leads to the audit in MLflow, if it got there."""
    server, lead = served_at(home, ui_command)
    return [f"{lead} {server}/{RunPages(*display.parent_run).page()}"] if display.parent_run and server else []


def checked_references(references: Any, fit: Any) -> int | list[Any] | None:
    if isinstance(references, list | tuple | Iterator):
        if fit is not None:
            raise InputError("fit trains the references, and yours are trained already. Give one or the other.")
        return list(references)
    if isinstance(references, str) and references == "auto":
        return None
    is_whole = isinstance(references, Integral) and not isinstance(references, bool)
    if not (is_whole and (references == 0 or 2 <= int(references) <= MAX_REFERENCES)):
        raise InputError(
            f'references must be "auto", 0, a list of your own, or a whole number from 2 to {MAX_REFERENCES:,}, '
            f"not {references!r:.80}."
        )
    if fit is not None and not references:
        raise InputError("fit trains the references, so references can't be 0.")
    return int(references)


def _training(
    attempt: Attempt,
    count: int | None,
    model: Any,
    fit: Any,
    scored: Scored,
    handed: Handed,
    display: Display,
    notes: list[str],
) -> Sweep:
    """Audit with references that are trained now. If none were asked for and none can be, go on without."""
    is_optional = count is None and fit is None
    failure: LeakgridError | None = None
    if count := min(USUAL_REFERENCES, MAX_REFERENCE_ROWS // len(scored.y)) if count is None else count:
        try:
            recipe, identity = recipe_of(model, fit, scored, handed)
            viewed = _with_views(model, scored, handed)
            wanted = References(count, identity, *cargo_of(recipe, viewed, handed), uses_torch(model))
            wanted = as_they_train_now(wanted, plan_audit(attempt.name, viewed, wanted)[0], attempt.home)
        except InputError as error:
            failure = error
        else:
            try:
                return run_audit(attempt, viewed, wanted, display, notes, where_to_start(model, fit, handed))
            except _TrainingFailed as error:
                failure = _TrainingFailed(f"{error}\n{fit_to_paste(model)}" if fit is None else str(error))
    if failure and not is_optional:
        raise failure
    if failure:
        is_surprise = isinstance(failure, _TrainingFailed | NeedsFit)
        display.show(Notice(f"Going on without references. {failure}", warning=is_surprise))
    return run_audit(attempt, scored, References(), display, notes)


def uses_torch(model: Any) -> bool:
    """A pipeline of Hugging Face's has its module inside it."""
    return is_module(model) or is_module(getattr(model, "model", None))


def where_to_start(model: Any, fit: Any, handed: Handed) -> Start:
    return Start.HERE if fit is None and can_train_in_forks(model, handed) else Start.IN_THE_DRIVER


def _with_views(model: Any, scored: Scored, handed: Handed) -> Scored:
    if handed.x is None or not has_images(handed.x):
        return scored
    with blaming("The model fails on flipped or shifted images"):
        loss = augmented_loss(askable(model, handed.tokenizer), handed.x, scored.y, handed.classes, scored.outputs)
    return replace(scored, augmented_loss=loss)


def in_words(audit: Sweep) -> list[Notice]:
    said = brief(results := audit._stored(), found := judge(results))
    answer = [*map(Notice, said.answer), *([] if results.sweep.study else [Notice(quality(found.cells[0]))])]
    return [
        *(Notice(text, True) for text in said.alarms),
        *answer,
        *(Notice(f"Caution: {text}", True) for text in said.cautions),
    ]


def run_audit(
    attempt: Attempt,
    scored: Scored,
    references: References,
    display: Display,
    notes: Sequence[str] = (),
    first: Start = Start.HERE,
) -> Sweep:
    name, home = attempt.name, attempt.home
    plan, blobs = plan_audit(name, scored, references)
    plan = replace(plan, remarks=(*notes, *plan.remarks))
    if references.recipe:
        display.show(
            Notice(f"{name}: training {references.count:,} reference models, or reusing those that are stored.")
        )
    attempt.enter()
    store(home, blobs)
    finished = run_plan(plan, home, display, driver_settings(home) if references.recipe else THIS_MACHINE, first)
    if cause := next(iter(finished.failures.values()), None):
        what = "A reference failed, and those that were trained are kept" if references.recipe else "The audit failed"
        raise _TrainingFailed(f"{what}. The cause: {cause}")
    if references.recipe:
        reused = references.count - finished.models_trained
        display.show(Notice(f"{name}: trained {finished.models_trained:,} reference models and reused {reused:,}."))
    attempt.led_to(finished.sweep.id)
    return finished.sweep


def store(home: Home, blobs: Blobs) -> None:
    with open_ledger(home, create=True) as ledger:
        while blobs:  # each is freed once it is stored
            ledger.save(dict([blobs.popitem()]), {})


def checked_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as invalid:
        raise InputError(f"name {explain(invalid.errors()[0], [])}") from None


def default_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:60] or "audit"
