"""What each metric means."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from leakgrid_workers.audit.attacks import ATTACKS, Attack

LOW_RATES = {"1pct": 100, "0p1pct": 1000}
"""The false-positive rates at which an attack is read, each as one in so many."""
LEAKAGE_KINDS = {"auc": 1} | {f"tpr_at_{label}": one_in for label, one_in in LOW_RATES.items()}
"""Each kind of leakage metric, and the fewest non-members that it can be read from."""
ATTRIBUTE_ATTACKS = ("baseline", "black_box", "white_box")


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is: Literal["leakier", "better", "worse"]
    """Only a metric that is "leakier" when higher gets a verdict."""
    low: float = 0.0
    high: float = 1.0
    chance: float = 0.0
    """What a model that leaks nothing scores."""
    uses_references: bool = False
    uses_scores: bool = True
    """False if it is of an attack that sees only the model's answers."""
    is_bound: bool = False
    """A bound has no interval of its own."""

    @property
    def is_of_membership(self) -> bool:
        """Whether it is a membership attack's result."""
        return self.chance > 0

    @property
    def is_share(self) -> bool:
        return (self.low, self.high) == (0, 1)


_OF_EACH_ATTACK = {
    "accuracy": Metric("accuracy", "leakier", chance=0.5),
    "auc": Metric("AUC", "leakier", chance=0.5),
    "tpr_at_1pct": Metric("TPR at 1% FPR", "leakier", chance=0.01),
    "tpr_at_0p1pct": Metric("TPR at 0.1% FPR", "leakier", chance=0.001),
}
_OF_A_CELL = {
    "train_loss": Metric("train loss", "worse", -math.inf, math.inf),
    "test_loss": Metric("test loss", "worse", -math.inf, math.inf),
    "loss_gap": Metric("loss gap", "worse", -math.inf, math.inf),
    "test_mse": Metric("test mse", "worse", high=math.inf),
    **{f"{rows}_accuracy": Metric(f"{rows} accuracy", "better") for rows in ("train", "test", "robust")},
    "membership_auc": Metric("membership AUC (loss)", "leakier", chance=0.5),
    "membership_accuracy": Metric("membership accuracy (loss)", "leakier", chance=0.5),
    "leakage_auc": Metric("leakage AUC", "leakier", chance=0.5, uses_references=True),
    "leakage_tpr_at_1pct": Metric("leakage TPR at 1% FPR", "leakier", chance=0.01, uses_references=True),
    "leakage_tpr_at_0p1pct": Metric("leakage TPR at 0.1% FPR", "leakier", chance=0.001, uses_references=True),
    **{
        f"person_leakage_{kind}": replace(metric, label=f"leakage {metric.label} by person", uses_references=True)
        for kind, metric in _OF_EACH_ATTACK.items()
        if kind != "accuracy"
    },
    "canary_auc": Metric("canary AUC", "leakier", chance=0.5, uses_references=True),
    "canary_tpr_at_1pct": Metric("canary TPR at 1% FPR", "leakier", chance=0.01, uses_references=True),
    "regurgitation_gap": Metric("share of texts regurgitated, less that of unseen ones", "leakier", low=-1.0),
    "secret_exposure_max": Metric("highest exposure of a secret", "leakier", high=math.inf, is_bound=True),
    "dp_epsilon": Metric("promised DP ε", "worse", high=math.inf, is_bound=True),
    "person_dp_epsilon": Metric("promised DP ε for a person", "worse", high=math.inf, is_bound=True),
    "epsilon_lower_bound": Metric("audited DP ε", "worse", high=math.inf, is_bound=True),
    **{
        name: Metric(name.replace("_", " "), "leakier", high=math.inf)
        for name in ("fil_mean", "fil_max", "fil_dataset", "fil_attribute_mean", "fil_attribute_max")
    },
    **{f"fil_paper_{name}": Metric(f"the paper's η, {name}", "worse", high=math.inf) for name in ("mean", "max")},
    "fil_attack_correlation": Metric("fil attack correlation", "better", low=-1.0),
    **{
        f"attribute_{attack}_accuracy": Metric(f"attribute {attack.replace('_', ' ')} accuracy", "leakier")
        for attack in ATTRIBUTE_ATTACKS
    },
    "attribute_white_box_span": Metric("attribute white box span", "worse"),
}
LEAKAGE_METRICS = tuple(name for name in _OF_A_CELL if name.startswith("leakage_"))
CANARY_METRICS = tuple(name for name in _OF_A_CELL if name.startswith("canary_"))
DEFAULT_METRIC = "leakage_auc"


def all_metrics() -> dict[str, Metric]:
    """Return every metric by its name, with those of each attack that is listed at the time."""
    return _with_those_of(tuple(ATTACKS.items()))


@cache
def _with_those_of(attacks: tuple[tuple[str, Attack], ...]) -> dict[str, Metric]:
    return _OF_A_CELL | {
        f"mia_{name}_{kind}": replace(
            each,
            label=f"{attack.label} {each.label}",
            uses_references=attack.compares_models,
            uses_scores=attack.needs != "correct",
        )
        for name, attack in attacks
        for kind, each in _OF_EACH_ATTACK.items()
    }


def attack_metrics(attacks: Iterable[str]) -> list[str]:
    return [f"mia_{attack}_{kind}" for attack in attacks for kind in _OF_EACH_ATTACK]
