"""The audit of one model that already exists. Its members and its non-members need not be as many."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from leakgrid_workers.audit.attacks import ATTACKS, LOSS, MOST_STAND_INS, by_reputation, exposure_attack
from leakgrid_workers.audit.choice import choose_on_other_people, choose_on_stand_ins, unless_overruled
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.flags import Measured
from leakgrid_workers.audit.intervals import LEVEL, SURE_AT, Estimate, share_interval
from leakgrid_workers.audit.measures import auc, rank_correlation
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS
from leakgrid_workers.audit.over_rows import Sides, with_ends
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.audit.result import Audit, Details, roc_curves
from leakgrid_workers.audit.scale import on_references_scale
from leakgrid_workers.audit.subgroups import OverRows
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.signals import Signals, whose

_STAND_INS_FROM = 6
"""With fewer references, a stand-in has too few left to tell attacks apart, and one that needs a pair is used."""
_LEAST_SHIFT = 0.01
_LEAST_GAP, _LEAST_ERROR_GAP = 0.02, 0.1
"""Between the model and its references: in accuracy, and as a share of its error on the test rows."""
_LEAST_SURER = 0.25
"""The same for the size of their log-odds, as a share. A smaller gap costs the attacks under about 0.02 of AUC."""


def fewest_a_side(references: int) -> int:
    """Return how many references must have a row, and how many lack it, for it to be attacked."""
    return min(references // 2, 2)


def can_be_attacked(trained_on: Array) -> Array:
    """`trained_on` is indexed [reference, example]."""
    return np.minimum(trained_on.sum(axis=0), (~trained_on).sum(axis=0)) >= fewest_a_side(len(trained_on))


def audit_one_model(
    model: Signals, references: Arrays, attacks: Sequence[str], classes: Sequence[str], by: dict[str, Subgroups]
) -> Audit:
    """`references` has their signals and `trained_on`, each indexed [reference, example id]."""
    whole, n = Evidence.of_one_model(model, references, range(len(classes))), model.members["loss"].shape[1]
    rows, known = whole.rows, whole.references
    flat = {name: values[0] for name, values in rows.items()}
    everyone = Sides(flat["member"], flat.get("person"))
    # The attacks that use references, and the choice among all attacks, have only the rows that references allow.
    audited = can_be_attacked(known["trained_on"][0]) if references else np.ones(len(flat["loss"]), dtype=bool)
    evidence, sides = (whole, everyone) if audited.all() else (whole.of_rows(audited), everyone.of_rows(audited))
    rescaled = _rescaled(evidence, attacks, sides)

    metrics, stored = _of_predictions(flat, everyone), {}
    for name in attacks:
        attack, stored[name] = ATTACKS[name], np.full(rows["loss"].shape, np.nan)
        chosen_rows, its_evidence, its_sides = (
            (audited, rescaled, sides) if attack.references else (..., whole, everyone)
        )
        stored[name][0, chosen_rows] = scores = (attack.untied or attack.score)(its_evidence)[0]
        metrics |= its_sides.metrics(f"mia_{name}_", Standing.of(scores, its_sides.member))
    for kind in ("auc", "accuracy"):
        metrics |= _renamed(metrics, f"mia_{LOSS}_{kind}", f"membership_{kind}")

    best = {
        name: ATTACKS[name].best_score(rescaled if ATTACKS[name].references else evidence)[0]
        for name in by_reputation(attacks)
    }
    noticed = {"members_score_lower": metrics["membership_auc"] < 0.5 and _is_surely_apart(flat["margin"], everyone)}
    are_copies, chosen = evidence.has_copied_references()[0], dict.fromkeys(LEAKAGE_KINDS, LOSS)
    if references and not are_copies:
        compared, is_unlike = _against_references(flat, {name: values[0] for name, values in known.items()}, everyone)
        unseen = evidence.references["margin"][0].mean(axis=0, where=~evidence.references["trained_on"][0])
        metrics |= compared
        noticed |= {"references_unlike": is_unlike, "test_rows_differ": _is_surely_apart(unseen, sides)}
        chosen = _choose(evidence, best, sides, is_unlike)
    faced, used = dict.fromkeys(LEAKAGE_KINDS, best), {}
    if "regurgitated" in flat:  # a language model, which has no stand-ins
        metrics |= _of_texts(flat, model.models, everyone)
        # A few rows that fell to a weak attack by luck would set the threshold of a rate.
        strong = {name: scores for name, scores in best.items() if ATTACKS[name].is_strong} or best
        for kind in LEAKAGE_KINDS:
            chosen[kind], scores = choose_on_other_people(strong, sides, kind)
            faced[kind] = best | {chosen[kind]: scores}
    for kind, options in faced.items():
        used[metric := f"leakage_{kind}"] = name = unless_overruled(chosen[kind], options, sides, kind)
        metrics |= _renamed(sides.metrics("leakage_", Standing.of(options[name], sides.member)), metric, metric)
    if "fil" in model.members:
        eta, exposure = model.members["fil"][0], stored[exposure_attack(attacks)][0, :n]
        metrics |= {"fil_mean": eta.mean(), "fil_max": eta.max()}
        metrics["fil_attack_correlation"] = float(rank_correlation(eta[audited[:n]], exposure[audited[:n]]))

    roc = roc_curves(
        {name: (each[:, audited & flat["member"]], each[:, audited & ~flat["member"]]) for name, each in stored.items()}
    )
    stored |= {"exposure": rows["exposure"]} if "exposure" in rows else {}
    details = Details({}, stored | ({"exposure": np.full(rows["loss"].shape, -np.inf)} if are_copies else {}), roc)
    cell = Measured(model, evidence, {name: float(value) for name, value in metrics.items() if np.isfinite(value)})
    used = {metric: name for metric, name in used.items() if metric in metrics}
    return Audit.of(cell, noticed, details, used, OverRows(faced["auc"], sides, chosen["auc"]), classes, by)


def _renamed(metrics: dict[str, float], old: str, new: str) -> dict[str, float]:
    return {new + end: metrics[old + end] for end in ("", "_low", "_high") if old + end in metrics}


def _rescaled(evidence: Evidence, attacks: Sequence[str], sides: Sides) -> Evidence:
    """Return what the references are compared with: the outputs on their scale, unless that surely shows less."""
    if (moved := on_references_scale(evidence)) is evidence:
        return evidence
    attack, both = ATTACKS[_with_fewest_references(by_reputation(attacks))], {"moved": moved, "own": evidence}
    return both[unless_overruled("moved", {name: attack.best_score(each)[0] for name, each in both.items()}, sides)]


def _with_fewest_references(attacks: list[str]) -> str:
    return next(name for name in attacks if ATTACKS[name].references <= 2)


def _choose(evidence: Evidence, scores: Arrays, sides: Sides, is_unlike: bool) -> dict[str, str]:
    """Choose an attack for each kind of metric. `scores` has the model's own, in the order of their reputation."""
    options = [name for name in scores if ATTACKS[name].needs in evidence.references]
    if evidence.reference_count < _STAND_INS_FROM:
        chosen = dict.fromkeys(LEAKAGE_KINDS, _with_fewest_references(options))
    else:
        places = choose_on_stand_ins(_stand_ins(evidence, options), list(LEAKAGE_KINDS))
        chosen = {kind: options[place] for kind, (place,) in places.items()}
    by_loss, by_chosen = (auc(*(scores[name][side] for side in sides.both)) for name in (LOSS, chosen["auc"]))
    # What did best on unlike references says little of this model, and must not hide what the loss alone shows.
    return dict.fromkeys(LEAKAGE_KINDS, LOSS) if is_unlike and by_loss > by_chosen else chosen


