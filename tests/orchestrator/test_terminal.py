"""What the commands print fits a narrow terminal, leads with the answer, and ends with what to do next."""

import shlex

import pytest

from helpers import run_in_process
from leakgrid.cli import commands
from leakgrid.spec.sources import bundled_specs
from leakgrid.terminal.tables import print_rows

SPEC = {
    "name": "wide",
    "data": "digits",
    "model": "mlp",
    "grid": {"n": [20, 40], "method": ["standard", "fgsm"], "train.weight_decay": [0, 0.01]},
    "repeats": 4,
    "train": {"epochs": 3},
    "audit": {"references": 4, "pgd_steps": 2},
}
READERS = ["results wide", "results wide --most-exposed 2", "verdict wide", "subgroups wide", "list"]


def test_commands_fit_80_columns_and_name_a_next_one(project):
    worst = run_in_process(SPEC, project.write(SPEC).folder / ".leakgrid").results()["leakage_auc"].max()
    for line in (*READERS, "plan spec.yaml", "theory", "theory regimes", "check wide --max leakage_auc=1"):
        done = project.call(*line.split())
        assert max(map(len, done.stdout.splitlines())) <= 80, line
        assert done.stderr.splitlines()[-1].startswith("Next: "), line
        if line == READERS[0]:
            assert f"{worst:.3f}" in " ".join(done.stdout.splitlines()[:2])
            suggested = shlex.split(done.stderr.splitlines()[-1])
    assert project.call(*suggested[-2:]).stdout.startswith("Adversarial training (fgsm")
    assert project.call("results", "wide", "--format", "csv").stderr == ""


@pytest.mark.parametrize("columns", [20, *range(70, 90)])
def test_no_number_is_broken_at_any_width(capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    rows = [{"n": key, "": ""} | {f"c{at}": f"0.{key}{at}±0.014" for at in range(9)} for key in "12"]
    print_rows(rows)
    assert {cell for row in rows for cell in row.values() if cell} <= set(capsys.readouterr().out.split())


def test_a_wide_table_is_printed_in_parts_and_loses_nothing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [{"n": "5", "id": key} | {f"column {at}": f"{key}.{at:06}" for at in range(20)} for key in "ab"]
    print_rows(rows)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    for row in rows:
        parts = [line.split() for line in lines if line.split()[:2] == ["5", row["id"]]]
        assert [cell for part in parts for cell in part[2:]] == list(row.values())[2:]


def test_the_bundled_specs_fit_a_terminal_and_are_one_a_line_in_a_pipe(capsys, monkeypatch):
    commands.examples()
    piped = capsys.readouterr()
    assert [line.split()[0] for line in piped.out.splitlines()] == list(bundled_specs())
    assert piped.err.startswith("Next: ")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    commands.examples()
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80
