"""The report as a reader gets it: in Chromium, with no network."""

import re
import shutil

import pytest
import yaml
from sklearn.ensemble import RandomForestClassifier

from helpers import run_in_process, visits, write_tables
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.audit.attacks import ForSweeps
from pages import visit

FULL = {
    "name": "full",
    "data": "digits",
    "model": "mlp",
    "grid": {"n": [15, 40], "epsilon": [0.1], "method": ["standard", "fgsm_rs", "pgd"]},
    "repeats": 4,
    "train": {"epochs": 12, "audit_epochs": [1, 4], "pgd_steps": 2},
    "audit": {"attacks": list(ForSweeps()), "references": 4, "pgd_steps": 3},
}
FIGURES = {
    *("tradeoff", "attacks", "membership_auc", "membership_accuracy", "mia_malt_mean_accuracy"),
    *("loss_gap", "through_training", "roc", "fil_distribution", "fil_attack_correlation", "fil_mean"),
    *("test_accuracy", "robust_accuracy", "verdicts", "leakage_auc"),
}
ODD_SWEEPS = {
    "one row, once": {"model": "mlp", "grid": {"n": 1}, "repeats": 1, "train": {"epochs": 1, "audit_epochs": 1}},
    "some fail": {"model": "mlp", "grid": {"n": 100, "method": ["standard", "fgsm"], "train.lr": [0.1, 1e9]}},
    "all fail": {"model": "mlp", "grid": {"n": 100, "method": ["standard", "fgsm"]}, "train": {"lr": 1e9}},
    "gaussian": {"data": "gaussian", "model": "linear_loss", "grid": {"n": [2, 4000], "epsilon": [0.5, 3]}},
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return run_in_process(FULL, tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def report(sweep):
    return sweep.report()


def test_every_chart_draws_offline_and_the_leakage_comes_first(browser, sweep, report, tmp_path):
    page = visit(browser, shutil.copy(report, tmp_path / "alone.html"))
    drawn = [figure.get_attribute("id") for figure in page.locator("figure").all()]
    left_out = re.findall("“(.*?)”", " ".join(page.get_by_text("Left out, because").all_inner_texts()))
    assert (drawn[0], set(drawn) <= FIGURES, len(drawn) + len(left_out)) == ("leakage_auc", True, len(FIGURES))
    assert page.locator("#loss_gap .role-mark.mark-symbol path").count() == 6
    assert page.locator("#roc .role-mark.mark-line path").count() == 6 * 9
    assert page.locator("#through_training .role-mark.mark-line path").count() == 6 * 5
    verdicts = page.locator("#verdict-table tbody tr").all_inner_texts()
    for text, row in zip(verdicts, sweep.verdicts().to_dict("records"), strict=True):
        assert re.search(rf"{row['n']}\s+0.1\s+{row['method']}\s+{row['verdict']}.*{row['value']:.3f}", text)

    spec = yaml.safe_load(page.locator("#spec").inner_text())
    assert make_plan(spec, Home.locate(tmp_path)).sweep_id == sweep.id


def test_an_audits_report_draws_offline_with_its_subgroups_on_its_first_screen(browser, audit, tmp_path):
    table = visits().replace("north", "<i>north")
    sides = [(rows.drop(columns=["y", "patient"]), rows["y"]) for rows in (table[::2], table[1::2])]
    model = RandomForestClassifier(10, random_state=0).fit(sides[0][0].drop(columns="site"), sides[0][1])
    found = audit(model, *sides, references=6, by="site")
    page = visit(browser, found.report(tmp_path / "audit.html"))
    assert f"{found.results()['leakage_auc'][0]:.3f}" in page.inner_text(".answer")
    assert page.get_by_text("By site, ").first.bounding_box()["y"] < page.viewport_size["height"]
    assert (page.locator("figure").count(), page.locator("i").count()) == (2, 0)
    assert page.get_by_role("cell", name="<i>north").count() == 1


def test_a_report_of_defences_leads_with_the_least_leaky_and_says_what_is_proved(browser, tmp_path):
    spec = {"name": "d", "data": "digits", "model": "logistic", "grid": {"n": 50, "method": ["standard", "dp_sgd"]}}
    spec |= {"repeats": 4, "train": {"dp_epsilon": 4, "epochs": 10}, "audit": {"canaries": 20, "epsilon": 0}}
    page = visit(browser, run_in_process(spec, tmp_path).report(tmp_path / "report.html"))
    assert "At n = 50, dp_sgd leaks least" in page.inner_text(".answer")
    assert [each.get_attribute("id") for each in page.locator("figure").all()[:2]] == ["defences", "promised_epsilon"]
    assert page.locator("#promised_epsilon .role-mark.mark-symbol path").count() == 3
    for text in ("Proved: the promised DP ε", "Only measured:", "whose noise is secret"):
        assert page.get_by_text(text).count() == 1


def test_every_figure_is_exported_as_png_and_pdf(report):
    for suffix, signature in {".png": b"\x89PNG", ".pdf": b"%PDF"}.items():
        files = list((report.parent / "figures").glob(f"*{suffix}"))
        assert {file.stem for file in files} == FIGURES
        assert all(file.read_bytes().startswith(signature) for file in files)


def test_a_report_can_lead_with_another_attack_and_be_one_file(sweep, tmp_path):
    page = sweep.report(tmp_path / "new" / "lira.html", metric="mia_lira_auc")
    assert list(page.parent.iterdir()) == [page]
    assert "By LiRA AUC alone" in page.read_text("utf-8")
    with pytest.raises(InputError, match="'loss_gap' is not known"):
        sweep.report(tmp_path, metric="loss_gap")
    with pytest.raises(InputError, match="Can't write the report"):
        sweep.report(page / "below.html")


@pytest.mark.parametrize("name", ODD_SWEEPS)
def test_odd_sweeps_get_a_report_too(browser, tmp_path, name):
    sweep = run_in_process({"name": name, "data": "digits", "repeats": 4} | ODD_SWEEPS[name], tmp_path)
    text = visit(browser, sweep.report(tmp_path / "report.html")).inner_text("body")
    assert ("have failed" in text) == ("diverged" in text) == ("fail" in name)
    assert ("Consistent. Of" in text) == (name == "gaussian")
    assert not re.search(r"\bnan\b|<NA>", text.replace("loss is nan", ""))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"data": {"kind": "digits", "classes": [3, 8], "pca": 5, "preprocess_on": "members"}, "model": "logistic"},
            {"fil_by_class", "extreme_images", "irfil", "release"},
        ),
        (
            {"data": "iwpc", "model": "least_squares", "audit": {"attribute": "vkorc1"}},
            {"attribute_deciles", "irfil", "release"},
        ),
    ],
)
def test_sweeps_of_noise_and_irfil_get_figures_of_their_own(browser, tmp_path, spec, expected):
    write_tables(tmp_path)
    grid = {"n": 50, "train.irfil": [0, 3], "release.noise_std": [None, 0.01, 1]}
    sweep = run_in_process({"name": "fil", "grid": grid, "repeats": 4} | spec, tmp_path / "home", data_dir=tmp_path)
    page = visit(browser, sweep.report())
    drawn = {figure.get_attribute("id") for figure in page.locator("figure").all()}
    exported = {file.stem for file in sweep.folder.glob("figures/*.pdf")}
    assert exported == expected | {"fil_distribution", "roc", "release_summary"}
    assert drawn | {"roc"} == exported - {"extreme_images"}  # the page lays the images out itself
    assert ("treat it as public" in page.inner_text("body")) == ("extreme_images" in expected)
    assert make_plan(yaml.safe_load(page.locator("#spec").inner_text()), sweep._home).sweep_id == sweep.id
    if "extreme_images" in expected:
        members = sweep.examples().query("member and repeat == 0 and `train.irfil` == 0").head(50)
        shown = re.findall(r"id (\d+)", " ".join(page.locator(".images").all_inner_texts()[:2]))
        ranked = members.sort_values("fil")["example_id"].astype(str).tolist()
        assert shown == ranked[:-9:-1] + ranked[:8]
        assert (sweep.folder / "figures" / "extreme_images.pdf").read_bytes().count(b"/Subtype /Image") >= 16
