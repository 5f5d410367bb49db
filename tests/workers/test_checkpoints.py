"""Resumed training against training that was never stopped."""

import random

import numpy as np
import pytest
import torch

from helpers import job_for
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.descent.optimisers import Optimiser
from leakgrid_workers.jobs.job import execute, executing
from leakgrid_workers.networks.own.hidden_state import hidden_state
from leakgrid_workers.settings.models import Logistic, Mlp, SmallCnn
from leakgrid_workers.settings.train import Descent

DIGITS = open_source(Digits(), [])
NETS = """
import random, numpy as np, torch
from torch import nn

STEPS = [0]

class Net(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.rows, self.drop, self.head = nn.GRU(8, 6, batch_first=True), nn.Dropout(0.3), nn.Linear(6, num_classes)
        self.register_buffer("seen", torch.zeros(()), persistent=False)
        self.steps, self.own = 0, np.random.default_rng(0)

    def forward(self, x):
        features = self.drop(self.rows(x[:, 0])[0][:, -1])
        if self.training:
            self.seen = self.seen + 1
            features = features * (1 + random.random() + np.random.rand() + 1 / self.seen + self.hidden())
        return self.head(features)

    def hidden(self):
        return 0

class Counting(Net):
    def hidden(self):
        self.steps += 1
        return 1 / self.steps

class Drawing(Net):
    def hidden(self):
        return self.own.random()

class Global(Net):
    def hidden(self):
        STEPS[0] += 1
        return 0

@torch.no_grad()
def ramp():
    ramp.steps = getattr(ramp, "steps", 0) + 1
    return 0

class Attribute(Net):
    hidden = staticmethod(ramp)

def Enclosed(input_shape, num_classes):
    steps = 0

    def tick():
        nonlocal steps
        steps += 1
        return 0

    class Inner(Net):
        def hidden(self):
            return (lambda: tick())()

    return Inner(input_shape, num_classes)
"""


def updates_of(job):
    """And the outcome, with a caller that draws from every global generator in between."""
    steps, updates = executing(job, DIGITS, checkpointing=Checkpointing(0)), []
    while True:
        try:
            updates.append(next(steps))
        except StopIteration as end:
            return updates, end.value
        random.random(), np.random.rand(), torch.rand(1)


def assert_resumes_exactly(job):
    expected, (updates, outcome) = execute(job, DIGITS), updates_of(job)
    assert outcome == expected
    assert [update.epochs for update in updates] == [1, 2, 3]
    for update in updates:
        steps = executing(job, DIGITS, checkpointing=Checkpointing(latest=update.checkpoint))
        first = next(steps)
        assert (first.resumed, first.epochs) == (True, update.epochs)
        assert finish(steps) == expected


@pytest.mark.parametrize(
    ("model", "method", "train"),
    [
        (Mlp(), "standard", {"momentum": 0}),
        (SmallCnn(), "pgd", {"augment": True, "pgd_steps": 2, "audit_epochs": [1, 3]}),
        (Mlp(dropout=0.3), "fgsm", {"optimiser": "adamw", "label_smoothing": 0.1}),
        (Logistic(), "fgsm_rs", {}),
    ],
)
def test_every_checkpoint_resumes_to_the_same_bytes(model, method, train):
    assert_resumes_exactly(job_for(Digits(), model, 30, method, 0.1, epochs=4, batch_size=10, **train))


def test_a_users_model_resumes_exactly_or_gets_no_checkpoint(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    model = {"kind": "python", "factory": f"{tmp_path / 'nets.py'}:Net"}
    spec = {"name": "own", "data": "digits", "model": model, "grid": {"n": 30}, "train": {"epochs": 4}}
    job = make_plan(spec, Home(tmp_path / "home")).cells[0].units()[0].job
    assert_resumes_exactly(job)

    for name in ("Counting", "Drawing", "Global", "Attribute", "Enclosed"):
        config = job.recipe.model
        other = config.model_copy(update={"code": type(config.code)(f"nets:{name}", config.code.sources)})
        updates, _ = updates_of(type(job)(job.recipe.model_copy(update={"model": other}), job.scoring, 0))
        assert [(update.cannot_checkpoint, update.checkpoint) for update in updates] == [(True, None)] * 3, name


def test_a_notebooks_global_counts_as_hidden_state():
    notebook = {"__name__": "__main__", "torch": torch, "STEP": 0}
    exec(
        "class Net(torch.nn.Identity):\n  def forward(self, x):\n    global STEP\n    STEP += 1\n    return x", notebook
    )
    model = notebook["Net"]()
    before = hidden_state(model)
    assert before
    assert hidden_state(model) == before
    model(0)
    assert hidden_state(model) != before


@pytest.mark.parametrize("name", [None, "adam", "adamw"])
def test_the_optimiser_takes_the_steps_of_torchs(name):
    torch.manual_seed(0)
    x, ours, theirs = torch.randn(8, 5), torch.nn.Linear(5, 3), torch.nn.Linear(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Optimiser(
        ours.parameters(),
        Descent(epochs=1, batch_size=8, lr=1, schedule="constant", momentum=0.9, weight_decay=0.1, optimiser=name),
    )
    peer = torch.optim.SGD(theirs.parameters(), 0.1, momentum=0.9, weight_decay=0.1, fused=True)
    if name:
        peer = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](theirs.parameters(), 0.1, weight_decay=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        ours(x).square().mean().backward()
        optimiser.step(0.1)
        peer.zero_grad()
        theirs(x).square().mean().backward()
        peer.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
