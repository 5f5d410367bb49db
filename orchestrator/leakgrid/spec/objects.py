"""Arrays, DataFrames and functions in a spec that was given from Python. Each is replaced by a name."""

import sys
from collections.abc import Mapping
from typing import Any

from leakgrid.spec.document import Document


def name_objects(document: Document) -> None:
    data, model, grid = (document.values.get(section) for section in ("data", "model", "grid"))
    if isinstance(data, dict):
        _name_data(document, data)
    if isinstance(model, dict) and callable(model.get("factory")):
        model.setdefault("kind", "python")
        model["factory"] = _name_factory(document, model["factory"])
    if isinstance(grid, dict) and isinstance(factories := grid.get("model.factory"), list | tuple):
        grid["model.factory"] = [_name_factory(document, each) if callable(each) else each for each in factories]


def _name_data(document: Document, data: dict[str, Any]) -> None:
    given = {}
    if "table" in data and not isinstance(data["table"], str):
        given["table"] = data.pop("table")
    if any(not isinstance(data.get(name, ""), str) for name in ("x", "y")):
        given["x and y"] = {
            name: data.pop(name) for name in ("x", "y", "id") if not isinstance(data.get(name), str | None)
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


def _name_factory(document: Document, factory: Any) -> str:
    stem = getattr(factory, "__name__", type(factory).__name__).strip("<>")
    name, count = f"<{stem}>", 1
    while document.objects.setdefault(name, factory) is not factory:
        count += 1
        name = f"<{stem} {count}>"
    return name
