"""Texts as tokens, and which of those are answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.in_memory import blaming
from leakgrid_workers.existing.language.texts import Chat, Encoded, Text

MAX_TOKENS = 50_000_000
_AT_ONCE = 256
_STAND_IN = "\ue000"
_IGNORED = -100
"""The label of a token that is left out of the loss."""


@dataclass(frozen=True)
class Tokens:
    """Many texts, end to end."""

    ids: Array
    is_answer: Array
    """A text's first token is none, since nothing predicts it."""
    lengths: Array

    @classmethod
    def joined(cls, texts: Sequence[tuple[Array, Array]]) -> Self:
        ids, is_answer = map(np.concatenate, zip(*texts, strict=True))
        return cls(ids, is_answer, np.array([len(each) for each, _ in texts]))

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    def spread(self, of_texts: Array) -> Array:
        """Give each token its text's value."""
        return np.repeat(of_texts, self.lengths)

    def totals(self, of_tokens: Array) -> Array:
        return np.bincount(self.spread(np.arange(len(self.lengths))), of_tokens, len(self.lengths))

    def of_texts(self, is_kept: Array) -> Self:
        kept = self.spread(is_kept)
        return type(self)(self.ids[kept], self.is_answer[kept], self.lengths[is_kept])

    def span(self, text: int) -> slice:
        return slice(self.starts[text], self.starts[text] + self.lengths[text])

    def spans(self) -> Iterator[slice]:
        return map(self.span, range(len(self.lengths)))


def tokenized(texts: Sequence[Text], tokenizer: Any, longest: int | None = None) -> tuple[Tokens, int]:
    """Return the tokens, and how many texts were cut to the `longest`."""
    found, total, cut = [], 0, 0
    for first in range(0, len(texts), _AT_ONCE):
        for ids, is_answer in _some(texts[first : first + _AT_ONCE], tokenizer):
            kept = slice(-longest, None) if longest and tokenizer.truncation_side == "left" else slice(longest)
            cut += len(ids[kept]) < len(ids)
            found.append((ids[kept].astype(np.int32), is_answer[kept] & (np.arange(len(ids[kept])) > 0)))
            total += len(ids[kept])
        if total > MAX_TOKENS:
            raise InputError(f"An audit takes at most {MAX_TOKENS:,} tokens. Audit a random sample of each side.")
    return Tokens.joined(found), cut


def _some(texts: Sequence[Text], tokenizer: Any) -> Iterator[tuple[Array, Array]]:
    """A text is tokenized whole, as in training. An answer starts where its tokens part from those of its prompt."""
    rendered = [_rendered(text, tokenizer) for text in texts]
    encoded = {}
    with blaming("The tokenizer fails on these texts"):
        for is_chat in (False, True):  # a chat's template has added the special tokens already
            pieces = [
                whole[:end]
                for text, (whole, ends) in zip(texts, rendered, strict=True)
                if isinstance(text, Chat) == is_chat
                for end in {len(whole), *ends}
            ]
            ids = tokenizer(pieces, add_special_tokens=not is_chat, verbose=False)["input_ids"] if pieces else []
            encoded[is_chat] = dict(zip(pieces, ids, strict=True))
    for text, (whole, ends) in zip(texts, rendered, strict=True):
        if isinstance(text, Encoded):
            yield _as_given(text, tokenizer)
            continue
        known = encoded[isinstance(text, Chat)]
        ids, is_answer = known[whole], np.zeros(len(known[whole]), bool)
        places = [_shared(known[whole[:end]], ids) for end in ends]
        for start, end in zip(places[::2], places[1::2], strict=True):
            is_answer[start:end] = bool(whole.strip())
        yield np.array(ids), is_answer


def _rendered(text: Text, tokenizer: Any) -> tuple[str, list[int]]:
    """Return all that the model reads, and where in it each answer starts and ends."""
    if isinstance(text, Encoded):
        return "", []
    if not isinstance(text, Chat):
        whole = text.prompt + text.answer
        return whole, [len(text.prompt), len(whole)] if text.answer else []
    if not tokenizer.chat_template:
        raise InputError(
            "The texts are chats, and the tokenizer has no chat template. Give the tokenizer that training used, or "
            "give the texts as the strings that the model read."
        )
    with blaming("The tokenizer's chat template fails on these messages"):
        whole, ends = tokenizer.apply_chat_template(text.messages, tokenize=False), []
        for index, message in enumerate(text.messages):
            if index >= text.first_answer and message["role"] == "assistant" and message["content"]:
                # Whatever the template, a message is the part that changes when its content does.
                changed = [*text.messages[:index], message | {"content": _STAND_IN}, *text.messages[index + 1 :]]
                other = tokenizer.apply_chat_template(changed, tokenize=False)
                ends += [_shared(whole, other), len(whole) - _shared(whole[::-1], other[::-1])]
    return whole, ends


def _shared(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return how far the two agree from their starts."""
    differing = (place for place, (own, theirs) in enumerate(zip(one, other, strict=False)) if own != theirs)
    return next(differing, min(len(one), len(other)))


def _as_given(text: Encoded, tokenizer: Any) -> tuple[Array, Array]:
    is_answer = np.ones(len(text.ids), bool) if text.labels is None else text.labels != _IGNORED
    if text.attention_mask is not None:
        return text.ids[text.attention_mask != 0], is_answer[text.attention_mask != 0]
    ends = (text.ids[:3], text.ids[-3:]) if len(text.ids) >= 3 else ()
    if any((end == tokenizer.pad_token_id).all() for end in ends):
        raise InputError("The input_ids are padded, so give their attention_mask too.")
    return text.ids, is_answer
