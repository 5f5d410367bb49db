"""Scoring a model that is handed over from Python, on its training rows and its test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.cautions import is_person, names_people
from leakgrid_workers.data.own.names import Names, plainest
from leakgrid_workers.data.subgroups import BY_LABEL, Subgroups, name_beside_classes
from leakgrid_workers.existing import likeness, overlap
from leakgrid_workers.existing.fil import fil_of
from leakgrid_workers.existing.rows import SIDES, are_misaligned, as_table, joined, labels_of, read_pair, take
from leakgrid_workers.existing.scored import (
    Scored,
    check_class_order,
    check_size,
    classes_by_position,
    refuse_classes,
    rounding,
    saturation,
)
from leakgrid_workers.outputs import Outputs, answers_of, as_numpy, count_rows, raw_outputs

Pair = tuple[Any, Any]
By = str | Sequence[str] | Mapping[str, str | Pair] | None
_ROWS_PREDICTED = 500
_IF_NO_PERSON = "If it doesn't, pass a group of your own."


@dataclass(frozen=True)
class Handed:
    """The user's rows and labels, the training ones first, in the forms that their model was trained on."""

    x: Any
    y: Any
    classes: Array | None
    """In the order of the model's outputs. None for a numeric target."""


def score_model(
    model: Any, train: Pair, test: Pair, by: By, group: str | Pair | None
) -> tuple[Scored, Handed, list[str]]:
    """Return the scores, the rows for any references, and notes on how they were read."""
    if isinstance(model, type | str | bytes) or hasattr(model, "__fspath__"):
        raise InputError(f"model must be the trained model itself, not {model!r:.80}. leakgrid loads no model files.")
    xs, ys = zip(*map(read_pair, SIDES, (train, test)), strict=True)
    sizes = count_rows(xs[0]), count_rows(xs[1])
    check_size(*sizes)
    member, labels = np.repeat([True, False], sizes), list(map(labels_of, SIDES, ys))
    wanted = _subgroup_sources(by, xs[0])
    subgroups = {
        name_beside_classes(str(name)): Subgroups.of(str(name), _values("by", given, xs))
        for name, given in wanted.items()
    }
    notes = []
    if group is None and (group := _person_column(xs, np.concatenate(labels))) is not None:
        notes.append(
            f"{group!r} looks like an id that repeats, so it is taken to say whose each row is. {_IF_NO_PERSON}"
        )
    people, peoples_names = (None, None) if group is None else _people(_values("group", group, xs))

    xs = tuple(
        _models_columns(model, x, [each for each in (*wanted.values(), group) if isinstance(each, str)]) for x in xs
    )
    both = joined(*xs)
    if isinstance(both, pd.DataFrame) and not xs[0].columns.equals(xs[1].columns):
        xs = xs[0], xs[1][xs[0].columns]  # some models go by position, and would misread another order
    outputs, classes = _outputs(model, xs, labels)
    check_size(*sizes, outputs.values.shape[1])
    y = np.concatenate([_encoded(side, each, classes) for side, each in zip(SIDES, labels, strict=True)])
    if classes is not None and not hasattr(model, "classes_"):
        check_class_order(outputs, y, member, "They are taken in sorted order, and a lone output as the second's.")
    elif classes is not None and outputs.kind == "logits" and hasattr(model, "predict"):
        _check_against_predict(model, xs[0], outputs, classes)

    if classes is not None and (answers := [answers_of(model, x, classes) for x in xs])[0] is not None:
        outputs = replace(outputs, answers=None if answers[1] is None else np.r_[answers[0], answers[1]])

    table = as_table(both)
    try:
        kept, cautions = overlap.strangers(member, people, overlap.copies(table, y, member))
    except InputError as error:
        raise InputError(" ".join([str(error), *notes])) from None
    names = Names(_ids(xs), None if classes is None else plainest(list(map(_class_name, classes))), peoples_names)
    fil = fil_of(model, xs[0], y[member], len(classes or ()))
    scored = Scored(describe(model), outputs, y, member, names, people, subgroups, fil).of_rows(kept)
    all_labels = joined(*ys) if type(ys[0]) is type(ys[1]) else np.concatenate(labels)
    if hasattr(both, "iloc") and isinstance(all_labels, pd.Series | pd.DataFrame):
        all_labels = all_labels.set_axis(both.index)
    if len(kept) < len(y):
        table, both, all_labels = (take(each, kept) for each in (table, both, all_labels))
    unnamed = overlap.unnamed_people(table, scored.y, scored.member, scored.people)
    # A person's rows would give their side away, which is no sign of another population.
    cautions |= unnamed or likeness.shift(table, scored.y, Sides(scored.member, scored.people))
    cautions |= saturation(scored.outputs, scored.y)
    if not hasattr(model, "get_params"):  # an estimator's own outputs are all that it knows, however coarse
        cautions |= rounding(scored.outputs, scored.y, scored.member)
    handed = Handed(both, all_labels, None if classes is None else np.array(classes, dtype=object))
    return replace(scored, cautions=cautions), handed, notes


