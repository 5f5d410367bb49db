"""Each archive holds a home as a release wrote it, with its spec and the tables that release gave."""

import io
import json
import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from helpers import LEAKGRID, answer_of, run_in_process
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.plans.winner import winner_plan
from leakgrid.reports.sweep import find_sweep
from leakgrid.results.examples import examples_table
from leakgrid.results.export import csv_text
from leakgrid.results.shareable import examples_csv
from leakgrid.results.trials import frontier_table
from leakgrid.store.database import FORMAT, open_ledger
from leakgrid.store.deletion import delete_sweep
from leakgrid.store.home import Home
from leakgrid.store.locks import holding
from leakgrid.store.records import RECORD_VERSION
from leakgrid_workers.audit.flags import UNTRIED
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.families.black_box import reference

HOMES = Path(__file__).parent / "homes"
COMMANDS = {
    "results.csv": ["results"],
    "examples.csv": ["results", "--per-example"],
    "exposed.csv": ["results", "--most-exposed", "3"],
}
MODELS = {"format-1": 16, "format-1-with-details": 48, "format-1-with-names": 8, "efc0f0f": 32, "457d69a": 32}
RELEASES = ["efc0f0f", "457d69a"]


def extract(name, project):
    with zipfile.ZipFile(HOMES / f"{name}.zip") as archive:
        archive.extractall(project.folder)


def rows_in(database):
    with closing(sqlite3.connect(database)) as db:
        tables = {
            name: db.execute(f"SELECT * FROM {name}").fetchall() for name in ("artifacts", "audits", "sweeps", "cells")
        }
        return tables | {"format": db.execute("PRAGMA user_version").fetchone()[0]}


def with_irfil_flagged(table, every=False):
    """Those releases took the paper's η after IRFIL for a bound. `every` cell has IRFIL, or else an axis says which."""
    if "flags" not in table or not (every or "train.irfil" in table):
        return table
    flagged = (table["flags"].astype("string").fillna("") + " fil_ignores_irfil").str.strip()
    return table.assign(flags=flagged.where(table.get("train.irfil", table["n"]) > 0, table["flags"]).astype("str"))


def with_floors_of(found, expected, file):
    """That release counted standard training once for each DP ε, which made its subgroups' floors too low."""
    if file.name != "private.subgroups.csv":
        return expected
    assert (found["leakage_auc_floor"] >= expected["leakage_auc_floor"]).all()
    return expected.assign(leakage_auc_floor=found["leakage_auc_floor"])


def whole(sweep, verb):
    return sweep.subgroups(with_rows=True) if verb == "subgroups" else getattr(sweep, verb)()


def as_stored(table):
    return pd.read_csv(io.StringIO(csv_text(table)))


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_every_earlier_home_gives_the_tables_that_it_gave(project, name):
    extract(name, project)
    files = [file for file in COMMANDS if (project.folder / file).exists()]
    assert len(files) >= 2
    for file in files:
        expected = with_irfil_flagged(pd.read_csv(project.folder / file))
        text = project.call(*COMMANDS[file], "stored", "--home", "home", "--format", "csv").stdout
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text))[expected.columns], expected, check_exact=True)


