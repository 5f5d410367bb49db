"""The families that take gradient steps in torch and end in a softmax layer: softmax regression, and networks."""

import importlib
import math
from typing import Any

from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.families.family import Family, Trained, Work
from leakgrid_workers.fisher.softmax import MAX_HESSIAN_SIDE, is_tractable
from leakgrid_workers.settings.methods import METHODS, ClosedForm
from leakgrid_workers.settings.models import BuiltIn, Convex, Mlp, ModelConfig, Network, SmallCnn
from leakgrid_workers.settings.own_models import FrozenBackbone, OwnModel
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.settings.train import Descent, TrainConfig
from leakgrid_workers.signals import Scoring

NETWORK_TRAINING = {"batch_size": 50, "lr": 0.05, "schedule": "cosine", "momentum": 0.9, "weight_decay": 5e-4}
_OF_OPTIMISERS = {"adam": {"lr": 1e-3, "weight_decay": 0.0}, "adamw": {"lr": 1e-3, "weight_decay": 0.01}}
"""torch's defaults."""
_OF_REGRESSION = {"lr": 0.01}
"""The squared error's gradient has no bound, and diverges at the rate that suits classes."""
_NETWORKS_ONLY = ("precision", "optimiser", "label_smoothing")
_SECONDS_PER_MULTIPLICATION, _SECONDS_PER_PASS = 8e-11, 1.5e-4


class _TorchFamily(Family):
    USES_TORCH = True
    TAKES_NOISE = True

    def methods(self) -> list[str]:
        return [name for name, method in METHODS.items() if not issubclass(method, ClosedForm)]

    def scoring(self, recipe: Recipe, wanted: Scoring) -> Scoring:
        """DP-SGD finds its FIL as it trains, and so needs no last layer's Hessian."""
        of_the_head = dict.fromkeys(["head_l2", "kronecker"]) if recipe.privacy else self._head_settings(recipe, wanted)
        return wanted.model_copy(update=of_the_head)

    def _head_settings(self, recipe: Recipe, wanted: Scoring) -> dict[str, Any]:
        raise NotImplementedError

    def notes(self, recipe: Recipe, scoring: Scoring) -> list[str]:
        found, privacy = [], recipe.privacy
        if not recipe.model.can_be_attacked(recipe.data):
            found.append("The model passes no gradient to its input, so it gets no adversarial attack.")
        if isinstance(recipe.model, OwnModel) and (names := recipe.model.misread_codes(recipe.data)):
            found.append(
                f"The model uses {', '.join(map(repr, names[:10]))} in whole steps, as an embedding does. If those "
                "are codes, list them in data.codes, or they are scaled and attacked as quantities."
            )
        if privacy and (jump := recipe.model.jump(recipe.data)):
            remedy = "Set model.activation to gelu or tanh." if isinstance(recipe.model, BuiltIn) else ""
            found.append(f"dp_sgd has no FIL here, since {jump} can make the gradient jump. {remedy}".strip())
        if privacy and privacy.delta * recipe.n >= 1:
            found.append(f"At n = {recipe.n:,}, a train.dp_delta of 1/n or more allows a whole row to be given away.")
        return found

    def flags(self, recipe: Recipe) -> list[str]:
        data = recipe.data
        raised = {
            "group_norm": isinstance(recipe.model, BuiltIn) and recipe.model.HAS_NORM,
            "dp_unprotected_scaling": data.fitted_on == "members",
        }
        is_random = isinstance(recipe.model, OwnModel) and recipe.model.trial(data).is_random
        return [flag for flag in raised if raised[flag] and recipe.privacy] + ["random_outputs"] * is_random

    def fil_kind(self, recipe: Recipe, scoring: Scoring) -> str:
        if recipe.privacy:
            return "private_sgd"
        return "proxy" if recipe.descent or scoring.kronecker else "exact"

    def fil_obstacle(self, recipe: Recipe, scoring: Scoring) -> str | None:
        if recipe.privacy and recipe.model.jump(recipe.data):
            return "no_fil_not_smooth"
        if recipe.privacy:
            return None if recipe.privacy.fil_coordinates else "no_fil_not_accounted"
        if not (features := recipe.model.feature_count(recipe.data)):
            return "no_fil_no_head"
        fits = features <= MAX_HESSIAN_SIDE if scoring.kronecker else _full_hessian_fits(recipe)
        return None if fits else "no_fil_too_large"

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        # In forward passes, a training step costs 3 and each step of an attack 2.
        n, features, classes = recipe.n, recipe.model.feature_count(recipe.data), recipe.data.num_classes
        forward = recipe.model.multiplications(recipe.data) * _SECONDS_PER_MULTIPLICATION
        total = 0.05 + 3 * n * forward
        if scoring:
            total += (
                n
                * forward
                * 2
                * (scoring.pgd_steps or 0)
                * (2 if scoring.attack_members or scoring.margins_only else 1)
            )
        if scoring and not (scoring.margins_only or recipe.privacy or self.fil_obstacle(recipe, scoring)):
            width = min(features, n)
            factored = 3e-10 * features**3 + 5e-8 * n * features * (classes + 20)
            total += factored if scoring.kronecker else 1e-9 * n * width**3 + 1e-10 * (classes * width) ** 3
        if recipe.descent and trains:
            passes = 3 + 2 * (recipe.adversary.steps if recipe.adversary else 0)
            batches = math.ceil(n / recipe.descent.batch_size)
            epoch = passes * (n * forward + batches * _SECONDS_PER_PASS)
            if recipe.privacy:  # a step costs two plain ones, and each coordinate of its FIL four
                coordinates = recipe.privacy.fil_coordinates if scoring and not scoring.margins_only else 0
                epoch = 2 * epoch + 4 * passes * (
                    coordinates * n * forward + (coordinates > 0) * batches * _SECONDS_PER_PASS
                )
            total += recipe.descent.epochs * epoch
        return total


