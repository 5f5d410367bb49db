"""The terminal, the report, MLflow and the gate show one set of findings, and so never disagree."""

import html
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

from helpers import answer_of, run_in_process
from leakgrid.cli.commands import app
from leakgrid.findings.judge import judge
from leakgrid.findings.values import Leak
from leakgrid.plans.winner import winner_name
from leakgrid.store.home import Home
from leakgrid.tracking import RunPages
from leakgrid.tracking.overview import description
from leakgrid_workers.audit.flags import FLAGS
from made_up import around, made_up_cell, made_up_results, made_up_subgroup, store

CLAIMS = {
    Leak.IN_TEXTS: "gives? away some of what",
    Leak.UNMEASURED: "no measurement of leakage|nothing was measured|not been measured again",
    Leak.NOT_SHOWN: "No leak was shown",
    Leak.UNTOLD: "can't tell whether there is a leak",
    Leak.POSSIBLE: "may leak, but there are too few",
    Leak.REVERSED: "something is amiss",
    Leak.IN_CANARIES: "at least unusual rows",
    Leak.IN_A_SUBGROUP: "a leak in one subgroup",
    Leak.SHOWN: "leaks? (a lot about |a little about )?which rows",
}
BROKEN = "PROMISE IS BROKEN"


def readers(sweep, folder):
    """Return what each of the four says, and the gate's exit code at a limit of 0.6."""
    terminal, gate = (
        CliRunner().invoke(app, [*command, "--home", str(sweep._home.path)], catch_exceptions=False)
        for command in (["results", sweep.name], ["check", sweep.name, "--max", "leakage_auc=0.6"])
    )
    page = sweep.report(folder / "report.html").read_text("utf-8")
    texts = {
        "terminal": terminal.output,
        "gate": gate.output,
        "report": html.unescape(re.sub(r"</?b>", "", page[page.index("<h1>") : page.index('id="reproduce"')])),
        "mlflow": description(answer_of(sweep), RunPages("1", "2"), {}, False, False),
    }
    return {name: " ".join(text.split()) for name, text in texts.items()}, gate.exit_code


def claims_in(text):
    return {leak for leak, words in CLAIMS.items() if re.search(words, text)}


def test_an_audit_with_one_leaking_subgroup_is_a_leak_to_every_reader(audit, tmp_path, capsys):
    rng = np.random.default_rng(0)
    doubt, site = rng.uniform(0.05, 0.4, 4000), np.where(np.arange(4000) % 80 == 0, "rare", "common")
    doubt[2000:] = doubt[:2000]  # so that the common rows show no leak at all, not even by chance
    doubt[site == "rare"] = np.repeat([0.2, 0.25], 25) + rng.normal(0, 0.01, 50)
    y = rng.integers(2, size=4000)
    x, sides = np.where(y, 1 - doubt, doubt)[:, None], (slice(2000), slice(2000, None))
    by = {"site": [site[side] for side in sides]}
    sweep = audit(lambda rows: rows[:, 0], *((x[side], y[side]) for side in sides), by=by, progress=True)
    row, said = sweep.results().iloc[0], " ".join(capsys.readouterr().err.split())
    assert row["leakage_auc_low"] < 0.5
    for text in (said, *readers(sweep, tmp_path)[0].values()):
        assert claims_in(text) == {Leak.IN_A_SUBGROUP}
    assert "site = rare" in said


@pytest.mark.parametrize("broken", ["trial", "winner"])
def test_a_search_keeps_a_broken_promise_in_its_answer(tmp_path, broken):
    def cell(is_broken):
        return made_up_cell(
            100, 0.51, 0.03, ["dp_violated"] * is_broken, dp_epsilon=1, epsilon_lower_bound=3 * is_broken
        )

    search = store(home := Home(tmp_path / "home"), made_up_results([cell(broken == "trial")], "search"))
    store(home, made_up_results([cell(broken == "winner")], name=winner_name(search.name, search.id)))
    for reader, text in readers(search, tmp_path)[0].items():
        assert (BROKEN in text, "its true DP ε is at least 3" in text) == (True, True), reader
    assert answer_of(search).brief.next_steps[-2].startswith("Release none")


def test_a_search_that_was_run_again_does_not_pass_on_its_earlier_winner(tmp_path):
    home, trials = Home(tmp_path), made_up_results([made_up_cell(100, 0.55, 0.02)], "search")
    search = store(home, trials)
    winner = made_up_results(trials.cells, name=winner_name(search.name, search.id))
    for stored, passes in ((winner, True), (trials, False), (winner, True)):
        store(home, stored)
        assert search.check(max={"leakage_auc": 0.6})["passed"].all() == passes


def test_a_leakier_cell_with_a_wide_interval_does_not_weaken_the_headline():
    clear, leakier = made_up_cell(100, 0.55, 0.045), made_up_cell(200, 0.8, 0.29)
    assert [judge(made_up_results(cells)).leak for cells in ([clear], [clear, leakier])] == [Leak.SHOWN] * 2
    # It still allows for the cells that read lower, of which it may only be the luckiest.
    assert judge(made_up_results([clear, made_up_cell(200, 0.5, 0.045)])).leak == Leak.NOT_SHOWN


