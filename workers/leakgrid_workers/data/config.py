"""The `data` section of a spec: what every kind has, and generated data."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.fields import Config, Number, OneOf, Whole

Split = Annotated[str, BeforeValidator(OneOf(["redraw", "fixed"]))]
FittedOn = Annotated[str, BeforeValidator(OneOf(["reserved", "members"]))]
ReservedRows = Annotated[Whole, Field(ge=2)]


@dataclass(frozen=True)
class Attribute:
    columns: tuple[int, ...]
    is_category: bool


class DataConfig(Config):
    kind: str

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def labels(self) -> tuple[int, ...]:
        """The classes as the data set numbers them, in the order of a model's outputs. Empty for regression."""

    @property
    def num_classes(self) -> int:
        return len(self.labels)

    @property
    def outputs(self) -> int:
        """How many a model has: a logit for each class, or one number."""
        return self.num_classes or 1

    @property
    @abstractmethod
    def usual_epsilon(self) -> float:
        """The radius of a spec that gives none."""

    @property
    @abstractmethod
    def normalisation(self) -> tuple[float, float]:
        """The centre and scale that a network applies. Public constants: fitted ones would leak."""

    @property
    def fixed_split(self) -> bool:
        return False

    @property
    def is_pixels(self) -> bool:
        """Whether models see images, with values in [0, 1]."""
        return False

    @property
    def mirrored(self) -> bool:
        """Whether a mirror image keeps its class."""
        return False

    @property
    def shows_images(self) -> bool:
        """Whether a report may show them."""
        return True

    @property
    def attributes(self) -> dict[str, Attribute]:
        """A table's columns by name."""
        return {}

    @property
    def fitted_on(self) -> str | None:
        """Which rows the preprocessing is fitted on, if there is any: "reserved" or "members"."""
        return None

    def attribute_name(self, given: str) -> str:
        """Raises `UnknownName`."""
        return OneOf(self.attributes)(given)

    def movable(self) -> Array:
        """Which inputs an adversary may move: all but the categories."""
        mask = np.ones(math.prod(self.input_shape), dtype=bool)
        for attribute in self.attributes.values():
            mask[list(attribute.columns)] = not attribute.is_category
        return mask.reshape(self.input_shape)


class Gaussian(DataConfig):
    """y = ±1 and x_j ~ N(yμ, σ²). Then each row's label is flipped with the chance `label_noise`."""

    labels: ClassVar[tuple[int, ...]] = (-1, 1)

    kind: Literal["gaussian"] = "gaussian"
    d: Annotated[Whole, Field(ge=1, le=1_000_000)] = 100
    mu: Annotated[Number, Field(gt=0)] = 1.0
    sigma: Annotated[Number, Field(gt=0)] = 1.0
    # Left out of dumps at 0, so that it is no part of a noiseless model's key.
    label_noise: Annotated[Number, Field(ge=0, exclude_if=lambda share: share == 0)] = 0.0

    @field_validator("label_noise")
    @classmethod
    def _below_half(cls, share: float) -> float:
        if share >= 0.5:
            raise ValueError(
                f"is the share of labels flipped (1 − ζ in the paper), and must be below 0.5, not {share:g}"
            )
        return share

    @property
    def signed_mean(self) -> float:
        """Of y·x_j."""
        return self.mu * (1 - 2 * self.label_noise)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.d,)

    @property
    def usual_epsilon(self) -> float:
        return self.mu / 2

    @property
    def normalisation(self) -> tuple[float, float]:
        return 0.0, (self.mu**2 + self.sigma**2) ** 0.5