class SoftmaxFamily(_TorchFamily):
    """Standard training is solved to optimality. Any other method descends from there."""

    TRAINER = "leakgrid_workers.families.neural.softmax"

    def with_training(self, recipe: Recipe, train: TrainConfig) -> Recipe:
        if recipe.method.name == "standard":
            return recipe
        model = recipe.model
        assert isinstance(model, Convex)
        defaults = {"epochs": 300, "batch_size": 250, "lr": 16 / model.feature_count(recipe.data)}
        if isinstance(model, FrozenBackbone):  # its features have length 1, and each step is costly
            defaults = {"epochs": 10, "batch_size": 32, "lr": 0.5}
        # It keeps the objective of its standard twin, so the penalty is model.l2.
        fixed = train.model_copy(update={"weight_decay": model.l2, "augment": False} | dict.fromkeys(_NETWORKS_ONLY))
        return _with_descent(recipe, defaults | {"schedule": "cosine", "momentum": 0.9}, fixed)

    def _head_settings(self, recipe: Recipe, wanted: Scoring) -> dict[str, Any]:
        kronecker = not _full_hessian_fits(recipe) if wanted.kronecker is None else wanted.kronecker
        return {"kronecker": kronecker, "head_l2": None}

    def has_exact_fil(self, recipe: Recipe, kronecker: bool) -> bool:
        features = recipe.model.feature_count(recipe.data)  # the shortcut for few rows gives η and nothing else
        return not (recipe.descent or kronecker) and is_tractable(features, features, recipe.data.num_classes)


