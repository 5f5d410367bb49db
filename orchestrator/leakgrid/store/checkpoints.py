"""The latest checkpoint of each model in training. They are a cache: losing one costs only time."""

import hashlib
from pathlib import Path

from leakgrid.store.files import write_whole
from leakgrid.store.home import Home


def stem_of_passes(name: str) -> str:
    """A language model's passes are kept by their audit's name, so that a later audit or a deletion finds them all."""
    return hashlib.sha256(f"passes of {name}".encode()).hexdigest()[:32]


class Checkpoints:
    def __init__(self, home: Home) -> None:
        self._folder = home.path / "checkpoints"

    def save(self, weights_key: str, checkpoint: bytes) -> None:
        write_whole(self._file(weights_key), hashlib.sha256(checkpoint).digest(), checkpoint)

    def load(self, weights_key: str) -> bytes | None:
        """None if there is none, or it is damaged."""
        try:
            with self._file(weights_key).open("rb") as file:
                digest, checkpoint = file.read(32), file.read()
        except FileNotFoundError:
            return None
        return checkpoint if hashlib.sha256(checkpoint).digest() == digest else None

    def holds(self, weights_key: str) -> bool:
        return self._file(weights_key).exists()

    def discard(self, weights_key: str) -> None:
        self._file(weights_key).unlink(missing_ok=True)

    def holds_any(self, stem: str) -> bool:
        return any(self._folder.glob(f"{stem}-*"))

    def discard_all(self, stems: set[str]) -> None:
        for file in self._folder.glob("*-*"):
            if file.name.partition("-")[0] in stems:
                file.unlink(missing_ok=True)

    def _file(self, weights_key: str) -> Path:
        return self._folder / weights_key.replace("/", "-")
