"""A user's own data in plans and outputs."""

import io
import json
import stat

import numpy as np
import pandas as pd
import pytest
import yaml

from helpers import run_in_process
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home

IDS = ["=1+1", "@SUM(A1)", "-2+3", "</script><img src=x onerror=alert(1)>", "\x1b[2J", "007", "-5"]
LABELS = ["<b>ill</b>", "=cmd|x"]
SPEC = {"name": "own", "model": "logistic", "grid": {"n": 20}, "repeats": 4}


def table(rows=50):
    rng = np.random.default_rng(0)
    ids = [*IDS, *(f"row{index}" for index in range(len(IDS), rows))]
    return pd.DataFrame({"key": ids, "secret": 987654 + rng.random(rows), "y": np.resize(LABELS, rows)})


def file_spec(**data):
    return SPEC | {"data": {"kind": "file", "path": "rows.csv", "label": "y", "id": "key"} | data}


def test_names_stay_text_in_every_output(project, browser):
    sweep = run_in_process(
        SPEC | {"data": {"table": table(), "label": "y", "id": "key", "standardise": False}},
        project.folder / ".leakgrid",
    )
    exact = json.loads(project.call("results", "own", "--per-example", "--format", "json").stdout)
    assert {row["example_id"] for row in exact} >= set(IDS)
    printed = project.call("results", "own", "--per-example", "--format", "csv").stdout
    report, _ = sweep.report(with_rows=True), sweep.report()
    for text in (printed, project.call("results", "own", "--most-exposed", "40", "--format", "csv").stdout):
        found = pd.read_csv(io.StringIO(text), dtype=str)
        assert set(found["label"]) <= {"<b>ill</b>", "'=cmd|x"}
        assert not found["example_id"].str.match(r"[=@]|-2").any()
    assert {"'=1+1", "007", "-5"} <= set(pd.read_csv(io.StringIO(printed), dtype=str)["example_id"])
    assert "\x1b" not in project.call("results", "own", "--most-exposed", "40").stdout

    page = browser.new_page()
    page.goto(report.as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert "<b>ill</b>" in page.text_content("#fil_by_class")
    assert page.locator("img, .chart b, td b").count() == 0
    assert not [file for file in sweep.folder.rglob("*.*") if b"987654" in file.read_bytes()]


def test_images_are_shown_only_on_request(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(60, 4, 4), dtype=np.uint8)
    data = {"x": x, "y": np.arange(60) % 2}
    hidden, shown = (run_in_process(SPEC | {"data": data | more}, tmp_path) for more in ({}, {"show_images": True}))
    asked = (hidden, True), (shown, False), (shown, True)
    pages = [sweep.report(tmp_path / "page.html", with_rows=with_rows).read_text("utf-8") for sweep, with_rows in asked]
    assert ['"data:image/png;base64,iVBOR' in page for page in pages] == [False, False, True]
    pd.testing.assert_frame_equal(hidden.results(), shown.results())


def test_new_ids_retrain_nothing_and_new_values_do(tmp_path):
    def cell(frame):
        return make_plan(SPEC | {"data": {"table": frame, "label": "y", "id": "key"}}, Home(tmp_path)).cells[0]

    first, renamed, changed = cell(table()), cell(table().assign(key=range(50))), cell(table().round(3))
    assert first.recipe_key == renamed.recipe_key != changed.recipe_key
    assert first.audit_key != renamed.audit_key


def test_paths_are_relative_to_where_they_are_written(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    for name, rows in {"study/rows.csv": 50, "study/more.csv": 60, "rows.csv": 70}.items():
        table(rows).to_csv(tmp_path / name, index=False)
    spec = tmp_path / "study" / "spec.yaml"
    spec.write_text(json.dumps(file_spec() | {"grid": {"n": 20, "data.path": ["rows.csv", "more.csv"]}}))
    monkeypatch.chdir(tmp_path)

    def sizes(spec, *overrides):
        return [
            len(pool.labels) + len(pool.reserved)
            for pool in make_plan(spec, Home(tmp_path), overrides).sources.values()
        ]

    assert (sizes(spec), sizes(spec, "data.path=rows.csv")) == ([50, 60], [70])
    sweep = run_in_process(spec, tmp_path / "home")
    sweep.report()
    assert list(sweep.results()["data.path"]) == ["rows.csv", "more.csv"]
    assert sizes(yaml.safe_load((sweep.folder / "spec.yaml").read_text("utf-8"))) == [50, 60]


def test_plan_says_how_each_column_was_read(project):
    table().assign(site=["a", None] * 25).to_csv(project.folder / "rows.csv", index=False)
    (data,) = project.write(file_spec()).plan()["data"]
    assert [(each["name"], each["read_as"][:12], each["missing"]) for each in data["columns"]] == [
        *(("key", "the id", 0), ("secret", "numbers from", 0), ("y", "the label, 2", 0), ("site", "2 categories", 25))
    ]
    assert "ε is in standard deviations" in " ".join(
        project.call("plan", "spec.yaml", PYTHONIOENCODING="ascii").stdout.split()
    )


@pytest.mark.parametrize(
    ("content", "model", "cause"),
    [
        ("a,b\n1,2\n", None, "no column 'y'"),
        ("", None, "is empty"),
        ("key,a,y\n1,2,0\n2,3,1\n3,4", None, "cut short"),
        ("key,a,y\n1,2,0\n2,3,0\n", None, "one class only"),
        (
            table().to_csv(index=False),
            "def build(input_shape, num_classes):\n    raise OSError('no licence')",
            "no licence",
        ),
    ],
    ids=["label", "empty", "truncated", "one class", "factory"],
)
def test_bad_input_exits_2_with_its_cause_before_anything_starts(project, content, model, cause):
    (project.folder / "rows.csv").write_text(content)
    (project.folder / "nets.py").write_text(model or "")
    project.write(file_spec() | ({"model": {"kind": "python", "factory": "nets.py:build"}} if model else {}))
    assert cause in project.call("run", "spec.yaml", status=2).stderr
    assert not (project.folder / ".leakgrid").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"table": np.zeros((3, 2))}, "must be a DataFrame"),
        ({"x": np.zeros((3, 2))}, "must have x and y"),
        ({"x": [[1], [2, 3]], "y": [0, 1]}, "x is not an array"),
        ({"x": [[1]], "y": [0], "table": pd.DataFrame()}, "just one of"),
        ({"kind": "file"}, "data.path: is required"),
        ({"kind": "file", "path": "<the data in memory>"}, "was not saved"),
    ],
)
def test_bad_data_from_python_are_named(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        make_plan(SPEC | {"data": data}, Home(tmp_path))


def test_a_home_is_closed_to_others_unless_the_folder_has_other_uses(tmp_path):
    def is_closed(path):
        return not stat.S_IMODE(path.stat().st_mode) & 0o077

    for name in ("empty", "shared"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o755)
    (tmp_path / "shared" / "notes.txt").touch(0o644)
    for name in ("new", "empty", "shared"):
        run_in_process(SPEC | {"data": "gaussian"}, tmp_path / name)
    assert [is_closed(tmp_path / name) for name in ("new", "empty", "shared")] == [True, True, False]
    assert all(
        is_closed(path) for path in (tmp_path / "shared").iterdir() if path.name not in ("notes.txt", ".gitignore")
    )
