"""From a table's columns to a matrix of numbers, one-hot categories and codes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own import cautions
from leakgrid_workers.data.own.config import FileData, check_table, markers_of
from leakgrid_workers.data.own.faults import DataError, Faults, refusal
from leakgrid_workers.data.own.records import Records
from leakgrid_workers.data.own.roles import LEFT_OUT, column_roles, joined, named, usable_rows
from leakgrid_workers.data.own.sheets import Sheet
from leakgrid_workers.data.own.targets import Target, read_ids, read_people, read_target, refuse_placeholder
from leakgrid_workers.data.own.values import LARGEST_CODE, Column, Levels
from leakgrid_workers.data.subgroups import Subgroups

_BLOCK_ROWS = 4096
_ROLES = {"id": "the id", "group": "the person", "drop": "left out by data.drop", "unkept": "left out by data.keep"}


def encode(sheets: Sequence[Sheet], config: FileData, by: Sequence[str] = (), has_header: bool = True) -> Records:
    """`by` names the columns that subgroups are wanted of."""
    faults, notes = Faults(), [remark for sheet in sheets for remark in sheet.remarks]
    roles, place, first_rows = column_roles(sheets[0], config, faults), _placer(sheets), len(sheets[0].rows)
    label = next(name for name in roles if roles[name] == "label")
    config = config.for_columns(roles)

    def with_gaps(settings: FileData, faults: Faults, notes: list[str]) -> dict[str, Column]:
        found = {}
        for name in [name for name in roles if roles[name] not in LEFT_OUT]:
            with faults.gathered(**({"drop": name} if roles[name] == "feature" else {})):
                found[name] = Column(name, joined(sheets, name, settings, roles[name], notes), place)
        return found

    # Whether the marker 99 matches 99,000 depends on the decimal mark, which the other cells show.
    shown = _marks(with_gaps(config, Faults(), []), roles) if config.missing_values and not config.decimal else set()
    marking = config.model_copy(update={"decimal": shown.pop()}) if len(shown) == 1 else config
    columns = with_gaps(marking, faults, notes)
    if label not in columns:
        faults.raise_any()
    ids = people = None
    for name in [name for name in columns if roles[name] == "id"]:
        with faults.gathered(id=None, drop=name):
            ids, shared = read_ids(columns.pop(name), first_rows)
            notes += [f"{shared:,} ids are in both files. A person in both is no true non-member."] if shared else []

    kept = usable_rows(sheets, columns, label, config, notes, faults)
    train_rows = int((kept < first_rows).sum())
    if len(kept) < sum(len(sheet.rows) for sheet in sheets):
        columns = {
            name: Column(name, each.cells.take(kept), lambda index: place(kept[index]))
            for name, each in columns.items()
        }
    for name in [name for name in columns if roles[name] == "group"]:
        with faults.gathered():
            people = read_people(columns.pop(name))

    numeric = [each for name, each in columns.items() if roles[name] not in ("categories", "codes")]
    reader = _Reader(config, _marks(columns, roles), any(each.semicolons for each in sheets))
    with faults.gathered():
        as_written = label in named(sheets[0], config, "categories")
        target = reader.target(columns[label], as_written, train_rows, has_header)
        if config.footer is None and len(sheets) == 1 and not target.classes:
            cautions.refuse_a_total(columns[label], target.values)
    features: dict[str, Array | Levels] = {}
    described, advice = {}, []
    for name in [name for name in columns if name != label]:
        with faults.gathered(drop=name):
            feature = reader.feature(columns[name], roles[name])
            described[name] = _describe(feature, config, roles[name])
            if not described[name].startswith("left out"):
                notes += cautions.unlike_in_test(columns[name], feature, train_rows)
                features[name] = feature
    faults.raise_any()
    if not features:
        raise InputError(f"{sheets[0].origin} has no column left to learn from.")

    for name in [name for name in features if roles[name] == "feature"]:
        notes += cautions.spelt_alike(name, features[name])
        missing = columns[name].cells.is_null().to_numpy(zero_copy_only=False)
        advice += cautions.like_an_id(name, features[name], missing)
    advice += cautions.giving_the_label_away(features, target)
    notes += [*target.notes, *reader.doubts(numeric), *(each.text for each in advice)]

    described[label] = f"the label, {target.describe()}"
    report: list[dict[str, str | int]] = [
        {
            "name": name,
            "read_as": described.get(name) or _ROLES[role],
            "missing": columns[name].cells.null_count if name in columns else 0,
        }
        for name, role in roles.items()
    ]
    subgroups = {}
    for given in by:
        name = sheets[0].name(given, "by", section="audit")
        column = Column(name, joined(sheets, name, marking, roles[name], []).take(kept), place)
        are_categories = roles[name] in ("categories", "codes")
        subgroups[given] = read_subgroups(column, config.decimal, reader.habits, are_categories).at(kept)
    levels = {name: each.names for name, each in features.items() if isinstance(each, Levels)}
    codes = tuple(name for name in features if roles[name] == "codes")
    x, layout = _matrix(sheets[0].origin, features, codes, len(kept))
    return Records(x, target, kept, train_rows, ids, report, notes, layout, 1, people, subgroups, levels, codes, advice)


def _marks(columns: dict[str, Column], roles: dict[str, str]) -> set[str]:
    """Return the decimal marks that the columns show for certain."""
    numeric = [each for name, each in columns.items() if roles[name] in ("label", "feature", "numbers")]
    return {each.marks for each in numeric} & {".", ","}


@dataclass(frozen=True)
class _Reader:
    config: FileData
    marks: set[str]
    semicolons: bool

    @property
    def habits(self) -> dict[str, str]:
        """The decimal mark of columns like 1.234 and 1,234, by the file's others. A point is never taken to group."""
        if len(self.marks) != 1:
            return {} if self.semicolons or self.marks else {".": "."}
        return {".": ".", ",": "."} if "." in self.marks else {",": ","}

    def target(self, column: Column, as_written: bool, train_rows: int, has_header: bool) -> Target:
        task, values = "classification" if as_written else self.config.task, None
        with suppress(InputError) if task == "classification" else nullcontext():
            values = self._numbers(column, is_declared=task == "regression")
        if task == "classification" and values is not None and (values % 1).any():
            values = None  # codes such as 1.1 and 1.10
        if as_written and values is not None and len(column.levels(is_declared=True).names) > len(np.unique(values)):
            values = None  # codes such as 250 and 250.0
        if values is None and not (as_written or markers_of(self.config.not_missing, column.name)):
            refuse_placeholder(column)
        return read_target(column, values, task, train_rows, has_header, as_written)

    def feature(self, column: Column, role: str) -> Array | Levels:
        if role == "codes":
            return self._codes(column)
        values = None if role == "categories" else self._numbers(column, is_declared=role == "numbers")
        return _with_missing_level(column.levels(is_declared=role == "categories")) if values is None else values

    def doubts(self, columns: list[Column]) -> list[str]:
        """Name the columns whose values could as well be thousands, if no other column shows which they are."""
        names = [repr(each.name) for each in columns if each.could_be_thousands(self.habits)]
        if self.config.decimal or self.marks or not names:
            return []
        return [
            f"Values with three digits after a point are read as fractions, in {', '.join(names[:10])}. If the point "
            "marks thousands, set data.decimal: comma. To confirm that it doesn't, set data.decimal: point."
        ]

    def _codes(self, column: Column) -> Array | Levels:
        """Whole numbers from 0 stay as they are, since an embedding's size was chosen for them. Words are numbered."""
        column = replace(column, cells=column.cells.cast(pa.large_string()))
        try:
            values = self._numbers(column, is_declared=False)
        except DataError as error:
            if "missing_values" in error.faults[0].remedy:  # a few words among numbers
                raise
            values = None
        if values is None:
            return _with_missing_level(column.levels(is_declared=True))
        if (bad := ~((values >= 0) & (values <= LARGEST_CODE) & (values % 1 == 0))).any():
            problem = f"is no code from 0 to {LARGEST_CODE:,}. Give it one, or list the column in data.categories."
            raise column.fault(int(bad.argmax()), problem, categories=column.name)
        return values

    def _numbers(self, column: Column, is_declared: bool) -> Array | None:
        if is_declared and pa.types.is_dictionary(column.cells.type):
            column = replace(column, cells=column.cells.dictionary_decode())
        return column.numbers(self.config.decimal, self.habits, is_declared)


