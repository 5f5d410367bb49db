"""Whether it leaks, how much, who is worst off and what is in doubt: the sentences that every reader shows."""

import pandas as pd

from leakgrid.findings.leak import CHANCE
from leakgrid.findings.values import Degree, Findings, Leak
from leakgrid.results.cells import Row, flags_of, is_below_chance, is_inflated, understating
from leakgrid_dashboards.labels import cell_label, ranged
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.flags import FLAGS, Effect, is_of_texts, with_effect
from leakgrid_workers.base.text import printable

HOW_SUBGROUPS_ARE_JUDGED = (
    "A subgroup's training rows are compared with its own unseen rows. “At least” is the least that its AUC can be, "
    "with 95% confidence for all the subgroups at once."
)
_SCALE = "where 0.5 is guessing and 1 is always right"
_LEADS = {
    Leak.UNMEASURED: "There is no measurement of leakage yet.",
    Leak.NOT_SHOWN: "No leak was shown, which doesn't prove that there is none.",
    Leak.UNTOLD: "This test can't tell whether there is a leak, since it understates leakage.",
    Leak.POSSIBLE: "{it} may leak, but there are too few {units} to be sure.",
    Leak.REVERSED: "The training rows can be told from the test rows, but by scoring lower, so something is amiss.",
    Leak.IN_CANARIES: "{it} leak{s} at least unusual rows, as planted ones show.",
    Leak.IN_TEXTS: "{it} give{s} away some of what {it_was} trained on, though no leak shows on average.",
    Leak.IN_A_SUBGROUP: "There is a leak in one subgroup of the rows, though not clearly on average.",
    Leak.SHOWN: "{it} leak{s} {how_far}which {rows} {it_was} trained on.",
}
_DEGREES = {Degree.SLIGHT: "a little about ", Degree.UNGRADED: "", Degree.SEVERE: "a lot about "}
_SUBJECTS = {
    "sweep": {"it": "These models", "s": "", "it_was": "they were", "units": "repeats"},
    "search": {"it": "The chosen model", "s": "s", "it_was": "it was", "units": "repeats"},
    "audit": {"it": "The model", "s": "s", "it_was": "it was", "units": "rows"},
}


def lead(found: Findings) -> str:
    if found.may_be_mimicked:
        return (
            f"The training and test {rows_of(found)} differ even without the model, so this can't tell how much "
            "the model leaks."
        )
    return _LEADS[found.leak].format(**_SUBJECTS[found.kind], rows=rows_of(found), how_far=_DEGREES[found.degree])


def rows_of(found: Findings) -> str:
    return "texts" if found.is_of_texts else "rows"


def _where(found: Findings, row: Row) -> str:
    return f", for {cell_label(row, found.axes)}" if len(found.judged) > 1 else ""


def _reads_low(row: Row) -> bool:
    return bool(with_effect(understating(row), Effect.UNDERSTATES, Effect.HIDES))


def how_much(found: Findings) -> str:
    if not (size := found.size):
        return ""
    worst, value = size.worst, ranged(size.worst, "leakage_auc", ".3f")
    if len(found.judged) == 1:
        again = f"Measured again on {worst['repeats']:,} fresh repeats by" if found.kind == "search" else "By"
        again = "Chiefly by" if found.is_of_texts else again
        parts = [f"{again} the {ATTACKS[worst['leakage_attack']].label} attack, the leakage AUC is {value}, {_SCALE}."]
    else:
        which = "leakage AUC furthest from guessing" if is_below_chance(worst) else "highest leakage AUC"
        parts = [
            f"The {'leakage AUC' if size.inflated else which} is {value}{_where(found, worst)}, on a scale {_SCALE}."
        ]
    cannot_tell = found.leak == Leak.UNTOLD or found.may_be_mimicked
    if _reads_low(worst) and not cannot_tell and round(worst["leakage_auc"], 3) < 1:
        parts.append("This test understates leakage, so the truth may be higher.")
    if found.kind != "audit" and worst.get("leakage_tpr_at_1pct_low", 0) > CHANCE["leakage_tpr_at_1pct"]:
        named = worst["leakage_tpr_at_1pct"]
        parts.append(f"There an attacker names {named:.0%} of the training rows, and wrongly accuses 1% of others.")
    if is_inflated(worst):
        parts.append(
            "So few rows are left as non-members that this is inflated. The loss attack isn't, and its AUC is "
            f"{worst['membership_auc']:.3f}."
        )
    if row := size.inflated:
        parts.append(
            f"It is {row['leakage_auc']:.3f} for {cell_label(row, found.axes)}, but too few non-members inflate that."
        )
    if "person_leakage_auc" in (row := size.by_person):
        value, where = ranged(row, "person_leakage_auc", ".3f"), "" if row is worst else _where(found, row)
        parts.append(f"With all of a person's rows to go on, the AUC is {value}{where}.")
    return " ".join(parts)


