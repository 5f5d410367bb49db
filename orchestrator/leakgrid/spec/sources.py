"""Finding a spec, applying `--set` to it, and replacing any arrays, DataFrames and functions in it by names."""

import sys
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from leakgrid.spec.document import Document, KeyPath, nearest
from leakgrid.spec.reader import parse, read_file, read_text
from leakgrid.store.home import PathLike
from leakgrid_workers.base.errors import InputError


def bundled_specs() -> dict[str, str]:
    """The text of each bundled spec, by name."""
    files = sorted((resources.files("leakgrid") / "examples").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in files}


def no_such_spec(name: str, lead: str) -> InputError:
    names = list(bundled_specs())
    return InputError(f"{lead}{nearest(name, names)} The bundled specs are {', '.join(names)}.")


def load(spec: PathLike | Mapping[str, Any], overrides: Sequence[str] = ()) -> Document:
    """`spec` is a mapping, a file, or the name of a bundled spec."""
    if isinstance(spec, Mapping):
        document = Document("The mapping", _plain(spec))
    elif (path := Path(spec).expanduser()).exists() and not path.is_dir():
        document = read_file(path)
    elif str(spec) in bundled_specs():
        document = read_text(bundled_specs()[str(spec)], str(spec))
    else:
        raise no_such_spec(str(spec), f"There is no spec file {str(spec)!r}.")

    for section in ("data", "model"):
        _expand_kind(document.values, section)
    if isinstance(document.values.get("grid"), dict):
        document.values["grid"] = _flatten_grid(document, document.values["grid"], ())
    if isinstance(spec, Mapping):
        name_objects(document)
    for override in overrides:
        _override(document, override)
    return document


def _plain(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): _plain(value) if isinstance(value, Mapping) else value for key, value in mapping.items()}


def _expand_kind(values: dict[str, Any], section: str) -> None:
    """`data: digits` is short for `data: {kind: digits}`."""
    if isinstance(values.get(section), str):
        values[section] = {"kind": values[section]}


def _flatten_grid(document: Document, grid: dict[str, Any], prefix: tuple[str, ...]) -> dict[str, Any]:
    """`train: {lr: [...]}` inside the grid is the axis `train.lr`."""
    flat: dict[str, Any] = {}
    for key, value in grid.items():
        path, name = (*prefix, key), ".".join((*prefix, key))
        if ("grid", *path) in document.places:
            document.places["grid", name] = document.places["grid", *path]
        axes = _flatten_grid(document, value, path) if isinstance(value, dict) and value else {name: value}
        for repeated in axes.keys() & flat.keys():
            document.report(("grid", repeated), "duplicate key. Keep one.")
        flat |= axes
    return flat


def _override(document: Document, override: str) -> None:
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"--set takes key=value, such as train.epochs=5, not {override!r}.")
    section, _, rest = key.partition(".")
    path: KeyPath = (section, rest) if rest else (section,)
    for stale in [known for known in document.places if known[: len(path)] == path]:
        del document.places[stale]
    document.places[path] = "--set"
    value = parse(text, document, path, "--set")

    values = document.values
    if rest:
        document.places.setdefault((section,), "--set")
        # Copied, because an alias may share the section.
        values[section] = {**(values[section] if isinstance(values.get(section), dict) else {}), rest: value}
    else:
        values[section] = _flatten_grid(document, value, ()) if key == "grid" and isinstance(value, dict) else value
    if key in ("data", "model"):
        _expand_kind(values, key)
    if isinstance(values.get("grid"), dict) and section != "grid" and key not in ("n", "epsilon", "method"):
        # An axis over this setting would otherwise win over the override.
        grid = values["grid"]
        values["grid"] = {axis: grid[axis] for axis in grid if key not in (axis, axis.partition(".")[0])}


def name_objects(document: Document) -> None:
    data, model, grid = (document.values.get(section) for section in ("data", "model", "grid"))
    if isinstance(data, dict):
        _name_data(document, data)
    for key in ("factory", "fit"):
        if isinstance(model, dict) and callable(model.get(key)):
            model.setdefault("kind", "python")
            model[key] = _name_function(document, model[key])
        if isinstance(grid, dict) and isinstance(given := grid.get(f"model.{key}"), list | tuple):
            grid[f"model.{key}"] = [_name_function(document, each) if callable(each) else each for each in given]


def _name_data(document: Document, data: dict[str, Any]) -> None:
    given = {}
    if "table" in data and not isinstance(data["table"], str):
        given["table"] = data.pop("table")
    if any(not isinstance(data.get(name, ""), str) for name in ("x", "y")):
        given["x and y"] = {
            name: data.pop(name) for name in ("x", "y", "id", "group") if not isinstance(data.get(name), str | None)
        }
    if len(given) + ("path" in data) > 1:
        document.report(("data",), "give just one of path, table, and x with y.")
    for value in given.values():
        data["path"] = value
    for key, role in (("path", "data"), ("test", "test data")):
        value = data.get(key)
        if isinstance(value, tuple) and len(value) == 2:
            value = dict(zip("xy", value, strict=True))
        if _is_frame(value) or (
            isinstance(value, Mapping) and not any(isinstance(each, str) for each in value.values())
        ):
            data.setdefault("kind", "file")
            data[key] = f"<the {role} in memory>"
            document.objects[data[key]] = value
        elif key == "path" and given:
            document.report(
                ("data", "table"), f"must be a DataFrame, not a {type(value).__name__}. Give arrays as x and y."
            )


def _is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _name_function(document: Document, function: Any) -> str:
    stem = getattr(function, "__name__", type(function).__name__).strip("<>")
    name, count = f"<{stem}>", 1
    while document.objects.setdefault(name, function) is not function:
        count += 1
        name = f"<{stem} {count}>"
    return name
