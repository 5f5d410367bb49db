"""`Findings`, and the values that it is made of."""

from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum, auto

from leakgrid.findings.remedies import Choice, Release
from leakgrid.results.cells import Row
from leakgrid_workers.audit.flags import FLAGS, is_of_texts
from leakgrid_workers.audit.subgroups import Subgroup

SUGGESTED_LIMIT = 0.6


class Leak(IntEnum):
    """What is known of a leak, from the least that can be said to the most."""

    UNMEASURED = auto()
    NOT_SHOWN = auto()
    UNTOLD = auto()
    """None was shown, but by a test that understates leakage."""
    POSSIBLE = auto()
    """There is no interval, or one that leaves room for a leak that matters."""
    REVERSED = auto()
    """Training rows clearly score lower."""
    IN_CANARIES = auto()
    IN_TEXTS = auto()
    """A language model gives away texts or secrets."""
    IN_A_SUBGROUP = auto()
    SHOWN = auto()


class Degree(IntEnum):
    """How large a leak is, once it is shown."""

    SLIGHT = auto()
    """Every cell passes the gate at the suggested limit, and few rows can be named."""
    UNGRADED = auto()
    SEVERE = auto()


class Topic(Enum):
    """What a sweep is about, beyond how much it leaks."""

    LEAKAGE = auto()
    DEFENCES = auto()
    RELEASE = auto()
    THEORY = auto()


class Demand(StrEnum):
    """Where a search's floor or limit stands, by the whole 95% interval."""

    MET = auto()
    INCONCLUSIVE = auto()
    MISSED = auto()


Step = Enum(
    "Step",
    "ACCEPT MEND_DOUBTS IMPROVE FORECAST TUNE_LESS CHECK_LIMIT "
    "RESUME STRONGER_ATTACKS MORE_REPEATS MORE_ROWS CHECK_SOURCE RETRAIN REDUCE HOLD SETTLE OWN_DATA ADD_PRIVACY "
    "RELEASE_WITH_NOISE RELEASE_NOTHING TAKE_GUARANTEE TAKE_LEAST WIDEN_SEARCH AWAIT_WINNER CHECK_FLOORS QUOTE_WINNER",
)


@dataclass(frozen=True)
class Doubt:
    flag: str
    cells: int
    particulars: str = ""


@dataclass(frozen=True)
class WorstOff:
    subgroup: Subgroup
    cell: Row
    stands_out: bool
    """Whether it surely leaks more than its cell does as a whole."""
    among: int
    columns: list[str]


@dataclass(frozen=True)
class Contrast:
    """The subgroups of one column that leak most and least, in the cell that leaks most."""

    highest: Subgroup
    lowest: Subgroup
    is_clear: bool


@dataclass(frozen=True)
class Trend:
    """Of the `lines`, each a way of training, in how many leakage clearly falls or rises with n."""

    rows: list[Row]
    lines: int
    falls: int
    rises: int
    inflated_from: int | None


@dataclass(frozen=True)
class Size:
    """How much leaks. Each is a cell's row."""

    worst: Row
    inflated: Row | None
    """One that reads higher still, but only because it has few non-members."""
    by_person: Row
    most_named: Row
    least: Row | None
    """Among the models that learn their data."""


@dataclass(frozen=True)
class Findings:
    kind: str
    axes: list[str]
    cells: list[Row]
    """Those that the gate judges: every cell, finished or not, or a search's chosen one on fresh repeats."""
    subgroups: list[list[Subgroup]]
    """Of each of those cells."""
    judged: list[Row]
    """The distinct ones that the rest is about. For a search, that is its chosen cell on fresh repeats."""
    leak: Leak
    size: Size | None
    degree: Degree
    worst_off: WorstOff | None
    contrasts: list[Contrast]
    """One for each column that the user asked about."""
    label_name: str
    trend: Trend
    broken: list[Row]
    """The cells whose promise of privacy is void."""
    doubts: list[Doubt]
    topic: Topic
    defences: list[Choice]
    release: Release | None
    trials: list[Row]
    """A search's, the best first."""
    demands: dict[str, Demand]
    """By metric, where a search's floors and limit stand on its winner's fresh repeats."""
    steps: list[Step]

    @property
    def has_leak(self) -> bool:
        """Whether some of the user's own rows are shown to leak."""
        return self.leak >= Leak.IN_TEXTS

    @property
    def is_of_texts(self) -> bool:
        return any(map(is_of_texts, self.cells))

    @property
    def may_be_mimicked(self) -> bool:
        """Whether what the attacks find could be had without the model."""

        return self.leak != Leak.IN_TEXTS and any(FLAGS[doubt.flag].mimics_a_leak for doubt in self.doubts)
