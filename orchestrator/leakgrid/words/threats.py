"""An audit's evidence for a sign-off: each threat with its outcome and its reason, and what was audited when."""

from datetime import UTC, datetime

from leakgrid.findings.gate import checks
from leakgrid.findings.leak import leaves_room
from leakgrid.findings.threats import (
    MANY_IN_SMALL_LEAVES,
    Outcome,
    Threat,
    could_be_missed,
    could_read_low,
    metric_of_labels,
    outcomes,
)
from leakgrid.findings.values import Findings
from leakgrid.results.cells import understating
from leakgrid.store.records import CellRecord
from leakgrid.words import texts
from leakgrid.words.gate import outcome_of
from leakgrid_dashboards.labels import ranged
from leakgrid_workers.audit.inspection import AttributeGuess, Contents, Inspection

_OUTCOMES = {Outcome.FOUND: "found", Outcome.NOT_FOUND: "not found by these tests", Outcome.NOT_TESTED: "not tested"}
_LIKE_MODELS = ", and can train like models on like rows"
_THREATS = {
    Threat.MEMBERSHIP: ("Membership inference", "Has a row and its label, and sees the model's scores for it"),
    Threat.LABELS: ("Membership inference from labels alone", "Has a row and its label, and sees only the class"),
    Threat.ATTRIBUTES: ("Attribute inference", "Has the rest of a row and its label, and can ask about any row"),
    Threat.EXFILTRATION: ("Exfiltration", "Has the model's file"),
    Threat.REGURGITATION: ("Regurgitation", ""),
    Threat.INVERSION: ("Model inversion", ""),
    Threat.RECONSTRUCTION: ("Reconstruction", ""),
}
_OF_TEXTS = {
    Threat.MEMBERSHIP: "Has a text, and sees the probabilities that the model and any base give its tokens",
    Threat.REGURGITATION: "Has the start of a text, and lets the model go on",
}


def threat_rows(found: Findings, cell: CellRecord) -> list[dict[str, str]]:
    inspection, (row,) = cell.audit.inspection if cell.audit else None, found.cells
    rows = []
    for threat, outcome in outcomes(found, inspection).items():
        name, access = _THREATS[threat]
        access = _OF_TEXTS.get(threat, access) if found.is_of_texts else access
        access += _LIKE_MODELS * (threat in (Threat.MEMBERSHIP, Threat.LABELS) and "references" in row)
        said = {"outcome": _OUTCOMES[outcome], "reason": _reason(threat, outcome, found, inspection)}
        rows.append({"threat": name, **said, "the attacker": f"{access}." * (outcome != Outcome.NOT_TESTED)})
    return rows


def summary(rows: list[dict[str, str]]) -> str:
    found, _, untested = (sum(row["outcome"] == each for row in rows) for each in _OUTCOMES.values())
    return f"The tests found {found or 'none'} of these {len(rows)} threats. They left {untested} untested."


def _reason(threat: Threat, outcome: Outcome, found: Findings, inspection: Inspection | None) -> str:
    (row,) = found.cells
    if found.is_of_texts and threat == Threat.REGURGITATION:
        return f"{texts.regurgitation(row)} {texts.secrets(row)}".strip()
    if found.is_of_texts and threat != Threat.MEMBERSHIP:
        return "leakgrid has no such test for a language model."
    if threat in (Threat.MEMBERSHIP, Threat.LABELS):
        if not (metric := "leakage_auc" if threat == Threat.MEMBERSHIP else metric_of_labels(row)):
            return "It needs the model's classes, and the audit has only numbers."
        doubt = " The cautions say why that could be too low." * could_read_low(row, metric)
        is_open = leaves_room(row, metric) and outcome == Outcome.NOT_TESTED
        doubt += " More rows are needed to rule out a leak." * is_open
        doubt = " The two sets differ even without the model, which distorts that." if found.may_be_mimicked else doubt
        return f"The attack's AUC is {ranged(row, metric, '.3f')}, where 0.5 is guessing.{doubt}"
    if threat == Threat.ATTRIBUTES:
        if not (inspection and inspection.attributes):
            return "No column was named. In Python, pass attributes=[...]."
        lead = "The leak is how much more often a column is guessed for training rows than for test rows."
        doubts = ["More rows are needed to rule one out."] * any(map(could_be_missed, inspection.attributes))
        doubts += ["The cautions say why it could be too low."] * bool(understating(row, "membership_auc"))
        return " ".join([lead, *map(_of_attribute, inspection.attributes), *doubts])
    if threat == Threat.EXFILTRATION:
        return (
            _of_contents(inspection.contents)
            if inspection and inspection.contents
            else "The audit saw only the model's predictions."
        )
    if threat == Threat.RECONSTRUCTION and row["fil_kind"] == "exact":
        return (
            "No attack was run. Fisher information loss would bound one, but only once noise is added to the weights."
        )
    if threat == Threat.REGURGITATION:
        return "It is a threat to models that write text or draw, and this one predicts labels or numbers."
    return "No attack was run, and nothing bounds one for this model."


def _of_attribute(guess: AttributeGuess) -> str:
    text = f"For {guess.name!r} it is {guess.on_train:.1%} against {guess.on_test:.1%}"
    low, high = (100 * each for each in guess.interval)
    return f"{text}, {'a leak' if guess.leaks else 'a difference'} of {low:.1f} to {high:.1f} points."


def _of_contents(contents: Contents) -> str:
    if contents.rows:
        text = f"{contents.place} holds {contents.rows:,} training rows."
    elif contents.unread:
        text = f"{contents.unread} could hold training rows in a form that can't be searched."
    else:
        text = "No array in the model holds the training rows."
    if (share := contents.in_small_leaves) is None:
        return text
    leaves = f"In its trees, {share:.0%} of the rows are in leaves of fewer than five."
    if share < MANY_IN_SMALL_LEAVES:
        return f"{text} {leaves}"
    return f"{leaves} Such a leaf all but describes its rows. {text}"


def record(found: Findings, cell: CellRecord) -> dict[str, str]:
    """Return what was audited and when, and how it stands against the user's limit."""
    if not (cell.audit and cell.audited_at):
        return {}
    facts = {"Date": datetime.fromtimestamp(cell.audited_at, UTC).strftime("%Y-%m-%d %H:%M UTC")}
    if not (inspection := cell.audit.inspection):
        return facts
    return facts | {
        "The model's fingerprint": f"{inspection.outputs_fingerprint}, a hash of its outputs for these rows",
        "The data's fingerprint": f"{inspection.rows_fingerprint}, a hash of the {cell.audit.data}",
        "Limit": against_the_limit(found, inspection.max_leakage) or "No limit was set. Set one with max_leakage.",
    }


def against_the_limit(found: Findings, limit: float | None) -> str:
    return "" if limit is None else outcome_of(checks(found, {"leakage_auc": limit}))
