"""Two-class logistic regression. The worst perturbation has a closed form, so all adversaries are one."""

import numpy as np

from leakgrid_workers.base.arrays import Arrays
from leakgrid_workers.families import convex
from leakgrid_workers.families.common import Extras, output_signals
from leakgrid_workers.families.family import Work
from leakgrid_workers.signals import Scoring, Signals, sign_correct
from leakgrid_workers.solvers.binary import kkt_slack

train, noisy, rebuild = convex.train, convex.noisy, convex.rebuild


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), n = work.rows, work.recipe.n
    released, fil = convex.release(work, weights, scoring)
    scores = convex.columns(work) @ released
    logits = np.column_stack([np.zeros_like(scores), scores])
    if scoring is None:
        return output_signals(rows, logits)
    worst = (2 * convex.targets(work) - 1) * scores - convex.reach(work, released, scoring)
    found = Extras(
        {"adversarial_margin": worst[:n]}, {"robust_correct": sign_correct(worst[n:]), "adversarial_margin": worst[n:]}
    )
    problem, w = convex.problem_of(work, weights), weights["w"]
    if problem.radii.any():
        found.diagnostics["active_features"] = float(np.count_nonzero(w * problem.features.columns))
        found.diagnostics["kkt_slack"] = kkt_slack(problem.x, problem.y, w, problem.radii, problem.omega)
        # Noise would otherwise hide that the adversary has left nothing to release.
        if not found.diagnostics["active_features"]:
            found.diagnostics["collapsed_share"] = float(len(np.unique(rows.y)) > 1)
    return output_signals(rows, logits, fil, found)
