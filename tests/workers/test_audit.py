from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from helpers import from_losses, job_for, signals_of
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.audit.flags import UNTRIED
from leakgrid_workers.audit.intervals import estimate
from leakgrid_workers.audit.measures import auc, tpr_at
from leakgrid_workers.base.arrays import pack, unpack
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.jobs.job import execute
from leakgrid_workers.settings.models import LinearLoss, Logistic, Mlp
from leakgrid_workers.signals import Signals
from leakgrid_workers.solvers.softmax import fit_softmax, log_odds

ATTACKS = ["malt_median", "malt_mean"]


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([1, 5, 10**6]), size=st.sampled_from([100, 250, 1000]))
def test_roc_summaries_match_scikit_learn(seed, levels, size):
    rng = np.random.default_rng(seed)
    members, others = rng.integers(levels, size=(3, size)) * 1.2, rng.integers(levels, size=(3, size))
    truth = np.arange(2 * size) < size
    for repeat, scores in enumerate(np.hstack([members, others])):
        false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
        assert auc(members, others)[repeat] == pytest.approx(roc_auc_score(truth, scores))
        assert tpr_at(members, others, 100)[repeat] == pytest.approx(true[false <= 0.01].max())


@pytest.mark.parametrize("paired", [False, True])
def test_intervals_are_students_t_over_the_units(paired):
    values = np.random.default_rng(0).normal(size=10)
    units = values.reshape(-1, 1 + paired).mean(axis=1)
    assert estimate(values, paired).interval() == pytest.approx(stats.ttest_1samp(units, 0).confidence_interval())


def test_tiny_values_keep_their_interval():
    values = np.random.default_rng(0).random(6)
    expected = np.array(estimate(values, False).interval()) * 1e-200
    np.testing.assert_allclose(estimate(values * 1e-200, False).interval(), expected)


def test_thresholds_come_from_the_partner():
    # Repeat 0 gets τ = (10 + 20)/2 from repeat 1 and calls everything a member. Repeat 1 gets τ = 3.5.
    signals = from_losses([[1, 2, 3], [3, 10, 11]], [[4, 5, 6], [19, 20, 21]])
    metrics = audit(signals, 2, ATTACKS).metrics
    assert metrics["membership_accuracy"] == pytest.approx((1 / 2 + 4 / 6) / 2)
    assert metrics["mia_malt_mean_accuracy"] == 0.5  # τ = 8 and τ = 2
    assert metrics["membership_auc"] == 1
    assert metrics["loss_gap"] == pytest.approx((3 + 12) / 2)


def test_what_cannot_be_measured_is_left_out():
    losses = np.random.default_rng(0).random((2, 2, 100))
    result = audit(from_losses(*losses), 2, ATTACKS)
    assert {"loss_gap_low", "mia_malt_mean_tpr_at_1pct"} <= result.metrics.keys()
    assert not {"membership_accuracy_low", "mia_malt_mean_tpr_at_0p1pct", "fil_mean"} & result.metrics.keys()
    assert "few_repeats" in result.flags
    assert "loss_gap_low" not in audit(from_losses(*losses, overlap=0.1), 2, ATTACKS).metrics


def test_an_odd_repeats_partner_is_only_a_shadow():
    signals = from_losses([[1], [1], [1], [100]], [[2], [2], [2], [200]])
    assert audit(signals, 3, ATTACKS).metrics["train_loss"] == 1


def test_only_as_many_members_are_audited_as_there_are_non_members():
    metrics = audit(from_losses([[1, 1, 9, 9]] * 2, [[2, 2]] * 2), 2, ATTACKS).metrics
    assert (metrics["audited_per_side"], metrics["membership_auc"], metrics["train_loss"]) == (2, 1, 5)


def test_a_constant_model_scores_one_half_and_agreeing_repeats_are_not_certainty():
    metrics = audit(from_losses(np.ones((4, 10)), np.ones((4, 10))), 4, ATTACKS).metrics
    assert metrics["membership_accuracy"] == metrics["membership_auc"] == 0.5
    wilson = stats.binomtest(20, 40).proportion_ci(method="wilson")
    assert (metrics["membership_accuracy_low"], metrics["membership_accuracy_high"]) == pytest.approx(wilson)


def test_a_sign_is_never_flipped():
    assert audit(from_losses([[5, 6]] * 2, [[1, 2]] * 2), 2, ATTACKS).metrics["membership_accuracy"] == 0


@pytest.fixture(scope="module")
def stranger():
    """A pool of real digits, and its losses under a model trained on other digits."""
    digits = open_source(Digits(), [])
    x = digits.stored.reshape(-1, 64) / 16
    weights = fit_softmax(x[:100], digits.labels[:100], 10, 1e-3)
    pool = replace(digits, stored=digits.stored[100:], labels=digits.labels[100:], ids=digits.ids[100:])
    return pool, np.logaddexp(0, -log_odds(x @ weights.T, digits.labels))


@pytest.mark.parametrize("repeats", [4, 20])
@pytest.mark.parametrize("n", [10, 100, 600])
def test_intervals_cover_one_half_for_a_model_that_never_saw_the_data(stranger, n, repeats):
    pool, losses = stranger
    names = ["mia_malt_median_accuracy", "mia_malt_mean_accuracy", "membership_auc"]
    means, covered = [], []
    for seed in range(500):
        rows = [pool.draw(seed, n, repeat) for repeat in range(repeats)]
        ids = np.stack([each.ids for each in rows])
        signals = from_losses(losses[ids[:, :n]], losses[ids[:, n:]], ids, rows[0].shadow_overlap)
        metrics = audit(signals, repeats, ATTACKS).metrics
        means.append([metrics[name] for name in names])
        covered.append([metrics[f"{name}_low"] <= 0.5 <= metrics[f"{name}_high"] for name in names])
    print("coverage", np.mean(covered, axis=0))
    assert (np.mean(covered, axis=0) >= 0.9).all()
    assert (np.abs(np.mean(means, axis=0) - 0.5) < 4 * stats.sem(means)).all()


