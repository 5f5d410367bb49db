"""The families that need NumPy alone: Hayes's linear loss, least squares, and two-class logistic regression."""

import math
from typing import ClassVar

from leakgrid_workers.data.config import DataConfig, Gaussian
from leakgrid_workers.families.family import Family
from leakgrid_workers.families.neural.family import SoftmaxFamily
from leakgrid_workers.settings.methods import ClosedForm, make_method
from leakgrid_workers.settings.models import Convex, LinearLoss, ModelConfig
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.settings.train import Descent, TrainConfig
from leakgrid_workers.signals import Scoring


class LinearLossFamily(Family):
    TRAINER = "leakgrid_workers.families.linear.linear_loss"
    LACKS_SIGNALS = ("logits", "adversarial_margin")
    TAKES_L2 = TAKES_CANARIES = False  # the theory that it is there to test has neither

    def methods(self) -> list[str]:
        # It trains on the exact worst case, which fgsm_rs's one step from a random start falls short of.
        return ["standard", "fgsm", "pgd", "robust_exact", "hayes"]

    def with_training(self, recipe: Recipe, train: TrainConfig) -> Recipe:
        if isinstance(recipe.method, ClosedForm):
            return recipe.model_copy(update={"closed_form": recipe.method.name})
        data, model, n = recipe.data, recipe.model, recipe.n
        assert isinstance(data, Gaussian)
        assert isinstance(model, LinearLoss)
        scale = max(data.mu, data.sigma)
        # Descent blurs the minimiser's threshold by about scale/epochs, which must stay small beside σ/√n.
        epochs = 500 * min(100, math.ceil(math.sqrt(n / 20) * scale / data.sigma))
        defaults = Descent(epochs=epochs, batch_size=n, lr=0.2 * model.gamma / scale, schedule="linear")
        descent = defaults.model_copy(update=train.model_dump(include={"epochs", "lr", "schedule"}, exclude_none=True))
        # One step finds the worst case, so pgd is fgsm.
        method = make_method("fgsm") if recipe.epsilon else recipe.method
        return recipe.model_copy(update={"descent": descent, "method": method})

    def fil_kind(self, recipe: Recipe, scoring: Scoring) -> str:
        return "marginal"

    def fil_obstacle(self, recipe: Recipe, scoring: Scoring) -> str | None:
        assert isinstance(recipe.data, Gaussian)
        if recipe.data.label_noise:
            return "no_fil_label_noise"
        if recipe.n < 2:
            return "no_fil_single_row"
        return "no_fil_leftover" if recipe.descent and recipe.epsilon > recipe.data.mu else None

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        steps = recipe.descent.epochs if recipe.descent and trains else 0
        per_value = 2e-7 if scoring and not self.fil_obstacle(recipe, scoring) else 5e-8
        per_coordinate = 4e-9 * steps + recipe.n * per_value
        return 0.005 + 1e-5 * steps + count * (6e-5 + recipe.model.feature_count(recipe.data) * per_coordinate)

    def repeats_per_job(self, data: DataConfig, model: ModelConfig, n: int) -> int:
        return max(1, min(500, 2_000_000 // (n * model.feature_count(data))))

    def pooled_shadows(self, n: int) -> int:
        """A threshold from one tiny shadow would be mostly noise."""
        return 10 * min(200, math.ceil(1000 / n))


class LeastSquaresFamily(Family):
    TRAINER = "leakgrid_workers.families.linear.least_squares"
    TAKES_NOISE = True
    LACKS_SIGNALS: ClassVar[tuple[str, ...]] = ("logits",)

    def fil_kind(self, recipe: Recipe, scoring: Scoring) -> str:
        return "exact"

    def has_exact_fil(self, recipe: Recipe, kronecker: bool) -> bool:
        return True

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        features, fits = recipe.model.feature_count(recipe.data), 1.0
        if trains and recipe.irfil:
            fits += recipe.irfil
        if scoring and recipe.irfil and not self.lacks_true_eta(recipe):
            fits += 3 * features * recipe.irfil  # a pass back through the updates for each weight
        if scoring and scoring.attribute_draws:
            fits += self._fits_to_infer(recipe.n, scoring.attribute_draws)
        return 0.02 + 2e-9 * features**2 * (recipe.n + features) * fits

    def _fits_to_infer(self, n: int, draws: int) -> float:
        """What attribute inference costs, counted in fits of the model."""
        return draws / 20


class BinaryFamily(LeastSquaresFamily):
    """Two-class logistic regression, which is likewise solved to optimality."""

    TRAINER = "leakgrid_workers.families.linear.binary"
    LACKS_SIGNALS = ()
    _SOLVED = ("standard", "fgsm", "pgd", "robust_exact")

    def methods(self) -> list[str]:
        return list(dict.fromkeys([*self._SOLVED, *SoftmaxFamily().methods()]))

    def with_training(self, recipe: Recipe, train: TrainConfig) -> Recipe:
        """The ℓ∞ worst case has a closed form, so its methods are all one. Others descend, as softmax regression."""
        if recipe.method.name in self._SOLVED and not (recipe.epsilon and train.ball):
            return recipe.model_copy(update={"method": make_method("robust_exact")})
        assert isinstance(recipe.model, Convex)
        # Two rows of ±w/2 have half of w's squared length.
        as_softmax = {"trainer": "softmax", "model": recipe.model.model_copy(update={"l2": 2 * recipe.model.l2})}
        return SoftmaxFamily().with_training(recipe.model_copy(update=as_softmax), train)

    def notes(self, recipe: Recipe, scoring: Scoring) -> list[str]:
        if scoring.attribute_draws and recipe.n > 5000:
            return ["The white-box attack refits logistic regression for every member, which is slow at this n."]
        return []

    def _fits_to_infer(self, n: int, draws: int) -> float:
        return n / 10
