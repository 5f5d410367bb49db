"""Builders, and a way to run the command that also checks what it leaves behind."""

import contextlib
import gzip
import io
import json
import os
import re
import struct
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import forks
from leakgrid.engine.looks import settle_sweep
from leakgrid.engine.runner import Result, Supplies, run_jobs
from leakgrid.findings.gate import checks
from leakgrid.findings.judge import judge
from leakgrid.plans.description import begin
from leakgrid.plans.plan import make_plan
from leakgrid.reports.outputs import Answered
from leakgrid.reports.sweep import Sweep
from leakgrid.runs.coordinator import Finished
from leakgrid.spec.audit import AuditConfig
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.words.gate import check_table
from leakgrid_workers.base.arrays import pack, unpack
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.data.tables import Adult, Iwpc
from leakgrid_workers.families.registry import resolve
from leakgrid_workers.jobs.job import Job, Outcome, execute
from leakgrid_workers.settings.methods import train_config
from leakgrid_workers.signals import Signals
from plain_loop import LocalRunner

CHECKOUT = Path(__file__).parent.parent
LEAKGRID = [str(Path(sys.executable).with_name("leakgrid"))]
ONE_WORKER = "--set=resources.workers=1"
"""For tiny sweeps, where a second worker would only import torch once more."""
_FORKED = ("run", "plan", "results", "verdict", "report", "examples", "theory", "sync")
_FORKED += ("audit", "check", "subgroups", "list", "delete", "init", "schema", "splits")
"""`Project.call` runs these as in forks.py, unless it is given a program or variables. `start` runs the script."""


def job_for(data, model, n, method="standard", epsilon=0.0, **train):
    recipe = resolve(data, model, train_config(train), seed=0, n=n, epsilon=epsilon, method=method)
    return Job(recipe, AuditConfig().scoring(recipe, epsilon, train_config(train).ball), 0)


def signals_of(job):
    return Signals.unflatten(unpack(execute(job, open_source(job.recipe.data, [])).signals))


def signals_of_all(jobs):
    """As a worker runs them, and so in stacks where they can be."""
    reports = run_jobs([(job, Supplies()) for job in jobs], lambda data: open_source(data, []), "cpu")
    return [Signals.unflatten(unpack(each[0].signals)) for each in reports if isinstance(each, tuple)]


def from_losses(members, others, ids=None, overlap=0.0):
    losses = np.hstack([members, others]).astype(float)
    ids = np.arange(losses.size).reshape(losses.shape) if ids is None else ids
    shared = {"loss": losses, "margin": -losses, "correct": losses < np.log(2), "example_id": ids}
    shared["label"] = np.zeros_like(ids)
    models = {"collapsed_share": np.zeros(len(losses)), "shadow_overlap": np.full(len(losses), overlap)}
    return Signals.split(np.shape(members)[1], shared, {}, {"robust_correct": np.zeros_like(others)}, models)


class MadeUp(LocalRunner):
    """Stands in for training, where a test needs models that behave in a chosen way."""

    def __init__(self, plan, signals_for):
        super().__init__({})
        self.cells, self.signals_for = {cell.name: cell for cell in plan.cells}, signals_for

    def run(self, items, supply):
        for item in items:
            try:
                signals = self.signals_for(self.cells[item.unit.cell_name], item.unit.job)
                yield Result(item, Outcome(pack(signals.flatten()), pack({}), pack({}), {"device": "cpu"}))
            except NumericalError as error:
                yield Result(item, cause=str(error))


def run_in_process(spec, folder, signals_for=None, data_dir=None, overrides=()):
    """A whole sweep through the engine, with no Ray or MLflow. `signals_for(cell, job)` replaces training."""
    home = Home.locate(folder, data_dir)
    plan = make_plan(spec, home, overrides)
    with open_ledger(home, create=True) as ledger:
        begin(ledger, plan)
        runner = MadeUp(plan, signals_for) if signals_for else LocalRunner(plan.cargo)
        list(settle_sweep(plan, home, ledger, threading.Event(), lambda _: runner))
    return Sweep(plan.spec.name, plan.sweep_id, home)


def settle_in_process(plan, home, *_):
    """Stands in for `run_plan`, with no Ray, MLflow or report."""
    with open_ledger(home, create=True) as ledger:
        begin(ledger, plan)
        list(settle_sweep(plan, home, ledger, threading.Event(), lambda _: LocalRunner(plan.cargo)))
        failures = {cell.name: cell.error for cell in ledger.cells(plan.sweep_id) if cell.error}
        ledger.end_sweep(plan.sweep_id, "failed" if failures else "finished")
    return Finished(Sweep(plan.spec.name, plan.sweep_id, home), 0, failures)


def answer_of(sweep):
    with open_ledger(sweep._home) as ledger:
        return Answered.of(ledger, sweep.id)


def row_of(audit):
    (row,) = audit.results().to_dict("records")
    return row | {"flags": set(row["flags"].split()) if pd.notna(row["flags"]) else set()}


def gate(sweep, most=None, against=None, **more):
    """The table that `leakgrid check` prints."""
    found, other = judge(sweep._stored()), against and judge(against._stored())
    return check_table(checks(found, most or {}, against=other, **more), found.axes)


