"""Models whose state or surroundings could make the scored model another than the trained one."""

import os
import sys
import sysconfig

import numpy as np
import pytest

from forks import START_FOR_REAL
from helpers import run_in_process
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.spec import inputs
from leakgrid.store.home import Home
from leakgrid_workers.jobs.job import execute

SPEC = {"name": "state", "data": "digits", "grid": {"n": 100}, "repeats": 2, "train": {"epochs": 5}}
NET = """
import os, torch
from torch import nn

class Base(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.head = nn.Linear(64, num_classes)
        self.setup()

    def setup(self):
        pass

    def forward(self, x):
        return self.head(self.centred(x.flatten(1)))

    def centred(self, x):
        if self.is_learning():
            self.centre = (self.centre + x.detach().mean(0)) / 2
        return 4 * (x - self.centre)

    def is_learning(self):
        return self.training

class Plain(Base):
    def setup(self):
        self.register_buffer("centre", torch.zeros(64))
"""


def model_in(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(NET + source)
    return {"kind": "python", "factory": f"{folder / 'net.py'}:Net"}


def swept(folder, source="Net = Plain", **more):
    return run_in_process(SPEC | {"model": model_in(folder, source)} | more, folder / "home")


def assert_same_losses(found, expected):
    assert list(found.results()["status"].unique()) == ["finished"], found.results()["error"][0]
    np.testing.assert_array_equal(found.examples()["loss"], expected.examples()["loss"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("plain"))


UNSAVED = """
class Net(Base):
    def setup(self):
        self.register_buffer("centre", torch.zeros(64), persistent=False)
"""


def test_a_buffer_that_is_not_persistent_is_scored_as_it_was_trained(tmp_path, plain):
    assert_same_losses(swept(tmp_path, UNSAVED), plain)
    assert_same_losses(swept(tmp_path, UNSAVED, audit={"epsilon": 0.01}), plain)  # from the stored weights


def test_state_in_a_plain_attribute_is_refused_before_any_training(tmp_path):
    with pytest.raises(InputError, match=r"other outputs.*register_buffer"):
        swept(tmp_path, "class Net(Base):\n    centre = torch.zeros(64)")


@pytest.mark.parametrize("place", ["self.__dict__", "globals()"])
def test_state_that_shows_only_late_in_training_fails_its_cell(tmp_path, place):
    source = f"""
class Net(Plain):
    def forward(self, x):
        {place}["rows"] = rows = {place}.get("rows", 0) + self.training * len(x)
        return super().forward(x) * (3 if rows > 300 else 1)
"""
    (row,) = swept(tmp_path, source).results().to_dict("records")
    assert (row["status"], "other outputs" in str(row["error"])) == ("failed", True)


OWN_MODE = """
class Net(Plain):
    learns = True

    def is_learning(self):
        return self.learns

    def train(self, mode=True):
        self.learns = mode
        return super().train(mode)
"""
OWN_EVAL = OWN_MODE.replace("self.learns = mode", "self.learns = self.learns or mode")
OWN_EVAL += "\n    def eval(self):\n        self.learns = False\n        return super().eval()"


@pytest.mark.parametrize("source", [OWN_MODE, OWN_EVAL], ids=["train", "eval"])
def test_a_module_with_its_own_switch_learns_nothing_from_attacks_or_non_members(tmp_path, source):
    grid = {"n": 100, "method": ["standard", "pgd"]}
    assert_same_losses(swept(tmp_path / "own", source, grid=grid), swept(tmp_path / "plain", grid=grid))


def test_a_module_that_learns_in_eval_mode_is_refused(tmp_path):
    with pytest.raises(InputError, match="goes on learning in eval mode"):
        swept(tmp_path, "class Net(Plain):\n    is_learning = lambda self: True")


def test_noise_from_a_modules_own_generator_is_not_taken_for_lost_state(tmp_path):
    source = """
import numpy as np
class Net(Plain):
    def setup(self):
        super().setup()
        self.rng = np.random.default_rng()

    def forward(self, x):
        return super().forward(x + torch.tensor(self.rng.normal(0, 0.1, x.shape)).float())
"""
    assert swept(tmp_path, source).results()["test_accuracy"].item() > 0.5


@pytest.mark.parametrize(
    "source",
    [
        'SCALE = float(os.environ.get("NET_SCALE", 1))\nscale = lambda: SCALE',
        'scale = lambda: float(os.getenv("NET_SCALE", 1))',
        'from os import environ\nscale = lambda: 0.5 if "NET_SCALE" in environ else 1',
    ],
    ids=["at import", "getenv", "in"],
)
def test_a_variable_that_the_code_reads_is_in_the_key_and_reaches_the_worker(tmp_path, monkeypatch, plain, source):
    source += "\nclass Net(Plain):\n    forward = lambda self, x: Plain.forward(self, x) * scale()"
    assert_same_losses(unset := swept(tmp_path, source), plain)
    monkeypatch.setenv("ANOTHER", "1")
    assert swept(tmp_path, source).id == unset.id
    monkeypatch.setenv("NET_SCALE", "0.5")
    halved = swept(tmp_path, source)
    assert halved.results()["train_loss"].item() > unset.results()["train_loss"].item()

    plan = make_plan(SPEC | {"model": model_in(tmp_path, source)}, Home(tmp_path))
    job = plan.cells[0].units()[0].job, *plan.sources.values()
    expected = execute(*job)
    monkeypatch.delenv("NET_SCALE")  # as on a node of a cluster
    assert execute(*job) == expected
    assert "NET_SCALE" not in os.environ


def test_variables_that_cannot_be_put_in_the_key_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="reads the whole environment"):
        swept(tmp_path, "SETTINGS = dict(os.environ)\nNet = Plain")
    monkeypatch.setenv("NET_SCALE", "0.5")
    late = """
class Net(Plain):
    def forward(self, x):
        return super().forward(x) * (float(os.getenv("NET_SCALE", 1)) if len(x) > 20 else 1)
"""
    assert "NET_SCALE" in swept(tmp_path, late).results()["error"].item()


COUNTING = """
CALLS = []
def Net(input_shape, num_classes):
    model = Plain(input_shape, num_classes)
    model.head.weight.data *= 1 + len(CALLS)
    CALLS.append(1)
    return model
"""


def test_no_repeat_sees_what_another_left_in_the_module(tmp_path, plain):
    assert_same_losses(swept(tmp_path, COUNTING), plain)


def test_the_same_goes_for_an_installed_package(tmp_path, monkeypatch, plain):
    packages = tmp_path / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
    packages.parent.mkdir(parents=True)
    model_in(packages, COUNTING)
    monkeypatch.setattr(inputs, "_start", START_FOR_REAL)  # a new process, which finds the user's packages here
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path))
    monkeypatch.syspath_prepend(packages)
    sweep = run_in_process(SPEC | {"model": {"kind": "python", "factory": "net:Net"}}, tmp_path / "home")
    assert_same_losses(sweep, plain)
    assert "net" not in sys.modules