class NetworkFamily(_TorchFamily):
    TRAINER = "leakgrid_workers.families.neural.network"
    COMPRESSES_WEIGHTS = False  # they would shrink by a few per cent, at seconds apiece

    def with_training(self, recipe: Recipe, train: TrainConfig) -> Recipe:
        assert isinstance(recipe.model, Network)
        defaults = NETWORK_TRAINING | recipe.model.DEFAULT_TRAINING | ({} if recipe.data.labels else _OF_REGRESSION)
        return _with_descent(recipe, defaults | _OF_OPTIMISERS.get(train.optimiser or "", {}), train)

    def augments(self, model: ModelConfig, data: DataConfig, train: TrainConfig) -> bool:
        assert isinstance(model, Network)
        return data.is_pixels and bool(
            model.DEFAULT_TRAINING.get("augment") if train.augment is None else train.augment
        )

    def train_settings(self, recipe: Recipe) -> dict[str, Any]:
        settings = super().train_settings(recipe)
        unsmoothed = {"label_smoothing": 0.0} if recipe.data.labels else {}
        absent = {"precision": "fp32", "optimiser": "sgd"} | unsmoothed if recipe.descent else {}
        return settings | {name: settings.get(name, value) for name, value in absent.items()}

    def _head_settings(self, recipe: Recipe, wanted: Scoring) -> dict[str, Any]:
        assert isinstance(recipe.model, Network)
        by_default = recipe.model.FACTORED_FIL or not _full_hessian_fits(recipe)
        kronecker = by_default if wanted.kronecker is None else wanted.kronecker
        return {"kronecker": kronecker and bool(recipe.data.labels)}

    def card_share(self, recipe: Recipe) -> float:
        """A small model leaves a card idle between its kernels. Within these limits it should take under 2 GB."""
        model, data = recipe.model, recipe.data
        assert recipe.descent is not None
        batch = max(min(recipe.descent.batch_size, recipe.n), model.scoring_batch(data))
        is_small = (
            isinstance(model, Mlp | SmallCnn)
            and model.multiplications(data) * batch <= 10**9
            and 2 * recipe.n * math.prod(data.input_shape) <= 2 * 10**8
            and model.feature_count(data) * data.num_classes <= 2_000
        )
        return 0.25 if is_small else 1.0

    def can_stack(self, recipe: Recipe) -> bool:
        model, descent = recipe.model, recipe.descent
        assert descent is not None
        return (
            isinstance(model, Mlp)
            and not (descent.augment or descent.is_mixed or descent.audit_epochs or descent.optimiser or model.dropout)
            and not (recipe.privacy or recipe.canaries or model.activation != "relu")
            and not (
                recipe.adversary and (recipe.adversary.norm or recipe.adversary.goal)
            )  # their rounding is unchecked
            and bool(recipe.data.labels)
            and recipe.threads == 1
            and model.multiplications(recipe.data) <= 25_000  # beyond this, arithmetic outweighs the overhead
            and recipe.n * math.prod(recipe.data.input_shape) <= 1_000_000
            and min(model.hidden) >= 8  # a narrower layer can be all zeros, which would pass any test of rounding
        )

    def train_stack(self, works: list[Work], scorings: list[Scoring | None]) -> list[Trained] | None:
        return importlib.import_module("leakgrid_workers.families.neural.stack").train_exactly(works, scorings)


class OwnLoopFamily(NetworkFamily):
    """A user's module, which their own `model.fit` trains."""

    def methods(self) -> list[str]:
        return ["standard"]

    def with_training(self, recipe: Recipe, train: TrainConfig) -> Recipe:
        return recipe

    def augments(self, model: ModelConfig, data: DataConfig, train: TrainConfig) -> bool:
        return False

    def fil_kind(self, recipe: Recipe, scoring: Scoring) -> str:
        return "proxy"

    def seconds(self, recipe: Recipe, scoring: Scoring | None, count: int, trains: bool) -> float:
        return super().seconds(recipe, scoring, count, trains) + trains

    def card_share(self, recipe: Recipe) -> float:
        return 1.0

    def can_stack(self, recipe: Recipe) -> bool:
        return False


def _with_descent(recipe: Recipe, defaults: dict[str, Any], train: TrainConfig) -> Recipe:
    settings = defaults | train.model_dump(include=set(Descent.model_fields), exclude_none=True)
    settings["precision"] = "bf16" if train.precision == "bf16" else None
    settings["optimiser"] = None if train.optimiser == "sgd" else train.optimiser
    settings["label_smoothing"] = (train.label_smoothing if recipe.data.labels else None) or None
    settings["augment"] = settings.get("augment", False) and recipe.data.is_pixels
    # Audit epochs past the end are dropped, so that a spec can be shortened by train.epochs alone.
    audited = {min(epoch, settings["epochs"]) for epoch in train.audit_epochs or ()}
    settings["audit_epochs"] = tuple(sorted(audited | {settings["epochs"]})) if audited else None
    descent, adversary = Descent(**settings), recipe.method.adversary()
    if privacy := recipe.method.privacy(recipe.model, recipe.data, recipe.n, descent):
        descent = descent.model_copy(update={"precision": None})  # a rounded norm could let a gradient past its clip
    adversary = adversary and adversary.model_copy(update={"norm": train.ball})
    return recipe.model_copy(update={"descent": descent, "adversary": adversary, "privacy": privacy})


def _full_hessian_fits(recipe: Recipe) -> bool:
    """Whether the unfactored Hessian of the last layer is small enough to invert."""
    return is_tractable(recipe.n, recipe.model.feature_count(recipe.data), max(recipe.data.num_classes, 2))
