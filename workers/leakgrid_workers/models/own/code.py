"""A factory's source, carried to workers that may not share a disk with its author."""

import importlib
import linecache
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Source:
    module: str
    path: str
    text: str
    is_package: bool


@dataclass(frozen=True)
class Code:
    target: str | bytes
    """ "module:name", or a pickled function that the caller of `leakgrid.run` handed over."""
    sources: tuple[Source, ...] = ()

    def factory(self) -> Any:
        """Imports all of the sources, even those that the factory would import only when called."""
        if isinstance(self.target, bytes):
            factory = pickle.loads(self.target)
        else:
            module, _, name = self.target.partition(":")
            factory = reduce(getattr, name.split("."), importlib.import_module(module))
        for source in self.sources:
            importlib.import_module(source.module)
        return factory

    @contextmanager
    def imported(self) -> Iterator[None]:
        """Inside this, the sources are importable. A worker outlives it, and may next get another of the same name."""
        finder, own = _Finder({source.module: source for source in self.sources}), _LOADED.setdefault(self, {})
        displaced = {name: sys.modules.pop(name) for name in finder.sources if name in sys.modules}
        sys.modules.update(own)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            own.update({name: sys.modules.pop(name) for name in finder.sources if name in sys.modules})
            sys.modules.update(displaced)


_LOADED: dict[Code, dict[str, ModuleType]] = {}


@dataclass(eq=False)
class _Finder:
    sources: dict[str, Source]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (source := self.sources.get(name)):
            return None
        spec = ModuleSpec(name, self, origin=source.path, is_package=source.is_package)  # type: ignore[arg-type]
        spec.has_location = bool(source.path)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        linecache.cache[source.path] = len(source.text), None, source.text.splitlines(keepends=True), source.path
        exec(compile(source.text, source.path, "exec"), vars(module))
