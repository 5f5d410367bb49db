"""The audit of one model that already exists. Every member and every non-member is scored, however many each are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from leakgrid_workers.audit.attacks import ATTACKS, Evidence, by_reputation, exposure_attack
from leakgrid_workers.audit.cell import Audit, Details
from leakgrid_workers.audit.intervals import Estimate, share_interval
from leakgrid_workers.audit.measures import auc, rank_correlation, roc_curve, roc_points
from leakgrid_workers.audit.metrics import LEAKAGE_KINDS, SURE_AT, UNDERFITTED_BELOW
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing, by_person
from leakgrid_workers.audit.subgroups import Row, subgroup_row, with_ends
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.data.subgroups import BY_LABEL, Subgroups
from leakgrid_workers.signals import Signals, whose

LOSS = "malt_median"
_MOST_STAND_INS = 8
_OVERRULED_FROM = 4
"""Standard errors by which another attack must beat the chosen one. Chance alone all but never gets there."""
_LEAST_SHIFT = 0.01
_LEAST_GAP, _LEAST_ERROR_GAP = 0.02, 0.1
"""Between the model and its references: in accuracy, and as a share of its error on the test rows."""


def attacks_for(classes: int, references: int) -> tuple[str, ...]:
    """With two classes, modified entropy ranks rows as the loss does."""
    with_references = ("mast", "lira", "lira_offline", "rmia") if references else ()
    return LOSS, *(["modified_entropy"] if classes > 2 else []), *with_references


def audit_one_model(
    model: Signals, references: Arrays, attacks: Sequence[str], classes: Sequence[str], by: dict[str, Subgroups]
) -> Audit:
    """`references` has their signals and `trained_on`, each indexed [reference, example id]."""
    n = model.members["loss"].shape[1]
    rows = {
        name: np.hstack([model.members[name], model.others[name]]) for name in model.others if name in model.members
    }
    rows["member"] = np.arange(rows["loss"].shape[1])[None] < n
    flat = {name: values[0] for name, values in rows.items()}
    known = {name: values[None, :, flat["example_id"]] for name, values in references.items()}
    evidence = Evidence(rows, model.members["loss"].mean(axis=1), model, known, range(len(classes)))
    sides = Sides(flat["member"], flat.get("person"))

    published = {name: (ATTACKS[name].untied or ATTACKS[name].score)(evidence)[0] for name in attacks}
    best = {name: ATTACKS[name].best_score(evidence)[0] for name in by_reputation(attacks)}
    are_copies = evidence.has_copied_references()[0]
    has_references = bool(references) and not are_copies
    chosen = _choose_on_references(evidence, list(best)) if has_references else dict.fromkeys(LEAKAGE_KINDS, LOSS)
    metrics, is_unlike = _of_predictions(flat, sides), False
    if has_references:
        compared, is_unlike = _against_references(flat, {name: values[0] for name, values in known.items()}, sides)
        metrics |= compared
    # What did best on unlike references says little of this model, and must not hide what the loss alone shows.
    if is_unlike and auc(best[LOSS][:n], best[LOSS][n:]) > auc(best[chosen["auc"]][:n], best[chosen["auc"]][n:]):
        chosen = dict.fromkeys(LEAKAGE_KINDS, LOSS)
    for name, scores in published.items():
        metrics |= _measured(f"mia_{name}_", scores, sides)
    used = {kind: _unless_overruled(chosen[kind], best, sides) for kind in chosen}
    for name in set(used.values()):
        found = _measured("leakage_", best[name], sides)
        metrics |= {key: value for key, value in found.items() if used[_kind_of(key)] == name}
    for end in ("", "_low", "_high"):
        metrics |= {
            f"membership_{kind}{end}": metrics[key]
            for kind in ("auc", "accuracy")
            if (key := f"mia_{LOSS}_{kind}{end}") in metrics
        }
    if sides.people is not None:
        metrics |= _by_person(chosen["auc"], best, sides)

    exposure = published[exposure_attack(attacks)]
    if "fil" in model.members:
        eta = model.members["fil"][0]
        metrics |= {
            "fil_mean": eta.mean(),
            "fil_max": eta.max(),
            "fil_attack_correlation": float(rank_correlation(eta, exposure[:n])),
        }
    raised = {
        "collapsed": model.models["collapsed_share"][0] > 0,
        "underfitted": metrics.get("train_accuracy", 1) < UNDERFITTED_BELOW,
        "members_score_lower": _is_surely_apart(flat["margin"], sides) and metrics["membership_auc"] < 0.5,
        "copied_references": are_copies,
    }
    if has_references:
        unseen = known["margin"][0].mean(axis=0, where=~known["trained_on"][0])
        raised |= {"references_unlike": is_unlike, "test_rows_differ": _is_surely_apart(unseen, sides)}

    splits = {name: (each.names, each.codes[flat["example_id"]]) for name, each in by.items()}
    splits = ({BY_LABEL: (list(classes), flat["label"])} if classes else {}) | splits
    subgroups = [row for name, split in splits.items() for row in _subgroups(name, *split, used["auc"], best, sides)]
    return Audit(
        {name: float(value) for name, value in metrics.items() if np.isfinite(value)},
        [flag for flag in raised if raised[flag]],
        _details(published, n, can_rank=not are_copies),
        [],
        {f"leakage_{kind}": name for kind, name in used.items() if f"leakage_{kind}" in metrics},
        subgroups,
    )


def _kind_of(column: str) -> str:
    return column.removeprefix("leakage_").removesuffix("_low").removesuffix("_high")


def _measured(prefix: str, scores: Array, sides: Sides) -> dict[str, float]:
    """Return an attack's AUC, and the rates that there are enough non-members for."""
    standing = Standing.of(scores, sides.member)
    found, trials = sides.auc(standing)
    return with_ends(f"{prefix}auc", found.mean, share_interval(found, trials)) | _rates(prefix, standing, sides)


