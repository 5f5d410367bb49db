"""What can be known of the GPU path without a card, and then on one."""

import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from helpers import CHECKOUT, job_for
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Cifar10, Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.adversary import Attacker, Replayed, Sparring, input_gradient
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import Training
from leakgrid_workers.families.family import Work
from leakgrid_workers.families.neural.network import initial_model
from leakgrid_workers.families.registry import card_share, family_of
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import SoftmaxJacobians, head_eta, softmax_eta
from leakgrid_workers.jobs.job import execute, executing
from leakgrid_workers.networks.own.modules import network
from leakgrid_workers.networks.runtime import room_on
from leakgrid_workers.settings.models import LinearLoss, Logistic, Mlp, Resnet18, SmallCnn
from leakgrid_workers.settings.own_models import Torchvision
from leakgrid_workers.settings.train import pgd
from leakgrid_workers.solvers.convex import Problem

DIGITS = open_source(Digits(), [])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append((operation.__name__.split(".")[0], args, kwargs or {}))
        return operation(*args, **kwargs or {})

    def types_of(self, *names):
        return {args[0].dtype for name, args, _ in self.calls if name in names}


def training_on(device, model, **train):
    recipe = job_for(Digits(), model, 20, "pgd", 0.1, epochs=2, augment=True, pgd_steps=2, **train).recipe
    work = Work(family_of(recipe), recipe, 0, [DIGITS.draw(0, 20, 0)], device)
    return initial_model(work), Resident(work.rows[0], device), recipe, 0


@pytest.mark.parametrize("kind", ["small_cnn", "torchvision"])
def test_an_epoch_reads_nothing_back_and_only_queues_its_uploads(kind):
    """Torch's meta device has no values to read, and refuses host tensors as CUDA does."""
    model, data, *rest = training_on("meta", SmallCnn())
    if kind == "torchvision":
        model = network(Torchvision(architecture="squeezenet1_1", image_size=32), None, ((1, 8, 8), 10), None).to(
            "meta"
        )
    epochs = Training(model, data, *rest).epochs()
    with Watching() as watch:
        assert next(epochs).is_meta
    uploads = [kwargs for name, args, kwargs in watch.calls if name == "_to_copy" and args[0].is_cpu]
    assert len(uploads) >= 3
    assert all(kwargs.get("non_blocking") for kwargs in uploads)
    attacker = Attacker(pgd(2), 0.1, True, np.random.default_rng(0))
    assert attacker.assess(model, data.inputs(data.stored), data.y).is_meta


def test_dp_sgd_reads_its_fil_back_only_when_asked():
    recipe = job_for(Digits(), Mlp(activation="tanh"), 20, "dp_sgd", epochs=1, batch_size=5, noise_multiplier=1).recipe
    work = Work(family_of(recipe), recipe, 0, [DIGITS.draw(0, 20, 0)])
    training = Training(initial_model(work), Resident(work.rows[0], "cpu"), recipe, 0)
    with mock.patch.object(torch.Tensor, "cpu", side_effect=AssertionError):
        next(training.epochs())
    assert training.account.read()["fisher account/steps"].sum() > 10


@pytest.mark.parametrize(("gigabytes", "times"), [(6, 1), (16, 2), (85, 10)])
def test_a_larger_card_takes_more_rows_at_once(monkeypatch, gigabytes, times):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: mock.Mock(total_memory=gigabytes * 10**9))
    assert (room_on(torch.device("cuda")), room_on(torch.device("cpu"))) == (times, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [SmallCnn(), Mlp()], ids=lambda config: config.kind)
def test_bf16_reaches_the_layers_and_not_the_perturbations_losses_or_weights(model, device):
    training = Training(*training_on(device, model, precision="bf16"))
    next(epochs := training.epochs())
    with Watching() as watch:
        next(epochs)
    assert watch.types_of("convolution", "convolution_backward", "addmm", "mm") == {torch.bfloat16}
    assert watch.types_of("sign_", "clamp_") == watch.types_of("logsumexp", "_log_softmax") == {torch.float32}
    assert [args[0][0].dtype for name, args, _ in watch.calls if name == "_fused_sgd_"] == [torch.float32]


