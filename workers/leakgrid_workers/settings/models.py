"""The `model` section of a spec: the built-in kinds."""

import math
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from leakgrid_workers.base.fields import Config, Listed, Number, OneOf, Whole
from leakgrid_workers.data.config import DataConfig, Gaussian

_Width = Annotated[Whole, Field(ge=1, le=65_536)]


class ModelConfig(Config):
    DEFAULT_REPEATS: ClassVar[int] = 6
    BF16_PAYS_ON_CPUS: ClassVar[bool] = False
    """Whether it trains at least 1.3 times as fast in bf16 on a processor that has it."""

    kind: str

    @abstractmethod
    def family(self, data: DataConfig) -> str:
        """The name in `FAMILIES` of the family that trains and scores this model."""

    def imported(self) -> AbstractContextManager[None]:
        """Make any code of the user's importable for a while."""
        return nullcontext()

    def objection(self, data: DataConfig) -> str | None:
        """Why this model can't be trained on these data, if it can't."""
        return None if data.labels else "needs classes, and these data have a numeric target"

    def batch_objection(self, data: DataConfig, fewest_rows: int) -> str | None:
        """Why this model can't be trained on a batch of so few rows, if it can't."""
        return None

    def mixing(self, data: DataConfig) -> str | None:
        """How one row can affect another's gradient in training, if it can."""
        return None

    def jump(self, data: DataConfig) -> str | None:
        """What can make its gradient jump as a row changes, if anything can."""
        return None

    def can_be_attacked(self, data: DataConfig) -> bool:
        """Whether an adversary gets the gradient that it needs."""
        return True

    def feature_count(self, data: DataConfig) -> int:
        """How many inputs the last layer has."""
        return math.prod(data.input_shape)

    def multiplications(self, data: DataConfig) -> int:
        """The rough cost of one example's forward pass, which orders and packs the work."""
        return self.feature_count(data) * data.outputs

    def scoring_batch(self, data: DataConfig) -> int:
        return 250

    @property
    def attachment(self) -> str | None:
        """The key of a large file that each job must be handed."""
        return None

    @property
    def is_rehearsed(self) -> bool:
        """Whether `plan` takes it through a small copy of its jobs, as it does any model that leakgrid didn't write."""
        return False

    @property
    def prefers_bf16(self) -> bool:
        """Whether it trains in bf16 on a GPU by default. An MLP is too small to gain, and a user's code may break."""
        return self.kind in ("small_cnn", "small_resnet", "resnet18", "torchvision")


class LinearLoss(ModelConfig):
    """Hayes's model: the loss −y⟨θ, x⟩ with ‖θ‖∞ ≤ γ."""

    DEFAULT_REPEATS = 1000

    kind: Literal["linear_loss"] = "linear_loss"
    gamma: Annotated[Number, Field(gt=0)] = 1.0

    def family(self, data: DataConfig) -> str:
        return "linear_loss"

    def objection(self, data: DataConfig) -> str | None:
        return None if isinstance(data, Gaussian) else "needs gaussian data"


class Convex(ModelConfig):
    """A linear model with an L2 penalty."""

    l2: float
    intercept: bool = True

    def objection(self, data: DataConfig) -> str | None:
        return "takes at most 5,000 features" if self.feature_count(data) > 5_000 else None


class LeastSquares(Convex):
    """Ridge regression. Two classes are the targets −1 and 1."""

    kind: Literal["least_squares"] = "least_squares"
    l2: Annotated[Number, Field(ge=0)] = 1e-3

    def family(self, data: DataConfig) -> str:
        return "least_squares"

    def objection(self, data: DataConfig) -> str | None:
        advice = ". If the label is a quantity, set data.task: regression" if data.kind == "file" else ""
        return f"needs a numeric target or two classes{advice}" if data.num_classes > 2 else super().objection(data)


class Logistic(Convex):
    """Logistic regression for two classes, and softmax regression for more."""

    kind: Literal["logistic"] = "logistic"
    l2: Annotated[Number, Field(gt=0)] = 1e-3

    def family(self, data: DataConfig) -> str:
        return "binary" if data.num_classes == 2 else "softmax"

    def objection(self, data: DataConfig) -> str | None:
        return ModelConfig.objection(self, data) or super().objection(data)


class Network(ModelConfig):
    DEFAULT_TRAINING: ClassVar[dict[str, Any]]
    """Where it differs from that of all networks."""
    FACTORED_FIL: ClassVar[bool] = False
    """Whether FIL uses the Kronecker-factored Hessian by default, even where the full one would fit."""

    def family(self, data: DataConfig) -> str:
        return "network"

    def objection(self, data: DataConfig) -> str | None:
        return None

    @abstractmethod
    def feature_count(self, data: DataConfig) -> int: ...