def read_subgroups(column: Column, mark: str | None, habits: dict[str, str], are_categories: bool) -> Subgroups:
    with suppress(InputError):  # a column that is no feature needn't be all numbers or all words
        if not are_categories and (numbers := column.numbers(mark, habits, is_declared=False)) is not None:
            return Subgroups.of(column.name, numbers)
    levels = _with_missing_level(column.levels(is_declared=are_categories))
    return Subgroups(levels.names, levels.codes.astype(np.int16))


def _placer(sheets: Sequence[Sheet]) -> Callable[[int], str]:
    def place(index: int) -> str:
        sheet, first = (sheets[0], 0) if index < len(sheets[0].rows) else (sheets[1], len(sheets[0].rows))
        return f"{sheet.origin}, row {sheet.rows[index - first]}"

    return place


def _with_missing_level(levels: Levels) -> Levels:
    if (levels.codes >= 0).all():
        return levels
    return Levels([*levels.names, "(missing)"], np.where(levels.codes < 0, len(levels.names), levels.codes))


def _describe(feature: Array | Levels, config: FileData, role: str) -> str:
    if role == "codes" and isinstance(feature, Levels):
        shown = ", ".join(f"{code} for {name[:20]}" for code, name in enumerate(feature.names[:5]))
        return f"codes from 0 to {len(feature.names) - 1:,}: {shown}" + (", ..." if len(feature.names) > 5 else "")
    if isinstance(feature, Levels):
        shown = ", ".join(name[:20] for name in feature.names[:5]) + (", ..." if len(feature.names) > 5 else "")
        return f"{len(feature.names):,} categories: {shown}" if len(feature.names) > 1 else "left out: one value only"
    if np.isnan(feature).all():
        return "left out: empty"
    imputed = np.isnan(feature).any()
    if imputed and config.standardise is False:
        problem = "Missing numbers are imputed by standardising. Set data.missing: drop, or data.standardise: true."
        raise refusal(problem, missing="drop")
    span = f"{'codes' if role == 'codes' else 'numbers'} from {np.nanmin(feature):.6g} to {np.nanmax(feature):.6g}"
    return f"{span}, the mean where missing" if imputed else span


