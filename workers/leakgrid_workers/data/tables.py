"""The published tables: their settings, and reading their files into numbers."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.config import Attribute, DataConfig, FittedOn, ReservedRows, Split
from leakgrid_workers.data.rows import Pool
from leakgrid_workers.data.subgroups import Subgroups

_MARITAL = {
    **dict.fromkeys(["Married-civ-spouse", "Married-spouse-absent", "Married-AF-spouse"], "married"),
    **dict.fromkeys(["Divorced", "Never-married", "Separated", "Widowed"], "unmarried"),
}


class Table(DataConfig):
    ADDRESS: ClassVar[str]
    FILES: ClassVar[dict[str, str]]
    """Each one's SHA-256."""
    LEVELS: ClassVar[dict[str, str]]
    """For each feature in order, its levels separated by spaces, or nothing for a number."""
    published_rows: ClassVar[tuple[int, int]]
    usual_epsilon: ClassVar[float] = 0.1
    normalisation: ClassVar[tuple[float, float]] = (0.0, 1.0)

    @classmethod
    def levels(cls, name: str) -> list[str]:
        """In alphabetical order. The first has no column: it is the row of zeros."""
        return sorted(cls.LEVELS[name].split())

    @property
    def attributes(self) -> dict[str, Attribute]:
        found, first = {}, 0
        for name in self.LEVELS:
            width = max(len(self.levels(name)) - 1, 1)
            found[name] = Attribute(tuple(range(first, first + width)), bool(self.levels(name)))
            first += width
        return found

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (sum(len(attribute.columns) for attribute in self.attributes.values()),)


