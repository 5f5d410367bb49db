"""The Gaussian mechanism, its bounds, IRFIL and attribute inference, through the public API."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers import CHECKOUT
from leakgrid import composed_eta, fisher_information_loss

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.normal(size=60),
        "gene": RNG.choice(["TT", "CC", "CT"], 60, p=[0.2, 0.5, 0.3]),
        "mass": RNG.normal(size=60),
    }
)
X = pd.get_dummies(PEOPLE, drop_first=True, dtype=float)[["age", "gene_CT", "gene_TT", "mass"]].to_numpy()
DOSE = X @ [1, -1, 2, 0.5] + RNG.normal(size=60)
LABELS = {"least_squares": DOSE, "logistic": DOSE > 0, "softmax": np.digitize(DOSE, [-1, 1])}
MODELS = pytest.mark.parametrize(("model", "epsilon"), [*((model, 0) for model in LABELS), ("logistic", 0.1)])


def least_squares(x=X, **options):
    return fisher_information_loss(x, DOSE, "least_squares", 0.01, **options)


@pytest.mark.parametrize("releases", [1, 4])
def test_the_efficient_attacker_of_a_label_meets_the_cramer_rao_bound(releases):
    fil, rng, row = least_squares(sigma=0.02), np.random.default_rng(1), 7
    # The attacker knows all else, so a release is a known vector plus the label times a known direction.
    hat = np.linalg.solve(X.T @ X + 0.6 * np.eye(4), X.T)
    known, direction = hat @ np.where(np.arange(60) == row, 0, DOSE), hat[:, row]
    seen = np.array([fil.release(rng) for _ in range(40_000 * releases)]).reshape(40_000, releases, 4).mean(axis=1)
    guesses = (seen - known) @ direction / (direction @ direction)
    bound = 1 / fil.attribute_eta("label")[row] ** 2 / releases
    print("variance over its bound", guesses.var() / bound)
    assert guesses.var() == pytest.approx(bound, rel=0.03)
    assert abs(guesses.mean() - DOSE[row]) < 4 * stats.sem(guesses)
    assert fil.variance_bound("label", releases)[row] == pytest.approx(bound)


@MODELS
def test_calibrating_to_a_target_gives_that_eta(model, epsilon):
    arguments = (PEOPLE, LABELS[model], model, 0.01)
    fil = fisher_information_loss(*arguments, sigma=3, adv_epsilon=epsilon)
    calibrated = fil.calibrate(0.2)
    afresh = fisher_information_loss(*arguments, sigma=calibrated.sigma, adv_epsilon=epsilon)
    assert (calibrated.eta.max(), afresh.eta.max()) == pytest.approx((0.2, 0.2))
    np.testing.assert_allclose(calibrated.dfil, afresh.dfil)
    assert fil.calibrate(0.2, "gene").attribute_eta("gene").max() == pytest.approx(0.2)
    assert composed_eta([fil.calibrate(0.2, releases=3)] * 3).max() == pytest.approx(0.2)


def test_composition_bounds_the_fisher_information_of_two_different_models():
    both = least_squares(sigma=2), fisher_information_loss(X, DOSE, "least_squares", l2=1, sigma=0.5)
    exact = [np.linalg.norm(np.vstack([each.jacobian(row) / each.sigma for each in both]), 2) for row in range(60)]
    assert (exact <= composed_eta(both) * (1 + 1e-12)).all()
    assert (composed_eta(both) <= np.sqrt(2) * np.array(exact)).all()  # since neither part exceeds the whole


def test_a_real_release_takes_its_noise_from_the_operating_system(monkeypatch):
    fil, taken = least_squares(sigma=5), []

    def seeded():
        random.seed(0)
        np.random.seed(0)
        return fil.release()

    assert not np.array_equal(seeded(), seeded())
    stream = np.random.default_rng(0)
    monkeypatch.setattr("os.urandom", lambda size: taken.append(size) or stream.bytes(size))
    noise = np.concatenate([fil.release() - fil.weights for _ in range(2000)])
    assert sum(taken) >= 7 * len(noise)
    assert stats.kstest(noise, "norm", args=(0, 5)).pvalue > 0.001


def test_bounds_are_in_the_units_that_the_columns_were_divided_by():
    units = np.array([12.0, 1, 1, 0.05])
    fil = least_squares(units=units, sigma=0.1, include_label=False)
    raw = np.array([fil.jacobian(row) / units / 0.1 for row in range(60)])
    np.testing.assert_allclose(fil.variance_bound(), np.linalg.norm(raw, 2, axis=(1, 2)) ** -2.0)
    np.testing.assert_allclose(fil.variance_bound(0), 144 / fil.attribute_eta(0) ** 2)
    np.testing.assert_allclose(fil.mse_bound(), 4 / np.square(raw).sum(axis=(1, 2)))
    np.testing.assert_allclose(least_squares().mse_bound(releases=2), 0.5 / least_squares().dfil)


def test_a_category_is_one_attribute_by_name():
    by_name, by_hand = least_squares(PEOPLE), least_squares(attributes={"gene": [1, 2], "age": 0})
    assert by_name.columns == ["age", "gene=CT", "gene=TT", "mass"]
    for attribute in ("gene", ["gene", "age"]):
        np.testing.assert_allclose(by_name.attribute_eta(attribute), by_hand.attribute_eta(attribute))
    assert (
        by_name.group_eta(PEOPLE["gene"] == "TT", "gene") > by_name.attribute_eta("gene")[PEOPLE["gene"] == "TT"].max()
    )


def test_a_frames_names_and_index_are_kept():
    frame = PEOPLE.set_axis(range(100, 40, -1)).assign(
        gene=pd.Categorical(PEOPLE["gene"].map({"CC": 11, "CT": 12, "TT": 33}))
    )
    fil = least_squares(frame, units=pd.Series({"mass": 0.05, "age": 12}))
    np.testing.assert_allclose(fil.variance_bound(), least_squares(units=[12, 1, 1, 0.05]).variance_bound())
    np.testing.assert_allclose(fil.attribute_eta([*frame.columns, "label"]), fil.eta)
    assert fil.infer_attribute("gene").index.equals(frame.index)


def test_the_white_box_learns_nothing_of_an_attribute_that_the_model_ignores():
    x = np.column_stack([DOSE, PEOPLE["gene"] == "CC"])
    fil = fisher_information_loss(x, X[:, 0] + DOSE > 0, l2=0.01, adv_epsilon=0.4)
    assert (fil.weights != 0).tolist() == [True, False]
    assert (fil.infer_attribute(1, noise=False)["white_box"] == 0.5).all()


def test_the_adversary_leaves_a_category_alone():
    fil = fisher_information_loss(PEOPLE, DOSE > 0, adv_epsilon=5)
    assert (fil.weights != 0).tolist() == [False, True, True, False]


@MODELS
@pytest.mark.parametrize("attribute", [None, "gene"])
def test_irfil_evens_out_eta(model, epsilon, attribute):
    options = {"adv_epsilon": epsilon, "sigma": 2, "l2": 0.1}
    plain = fisher_information_loss(PEOPLE, LABELS[model], model, **options)
    fair = fisher_information_loss(PEOPLE, LABELS[model], model, irfil=10, irfil_attribute=attribute, **options)
    by_paper = replace(fair, _irfil=None)  # the same fit, with its rows' weights taken as constants
    np.testing.assert_array_equal(by_paper.eta, fair.paper_eta)
    before, after = (each.attribute_eta(attribute) if attribute else each.eta for each in (plain, by_paper))
    expected = [[eta.mean(), eta.std(ddof=1), eta.max()] for eta in (before, after)]
    np.testing.assert_allclose(fair.irfil_history.loc[[0, 10]], expected, rtol=1e-5)
    assert after.std() / after.mean() < before.std() / before.mean() / 10
    assert fair.example_weights.sum() == pytest.approx(60)


@pytest.mark.parametrize("irfil", [0, 3])
def test_attribute_attacks_on_least_squares_match_their_definitions(irfil):
    fil = least_squares(PEOPLE, sigma=0.02, irfil=irfil, irfil_attribute="gene")
    found, omega = fil.infer_attribute("gene", draws=30, seed=4), fil.example_weights
    releases = fil.weights + 0.02 * np.random.default_rng(4).standard_normal((30, 4))
    variances = omega @ (X @ releases.T - DOSE[:, None]) ** 2 / (60 - 4)
    prior, codes = PEOPLE["gene"].value_counts(), {"CC": [0, 0], "CT": [1, 0], "TT": [0, 1]}
    for row, truth in enumerate(PEOPLE["gene"]):
        distances, posteriors = {}, {}
        for gene, code in codes.items():
            x = X.copy()
            x[row, 1:3] = code
            refit = np.linalg.solve((x.T * omega) @ x + 0.6 * np.eye(4), x.T @ (omega * DOSE))
            distances[gene] = np.linalg.norm(releases - refit, axis=1)
            posteriors[gene] = np.log(prior[gene]) - omega[row] * (releases @ x[row] - DOSE[row]) ** 2 / (2 * variances)
        assert found["white_box"][row] == pytest.approx((pd.DataFrame(distances).idxmin(axis=1) == truth).mean())
        assert found["black_box"][row] == pytest.approx((pd.DataFrame(posteriors).idxmax(axis=1) == truth).mean())
    assert found["baseline"].tolist() == (PEOPLE["gene"] == prior.idxmax()).tolist()
    unweighted = least_squares(PEOPLE).attribute_eta("gene")
    assert found["decile"].tolist() == (pd.qcut(unweighted, 10, labels=False) + 1).tolist()


@MODELS
def test_the_white_box_is_certain_without_noise_and_guesses_under_much(model, epsilon):
    fil = fisher_information_loss(PEOPLE, LABELS[model], model, 0.01, sigma=1e3, adv_epsilon=epsilon)
    clean = fil.infer_attribute("gene", noise=False)
    assert (clean["white_box"] == 1).all()
    assert clean["black_box"].mean() > clean["baseline"].mean()
    assert fil.infer_attribute("gene")["white_box"].mean() < 0.45


def test_the_example_in_the_docs_runs():
    scope = {}
    exec((CHECKOUT / "docs" / "defences.md").read_text("utf-8").split("```python")[1].split("```")[0], scope)
    assert scope["fil"].eta.max() == pytest.approx(0.5)
    assert scope["weights"].shape == (10,)
