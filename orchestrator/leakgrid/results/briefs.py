"""The answer of a sweep, a search or an audit in a few sentences, and what to do next.

It leads the report, and is the description of the parent run in MLflow.
"""

import shlex
from collections import Counter

import pandas as pd

from leakgrid.results import defences, openings, verdict_words
from leakgrid.results.cells import UNTRIED, as_shown, cell_row, idle_settings, untried_note
from leakgrid.results.comparison import caveats, flags_of
from leakgrid.results.curves import residual_table
from leakgrid.results.given_words import AMISS, Summary, by_person, ranged
from leakgrid.results.leaks import SUGGESTED_LIMIT, Row, is_below_chance, is_inflated, leak_found, leak_size, may_leak
from leakgrid.results.openings import ONLY_SOME, SCALE
from leakgrid.results.subgroups import stand_out, worst_in_brief
from leakgrid.spec.model import Search
from leakgrid.store.ledger import CellRecord, Ledger, SweepRecord
from leakgrid_dashboards.contents import Brief
from leakgrid_dashboards.labels import IDLE, cell_label
from leakgrid_workers.audit.metrics import FLAGS, METRICS
from leakgrid_workers.audit.verdicts import INCONCLUSIVE, LESS, MORE, SAME

_NO_CAUTION = ("no_fil", "fil_", "shadow_overlap", "group_norm", "dp_violated")
_MORE_REPEATS = "Raise `repeats` and run the spec again, which narrows the intervals and reuses what is trained."
_SAME_SOURCE = "Check that the training and test rows come from one source, by a random split, and run the spec again."
_BELOW_CHANCE = (
    "The leakage AUC is under 0.5 by more than its interval. That can be a leak too, since an attacker can swap the "
    "answers."
)
_NAMES_NOBODY = "No attack clearly names more of the training rows than guessing would."
_STRONGER = "Try stronger attacks before you trust a low number: set `audit.references` to 16, and no `audit.attacks`."
_RELEASE = (
    "Release weights only with noise, since without it nothing is promised. Choose the most noise whose cost you can "
    "bear, and draw it afresh with `leakgrid.fisher_information_loss(...).release()`."
)
_ONLY_UNBIASED = (
    "With noise, η limits how precisely an unbiased attacker can estimate a row's values, and limits no other attacker."
)
_AFTER_IRFIL = " After IRFIL, the true η can be well above the one shown."


def sweep_brief(
    ledger: Ledger,
    sweep: SweepRecord,
    cells: list[CellRecord],
    verdicts: pd.DataFrame,
    subgroups: pd.DataFrame,
    ranked: pd.DataFrame,
    release: dict[str, str],
) -> Brief:
    """`ranked` is the table of defences, and `release` has the findings on noise and IRFIL."""
    axes, distinct = list(cells[0].axes), _distinct(cells)
    finished = [cell for cell in distinct if cell.audit]
    rows = [row for row in map(_shown_row, finished) if "leakage_auc" in row]
    subject = (
        f"leakgrid trained {_models(cells)} in {_count(len(distinct), 'way')}, and attacked each to see what it gives "
        "away about its training rows."
    )
    cautions, steps = _cautions(distinct), []
    if len(finished) < len(distinct):
        steps.append("Run the spec again, which retries only the cells that failed or are missing.")
    if not rows:
        return Brief(subject, ["No cell has results yet."], steps, cautions)

    opening = openings.opening(ledger, finished, rows, axes, has_subgroup=not stand_out(subgroups).empty)
    worst, has_leak = opening.worst, opening.has_leak
    worst_off = worst_in_brief(subgroups) if len(stand_out(subgroups)) else defences.worst_case(ranked)
    answer = [opening.text, _compared(verdicts), worst_off or worst_in_brief(subgroups)]
    is_release = worst["fil_kind"] == "exact" and _has_setting(cells, "release.", "train.irfil", "audit.attribute")
    if choice := defences.in_brief(ranked):
        answer[1] = choice
        steps.append(defences.advice(ranked))
    elif is_release:
        answer = [release["noise"], release["irfil"] or release["bound"], release["deciles"] or answer[2]]
        steps.append(_RELEASE)
        cautions = [_ONLY_UNBIASED + _AFTER_IRFIL * bool(release["irfil"]), *cautions]
    elif cells[0].settings["data.kind"] == "gaussian":
        answer[2] = f"Against the theory: {residual_table(cells)[1]}" if "theory_loss_gap" in worst else ""
        steps.append("These rows are generated, so nobody is at risk. To study your own, start with `leakgrid init`.")
    else:
        steps.append(_next_step(opening, rows, axes, sweep.name))
    if (verdicts["verdict"] == INCONCLUSIVE).any():
        more = "raise `verdict.max_repeats`" if cells[0].looks else "set `repeats: auto`"
        steps.append(f"To settle what is inconclusive, {more} and run the spec again.")
    if untried_note(worst) and not is_release:
        steps.insert(0, _STRONGER)
    naming = _most_named(rows, worst, axes) if has_leak or opening.lead == openings.MAY_LEAK else _NAMES_NOBODY
    return Brief(subject, [*filter(None, answer)], steps, cautions, defences.broken_promises(ranked), has_leak, naming)


