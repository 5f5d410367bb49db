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


def test_the_printed_links_reach_the_cells_a_chart_per_example_fil_and_the_report(project, ui):
    printed = project.write(GAUSSIAN).call("run", "spec.yaml", ray=False).stdout
    links, fresh = ui[0]("theory"), ui[1]
    assert [link.partition("#")[2] in printed for link in links.values()] == [True, True, True, False]

    page, results = fresh(links["Cells"]), project.results("theory")
    names = page.locator(".ag-row a[href*='/runs/']")
    names.nth(len(results) - 1).wait_for()
    assert len(set(names.all_inner_texts())) == len(results)
    assert names.evaluate_all("links => links.every(link => link.scrollWidth <= link.clientWidth)")

    report = fresh(links["Report"]).frame_locator("iframe")
    report.locator("#answer svg.marks").wait_for()
    assert "leak which rows" in report.locator(".answer").inner_text()

    parent = fresh(links["Answer and charts"])
    parent.get_by_text("These models leak which rows they were trained on").wait_for()
    chart = follow(parent, "loss gap against n")
    chart.locator(".scatterlayer .trace").first.wait_for()
    chart.get_by_text("against n/pgd eps 0.5 in theory)").wait_for()
    lines = chart.locator(".js-plotly-plot").evaluate("plot => plot.data.map(line => [line.x, line.y])")
    own = results.query("method == 'pgd' and epsilon == 0.5")
    for column in ("loss_gap", "theory_loss_gap"):
        assert [[2, 5, 20], pytest.approx(own[column].tolist())] in lines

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
