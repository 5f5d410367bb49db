"""Each archive holds a home as a release wrote it, with its spec and the tables that release gave."""

import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from helpers import ONE_WORKER, run_in_process
from leakgrid.reports.sweep import find_sweep
from leakgrid.results.examples import examples_csv, examples_table
from leakgrid.results.export import csv_text
from leakgrid.store.home import Home
from leakgrid.store.ledger import FORMAT, open_ledger

HOMES = Path(__file__).parent / "homes"
COMMANDS = {
    "results.csv": ["results"],
    "examples.csv": ["results", "--per-example"],
    "exposed.csv": ["results", "--most-exposed", "3"],
    "comparison.csv": ["compare", "--metric", "all"],
}
MODELS = {"format-1": 16, "format-1-with-details": 48, "format-1-with-names": 8, "efc0f0f": 32}


def extract(name, project):
    with zipfile.ZipFile(HOMES / f"{name}.zip") as archive:
        archive.extractall(project.folder)


def test_every_format_has_a_stored_home():
    assert {f"format-{version}" for version in range(1, FORMAT + 1)} <= MODELS.keys()


@pytest.mark.parametrize("name", MODELS)
def test_every_released_home_opens_whole(project, name):
    extract(name, project)
    files = [file for file in COMMANDS if (project.folder / file).exists()]
    assert len(files) >= 2
    for file in files:
        expected = pd.read_csv(project.folder / file)
        found = pd.read_csv(
            io.StringIO(project.call(*COMMANDS[file], "stored", "--home", "home", "--format", "csv").stdout)
        )
        # A comparison is computed as it is read, and its last digit may depend on the processor.
        exact = {"rtol": 1e-9} if file == "comparison.csv" else {"check_exact": True}
        pd.testing.assert_frame_equal(found[expected.columns], expected, **exact)


@pytest.mark.parametrize("name", MODELS)
def test_stored_models_are_still_recognised(project, name):
    """Keys may change only on purpose, since a change makes every user train again."""
    extract(name, project)
    plan = project.plan("--home", "home")
    assert plan["cached_models"] == plan["models"] == MODELS[name]


@pytest.mark.parametrize("name", ["networks", "convex"])
def test_the_other_sweeps_of_the_first_release_open_and_need_no_training(project, name):
    extract("efc0f0f", project)
    expected = pd.read_csv(project.folder / f"{name}.csv")
    found = project.results(name, "--home", "home")
    assert [column for column in found if "leakage" not in column] == list(expected.columns)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_exact=True)
    plan = json.loads(project.call("plan", f"{name}.yaml", "--home", "home", "--format", "json").stdout)
    assert plan["cached_models"] == plan["models"] > 0


@pytest.mark.parametrize("name", MODELS)
def test_mlflows_table_of_a_cell_is_its_part_of_the_whole_table(project, name):
    extract(name, project)
    with open_ledger(Home(project.folder / "home")) as ledger:
        for cell in ledger.cells(ledger.latest_sweeps()["stored"]):
            table = examples_table(ledger, [cell])
            assert examples_csv(ledger, cell) == csv_text(table[[*table.columns[len(cell.axes) :], *cell.axes]])


@pytest.mark.slow
def test_a_sweep_from_before_comparisons_has_a_report_and_gains_them_without_training(project):
    extract("format-1", project)
    page = project.call("report", "stored", "--home", "home").stdout.strip()
    assert "Run its spec again" in Path(page).read_text("utf-8")
    assert "Run its spec again" in project.call("compare", "stored", "--home", "home", status=2).stderr

    assert "just published" in project.call("sync", "--home", "home").stdout
    assert "trained 0 models" in project.call("run", "spec.yaml", ONE_WORKER, "--home", "home").stderr
    assert "Holm" in project.call("compare", "stored", "--home", "home").stdout
    expected = pd.read_csv(project.folder / "results.csv")
    found = project.results("stored", "--home", "home")
    # Stored weights are scored again, on what may be another processor.
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "file"), [("stored", "spec.yaml"), ("networks", "networks.yaml")])
def test_a_sweep_of_the_first_release_has_the_verdicts_that_a_new_audit_gives(project, name, file):
    extract("efc0f0f", project)
    home = project.folder / "home"
    stored = find_sweep(name, Home(home))
    verdicts, results, subgroups = stored.verdicts(), stored.results(), stored.subgroups()
    assert len(verdicts) == len(results) - 1
    assert verdicts[["verdict", "difference", "attack"]].notna().all(axis=None)

    again = run_in_process(project.folder / file, home, lambda *_: pytest.fail("a job ran"))
    assert again.id == stored.id
    with open_ledger(Home(home)) as ledger:
        assert all("leakage_attacks" in cell.audit for cell in ledger.cells(again.id))
    pd.testing.assert_frame_equal(again.verdicts(), verdicts)
    assert len(subgroups)
    pd.testing.assert_frame_equal(again.subgroups(), subgroups)
    pd.testing.assert_frame_equal(again.results()[results.columns], results, rtol=1e-12)
