import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaussian_model import ESTIMATORS, close, simulate
from leakgrid_theory import bayes_accuracy, generalisation_bounds, generalisation_gap

MU, SIGMA = np.array([0, 0.3, 1, 2]), np.array([1, 2, 0.5, 3])


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_gap_matches_simulation(estimator, noise):
    standard, robust = (simulate(4, epsilon, MU, SIGMA, estimator, noise)[2] for epsilon in (0, 0.7))
    predicted = generalisation_gap(4, 0.7, None, MU, SIGMA, 2, estimator, label_noise=noise)
    assert close(2 * (standard - robust).mean(axis=1), predicted)


@given(st.floats(0.01, 0.999), st.floats(0.1, 5), st.floats(0.1, 50))
def test_both_bounds_lie_below_the_turning_point(share, mu, sigma):
    found = generalisation_bounds(share * mu, mu=mu, sigma=sigma)
    assert found.chen_n <= found.hayes_n < found.peak_n
    n = found.peak_n * np.r_[np.linspace(0.01, 0.999, 50), 1, 1.001]
    steps = np.diff(generalisation_gap(n, share * mu, mu=mu, sigma=sigma))
    assert (steps[:-1] > 0).all()
    assert steps[-1] < 0


@given(st.lists(st.tuples(st.floats(0, 3), st.floats(0.5, 5)), max_size=5), st.floats(0.05, 0.9))
def test_the_bounds_hold_when_coordinates_differ(others, epsilon):
    mu, sigma = np.transpose([(1, 1), *others])
    found = generalisation_bounds(epsilon, None, mu, sigma)
    assert found.chen_n <= found.hayes_n < found.peak_n < np.inf
    assert (np.diff(generalisation_gap(np.linspace(0.01, 1, 50) * found.peak_n, epsilon, None, mu, sigma)) > 0).all()


def test_past_mu_the_gap_never_turns():
    assert generalisation_bounds([1, 3]).hayes_n.tolist() == [np.inf] * 2
    assert generalisation_bounds(0.3, label_noise=0.35).hayes_n == np.inf
    assert (np.diff(generalisation_gap(np.arange(1, 20), [[1], [3]])) > 0).all()
    assert generalisation_gap(1e9, [0.5, 1, 3]).tolist() == pytest.approx([0, 50, 100])


def test_the_estimate_under_label_noise_is_far_from_the_peak_and_is_no_bound():
    n = np.arange(1, 200)
    assert n[generalisation_gap(n, 0.2, label_noise=0.3).argmax()] == 41
    assert generalisation_bounds(0.2, label_noise=0.3).hayes_n == pytest.approx(2 * np.log(3) / 0.16)

    assert generalisation_bounds(0.36, sigma=0.3, label_noise=0.3).hayes_n > 2
    first, second = generalisation_gap([1, 2], 0.36, sigma=0.3, label_noise=0.3)
    assert second < first


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_bayes_accuracy_is_that_of_the_likelihood_ratio(noise):
    rng = np.random.default_rng(0)
    x, kept = rng.normal(MU / 3, SIGMA, (200_000, 4)), rng.random(200_000) >= noise
    assert close((x @ (MU / SIGMA**2) > 0) == kept, bayes_accuracy(None, MU / 3, SIGMA, label_noise=noise))
    assert bayes_accuracy(9, 1, 3, label_noise=noise) == pytest.approx(bayes_accuracy(None, [1], 1, label_noise=noise))
