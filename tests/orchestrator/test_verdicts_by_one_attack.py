"""Verdicts by one attack, on sweeps whose models are made up so that the right answer is known."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from helpers import from_losses, run_in_process
from leakgrid import InputError
from leakgrid.terminal.verdicts import print_verdicts
from leakgrid.words.verdicts import answer, qualified
from leakgrid_workers.base.errors import NumericalError

SPEC = {"name": "made-up", "data": "digits", "model": "mlp", "repeats": 8, "verdict": {"metric": "membership_auc"}}


def sweep_of(folder, losses, grid=None, **more):
    """`losses[method](noise)` gives the members' and the non-members' losses from uniform noise."""

    def signals_for(cell, job):
        noise = np.random.default_rng([job.first, job.recipe.n]).random((2, 1, job.recipe.n))
        return from_losses(*losses[cell.axes["method"]](noise))

    grid = {"n": [200], "epsilon": [0.1], "method": list(losses), **(grid or {})}
    return run_in_process(SPEC | {"grid": grid} | more, folder, signals_for)


def shifted(gap, floor=0.0):
    return lambda noise: (floor + noise[0] / 2, floor + gap + noise[1] / 2)


def verdicts_of(table):
    return {row["method"]: qualified(row) for row in table.to_dict("records")}


def test_each_method_gets_the_verdict_of_a_paired_test_on_the_per_example_rows(tmp_path):
    losses = {"standard": shifted(0.1), "fgsm": shifted(0.07), "fgsm_rs": shifted(0.1), "pgd": shifted(0.13)}
    sweep = sweep_of(tmp_path, losses)
    table = sweep.verdicts()
    assert verdicts_of(table) == {"fgsm": "leaks less", "fgsm_rs": "inconclusive", "pgd": "leaks more"}

    models = sweep.examples().groupby(["method", "repeat"])
    aucs = models.apply(lambda rows: roc_auc_score(rows["member"], -rows["loss"]))
    expected, pgd = stats.ttest_rel(aucs["pgd"], aucs["standard"]), table.iloc[-1]
    assert (pgd["baseline_value"], pgd["value"]) == pytest.approx((aucs["standard"].mean(), aucs["pgd"].mean()))
    assert (pgd["difference_low"], pgd["difference_high"]) == pytest.approx(expected.confidence_interval(1 - 0.05 / 3))


def test_a_cell_is_compared_with_the_standard_cell_of_its_own_setting(tmp_path):
    grid = {"n": [20, 50], "epsilon": [0, 0.1, 0.2], "repeats": [2, 4]}
    sweep = sweep_of(tmp_path, {"standard": shifted(0.1), "pgd": shifted(0.2)}, grid, repeats=None)
    table, cells = sweep.verdicts(), sweep.results()
    assert (len(table), set(table["epsilon"])) == (8, {0.1, 0.2})
    joined = table.merge(cells[cells["method"] == "standard"], on=["n", "repeats"])
    assert joined["baseline_value"].equals(joined["membership_auc"])


def test_one_repeat_gives_no_verdict_however_large_the_difference(tmp_path):
    table = sweep_of(tmp_path, {"standard": shifted(0), "pgd": shifted(0.5)}, repeats=1).verdicts()
    assert table["difference"][0] > 0.4
    assert verdicts_of(table) == {"pgd": "inconclusive (few repeats)"}


def test_a_useless_model_never_reads_as_simply_private(tmp_path, capsys):
    sweep = sweep_of(tmp_path, {"standard": shifted(0.3), "pgd": shifted(0, floor=2)})
    table = sweep.verdicts()
    print_verdicts(table)
    assert "leaks less (underfitted)" in capsys.readouterr().out
    assert answer(table)[0].endswith("(pgd, ε = 0.1) leaks less than standard training at n = 200 (underfitted).")


def test_the_verdict_follows_the_attack_where_the_loss_gap_moves_the_other_way(tmp_path):
    def outliers(noise):
        return noise[0] / 2, noise[1] / 2 + 100 * (noise[1] > 0.95)

    sweep = sweep_of(tmp_path, {"standard": shifted(0.2), "pgd": outliers})
    standard, pgd = sweep.results().to_dict("records")
    assert pgd["loss_gap_low"] > standard["loss_gap_high"]
    assert verdicts_of(sweep.verdicts()) == {"pgd": "leaks less"}


def test_a_score_under_one_half_is_not_called_less_leakage(tmp_path):
    table = sweep_of(tmp_path, {"standard": shifted(0.02), "pgd": lambda noise: shifted(0.15)(noise)[::-1]}).verdicts()
    assert table["difference_high"][0] < 0
    assert verdicts_of(table) == {"pgd": "inconclusive (below chance)"}


def test_the_verdict_is_of_the_metric_that_was_asked_for(tmp_path):
    def overlapping_tails(noise):
        """Worse by AUC than `shifted(0.25)`, and better at a threshold."""
        return noise[0] / 100 + 0.6 * (noise[0] > 0.82), 0.3 + noise[1] / 100

    sweep = sweep_of(tmp_path, {"standard": shifted(0.25), "pgd": overlapping_tails})
    assert verdicts_of(sweep.verdicts()) == {"pgd": "leaks less"}
    assert verdicts_of(sweep.verdicts("membership_accuracy")) == {"pgd": "leaks more"}


def test_a_failed_cell_has_no_verdict_but_still_counts_in_the_correction(tmp_path):
    def diverges(noise):
        raise NumericalError("diverged")

    table = sweep_of(tmp_path, {"standard": shifted(0.1), "fgsm": diverges, "pgd": shifted(0.2)}).verdicts()
    assert verdicts_of(table) == {"fgsm": "(unfinished)", "pgd": "leaks more"}
    assert table["confidence"][1] == 1 - 0.05 / 2


def test_what_cannot_be_measured_has_no_verdict_and_the_correction_counts_a_shared_model_once(tmp_path):
    losses = {"standard": shifted(0.1), "fgsm": shifted(0.2), "pgd": shifted(0.2)}
    sweep = sweep_of(tmp_path, losses, {"n": [20, 100]}, model="logistic", data={"kind": "digits", "classes": [0, 1]})
    table = sweep.verdicts("mia_malt_median_tpr_at_1pct")
    assert list(map(qualified, table.to_dict("records"))) == ["(not measured)"] * 2 + ["leaks more"] * 2
    assert table["confidence"].dropna().tolist() == [1 - 0.05 / 2] * 2


def test_a_leak_through_what_descent_left_behind_says_so(tmp_path):
    grid = {"n": 5, "epsilon": [0.5, 4], "method": ["standard", "pgd"]}
    sweep = run_in_process(SPEC | {"data": "gaussian", "model": "linear_loss", "grid": grid, "repeats": 100}, tmp_path)
    found = [qualified(row) for row in sweep.verdicts().to_dict("records")]
    assert found == ["leaks more", "leaks more (leftover weights)"]


@pytest.mark.parametrize(("n", "noise", "epsilon"), [(1, 0, 4), (5, 0.1, 4), (5, 0.25, 0.8)])
def test_leftover_weights_are_flagged_also_where_fil_is_empty_for_another_reason(tmp_path, n, noise, epsilon):
    """Flipping a quarter of the labels halves the mean that ε is up against."""
    grid = {"n": n, "epsilon": [0.3, epsilon], "method": ["standard", "pgd", "robust_exact"]}
    data = {"kind": "gaussian", "d": 10, "label_noise": noise}
    table = run_in_process(SPEC | {"data": data, "model": "linear_loss", "grid": grid}, tmp_path).verdicts()
    flagged = table[table["flags"].str.contains("leftover_weights", na=False)]
    assert flagged[["method", "epsilon"]].values.tolist() == [["pgd", epsilon]]


def test_an_unknown_metric_is_refused_and_a_sweep_without_standard_has_nothing_to_compare(tmp_path):
    sweep = sweep_of(tmp_path, {"pgd": shifted(0.1)})
    assert sweep.verdicts().empty
    with pytest.raises(InputError, match=r"'mia_lira_auc' is not known"):
        sweep.verdicts("mia_lira_auc")
