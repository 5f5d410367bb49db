"""The label column as classes or as a numeric target, and the columns of ids and people as names."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.config import MAX_LEVELS, ONE_HOT_LABEL, FileData
from leakgrid_workers.data.own.faults import refusal
from leakgrid_workers.data.own.names import plainest
from leakgrid_workers.data.own.sheets import Sheet
from leakgrid_workers.data.own.values import PLACEHOLDER, Column, Levels, gist, with_gaps

_SURELY_CLASSES, _LIKELY_CLASSES = 10, 20
_TRUTH = {"0": 0, "1": 1, "false": 0, "true": 1}


@dataclass(frozen=True)
class Target:
    values: Array
    """Class indices, or numbers."""
    classes: list[str] | list[int] | None
    notes: tuple[str, ...] = ()

    def describe(self) -> str:
        if self.classes is None:
            return "a numeric target"
        counts = np.bincount(self.values, minlength=len(self.classes))
        shown = [f"{name} ({count:,})" for name, count in zip(self.classes[:10], counts, strict=False)]
        return f"{len(self.classes):,} classes: {', '.join(shown)}" + (", ..." if len(counts) > 10 else "")


def read_target(
    column: Column,
    numbers: Array | None,
    task: str | None,
    train_rows: int,
    has_header: bool,
    is_declared: bool = False,
) -> Target:
    """`numbers` is the column as numbers, if it is that. It has no missing cell."""
    notes = []
    if numbers is not None and (task == "regression" or (not task and (numbers % 1).any())):
        if numbers.min() == numbers.max():
            raise InputError(f"The label {column.name!r} is {numbers[0]:g} in every row.")
        return Target(numbers, None)
    if numbers is not None and np.abs(numbers).max() < 1e15:  # longer codes would be rounded into each other
        distinct, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        notes += [] if task else _if_perhaps_a_quantity(column.name, distinct, counts, has_header)
        if len(distinct) > MAX_LEVELS:
            raise InputError(
                f"The label {column.name!r} has {len(distinct):,} classes, and the limit is {MAX_LEVELS:,}."
            )
        names = [f"{value + 0:.15g}" for value in distinct]
    else:
        levels = column.levels(is_declared=is_declared)
        names, codes = levels.names, levels.codes
        if task is None:
            _refuse_twins(column, names, codes)

    trained = np.unique(codes[:train_rows])
    if len(trained) < 2:
        raise InputError(f"The label {column.name!r} has one class only, {names[trained[0]]!r}. It needs at least two.")
    if (unseen := ~np.isin(codes, trained))[train_rows:].any():
        if unseen[train_rows:].mean() > 0.5:
            known = ", ".join(repr(names[code]) for code in trained[:10])
            problem = f"is not a class of the training data, nor are most in that file. The classes are {known}."
            raise column.fault(int(unseen.argmax()), problem)
        new = ", ".join(repr(names[code]) for code in np.unique(codes[unseen])[:5])
        notes.append(
            f"Classes that only the test file has, in {unseen.sum():,} of its rows: {new}. With a fixed split no "
            "model learns them, so attacks tell those rows from members at once, and leakage reads higher."
        )
    return Target(codes.astype(np.int64), plainest(names), tuple(notes))


def _if_perhaps_a_quantity(name: str, distinct: Array, counts: Array, has_header: bool) -> list[str]:
    """Arrays number their classes, and often have many. Those are about equally common, unlike a count's values."""
    found = f"The label {name!r} has {len(distinct):,} different whole numbers."
    is_ragged = (counts == 1).mean() >= 0.1
    if len(distinct) > _LIKELY_CLASSES and (has_header or is_ragged):
        raise refusal(f"{found} Set data.task to classification or regression.", task="regression")
    are_numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] < len(distinct)
    if len(distinct) <= _SURELY_CLASSES or (are_numbered and counts.max() <= 2 * counts.min()):
        return []
    return [f"{found} Each is taken as a class. If they are a quantity, set data.task: regression."]


