"""Sweeps of made-up models that leak nothing, through the real audit and the real looks of `repeats: auto`.

A model's margin on a row is that row's difficulty plus noise, whether or not the model was trained on it. So the true
AUC of every attack is 0.5, and a verdict of "more" or "less" is wrong.
"""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from leakgrid.results.verdicts import judge_all
from leakgrid.spec.model import Question
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import AuditRecord, CellRecord
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.audit.result import Details
from leakgrid_workers.audit.verdicts import LESS, MORE, looks_until
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.signals import Signals

N = 25
METHODS = ("standard", "pgd")
_ATTACKS = (
    "malt_median",
    "adversarial_loss",
    "mast",
    "lira",
    "lira_offline",
    "rmia",
    "lira_adversarial",
    "rmia_adversarial",
)


def made_up_repeats(rng: np.random.Generator, n: int, references: int, repeats: int, cells: int) -> list[list[Signals]]:
    """Return each cell's targets and then its references. As in a real sweep, cells share their rows and splits."""
    shape = repeats, 2 * n
    difficulty, members = rng.normal(3, 2, (2, *shape)), np.broadcast_to(np.arange(2 * n) < n, shape)
    halves = [rng.permuted(members, axis=1) for _ in range(references // 2)]
    splits = [members, *(side for half in halves for side in (half, ~half))]
    return [[made_up_models(rng, difficulty, split) for split in splits] for _ in range(cells)]


def made_up_models(rng: np.random.Generator, difficulty: Array, trained_on: Array) -> Signals:
    """One model for each repeat. `difficulty` has a layer for the clean margin, and one for the attack's effect."""
    shape = trained_on.shape
    margin = difficulty[0] + rng.normal(0, 0.3, (len(trained_on), 1)) + rng.standard_t(5, shape)
    rows = {
        "margin": margin,
        "loss": np.logaddexp(0, -margin),
        "adversarial_margin": margin - np.abs(difficulty[1] + rng.normal(0, 1, shape)),
        "example_id": np.arange(margin.size).reshape(shape),
        "label": np.zeros(shape, dtype=int),
        "trained_on": trained_on,
    }
    return Signals.split(
        shape[1] // 2, rows, {}, {}, dict.fromkeys(("collapsed_share", "shadow_overlap"), np.zeros(shape[0]))
    )


@dataclass
class MadeUpSweep:
    """Stands in for the ledger of a sweep of two cells, and audits each at a look when it is first asked to."""

    seed: int
    references: int
    looks: tuple[int, ...]
    audits: dict[str, AuditRecord] = field(default_factory=dict)
    found: dict[str | None, Details] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rng = np.random.default_rng([self.seed, self.references])
        self.models = dict(zip(METHODS, made_up_repeats(rng, N, self.references, self.looks[-1], 2), strict=True))
        self.attacks = [name for name in _ATTACKS if ATTACKS[name].references <= self.references]

    def audit(self, key: str) -> AuditRecord:
        if key not in self.audits:
            method, repeats = key.split()
            targets, *references = (each.take(slice(int(repeats))) for each in self.models[method])
            found = audit(targets, int(repeats), self.attacks, references=references)
            self.found[key] = found.details
            kept = {name: getattr(found, name) for name in ("metrics", "flags", "leakage_attacks")}
            self.audits[key] = AuditRecord(**kept, details=key)
        return self.audits[key]

    def details(self, audit: AuditRecord) -> Details:
        return self.found[audit.details]

    def verdict(self, margin: float) -> str:
        cells = []
        for position, method in enumerate(METHODS):
            axes = {"n": N, "epsilon": 0.1 * position, "method": method}
            settings = {"audit.attacks": self.attacks, "audit.references": self.references, "model.kind": "mlp"}
            looks = [(repeats, f"{method} {repeats}") for repeats in self.looks]
            cells.append(
                CellRecord(position, method, axes, settings, {"eval_epsilon": 0.1}, None, None, None, looks=looks)
            )
        (judged,) = judge_all(cast(Ledger, self), cells, Question(margin=margin))
        return judged.findings["verdict"]


def simulate(sweeps: int, references: int, max_repeats: int = 48, first: int = 6) -> dict[str, float]:
    """The mean and the coverage are over both cells, at the first two looks."""
    metrics, wrong = [], []
    for seed in range(sweeps):
        sweep = MadeUpSweep(seed, references, looks_until(max_repeats, first))
        metrics += [sweep.audit(f"{method} {repeats}").metrics for method in METHODS for repeats in sweep.looks[:2]]
        # With no margin nothing is "about the same", so every look is taken. That is the worst case.
        wrong.append([sweep.verdict(margin) in (MORE, LESS) for margin in (0.02, 0)])
    covers = np.array([each["leakage_auc_low"] <= 0.5 <= each["leakage_auc_high"] for each in metrics])
    return {
        "mean leakage_auc": np.mean([each["leakage_auc"] for each in metrics]),
        "the best attack, seen afterwards": np.mean(
            [max(each[f"mia_{name}_auc"] for name in sweep.attacks) for each in metrics]
        ),
        "mean leakage_tpr_at_1pct": np.mean([each.get("leakage_tpr_at_1pct", np.nan) for each in metrics]),
        "coverage": covers.mean(),
        "coverage at the first look": covers[::2].mean(),
        "coverage at the second": covers[1::2].mean(),
        "wrong verdicts": np.mean(wrong, axis=0)[0],
        "wrong verdicts with margin 0": np.mean(wrong, axis=0)[1],
    }


if __name__ == "__main__":
    count = 400
    for references, first, last in ((0, 6, 48), (2, 4, 16), (4, 4, 16), (8, 6, 48)):
        print(f"{count} sweeps with {references} references, and looks from {first} to {last} repeats")
        for name, value in simulate(count, references, last, first).items():
            print(f"  {name}: {value:.4f}", flush=True)