class Adult(Table):
    """Becker and Kohavi's census extract: is the income over $50,000? `relationship` would give the secret away."""

    ADDRESS = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
    FILES: ClassVar = {
        "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
        "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    }
    LEVELS: ClassVar = {
        "age": "",
        "workclass": "Federal-gov Local-gov Private Self-emp-inc Self-emp-not-inc State-gov Without-pay",
        "fnlwgt": "",
        "education": (
            "10th 11th 12th 1st-4th 5th-6th 7th-8th 9th Assoc-acdm Assoc-voc Bachelors Doctorate HS-grad Masters "
            "Preschool Prof-school Some-college"
        ),
        "education-num": "",
        "marital-status": "married unmarried",
        "occupation": (
            "Adm-clerical Armed-Forces Craft-repair Exec-managerial Farming-fishing Handlers-cleaners "
            "Machine-op-inspct Other-service Priv-house-serv Prof-specialty Protective-serv Sales Tech-support "
            "Transport-moving"
        ),
        "race": "Amer-Indian-Eskimo Asian-Pac-Islander Black Other White",
        "sex": "Female Male",
        "capital-gain": "",
        "capital-loss": "",
        "hours-per-week": "",
        "native-country": (
            "Cambodia Canada China Columbia Cuba Dominican-Republic Ecuador El-Salvador England France Germany Greece "
            "Guatemala Haiti Holand-Netherlands Honduras Hong Hungary India Iran Ireland Italy Jamaica Japan Laos "
            "Mexico Nicaragua Outlying-US(Guam-USVI-etc) Peru Philippines Poland Portugal Puerto-Rico Scotland South "
            "Taiwan Thailand Trinadad&Tobago United-States Vietnam Yugoslavia"
        ),
    }
    published_rows = (30_162, 15_060)
    labels: ClassVar[tuple[int, ...]] = (0, 1)

    kind: Literal["adult"] = "adult"
    split: Split = "redraw"
    preprocess_on: FittedOn = "reserved"
    reserved_rows: ReservedRows | None = None

    @property
    def fixed_split(self) -> bool:
        return self.split == "fixed"

    @property
    def fitted_on(self) -> str | None:
        return self.preprocess_on


class Iwpc(Table):
    """Warfarin doses from the International Warfarin Pharmacogenetics Consortium, as standardised by Yeom et al."""

    ADDRESS = (
        "https://raw.githubusercontent.com/samuel-yeom/ml-privacy-csf18/7b302fb80b853b040941eb90b37c0491f55e4928/data/"
    )
    FILES: ClassVar = {"iwpc-scaled.csv": "fc81402548298d703a92c63d84c8d2e2da266af7ccda35025d35f431934977f3"}
    LEVELS: ClassVar = {
        "race": "asian black white",
        "age": "",
        "height": "",
        "weight": "",
        "amiodarone": "0 1",
        "decr": "0 1",
        "cyp2c9": "11 12 13 22 23 33",
        "vkorc1": "CC CT TT",
    }
    published_rows = (4_819, 0)
    labels: ClassVar[tuple[int, ...]] = ()

    kind: Literal["iwpc"] = "iwpc"


_ADULT_FIELDS = [*list(Adult.LEVELS)[:7], "relationship", *list(Adult.LEVELS)[7:], "income"]


def read_table(config: Table, place: Path) -> Pool | None:
    """The table, if this folder has it. An id is a record's index in the files, dropped ones included."""
    if not any((place / name).exists() for name in config.FILES):
        return None
    codes = {name: _one_hot(config.levels(name)) for name in config.LEVELS}
    rows, labels, ids, count = [], [], [], 0
    ends: list[int] = []
    for name in config.FILES:
        for line, record in _records(config, place / name):
            count += 1
            if "?" in record.values():
                continue
            try:
                label = _label(config, record)
                rows.append([value for key in codes for value in _encode(key, record[key], codes[key])])
            except ValueError as error:
                raise InputError(f"{place / name}, line {line}: {error}. Put the publisher's file there.") from None
            labels.append(label)
            ids.append(count - 1)
        if len(rows) < 2 + (ends[-1] if ends else 0):
            raise InputError(f"{place / name} has fewer than two complete rows. Put the publisher's file there.")
        ends.append(len(rows))
    train_rows = ends[0] if config.fixed_split else None
    x = np.array(rows)
    subgroups = {name: _subgroups(config, name, x).at(np.array(ids)) for name in config.LEVELS}
    return Pool(x, np.array(labels), np.array(ids), np.array(config.labels), 1, train_rows, subgroups=subgroups)


def _subgroups(config: Table, name: str, x: Array) -> Subgroups:
    columns, levels = x[:, config.attributes[name].columns], config.levels(name)
    if not levels:
        return Subgroups.of(name, columns[:, 0])
    return Subgroups(levels, (columns @ np.arange(1, len(levels))).astype(np.int16))


def _records(config: Table, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        text = path.read_text("utf-8-sig")
        lines = [
            (number, [cell.strip() for cell in row]) for number, row in enumerate(csv.reader(text.splitlines()), 1)
        ]
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Can't read {path}: {error}. Put the publisher's file there.") from error
    lines = [(number, cells) for number, cells in lines if any(cells) and not cells[0].startswith("|")]
    fields = _ADULT_FIELDS
    if not isinstance(config, Adult):
        fields, expected = (lines.pop(0)[1] if lines else []), [*config.LEVELS, "dose"]
        if sorted(fields) != sorted(expected):
            raise InputError(f"{path} must start with the header {','.join(expected)}. Put the publisher's file there.")
    for number, cells in lines:
        if len(cells) != len(fields):
            raise InputError(
                f"{path}, line {number}: there are {len(cells)} comma-separated values, not {len(fields)}."
            )
        record = dict(zip(fields, cells, strict=True))
        if status := record.get("marital-status"):
            record["marital-status"] = _MARITAL.get(status, status)
        yield number, record


def _label(config: Table, record: dict[str, str]) -> float:
    if isinstance(config, Adult):
        return int(_encode("income", record["income"].removesuffix("."), _one_hot(["<=50K", ">50K"]))[0])
    return _encode("dose", record["dose"], {})[0]


def _one_hot(levels: list[str]) -> dict[str, list[float]]:
    return {level: [float(level == other) for other in levels[1:]] for level in levels}


def _encode(name: str, text: str, codes: dict[str, list[float]]) -> list[float]:
    if codes:
        if text not in codes:
            raise ValueError(f"{name} is {text!r}, which is not one of {', '.join(codes)}")
        return codes[text]
    try:
        if math.isfinite(number := float(text)):
            return [number]
    except ValueError:
        pass
    raise ValueError(f"{name} is {text!r}, which is not a number")