@pytest.mark.parametrize("hiding_place", ["vars(torch).setdefault('calls', [])", "[]; torch.library.define(*OPERATOR)"])
def test_state_that_a_new_import_cannot_clear_is_refused(tmp_path, hiding_place):
    source = "OPERATOR = 'toy::once', '(Tensor x) -> Tensor'" + COUNTING.replace("[]", hiding_place)
    with pytest.raises(InputError, match="one call to the next"):
        swept(tmp_path, source)


def test_a_module_that_can_be_imported_only_once_still_trains(tmp_path, plain):
    assert_same_losses(swept(tmp_path, "torch.library.define('toy::only', '(Tensor x) -> Tensor')\nNet = Plain"), plain)


def test_models_that_the_first_release_got_wrong_get_new_keys_and_others_keep_theirs(tmp_path):
    """Otherwise a user who upgrades and runs the spec again would be handed the stored wrong numbers."""

    def key(source):
        return make_plan(SPEC | {"model": model_in(tmp_path, source)}, Home(tmp_path)).cells[0].recipe_key[:8]

    first_release = ["ab48ab8e", "7e162baf", "5a943e00", "7e603ce2", "018daa37"]
    sources = ["Net = Plain", UNSAVED, OWN_MODE, COUNTING, "os.getenv('NET_SCALE')\nNet = Plain"]
    assert [key(source) == old for source, old in zip(sources, first_release, strict=True)] == [True] + [False] * 4