def refuse_placeholder(column: Column) -> None:
    """A dash beside two or more classes stands for no label. Beside a plus, or one other class, it is a class."""
    texts = pc.unique(column.cells.cast(pa.large_string())).to_pylist()
    dashes = [text for text in texts if PLACEHOLDER.fullmatch(text) and not text[0].isalpha()]
    are_grades = any("+" in text for text in texts) or {"*", "**"} <= set(texts)
    if dashes and len(texts) - len(dashes) > 1 and not are_grades:
        raise column.fault(
            pc.index(column.cells.cast(pa.large_string()), dashes[0]).as_py(),
            "looks like a missing label, and would be a class. List it in data.missing_values, or if it is a class "
            "in data.not_missing.",
            missing_values={column.name: dashes},
        )


def with_one_label(sheet: Sheet, given: tuple[str, ...]) -> Sheet:
    """Replace one-hot columns by one that has the name of each row's hot column."""
    names = [sheet.name(name, "label") for name in given]
    hot, is_labelled = [], np.zeros(len(sheet.rows), dtype=bool)
    for name in names:
        cells = with_gaps(sheet.columns[name], name, FileData(path=sheet.origin))
        column = Column(name, cells, lambda index: f"{sheet.origin}, row {sheet.rows[index]}")
        levels = column.levels()
        truth = np.array([*(_TRUTH.get(each, -1) for each in levels.names), 0])[levels.codes]
        if (truth < 0).any():
            raise column.fault(int(truth.argmin()), "is not 0 or 1, and several columns in data.label are one-hot.")
        hot.append(truth)
        is_labelled |= levels.codes >= 0
    chosen, rows = np.zeros(len(sheet.rows), np.int64), sheet.rows[is_labelled]
    chosen[is_labelled] = hot_positions(
        np.column_stack(hot)[is_labelled], lambda index: f"{sheet.origin}, row {rows[index]}"
    )
    others = {name: cells for name, cells in sheet.columns.items() if name not in names}
    label = pa.array(names, pa.large_string()).take(pa.array(chosen, mask=~is_labelled)).dictionary_encode()
    return replace(sheet, columns=others | {ONE_HOT_LABEL: label})


def hot_positions(flags: Array, place: Callable[[int], str]) -> Array:
    is_one_hot = np.isin(flags, (0, 1)).all(axis=1) & ((flags == 1).sum(axis=1) == 1)
    if not is_one_hot.all():
        raise InputError(
            f"{place(int(is_one_hot.argmin()))}: a label in several columns must have one 1, and 0 in the others. "
            "A row can have only one class."
        )
    return flags.argmax(axis=1)


def _refuse_twins(column: Column, names: list[str], codes: Array) -> None:
    first: dict[str, int] = {}
    for code, name in enumerate(names):
        if (twin := first.setdefault(gist(name), code)) != code:
            rarer, other = sorted((code, twin), key=lambda each: int((codes == each).sum()))
            raise column.fault(
                int((codes == rarer).argmax()),
                f"differs from {names[other]!r} only in form. Mend it, or set data.task: classification to keep both.",
            )


def read_people(column: Column) -> Levels:
    """People are numbered in the order of their first rows."""
    encoded = _as_names(column, "the person is missing").dictionary_encode()
    return Levels(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64))


def _as_names(column: Column, if_missing: str) -> pa.Array:
    texts = column.cells.cast(pa.large_string())
    if pa.types.is_floating(column.cells.type):  # as spreadsheets keep them. Arrow would write 1e+10.
        texts = pa.array([None if each is None else f"{each:.16g}" for each in column.cells.to_pylist()], texts.type)
    if (index := pc.index(pc.equal(texts, "").fill_null(True), True).as_py()) >= 0:
        raise InputError(f"{column.place(index)}, column {column.name!r}: {if_missing}.")
    return texts


def read_ids(column: Column, train_rows: int) -> tuple[list[str] | list[int], int]:
    """The ids, and how many of the test file's are also in the training file."""
    texts = _as_names(column, "the id is missing")
    codes = texts.dictionary_encode().indices.to_numpy()
    for start, part in ((0, codes[:train_rows]), (train_rows, codes[train_rows:])):
        again = np.ones(len(part), dtype=bool)
        again[np.unique(part, return_index=True)[1]] = False
        if again.any():
            raise column.fault(
                start + int(again.argmax()),
                "is the id of an earlier row too. If a person can have several rows, move the column from data.id to "
                "data.group.",
                id=None,
                group=column.name,
            )
    return plainest(texts.to_pylist()), int(np.isin(codes[train_rows:], codes[:train_rows]).sum())
