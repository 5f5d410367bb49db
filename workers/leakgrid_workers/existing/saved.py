"""Reading a table of a model's saved predictions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.config import FileData, fold
from leakgrid_workers.data.own.files import identify, read
from leakgrid_workers.data.own.names import Names, plainest
from leakgrid_workers.data.own.sheets import Sheet
from leakgrid_workers.data.own.tabular import read_subgroups
from leakgrid_workers.data.own.targets import read_ids, read_people
from leakgrid_workers.data.own.values import Column, with_gaps
from leakgrid_workers.data.subgroups import BY_LABEL, name_beside_classes
from leakgrid_workers.existing import likeness, overlap
from leakgrid_workers.existing.scored import (
    Fil,
    Scored,
    check_class_order,
    check_size,
    classes_by_position,
    refuse_classes,
    rounding,
    saturation,
)
from leakgrid_workers.outputs import Outputs

_MEMBER = ("true", "1", "yes", "y", "t", "train", "training", "member", "in")
_OTHER = (
    "false",
    "0",
    "no",
    "n",
    "f",
    "test",
    "holdout",
    "validation",
    "valid",
    "val",
    "non-member",
    "nonmember",
    "non member",
    "out",
)
_OPTIONS = "member|label|probabilities|logits|predictions|by|group|id|delimiter|decimal|encoding|sheet|header|footer"
_ALWAYS_DECIMAL = {".": ".", ",": ","}
"""A probability or a logit is never in the thousands."""


@dataclass(frozen=True)
class Layout:
    """Which column of the table holds what."""

    member: str
    label: str
    kind: Literal["probabilities", "logits", "values"]
    outputs: Sequence[str]
    classes: Sequence[str] = ()
    by: Sequence[str] = ()
    group: str | None = None
    id: str | None = None


def read_saved(settings: FileData, layout: Layout) -> tuple[Scored, list[str]]:
    """Return the table's rows, and notes on how it was read. `settings` says how the file is written."""
    try:
        return _read(settings, layout)
    except InputError as error:
        # The readers speak of a spec's settings, and here those are options.
        text = re.sub(
            r" If it means missing, list it.*| If it has no header, set.*|, or list the column in .*(?=\.)",
            "",
            str(error),
        )
        raise InputError(re.sub(rf"(?<=\s)data\.(?=(?:{_OPTIONS})\b)", "--", text)) from None


def _read(settings: FileData, layout: Layout) -> tuple[Scored, list[str]]:
    if (kind := identify(settings.path, {})) in ("arrays", "folder"):
        raise InputError(f"{settings.path} must be a table: CSV, Parquet or xlsx.")
    sheet = read(settings.path, kind, settings, {})
    assert isinstance(sheet, Sheet)

    def place(row: int) -> str:
        return f"{sheet.origin}, row {sheet.rows[row]}"

    def column(given: str, option: str, has_markers: bool = True) -> Column:
        cells = sheet.columns[name := sheet.name(given, option)]
        return Column(name, with_gaps(cells, name, settings) if has_markers else cells, place)

    member = _membership(column(layout.member, "member"))
    check_size(int(member.sum()), int((~member).sum()), len(layout.outputs))
    option = "predictions" if layout.kind == "values" else layout.kind
    named = [sheet.name(name, option) for name in layout.outputs]
    if len(set(named) - {sheet.name(layout.member, "member"), sheet.name(layout.label, "label")}) < len(named):
        raise InputError(f"--{option} names a column twice, or the column of --member or --label.")
    numeric = [column(name, option) for name in named]
    numeric += [column(layout.label, "label")] if layout.kind == "values" else []
    mark = settings.decimal or _decimal_mark(numeric, layout.kind == "values")
    habits = _ALWAYS_DECIMAL if layout.kind != "values" else {} if sheet.semicolons else {".": "."}
    values = np.column_stack([_numbers(each, mark, habits) for each in numeric[: len(named)]])
    if layout.kind == "probabilities":
        refuse_classes(values, np.array([0, 1]), "If they really are probabilities, give a column for each class.")
    outputs, notes = Outputs.checked(layout.kind, values, place), list(sheet.remarks)
    if layout.kind == "values":
        y, classes = _numbers(numeric[-1], mark, habits), None
    else:
        y, classes = _classes(column(layout.label, "label", has_markers=False), member, named, layout.classes)
        taken = ", ".join(classes[:12])
        check_class_order(outputs, y, member, f"They were taken as {taken}. Give their order with --classes.")
        pairs = [f"{name!r} is for {each}" for name, each in zip(named, classes[-len(named) :], strict=True)]
        notes.append(f"The column {', '.join(pairs[:12])}{', ...' if len(pairs) > 12 else '.'}")

    people = read_people(column(layout.group, "group", has_markers=False)) if layout.group else None
    ids = read_ids(column(layout.id, "id", has_markers=False), len(member))[0] if layout.id else None
    by = [name for name in layout.by if name != layout.label and (name != BY_LABEL or name in sheet.columns)]
    subgroups = {name_beside_classes(name): read_subgroups(column(name, "by"), mark, {".": "."}, False) for name in by}
    whose = people.codes if people else None
    kept, cautions = overlap.strangers(member, whose, np.zeros(len(y), bool))
    names = Names(ids, classes and plainest(classes), plainest(people.names) if people else None)
    description, fil = f"predictions in {Path(settings.path).name}", Fil("no_fil_predictions_only")
    scored = Scored(description, outputs, y, member, names, whose, subgroups, fil).of_rows(kept)
    table = pd.DataFrame({name: each.codes for name, each in scored.subgroups.items()}, index=pd.RangeIndex(len(kept)))
    cautions |= likeness.shift(table, scored.y, Sides(scored.member, scored.people))
    cautions |= saturation(scored.outputs, scored.y) | rounding(scored.outputs, scored.y, scored.member)
    return replace(scored, cautions=cautions), notes