def visits(people=120, seed=0):
    """A table in which each patient has 1 to 6 like rows, and a label that is partly their own."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(people), rng.integers(1, 7, people))
    traits = rng.normal(size=(people, 4))
    table = pd.DataFrame(traits[patient] + rng.normal(0, 0.1, (len(patient), 4)), columns=list("abcd"))
    ill = (traits[:, 0] + rng.normal(size=people) > 0)[patient]
    site = rng.choice(["north", "south"], people)[patient]
    return table.assign(patient=[f"P{each}" for each in patient], site=site, y=np.where(ill, "ill", "well"))


def write_cifar(folder, train=60, test=20, seed=0, classes=10):
    """Random pixels in CIFAR's layout."""
    rng = np.random.default_rng(seed)
    (folder / f"cifar{classes}").mkdir(parents=True, exist_ok=True)
    for name, count in {"train": train, "test": test}.items():
        x = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        np.savez(folder / f"cifar{classes}" / f"{name}.npz", x=x, y=np.arange(count) % classes)


def write_mnist(folder, suffix=".gz", zipped=True):
    """The same 20 random images as both parts, in MNIST's IDX files."""
    folder.mkdir(parents=True, exist_ok=True)
    x, y = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8), np.arange(20, dtype=np.uint8) % 10
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", x), ("labels-idx1", y)):
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            (folder / f"{part}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if zipped else content)
    return x, y


def write_tables(folder, rows=120):
    """Made-up people in the layouts of Adult and IWPC."""
    rng = np.random.default_rng(0)

    def column(config, name):
        levels = config.levels(name)[:3]
        return rng.choice(levels, rows) if levels else rng.normal(40, 10, rows).round(2)

    iwpc, adult = (pd.DataFrame({name: column(config, name) for name in config.LEVELS}) for config in (Iwpc, Adult))
    iwpc[["age", "height", "weight"]] = (iwpc[["age", "height", "weight"]] - 40) / 10
    iwpc["dose"] = iwpc["age"] / 2 + (iwpc["vkorc1"] == "TT") + rng.normal(0, 0.3, rows)
    iwpc.to_csv(folder / "iwpc-scaled.csv", index=False)
    adult["marital-status"] = rng.choice(["Married-AF-spouse", "Widowed"], rows)
    adult.insert(7, "relationship", "Wife")
    adult["income"] = np.where(adult["age"] + rng.normal(0, 5, rows) > 40, ">50K", "<=50K")
    lines = [", ".join(map(str, row)) for row in adult.itertuples(index=False)]
    (folder / "adult.data").write_text("\n".join(lines[:80]) + "\n\n")
    (folder / "adult.test").write_text("|a comment\n" + "".join(f"{line}.\n" for line in lines[80:]))
    return iwpc, adult


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        spent = time.process_time()
        if found := condition():
            return found
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(min(0.05 + 20 * (time.process_time() - spent), 1))  # to leave the cores to what is awaited


class Running:
    """A command, and every descendant of it that has been seen."""

    def __init__(self, command, folder, environment, forked=False, ray=True):
        self.out, self.err = (folder / f"{name}-{time.monotonic_ns()}.txt" for name in ("out", "err"))
        with self.out.open("wb") as out, self.err.open("wb") as err:
            if forked:
                self.process = forks.Forked(
                    forks.command, [command, ray], folder, os.environ | environment, self.out, self.err
                )
            else:
                self.process = psutil.Popen(command, cwd=folder, env=os.environ | environment, stdout=out, stderr=err)
        self.seen = set()

    def look(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.seen |= set(self.process.children(recursive=True))

    def until(self, condition):
        def check():
            self.look()
            found = condition()
            assert found or self.process.poll() is None, self.err.read_text()
            return found

        return wait_for(check)

    def survivors(self):
        alive = []
        for process in self.seen:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def finish(self):
        wait_for(lambda: self.look() or self.process.poll() is not None, seconds=400)
        assert not [process for process in self.seen if process.is_running()]  # zombies count too
        return subprocess.CompletedProcess([], self.process.returncode, self.out.read_text(), self.err.read_text())


@dataclass
class Project:
    """A user's folder, with the default home inside it."""

    folder: Path
    started: list = field(default_factory=list)

    def end_all(self):
        """So that a test that fails leaves nothing running."""
        for running in self.started:
            if running.process.poll() is None:
                running.process.terminate()

    def write(self, spec):
        (self.folder / "spec.yaml").write_text(json.dumps(spec))
        return self

    def start(self, *arguments, program=LEAKGRID, forked=False, ray=True, **environment):
        self.started.append(Running([*program, *arguments], self.folder, environment, forked, ray))
        return self.started[-1]

    def call(self, *arguments, status=0, ray=True, **options):
        """Without `ray`, a sweep's jobs run in the plain loop."""
        forked = options.pop("forked", not options and arguments[0] in _FORKED)
        done = self.start(*arguments, forked=forked, ray=ray, **options).finish()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    @contextlib.contextmanager
    def theory_service(self, **environment):
        """Yields its URL."""
        running = self.start("theory", "serve", "--port", "0", forked=True, **environment)
        try:
            yield running.until(lambda: re.search(r"http://127.0.0.1:\d+", running.out.read_text()))[0]
        finally:
            running.process.terminate()
            done = running.finish()
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr

    def plan(self, *arguments):
        return json.loads(self.call("plan", "spec.yaml", "--format", "json", *arguments).stdout)

    def results(self, name, *arguments):
        text = self.call("results", name, "--format", "csv", *arguments).stdout
        return pd.read_csv(io.StringIO(text))

    def mlflow(self, uri=None):
        from mlflow import MlflowClient

        return MlflowClient(uri or f"sqlite:///{self.folder / '.leakgrid' / 'mlflow.db'}")

    def runs(self, name, role, uri=None):
        client = self.mlflow(uri)
        experiment = client.get_experiment_by_name(name)
        return client.search_runs([experiment.experiment_id], f"tags.`leakgrid.role` = '{role}'") if experiment else []
