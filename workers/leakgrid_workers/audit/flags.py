"""The `Flag` seam. A flag is a short code for what a reader must know before trusting a number.

Other code may raise a flag by its name, but goes only by its effect in what it then does.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from leakgrid_workers.audit.attacks import strong_attacks_in
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.secrets import Known, standings
from leakgrid_workers.fisher.irfil import TOO_LARGE
from leakgrid_workers.signals import Signals

UNTRIED = "stronger_attacks_untried"
DUPLICATED_FROM = 0.9
_UNDERFITTED_BELOW, _USELESS_BELOW, _LEAST_EXPLAINED = 0.8, 0.5, 0.1


class Effect(Enum):
    VOIDS_PROMISE = auto()
    HIDES = auto()
    """No attack could show a leak, whatever the model does."""
    UNDERSTATES = auto()
    GIVES_AWAY = auto()
    """Some of the training data can be had from the model, whatever the attacks find on average."""
    OVERSTATES = auto()
    DISTORTS = auto()
    """The numbers may be off either way."""
    OFF_THEORY = auto()
    """The model is not the one that the theory describes."""
    WEAK_MODEL = auto()
    """The model may leak little only because it learns little."""
    CAUTIONS = auto()
    """The numbers stand, but may not mean all that they seem to."""
    UNDERSTATES_FIL = auto()
    ABOUT_FIL = auto()
    INFORMS = auto()


@dataclass(frozen=True)
class Measured:
    """What a flag can look at. It is the same for a sweep's cell and for a model that exists already."""

    targets: Signals
    evidence: Evidence
    metrics: dict[str, float]
    promised_epsilon: float = math.inf


@dataclass(frozen=True)
class Flag:
    effect: Effect
    explanation: str
    remedy: str = ""
    is_raised: Callable[[Measured], bool] | None = None
    """None if it is raised by the code that comes across its cause."""
    only_with_references: bool = False
    """Whether it leaves the attacks that use no references as they are."""
    only_with_scores: bool = False
    """Whether it leaves the attacks on labels alone as they are."""
    mimics_a_leak: bool = False
    """Whether an attack can succeed by it alone."""
    is_another_leak: bool = False
    """Whether it tells of a leak that the leakage AUC doesn't measure."""
    is_obvious: bool = False
    """Whether it is so of every model of its kind, and so not worth a reader's time."""

    @property
    def text(self) -> str:
        return f"{self.explanation} {self.remedy}".strip()


def is_of_texts(columns: Container[str]) -> bool:
    return "regurgitation_gap" in columns


def knows_by_heart(metrics: Mapping[str, float]) -> bool:
    """One such training text is proof, unless the model can do the same for a text that it never saw."""
    return metrics.get("texts_by_heart_train", 0) > 0 and not metrics["texts_by_heart_test"]


def is_untried(columns: Container[str]) -> bool:
    """Whether references would bring stronger attacks. A language model needs its base instead."""
    return not (strong_attacks_in(columns) or is_of_texts(columns))


def _above_zero(metric: str) -> Callable[[Measured], bool]:
    return lambda cell: cell.metrics.get(metric, 0) > 0


def _is_underfitted(cell: Measured) -> bool:
    members = cell.targets.members
    if "correct" in members:
        accuracies = members["correct"].mean(axis=1)
        # One failed repeat among good ones lowers the cell's leakage too.
        return bool(accuracies.mean() < _UNDERFITTED_BELOW or accuracies.min() < _USELESS_BELOW)
    if cell.evidence.labels or "label" not in members:  # only its losses are known, or it has several targets
        return False
    return bool(2 * members["loss"].mean() > (1 - _LEAST_EXPLAINED) * members["label"].var(axis=1).mean())


def _has_single_class(cell: Measured) -> bool:
    members = cell.targets.members
    return "dfil" in members and bool(cell.evidence.labels) and not np.ptp(members["label"], axis=1).all()


