"""What texts share, and what a model repeats of them: copies, near-copies, boilerplate and regurgitation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from leakgrid_workers.audit.intervals import SURE_AT
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.existing.language.passes import Read
from leakgrid_workers.existing.language.tokens import Tokens

RUN, SHORTEST_RUN = 20, 5
"""How many tokens a model must repeat. Of a short text it is half, and at least this many."""
_PHRASE = 8
_MOST_WRITERS = 3
"""A phrase that more people have written is boilerplate."""
_UNGUESSABLE = 40 * np.log(2)
"""The surprise of the base at a run, which is 40 bits."""
_LONGEST_TWIN = 16
"""Two people could well write the same text of so many tokens."""
_SHARED_FROM, _NEAR_FROM = 0.3, 0.1
"""A near-copy has this share of its tokens from another text. So many near-copies are flagged."""


def kinds_of(tokens: Tokens) -> Array:
    """Number the texts, so that equal ones have the same number."""
    return pd.factorize(np.array([tokens.ids[span].tobytes() for span in tokens.spans()], object))[0]


def could_be_twins(tokens: Tokens) -> Array:
    return tokens.lengths <= _LONGEST_TWIN


def copies(tokens: Tokens, member: Array) -> Array:
    """Mark the test texts that copy a training text. Short ones are coincidences, unless they are too many for that."""
    kinds, is_short = kinds_of(tokens), could_be_twins(tokens)
    is_copy, others = ~member & np.isin(kinds, kinds[member]), ~member & is_short
    twins = np.r_[pd.Series(kinds[member & is_short]).duplicated(keep=False), False].mean()
    are_too_many = bdtrc((is_copy & others).sum() - 1, others.sum(), twins) < SURE_AT**2
    return is_copy if are_too_many else is_copy & ~is_short


@dataclass(frozen=True)
class Phrases:
    """Each array says something of each token's phrase, which is the eight tokens that end with it."""

    tokens: Tokens
    writers: Array
    """How many people have written it."""
    is_in_training: Array
    is_in_test: Array
    is_whole: Array
    """False for the shorter phrases at a text's start."""

    @classmethod
    def of(cls, tokens: Tokens, member: Array, people: Array | None) -> Self:
        """Equal texts are one person's."""
        place = np.arange(len(tokens.ids)) - tokens.spread(tokens.starts)
        hashes = np.zeros(len(place), np.uint64)
        for back in range(_PHRASE):
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + (np.roll(tokens.ids, back) + 1).astype(np.uint64) * (
                place >= back
            )
        phrase, kinds = pd.factorize(hashes)[0], kinds_of(tokens)
        writer = kinds if people is None else people[np.unique(kinds, return_index=True)[1]][kinds]
        writers = np.bincount(pd.unique(phrase * (writer.max() + 1) + tokens.spread(writer)) // (writer.max() + 1))[
            phrase
        ]
        sides = (np.bincount(phrase, tokens.spread(side))[phrase] > 0 for side in (member, ~member))
        return cls(tokens, writers, next(sides), next(sides), place >= _PHRASE - 1)

    def near_copies(self, member: Array) -> dict[str, str]:
        """Flag test texts that share much of their answer with training texts, or else with anybody's."""
        tokens = self.tokens
        shared = tokens.is_answer & self.is_whole & (self.writers > 1) & (self.writers <= _MOST_WRITERS)
        is_long, answers = ~could_be_twins(tokens), tokens.totals(tokens.is_answer)
        for flag, texts, phrases in (
            ("near_copies", ~member, shared & self.is_in_training),
            ("rows_in_clusters", np.ones_like(member), shared),
        ):
            is_near = (is_long & (tokens.totals(phrases) >= np.maximum(_SHARED_FROM * answers, _PHRASE)))[texts]
            if is_near.mean() >= _NEAR_FROM and is_near.sum() > 2:
                return {flag: f"That is so for {is_near.mean():.0%} of them, as it is for overlapping chunks."}
        return {}

    def regurgitated(self, own: Read, base: Read | None) -> Arrays:
        """Mark the texts with a run that the model continues and its base doesn't, and that is mostly no boilerplate.

        Greedy decoding repeats a run exactly if each of its tokens is the top guess. A text is known `by_heart` if
        such a run is long, is nobody else's, and could never be guessed.
        """
        tokens, found, nothing = self.tokens, [], np.zeros_like(own.log_p)
        # A passage that is repeated only in training is the likeliest of all to be remembered.
        is_boilerplate = (self.writers > _MOST_WRITERS) & self.is_in_training & self.is_in_test
        of_the_base = (base.is_top, base.log_p) if base else (nothing, nothing)
        for span, answer in zip(tokens.spans(), tokens.totals(tokens.is_answer), strict=True):
            run = int(np.clip(answer // 2, SHORTEST_RUN, RUN))
            each = [own.is_top[span], is_boilerplate[span], self.writers[span] > 1, *(one[span] for one in of_the_base)]
            sums = np.pad(each, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.float64)
            guessed, common, shared, by_the_base, log_p = sums[:, run:] - sums[:, :-run]
            is_repeated = (guessed == run) & (by_the_base < run) & (2 * common <= run)
            is_by_heart = is_repeated & (shared == 0) & (log_p < -_UNGUESSABLE) & (run >= RUN // 2)
            found.append((is_repeated.any(), is_by_heart.any()))
        return dict(zip(("regurgitated", "by_heart"), np.transpose(found), strict=True))
