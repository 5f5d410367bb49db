"""What DP-SGD's noise proves, by Opacus's accountants. Opacus imports torch, so it is loaded only when asked."""

import warnings
from functools import cache

USUAL_DELTA = 1e-5
_TOLERANCE = 0.01
_MEANINGLESS_FROM = 500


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


def noise_for(epsilon: float, sample_rate: float, steps: int, delta: float) -> float:
    """Return a noise multiplier that spends at most ε, and within about 0.01 of it."""
    low, high = 0.0, 20.0
    while epsilon_of(high, sample_rate, steps, delta) > epsilon:
        high *= 2
    while epsilon - epsilon_of(high, sample_rate, steps, delta) > _TOLERANCE and high - low > 1e-4 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if epsilon_of(middle, sample_rate, steps, delta) < epsilon else (middle, high)
    return high
