"""`leakgrid audit FILE`, and then the gate and the housekeeping on what it stores."""

import io
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import leakgrid
from helpers import row_of, visits
from leakgrid.plans.existing import References
from leakgrid.runs.audits import run_audit
from leakgrid.runs.progress import Display
from leakgrid.store.attempts import Attempt
from leakgrid.store.home import Home
from leakgrid.terminal.tables import plain_rows
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.existing.saved import read_saved
from leakgrid_workers.existing.saved_columns import Layout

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
    assert said.startswith("The model leaks a lot about which rows it was trained on. By the loss attack")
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

    (run,), (parent,), row = project.runs("scores", "sweep"), project.runs("scores", "sweep"), saved.results().iloc[0]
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
    assert (left, project.runs("scores", "sweep")) == ([], [])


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


P = SAVED[["p_ill", "p_well"]].to_numpy()
PLAIN = pd.DataFrame({"used": IS_TRAIN, "y": (SAVED["y"] == "well") * 1.0})


def spark_vector(values):
    if values.all():
        return {"type": 1, "size": None, "indices": None, "values": values}
    return {"type": 0, "size": 2, "indices": np.flatnonzero(values), "values": values[values > 0]}


def as_spark_parquet(path):
    table = pa.table(PLAIN).append_column("p", pa.array(map(spark_vector, P)))
    pyarrow.parquet.write_to_dataset(table, path, ["used"], basename_template="part-{i}.snappy.parquet")
    (path / "_SUCCESS").touch()


def as_spark_csv(path):
    path.mkdir()
    table = PLAIN.assign(p=[str(row.tolist()) if row.all() else f"(2,[{row.argmax()}],[1.0])" for row in P])
    for index, rows in enumerate((table[:0], table[:100], table[100:])):
        rows.to_csv(path / f"part-0000{index}.csv", index=False)
        (path / f".part-0000{index}.csv.crc").write_bytes(b"crc\0")


def as_r_table(path, sep, quote='"'):
    lines = [
        sep.join([f"{quote}{3 * row + 1}{quote}", str(used).upper(), f"{y:g}", f"{p:.15g}"])
        for row, (used, y, p) in enumerate(PLAIN.assign(p=P[:, 1]).itertuples(index=False))
    ]
    path.write_text("\n".join([sep.join(f"{quote}{name}{quote}" for name in ("used", "y", "p")), *lines, ""]))


def as_npz(path):
    with path.open("wb") as file:
        np.savez(file, used=IS_TRAIN, y=np.eye(2)[PLAIN["y"].astype(int)], p=P)


