"""One model's intervals, against independent arithmetic and against simulation."""

import numpy as np
import pytest
from audit_coverage import simulate
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from leakgrid_workers.audit.one_model import can_be_attacked
from leakgrid_workers.audit.over_rows import Sides, clopper_pearson
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.existing.references import assign_rows
from leakgrid_workers.signals import from_probabilities


def scored(members=300, others=200, seed=0):
    rng = np.random.default_rng(seed)
    member = rng.permutation(members + others) < members
    return (rng.normal(size=len(member)) + member).round(1), member


def test_the_auc_and_its_error_are_delongs():
    scores, member = scored()
    pairs = (np.sign(scores[member][:, None] - scores[~member]) + 1) / 2
    variance = pairs.mean(1).var(ddof=1) / 300 + pairs.mean(0).var(ddof=1) / 200
    found, _ = Sides(member).auc(Standing.of(scores, member))
    assert (found.mean, found.standard_error) == pytest.approx((roc_auc_score(member, scores), variance**0.5))


def test_rows_are_compared_within_their_own_segment():
    scores, member = scored()
    segment = np.arange(len(scores)) % 3 * 5
    standing = Standing.of(scores, member, segment)
    for each in (segment == value for value in (0, 5, 10)):
        own = each & member
        assert (standing.wins[own] / standing.rivals[own]).mean() == pytest.approx(
            roc_auc_score(member[each], scores[each])
        )
        fpr, tpr, _ = roc_curve(member[each], scores[each], drop_intermediate=False)
        assert standing.is_caught(20)[own].mean() == pytest.approx(tpr[fpr <= 0.05].max())


def test_with_people_the_error_is_that_of_resampling_people():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(200), rng.integers(1, 9, 200))
    member = people < 120
    scores = rng.normal(size=200)[people] + rng.normal(0, 0.3, len(people)) + member / 2
    rows, resampled = [np.flatnonzero(people == each) for each in range(200)], []
    for _ in range(400):
        chosen = np.concatenate([rows[each] for each in (*rng.integers(120, size=120), *rng.integers(120, 200, 80))])
        resampled.append(
            stats.mannwhitneyu(*(scores[chosen][side] for side in (member[chosen], ~member[chosen]))).statistic
            / member[chosen].sum()
            / (~member[chosen]).sum()
        )
    standing = Standing.of(scores, member)
    assert Sides(member, people).auc(standing)[0].standard_error == pytest.approx(np.std(resampled), rel=0.1)
    assert Sides(member).auc(standing)[0].standard_error < np.std(resampled) / 1.8


@pytest.mark.parametrize("hits", [0, 3, 50])
def test_clopper_and_pearsons_interval_is_scipys(hits):
    assert clopper_pearson(hits / 50, 50) == pytest.approx(tuple(stats.binomtest(hits, 50).proportion_ci()))


def test_a_rates_interval_allows_for_its_threshold():
    """With many members, nearly all of the error is the threshold's."""
    rng, truth, member = np.random.default_rng(0), stats.norm.sf(stats.norm.isf(0.01) - 1.5), np.arange(3500) < 3000
    found = [Sides(member).rate(Standing.of(rng.normal(size=3500) + 1.5 * member, member), 100) for _ in range(300)]
    assert np.mean([low <= truth <= high for _, (low, high) in found]) >= 0.93
    assert np.mean([low <= truth <= high for low, high in (clopper_pearson(rate, 3000) for rate, _ in found)]) < 0.5


@pytest.mark.parametrize("most_rows", [1, 12])
def test_a_model_that_saw_neither_side_reads_a_half(most_rows):
    mean, covered, _ = simulate(400, 100, most_rows, references=0)["leakage_auc"]
    assert abs(mean - 0.5) < 0.01
    assert covered >= 0.93


@pytest.mark.parametrize(("n", "others", "references"), [(50, 50, 4), (80, 20, 10), (20, 80, 10), (70, 31, 16)])
def test_references_train_on_n_rows_and_every_row_is_in_two_and_out_of_two(n, others, references):
    trained_on = assign_rows(n, np.arange(n + others), references)
    assert (trained_on.sum(axis=1) == n).all()
    assert min(trained_on.sum(axis=0).min(), (~trained_on).sum(axis=0).min()) >= 2
    assert (assign_rows(n, np.arange(n + others), references + 3)[:references] == trained_on).all()


def test_references_keep_a_persons_rows_together():
    people = np.repeat(np.arange(60), np.arange(60) % 5 + 1)
    trained_on = assign_rows(120, people, 12)
    assert (trained_on == trained_on[:, np.searchsorted(people, people)]).all()
    assert np.abs(trained_on.sum(axis=1) - 120).max() <= 2


@pytest.mark.parametrize(("n", "attacked"), [(990, (70, 10)), (10, (10, 70))])
def test_on_a_lopsided_split_all_of_the_smaller_side_is_attacked(n, attacked):
    trained_on = assign_rows(n, np.arange(1000), 16)
    can = can_be_attacked(trained_on)
    assert ((trained_on.sum(axis=1) == n).all(), can[:n].sum(), can[n:].sum()) == (True, *attacked)


def test_probabilities_of_zero_and_one_keep_their_order_and_their_ties():
    rng = np.random.default_rng(0)
    probabilities, y = rng.multinomial(100, [0.96, 0.03, 0.01], 500) / 100, rng.choice(3, 500, p=[0.8, 0.1, 0.1])
    found, own = from_probabilities(probabilities, y), probabilities[np.arange(500), y]
    assert {0, 1} <= set(own)
    assert (stats.rankdata(found["margin"]) == stats.rankdata(own)).all()
    assert np.abs(found["margin"]).max() == pytest.approx(np.log(1.005 / 0.005))
