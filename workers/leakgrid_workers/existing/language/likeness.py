"""Checking that the two sets of texts can't be told apart without the model. If they can, every attack reads that."""

import numpy as np
from scipy import sparse

from leakgrid_workers.audit.intervals import SURE_AT, share_interval
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.existing.language.tokens import Tokens
from leakgrid_workers.existing.likeness import LEAST_SHIFT

_FOLDS = 9
_PRIOR_COUNT = 20
"""Added to each token's count, so that rare ones, whose counts are mostly luck, weigh less."""


def shift(tokens: Tokens, base_loss: Array | None, sides: Sides) -> dict[str, str]:
    """Flag the test texts if their words, their lengths or the base's loss tell them from the training texts."""
    either_way = {"their lengths": tokens.totals(tokens.is_answer)}
    either_way |= {} if base_loss is None else {"the base's loss": base_loss}
    found = []
    for name, scores in {"their words": _by_words(tokens, sides), **either_way}.items():
        auc, trials = sides.auc(Standing.of(scores, sides.member))
        low, high = share_interval(auc, trials, SURE_AT) or (0, 1)
        size = max(auc.mean, 1 - auc.mean) if name in either_way else auc.mean
        if size >= LEAST_SHIFT and not low <= 0.5 <= high:
            found.append(f"{size:.2f} by {name}")
    return {"test_rows_differ": f"Without the model, the AUC is {', and '.join(found)}."} if found else {}


def _by_words(tokens: Tokens, sides: Sides) -> Array:
    """Return how much commoner each text's tokens are in the training texts than in the test texts, on average.

    Each fold of people is judged by the four folds after it. No two judge each other, so the interval holds.
    """
    count, ends = len(tokens.lengths), np.r_[0, tokens.lengths.cumsum()]
    words = sparse.csr_array((np.ones(len(tokens.ids), np.float32), tokens.ids.copy(), ends))
    words.sum_duplicates()
    words.data = 1 + np.log(words.data)  # a word that has come once comes again, which is no further evidence
    words = sparse.diags_array(1 / words.sum(axis=1)) @ words
    people = np.arange(count) if sides.people is None else sides.people
    fold, scores = np.random.default_rng(0).permutation(people.max() + 1)[people] % _FOLDS, np.zeros(count)
    for each in range(_FOLDS):
        judges = np.isin((fold - each) % _FOLDS, range(1, _FOLDS // 2 + 1))
        sizes = [max((side & judges).sum(), 1) for side in sides.both]
        own, other = ((side & judges) @ words / size for side, size in zip(sides.both, sizes, strict=True))
        values = words @ ((own - other) / (own + other + _PRIOR_COUNT / (min(sizes) * tokens.lengths.mean())))
        scores[fold == each] = (values - values[~judges].mean())[fold == each]
    return scores
