"""Every family, method, attack and kind of FIL, on a card that is only pretended."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml

import pins
from helpers import visits
from leakgrid.plans.plan import make_plan
from leakgrid.processes import loopback
from leakgrid.store.home import Home
from leakgrid_workers.audit.attacks import ForSweeps
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.families.neural import network
from leakgrid_workers.families.registry import FAMILIES
from leakgrid_workers.jobs.job import execute, executing, train_together, work_of
from leakgrid_workers.outputs.calls import raw_outputs
from leakgrid_workers.settings.methods import METHODS
from pretend_card import CARD, PretendCard

NETS = """
import torch
from torch import nn

class Loose(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.layer, self.mean, self.scales = nn.Linear(64, classes), torch.full((64,), 0.3), [torch.ones(64)]

    def forward(self, x):
        return self.layer(((x.flatten(1) - self.mean) * self.scales[0] + torch.arange(64) / 64).tanh())

def loop(model, x, y):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    with x.device:
        nn.functional.cross_entropy(model(x), y).backward()
    optimiser.step()

def hasty(shape, classes):
    torch.set_float32_matmul_precision("medium")
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
"""
DESCENDING = ["standard", "fgsm", "fgsm_rs", "n_fgsm", "pgd", "trades", "dp_sgd"]
TABLE = {"kind": "file", "path": "visits.csv", "drop": ["patient"]}
CASES = {
    "linear_loss": {"data": "gaussian", "method": ["standard", "robust_exact", "hayes"], "audit": {}},
    "least_squares": {"data": pins.TWO_CLASSES},
    "sklearn": {"model": {"kind": "sklearn", "estimator": "sklearn.tree.DecisionTreeClassifier"}, "audit": {}},
    "two classes": {"data": pins.TWO_CLASSES, "model": "logistic", "method": ["standard", "trades", "dp_sgd"]},
    "logistic": {"method": DESCENDING, "release": {"noise_std": 0.1}},
    "attribute": {"data": TABLE | {"label": "site"}, "model": "mlp", "method": ["pgd"], "train": {"norm": "l2"}},
    "irfil": {"model": "logistic", "data": {"kind": "digits", "pca": 4}, "train": {"irfil": 1}},
    "regression": {"data": TABLE | {"label": "a"}, "model": "mlp", "method": ["pgd"], "train": {"optimiser": "adamw"}},
    "mlp": {"method": DESCENDING, "audit": {"head_hessian": "kronecker"}, "release": {"noise_std": 0.1}},
    "small_cnn": {
        "model": {"kind": "small_cnn", "activation": "gelu", "dropout": 0.1},
        "method": ["pgd", "trades", "dp_sgd"],
        "train": {"augment": True, "audit_epochs": [1], "norm": "l2", "fil_coordinates": 2},
        "audit": {"canaries": 4},
    },
    "small_resnet": {"data": pins.SPECS["small_resnet"]["data"], "method": ["n_fgsm", "dp_sgd"]},
    "resnet18": {"train": {"epochs": 1, "lr": 0.01}},
    "python": {"model": {"kind": "python", "factory": "nets.py:Loose"}, "method": ["standard", "pgd", "dp_sgd"]},
    "own loop": {"model": {"kind": "python", "factory": "nets.py:Loose", "fit": "nets.py:loop"}},
    "torchvision": {"model": pins.SPECS["torchvision"]["model"], "train": {"epochs": 1}},
    "backbone": {
        "model": pins.SPECS["backbone"]["model"],
        "method": ["fgsm"],
        "train": {"epochs": 1},
        "audit": {"head_hessian": "kronecker"},
    },
}


def plan_of(name, folder, **changes):
    case = {"name": "card", "data": "digits", "model": name, "repeats": 1} | CASES.get(name, {}) | changes
    methods = case.pop("method", ["standard"])
    private = {"noise_multiplier": 1} if "dp_sgd" in methods else {}
    case["train"] = {"epochs": 2, "batch_size": 8, "pgd_steps": 1} | private | case.get("train", {})
    attacks = {"attacks": list(ForSweeps()), "references": 4, "pgd_steps": 1} if case.get("audit") != {} else {}
    case |= {"grid": {"n": 12, "method": methods}, "audit": attacks | case.get("audit", {})}
    (folder / "spec.yaml").write_text(yaml.safe_dump(case))
    (folder / "nets.py").write_text(NETS)
    visits().to_csv(folder / "visits.csv", index=False)
    pins.write_images(folder / "images.npz")
    if name == "backbone":
        pins.write_backbone(folder / "body.st")
    return make_plan(folder / "spec.yaml", Home(folder / "home"))


def on_the_card(job, plan):
    """Stop it after its first epoch, if it has any, and resume."""
    supplies = plan.sources[job.recipe.data], CARD, None, plan.attachments.get(job.recipe.model.attachment, b"")
    with PretendCard() as card:
        checkpoints = [update.checkpoint for update in executing(job, *supplies, Checkpointing(0))]
        outcome = finish(executing(job, *supplies, Checkpointing(latest=next(iter(checkpoints), None))))
    assert (card.calls_on_card > 0) == job.family.USES_TORCH
    return outcome


def test_the_cases_leave_out_no_method():
    assert {method for case in CASES.values() for method in case.get("method", ())} == set(METHODS)
    assert set(FAMILIES) - {"given", "given_torch"} == {
        *("linear_loss", "least_squares", "binary", "softmax", "network", "own_loop", "estimator")
    }, "A new family needs a case."


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("resnet18", "torchvision", "backbone")))
        for name in CASES
    ],
)
def test_a_target_and_a_reference_give_on_the_card_what_they_give_on_the_host(name, tmp_path):
    plan = plan_of(name, tmp_path)
    for cell in plan.cells:
        for job in (cell.units()[0].job, cell.units()[-1].job):
            outcome, attachment = on_the_card(job, plan), plan.attachments.get(job.recipe.model.attachment, b"")
            found = unpack(outcome.signals)
            expected = unpack(execute(job, plan.sources[job.recipe.data], "cpu", outcome.weights, attachment).signals)
            assert found.keys() == expected.keys()
            for key in found.keys() & {"members.loss", "members.fil", "members.dfil", "others.adversarial_margin"}:
                np.testing.assert_allclose(found[key], expected[key], rtol=2e-3, atol=1e-3, err_msg=key)


def test_a_stack_and_a_users_trained_module_run_on_the_card(tmp_path):
    plan = plan_of("mlp", tmp_path, method=["pgd"], release={}, audit={"references": 4})
    jobs, module = [unit.job for unit in plan.cells[0].units()], torch.nn.Linear(3, 2)
    with PretendCard() as card:
        train_together(jobs, plan.sources[jobs[0].recipe.data], CARD)
        assert card.calls_on_card
        assert raw_outputs(module.to(CARD), np.ones((5, 3)), False)[1].shape == (5, 2)


def test_the_card_catches_a_model_that_is_left_on_the_host_and_a_tensor_that_is_handed_to_numpy(tmp_path, monkeypatch):
    plan = plan_of("mlp", tmp_path, method=["standard"])
    monkeypatch.setattr(network, "placed", lambda model, device: model)
    with pytest.raises(RuntimeError, match="same device"):
        on_the_card(plan.cells[0].units()[0].job, plan)
    with PretendCard(), pytest.raises(TypeError, match="numpy"):
        np.asarray(torch.ones(2).to(CARD)[:1] * 2)


def test_a_users_lower_precision_reaches_neither_a_sweep_nor_an_audit(tmp_path):
    seen = []
    plan = plan_of("python", tmp_path, model={"kind": "python", "factory": "nets.py:hasty"}, method=["standard"])
    note = lambda *_: seen.append(torch.get_float32_matmul_precision())  # noqa: E731
    try:
        with torch.nn.modules.module.register_module_forward_hook(note):
            outcome = execute(job := plan.cells[0].units()[0].job, plan.sources[job.recipe.data])
            torch.set_float32_matmul_precision("high")
            raw_outputs(torch.nn.Linear(3, 2), np.ones((5, 3)), False)
            job.family.rebuild(work_of(job, plan.sources[job.recipe.data], "cpu")[0], unpack(outcome.weights))
        assert (set(seen), torch.get_float32_matmul_precision()) == ({"highest"}, "high")
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.slow
def test_workers_keep_torch_from_kernels_that_need_a_compiler():
    code = "from torch._native.common_utils import check_native_jit_disabled as is_off; assert is_off()"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | loopback.FOR_WORKERS).returncode == 0
