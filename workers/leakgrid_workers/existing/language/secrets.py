"""A secret's exposure: how far the model prefers it to its look-alikes (Carlini et al., *The Secret Sharer*)."""

import hashlib
import math
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgrid_workers.audit.secrets import LOOK_ALIKES, Exposure
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.language.models import Models, Reader
from leakgrid_workers.existing.language.passes import Passes
from leakgrid_workers.existing.language.tokens import Tokens

MAX_SECRETS, _LONGEST = 50, 500
_TOKENS_BEFORE = 32
_DIGITS, _HEX = string.digits, "abcdef"


@dataclass(frozen=True)
class Secret:
    before: str | None
    """What comes before it, if the user said."""
    text: str
    look_alikes: list[str]


def checked_secrets(given: Any) -> list[Secret]:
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
        raise InputError(f"{name} has too few look-alikes to rank it among. It needs four digits, or three letters.")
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
    tokenizer, before = models.tokenizer, [each.before for each in secrets]
    for span in tokens.spans():
        if None not in before:
            break
        text = tokenizer.decode(tokens.ids[span])
        for index, secret in enumerate(secrets):
            if before[index] is None and secret.text in text:
                before[index] = text[: text.index(secret.text)]
    for number, (secret, start) in enumerate(zip(secrets, before, strict=True), 1):
        rivals = _rivals(secret, start or "", tokenizer)
        what = f"the look-alikes of secret {number}"
        own = _exposure(models.model, rivals, passes, what)
        yield Exposure(own, _exposure(models.base, rivals, passes, what) if models.base else None)


def _rivals(secret: Secret, before: str, tokenizer: Any) -> Tokens:
    """Return the secret and then its look-alikes, each after the same few tokens."""
    texts = [before[-20 * _TOKENS_BEFORE :] + each for each in (secret.text, *secret.look_alikes)]
    rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    shared = next((place for place, ids in enumerate(zip(*rows, strict=False)) if len(set(ids)) > 1), 0)
    # Some models need their own first token, and any needs one to go on.
    lead = tokenizer("")["input_ids"][:1] or [tokenizer.eos_token_id or 0] * (not shared)
    rows = [row[max(shared - _TOKENS_BEFORE, 0) :] for row in rows]
    rows = [np.array(row if row[:1] == lead else lead + row, np.int32) for row in rows]
    return Tokens.joined([(row, np.arange(len(row)) > 0) for row in rows])


def _exposure(reader: Reader, rivals: Tokens, passes: Passes, what: str) -> float:
    log_p = rivals.totals(passes.read(reader, rivals, what).log_p)
    return max(math.log2(LOOK_ALIKES / (1 + (log_p[1:] >= log_p[0]).sum())), 0.0)
