import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.linear_model import LogisticRegression

from leakgrid_workers.errors import InputError, NumericalError
from leakgrid_workers.fisher.api import fisher_information_loss
from leakgrid_workers.fisher.linear import least_squares_eta, logistic_eta
from leakgrid_workers.models.binary import fit_least_squares, fit_logistic, kkt_slack


def problem(seed, n=30, d=4):
    rng = np.random.default_rng(seed)
    y = (np.arange(n) % 2).astype(float)
    return rng.normal(size=(n, d)) + np.outer(2 * y - 1, np.linspace(0, 0.8, d)), y


def load(reference, name):
    return json.loads((reference / "fisher" / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "rtol"), [("tiny_ridge", 1e-8), ("digits01_lsq", 1e-8), ("gauss_logistic", 2e-4)])
def test_matches_the_authors_values(reference, name, rtol):
    case = load(reference, name)
    arguments = (case["X"], case["y"], case["model"], case["l2"])
    result = fisher_information_loss(*arguments)
    np.testing.assert_allclose(result.weights, case["w"], rtol=rtol)
    np.testing.assert_allclose(result.eta, case["eta"], rtol=rtol)
    np.testing.assert_allclose(result.weights, case["converged"]["w"], rtol=1e-8)
    np.testing.assert_allclose(result.eta, case["converged"]["eta"], rtol=1e-8)
    features = fisher_information_loss(*arguments, include_label=False)
    np.testing.assert_allclose(features.eta, case["eta_features_only"], rtol=rtol)


@pytest.mark.parametrize("index", [0, 1])
def test_robust_logistic_matches_an_independent_solver(reference, index):
    data = load(reference, "robust_digits38")
    case, x, y = data["cases"][index], np.array(data["X"]), np.array(data["y"])
    for key, include_label in [("eta", True), ("eta_features_only", False)]:
        result = fisher_information_loss(x, y, l2=data["l2"], adv_epsilon=case["eps"], include_label=include_label)
        np.testing.assert_allclose(result.eta, case[key], rtol=1e-8)
    np.testing.assert_allclose(result.weights, case["w"], rtol=1e-8)
    assert (result.weights != 0).tolist() == case["active"]
    assert kkt_slack(x, y, result.weights, np.full(20, case["eps"])) == pytest.approx(case["kkt_slack"])


@given(seed=st.integers(0, 10**6), d=st.integers(1, 6), shape=st.sampled_from(["plain", "zero", "even", "fit"]))
def test_fast_path_matches_a_dense_svd(seed, d, shape):
    x, y = problem(seed, d=d)
    if shape == "zero":
        x[:3] = 0
    if shape == "even":  # every eigenvalue of the Hessian is the same
        x = np.linalg.qr(x)[0]
    if shape == "fit":  # w = 0 and no residual
        y = np.zeros_like(y)
    private = np.random.default_rng(seed).random(d) < 0.7
    w = fit_least_squares(x, y, 0.1)
    inverse = np.linalg.inv(x.T @ x + len(x) * 0.1 * np.eye(d))
    eta = least_squares_eta(x, y, w, 0.1, private)
    for i, row in enumerate(x):
        features = -inverse @ ((row @ w - y[i]) * np.eye(d) + np.outer(row, w)) * private
        whole = np.column_stack([features, inverse @ row])
        assert eta.features_only[i] == pytest.approx(np.linalg.norm(features, 2), rel=1e-9, abs=1e-13)
        assert eta.with_label[i] == pytest.approx(np.linalg.norm(whole, 2), rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("epsilon", [0, 0.05, 0.3])
def test_logistic_with_an_intercept_matches_retraining(epsilon):
    x, y = problem(1)
    x = np.column_stack([x, np.ones(len(x))])
    private = np.arange(5) < 4
    radii = epsilon * private
    w = fit_logistic(x, y, 0.01, radii)
    assert epsilon < 0.3 or not w.all(), "the strongest adversary should zero a weight"
    eta = logistic_eta(x, y, w, 0.01, private, radii)
    for row in range(5):
        columns = []
        for column in range(4):
            nudge = np.zeros_like(x)
            nudge[row, column] = 1e-5
            columns.append(fit_logistic(x + nudge, y, 0.01, radii) - fit_logistic(x - nudge, y, 0.01, radii))
        assert eta.features_only[row] == pytest.approx(np.linalg.norm(columns, 2) / 2e-5, rel=1e-6)


def test_logistic_matches_scikit_learn():
    x, y = problem(2)
    peer = LogisticRegression(C=1 / (len(x) * 0.01), fit_intercept=False, solver="newton-cg", tol=1e-12)
    np.testing.assert_allclose(fisher_information_loss(x, y, l2=0.01).weights, peer.fit(x, y).coef_[0], rtol=1e-7)


@given(seed=st.integers(0, 10**6), epsilon=st.floats(0.01, 1), n=st.sampled_from([4, 30]))
def test_nothing_beats_the_robust_solution(seed, epsilon, n):
    x, y = problem(seed, n=n, d=6)

    def objective(w):
        return np.logaddexp(0, epsilon * abs(w).sum() - (2 * y - 1) * (x @ w)).mean() + 0.005 * w @ w

    w = fit_logistic(x, y, 0.01, np.full(6, epsilon))
    assert objective(w) <= optimize.minimize(objective, w + 0.01, method="Powell").fun + 1e-12


def test_a_strong_adversary_collapses_the_model():
    result = fisher_information_loss(*problem(3), adv_epsilon=5)
    assert not result.weights.any()
    assert not result.eta.any()


def test_eta_falls_with_the_noise_and_labels_may_be_signs():
    x, y = problem(4)
    noisy = fisher_information_loss(x, 2 * y - 1, sigma=4)
    np.testing.assert_allclose(noisy.eta * 4, fisher_information_loss(x, y).eta)


X, Y = problem(5)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"sigma": 0}, InputError, "sigma"),
        ({"l2": -1}, InputError, "l2"),
        ({"model": "svm"}, InputError, "model must"),
        ({"y": np.ones(30)}, InputError, "both labels"),
        ({"y": Y[:5]}, InputError, "30 rows"),
        ({"X": X * np.nan}, InputError, "NaN"),
        ({"model": "least_squares", "adv_epsilon": 0.1}, InputError, "adv_epsilon"),
        ({"X": np.hstack([X, X]), "l2": 0, "model": "least_squares"}, NumericalError, "singular"),
        ({"X": (2 * Y - 1)[:, None] * abs(X), "l2": 0}, NumericalError, "separable"),
        ({"X": np.column_stack([X[:, 0], Y * (np.arange(30) < 6)]), "l2": 0}, NumericalError, "separable"),
    ],
)
def test_gives_a_cause_and_never_a_number(change, error, cause):
    with pytest.raises(error, match=cause):
        fisher_information_loss(**{"X": X, "y": Y, **change})
