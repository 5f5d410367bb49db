"""Checks a whole spec, and reports all of its problems together."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from pydantic import TypeAdapter, ValidationError

from leakgrid.spec.document import Document, KeyPath, nearest
from leakgrid.spec.model import Methods, Name, Radii, Sizes, Spec, Variant
from leakgrid.spec.sections import GRID_KEYS, expand, explain, setting_names, unknown_key
from leakgrid_workers.data.config import DataConfig, Digits, Images
from leakgrid_workers.data.rows import Source
from leakgrid_workers.fields import as_list, brief
from leakgrid_workers.models.config import MODEL_KINDS, ModelConfig, Resnet18
from leakgrid_workers.recipe import methods_for

MAX_CELLS = 100_000
MAX_ROWS_PER_CELL = 20_000_000
"""The limit on repeats × n: a cell's signals are audited in memory."""
MAX_REFERENCE_ROWS = 50_000_000

_TOP_KEYS = ["name", "data", "model", "grid", "repeats", "seed", "train", "audit", "resources"]
_SECTIONS = ("data", "model", "train", "audit", "")


def validate(document: Document, open_source: Callable[[DataConfig], Source]) -> Spec:
    values = document.values
    for key in [key for key in values if key not in _TOP_KEYS][:50]:
        document.report((key,), unknown_key(key, _TOP_KEYS))
    name = _field(document, ("name",), Name, values.get("name"))

    grid = values.get("grid") or {}
    if not isinstance(grid, dict):
        document.report(("grid",), f"must be a mapping such as {{n: [100, 400]}}, not {brief(grid)}.")
        document.raise_problems()
    sizes = _field(document, ("grid", "n"), Sizes, grid.get("n")) or ()
    radii: tuple[float, ...] = ()
    methods: tuple[str, ...] = ()
    if "epsilon" in grid:
        radii = _field(document, ("grid", "epsilon"), Radii, grid["epsilon"]) or ()
    if "method" in grid:
        methods = _field(document, ("grid", "method"), Methods, grid["method"]) or ()
    axes = _axes(document, grid)
    chosen_methods = tuple(dict.fromkeys(methods)) or (("standard", "pgd") if radii else ("standard",))
    _check_cell_count(document, set(sizes), set(radii), chosen_methods, axes)

    sections = {section: expand(document, section, axes) for section in _SECTIONS}
    resources = expand(document, "resources", {})
    _check_together(document, sections, sizes, radii, methods, open_source)
    document.raise_problems()

    variants = []
    for point in product(*sections.values()):
        labels = {name: value for section_labels, _ in point for name, value in section_labels.items()}
        data, model, train, audit, sampling = (config for _, config in point)
        variants.append(
            Variant(
                axes={name: labels[name] for name in axes},
                data=data,
                model=model,
                train=train,
                audit=audit,
                repeats=sampling.repeats or model.DEFAULT_REPEATS,
                seed=sampling.seed,
                epsilon=tuple(sorted(set(radii))) or (data.usual_epsilon,),
            )
        )
    return Spec(
        name=name,
        n=tuple(sorted(set(sizes))),
        method=chosen_methods,
        variants=tuple(variants),
        resources=resources[0][1],
    )


def _field(document: Document, path: KeyPath, kind: Any, value: Any) -> Any:
    """The value, or None once its problems are reported."""
    if value is None or not as_list(value):
        document.report(path, "needs a value." if path[-1] in ("epsilon", "method") else "is required.")
        return None
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as invalid:
        for detail in invalid.errors()[:50]:
            document.report((*path, *detail["loc"]), explain(detail, []))
        return None


def _axes(document: Document, grid: dict[str, Any]) -> dict[str, list[Any]]:
    allowed = [name for name in setting_names() if not name.startswith("resources.")]
    axes = {}
    for name in [name for name in grid if name not in GRID_KEYS][:100]:
        if name not in allowed:
            hint = nearest(f"{name}.kind" if name in ("data", "model") else name, [*GRID_KEYS, *allowed])
            document.report(
                ("grid", name),
                f"unknown axis.{hint} Allowed: n, epsilon, method, repeats, seed, or the dotted path of a "
                "data, model, train or audit setting.",
            )
        elif grid[name] is None or not as_list(grid[name]):
            document.report(("grid", name), "needs a value.")
        else:
            axes[name] = as_list(grid[name])
    return axes