def _most_named(rows: list[Row], worst: Row, axes: list[str]) -> str:
    def rate(row: Row) -> float:
        return row.get("leakage_tpr_at_1pct", -1)

    most = max((row for row in rows if row is worst or not is_inflated(row)), key=rate)
    where = f", for {cell_label(most, axes)}" + ", which is the most of any cell" * (rate(most) == max(map(rate, rows)))
    return _naming(most, where if len(rows) > 1 else "")


def _next_step(opening: openings.Opening, rows: list[Row], axes: list[str], name: str) -> str:
    if opening.lead == AMISS:
        return _SAME_SOURCE
    if opening.lead == openings.MAY_LEAK:
        return _MORE_REPEATS
    return _hold(name, opening.worst) if opening.lead == openings.NO_LEAK else _if_leaking(rows, axes)


def _shown_row(cell: CellRecord) -> Row:
    return cell_row(cell) | dict.fromkeys(idle_settings().get(cell.axes["method"], set()) & cell.axes.keys(), IDLE)


def _distinct(cells: list[CellRecord]) -> list[CellRecord]:
    """A setting that only one method has gives the others the same cell again."""
    idle = idle_settings()
    by_axes = {
        repr([value for axis, value in cell.axes.items() if axis not in idle.get(cell.axes["method"], ())]): cell
        for cell in cells
    }
    return list(by_axes.values())


def _has_setting(cells: list[CellRecord], *prefixes: str) -> bool:
    return any(value and name.startswith(prefixes) for cell in cells for name, value in cell.settings.items())


def audit_brief(sweep: SweepRecord, cell: CellRecord, found: Summary) -> Brief:
    subject = (
        f"leakgrid attacked {sweep.spec['model']['description']}, to see what it gives away about its training rows."
    )
    if not cell.audit:
        return Brief(subject, found.cautions, ["Run the audit again. Any reference models that were trained are kept."])
    row = cell_row(cell)
    has_leak = leak_found(row) or not stand_out(found.subgroups).empty
    lead = ONLY_SOME if has_leak and not leak_found(row) else found.answer[0].partition(". ")[0]
    answer = [
        f"{lead}. Its leakage AUC is {ranged(row, 'leakage_auc', '.3f')}, {SCALE}. {by_person(row)}".strip(),
        _naming(row),
        worst_in_brief(found.subgroups),
    ]
    steps = [_hold(sweep.name, row)]
    if has_leak:
        steps.insert(
            0,
            "If being in the training data is itself sensitive, don't release this model or its exact scores. Train "
            "it with more regularisation, more rows or differential privacy, and audit it again.",
        )
    elif may_leak(row) and not is_below_chance(row):
        steps.insert(0, "Audit it again with more training and test rows, which narrows the interval.")
    if untried := untried_note(row, is_given=True):
        steps.insert(0, "Try stronger attacks before you trust a low number: pass `references=16` to `leakgrid.audit`.")
    return Brief(subject, [*filter(None, answer)], steps, [*found.cautions, *untried], has_leak=has_leak)