def test_the_second_release_gives_every_table_that_it_gave(project):
    extract("457d69a", project)
    files = sorted((project.folder / "expected").iterdir())
    assert len(files) > 35
    for file in files:
        name, verb = file.stem.split(".")
        sweep = find_sweep(name, Home(project.folder / "home"))
        if verb != "frontier":
            # Verdicts and floors are computed as they are read, and their last digit may depend on the processor.
            exact = {"rtol": 1e-12} if verb in ("verdicts", "subgroups") else {"check_exact": True}
            found, expected = as_stored(whole(sweep, verb)), pd.read_csv(file)
            if verb == "results" and set(expected["method"]) == {"given"}:  # it has only the columns that apply
                gone = expected.drop(columns=found.columns).dropna(axis=1)
                assert list(gone) == ["epsilon", "method", "repeats", "eval_epsilon"]
                expected = expected[found.columns]
            if verb == "most_exposed":  # the list now follows the headline's attack, and `examples` has the scores
                moved = found["attack"] != expected["attack"]
                assert set(found["attack"][moved]) <= set(sweep.results()["leakage_attack"])
                found, expected = found[~moved], expected[~moved]
            pd.testing.assert_frame_equal(found, with_floors_of(found, expected, file), obj=file.name, **exact)
            continue
        chosen = pd.read_csv(file).query("chosen")["model.l2"].item()
        assert f"chose standard training at n = 16, model.l2 = {chosen}," in answer_of(sweep).brief.answer[1]
        assert "leakage AUC" in sweep.report(project.folder / "search.html").read_text("utf-8")


@pytest.mark.parametrize("name", RELEASES)
def test_every_stored_value_is_the_same_after_migration(project, name):
    extract(name, project)
    home = Home(project.folder / "home")
    before = rows_in(home.path / "ledger.db")
    with open_ledger(home) as ledger:
        for kind, key, digest, _ in before["artifacts"]:
            old, new = (
                (home.path / "store" / digest[:2] / f"{digest}.safetensors.gz").read_bytes(),
                ledger.load(kind, key),
            )
            if old != new:
                assert (name, kind) == ("efc0f0f", "details")
                np.testing.assert_equal({each: unpack(new)[each] for each in unpack(old)}, unpack(old))
        for key, body, _ in before["audits"]:
            old, new = json.loads(body), ledger.audit(key).model_dump()
            assert old.pop("metrics").items() <= new["metrics"].items()
            assert (flags := old.pop("flags")) == new["flags"][: len(flags)]
            assert old.pop("revision", 1) == new["version"]
            for was, now in zip(old.pop("subgroups", ()), new["subgroups"], strict=name == "457d69a"):
                assert was.pop("spread") == [now["auc"]["standard_error"], now["auc"]["degrees"], now["trials"]]
                assert was.items() <= (now | now["metrics"] | {"leakage_attack": now["attack"]}).items()
            assert old == {field: new[field] for field in old}
        for sweep, position, key, body, error in before["cells"]:
            (cell,), old = ledger.cells(sweep, position, position), json.loads(body)
            moved = {"stems": cell.stems, "looks": cell.looks}
            assert old.pop("settings").items() <= (cell.settings | moved).items()
            assert (old, key, error) == ({field: getattr(cell, field) for field in old}, cell.key, cell.error)
    after = rows_in(home.path / "ledger.db")
    for old, new in zip(before["sweeps"], after["sweeps"], strict=True):
        assert json.loads(old[2].replace("strongest_auc", "leakage_auc")) == json.loads(new[2])
        assert old[:2] + old[3:] == new[:2] + new[3:]
    assert (before["format"], after["format"]) == (1, FORMAT)
    assert rows_in(home.path / "ledger.db.format-1") == before


def without_the_new_flag(table):
    """A new audit also stores that stronger attacks were not tried, which those releases only said."""
    return table.replace({"flags": {f" {UNTRIED}": ""}}, regex=True)


def its_attacks(spec, home):
    """Return the override that asks for the attacks which the stored sweep faced. The default now has more."""
    stored = find_sweep(yaml.safe_load(spec.read_text())["name"], home)._stored().cells[0].settings
    return [f"audit.attacks={json.dumps(stored['audit.attacks'])}"]


def no_job(*_):
    pytest.fail("a job ran")


