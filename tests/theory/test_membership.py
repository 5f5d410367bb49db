import numpy as np
import pytest
from scipy import stats

from gaussian_model import ESTIMATORS, close, simulate
from leakgrid_theory import loss_gap, membership


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("n", "epsilon", "d", "mu", "noise"),
    [
        *(
            (1, 0.5, 1, 1, 0),
            (2, 0, 30, 1, 0),
            (2, 2, 10, 1, 0),
            (5, 2, 60, 1, 0),
            (4, 2, 8, 0.5, 0),
            (3, 20, 2, 20, 0),
        ),
        *((1, 1, 3, 1, 0.2), (5, 0.5, 30, 1, 0.3), (3, 3, 5, 3, 0.1)),
    ],
)
def test_matches_simulation(n, epsilon, d, mu, noise, estimator):
    theta, members, others = simulate(n, 2 * epsilon, np.full(d, 2 * mu), 2, estimator, noise)
    found = membership(n, 2 * epsilon, d, 2 * mu, 2, 7, estimator, label_noise=noise)
    threshold = (np.median(members) + np.median(others)) / 2
    assert close((1 + (members >= threshold).mean(axis=1) - (others >= threshold).mean(axis=1)) / 2, found.accuracy)
    assert close(((1 + np.sign(members - others)) / 2).mean(axis=1), found.auc)
    assert (~theta.any(axis=1)).mean() == pytest.approx(found.collapsed_share, abs=0.014)


def test_one_row_in_one_dimension_has_a_closed_form():
    """The member's margin |z| is the larger exactly when z − z' has the sign of z."""
    both = stats.multivariate_normal([1, 0], [[1, 1], [1, 2]], seed=0)
    expected = both.cdf([0, 0]) + both.cdf([np.inf, np.inf], lower_limit=[0, 0])
    assert membership(1, 0, d=1).auc == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("n", "d"), [(10**4, 100), (10**9, 100), (10**9, 10**6)])
def test_nears_its_normal_limit(n, d):
    """At ε = μ half the weights are on, and a member's margin is higher by the loss gap."""
    shift = loss_gap(n, 1, d)
    found = membership(n, 1, d)
    assert found.auc - 0.5 == pytest.approx(stats.norm.cdf(shift / np.sqrt(d)) - 0.5, rel=0.01)
    assert found.accuracy - 0.5 == pytest.approx(stats.norm.cdf(shift / (2 * np.sqrt(0.75 * d))) - 0.5, rel=0.01)


def test_a_smaller_gap_can_go_with_a_stronger_attack():
    assert loss_gap(5, 2) < 0.51 * loss_gap(5, 0)
    assert membership(5, 2).auc > membership(5, 0).auc + 0.15


def test_broadcasts():
    assert membership([[2], [3]], [0, 1, 2], label_noise=[0, 0.1, 0]).auc.shape == (2, 3)
    assert membership([], 1).auc.shape == (0,)


@pytest.mark.parametrize("bad", [{"n": 1.5}, {"d": 0.5}, {"mu": 1e9, "epsilon": 1e9}, {"mu": 1e18}], ids=str)
def test_names_a_bad_argument(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        membership(**{"n": 5, "epsilon": 1, **bad})
