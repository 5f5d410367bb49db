"""The `Method` seam: the ways in which a model can be trained, by their names in `grid.method`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import Field, create_model, field_validator

from leakgrid_workers.base.fields import Config, Number, Whole
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.settings.accountant import USUAL_DELTA, epsilon_of, noise_for
from leakgrid_workers.settings.models import ModelConfig
from leakgrid_workers.settings.train import FGSM, Adversary, Descent, Privacy, TrainConfig, pgd

Tensor = Any  # this folder imports no torch
_MOST_EXACT_INPUTS, _MOST_EXACT_MULTIPLICATIONS, _SAMPLED_INPUTS = 128, 1_000_000, 4


@dataclass(frozen=True)
class Step:
    """The functions from which a method computes the loss of one batch."""

    logits: Callable[[Tensor], Tensor]
    perturb: Callable[[Tensor, Tensor], Tensor]
    """Takes inputs and labels to the inputs that the method's adversary makes. With none, they are unchanged."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """Takes logits and labels to a loss for each row: cross-entropy, or for a numeric target the squared error."""


class Method(Config):
    """Each field that a subclass adds is a setting of the spec's `train` section, and a part of its models' keys."""

    LABEL: ClassVar[str] = "a method that this version of leakgrid doesn't have"
    """Completes the report's sentence "NAME is ..."."""
    STYLE: ClassVar[tuple[str, str, list[float]]] = ("#56B4E9", "triangle-right", [3, 1])
    """Its colour, point shape and dashes. The colours are Okabe and Ito's, which survive colour blindness."""
    USES_EPSILON: ClassVar[bool] = True
    """If not, it has one cell for each n, shown with ε = 0. If so, at ε = 0 it is standard training."""
    IS_DEFENCE: ClassVar[bool] = False
    """A sweep with such a method has a report that begins with which cell leaks least."""
    PROMISES: ClassVar[tuple[str, ...]] = ()
    """Settings that are refused without the method, so that nobody believes that they are in force."""

    name: str

    def objection(self, model: ModelConfig, data: DataConfig) -> str | None:
        """Why it can't train this model with these settings, if it can't. It completes "NAME ..."."""
        return None

    def adversary(self) -> Adversary | None:
        return None

    def privacy(self, model: ModelConfig, data: DataConfig, n: int, descent: Descent) -> Privacy | None:
        """Return how batches are sampled, and their gradients clipped and made noisy, if they are."""
        return None

    def losses(self, step: Step, x: Tensor, y: Tensor) -> Tensor:
        """Return a loss for each row of the batch. Training descends on their mean."""
        return step.loss(step.logits(step.perturb(x, y)), y)

    def settings(self) -> dict[str, Any]:
        """The values in force, under their names in the `train` section."""
        return self.model_dump(mode="json", exclude={"name"}, exclude_none=True)


class Standard(Method):
    LABEL = "training with no adversary"
    STYLE = ("#333333", "circle", [1, 0])
    USES_EPSILON = False


class Fgsm(Method):
    LABEL = "adversarial training with one gradient step"
    STYLE = ("#E69F00", "triangle-up", [6, 3])

    def adversary(self) -> Adversary:
        return FGSM


class FgsmRandomStart(Method):
    """With the step of Wong, Rice and Kolter, "Fast is better than free"."""

    LABEL = "adversarial training with one gradient step from a random start"
    STYLE = ("#CC79A7", "triangle-down", [7, 2, 1.5, 2])

    def adversary(self) -> Adversary:
        return Adversary(steps=1, step_size=1.25, random_start=True)


class NoisyFgsm(Method):
    """N-FGSM, of de Jorge et al., "Make Some Noise". The noise keeps one step from overfitting catastrophically."""

    LABEL = "adversarial training with one gradient step from a noisy copy of the row"
    STYLE = ("#D55E00", "triangle-right", [5, 2])

    def adversary(self) -> Adversary:
        return FGSM.model_copy(update={"noise": 2.0})


class Pgd(Method):
    LABEL = "adversarial training with several gradient steps"
    STYLE = ("#0072B2", "square", [2, 2])

    pgd_steps: Annotated[Whole, Field(ge=1, le=10_000)] = 10
    pgd_step_size: Annotated[Number, Field(gt=0, le=2)] | None = Field(None, exclude=True)
    """Keys have the adversary's, so that the default is the same model whether or not it is written out."""

    def adversary(self) -> Adversary:
        return pgd(self.pgd_steps, self.pgd_step_size)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"pgd_step_size": self.adversary().step_size}


class Trades(Pgd):
    """After Zhang et al., "Theoretically Principled Trade-off between Robustness and Accuracy"."""

    LABEL = "adversarial training that keeps the outputs steady around each row"
    STYLE = ("#56B4E9", "triangle-left", [1, 2])
    IS_DEFENCE = True

    trades_beta: Annotated[Number, Field(ge=0)] = 6.0

    def objection(self, model: ModelConfig, data: DataConfig) -> str | None:
        return None if data.labels else "needs classes, and these data have a numeric target"

    def adversary(self) -> Adversary:
        return super().adversary().model_copy(update={"goal": "divergence", "random_start": False})

    def losses(self, step: Step, x: Tensor, y: Tensor) -> Tensor:
        moved = step.perturb(x, y)
        clean = step.logits(x)
        return step.loss(clean, y) + self.trades_beta * divergence(clean, step.logits(moved))