def test_a_fixed_split_adds_the_error_of_its_rows():
    rng = np.random.default_rng(0)
    losses = rng.exponential(size=2200)
    ids = np.stack([np.r_[rng.permutation(2000)[:200], 2000 + rng.permutation(200)] for _ in range(6)])
    signals = from_losses(losses[ids[:, :200]], losses[ids[:, 200:]], ids, overlap=0.5)
    metrics = audit(signals, 6, ATTACKS, fixed_split=True).metrics
    # Every repeat has the same test rows, so their spread alone would give an interval of no width.
    expected = stats.t.ppf(0.975, 2) * stats.sem(losses[2000:])
    assert metrics["test_loss_high"] - metrics["test_loss"] == pytest.approx(expected, rel=0.15)


def test_a_pooled_threshold_adds_its_own_error():
    rng = np.random.default_rng(0)

    def batch(count):
        return from_losses(rng.normal(0, 1, (count, 5)), rng.normal(2, 1, (count, 5)))

    truth = (0.5 + stats.norm.cdf(2)) / 2
    trials = [audit(batch(1000), 1000, ATTACKS, shadow_batch=batch(20)).metrics for _ in range(60)]
    assert np.mean([m["mia_malt_mean_accuracy_low"] < truth < m["mia_malt_mean_accuracy_high"] for m in trials]) > 0.8


def test_fgsm_training_that_only_looks_robust_is_flagged():
    def audited(method, epsilon):
        job = job_for(Digits(), Mlp(hidden=[128, 128]), 100, method, epsilon, epochs=200)
        return audit(Signals.join([signals_of(replace(job, first=repeat)) for repeat in range(2)]), 2, ATTACKS)

    broken = audited("fgsm", 0.3)
    assert broken.flags == ["catastrophic_overfitting", "few_repeats", UNTRIED]
    assert broken.metrics["train_fgsm_accuracy"] > 0.6
    assert broken.metrics["robust_accuracy"] < 0.1  # which is PGD's verdict, whatever the method
    assert audited("fgsm", 0.1).flags == ["few_repeats", UNTRIED]


def test_one_useless_repeat_among_good_ones_is_flagged():
    members = np.array([[0.1] * 10] * 5 + [[0.1] * 2 + [3] * 8])
    result = audit(from_losses(members, members + 1), 6, ATTACKS)
    assert result.metrics["train_accuracy"] > 0.8
    assert "underfitted" in result.flags


def test_a_weak_model_is_flagged_and_nan_logits_are_an_error():
    job = job_for(Digits(), Mlp(), 100, epochs=1)
    assert "underfitted" in audit(Signals.join([signals_of(replace(job, first=k)) for k in range(2)]), 2, ATTACKS).flags
    source = open_source(Digits(), [])
    weights = {name: values * np.nan for name, values in unpack(execute(job, source).weights).items()}
    with pytest.raises(NumericalError, match="NaN"):
        execute(job, source, weights=pack(weights))


def gaussian_audit(n, method, epsilon, repeats, **train):
    job = replace(job_for(Gaussian(), LinearLoss(), n, method, epsilon, **train), count=repeats)
    return audit(signals_of(job), repeats, ATTACKS, shadow_batch=signals_of(replace(job, scoring=None)))


def test_gaussian_membership_accuracy_matches_a_plain_simulation():
    z = np.random.default_rng(0).normal(1, 1, size=(2, 4000, 5, 100))
    theta = np.sign(z[0].mean(axis=1)) * (np.abs(z[0].mean(axis=1)) > 0.5)
    inside, outside = -(z * theta[:, None]).sum(axis=-1)
    threshold = (np.median(inside) + np.median(outside)) / 2
    expected = ((inside <= threshold).mean() + (outside > threshold).mean()) / 2
    assert gaussian_audit(5, "robust_exact", 0.5, 2000).metrics["membership_accuracy"] == pytest.approx(
        expected, abs=0.017
    )


def test_descent_that_stops_short_is_flagged_and_gets_no_fil():
    result = gaussian_audit(2, "standard", 0, 20, epochs=200, lr=0.001, schedule="constant")
    assert "not_converged" in result.flags
    assert "fil_mean" not in result.metrics
    assert "fil_mean" in gaussian_audit(2, "standard", 0, 20).metrics


def test_a_gap_that_descent_has_moved_is_flagged_though_most_weights_are_right():
    short = gaussian_audit(20, "pgd", 0.5, 500, epochs=60)
    assert short.metrics["distance_to_minimiser"] < 0.05
    assert "not_converged" in short.flags
    assert gaussian_audit(20, "pgd", 0.5, 500).flags == [UNTRIED]

    leftover = gaussian_audit(2, "pgd", 4, 500)
    assert leftover.flags == ["descent_bias", UNTRIED]
    corrected = [leftover.metrics[f"loss_gap_{end}"] - leftover.metrics["descent_bias"] for end in ("low", "high")]
    assert np.mean(corrected) == pytest.approx(0.0035, abs=corrected[1] - corrected[0])


def test_an_undefined_fil_is_empty_and_costs_the_cell_nothing_else():
    job = job_for(Digits(classes=[3, 8]), Logistic(), 1, "pgd", 0.25)  # some pixel is exactly ε
    result = audit(Signals.join([signals_of(replace(job, first=repeat)) for repeat in range(6)]), 6, ATTACKS)
    assert "no_fil_undefined" in result.flags
    assert "fil_mean" not in result.metrics
    assert "membership_accuracy" in result.metrics
