"""Losses as likelihoods, which RMIA and MAST average over the references. No result may depend on the labels' unit."""

import numpy as np

from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.base.arrays import Array


def surprises(evidence: Evidence, signal: str = "loss") -> tuple[Array, Array]:
    """Return −ln p_y, but for a constant, under the model and under its references.

    A regressor's p_y is a normal density for each label, as wide as the references' errors on unseen rows.
    """
    rows, known, is_regressor = evidence.rows, evidence.references, evidence.loss_is == "squared error"
    if is_regressor and signal == "loss" and "parts" in known:
        return _of_several_labels(rows["parts"], known["parts"], known["trained_on"])
    own, theirs = rows[signal], known[signal]
    if signal == "adversarial_margin":
        own, theirs = (each**2 / 2 if is_regressor else np.logaddexp(0, -each) for each in (own, theirs))
    if evidence.loss_is == "cross-entropy":
        return own, theirs
    # Small losses are safe as they stand, and may be cross-entropies. Of large ones, only the least would count.
    return _in_own_unit(own, theirs, known["trained_on"], least=0 if is_regressor else 1)


def _of_several_labels(own: Array, theirs: Array, trained_on: Array) -> tuple[Array, Array]:
    """Sum over the last axis, which has each label's residual. One at a time, to bound the memory."""
    totals = np.zeros(own.shape[:-1]), np.zeros(theirs.shape[:-1])
    for label in range(own.shape[-1]):
        first, second = (np.square(each[..., label], dtype=np.float64) / 2 for each in (own, theirs))
        for total, part in zip(totals, _in_own_unit(first, second, trained_on), strict=True):
            total += part
    return totals


def _in_own_unit(own: Array, theirs: Array, trained_on: Array, least: float = 0) -> tuple[Array, Array]:
    variance = (2 * np.abs(theirs).mean(axis=(-2, -1), where=~trained_on, keepdims=True)).clip(min=least)
    variance[variance == 0] = 1
    return own / variance[..., 0], theirs / variance
