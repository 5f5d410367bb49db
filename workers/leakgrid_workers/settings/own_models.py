"""The settings of models that are not built in, and what a trial batch finds out about them."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from leakgrid_workers.base.fields import Config, Listed, Number, Text, Whole
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.settings.models import Convex, ModelConfig, Network
from leakgrid_workers.user_code.code import Code

Shapes = tuple[tuple[int, ...], int]
"""An input's shape, and the number of outputs: the classes, or 1 for a numeric target."""


class PythonModel(Config):
    kind: Literal["python"] = "python"
    factory: Text | None = None
    fit: Text | None = None
    """With a factory, `fit(model, x, y)` trains its module. Without one, `fit(x, y)` returns a model of any kind."""

    @field_validator("factory", "fit")
    @classmethod
    def _has_a_name(cls, function: str | None) -> str | None:
        place, _, name = (function or "").rpartition(":")
        is_named = place and all(part.isidentifier() for part in name.split("."))
        if function and not (function.startswith("<") or is_named):
            raise ValueError(f"must be written as my_nets.py:build or my_package.nets:build, not {function!r}")
        return function

    @model_validator(mode="after")
    def _has_code(self) -> Self:
        if not self.functions:
            raise ValueError("model.factory is required, unless model.fit makes the model")
        return self

    @property
    def functions(self) -> dict[str, str]:
        """Those that are given, by their settings."""
        return self.model_dump(include={"factory", "fit"}, exclude_none=True)

    @property
    def name(self) -> str:
        return str(self.factory or self.fit)


class Architecture(Config):
    architecture: Annotated[Text, BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)]
    image_size: Annotated[Whole, Field(ge=1, le=4096)] | None = None


class Torchvision(Architecture):
    kind: Literal["torchvision"] = "torchvision"


class Backbone(Architecture):
    """The defaults are those of torchvision's ImageNet weights."""

    kind: Literal["backbone"] = "backbone"
    weights: Annotated[Text, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
    image_size: Annotated[Whole, Field(ge=1, le=4096)] = 224
    mean: Annotated[tuple[Number, ...], Listed, Field(min_length=3, max_length=3)] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Annotated[Number, Field(gt=0)], ...], Listed, Field(min_length=3, max_length=3)] = (
        0.229,
        0.224,
        0.225,
    )
    l2: Annotated[Number, Field(gt=0)] = 1e-3
    intercept: bool = True


OwnSettings = PythonModel | Torchvision | Backbone
OWN_MODEL_KINDS: dict[str, Any] = {"python": PythonModel, "torchvision": Torchvision, "backbone": Backbone}


@dataclass(frozen=True)
class Trial:
    shapes: Shapes
    head: str | None
    """The name of the linear layer that gives the logits, if there is one."""
    features: int
    multiplications: int
    is_random: bool
    """Even in eval mode."""
    mixing: str | None = None
    jump: str | None = None
    """As the methods of `ModelConfig` give them."""
    has_gradient: bool = True
    """To its inputs."""
    stepwise: tuple[int, ...] = ()
    """The inputs that it uses and has no gradient to."""


class OwnModel(ModelConfig):
    """What is dumped decides a model's key, so it says nothing of where the files are."""

    identity: str
    """A hash of the code or the weights, and of the settings."""

    settings: Annotated[OwnSettings, Field(exclude=True)]
    trials: Annotated[tuple[Trial, ...], Field(exclude=True)]
    code: Annotated[Code | None, Field(exclude=True)] = None

    @property
    def as_given(self) -> OwnSettings:
        return self.settings

    @property
    def is_rehearsed(self) -> bool:
        return not isinstance(self.settings, Backbone)  # whose trial is all that it is ever asked for

    def imported(self) -> AbstractContextManager[None]:
        return self.code.imported() if self.code else super().imported()

    def trial(self, data: DataConfig) -> Trial:
        return next(trial for trial in self.trials if trial.shapes == (data.input_shape, data.outputs))

    def objection(self, data: DataConfig) -> str | None:
        return own_objection(self.settings, data)

    def mixing(self, data: DataConfig) -> str | None:
        return self.trial(data).mixing

    def jump(self, data: DataConfig) -> str | None:
        return self.trial(data).jump

    def misread_codes(self, data: DataConfig) -> list[str]:
        """Return the columns that the model seems to take for codes, and that would be scaled or attacked."""
        trial = self.trial(data)
        numbers = {name: each for name, each in data.attributes.items() if not each.is_category}
        is_changed = data.fitted_on or trial.has_gradient
        return [name for name, each in numbers.items() if is_changed and each.columns[0] in trial.stepwise]

    def can_be_attacked(self, data: DataConfig) -> bool:
        return self.trial(data).has_gradient or not data.movable().any()

    def feature_count(self, data: DataConfig) -> int:
        return self.trial(data).features

    def multiplications(self, data: DataConfig) -> int:
        return self.trial(data).multiplications

    def scoring_batch(self, data: DataConfig) -> int:
        """An attack keeps every activation, and those grow with the multiplications."""
        return max(8, min(super().scoring_batch(data), 4 * 10**10 // max(self.multiplications(data), 1)))


class OwnNetwork(OwnModel, Network):
    DEFAULT_TRAINING: ClassVar = {"epochs": 20}

    def family(self, data: DataConfig) -> str:
        return "own_loop" if self.code and self.code.loop else "network"


class OwnEstimator(OwnModel):
    """Whatever a user's `fit(x, y)` returns."""

    def family(self, data: DataConfig) -> str:
        return "estimator"


class FrozenBackbone(OwnModel, Convex):
    def family(self, data: DataConfig) -> str:
        return "softmax"  # for two classes too, since the adversary must go through the backbone

    @property
    def attachment(self) -> str:
        return self.identity


def own_objection(settings: OwnSettings, data: DataConfig) -> str | None:
    if not data.labels and isinstance(settings, Backbone):
        return "needs classes, and these data have a numeric target"
    if isinstance(settings, Architecture) and not (data.is_pixels and data.input_shape[0] in (1, 3)):
        return "needs grey or colour images, with no PCA"
    return None
