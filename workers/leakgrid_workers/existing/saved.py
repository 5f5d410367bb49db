"""Reading a table of a model's saved predictions, and the tables of its references."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.own.names import Names, plainest
from leakgrid_workers.data.own.tabular import read_subgroups
from leakgrid_workers.data.own.targets import read_ids, read_people
from leakgrid_workers.data.subgroups import BY_LABEL, name_beside_classes
from leakgrid_workers.existing import likeness, overlap
from leakgrid_workers.existing.given import Reference, check_given_count, gathered
from leakgrid_workers.existing.inspecting import fingerprinted
from leakgrid_workers.existing.references import splits_of
from leakgrid_workers.existing.saved_columns import Layout, Predicted, membership_in, predictions_in
from leakgrid_workers.existing.saved_tables import Table, open_table, parts_in
from leakgrid_workers.existing.scored import (
    Fil,
    Scored,
    off_scale,
    rounding,
    saturation,
)

_OPTIONS = (
    "member|label|probabilities|logits|predictions|loss|by|group|id|delimiter|decimal|encoding|sheet|header|footer"
)


@contextmanager
def _in_terms_of_options() -> Iterator[None]:
    """The readers speak of a spec's settings. Here some of those are options, and the rest don't exist."""
    try:
        yield
    except InputError as error:
        raise InputError(_reworded(str(error))) from None


def _reworded(text: str) -> str:
    text = re.sub(rf"(?<=\s)data\.(?=(?:{_OPTIONS})\b)", "--", text)
    text = re.sub(r",? or (?:list|both|set) [^.]*?data\.[a-z_]+(?: or data\.[a-z_]+)?(?=\.)", "", text)
    text = re.sub(r" If it identifies rows.*| If it has no header, set.*", "", text)
    text = re.sub(r"(?<=\.) (?:If|List|Set|Write|Otherwise)\b[^.]* data\.[a-z_]+(?:[^.]|\.(?=\w))*\.", "", text)
    return re.sub(r"(--[a-z]+): ", r"\1 ", text)


def read_saved(settings: FileData, layout: Layout, references: Sequence[Path] = ()) -> tuple[Scored, Arrays, list[str]]:
    """Return the table's rows, the signals of any references, and notes on how it was read.

    `settings` says how the files are written. A reference's table has the same columns, and says by `member` which
    rows that reference was trained on.
    """
    with _in_terms_of_options():
        table = open_table(settings, layout.columns)
        predicted = predictions_in(table, layout)
        people, ids = _people_and_ids(table, layout)
        by = [name for name in layout.by if name != layout.label and (name != BY_LABEL or name in table.sheet.columns)]
        subgroups = {
            name_beside_classes(name): read_subgroups(table.column(name, "by"), predicted.mark, {".": "."}, False)
            for name in by
        }
        member, whose = predicted.member, people and people.codes
        kept, cautions = overlap.strangers(member, whose, np.zeros(len(member), bool))
        names = Names(ids, predicted.classes and plainest(predicted.classes), people and plainest(people.names))
        description, fil = f"predictions in {Path(settings.path).name}", Fil("no_fil_predictions_only")
        scored = Scored(description, predicted.outputs, predicted.y, member, names, whose, subgroups, fil).of_rows(kept)
        codes = {name: each.codes for name, each in scored.subgroups.items()}
        sides = Sides(scored.member, scored.people)
        cautions |= likeness.shift(pd.DataFrame(codes, index=pd.RangeIndex(len(kept))), scored.one_label, sides)
        coarse = saturation(scored.outputs, scored.y) | rounding(scored.outputs, scored.y, scored.member)
        cautions |= off_scale(scored.outputs, scored.y, scored.member)
        cautions |= {"labels_only": ""} if predicted.has_only_labels else coarse
        scored, given = replace(scored, cautions=cautions, inspection=fingerprinted(scored)), Arrays()
        if paths := _tables_among(references, Path(settings.path)):
            check_given_count(len(paths), len(kept))
            each = (_reference(path, settings, layout, predicted, ids, kept) for path in paths)
            scored, given = gathered(scored, each)
    return scored, given, [*map(_reworded, table.sheet.remarks), *predicted.notes]


def read_splits(settings: FileData, layout: Layout, references: int) -> pd.DataFrame:
    """Return, for each row of the table, whether each reference is to be trained on it."""
    with _in_terms_of_options():
        table = open_table(settings, layout.columns)
        member, (people, ids) = membership_in(table, layout), _people_and_ids(table, layout)
    kept, _ = overlap.strangers(member, people and people.codes, np.zeros(len(member), bool))
    trained_on = np.zeros((references, len(member)), bool)
    trained_on[:, kept] = splits_of(member[kept], people and people.codes[kept], references, np.zeros(kept.shape, bool))
    width = len(str(references))
    columns = {f"reference_{index:0{width}}": each for index, each in enumerate(trained_on, start=1)}
    return pd.DataFrame({layout.id or "row": ids or 1 + np.arange(len(member))} | columns)


def _people_and_ids(table: Table, layout: Layout) -> tuple[Any, list[str] | list[int] | None]:
    people = read_people(table.column(layout.group, "group", has_markers=False)) if layout.group else None
    return people, read_ids(table.column(layout.id, "id", has_markers=False), len(table))[0] if layout.id else None


def _tables_among(places: Sequence[Path], own: Path) -> list[Path]:
    """Each place is a table, or a folder of tables. The model's own may lie among them."""
    found = []
    for place in places:
        if not place.is_dir() or parts_in(place):
            found.append(place)
        elif inside := [each for each in sorted(place.iterdir()) if not each.name.startswith((".", "_", "~$"))]:
            found += [each for each in inside if each.resolve() != own.resolve()]
        else:
            raise InputError(f"{place} has no tables of references.")
    return list({each.resolve(): each for each in found}.values())


def _reference(
    path: Path, settings: FileData, layout: Layout, model: Predicted, ids: Sequence[Any] | None, kept: Array
) -> Reference:
    """Its rows are matched to the model's by their ids, or else by their order."""
    layout = replace(layout, classes=model.classes or (), by=(), group=None)
    table = open_table(settings.model_copy(update={"path": str(path)}), layout.columns)
    own, theirs = predictions_in(table, layout), _people_and_ids(table, layout)[1]
    if ids is None or theirs is None:
        if not layout.label:
            raise InputError("With --loss, references need --id or --label, to show that their rows are the model's.")
        if len(table) != len(model.y):
            raise InputError(f"{path} has {len(table):,} rows, and must have all of the model's {len(model.y):,}.")
        rows = kept
    elif ((rows := pd.Index(map(str, theirs)).get_indexer(pd.Index(map(str, ids))[kept])) < 0).any():
        raise InputError(
            f"{path} has no row with the id {ids[kept[rows.argmin()]]!r}. It must have all of the model's."
        )
    if own.outputs.values.shape[1:] != model.outputs.values.shape[1:] or own.y.shape[1:] != model.y.shape[1:]:
        raise InputError(f"{path} must have as many predictions and labels for a row as the model's table.")
    if (differs := ~np.isclose(own.labels[rows], model.labels[kept], 1e-5, 0).reshape(len(kept), -1).all(axis=1)).any():
        advice = "" if ids else " If its rows are in another order, name a column that tells them apart with --id."
        raise InputError(f"{table.place(rows[differs.argmax()])} has another label than the model's row.{advice}")
    return Reference(str(path), replace(own.outputs.of_rows(rows), kind=model.outputs.kind), own.member[rows])
