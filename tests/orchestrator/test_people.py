"""`data.group` and `audit.by` in sweeps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from helpers import answer_of, run_in_process, visits, write_tables
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid.words import leak
from leakgrid_workers.data.people import halved
from leakgrid_workers.data.rows import Pool
from leakgrid_workers.data.subgroups import Subgroups

NEIGHBOUR = {"kind": "sklearn", "estimator": "sklearn.neighbors.KNeighborsClassifier", "params": {"n_neighbors": 3}}


def spec_of(table, n=100, **data):
    return {"name": "people", "data": {"table": table, "label": "y", **data}, "model": NEIGHBOUR, "grid": {"n": n}}


@given(st.lists(st.integers(1, 7), min_size=30, max_size=90), st.floats(0, 1), st.booleans(), st.integers(0, 9))
def test_a_persons_rows_stay_on_one_side_of_every_split(sizes, share, is_fixed, repeat):
    people = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.arange(len(people))
    pool = Pool(people[:, None], rows % 2, rows, np.arange(2), 1, sum(sizes[:-8]) if is_fixed else None, people=people)
    pool = pool.reserving(3)
    n = 1 + int(share * (pool.max_n - 1))
    drawn = pool.draw(0, n, repeat)
    audited = len(drawn.y) - n
    assert 0 < audited <= n
    assert len(set(drawn.ids)) == len(drawn.ids) == len(pool.draw(0, n, repeat + 1).ids)
    assert (people[drawn.ids] == drawn.people).all()
    parts = [*map(set, np.split(drawn.people, [audited, n])), set(pool.reserved[:, 0])]
    assert sum(map(len, parts)) == len(set.union(*parts))

    both = np.r_[drawn.people[:audited], drawn.people[n:]]
    order = halved(both, np.random.default_rng(repeat))
    assert sorted(order) == list(range(2 * audited))
    assert not set(both[order[:audited]]) & set(both[order[audited:]])


def test_everyone_is_as_likely_to_be_in_either_half():
    people, rng = np.repeat(np.arange(50), np.tile([1, 2, 3, 4, 10], 10)), np.random.default_rng(0)
    halves = np.array([np.argsort(halved(people, rng)) < 100 for _ in range(300)])
    assert len(np.unique(halves, axis=0)) == 300
    assert np.abs(halves.mean(axis=0) - 0.5).max() < 0.12


def test_splitting_by_row_flatters_a_model_and_splitting_by_person_does_not(tmp_path):
    table = visits()
    by_row = run_in_process(spec_of(table, 180, drop=["patient", "site"]), tmp_path).results().iloc[0]
    sweep = run_in_process(spec_of(table, 180, drop="site", group="patient") | {"audit": {"by": "site"}}, tmp_path)
    by_person, examples = sweep.results().iloc[0], sweep.examples()
    assert by_person["test_accuracy"] < by_row["test_accuracy"] - 0.1
    assert by_person["leakage_auc"] > by_row["leakage_auc"] + 0.03
    assert examples["person"].tolist() == table["patient"][examples["example_id"]].tolist()

    def mean_auc(rows):
        return np.mean(
            [roc_auc_score(each["member"], each["mia_malt_median_score"]) for _, each in rows.groupby("repeat")]
        )

    people = examples.groupby(["repeat", "person"])[["member", "mia_malt_median_score"]].mean()
    assert by_person["person_leakage_auc"] == pytest.approx(mean_auc(people), abs=2e-3)
    subgroups = sweep.subgroups().set_index("group")
    for name, rows in (*examples.groupby(table["site"][examples["example_id"]].to_numpy()), *examples.groupby("label")):
        assert subgroups["leakage_auc"][name] == pytest.approx(mean_auc(rows))
        assert subgroups["members"][name] == pytest.approx(rows["member"].sum() / 6)


def test_copies_and_visits_that_no_group_names_fail_the_gate(tmp_path):
    table = visits(400)
    strangers = table.drop_duplicates("patient")
    for rows, flag in ((table, "near_copies"), (pd.concat([strangers] * 2), "rows_in_both"), (strangers, None)):
        sweep = run_in_process(spec_of(rows, len(rows) // 3, drop=["patient", "site"]), tmp_path)
        (check,) = sweep.check(max={"membership_auc": 1}).to_dict("records")
        assert flag in check["why"] if flag else check["passed"]


def test_references_split_by_person_too(tmp_path):
    """Else a person would be partly in every reference, and LiRA would have nothing to compare."""
    spec = spec_of(visits(), 250, drop="site", group="patient") | {"audit": {"references": 8}, "repeats": 4}
    row = run_in_process(spec, tmp_path).results().iloc[0]
    assert min(row["mia_lira_auc"], row["person_leakage_auc"]) > row["membership_auc"] + 0.03


def test_a_rare_class_that_is_memorised_is_found_though_the_whole_looks_safe(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1200, 5))).add_prefix("x")
    table["y"] = np.where(rng.random(1200) < 0.03, "rare", np.where(table["x0"] > 0, "high", "low"))
    tree = {"kind": "sklearn", "estimator": "sklearn.tree.DecisionTreeClassifier"}
    sweep = run_in_process(spec_of(table, 250) | {"model": tree}, tmp_path)
    subgroups = sweep.subgroups(with_rows=True)
    assert sweep.results()["leakage_auc"][0] < 0.56
    assert subgroups.query("leakage_auc_floor > overall_leakage_auc")["group"].tolist() == ["rare"]
    first_screen = sweep.report(tmp_path / "page.html").read_text().partition("<h2")[0]
    assert "Worst off are the rows with y = (groups of under 10, pooled). Their leakage AUC is 0.9" in first_screen


def test_many_subgroups_that_leak_alike_single_nobody_out(tmp_path):
    table = visits(400).drop(columns=["patient", "site"]).assign(lot=lambda table: table.index % 80)
    spec = spec_of(table, 300, drop="lot", categories=[]) | {"model": "logistic", "audit": {"by": "lot"}}
    spec["data"]["table"] = table.assign(lot=table["lot"].map("lot {}".format))
    sweep = run_in_process(spec, tmp_path)
    assert sweep.subgroups(with_rows=True)["leakage_auc"].max() > 0.65
    answered = answer_of(sweep)
    assert answered.brief.answer[-1].endswith("too little evidence to tell whether they differ.")
    assert leak.worst_off(answered.findings).startswith("No y or lot was shown to leak more")


def test_a_published_tables_columns_are_subgroups_and_a_new_one_retrains_nothing(tmp_path):
    write_tables(tmp_path)
    spec = {"name": "iwpc", "data": "iwpc", "model": "least_squares", "grid": {"n": 50}, "audit": {"by": ["race"]}}
    assert run_in_process(spec, tmp_path / "home", data_dir=tmp_path).subgroups()["group"].tolist() == [
        "asian",
        "black",
        "white",
    ]
    plans = [
        make_plan(spec | {"audit": {"by": by}}, Home.locate(tmp_path / "home", tmp_path)) for by in ("race", "age")
    ]
    assert plans[0].models == plans[1].models
    assert plans[0].sweep_id != plans[1].sweep_id


def test_many_numbers_are_cut_into_quarters_and_missing_ones_are_a_subgroup():
    found = Subgroups.of("age", [*range(20, 60), np.nan])
    assert found.names == ["under 29.5", "29.5 to 39.5", "39.5 to 49.5", "over 49.5", "(missing)"]
    assert np.bincount(found.codes).tolist() == [10, 10, 10, 10, 1]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of(visits(), id="patient"), "move the column from data.id to data.group"),
        (spec_of(visits(), group="patient", test=visits(5)), "People with rows in both .*: 5, such as 'P0'"),
        (spec_of(visits().assign(patient="P1"), group="patient"), "too few people"),
        (spec_of(visits(), group="patient") | {"audit": {"by": "sight"}}, "which audit.by names. Did you mean 'site'"),
        (spec_of(None) | {"data": "digits", "audit": {"by": "sex"}}, "have no columns"),
    ],
)
def test_what_cannot_be_split_is_refused(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        make_plan(spec, Home(tmp_path))
