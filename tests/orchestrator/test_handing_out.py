"""The weights that `Sweep.model` hands out keep the promise of their cell."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from scipy import signal, stats

import leakgrid
from helpers import answer_of, run_in_process, visits
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.base.seeds import Stream, secret_normal
from leakgrid_workers.descent.private import PrivateGradient
from leakgrid_workers.descent.resident import target_scale
from leakgrid_workers.jobs.job import work_of
from leakgrid_workers.settings.accountant import epsilon_of, epsilon_of_a_person

PRIVATE = {"noise_multiplier": 2, "epochs": 2, "batch_size": 20, "fil_coordinates": 0}
BASE = {"name": "out", "data": {"kind": "digits", "classes": [1, 3, 8]}, "grid": {"n": 40}, "repeats": 1}
DP = BASE | {"grid": {"n": 40, "method": "dp_sgd"}, "train": PRIVATE}


def weights_of(model):
    return torch.cat([each.detach().ravel() for each in model.parameters()]).numpy()


@pytest.mark.parametrize("model", ["logistic", {"kind": "mlp", "hidden": 4}])
def test_two_homes_measure_the_same_and_hand_out_different_weights_and_each_only_one(tmp_path, model):
    first, second = (run_in_process(DP | {"model": model}, tmp_path / name) for name in "ab")
    assert first.results().equals(second.results())
    assert (weights_of(first.model()) != weights_of(second.model())).all()
    assert (weights_of(first.model()) == weights_of(leakgrid.load("out", home=tmp_path / "a").model())).all()


def test_the_secret_noise_and_batches_owe_nothing_to_any_seed_and_have_the_promised_size(tmp_path, monkeypatch):
    sweep, drawn, batches = run_in_process(DP | {"model": "logistic"}, tmp_path / "a"), [], []
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    noise, step = PrivateGradient.noise, PrivateGradient.__call__

    def from_a_known_seed(self, device):
        torch.manual_seed(0)
        drawn.append(noise(self, device).clone())
        return drawn[-1].clone()

    monkeypatch.setattr(PrivateGradient, "noise", from_a_known_seed)
    monkeypatch.setattr(PrivateGradient, "__call__", lambda self, x, y: batches.append(y.tolist()) or step(self, x, y))
    sweep.model(), leakgrid.load("out", home=tmp_path / "b").model()
    assert (len(drawn), len({each[0].item() for each in drawn}), batches[:4] == batches[4:]) == (8, 8, False)
    assert torch.cat(drawn).std().item() == pytest.approx(2, rel=0.12)  # six standard errors
    assert stats.kstest(secret_normal((100_000,)), "norm").pvalue > 1e-9
    recipe = (
        make_plan(DP | {"model": "logistic"}, Home(tmp_path)).cells[0].recipe.model_copy(update={"is_secret": True})
    )
    assert len({recipe.generator(Stream.INSIDE_THE_MODEL, 0).random() for _ in "ab"}) == 2


@pytest.mark.parametrize(
    ("classes", "model", "release"),
    [
        ([3, 8], "least_squares", "target_eta"),
        ([3, 8], "logistic", "noise_std"),
        ([1, 3, 8], "logistic", "noise_std"),
        ([1, 3, 8], {"kind": "mlp", "hidden": 4}, "noise_std"),
    ],
)
def test_a_release_gets_noise_of_its_own_size_afresh(tmp_path, classes, model, release):
    grid = {"n": 40, f"release.{release}": [None, 3]}
    spec = BASE | {"data": {"kind": "digits", "classes": classes}, "model": model, "grid": grid}
    sweeps = [run_in_process(spec, tmp_path / name) for name in "ab"]
    clean = weights_of(sweeps[0].model({f"release.{release}": None}))
    noises = np.array([weights_of(each.model({f"release.{release}": 3})) - clean for each in sweeps])
    noises = noises[:, noises.any(axis=0)]  # of two logits, the first is always 0
    assert noises.shape[1] >= 65
    assert (noises[0] != noises[1]).all()
    assert noises.std() == pytest.approx(sweeps[0].results()["noise_std"][1], rel=0.4)  # six standard errors


def test_no_members_target_or_rare_category_reaches_a_private_model_but_through_the_noise(tmp_path):
    table = visits().assign(y=lambda rows: 1000 + 50 * rows["a"]).drop(columns="patient")
    table.loc[[0, 9], "site"] = "Xanadu"
    spec = DP | {"data": {"table": table, "label": "y"}, "model": {"kind": "mlp", "hidden": 4}, "repeats": 2}
    sweep, plan = run_in_process(spec, tmp_path), make_plan(spec, Home(tmp_path))
    assert "dp_unprotected_scaling" not in sweep.results()["flags"][0]
    model = sweep.model(spec=spec)
    assert (b"Xanadu" in pickle.dumps(model), b"south" in pickle.dumps(model)) == (False, True)
    assert abs(model(table).mean().item() - 1000) < 100

    (cell,) = plan.cells
    (rows,) = work_of(cell.units()[0].job, plan.sources[cell.variant.data], "cpu")[0].rows
    rows.y[0] = 1e9
    assert target_scale(rows, cell.recipe) == (model.model.finish.centre, model.model.finish.scale) == (992, 64)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "small_cnn", "train": {"epochs": 1}, "audit": {"epsilon": 0}}, "statistics of its training rows"),
        ({"model": "mlp", "data": {"table": visits()[list("abcd")], "label": "a"}}, "statistics of its training rows"),
        ({"model": "least_squares", "data": {"table": visits(), "label": "a"}}, "In 'patient', .* Merge the rare"),
    ],
)
def test_a_release_is_refused_if_noise_would_not_cover_it_or_it_would_be_another_model(tmp_path, changes, cause):
    sweep = run_in_process(spec := BASE | {"release": {"noise_std": 1}} | changes, tmp_path)
    with pytest.raises(leakgrid.InputError, match=cause):
        sweep.model(spec=spec)


def test_with_a_group_the_promise_is_stated_for_a_person_and_the_gate_holds_it(tmp_path):
    data = {"table": visits(), "label": "y", "group": "patient"}
    sweep = run_in_process(DP | {"data": data, "model": "logistic"}, tmp_path)
    (row,) = sweep.results().to_dict("records")
    assert row["person_dp_epsilon"] == epsilon_of_a_person(6, 2, 0.5, 4, 1e-5) > 5 * row["dp_epsilon"]
    assert f"DP ε = {row['person_dp_epsilon']:.3g}, against" in answer_of(sweep).brief.answer[-1]
    assert sweep.check({"dp_epsilon": 2 * row["dp_epsilon"]})["passed"].tolist() == [True, False]


def epsilon_by_convolution(rows, sigma, rate, steps, delta, width=0.002):
    """A step shows a Gaussian that is moved by however many of the person's rows it took. This composes that."""
    z, taken = np.linspace(-9 * sigma, rows + 9 * sigma, 100_000), np.arange(rows + 1)[:, None]
    density = (stats.binom.pmf(taken, rows, rate) * stats.norm.pdf(z, taken, sigma)).sum(axis=0)
    losses = np.round(np.log(density / stats.norm.pdf(z, 0, sigma)) / width).astype(int)
    total = one = np.bincount(losses - losses.min(), density / density.sum())
    for _ in range(steps - 1):
        total = signal.fftconvolve(total, one)
    values = (np.arange(len(total)) + steps * losses.min()) * width
    spent = (each for each in np.arange(0, 100, 0.05) if total @ -np.expm1((each - values).clip(max=0)) <= delta)
    return next(spent)


@pytest.mark.parametrize(("rows", "sigma", "rate"), [(3, 8, 0.05), (6, 4, 0.1), (4, 10, 1)])
def test_a_persons_epsilon_is_an_upper_bound_and_not_far_above_the_truth(rows, sigma, rate):
    truth = epsilon_by_convolution(rows, sigma, rate, 20, 1e-5)
    assert truth - 0.05 <= epsilon_of_a_person(rows, sigma, rate, 20, 1e-5) <= 2 * truth
    assert epsilon_of_a_person(1, sigma, rate, 20, 1e-5) == pytest.approx(epsilon_of(sigma, rate, 20, 1e-5))
