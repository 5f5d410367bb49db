"""A method against standard training on the same rows, and which differences can be trusted."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtr

from leakgrid_workers.arrays import Array
from leakgrid_workers.audit.details import Sample
from leakgrid_workers.audit.intervals import Estimate, wilson

LEVEL = 0.05
"""The most that the chance of any wrong verdict in a sweep may be."""


def difference(method: Sample, standard: Sample, rows: int | None) -> Estimate:
    """Method minus standard, repeat by repeat. For a share, `rows` is how many it is taken over in all."""
    found = (method - standard).estimate()
    if rows and found.standard_error is not None and found.standard_error < 1e-12:
        # Shares take few values, so units can agree exactly by chance. That is not certainty.
        widths = [np.ptp(wilson(float(sample.values.mean()), rows)) for sample in (method, standard)]
        return replace(found, standard_error=float(np.hypot(*widths) / (2 * ndtri(0.975))))
    return found


def p_value(found: Estimate) -> float:
    """Two-sided, against no difference. NaN with too few units to tell."""
    if not found.standard_error:
        return np.nan
    return float(2 * stdtr(found.degrees, -abs(found.mean) / found.standard_error))


def holm(p_values: Array) -> Array:
    """Holm's adjusted p-values. A NaN stays one, but counts among the tests: it may be made later."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