_NEVER_HAS_FIL = ("for_model", "predictions_only", "several_labels")
_NO_FIL = {
    "undefined": "In some repeat the weights have no derivative in the data, so FIL is left empty.",
    "for_model": "Fisher information loss (FIL) needs weights that change smoothly with the training rows, and a "
    "formula for how. Trees have no such weights. leakgrid has the formula for linear models, and for a network's last "
    "layer.",
    "predictions_only": "Fisher information loss (FIL) needs weights, and only predictions were given.",
    "several_labels": "Fisher information loss (FIL) is measured only for a model with one label a row.",
    "not_minimiser": "Exact Fisher information loss (FIL) needs weights that minimise the unweighted loss on these "
    "training rows, with at most an L2 penalty. These don't. If the solver stopped early, scale the columns or raise "
    "max_iter.",
    "not_smooth": "The model's gradient can jump as a row changes, as it does with ReLU or max-pooling. Its Fisher "
    "information loss (FIL) is then infinite, so there is no bound. Use GELU or tanh: for a built-in network, set "
    "model.activation. The promised DP ε holds either way.",
    "not_accounted": "train.fil_coordinates is 0, so Fisher information loss (FIL) was not added up.",
    "single_row": "Marginal FIL treats the other rows as noise, and at n = 1 there are none.",
    "label_noise": "Marginal FIL needs independent coordinates, and a flipped label moves them all together.",
    "leftover": "With ε above μ, descent leaves tiny weights that leak although the minimiser's are zero. Marginal FIL "
    "describes the minimiser, so it is left empty.",
    "no_head": "FIL is left empty, since it is measured on the inputs of a last torch.nn.Linear, and there is none.",
    "irfil_too_large": f"FIL is left empty. {TOO_LARGE} The paper's η is given, and is no bound.",
    "too_large": "The last layer's Hessian is too large to invert, so FIL is left empty.",
}

