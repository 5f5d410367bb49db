"""Verdicts, baselines and `repeats: auto`, on made-up models whose leaks are known."""

import io
import json
import re
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from helpers import from_losses, run_in_process
from leakgrid import InputError
from leakgrid.plans.description import resolved_spec
from leakgrid.plans.plan import make_plan
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.terminal.plans import summarise
from leakgrid.words import markup
from leakgrid.words import verdicts as verdict_words
from leakgrid_workers.base.errors import NumericalError

METHODS = ["standard", "fgsm", "fgsm_rs", "pgd"]
SPEC = {"name": "judged", "data": "digits", "model": "mlp", "grid": {"n": 200, "epsilon": 0.1, "method": METHODS}}
AUTO = SPEC | {"repeats": "auto"}
# Each method's leak, and how much of its noise is its own. The rest is shared, as that of the rows would be.
LEAKS = {"standard": (0.5, 0), "fgsm": (1.5, 0.3), "fgsm_rs": (0.5, 0.02), "pgd": (0.5, 8)}


def made_up(cell, job):
    leak, own = LEAKS[cell.axes["method"]]
    leak -= 40 * cell.axes.get("train.weight_decay", 0)
    shared = np.random.default_rng(job.first).normal(size=(2, 1, job.recipe.n))
    rng = np.random.default_rng([job.first, zlib.crc32(cell.name.encode())])
    noise = shared + min(own, 0.3) * rng.normal(size=shared.shape)
    swing = 0.03 * own * (-1) ** job.first  # so that it never averages to a difference
    return from_losses(np.exp(noise[0] - leak - swing), np.exp(noise[1]))


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    return run_in_process(AUTO, tmp_path_factory.mktemp("auto") / ".leakgrid", made_up)


def test_auto_adds_repeats_only_where_a_comparison_is_open(auto):
    verdicts = auto.verdicts()
    assert list(verdicts["verdict"]) == ["leaks more", "about the same", "inconclusive"]
    assert list(verdicts["repeats"]) == [6, 6, 48]
    assert verdicts["repeats_needed"][2] > 48
    assert list(auto.results()["repeats"]) == [48, 6, 6, 48]
    assert list(auto.results()["status"]) == ["finished"] * 4


def test_the_first_look_can_come_sooner(tmp_path):
    sweep = run_in_process(AUTO | {"verdict": {"min_repeats": 4, "max_repeats": 16}}, tmp_path, made_up)
    assert list(sweep.verdicts()["repeats"]) == [4, 4, 16]
    assert sweep.verdicts()["confidence"][0] == pytest.approx(1 - 0.05 / (3 * 3))


def test_the_interval_is_students_with_the_level_shared_among_comparisons_and_looks(auto):
    with open_ledger(auto._home) as ledger:
        standard, fgsm, *_ = (
            ledger.details(cell.audit).samples["leakage_auc"].values for cell in ledger.cells(auto.id)
        )
    row = auto.verdicts().iloc[0]
    expected = stats.ttest_rel(fgsm, standard[:6]).confidence_interval(1 - 0.05 / (3 * 4))
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(list(expected))
    assert [row["value"], row["baseline_value"]] == pytest.approx([fgsm.mean(), standard[:6].mean()])
    assert (row["attack"], row["baseline_attack"], row["baseline"]) == ("malt_median",) * 2 + ("method = standard",)
    assert row["test_accuracy_difference_low"] < row["test_accuracy_difference"] < row["test_accuracy_difference_high"]


@pytest.mark.parametrize("stop_after", [3, 30, 50])
def test_auto_resumes_to_the_same_answer(auto, tmp_path, stop_after):
    trained = []

    def counted(cell, job):
        if len(trained) == stop_after and not trained.append(None):
            raise KeyboardInterrupt
        trained.append((cell.name, job.first))
        return made_up(cell, job)

    with pytest.raises(KeyboardInterrupt):
        run_in_process(AUTO, tmp_path, counted)
    resumed = run_in_process(AUTO, tmp_path, counted)
    assert len(trained) == len(set(trained)) == 1 + 48 + 6 + 6 + 48
    pd.testing.assert_frame_equal(resumed.verdicts(), auto.verdicts())
    pd.testing.assert_frame_equal(resumed.results(), auto.results())


