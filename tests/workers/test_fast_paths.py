"""Each fast path of training on a CPU, against the plain way."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from helpers import job_for
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.data.images import Cifar10, Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.adversary import Sparring, input_gradient
from leakgrid_workers.descent.optimisers import Optimiser
from leakgrid_workers.descent.resident import Resident, augment
from leakgrid_workers.descent.steps import Training, training_attacker
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of
from leakgrid_workers.networks.built_in import FlattenMaps, Folded, Halving, build, can_fold
from leakgrid_workers.settings.models import Mlp, Resnet18, SmallCnn, SmallResnet
from leakgrid_workers.settings.train import Descent

DIGITS = open_source(Digits(), [])


@pytest.fixture(autouse=True)
def one_thread():
    """As in a worker. Some paths are taken on no other number."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def disturb(model, x):
    """So that no BatchNorm is the identity, which would hide a wrong fold."""
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(-1.5, 1.5)
                layer.bias.normal_(0, 0.3)
                layer.momentum = 1.0
        model.head.weight.normal_()
        model.train()(x)
    model.eval()


@pytest.mark.parametrize(
    ("config", "data"),
    [(SmallCnn(), Cifar10()), (SmallCnn(), Digits()), (SmallResnet(), Cifar10()), (Resnet18(), Digits())],
)
def test_a_folded_network_follows_its_model_without_moving_in_memory(config, data):
    torch.manual_seed(0)
    model, x, y = build(config, data), torch.rand(12, *data.input_shape), torch.arange(12) % 10
    folded = Folded(model)
    addresses = [each.data_ptr() for each in folded.parameters()]
    kinds = {type(layer) for layer in folded.modules()}
    assert kinds & {nn.BatchNorm2d, Halving} == {"small_cnn": {Halving}, "small_resnet": {nn.BatchNorm2d}}.get(
        config.kind, set()
    )
    for _ in range(2):
        disturb(model, x)
        folded.refresh()
        for found, expected in zip(input_gradient(folded, x, y), input_gradient(model, x, y), strict=True):
            assert (found - expected).norm() < 1e-4 * expected.norm()
    assert [each.data_ptr() for each in folded.parameters()] == addresses
    assert not set(addresses) & {each.data_ptr() for each in model.parameters()}


def test_the_resnet_that_training_attacks_differs_from_its_model_only_by_rounding():
    """Rounding can cross a ReLU's kink, so the gradients' values are compared in fp64, and in fp32 their signs."""
    torch.manual_seed(0)
    model, x, y = build(Resnet18(), Digits()), torch.rand(16, 1, 8, 8), torch.arange(16) % 10
    sparring, exact = Sparring(model, is_mixed=False), copy.deepcopy(model).double()
    folded = Folded(exact, torch.float64)
    for _ in range(2):
        disturb(model, x)
        exact.eval().load_state_dict(model.state_dict())
        sparring.refresh()
        folded.refresh()
        logits, margins, gradient = input_gradient(exact, x.double(), y)
        torch.testing.assert_close(
            input_gradient(folded, x.double(), y), (logits, margins, gradient), rtol=0, atol=1e-7
        )
        rough_logits, _, rough_gradient = input_gradient(sparring, x, y)
        assert (rough_logits - logits).norm() < 1e-4 * logits.norm()
        assert (rough_gradient.sign() == gradient.sign()).float().mean() > 0.99


def test_only_our_own_convolutional_networks_are_folded():
    assert not can_fold(nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4)))
    assert not can_fold(build(Mlp(), Digits()))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (16, 7, 7), (3, 5, 8), (2, 6, 3), (4, 1, 1), (1, 2, 1)])