# A cell lists its flags in this order.
FLAGS = {
    "not_converged": Flag(
        Effect.OFF_THEORY,
        "Descent stopped far from the minimiser, so the theory doesn't describe this model, and FIL is left empty.",
        "Raise train.epochs or train.lr.",
    ),
    "descent_bias": Flag(
        Effect.CAUTIONS, "The gap differs from the minimiser's by more than its interval.", "Raise train.epochs."
    ),
    **{
        f"no_fil_{cause}": Flag(Effect.ABOUT_FIL, text, is_obvious=cause in _NEVER_HAS_FIL)
        for cause, text in _NO_FIL.items()
    },
    "dp_violated": Flag(
        Effect.VOIDS_PROMISE,
        "THE PRIVACY PROMISE IS BROKEN. The canaries show, with 95% confidence, that the true DP ε is above the "
        "promised one, so this training is not as private as it claims.",
        "Don't rely on it.",
        lambda cell: cell.metrics.get("epsilon_lower_bound", 0) > cell.promised_epsilon,
    ),
    "fil_ignores_irfil": Flag(
        Effect.UNDERSTATES_FIL,
        "This FIL is the paper's η, which takes IRFIL's weights as constants. The true η can be several times as high, "
        "so it is no bound, and noise that was calibrated to it is too little.",
        "Run the spec again, which trains nothing.",
    ),
    "fil_unsampled_rows": Flag(
        Effect.ABOUT_FIL,
        "Some rows were in no batch, so their FIL reads 0 and they have no bound. That is luck, and no guarantee.",
        "More epochs make it rarer.",
        _above_zero("fil_unsampled_share"),
    ),
    "copied_references": Flag(
        Effect.UNDERSTATES,
        "The reference models give the target's own outputs, whichever rows they were trained on. So attacks that use "
        "them read 0.5 and name nobody. The model may ignore its training rows, or have seen all the rows before.",
        is_raised=lambda cell: bool(cell.evidence.has_copied_references().mean() >= 0.5),
        only_with_references=True,
    ),
    "duplicated_rows": Flag(
        Effect.HIDES,
        f"At least {DUPLICATED_FROM:.0%} of the non-members are exact copies of members, so attacks read near 0.5 "
        "whatever the model has memorised. A member who has a copy is not named as exposed.",
    ),
    "collapsed": Flag(
        Effect.WEAK_MODEL,
        "Some or all models predict one class for every input. They leak little because they are useless.",
        is_raised=lambda cell: bool(np.any(cell.targets.models["collapsed_share"] > 0)),
    ),
    "underfitted": Flag(
        Effect.WEAK_MODEL,
        f"Training accuracy is below {_UNDERFITTED_BELOW:.0%}, or below {_USELESS_BELOW:.0%} in some repeat, or under "
        f"{_LEAST_EXPLAINED:.0%} of a numeric target's variance is explained. Low leakage may only mean a weak model.",
        is_raised=_is_underfitted,
    ),
    "single_class": Flag(
        Effect.CAUTIONS,
        "In some repeat all members have one class, so the model has learnt nothing to tell classes by.",
        is_raised=_has_single_class,
    ),
    "catastrophic_overfitting": Flag(
        Effect.WEAK_MODEL,
        "Some or all models resist FGSM on their own training rows, but not PGD. They only look robust.",
        is_raised=_above_zero("catastrophic_share"),
    ),
    "few_nonmembers": Flag(
        Effect.OVERSTATES,
        "So few rows are left as non-members that the references share much of the target's training set. That "
        "raises the attacks that use them as n grows, for no real reason, so this size doesn't compare with others.",
        only_with_references=True,
    ),
    "shadow_overlap": Flag(
        Effect.INFORMS,
        "The data are too few for a model and its shadow to use disjoint rows.",
        is_raised=_above_zero("shadow_overlap"),
    ),
    "few_repeats": Flag(
        Effect.CAUTIONS, "Some intervals are empty: they need two independent units, which takes up to 3 repeats."
    ),
    "members_score_lower": Flag(
        Effect.DISTORTS, "The model does worse on the training rows than on the test rows.", "Are the two swapped?"
    ),
    "references_unlike": Flag(
        Effect.UNDERSTATES,
        "The reference models differ from the model in how accurate or how sure they are, or in how much they "
        "memorise, so they were probably trained another way. That weakens the attacks that use them, and the model "
        "may leak more than this.",
        "Train them with every step that the model had, any calibration too.",
        only_with_references=True,
    ),
    "test_rows_differ": Flag(
        Effect.DISTORTS,
        "The test rows differ from the training rows, as those of another year or site would. Any attack reads that as "
        "leakage, so the numbers can be too high or too low.",
        "Audit with test rows from a random split of the same data.",
        mimics_a_leak=True,
    ),
    "rows_in_both": Flag(
        Effect.UNDERSTATES,
        "Some test rows are copies of training rows. They look like members, so leakage is understated, and test "
        "accuracy is overstated.",
        "Remove the copies, or say whose each row is, and measure again.",
    ),
    "people_in_both": Flag(
        Effect.UNDERSTATES,
        "Some people have rows on both sides, so their test rows are no strangers to the model. Leakage is "
        "understated, and test accuracy is overstated.",
        "Split by person, and train again.",
    ),
    "saturated_outputs": Flag(
        Effect.UNDERSTATES,
        "Many probabilities have been rounded to exactly 0 or 1. Those rows tie, which hides their leakage from this "
        "audit but not from someone who has the model.",
        "Give logits, or every class's probability with all its digits.",
    ),
    "coarse_outputs": Flag(
        Effect.UNDERSTATES,
        "The outputs seem to have been rounded. Rows then tie, which hides their leakage from this audit but not from "
        "someone who has the model.",
        "Give them with all their digits, or hand over the estimator itself.",
    ),
    "outputs_off_scale": Flag(
        Effect.DISTORTS,
        "On its own training rows, the model does hardly better than their mean would, or worse. Its outputs may be "
        "on another scale than the labels, and then its errors say little of what it has memorised.",
        "Give the labels as it was trained on them, such as their logarithms.",
    ),
    "labels_only": Flag(
        Effect.UNDERSTATES,
        "The model gave only classes, so this is what a service that returns only those would leak. Someone who has "
        "the model, or its probabilities, can find much more.",
        "Give its probabilities. If nobody will see more than the classes, set your limit on mia_label_only_auc.",
        only_with_scores=True,
    ),
    "holds_rows": Flag(
        Effect.CAUTIONS,
        "The model holds training rows outright, so whoever has its file can read them, whatever the attacks find.",
        "Release only its predictions, or use another kind of model.",
        is_another_leak=True,
    ),
    "attribute_leak": Flag(
        Effect.CAUTIONS,
        "An attacker guesses a hidden column more often for training rows than for unseen ones.",
        is_another_leak=True,
    ),
    "random_outputs": Flag(
        Effect.UNDERSTATES,
        "The model is random even in eval mode. The attacks see one draw, and someone who averages many sees more.",
        "Make it deterministic in eval mode.",
    ),
    "random_rows": Flag(
        Effect.DISTORTS,
        "The rows come out differently each time that they are read, as under random crops. The attacks see one random "
        "view of each, and so the numbers can be too low or too high.",
        "Give data sets without the random transforms, and apply those inside fit.",
    ),
    "near_copies": Flag(
        Effect.UNDERSTATES,
        "Many test rows are near-copies of training rows, as when a person has several visits. They look like members, "
        "so leakage is understated.",
        "Say whose each row is, with group or data.group.",
    ),
    "rows_in_clusters": Flag(
        Effect.DISTORTS,
        "Many rows are near-copies of others on their own side, as when a person has several visits. They count as "
        "independent, so the intervals are too narrow, and the leakage by person is not measured.",
        "Say whose each row is, with group.",
    ),
    "test_rows_left_out": Flag(
        Effect.CAUTIONS, "Some test rows were no strangers to the model, and are left out of every figure."
    ),
    "no_base": Flag(
        Effect.UNDERSTATES,
        "The strong attacks compare a language model with its base, and there was none. So the true leakage may be "
        "much higher.",
        "Give base, the model that fine-tuning started from.",
        only_with_references=True,
    ),
    "same_as_base": Flag(
        Effect.UNDERSTATES,
        "The base gives the model's own outputs, so the attacks that compare the two read 0.5.",
        "Training changes a model in place, so load the base afresh, or give its folder or name.",
        only_with_references=True,
    ),
    "base_unlike": Flag(
        Effect.UNDERSTATES,
        "The base can't stand for this model as it would be without the training texts. That weakens the attacks that "
        "use it, and the model may leak more than this.",
        "Give the pretrained model that fine-tuning started from.",
        only_with_references=True,
    ),
    "regurgitates": Flag(
        Effect.GIVES_AWAY,
        "The model continues training texts word for word, more often than texts that it never saw.",
        "Remove repeated texts, or train for fewer epochs.",
        lambda cell: cell.metrics.get("regurgitation_gap_low", 0) > 0 or knows_by_heart(cell.metrics),
    ),
    "secret_exposed": Flag(
        Effect.GIVES_AWAY,
        "The model has learnt a secret that was listed, so whoever can ask it can find that secret among its "
        "look-alikes.",
        "Take the secret out of the texts and train again, and change it if the model has been shared.",
        lambda cell: Known.LEARNT in standings(cell.metrics),
    ),
    UNTRIED: Flag(
        Effect.UNDERSTATES,
        "Stronger attacks were not tried, so the true leakage may be much higher.",
        "They need reference models. In a spec, set audit.references to 8 or more, leave audit.attacks out, and keep "
        "audit.epsilon above 0. To an audit, give a fit, or references that you have trained.",
        lambda cell: is_untried(cell.metrics),
        only_with_references=True,
    ),
    "group_norm": Flag(
        Effect.INFORMS, "Under DP-SGD the network has GroupNorm in place of BatchNorm, which would mix a batch's rows."
    ),
    "dp_unprotected_scaling": Flag(
        Effect.CAUTIONS,
        "Some scaling was fitted on the members, without noise. The promised DP ε and the Fisher bound treat it as "
        "public.",
        "Run the spec with data.preprocess_on: reserved.",
    ),
    "dp_by_row": Flag(
        Effect.CAUTIONS,
        "The promised DP ε protects one row, and a person may have several.",
        "Run the spec again for the promise to a person, which trains nothing.",
    ),
    "fitted_on_members": Flag(
        Effect.CAUTIONS,
        "The preprocessing was fitted on the members. FIL and the attacks treat it as public, but it leaks too.",
    ),
    # The rest are never stored. They are raised as results are judged or compared.
    "below_chance": Flag(
        Effect.DISTORTS,
        "An attack scores clearly under 0.5. That is a leak too, since an attacker can swap the answers.",
    ),
    "leftover_weights": Flag(
        Effect.CAUTIONS, "With ε above μ most of the minimiser is zero. What descent leaves there leaks, however tiny."
    ),
    "not_measured": Flag(
        Effect.INFORMS, "A cell lacks this metric. A rate of 1% needs 100 non-members, and some attacks need gradients."
    ),
    "unfinished": Flag(Effect.CAUTIONS, "The models have failed or have not run yet, so their results are missing."),
}


def flags_on(cell: Measured, noticed: dict[str, bool]) -> list[str]:
    """Return the flags whose own rule holds, and those that the caller has noticed."""
    return [name for name, flag in FLAGS.items() if noticed.get(name) or (flag.is_raised and flag.is_raised(cell))]


def with_effect(flags: Iterable[str], *effects: Effect) -> list[str]:
    return [name for name in flags if FLAGS[name].effect in effects]
