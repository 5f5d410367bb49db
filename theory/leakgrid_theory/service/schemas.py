"""Requests and responses. A number that is infinite or undefined goes out as null."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from leakgrid_theory._overlay import Method, Metric
from leakgrid_theory.tables import CurveMetric, Model

MAX_VALUES = 100_000
MAX_MEMBERSHIP_VALUES = 1_000
MAX_MEASUREMENTS = 2_000

Scale = Annotated[float, Field(ge=1e-9, le=1e9)]
Radius = Annotated[float, Field(ge=0, le=1e9)]
Size = Annotated[int, Field(ge=1, le=1_000_000_000)]
Radii = Annotated[list[Radius], Field(min_length=1, max_length=100, description="Repeat it for several radii.")]
Amount = Annotated[float, Field(ge=0, le=1e100)]


class Strict(BaseModel):
    # A misspelt parameter must not fall back to its default unnoticed.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ModelFields(Strict):
    d: Size = 100
    mu: Scale = 1.0
    sigma: Scale = 1.0
    gamma: Scale = 1.0
    label_noise: Annotated[float, Field(ge=0, lt=0.5, description="The share of labels flipped.")] = 0.0

    def model(self) -> Model:
        return Model(self.d, self.mu, self.sigma, self.gamma, self.label_noise)


class CurvesQuery(ModelFields):
    epsilon: Radii
    n: Annotated[list[Size], Field(max_length=2_000, description="Without it, sizes run from 1 to n_max.")] = []
    n_max: Size = 100
    points: Annotated[int, Field(ge=2, le=10_000, description="The most sizes from 1 to n_max.")] = 50
    metric: Annotated[list[CurveMetric], Field(min_length=1, max_length=5)] = ["loss_gap"]

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        each = (len(self.n) or min(self.points, self.n_max)) * (1 + 2 * len(self.epsilon))
        if (values := each * len(self.metric)) > MAX_VALUES:
            raise ValueError(f"n or points, epsilon and metric make {values:,} values, and the limit is {MAX_VALUES:,}")
        if each > MAX_MEMBERSHIP_VALUES and any(metric.startswith("membership") for metric in self.metric):
            raise ValueError(
                f"n or points and epsilon make {each:,} values, and membership's limit is {MAX_MEMBERSHIP_VALUES:,}"
            )
        return self


class Curve(BaseModel):
    metric: CurveMetric
    estimator: Literal["standard", "robust_exact", "hayes"]
    epsilon: float
    values: list[float | None]


class Curves(BaseModel):
    model: ModelFields
    n: list[int]
    curves: list[Curve]


class RegimesQuery(ModelFields):
    epsilon: Radii
    max_gap: Annotated[float | None, Field(ge=1e-100, le=1e100, description="Asks for n_for_max_gap.")] = None


class Regime(BaseModel):
    epsilon: float
    estimator: Literal["robust_exact", "hayes"]
    crossover_n: float | None
    threshold_n: float | None
    root_n: float | None
    root_n_low: float | None
    root_n_high: float | None
    minimum_n: float | None
    minimum_gap: float | None
    n_for_max_gap: float | None = None
    generalisation_chen_n: float | None
    generalisation_hayes_n: float | None
    generalisation_peak_n: float | None


class Regimes(BaseModel):
    model: ModelFields
    bayes_accuracy: float
    regimes: list[Regime]
    note: str


class MapQuery(ModelFields):
    n_max: Size = 100
    epsilon_max: Annotated[Scale | None, Field(description="By default 2.5 mu.")] = None
    points: Annotated[int, Field(ge=2, le=300, description="Along each side.")] = 40


class Map(BaseModel):
    model: ModelFields
    n: list[int]
    epsilon: list[float]
    n_edges: Annotated[list[float], Field(description="Where the tiles of a drawing meet.")]
    epsilon_edges: list[float]
    log10_ratio: Annotated[
        list[list[float | None]], Field(description="robust_exact over standard, by epsilon then n.")
    ]
    crossover_n: list[float | None]


class Point(Strict):
    model_config = ConfigDict(strict=True)

    n: Size
    epsilon: Radius
    metric: Metric = "loss_gap"
    method: Method = "robust_exact"
    value: Annotated[float, Field(ge=-1e100, le=1e100)]
    standard_error: Amount | None
    repeats: Size | None = None
    tolerance: Amount = 0.0
    converged: bool = True
    label: Annotated[str, Field(max_length=200)] = ""

    @field_validator("value")
    @classmethod
    def _share(cls, value: float, info: ValidationInfo) -> float:
        if info.data.get("metric", "loss_gap") != "loss_gap" and not 0 <= value <= 1:
            raise ValueError("must be from 0 to 1 for a membership metric")
        return value


class OverlayBody(ModelFields):
    model_config = ConfigDict(strict=True)

    points: Annotated[list[Point], Field(min_length=1, max_length=MAX_MEASUREMENTS)]


class SweepEntry(BaseModel):
    id: str
    name: str
    state: str


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Refusal(BaseModel):
    detail: list[Problem]
