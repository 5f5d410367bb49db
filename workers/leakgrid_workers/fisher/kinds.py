"""Which FIL a model gets, and when it can have none."""

from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.fisher.softmax import is_tractable
from leakgrid_workers.recipe import Recipe


def fil_kind(recipe: Recipe) -> str:
    if recipe.trainer == "linear_loss":
        return "marginal"
    return "proxy" if recipe.descent else "exact"


def fil_obstacle(recipe: Recipe) -> str | None:
    """The flag that says why FIL is left empty, if it is."""
    if recipe.trainer == "linear_loss":
        assert isinstance(recipe.data, Gaussian)
        if recipe.n < 2:
            return "no_fil_single_row"
        return "no_fil_leftover" if recipe.descent and recipe.epsilon > recipe.data.mu else None
    features = recipe.model.feature_count(recipe.data)
    if recipe.trainer != "binary" and not is_tractable(recipe.n, features, recipe.data.num_classes):
        return "no_fil_too_large"
    return None
