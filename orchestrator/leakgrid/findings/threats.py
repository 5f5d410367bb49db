"""What an audit shows of each threat that the European Data Protection Board lists (Opinion 28/2024, paragraph 55)."""

from enum import Enum

from leakgrid.findings.leak import leaves_room
from leakgrid.findings.values import Findings, Leak
from leakgrid.results.cells import Row, has_effect, understating
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import Effect, is_of_texts
from leakgrid_workers.audit.inspection import AttributeGuess, Inspection
from leakgrid_workers.audit.secrets import Known, standings

MANY_IN_SMALL_LEAVES = 0.1
_TOO_WIDE = 0.2
Threat = Enum("Threat", "MEMBERSHIP LABELS ATTRIBUTES EXFILTRATION REGURGITATION INVERSION RECONSTRUCTION")
Outcome = Enum("Outcome", "FOUND NOT_FOUND NOT_TESTED")


def outcomes(found: Findings, inspection: Inspection | None) -> dict[Threat, Outcome]:
    """A test that finds nothing counts as no test if it could read too low, or has too few rows to tell."""
    (row,), contents = found.cells, inspection and inspection.contents
    is_shown: dict[Threat, bool | None] = {}
    if found.size:
        is_found = found.leak > Leak.POSSIBLE and found.leak != Leak.IN_TEXTS
        is_shown[Threat.MEMBERSHIP] = is_found or _if_ruled_out(row, "leakage_auc")
    if found.may_be_mimicked:
        is_shown[Threat.MEMBERSHIP] = None
    if found.is_of_texts:
        is_shown[Threat.REGURGITATION] = has_effect(row, Effect.GIVES_AWAY) or (
            None if could_regurgitate(row) else False
        )
    if metric := metric_of_labels(row):
        is_shown[Threat.LABELS] = row.get(f"{metric}_low", 0) > 0.5 or _if_ruled_out(row, metric)
    if inspection and (guesses := inspection.attributes):
        is_unsure = any(map(could_be_missed, guesses)) or bool(understating(row, "membership_auc"))
        is_shown[Threat.ATTRIBUTES] = any(each.leaks for each in guesses) or (None if is_unsure else False)
    if contents:
        is_held = bool(contents.rows) or (contents.in_small_leaves or 0) >= MANY_IN_SMALL_LEAVES
        is_shown[Threat.EXFILTRATION] = is_held or (None if contents.unread else False)
    names = {True: Outcome.FOUND, False: Outcome.NOT_FOUND, None: Outcome.NOT_TESTED}
    return {threat: names[is_shown.get(threat)] for threat in Threat}


def _if_ruled_out(row: Row, metric: str) -> bool | None:
    return None if could_read_low(row, metric) or leaves_room(row, metric) else False


def metric_of_labels(row: Row) -> str | None:
    """Return the AUC of the strongest attack on labels alone that the model has faced. It needs the most references."""
    faced = [name for name, attack in ATTACKS.items() if attack.needs == "correct" and f"mia_{name}_auc" in row]
    return f"mia_{max(faced, key=lambda name: ATTACKS[name].references)}_auc" if faced else None


def could_read_low(row: Row, metric: str) -> bool:
    return bool(understating(row, metric)) or not ("references" in row or is_of_texts(row))


def could_regurgitate(row: Row) -> bool:
    """Whether something came up that may be memory, or the test can't be trusted."""
    is_open = row["regurgitation_gap"] > 0 or row["regurgitation_gap_high"] > _TOO_WIDE / 2
    return is_open or bool({*standings(row)} - {Known.NO_SIGN}) or bool(understating(row, "regurgitation_gap"))


def could_be_missed(guess: AttributeGuess) -> bool:
    """Whether there are too few rows to rule out a large leak of the attribute."""
    return not guess.leaks and guess.interval[1] - guess.interval[0] > _TOO_WIDE
