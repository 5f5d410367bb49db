"""A sweep of noise, IRFIL or attribute inference, in words."""

import pandas as pd

from leakgrid.findings.remedies import WHITE_BOX, Release
from leakgrid.results.cells import Row, has_effect
from leakgrid.words.defences import in_own_units
from leakgrid_dashboards.labels import ranged, setting_label
from leakgrid_workers.audit.flags import Effect

CAUTION = "With noise, η limits how precisely an unbiased attacker can estimate a row's values. It limits no other."
_BLACK_BOX = "attribute_black_box_accuracy"


def _at(release: Release, text: str) -> str:
    return f"At {', '.join(setting_label(release.where, list(release.where)))}: {text}" if release.where else text


def _quality(before: Row, after: Row) -> str:
    has_classes = bool(pd.notna(before["test_accuracy"]))
    metric, title, form = ("test_accuracy", "accuracy", ".1%") if has_classes else ("test_mse", "MSE", ".3g")
    old, new = format(before[metric], form), format(after[metric], form)
    return f"test {title} stays at {old}" if old == new else f"test {title} goes from {old} to {new}"


def _amount(row: Row) -> str:
    return "no noise" if pd.isna(row["noise_std"]) else f"noise σ = {row['noise_std']:.3g}"


def noise(release: Release) -> str:
    """Compare the least noise with the most that is nearly free, and with the most of all."""
    base, chosen = release.least_noise, release.most_free_noise
    metric = (WHITE_BOX, ".1%") if WHITE_BOX in base else ("leakage_auc", ".3f")
    text = f"With {_amount(base)} on the weights, the leakage AUC is {ranged(base, *metric)}, where 0.5 is guessing."
    if WHITE_BOX in base:
        text = (
            f"With {_amount(base)} on the weights, an attacker who has them and all the other training data recovers "
            f"the hidden {release.attribute} of {ranged(base, *metric)} of the rows, where guessing gets "
            f"{base['attribute_baseline_accuracy']:.0%}."
        )
    if chosen is not base:
        text += f" With {_amount(chosen)} it is {ranged(chosen, *metric)}, and {_quality(base, chosen)}."
    if (most := release.most_noise) is not chosen:
        text += f" With {_amount(most)} it is {most[metric[0]]:{metric[1]}}, and {_quality(base, most)}."
    if chosen.get(f"{_BLACK_BOX}_low", 0) > chosen.get("attribute_baseline_accuracy", 1):
        text += (
            f" With {_amount(chosen)}, predictions alone give {chosen[_BLACK_BOX]:.0%}, by a guess that works on "
            "strangers too."
        )
    return _at(release, text)


def bound(release: Release) -> str:
    row = release.most_free_noise
    if row["fil_kind"] != "exact" or pd.isna(row["noise_std"]) or not row["fil_max"] > 0:
        return ""
    if has_effect(row, Effect.UNDERSTATES_FIL):
        return ""
    own = ""
    if pd.notna(row.get("mse_bound_min")):
        own = f" Nor can they rebuild a whole row with {in_own_units(row['mse_bound_min'], release.has_pixels)}."
    return _at(
        release,
        f"With {_amount(row)} a model's largest η is {row['fil_max']:.3g}, on average over the repeats. From one "
        "release of a model with that η, an unbiased attacker's estimate of any value of any row has a standard error "
        f"of at least {1 / row['fil_max']:.2g}, in the units that the model sees.{own}",
    )


def irfil(release: Release) -> str:
    if not release.irfil:
        return ""
    (first, last), cost = release.irfil, f", and {_quality(*release.irfil_cost)}" if release.irfil_cost else ""
    of_what, by_paper = f"its {release.evened}" if release.evened else "the whole row", last["max"] / first["max"]
    subject = "IRFIL, which makes the leakiest rows count for less in training,"
    leakage = f"the worst-off row's leakage (the η of {of_what})"
    formula = "its authors' formula, which ignores what the weighting itself leaks"
    if pd.isna(release.true_eta):
        text = f"{subject} takes {leakage} to {by_paper:.0%} of what it was{cost}."
        return _at(release, f"{text} That is by {formula}, so it is no bound, and the true η is not known.")
    truly = release.true_eta / first["max"]
    gain = "gains nothing here" if truly >= 1 else f"gives the same bound with {truly:.0%} of the noise"
    text = f"{subject} {gain}. It takes {leakage} to {truly:.0%} of what it was{cost}."
    return _at(release, text + f" That would read {by_paper:.0%} by {formula}." * bool(truly > 1.05 * by_paper))


def deciles(release: Release) -> str:
    if WHITE_BOX not in release.least_noise:
        return ""
    if not release.deciles:
        return ""
    row = release.deciles[0]
    axes = [axis for axis in row if axis.startswith("release.") or axis == "train.irfil"]
    where = f"at {', '.join(setting_label(row, axes))}, " if axes else ""
    figures = (
        f"{where}their {release.attribute} is recovered {row[WHITE_BOX]:.0%} of the time, against "
        f"{row[f'{WHITE_BOX} 1']:.0%} for the lowest tenth."
    )
    if not row["is_apart"]:
        lead = "There are too few repeats to tell whether the tenth of the rows with the highest η are worse off"
        return _at(release, f"{lead}. Where the gap is widest, {figures}")
    return _at(
        release, f"Worst off are the tenth of the rows with the highest η: {figures}{_after_irfil(release, axes)}"
    )


def _after_irfil(release: Release, axes: list[str]) -> str:
    """Say what IRFIL does for the worst-off tenth, at the same noise."""
    before, noise = release.deciles[0], [axis for axis in axes if axis != "train.irfil"]
    alike = [row for row in release.deciles if setting_label(row, noise) == setting_label(before, noise)]
    if (after := max(alike, key=lambda row: row.get("train.irfil", 0))) is before:
        return ""
    return f" After IRFIL, that tenth's is recovered {ranged(after, WHITE_BOX, '.0%')} of the time."
