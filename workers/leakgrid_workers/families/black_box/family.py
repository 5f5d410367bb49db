"""The families whose models leakgrid can only ask for predictions. They have no gradients, so no adversary."""

import math

from leakgrid_workers.families.family import Family
from leakgrid_workers.settings.estimators import Estimator
from leakgrid_workers.settings.existing import GivenModel
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.signals import Scoring


class EstimatorFamily(Family):
    """A scikit-learn estimator, or whatever a user's `fit(x, y)` returns."""

    TRAINER = "leakgrid_workers.families.black_box.estimator"
    LACKS_SIGNALS = ("adversarial_margin",)

    def scoring(self, recipe: Recipe, wanted: Scoring) -> Scoring:
        return Scoring(epsilon=0)

    def notes(self, recipe: Recipe, scoring: Scoring) -> list[str]:
        return recipe.model.notes() if isinstance(recipe.model, Estimator) else []

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        return 0.01 + trains * (0.2 + 2e-5 * recipe.n * math.sqrt(math.prod(recipe.data.input_shape)))


class GivenFamily(EstimatorFamily):
    """The references of a model that the user already has."""

    TRAINER = "leakgrid_workers.families.black_box.reference"

    def fil_kind(self, recipe: Recipe, scoring: Scoring) -> str | None:
        assert isinstance(recipe.model, GivenModel)
        return recipe.model.fil_kind

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        return 1 + 1e-4 * recipe.n


class GivenTorchFamily(GivenFamily):
    """Its `fit` may want a GPU."""

    USES_TORCH = True
