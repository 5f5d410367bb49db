"""One value per repeat for each metric, and the errors that all repeats share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgrid_workers.arrays import Arrays
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.roc import auc, tpr_at
from leakgrid_workers.signals import Signals

LOW_RATES = {"1pct": 100, "0p1pct": 1000}
_RESAMPLES = 200
_SHADOW_GROUPS = 10


@dataclass(frozen=True)
class Attacked:
    """Per-example signals with each attack's `score_<name>` and `guess_<name>` added."""

    members: Arrays
    audited: Arrays
    """As many members as there are non-members. Rows are in random order, so the first will do."""
    others: Arrays


def run_attacks(targets: Signals, shadows: Signals, attacks: Sequence[str]) -> Attacked:
    count = targets.others["loss"].shape[1]
    audited, others = (
        {name: values[:, :count] for name, values in targets.members.items()},
        dict(targets.others),
    )
    for side in (audited, others):
        for name in attacks:
            side[f"score_{name}"] = ATTACKS[name].score(side)
            side[f"guess_{name}"] = ATTACKS[name].guess(side, shadows)
    return Attacked(targets.members, audited, others)


def measure(rows: Attacked, attacks: Sequence[str], rates: dict[str, int]) -> Arrays:
    members, audited, others = rows.members, rows.audited, rows.others
    train_loss, test_loss = members["loss"].mean(axis=1), others["loss"].mean(axis=1)
    values = {
        "train_loss": train_loss,
        "test_loss": test_loss,
        "loss_gap": test_loss - train_loss,
        "train_accuracy": members["correct"].mean(axis=1, dtype=np.float64),
        "test_accuracy": others["correct"].mean(axis=1, dtype=np.float64),
        "robust_accuracy": others["robust_correct"].mean(axis=1, dtype=np.float64),
        "membership_auc": auc(audited["margin"], others["margin"]),
    }
    if "fil" in members:
        values |= {"fil_mean": members["fil"].mean(axis=1), "fil_max": members["fil"].max(axis=1)}
    values |= _accuracies(rows, attacks)
    for name in attacks:
        scores = audited[f"score_{name}"], others[f"score_{name}"]
        values[f"mia_{name}_auc"] = auc(*scores)
        values |= {f"mia_{name}_tpr_at_{label}": tpr_at(*scores, one_in) for label, one_in in rates.items()}
    return values


def _accuracies(rows: Attacked, attacks: Sequence[str]) -> Arrays:
    """Balanced accuracy."""
    return {
        f"mia_{name}_accuracy": (
            1 + rows.audited[f"guess_{name}"].mean(axis=1) - rows.others[f"guess_{name}"].mean(axis=1)
        )
        / 2
        for name in attacks
    }


def pooled(shadows: Signals) -> Signals:
    """Many shadow models' examples, as if they were one shadow's."""
    members, others = (
        {name: values.reshape(1, -1) for name, values in side.items()} for side in (shadows.members, shadows.others)
    )
    return Signals(members, others, {})


def threshold_variance(targets: Signals, shadows: Signals, attacks: Sequence[str]) -> dict[str, float]:
    """What a threshold shared by all repeats adds: a jackknife over groups of the shadow models."""
    groups = np.arange(len(shadows)) % _SHADOW_GROUPS
    trials = [
        _accuracies(run_attacks(targets, pooled(shadows.take(groups != group)), attacks), attacks)
        for group in range(_SHADOW_GROUPS)
    ]
    return {name: (_SHADOW_GROUPS - 1) * float(np.var([trial[name].mean() for trial in trials])) for name in trials[0]}


def row_variance(rows: Attacked, attacks: Sequence[str], rates: dict[str, int]) -> dict[str, float]:
    """What a fixed split adds: a Poisson bootstrap in which a row has the same weight in every repeat."""
    rng = np.random.default_rng(0)
    sides = [
        {name: values for name, values in side.items() if values.ndim == 2}
        for side in (rows.members, rows.audited, rows.others)
    ]
    highest_id = max(side["example_id"].max() for side in sides)
    means = defaultdict(list)
    for _ in range(_RESAMPLES):
        copies = rng.poisson(size=highest_id + 1)
        repeats = []
        for repeat in range(len(rows.others["loss"])):
            resampled = []
            for side in sides:
                ids = side["example_id"][repeat]
                chosen = np.repeat(np.arange(len(ids)), copies[ids] if copies[ids].any() else 1)
                resampled.append({name: values[repeat, chosen][None] for name, values in side.items()})
            repeats.append(measure(Attacked(*resampled), attacks, rates))
        for name in repeats[0]:
            means[name].append(np.mean([values[name] for values in repeats]))
    return {name: float(np.var(values, ddof=1)) for name, values in means.items()}