def test_the_second_release_retrains_nothing_and_measures_the_same_again(project, audit, monkeypatch):
    extract("457d69a", project)
    home = Home(project.folder / "home")
    monkeypatch.setattr(reference, "train", lambda _: pytest.fail("a reference was trained"))
    runpy.run_path(project.folder / "audits.py")["run"](audit, project.folder)
    specs = [project.folder / f"{name}.yaml" for name in ("spec", "private", "trees", "auto")]
    again = [run_in_process(spec, home.path, no_job, overrides=its_attacks(spec, home)) for spec in specs]
    for sweep in again:
        for verb in ("results", "subgroups"):
            if (file := project.folder / "expected" / f"{sweep.name}.{verb}.csv").exists():
                found = as_stored(without_the_new_flag(whole(sweep, verb)))
                pd.testing.assert_frame_equal(found, with_floors_of(found, pd.read_csv(file), file), rtol=1e-9)
    # An audit now chooses its attack in another way, and has two more, so only the old attacks' own figures must stay.
    tree = as_stored(find_sweep("tree", home).results()).filter(
        regex="^(?!mia_gap|mia_label_only)(mia|membership|reference|train|test)_.*(auc|loss|accuracy)"
    )
    stored = pd.read_csv(project.folder / "expected" / "tree.results.csv")
    pd.testing.assert_frame_equal(tree, stored[tree.columns], rtol=1e-9)
    assert {cell.audit.version for cell in again[0]._stored().cells} == {RECORD_VERSION}

    plan = make_plan(project.folder / "search.yaml", home, its_attacks(project.folder / "search.yaml", home))
    search = find_sweep("search", home)._stored()
    winner = winner_plan(plan, frontier_table(search.cells, plan.spec.search, search.fresh).query("chosen").index[0])
    assert (plan.sweep_id, winner.sweep_id) == (search.sweep.id, find_sweep(winner.spec.name, home).id)
    with open_ledger(home) as ledger:  # today's default attacks need no other models
        assert all(make_plan(spec, home).models.keys() <= ledger.keys("weights") for spec in specs)


KILLED_HALF_WAY = """
import os, signal
from leakgrid.store import format_2
import leakgrid
done, step = [], format_2._what_it_lacks
format_2._what_it_lacks = lambda *given: done.append(1) or (len(done) > 3 and os.kill(os.getpid(), 9)) or step(*given)
leakgrid.load("stored", home="home")
"""


def assert_whole_and_then_opens(project, before):
    assert rows_in(project.folder / "home" / "ledger.db") == before
    expected, found = pd.read_csv(project.folder / "results.csv"), find_sweep("stored", Home(project.folder / "home"))
    pd.testing.assert_frame_equal(as_stored(found.results())[expected.columns], expected, check_exact=True)
    assert found.verdicts()["verdict"].notna().all()


def test_a_migration_that_is_killed_leaves_the_old_home_whole(project):
    extract("efc0f0f", project)
    before = rows_in(project.folder / "home" / "ledger.db")
    done = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY], cwd=project.folder, check=False)
    assert done.returncode == -signal.SIGKILL
    assert_whole_and_then_opens(project, before)


FULL_AND_READ_ONLY = """
mv home kept && mkdir home && mount -t tmpfs -o size=4m disk home && cp -a kept/. home && rm -r kept
for room in 40 120 180 220; do
    rm -f home/filler home/ledger.db.format-1
    fallocate -l $(($(df -k --output=avail home | tail -1) - room))k home/filler
    "$@" results stored --home home 2>> full.txt && exit 1
done
rm home/filler && mount -o remount,ro home
"$@" verdict stored --home home --format csv > read.csv
cp -a home kept
"""


@pytest.mark.slow
def test_an_old_home_stays_whole_on_a_full_disk_and_opens_on_a_read_only_one(project):
    isolated = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
    if subprocess.run([*isolated, "mount", "-t", "tmpfs", "disk", project.folder], check=False).returncode:
        pytest.skip("needs to mount a small disk in a namespace of its own")
    extract("efc0f0f", project)
    before = rows_in(project.folder / "home" / "ledger.db")
    project.call("-ec", FULL_AND_READ_ONLY, "bash", *LEAKGRID, program=[*isolated, "bash"])
    said = (project.folder / "full.txt").read_text()
    assert (said.count("The disk is full"), "Traceback" in said) == (4, False), said
    assert 0 < said.count("Upgrading the ledger") < 4  # so it failed both in the copy and in the migration
    (project.folder / "kept").replace(project.folder / "home")
    assert_whole_and_then_opens(project, before)
    assert (project.folder / "read.csv").read_text() == csv_text(
        find_sweep("stored", Home(project.folder / "home")).verdicts()
    )


