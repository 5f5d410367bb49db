"""Each text's signals, from what the model and its base say of its tokens. A higher score means member."""

import zlib
from typing import Any

import numpy as np

from leakgrid_workers.audit.attacks import OPENINGS
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.existing.language.passes import Read
from leakgrid_workers.existing.language.tokens import Tokens

WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)
_AGAINST_ZERO = 1e-6
_LONGER_FROM = 0.1
"""The share of the texts that must be clearly longer than an opening, for it to be attacked."""
_MARKED, _EXCERPT = 12, 200


def signals_of(tokens: Tokens, own: Read, gain: Array | None, tokenizer: Any) -> Arrays:
    """`gain` is each token's log-probability under the model, less that under its base."""
    has_prompts = (tokens.totals(tokens.is_answer) < tokens.lengths - 1).any()
    parts = {f"windows_{each}": each for each in OPENINGS if (tokens.lengths > 1.25 * each).mean() >= _LONGER_FROM}
    parts |= {"windows_with_prompt": int(tokens.lengths.max())} if has_prompts else {}
    rows = []
    for span in tokens.spans():
        scored = tokens.is_answer[span]
        log_p = own.log_p[span][scored].astype(np.float64)
        compressed = zlib.compress(tokenizer.decode(_as_written(tokens.ids[span], scored)).encode())
        row = {
            "loss": -log_p.mean(),
            "zlib": log_p.mean() / len(compressed),
            "min_k": _lowest_fifth(log_p),
            "min_k_plus_plus": _lowest_fifth(own.standardised[span][scored]),
        }
        if gain is not None:
            gains = gain[span].astype(np.float64)
            row["reference"] = gains[scored].mean()
            row["error_zone"] = _error_zone(gains[scored & ~own.is_top[span]])
            row["windows"] = _windows(gains[scored])
            row |= {name: _windows(gains[1:end]) for name, end in parts.items()}
        rows.append(list(row.values()))
    return dict(zip(row, np.transpose(rows), strict=True))


def _as_written(ids: Array, scored: Array) -> Array:
    """A text with no prompt keeps its first token."""
    return ids if scored[1:].all() else ids[scored]


def _lowest_fifth(values: Array) -> float:
    return float(np.sort(values)[: max(len(values) // 5, 1)].mean(dtype=np.float64))


def _error_zone(gains: Array) -> float:
    """A text with no errors at all has been learnt by heart, so it scores 1."""
    return (gains.clip(min=0).sum() + _AGAINST_ZERO) / (np.abs(gains).sum() + _AGAINST_ZERO)


def _windows(gains: Array) -> float:
    """Each size that fits the text counts equally."""
    sums, sizes = np.concatenate([[0], gains.cumsum()]), [each for each in WINDOWS if each <= len(gains)] or [1]
    return sum(np.count_nonzero(sums[size:] > sums[:-size]) / (len(sums) - size) for size in sizes) / len(sizes)


def marked(ids: Array, telling: Array, tokenizer: Any) -> str:
    """Return the text with ⟦ and ⟧ around its most telling tokens. Of a long one, only the most telling stretch."""
    first = int(np.convolve(telling, np.ones(_EXCERPT), "valid").argmax()) if len(ids) > _EXCERPT else 0
    before, after = "… " * (first > 0), " …" * (first + _EXCERPT < len(ids))
    ids, telling = ids[first : first + _EXCERPT], telling[first : first + _EXCERPT]
    is_marked = np.zeros(len(ids), bool)
    is_marked[np.argsort(-telling)[: min(_MARKED, max(len(ids) // 5, 1))]] = True
    edges = np.flatnonzero(np.diff(is_marked & (telling > 0), prepend=False, append=False))
    # A token alone may be part of a character, or lose its space, so the whole is cut where its starts end.
    text, places = tokenizer.decode(ids), [len(tokenizer.decode(ids[:edge]).rstrip("\ufffd")) for edge in edges]
    pieces = [text[start:end] for start, end in zip([0, *places], [*places, len(text)], strict=True)]
    return before + "".join(f"⟦{each}⟧" if index % 2 and each else each for index, each in enumerate(pieces)) + after