def _matrix(
    origin: str, features: dict[str, Array | Levels], codes: tuple[str, ...], rows: int
) -> tuple[Array, tuple[tuple[str, int, bool], ...]]:
    """A category's first level has no column: it is the row of zeros."""
    features = {
        name: each.codes if name in codes and isinstance(each, Levels) else each for name, each in features.items()
    }
    layout = tuple(
        (name, len(each.names) - 1, True) if isinstance(each, Levels) else (name, 1, name in codes)
        for name, each in features.items()
    )
    total = sum(width for _, width, _ in layout)
    check_table(origin, rows, total, "features, once its categories are one-hot")
    x = np.zeros((rows, total))
    for start in range(0, rows, _BLOCK_ROWS):  # a block stays in the cache while its columns are written
        chosen, first = slice(start, start + _BLOCK_ROWS), 0
        for (_, width, _), feature in zip(layout, features.values(), strict=True):
            if isinstance(feature, Levels):
                hot = start + np.flatnonzero(feature.codes[chosen])
                x[hot, first + feature.codes[hot] - 1] = 1
            else:
                # One bit pattern for each value, since rows are hashed.
                x[chosen, first] = np.where(np.isnan(feature[chosen]), np.nan, feature[chosen] + 0.0)
            first += width
    return x, layout
