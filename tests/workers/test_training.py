import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from torch import nn
from torch.nn import functional

from helpers import job_for, signals_of
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Cifar10, Digits, Mnist
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.adversary import Attacker
from leakgrid_workers.descent.resident import Resident, augment
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.linear.linear_loss import descend
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import family_of
from leakgrid_workers.jobs.job import execute
from leakgrid_workers.networks.built_in import build
from leakgrid_workers.settings.methods import make_method
from leakgrid_workers.settings.models import LinearLoss, Logistic, Mlp, Resnet18, SmallCnn, SmallResnet
from leakgrid_workers.settings.train import FGSM, pgd

DIGITS = open_source(Digits(), [])


def attacker(adversary, epsilon, unit_range=True):
    return Attacker(adversary, epsilon, unit_range, np.random.default_rng(0))


@pytest.fixture
def cnn_and_batch():
    torch.manual_seed(0)
    rows = DIGITS.draw(0, 16, 0)
    return build(SmallCnn(), Digits()), torch.tensor(rows.stored / 16).float(), torch.tensor(rows.y)


def test_fgsm_is_one_signed_step_up_the_cross_entropy(cnn_and_batch):
    model, x, y = cnn_and_batch
    adversarial = attacker(FGSM, 0.1).perturb(model, x, y)
    functional.cross_entropy(model.eval()(x.requires_grad_()), y).backward()
    torch.testing.assert_close(adversarial, (x + 0.1 * x.grad.sign()).clamp(0, 1))


def test_fgsm_with_a_random_start_steps_from_a_uniform_point_and_is_projected_back(cnn_and_batch):
    model, x, y = cnn_and_batch
    adversarial = attacker(make_method("fgsm_rs").adversary(), 0.1).perturb(model, x, y)
    noise = torch.from_numpy(np.random.default_rng(0).random(x.shape, dtype=np.float32))
    start = (x + 0.1 * (2 * noise - 1)).clamp(0, 1).requires_grad_()
    functional.cross_entropy(model.eval()(start), y).backward()
    torch.testing.assert_close(adversarial, (x + (start + 0.125 * start.grad.sign() - x).clamp(-0.1, 0.1)).clamp(0, 1))


def test_n_fgsm_steps_from_twice_the_noise_and_is_not_projected_back(cnn_and_batch):
    model, x, y = cnn_and_batch
    adversarial = attacker(make_method("n_fgsm").adversary(), 0.1).perturb(model, x, y)
    noise = torch.from_numpy(np.random.default_rng(0).random(x.shape, dtype=np.float32))
    start = (x + 0.2 * (2 * noise - 1)).clamp(0, 1).requires_grad_()
    functional.cross_entropy(model.eval()(start), y).backward()
    torch.testing.assert_close(adversarial, (start + 0.1 * start.grad.sign()).clamp(0, 1))
    assert (adversarial - x).abs().max() > 0.29


def test_one_cycle_gives_torchs_own_rates():
    rates = job_for(Digits(), Mlp(), 20, epochs=10, lr=0.3, schedule="one_cycle").recipe.descent.rates(100)
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    settings = {"pct_start": 0.15, "anneal_strategy": "linear", "div_factor": 50, "cycle_momentum": False}
    theirs, expected = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.3, 1000, **settings), []
    for _ in rates:
        expected += theirs.get_last_lr()
        optimiser.step()
        theirs.step()
    assert rates == pytest.approx(expected, abs=0.003)


def test_training_examples_are_crafted_in_eval_mode():
    recipe = job_for(Digits(), SmallCnn(), 20, "pgd", 0.1, epochs=3, batch_size=10).recipe
    work = Work(family_of(recipe), recipe, 0, [DIGITS.draw(0, 20, 0)])
    model = initial_model(work)
    list(Training(model, Resident(work.rows[0], "cpu"), recipe, 0).epochs())
    assert model.body[1].num_batches_tracked == 6  # the steps of SGD, and none of the 60 of PGD


