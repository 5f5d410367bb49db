"""The `audit` section of a spec."""

from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.fields import Config, Listed, Number, Whole, one_of
from leakgrid_workers.recipe import Recipe
from leakgrid_workers.signals import Scoring

_Attack = Annotated[str, BeforeValidator(one_of(ATTACKS))]


class AuditConfig(Config):
    attacks: Annotated[tuple[_Attack, ...], Listed] = ("malt_median", "malt_mean")
    epsilon: Annotated[Number, Field(ge=0)] | None = None
    pgd_steps: Annotated[Whole, Field(ge=1, le=10_000)] = 20
    head_l2: Annotated[Number, Field(gt=0)] = 1e-3
    example_repeats: Annotated[Whole, Field(ge=0)] | None = None

    @field_validator("attacks")
    @classmethod
    def _in_standard_order(cls, attacks: tuple[str, ...]) -> tuple[str, ...]:
        """`malt_median` always runs, because `membership_accuracy` is its accuracy."""
        return tuple(name for name in ATTACKS if name in attacks or name == "malt_median")

    def scoring(self, recipe: Recipe, largest_epsilon: float) -> Scoring:
        """Leaves out what this model's signals don't depend on."""
        return Scoring(
            epsilon=largest_epsilon if self.epsilon is None else self.epsilon,
            pgd_steps=self.pgd_steps if recipe.trainer in ("network", "softmax") else None,
            head_l2=self.head_l2 if recipe.trainer == "network" else None,
        )
