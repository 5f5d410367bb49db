"""What in a user's data would make the results mislead."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.data.own.faults import Fault
from leakgrid_workers.data.own.records import Records
from leakgrid_workers.data.own.targets import Target
from leakgrid_workers.data.own.values import Column, Levels, gist

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|mrn|ssn)$|[a-z]I[dD]$")
_PERSON_NAME = re.compile(
    r"(?i)(mrn|ssn|patient|person|subject|participant|customer|client|user|student|employee|respondent)"
    r"[\W_]?(id|no|nr|nbr|num|number|code|key|name)?"
)
_MOST_ROWS_A_PERSON = 20
"""On average. Beyond that, an id is more likely that of a shop or a site."""
_FEWEST_PEOPLE = 10
_ID_FROM_ROWS = 30
_SPARSE_ID_FROM_ROWS = 10
_ROWS_COMPARED = 20_000
_GIVEAWAY_ERRORS = 0.05
"""A feature gives the label away if it makes at most this share of the errors that chance does."""
_QUOTING = {
    r"(Classes that only the test file has), (in \S+ of its rows): .*(\. With a fixed split)": r"\1 are \2\3",
    r"Classes with a single row: .*(\. Is a label)": r"Some classes have a single row\1",
    r"(left out: [\d,]+), (the first at|such as) .*": r"\1.",
    r"(?:/[^/=]+=[^/]*)+/part-[^\s:,]*": "",
    r", row \d+(, column .* holds what look like further rows)": r"\1",
    r"These (columns don't vary in the reserved rows, .* data\.reserved_rows\.) .*": r"Some \1",
    r"^Test rows with a label far from all the others: .*": "",
    r"^The (column .* is for|classes are, in order:) .*": "",
}
"""Every note that quotes a class, a value or a row's place, and what is left of it without."""


def without_values(note: str) -> str:
    """Return a note on a user's data as others may read it. It is empty if nothing is left."""
    for pattern, rest in _QUOTING.items():
        note = re.sub(pattern, rest, note, flags=re.DOTALL)
    return note


def spelt_alike(name: str, feature: Array | Levels) -> list[str]:
    if not isinstance(feature, Levels) or len({gist(level) for level in feature.names}) == len(feature.names):
        return []
    return [f"Column {name!r} has values that differ only in case or form. Each is a category of its own."]


def names_people(name: str) -> bool:
    return bool(_PERSON_NAME.fullmatch(name))


def is_person(name: str, distinct: Sequence[Any], rows: int) -> bool:
    """Whether a column is an id that repeats, by its name or by values such as P1, P2 and P3."""
    if not _FEWEST_PEOPLE <= len(distinct) < rows:
        return False
    if names_people(name):
        return True
    stem = re.match(r"([^\W\d]\D*)\d+$", str(distinct[0])) if len(distinct) >= _ID_FROM_ROWS else None
    is_numbered = stem and all(re.fullmatch(rf"{re.escape(stem[1])}\d+", str(each)) for each in distinct)
    return bool(is_numbered or _ID_NAME.search(name)) and _MOST_ROWS_A_PERSON * len(distinct) > rows


def like_an_id(name: str, feature: Array | Levels, missing: Array) -> list[Fault]:
    """Judged by the rows that have a value, since an id such as a case number may be there for only a few."""
    values = (feature.codes if isinstance(feature, Levels) else feature)[~missing]
    distinct, remedy = _distinct(values), {"drop": name}
    if isinstance(feature, Levels):
        enough = _SPARSE_ID_FROM_ROWS if len(missing) >= _ID_FROM_ROWS else _ID_FROM_ROWS
        is_like = 2 * distinct > len(values) >= _ID_FROM_ROWS or distinct == len(values) >= enough
    else:
        is_like = distinct == len(values) >= _ID_FROM_ROWS and bool((values == np.floor(values)).all())
        # A quantity such as an income can differ in every row too. It would not be in order, or fill its range.
        is_serial = is_like and ((np.diff(values) > 0).all() or np.ptp(values) < 2 * len(missing))
        remedy = remedy if is_serial or len(values) >= 1000 else {}
    names = feature.names if isinstance(feature, Levels) else range(distinct)
    if not missing.any() and is_person(name, names, len(values)):
        is_like, remedy = True, {"group": name}
    elif _ID_NAME.search(name):
        is_like = True
        if not missing.any() and _MOST_ROWS_A_PERSON * distinct > len(values):
            remedy = {"id" if distinct == len(values) else "group": name}
        else:
            remedy = {"drop": name} if 2 * distinct > len(values) else {}
    text = (
        f"Column {name!r} looks like an id, and a model that sees one can memorise rows by it. "
        "Name it in data.id, data.group or data.drop, or confirm it in data.numbers or data.categories."
    )
    return [Fault(text, remedy)] if is_like else []