def search_brief(
    cells: list[CellRecord],
    search: Search,
    trials: pd.DataFrame,
    winner: CellRecord | None,
    subgroups: pd.DataFrame,
    name: str,
) -> Brief:
    """`winner` is the chosen cell on fresh repeats, once it has run as the sweep `name`."""
    floors = " and ".join(f"{METRICS[metric].label} of at least {floor:.0%}" for metric, floor in search.floors.items())
    subject = (
        f"leakgrid tried {_count(len(cells), 'way')} of training {_models(cells)}, looking for the one that leaks "
        f"least with a {floors}."
    )
    cautions = _cautions([winner] if winner else cells)
    if not any(cell.audit for cell in cells):
        step = "Mend any errors that results.csv lists, and search again."
        return Brief(subject, ["No way of training has finished, so nothing was measured."], [step], cautions)
    if not trials["chosen"].any():
        step = "Ask for less accuracy, widen the grid or raise `search.trials`, and search again."
        return Brief(subject, ["No way of training that was tried is accurate enough."], [step], cautions)
    best = trials.iloc[0].to_dict()
    label, count = cell_label(best, list(cells[0].axes)), int(trials["meets_floors"].sum())
    answer = [
        f"Of the {count:,} that seemed accurate enough, {label} leaked least."
        if count > 1
        else f"Only {label} seemed accurate enough."
    ]
    if not winner:
        answer.append(
            f"Its {METRICS[best['metric']].label} was {best['leakage']:.3f}, but the best of many is partly lucky."
        )
        return Brief(
            subject, answer, [f"Quote the sweep `{name}`, which measures it again once the search is over."], cautions
        )
    row = cell_row(winner)
    accuracies = " and its ".join(
        f"{METRICS[metric].label} is {ranged(row, metric, '.1%')}" for metric in search.floors
    )
    unproved = "It may leak, but there are too few repeats to be sure" if may_leak(row) else "No leak was shown"
    unproved = AMISS if is_below_chance(row) else unproved
    answer += [
        f"{'It leaks which rows it was trained on' if leak_found(row) else unproved}. Measured again on "
        f"{row['repeats']:,} fresh repeats, its leakage AUC is {ranged(row, 'leakage_auc', '.3f')}, {SCALE}. Its "
        f"{accuracies}. {by_person(row)}".strip(),
        worst_in_brief(subgroups),
    ]
    steps = [f"Quote these fresh numbers, and none from the figure. `leakgrid report {shlex.quote(name)}` has more."]
    if any(row[f"{metric}_low"] < floor for metric, floor in search.floors.items()):
        steps.insert(
            0,
            "The fresh repeats don't confirm that it is accurate enough. Raise `search.fresh_repeats`, or ask for "
            "more accuracy than you need.",
        )
    elif leak_found(row):
        remedy = "try a lower `train.dp_epsilon`" if "dp_epsilon" in row else "add `dp_sgd` to the methods"
        steps.insert(0, f"Train with these settings if this much leakage is acceptable. If not, {remedy}.")
    return Brief(
        subject,
        [*filter(None, answer)],
        [*[_STRONGER] * bool(untried_note(row)), *steps],
        cautions,
        has_leak=leak_found(row),
    )


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _models(cells: list[CellRecord]) -> str:
    def names(section: str, *keys: str) -> str:
        found = (
            next(cell.settings[name] for key in keys if (name := f"{section}.{key}") in cell.settings) for cell in cells
        )
        return " and ".join(list(dict.fromkeys(each.rpartition("/")[2] for each in found))[:3])

    return (
        f"{names('model', 'estimator', 'architecture', 'factory', 'fit', 'kind')} models on "
        f"{names('data', 'path', 'kind')}"
    )