def test_repeats_that_another_sweep_stored_change_nothing(auto, tmp_path):
    run_in_process(SPEC | {"repeats": 12}, tmp_path, made_up)
    again = run_in_process(AUTO, tmp_path, made_up)
    pd.testing.assert_frame_equal(again.results(), auto.results())
    pd.testing.assert_frame_equal(again.verdicts(margin=0), auto.verdicts(margin=0))


def test_a_cell_that_fails_closes_its_comparison_until_the_next_run(auto, tmp_path):
    def failing(cell, job):
        if cell.axes["method"] == "pgd" and job.first == 7:
            raise NumericalError("diverged")
        return made_up(cell, job)

    sweep = run_in_process(AUTO, tmp_path, failing)
    assert list(sweep.results()["status"]) == ["finished"] * 3 + ["failed"]
    assert list(sweep.verdicts()["verdict"]) == ["leaks more", "about the same", "inconclusive"]
    assert "unfinished" in sweep.verdicts()["flags"][2]
    pd.testing.assert_frame_equal(run_in_process(AUTO, tmp_path, made_up).verdicts(), auto.verdicts())


def test_plan_gives_the_least_and_the_most_and_its_resolved_spec_is_the_same_sweep(tmp_path):
    plan = make_plan(AUTO | {"audit": {"references": 8}, "verdict": {"max_repeats": 20}}, home := Home(tmp_path))
    summary = summarise(plan, home)
    assert (summary["models"], summary["most_models"]) == (4 * 6 * 9, 4 * 20 * 9)
    assert make_plan(yaml.safe_load(yaml.safe_dump(resolved_spec(plan))), home).sweep_id == plan.sweep_id
    assert make_plan(AUTO, home).sweep_id != make_plan(SPEC | {"repeats": 6, "verdict": {}}, home).sweep_id


def test_the_baseline_may_lie_on_any_axis(tmp_path):
    grid = {"n": [100, 200], "epsilon": [0.1, 0.2], "method": ["standard", "fgsm"], "train.weight_decay": [0, 0.01]}
    spec = SPEC | {"grid": grid, "repeats": 6, "verdict": {"baseline": {"train.weight_decay": 0}}}
    sweep = run_in_process(spec, tmp_path, made_up)
    verdicts = sweep.verdicts()
    assert list(verdicts["verdict"]) == ["leaks less"] * 6
    assert set(verdicts["train.weight_decay"]) == {0.01}
    assert verdict_words.answer(verdicts)[0] == (
        "Training (standard, train.weight_decay = 0.01) leaks less than training with train.weight_decay = 0 at "
        "n = 100 (underfitted, baseline underfitted) and 200 (underfitted, baseline underfitted)."
    )
    assert list(sweep.verdicts(baseline="standard")["verdict"]) == ["leaks more"] * 8
    against_fgsm = sweep.verdicts(baseline={"method": "FGSM"})
    assert list(against_fgsm["baseline"][:2]) == ["method = fgsm, ε = 0.1", "method = fgsm, ε = 0.2"]
    assert set(against_fgsm["verdict"]) == {"leaks less"}
    assert len(sweep.verdicts(baseline={"method": "standard", "train": {"weight_decay": "0"}})) == 10
    assert len(sweep.verdicts(baseline={"n": 100})) == 6
    assert len(sweep.verdicts(baseline={"epsilon": "1/10"})) == 4
    with pytest.raises(InputError, match=r"baseline: no one value of n is 5\. The grid has 100, 200"):
        sweep.verdicts(baseline={"n": 5})
    with pytest.raises(InputError, match="margin: must be at least 0"):
        sweep.verdicts(margin=-1)


