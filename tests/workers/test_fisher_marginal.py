import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgrid_theory import loss_gap
from leakgrid_workers.fisher.marginal import marginal_eta


def exact_eta(z, n, epsilon, mu, sigma, estimator):
    """Differentiate the outcomes' probabilities numerically, with digits enough for any tail here."""

    def probabilities(value):
        mean, deviation = ((n - 1) * mpmath.mpf(mu) + value) / n, sigma * mpmath.sqrt(n - 1) / n
        low, zero, high = (mpmath.ncdf(edge, mean, deviation) for edge in (-epsilon, 0, epsilon))
        if estimator == "hayes":
            return [1 - high + zero - low, low + high - zero]
        return [low, high - low, 1 - high]

    with mpmath.workdps(400):
        z, step = mpmath.mpf(z), mpmath.mpf("1e-30")
        triples = zip(probabilities(z), probabilities(z + step), probabilities(z - step), strict=True)
        return float(mpmath.sqrt(sum(((up - down) / (2 * step)) ** 2 / p for p, up, down in triples if p)))


@given(
    z=st.floats(-5, 5),
    n=st.sampled_from([2, 3, 10, 50]),
    epsilon=st.sampled_from([0, 1e-3, 0.5, 1, 2, 4]),
    sigma=st.sampled_from([1, 3]),
    estimator=st.sampled_from(["robust_exact", "hayes"]),
)
def test_matches_high_precision_differentiation(z, n, epsilon, sigma, estimator):
    eta = marginal_eta(np.array([[z]]), n, epsilon, 1, sigma, estimator)
    assert eta[0] == pytest.approx(exact_eta(z, n, epsilon, 1, sigma, estimator), rel=1e-8, abs=0)


def test_is_right_far_into_the_tail():
    eta = marginal_eta(np.array([[1.0]]), 1500, 0, 1, 1, "hayes")[0]
    assert 0 < eta < 1e-150
    assert eta == pytest.approx(exact_eta(1, 1500, 0, 1, 1, "hayes"), rel=1e-8, abs=0)


def test_an_example_leaks_as_much_as_its_worst_coordinate():
    z = np.random.default_rng(0).normal(1, 1, size=(3, 700, 50))
    each = marginal_eta(z[..., None], 5, 0.5, 1, 1, "robust_exact")
    np.testing.assert_allclose(marginal_eta(z, 5, 0.5, 1, 1, "robust_exact"), each.max(axis=-1))


@pytest.mark.parametrize("estimator", ["robust_exact", "hayes"])
@pytest.mark.parametrize(("n", "epsilon"), [(2, 0), (5, 0.5), (100, 1), (3, 4)])
def test_bounds_the_loss_gap(n, epsilon, estimator):
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    information = marginal_eta(1 + nodes[:, None], n, epsilon, 1, 1, estimator) ** 2
    bound = np.sqrt(weights @ information / weights.sum())
    assert abs(loss_gap(n, epsilon, d=1, estimator=estimator)) <= bound
