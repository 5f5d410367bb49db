"""η after IRFIL is that of the whole procedure, in which the rows' weights move with the data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from leakgrid import InputError, fisher_information_loss
from leakgrid_workers.fisher import irfil as procedure
from leakgrid_workers.solvers.convex import Problem

L2, UPDATES = 0.02, 4


def rows(model, n=14, d=3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d))
    score = x @ np.arange(1, d + 1) / d + rng.normal(size=n)
    return x, {"least_squares": score, "logistic": 1.0 * (score > 0), "softmax": np.digitize(score, [-0.6, 0.6])}[model]


def plain_irfil(table, model, evened):
    """From the paper's formulas alone. A label may be any number, so that it has a derivative."""
    x, y = table[:, :-1], table[:, -1]
    (n, d), omega, w = x.shape, np.ones(len(x)), np.zeros(x.shape[1])
    for update in range(UPDATES + 1):
        for _ in range(20 if model == "logistic" else 2):
            p = expit(x @ w) if model == "logistic" else x @ w
            r, c = p - y, p * (1 - p) if model == "logistic" else np.ones(n)
            inverse = np.linalg.inv((x.T * omega * c) @ x + n * L2 * np.eye(d))
            w = w - inverse @ (x.T @ (omega * r) + n * L2 * w)
        if update < UPDATES:
            mixed = np.concatenate([r[:, None, None] * np.eye(d) + np.einsum("i,ij,k->ijk", c, x, w), -x[..., None]], 2)
            omega = omega / (omega * np.linalg.norm((inverse @ mixed)[..., evened], 2, axis=(1, 2)))
            omega *= n / omega.sum()
    return w


def differences(function, table, columns, of_rows=None, step=1e-6):
    def slope(row, column):
        shift = np.zeros_like(table)
        shift[row, column] = step
        return (function(table + shift) - function(table - shift)).ravel() / (2 * step)

    return np.array([[slope(row, each) for each in columns] for row in of_rows or range(len(table))]).mT


@pytest.mark.parametrize("attribute", [None, 1])
@pytest.mark.parametrize("model", ["least_squares", "logistic"])
def test_every_bound_agrees_with_finite_differences_of_the_whole_procedure(model, attribute):
    x, y = rows(model)
    fil = fisher_information_loss(x, y, model, L2, sigma=2, irfil=UPDATES, irfil_attribute=attribute)
    evened = [0, 1, 2, 3] if attribute is None else [attribute]
    slopes = differences(lambda table: plain_irfil(table, model, evened), np.column_stack([x, y]), range(4)) / 2
    eta = np.linalg.norm(slopes, 2, axis=(1, 2))

    np.testing.assert_allclose(fil.eta, eta, rtol=1e-5)
    assert np.abs(fil.paper_eta / eta - 1).max() > 0.1
    np.testing.assert_allclose(fil.jacobian(5), 2 * slopes[5], atol=1e-6)
    np.testing.assert_allclose(fil.variance_bound(2), 1 / np.square(slopes[..., 2]).sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(fil.mse_bound(), 3 / np.square(slopes[..., :3]).sum(axis=(1, 2)), rtol=1e-5)
    assert fil.group_eta([1, 4]) == pytest.approx(np.linalg.norm(np.hstack(slopes[[1, 4]]), 2), rel=1e-5)
    assert eta.max() * 2 / fil.calibrate(0.5).sigma == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize(("model", "radius"), [("softmax", 0), ("logistic", 0.12)])
def test_so_do_softmax_and_robust_regression_with_an_intercept(model, radius):
    x, y = rows(model, n=24)
    problem = Problem.of(model, x, y, L2, radii=radius, intercept=True, classes=3)
    done = procedure.irfil(problem, 2, problem.everything)
    assert (done.fits[-1][1] == 0).any() == bool(radius)

    def weights(moved):
        return procedure.irfil(replace(problem, x=moved), 2, problem.everything).fits[-1][1]

    expected = differences(weights, problem.x, range(3), of_rows=[0, 7], step=1e-4)
    np.testing.assert_allclose(done.jacobians.slopes[[0, 7], :, :3], expected, atol=2e-4 * np.abs(expected).max())


def test_past_the_stated_size_there_is_no_bound_and_no_calibration():
    x = np.random.default_rng(0).normal(size=(1300, 200))
    fil = fisher_information_loss(x, x[:, 0], "least_squares", irfil=1)
    assert np.isfinite(fil.paper_eta).all()
    for ask in (lambda: fil.calibrate(0.5), lambda: fil.eta, fil.mse_bound, fil.group_eta):
        with pytest.raises(InputError, match="at most 50,000,000"):
            ask()
