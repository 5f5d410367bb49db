"""Validating one section of a spec at every point of its axes, with errors in the user's terms."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from leakgrid.spec.audit import AuditConfig
from leakgrid.spec.document import Document, KeyPath, choose_from, nearest
from leakgrid.spec.model import Question, Resources, Sampling, Search
from leakgrid_workers.base.fields import Config, OneOf, UnknownName, brief
from leakgrid_workers.data.sources import DATA_KINDS
from leakgrid_workers.settings.estimators import Estimator
from leakgrid_workers.settings.methods import train_section
from leakgrid_workers.settings.models import MODEL_KINDS
from leakgrid_workers.settings.own_models import OWN_MODEL_KINDS
from leakgrid_workers.settings.train import Release

KINDS: dict[str, Mapping[str, type[Config]]] = {
    "data": DATA_KINDS,
    "model": ChainMap({"sklearn": Estimator}, OWN_MODEL_KINDS, MODEL_KINDS),
}
GRID_KEYS = ("n", "epsilon", "method")
NO_AXES = ("resources", "search", "verdict")
"""These sections are about the whole sweep."""

_BOUNDS = {
    "greater_than": "greater than",
    "greater_than_equal": "at least",
    "less_than": "less than",
    "less_than_equal": "at most",
}

Locate = Callable[[KeyPath], KeyPath]


def plain_sections() -> dict[str, type[Config]]:
    """The class that reads each section which has no `kind`. The spec's top level is the section with no name."""
    of_a_cell: dict[str, type[Config]] = {"train": train_section(), "audit": AuditConfig, "release": Release}
    return of_a_cell | {"resources": Resources, "search": Search, "verdict": Question, "": Sampling}


def dotted(section: str, key: str) -> str:
    return f"{section}.{key}" if section else key


def split_name(name: str) -> tuple[str, str]:
    """Return the section and the key of a dotted path. The key can have a dot of its own, as params.max_depth has."""
    section, _, key = name.partition(".")
    return (section, key) if key else ("", name)


def setting_names() -> list[str]:
    """The dotted path of every setting outside the grid."""
    classes = [*((section, cls) for section in KINDS for cls in KINDS[section].values()), *plain_sections().items()]
    return list(dict.fromkeys(dotted(section, key) for section, cls in classes for key in cls.model_fields))


def unknown_key(key: str, allowed: list[str]) -> str:
    elsewhere = [*(f"grid.{name}" for name in GRID_KEYS), *setting_names()]
    exact = [name for name in elsewhere if key in (name, name.rpartition(".")[2])]
    if "." in key and exact:
        section, _, name = key.partition(".")
        hint = f" Write it as {section}: {{{name}: ...}}."
    elif exact:
        hint = f" It belongs at {exact[0]}."
    else:
        hint = nearest(key, allowed) or nearest(key, elsewhere)
    return f"unknown key.{hint} Allowed: {', '.join(allowed)}."


def explain(error: ErrorDetails, allowed_keys: list[str]) -> str:
    kind, context, given = error["type"], error.get("ctx", {}), error["input"]
    if kind == "extra_forbidden":
        return unknown_key(str(error["loc"][-1]), allowed_keys)
    if isinstance(cause := context.get("error"), UnknownName):
        return f"{cause}.{choose_from(cause.value, cause.allowed)}"
    if kind == "missing":
        return "is required."
    if cause:
        return f"{cause}."
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {next(iter(context.values())):,}, not {str(given)[:60]}."
    if kind.startswith("bool"):
        return f"must be true or false, not {brief(given)}."
    return f"{error['msg'].replace('Input should', 'must')}, not {brief(given)}."


def expand(document: Document, section: str, axes: dict[str, list[Any]]) -> list[tuple[dict[str, Any], Any]]:
    """The section's distinct valid settings, each with its axis values. Problems go to the document."""
    if section:
        base = document.values.get(section)
    else:
        base = {key: document.values[key] for key in Sampling.model_fields if key in document.values}
    if not isinstance(base, dict | None):
        document.report((section,), f"must be a mapping of settings, not {brief(base)}.")
        return []

    own = {split_name(name)[1]: axes[name] for name in axes if split_name(name)[0] == section}
    found: dict[Config, dict[str, Any]] = {}
    for indices in product(*(range(len(values)) for values in own.values())):
        chosen = dict(zip(own, indices, strict=True))

        def locate(path: KeyPath, chosen: dict[str, int] = chosen) -> KeyPath:
            if path and isinstance(path[0], str) and path[0] in chosen:
                return "grid", dotted(section, path[0]), chosen[path[0]]
            return (section, *path) if section else path

        values = (base or {}) | {key: own[key][index] for key, index in chosen.items()}
        if config := _validate(document, section, values, locate):
            found.setdefault(config, {dotted(section, key): config.setting(key) for key in own})
        if document.saturated:
            break
    for name in [dotted(section, key) for key in own if "." in key]:
        _as_one_column([labels for labels in found.values() if name in labels], name)
    return [(labels, config) for config, labels in found.items()]


def _as_one_column(points: list[dict[str, Any]], axis: str) -> None:
    """An estimator's argument can be a number or a word, and 1 is not 1.0. Then the axis shows its values as text."""
    values = [labels[axis] for labels in points if labels[axis] is not None]
    if len({isinstance(value, str | bool) and type(value) for value in values}) > 1 or len(set(values)) < len(
        set(map(repr, values))
    ):
        for labels in points:
            labels[axis] = None if labels[axis] is None else str(labels[axis])


def _validate(document: Document, section: str, values: dict[str, Any], locate: Locate) -> Config | None:
    if section in KINDS:
        kinds = KINDS[section]
        if "kind" not in values:
            document.report((section, "kind"), f"is required. Allowed: {', '.join(kinds)}.")
            for key in values.keys() - {key for cls in kinds.values() for key in cls.model_fields}:
                document.report(locate((key,)), f"unknown key.{nearest(key, ['kind'])}")
            return None
        try:
            values["kind"] = OneOf(kinds)(values["kind"])
        except UnknownName as error:
            document.report(locate(("kind",)), f"{error}.{choose_from(error.value, kinds)}")
            return None
        cls = kinds[values["kind"]]
    else:
        cls = plain_sections()[section]

    try:
        return cls.model_validate(values)
    except ValidationError as invalid:
        for detail in invalid.errors()[:50]:
            path, key = detail["loc"], str((*detail["loc"], "")[0])
            name, allowed = dotted(section, key), list(cls.model_fields)
            if detail["type"] == "too_short" and detail["input"]:
                continue  # its items have errors of their own
            message = explain(detail, allowed)
            if detail["type"] == "extra_forbidden" and (name in setting_names() or name.startswith("model.params.")):
                message = f"{values['kind']} has no such setting. Allowed: {', '.join(allowed)}."
            elif message.endswith("not a list.") and section not in NO_AXES and locate(path)[0] != "grid":
                message += f" To sweep it, put it in the grid as {name}: [...]."
            document.report(locate(path), message)
        return None
