"""Every family by its name, and the recipe that a cell's settings come to."""

from collections.abc import Iterable

from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.families.black_box.family import EstimatorFamily, GivenFamily, GivenTorchFamily
from leakgrid_workers.families.family import Family
from leakgrid_workers.families.linear.family import BinaryFamily, LeastSquaresFamily, LinearLossFamily
from leakgrid_workers.families.neural.family import NetworkFamily, OwnLoopFamily, SoftmaxFamily
from leakgrid_workers.settings.methods import ClosedForm, make_method
from leakgrid_workers.settings.models import ModelConfig
from leakgrid_workers.settings.recipe import Recipe
from leakgrid_workers.settings.train import TrainConfig

# These names are part of stored keys, so none may change.
FAMILIES: dict[str, Family] = {
    "linear_loss": LinearLossFamily(),
    "least_squares": LeastSquaresFamily(),
    "binary": BinaryFamily(),
    "softmax": SoftmaxFamily(),
    "network": NetworkFamily(),
    "own_loop": OwnLoopFamily(),
    "estimator": EstimatorFamily(),
    "given": GivenFamily(),
    "given_torch": GivenTorchFamily(),
}


def family_of(recipe: Recipe) -> Family:
    return FAMILIES[recipe.trainer]


def card_share(recipes: Iterable[Recipe]) -> float:
    """How much of a GPU each task of a sweep asks for under `gpus: auto`. 0 if none has a use for one."""
    return max((family_of(recipe).card_share(recipe) for recipe in recipes), default=0.0)


def resolve(
    data: DataConfig,
    model: ModelConfig,
    train: TrainConfig,
    *,
    seed: int,
    n: int,
    epsilon: float,
    method: str,
    threads: int = 1,
    canaries: int = 0,
) -> Recipe:
    """Fill in defaults, and drop whatever can't affect this model."""
    chosen = make_method(method, train)
    if chosen.USES_EPSILON and not epsilon:  # with no adversary left, methods of one kind share their models
        chosen = make_method("robust_exact" if isinstance(chosen, ClosedForm) else "standard")
    recipe = Recipe(
        trainer=model.family(data),
        data=data,
        model=model,
        method=chosen,
        seed=seed,
        n=n,
        epsilon=epsilon if chosen.USES_EPSILON else 0.0,
        threads=threads,
        canaries=canaries or None,
        irfil=train.irfil or None,
        irfil_attribute=data.attribute_name(train.irfil_attribute) if train.irfil and train.irfil_attribute else None,
    )
    return family_of(recipe).with_training(recipe, train)
