"""What leaves the home names nobody, and the owner can still ask."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge

import leakgrid
from helpers import answer_of, run_in_process, settle_in_process, visits
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.reports.sweep import find_sweep
from leakgrid.results.subgroups import POOLED, subgroups_of
from leakgrid.runs import audits, studies
from leakgrid.spec.draft import draft
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.subgroups import OverRows
from leakgrid_workers.data.own.cautions import without_values
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.existing.saved import read_saved
from leakgrid_workers.existing.saved_columns import Layout
from made_up import made_up_cell, made_up_results, made_up_subgroup, store
from planted import MARK, marked_files, marked_in, planted_table

TREES = {"name": "trees", "model": {"kind": "sklearn", "estimator": "sklearn.tree.DecisionTreeClassifier"}}


def test_the_spec_that_init_writes_quotes_no_cell_and_runs(tmp_path):
    table = planted_table().astype({"age": object}).assign(seen=f"2031-01-02 {MARK}")
    table.loc[50:62, "age"], table.loc[8, "y"] = f"ask {MARK}", "NA"
    table.to_csv(tmp_path / "rows.csv", index=False)
    found = draft({"path": str(tmp_path / "rows.csv"), "label": "y"}, tmp_path)
    assert MARK in " ".join(found.changes)
    assert (marked_in(found.text.encode()), "row 10" in found.text) == ([], False)
    assert yaml.safe_load(found.text)["data"]["missing_values"] == {"age": ["(words)"]}
    (tmp_path / "spec.yaml").write_text(found.text)
    smaller = ["grid.n=30", "grid.method=standard", "repeats=1", "audit.references=0"]
    assert run_in_process(tmp_path / "spec.yaml", tmp_path / "home", overrides=smaller).results()["error"].isna().all()


def test_a_class_that_only_the_test_file_has_is_not_named(tmp_path):
    table = planted_table()
    data = {"table": table[20:], "test": table[:20], "label": "y", "keep": ["a", "b"]}
    sweep = run_in_process(TREES | {"data": data, "grid": {"n": 20}, "repeats": 1}, tmp_path / "home")
    assert "Classes that only the test file has are in 4 of its rows." in " ".join(answer_of(sweep).notes)
    assert marked_in(" ".join(answer_of(sweep).notes).encode()) == []


@pytest.mark.parametrize("columns", [["p"], ["p0", "p1", "p2"]])
def test_a_rare_class_of_saved_predictions_is_not_named(tmp_path, columns):
    rng = np.random.default_rng(0)
    y = np.r_[2, rng.integers(2, size=199)]
    p, labels = 0.3 * rng.dirichlet([1, 1, 1], 200) + 0.7 * np.eye(3)[y], np.array(["flu", "none", f"z{MARK}"])[y]
    saved = dict(zip(columns, p.T if columns[1:] else [p], strict=True))
    np.savez(tmp_path / "s.npz", seen=np.arange(200) < 100, y=labels, **saved)
    notes = read_saved(FileData(path=str(tmp_path / "s.npz")), Layout("seen", "y", "probabilities", columns))[2]
    assert (MARK in " ".join(notes), MARK in " ".join(map(without_values, notes))) == (True, False)


def test_the_folders_of_a_partitioned_table_are_not_named(tmp_path):
    rng = np.random.default_rng(0)
    y = np.r_[2, rng.integers(2, size=199)]
    table = pd.DataFrame(0.3 * rng.dirichlet([1, 1, 1], 200) + 0.7 * np.eye(3)[y], columns=["p0", "p1", "p2"])
    table = table.assign(seen=table.index < 100, y=np.array(["flu", "none", f"z {MARK}"])[y]).sample(
        frac=1, random_state=0
    )
    table.to_parquet(tmp_path / "saved", partition_cols=["seen", "y"], basename_template="part-{i}.parquet")
    layout = Layout("seen", "y", "probabilities", ["p0", "p1", "p2"])
    notes = [each for each in read_saved(FileData(path=str(tmp_path / "saved")), layout)[2] if "part-" in each]
    assert MARK in " ".join(notes)
    (shared,) = set(map(without_values, notes))
    assert shared.startswith(f"{tmp_path / 'saved'}: column")


def test_notes_name_neither_a_rare_column_nor_the_row_of_a_stray_quote(tmp_path):
    table = planted_table()[["a", "b"]].assign(y=np.arange(400) % 2, memo="x", **{MARK: 0})
    table.loc[7, MARK], table.loc[16, "memo"] = 1, "a\n,,,,"
    table.to_csv(tmp_path / "rows.csv", index=False)
    data = {"kind": "file", "path": str(tmp_path / "rows.csv"), "label": "y", "drop": ["memo"]}
    sweep = run_in_process({"name": "s", "data": data, "model": "logistic", "grid": {"n": 50}, "repeats": 1}, tmp_path)
    said = " ".join(answer_of(sweep).notes)
    assert ("columns don't vary" in said, "further rows" in said) == (True, True)
    assert (MARK in said, "row 18" in said) == (False, False)


def test_the_report_with_rows_is_a_separate_marked_file_that_only_its_owner_can_read(audit, tmp_path):
    table = planted_table().set_index("key")
    train, test = ((part[["a", "b"]], part["y"]) for part in (table[:200], table[200:]))
    by = {"site": (table["site"][:200], table["site"][200:])}
    model = ExtraTreesClassifier(10, min_samples_leaf=2, random_state=0).fit(*train)
    found = audit(model, train, test, by=by, references=2)
    page = found.report(with_rows=True)
    assert page.stat().st_mode & 0o777 == 0o600
    assert "CONFIDENTIAL. This copy names rows" in page.read_text("utf-8")
    assert found.most_exposed()["example_id"][0] in page.read_text("utf-8")
    assert f"{MARK}-site" in " ".join(found.subgroups(with_rows=True)["group"])
    assert (page.is_relative_to(found.folder), MARK in " ".join(found.subgroups()["group"])) == (False, False)
    for place, cause in ((tmp_path, "must end in .html"), (found.folder / "rows.html", "goes to MLflow")):
        with pytest.raises(InputError, match=cause):
            found.report(place, with_rows=True)


def own_cell(subgroups, **changes):
    cell = made_up_cell(200, 0.52, 0.02, subgroups=subgroups)
    return replace(cell, settings=cell.settings | {"data.kind": "file"}, audit=cell.audit.model_copy(update=changes))


@pytest.mark.parametrize(
    ("small", "said"),
    [([(0.95, 0.02), (0.3, 0.02), (0.3, 0.02)], "(a group of under 10)"), ([(0.9, 0.08)] * 20, POOLED)],
)
def test_small_groups_have_no_name_and_count_both_alone_and_pooled(tmp_path, small, said):
    groups = [replace(made_up_subgroup(f"{MARK}{index}", *each), members=9) for index, each in enumerate(small)]
    cell = own_cell([made_up_subgroup("north", 0.5, 0.02), *groups])
    sweep = store(Home(tmp_path), made_up_results([cell]))
    table, checks = sweep.subgroups(), sweep.check({"leakage_auc": 0.62})
    assert (table["group"].tolist(), table["members"][1]) == (["north", POOLED], 9 * len(small))
    assert table["leakage_auc"][1] == pytest.approx(np.mean(small, axis=0)[0])
    assert checks["passed"].tolist() == [True, False]
    assert f"site = {said}" in checks["why"][1]
    assert f"site = {said}" in " ".join(answer_of(sweep).brief.answer)


@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_pools_interval_covers_the_true_auc_however_much_the_groups_differ(shift):
    rng, covered, codes = np.random.default_rng(0), [], np.arange(96) % 12
    for _ in range(200):
        member = rng.random(96) < 0.5
        scores = {"malt_median": rng.normal(size=96) + 3 * codes + shift * member}
        found = OverRows(scores, Sides(member), "malt_median").subgroups({"site": (list("abcdefghijkl"), codes[None])})
        cell = own_cell(list(found))
        pool = subgroups_of(replace(cell, axes=cell.axes | {"method": "given"}))[0].metrics
        covered.append(pool["leakage_auc_low"] <= stats.norm.cdf(shift / 2**0.5) <= pool["leakage_auc_high"])
    assert np.mean(covered) >= 0.93


def test_many_rows_of_few_people_are_a_small_group_and_old_bands_lose_their_ends():
    assert subgroups_of(own_cell([replace(made_up_subgroup("P7", 0.9, 0.02), people=1)]))[0].group == POOLED
    bands = [made_up_subgroup(name, 0.5, 0.1) for name in ("17 to 30", "31", "32 to 104.5", "(missing)")]
    names = [each.group for each in subgroups_of(own_cell(bands, version=2))]
    assert names == ["(number 1 of 3)", "(number 2 of 3)", "(number 3 of 3)", "(missing)"]
    with_people = own_cell([made_up_subgroup("P7", 0.9, 0.02)], version=2, metrics={"person_leakage_auc": 0.9})
    assert subgroups_of(with_people)[0].group == "(number 1 of 1)"


@given(
    st.lists(st.integers(-3000, 3000), min_size=14, max_size=200),
    st.sampled_from([1, 5, 1000, 0.5, 0.001, 1 / 7]),
    st.integers(0, 900),
)
def test_the_edges_of_bands_are_short_and_nobodys_value_and_tell_the_truth(numbers, unit, zeros):
    values = np.r_[np.multiply(numbers, unit).round(9), np.zeros(zeros)]
    assume(len(set(values)) > 12)
    found = Subgroups.of("x", values)
    edges = [float(name.split()[-1]) for name in found.names[:-1]]
    assert not set(edges) & set(values)
    assert found.codes.tolist() == np.searchsorted(edges, values).tolist()
    assert set(found.codes) == set(range(len(found.names)))
    assert all(len(name.split()[-1].strip("-0.")) <= 8 for name in found.names)


def test_bands_allow_for_single_precision_and_for_infinity():
    assert Subgroups.of("x", np.arange(1000, dtype=np.float32) / 1000).names[0] == "under 0.2455"
    assert Subgroups.of("x", np.r_[:60, [np.inf] * 40]).names[-1] == "over 44.5"


@pytest.mark.parametrize("has_other_files", [False, True])
def test_the_home_ignores_itself_in_git_and_nothing_else(tmp_path, has_other_files):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (home := tmp_path / "home").mkdir()
    mine = {".gitignore": "*.tmp", "notes.txt": ""} if has_other_files else {}
    for name, text in mine.items():
        (home / name).write_text(text)
    run_in_process({"name": "a", "data": "gaussian", "model": "least_squares", "grid": {"n": 5}, "repeats": 1}, home)
    (home / "a.tmp" if has_other_files else home / "mlflow.db-wal").touch()
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=home, text=True)
    assert listed.split() == list(mine)


def test_reading_reporting_and_checking_unpickle_nothing(
    tmp_path,
):
    data = {"table": visits(30), "label": "y", "group": "patient"}
    sweep = run_in_process(spec := TREES | {"data": data, "grid": {"n": 20}, "repeats": 3}, tmp_path / "home")
    loaded, is_watching = [], [True]
    sys.addaudithook(lambda event, what: is_watching and event == "pickle.find_class" and loaded.append(what))
    try:
        sweep.results(), sweep.examples(), sweep.most_exposed(), sweep.subgroups(), sweep.verdicts()
        sweep.check({"leakage_auc": 0.6}), sweep.report(tmp_path / "report.html"), sweep.report(with_rows=True)
        assert loaded == []
        pickle.loads(pickle.dumps(Path()))
        assert loaded
    finally:
        is_watching.clear()
    assert sweep.model(spec=spec)


def test_earlier_reports_and_runs_lose_their_rows_at_the_next_sync_even_if_stopped_or_deleted(project):
    home = Home(project.folder / ".leakgrid")
    spec = TREES | {"data": {"table": planted_table(), "label": "y", "id": "key", "drop": "patient"}, "repeats": 1}
    for n, name in enumerate(("done", "stopped", "hidden"), 40):
        settle_in_process(make_plan(spec | {"name": name, "grid": {"n": n}}, home), home)
    project.call("sync", forked=True, LEAKGRID_MLFLOW_ROWS="true")
    assert len(marked_files(home.artifacts)) == 3
    client = project.mlflow()
    for name in ("done", "stopped", "hidden"):  # as 0.1.0 left them
        folder, (parent,) = find_sweep(name, home).folder, project.runs(name, "sweep")
        for file in ("most_exposed.csv", "report.html", "versions.json"):
            (folder / file).write_text("{}" if file.endswith("json") else MARK)
        client.log_artifacts(parent.info.run_id, folder)
    client.delete_experiment(parent.info.experiment_id)
    with open_ledger(home) as ledger:
        stopped = find_sweep("stopped", home).id
        ledger.end_sweep(stopped, "interrupted")
        ledger.drop_audits(cell.key for cell in ledger.cells(stopped))  # as a run does that is to audit them again

    assert "it was deleted in MLflow, and stays so" in project.call("sync").stdout
    assert marked_files(home.artifacts, home.path / "sweeps") == {}
    assert {each.name for each in client.search_experiments()} == {"Default", "done", "stopped"}
    assert MARK in project.call("results", "done", "--per-example").stdout


@pytest.mark.parametrize(("outlier", "size"), [(None, 0), (0, 7e6), (-1, 7e6), (-1, 8e4)])
def test_mean_errors_do_not_give_away_an_outliers_label_or_side(audit, outlier, size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    y = 50_000 + 1e4 * (x[:, 0] + rng.normal(size=600))
    y[outlier or 0] += size
    found = audit(Ridge().fit(x[:300], y[:300]), (x[:300], y[:300]), (x[300:], y[300:]), references=4)
    page, shared = found.report().read_text(), pd.read_csv(found.folder / "results.csv").dropna(axis=1)
    errors = shared.filter(regex="^(train_loss|test_loss|loss_gap|test_mse|reference_.*_error)")
    assert (errors.shape[1], "mean squared error is" in page) == ((6, True) if outlier is None else (0, False))
    assert "far from all the others" not in page
    assert found.results()[["train_loss", "test_mse"]].notna().all(axis=None)


def test_nor_does_the_last_audit_of_a_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "run_plan", settle_in_process)
    monkeypatch.setattr(audits, "run_plan", settle_in_process)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 3))
    y = np.r_[(x[:, 0] + rng.normal(size=1200))[:-1], 7e6]
    given = Ridge().fit(x[:600], y[:600]), (x[:600], y[:600]), (x[600:], y[600:])
    found = leakgrid.improve(*given, space={"alpha": [1.0]}, home=tmp_path, progress=False)
    found.report()
    assert "an error that one row could dominate on your test rows" in (found.sweep.folder / "summary.md").read_text()
