import numpy as np
import pytest
from scipy import stats

from helpers import from_losses
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.audit.intervals import LEVEL, Sample, difference


def sample(values, paired=False):
    return Sample(np.array(values, float), paired, np.empty(0))


@pytest.mark.parametrize("paired", [False, True])
def test_a_difference_is_the_paired_t_test_over_units(paired):
    first, second = np.random.default_rng(0).random((2, 8))
    expected = stats.ttest_rel(*(values.reshape(-1, 1 + paired).mean(axis=1) for values in (first, second)))
    found = difference(sample(first, paired), sample(second, paired), 100)
    assert found.interval() == pytest.approx(tuple(expected.confidence_interval()))


def test_units_that_agree_exactly_are_not_certainty():
    assert difference(sample([1, 1]), sample([0.75, 0.75]), 4).interval(0.3)[0] < 0
    assert difference(sample([1] * 6), sample([0.75] * 6), 6000).interval(1e-4)[0] > 0


def test_rows_that_both_methods_share_cancel_in_a_fixed_split():
    rng = np.random.default_rng(0)
    ids = np.stack([np.r_[rng.permutation(500)[:100], 500 + rng.permutation(100)] for _ in range(4)])

    def gap(losses):
        signals = from_losses(losses[ids[:, :100]], losses[ids[:, 100:]], ids, overlap=0.5)
        return audit(signals, 4, ["malt_median"], fixed_split=True).details.samples["test_loss"]

    hardness, change = rng.normal(0, 10, 600), rng.normal(0, 1, 600)
    found = difference(gap(hardness + change), gap(hardness), None)
    # Every repeat gives the same difference, so only the bootstrap knows that other test rows would not.
    assert found.standard_error == pytest.approx(stats.sem(change[500:]), rel=0.2)


@pytest.mark.parametrize(("n", "repeats"), [(3, 4), (50, 6)])
def test_methods_that_leak_alike_rarely_get_any_verdict(n, repeats):
    rng, metrics, wrong = np.random.default_rng(0), ["membership_auc", "membership_accuracy"], []
    for _ in range(200):
        rows = rng.normal(size=(2, repeats, n)) + np.array([0, 1])[:, None, None]
        standard, *methods = (
            audit(from_losses(*rows + rng.normal(0, 0.5, rows.shape)), repeats, ["malt_median"]).details.samples
            for _ in range(5)
        )
        found = [[difference(each[name], standard[name], n * repeats) for each in methods] for name in metrics]
        wrong.append([any(np.prod(each.interval(LEVEL / len(methods))) > 0 for each in row) for row in found])
    print("share of sweeps with a wrong verdict", np.mean(wrong, axis=0))
    assert all(stats.binomtest(count, 200, LEVEL, "greater").pvalue > 0.01 for count in np.sum(wrong, axis=0))
