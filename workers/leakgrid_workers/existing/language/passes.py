"""One forward pass over many texts, which keeps three numbers for each token."""

import hashlib
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from leakgrid_workers.base.arrays import Array, pack, unpack
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.in_memory import blaming
from leakgrid_workers.existing.language.models import Reader
from leakgrid_workers.existing.language.tokens import Tokens
from leakgrid_workers.outputs.modules import as_it_is_used

LONGEST_WINDOW = 4096
"""Its logits alone can take 2.5 GB."""
LOGITS_A_BATCH = {"cpu": 2**26, "cuda": 2**29}
_LOGITS_AT_ONCE = {"cpu": 2**19, "cuda": 2**26}
"""On a CPU, as many as stay in its cache."""
_MOST_TOKENS = 16_384
_SAVE_SECONDS = 20.0
_NEGLIGIBLE = -60.0
"""A log-probability. Lower ones add nothing to a mean, and are slow to exponentiate."""
_Part = tuple[Array, Array]
"""The places of some tokens, and their three values."""


class Saves(Protocol):
    def save(self, key: str, content: bytes, /) -> None: ...
    def load(self, key: str, /) -> bytes | None: ...


Counting = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes what is being done and how many tokens that is, and gives a function to call with those that are done."""


@dataclass(frozen=True)
class Read:
    """What a model says of each token. A text's first token has zeros."""

    log_p: Array
    is_top: Array
    """Whether it is the model's top guess."""
    standardised: Array
    """Its log-probability, in standard deviations above what the model expects there."""


class Passes:
    """It saves as it goes, so that a pass which was stopped goes on from there."""

    def __init__(self, saves: Saves, stem: str, counting: Counting) -> None:
        """`stem` is the first part of each save's key."""
        self._saves, self._stem, self._counting = saves, stem, counting

    def read(self, reader: Reader, tokens: Tokens, what: str, standardise: bool = False) -> Read:
        found = np.zeros((3, len(tokens.ids)), np.float32)
        with (
            as_it_is_used(reader.module),
            reader.state(),
            torch.no_grad(),
            self._counting(f"{reader.name} reads {what}", int((tokens.lengths - 1).sum())) as advance,
            closing(self._each_batch(reader, tokens, standardise)) as parts,
        ):
            for places, values in parts:
                found[:, places] = values
                advance(len(places))
        if not np.isfinite(found).all():
            raise InputError(f"{reader.name.capitalize()} gives NaN or infinite logits. Try it in float32 or bfloat16.")
        return Read(found[0], found[1] > 0, found[2])

    def _each_batch(self, reader: Reader, tokens: Tokens, standardise: bool) -> Generator[_Part, None, None]:
        """Each save has a stretch of batches, and is known by the first of them."""
        key = f"{self._stem}/{_key(reader, tokens, standardise)}"
        batches, done = list(_batches(reader, tokens)), 0
        while done < len(batches):
            if saved := self._saves.load(f"{key}/{done}"):
                stretch = unpack(saved)
                yield stretch["places"], stretch["values"]
                done += int(stretch["batches"][0])
                continue
            parts: list[_Part] = []
            until = time.monotonic() + _SAVE_SECONDS
            try:
                while done + len(parts) < len(batches) and time.monotonic() < until:
                    parts.append(_read_batch(reader, tokens, batches[done + len(parts)], standardise))
                    yield parts[-1]
            finally:
                if parts:
                    places, values = map(np.hstack, zip(*parts, strict=True))
                    stretch = {"places": places, "values": values, "batches": np.array([len(parts)])}
                    self._saves.save(f"{key}/{done}", pack(stretch, compress=False))
            done += len(parts)


def _key(reader: Reader, tokens: Tokens, standardise: bool) -> str:
    """A model is known by a sample of its weights, and by what it says of a few tokens, which covers its settings."""
    digest = hashlib.sha256(repr((standardise, _window(reader), _tokens_a_batch(reader))).encode())
    for each in (_probe(reader, tokens).cpu(), *reader.sampled_weights()):
        digest.update(each.numpy().tobytes())
    digest.update(tokens.ids.tobytes() + tokens.lengths.tobytes())
    return digest.hexdigest()[:32]


def _probe(reader: Reader, tokens: Tokens) -> torch.Tensor:
    """Return the logits for a few tokens. Refuse a model that looks ahead, since it would see what it is to guess."""
    ids = np.resize(tokens.ids, (1, min(6, _window(reader)))).repeat(2, axis=0)
    ids[1, -1] = (ids[1, -1] + 1) % reader.vocabulary
    first, second = (_logits(reader, row[None], np.ones((1, len(row)), bool))[0].float() for row in ids)
    gaps = (first - second).abs().amax(dim=1)
    if gaps[:-1].max() > max(1e-4, 0.02 * float(gaps[-1])):
        raise InputError(
            f"{reader.name.capitalize()} is no causal language model: what it says of a token changes with the "
            "tokens after it, as a masked model's does, or it is random even in eval mode."
        )
    return first