def divergence(logits: Tensor, others: Tensor) -> Tensor:
    """Return KL(softmax(logits) ‖ softmax(others)) for each row."""
    own = logits.log_softmax(1)
    return (own.exp() * (own - others.log_softmax(1))).sum(1)


class DpSgd(Method):
    """After Abadi et al., "Deep Learning with Differential Privacy"."""

    LABEL = "differentially private training, which clips each row's gradient and adds noise"
    STYLE = ("#009E73", "diamond", [5, 2, 1, 2])
    USES_EPSILON = False
    IS_DEFENCE = True
    PROMISES = ("dp_epsilon", "noise_multiplier")

    dp_epsilon: Annotated[Number, Field(ge=0.05, le=100)] | None = None
    noise_multiplier: Annotated[Number, Field(ge=0.01, le=10_000)] | None = None
    dp_delta: Annotated[Number, Field(ge=1e-10, le=0.1)] = USUAL_DELTA
    clip_norm: Annotated[Number, Field(gt=0)] = 1.0
    fil_coordinates: Annotated[Whole, Field(ge=0)] | None = None

    @field_validator("fil_coordinates")
    @classmethod
    def _has_an_error(cls, coordinates: int | None) -> int | None:
        return 2 if coordinates == 1 else coordinates  # one sample can't show its own error

    def objection(self, model: ModelConfig, data: DataConfig) -> str | None:
        if not (self.dp_epsilon or self.noise_multiplier):
            return (
                "needs a privacy budget. Set train.dp_epsilon, for which 1 and 8 are usual, or train.noise_multiplier"
            )
        if self.dp_epsilon and self.noise_multiplier:
            return "takes train.dp_epsilon or train.noise_multiplier, and not both, since each decides the other"
        if mixing := model.mixing(data):
            return (
                f"must clip each row's gradient by itself, and {mixing}. Use nn.GroupNorm or nn.LayerNorm in place of "
                "BatchNorm, and keep no statistics of the batches"
            )
        return None

    def privacy(self, model: ModelConfig, data: DataConfig, n: int, descent: Descent) -> Privacy:
        batch, per_epoch = min(descent.batch_size, n), math.ceil(n / descent.batch_size)
        run = batch / n, descent.epochs * per_epoch, self.dp_delta
        noise = self.noise_multiplier or noise_for(self.dp_epsilon or 0, *run)
        return Privacy(
            noise_multiplier=noise,
            clip_norm=self.clip_norm,
            sample_rate=batch / n,
            batch_size=batch,
            steps_per_epoch=per_epoch,
            fil_coordinates=self._coordinates(model, data),
            target_scale=None if data.labels else "non-members",
            epsilon=epsilon_of(noise, *run),
            delta=self.dp_delta,
        )

    def _coordinates(self, model: ModelConfig, data: DataConfig) -> int:
        """By default all the inputs, which is exact, where that is cheap."""
        inputs = math.prod(data.input_shape)
        is_cheap = inputs <= _MOST_EXACT_INPUTS and inputs * model.multiplications(data) <= _MOST_EXACT_MULTIPLICATIONS
        usual = inputs if is_cheap else _SAMPLED_INPUTS
        return 0 if model.jump(data) else min(usual if self.fil_coordinates is None else self.fil_coordinates, inputs)


class ClosedForm(Method):
    """A method that a formula or a solver carries out, and that takes no gradient steps."""


class RobustExact(ClosedForm):
    LABEL = "the exact minimiser of the worst-case loss"
    STYLE = ("#009E73", "cross", [10, 3])


class Hayes(ClosedForm):
    LABEL = "the estimator of Hayes's Eq. 13"
    STYLE = ("#D55E00", "diamond", [4, 4])


METHODS: dict[str, type[Method]] = {
    "standard": Standard,
    "fgsm": Fgsm,
    "fgsm_rs": FgsmRandomStart,
    "n_fgsm": NoisyFgsm,
    "pgd": Pgd,
    "trades": Trades,
    "dp_sgd": DpSgd,
    "robust_exact": RobustExact,
    "hayes": Hayes,
}


def make_method(name: str, train: TrainConfig | None = None) -> Method:
    """Return the method, with those of its settings that `train` gives."""
    given = train.model_dump(include=set(METHODS[name].model_fields), exclude_none=True) if train else {}
    return METHODS[name](name=name, **given)


def is_left_out_of_keys(method: Method) -> bool:
    """True for the methods whose stored keys name only their adversary. Never add to these lists."""
    is_old = method.name in ("standard", "fgsm", "fgsm_rs", "pgd", "robust_exact", "hayes")
    return is_old and method.settings().keys() <= {"pgd_steps", "pgd_step_size"}


class _TrainSection(TrainConfig):
    def __reduce__(self) -> tuple[Any, ...]:  # pickle can't find a class that was made at run time
        return train_config, (self.model_dump(),)


def train_section() -> type[TrainConfig]:
    """Return the class that reads a spec's `train` section: the shared settings, and those of every method."""
    return _section_for(tuple(METHODS.values()))


def train_config(settings: dict[str, Any]) -> TrainConfig:
    return train_section().model_validate(settings)


@cache
def _section_for(methods: tuple[type[Method], ...]) -> type[TrainConfig]:
    fields = {name: field for method in methods for name, field in method.model_fields.items() if name != "name"}
    optional: dict[str, Any] = {name: (field.rebuild_annotation() | None, None) for name, field in fields.items()}
    return create_model("TrainSection", __base__=_TrainSection, **optional)
