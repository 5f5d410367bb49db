"""The stored keys and seeded weights of every kind of model and method.

`python tests/pins.py` writes pins.json again. Do that only to add a case, or after raising a version constant.
"""

import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import scipy
import torch

from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.base.arrays import pack, unpack
from leakgrid_workers.base.updates import finish
from leakgrid_workers.families.family import Trained
from leakgrid_workers.jobs.job import _numerics, work_of

FILE = Path(__file__).with_name("pins.json")
ADVERSARIAL = ["standard", "fgsm", "fgsm_rs", "pgd"]
TWO_CLASSES = {"kind": "digits", "classes": [3, 8]}
SPECS = {
    "linear_loss": {"data": "gaussian", "method": ["standard", "fgsm", "pgd", "robust_exact", "hayes"]},
    "least_squares": {"data": TWO_CLASSES, "method": ["standard"], "train": {"irfil": 2}},
    "binary": {"data": TWO_CLASSES, "model": "logistic", "method": ["standard", "fgsm", "pgd", "robust_exact"]},
    "softmax": {"model": "logistic"},
    "mlp": {"audit": {"references": 2, "attacks": ["malt_median", "malt_mean", "mast", "rmia"]}},
    "small_cnn": {"train": {"epochs": 2, "batch_size": 8, "augment": True, "audit_epochs": [1]}},
    "small_resnet": {
        "data": {"kind": "file", "path": "images.npz"},
        "method": ["standard", "n_fgsm"],
        "train": {"epochs": 2, "batch_size": 8, "lr": 0.01},
    },
    "resnet18": {"train": {"epochs": 1, "lr": 0.01, "pgd_steps": 2}, "audit": {"epsilon": 0}},
    "defences": {
        "model": {"kind": "small_cnn", "activation": "gelu"},
        "method": ["pgd", "trades", "dp_sgd"],
        "train": {"epochs": 2, "batch_size": 8, "pgd_steps": 2, "norm": "l2", "noise_multiplier": 1},
        "audit": {"pgd_steps": 1, "canaries": 4},
    },
    "noisy": {"model": "mlp", "method": ["n_fgsm"], "train": {"epochs": 4, "schedule": "one_cycle"}},
    "python": {"model": {"kind": "python", "factory": "nets.py:build"}},
    "torchvision": {"model": {"kind": "torchvision", "architecture": "squeezenet1_1", "image_size": 32}},
    "backbone": {"model": {"kind": "backbone", "architecture": "resnet18", "weights": "body.st", "image_size": 8}},
}
NETS = """
from torch import nn

def build(input_shape, num_classes):
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(144, num_classes))
"""


def arithmetic():
    """What decides rounding. Weights repeat to the bit only where this is the same."""
    info = Path("/proc/cpuinfo").read_text().splitlines()
    names = ("model name", "cpu family", "model\t", "CPU part")
    processor = sorted({line.partition(":")[2].strip() for line in info if line.startswith(names)})
    versions = [library.__version__ for library in (torch, np, scipy)]
    return " ".join([*processor, torch.backends.cpu.get_cpu_capability(), *versions])


def write_images(path):
    pixels = np.random.default_rng(0).integers(256, size=(64, 16, 16, 3), dtype=np.uint8)
    np.savez(path, x=pixels, y=np.arange(64) % 2)


def write_backbone(path):
    """Drawn by NumPy, which gives the same bytes on every machine."""
    from torchvision.models import resnet18

    rng, weights = np.random.default_rng(0), {}
    with torch.device("meta"):
        state = resnet18().state_dict()
    for name, tensor in state.items():
        if tensor.ndim > 1:
            weights[name] = (rng.random(tensor.shape, np.float32) - 0.5) / 16
        elif tensor.ndim == 1:
            weights[name] = np.full(tensor.shape, name.endswith(("weight", "running_var")), np.float32)
    safetensors.numpy.save_file(weights, path)


def trained_weights(job, source, attachment):
    """As they are stored. Scoring would take most of the time, so it is left out."""
    with _numerics(job, "cpu"):
        training = job.family.train(replace(work_of(job, source, "cpu")[0], attachment=attachment))
        return unpack(pack((training if isinstance(training, Trained) else finish(training)).weights, compress=False))


def measure(name, folder):
    """For each method of the case, its keys and a summary of its last model's weights."""
    spec = {"name": "pinned", "data": "digits", "model": name, "repeats": 2}
    spec |= {"train": {"epochs": 2, "batch_size": 8, "pgd_steps": 2}, "audit": {"pgd_steps": 1}} | SPECS[name]
    spec["grid"] = {"n": 16, "epsilon": 0.1, "method": spec.pop("method", ADVERSARIAL)}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    (folder / "nets.py").write_text(NETS)
    write_images(folder / "images.npz")
    if name == "backbone":
        write_backbone(folder / "body.st")
    plan, found = make_plan(folder / "spec.yaml", Home(folder / "home")), {}
    for cell in plan.cells:
        unit, attachment = cell.units()[-1], plan.attachments.get(cell.recipe.model.attachment, b"")
        weights = trained_weights(unit.job, plan.sources[cell.variant.data], attachment)
        values = np.concatenate([weights[each].ravel() for each in sorted(weights)]).astype(float)
        found[cell.axes["method"]] = {
            "keys": [cell.units()[0].signals_key, unit.signals_key, cell.audit_key, plan.sweep_id],
            "sha256": hashlib.sha256(safetensors.numpy.save(weights)).hexdigest(),
            "projection": float(values @ np.cos(np.arange(len(values))) / np.linalg.norm(values)),
        }
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pins = {name: measure(name, Path(scratch)) for name in SPECS}
    FILE.write_text(json.dumps({"arithmetic": arithmetic(), "models": pins}, indent=1) + "\n")
