"""MLflow's UI in a fresh browser, from the links that the commands print."""

import re
import socket

import pandas as pd
import pytest

import leakgrid
from helpers import visits

pytestmark = pytest.mark.slow
GAUSSIAN = {
    "name": "theory",
    "data": "gaussian",
    "model": "linear_loss",
    "grid": {"n": [2, 5, 20], "epsilon": [0.5, 1], "method": ["standard", "pgd"]},
    "repeats": 50,
}
ODD = ["<script>alert(1)</script>", "=1+1", "a'b"]


@pytest.fixture
def ui(project, browser):
    """Starts the UI for a sweep, and returns its links, and a way to open one in a fresh profile."""

    def start(name):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        running = project.start("ui", name, "--port", str(port))
        running.until(lambda: "Ctrl-C" in running.out.read_text())
        return dict(re.findall(r"(\w[\w ]*): (http\S+)", running.out.read_text()))

    def fresh(url):
        page = browser.new_context(viewport={"width": 1600, "height": 1000}).new_page()
        page.set_default_timeout(90_000)
        page.on("dialog", lambda dialog: pytest.fail(dialog.message))
        page.goto(url)
        return page

    return start, fresh


def follow(page, text):
    """Two clicks: one to unfold the description, and one on its link, which opens a tab."""
    page.get_by_text("Show more").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=text).first.click()
    opened.value.set_default_timeout(90_000)
    return opened.value


def test_every_printed_link_reaches_runs_from_a_fresh_profile(project, ui):
    fresh, ports = ui[1], [f"--{name}-port=0" for name in ("ray", "dashboard", "mlflow", "theory")]
    pd.DataFrame({"member": [0, 1] * 100, "loss": range(200)}).to_csv(project.folder / "scores.csv", index=False)
    up = project.write(GAUSSIAN).start("up", "--cpus=1", *ports)
    try:
        assert up.process.wait(400) == 0
        started = up.out.read_text()
        assert "to sign in, paste the token in" in started.splitlines()[0]
        submitted = project.call("submit", "spec.yaml").stderr
        sweep_id = re.search(r"results (\w{8})", submitted)[1]
        printed = project.call("logs", sweep_id, "--follow").stdout
        assert "finished" in project.call("status", sweep_id).stdout
        audited = [
            project.call("audit", "scores.csv", "--member=member", "--loss=loss", f"--name={name}") for name in "ab"
        ]
        assert max(len((each.stdout + each.stderr).splitlines()) for each in audited) <= 24
        links = dict(re.findall(r"(\w[\w ]*): (http\S+)", project.call("ui", "theory").stdout))
        assert [link in printed for link in links.values()] == [True, True, True, False]
        assert (links["Answer and charts"] in submitted, links["MLflow UI"] in started) == (True, True)
        follow_the_sweeps_links(project, links, fresh)

        everything = fresh(links["MLflow UI"])
        for name in "ab":
            link = everything.get_by_role("link", name=re.compile(rf"^{name} \w{{8}}"))
            everything.locator(".ag-row").filter(has=link).locator(".ag-checkbox-input").click()
        everything.get_by_role("button", name="Compare", exact=True).click()
        everything.get_by_text("leakage_auc", exact=True).first.wait_for(state="attached")
        assert everything.get_by_text("No metrics to display").count() == 0
        everything.goto(links["MLflow UI"].removesuffix("runs") + "#/experiments")
        everything.get_by_role("link", name="theory", exact=True).click()
        everything.locator(".ag-row a[href*='/runs/']").first.wait_for()
        fresh(re.search(r"In MLflow: (\S+)", audited[0].stdout)[1]).get_by_text("leakage_auc").first.wait_for()
    finally:
        project.call("down")


def follow_the_sweeps_links(project, links, fresh):
    page, results = fresh(links["Cells"]), project.results("theory")
    names = page.locator(".ag-row a[href*='/runs/']")
    names.nth(len(results) - 1).wait_for()
    assert len(set(names.all_inner_texts())) == len(results)
    assert names.evaluate_all("links => links.every(link => link.scrollWidth <= link.clientWidth)")
    page.get_by_role("columnheader", name="leakage_auc").first.wait_for()

    report = fresh(links["Report"]).frame_locator("iframe")
    report.locator("#answer svg.marks").wait_for()
    assert "which rows they were trained on" in report.locator(".answer").inner_text()

    parent = fresh(links["Answer and charts"])
    parent.get_by_text("than standard training").first.wait_for()
    figure = follow(parent, "the leakage against n")
    figure.locator("img[src^='data:image'], img[src*='against_n']").first.wait_for()

    table = follow(fresh(links["Answer and charts"]), "standard n=5")
    table.get_by_text("Previewing the first").wait_for()
    header = [name.strip() for name in table.locator("thead th").all_inner_texts()]
    shown = table.get_by_role("row").filter(has_text="True").first.get_by_role("cell").all_inner_texts()
    examples = leakgrid.load("theory", home=project.folder / ".leakgrid").examples()
    assert float(shown[header.index("fil")]) == pytest.approx(
        examples.query("n == 5 and method == 'standard'")["fil"].iloc[0]
    )


def test_odd_names_stay_text_in_mlflow(project, ui):
    table = visits().drop(columns="patient").replace({"ill": ODD[0], "well": ODD[1]}).rename(columns={"a": "=id"})
    for name in ("a'b.csv", "[x](y)<b>.csv"):
        table.sample(frac=1, random_state=len(name)).to_csv(project.folder / name, index=False)
    table.assign(**{ODD[0]: table["y"]}).to_csv(project.folder / "a'b.csv", index=False)
    grid = {"n": [20, 40], "data.path": ["a'b.csv", "[x](y)<b>.csv"]}
    spec = {"name": "x=1+1, (y)", "data": {"kind": "file", "label": "y"}, "model": "logistic", "grid": grid}
    for _ in range(2):  # the second run finds the first one's runs by its queries
        project.write(spec | {"repeats": 2}).call("run", "spec.yaml", ray=False, forked=True, LEAKGRID_MLFLOW_ROWS="1")
    runs = project.runs(spec["name"], "cell")
    assert len({run.info.run_name[:18] for run in runs}) == len(runs) == 4
    assert {run.data.params["data.path"].rpartition("/")[2] for run in runs} == set(grid["data.path"])
    examples = pd.read_csv(project.mlflow().download_artifacts(runs[0].info.run_id, "per_example.csv"))
    assert set(examples["label"]) == {ODD[0], f"'{ODD[1]}"}

    page = ui[1](ui[0](spec["name"])["Answer and charts"])
    page.get_by_text("Show more").click()
    page.get_by_text(f"Column '{ODD[0]}' gives the label away").wait_for()
    assert page.get_by_role("link", name="[x](y)<b>.csv").count() >= 1
