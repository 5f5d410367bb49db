"""The theory in sweeps, and `leakgrid theory`."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from helpers import run_in_process
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_theory import loss_gap, membership
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.rows import GaussianSource

BASE = {"name": "g", "data": {"kind": "gaussian", "d": 30}, "model": "linear_loss", "repeats": 1000}
GRID = {"n": [2, 7], "epsilon": [0.3], "method": ["standard", "pgd", "hayes"], "data.label_noise": [0, 0.25]}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return run_in_process(BASE | {"grid": GRID}, tmp_path_factory.mktemp("noisy"))


def test_label_noise_flips_whole_rows_of_the_same_inputs():
    clean, flipped = (GaussianSource(Gaussian(d=3, label_noise=share)).draw(0, 5000, 0) for share in (0, 0.25))
    assert np.array_equal(clean.stored, flipped.stored)
    assert np.array_equal(flipped.labels, 2 * flipped.y - 1)
    assert (clean.y != flipped.y).mean() == pytest.approx(0.25, abs=0.018)


def test_no_noise_is_the_same_model_as_none_given(tmp_path):
    def keys(**data):
        return make_plan(BASE | {"grid": {"n": 3}, "data": BASE["data"] | data}, Home(tmp_path)).models.keys()

    assert keys() == keys(label_noise=0) != keys(label_noise=0.1)
    with pytest.raises(InputError, match="1 − ζ"):
        keys(label_noise=0.7)


def test_noisy_cells_follow_their_own_curves_and_have_no_fil(noisy):
    table, cells = noisy.theory(), noisy.results()
    assert list(table["verdict"]) == ["agrees"] * 36
    flipped = cells[cells["data.label_noise"] > 0]
    assert flipped["flags"].str.contains("no_fil_label_noise").all()
    assert flipped["fil_mean"].isna().all()
    hayes = flipped[flipped["method"] == "hayes"]
    arguments = {"n": hayes["n"], "epsilon": 0.3, "d": 30, "estimator": "hayes"}
    assert list(hayes["theory_loss_gap_hayes"]) == list(loss_gap(**arguments, label_noise=0.25))
    assert list(hayes["theory_membership_auc"]) == list(membership(**arguments, label_noise=0.25).auc)
    assert (hayes["loss_gap_low"] > loss_gap(**arguments)).all()


def test_the_papers_recipe_is_found_to_differ(tmp_path):
    train = {"epochs": 200, "lr": 0.001, "schedule": "constant"}
    sweep = run_in_process(BASE | {"grid": {"n": [1, 2]}, "train": train}, tmp_path)
    cells, table = sweep.results(), sweep.theory()
    assert list(table["verdict"]) == ["differs", "untested", "untested"] * 2
    assert table.attrs["summary"].startswith("Inconsistent")
    assert cells["theory_note"].str.contains("stopped far").all()
    assert list(cells["loss_gap"]) == pytest.approx([6, 3], rel=0.05)  # 0.2 dσ²/n


def test_only_a_small_bias_of_descent_is_tolerated(tmp_path):
    grid = {"n": 3, "epsilon": [2, 4], "method": "pgd", "train.lr": [0.0004, 0.2]}
    gaps = run_in_process(BASE | {"grid": grid}, tmp_path).theory().query("metric == 'loss_gap'")
    verdicts = gaps.set_index(["epsilon", "train.lr"])["verdict"]
    assert (verdicts[2, 0.0004], verdicts[4, 0.2]) == ("differs", "within tolerance")


def test_unfinished_descent_is_noticed_under_label_noise_too(tmp_path):
    grid = {"n": 5, "epsilon": 0.3, "method": "pgd", "data.label_noise": [0, 0.001]}
    cells = run_in_process(BASE | {"grid": grid, "repeats": 4000, "train": {"epochs": 50}}, tmp_path).results()
    assert (cells["distance_to_minimiser"] < 0.05).all()
    assert cells["flags"].str.contains("not_converged").all()
    assert cells["theory_membership_auc"].isna().all()


def test_other_models_get_no_prediction(tmp_path):
    sweep = run_in_process(BASE | {"model": "logistic", "grid": {"n": 20}, "repeats": 2}, tmp_path)
    assert "theory_membership_auc" not in sweep.results()
    with pytest.raises(InputError, match="linear_loss"):
        sweep.theory()


def test_the_command_prints_curves_and_writes_figures(project):
    options = ["--n", "2,5", "--n", "1e3", "--epsilon", "1/2", "--sigma", "3", "--metric", "loss_gap"]
    printed = project.call("theory", *options, "--metric", "fisher_bound", "--format", "csv", "-o", "out").stdout
    table = pd.read_csv(io.StringIO(printed)).query("metric == 'loss_gap'")
    np.testing.assert_allclose(table["hayes"], loss_gap([2, 5, 1000], 0.5, sigma=3, estimator="hayes"))
    written = {file.name for file in (project.folder / "out" / "figures").iterdir()}
    assert written == {f"{name}.{kind}" for name in ("loss_gap", "fisher_bound", "map") for kind in ("png", "pdf")}
    assert not (project.folder / ".leakgrid").exists()


def test_the_command_prints_regimes(project):
    assert "1.2188" in project.call("theory", "regimes", "--max-gap", "1").stdout
    rows = json.loads(project.call("theory", "regimes", "--epsilon", "4", "--format", "json").stdout)
    assert [row["root_n"] for row in rows] == [None, pytest.approx(0.09556, abs=1e-5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--sigma nan", "--sigma must"), ("--n 0", "--n must"), ("--mu 2 regimes", "after regimes")],
)
def test_the_command_names_a_bad_option(project, arguments, message):
    assert message in project.call("theory", *arguments.split(), status=2).stderr