@pytest.mark.parametrize("data", [Cifar10(), Mnist()], ids=["32 pixels", "28 pixels"])
@pytest.mark.parametrize("keeps_rows_apart", [False, True])
def test_small_resnet_has_the_features_that_it_declares(data, keeps_rows_apart):
    model, x = build(SmallResnet(), data, keeps_rows_apart), torch.rand(1, *data.input_shape)
    assert model.features(x).shape == (1, SmallResnet().feature_count(data))
    assert SmallResnet().objection(data) is None
    assert "16 × 16" in SmallResnet().objection(Digits())


def test_a_guide_leads_the_attack_and_the_model_judges_its_worst_point():
    """The guide has the model's slopes, and scores that are far off. Steps overshoot, so the last may not be worst."""

    class Valley(nn.Module):
        def __init__(self, shift):
            super().__init__()
            self.shift = shift

        def forward(self, x):
            return torch.cat([(x - 0.02).abs() - 0.01 + self.shift, 0 * x], dim=1)

    x, y = torch.linspace(-0.2, 0.2, 200)[:, None], torch.zeros(200, dtype=torch.int64)
    exact, guided = (attacker(pgd(4), 0.1, False).assess(Valley(0), x, y, guide) for guide in (None, Valley(5)))
    assert 0.5 < exact[:, 0].mean() < 0.9
    torch.testing.assert_close(guided, exact)


def test_resnet18_is_the_form_for_small_images_and_defaults_to_hayess_schedule():
    model = build(Resnet18(), Cifar10())
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_173_962
    sizes = []
    model.body.layer4.register_forward_hook(lambda module, inputs, output: sizes.append(output.shape))
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 10)
    assert sizes == [(2, 512, 4, 4)]
    rates = job_for(Cifar10(), Resnet18(), 1000).recipe.descent.rates(8).reshape(200, 8)
    np.testing.assert_allclose(rates, np.repeat([0.1, 0.01, 0.001], [800, 400, 400]).reshape(200, 8))


def test_an_audit_epoch_records_the_model_that_stopping_there_would_give_and_disturbs_nothing():
    def trained(**train):
        job = job_for(Digits(), SmallCnn(), 40, "pgd", 0.1, schedule="constant", augment=True, **train)
        return execute(job, DIGITS)

    watched, plain, shorter = trained(epochs=5, audit_epochs=[9, 2]), trained(epochs=5), trained(epochs=2)
    assert (watched.weights, watched.signals) == (plain.weights, plain.signals)
    for recorded, outcome in zip(unpack(watched.curves)["history.margin"], [shorter, plain], strict=True):
        signals = unpack(outcome.signals)
        np.testing.assert_array_equal(recorded, np.r_[signals["members.margin"][0], signals["others.margin"][0]])


def test_attacking_the_members_too_changes_no_other_signal():
    job = job_for(Digits(), Mlp(), 1000, "standard", 0.1, epochs=2)
    plain = signals_of(job).flatten()
    both = signals_of(replace(job, scoring=job.scoring.model_copy(update={"attack_members": True}))).flatten()
    margins = both.pop("members.adversarial_margin")[0]
    np.testing.assert_equal(both, plain)
    assert (margins[:797] < plain["members.margin"][0, :797]).all()
    assert np.isnan(margins[797:]).all()  # there are 797 non-members, so only as many members are audited


def test_pgd_stays_in_bounds_and_leaves_the_model_as_it_was(cnn_and_batch):
    model, x, y = cnn_and_batch
    model.head.eval()
    before, modes = copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]
    adversarial = attacker(pgd(10), 0.1).perturb(model, x, y)
    assert 0.099 < (adversarial - x).abs().max() <= 0.1 + 1e-6
    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("confidence", [1, 1e4])
def test_pgd_finds_a_linear_models_worst_case_however_confident_it_is(confidence):
    torch.manual_seed(0)
    model, x = nn.Linear(10, 2, bias=False), torch.randn(300, 10)
    model.weight.data *= confidence
    w = (model.weight[1] - model.weight[0]).detach()
    robust = (x @ w).abs() > 0.2 * w.abs().sum()
    assert 0.2 < robust.float().mean() < 0.8
    assert torch.equal(attacker(pgd(20), 0.2, False).assess(model, x, (x @ w > 0).long())[:, 0] > 0, robust)


