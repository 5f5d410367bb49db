"""The Fisher information that DP-SGD gives away, against finite differences and against a simulated attacker."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from helpers import job_for, signals_of
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.families.common import accounted_fil
from leakgrid_workers.jobs.job import work_of
from leakgrid_workers.networks.built_in import build
from leakgrid_workers.networks.own.privacy import privacy_traits
from leakgrid_workers.settings.models import Mlp, SmallCnn

NOISE = 1.5


def training_of(module, data, n, units=None, **train):
    job = job_for(data, Mlp(activation="tanh"), n, "dp_sgd", **{"noise_multiplier": NOISE} | train)
    work = work_of(job, open_source(data, []), "cpu")[0]
    rows = replace(work.rows[0], units=units)
    return Training(module, Resident(rows, "cpu"), work.recipe, 0), rows


def clipped(module, x, y, clip):
    gradients = torch.autograd.grad(functional.cross_entropy(module(x[None]), y[None]), list(module.parameters()))
    gradient = torch.cat([each.flatten() for each in gradients])
    return gradient * min(1, clip / gradient.norm())


def jacobian(module, x, y, clip, step=1e-5):
    """Of the clipped gradient, with a row for each input."""
    module, x = copy.deepcopy(module).double(), x.double()
    shifts = step * torch.eye(x.numel(), dtype=torch.float64).view(-1, *x.shape)
    pairs = [(clipped(module, x + shift, y, clip), clipped(module, x - shift, y, clip)) for shift in shifts]
    return torch.stack([(above - below) / (2 * step) for above, below in pairs])


class Odd(nn.Module):
    """Its scale is in no layer, so it needs vmap, under which torch gets LayerNorm's second derivative wrong."""

    def __init__(self, norm):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 5), norm, nn.SiLU())
        self.scale, self.out = nn.Parameter(torch.ones(5)), nn.Linear(5, 10)

    def forward(self, x):
        return self.out(self.scale * self.layers(x))


class Sequences(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.out = layer, nn.Linear(8, 10)

    def forward(self, x):
        found = self.layer(x.view(-1, 2, 32)[..., ::4] + x.view(-1, 2, 8, 4).mean(3))
        return self.out((found[0] if isinstance(found, tuple) else found).mean(1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: build(Mlp(hidden=(8, 6), activation="tanh"), Digits()),
        lambda: build(SmallCnn(activation="gelu"), Digits(), True).to(memory_format=torch.channels_last),
        lambda: Odd(nn.Identity()),
        lambda: Odd(nn.LayerNorm(5)),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.LayerNorm(10)),
        lambda: Sequences(nn.LSTM(8, 8, batch_first=True)),
        lambda: Sequences(nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True)),
    ],
    ids=["mlp", "small_cnn", "vmap", "misleads_vmap", "layer_norm", "lstm", "transformer"],
)
def test_dfil_is_the_finite_differences_of_the_clipped_gradient_summed_over_the_steps_that_took_the_row(make):
    torch.manual_seed(0)
    module, units = make(), np.linspace(0.5, 2, 64)
    assert privacy_traits(lambda: module, *torch.rand(2, 7, 1, 8, 8), 1) == (None, None)
    data = Resident(training_of(module, Digits(), 3, fil_coordinates=0)[1], "cpu")
    x, y = data.inputs(data.stored), data.y
    clip = float(np.mean([clipped(module, x[row], y[row], np.inf).norm() for row in range(3)]))
    training, rows = training_of(module, Digits(), 3, units, batch_size=2, epochs=1, clip_norm=clip, fil_coordinates=64)
    expected, add = np.zeros((3, 64)), training.account.add

    def add_both_ways(taken, *batch):
        for row in taken.tolist():
            expected[row] += jacobian(module, x[row], y[row], clip).square().sum(1).numpy() / (NOISE * clip) ** 2
        add(taken, *batch)

    training.account.add = add_both_ways
    list(training.epochs())
    found, taken = accounted_fil(Digits(), rows, training.account.read()).members, expected.any(axis=1)
    assert taken.sum() >= 2
    np.testing.assert_allclose(found["dfil"], expected.mean(axis=1), rtol=1e-3)
    np.testing.assert_allclose(found["fil"] ** 2, expected.sum(axis=1), rtol=1e-3)
    np.testing.assert_allclose(found["mse_bound"][taken], 1 / (expected / units**2).mean(axis=1)[taken], rtol=1e-3)
    assert not found["dfil_error"].any()