def _compared(verdicts: pd.DataFrame) -> str:
    judged = as_shown(verdicts).dropna(subset=["verdict"])
    if judged.empty:
        return ""
    if len(judged[judged.columns[1 : list(judged.columns).index("metric")]].drop_duplicates()) == 1:
        return verdict_words.answer(judged)[0]
    words = {MORE: "more", LESS: "less", SAME: "about the same", INCONCLUSIVE: ""}
    counts = {verdict: int((judged["verdict"] == verdict).sum()) for verdict in words}
    clauses = [f"{words[each]} in {count:,}" for each, count in counts.items() if count and words[each]]
    baseline = " or ".join(judged["baseline"].unique()[:3]).replace("method = standard", "standard training")
    if not clauses:
        return f"All {len(judged):,} comparisons with {baseline} are inconclusive."
    open_ones = f" The other {counts[INCONCLUSIVE]:,} are inconclusive." if counts[INCONCLUSIVE] else ""
    text = (
        f"Of {len(judged):,} comparisons with {baseline}, leakage is "
        f"{' and '.join(filter(None, [', '.join(clauses[:-1]), clauses[-1]]))}.{open_ones}"
    ).replace("other 1 are", "other is")
    if doubts := [*filter(None, map(caveats, judged[judged["verdict"] != INCONCLUSIVE].to_dict("records")))]:
        reasons = ", ".join(dict.fromkeys(", ".join(doubts).split(", ")))
        text += f" Flags cast doubt on {len(doubts):,} of these verdicts ({reasons})."
    return text


def _naming(row: Row, where: str = "") -> str:
    if "leakage_tpr_at_1pct" not in row:
        return "There are too few unseen rows to say how many training rows an attacker could name with confidence."
    if row.get("leakage_tpr_at_1pct_high", 1) < 0.01:
        return "The attack's highest scores are shared by many unseen rows, so it singles out nobody."
    named = ranged(row, "leakage_tpr_at_1pct", ".1%")
    return (
        f"An attacker who wrongly accuses 1% of unseen rows names {named} of the training rows{where}. Guessing names "
        "1%."
    )


def _hold(name: str, row: Row) -> str:
    limits = " ".join(
        f"--max {each}={SUGGESTED_LIMIT}" for each in ("leakage_auc", "person_leakage_auc") if each in row
    )
    return (
        f"Choose a limit, such as {SUGGESTED_LIMIT}, and hold each new model to it: "
        f"`leakgrid check {shlex.quote(name)} {limits}`."
    )


def _if_leaking(rows: list[Row], axes: list[str]) -> str:
    sound = [row for row in rows if not {"collapsed", "underfitted"} & set(flags_of(row))]
    sound = [row for row in sound if not untried_note(row)] or sound
    remedy = (
        "If that is too much for your data, don't release: train on more rows, or compare defences such as `dp_sgd`."
    )
    if len(rows) == 1 or not sound:
        return remedy
    least = min(sound, key=leak_size)
    return (
        f"Among the models that learn their data, the least leakage is {least['leakage_auc']:.3f}, for "
        f"{cell_label(least, axes).replace('`', '')}. {remedy}"
    )


def _cautions(cells: list[CellRecord]) -> list[str]:
    rows = [cell_row(cell) for cell in cells if cell.audit]
    found = []
    if len(rows) < len(cells):
        found.append(
            f"{len(cells) - len(rows):,} of {len(cells):,} cells have failed or have not run yet, and are missing "
            "from the figures."
        )
    raised = Counter(FLAGS[flag] for row in rows for flag in flags_of(row) if not flag.startswith(_NO_CAUTION))
    raised.update(_BELOW_CHANCE for row in rows if is_below_chance(row))
    raised.update(text for row in rows for text in untried_note(row))
    for text, count in raised.items():
        is_of_all = len(cells) == 1 or (text == UNTRIED and count == len(rows))
        found.append(text if is_of_all else f"In {count:,} of {len(cells):,} cells: {text}")
    return found
