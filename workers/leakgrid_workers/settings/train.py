"""The `train` and `release` sections of a spec, and the settings that they resolve to."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.fields import Config, Listed, Number, OneOf, Whole

SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "constant": np.ones_like,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "one_cycle": lambda done: np.interp(done, [0, 0.15, 1], [0.02, 1, 0]),
    "step": lambda done: np.select([done < 0.5, done < 0.75], [1, 0.1], 0.01),
}

OPTIMISERS = ("sgd", "adam", "adamw")
NORMS = ("linf", "l2")
PRECISIONS = ("auto", "fp32", "bf16")

Ball = Literal["l2"] | None
"""The norm of an adversary's radius. None is ℓ∞, which stored keys leave out."""

_Epoch = Annotated[Whole, Field(ge=1, le=1_000_000)]


class TrainConfig(Config):
    """The settings that all methods share. What is left out gets a default that suits the model and the data."""

    epochs: _Epoch | None = None
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    optimiser: Annotated[str, BeforeValidator(OneOf(OPTIMISERS))] | None = None
    lr: Annotated[Number, Field(gt=0)] | None = None
    schedule: Annotated[str, BeforeValidator(OneOf(SCHEDULES))] | None = None
    momentum: Annotated[Number, Field(ge=0, lt=1)] | None = None
    weight_decay: Annotated[Number, Field(ge=0)] | None = None
    label_smoothing: Annotated[Number, Field(ge=0, lt=1)] | None = None
    augment: bool | None = None
    audit_epochs: Annotated[tuple[_Epoch, ...], Listed, Field(max_length=200)] | None = None
    precision: Annotated[str, BeforeValidator(OneOf(PRECISIONS))] | None = None
    norm: Annotated[str, BeforeValidator(OneOf(NORMS))] | None = None
    irfil: Annotated[Whole, Field(ge=0, le=1000)] | None = None
    irfil_attribute: str | None = None

    @field_validator("precision")
    @classmethod
    def _auto(cls, value: str | None) -> str | None:
        return None if value == "auto" else value

    @property
    def ball(self) -> Ball:
        return "l2" if self.norm == "l2" else None


class Descent(Config):
    """Gradient descent, with every setting decided."""

    epochs: int
    batch_size: int
    lr: float
    schedule: str
    momentum: float = 0.0
    weight_decay: float = 0.0
    augment: bool = False
    audit_epochs: tuple[int, ...] | None = None
    """After these, every example's margin is recorded. They rise, and end at `epochs`."""
    precision: Literal["bf16"] | None = None
    """None is fp32."""
    optimiser: Literal["adam", "adamw"] | None = None
    """None is SGD."""
    label_smoothing: float | None = None

    @property
    def is_mixed(self) -> bool:
        return self.precision == "bf16"

    def rates(self, steps_per_epoch: int) -> Array:
        steps = self.epochs * steps_per_epoch
        return self.lr * SCHEDULES[self.schedule](np.arange(steps) / steps)

    def curve_epochs(self) -> list[int]:
        """The epochs, from 1, after which training curves get a point: all, or 50 evenly spread."""
        points = min(self.epochs, 50)
        return [-(-self.epochs * point // points) for point in range(1, points + 1)]


class Adversary(Config):
    """Gradient steps within a ball. FGSM is one full step from the centre."""

    steps: int
    step_size: float
    """As a share of ε."""
    random_start: bool
    noise: float | None = None
    """The ball's centre is first moved at random, by up to so many times ε."""
    norm: Ball = None
    goal: Literal["divergence"] | None = None
    """To move the model's outputs from those for the clean row. None is to make it miss the label."""


class Privacy(Config):
    """DP-SGD, with every setting decided."""

    noise_multiplier: float
    clip_norm: float
    sample_rate: float
    batch_size: int
    """On average."""
    steps_per_epoch: int
    fil_coordinates: int
    """How many of a row's inputs its FIL is measured along at each step. With 0 it has none."""
    target_scale: Literal["non-members"] | None = None
    """Whose a numeric target's centre and scale are."""
    epsilon: Annotated[float, Field(exclude=True)]
    """What the accountant proves. It changes no weights, and so is no part of their key."""
    delta: Annotated[float, Field(exclude=True)]


def pgd(steps: int, step_size: float | None = None, norm: Ball = None) -> Adversary:
    """By default the steps add up to 2.5ε, enough to cross the ball (Madry et al.)."""
    return Adversary(steps=steps, step_size=step_size or min(2.5 / steps, 2.0), random_start=True, norm=norm)


FGSM = Adversary(steps=1, step_size=1.0, random_start=False)


def _above_zero(value: float) -> float:
    if value <= 0:
        raise ValueError(
            f"must be greater than 0, not {value:g}. For a release with no noise, leave it out or write null"
        )
    return value


class Release(Config):
    noise_std: Annotated[Number, AfterValidator(_above_zero)] | None = None
    target_eta: Annotated[Number, AfterValidator(_above_zero)] | None = None
    """Each model gets the σ at which its largest η is this."""

    @field_validator("target_eta")
    @classmethod
    def _one_of_the_two(cls, target: float | None, info: ValidationInfo) -> float | None:
        if target and info.data.get("noise_std"):
            raise ValueError("decides the noise, so it can't be given with release.noise_std. Keep one")
        return target


NO_NOISE = Release()