def test_sampled_coordinates_are_unbiased_and_their_error_is_as_reported_even_with_one_narrow_column():
    found, units = {}, np.r_[0.01, np.ones(63)]
    for coordinates in (64, 4):
        torch.manual_seed(0)
        module = build(Mlp(hidden=(8,), activation="gelu"), Digits())
        training, rows = training_of(module, Digits(), 200, units, epochs=15, fil_coordinates=coordinates)
        list(training.epochs())
        found[coordinates] = accounted_fil(Digits(), rows, training.account.read()).members
    exact, sampled = found[64], found[4]
    assert sampled["dfil"].mean() == pytest.approx(exact["dfil"].mean(), rel=0.03)
    assert np.std((sampled["dfil"] - exact["dfil"]) / sampled["dfil_error"]) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(sampled["mse_bound"], exact["mse_bound"], rtol=0.7)


def test_the_best_unbiased_attacker_who_sees_every_step_meets_the_bound_and_never_beats_it():
    """It knows the other rows, and the row itself to first order, and solves for what is left by least squares."""
    data, clip, ratios = Gaussian(d=2), 0.5, []
    torch.manual_seed(0)
    start = build(Mlp(hidden=(3,), activation="tanh"), data)
    for _ in range(120):
        module = copy.deepcopy(start)
        training, rows = training_of(module, data, 3, batch_size=3, epochs=3, clip_norm=clip, lr=0.01)
        (x, y), slopes, surprises, private = next(iter(training.batches))[1:], [], [], training.private

        def watched(*batch, module=module, x=x, y=y, slopes=slopes, surprises=surprises, private=private):
            loss = private(*batch)
            released = 3 * torch.cat([each.grad.flatten() for each in module.parameters()])
            surprises.append(released - sum(clipped(module, *row, clip) for row in zip(x, y, strict=True)))
            slopes.append(torch.stack([jacobian(module, *row, clip) for row in zip(x, y, strict=True)]))
            return loss

        training.private = watched
        list(training.epochs())
        bounds = accounted_fil(data, rows, training.account.read()).members["mse_bound"]
        design = torch.cat(slopes, dim=2).mT.numpy()
        errors = np.linalg.pinv(design) @ torch.cat(surprises).numpy()
        # Weighed by the Fisher information, an efficient attacker's errors have a variance of 1.
        along = np.square(design @ errors[..., None]).sum(axis=(1, 2)) / (NOISE * clip) ** 2 / 2
        ratios.append([np.square(errors).mean(axis=1) / bounds, along])
    (mean, whitened), (error, _) = np.mean(ratios, axis=0), np.std(ratios, axis=0) / np.sqrt(120)
    assert (mean > 1 - 3 * error).all()
    assert mean.min() < 3
    assert whitened.mean() == pytest.approx(1, abs=0.16)


def test_a_row_that_no_batch_took_has_no_bound_and_relu_has_no_fil():
    smooth, rough = (
        signals_of(job_for(Digits(), Mlp(activation=name), 60, "dp_sgd", noise_multiplier=1, batch_size=10, epochs=1))
        for name in ("gelu", "relu")
    )
    missed = smooth.members["fil"] == 0
    assert smooth.models["fil_unsampled_share"][0] == missed.mean() > 0.1
    assert np.array_equal(np.isnan(smooth.members["mse_bound"]), missed)
    assert smooth.models["mse_bound_min"][0] == np.nanmin(smooth.members["mse_bound"])
    assert "fil" not in rough.members