def _check_cell_count(
    document: Document,
    sizes: set[int],
    radii: set[float],
    methods: tuple[str, ...],
    axes: dict[str, list[Any]],
) -> None:
    per_size = sum(1 if method == "standard" else max(len(radii), 1) for method in methods)
    cells = max(len(sizes), 1) * per_size * math.prod(len(values) for values in axes.values())
    if cells > MAX_CELLS:
        document.report(("grid",), f"makes {cells:,} cells, and the limit is {MAX_CELLS:,}. Split the sweep.")
        document.raise_problems()


def _check_together(
    document: Document,
    sections: dict[str, list[tuple[dict[str, Any], Any]]],
    sizes: tuple[int, ...],
    radii: tuple[float, ...],
    methods: tuple[str, ...],
    open_source: Callable[[DataConfig], Source],
) -> None:
    """The checks that involve more than one section, on whichever sections are valid."""
    configs = {section: [config for _, config in points] for section, points in sections.items()}

    def where(section: str, key: str) -> KeyPath:
        name = f"{section}.{key}".lstrip(".")
        return ("grid", name) if name in (document.values.get("grid") or {}) else tuple(name.split("."))

    if any(isinstance(data, Images) for data in configs["data"]):
        for index, epsilon in enumerate(radii):
            _check_radius(document, ("grid", "epsilon", index), epsilon)
        for audit in configs["audit"]:
            _check_radius(document, where("audit", "epsilon"), audit.epsilon or 0)

    for checked, data in enumerate(configs["data"]):
        if document.problems and checked >= 3:
            return  # opening data takes time, and the user has enough to go on
        limit = open_source(data).max_n
        for index in [index for index, n in enumerate(sizes) if n > limit][:3]:
            why = "some rows must be left as non-members" if isinstance(data, Images) else "n × d is limited"
            why = "that is the size of the training split" if data.fixed_split else why
            message = f"{sizes[index]:,} is beyond the {data.kind} data. Allowed: 1 to {limit:,} ({why})."
            document.report(("grid", "n", index), message)
        for model in configs["model"]:
            _check_model(document, where("model", "kind"), data, model, methods)
            smallest = min(
                [*sizes, *(train.batch_size - 1 for train in configs["train"] if train.batch_size)], default=2
            )
            if isinstance(model, Resnet18) and isinstance(data, Digits) and smallest < 2:
                message = "resnet18 shrinks digits to one pixel, so BatchNorm needs n from 2 and a batch_size from 3."
                document.report(where("model", "kind"), message)

    default = max((model.DEFAULT_REPEATS for model in configs["model"]), default=1)
    repeats = max((sampling.repeats or default for sampling in configs[""]), default=1)
    if not document.problems and repeats * max(sizes) > MAX_ROWS_PER_CELL:
        message = f"repeats × n may be at most {MAX_ROWS_PER_CELL:,}, not {repeats:,} × {max(sizes):,}."
        document.report(where("", "repeats"), message)
    references = max((audit.references_used for audit in configs["audit"]), default=0)
    if not document.problems and references * repeats * max(sizes) > MAX_REFERENCE_ROWS:
        given = f"{references:,} × {repeats:,} × {max(sizes):,}"
        message = f"references × repeats × n may be at most {MAX_REFERENCE_ROWS:,}, not {given}."
        document.report(where("audit", "references"), message)


def _check_radius(document: Document, path: KeyPath, epsilon: float) -> None:
    if epsilon >= 1:
        document.report(
            path,
            f"{epsilon:g} would let the adversary rewrite every pixel, since pixels run from 0 to 1. "
            f"Did you mean {epsilon:g}/255? Allowed: at least 0 and below 1.",
        )


def _check_model(
    document: Document, path: KeyPath, data: DataConfig, model: ModelConfig, methods: tuple[str, ...]
) -> None:
    if objection := model.objection(data):
        fitting = [kind for kind, cls in MODEL_KINDS.items() if not cls(kind=kind).objection(data)]
        document.report(path, f"{model.kind} {objection}. Allowed for these {data.kind} data: {', '.join(fitting)}.")
        return
    allowed = methods_for(data, model)
    for index, method in enumerate(methods):
        if method not in allowed:
            document.report(
                ("grid", "method", index),
                f"{model.kind} on {data.kind} has no method {method!r}. Allowed: {', '.join(allowed)}.",
            )