def test_a_wide_interval_by_person_leaves_room_for_a_leak():
    by_person = (made_up_cell(100, 0.51, 0.03, **around("person_leakage_auc", 0.52, each)) for each in (0.05, 0.16))
    assert [judge(made_up_results([each])).leak for each in by_person] == [Leak.NOT_SHOWN, Leak.POSSIBLE]


@pytest.mark.parametrize(("alpha", "is_weak"), [(0.1, False), (1e6, True)])
def test_a_regressor_is_underfitted_in_an_audit_just_when_it_is_in_a_sweep(audit, tmp_path, alpha, is_weak):
    x = np.random.default_rng(0).normal(size=(200, 3))
    y, model = 1000 + 50 * x.sum(axis=1), {"kind": "sklearn", "estimator": "sklearn.linear_model.Ridge"}
    spec = {"name": "s", "data": {"x": x, "y": y}, "model": model | {"params": {"alpha": alpha}}, "grid": {"n": 100}}
    audited = audit(Ridge(alpha).fit(x[:100], y[:100]), (x[:100], y[:100]), (x[100:], y[100:]))
    flags = [each.results()["flags"].fillna("")[0] for each in (audited, run_in_process(spec, tmp_path / "other"))]
    assert ["underfitted" in each for each in flags] == [is_weak] * 2


@st.composite
def cells(draw, n, lowest=0.35):
    auc = draw(st.floats(lowest, max(lowest, 0.56)) | st.floats(lowest, 0.99))
    reach, more = draw(st.sampled_from([0.01, 0.04, 0.08, 0.2, None])), {}
    for name, low, high in (
        ("leakage_tpr_at_1pct", 0, 0.04),
        ("canary_auc", 0.45, 0.7),
        ("person_leakage_auc", 0.45, 0.6),
    ):
        if draw(st.booleans()):
            more |= around(name, draw(st.floats(low, high)), reach and (high - low) / 2)
    aucs = draw(st.lists(st.floats(0.4, 0.8), max_size=2))
    subgroups = [made_up_subgroup(f"s{index}", each, 0.04) for index, each in enumerate(aucs)]
    flags = draw(
        st.lists(
            st.sampled_from([name for name in FLAGS if FLAGS[name].is_raised] + ["few_nonmembers"]),
            max_size=2,
            unique=True,
        )
    )
    more |= {"repeats": draw(st.integers(2, 12)), "references": draw(st.sampled_from([8, 8, 0]))}
    return made_up_cell(n, auc, reach, flags, subgroups, **more)


SWEEPS = st.integers(1, 5).flatmap(lambda count: st.tuples(*(cells(10 * size + 10) for size in range(count))))


@settings(max_examples=20)
@given(SWEEPS, st.sampled_from(["sweep", "audit", "search"]))
def test_the_four_readers_never_contradict_each_other(tmp_path_factory, drawn, kind):
    folder, drawn = tmp_path_factory.mktemp("readers"), drawn[:1] if kind == "audit" else drawn
    sweep = store(home := Home(folder / "home"), made_up_results(drawn, kind))
    if kind == "search":
        store(home, made_up_results(drawn[:1], name=winner_name(sweep.name, sweep.id)))
    (texts, status), found = readers(sweep, folder), judge(sweep._stored())
    worst, is_broken = found.size.worst, any("dp_violated" in cell.audit.flags for cell in drawn)
    for reader, text in texts.items():
        assert claims_in(text) == {found.leak}, reader
        assert re.search(f"(AUC|guessing) is {worst['leakage_auc']:.3f}", text), reader
        assert (BROKEN in text) == is_broken, reader
        assert "Worst off are" not in text or found.has_leak, reader
    assert not (found.has_leak and "read no trend into it" in texts["report"].partition('id="next"')[0])
    # What the gate passes, no reader calls possibly over the limit. What they call unshown, it passes.
    assert status in (0, 3)
    assert status or found.leak not in (Leak.POSSIBLE, Leak.UNTOLD)
    assert not status or found.leak != Leak.NOT_SHOWN or (kind == "search" and is_broken)


@settings(max_examples=150)
@given(SWEEPS, st.data())
def test_adding_a_cell_that_leaks_more_never_weakens_the_headline(drawn, data):
    highest = max(max(auc := cell.audit.metrics["leakage_auc"], 1 - auc) for cell in drawn)
    added = data.draw(cells(1000, lowest=min(highest + 1e-6, 0.99)))
    if added.audit.metrics["leakage_auc"] > highest:
        assert judge(made_up_results([*drawn, added])).leak >= judge(made_up_results(drawn)).leak
        assert judge(made_up_results([*drawn, added])).degree >= judge(made_up_results(drawn)).degree


@pytest.mark.parametrize("errors", [[0.01] * 12, np.geomspace(0.002, 0.05, 12)], ids=["alike", "unlike"])
def test_sweeps_that_leak_nothing_are_rarely_said_to(errors):
    rng, alarms, trials = np.random.default_rng(0), 0, 300
    for _ in range(trials):
        values = 0.5 + np.sqrt(6) * np.array(errors)[:, None] * rng.normal(size=(12, 6))
        reaches = stats.t.ppf(0.975, 5) * stats.sem(values, axis=1)
        drawn = [made_up_cell(n, *each) for n, each in enumerate(zip(values.mean(axis=1), reaches, strict=True))]
        alarms += judge(made_up_results(drawn)).has_leak
    assert stats.binomtest(alarms, trials, 0.05, "greater").pvalue > 0.01