def _person_column(xs: Sequence[Any], labels: Array) -> str | None:
    """Return the column, or the level of the index, that says whose each row is, if one plainly does.

    An id that is not named for people may be a shop's or a product's, so it counts only if its rows share their labels.
    """
    if not all(isinstance(x, pd.DataFrame) for x in xs):
        return None
    names = [name for name in (*xs[0].index.names, *xs[0].columns) if isinstance(name, str)]
    for name in sorted(names, key=names_people, reverse=True):
        if not all([*x.index.names, *x.columns].count(name) == 1 for x in xs):
            continue
        values = _values("group", name, xs)
        is_id = (
            values.dtype.kind in "iufOT" and values.notna().all() and is_person(name, _distinct(values), len(values))
        )
        if is_id and (names_people(name) or _keep_a_label(values, labels)):
            return name
    return None


def _keep_a_label(ids: "pd.Series[Any]", labels: Array) -> bool:
    codes, rng = pd.factorize(ids)[0], np.random.default_rng(0)
    order = np.argsort(codes + rng.random(len(codes)))
    one, other = np.array([order[:-1], order[1:]])[:, np.diff(codes[order]) == 0]
    y = labels if labels.dtype.kind == "f" else pd.factorize(labels)[0]
    return overlap.share_labels(y, one, other, rng.integers(len(y), size=len(one)), nearer=0.3)


def _distinct(values: "pd.Series[Any]") -> list[Any]:
    return (values.astype(str) if values.dtype == object else values).unique().tolist()


def _subgroup_sources(by: By, x: Any) -> dict[Any, Any]:
    """Return each kind of subgroup's name, and its column or its pair of values."""
    if by is None or isinstance(by, Mapping):
        return dict(by or {})
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple | pd.Index) or not all(map(np.isscalar, names)):
        raise InputError('by must name columns of X. Other values are given as by={"name": (for_train, for_test)}.')
    return {name: name for name in names if name != BY_LABEL or name in getattr(x, "columns", ())}


def _values(option: str, given: Any, xs: Sequence[Any]) -> "pd.Series[Any]":
    """Return a value for each row, from a column's name or from a pair of arrays."""
    if not isinstance(given, tuple | list):
        if not all(isinstance(x, pd.DataFrame) and given in (*x.columns, *x.index.names) for x in xs):
            form = "(for_train, for_test)" if option == "group" else '{"name": (for_train, for_test)}'
            known = f" X has {', '.join(map(str, xs[0].columns[:40]))}." if isinstance(xs[0], pd.DataFrame) else ""
            raise InputError(
                f"{option}: X has no column {given!r:.60}.{known} Other values are given as {option}={form}."
            )
        given = [x[given] if given in x else x.index.get_level_values(given) for x in xs]
    if len(given) != 2 or any(np.ndim(values) != 1 for values in given):
        raise InputError(f"{option} needs a pair: the values of the training rows, and those of the test rows.")
    for side, values, x in zip(SIDES, given, xs, strict=True):
        if len(values) != count_rows(x):
            raise InputError(f"{option} has {len(values):,} values for {side}, which has {count_rows(x):,} rows.")
        if are_misaligned(x, values):
            raise InputError(
                f"{side}: X and {option} have the same index in different orders, so their rows don't line up."
            )
    return pd.concat(
        [pd.Series(each if isinstance(each, pd.Series | list | tuple) else as_numpy(each)) for each in given],
        ignore_index=True,
    )


def _check_against_predict(model: Any, x: Any, outputs: Outputs, classes: list[Any]) -> None:
    """A decision function can have as many columns as there are classes, and yet be of pairs of them."""
    first = np.arange(min(count_rows(x), _ROWS_PREDICTED))
    answers = np.array(classes, dtype=object)[outputs.values[first].argmax(axis=1)]
    if (as_numpy(model.predict(take(x, first))).ravel() == answers).mean() < 0.8:
        raise InputError(
            "The model's decision_function disagrees with its predict, so it is not a score for each class. "
            'For an SVC, set decision_function_shape="ovr".'
        )


