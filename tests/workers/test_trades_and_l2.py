"""TRADES against its formula, and the ℓ2 adversary against the worst case of a linear model."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from helpers import job_for, signals_of
from leakgrid_workers.data.images import Digits
from leakgrid_workers.descent.adversary import Attacker, log_odds
from leakgrid_workers.settings.methods import Step, Trades
from leakgrid_workers.settings.models import Mlp, SmallCnn
from leakgrid_workers.settings.train import FGSM, pgd


def kl(clean, moved):
    return functional.kl_div(moved.log_softmax(1), clean.softmax(1), reduction="none").sum(1)


def attacker(adversary, epsilon, unit_range=False, movable=None):
    return Attacker(adversary, epsilon, unit_range, np.random.default_rng(0), movable)


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Linear(6, 2), torch.rand(40, 6), torch.arange(40) % 2


def test_the_loss_of_trades_has_gradients_through_both_passes(linear):
    model, x, y = linear
    step = Step(model, lambda x, y: x + 0.5, lambda logits, y: functional.cross_entropy(logits, y, reduction="none"))
    found = Trades(name="trades", trades_beta=3).losses(step, x, y).mean()
    expected = functional.cross_entropy(model(x), y) + 3 * kl(model(x), model(x + 0.5)).mean()
    torch.testing.assert_close(*((loss, *torch.autograd.grad(loss, model.weight)) for loss in (found, expected)))


@pytest.mark.parametrize("norm", [None, "l2"])
def test_the_adversary_of_trades_ignores_the_label_and_moves_a_linear_score_as_far_as_it_can(linear, norm):
    model, x, y = linear
    adversary = Trades(name="trades").adversary().model_copy(update={"norm": norm})
    moved, again = (attacker(adversary, 0.3).perturb(model, x, labels) for labels in (y, 1 - y))
    w = (model.weight[1] - model.weight[0]).detach()
    assert torch.equal(moved, again)
    torch.testing.assert_close(((moved - x) @ w).abs(), 0.3 * w.norm(2 if norm else 1).expand(40), rtol=1e-3, atol=0)


@pytest.mark.parametrize("adversary", [FGSM.model_copy(update={"norm": "l2"}), pgd(40, 0.5, "l2")], ids=["one", "pgd"])
def test_in_l2_a_linear_score_loses_epsilon_times_the_length_of_its_movable_weights(linear, adversary):
    (model, x, y), movable = linear, np.arange(6) < 4
    moved = attacker(adversary, 0.7, movable=movable).perturb(model, x, y)
    lost, w = log_odds(model(x), y) - log_odds(model(moved), y), model.weight[1, :4] - model.weight[0, :4]
    torch.testing.assert_close(lost, 0.7 * w.norm().expand(40), rtol=1e-4, atol=0)
    assert torch.equal(moved[:, 4:], x[:, 4:])
    pixels = attacker(adversary, 0.7, unit_range=True).perturb(model, x, y)
    assert (pixels.min(), pixels.max(), (pixels - x).norm(dim=1).max() < 0.7001) == (0, 1, True)


@pytest.mark.parametrize(("model", "norm", "epsilon"), [(Mlp(), "linf", 0.15), (SmallCnn(), "l2", 0.7)])
def test_trades_is_more_robust_than_standard_training_in_its_own_norm(model, norm, epsilon):
    robust, plain = (
        signals_of(job_for(Digits(), model, 200, method, epsilon, norm=norm, pgd_steps=3, epochs=15))
        for method in ("trades", "standard")
    )
    assert robust.others["robust_correct"].mean() > plain.others["robust_correct"].mean() + 0.04
