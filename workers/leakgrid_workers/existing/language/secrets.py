"""A secret's exposure: how far the model prefers it to its look-alikes (Carlini et al., *The Secret Sharer*)."""

import hashlib
import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgrid_workers.audit.secrets import LOOK_ALIKES, Exposure
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.language.models import Models, Reader
from leakgrid_workers.existing.language.passes import Passes
from leakgrid_workers.existing.language.tokens import Tokens

MAX_SECRETS, _LONGEST = 50, 500
_TOKENS_BEFORE, _FEWEST_BEFORE = 32, 3
_CHARACTERS_BEFORE = 20 * _TOKENS_BEFORE
_CONTEXTS_TRIED, _RIVALS_TRIED = 50, 4
_DIGITS, _HEX = string.digits, "abcdef"


@dataclass(frozen=True)
class Secret:
    before: str | None
    """What comes before it, if the user said."""
    text: str
    look_alikes: list[str]


def checked_secrets(given: Any) -> list[Secret]:
    if isinstance(given, tuple) and len(given) == 2 and all(isinstance(each, str) for each in given):
        raise InputError("secrets could be one pair or two secrets. Write [(before, secret)], or [first, second].")
    listed = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(listed, Iterable) or isinstance(listed, dict) or len(listed := list(listed)) > MAX_SECRETS:
        raise InputError(f"secrets must be a list of at most {MAX_SECRETS} strings, or pairs of strings.")
    return [_secret(f"Secret {number}", each) for number, each in enumerate(listed, 1)]


def _secret(name: str, given: Any) -> Secret:
    before, text = given if isinstance(given, tuple | list) and len(given) == 2 else (None, given)
    if not (isinstance(text, str) and isinstance(before, str | None)):
        raise InputError(f"{name} must be a string, or a pair of strings: what comes before it, and the secret itself.")
    if len(text) > _LONGEST:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {_LONGEST}.")
    choices = _choices(text)
    if math.prod(map(len, choices)) <= LOOK_ALIKES:
        raise InputError(
            f"{name} has too few look-alikes to rank it among. It needs four digits, or three letters from a to z."
        )
    rng = np.random.default_rng(list(hashlib.sha256(text.encode(errors="replace")).digest()))
    found = {text: None}
    while len(found) <= LOOK_ALIKES:
        picks = rng.integers(list(map(len, choices)))
        found["".join(each[pick] for each, pick in zip(choices, picks, strict=True))] = None
    return Secret(before, text, list(found)[1:])


def _choices(text: str) -> list[str]:
    """Return what each character may be in a look-alike. If some words have digits, only those words vary."""
    found, words = list(text), list(re.finditer("[0-9A-Za-z]+", text))
    for word in [each for each in words if re.search("[0-9]", each[0])] or words:
        letters = _HEX if re.fullmatch("(?i)(?=.*[0-9])[0-9a-f]+", word[0]) else string.ascii_lowercase
        found[word.start() : word.end()] = [
            _DIGITS if each.isdigit() else letters.upper() if each.isupper() else letters for each in word[0]
        ]
    return found


def exposures(secrets: list[Secret], tokens: Tokens, models: Models, passes: Passes) -> Iterator[Exposure]:
    """A secret that is in the texts is read after what comes before it there, since that is how it was learnt."""
    tokenizer, found = models.tokenizer, [Counter[str]() for _ in secrets]
    for span in tokens.spans() if secrets else ():
        text = tokenizer.decode(tokens.ids[span])
        for secret, contexts in zip(secrets, found, strict=True):
            places = (each.start() for each in re.finditer(re.escape(secret.text), text))
            contexts.update(text[max(place - _CHARACTERS_BEFORE, 0) : place] for place in places)
    for number, (secret, contexts) in enumerate(zip(secrets, found, strict=True), 1):
        what, before = f"the look-alikes of secret {number}", secret.before
        if before is None:
            before = _most_telling(
                [each for each, _ in contexts.most_common(_CONTEXTS_TRIED)], secret, models, passes, what
            )
        rows, shared = _rows([secret.text, *secret.look_alikes], before, tokenizer)
        own = _exposure(models.model, rivals := Tokens.joined(rows), passes, what)
        theirs = _exposure(models.base, rivals, passes, what) if models.base else None
        yield Exposure(own, theirs, secret.before is None and not contexts and shared < _FEWEST_BEFORE)


def _most_telling(contexts: list[str], secret: Secret, models: Models, passes: Passes, what: str) -> str:
    """Return the context in which the model most prefers the secret to a few look-alikes, as an attacker would."""
    if len(contexts) < 2:
        return "".join(contexts)
    texts = [secret.text, *secret.look_alikes[:_RIVALS_TRIED]]
    tried = Tokens.joined([row for each in contexts for row in _rows(texts, each, models.tokenizer)[0]])
    log_p = tried.totals(passes.read(models.model, tried, what).log_p).reshape(len(contexts), -1)
    return contexts[(log_p[:, 0] - log_p[:, 1:].mean(axis=1)).argmax()]


def _rows(texts: list[str], before: str, tokenizer: Any) -> tuple[list[tuple[Array, Array]], int]:
    """Return each text's tokens after the same few, and how many tokens come before the first that differs."""
    texts = [before[-_CHARACTERS_BEFORE:] + each for each in texts]
    rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    shared = next((place for place, ids in enumerate(zip(*rows, strict=False)) if len(set(ids)) > 1), 0)
    # Some models need their own first token, and any needs one to go on.
    lead = tokenizer("")["input_ids"][:1] or [tokenizer.eos_token_id or 0] * (not shared)
    rows = [row[max(shared - _TOKENS_BEFORE, 0) :] for row in rows]
    rows = [np.array(row if row[:1] == lead else lead + row, np.int32) for row in rows]
    return [(row, np.arange(len(row)) > 0) for row in rows], shared


def _exposure(reader: Reader, rivals: Tokens, passes: Passes, what: str) -> float:
    log_p = rivals.totals(passes.read(reader, rivals, what).log_p)
    return max(math.log2(LOOK_ALIKES / (1 + (log_p[1:] >= log_p[0]).sum())), 0.0)