def naming(found: Findings) -> str:
    """Say how many training rows an attacker can name."""
    if not found.size or (found.leak <= Leak.UNTOLD and len(found.judged) > 1):  # the most of many would be luck
        return "No attack that was tried clearly names more of the training rows than guessing would."
    if "leakage_tpr_at_1pct" not in (row := found.size.most_named):
        return "There are too few unseen rows to say how many training rows an attacker could name with confidence."
    if row.get("leakage_tpr_at_1pct_high", 1) < CHANCE["leakage_tpr_at_1pct"]:
        if _reads_low(row):
            return "This test is too weak to say how many training rows an attacker could name."
        return "The attack's highest scores are shared by many unseen rows, so it singles out nobody."
    return (
        f"An attacker who wrongly accuses 1% of unseen {rows_of(found)} can name "
        f"{ranged(row, 'leakage_tpr_at_1pct', '.1%')} of the training {rows_of(found)}{_where(found, row)}. "
        f"That is about {row['leakage_tpr_at_1pct'] * row['n']:,.0f} of the {row['n']:,}, "
        f"where guessing would name {row['n'] / 100:,.0f}."
    ) + " A stronger test could name more." * _reads_low(row)


def by_column(found: Findings) -> list[str]:
    """Return a sentence for each column that the user asked about."""
    texts = []
    for each in found.contrasts:
        high, low = (f"{end.auc.mean:.3f} for {end.group}" for end in (each.highest, each.lowest))
        text = (
            f"the leakage AUC runs from {low} to {high}, but there is too little evidence to tell whether they differ"
        )
        if each.is_clear:
            text = f"leakage clearly differs: the AUC is {high}, against {low}"
        if each.highest is each.lowest:
            text = f"there is only one subgroup to report, and the leakage AUC is {high}"
        where = _where(found, found.size.worst) if found.size else ""
        texts.append(printable(f"By {each.highest.by}{where}, {text}."))
    return texts


def worst_off(found: Findings) -> str:
    if not (worst := found.worst_off):
        return ""
    subgroup, among = worst.subgroup, f"the {worst.among:,} subgroups looked at"
    if subgroup.auc.standard_error is None:
        return "There are too few rows or repeats to say who is worst off."
    if not worst.stands_out:
        names = " or ".join(worst.columns[:5])
        return printable(f"No {names} was shown to leak more than all the rows together, among {among}.")
    return printable(
        f"Worst off are the rows with {subgroup.by} = {subgroup.group}{_where(found, worst.cell)}. Their leakage AUC "
        f"is {ranged(subgroup.metrics, 'leakage_auc', '.3f')}, against {worst.cell['leakage_auc']:.3f} for all the "
        f"rows together, and they stand out among {among}."
    )


def quality(row: Row) -> str:
    """Say how well one model does, beside its references."""
    if pd.isna(row.get("train_loss")):
        return "The model's mean errors are left out, since one row could dominate them. The audit's results hold them."
    if "test_mse" in row:
        errors = f"{2 * row['train_loss']:.4g} on the training rows and {row['test_mse']:.4g} on the test rows"
        return f"The model's mean squared error is {errors}."
    if is_of_texts(row):
        losses = f"{row['train_loss']:.4g} on the training texts and {row['test_loss']:.4g} on the test texts"
        return f"The model's mean loss for a token is {losses}."
    if "train_accuracy" not in row:
        losses = f"{row['train_loss']:.4g} on the training rows and {row['test_loss']:.4g} on the test rows"
        return f"The model's mean loss is {losses}."
    train, test = row["train_accuracy"], row["test_accuracy"]
    text = f"The model is right on {train:.1%} of the training rows and {test:.1%} of the test rows."
    if pd.isna(theirs := row.get("reference_train_accuracy")):
        return text
    return f"{text} For its references, that is {theirs:.1%} and {row['reference_test_accuracy']:.1%}."


def alarms(found: Findings) -> list[str]:
    texts = []
    for row in found.broken:
        text = " ".join(FLAGS[flag].text for flag in with_effect(flags_of(row), Effect.VOIDS_PROMISE))
        if "dp_epsilon" in row and "epsilon_lower_bound" in row:
            text += (
                f" {cell_label(row, found.axes)} promises DP ε = {row['dp_epsilon']:.3g}, and its true DP ε is at "
                f"least {row['epsilon_lower_bound']:.3g}."
            )
        texts.append(printable(text))
    return list(dict.fromkeys(texts))


def cautions(found: Findings) -> list[str]:
    total, texts = len(found.judged), []
    for doubt in found.doubts:
        if FLAGS[doubt.flag].effect not in (Effect.VOIDS_PROMISE, Effect.ABOUT_FIL, Effect.INFORMS):
            share = f"In {doubt.cells:,} of {total:,} cells: " if doubt.cells < total else ""
            texts.append(f"{share}{FLAGS[doubt.flag].text} {doubt.particulars}".strip())
    return texts
