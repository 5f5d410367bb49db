"""The first screen says what was asked, how large a leak is, and never reads an open question as equality."""

import re
from dataclasses import replace

import numpy as np
import pytest

from helpers import answer_of, from_losses, run_in_process, write_tables
from leakgrid.findings.judge import judge
from leakgrid.findings.remedies import WHITE_BOX
from leakgrid.store.home import Home
from leakgrid.terminal.verdicts import show_verdicts
from leakgrid.words import defences, leak, release
from leakgrid.words.answer import brief
from made_up import around, made_up_cell, made_up_results, made_up_subgroup, store

GRID = {"n": [50, 200], "epsilon": 0.1, "method": ["standard", "fgsm"]}
SPEC = {"name": "first", "data": "digits", "model": "mlp", "grid": GRID, "repeats": 6}


def leaking(leak_of):
    def signals_for(cell, job):
        noise = np.random.default_rng([job.first, len(cell.name)]).normal(size=(2, 1, job.recipe.n))
        return from_losses(np.exp(noise[0] - leak_of(cell.axes)), np.exp(noise[1]))

    return signals_for


def said_of_an_audit(auc, **more):
    results = made_up_results([made_up_cell(2000, auc, 0.015, **more)], "audit")
    return brief(results, judge(results))


def test_a_sweep_opens_with_its_question_its_size_and_how_sure_that_is(tmp_path):
    sweep = run_in_process(SPEC, tmp_path, leaking(lambda axes: 0.5 + (axes["n"] == 200 and axes["method"] == "fgsm")))
    first, row = answer_of(sweep).brief.answer[0], sweep.verdicts().iloc[1]
    assert first.startswith("Adversarial training (fgsm, ε = 0.1) leaks more than standard training at n = 200")
    assert "too little evidence to tell which leaks more at n = 50" in first
    assert "Stronger attacks were not tried, and could change this." in first
    assert f"{row['value']:.3f} against {row['baseline_value']:.3f}" in first
    assert f"between {row['difference_low']:+.3f} and {row['difference_high']:+.3f}" in first


def test_many_settings_get_an_answer_before_any_count_and_one_table_of_80_columns(tmp_path, capsys, monkeypatch):
    grid = GRID | {
        "epsilon": [0.1, 0.2],
        "method": ["standard", "fgsm", "fgsm_rs", "pgd"],
        "train.weight_decay": [0, 1],
    }
    leaks = {"standard": 1, "fgsm": 3, "fgsm_rs": 1, "pgd": 0.2}
    sweep = run_in_process(SPEC | {"grid": grid}, tmp_path, leaking(lambda axes: leaks[axes["method"]]))
    assert answer_of(sweep).brief.answer[0].startswith("Some settings leak more than standard training, and some less.")
    monkeypatch.setenv("COLUMNS", "80")
    show_verdicts(sweep.verdicts(), "table")
    lines = capsys.readouterr().out.splitlines()
    assert (sum(line.startswith("──") for line in lines), max(map(len, lines)) <= 80) == (1, True)
    assert sum(bool(re.search(r"\d \[[+-][\d.]+, [+-][\d.]+\]", line)) for line in lines) == len(sweep.verdicts())
    show_verdicts(sweep.verdicts().assign(test_accuracy_difference=np.nan), "table")
    assert ("change" in " ".join(lines), "change" in capsys.readouterr().out) == (True, False)
    assert not any(re.match(r"[a-z]: ", line) for line in lines)


def test_an_audits_words_follow_the_size_of_its_leak():
    small, middling, large = map(said_of_an_audit, (0.54, 0.62, 0.88))
    assert small.answer[0].startswith("The model leaks a little about which rows")
    assert "It meets the suggested limit of 0.6" in small.answer[1]
    assert small.next_steps[0].startswith("The leak is small")
    assert not any("don't release" in step for step in small.next_steps)
    assert middling.answer[0].startswith("The model leaks which rows")
    assert large.answer[0].startswith("The model leaks a lot about which rows")
    assert "It is clearly over the suggested limit of 0.6" in large.answer[1]
    assert "don't release" in large.next_steps[0]


@pytest.mark.parametrize(
    "more",
    [
        {"references": 0},
        {"flags": ["references_unlike"]},
        {"subgroups": [made_up_subgroup("rare", 0.9, 0.02)]},
        around("leakage_tpr_at_1pct", 0.2, 0.02),
        around("person_leakage_auc", 0.65, 0.02),
        around("canary_auc", 0.9, 0.02),
        around("person_leakage_auc", 0.55, 0.02) | around("person_leakage_tpr_at_1pct", 0.15, 0.02),
        {"flags": ["holds_rows"]},
        {"flags": ["attribute_leak"]},
        {"subgroups": [made_up_subgroup("rare", 0.68, 0.05)]},
    ],
)
def test_a_low_average_is_not_called_little_if_it_could_hide_more(more):
    said = said_of_an_audit(0.54, **more)
    assert "a little" not in said.answer[0]
    assert not any("The leak is small" in step for step in said.next_steps)


