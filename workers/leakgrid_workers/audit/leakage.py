"""The `leakage_*` metrics: a cell's strongest attack, run against every model of each repeat.

Arrays here are indexed [model, repeat, example], where model 0 is the target and the rest are its references.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakgrid_workers.audit.attacks import ATTACKS, by_reputation
from leakgrid_workers.audit.choice import choose_on_other_repeats, choose_on_stand_ins, strength
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.intervals import Sample
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS
from leakgrid_workers.base.arrays import Array, Arrays

_CHOOSES_WITHIN_FROM = 8
"""With this many references, a stand-in still has the four that LiRA needs once two pairs are left out."""
_STAND_IN_PAIRS = 2
_MOST_PAIRS = 32
"""That attack one model. More would add little, and the time would grow as the square of the models."""
_VALUES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Leakage:
    samples: dict[str, Sample]
    attacks: dict[str, str]
    """For each metric, the attack that was chosen most often."""


@dataclass(frozen=True)
class _Candidate:
    """One way to attack a cell, and its result in one kind of metric."""

    values: Array
    """One for each repeat."""
    attacks: Array
    """The name of the attack in each repeat."""


def leakage(evidence: Evidence | None, attacks: Sequence[str], measured: dict[str, Sample]) -> Leakage:
    """`measured` has each attack's own metrics, on the targets alone. Without references, no `evidence` is needed."""
    attacks, loss = by_reputation(attacks), measured["membership_auc"]
    on_all = [name for name in attacks if evidence and can_attack_references(name, evidence)]
    candidates = _on_every_model(evidence, on_all) if evidence and on_all else {}
    samples, used = {}, {}
    for kind in LEAKAGE_KINDS:
        own = {name: measured[metric] for name in attacks if (metric := f"mia_{name}_{kind}") in measured}
        alone = [_of_one(name, sample.values) for name, sample in own.items() if name not in on_all]
        options = sorted(candidates.get(kind, []) + alone, key=lambda each: min(map(attacks.index, each.attacks)))
        # A fixed split's error over rows is the target's, which errs on the wide side. Without one, no interval holds.
        if not options or (loss.shared.size and not own):
            continue
        chosen = _best_on_other_repeats(options, loss.paired)
        used[f"leakage_{kind}"] = name = _commonest(chosen.attacks)
        samples[f"leakage_{kind}"] = Sample(chosen.values, loss.paired, own.get(name, loss).shared)
    return Leakage(samples, used)


def can_attack_references(name: str, evidence: Evidence) -> bool:
    """Whether references have the attack's signal, and enough are left when one's own pair is set aside."""
    attack = ATTACKS[name]
    return attack.needs in evidence.references and evidence.reference_count - 2 >= attack.references


def _of_one(attack: str, values: Array) -> _Candidate:
    return _Candidate(values, np.full(len(values), attack, dtype=object))


def _commonest(names: Array) -> str:
    return Counter(names).most_common(1)[0][0]


def _best_on_other_repeats(options: list[_Candidate], paired: bool) -> _Candidate:
    values = np.stack([option.values for option in options])
    chosen = choose_on_other_repeats(values, paired), np.arange(values.shape[1])
    return _Candidate(values[chosen], np.stack([option.attacks for option in options])[chosen])


def _on_every_model(evidence: Evidence, attacks: list[str]) -> dict[str, list[_Candidate]]:
    """Return the candidates by kind of metric."""
    parts = [_Models(evidence, repeats).candidates(attacks) for repeats in _few_at_a_time(evidence)]
    return {kind: list(map(_joined, *(part[kind] for part in parts))) for kind in parts[0]}


def scores_of_every_model(evidence: Evidence, attacks: list[str]) -> Iterator[tuple[slice, Array, Array]]:
    """Yield some repeats, each attack's scores for all their models, and which rows those models were trained on."""
    for repeats in _few_at_a_time(evidence):
        yield repeats, *_Models(evidence, repeats).attacked(attacks)


