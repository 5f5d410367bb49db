"""Each kind of report as a newcomer meets it: on a phone, on a desk and on paper."""

import functools
import re
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from helpers import from_losses, run_in_process, settle_in_process, visits, write_tables
from leakgrid.plans.description import new_cells as entries
from leakgrid.plans.plan import make_plan
from leakgrid.plans.winner import winner_plan
from leakgrid.runs import audits
from leakgrid.store.home import Home
from leakgrid.words.terms import terms_for
from leakgrid_dashboards.contents import matching
from leakgrid_workers.audit.attacks import ForSweeps
from pages import faults_in_print, faults_of, visit

ODD = ["<script>document.title='ran'</script>", "=1+1", "a'b"]
LONG = "the_northern_teaching_hospital_of_the_coastal_region"


def people():
    table = visits().drop(columns="patient").replace({"north": LONG, "south": ODD[0], "ill": ODD[1], "well": ODD[2]})
    return table.assign(key=[f"{ODD[row % 3]}{uuid.UUID(int=row * 3**70).hex}" for row in range(len(table))])


def sweep(folder):
    data = {"table": people(), "label": "y", "id": "key"}
    spec = {
        "name": "s",
        "data": data,
        "model": "mlp",
        "grid": {"n": [30, 80], "epsilon": [0.1, 0.3], "method": ["standard", "fgsm"]},
    }
    return run_in_process(spec | {"repeats": 4, "audit": {"references": 4, "by": "site", "pgd_steps": 2}}, folder)


