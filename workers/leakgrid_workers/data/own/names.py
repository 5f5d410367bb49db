"""A user's names for rows, classes and people. Workers and audits see only their numbers."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgrid_workers.base.arrays import pack, unpack


@dataclass(frozen=True)
class Names:
    ids: list[str] | list[int] | None
    classes: list[str] | list[int] | None
    people: list[str] | list[int] | None = None
    texts: list[tuple[int, str]] | None = None
    """Of a language model: its most exposed texts, each with its row's number."""

    def packed(self) -> bytes:
        # These bytes are part of stored keys, so `people` and `texts` are left out where there are none.
        kept = {name: each for name, each in vars(self).items() if each or name in ("ids", "classes")}
        return pack({"json": np.frombuffer(json.dumps(kept).encode(), np.uint8)})

    @classmethod
    def unpacked(cls, blob: bytes) -> Self:
        return cls(**json.loads(unpack(blob)["json"].tobytes()))


def plainest(texts: list[str]) -> list[str] | list[int]:
    """Whole numbers, if every one reads back as it was written. So 007 stays text."""
    try:
        numbers = [int(text) for text in texts]
    except ValueError:
        return texts
    exact = all(str(number) == text and abs(number) < 2**53 for number, text in zip(numbers, texts, strict=True))
    return numbers if exact else texts
