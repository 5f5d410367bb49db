"""What DP-SGD's noise proves, by Opacus's accountants. Opacus imports torch, so it is loaded only when asked."""

import math
import warnings
from functools import cache

USUAL_DELTA = 1e-5
_TOLERANCE = 0.01
_MEANINGLESS_FROM = 500
_MOST_ROWS_BY_ORDERS = 200


@cache
def epsilon_of(noise_multiplier: float, sample_rate: float, steps: int, delta: float) -> float:
    """Return the ε that so many steps on Poisson batches spend. Both accountants give upper bounds."""
    from opacus.accountants import PRVAccountant, RDPAccountant

    rough, tight = RDPAccountant(), PRVAccountant()
    rough.history = tight.history = [(noise_multiplier, sample_rate, steps)]
    with warnings.catch_warnings(action="ignore"):  # they say only that the rough bound could be tighter
        if (epsilon := float(rough.get_epsilon(delta))) > _MEANINGLESS_FROM:
            return epsilon
        # The tight accountant's memory grows as ε over its error.
        return max(min(epsilon, float(tight.get_epsilon(delta, eps_error=max(_TOLERANCE, epsilon / 1000)))), 0.0)


@cache
def epsilon_of_a_person(rows: int, noise_multiplier: float, sample_rate: float, steps: int, delta: float) -> float:
    """Return an ε, at the same δ, for adding or removing so many rows at once. It is the lower of two upper bounds.

    The first takes a batch that has any of the rows as if it had them all. The second is group privacy: (ε, δ') for one
    row gives (kε, k·exp((k − 1)ε)·δ') for k, and Rényi DP of order α gives δ' = exp((α − 1)(ρ − ε)) for any ε.
    """
    from opacus.accountants.analysis.rdp import compute_rdp

    bounds = [epsilon_of(noise_multiplier / rows, 1 - (1 - sample_rate) ** rows, steps, delta)]
    if 1 < rows <= _MOST_ROWS_BY_ORDERS:
        orders = sorted({rows + round(1.3**power) for power in range(28)})
        spent = compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=steps, orders=orders)
        bounds += [
            rows * ((order - 1) * rho + math.log(rows / delta)) / (order - rows)
            for order, rho in zip(orders, spent, strict=True)
        ]
    return float(min(bounds))


def noise_for(epsilon: float, sample_rate: float, steps: int, delta: float) -> float:
    """Return a noise multiplier that spends at most ε, and within about 0.01 of it."""
    low, high = 0.0, 20.0
    while epsilon_of(high, sample_rate, steps, delta) > epsilon:
        high *= 2
    while epsilon - epsilon_of(high, sample_rate, steps, delta) > _TOLERANCE and high - low > 1e-4 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if epsilon_of(middle, sample_rate, steps, delta) < epsilon else (middle, high)
    return high
