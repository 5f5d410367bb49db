"""A validated spec."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from leakgrid.spec.audit import AuditConfig
from leakgrid.store.records import Study
from leakgrid_workers.audit.metrics import DEFAULT_METRIC
from leakgrid_workers.audit.verdicts import FIRST_LOOK
from leakgrid_workers.base.fields import Config, Listed, Number, OneOf, Text, Whole, brief
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.families.family import Family
from leakgrid_workers.families.registry import FAMILIES
from leakgrid_workers.settings.methods import METHODS
from leakgrid_workers.settings.models import ModelConfig
from leakgrid_workers.settings.train import Release, TrainConfig


def _name(value: Any) -> str:
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value)  # macOS often writes an accent as a mark of its own
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w .+=,()-]{0,59}", value):
        raise ValueError(
            "must be up to 60 letters, digits, spaces and . _ - + = , ( ), starting with a letter or a digit, "
            f"not {brief(value)}"
        )
    return value


Name = Annotated[str, BeforeValidator(_name)]
Sizes = Annotated[tuple[Annotated[Whole, Field(ge=1)], ...], Listed]
Radii = Annotated[tuple[Annotated[Number, Field(ge=0)], ...], Listed]
Methods = Annotated[tuple[Annotated[str, BeforeValidator(OneOf(METHODS))], ...], Listed]


class Resources(Config):
    gpus: Annotated[Number, Field(ge=0, le=1)] | None = None
    """Per task. None is "auto"."""
    threads: Annotated[Whole, Field(ge=1, le=1024)] = 1
    workers: Annotated[Whole, Field(ge=1)] | None = None
    checkpoint_seconds: Annotated[Number, Field(ge=0)] | None = None
    timeout: Annotated[Number, Field(gt=0)] | None = None
    """In seconds, for one model, and for a wait for a node."""

    @field_validator("gpus", "workers", mode="before")
    @classmethod
    def _auto(cls, value: Any) -> Any:
        return None if is_auto(value) else value


Share = Annotated[Number, Field(ge=0, le=1)]


class Search(Config):
    minimise: Text = DEFAULT_METRIC
    min_test_accuracy: Share | None = None
    min_robust_accuracy: Share | None = None
    max_leakage_auc: Annotated[Number, Field(gt=0.5, le=1)] | None = None
    trials: Annotated[Whole, Field(ge=1, le=10_000)] = 24
    parallel: Annotated[Whole, Field(ge=1, le=64)] = 4
    fresh_repeats: Annotated[Whole, Field(ge=4, le=1_000_000)] | None = None

    @property
    def floors(self) -> dict[str, float]:
        """By the metric's name."""
        given = {"test_accuracy": self.min_test_accuracy, "robust_accuracy": self.min_robust_accuracy}
        return {metric: floor for metric, floor in given.items() if floor is not None}

    def as_keyed(self) -> dict[str, Any]:
        """Stored ids spell the default metric so. With another id, a stored search would train its winner again."""
        unset = {"max_leakage_auc"} if self.max_leakage_auc is None else None
        return self.model_dump(exclude=unset) | (
            {"minimise": "strongest_auc"} if self.minimise == DEFAULT_METRIC else {}
        )


def _baseline(value: Any) -> tuple[tuple[str, Any], ...]:
    """Read {train.weight_decay: 0}, or its nested form. A word alone is a method."""
    if isinstance(value, str):
        value = {"method": value}
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"must name a value of an axis, such as {{train.weight_decay: 0}}, not {brief(value)}")
    settings = []
    for name, given in value.items():
        if isinstance(given, Mapping):
            settings += [(f"{name}.{key}", each) for key, each in _baseline(given)]
        elif not isinstance(given, list | tuple):
            settings.append((str(name), given))
        elif all(isinstance(each, int | float | str) for each in given):
            settings.append((str(name), tuple(given)))
        else:
            raise ValueError(f"{name} must be one value of that axis")
    return tuple(settings)


class Question(Config):
    """The spec's `verdict` section."""

    metric: Text = DEFAULT_METRIC
    baseline: Annotated[tuple[tuple[str, Any], ...], BeforeValidator(_baseline)] = (("method", "standard"),)
    margin: Annotated[Number, Field(ge=0, lt=1)] = 0.02
    # Left out of dumps at its default, since it would change the ids of stored sweeps.
    min_repeats: Annotated[Whole, Field(ge=4, le=1_000_000, exclude_if=lambda count: count == FIRST_LOOK)] = FIRST_LOOK
    max_repeats: Annotated[Whole, Field(le=1_000_000, validate_default=True)] = 48

    @field_validator("max_repeats")
    @classmethod
    def _from_the_first_look(cls, most: int, info: ValidationInfo) -> int:
        if most < (fewest := info.data.get("min_repeats", 0)):
            raise ValueError(f"must be at least {fewest:,}, which is verdict.min_repeats, not {most:,}")
        return most

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"baseline": dict(self.model_dump(mode="json")["baseline"])}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


class Sampling(Config):
    """The top-level settings that can be axes."""

    repeats: Annotated[Whole, Field(ge=1, le=1_000_000)] | None = None
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0

    @field_validator("repeats", mode="before")
    @classmethod
    def _auto(cls, value: Any) -> Any:
        return FIRST_LOOK if is_auto(value) else value


class Variant(Config):
    """The settings at one point of the dotted axes."""

    axes: dict[str, Any]
    data: SerializeAsAny[DataConfig]
    model: SerializeAsAny[ModelConfig]
    train: SerializeAsAny[TrainConfig]
    audit: AuditConfig
    release: Release
    repeats: int
    seed: int
    epsilon: tuple[float, ...]

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.family(self.data)]

    @property
    def has_auto_precision(self) -> bool:
        """Whether its precision is left to depend on the device."""
        return self.train.precision is None and self.model.prefers_bf16


class Spec(Config):
    name: str
    n: tuple[int, ...]
    method: tuple[str, ...]
    variants: tuple[Variant, ...]
    resources: Resources
    search: Search | None = None
    verdict: Question | None = None
    study: Study | None = None
    looks: tuple[int, ...] = ()
    """With `repeats: auto`, the numbers of repeats at which comparisons are judged. Variants have the first."""
    mixed_by_default: bool = False
    """What `train.precision: auto` has come to. No spec sets this."""

    def points(self, variant: Variant) -> Iterator[tuple[int, float, str]]:
        """Yield (n, ε, method) for each cell. A method that ignores ε, such as `standard`, is one cell per n."""
        for n in self.n:
            yield from ((n, 0.0, method) for method in self.method if not METHODS[method].USES_EPSILON)
            for epsilon in variant.epsilon:
                yield from ((n, epsilon, method) for method in self.method if METHODS[method].USES_EPSILON)
