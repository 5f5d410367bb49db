"""DP-SGD's step against Opacus's, and the three things that its proof rests on: noise, clipping and sampling."""

import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy import stats
from scipy.optimize import brentq
from torch import nn
from torch.nn import functional

from helpers import job_for
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent import row_gradients
from leakgrid_workers.descent.private import PrivateGradient
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.jobs.job import execute, executing, work_of
from leakgrid_workers.networks.built_in import build
from leakgrid_workers.networks.own.privacy import jump, mixing
from leakgrid_workers.settings.accountant import epsilon_of, noise_for
from leakgrid_workers.settings.models import Logistic, Mlp, Resnet18, SmallCnn

SOURCE = open_source(Digits(), [])


def dp_job(model=None, n=100, **train):
    settings = {"noise_multiplier": 1.5, "batch_size": 20, "epochs": 2, "fil_coordinates": 0} | train
    return job_for(Digits(), model or Mlp(), n, "dp_sgd", **settings)


def training_of(module, job=None):
    work = work_of(job or dp_job(), SOURCE, "cpu")[0]
    return Training(module, Resident(work.rows[0], "cpu"), work.recipe, 0)


class Codes(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.out = nn.Embedding(17, 3), nn.LayerNorm(3), nn.Linear(192, 10)

    def forward(self, x):
        return self.out(self.norm(self.table((16 * x.flatten(1)).long())).flatten(1))


class Twice(nn.Module):
    """It calls one layer twice. With `branches`, vmap can't follow it either."""

    def __init__(self, branches=False):
        super().__init__()
        self.layer, self.out, self.branches = nn.Linear(64, 64), nn.Linear(64, 10), branches

    def forward(self, x):
        scale = 2 if self.branches and x.sum() > 0 else 1
        return self.out(self.layer(self.layer(scale * x.flatten(1)).tanh()))


def ending(*layers, width):
    return lambda: nn.Sequential(*copy.deepcopy(layers), nn.Flatten(), nn.Linear(width, 10))


with torch.random.fork_rng():
    torch.manual_seed(0)
    MODULES = {
        "linear": (lambda: build(Mlp(hidden=(9, 7)), Digits()), "by_layer"),
        "small_cnn": (lambda: build(SmallCnn(), Digits(), keeps_rows_apart=True), "by_layer"),
        "convolution": (ending(nn.Conv2d(1, 3, (3, 2), (1, 2), (1, 0)), nn.ReLU(inplace=True), width=96), "by_layer"),
        "group_norm": (ending(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), width=144), "by_layer"),
        "positions": (ending(nn.Linear(8, 30), nn.Tanh(), nn.Linear(30, 40), width=320), "by_layer"),
        "dilated": (ending(nn.Conv2d(1, 2, 3, padding=2, dilation=2), width=128), "by_vmap"),
        "layer_norm": (ending(nn.Linear(8, 5), nn.LayerNorm(5), width=40), "by_layer"),
        "embedding": (Codes, "by_vmap"),
        "called_twice": (Twice, "by_vmap"),
    }


def flat(parameters):
    """In the order of `PrivateGradient.noise`."""
    return torch.cat([(each.permute(0, 2, 3, 1) if each.ndim == 4 else each).detach().flatten() for each in parameters])


