"""A user's factory, torchvision architectures and frozen backbones."""

import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

from helpers import run_in_process
from leakgrid import InputError, LeakgridError, fisher_information_loss
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.jobs.job import execute
from leakgrid_workers.networks.own.checks import check_fresh, examine
from leakgrid_workers.networks.own.modules import Embedding, Wrapped
from leakgrid_workers.settings.own_models import Backbone
from leakgrid_workers.signals import Signals

BASE = {"name": "own", "data": "digits", "grid": {"n": 30}, "repeats": 2, "train": {"epochs": 3}}
NETS = """
import json, pathlib, torch
from torch import nn
from parts.layers import WIDTH

class Net(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        rate = json.loads(pathlib.Path(RATE_FILE).read_text())
        self.frozen = nn.BatchNorm2d(1)
        self.frozen.running_var.fill_(4)
        self.body = nn.Sequential(nn.Conv2d(1, WIDTH, 3), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Dropout(rate))
        self.head = nn.LazyLinear(num_classes)

    def train(self, mode=True):
        super().train(mode)
        self.frozen.eval()
        return self

    def forward(self, x):
        return self.head(self.body(self.frozen(x)).view(len(x), -1))
"""


def planned(folder, model, **more):
    return make_plan(BASE | {"model": model} | more, Home(folder / "home"))


def write_code(folder, width=2, rate=0.5):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "nets.py").write_text(NETS.replace("RATE_FILE", repr(str(folder.parent / "rate.json"))))
    (folder / "parts" / "layers.py").write_text(f"WIDTH = {width}\n")
    (folder.parent / "rate.json").write_text(str(rate))
    return {"kind": "python", "factory": f"{folder / 'nets.py'}:Net"}


def first_job(plan, position=0):
    cell = plan.cells[position]
    return cell.units()[0].job, plan.sources[cell.variant.data]


def test_a_worker_whose_copy_of_an_opened_file_differs_trains_nothing(tmp_path):
    job = first_job(planned(tmp_path, write_code(tmp_path / "code")))
    (tmp_path / "rate.json").write_text("0.1")
    with pytest.raises(LeakgridError, match=r"rate\.json is not the same on this worker"):
        execute(*job)


def test_code_travels_with_its_job_and_any_edit_changes_the_key(tmp_path):
    grid = {"n": 30, "method": "pgd", "train.audit_epochs": [[3], [1, 2]]}
    plans = [
        planned(tmp_path, write_code(tmp_path / name, **edit), grid=grid)
        for name, edit in (("a", {"width": 3}), ("a", {"rate": 0.1}), ("a", {}), ("moved", {}))
    ]
    keys = [plan.cells[0].recipe_key for plan in plans]
    assert (len(set(keys)), keys[2]) == (3, keys[3])

    for name in ("a", "moved"):
        shutil.rmtree(tmp_path / name)
    wide, plain, again, audited = (
        execute(*first_job(plans[index], cell)) for index, cell in ((0, 0), (2, 0), (3, 0), (2, 1))
    )
    assert plain.weights == again.weights == audited.weights  # dropout is seeded, and audits don't draw from it
    assert [len(unpack(each.weights)["inner.body.0.bias"]) for each in (wide, plain)] == [3, 2]
    assert unpack(plain.weights)["inner.frozen.running_var"] == 4
    assert (Signals.unflatten(unpack(plain.signals)).members["fil"] > 0).all()
    assert not {"nets", "parts"} & sys.modules.keys()


def test_a_wrong_input_shape_is_traced_to_its_line(tmp_path):
    (tmp_path / "nets.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n    forward = lambda self, x: x @ self.weight\n"
        "build = lambda a, b: Net(5, b)"
    )
    with pytest.raises(InputError, match=r"trial batch.*\(1, 8, 8\): RuntimeError.*\(.*nets.py, line 3\)"):
        planned(tmp_path, {"kind": "python", "factory": f"{tmp_path}/nets.py:build"})