def _decimal_mark(columns: list[Column], can_be_thousands: bool) -> str | None:
    """Return the file's one decimal mark, if some column shows it for certain."""
    shown = {each.marks: each.name for each in columns if len(each.marks) == 1}
    if not can_be_thousands:
        shown |= {each.sign: each.name for each in columns if len(each.marks) == 2 and each.sign}
    if len(shown) > 1:
        raise InputError(
            f"Column {shown['.']!r} has decimal points and column {shown[',']!r} has decimal commas. A file has one "
            "convention, so save it again with one."
        )
    return next(iter(shown), None)


def _membership(column: Column) -> Array:
    levels = column.levels()
    words = [fold(name) for name in levels.names]
    known = np.array([*(word in _MEMBER + _OTHER for word in words), False])
    if not known[levels.codes].all():
        raise column.fault(
            int(known[levels.codes].argmin()),
            "doesn't say whether the row was trained on. Write true and false, 1 and 0, or train and test.",
        )
    return np.array([word in _MEMBER for word in words])[levels.codes]


def _numbers(column: Column, mark: str | None, habits: dict[str, str]) -> Array:
    numbers = column.numbers(mark, habits, is_declared=True)
    if numbers is None or np.isnan(numbers).any():
        raise column.fault(0 if numbers is None else int(np.isnan(numbers).argmax()), "is missing, or is not a number.")
    return numbers


def _classes(column: Column, member: Array, outputs: list[str], given: Sequence[str]) -> tuple[Array, list[str]]:
    """Return the position of each row's class, and the classes in the order of the outputs."""
    levels, count = column.levels(), max(len(outputs), 2)
    if (missing := np.array([*(not name for name in levels.names), True])[levels.codes]).any():
        raise column.fault(int(missing.argmax()), "is no label. Every row needs one.")
    trained = plainest([levels.names[code] for code in np.unique(levels.codes[member])])
    by_position = classes_by_position(sorted(trained), count)
    given = [name if name in levels.names else re.sub(r"^(-?\d+)\.0*$", r"\1", name) for name in given]
    classes = list(given) or _by_name(outputs, levels.names) or _by_difference(outputs, levels.names)
    classes = classes or [str(each) for each in by_position or ()]
    if len(set(classes)) != count:
        source = "--classes names" if given else "the training rows have"
        raise InputError(
            f"There are predictions for {count} classes, and {source} "
            f"{len(given or trained)}: {', '.join(map(str, (given or trained)[:12]))}. "
            "Give a column for each of the model's classes, and their labels in the same order as --classes."
        )
    folded = [fold(name) for name in classes]
    positions = [
        classes.index(name) if name in classes else folded.index(fold(name)) if fold(name) in folded else -1
        for name in levels.names
    ]
    if ((y := np.array(positions)[levels.codes]) < 0).any():
        raise column.fault(
            int(y.argmin()), f"is a class that the model doesn't know. It knows {', '.join(classes[:12])}."
        )
    return y, classes


def _by_name(outputs: list[str], labels: list[str]) -> list[str]:
    """Return the classes if the columns are named after them, as `p_cat` is. A lone column is the second's."""
    found = []
    for output in map(fold, outputs):
        matching = [
            label
            for label in labels
            if re.search(rf"(?<![^\W]){re.escape(fold(label))}\W?$|^p(?:rob)?{re.escape(fold(label))}$", output)
        ]
        found.append(max(matching, key=len, default=None))
    if len(outputs) == 1 and len(labels) == 2 and found[0]:
        found.insert(0, labels[labels[0] == found[0]])
    named = [label for label in found if label is not None]
    return named if len(set(named)) == len(found) > 1 else []


def _by_difference(outputs: list[str], labels: list[str]) -> list[str]:
    """Return the classes if the columns' names differ just as the labels do, as `catScore` and `dogScore` would."""

    def differences(names: list[str]) -> list[str]:
        letters = [re.sub(r"[\W_]", "", fold(name)) for name in names]
        start, end = (len(commonprefix([each[::step] for each in letters])) for step in (1, -1))  # noqa: RUF071
        return [each[start : len(each) - end] for each in letters]

    by_difference, of_outputs = dict(zip(differences(labels), labels, strict=True)), differences(outputs)
    is_match = len(labels) == len(by_difference) > 1 and sorted(of_outputs) == sorted(by_difference)
    return [by_difference[each] for each in of_outputs] if is_match else []
