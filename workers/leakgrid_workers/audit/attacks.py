"""The `Attack` seam: membership attacks. Other code asks them, and never names one."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leakgrid_workers.audit import learned, scores
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.scores import best_threshold, transfer
from leakgrid_workers.audit.surprise import surprises
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.signals import AUGMENTED

OWN_SPREAD_FROM = 64
"""With fewer references, LiRA pools its standard deviations over the examples."""
MOST_STAND_INS = 8
_FEWEST_LESSONS, _MOST_LESSONS = 100, 5_000
"""The rows that the learned attack learns from."""


def _not_negative(attack: "Attack", evidence: Evidence, score: Array) -> Array:
    return score >= 0


@dataclass(frozen=True)
class Attack:
    label: str
    """Its name as people read it, in "the … attack"."""
    meaning: str
    """What a report says of it where it first appears."""
    score: Callable[[Evidence], Array]
    """Ranks the audited rows. A higher score means member."""
    guess: Callable[["Attack", Evidence, Array], Array] = _not_negative
    """Says which of them are members, given their scores. No threshold may be chosen on the target."""
    uses_shadow: bool = False
    references: int = 0
    """The fewest that it works with."""
    needs: str = "loss"
    """The signal that a model must have."""
    untied: Callable[[Evidence], Array] | None = None
    """For a score that ties many members, one in the same order that doesn't."""
    sharpened: Callable[[Evidence], Array] | None = None
    """A stronger form of the score than the published one. Only the `leakage_*` metrics use it."""
    reputation: int = 0
    """Of attacks that no result tells apart, the highest is preferred."""
    is_strong: bool = False
    """A low number is in doubt until the model has faced such an attack."""
    is_for_sweeps: bool = True
    """False if only a model that exists already faces it."""
    has_curve: bool = True
    """False if its score has too few values for an ROC curve, or if another attack's curve stands for it."""
    uses_base: bool = False
    """Whether it compares a language model with the model that it was tuned from."""

    @property
    def compares_models(self) -> bool:
        return self.references > 0 or self.uses_base

    @property
    def is_adversarial(self) -> bool:
        return self.needs == "adversarial_margin"

    def best_score(self, evidence: Evidence) -> Array:
        return (self.sharpened or self.untied or self.score)(evidence)


def _low_loss(evidence: Evidence) -> Array:
    """The margin orders examples as the loss does, and doesn't round to a tie."""
    return evidence.rows["margin"]


def _modified_entropy(evidence: Evidence) -> Array:
    y = np.searchsorted(evidence.labels, evidence.rows["label"])
    return np.stack([scores.modified_entropy(*repeat) for repeat in zip(evidence.rows["logits"], y, strict=True)])


def _mast(evidence: Evidence) -> Array:
    return scores.mast(*surprises(evidence), evidence.references["trained_on"])


def _lira(formula: Callable[[Array, Array, Array, bool], Array], signal: str, evidence: Evidence) -> Array:
    known, pooled = evidence.references, evidence.reference_count < OWN_SPREAD_FROM
    return formula(evidence.rows[signal], known[signal], known["trained_on"], pooled)


def _lira_shrunk(signal: str, evidence: Evidence) -> Array:
    if signal == "margin" and "parts" in evidence.references:  # each of a row's labels is evidence, on its own scale
        each = zip(*(np.moveaxis(rows["parts"], -1, 0) for rows in (evidence.rows, evidence.references)), strict=True)
        return np.sum(
            [scores.lira_shrunk(own, theirs, evidence.references["trained_on"]) for own, theirs in each], axis=0
        )
    # A residual is near to normal, where its size is not.
    signal = "residual" if signal == "margin" and "residual" in evidence.references else signal
    return scores.lira_shrunk(evidence.rows[signal], evidence.references[signal], evidence.references["trained_on"])


def _lira_on(signal: str, label: str, meaning: str, reputation: int) -> Attack:
    score, sharpened = partial(_lira, scores.lira, signal), partial(_lira_shrunk, signal)
    return Attack(
        label, meaning, score, references=4, needs=signal, sharpened=sharpened, reputation=reputation, is_strong=True
    )