def _few_at_a_time(evidence: Evidence) -> list[slice]:
    """Divide the repeats, to bound the memory."""
    step = max(1, _VALUES_AT_ONCE // evidence.references["loss"][0].size)
    return [slice(first, first + step) for first in range(0, len(evidence.rows["loss"]), step)]


def _joined(*pieces: _Candidate) -> _Candidate:
    return _Candidate(np.hstack([each.values for each in pieces]), np.hstack([each.attacks for each in pieces]))


class _Models:
    """All the models of some repeats, in groups: the target alone, and then each pair of references."""

    def __init__(self, evidence: Evidence, repeats: slice) -> None:
        self._evidence, count = evidence, evidence.reference_count
        own = evidence.rows | {"trained_on": evidence.rows["member"]}
        self._signals = {
            name: np.concatenate([own[name][None, repeats], values[repeats].swapaxes(0, 1)])
            for name, values in evidence.references.items()
        }
        self._groups = [[0], *([first, first + 1] for first in range(1, count, 2))]

    def attacked(self, attacks: list[str]) -> tuple[Array, Array]:
        """Return each attack's scores for every model, and which rows each model was trained on."""
        scores = [self._scores(attacks, group, self._after(group)) for group in range(len(self._groups))]
        return np.concatenate(scores, axis=1), self._signals["trained_on"]

    def candidates(self, attacks: list[str]) -> dict[str, list[_Candidate]]:
        """With enough references there is one candidate, which chooses within each repeat. Else each attack is one."""
        (scores, member), groups = self.attacked(attacks), range(len(self._groups))
        kinds = [kind for kind, one_in in LEAKAGE_KINDS.items() if member[:, 0].size // 2 >= one_in]
        if self._evidence.reference_count < _CHOOSES_WITHIN_FROM:
            return {kind: list(map(_of_one, attacks, strength(kind, scores, member))) for kind in kinds}

        choices = [self._choose(attacks, group, kinds) for group in groups]
        comparable = _against_non_members(scores, member) if len(kinds) > 1 else scores
        found = {}
        for kind in kinds:
            best = np.stack([choice[kind] for choice, group in zip(choices, self._groups, strict=True) for _ in group])
            chosen = np.take_along_axis(scores if kind == "auc" else comparable, best[None, :, :, None], axis=0)[0]
            names = np.array([attacks[np.bincount(repeat).argmax()] for repeat in best.T], dtype=object)
            found[kind] = [_Candidate(strength(kind, chosen, member), names)]
        return found

    def _choose(self, attacks: list[str], group: int, kinds: list[str]) -> Arrays:
        """For each repeat, find the attack that does best on a few stand-ins, using nothing of this group's."""
        others = self._after(group)[: _MOST_PAIRS // 4]
        stand_ins = others[:_STAND_IN_PAIRS]
        scores = [self._scores(attacks, each, [other for other in others if other != each]) for each in stand_ins]
        member = self._signals["trained_on"][self._models(stand_ins)]
        return choose_on_stand_ins([(np.concatenate(scores, axis=1), member)], kinds)

    def _after(self, group: int) -> list[int]:
        count = len(self._groups)
        return [(group + step) % count for step in range(1, min(count, _MOST_PAIRS + 1))]

    def _models(self, groups: list[int]) -> list[int]:
        return [model for group in groups for model in self._groups[group]]

    def _scores(self, attacks: list[str], group: int, known: list[int]) -> Array:
        """Attack a group's models with the `known` groups as references. The first axis runs over the attacks."""
        rows = {name: values[self._groups[group]] for name, values in self._signals.items()}
        references = {name: values[self._models(known)].swapaxes(0, 1) for name, values in self._signals.items()}
        evidence = replace(self._evidence, rows=rows, references=references)
        return np.stack([ATTACKS[name].best_score(evidence) for name in attacks])


def _against_non_members(scores: Array, member: Array) -> Array:
    """Replace each score by how many of its repeat's non-members score lower, so that attacks can be pooled."""
    ranks = np.empty(scores.shape, dtype=np.int64)
    for attack, repeat in np.ndindex(len(scores), scores.shape[2]):
        own = scores[attack, :, repeat]
        ranks[attack, :, repeat] = np.searchsorted(np.sort(own[~member[:, repeat]]), own)
    return ranks
