"""What the ledger holds of a sweep, of each of its cells, and of each cell's audit."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from leakgrid_workers.audit.inspection import Inspection
from leakgrid_workers.audit.subgroups import Subgroup
from leakgrid_workers.data.images import Images
from leakgrid_workers.data.sources import DATA_KINDS
from leakgrid_workers.data.subgroups import BY_LABEL
from leakgrid_workers.settings.existing import GIVEN

RECORD_VERSION = 8
"""Raise this for a new attack, metric or flag. Keys stay, and a run audits its stored cells again."""

PARAMS, UNCHANGED = "params.", "unchanged"
"""In a search for a remedy: what each setting's axis starts with, and its value where the user's own is kept."""

SweepState = Literal["running", "finished", "failed", "interrupted"]
Numbers = dict[str, int | float]


class Study(BaseModel, frozen=True):
    """What a sweep or a search is for, if `improve` or `forecast` made it of the user's own model."""

    purpose: Literal["remedy", "forecast"]
    rows: int
    """That the user's model was trained on."""
    audit_error: float
    """The standard error of the AUC that an audit of those rows and the test rows finds."""
    by_guessing: float
    """The accuracy, or the mean squared error, of a model that ignores its input."""
    limit: float | None = None
    audit: str | None = None
    """What the audit of the remedy is called."""


@dataclass(frozen=True)
class SweepRecord:
    id: str
    name: str
    spec: dict[str, Any]
    versions: dict[str, str]
    state: SweepState

    @property
    def kind(self) -> Literal["sweep", "search", "audit"]:
        """An audit is of a model that the user already had."""
        is_given = self.spec["model"].get("kind") == GIVEN
        return "search" if "search" in self.spec else "audit" if is_given and not self.study else "sweep"

    @property
    def study(self) -> Study | None:
        return Study(**self.spec["study"]) if "study" in self.spec else None


@dataclass(frozen=True)
class AttemptRecord:
    id: str
    name: str
    source: str
    started: float
    ended: float | None = None
    sweep: str | None = None
    """What it led to. None until then, and for ever if it was refused."""


class AuditRecord(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """A change to its fields needs a migration, unless it only adds one with a default."""

    version: int = RECORD_VERSION
    metrics: Numbers
    """What doesn't apply is left out."""
    flags: list[str] = []
    particulars: dict[str, str] = {}
    """What was found, for some of the flags."""
    leakage_attacks: dict[str, str] = {}
    """The attack behind each `leakage_*` and `canary_*` metric."""
    subgroups: list[Subgroup] = []
    curves: dict[str, list[float]] = {}
    history: list[Numbers] = []
    deciles: list[Numbers] = []
    theory: dict[str, float | str | None] = {}
    environments: list[dict[str, str]] = []
    data: str = ""
    signals: list[str] = []
    """The keys of the targets' signals. `details` and `names` are keys too."""
    details: str | None = None
    names: str | None = None
    inspection: Inspection | None = None
    """Of a model that the user already had."""


@dataclass(frozen=True)
class CellRecord:
    position: int
    name: str
    axes: dict[str, Any]
    settings: dict[str, Any]
    facts: dict[str, Any]
    error: str | None
    audit: AuditRecord | None
    audited_at: float | None
    key: str = ""
    """Of its audit. Empty while `repeats: auto` may still add repeats."""
    stems: list[str] = field(default_factory=list)
    """The first parts of the keys of what it stores."""
    looks: list[tuple[int, str]] = field(default_factory=list)
    """With `repeats: auto`: each number of repeats at which it can be judged, and the key of its audit there."""

    @property
    def is_of_people(self) -> bool:
        """Generated rows are nobody's records."""
        return self.settings["data.kind"] != "gaussian"

    @property
    def is_confidential(self) -> bool:
        """Whether its rows are the user's own, and not those of a public data set."""
        return self.settings["data.kind"] in ("file", GIVEN)

    @property
    def label_name(self) -> str:
        """What the user calls the column that is predicted, or else "class"."""
        inspection = self.audit and self.audit.inspection
        name = inspection.label_name if inspection else self.settings.get("data.label")
        name = name if name and isinstance(name, str) and self.is_confidential else "class"
        return BY_LABEL if name in self.settings.get("audit.by", ()) else name  # or the two columns would be as one

    @property
    def has_pixels(self) -> bool:
        """Whether its rows are a built-in set's images."""
        return issubclass(DATA_KINDS.get(self.settings["data.kind"], object), Images)