def _people(values: "pd.Series[Any]") -> tuple[Array, list[str] | list[int]]:
    codes, distinct = pd.factorize(values)
    if (codes < 0).any():
        raise InputError(f"group is missing for {(codes < 0).sum():,} rows. Every row needs its person.")
    return codes.astype(np.int64), plainest(list(map(_class_name, distinct)))


def _models_columns(model: Any, x: Any, spare: list[str]) -> Any:
    """Leave out the columns of `by` and `group`, if the model says that it wasn't trained on them."""
    known = getattr(model, "feature_names_in_", None)
    if known is None or not isinstance(x, pd.DataFrame) or len(known) == x.shape[1]:
        return x
    return x.drop(columns=[name for name in spare if name in x and not {name, name.replace(" ", "_")} & set(known)])


def _outputs(model: Any, xs: Sequence[Any], labels: Sequence[Array]) -> tuple[Outputs, list[Any] | None]:
    """Return the model's outputs for all rows, and their classes. A numeric target has none."""
    distinct = pd.Series(labels[0]).drop_duplicates().infer_objects()
    are_numbers = distinct.dtype.kind in "fiu"
    if hasattr(model, "get_params"):
        is_regression = not any(hasattr(model, name) for name in ("classes_", "predict_proba", "decision_function"))
    else:
        is_regression = are_numbers and bool((distinct % 1).any())
    (kind, of_train), (_, of_test) = (_called(model, side, x, is_regression) for side, x in zip(SIDES, xs, strict=True))
    values = np.concatenate([of_train, of_test])

    def place(row: int) -> str:
        return f"row {row} of train" if row < len(of_train) else f"row {row - len(of_train)} of test"

    if not hasattr(model, "get_params") and not is_regression:
        refuse_classes(values, distinct.to_numpy(), "It must give their probabilities.")
    has_one_output = values.size == len(values) and not hasattr(model, "classes_")
    if is_regression or (has_one_output and are_numbers and len(distinct) > 2):
        if not is_regression and values.min() >= 0 and values.max() <= 1:
            raise InputError(
                f"There are {len(distinct):,} different labels, and the model gives one number from 0 to 1 for a row. "
                "A classifier must give the probability of every class."
            )
        return Outputs.checked("values", values, place), None
    outputs = Outputs.checked(kind, values, place)
    count, own = outputs.values.shape[1], getattr(model, "classes_", None)
    in_order = distinct.sort_values(key=None if are_numbers else lambda each: each.astype(str)).tolist()
    classes = classes_by_position(in_order, count) if own is None else as_numpy(own).tolist()
    if classes is None or len(classes) != count:
        shown = ", ".join(map(repr, in_order[:12])) + (", ..." if len(in_order) > 12 else "")
        raise InputError(
            f"The model has {count} classes, so it can't know all of the training labels: {shown}. "
            f"Labels must be its outputs' positions from 0, or {count} values, which are taken in sorted order."
        )
    return outputs, classes


def _called(model: Any, side: str, x: Any, is_regression: bool) -> tuple[str, Array]:
    try:
        return raw_outputs(model, x, is_regression)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The model fails on the rows of {side}: {type(error).__name__}: {error}") from error


def _encoded(side: str, labels: Array, classes: list[Any] | None) -> Array:
    if classes is None:
        numbers = pd.to_numeric(labels, errors="coerce").astype(np.float64)
        if (bad := ~np.isfinite(numbers)).any():
            raise InputError(
                f"{side}: the model predicts a number, and row {bad.argmax()} has the label {labels[bad][0]!r}."
            )
        return numbers
    codes, distinct = pd.factorize(labels)
    positions = {each: position for position, each in enumerate(classes)}
    if unknown := [each for each in distinct.tolist() if each not in positions]:
        known = ", ".join(map(repr, classes[:12])) + (", ..." if len(classes) > 12 else "")
        raise InputError(f"{side} has the class {unknown[0]!r}, which the model doesn't know. It knows {known}.")
    return np.array([positions[each] for each in distinct.tolist()], np.int64)[codes]


def _class_name(value: Any) -> str:
    return f"{value:.16g}" if isinstance(value, float) else str(value)


def _ids(xs: Sequence[Any]) -> list[str] | list[int] | None:
    """Return the index of two DataFrames, if it tells all their rows apart."""
    if not hasattr(xs[0], "iloc") or not (index := xs[0].index.append(xs[1].index)).is_unique:
        return None
    return plainest(list(map(str, index)))


def describe(model: Any) -> str:
    if steps := getattr(model, "steps", None) if hasattr(model, "get_params") else None:
        return f"Pipeline ending in {type(steps[-1][1]).__name__}"
    return str(getattr(model, "__name__", type(model).__name__))
