"""Sweeps with noise, IRFIL and a secret attribute, against the API on the same rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

from helpers import answer_of, job_for, run_in_process, signals_of, write_tables
from leakgrid import InputError, fisher_information_loss
from leakgrid.findings.values import Leak
from leakgrid.results.curves import decile_table
from leakgrid.spec.sources import load
from leakgrid.store.database import open_ledger
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.data.tables import Adult
from leakgrid_workers.descent.steps import training_attacker
from leakgrid_workers.jobs.job import execute
from leakgrid_workers.settings.models import LeastSquares, Logistic, Mlp
from leakgrid_workers.settings.train import Release


def sweep_of(folder, data_dir=None, **spec):
    return run_in_process({"name": "release", "repeats": 2, **spec}, folder / "home", data_dir=data_dir or folder)


def first_members(sweep):
    return sweep.examples().query("member and repeat == 0")


@pytest.mark.parametrize("release", [{}, {"noise_std": 0.03}, {"target_eta": 0.5}])
def test_a_tables_per_example_rows_are_what_the_api_gives(tmp_path, release):
    table, _ = write_tables(tmp_path)
    sweep = sweep_of(
        tmp_path,
        data="iwpc",
        model={"kind": "least_squares", "intercept": False},
        grid={"n": 80},
        train={"irfil": 3, "irfil_attribute": "VKORC1"},
        audit={"attribute": "vkorc1", "attribute_draws": 2000},
        release=release,
    )
    members = first_members(sweep)
    rows = table.loc[members["example_id"]]
    # The sweep has a column for each published level, though these rows lack some.
    types = {f"cyp2c9_{level}": rows["cyp2c9"] == level for level in ("12", "13", "22", "23", "33")}
    x = rows.drop(columns=["dose", "cyp2c9"]).assign(**types)
    fil = fisher_information_loss(
        x, rows["dose"], "least_squares", sigma=release.get("noise_std", 1), irfil=3, irfil_attribute="vkorc1"
    )
    fil = fil.calibrate(0.5) if "target_eta" in release else fil
    attacks = fil.infer_attribute("vkorc1", draws=2000, noise=bool(release))
    expected = {
        "label": rows["dose"],
        "fil": fil.eta,
        "fil_paper": fil.paper_eta,
        "example_weight": fil.example_weights,
        "fil_attribute": fil.attribute_eta("vkorc1"),
        "attribute_variance_bound": fil.variance_bound("vkorc1"),
        "attribute_decile": attacks["decile"],
        "attribute_baseline": attacks["baseline"],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(members[name], values, rtol=1e-6, err_msg=name)
    np.testing.assert_allclose(members["attribute_white_box"], attacks["white_box"], atol=0.08)  # other draws
    (row,) = sweep.results().to_dict("records")
    assert pd.isna(row["test_accuracy"])
    assert row["test_mse"] == pytest.approx(2 * row["test_loss"])
    assert ("target_eta" not in release) or row["fil_max"] == pytest.approx(0.5)


@pytest.mark.parametrize("classes", [[3, 8], [1, 3, 8]])
def test_bounds_after_pca_are_in_pixels(tmp_path, classes):
    data = {"kind": "digits", "classes": classes, "pca": 5, "preprocess_on": "members"}
    model = {"kind": "logistic", "intercept": False}
    sweep = sweep_of(tmp_path, data=data, model=model, grid={"n": 60}, release={"noise_std": 2}, repeats=1)
    members = first_members(sweep)
    pixels = load_digits().data[members["example_id"]] / 16
    axes = np.linalg.svd(pixels - pixels.mean(axis=0))[2][:5] / np.linalg.norm(pixels, axis=1).max()
    x, y = (pixels - pixels.mean(axis=0)) @ axes.T, np.searchsorted(classes, members["label"])
    fil = fisher_information_loss(x, y, "logistic" if len(classes) == 2 else "softmax", sigma=2)
    per_pixel = [np.square(fil.jacobian(row)[:, :5] @ axes / 2).sum() / 64 for row in range(60)]
    np.testing.assert_allclose(members["mse_bound"], 1 / np.array(per_pixel), rtol=1e-5)
    np.testing.assert_allclose(members["dfil"], fil.dfil, rtol=1e-5)
    assert sweep.results()["fil_dataset"][0] == pytest.approx(fil.group_eta(), rel=1e-5)
    assert "fitted_on_members" in sweep.results()["flags"][0]


@pytest.mark.parametrize(
    ("classes", "model"), [([3, 8], "least_squares"), ([3, 8], "logistic"), ([1, 3, 8], "logistic"), ([1, 3, 8], "mlp")]
)
def test_every_metric_describes_the_noisy_model(tmp_path, classes, model):
    grid = {"n": 20, "release.noise_std": [None, 1e-9, 100]}
    spec = {"data": {"kind": "digits", "classes": classes}, "audit": {"references": 4}, "repeats": 8}
    clean, faint, drowned = sweep_of(tmp_path, model=model, grid=grid, **spec).results().to_dict("records")
    for name in ("train_loss", "test_accuracy", "robust_accuracy", "mia_lira_auc"):
        assert faint[name] == pytest.approx(clean[name], rel=1e-3, abs=1e-3)
    assert drowned["fil_mean"] == pytest.approx(clean["fil_mean"] / 100)
    assert drowned["test_accuracy"] < 0.65 < clean["test_accuracy"]
    assert clean["mia_lira_auc"] > 0.65 > drowned["mia_lira_auc"]


def test_the_noise_has_the_size_asked_for_and_a_reference_has_its_own():
    config, source = Digits(classes=[3, 8]), open_source(Digits(classes=[3, 8]), [])
    job = job_for(config, Logistic(intercept=False), 150)
    noises = []
    for each in (job, replace(job, scoring=None, reference=0)):
        clean, noisy = (signals_of(replace(each, release=Release(noise_std=sigma))) for sigma in (None, 3))
        moved = np.hstack(
            [noisy.members["margin"] - clean.members["margin"], noisy.others["margin"] - clean.others["margin"]]
        )
        rows = source.draw(0, 150, 0)
        noise, _, rank, _ = np.linalg.lstsq(rows.flat(), moved[0] * (2 * rows.y - 1))
        assert np.square(noise).sum() / rank == pytest.approx(9, rel=0.6)  # three standard errors
        noises.append(noise)
    assert abs(np.corrcoef(noises)[0, 1]) < 0.5


def test_on_adult_a_numbers_bound_is_in_its_own_unit_and_categories_stay_put(tmp_path):
    _, table = write_tables(tmp_path)
    spec = {"data": {"kind": "adult", "preprocess_on": "members"}, "grid": {"n": 60}, "audit": {"attribute": "age"}}
    members = first_members(sweep_of(tmp_path, model="logistic", **spec))
    spread = table["age"][members["example_id"]].std(ddof=0)
    np.testing.assert_allclose(members["attribute_variance_bound"], (spread / members["fil_attribute"]) ** 2)
    assert "attribute_white_box" not in members

    w = unpack(execute(job_for(Adult(), Logistic(), 60, "pgd", 9), open_source(Adult(), [tmp_path])).weights)["w"][:-1]
    assert (w[Adult().movable()].any(), w[~Adult().movable()].any()) == (False, True)
    rng = np.random.default_rng(0)
    attacker, x = training_attacker(job_for(Adult(), Mlp(), 9, "pgd", 0.5).recipe, rng), torch.zeros(9, len(w))
    moved = attacker.perturb(torch.nn.Linear(len(w), 2), x, torch.zeros(9, dtype=torch.long))
    assert moved.any(dim=0).tolist() == Adult().movable().tolist()


def test_repeats_of_the_same_rows_are_not_certainty_and_one_class_is_flagged(tmp_path):
    write_tables(tmp_path)
    spec = {"data": {"kind": "adult", "split": "fixed"}, "model": "least_squares", "audit": {"attribute": "sex"}}
    sweep = sweep_of(tmp_path, grid={"n": [1, "all"]}, repeats=4, **spec)
    one, everyone = sweep.results().to_dict("records")
    assert ("single_class" in one["flags"], "single_class" in everyone["flags"]) == (True, False)
    assert everyone["fil_dataset"] >= everyone["fil_max"]
    assert pd.isna(everyone["fil_dataset_low"])
    with open_ledger(sweep._home) as ledger:
        deciles = decile_table(list(ledger.cells(sweep.id)))
    assert (deciles["attribute_baseline_accuracy_high"] - deciles["attribute_baseline_accuracy_low"]).min() > 0.3


def test_least_squares_on_two_classes_is_ridge_on_signs_and_a_singular_one_is_an_error(tmp_path):
    data = Digits(classes=[3, 8])
    rows = open_source(data, []).draw(0, 40, 0)
    x, y = np.column_stack([rows.flat(), np.ones(80)]), 2.0 * rows.y - 1
    w = np.linalg.solve(x[:40].T @ x[:40] + 0.04 * np.eye(65), x[:40].T @ y[:40])
    others = signals_of(job_for(data, LeastSquares(), 40, "standard", 0.02)).others
    np.testing.assert_allclose(others["loss"][0], (x @ w - y)[40:] ** 2 / 2)
    assert others["robust_correct"][0].tolist() == ((x @ w * y)[40:] > 0.02 * abs(w[:64]).sum()).tolist()
    singular = sweep_of(tmp_path, data=data.model_dump(), model={"kind": "least_squares", "l2": 0}, grid={"n": 40})
    assert "Raise l2" in singular.results()["error"][0]


def test_irfil_flattens_the_white_box_attack_on_the_real_warfarin_data(tmp_path, real_data):
    spec = load("irfil-iwpc", ["grid.release.noise_std=[null, 1e-3]", "repeats=4"]).values
    noiseless, before, _, after = sweep_of(tmp_path, real_data, **spec).results().to_dict("records")
    assert before["attribute_white_box_span"] >= 0.3
    assert after["attribute_white_box_span"] <= 0.15
    gain = noiseless["attribute_black_box_accuracy"] - noiseless["attribute_baseline_accuracy"]
    assert gain == pytest.approx(0.12, abs=0.015)


def test_the_report_says_how_much_of_irfils_gain_is_left_in_the_whole_procedure(tmp_path):
    write_tables(tmp_path)
    sweep = sweep_of(tmp_path, data="iwpc", model="least_squares", grid={"n": 80, "train.irfil": [0, 5]})
    before, after = sweep.results().to_dict("records")
    by_paper, truly = (after[name] / before["fil_max"] for name in ("fil_paper_max", "fil_max"))
    assert truly > 1.1 * by_paper
    said = " ".join(answer_of(sweep).brief.answer)
    assert f"gives the same bound with {truly:.0%} of the noise" in said
    assert f"That would read {by_paper:.0%} by its authors' formula" in said


def test_past_the_stated_size_a_sweep_has_the_papers_eta_alone_and_no_target(tmp_path):
    spec = {
        "data": {"kind": "gaussian", "d": 200},
        "model": "least_squares",
        "grid": {"n": 1300},
        "train": {"irfil": 1},
    }
    sweep = sweep_of(tmp_path, release={"noise_std": 0.1}, **spec)
    (row,) = sweep.results().to_dict("records")
    assert (pd.isna(row["fil_max"]), row["fil_paper_max"] > 0) == (True, True)
    assert "no_fil_irfil_too_large" in row["flags"]
    assert "the true η is not known" in sweep.report(tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match=r"release.target_eta.*can't be met"):
        sweep_of(tmp_path, release={"target_eta": 1}, **spec)


def test_where_values_are_recovered_the_answer_does_not_open_with_doubt_about_membership(tmp_path):
    write_tables(tmp_path)
    spec = {"data": "iwpc", "model": "least_squares", "grid": {"n": 80, "release.noise_std": [None, 1]}, "repeats": 1}
    plain, attacked = (answer_of(sweep_of(tmp_path, **spec, audit=each)) for each in ({}, {"attribute": "vkorc1"}))
    assert plain.findings.leak == attacked.findings.leak == Leak.POSSIBLE
    assert "may leak" in plain.brief.answer[0]
    assert "may leak" not in attacked.brief.answer[0]
    assert "vkorc1" in attacked.brief.answer[0]