@pytest.mark.parametrize("device", DEVICES)
def test_the_bf16_adversary_goes_the_way_that_the_exact_one_does_as_the_model_changes(device):
    model, data, *rest = training_on(device, SmallCnn())
    sparring, x = Sparring(model, is_mixed=True, replays=True), data.inputs(data.stored)
    for _ in Training(model, data, *rest).epochs():
        sparring.refresh()
        found, expected = (input_gradient(each, x, data.y)[2].flatten() for each in (sparring, model.eval()))
        assert torch.cosine_similarity(found, expected, 0) > 0.95
        model.train()
    assert not sparring.graph_problem


def test_a_bf16_model_is_another_model_that_is_audited_in_fp32_and_resumes():
    full, mixed = (job_for(Digits(), SmallCnn(), 20, "fgsm", 0.1, epochs=3, precision=p) for p in ("fp32", "bf16"))
    outcome = execute(mixed, DIGITS)
    assert outcome.weights != execute(full, DIGITS).weights
    found, exact = unpack(outcome.signals), unpack(execute(full, DIGITS, weights=outcome.weights).signals)
    assert np.array_equal(found["others.logits"], exact["others.logits"])
    np.testing.assert_allclose(found["others.adversarial_margin"], exact["others.adversarial_margin"], atol=0.02)
    steps = executing(mixed, DIGITS, checkpointing=Checkpointing(0))
    checkpoint = next(steps).checkpoint
    steps.close()
    assert finish(executing(mixed, DIGITS, checkpointing=Checkpointing(latest=checkpoint))) == outcome


def refuse(function, samples):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    "record",
    [
        lambda function, samples: lambda x: function(0 * x + samples[0]),
        lambda function, samples: lambda x: function(x.detach() + 0 * x),
        refuse,
    ],
    ids=["stale input", "no gradient", "error"],
)
def test_a_graph_that_fails_its_trial_is_not_used(record):
    torch.manual_seed(0)
    layer, x, y = nn.Linear(5, 3).requires_grad_(False), torch.randn(4, 5), torch.arange(4) % 3
    replayed = Replayed(layer, record)
    torch.testing.assert_close(input_gradient(replayed, x, y), input_gradient(layer, x, y))
    assert ("capturing" if record is refuse else "other numbers") in replayed.problem


def test_a_graph_is_recorded_once_for_each_shape():
    layer, recorded, replays = nn.Linear(5, 3).requires_grad_(False), [], []

    def record(function, samples):
        recorded.append(len(samples[0]))
        return lambda x: replays.append(len(x)) or function(x)

    replayed = Replayed(layer, record)
    for rows in (4, 4, 3, 4):
        replayed(torch.ones(rows, 5))
    assert (recorded, replays, replayed.problem) == ([4, 3], [4, 4, 4, 3, 3, 4], "")


def test_a_model_has_one_set_of_graphs_however_often_it_is_audited_and_reports_their_trouble(monkeypatch):
    asked = []

    class Troubled(Sparring):
        graph_problem = "no room"

        def __init__(self, model, is_mixed, replays):
            super().__init__(model, is_mixed, replays)
            asked.append(replays)

    monkeypatch.setattr("leakgrid_workers.descent.steps.Sparring", Troubled)
    job = job_for(Digits(), SmallCnn(), 10, "fgsm", 0.1, epochs=3, audit_epochs=[1, 2])
    updates = list(executing(job, DIGITS, checkpointing=Checkpointing(0)))
    assert asked == [True, False, False, False]
    assert [update.graph_problem for update in updates] == ["no room"] * 2