def _stand_ins(evidence: Evidence, attacks: list[str]) -> Iterator[tuple[Array, Array]]:
    """Yield them one at a time, since they may differ in how many rows they trained on."""
    for stand_in in map(evidence.of_reference, range(min(evidence.reference_count, MOST_STAND_INS))):
        yield np.stack([ATTACKS[name].best_score(stand_in) for name in attacks])[:, None], stand_in.rows["member"][None]


def _of_predictions(rows: Arrays, sides: Sides) -> dict[str, float]:
    def mean(name: str, values: Array, *chosen: Array) -> dict[str, float]:
        found = sides.sum_of_means(values, *chosen)
        interval = found.interval()
        return with_ends(
            name, found.mean, interval and (interval[0] if name == "loss_gap" else max(interval[0], 0), interval[1])
        )

    (member, other), loss = sides.both, rows["loss"]
    columns = (
        {"audited_per_side": float(other.sum())} | mean("train_loss", loss, member) | mean("test_loss", loss, other)
    )
    columns |= mean("loss_gap", np.where(member, -loss, loss), member, other)
    if "correct" in rows:
        for name, side in (("train_accuracy", member), ("test_accuracy", other)):
            columns |= with_ends(name, *sides.share(rows["correct"], side))
    elif "residual" in rows:
        columns |= mean("test_mse", rows["residual"] ** 2, other)
    # There is no shadow model, so each half of the people is judged by the median threshold of the other half.
    # People are numbered afresh, so that it doesn't matter how the two sides were interleaved in a file.
    people, distinct = pd.factorize(whose(rows))
    half = np.random.default_rng(0).integers(2, size=len(distinct))[people]
    groups = [[loss[side & (half != own)] for side in sides.both] for own in (0, 1)]
    if all(len(each) for pair in groups for each in pair):
        thresholds = np.array([(np.median(members) + np.median(others)) / 2 for members, others in groups])
        is_right = (loss <= thresholds[half]) == member
        found = sides.sum_of_means(is_right / 2, member, other)
        columns |= with_ends(
            f"mia_{LOSS}_accuracy", found.mean, share_interval(found, 2 * min(member.sum(), other.sum()))
        )
    return columns