class Around(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x, outputs=3):
        super().__init__()
        self.before, self.layer, self.after = before, nn.Linear(4, outputs), after

    def forward(self, x):
        return self.after(self.layer(self.before(x)))


def tried(module, classes=3):
    rows = torch.rand(14, 4, generator=torch.Generator().manual_seed(0))
    return examine("build", Wrapped(module, nn.Identity(), None, classes), ((4,), classes), rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": 1}, r"gives the shape \(7, 1\).*\(7, 3\)"),
        ({"after": lambda x: {"scores": x}}, "a dict with 'scores'.*under 'logits'"),
        ({"after": lambda x: x.tolist()[0][0]}, "gives a float"),
        ({"after": lambda x: x.sigmoid().view(len(x), -1) * 1}, "softmax or sigmoid"),
        ({"after": lambda x: 1 / (1 + (-x).exp())}, "softmax or sigmoid"),
        ({"after": lambda x: x.softmax(1)}, "Remove the last softmax"),
        ({"after": lambda x: x / 0}, "NaN or infinite"),
        ({"after": torch.sigmoid}, "softmax or sigmoid"),
        ({"after": torch.squeeze}, r"the shape \(3,\) for a batch of 1"),
        ({"before": lambda x: x - x.mean(0)}, "affect each other"),
    ],
)
def test_the_trial_batch_catches_what_would_give_wrong_numbers(options, message):
    with pytest.raises(InputError, match=message):
        tried(Around(**options))


def test_logits_that_happen_to_lie_from_0_to_1_are_no_probabilities():
    model = Around(outputs=1)
    nn.init.zeros_(model.layer.weight)
    nn.init.constant_(model.layer.bias, 0.5)
    assert tried(model, classes=2).head == "layer"
    with pytest.raises(InputError, match="gives probabilities"):
        tried(Around(after=lambda x: x.sigmoid().squeeze(), outputs=1), classes=2)
    with pytest.raises(InputError, match="never changes sign"):
        tried(Around(after=nn.functional.logsigmoid, outputs=1), classes=2)


@pytest.mark.parametrize("before", [torch.detach, lambda x: (8 * x).round()])
def test_the_trial_batch_finds_inputs_that_have_no_gradient(before):
    assert (tried(Around(before)).has_gradient, tried(Around(before)).stepwise) == (False, (0, 1, 2, 3))
    assert (tried(Around()).has_gradient, tried(Around()).stepwise) == (True, ())


def test_state_must_be_storable_and_not_shared():
    model = Around()
    nn.init.zeros_(model.layer.weight)  # which passes no gradient at first, and is fine
    assert tried(model).head == "layer"
    model.register_buffer("coarse", torch.zeros(1, dtype=torch.bfloat16))
    with pytest.raises(InputError, match="can't be copied and stored"):
        tried(model)
    check_fresh("build", Around(), Around())
    with pytest.raises(InputError, match="same weights on each call"):
        check_fresh("build", nn.Sequential(model, Around()), nn.Sequential(model, Around()))


PACKAGE = """
import pathlib, safetensors.torch, torch
from torch import nn

torch.manual_seed(42)

class Net(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.head = nn.Linear(64, num_classes)
        self.head.bias.data = safetensors.torch.load_file(pathlib.Path(__file__).with_name("bias.safetensors"))["bias"]
        self.again = nn.Sequential(nn.Flatten(), self.head)

    def forward(self, x):
        return self.again(x)
"""


