"""`leakgrid init`: a commented spec for a user's data, which runs as it is."""

import math
import os
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from leakgrid.spec.sections import explain
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.text import printable
from leakgrid_workers.data.own.cautions import without_values
from leakgrid_workers.data.own.config import FileData, OwnData
from leakgrid_workers.data.own.faults import Fault
from leakgrid_workers.data.own.files import Reading
from leakgrid_workers.data.own.remedies import amended, explanation, mend
from leakgrid_workers.data.own.values import ANY_WORD

_LARGEST_N, _LARGEST_N_OF_IMAGES, _SMALLEST_N = 4_000, 1_000, 20
_MOST_LINEAR_WEIGHTS = 600
"""Exact FIL inverts a matrix of this side for each model, which beyond it would make a first run slow."""
_WIDTH = 100


@dataclass(frozen=True)
class Draft:
    text: str
    changes: list[str]
    """What was left out or decided, and why. The reasons quote cells, and so are no part of the spec."""


def draft(given: dict[str, Any], folder: Path) -> Draft:
    """`given` has the settings of `data` that the user gave, and the spec's paths are relative to `folder`."""
    try:
        settings = FileData.model_validate(given)
    except ValidationError as invalid:
        raise InputError(f"--{invalid.errors()[0]['loc'][0]} {explain(invalid.errors()[0], [])}") from None
    found = mend(settings, {})
    if not found.reading:
        raise explanation(found, {})
    advice = _one_of_each_role(found.reading.advice)
    # If no column would be left, the data are kept as they are, with their notes.
    if advice and (tidier := mend(amended(found.settings, advice), {})).reading:
        faults, found = [*found.faults, *advice, *tidier.faults], tidier
    else:
        faults = found.faults
    assert found.reading is not None
    changes = [f"{_decision(fault)} {_cause(fault)}" for fault in faults]
    folder_of_data = f"{Path(found.settings.path).parent}{os.sep}"
    notes = filter(None, map(without_values, found.reading.notes))
    remarks = [text.replace(folder_of_data, "") for text in (*map(_decision, faults), *notes)]
    return Draft(_spec(found.settings, found.reading, remarks, folder), changes)


def _one_of_each_role(advice: list[Fault]) -> list[Fault]:
    """A table has one id and one person, so any further such column is dropped. Each column gets one remedy."""
    chosen: dict[str, Fault] = {}
    for fault in advice:
        for setting, column in fault.remedy.items():
            is_taken = setting != "drop" and any(setting in each.remedy for each in chosen.values())
            chosen.setdefault(column, Fault(fault.text, {"drop": column}) if is_taken else fault)
    return list(chosen.values())


def _decision(fault: Fault) -> str:
    setting, value = next((key, each) for key, each in fault.remedy.items() if each is not None)
    if setting == "missing_values":
        ((column, markers),) = value.items()
        words = "every word" if ANY_WORD in markers else ", ".join(map(repr, markers))
        return f"In {column!r}, took {words} to mean missing."
    said = {"drop": "Dropped {!r}.", "categories": "Took {!r} as categories.", "id": "Took {!r} as the id."}
    said["group"] = "Took {!r} as the person, whose rows stay together."
    return said[setting].format(value) if setting in said else f"Set data.{setting} to {_plain(value)}."


def _cause(fault: Fault) -> str:
    """Return the fault without the advice that ends it, which the decision has taken."""
    return re.split(r"(?<=\.) (?=(?:Set|Write|List|Name|Mend|If|Spell|Choose|Give|Otherwise) )", fault.text)[0]


def _spec(settings: FileData, reading: Reading, remarks: list[str], folder: Path) -> str:
    data, written = reading.config, settings.model_dump(mode="json", exclude_none=True)
    for key in written.keys() & {"path", "test"}:
        path = Path(written[key]).absolute()
        written[key] = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    model, methods = _model(data)
    name = re.sub(r"[^\w.-]+", "-", Path(settings.path).absolute().name.partition(".")[0]).strip("-.")[:60] or "mine"
    label = next(each for each in reading.columns if str(each["read_as"]).startswith("the label"))
    lines = [
        *_comment(f"How much do models of these data leak? They have {reading.pool.description.rpartition(',')[0]}."),
        *_comment(f"{label['name']} is {str(label['read_as']).partition(':')[0]}."),
        f"name: {_plain(name)}",
        "",
        *(["# Check these choices and notes:"] if remarks else []),
        *(line for text in remarks for line in _comment(text, "# - ", "#   ")),
        "data:",
        *(f"  {key}: {_plain(value)}" for key, value in written.items()),
        "",
        "# Others are logistic, mlp, {kind: sklearn, estimator: ...} and {kind: python, factory: nets.py:build}.",
        f"model: {model}",
        "",
        "grid:",
        f"  n: {_sizes(reading)}  # how many rows each model is trained on",
        *(
            [
                "  method: [standard, pgd]  # ordinary training, and training against an adversary",
                f"  epsilon: {'8/255' if data.is_pixels else 0.1}  # how far the adversary may move an input",
            ]
            if methods
            else []
        ),
        "",
        "repeats: 4  # models for each point of the grid. More give narrower intervals.",
        "audit:",
        "  references: 4  # extra models for each, which the strong attacks learn from. 16 make them stronger.",
    ]
    return "\n".join(lines) + "\n"


def _model(data: OwnData) -> tuple[str, bool]:
    """Return a model that trains quickly, and whether to train it against an adversary too."""
    if data.is_pixels:
        return "small_cnn" if min(data.input_shape[1:]) >= 8 else "mlp", False
    is_small = data.input_shape[0] * max(data.num_classes - 1, 1) <= _MOST_LINEAR_WEIGHTS
    linear = "logistic" if data.labels else "least_squares"
    return linear if is_small else "mlp", bool(data.labels and data.movable().any())


def _sizes(reading: Reading) -> list[int]:
    """Up to a quarter of the rows, so that a model, its non-members and its shadow's rows needn't overlap."""
    pool = reading.pool
    train, total = pool.train_rows, len(pool.labels)
    room = min(train, total - train) // 2 if train else total // 4
    largest = max(min(room, pool.max_n, _LARGEST_N_OF_IMAGES if reading.config.is_pixels else _LARGEST_N), 1)
    step = 10 ** max(int(math.log10(largest)) - 1, 0)
    largest -= largest % step
    return [n for n in (largest // 4, largest) if n >= _SMALLEST_N or n == largest]


def _plain(value: Any) -> str:
    """Return a value as one line of YAML."""
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=sys.maxsize).strip()[1:-1]


def _comment(text: str, first: str = "# ", rest: str = "# ") -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