def _window(reader: Reader) -> int:
    stated = (getattr(reader.config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    context = next(filter(None, stated), LONGEST_WINDOW)
    virtual = getattr(getattr(reader.module, "active_peft_config", None), "num_virtual_tokens", 0)
    return min(context if context > 0 else LONGEST_WINDOW, LONGEST_WINDOW) - virtual


def too_long(reader: Reader, tokens: Tokens) -> str:
    """Say how many texts are read in windows, if any are."""
    if not (count := (tokens.lengths > (window := _window(reader))).sum()):
        return ""
    return (
        f"{count:,} texts have over {window:,} tokens, and are scored in windows of that many, which overlap by half."
    )


def _tokens_a_batch(reader: Reader) -> int:
    return min(LOGITS_A_BATCH.get(reader.device.type, LOGITS_A_BATCH["cpu"]) // reader.vocabulary, _MOST_TOKENS)


def _batches(reader: Reader, tokens: Tokens) -> Iterator[Array]:
    """Yield windows, the longest first, each as the places of its first token, its first new token and its end."""
    window, found = _window(reader), []
    for start, length in zip(tokens.starts.tolist(), tokens.lengths.tolist(), strict=True):
        ends = [*range(start + window, start + length, window // 2), start + length]
        found += [(max(end - window, start), new, end) for new, end in zip([start + 1, *ends], ends, strict=False)]
    # Shuffled, so that any rounding that a batch brings can't go with the side.
    windows = np.random.default_rng(0).permutation(found)
    windows = windows[np.argsort(windows[:, 0] - windows[:, 2], kind="stable")]
    while len(windows):
        count = max(1, _tokens_a_batch(reader) // (windows[0, 2] - windows[0, 0]))
        yield windows[:count]
        windows = windows[count:]


def _logits(reader: Reader, ids: Array, is_real: Array) -> torch.Tensor:
    """A token that was added in fine-tuning is read by the base as its first token."""
    inputs = {"input_ids": np.where(ids < reader.vocabulary, ids, 0), "attention_mask": is_real}
    with blaming(f"{reader.name.capitalize()} fails on these texts"):
        given = {name: torch.from_numpy(each).long().to(reader.device) for name, each in inputs.items()}
        logits = reader.module(**given, use_cache=False, return_dict=True).logits
    return logits[:, -ids.shape[1] :]  # prompt tuning puts tokens of its own in front


def _read_batch(reader: Reader, tokens: Tokens, windows: Array, standardise: bool) -> _Part:
    """Return the places of the new tokens, and their values. Padding goes on the right, where it can change nothing."""
    start, new, end = windows.T[:, :, None]
    places = start + np.arange((end - start).max())
    ids = tokens.ids[np.minimum(places, end - 1)]
    logits, values = _logits(reader, ids, places < end), []
    targets = torch.from_numpy(np.where(ids < reader.vocabulary, ids, 0)).long().to(logits.device)
    step = max(1, _LOGITS_AT_ONCE.get(logits.device.type, _LOGITS_AT_ONCE["cpu"]) // logits.shape[-1])
    for row, (first, last) in enumerate(np.hstack([new - start, end - start]).tolist()):
        pieces = logits[row, first - 1 : last - 1].split(step), targets[row, first:last].split(step)
        values += [_of_tokens(*each, standardise) for each in zip(*pieces, strict=True)]
    return places[(places >= new) & (places < end)], torch.cat(values, dim=1).cpu().numpy()


def _of_tokens(logits: torch.Tensor, targets: torch.Tensor, standardise: bool) -> torch.Tensor:
    all_log_p = logits.log_softmax(dim=1, dtype=torch.float32)
    log_p = all_log_p.gather(1, targets[:, None])[:, 0]
    is_top, standardised = (log_p == all_log_p.amax(dim=1)).float(), torch.zeros_like(log_p)
    if standardise:
        p = all_log_p.clamp_(min=_NEGLIGIBLE).exp()
        mean = (p * all_log_p).sum(dim=1)
        variance = all_log_p.sub_(mean[:, None]).square_().mul_(p).sum(dim=1)
        standardised = (log_p - mean) / variance.clamp(min=1e-12).sqrt()
    return torch.stack([log_p, is_top, standardised])
