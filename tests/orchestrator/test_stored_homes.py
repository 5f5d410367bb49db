"""Each archive holds a home as a release wrote it, with its spec and the tables that release gave."""

import io
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from leakgrid.ledger import FORMAT

HOMES = Path(__file__).parent / "homes"


def extract(version, project):
    with zipfile.ZipFile(HOMES / f"format-{version}.zip") as archive:
        archive.extractall(project.folder)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize(("file", "options"), [("results.csv", []), ("examples.csv", ["--per-example"])])
def test_every_released_format_opens_whole(project, version, file, options):
    extract(version, project)
    expected = pd.read_csv(project.folder / file)
    found = project.call("results", "stored", "--home", "home", "--format", "csv", *options).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(found))[expected.columns], expected, check_exact=True)


def test_stored_models_are_still_recognised(project):
    """Keys may change only on purpose, since a change makes every user train again."""
    extract(FORMAT, project)
    plan = project.plan("--home", "home")
    assert plan["cached_models"] == plan["models"] == 16


def test_a_sweep_from_before_comparisons_has_a_report_and_gains_them_without_training(project):
    extract(1, project)
    page = project.call("report", "stored", "--home", "home").stdout.strip()
    assert "Run its spec again" in Path(page).read_text("utf-8")
    assert "Run its spec again" in project.call("compare", "stored", "--home", "home", status=2).stderr

    assert "trained 0 models" in project.call("run", "spec.yaml", "--home", "home").stderr
    assert "Holm" in project.call("compare", "stored", "--home", "home").stdout
    expected = pd.read_csv(project.folder / "results.csv")
    found = project.results("stored", "--home", "home")
    # Stored weights are scored again, on what may be another processor.
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4)
