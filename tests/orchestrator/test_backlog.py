"""The order of work, and two sweeps that write to one ledger."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

from helpers import settle_in_process
from leakgrid.engine.backlog import Keeper
from leakgrid.engine.looks import settle_sweep
from leakgrid.engine.runner import Item, Result, Stall
from leakgrid.engine.tally import Meter
from leakgrid.plans.plan import make_plan
from leakgrid.processes.children import Notice
from leakgrid.runs import audits
from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.updates import Update
from leakgrid_workers.jobs.job import Outcome

SPEC = {"name": "order", "data": "digits", "model": "mlp", "grid": {"n": [20, 400], "epsilon": 0.1}, "repeats": 2}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def ledger(home):
    with open_ledger(home, create=True) as opened:
        yield opened


@pytest.fixture
def unit(home):
    return make_plan(SPEC, home).cells[0].units()[0]


def test_the_longest_work_is_first(home, ledger):
    items, idle = [], SimpleNamespace(run=lambda *_: [], abandon=lambda *_: None)
    list(
        settle_sweep(make_plan(SPEC, home), home, ledger, threading.Event(), lambda given: items.extend(given) or idle)
    )
    assert items[0].unit.cell_name == "n=400 epsilon=0.1 method=pgd"
    assert items[-1].unit.cell_name == "n=20 epsilon=0 method=standard"
    assert [item.seconds for item in items] == sorted((item.seconds for item in items), reverse=True)


def test_a_slow_reference_of_an_audit_is_no_warning_and_names_no_setting_of_a_spec(home, ledger, audit, monkeypatch):
    def stalling(items, _):
        yield Stall(items[0], 75)

    def notices(plan, *_):
        runner = SimpleNamespace(run=stalling, abandon=lambda *_: None, running=list, slots=lambda _: 1)
        events = settle_sweep(plan, home, ledger, threading.Event(), lambda _: runner)
        said.extend(each for each in events if isinstance(each, Notice))
        return settle_in_process(plan, home)

    said, rows = [], load_iris(return_X_y=True)
    notices(make_plan(SPEC | {"grid": {"n": 20}}, home))
    monkeypatch.setattr(audits, "run_plan", notices)
    train, test = ([each[first::2] for each in rows] for first in (0, 1))
    audit(GaussianNB().fit(*train), tuple(train), tuple(test), references=2, home=home.path)
    assert [(each.warning, "resources.timeout" in each.text) for each in said] == [(True, True), (False, False)]
    assert all("75 s" in each.text for each in said)


def test_the_first_weights_stand_and_no_signals_describe_others(home, ledger, unit):
    keeper, rescored = Keeper(home, ledger, None), replace(unit, signals_key="at another radius")
    first, second = (Outcome(b"signals of " + name, name, b"curves", {}) for name in (b"first", b"second"))
    assert keeper.supply(Item(unit, 1)).weights is None
    assert keeper.keep(unit, first) == "trained"
    assert keeper.keep(unit, second) == "scored"
    assert ledger.load("signals", unit.signals_key) == b"signals of first"
    assert keeper.supply(Item(unit, 1)) == Result(Item(unit, 1))

    assert keeper.keep(rescored, second) == "overtaken"
    assert keeper.supply(Item(rescored, 1)).weights == b"first"
    assert keeper.keep(rescored, first) == "scored"
    assert ledger.holds("signals", rescored.signals_key)


def test_a_damaged_checkpoint_is_ignored(home, ledger):
    checkpoints = Checkpoints(home)
    checkpoints.save("a/b", b"state")
    assert checkpoints.load("a/b") == b"state"
    (file,) = home.path.glob("checkpoints/*")
    file.write_bytes(file.read_bytes()[:-1] + b"f")
    assert checkpoints.load("a/b") is None


def test_images_count_what_was_trained_again_and_not_what_was_resumed(unit):
    item, epochs = Item(unit, 10), unit.job.recipe.descent.epochs
    meter = Meter()
    meter.add([item])
    meter.advance(item, Update(7))
    meter.retry(item)
    meter.advance(item, Update(5, resumed=True))
    assert meter.progress(1, 0, 1).share == pytest.approx(5 / epochs)
    meter.finish(item, 1.0, trained=True)
    progress = meter.progress(1, 1, 0)
    assert (progress.images, progress.retries, progress.models_trained) == (20 * (epochs + 2), 1, 1)
    assert progress.share == pytest.approx(1)


def test_the_time_left_is_given_only_once_some_work_has_been_timed(unit, monkeypatch):
    meter, epochs, clock = Meter(), unit.job.recipe.descent.epochs, iter([100.0, 130.0])
    monkeypatch.setattr("leakgrid.engine.tally.time", SimpleNamespace(monotonic=lambda: next(clock)))
    meter.add([item := Item(unit, 2)] * 3)
    meter.advance(item, Update(1))
    assert meter.progress(1, 0, 1).seconds_left is None
    meter.advance(item, Update(2))
    assert meter.progress(1, 0, 1).seconds_left == pytest.approx(30 * (3 * epochs - 2))
    meter.finish(item, 50.0, trained=True)
    assert meter.progress(2, 0, 1).seconds_left == pytest.approx(50)
