"""A search's spec, ranking and proposals, with no Ray."""

from dataclasses import replace

import pytest

import gaussian_search
from leakgrid import InputError
from leakgrid.engine.rounds import Lattice
from leakgrid.findings.gate import Check
from leakgrid.findings.judge import judge
from leakgrid.findings.winner import demands_on, stands
from leakgrid.plans.plan import make_plan
from leakgrid.plans.winner import winner_plan
from leakgrid.results.trials import frontier_table
from leakgrid.spec.model import Search
from leakgrid.store.home import Home
from leakgrid.words.answer import brief
from made_up import made_up_cell, made_up_results

SPEC = {
    "name": "search",
    "data": "digits",
    "model": "mlp",
    "grid": {"n": 30, "epsilon": [0.1, 0.2], "train.lr": [0.01, 0.1]},
    "search": {"min_test_accuracy": 0.8},
}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def cell(position, auc, accuracy):
    made = made_up_cell(position, auc or 0, None, status="finished" if auc else "failed", test_accuracy=accuracy)
    return replace(made, position=position)


def test_cells_rank_by_floors_and_then_by_their_leakage_on_either_side_of_chance():
    cells = [
        cell(0, 0.51, 0.7),
        cell(1, 0.9, 0.9),
        cell(2, 0.30, 0.9),
        cell(3, 0.60, 0.8),
        cell(4, None, None),
        cell(5, 0.52, 0.6),
    ]
    table = frontier_table(cells, Search(min_test_accuracy=0.8))
    assert table.index.tolist() == [3, 2, 1, 0, 5, 4]
    assert table.index[table["chosen"]].tolist() == [3]
    assert sorted(table.index[table["on_frontier"]]) == [0, 2, 3]
    assert table.loc[1, ["metric", "leakage"]].tolist() == ["leakage_auc", 0.9]
    assert not frontier_table(cells, Search(min_test_accuracy=0.95))["chosen"].any()


def test_a_trial_is_not_under_the_limit_if_its_mirror_image_could_be_over_it():
    trials = [made_up_cell(1, 0.47, 0.1), made_up_cell(2, 0.55, 0.02)]
    table = frontier_table(made_up_results(trials).cells, Search(max_leakage_auc=0.6)).sort_index()
    assert table["is_under_limit"].tolist() == table["chosen"].tolist() == [False, True]


def test_a_search_whose_cells_all_failed_does_not_blame_the_floor():
    results = made_up_results([cell(0, None, None)], "search")
    assert brief(results, judge(results)).answer == ["No way of training has finished, so nothing was measured."]


def test_the_answer_names_the_cell_that_was_measured_again_even_if_another_now_ranks_first():
    results = made_up_results([cell(10, 0.55, 0.9), cell(20, 0.6, 0.9)], "search")
    results = replace(results, fresh=[made_up_cell(20, 0.62, 0.01)])
    first, second = brief(results, judge(results)).answer
    assert ("0.620" in first, "chose standard training at n = 20" in second) == (True, True)


def test_proposals_reach_the_analytic_optimum_from_twenty_seeds_and_repeat_no_cell(home):
    floor, truth = gaussian_search.truth()
    cells = make_plan(gaussian_search.spec(floor), home).cells
    lattice, scores = Lattice(cells), [truth[each.axes["epsilon"], each.axes["method"]] for each in cells]
    for seed in range(20):
        tried = []
        while len(tried) < 24:
            tried = sorted(tried + lattice.propose(tried, 4, seed), key=scores.__getitem__)
        assert (len(set(tried)), scores[tried[0]]) == (24, min(scores)), seed
    assert lattice.propose(tried, 4, 0) == lattice.propose(tried, 4, 0)


@pytest.mark.parametrize("position", [0, 4])
def test_the_winner_keeps_its_recipe_and_its_attack_and_shares_no_model_with_the_search(home, position):
    plan = make_plan(SPEC, home)
    again, chosen = winner_plan(plan, position), plan.cells[position]
    (fresh,) = again.cells
    assert (fresh.axes, fresh.scoring) == (chosen.axes, chosen.scoring)
    assert fresh.recipe.model_copy(update={"seed": 0}) == chosen.recipe
    assert not again.models.keys() & plan.models.keys()
    assert again.spec.name == f"search winner {plan.sweep_id[:8]}"


def test_a_floor_is_judged_by_the_whole_interval():
    row = {"test_accuracy_low": 0.7, "test_accuracy_high": 0.9}
    found = [demands_on(row, Search(min_test_accuracy=floor), []) for floor in (0.7, 0.8, 0.91)]
    assert list(map(stands, found)) == [True, True, False]
    verdicts = [each["test_accuracy"] for each in found]
    assert verdicts == ["met", "inconclusive", "missed"]


@pytest.mark.parametrize(("limit", "verdict"), [(0.66, "met"), (0.6, "inconclusive"), (0.52, "missed")])
def test_so_is_a_limit_which_must_surely_hold(limit, verdict):
    row = {"leakage_auc_low": 0.55}
    found = demands_on(row, Search(max_leakage_auc=limit), [Check(row, "leakage_auc", "most", limit, 0.6, 0.65)])
    assert (found, stands(found)) == ({"leakage_auc": verdict}, verdict == "met")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search={trials: 3}", "needs min_test_accuracy or min_robust_accuracy"),
        ("search.min_test_accuracy=90", "must be at most 1"),
        ("search.min_robust_accuracy=0.5", "needs audit.epsilon"),
        ("search.minimise=fil_mean", "'fil_mean' is not known"),
        ("search.minimise=strongest_auc", "leakage_auc"),
        ("search.minimize=loss_gap", "Did you mean 'minimise'"),
        ("grid.seed=[0, 1]", "how to measure"),
        ("grid.audit.pgd_steps=[1, 20]", "how to measure"),
    ],
)
def test_a_search_that_would_mislead_is_refused(home, override, message):
    with pytest.raises(InputError, match=message):
        make_plan(SPEC, home, [override])


def test_run_and_search_each_refuse_the_others_spec(project):
    assert "Use leakgrid search" in project.write(SPEC).call("run", "spec.yaml", status=2).stderr
    assert "needs a floor" in project.call("search", "spec.yaml", "--set=search=null", status=2).stderr
    assert not (project.folder / ".leakgrid").exists()