WRITERS = {
    "Spark's Parquet": as_spark_parquet,
    "Spark's CSV": as_spark_csv,
    "write.table": lambda path: as_r_table(path, " "),
    "write.table with tabs": lambda path: as_r_table(path, "\t", quote=""),
    "a column of arrays": lambda path: PLAIN.assign(p=list(P)).to_csv(path),
    "a column of one output": lambda path: PLAIN.assign(p=list(P[:, 1:])).to_parquet(path),
    "savez, one-hot": as_npz,
    "savetxt": lambda path: np.savetxt(path, np.c_[PLAIN.astype(float), P[:, 1]], header="used y p"),
    "savetxt with commas": lambda path: np.savetxt(
        path, np.c_[PLAIN.astype(float), P[:, 1]], "%.18e", ",", header="used,y,p"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_what_spark_r_and_keras_write_gives_the_same_margins(tmp_path, writer):
    WRITERS[writer](tmp_path / "saved")
    found = read_saved(FileData(path=tmp_path / "saved", label="y"), Layout("used", "y", "probabilities", ["p"]))[0]
    for side in ("members", "others"):
        np.testing.assert_allclose(
            *(getattr(each.signals(), side)["margin"] for each in (found, read(tmp_path))), atol=1e-6
        )


@pytest.mark.parametrize(("label", "shift"), [(None, 0), ("y", 0), ("a", -3)])
def test_a_loss_is_attacked_as_it_stands(tmp_path, audit, label, shift):
    losses = np.random.default_rng(0).exponential(2 - IS_TRAIN) + shift
    SAVED.assign(loss=losses, a=TABLE["a"]).to_csv(tmp_path / "scores.csv")
    scored = read_saved(
        FileData(path=tmp_path / "scores.csv", label="used"), Layout("used", label, "losses", ["loss"])
    )[0]
    with Attempt(Home.locate(tmp_path / "home"), "losses", "a test") as attempt:
        row = row_of(sweep := run_audit(attempt, scored, References(), Display(quiet=True)))
    assert (row["membership_auc"], row["train_loss"]) == pytest.approx(
        (roc_auc_score(IS_TRAIN, -losses), losses[IS_TRAIN].mean())
    )
    assert ("test_accuracy" in row, len(sweep.subgroups())) == (False, 2 if label == "y" else 0)
    assert "mean loss is" in sweep.report().read_text()


@pytest.mark.parametrize(("row", "size"), [(0, 200), (-1, 200), (0, -200)])
def test_a_negative_mean_loss_is_withheld_if_one_row_stands_out(tmp_path, row, size):
    losses = np.random.default_rng(0).exponential(2 - IS_TRAIN) - 30
    losses[row] += size
    SAVED.assign(loss=losses).to_csv(tmp_path / "scores.csv")
    scored = read_saved(FileData(path=tmp_path / "scores.csv", label="used"), Layout("used", None, "losses", ["loss"]))
    with Attempt(Home.locate(tmp_path / "home"), "losses", "a test") as attempt:
        sweep = run_audit(attempt, scored[0], References(), Display(quiet=True))
    assert "mean errors are left out" in sweep.report().read_text()


def test_several_labels_are_read_from_a_column_each(tmp_path):
    chances = np.random.default_rng(0).random((len(SAVED), 2))
    tags = chances + np.random.default_rng(1).normal(0, 0.3, chances.shape) > 0.5
    SAVED.assign(a=tags[:, 0] * 1, b=tags[:, 1] * 1, pa=chances[:, 0], pb=chances[:, 1]).to_csv(tmp_path / "s.csv")
    found = read_saved(
        FileData(path=tmp_path / "s.csv", label="used"), Layout("used", "a,b", "probabilities", ["pb", "pa"])
    )
    expected = -np.log(np.where(tags, chances, 1 - chances)).sum(axis=1)
    np.testing.assert_allclose(found[0].signals().members["loss"][0], expected[IS_TRAIN])


def test_thousands_of_classes_are_matched_to_their_columns_without_a_pattern_for_each(tmp_path, monkeypatch):
    names, y = [f"kind {each}" for each in range(1200)], np.arange(1300) % 1200
    table = pd.DataFrame(np.eye(1200)[y], columns=[f"logit_{name}" for name in names]).iloc[:, ::-1]
    table.assign(used=np.arange(1300) < 1200, y=np.array(names)[y]).to_parquet(tmp_path / "s")
    patterns, compile = set(), re._compile
    monkeypatch.setattr(re, "_compile", lambda pattern, flags: patterns.add(pattern) or compile(pattern, flags))
    found = read_saved(FileData(path=tmp_path / "s", label="y"), Layout("used", "y", "logits", list(table)))[0]
    assert (found.names.classes, len(patterns) < 500) == (names[::-1], True)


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
    found = read(tmp_path, SAVED.assign(answer=MODEL.predict(X)), ["answer"], "values")
    assert set(found.cautions) == {"labels_only"}
    assert found.signals().others["correct"].mean() == pytest.approx(MODEL.score(X[~IS_TRAIN], TABLE["y"][~IS_TRAIN]))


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
        ({"table": with_one("p_ill", 1e40)}, "is beyond"),
        ({"table": with_one("p_ill", "12%")}, "row 8, column 'p_ill'"),
        (
            {"table": SAVED.assign(p_ill=["[0.5, 0.5]", "[1]"] + ["[0, 1]"] * (len(SAVED) - 2)), "outputs": ["p_ill"]},
            "row 3.*has 1 numbers, and the others have 2",
        ),
        ({"table": SAVED.assign(p_ill="[0.1 ... 0.1]"), "outputs": ["p_ill"]}, "must hold vectors of numbers"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, form, message):
    with pytest.raises(leakgrid.InputError, match=message) as refused:
        read(tmp_path, **form)
    assert "data." not in str(refused.value)


def test_a_pickle_is_not_loaded(tmp_path):
    SAVED.to_pickle(tmp_path / "scores.csv")
    with pytest.raises(leakgrid.InputError, match="unpickles nothing"):
        read_saved(FileData(path=tmp_path / "scores.csv", label="y"), Layout("used", "y", "logits", ["p_ill"]))
