"""The plan of an audit of a model that the user already has: one cell, whose only jobs are its references."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from leakgrid.plans.plan import Cell, Plan, Unit, digest
from leakgrid.spec.audit import AuditConfig
from leakgrid.spec.model import Resources, Spec, Variant
from leakgrid.store.ledger import Kind, stem_of
from leakgrid_workers.audit.attacks import attacks_for
from leakgrid_workers.audit.inspection import Inspection
from leakgrid_workers.audit.one_model import can_be_attacked
from leakgrid_workers.audit.result import AUDIT_VERSION
from leakgrid_workers.base.arrays import Arrays, pack
from leakgrid_workers.existing.references import GivenRows, splits_of, wild_test_rows
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.jobs.job import Job
from leakgrid_workers.settings.existing import GIVEN, GivenData, GivenModel
from leakgrid_workers.settings.methods import make_method
from leakgrid_workers.settings.recipe import TRAINING_VERSION, Recipe
from leakgrid_workers.settings.train import NO_NOISE, TrainConfig
from leakgrid_workers.signals import AUGMENTED, SIGNALS_VERSION, Scoring

Blobs = dict[tuple[Kind, str], bytes]


@dataclass(frozen=True)
class References:
    count: int = 0
    recipe: str | None = None
    """A hash of what makes them."""
    cargo: bytes = b""
    fingerprint: str = ""
    """Of the rows."""
    use_torch: bool = False
    given: Arrays = field(default_factory=dict)
    """The signals of those that the user trained, each indexed [reference, example]. They have no recipe."""

    @classmethod
    def of_the_users(cls, given: Arrays) -> "References":
        return cls(len(given.get("trained_on", ())), given=given)


@dataclass(frozen=True)
class GivenCell(Cell):
    signals_key: str = ""
    """Of the model's own signals, which are stored before the sweep begins."""
    names_key: str = ""
    cautions: dict[str, str] = field(default_factory=dict)
    """The flags that were raised as the model was scored, each with any particulars."""
    inspection: Inspection | None = None
    given_key: str = ""
    """Of the signals of the user's own references, which are stored then too."""

    @cached_property
    def audit_key(self) -> str:
        audit, keys = self.variant.audit, (self.signals_key, self.names_key, self.cautions, self.recipe_key)
        return digest(AUDIT_VERSION, *keys, audit.references, audit.attacks, self.given_key, repr(self.inspection))

    @property
    def attacks(self) -> tuple[str, ...]:
        return self.variant.audit.attacks

    @property
    def stems(self) -> list[str]:
        return [self.recipe_key, self.names_key, *(stem_of(key) for key in (self.signals_key, self.given_key) if key)]

    def units(self) -> list[Unit]:
        count = 0 if self.given_key else self.variant.audit.references
        keys = [f"{self.recipe_key}/reference{index}/0+1" for index in range(count)]
        return [
            Unit(Job(self.recipe, self.scoring, index), key, f"{key}/{self.scoring_key}", "the references")
            for index, key in enumerate(keys)
        ]


def plan_audit(name: str, scored: Scored, references: References) -> tuple[Plan, Blobs]:
    """Return the plan, and what must be in the ledger before it is run."""
    n, total, classes = int(scored.member.sum()), len(scored.member), len(scored.names.classes or ())
    is_wild = wild_test_rows(scored.y, scored.member) & (not references.given)
    if (trained_on := references.given.get("trained_on")) is None:
        trained_on = (
            splits_of(scored.member, scored.people, references.count, is_wild)
            if references.count
            else np.empty((0, total), bool)
        )
    whose = "" if scored.people is None else f" of {len(scored.names.people or ()):,} people"
    description = f"{n:,} training and {total - n:,} test rows{whose}"
    source = GivenRows(scored.y, trained_on, description, references.fingerprint, scored.subgroups)

    remarks, attacked = [], can_be_attacked(trained_on)
    if references.count and is_wild.any():
        remarks.append(
            f"Test rows with a label far from all the others: {is_wild.sum():,}. Is it a code for a missing value? "
            "It would ruin the references, so none trains on those rows, and the strong attacks skip them."
        )
    if references.count and not attacked[trained_on.any(axis=0) | (not is_wild.any())].all():
        some = f"{(attacked & scored.member).sum():,} of the training rows and {(attacked & ~scored.member).sum():,}"
        remarks.append(
            f"The strong attacks score {some} of the test rows. The rest are in too few references, or in too many."
            if references.given
            else f"With {references.count} references on so uneven a split, the strong attacks score a random {some} "
            "of the test rows. The attacker is told the rest, which errs on the high side. More references score more."
        )

    own = scored.signals()
    # With two classes, logits say no more than the loss.
    usable = own.members.keys() - ({"logits"} if classes <= 2 else set())
    usable -= {AUGMENTED} - references.given.keys() if references.given else set()
    data = GivenData(classes=classes)
    model = GivenModel(
        description=scored.description,
        recipe=references.recipe,
        uses_torch=references.use_torch,
        fil_kind=scored.fil.kind,
    )
    # Unchecked, since these references don't come in pairs.
    audit = AuditConfig.model_construct(
        references=references.count, attacks=attacks_for(usable, references.count), by=tuple(scored.subgroups)
    )
    variant, recipe = own_training(data, model, audit, n, axes={}, repeats=1, seed=0)

    signals, (names_key, names) = pack(own.flatten(), compress=False), names_of(scored)
    given = pack(references.given, compress=False) if references.given else b""
    # More references only add to the earlier ones, unless they have more rows to choose from.
    pool = [_hash(attacked.tobytes())] if remarks else []
    cell = GivenCell(
        {"n": n, "epsilon": 0.0, "method": GIVEN},
        variant,
        recipe,
        Scoring(epsilon=0, kronecker=scored.fil.kronecker),
        recipe_key=digest(TRAINING_VERSION, source.fingerprint, recipe.model_dump(exclude_none=True), *pool),
        scoring_key=str(SIGNALS_VERSION),
        signals_key=f"{_hash(signals)}/{GIVEN}",
        names_key=names_key,
        cautions=scored.cautions | ({scored.fil.flag: ""} if scored.fil.flag else {}),
        inspection=scored.inspection,
        given_key=f"{_hash(given)}/references" if given else "",
    )
    spec = Spec(name=name, n=(n,), method=(GIVEN,), variants=(variant,), resources=Resources())
    attachments = {references.recipe: references.cargo} if references.recipe else {}
    blobs: Blobs = {("signals", cell.signals_key): signals, ("names", cell.names_key): names}
    blobs |= {("signals", cell.given_key): given} if given else {}
    return Plan(spec, [cell], {data: source}, {}, attachments, tuple(remarks)), blobs


def own_training(
    data: GivenData, model: GivenModel, audit: AuditConfig, n: int, axes: dict[str, Any], repeats: int, seed: int
) -> tuple[Variant, Recipe]:
    """A user's own model trains in its own way, so leakgrid adds no setting, adversary or noise."""
    shared: dict[str, Any] = {"data": data, "model": model, "seed": seed}
    return (
        Variant(axes=axes, train=TrainConfig(), audit=audit, release=NO_NOISE, repeats=repeats, epsilon=(0,), **shared),
        Recipe(trainer=model.family(data), method=make_method("standard"), n=n, epsilon=0, threads=1, **shared),
    )


def names_of(scored: Scored) -> tuple[str, bytes]:
    """Return the names to store, and a key that covers the subgroups too."""
    subgroups = [(column, each.names, _hash(each.codes.tobytes())) for column, each in scored.subgroups.items()]
    return digest(_hash(names := scored.names.packed()), subgroups), names


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
