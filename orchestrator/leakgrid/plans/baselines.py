"""Which cells a verdict compares: each with the baseline that differs from it only on the baseline's axes."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from leakgrid.spec.document import choose_from
from leakgrid.spec.model import Question
from leakgrid_dashboards.labels import axis_value, setting_label
from leakgrid_workers.audit.metrics import CANARY_METRICS, LEAKAGE_METRICS, attack_metrics
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import Number, OneOf, UnknownName, as_list
from leakgrid_workers.settings.methods import METHODS

Axes = dict[str, Any]
NOTHING_TO_JUDGE = (
    "No cell has a baseline that differs from it. Put standard and another method in grid.method, or name the "
    "baseline on another axis, as in verdict: {baseline: {train.weight_decay: 0}}."
)
_VALUES_SHOWN = 20


class BadQuestion(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def checked_question(question: Question, cells: Sequence[Axes], attacks: Iterable[str]) -> Question:
    """Return the question in the sweep's own spelling, or raise `BadQuestion` if the sweep can't answer it."""
    allowed = [*LEAKAGE_METRICS, *CANARY_METRICS, "membership_auc", "membership_accuracy", *attack_metrics(attacks)]
    try:
        metric = OneOf(allowed)(question.metric)
    except UnknownName as error:
        raise BadQuestion("metric", f"{error}.{choose_from(error.value, allowed)}") from None
    baseline = question.baseline
    if baseline != Question().baseline:  # a sweep without standard training simply has no verdicts
        baseline = tuple((axis, _on_the_axis(axis, given, cells)) for axis, given in baseline)
    return question.model_copy(update={"metric": metric, "baseline": baseline})


def cells_where(cells: Sequence[Axes], where: Mapping[str, Any]) -> list[int]:
    """Return the positions of the cells that have these values on these axes."""
    try:
        wanted = {axis: _on_the_axis(axis, given, cells) for axis, given in where.items()}
    except BadQuestion as error:
        raise InputError(f"No such cell: {error}") from None
    if not (found := [at for at, axes in enumerate(cells) if all(axes[axis] == wanted[axis] for axis in wanted)]):
        raise InputError(f"No cell has {' and '.join(setting_label(wanted, list(wanted)))}.")
    return found


def _on_the_axis(axis: str, given: Any, cells: Sequence[Axes]) -> Any:
    """Find the value of the axis that the user means, however it was typed."""
    axes = [name for name in cells[0] if name != "repeats"]
    if axis not in axes:
        raise BadQuestion(
            "baseline", f"{axis[:60]!r} is not an axis that cells are compared on.{choose_from(axis, axes)}"
        )
    values = list(dict.fromkeys(cell[axis] for cell in cells))
    for is_meant in (lambda value: value == given, lambda value: _is_typed_as(value, given)):
        if len(meant := list(filter(is_meant, values))) == 1:
            return meant[0]
    shown = ", ".join(axis_value(axis, value) for value in values[:_VALUES_SHOWN])
    raise BadQuestion("baseline", f"no one value of {axis} is {str(given)[:60]}. The grid has {shown}.")


def _is_typed_as(value: Any, given: Any) -> bool:
    with contextlib.suppress(ValueError):
        if isinstance(value, int | float):
            return math.isclose(value, TypeAdapter(Number).validate_python(given), rel_tol=1e-12)
        if isinstance(value, str):
            if value.endswith("/" + str(given).rpartition("./")[2]):  # a resolved spec has its paths in full
                return True
            return value == json.dumps(as_list(given), default=str) or bool(OneOf([value])(given))
        return str(given).lower() in ("none", "default", "auto")
    return False


def pair_up(cells: Sequence[Axes], keys: Sequence[str], question: Question) -> list[tuple[int, int]]:
    """Return the positions of each cell and of its baseline. Cells with equal `keys` are the very same models."""
    baseline = dict(question.baseline)

    def setting(axes: Axes) -> str:
        return repr([value for axis, value in axes.items() if axis not in (*baseline, "epsilon")])

    is_baseline = [all(axes[axis] == value for axis, value in baseline.items()) for axes in cells]
    baselines = defaultdict(list)
    for position, axes in enumerate(cells):
        if is_baseline[position]:
            baselines[setting(axes)].append(position)
    return [
        (position, other)
        for position, axes in enumerate(cells)
        for other in baselines[setting(axes)]
        if not is_baseline[position]
        and keys[position] != keys[other]
        and ("epsilon" in baseline or _have_one_radius(axes, cells[other]))
    ]


def _have_one_radius(first: Axes, second: Axes) -> bool:
    """A method that ignores ε, such as standard training, stands beside every radius."""
    methods = [METHODS.get(axes["method"]) for axes in (first, second)]
    return first["epsilon"] == second["epsilon"] or not all(method and method.USES_EPSILON for method in methods)