def test_the_strided_gradient_is_torchs(shape):
    torch.manual_seed(0)
    plain, x = nn.Conv2d(shape[0], 5, 3, 2, 1).double(), torch.randn(3, *shape).double().requires_grad_()
    outputs = [layer(x) for layer in (plain, Halving(plain.weight, plain.bias))]
    upstream = torch.randn_like(outputs[0])
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, upstream)[0] for each in outputs))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("shape", [(20, 3, 32, 32), (20, 1, 8, 8), (9, 4, 17, 11), (1, 3, 1, 5)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_augmentation_is_a_crop_and_a_flip_of_each_image_by_its_own_draws(shape, mirror, layout):
    images = torch.arange(1, np.prod(shape) + 1).reshape(shape).contiguous(memory_format=layout)
    (count, _, height, width), rng = shape, np.random.default_rng(1)
    pad = max(1, height // 8)
    tops, lefts = (rng.integers(2 * pad + 1, size=(count, 1))[:, 0] for _ in range(2))
    flips = (rng.random(count) < 0.5) & mirror
    crops = [
        functional.pad(image, [pad] * 4)[:, top : top + height, left : left + width].flip([2] * int(flip))
        for image, top, left, flip in zip(images, tops, lefts, flips, strict=True)
    ]
    assert torch.equal(augment(images, np.random.default_rng(1), mirror), torch.stack(crops))


class Odd(nn.Module):
    """With a branch that is first used late, and optionally a parameter that is not dense."""

    def __init__(self, strided):
        super().__init__()
        self.conv, self.late = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), nn.Linear(4, 4)
        self.scale = nn.Parameter(torch.rand(8)[::2] if strided else torch.rand(4))

    def forward(self, x, step):
        features = self.conv(x).mean((2, 3)) * self.scale
        return (self.late(features) if step >= 2 else features).square().mean()


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_the_optimiser_takes_torchs_steps(momentum, strided):
    torch.manual_seed(0)
    model, x = Odd(strided), torch.randn(5, 3, 6, 6)
    plain = copy.deepcopy(model)
    ours = Optimiser(
        model.parameters(),
        Descent(epochs=1, batch_size=5, lr=0, schedule="constant", momentum=momentum, weight_decay=0.1),
    )
    torchs = torch.optim.SGD(plain.parameters(), 0.3, momentum, weight_decay=0.1, foreach=False)
    for step in range(5):
        ours.zero_grad()
        model(x, step).backward()
        ours.step(0.3)
        torchs.zero_grad()
        plain(x, step).backward()
        torchs.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert model.conv.weight._version >= 5


@pytest.mark.parametrize("method", ["standard", "pgd"])
def test_training_is_the_textbook_loop(method):
    recipe = job_for(Digits(), SmallCnn(), 30, method, 0.1, epochs=2, batch_size=10, pgd_steps=3).recipe
    rows = DIGITS.draw(0, 30, 0)
    model = initial_model(Work(family_of(recipe), recipe, 0, [rows]))
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    plain.body = nn.Sequential(*(nn.Flatten() if isinstance(layer, FlattenMaps) else layer for layer in plain.body))
    list(Training(model, Resident(rows, "cpu"), recipe, 0).epochs())

    optimiser = torch.optim.SGD(plain.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    rng = recipe.generator(Stream.BATCHES, 0)
    attacker = training_attacker(recipe, recipe.generator(Stream.TRAINING_ADVERSARY, 0))
    batches = [batch for _ in range(2) for batch in np.split(rng.permutation(30), 3)]
    for rate, batch in zip(recipe.descent.rates(3), batches, strict=True):
        x, y = torch.tensor(rows.stored[batch]) / 16, torch.tensor(rows.y[batch])
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        functional.cross_entropy(plain(attacker.perturb(plain, x, y) if attacker else x), y).backward()
        optimiser.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)


def test_making_inputs_leaves_the_stored_rows_alone():
    rows = replace(DIGITS.draw(0, 5, 0), stored=np.full((10, 3), 8, np.float32))
    data = Resident(rows, "cpu")
    assert (data.inputs(data.stored) == 0.5).all()
    assert (rows.stored == 8).all()