def _rates(prefix: str, standing: Standing, sides: Sides) -> dict[str, float]:
    columns: dict[str, float] = {}
    for kind, one_in in LEAKAGE_KINDS.items():
        if kind != "auc" and (~sides.member).sum() >= one_in:
            columns |= with_ends(prefix + kind, *sides.rate(standing, one_in))
    return columns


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
    else:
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


def _choose_on_references(evidence: Evidence, attacks: list[str]) -> dict[str, str]:
    """For each kind of metric, find the attack that does best against references that stand in for the model."""
    attacks = [name for name in attacks if ATTACKS[name].needs in evidence.references]
    strength = {kind: np.zeros(len(attacks)) for kind in LEAKAGE_KINDS}
    for index in range(min(evidence.reference_count, _MOST_STAND_INS)):
        stand_in = _stand_in(evidence, index)
        member = stand_in.rows["member"][0]
        for position, name in enumerate(attacks):
            standing = Standing.of(ATTACKS[name].best_score(stand_in)[0], member)
            for kind, one_in in LEAKAGE_KINDS.items():
                hits = standing.wins / standing.rivals if kind == "auc" else standing.is_caught(one_in)
                strength[kind][position] += hits[member].mean()
    # Rates often tie, and the AUC then decides.
    return {kind: attacks[(values + 1e-9 * strength["auc"]).argmax()] for kind, values in strength.items()}


def _stand_in(evidence: Evidence, index: int) -> Evidence:
    """Put a reference in the model's place.

    Each row also loses a reference of the other side. Otherwise the counts that are left would give its side away.
    """
    trained_on = evidence.references["trained_on"][0]
    kept = np.ones(trained_on.shape, dtype=bool)
    kept[index] = kept[(trained_on != trained_on[index]).argmax(axis=0), np.arange(kept.shape[1])] = False
    rest = {
        name: values[0].T[kept.T].reshape(-1, len(kept) - 2).T[None] for name, values in evidence.references.items()
    }
    rows = {name: values[:, index] for name, values in evidence.references.items()}
    return replace(evidence, rows=rows | {"member": rows["trained_on"]}, references=rest)