@pytest.mark.parametrize(("error", "is_clear"), [(0.01, True), (0.1, False)])
def test_each_column_that_was_asked_about_gets_a_sentence(error, is_clear):
    groups = [made_up_subgroup("north", 0.83, error), made_up_subgroup("south", 0.91, error)]
    cell = made_up_cell(100, 0.9, 0.02, subgroups=groups + [replace(each, by="sex") for each in groups])
    found = judge(made_up_results([replace(cell, settings=cell.settings | {"audit.by": ["sex", "site"]})], "audit"))
    first, second = leak.by_column(found)
    assert (first.startswith("By sex, "), second.startswith("By site, ")) == (True, True)
    assert ("clearly differs" in first, "too little evidence to tell" in first) == (is_clear, not is_clear)
    assert all(text in first for text in ("0.910 for south", "0.830 for north"))


def test_a_column_whose_groups_may_not_differ_gives_their_whole_range_even_if_it_is_called_class():
    groups = [made_up_subgroup(*each) for each in (("a", 0.8, 0.2), ("b", 0.61, 0.02), ("c", 0.59, 0.02))]
    classes = [replace(made_up_subgroup(*each, 0.01), by="label") for each in (("well", 0.5), ("ill", 0.9))]
    cell = made_up_cell(100, 0.7, 0.02, subgroups=classes + [replace(each, by="class") for each in groups])
    found = judge(made_up_results([replace(cell, settings=cell.settings | {"audit.by": ["class"]})], "audit"))
    assert "runs from 0.590 for c to 0.800 for a" in leak.by_column(found)[0]


def test_a_number_that_may_be_too_high_is_not_called_clearly_over_the_limit():
    said = " ".join(said_of_an_audit(0.7, flags=["test_rows_differ"]).answer)
    assert ("can't tell how much" in said, "clearly over" in said) == (True, False)


def test_a_broken_promise_is_not_repeated():
    row = {"defence": "dp_sgd", "dp_epsilon": 1.0, "dp_delta": 1e-5}
    assert [bool(defences.promise(row | {"flags": flags})) for flags in ("", "dp_violated")] == [True, False]


def test_standard_training_counts_once_among_the_subgroups_of_a_sweep_over_a_budget(tmp_path):
    def cell(method, budget):
        made = made_up_cell(100, 0.7, 0.02, subgroups=[made_up_subgroup("north", 0.7, 0.05)])
        axes = made.axes | {"method": method, "train.dp_epsilon": budget}
        return replace(made, axes=axes, key=f"{method}{budget}")

    cells = [cell(method, budget) for method in ("standard", "dp_sgd") for budget in (1, 8)]
    sweep = store(Home(tmp_path), made_up_results(cells))
    assert answer_of(sweep).findings.worst_off.among == 3
    assert sweep.subgroups()["leakage_auc_floor"][0] == pytest.approx(cells[0].audit.subgroups[0].floor(0.05 / 3))


@pytest.fixture(scope="module")
def reweighted(tmp_path_factory):
    write_tables(folder := tmp_path_factory.mktemp("irfil"), rows=400)
    grid = {"n": 150, "train.irfil": [0, 4], "release.noise_std": [0.01]}
    spec = {"name": "r", "data": "iwpc", "model": "least_squares", "grid": grid, "repeats": 4}
    return run_in_process(
        spec | {"audit": {"attribute": "vkorc1", "attribute_draws": 5}}, folder / "home", data_dir=folder
    )


def test_an_open_question_about_deciles_is_not_read_as_equality(reweighted):
    found = answer_of(reweighted).findings.release
    before, after = (
        row | {WHITE_BOX: high, f"{WHITE_BOX} 1": 0.37, "is_apart": False}
        for row, high in zip(sorted(found.deciles, key=lambda row: row["train.irfil"]), (0.81, 0.55), strict=True)
    )
    text = release.deciles(replace(found, deciles=[before, after]))
    assert text.startswith("There are too few repeats to tell")
    assert "81% of the time, against 37%" in text
    sure = release.deciles(replace(found, deciles=[before | {"is_apart": True}, after]))
    assert "After IRFIL, that tenth's is recovered 55%" in sure


def test_a_noisy_release_gives_its_bound_in_the_datas_own_units(reweighted):
    rows = reweighted.examples().query("member and `train.irfil` == 0")
    expected = rows.groupby("repeat")["mse_bound"].min().mean()
    assert reweighted.results()["mse_bound_min"][0] == pytest.approx(expected)
    said = release.bound(answer_of(reweighted).findings.release)
    assert f"error under {expected**0.5:.2g} over its values, in the data's own units" in said
