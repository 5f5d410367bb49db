"""The plans of `improve` and `forecast`: sweeps of models like the user's, on splits of the user's own rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leakgrid.plans.existing import Blobs, References, names_of, own_training
from leakgrid.plans.plan import Cell, Plan, digest
from leakgrid.plans.winner import fresh_seed, winner_name
from leakgrid.spec.audit import AuditConfig
from leakgrid.spec.model import Resources, Search, Spec
from leakgrid.store.records import PARAMS, UNCHANGED, Study
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.references import GivenPool
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.settings.existing import GivenData, GivenModel
from leakgrid_workers.settings.recipe import TRAINING_VERSION
from leakgrid_workers.settings.train import TrainConfig
from leakgrid_workers.signals import SIGNALS_VERSION, Scoring

FEWEST_ROWS = 25
_TRIAL, _CONFIRMATION = (2, 4), (6, 8)
"""Repeats, and the references of each."""
_SIZES = 4


@dataclass(frozen=True)
class StudyCell(Cell):
    names_key: str = ""

    @cached_property
    def audit_key(self) -> str:
        return digest(super().audit_key, self.names_key)

    @property
    def stems(self) -> list[str]:
        return [self.recipe_key, self.names_key]


@dataclass(frozen=True)
class Subject:
    """The user's model and rows, and how to train more such models."""

    scored: Scored
    training: References
    remarks: tuple[str, ...]

    def study(self, **more: Any) -> Study:
        y, member, people = self.scored.y, self.scored.member, self.scored.people
        counts = [side.sum() if people is None else len(np.unique(people[side])) for side in (member, ~member)]
        own = y[member]
        guessing = (
            own.var(axis=0).mean()
            if y.dtype.kind == "f"
            else np.unique(own, axis=0, return_counts=True)[1].max() / len(own)
        )
        return Study(
            rows=len(own), audit_error=np.sqrt(sum(1 / each for each in counts) / 12), by_guessing=guessing, **more
        )

    def pool(self, with_test_rows: bool) -> GivenPool:
        scored = self.scored
        ids, classes = np.flatnonzero(scored.member | with_test_rows), np.arange(len(scored.names.classes or ()))
        people = None if scored.people is None else scored.people[ids]
        return GivenPool(ids[:, None], scored.y[ids], ids, classes, 1, people=people, subgroups=scored.subgroups)


def half_of(pool: GivenPool) -> int:
    """Return the most rows that a model can be trained on, with as many left to attack it by."""
    most_of_one = 1 if pool.people is None else np.bincount(pool.people).max()
    if (n := int(len(pool.ids) - 2 * (most_of_one - 1)) // 2) < FEWEST_ROWS:
        raise InputError(
            f"This needs two sets of {FEWEST_ROWS} rows that share no person, and has {len(pool.ids):,} rows."
        )
    return n


def plan_search(
    name: str, subject: Subject, tried: Mapping[str, Mapping[str, Any]], limit: float
) -> tuple[Plan, Blobs]:
    """Try the settings, each by its hash, on halves of the training rows. The test rows play no part."""
    pool, names = (
        subject.pool(with_test_rows=False),
        list(dict.fromkeys(key for each in tried.values() for key in each)),
    )
    points = [
        (half_of(pool), key, {PARAMS + name: _label(params[name]) if name in params else UNCHANGED for name in names})
        for key, params in tried.items()
    ]
    study, search = (
        subject.study(purpose="remedy", limit=limit, audit=name),
        Search(max_leakage_auc=limit, trials=len(tried)),
    )
    return _plan(f"{name[:53]} search", subject, pool, points, *_TRIAL, 0, study, search)


def plan_confirmation(search: Plan, position: int, subject: Subject) -> tuple[Plan, Blobs]:
    """Measure one of the search's settings again, on other splits and with more references."""
    cell, name = search.cells[position], winner_name(search.spec.name, search.sweep_id)
    assert isinstance(cell.variant.model, GivenModel)
    assert search.spec.study is not None
    point = cell.recipe.n, cell.variant.model.params, cell.variant.axes
    return _plan(name, subject, subject.pool(False), [point], *_CONFIRMATION, fresh_seed(search, 0), search.spec.study)


def plan_forecast(name: str, subject: Subject, references: int, limit: float | None) -> tuple[Plan, Blobs]:
    """Measure the model's own settings at the largest size that the rows allow, and at its halves."""
    largest = min(half_of(pool := subject.pool(with_test_rows=True)), int(subject.scored.member.sum()))
    if len(sizes := [largest >> step for step in range(_SIZES) if largest >> step >= FEWEST_ROWS]) < 3:
        raise InputError(
            f"A forecast needs at least {8 * FEWEST_ROWS} rows, half of them training rows, to see a trend."
        )
    points = [(n, None, dict[str, Any]()) for n in sizes[::-1]]
    return _plan(name, subject, pool, points, 2, references, 0, subject.study(purpose="forecast", limit=limit))


def _label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | float | str) else " ".join(repr(value).split())[:200]


def _plan(
    name: str,
    subject: Subject,
    pool: GivenPool,
    points: Sequence[tuple[int, str | None, dict[str, Any]]],
    repeats: int,
    references: int,
    seed: int,
    study: Study,
    search: Search | None = None,
) -> tuple[Plan, Blobs]:
    """Each point has its n, the hash of its settings, and their labels."""
    scored, training = subject.scored, subject.training
    data, (names_key, names) = GivenData(classes=len(pool.classes)), names_of(scored)
    own = GivenModel(description=scored.description, recipe=training.recipe, uses_torch=training.use_torch)
    audit = AuditConfig(references=references, example_repeats=0, epsilon=0).for_model(own, data, TrainConfig())
    audit = audit.model_copy(update={"by": tuple(scored.subgroups)})
    # With several labels, the references' signals have each label's own too.
    cells, scoring_key = list[Cell](), str(SIGNALS_VERSION) + "+parts" * (scored.y.ndim > 1)
    for n, params, axes in points:
        model = own.model_copy(update={"params": params})
        variant, recipe = own_training(data, model, audit, n, axes, repeats, seed)
        key = digest(TRAINING_VERSION, training.fingerprint, pool.fingerprint, recipe.model_dump(exclude_none=True))
        point = {"n": n, "epsilon": 0.0, "method": "standard", **axes}
        cells.append(StudyCell(point, variant, recipe, Scoring(epsilon=0), key, scoring_key, names_key))
    spec = Spec(
        name=name,
        n=tuple(dict.fromkeys(n for n, _, _ in points)),
        method=("standard",),
        variants=tuple(cell.variant for cell in cells),
        resources=Resources(),
        search=search,
        study=study,
    )
    plan = Plan(spec, cells, {data: pool}, {}, {training.recipe or "": training.cargo}, subject.remarks)
    return plan, {("names", names_key): names}
