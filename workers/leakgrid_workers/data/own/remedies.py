"""Finding every fault of a user's data in one attempt, by applying each fault's remedy and reading again."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import as_list
from leakgrid_workers.data.own.config import COLUMN_LISTS, FileData, fold
from leakgrid_workers.data.own.faults import Fault, Faults
from leakgrid_workers.data.own.files import Reading, read_own

_MOST_ROUNDS = 8
_FAULTS_SHOWN = 40


@dataclass(frozen=True)
class Mended:
    settings: FileData
    """With every remedy applied."""
    faults: list[Fault]
    reading: Reading | None
    """None if no setting mends some fault."""


def read_or_explain(settings: FileData, objects: Mapping[str, Any], by: Sequence[str] = ()) -> Reading:
    """Read the data, or raise one error with all their faults and a `data` section that mends them."""
    found = mend(settings, objects, by)
    if found.reading and not found.faults:
        return found.reading
    raise explanation(found, objects)


def explanation(found: Mended, objects: Mapping[str, Any]) -> InputError:
    count, lines = len(found.faults), [fault.text for fault in found.faults]
    if count > 1:
        more = [f"and {count - _FAULTS_SHOWN:,} more."] if count > _FAULTS_SHOWN else []
        lines = [f"The data have {count:,} problems.", *(f"  - {line}" for line in [*lines[:_FAULTS_SHOWN], *more])]
    if any(fault.remedy for fault in found.faults):
        lead = "This section reads them" if found.reading else "This section mends what a setting can"
        lines += [f"  {lead}. Check its choices, and paste it in place of yours:", "", section(found.settings, objects)]
    return InputError("\n".join(lines).rstrip())


def section(settings: FileData, objects: Mapping[str, Any]) -> str:
    """Return the settings as YAML. Data that were given in memory have no path to write."""
    written = settings.model_dump(mode="json", exclude_none=True)
    written = {key: value for key, value in written.items() if not (key in ("path", "test") and value in objects)}
    return yaml.safe_dump(
        {"data": written}, sort_keys=False, default_flow_style=None, allow_unicode=True, width=sys.maxsize
    )


def mend(settings: FileData, objects: Mapping[str, Any], by: Sequence[str] = ()) -> Mended:
    faults = Faults()
    for _ in range(_MOST_ROUNDS):
        latest = Faults()
        with latest.gathered():
            return Mended(settings, faults, read_own(settings, objects, by))
        faults += [fault for fault in latest if fault not in faults]
        if settings == (settings := amended(settings, latest)):
            break
    return Mended(settings, faults, None)


def amended(settings: FileData, faults: Sequence[Fault]) -> FileData:
    """Apply the remedies. A column that joins one list of columns leaves the others."""
    values = settings.model_dump(exclude_none=True)
    for key, value in (each for fault in faults for each in fault.remedy.items()):
        if key in COLUMN_LISTS and value:
            _move(values, key, value)
        elif key == "missing_values" and value:
            values[key] = [*as_list(values.get(key, [])), value]
        else:
            values[key] = value
    return FileData.model_validate(values)


def _move(values: dict[str, Any], setting: str, column: str) -> None:
    left = {"drop": COLUMN_LISTS, "keep": ("drop",)}.get(setting, ("drop", "categories", "numbers", "codes"))
    for other in left:
        values[other] = [name for name in values.get(other) or () if fold(name) != fold(column)] or None
    values[setting] = [*(values.get(setting) or ()), column]