@pytest.mark.parametrize(
    ("axis", "values", "typed"),
    [
        ("model.hidden", [[8], [8, 8]], 8),
        ("model.hidden", [[8], [8, 8]], [8]),
        ("release.noise_std", [None, 1], "none"),
        ("model.kind", ["small_cnn", "mlp"], "Small CNN"),
        ("train.augment", [False, True], False),
    ],
)
def test_a_baseline_is_found_however_it_is_typed(tmp_path, axis, values, typed):
    spec = SPEC | {"grid": {"n": 20, axis: values}, "repeats": "Auto", "verdict": {"baseline": {axis: typed}}}
    plan = make_plan(spec, Home(tmp_path))
    assert plan.pairs == [(1, 0)]
    assert make_plan(json.loads(json.dumps(resolved_spec(plan))), Home(tmp_path)).pairs == [(1, 0)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("verdict.metric=lekage_auc", "Did you mean 'leakage_auc'"),
        ("verdict.metric=mia_lira_auc", "verdict.metric: 'mia_lira_auc' is not known"),
        ("verdict.baseline={train.lr: 1}", "'train.lr' is not an axis"),
        ("verdict.baseline=hayes", "no one value of method is hayes"),
        ("verdict.baseline=[1]", "must name a value of an axis"),
        ("verdict.max_repeats=2", "must be at least 6"),
        ("verdict.max_repeats=1000000", "Lower verdict.max_repeats"),
        ("grid.method=standard", "No cell has a baseline"),
        ("grid.repeats=[2, 4]", "can't be an axis beside auto"),
        ("grid.verdict.margin=[0.1]", "unknown axis"),
        ("search={min_test_accuracy: 0.5}", "must be a number in a search"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(tmp_path, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_plan(AUTO, Home(tmp_path), [override])


def test_every_format_has_the_verdicts_and_says_that_stronger_attacks_were_not_tried(auto, project):
    def printed(*options):
        return project.call("verdict", "judged", "--home", str(auto._home.path), *options).stdout

    expected = list(auto.verdicts()["verdict"])
    assert list(pd.read_csv(io.StringIO(printed("--format=csv")))["verdict"]) == expected
    assert [row["verdict"] for row in json.loads(printed("--format=json", "--margin=0.5"))][2] == "about the same"
    assert len(json.loads(printed("--format=json", "--baseline=method=pgd"))) == 3
    for form in ("table", "markdown", "latex"):
        text = " ".join(printed(f"--format={form}").split())
        assert all(words in text for words in (*expected, "Stronger attacks were not tried"))


def test_a_users_text_stays_text_in_markdown_and_latex(auto):
    table = auto.verdicts()
    table.insert(3, "data.path", r"<b>a|b_1 & 5%\input{x}")
    assert r"| &lt;b&gt;a\|b_1 &amp; 5%\\input{x} |" in markup.markdown(table)
    assert r"\textless{}b\textgreater{}a\textbar{}b\_1 \& 5\%\textbackslash{}input\{x\}" in markup.latex(table)
    assert markup.latex(table).isascii()


def test_sizes_with_few_non_members_are_flagged_where_references_are_used(tmp_path):
    """These two digits have 357 rows."""
    data, grid = {"kind": "digits", "classes": [3, 8]}, {"n": [170, 340], "epsilon": 0.1}
    spec = {"name": "few", "data": data, "model": "logistic", "grid": grid, "repeats": 2, "audit": {"references": 4}}
    sweep = run_in_process(spec, tmp_path)
    assert list(sweep.results()["flags"].str.contains("few_nonmembers")) == [False, False, True, True]
    assert list(sweep.verdicts()["flags"].str.contains("few_nonmembers")) == [False, True]
    assert not sweep.verdicts()["flags"].str.contains("untried").any()
    assert not run_in_process(spec | {"audit": {}}, tmp_path).results()["flags"].str.contains("few_nonmembers").any()


def leaking(leaks):
    """Members' losses are lower by each method's leak, or with a negative one higher. Nearly all rows are wrong."""

    def signals_for(cell, job):
        noise = np.random.default_rng([job.first, len(cell.name)]).normal(size=(2, 1, job.recipe.n))
        return from_losses(np.exp(9 + noise[0] - leaks[cell.axes["method"]]), np.exp(9 + noise[1]))

    return signals_for


def test_a_score_below_chance_is_never_hidden_by_a_weaker_attack_and_spoils_only_the_verdicts_that_it_could(tmp_path):
    spec, leaks = SPEC | {"audit": {"attacks": ["gap"]}}, {"standard": 1, "fgsm": -2, "fgsm_rs": -0.3, "pgd": 0.3}
    verdicts = run_in_process(spec, tmp_path, leaking(leaks)).verdicts()
    assert list(verdicts["attack"]) == ["gap", "gap", "malt_median"]
    assert list(verdicts["flags"].str.contains("below_chance")) == [True, True, False]
    assert list(verdicts["verdict"]) == ["inconclusive", "leaks less", "leaks less"]


def test_the_answer_says_when_the_strong_attacks_had_no_part_in_it(tmp_path):
    spec = {"name": "weak", "data": {"kind": "digits", "classes": [3, 8]}, "model": "logistic", "repeats": 2}
    spec |= {"grid": {"n": 30, "epsilon": 0.1}, "audit": {"references": 4}}
    sweep = run_in_process(spec, tmp_path)
    assert "not tried" not in verdict_words.answer(sweep.verdicts())[-1]
    assert "not tried" in verdict_words.answer(sweep.verdicts("leakage_tpr_at_1pct"))[-1]
    assert verdict_words.answer(sweep.verdicts("membership_auc"))[0].startswith("By membership AUC (loss) alone")
    spec["audit"] |= {"epsilon": 0, "attacks": ["lira", "lira_adversarial"]}
    assert "not tried" in verdict_words.answer(run_in_process(spec, tmp_path).verdicts())[-1]


@pytest.mark.parametrize(
    ("audit", "is_untried"),
    [
        ({"references": 8}, False),
        ({"references": 2}, True),
        ({"references": 2, "attacks": ["rmia"]}, True),
        ({"references": 4, "attacks": ["rmia", "rmia_adversarial"]}, True),
    ],
)
def test_a_verdict_is_flagged_unless_it_faced_lira(tmp_path, audit, is_untried):
    spec = {"name": "few", "data": {"kind": "digits", "classes": [3, 8]}, "model": "logistic", "repeats": 2}
    sweep = run_in_process(spec | {"grid": {"n": 30, "epsilon": 0.1}, "audit": audit}, tmp_path)
    assert sweep.verdicts()["flags"].str.contains("untried").any() == is_untried


def test_an_old_audit_at_a_look_that_is_never_reached_is_kept(tmp_path):
    spec = SPEC | {"grid": SPEC["grid"] | {"method": ["standard", "fgsm"]}}
    old = run_in_process(spec | {"repeats": 12}, tmp_path, made_up)
    expected = old.results()
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE audits SET version = 1")
    assert set(run_in_process(spec | {"repeats": "auto"}, tmp_path, made_up).results()["repeats"]) == {6}
    pd.testing.assert_frame_equal(old.results(), expected)


def test_the_most_models_allow_for_blocks_that_are_trained_again(tmp_path):
    spec = {"name": "blocks", "data": "gaussian", "model": "linear_loss", "grid": {"n": 100, "epsilon": 0.5}}
    summary = summarise(make_plan(spec | {"repeats": "auto"}, Home(tmp_path)), Home(tmp_path))
    assert summary["most_models"] - summary["models"] == 2 * (12 + 24 + 48)


def test_a_resolved_spec_finds_its_baseline_on_an_axis_of_paths(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(
            "x,y\n" + "".join(f"{row % (ord(name) - 94)},{row % 2}\n" for row in range(40))
        )
    spec = {"name": "files", "data": {"kind": "file", "label": "y"}, "model": "logistic", "repeats": "auto"}
    spec |= {"grid": {"n": 9, "data.path": ["a.csv", "./b.csv"], "audit.example_repeats": [None, 2]}}
    (tmp_path / "spec.json").write_text(json.dumps(spec | {"verdict": {"baseline": {"data.path": "./b.csv"}}}))
    plan = make_plan(tmp_path / "spec.json", Home(tmp_path))
    assert make_plan(resolved_spec(plan), Home(tmp_path)).pairs == plan.pairs == [(0, 2), (1, 3)]