def audit(folder):
    table = people()
    sides = [(rows[["a", "b", "c", "d", "site"]], rows["y"]) for rows in (table[:200], table[200:])]
    model = RandomForestClassifier(10, random_state=0).fit(sides[0][0].drop(columns="site"), sides[0][1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audits, "run_plan", settle_in_process)
        return audits.audit(model, *sides, references=6, by="site", home=folder, progress=False)


def defences(folder):
    grid = {"n": 60, "method": ["standard", "dp_sgd"], "train.dp_epsilon": [1, 8]}
    spec = {"name": "d", "data": "digits", "model": "logistic", "grid": grid, "repeats": 4, "train": {"epochs": 5}}
    return run_in_process(spec | {"audit": {"canaries": 20, "epsilon": 0}}, folder)


def release(folder):
    write_tables(folder, rows=400)
    grid = {"n": 150, "train.irfil": [0, 8], "release.noise_std": [None, 0.001, 0.03, 1]}
    spec = {"name": "r", "data": "iwpc", "model": "least_squares", "grid": grid, "repeats": 4}
    asked = {"train": {"irfil_attribute": "vkorc1"}, "audit": {"attribute": "vkorc1", "attribute_draws": 10}}
    return run_in_process(spec | asked, folder / "home", data_dir=folder)


def search(folder):
    grid = {"n": 40, "train.weight_decay": [0, 0.01]}
    spec = {"name": "f", "data": "digits", "model": "mlp", "grid": grid, "repeats": 4, "audit": {"pgd_steps": 2}}
    spec["search"] = {"min_test_accuracy": 0.5, "min_robust_accuracy": 0.01}
    plan = make_plan(spec, home := Home.locate(folder))
    with pytest.MonkeyPatch.context() as patch:  # every cell is tried, with no Ray to pick them
        patch.setattr("leakgrid.plans.description.new_cells", lambda plan, _: entries(plan, range(len(plan.cells))))
        found = settle_in_process(plan, home).sweep
    settle_in_process(winner_plan(plan, int(found.results()["membership_auc"].argmin())), home)
    return found


KINDS = {each.__name__: each for each in (sweep, audit, defences, release, search)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        found = KINDS[kind](folder)
        return found, found.report(folder / "report.html")

    return make


@pytest.mark.parametrize("kind", KINDS)
def test_no_text_is_too_small_cut_short_or_off_the_page(browser, made, kind):
    phone = visit(browser, made(kind)[1], 390)
    assert faults_of(phone) == []
    assert phone.locator(".answer p").first.evaluate("first => first.getBoundingClientRect().bottom") < 600
    page = visit(browser, made(kind)[1], 1280)
    assert faults_of(page) == []

    assert 2 <= page.locator(".answer p").count() <= 3
    assert page.locator("#answer figure").count() == 1
    for part in (".answer", "#answer figure", "#next", "#answer .charts .note"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"], part
    assert page.locator("nav a").all_inner_texts() == page.locator("section:not(#answer) > h2").all_inner_texts()
    assert all(page.locator("section:not(#answer) > h2 + .finding").all_inner_texts())
    assert page.locator("section > h2 + .finding").count() == page.locator("nav a").count()
    explained = []
    for section in page.locator("section:not(#reproduce)").all():
        explained += [text.rstrip(":") for text in section.locator("dt").all_inner_texts()]
        assert [
            term.name
            for term in terms_for([], ForSweeps())
            if term.is_in(section.inner_text()) and term.name not in explained
        ] == []
    assert not re.search(r"\bnan\b|<NA>|None", page.inner_text("body"))
    assert faults_in_print(page) == []


def test_ids_are_whole_have_the_strong_attacks_scores_and_stay_text(browser, made, tmp_path):
    found, _ = made("sweep")
    page, worst = visit(browser, found.report(with_rows=True), 390), found.results().nlargest(1, "leakage_auc").iloc[0]
    assert faults_of(page) == []
    exposed = matching(found.most_exposed(), worst[["n", "epsilon", "method"]].to_dict())
    rows = [
        row.locator("td").all_inner_texts() for row in page.locator("#exposed table").first.locator("tbody tr").all()
    ]
    assert [row[0] for row in rows] == exposed["example_id"].tolist()
    assert set(exposed["attack"]) == {worst["leakage_attack"]}
    assert [row[3] for row in rows] == [f"{score:.3g}" for score in exposed["score"]]
    most = found.results().nlargest(1, "leakage_tpr_at_1pct").iloc[0]
    assert f"about {most.leakage_tpr_at_1pct * most.n:.0f} of the {most.n}" in page.inner_text("#exposed .finding")
    known = exposed.merge(found.examples(), on=["n", "epsilon", "method", "repeat", "example_id"])
    assert known["mia_rmia_score_x"].tolist() == known["mia_rmia_score_y"].tolist()
    assert (page.title(), page.locator("script").count()) == ("CONFIDENTIAL s: leakgrid report", 2)
    assert all(text in page.inner_text("body") for text in ODD)

    folder = found.report(tmp_path).parent
    for table in folder.glob("*.csv"):
        assert not pd.read_csv(table, dtype=str).stack().str.startswith("=").any(), table.name
    assert "'=1+1" in (folder / "subgroups.csv").read_text()
    assert "<script>" not in (folder / "summary.md").read_text()


def test_the_answer_has_the_sweeps_own_numbers(browser, made):
    found, report = made("sweep")
    worst = found.results().nlargest(1, "leakage_auc").iloc[0]
    numbers = f"{worst.leakage_auc:.3f} (95% interval {worst.leakage_auc_low:.3f} to {worst.leakage_auc_high:.3f})"
    assert f"{numbers}, for {worst.method} training at n = {worst.n}" in visit(browser, report).inner_text(".answer")


def test_a_release_says_what_irfil_did_and_what_it_promises(browser, made):
    found, report = made("release")
    page, noiseless = visit(browser, report), found.results()[lambda rows: rows["noise_std"].isna()]
    before, after = noiseless["fil_attribute_max"]
    assert "(the η of its vkorc1) to " in page.inner_text(".answer")
    assert f"to {after / before:.0%} of what it was" in page.inner_text(".answer")
    assert "Fisher information loss (FIL, or η):" in page.inner_text("#answer")
    assert ("gains nothing" in page.inner_text(".answer")) == (after >= before)
    assert page.inner_text(".answer").startswith("With no noise on the weights, an attacker")
    assert "With noise σ = 1 it is" in page.inner_text(".answer")
    assert "IRFIL promises nothing by itself" in page.inner_text("#reweighting")
    assert {f"largest exact η{kind}, mean of repeats" for kind in ("", " per unit of noise")} < set(
        page.locator("#cells th").all_inner_texts()
    )
    assert "averaged over the repeats, so a single row can be higher" in page.inner_text("#fisher")
    assert "at most" not in page.inner_text("#fisher .finding")


def test_a_method_is_never_shown_with_a_privacy_budget_that_it_lacks(browser, made):
    page = visit(browser, made("defences")[1])
    assert not re.search(r"standard training at [^.]*train\.dp_epsilon|standard\t[18]\t", page.inner_text("body"))
    assert page.locator("#cells tbody tr").count() == 3
    assert (
        "among the 30 subgroups" in page.inner_text("#subgroups-table"),
        "20 of 30 rows" in page.inner_text("body"),
    ) == (True, True)
    assert "at δ = 1e-05" in page.inner_text(".answer")
    assert "plus δ = 1e-05" in page.inner_text("#defences-table")
    assert "for each pixel, where black is 0 and white is 1" in page.inner_text("#defences-table")


def test_an_audit_of_trees_has_no_empty_section_or_column_and_names_the_users_columns(browser, made):
    page = visit(browser, made("audit")[1])
    assert page.locator("#fisher").count() == 0
    assert "By site, " in page.inner_text(".answer")
    assert {text.split(" = ")[0] for text in page.locator("#subgroups-table td:first-child").all_inner_texts()} == {
        "y",
        "site",
    }
    filled = """table => [...table.tHead.rows[0].cells]
        .every((_, column) => [...table.tBodies[0].rows].some(row => row.cells[column].innerText))"""
    assert all(table.evaluate(filled) for table in page.locator("table").all())


def test_noise_is_not_drawn_as_a_finding(browser, tmp_path):
    rng = np.random.default_rng(0)
    spec = {"name": "null", "data": "gaussian", "model": "mlp", "grid": {"n": [100, 200, 400]}, "repeats": 6}
    found = run_in_process(spec, tmp_path, lambda cell, job: from_losses(*rng.exponential(size=(2, 1, job.recipe.n))))
    page = visit(browser, found.report(tmp_path / "report.html"))
    assert page.inner_text(".answer").startswith("This test can't tell whether there is a leak")
    assert "read no trend into it" in page.inner_text("#answer figcaption")
    assert page.locator("#roc, #membership_auc, #attacks").count() == 0
    assert "“ROC curves of the loss”" in page.inner_text("#named")