def one_by_one(module, x, y):
    losses = [functional.cross_entropy(module(row[None]), label[None]) for row, label in zip(x, y, strict=True)]
    return torch.stack([flat(torch.autograd.grad(loss, list(module.parameters()))) for loss in losses])


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", MODULES)
def test_steps_equal_those_of_opacus(name, monkeypatch):
    torch.manual_seed(0)
    theirs = copy.deepcopy(ours := MODULES[name][0]())
    rows, batch = next(iter(training_of(ours).batches))[1:], 20
    clip = float(one_by_one(ours, *rows).norm(dim=1).median())  # so that some rows are clipped, and some not
    training = training_of(ours, dp_job(clip_norm=clip, epochs=1, schedule="constant", weight_decay=0.01))
    assert training.private.way.__name__ == MODULES[name][1]
    for layer in theirs.modules():
        layer.inplace = False  # which Opacus can't take
    wrapped, noises = GradSampleModule(theirs), []
    plain = torch.optim.SGD(theirs.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
    optimiser = DPOptimizer(plain, noise_multiplier=1.5, max_grad_norm=clip, expected_batch_size=batch)

    def their_noise(std, reference, **_):
        noises.append(std * torch.randn(reference.shape))
        return noises[-1]

    monkeypatch.setattr("opacus.optimizers.optimizer._generate_noise", their_noise)
    monkeypatch.setattr(PrivateGradient, "noise", lambda *_: flat(noises))
    for _, x, y in training.batches:
        noises.clear()
        optimiser.zero_grad()
        # A fresh copy, since Opacus misreads anything that could be channels-last.
        functional.cross_entropy(wrapped(torch.tensor(x.tolist())), y).backward()
        optimiser.step()
        training.private(x, y)
        training.optimiser.step(0.05)
        gradients = (flat(each.grad for each in module.parameters()) for module in (ours, theirs))
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)
        torch.testing.assert_close(flat(ours.parameters()), flat(theirs.parameters()), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("make", "way"),
    [
        (lambda: Twice(branches=True), "one_by_one"),
        (ending(nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), width=128), "by_vmap"),  # Opacus pads with zeros
        (lambda: build(Resnet18(activation="gelu"), Digits(), keeps_rows_apart=True), "by_layer"),
    ],
)
def test_each_row_is_clipped_to_the_norm_and_no_further(make, way, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(PrivateGradient, "noise", lambda self, _: torch.zeros(sum(self._sizes)))
    x, y = torch.rand(4, 1, 8, 8), torch.arange(4)
    own = one_by_one(module := make(), x, y).double()
    clip = float(own.norm(dim=1).mean())
    private = training_of(module, dp_job(clip_norm=clip)).private
    private(x, y)
    expected = (own * (clip / own.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0) / 20
    found = flat(each.grad for each in module.parameters())
    assert (private.way, (found - expected).norm() < 1e-3 * expected.norm()) == (getattr(row_gradients, way), True)


def test_an_empty_batch_is_a_step_of_fresh_noise_with_the_promised_variance():
    torch.manual_seed(0)
    module, draws = build(Mlp(), Digits()), []
    private = training_of(module, dp_job(noise_multiplier=3, clip_norm=0.5)).private
    for _ in range(2):
        private(torch.empty(0, 1, 8, 8), torch.empty(0, dtype=torch.int64))
        draws.append(flat(each.grad for each in module.parameters()).numpy())
    assert np.var(draws) == pytest.approx((3 * 0.5 / 20) ** 2, rel=0.05)
    assert stats.normaltest(np.ravel(draws)).pvalue > 0.001
    assert abs(np.corrcoef(draws)[0, 1]) < 0.05


def test_each_row_is_taken_by_its_own_coin_at_the_rate_that_is_accounted_for():
    job = dp_job(n=90, epochs=400)
    batches, privacy = training_of(build(Mlp(), Digits()), job).batches, job.recipe.privacy
    taken = np.array([np.bincount(rows, minlength=90) for _ in range(400) for rows, _, _ in batches])
    rate, sizes = 20 / 90, taken.sum(axis=1)
    assert (len(taken), taken.max(), privacy.epsilon) == (400 * 5, 1, epsilon_of(1.5, rate, 2000, 1e-5))
    assert taken.mean() == pytest.approx(rate, rel=0.02)
    assert sizes.var() == pytest.approx(90 * rate * (1 - rate), rel=0.1)
    assert taken.mean(axis=0).std() == pytest.approx(np.sqrt(rate * (1 - rate) / 2000), rel=0.25)


def test_the_accountant_agrees_with_known_values_and_with_the_gaussian_mechanism():
    assert [noise_for(epsilon, 0.2, 150, 1e-5) for epsilon in (1, 8)] == pytest.approx([9.375, 1.682], abs=1e-3)
    # With every row in every batch, 16 steps at σ = 8 are one at σ = 2, which Balle and Wang solve exactly.
    exact = brentq(lambda e: stats.norm.cdf(0.25 - 2 * e) - np.exp(e) * stats.norm.cdf(-0.25 - 2 * e) - 1e-5, 0, 9)
    assert exact <= epsilon_of(8, 1, 16, 1e-5) <= exact + 0.025
    assert 500 < epsilon_of(0.01, 0.2, 10_000, 1e-5) < np.inf


def test_softmax_regression_does_not_start_from_the_minimiser():
    weights = unpack(execute(dp_job(Logistic(), lr=1e-9), SOURCE).weights)
    assert np.abs(weights["w"]).max() < 1e-6


@pytest.mark.parametrize("model", [Logistic(), SmallCnn(activation="tanh", dropout=0.2)], ids=["softmax", "cnn"])
def test_it_resumes_to_the_same_weights_and_account_and_the_account_changes_no_weights(model):
    job = dp_job(model, n=30, batch_size=2, epochs=2, fil_coordinates=2, augment=True)
    (update,) = executing(job, SOURCE, checkpointing=Checkpointing(seconds=0))
    resumed = finish(executing(job, SOURCE, checkpointing=Checkpointing(latest=update.checkpoint)))
    assert resumed == execute(job, SOURCE)
    unaccounted = job.recipe.privacy.model_copy(update={"fil_coordinates": 0})
    plain = unpack(execute(replace(job, recipe=job.recipe.model_copy(update={"privacy": unaccounted})), SOURCE).weights)
    accounted = unpack(resumed.weights)
    assert len(accounted) == len(plain) + 4
    assert all(np.array_equal(plain[name], accounted[name]) for name in plain)


def test_a_layer_that_starts_at_zero_does_not_hide_that_the_quick_way_is_wrong():
    nn.init.zeros_((module := Twice()).out.weight)
    assert training_of(module).private.way is row_gradients.by_vmap


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(4, 4)
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        return self.function(self, self.layer(x))


@pytest.mark.parametrize(
    ("function", "mixes", "jumps"),
    [
        (lambda _, x: functional.dropout(functional.layer_norm(functional.gelu(x), [4])).softmax(1), None, None),
        (lambda self, x: x * self.layer.bias.abs(), None, None),
        (lambda _, x: x.relu_(), None, "relu"),
        (lambda _, x: x * (x > 0), None, "gt"),
        (lambda _, x: x + x.long(), None, "a cast that rounds"),
        (lambda _, x: x.half().float(), None, "a cast that rounds"),
        (lambda _, x: x + x.detach().tanh(), None, "detach"),
        (lambda _, x: x + x.data.tanh(), None, "detach"),
        (lambda _, x: x + x.flip(0) if random.random() < 0.3 else x, "depends on the other rows", None),
        (lambda self, x: x * self.layer.bias.copy_(x.mean(0))[:0].sum().exp(), "depends on the other rows", None),
        (lambda _, x: functional.max_pool1d(x, 2), None, "max_pool2d_with_indices"),
        (lambda self, x: x - x.mean(0) if self.training else x, "depends on the other rows", None),
        (lambda self, x: x + 0 * self.seen.add_(x.sum(0)), "keeps something of its inputs", None),
    ],
)
def test_a_users_module_is_checked_for_mixing_and_for_jumps(function, mixes, jumps):
    module, x = Custom(function), torch.rand(7, 4)
    found = mixing(module, x, 1 - x / 2)
    assert (mixes in found if mixes else found is None, jump(module, x)) == (True, jumps)
