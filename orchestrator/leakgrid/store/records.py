"""What the ledger holds of a sweep, of each of its cells, and of each cell's audit."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from leakgrid_workers.audit.subgroups import Subgroup
from leakgrid_workers.settings.existing import GIVEN

RECORD_VERSION = 4
"""Raise this for a new attack, metric or flag. Keys stay, and a run audits its stored cells again."""

SweepState = Literal["running", "finished", "failed", "interrupted"]
Numbers = dict[str, int | float]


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
        return "search" if "search" in self.spec else "audit" if self.spec["model"].get("kind") == GIVEN else "sweep"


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
