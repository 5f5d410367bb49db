"""The explorer page in Chromium, against the real service and a real sweep."""

import re

import numpy as np
import pytest

from helpers import Project, run_in_process
from leakgrid_theory import loss_gap, membership
from pages import faults_of

TOKEN = "a-token-for-this-test"
SPEC = {
    "name": "laid on",
    "data": {"kind": "gaussian", "d": 20, "sigma": 1.5},
    "model": "linear_loss",
    "grid": {"n": [2, 4, 9], "epsilon": [0.3, 2], "method": ["standard", "pgd"], "data.label_noise": [0, 0.2]},
    "repeats": 200,
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("explorer"))
    sweep = run_in_process(SPEC, project.folder / ".leakgrid")
    with project.theory_service(LEAKGRID_THEORY_TOKEN=TOKEN) as url:
        yield url, sweep


@pytest.fixture
def page(browser, served):
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", lambda note: note.type in ("error", "warning") and complaints.append(note.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(served[0])
    page.wait_for_selector("#error:visible")
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    page.wait_for_selector("#map svg")
    yield drawn(page)
    assert [text for text in complaints if not re.search("status of (401|422)", text)] == []
    assert all(url.startswith(served[0]) for url in requests)
    page.close()


def drawn(page):
    page.wait_for_selector("body[data-drawn]")
    return page


def marks(page, name):
    """The data behind what is on the screen."""
    script = """nodes => nodes
        .map(node => node.__data__)
        .flatMap(item => item.mark.marktype == "line" ? item.mark.items : [item])
        .map(item => item.datum)"""
    return drawn(page).eval_on_selector_all(f"#curves .{name}_marks path", script)


def test_moving_a_slider_redraws_both_curves_and_the_answer(page):
    assert "from n = 2 on" in page.inner_text("#answer")
    assert page.locator("#map .mark-rect.role-mark path").count() > 1000
    page.focus("#epsilon-slider")
    page.keyboard.press("End")
    page.fill("#sigma-slider", "2")
    for label, estimator in {"robust minimiser": "robust_exact", "Hayes's Eq. 13": "hayes"}.items():
        line = [point for point in marks(page, "lines") if point["curve"] == label]
        expected = loss_gap([point["n"] for point in line], 5, sigma=2, estimator=estimator)
        assert len(line) > 20
        assert [point["value"] for point in line] == pytest.approx(expected)
    assert "smaller loss gap at every n" in page.inner_text("#answer")

    for metric in ("membership_accuracy", "membership_auc", "generalisation_gap", "fisher_bound"):
        page.select_option("#metric", metric)
        assert len({point["curve"] for point in marks(page, "lines")}) == 3
    page.fill("#mu", "-1")
    page.press("#mu", "Enter")
    assert drawn(page).inner_text("#error") == "The mean μ must be at least 1e-9."


def test_numbers_are_taken_as_people_type_them(page):
    for typed, error in (("1e3", ""), ("2.5", "The dimension d must be a whole number.")):
        page.fill("#d", typed)
        page.press("#d", "Enter")
        assert drawn(page).locator("#error").text_content() == error


def test_a_phone_shows_no_small_text(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(
        "() => [...document.querySelectorAll('svg.marks')].every(svg => svg.width.baseVal.value < 390)"
    )
    assert faults_of(drawn(page)) == []


def test_a_change_between_two_drawn_sizes_is_placed_between_them(page):
    page.select_option("#metric", "membership_auc")
    for name, value in {"sigma": "1", "n_max": "10000"}.items():
        page.fill(f"#{name}", value)
        page.press(f"#{name}", "Enter")
    low, high = map(
        int, re.search(r"somewhere between n = (\d+) and (\d+)", drawn(page).inner_text("#answer")).groups()
    )
    standard, robust = (membership([low, high], epsilon, sigma=1).auc for epsilon in (0, 0.5))
    before, after = np.sign(robust.round(4) - standard.round(4))
    assert before != after


def test_gaps_too_small_to_compare_are_grey_and_not_white(page):
    for name, value in {"n_max": "20000", "label_noise": "0.05"}.items():
        page.fill(f"#{name}", value)
        page.press(f"#{name}", "Enter")
    assert drawn(page).locator("#map .mark-rect.role-mark path[fill='#bbbbbb']").count() > 10
    assert page.is_visible("#grey")


def test_a_sweep_is_laid_only_over_its_own_model(page, served):
    page.select_option("#sweep", served[1].id)
    drawn(page).select_option("#setting", "ε = 0.3, d = 20, μ = 1, σ = 1.5, γ = 1, label noise = 0.2")
    cells = served[1].results().query("`data.label_noise` == 0.2 and epsilon < 1")
    assert sorted(point["value"] for point in marks(page, "points")) == sorted(cells["loss_gap"])
    lines = {(point["curve"], point["n"]): point["value"] for point in marks(page, "lines")}
    assert lines["robust minimiser", 9] == pytest.approx(cells["theory_loss_gap"].iloc[-1])
    assert page.locator("#residuals tbody tr").count() == 6
    assert "The whole sweep: consistent" in page.inner_text("#verdict")

    page.select_option("#setting", index=1)
    page.select_option("#metric", "membership_auc")
    assert [point["hole"] > 0 for point in marks(page, "points")] == [False, True] * 3
    assert "tiny weights" in page.inner_text("#notes")

    page.fill("#mu-slider", "2")
    assert marks(page, "points") == []
    assert page.is_visible("#moved")


def test_the_headline_follows_the_metric_and_curves_show_their_values(page):
    page.select_option("#metric", "membership_auc")
    last = {point["curve"]: point for point in marks(page, "lines")}
    headline = page.inner_text("#answer")
    assert "robust training's membership AUC is" in headline
    assert (
        f"At n = 100 it is {last['robust minimiser']['value']:.4g}, against {last['standard']['value']:.4g}" in headline
    )
    disc = page.locator("#curves .hover_marks path").last
    disc.hover(force=True)
    assert f"{disc.evaluate('node => node.__data__.datum.value'):.4g}" in page.inner_text("#vg-tooltip-element")


def test_reload_back_and_a_shared_link_keep_the_state(page, served):
    def signed_in():
        page.wait_for_selector("#login:visible")
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        page.wait_for_selector("#residuals:visible")
        return drawn(page)

    page.select_option("#sweep", served[1].id)
    page.wait_for_selector("#residuals:visible")
    page.select_option("#metric", "membership_accuracy")
    state = drawn(page).inner_text("#answer"), marks(page, "points"), page.input_value("#sigma")
    assert TOKEN not in page.url
    page.reload()
    assert (signed_in().inner_text("#answer"), marks(page, "points"), page.input_value("#sigma")) == state

    page.go_back()
    page.wait_for_function("() => document.getElementById('answer').textContent.includes('loss gap')")
    assert (page.input_value("#metric"), page.input_value("#sweep")) == ("loss_gap", served[1].id)