def giving_the_label_away(features: dict[str, Array | Levels], target: Target) -> list[Fault]:
    rows = np.random.default_rng(0).permutation(len(target.values))[:_ROWS_COMPARED]
    if len(rows) < _ID_FROM_ROWS:
        return []
    y, values = (
        target.values[rows],
        {name: (each.codes if isinstance(each, Levels) else each)[rows] for name, each in features.items()},
    )
    found = [name for name in values if _predicts(values[name], isinstance(features[name], Levels), y, target)]
    why = "Models will be right on every row, seen or not, and so will seem to leak nothing."
    faults = [
        Fault(f"Column {name!r} gives the label away. {why} If it does, list it in data.drop.", {"drop": name})
        for name in found
    ]
    # The other columns of a one-hot label do so together.
    rivals = [name for name, x in values.items() if np.isin(x, (0, 1)).all() and not (x * y).any() and x.any()]
    if len(target.classes or ()) == 2 and len(rivals) > 1 and (sum(values[name] for name in rivals) + y == 1).all():
        text = f"gives the label away, as a column of the same one-hot set. {why} List them all in data.label."
        faults += [Fault(f"Column {name!r} {text}", {"drop": name}) for name in rivals if name not in found]
    return faults


def _predicts(x: Array, is_category: bool, y: Array, target: Target) -> bool:
    """Sort the rows by the feature, and see how well each one's label is told by its neighbour's."""
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    counted = x[1:] == x[:-1] if is_category else np.ones(len(x) - 1, dtype=bool)
    if 2 * counted.sum() < len(x):
        return False
    if target.classes is None:
        return bool(np.abs(np.diff(y))[counted].mean() <= _GIVEAWAY_ERRORS / 10 * np.abs(y - y.mean()).mean()) or (
            not is_category and len(set(np.sign(np.diff(y))) - {0}) == 1
        )
    shares = np.bincount(y) / len(y)
    by_chance = counted.sum() * (1 - np.square(shares).sum())
    errors = (y[1:] != y[:-1])[counted].sum() - (0 if is_category else np.count_nonzero(shares) - 1)
    return bool(by_chance >= 10 + len(shares) and errors <= _GIVEAWAY_ERRORS * (by_chance - len(shares)))


def refuse_a_total(label: Column, values: Array) -> None:
    last, others = values[-1], values[:-1]
    if len(others) >= 10 and abs(last) > 2 * np.abs(others).max() and np.isclose(last, others.sum(), rtol=0.01):
        problem = "is the sum of the values above it. Set data.footer: 1, or 0 if the row is data."
        raise label.fault(len(others), problem, footer=1)


def unlike_in_test(column: Column, feature: Array | Levels, train_rows: int) -> list[str]:
    """An attack would take any difference between the two files for leakage."""
    codes = feature.codes if isinstance(feature, Levels) else np.isnan(feature)
    unseen = ~np.isin(codes[train_rows:], codes[:train_rows])
    if len(unseen) >= 10 and unseen.all():
        raise column.fault(
            train_rows,
            "is unlike anything in the training file, as all of the test file's are. "
            "Spell them alike, or list the column in data.drop.",
        )
    if not len(unseen):
        return []
    missing = column.cells.is_null().to_numpy(zero_copy_only=False)
    if unseen.mean() < 0.1 and abs(missing[:train_rows].mean() - missing[train_rows:].mean()) < 0.2:
        return []
    return [
        f"Column {column.name!r} has other values, or other gaps, in the test file. Attacks will take that for leakage."
    ]


def duplicates(records: Records, is_fixed: bool) -> list[str]:
    hashes, split = np.fromiter((hash(row.tobytes()) for row in records.x), np.int64), records.train_rows
    if is_fixed:
        count, what = np.isin(hashes[split:], hashes[:split]).sum(), "Test rows that duplicate a training row"
    else:
        count, what = len(hashes) - _distinct(hashes), "Rows that duplicate an earlier one"
    why = "A non-member with a twin among the members looks like a member, so leakage is understated."
    return [f"{what}, the label aside: {count:,}. {why}"] if count else []


def rare_classes(records: Records) -> list[str]:
    classes = records.target.classes
    lone = [repr(classes[code]) for code in np.flatnonzero(np.bincount(records.target.values) == 1)] if classes else []
    advice = "Is a label mistyped, or the file cut short?"
    return [f"Classes with a single row: {', '.join(lone[:5])}. {advice}"] if lone else []


def unscaled(records: Records, reserved: Array) -> list[str]:
    def varies(x: Array) -> Array:
        return np.fmax.reduce(x) > np.fmin.reduce(x)

    starts = np.cumsum([0, *(width for _, width, _ in records.features)])
    flat = varies(records.x) & ~varies(reserved)
    names = [
        repr(name)
        for (name, _, is_category), start in zip(records.features, starts, strict=False)
        if flat[start] and not is_category
    ]
    advice = "so they and ε keep their own unit. Raise data.reserved_rows."
    return [f"These columns don't vary in the reserved rows, {advice} {', '.join(names[:10])}"] if names else []


def _distinct(values: Array) -> int:
    """Count the distinct values by sorting. `np.unique` hashes, which is far slower on a million values."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))