class BuiltIn(Network):
    HAS_NORM: ClassVar[bool] = False
    """Whether it has BatchNorm, for which GroupNorm stands in under DP-SGD."""

    # Left out of dumps at their defaults, so that they are no part of the key of a model without them.
    dropout: Annotated[Number, Field(ge=0, lt=1, exclude_if=lambda share: share == 0)] = 0.0
    activation: Annotated[
        str, BeforeValidator(OneOf(["relu", "gelu", "tanh"])), Field(exclude_if=lambda name: name == "relu")
    ] = "relu"

    def jump(self, data: DataConfig) -> str | None:
        return "ReLU" if self.activation == "relu" else None


class Mlp(BuiltIn):
    DEFAULT_TRAINING: ClassVar = {"epochs": 50}

    kind: Literal["mlp"] = "mlp"
    hidden: Annotated[tuple[_Width, ...], Listed, Field(min_length=1, max_length=100)] = (64,)

    def feature_count(self, data: DataConfig) -> int:
        return self.hidden[-1]

    def multiplications(self, data: DataConfig) -> int:
        return sum(a * b for a, b in pairwise([math.prod(data.input_shape), *self.hidden, data.outputs]))


class SmallCnn(BuiltIn):
    """Three stride-2 convolutions and a dense layer. Strides are several times faster than pooling."""

    DEFAULT_TRAINING: ClassVar = {"epochs": 20}
    HAS_NORM = True
    CHANNELS: ClassVar[tuple[int, ...]] = (16, 32, 64)

    kind: Literal["small_cnn"] = "small_cnn"

    def objection(self, data: DataConfig) -> str | None:
        return None if data.is_pixels else "needs images, with no PCA"

    def feature_count(self, data: DataConfig) -> int:
        return 72

    def multiplications(self, data: DataConfig) -> int:
        return 800 * math.prod(data.input_shape[1:])


class SmallResnet(BuiltIn):
    """Five convolutions, two of them residual: a narrow form of that in Page's "How to Train Your ResNet"."""

    DEFAULT_TRAINING: ClassVar = {"epochs": 30, "batch_size": 128, "lr": 0.1, "schedule": "one_cycle", "augment": True}
    FACTORED_FIL = HAS_NORM = BF16_PAYS_ON_CPUS = True
    CHANNELS: ClassVar[tuple[int, ...]] = (32, 64, 128)

    kind: Literal["small_resnet"] = "small_resnet"

    def objection(self, data: DataConfig) -> str | None:
        if not data.is_pixels:
            return "needs images, with no PCA"
        return None if min(data.input_shape[1:]) >= 16 else "needs images of at least 16 × 16 pixels"

    def feature_count(self, data: DataConfig) -> int:
        return 4 * self.CHANNELS[-1]

    def multiplications(self, data: DataConfig) -> int:
        # 14,200 a pixel, each several times cheaper than a narrow network's.
        return 4_000 * math.prod(data.input_shape[1:])


class Resnet18(BuiltIn):
    """The form for small images: a 3 × 3 first convolution, and no pooling after it."""

    DEFAULT_TRAINING: ClassVar = {"epochs": 200, "batch_size": 128, "lr": 0.1, "schedule": "step", "augment": True}
    FACTORED_FIL = HAS_NORM = BF16_PAYS_ON_CPUS = True

    kind: Literal["resnet18"] = "resnet18"

    def objection(self, data: DataConfig) -> str | None:
        return None if data.is_pixels else "needs images, with no PCA"

    def batch_objection(self, data: DataConfig, fewest_rows: int) -> str | None:
        if fewest_rows < 2 and max(data.input_shape[1:], default=9) <= 8:
            return "shrinks these images to one pixel, so BatchNorm needs n from 2 and a batch_size from 3"
        return None

    def feature_count(self, data: DataConfig) -> int:
        return 512

    def multiplications(self, data: DataConfig) -> int:
        # 542,000 a pixel, each several times cheaper than a small network's.
        return 150_000 * math.prod(data.input_shape[1:])


MODEL_KINDS: dict[str, Any] = {
    "linear_loss": LinearLoss,
    "least_squares": LeastSquares,
    "logistic": Logistic,
    "mlp": Mlp,
    "small_cnn": SmallCnn,
    "small_resnet": SmallResnet,
    "resnet18": Resnet18,
}
