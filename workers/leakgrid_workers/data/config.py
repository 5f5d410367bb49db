"""The `data` section of a spec."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator

from leakgrid_workers.fields import Config, Listed, Number, Whole, one_of


class DataConfig(Config):
    kind: str

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def labels(self) -> tuple[int, ...]:
        """The classes as the data set numbers them, in the order of a model's outputs."""

    @property
    def num_classes(self) -> int:
        return len(self.labels)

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


class Gaussian(DataConfig):
    """y = ±1 and x_j ~ N(yμ, σ²)."""

    kind: Literal["gaussian"] = "gaussian"
    d: Annotated[Whole, Field(ge=1, le=1_000_000)] = 100
    mu: Annotated[Number, Field(gt=0)] = 1.0
    sigma: Annotated[Number, Field(gt=0)] = 1.0

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.d,)

    @property
    def labels(self) -> tuple[int, ...]:
        return -1, 1

    @property
    def usual_epsilon(self) -> float:
        return self.mu / 2

    @property
    def normalisation(self) -> tuple[float, float]:
        return 0.0, (self.mu**2 + self.sigma**2) ** 0.5


class Images(DataConfig):
    """A finite set of images with pixels in [0, 1]."""

    SHAPE: ClassVar[tuple[int, int, int]]
    CLASSES: ClassVar[int]
    PEAK: ClassVar[int] = 255
    USUAL_EPSILON: ClassVar[float]
    NORMALISATION: ClassVar[tuple[float, float]]
    MIRRORED: ClassVar[bool] = False
    """Whether a mirror image keeps its class."""

    classes: Annotated[tuple[Whole, ...], Listed] | None = None

    @field_validator("classes")
    @classmethod
    def _known_classes(cls, classes: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if classes is None:
            return None
        if len(set(classes)) < 2 or not set(classes) <= set(range(cls.CLASSES)):
            raise ValueError(f"must name at least two different classes from 0 to {cls.CLASSES - 1}")
        return tuple(sorted(set(classes)))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.SHAPE

    @property
    def labels(self) -> tuple[int, ...]:
        return self.classes or tuple(range(self.CLASSES))

    @property
    def usual_epsilon(self) -> float:
        return self.USUAL_EPSILON

    @property
    def normalisation(self) -> tuple[float, float]:
        return self.NORMALISATION


class Digits(Images):
    """The 1,797 handwritten digits that ship with scikit-learn."""

    SHAPE = (1, 8, 8)
    CLASSES = 10
    PEAK = 16
    USUAL_EPSILON = 0.1
    NORMALISATION = (0.3, 0.4)

    kind: Literal["digits"] = "digits"


class PublishedImages(Images):
    """Images that are read from files, and that their publishers split into training and test rows."""

    TORCHVISION_NAME: ClassVar[str]
    PUBLISHED_ROWS: ClassVar[tuple[int, int]]

    split: Annotated[str, BeforeValidator(one_of(["redraw", "fixed"]))] = "redraw"

    @property
    def fixed_split(self) -> bool:
        return self.split == "fixed"


class Cifar10(PublishedImages):
    SHAPE = (3, 32, 32)
    CLASSES = 10
    USUAL_EPSILON = 8 / 255
    NORMALISATION = (0.47, 0.25)
    MIRRORED = True
    TORCHVISION_NAME = "CIFAR10"
    PUBLISHED_ROWS = (50_000, 10_000)

    kind: Literal["cifar10"] = "cifar10"


class Cifar100(PublishedImages):
    """With the fine labels."""

    SHAPE = (3, 32, 32)
    CLASSES = 100
    USUAL_EPSILON = 8 / 255
    NORMALISATION = (0.48, 0.27)
    MIRRORED = True
    TORCHVISION_NAME = "CIFAR100"
    PUBLISHED_ROWS = (50_000, 10_000)

    kind: Literal["cifar100"] = "cifar100"


class Mnist(PublishedImages):
    SHAPE = (1, 28, 28)
    CLASSES = 10
    USUAL_EPSILON = 0.1
    NORMALISATION = (0.13, 0.31)
    TORCHVISION_NAME = "MNIST"
    PUBLISHED_ROWS = (60_000, 10_000)

    kind: Literal["mnist"] = "mnist"


DATA_KINDS: dict[str, type[DataConfig]] = {
    "gaussian": Gaussian,
    "digits": Digits,
    "mnist": Mnist,
    "cifar10": Cifar10,
    "cifar100": Cifar100,
}
