"""`leakgrid init`, and the notes on the data that follow a sweep."""

import html

import numpy as np
import pytest
import yaml
from PIL import Image

from helpers import visits
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.spec.draft import draft
from leakgrid.store.home import Home


def test_a_messy_table_gets_a_spec_that_runs_and_its_notes_reach_the_report_and_mlflow(project):
    table = visits(60).rename(columns={"patient": "patient_id", "site": "si\nte: #1"})
    table = table.assign(id=range(len(table)), seen="1 May 2020", status=table["y"].str.upper())
    table["seen"] = [f"2020-01-{row % 28 + 1:02}" for row in range(len(table))]
    table.loc[3, "y"] = None
    (project.folder / "specs").mkdir()
    (project.folder / "my rows.csv").write_text(table.to_csv(index=False, sep=";", decimal=",") + "Source: a clinic")

    printed = project.call("init", "my rows.csv", "--label", "y").stdout
    data = yaml.safe_load(printed)["data"]
    assert (data["path"], data["id"], data["group"]) == ("my rows.csv", "id", "patient_id")
    assert data["drop"] == ["seen", "status"]
    said = project.call("init", "my rows.csv", "--label", "y", "--out", "specs/a.yaml").stderr
    assert "Dropped 'status'. Column 'status' gives the label away." in said
    assert "exists" in project.call("init", "my rows.csv", "--label", "y", "--out", "specs/a.yaml", status=2).stderr

    project.call("run", "specs/a.yaml", ray=False)
    assert set(project.results("my-rows")["status"]) == {"finished"}
    (report,) = project.folder.glob(".leakgrid/sweeps/*/report.html")
    runs = [project.runs("my-rows", role)[0].data.tags["mlflow.note.content"] for role in ("sweep", "cell")]
    for text in (html.unescape(report.read_text()), *runs):
        assert "Rows with no label are left out: 1" in text
        assert "1 row below the table" in text


def planned(folder, **given):
    (folder / "spec.yaml").write_text(draft(given, folder).text)
    return make_plan(folder / "spec.yaml", Home(folder / "home"))


def test_arrays_and_a_table_with_no_header_get_specs_whose_sizes_fit(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 3))
    np.savez(tmp_path / "a.npz", x=x, y=(x.sum(axis=1) * 100).round())
    plan = planned(tmp_path, path=tmp_path / "a.npz")
    assert (plan.spec.n, plan.cells[0].variant.model.kind) == ((27, 110), "least_squares")
    np.savetxt(tmp_path / "b.txt", np.c_[x, x.sum(axis=1) > 0][:12], "%8.4f")
    assert planned(tmp_path, path=tmp_path / "b.txt", label="4").spec.n == (2,)
    with pytest.raises(InputError, match="no column 'y'"):
        draft({"path": tmp_path / "b.txt", "label": "y"}, tmp_path)


@pytest.mark.parametrize(("name", "form"), [("patient", "{}"), ("who", "P{}")])
def test_an_id_that_repeats_becomes_the_group(tmp_path, name, form):
    table = visits()
    table[name] = [form.format(each[1:]) for each in table.pop("patient")]
    table.to_csv(tmp_path / "visits.csv", index=False)
    assert planned(tmp_path, path=tmp_path / "visits.csv", label="y").cells[0].variant.data.settings.group == name


def test_a_folder_of_splits_with_images_of_two_sizes_gets_a_spec(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(32):
        (folder := tmp_path / "pets" / ["train", "val"][index // 16] / ["cat", "dog"][index % 2]).mkdir(
            0o777, True, True
        )
        Image.fromarray(rng.integers(256, size=(40 + index, 40, 3), dtype=np.uint8)).save(folder / f"{index}.png")
    data = planned(tmp_path, path=tmp_path / "pets").cells[0].variant.data
    assert (data.input_shape, data.fixed_split, data.num_classes) == ((3, 32, 32), True, 2)
