"""Two-class logistic regression. The worst perturbation has a closed form, so all adversaries are one."""

import numpy as np

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.fisher.linear import Eta, at_kink, logistic_eta
from leakgrid_workers.fisher.softmax import with_constant
from leakgrid_workers.models.binary import fit_logistic, kkt_slack
from leakgrid_workers.models.config import Logistic
from leakgrid_workers.signals import Scoring, Signals, sign_correct
from leakgrid_workers.trainers.common import Findings, Trained, Work, classifier_signals


def train(work: Work) -> Trained:
    x, y, features, l2 = _problem(work)
    n = work.recipe.n
    return Trained({"w": fit_logistic(x[:n], y[:n], l2, work.recipe.epsilon * features)})


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    x, y, features, l2 = _problem(work)
    n, w, radii = work.recipe.n, weights["w"], work.recipe.epsilon * features
    scores = x @ w
    logits = np.column_stack([np.zeros_like(scores), scores])
    if scoring is None:
        return classifier_signals(work.rows[0], logits)
    worst = (2 * y - 1) * scores - scoring.epsilon * np.abs(w[features]).sum()
    if at_kink(x[:n], y[:n], w, radii):
        eta = Eta(np.full(n, np.nan), np.full(n, np.nan))
    else:
        eta = logistic_eta(x[:n], y[:n], w, l2, features, radii)
    diagnostics = {}
    if radii.any():
        diagnostics = {
            "active_features": float(np.count_nonzero(w[features])),
            "kkt_slack": kkt_slack(x[:n], y[:n], w, radii),
        }
    members = {"fil": eta.with_label, "fil_features": eta.features_only, "adversarial_margin": worst[:n]}
    others = {"robust_correct": sign_correct(worst[n:]), "adversarial_margin": worst[n:]}
    return classifier_signals(work.rows[0], logits, Findings(members, others, diagnostics))


def _problem(work: Work) -> tuple[Array, Array, Array, float]:
    """The rows, their labels, a mask of the columns other than the intercept, and the penalty."""
    (rows,), model = work.rows, work.recipe.model
    assert isinstance(model, Logistic)
    flat = rows.flat()
    x = with_constant(flat) if model.intercept else flat
    return x, rows.y.astype(np.float64), np.arange(x.shape[1]) < flat.shape[1], model.l2
