"""Checks a whole spec, and reports all of its problems together."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from pydantic import TypeAdapter, ValidationError

from leakgrid.spec.combinations import check_together, default_methods, usual_radius
from leakgrid.spec.document import Document, KeyPath, nearest
from leakgrid.spec.inputs import Inputs
from leakgrid.spec.model import Methods, Name, Question, Radii, Sizes, Spec, Variant, is_auto
from leakgrid.spec.sections import GRID_KEYS, NO_AXES, expand, explain, setting_names, unknown_key
from leakgrid_workers.audit.verdicts import looks_until
from leakgrid_workers.base.fields import as_list, brief
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.rows import Source
from leakgrid_workers.settings.methods import METHODS

MAX_CELLS = 100_000

_TOP_KEYS = ["name", "data", "model", "grid", "repeats", "seed", "train", "audit", "release", *NO_AXES]
_SECTIONS = ("data", "model", "train", "audit", "release", "")


def validate(document: Document, inputs: Inputs) -> Spec:
    values = document.values
    for key in [key for key in values if key not in _TOP_KEYS][:50]:
        document.report((key,), unknown_key(key, _TOP_KEYS))
    name = _field(document, ("name",), Name, values.get("name"))

    grid = values.get("grid") or {}
    if not isinstance(grid, dict):
        document.report(("grid",), f"must be a mapping such as {{n: [100, 400]}}, not {brief(grid)}.")
        document.raise_problems()
    given = [1 if _is_all(size) else size for size in as_list(grid.get("n"))]
    sizes = _field(document, ("grid", "n"), Sizes, None if grid.get("n") is None else given) or ()
    radii: tuple[float, ...] = ()
    methods: tuple[str, ...] = ()
    if "epsilon" in grid:
        radii = _field(document, ("grid", "epsilon"), Radii, grid["epsilon"]) or ()
    if "method" in grid:
        methods = _field(document, ("grid", "method"), Methods, grid["method"]) or ()
    axes = _axes(document, grid)
    chosen_methods = tuple(dict.fromkeys(methods)) or default_methods(radii)
    _check_cell_count(document, set(sizes), set(radii), chosen_methods, axes)

    sections = {section: expand(document, section, axes) for section in _SECTIONS}
    by = sorted({name for _, audit in sections["audit"] for name in audit.by})
    sections["data"] = inputs.read_data(document, sections["data"], by)
    sections["model"] = inputs.try_models(document, sections["model"], [data for _, data in sections["data"]])
    resources = expand(document, "resources", {})
    search = [] if values.get("search") is None else expand(document, "search", {})
    verdict = [] if values.get("verdict") is None else expand(document, "verdict", {})
    question = verdict[0][1] if verdict else None
    looks = _looks(document, axes, question or Question())
    if sizes and any(map(_is_all, as_list(grid["n"]))):
        everything = _training_rows(document, [data for _, data in sections["data"]], inputs.source)
        sizes = tuple(everything if _is_all(size) else n for size, n in zip(as_list(grid["n"]), sizes, strict=True))
    check_together(document, sections, sizes, radii, methods, inputs.source, looks)
    document.raise_problems()

    variants = []
    for point in product(*sections.values()):
        labels = {name: value for section_labels, _ in point for name, value in section_labels.items()}
        data, model, train, audit, release, sampling = (config for _, config in point)
        variants.append(
            Variant(
                axes={name: labels[name] for name in axes},
                data=data,
                model=model,
                train=train,
                audit=audit.for_model(model, data, train),
                release=release,
                repeats=looks[0] if looks else sampling.repeats or model.DEFAULT_REPEATS,
                seed=sampling.seed,
                epsilon=tuple(sorted(set(radii))) or (usual_radius(data, train),),
            )
        )
    return Spec(
        name=name,
        n=tuple(sorted(set(sizes))),
        method=chosen_methods,
        variants=tuple(variants),
        resources=resources[0][1],
        search=search[0][1] if search else None,
        verdict=question or (Question() if looks else None),
        looks=looks,
    )


def _looks(document: Document, axes: dict[str, list[Any]], question: Question) -> tuple[int, ...]:
    """Return the looks of `repeats: auto`, or none if the spec fixes its repeats."""
    wants_auto = is_auto(document.values.get("repeats"))
    if "repeats" in axes and (wants_auto or any(map(is_auto, axes["repeats"]))):
        document.report(("grid", "repeats"), "can't be an axis beside auto. Write repeats: auto outside the grid.")
    if document.values.get("search") is not None:
        if wants_auto:
            document.report(("repeats",), "must be a number in a search, which has no verdicts to settle.")
        if document.values.get("verdict") is not None:
            document.report(("verdict",), "doesn't apply to a search, which picks its cells by their results.")
    return looks_until(question.max_repeats, question.min_repeats) if wants_auto else ()


def spec_name(document: Document) -> str:
    """With no file opened. Whatever was wrong with the spec's text is raised too."""
    name = _field(document, ("name",), Name, document.values.get("name"))
    document.raise_problems()
    return name


def _is_all(size: Any) -> bool:
    return isinstance(size, str) and size.lower() == "all"


def _training_rows(document: Document, configs: list[DataConfig], open_source: Callable[[DataConfig], Source]) -> int:
    """What `n: all` stands for."""
    counts = {open_source(data).max_n if data.fixed_split else 0 for data in configs}
    if 0 in counts:
        document.report(("grid", "n"), "all means the whole training file, so it needs one, with data.split: fixed.")
    elif len(counts) > 1:
        sizes = " and ".join(f"{count:,}" for count in sorted(counts))
        document.report(
            ("grid", "n"), f"all is ambiguous, as the grid's data have {sizes} training rows. Give a number."
        )
    return max(1, min(counts, default=1))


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
    allowed = [name for name in setting_names() if name.partition(".")[0] not in NO_AXES]
    axes = {}
    for name in [name for name in grid if name not in GRID_KEYS][:100]:
        if name not in allowed and not name.startswith("model.params."):
            hint = nearest(f"{name}.kind" if name in ("data", "model") else name, [*GRID_KEYS, *allowed])
            document.report(
                ("grid", name),
                f"unknown axis.{hint} Allowed: n, epsilon, method, repeats, seed, or the dotted path of a "
                "data, model, train, audit or release setting.",
            )
        elif grid[name] is None or not as_list(grid[name]):
            document.report(("grid", name), "needs a value.")
        else:
            axes[name] = as_list(grid[name])
    return axes


def _check_cell_count(
    document: Document, sizes: set[int], radii: set[float], methods: tuple[str, ...], axes: dict[str, list[Any]]
) -> None:
    per_size = sum(max(len(radii), 1) if METHODS[method].USES_EPSILON else 1 for method in methods)
    cells = max(len(sizes), 1) * per_size * math.prod(len(values) for values in axes.values())
    if cells > MAX_CELLS:
        document.report(("grid",), f"makes {cells:,} cells, and the limit is {MAX_CELLS:,}. Split the sweep.")
        document.raise_problems()
