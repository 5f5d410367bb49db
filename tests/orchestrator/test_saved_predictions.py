"""`leakgrid audit FILE`, and then the gate and the housekeeping on what it stores."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgrid
from helpers import visits
from leakgrid.terminal.tables import plain_rows
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.existing.saved import Layout, read_saved

TABLE = visits().assign(site=lambda table: table["site"].replace("north", "=<b>north"))
IS_TRAIN, X = TABLE["patient"].str[1:].astype(int) % 2 == 0, TABLE[list("abcd")]
MODEL = RandomForestClassifier(11, random_state=0).fit(X[IS_TRAIN], TABLE["y"][IS_TRAIN])
SAVED = TABLE[["y", "site", "patient"]].assign(
    used=IS_TRAIN, **dict(zip(["p_ill", "p_well"], MODEL.predict_proba(X).T, strict=True))
)


def read(folder, table=SAVED, outputs=("p_ill", "p_well"), kind="probabilities", classes=(), **saving):
    table.to_csv(folder / "scores.csv", index=False, **saving)
    return read_saved(FileData(path=folder / "scores.csv", label="y"), Layout("used", "y", kind, outputs, classes))[0]


def test_the_command_gives_the_numbers_of_the_call_and_then_gates_lists_and_deletes(project, audit):
    SAVED.to_csv(project.folder / "scores.csv", index=False)
    columns = ["--member=used", "--label=y", "--probabilities=p_ill,p_well", "--by=site", "--group=patient"]
    said = " ".join(project.call("audit", "scores.csv", *columns, ray=False).stdout.split())
    assert said.startswith("The model leaks which rows it was trained on. By the loss attack")
    assert "Stronger attacks were not tried" in said

    sides = [(TABLE.drop(columns="y")[side], TABLE["y"][side]) for side in (IS_TRAIN, ~IS_TRAIN)]
    saved, called = (
        leakgrid.load("scores", home=project.folder / ".leakgrid"),
        audit(MODEL, *sides, by="site", group="patient"),
    )
    pd.testing.assert_frame_equal(*(each.results().select_dtypes("number") for each in (saved, called)))
    pd.testing.assert_frame_equal(saved.subgroups(), called.subgroups())
    assert "<b>north" not in (saved.folder / "report.html").read_text().partition("<script")[0]
    assert "'=<b>north" in project.call("subgroups", "scores", "--format=csv").stdout

    (run,), (parent,), row = project.runs("scores", "cell"), project.runs("scores", "sweep"), saved.results().iloc[0]
    assert run.data.metrics["leakage_auc_high"] == row["leakage_auc_high"]
    assert parent.data.tags["mlflow.note.content"].startswith("The model leaks")

    between = f"membership_auc={(row['membership_auc'] + row['membership_auc_high']) / 2}"
    failed = " ".join(project.call("check", "scores", "--max", between, status=3).stdout.split())
    assert "FAIL membership_auc must be at most" in failed
    assert re.search(rf"Judged scores {saved.id[:8]} of 20\d\d-.*, from predictions in scores.csv", failed)
    passed = project.call("check", "scores", "--max=membership_auc=0.99", "--min=test_accuracy=30%", "--format=json")
    in_python = saved.check(max={"membership_auc": 0.99}, min={"test_accuracy": 0.3})
    assert json.loads(passed.stdout) == plain_rows(in_python)
    assert in_python["metric"].tolist() == ["membership_auc", "person_leakage_auc", "test_accuracy"]

    listed = pd.read_csv(io.StringIO(project.call("list", "--format=csv").stdout))
    assert listed[["name", "kind", "state"]].values.tolist() == [["scores", "audit", "finished"]]
    assert "Deleted scores" in project.call("delete", "scores", "--yes").stdout
    left = [
        path.name for path in project.folder.glob(".leakgrid/*/**/*") if path.is_file() and path.parent.name != "locks"
    ]
    assert (left, project.runs("scores", "cell")) == ([], [])


@pytest.mark.parametrize(
    "form",
    [
        {"sep": ";", "decimal": ",", "encoding": "utf-16"},
        {"outputs": ["p_well", "p_ill"]},
        {"outputs": ["p_ill"]},
        {
            "table": SAVED.rename(columns={"p_ill": "illScore", "p_well": "wellScore"}),
            "outputs": ["wellScore", "illScore"],
        },
        {"table": SAVED.assign(y=(SAVED["y"] == "well") * 1.0), "classes": ["0.0", "1.0"]},
        {"table": SAVED.assign(used=np.where(IS_TRAIN, "Train ", "TEST"), y=(SAVED["y"] == "well") * 1.0)},
        {
            "table": SAVED.rename(columns={"p_ill": "u", "p_well": "v"}),
            "outputs": ["v", "u"],
            "classes": ["well", "ill"],
        },
    ],
)
def test_other_ways_of_saving_them_give_the_same_margins(tmp_path, form):
    expected, found = (read(tmp_path, **each).signals() for each in ({}, form))
    np.testing.assert_allclose(found.others["margin"], expected.others["margin"], atol=1e-12)


def test_logits_and_numbers_are_read_as_such(tmp_path):
    table = SAVED.assign(z=TABLE["a"].round(3) + 1)
    signs = np.where(SAVED["y"] == "ill", 1, -1)
    found = read(tmp_path, table, ["z"], "logits", ["well", "ill"], sep=";", decimal=",")
    np.testing.assert_allclose(found.signals().members["margin"][0], (signs * table["z"])[IS_TRAIN])
    found = read(tmp_path, table.assign(y=TABLE["b"]), ["z"], "values")
    np.testing.assert_allclose(found.signals().members["residual"][0], (table["z"] - TABLE["b"])[IS_TRAIN])


def test_a_file_has_one_decimal_mark(tmp_path):
    y = 5000 + np.arange(len(SAVED))
    table = SAVED.assign(y=[f"{each:,}".replace(",", ".") for each in y], z=[f"{each + 120},5" for each in y])
    assert set(read(tmp_path, table, ["z"], "values", sep=";").signals().members["residual"][0]) == {120.5}
    with pytest.raises(leakgrid.InputError, match="'y' has decimal points and column 'z' has decimal commas"):
        read(tmp_path, table.assign(y=y + 0.25), ["z"], "values", sep=";")


def test_rounded_probabilities_are_flagged_and_labels_are_refused(tmp_path):
    assert [set(read(tmp_path, table).cautions) for table in (SAVED, SAVED.round(2))] == [set(), {"coarse_outputs"}]
    with pytest.raises(leakgrid.InputError, match="look like classes"):
        read(tmp_path, SAVED.round(0), ["p_well"])


def test_two_versions_of_a_file_are_two_audits_and_none_is_compared_with_itself(project):
    for name in ("scores.v1", "scores.v2"):
        SAVED.to_csv(project.folder / f"{name}.csv", index=False)
        project.call("audit", f"{name}.csv", "--member=used", "--label=y", "--probabilities=p_well", ray=False)
    limit = "--max=membership_auc=1"
    assert "pass  rise in membership_auc" in project.call("check", "scores.v2", limit, "--against=scores.v1").stdout
    assert "more than itself" in " ".join(
        project.call("check", "scores.v2", "--against=scores.v2", status=2).stderr.split()
    )


def with_one(column, value):
    return SAVED.assign(**{column: SAVED[column].astype(object).mask(SAVED.index == IS_TRAIN.argmin(), value)})


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"table": with_one("used", "maybe")}, "column 'used': 'maybe' doesn't say whether the row was trained on"),
        ({"table": with_one("y", "dead")}, "'dead' is a class that the model doesn't know"),
        ({"table": with_one("y", "")}, "is no label"),
        ({"table": with_one("p_ill", "")}, "column 'p_ill': it is missing"),
        ({"table": with_one("p_ill", "#VALUE!")}, "row 8, column 'p_ill': it is missing, or is not a number"),
        ({"table": with_one("p_ill", 0.55)}, f"those of .*scores.csv, row {IS_TRAIN.argmin() + 2} sum to"),
        ({"table": SAVED.assign(used=True)}, "two test rows"),
        ({"outputs": ["p_il", "p_well"]}, "no column 'p_il', which --probabilities names. Did you mean 'p_ill'"),
        ({"outputs": ["p_ill", "p_ill"]}, "names a column twice"),
        ({"classes": ["well", "ill"]}, "another order than the classes"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, form, message):
    with pytest.raises(leakgrid.InputError, match=message):
        read(tmp_path, **form)


def test_a_pickle_is_not_loaded(tmp_path):
    SAVED.to_pickle(tmp_path / "scores.csv")
    with pytest.raises(leakgrid.InputError, match="unpickles nothing"):
        read_saved(FileData(path=tmp_path / "scores.csv", label="y"), Layout("used", "y", "logits", ["p_ill"]))
