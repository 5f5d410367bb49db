"""Finding out what a factory depends on, by watching it run."""

import hashlib
import json
import os
import sys
import tokenize
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.user_code.code import Code, Module, file_digest, is_library, module_digest
from leakgrid_workers.user_code.environment import EVERY_VARIABLE, Reads

_OURS = ("leakgrid", "leakgrid_workers", "__main__", "__mp_main__")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/local/lib")


class Watcher:
    """Make it before the factory is imported, in a process of its own: an audit hook can't be removed."""

    def __init__(self) -> None:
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

    def collect(self, code: Code, own_modules: Sequence[str], reads: Reads) -> tuple[Code, str]:
        """Return the code with all that it depends on, and a hash of that: modules, files and variables."""
        opened = sorted(self._opened)
        packages: dict[str, dict[str, tuple[Path, bool]]] = defaultdict(dict)
        for name in sorted(sys.modules.keys() - self._before):
            spec = getattr(sys.modules[name], "__spec__", None)
            if spec and spec.name == name and name.partition(".")[0] not in _OURS:
                for place in [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())[:1]:
                    is_package = spec.submodule_search_locations is not None
                    packages[name.partition(".")[0]][name] = Path(place).resolve(), is_package

        digest, sources = hashlib.sha256(), []
        left: dict[str, bytes] = {}
        for package, modules in packages.items():
            installed = any(is_library(path) for path, _ in modules.values())
            if installed and package not in {module.partition(".")[0] for module in own_modules}:
                continue
            files = {name: path for name, (path, _) in modules.items() if path.is_file()}
            hashes = {name: module_digest(path) for name, path in files.items()}
            for name, content in hashes.items():
                digest.update(f"{name}\0".encode() + content)  # by content, and not by place
            if not installed and all(path.suffix == ".py" for path in files.values()):
                sources += [_source(name, files.get(name), is_package) for name, (_, is_package) in modules.items()]
            else:
                left |= hashes
        imported = {path for modules in packages.values() for path, _ in modules.values()}
        read = {
            str(path): file_digest(path)
            for path in {Path(name).resolve() for name in opened} - imported
            if _is_own(path)
        }
        for content in sorted(read.values()):
            digest.update(content)
        code = replace(code, sources=tuple(sources), modules=tuple(left.items()), files=tuple(sorted(read.items())))
        if EVERY_VARIABLE in (variables := code.variables_in(reads)):
            raise InputError(
                "The model's code reads the whole environment, so any variable could change the model and not its "
                "key. Read the variables that it needs by name."
            )
        for variable in variables.items():
            digest.update(json.dumps(variable).encode())
        return replace(code, variables=tuple(variables.items())), digest.hexdigest()


def _is_own(path: Path) -> bool:
    return path.is_file() and not (is_library(path) or any(map(path.is_relative_to, _SYSTEM)))


def _source(module: str, path: Path | None, is_package: bool) -> Module:
    if path is None:
        return Module(module, "", "", is_package)
    with tokenize.open(path) as file:
        return Module(module, str(path), file.read(), is_package)