class AsOnACard(TorchFunctionMode):
    """A tensor on the CPU mixes with NumPy's arrays, and one on a card doesn't."""

    products = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        assert name != "__array__"
        assert name == "asarray" or not any(isinstance(each, np.ndarray) for each in tree_leaves((args, kwargs)))
        if name == "numpy":
            assert args[0].is_fetched
        result = function(*args, **kwargs)
        if name == "cpu":
            result = result.clone()
            result.is_fetched = True
        elif isinstance(result, torch.Tensor) and not any(isinstance(each, torch.Tensor) for each in tree_leaves(args)):
            assert "device" in kwargs
        self.products += "matmul" in name
        return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("formula", [softmax_eta, kronecker_eta])
@pytest.mark.parametrize(("n", "d", "classes"), [(60, 7, 4), (6, 30, 3), (20, 5, 2), (1, 4, 3)])
def test_a_heads_fil_on_the_device_is_numpys(formula, n, d, classes, device):
    rng = np.random.default_rng(0)
    z, y = rng.random((n, d), np.float32), rng.integers(classes, size=n)
    placed = torch.tensor(z, device=device)
    with AsOnACard() as strict:
        found = head_eta(placed, y, classes, 1e-3, formula)
    assert strict.products > 20
    np.testing.assert_allclose(found, head_eta(z, y, classes, 1e-3, formula), rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_exact_softmax_fil_on_the_device_is_numpys(device):
    rng = np.random.default_rng(0)
    problem = Problem.of("softmax", rng.random((40, 6)), rng.integers(4, size=40), 1e-2, intercept=True, classes=4)
    problem = replace(problem, omega=rng.random(40) + 0.5)
    chosen, group, w = problem.features.in_units(rng.random(6) + 1), rng.random(40) < 0.5, problem.fit()

    def everything(w):
        each = SoftmaxJacobians(problem, w)
        return each.eta(chosen), each.squared_sums(chosen), each.group_eta(chosen, group), each.jacobian(3)

    with AsOnACard():
        found = everything(torch.asarray(w, device=device))
    for values, expected in zip(found, everything(w), strict=True):
        np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(("model", "method"), [(Mlp(), "standard"), (Logistic(), "standard"), (Logistic(), "fgsm")])
def test_a_job_on_a_device_takes_its_fil_there(model, method):
    """To leakgrid, "cpu:0" is a device like any other."""
    job = job_for(Digits(), model, 80, method, 0.1, epochs=2)
    on_host = execute(job, DIGITS)
    with Watching() as watch:
        found = unpack(execute(job, DIGITS, "cpu:0", on_host.weights).signals)
    assert watch.types_of("_linalg_eigh") == {torch.float64}
    np.testing.assert_allclose(found["members.fil"], unpack(on_host.signals)["members.fil"], rtol=1e-6)


def test_only_a_sweep_of_small_networks_shares_its_cards():
    def share(*jobs):
        return card_share(job_for(*job).recipe for job in jobs)

    small, gaussian = (Cifar10(), SmallCnn(), 1000), (Gaussian(), LinearLoss(), 10)
    assert [share(gaussian), share(small, gaussian, (Digits(), Mlp(), 100))] == [0, 0.25]
    assert share(small, (Cifar10(), Resnet18(), 10)) == share((Cifar10(), Mlp(hidden=[4096, 64]), 10)) == 1


WORKERS_ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "mlflow", "leakgrid"]))
sys.path.insert(0, "benchmarks")
runpy.run_path("benchmarks/gpu_check.py", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--device=cpu:0 --model=small_cnn --images=8 --rounds=1",
        pytest.param("--images=1000", marks=needs_cuda),
    ],
)
def test_the_gpu_check_passes_with_the_workers_package_alone(options):
    command = [sys.executable, "-c", WORKERS_ALONE, *options.split()]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok  ") >= 31
    assert "times as fast" in done.stdout
