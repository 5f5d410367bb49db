"""The sentences that lead a sweep's report must not say more, or less, than its numbers and flags do."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

from helpers import answer_of, from_losses, run_in_process, write_tables

TWO_DIGITS = {"kind": "digits", "classes": [3, 8]}  # 357 rows
REFERENCES = {"references": 4, "epsilon": 0}


def estimator(name, **params):
    return {"kind": "sklearn", "estimator": f"sklearn.{name}", "params": params}


def table_of(x, y):
    return {"table": pd.DataFrame(x).add_prefix("x").assign(y=y), "label": "y"}


def losses(**scales):
    """Made-up models whose members' losses are those of non-members times their method's scale."""
    rng = np.random.default_rng(0)

    def signals_for(cell, job):
        members, others = rng.exponential(size=(2, 1, job.recipe.n))
        return from_losses(members * scales[cell.axes["method"]], others)

    return signals_for


@pytest.fixture
def answered(tmp_path):
    def run(signals_for=None, **spec):
        spec = {"name": "s", "data": "digits", "model": "mlp", "repeats": 4} | spec
        sweep = run_in_process(spec, tmp_path / "home", signals_for, data_dir=tmp_path)
        return sweep, answer_of(sweep).brief

    return run


def page_of(sweep, folder):
    return html.unescape(sweep.report(folder / "report.html").read_text())


def test_with_no_intervals_nothing_is_said_to_be_absent_or_alike(answered, tmp_path):
    grid = {"n": [100, 200], "epsilon": 0.1, "method": ["standard", "trades"]}
    sweep, brief = answered(losses(standard=0.05, trades=1), grid=grid, repeats=1)
    assert sweep.results()["leakage_auc"].max() > 0.9
    assert brief.answer[0].startswith("These models may leak, but there are too few repeats to be sure")
    page = page_of(sweep, tmp_path)
    assert "too few repeats to be sure of a trend" in page
    assert [
        claim for claim in ("No leak", "interval overlaps", "no clear diff", "No attack clearly names") if claim in page
    ] == []


def test_a_size_with_few_non_members_neither_leads_nor_makes_a_trend(answered, tmp_path):
    sweep, brief = answered(data=TWO_DIGITS, model="logistic", grid={"n": [170, 350]}, audit=REFERENCES)
    sound, inflated = sweep.results()["leakage_auc"]
    assert inflated > sound
    assert f"The leakage AUC is {sound:.3f} (" in brief.answer[0]
    assert f"It is {inflated:.3f} for standard training at n = 350, but too few non-members" in brief.answer[0]
    assert "From n = 350, too few non-members inflate the leakage" in page_of(sweep, tmp_path)


def test_few_non_members_do_not_hide_a_leak_that_the_loss_attack_shows(answered):
    data = table_of(*make_classification(300, 10, flip_y=0.6, random_state=0))
    # Only the larger size has enough rows to split a node, so only it memorises.
    trees = estimator("ensemble.ExtraTreesClassifier", n_estimators=10, min_samples_split=21)
    sweep, brief = answered(data=data, model=trees, grid={"n": [20, 250]}, audit=REFERENCES)
    flagged = sweep.results().iloc[1]
    assert "few_nonmembers" in flagged["flags"]
    assert f"The loss attack isn't, and its AUC is {flagged['membership_auc']:.3f}" in brief.answer[0]


@pytest.mark.parametrize(
    ("grid", "start"),
    [
        ({"n": [100, 340], "model.params.max_depth": [2, 20]}, "At n = 100, standard"),
        (
            {"n": 100, "audit.references": [0, 4], "model.params.max_depth": [2, 20]},
            "At n = 100, audit.references = 4,",
        ),
    ],
)
def test_defences_are_ranked_where_they_were_measured_best(answered, grid, start):
    forest, verdict = (
        estimator("ensemble.RandomForestClassifier", n_estimators=3),
        {"baseline": {"model.params.max_depth": 20}},
    )
    _, brief = answered(data=TWO_DIGITS, model=forest, grid=grid, verdict=verdict, audit=REFERENCES, repeats=2)
    assert brief.answer[1].startswith(start)
    assert any(text.startswith("In 2 of 4 cells: Stronger") for text in brief.cautions) == ("audit.references" in grid)


def test_a_release_is_told_at_a_size_with_enough_non_members(answered):
    grid = {"n": [40, 340], "release.noise_std": [None, 0.001]}
    _, brief = answered(data=TWO_DIGITS, model="least_squares", grid=grid, audit=REFERENCES, repeats=2)
    assert "At n = 40:" in brief.answer[0]
    assert "on average over the repeats" in brief.answer[1]


def test_one_repeat_does_not_say_that_high_and_low_fil_are_alike(answered, tmp_path):
    write_tables(tmp_path)
    settings = {"release": {"noise_std": 0.01}, "audit": {"attribute": "vkorc1", "attribute_draws": 2}}
    _, brief = answered(data="iwpc", model="least_squares", grid={"n": 50}, repeats=1, **settings)
    assert brief.answer[2].startswith("There are too few repeats to say whether the rows with the highest η")


def test_an_auc_under_a_half_is_neither_no_leak_nor_the_best_defence(answered):
    _, brief = answered(losses(standard=10), grid={"n": 200})
    assert "by scoring lower, so something is amiss" in brief.answer[0]
    assert any("an attacker can swap the answers" in text for text in brief.cautions)
    grid = {"n": 200, "epsilon": 0.1, "method": ["standard", "trades"]}
    assert (
        answered(losses(standard=0.7, trades=10), grid=grid, seed=1)[1]
        .answer[1]
        .startswith("At n = 200, standard leaks least")
    )


def test_canaries_that_leak_are_never_no_leak(answered):
    x, y = make_classification(1500, 6, class_sep=8, flip_y=0, n_clusters_per_class=1, random_state=0)
    nearest = estimator("neighbors.KNeighborsClassifier", n_neighbors=1)
    sweep, brief = answered(data=table_of(x, y), model=nearest, grid={"n": 500}, audit={"canaries": 8})
    row = sweep.results().iloc[0]
    assert row["leakage_auc_high"] < 0.55 < row["canary_auc_low"]
    assert brief.answer[0].startswith("These models leak")
    assert f"the AUC is {row['canary_auc']:.3f}" in brief.answer[-1]


def test_the_answer_gives_the_leakage_by_person(answered):
    rng = np.random.default_rng(0)
    data = table_of(rng.normal(size=(800, 5)), rng.integers(2, size=800)) | {"group": "person"}
    data["table"]["person"] = [f"p{row // 10}" for row in range(800)]
    sweep, brief = answered(data=data, model=estimator("tree.DecisionTreeClassifier", max_depth=4), grid={"n": 300})
    assert (
        f"a person's rows to go on, the AUC is at least {sweep.results()['person_leakage_auc'][0]:.3f}"
        in brief.answer[0]
    )


def test_a_regressor_that_learns_nothing_is_flagged_and_not_recommended(answered):
    x = np.random.default_rng(0).normal(size=(400, 5))
    data, grid = table_of(x, 1000 + 50 * x.sum(axis=1)), {"n": 30, "model.params.alpha": [0.1, 10000]}
    sweep, brief = answered(data=data, model=estimator("linear_model.Ridge"), grid=grid)
    assert sweep.results()["flags"].str.contains("underfitted").tolist() == [False, True]
    assert not any("10000" in step for step in brief.next_steps)


def test_a_count_of_verdicts_comes_with_their_flags(answered):
    grid = {"n": 200, "epsilon": [0.1, 0.2], "method": ["standard", "fgsm"]}
    _, brief = answered(losses(standard=0.05, fgsm=1), grid=grid)
    assert "leakage is less in 2. Flags cast doubt on 2 of these verdicts (underfitted" in brief.answer[1]
