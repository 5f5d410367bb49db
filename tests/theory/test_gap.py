import csv
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from leakgrid_theory import loss_gap

ESTIMATORS = {
    "robust_exact": lambda u, epsilon: np.sign(u) * (abs(u) > epsilon),
    "hayes": lambda u, epsilon: np.sign(u - epsilon * np.sign(u)),
}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_matches_high_precision_values(reference, estimator):
    with (reference / "loss_gap.csv").open() as file:
        rows = list(csv.DictReader(file))
    columns = {key: np.array([float(row[key]) for row in rows]) for key in rows[0]}
    arguments = {key: columns[key] for key in ("n", "epsilon", "d", "mu", "sigma", "gamma")}
    np.testing.assert_allclose(loss_gap(**arguments, estimator=estimator), columns[estimator], rtol=1e-12)


@given(
    n=st.integers(1, 30),
    epsilon=st.floats(0, 4),
    mu=st.floats(0.2, 2),
    sigma=st.floats(0.5, 3),
    estimator=st.sampled_from(sorted(ESTIMATORS)),
)
def test_matches_quadrature_of_the_definition(n, epsilon, mu, sigma, estimator):
    mean_of_rows = stats.norm(mu, sigma / np.sqrt(n))
    edges = sorted([-40, -epsilon, 0, epsilon, mu, 40])
    expected = sum(
        ESTIMATORS[estimator]((a + b) / 2, epsilon) * integrate.quad(lambda u: (u - mu) * mean_of_rows.pdf(u), a, b)[0]
        for a, b in pairwise(edges)
    )
    assert loss_gap(n, epsilon, 7, mu, sigma, 0.5, estimator) == pytest.approx(3.5 * expected, abs=1e-7)


def test_keeps_the_term_that_cancellation_would_lose():
    expected = 100 * np.sqrt(2 / (20 * np.pi)) * np.exp(-9 * 20 / 2)
    assert loss_gap(20, 2, estimator="hayes") == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_broadcasts_and_stays_finite(estimator):
    gap = loss_gap([[1], [1e9]], [0, 1, 2, 50], estimator=estimator)
    assert gap.shape == (2, 4)
    assert np.isfinite(gap).all()


@pytest.mark.parametrize(
    "bad", [{"n": 0}, {"epsilon": -1}, {"sigma": 0}, {"mu": np.nan}, {"estimator": "pgd"}], ids=str
)
def test_names_a_bad_argument(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        loss_gap(**{"n": 5, "epsilon": 1, **bad})