def _unless_overruled(chosen: str, scores: Arrays, sides: Sides) -> str:
    """Return the chosen attack, unless another is plainly stronger, as it can be if the references are poor."""
    if len(scores) == 1:
        return chosen
    found = {name: sides.auc(Standing.of(values, sides.member)) for name, values in scores.items()}
    strongest = max(found, key=lambda name: found[name][0].mean)
    # The error of guessing, since a few rows can show none.
    error = np.hypot(*(0.5 / np.sqrt(found[name][1]) for name in (chosen, strongest)))
    return strongest if found[strongest][0].mean - found[chosen][0].mean > _OVERRULED_FROM * error else chosen


def _by_person(chosen: str, scores: Arrays, sides: Sides) -> dict[str, float]:
    """A person's score is the mean of their rows'. One on both sides is judged by their training rows alone."""
    assert sides.people is not None
    kept = sides.member | ~np.isin(sides.people, sides.people[sides.member])
    if sides.member[kept].all():
        return {}
    found = {name: by_person(sides.people[kept], values[kept]) for name, values in scores.items()}
    people, means = Sides(sides.member[kept][found[chosen][0]]), {name: each[1] for name, each in found.items()}
    return _measured("person_leakage_", means[_unless_overruled(chosen, means, people)], people)


def _subgroups(by: str, names: list[str], codes: Array, chosen: str, scores: Arrays, sides: Sides) -> list[Row]:
    order, rows = np.argsort(codes, kind="stable"), []
    for name, own in zip(names, np.split(order, np.bincount(codes, minlength=len(names)).cumsum()[:-1]), strict=True):
        if 0 < sides.member[own].sum() < len(own):
            within, theirs = sides.of_rows(own), {attack: values[own] for attack, values in scores.items()}
            standing = Standing.of(theirs[attack := _unless_overruled(chosen, theirs, within)], within.member)
            row = subgroup_row(by, name, float(within.member.sum()), attack, *within.auc(standing))
            rows.append(row | _rates("leakage_", standing, within))
    return rows


def _is_surely_apart(scores: Array, sides: Sides) -> bool:
    found, trials = sides.auc(Standing.of(scores, sides.member))
    low, high = share_interval(found, trials, SURE_AT) or (0, 1)
    return not low <= 0.5 <= high and abs(found.mean - 0.5) > _LEAST_SHIFT


def _against_references(rows: Arrays, references: Arrays, sides: Sides) -> tuple[dict[str, float], bool]:
    """Return the references' own figures, and whether the model's are too far from them."""
    trained_on, columns, gaps = references["trained_on"], {}, []
    has_classes = "correct" in rows
    own, theirs = (each["correct"] if has_classes else -each["margin"] for each in (rows, references))
    least = _LEAST_GAP if has_classes else _LEAST_ERROR_GAP * own[~sides.member].mean()
    for name, side, of_references in (("train", sides.member, trained_on), ("test", ~sides.member, ~trained_on)):
        each = theirs.mean(axis=1, where=of_references, dtype=np.float64)
        columns[f"reference_{name}_{'accuracy' if has_classes else 'error'}"] = float(each.mean())
        gaps.append(_is_far(sides.sum_of_means(own, side), each, least))
    # Equal accuracies can hide that one side memorises and the other doesn't.
    each = np.array(
        [auc(margin[side], margin[~side]) for margin, side in zip(references["margin"], trained_on, strict=True)]
    )
    gaps.append(_is_far(sides.auc(Standing.of(rows["margin"], sides.member))[0], each, _LEAST_GAP))
    return columns | {"reference_membership_auc": float(each.mean())}, any(gaps)


def _is_far(own: Estimate, theirs: Array, least: float) -> bool:
    return abs(own.mean - theirs.mean()) > max(least, 3 * np.hypot(own.standard_error or np.inf, theirs.std(ddof=1)))


def _details(scores: Arrays, n: int, can_rank: bool) -> Details:
    others = len(scores[LOSS]) - n
    allowed = roc_points(others)
    curves = {name: roc_curve(values[None, :n], values[None, n:], allowed) for name, values in scores.items()}
    stored = {name: values[None] for name, values in scores.items()}
    if not can_rank:
        stored["exposure"] = np.full((1, n + others), -np.inf)
    return Details({}, stored, {"fpr": allowed / others, **curves})