def _of_texts(rows: Arrays, of_the_model: Arrays, sides: Sides) -> dict[str, float]:
    columns = {name: values[0] for name, values in of_the_model.items() if name.startswith("secret_")}
    is_regurgitated = rows["regurgitated"]
    for name, side in zip(("train", "test"), sides.both, strict=True):
        columns |= with_ends(f"regurgitation_{name}", *sides.share(is_regurgitated, side))
        columns[f"texts_by_heart_{name}"] = rows["by_heart"][side].sum()
    gap = columns["regurgitation_train"] - columns["regurgitation_test"]
    return columns | with_ends("regurgitation_gap", gap, sides.gap(is_regurgitated, LEVEL))


def _is_surely_apart(scores: Array, sides: Sides) -> bool:
    found, trials = sides.auc(Standing.of(scores, sides.member))
    low, high = share_interval(found, trials, SURE_AT) or (0, 1)
    return not low <= 0.5 <= high and abs(found.mean - 0.5) > _LEAST_SHIFT


def _against_references(rows: Arrays, references: Arrays, sides: Sides) -> tuple[dict[str, float], bool]:
    """Return the references' own figures, and whether the model's are too far from them."""
    trained_on, columns, gaps = references["trained_on"], {}, []
    has_classes = "correct" in rows
    own, theirs = (each["correct"] if has_classes else _error(each) for each in (rows, references))
    # No reference trains on a test row with a wild label, whose error would hide every gap.
    kept = sides.member | trained_on.any(axis=0) | has_classes
    least = _LEAST_GAP if has_classes else _LEAST_ERROR_GAP * np.abs(own[kept & ~sides.member]).mean()
    for name, side, of_references in (("train", sides.member, trained_on), ("test", ~sides.member, ~trained_on)):
        each = theirs.mean(axis=1, where=of_references, dtype=np.float64)
        columns[f"reference_{name}_{'accuracy' if has_classes else 'error'}"] = float(each.mean())
        each = theirs.mean(axis=1, where=of_references & kept, dtype=np.float64)
        gaps.append(_is_far(sides.sum_of_means(own, side & kept), each, least, has_classes / (side & kept).sum()))
    # Equal accuracies can hide that one side memorises and the other doesn't.
    each = np.array(
        [auc(margin[side], margin[~side]) for margin, side in zip(references["margin"], trained_on, strict=True)]
    )
    gaps.append(
        _is_far(sides.auc(Standing.of(rows["margin"], sides.member))[0], each, _LEAST_GAP, 1 / sides.member.sum())
    )
    if has_classes:  # a temperature, as from calibration, changes none of those
        sureness = sides.sum_of_means(np.abs(rows["margin"]), np.ones_like(sides.member))
        others = np.abs(references["margin"]).mean(axis=1)
        gaps.append(_is_far(sureness, others, _LEAST_SURER * min(sureness.mean, others.mean()), 0))
    return columns | {"reference_membership_auc": float(each.mean())}, any(gaps)


def _error(rows: Arrays) -> Array:
    return np.abs(rows["residual"]) if "residual" in rows else rows["loss"]


def _is_far(own: Estimate, theirs: Array, least: float, of_one_row: float) -> bool:
    """Rows that all agree show no error, so a share gets that of one row."""
    error = np.inf if own.standard_error is None else own.standard_error or of_one_row
    return abs(own.mean - theirs.mean()) > max(least, 3 * np.hypot(error, theirs.std(ddof=1)))