def test_a_home_is_not_migrated_under_an_earlier_leakgrid_that_is_running(project):
    extract("457d69a", project)
    (home := Home(project.folder / "home")).create()
    before = rows_in(home.path / "ledger.db")
    with holding(home, before["sweeps"][0][0], ""), pytest.raises(InputError, match="earlier leakgrid is running"):
        find_sweep("stored", home)
    assert rows_in(home.path / "ledger.db") == before


def test_deleting_from_a_migrated_home_keeps_what_an_unfinished_cell_may_need_and_in_the_end_leaves_nothing(project):
    extract("efc0f0f", project)
    home = Home(project.folder / "home")
    with closing(sqlite3.connect(home.path / "ledger.db")) as db, db:
        db.execute(
            "INSERT INTO sweeps SELECT 'cut', 'cut', spec, versions, 'interrupted', 1 FROM sweeps WHERE name = 'stored'"
        )
        db.execute(
            "INSERT INTO cells SELECT 'cut', position, 'none', body, NULL "
            "FROM cells JOIN sweeps ON id = sweep WHERE name = 'stored'"
        )
    with open_ledger(home, create=True) as ledger:
        *finished, unfinished = ledger.sweeps()
        for sweep in finished:
            delete_sweep(home, ledger, sweep)
        assert len(ledger.keys("weights")) == MODELS["efc0f0f"]
        delete_sweep(home, ledger, unfinished)
    assert [*home.path.glob("store/*/*"), *home.path.glob("ledger.db.*")] == []


@pytest.mark.parametrize("name", MODELS)
def test_stored_models_are_still_recognised(project, name):
    """Keys may change only on purpose, since a change makes every user train again."""
    extract(name, project)
    plan = project.plan("--home", "home")
    assert plan["cached_models"] == plan["models"] == MODELS[name]


@pytest.mark.parametrize("name", ["networks", "convex"])
def test_the_other_sweeps_of_the_first_release_open_and_need_no_training(project, name):
    extract("efc0f0f", project)
    expected = with_irfil_flagged(pd.read_csv(project.folder / f"{name}.csv"), every=name == "convex")
    found = project.results(name, "--home", "home")
    assert [column for column in found if "leakage" not in column] == list(expected.columns)
    if name == "convex":
        stored = find_sweep(name, Home(project.folder / "home"))
        assert not stored.check({"fil_max": 1e9})["passed"].any()
        assert "standard error of at least" not in stored.report(project.folder / "old.html").read_text("utf-8")
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_exact=True)
    plan = json.loads(project.call("plan", f"{name}.yaml", "--home", "home", "--format", "json").stdout)
    assert plan["cached_models"] == plan["models"] > 0


@pytest.mark.parametrize("name", MODELS)
def test_mlflows_table_of_a_cell_is_its_part_of_the_whole_table(project, name):
    extract(name, project)
    with open_ledger(Home(project.folder / "home")) as ledger:
        for cell in ledger.cells(ledger.latest_sweeps()["stored"]):
            table = examples_table(ledger, [cell])
            assert examples_csv(ledger, cell, with_rows=True) == csv_text(
                table[[*table.columns[len(cell.axes) :], *cell.axes]]
            )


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
        assert all(cell.audit.version == RECORD_VERSION for cell in ledger.cells(again.id))
    pd.testing.assert_frame_equal(again.verdicts(), verdicts)
    assert len(subgroups)
    pd.testing.assert_frame_equal(again.subgroups(), subgroups)
    pd.testing.assert_frame_equal(without_the_new_flag(again.results())[results.columns], results, rtol=1e-12)