@pytest.mark.parametrize("mirror", [False, True])
def test_augmentation_gives_every_crop_and_nothing_else(mirror):
    image = torch.arange(1, 3 * 16 * 16 + 1).reshape(3, 16, 16)
    padded = functional.pad(image, [2] * 4)
    crops = [padded[:, top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    crops += [crop.flip(2) for crop in crops if mirror]
    batch = augment(image.expand(1000, -1, -1, -1), np.random.default_rng(0), mirror)
    assert {each.numpy().tobytes() for each in batch} == {crop.numpy().tobytes() for crop in crops}


def test_vectorised_descent_is_adversarial_training_on_the_rows():
    rng = np.random.default_rng(0)
    y = torch.tensor(rng.choice([-1.0, 1.0], size=6))
    x = torch.tensor(rng.normal(1, 1, size=(6, 20))) * y[:, None]
    rates, theta = np.linspace(0.3, 0.01, 40), torch.zeros(20, dtype=torch.float64, requires_grad=True)
    for rate in rates:
        probe = x.clone().requires_grad_()
        adversarial = x + 0.8 * torch.autograd.grad(-(y * (probe @ theta)).sum(), probe)[0].sign()
        (gradient,) = torch.autograd.grad(-(y * (adversarial @ theta)).mean(), theta)
        theta = (theta - rate * gradient).clamp(-0.5, 0.5).detach().requires_grad_()
    *_, fast = descend((x * y[:, None]).mean(0).numpy()[None], 0.8, 0.5, rates)
    np.testing.assert_allclose(fast[0], theta.detach(), atol=1e-12)


def test_a_gaussian_repeat_does_not_depend_on_its_block():
    job = job_for(Gaussian(), LinearLoss(), 5, "pgd", 0.5)
    together, alone = signals_of(replace(job, count=7)), signals_of(replace(job, first=4))
    for name, values in together.take(slice(4, 5)).flatten().items():
        np.testing.assert_array_equal(values, alone.flatten()[name])


def test_gaussian_shadows_have_rows_of_their_own():
    job = job_for(Gaussian(), LinearLoss(), 5)
    assert not set(signals_of(job).members["loss"][0]) & set(signals_of(replace(job, scoring=None)).members["loss"][0])


@pytest.mark.parametrize(("mu", "sigma", "gamma", "n"), [(1, 1, 1, 20), (50, 100, 0.01, 5), (0.01, 0.01, 30, 400)])
def test_default_descent_reaches_the_minimiser_at_any_scale(mu, sigma, gamma, n):
    job = job_for(Gaussian(mu=mu, sigma=sigma), LinearLoss(gamma=gamma), n, "pgd", mu)
    assert signals_of(replace(job, count=10)).models["distance_to_minimiser"].mean() < 0.03


def test_signals_are_of_the_final_weights_in_eval_mode_without_augmentation():
    job = job_for(Digits(), SmallCnn(), 60, "fgsm", 0.1, epochs=3, augment=True)
    outcome, rows = execute(job, DIGITS), DIGITS.draw(0, 60, 0)
    model = build(SmallCnn(), Digits()).eval()
    model.load_state_dict({name: torch.tensor(value) for name, value in unpack(outcome.weights).items()})
    losses = functional.cross_entropy(model(torch.tensor(rows.stored) / 16), torch.tensor(rows.y), reduction="none")
    signals = unpack(outcome.signals)
    np.testing.assert_allclose(np.hstack([signals["members.loss"], signals["others.loss"]])[0], losses.detach(), 1e-4)
    assert unpack(outcome.curves)["train_loss"][-1] == pytest.approx(signals["members.loss"].mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("data", "model"),
    [
        (Digits(), SmallCnn()),
        (Digits(), Logistic()),
        (Digits(classes=[3, 8]), Logistic(intercept=False)),
        (Gaussian(d=10), Mlp(hidden=[8, 8])),
        (Gaussian(), LinearLoss()),
    ],
    ids=lambda config: config.kind,
)
def test_jobs_repeat_exactly_and_stored_weights_score_the_same(data, model):
    job, source = job_for(data, model, 30, "pgd", 0.1, epochs=4), open_source(data, [])
    state = torch.get_rng_state()
    outcome = execute(job, source)
    assert torch.equal(torch.get_rng_state(), state)
    assert execute(job, source) == outcome
    rescored = execute(job, source, weights=outcome.weights)
    assert (rescored.signals, rescored.weights) == (outcome.signals, None)
    assert execute(replace(job, first=1), source).weights != outcome.weights


@pytest.mark.parametrize("model", [Mlp(), Logistic()], ids=lambda config: config.kind)
@pytest.mark.parametrize("method", ["fgsm", "fgsm_rs", "pgd"])
def test_adversarial_training_buys_robustness(model, method):
    standard, robust = (signals_of(job_for(Digits(), model, 300, name, 0.1)).others for name in ("standard", method))
    np.testing.assert_array_equal(standard["example_id"], robust["example_id"])
    assert robust["robust_correct"].mean() > standard["robust_correct"].mean() + 0.08
    assert (robust["robust_correct"] <= robust["correct"]).all()


def test_binary_robust_accuracy_agrees_with_an_attack():
    data = Digits(classes=[3, 8])
    source, job = open_source(data, []), job_for(data, Logistic(), 80, "standard", 0.1)
    outcome, rows = execute(job, source), source.draw(0, 80, 0)
    w = torch.tensor(unpack(outcome.weights)["w"]).float()
    model = nn.Linear(64, 2)
    model.weight.data, model.bias.data = torch.stack([0 * w[:64], w[:64]]), torch.stack([0 * w[64], w[64]])
    x, y = torch.tensor(rows.flat()[80:]).float(), torch.tensor(rows.y[80:])
    survived, lowest = attacker(pgd(20), 0.1, False).assess(model, x, y).T
    np.testing.assert_allclose(unpack(outcome.signals)["others.adversarial_margin"][0], lowest, atol=1e-4)
    assert unpack(outcome.signals)["others.robust_correct"][0].tolist() == survived.tolist()


def test_the_loss_is_the_cross_entropy_of_the_stored_logits():
    members = signals_of(job_for(Digits(), Logistic(), 50)).members
    expected = -log_softmax(members["logits"][0].astype(float), axis=1)[np.arange(50), members["label"][0]]
    np.testing.assert_allclose(members["loss"][0], expected, rtol=1e-4)


def test_a_model_that_the_adversary_zeroes_is_marked_as_collapsed():
    signals = signals_of(job_for(Gaussian(d=5), Logistic(intercept=False), 40, "pgd", 4))
    assert (signals.models["collapsed_share"][0], signals.models["active_features"][0]) == (1, 0)
    assert signals.others["correct"].mean() == 0.5


def test_batch_norm_holds_the_final_weights_statistics_however_few_the_steps():
    outcome = execute(job_for(Digits(), SmallCnn(), 40, epochs=2), DIGITS)
    weights = {name: torch.tensor(value) for name, value in unpack(outcome.weights).items()}
    x = (torch.tensor(DIGITS.draw(0, 40, 0).stored[:40]) / 16 - 0.3) / 0.4
    maps = functional.conv2d(x, weights["body.0.weight"], stride=2, padding=1)
    torch.testing.assert_close(weights["body.1.running_mean"], maps.mean((0, 2, 3)))
    torch.testing.assert_close(weights["body.1.running_var"], maps.var((0, 2, 3)))


@pytest.mark.parametrize(("data", "model"), [(Digits(), SmallCnn()), (Gaussian(), Mlp()), (Digits(), Logistic())])
def test_a_single_row_can_be_trained_on(data, model):
    signals = signals_of(job_for(data, model, 1, "pgd", 0.1, epochs=2, augment=True))
    assert signals.members["fil"].shape == (1, 1)


def test_divergence_is_an_error_with_a_remedy():
    with pytest.raises(NumericalError, match=r"diverged.*train\.lr"):
        execute(job_for(Digits(), Mlp(), 100, lr=1e9), DIGITS)
