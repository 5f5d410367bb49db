"""The first paragraph of a sweep's answer: whether its models leak, and how much."""

from dataclasses import dataclass

from leakgrid.results.cells import cell_row, details_of
from leakgrid.results.given_words import AMISS, by_person, ranged
from leakgrid.results.leaks import ABOVE_CHANCE, Row, is_below_chance, is_inflated, leak_size, may_leak, sure_size
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_dashboards.labels import cell_label
from leakgrid_workers.audit.intervals import LEVEL

SCALE = "where 0.5 is guessing and 1 is always right"
LEAKS = "These models leak which rows they were trained on"
ONLY_SOME = "There is a leak in one subgroup of the rows, though not clearly on average"
ONLY_CANARIES = "These models leak at least their unusual rows, as planted ones show"
MAY_LEAK = "These models may leak, but there are too few repeats to be sure"
NO_LEAK = "No leak was shown, which doesn't prove that there is none"


@dataclass(frozen=True)
class Opening:
    lead: str
    """The first sentence, which is one of the constants above, or `AMISS`."""
    text: str
    worst: Row
    """The row that it quotes."""

    @property
    def has_leak(self) -> bool:
        """Whether some of the user's own rows are shown to leak."""
        return self.lead in (LEAKS, ONLY_SOME)


def opening(ledger: Ledger, cells: list[CellRecord], rows: list[Row], axes: list[str], has_subgroup: bool) -> Opening:
    """`cells` are the finished ones, and `rows` their results. `has_subgroup` says that some subgroup stands out."""
    if any(_clears(ledger, cells, metric, chance) for metric, chance in ABOVE_CHANCE.items()):
        lead = LEAKS
    elif has_subgroup:
        lead = ONLY_SOME
    elif _clears(ledger, cells, "canary_auc", 0.5):
        lead = ONLY_CANARIES
    elif _clears(ledger, cells, "leakage_auc", 0.5, downwards=True):
        lead = AMISS
    else:
        lead = MAY_LEAK if any(map(may_leak, rows)) else NO_LEAK
    worst = min(rows, key=lambda row: row["leakage_auc"]) if lead == AMISS else max(rows, key=sure_size)
    parts = [f"{lead}.", _how_much(worst, rows, axes), _inflation(worst, rows, axes), _of_people(worst, rows, axes)]
    return Opening(lead, " ".join(filter(None, parts)), worst)


def _clears(ledger: Ledger, cells: list[CellRecord], metric: str, chance: float, downwards: bool = False) -> bool:
    """Whether some cell's interval lies above chance, or below it, allowing for how many were looked at."""

    def gap(low: float, high: float) -> float:
        return chance - high if downwards else low - chance

    def gap_of(cell: CellRecord) -> float:
        row = cell_row(cell)
        return gap(row.get(f"{metric}_low", 0), row.get(f"{metric}_high", 1))

    if gap_of(best := max(cells, key=gap_of)) <= 0:
        return False
    samples = details.samples if (details := details_of(ledger, best)) else {}
    interval = samples[metric].estimate().interval(LEVEL / len(cells)) if metric in samples else None
    return interval is None or gap(*interval) > 0


def _how_much(worst: Row, rows: list[Row], axes: list[str]) -> str:
    value = ranged(worst, "leakage_auc", ".3f")
    which = "The leakage AUC furthest from guessing" if is_below_chance(worst) else "The highest leakage AUC"
    if _most_inflated(worst, rows):
        which = "The leakage AUC"
    text = f"{which} is {value}, for {cell_label(worst, axes)}, on a scale {SCALE}."
    if len(rows) == 1:
        text = f"The leakage AUC is {value}, {SCALE}."
    if worst.get("leakage_tpr_at_1pct_low", 0) > ABOVE_CHANCE["leakage_tpr_at_1pct"]:
        text += (
            f" There an attacker names {worst['leakage_tpr_at_1pct']:.0%} of the training rows, and wrongly accuses "
            "1% of others."
        )
    return text


def _most_inflated(worst: Row, rows: list[Row]) -> Row | None:
    """Return the row that reads highest, if that is only because it has few non-members."""
    highest = max(rows, key=leak_size)
    return highest if is_inflated(highest) and leak_size(highest) > leak_size(worst) else None


def _inflation(worst: Row, rows: list[Row], axes: list[str]) -> str:
    found = []
    if is_inflated(worst):
        found.append(
            "So few rows are left as non-members that this is inflated. The loss attack isn't, and its AUC is "
            f"{worst['membership_auc']:.3f}."
        )
    if highest := _most_inflated(worst, rows):
        found.append(
            f"It is {highest['leakage_auc']:.3f} for {cell_label(highest, axes)}, but too few non-members inflate that."
        )
    return " ".join(found)


def _of_people(worst: Row, rows: list[Row], axes: list[str]) -> str:
    most = max(rows, key=lambda row: row.get("person_leakage_auc", 0))
    return by_person(most, "" if most is worst else f", for {cell_label(most, axes)}")