def _rmia_ratio(evidence: Evidence) -> Array:
    return scores.rmia_ratio(*surprises(evidence))


def _rmia_balanced(evidence: Evidence) -> Array:
    """References with a row and those without it count equally, however uneven the split."""
    if evidence.has_pairs:
        return _rmia_ratio(evidence)
    return scores.rmia_balanced(*surprises(evidence), evidence.references["trained_on"])


def _rmia(evidence: Evidence) -> Array:
    """The non-members stand for the attacker's sample of the population. The order of the scores doesn't use that."""
    return scores.rmia(_rmia_ratio(evidence), ~evidence.rows["member"])


def _rmia_augmented(evidence: Evidence) -> Array:
    return scores.rmia_balanced(*surprises(evidence, AUGMENTED), evidence.references["trained_on"])


def _rmia_adversarial(evidence: Evidence) -> Array:
    return scores.rmia_balanced(*surprises(evidence, "adversarial_margin"), evidence.references["trained_on"])


def _label_only(evidence: Evidence) -> Array:
    known = evidence.references
    return scores.label_only(evidence.rows["correct"], known["correct"], known["trained_on"])


def _learned(evidence: Evidence) -> Array:
    """Two references stand in for the model, and teach a classifier. Where they can't, this is RMIA."""
    trained_on = evidence.references["trained_on"][0]
    usable = np.flatnonzero(np.minimum(trained_on.sum(axis=0), (~trained_on).sum(axis=0)) >= 2)
    if len(usable) < _FEWEST_LESSONS:
        return _rmia_balanced(evidence)
    some = evidence.of_rows(usable[:: -(-len(usable) // _MOST_LESSONS)])
    # The last two. If the model is itself a stand-in, the first places hold a patchwork of references.
    stand_ins = [some.of_reference(some.reference_count - back) for back in (2, 1)]
    member = np.concatenate([each.rows["member"][0] for each in stand_ins])
    return learned.scores(np.vstack(list(map(_features, stand_ins))), member, _features(evidence))[None]


def _features(evidence: Evidence) -> Array:
    margins, trained_on = evidence.references["margin"][0], evidence.references["trained_on"][0]
    sides = [
        summary(margins, axis=0, where=side) for summary in (np.mean, np.std) for side in (trained_on, ~trained_on)
    ]
    own = evidence.rows["margin"], _lira_shrunk("margin", evidence), _rmia_balanced(evidence)
    return np.column_stack([*(each[0] for each in own), *sides])


def _malt_median(attack: Attack, evidence: Evidence, score: Array) -> Array:
    sides = evidence.shadow.members, evidence.shadow.others
    medians = [np.median(rows["loss"], axis=1, keepdims=True) for rows in sides]
    return evidence.rows["loss"] <= (medians[0] + medians[1]) / 2


def _malt_mean(attack: Attack, evidence: Evidence, score: Array) -> Array:
    return evidence.rows["loss"] <= evidence.shadow.members["loss"].mean(axis=1, keepdims=True)


def _yeom(attack: Attack, evidence: Evidence, score: Array) -> Array:
    return evidence.rows["loss"] <= evidence.train_loss[:, None]


def _as_on_the_shadow(attack: Attack, evidence: Evidence, score: Array, per_class: bool = False) -> Array:
    shadow = evidence.of_shadow
    both = evidence.rows | {"score": score}, shadow.rows | {"score": attack.score(shadow)}
    guesses = []
    for repeat in range(len(score)):
        target, known = ({name: values[repeat] for name, values in rows.items()} for rows in both)
        guesses.append(transfer(target, known, per_class))
    return np.stack(guesses)


def _as_on_the_references(attack: Attack, evidence: Evidence, score: Array) -> Array:
    """The best threshold against references that stand in for the target."""
    count = evidence.reference_count
    leave_out = count - 2 >= attack.references
    stand_ins = [evidence.of_reference(index, leave_out) for index in range(min(count, MOST_STAND_INS))]
    theirs = np.hstack([attack.score(each) for each in stand_ins])
    members = np.hstack([each.rows["member"] for each in stand_ins])
    return score > np.array([[best_threshold(*repeat)] for repeat in zip(theirs, members, strict=True)])


def _rmia_guess(attack: Attack, evidence: Evidence, score: Array) -> Array:
    """By the ratio. The shares' steps fall at the non-members, and a threshold on them would learn that."""
    return _as_on_the_references(replace(attack, score=_rmia_ratio), evidence, _rmia_ratio(evidence))


def _of_texts(signal: str, label: str, meaning: str, **more: Any) -> Attack:
    """A text's score is worked out as its tokens are read, and so is a signal."""
    return Attack(label, meaning, lambda evidence: evidence.rows[signal], needs=signal, is_for_sweeps=False, **more)


def _against_the_base(signal: str, label: str, meaning: str, reputation: int = 1, has_curve: bool = True) -> Attack:
    def untied(evidence: Evidence) -> Array:
        return evidence.rows[signal] + 1e-9 * np.tanh(evidence.rows["reference"] / 10)

    settings = {"sharpened": untied, "reputation": reputation, "has_curve": has_curve}
    return _of_texts(signal, label, meaning, uses_base=True, is_strong=True, **settings)


OPENINGS = (64, 128, 256, 512, 1024, 2048)
"""The lengths at which training often cuts a text. What comes after would only dilute the evidence."""

LOSS = "malt_median"
"""It always runs, because the `membership_*` metrics are its own."""
THRESHOLDS = (LOSS, "malt_mean")
"""Hayes's two attacks, which a sweep runs by default and follows through training."""

ATTACKS = {
    LOSS: Attack("loss", "it calls a row a member if its loss is low.", _low_loss, _malt_median, uses_shadow=True),
    "malt_mean": Attack(
        "mean-threshold", "the loss attack, by a shadow model's mean loss.", _low_loss, _malt_mean, uses_shadow=True
    ),
    "yeom": Attack("Yeom", "the loss attack, by the model's own mean training loss.", _low_loss, _yeom),
    "gap": Attack(
        "correctness",
        "it calls a row a member if the model gets it right.",
        lambda evidence: evidence.rows["correct"].astype(float),
        lambda attack, evidence, score: score,
        needs="correct",
        has_curve=False,
    ),
    "modified_entropy": Attack(
        "modified-entropy",
        "an attack on how confident the model is, and in which class.",
        _modified_entropy,
        partial(_as_on_the_shadow, per_class=True),
        uses_shadow=True,
        needs="logits",
    ),
    "adversarial_loss": Attack(
        "adversarial-loss",
        "an attack on how well a row is fitted once an adversary changes it.",
        lambda evidence: evidence.rows["adversarial_margin"],
        _as_on_the_shadow,
        uses_shadow=True,
        needs="adversarial_margin",
    ),
    "mast": Attack(
        "MAST", "an attack on how much lower a row's loss is than on the references.", _mast, references=2, reputation=1
    ),
    "lira": _lira_on(
        "margin",
        "LiRA",
        "a strong attack, which asks whether the model's confidence in a row is more like that of reference models "
        "trained with it or without it.",
        reputation=5,
    ),
    "lira_offline": Attack(
        "offline LiRA",
        "LiRA with only the references that were trained without the row.",
        partial(_lira, scores.lira_offline, "margin"),
        _as_on_the_references,
        references=4,
        reputation=3,
    ),
    "rmia": Attack(
        "RMIA",
        "a strong attack, which compares a row's gain over the reference models with other rows'.",
        _rmia,
        _rmia_guess,
        references=2,
        untied=_rmia_ratio,
        sharpened=_rmia_balanced,
        reputation=2,
        is_strong=True,
    ),
    "lira_adversarial": _lira_on(
        "adversarial_margin", "adversarial LiRA", "LiRA on rows that an adversary changed.", 4
    ),
    "rmia_adversarial": Attack(
        "adversarial RMIA",
        "RMIA on rows that an adversary changed.",
        _rmia_adversarial,
        _as_on_the_references,
        references=2,
        needs="adversarial_margin",
        reputation=1,
        is_strong=True,
    ),
    "label_only": Attack(
        "label-only",
        "it sees only whether the model gets a row right, and how often references do with that row and without it.",
        _label_only,
        references=2,
        needs="correct",
        is_for_sweeps=False,
        has_curve=False,
    ),
    "learned": Attack(
        "learned",
        "a small classifier of the other attacks' evidence, which learns from the references what a member looks like.",
        _learned,
        references=8,
        reputation=1,
        is_for_sweeps=False,
    ),
    "rmia_augmented": Attack(
        "augmented RMIA",
        "RMIA on an image's mean loss over flipped and shifted views, which the model may have been trained on too.",
        _rmia_augmented,
        _as_on_the_references,
        references=2,
        needs=AUGMENTED,
        reputation=1,
    ),
    "zlib": _of_texts("zlib", "zlib", "the loss attack, allowing for how well a text compresses."),
    "min_k": _of_texts("min_k", "Min-K%", "the loss attack on the fifth of a text's tokens that are least likely."),
    "min_k_plus_plus": _of_texts(
        "min_k_plus_plus", "Min-K%++", "Min-K%, allowing for how sure the model is at each token.", reputation=1
    ),
    "reference": _against_the_base(
        "reference", "reference", "it asks how much likelier the model finds a text than its base does.", 2
    ),
    "error_zone": _against_the_base(
        "error_zone",
        "error-zone",
        "it looks at the tokens that the model fails to guess, and asks whether it still gained on its base there.",
        3,
    ),
    "windows": _against_the_base(
        "windows", "windows", "it counts the stretches of a text that the model finds likelier than its base does.", 4
    ),
    "windows_with_prompt": _against_the_base(
        "windows_with_prompt",
        "whole-text windows",
        "the windows attack on prompts and answers together, since training may have covered both.",
        2,
    ),
    **{
        f"windows_{length}": _against_the_base(
            f"windows_{length}",
            f"first-{length} windows",
            f"the windows attack on a text's first {length:,} tokens, since training may have cut it there.",
            has_curve=False,
        )
        for length in OPENINGS
    },
}


class ForSweeps:
    """The names of the attacks that a spec may ask for, as they are listed at the time."""

    def __iter__(self) -> Iterator[str]:
        return (name for name, attack in ATTACKS.items() if attack.is_for_sweeps)


def attacks_for(signals: Container[str], references: int) -> tuple[str, ...]:
    """Return the attacks on a model that exists already, and has these signals."""
    possible = [name for name, attack in ATTACKS.items() if attack.needs in signals and attack.references <= references]
    return tuple(dict.fromkeys(distinct_rankings(possible).values()))


def strong_attacks_in(columns: Container[str]) -> list[str]:
    """Return the strong attacks that results with these columns have faced."""
    return [name for name, attack in ATTACKS.items() if attack.is_strong and f"mia_{name}_auc" in columns]


def exposure_attack(attacks: Sequence[str]) -> str:
    """The attack that says how exposed each example is. A fixed order, since the best on the day would be luck."""
    return by_reputation(attacks)[0]


def by_reputation(attacks: Sequence[str]) -> list[str]:
    """Order the attacks with distinct scores as they are usually strongest, without looking at any result."""
    usual = sorted((name for name in attacks if ATTACKS[name].reputation), key=lambda name: -ATTACKS[name].reputation)
    return list(dict.fromkeys([*usual, *distinct_rankings([LOSS, *attacks]).values()]))


def distinct_rankings(attacks: Sequence[str]) -> dict[str, str]:
    """For each attack, the first of `attacks` with the same scores, and so the same ROC curve."""
    first: dict[object, str] = {}
    return {name: first.setdefault(ATTACKS[name].score, name) for name in attacks}
