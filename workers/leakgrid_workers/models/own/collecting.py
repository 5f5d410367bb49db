"""Finding out what a factory depends on, by watching it run."""

import hashlib
import os
import site
import sys
import sysconfig
import tokenize
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch

from leakgrid_workers.models.own.code import Source

_OURS = ("leakgrid", "leakgrid_workers", "__main__", "__mp_main__")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/local/lib")


class Watcher:
    """Make it before the factory is imported, in a process of its own: an audit hook can't be removed."""

    def __init__(self) -> None:
        libraries = [*(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")), *site.getsitepackages()]
        self._libraries = [Path(folder).resolve() for folder in (*libraries, site.getusersitepackages())]
        self._before, self._opened = set(sys.modules), set[str]()
        sys.addaudithook(self._hear)
        # safetensors opens its files in compiled code, which raises no audit event.
        for module in (safetensors, safetensors.numpy, safetensors.torch):
            vars(module)["safe_open"] = partial(self._safe_open, vars(module)["safe_open"])

    def _safe_open(self, original: Callable[..., Any], filename: Any, *more: Any, **options: Any) -> Any:
        self._opened.add(os.fspath(filename))
        return original(filename, *more, **options)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._opened.add(arguments[0])

    def _is_library(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._libraries)

    def collect(self, factory_module: str | None) -> tuple[tuple[Source, ...], str]:
        """The sources to carry, and a hash of those, of the factory's own package and of the files that it read."""
        opened = sorted(self._opened)
        packages: dict[str, dict[str, tuple[Path, bool]]] = defaultdict(dict)
        for name in sorted(sys.modules.keys() - self._before):
            spec = getattr(sys.modules[name], "__spec__", None)
            if spec and spec.name == name and name.partition(".")[0] not in _OURS:
                for place in [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())[:1]:
                    packages[name.partition(".")[0]][name] = (
                        Path(place).resolve(),
                        spec.submodule_search_locations is not None,
                    )

        digest, sources = hashlib.sha256(), []
        for package, modules in packages.items():
            installed = any(self._is_library(path) for path, _ in modules.values())
            if installed and package != (factory_module or "").partition(".")[0]:
                continue
            files = {name: path for name, (path, _) in modules.items() if path.is_file()}
            for name, path in files.items():
                # By content and not by place, and alike whichever line endings git checked out.
                digest.update(f"{name}\0".encode() + hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
            if not installed and all(path.suffix == ".py" for path in files.values()):
                sources += [_source(name, files.get(name), is_package) for name, (_, is_package) in modules.items()]
        imported = {path for modules in packages.values() for path, _ in modules.values()}
        for content in sorted(self._hash(path) for path in {Path(name).resolve() for name in opened} - imported):
            digest.update(content)
        return tuple(sources), digest.hexdigest()

    def _hash(self, path: Path) -> bytes:
        """Empty for what is not the user's own file."""
        if any(map(path.is_relative_to, _SYSTEM)) or self._is_library(path) or not path.is_file():
            return b""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


def _source(module: str, path: Path | None, is_package: bool) -> Source:
    if path is None:
        return Source(module, "", "", is_package)
    with tokenize.open(path) as file:
        return Source(module, str(path), file.read(), is_package)
