import numpy as np
import pytest

from gaussian_model import simulate
from leakgrid_theory import Measurement, loss_gap, membership, overlay


def test_a_residual_is_in_standard_errors_and_the_limit_grows_with_the_points():
    point = Measurement(5, 0.5, float(loss_gap(5, 0.5)) + 0.3, 0.1)
    alone, among = overlay([point]), overlay([point] * 50)
    assert (alone.points[0].prediction, alone.points[0].residual) == pytest.approx((9.6141, 3), abs=1e-4)
    assert (alone.verdict, among.verdict) == ("inconsistent", "consistent")


def test_each_method_is_held_to_its_own_curve():
    methods = ["standard", "pgd", "hayes"]
    found = overlay(Measurement(5, 0.5, 16.3, 0.1, method=method) for method in methods)
    assert [point.verdict for point in found.points] == ["differs", "differs", "agrees"]
    assert found.points[0].prediction == loss_gap(5, 0)


def test_a_tolerance_changes_the_verdict_and_never_the_residual():
    strict, loose = overlay(Measurement(3, 4, 0.04, 0.001, tolerance=allowed) for allowed in (0.03, 0.04)).points
    assert (strict.verdict, loose.verdict, strict.residual) == ("differs", "within tolerance", loose.residual)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"method": "pgd", "epsilon": 1.1}, "tiny weights"),
        ({"method": "pgd", "d": 2}, "tiny weights"),
        ({"method": "fgsm", "label_noise": 0.2}, "tiny weights"),
        ({"converged": False}, "stopped far"),
        ({"standard_error": None}, "no standard error"),
        ({"standard_error": 0}, "no standard error"),
        ({"mu": 1e9, "epsilon": 1e9}, "too large"),
    ],
)
def test_what_cannot_be_judged_says_why(settings, why):
    usual = {"n": 5, "epsilon": 0.9, "value": 0.6, "standard_error": 0.01, "metric": "membership_auc"}
    found = overlay([Measurement(**usual | settings)])
    assert (found.verdict, found.points[0].residual) == ("untested", None)
    assert why in found.points[0].note


@pytest.mark.parametrize("repeats", [2, 4, 10, 100])
def test_true_measurements_are_rarely_called_inconsistent(repeats):
    """The first two cases are decided by rare outcomes, which a sample's own standard error misses."""
    sets = [[] for _ in range(300)]
    for n, epsilon in [(2, 3), (1, 0.5), (2, 1)]:
        _, members, others = simulate(n, epsilon, np.ones(15), 1, "robust_exact", models=len(sets) * repeats)
        pairs = (1 + np.sign(members[:, :, None] - others[:, None])) / 2
        for metric, values in {
            "loss_gap": (members - others).mean(axis=1),
            "membership_auc": pairs.mean((1, 2)),
        }.items():
            for points, own in zip(sets, values.reshape(-1, repeats), strict=True):
                error = own.std(ddof=1) / np.sqrt(repeats)
                points.append(Measurement(n, epsilon, own.mean(), error, metric=metric, repeats=repeats, d=15))
    wrong = np.mean([overlay(points).verdict == "inconsistent" for points in sets])
    print(f"{repeats} repeats: {wrong:.1%}")
    assert wrong <= 0.01 + 2 * np.sqrt(0.01 / len(sets))


@pytest.mark.parametrize("repeats", [2, 4])
def test_few_repeats_never_pass_for_agreement(repeats):
    gap = Measurement(20, 1, 0.47, 0.1, repeats=repeats)
    share = Measurement(20, 1, 0.6, 0.05, metric="membership_auc", repeats=repeats)
    astray = Measurement(20, 1, 8.9, 0.1, repeats=repeats, converged=False)
    assert [point.verdict for point in overlay([gap, share, astray]).points] == ["differs", "untested", "untested"]


def test_collapsed_models_have_no_spread_to_hide_in():
    assert overlay([Measurement(1, 8, 0.54, 0.001, metric="membership_auc", repeats=1000)]).verdict == "inconsistent"


def test_a_small_true_difference_is_found():
    point = Measurement(5, 1, float(membership(5, 1).auc) - 0.01, 0.002, metric="membership_auc", repeats=1000)
    assert overlay([point]).verdict == "inconsistent"


@pytest.mark.parametrize(
    "bad", [{"n": 0}, {"value": np.nan}, {"value": 2, "metric": "membership_auc"}, {"standard_error": -1}], ids=str
)
def test_names_a_bad_field(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        Measurement(**{"n": 5, "epsilon": 1, "value": 1, "standard_error": 1} | bad)