def test_a_package_that_seeds_itself_loads_weights_and_names_a_layer_twice(tmp_path):
    (package := tmp_path / "pkg").mkdir()
    (package / "__init__.py").write_text("from .nets import Net\n")
    (package / "nets.py").write_text(PACKAGE)
    plans = []
    for bias in (0.0, 1.0):
        safetensors.torch.save_file({"bias": torch.full([10], bias)}, package / "bias.safetensors")
        grid = {"n": 30, "release.noise_std": [None, 50]}
        plans.append(planned(tmp_path, {"kind": "python", "factory": f"{package}/nets.py:Net"}, grid=grid))
    assert plans[0].cells[0].recipe_key != plans[1].cells[0].recipe_key

    clean, noisy = (execute(*first_job(plans[1], cell)) for cell in (0, 1))
    assert clean.weights == noisy.weights  # although only the first job ran the import
    losses = [Signals.unflatten(unpack(each.signals)).members["loss"].mean() for each in (clean, noisy)]
    assert losses[0] < 3 < 30 < losses[1]


def test_the_trial_batch_finds_the_head_only_where_it_gives_the_logits():
    assert (tried(Around()).head, tried(Around()).features) == ("layer", 4)
    assert tried(Around(after=lambda x: x.log_softmax(1))).head == "layer"
    assert (tried(Around(after=torch.tanh)).head, tried(Around(after=torch.tanh)).features) == (None, 0)
    assert tried(Around(before=nn.functional.dropout)).is_random


def test_a_torchvision_architecture_trains_by_name(tmp_path):
    plan = planned(tmp_path, {"kind": "torchvision", "architecture": "squeezenet1_1", "image_size": 32})
    assert plan.cells[0].family.fil_obstacle(plan.cells[0].recipe, plan.cells[0].scoring) == "no_fil_no_head"
    signals = Signals.unflatten(unpack(execute(*first_job(plan)).signals))
    assert signals.members["logits"].shape == (1, 30, 10)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torchvision.models.regnet_x_400mf()
        model(torch.randn(8, 3, 32, 32))  # so that BatchNorm has statistics of its own
    path = tmp_path_factory.mktemp("weights") / "regnet.safetensors"
    safetensors.torch.save_file(model.state_dict(), path)
    return model.eval(), path


def test_a_backbones_head_has_the_exact_fil_of_its_features(pretrained, tmp_path):
    model, path = pretrained
    x, y = np.random.default_rng(0).integers(256, size=(60, 3, 32, 32), dtype=np.uint8), np.arange(60) % 3
    backbone = {"kind": "backbone", "architecture": "regnet_x_400mf", "weights": path, "image_size": 32}
    spec = {"data": {"x": x, "y": y}, "model": backbone, "grid": {"n": 12, "method": ["standard", "fgsm"]}}
    sweep = run_in_process(BASE | spec | {"audit": {"pgd_steps": 2}}, tmp_path)
    results, members = sweep.results(), sweep.examples().query("member and repeat == 0 and method == 'standard'")
    assert list(results["fil_kind"]) == ["exact", "proxy"]
    assert results["fil_mean"].notna().all()

    model.fc, ids = nn.Identity(), members["example_id"]
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    features = nn.functional.normalize(model(normalise(torch.tensor(x[ids]) / 255))).detach().numpy()
    expected = fisher_information_loss(np.c_[features, np.ones(12)], y[ids], "softmax", 1e-3)
    np.testing.assert_allclose(members["fil"], expected.attribute_eta(list(range(400))), rtol=1e-3)
    assert members["mse_bound"].isna().all()


def test_weights_must_be_whole_unpickled_and_of_that_architecture(pretrained, tmp_path):
    path, content = pretrained[1], pretrained[1].read_bytes()
    for architecture, given, message in (
        ("regnet_y_400mf", content, "doesn't fit torchvision's regnet_y_400mf: it lacks"),
        ("regnet_x_400mf", content[:-9], "cut short"),
        ("regnet_x_40mf", content, "has no classifier.*regnet_x_400mf"),
    ):
        with pytest.raises(InputError, match=message):
            Embedding(Backbone(architecture=architecture, weights=path), given, "cpu")
    torch.save({}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="unpickles nothing"):
        planned(tmp_path, {"kind": "backbone", "architecture": "resnet18", "weights": tmp_path / "weights.pth"})
