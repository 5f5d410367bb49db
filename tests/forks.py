"""Commands and trial batches, forked from a process that has imported the libraries. That saves each one seconds.

A forked command is the real one, on real MLflow. Only its children that need no Ray are threads instead of processes.
"""

import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil

from leakgrid import LeakgridError
from leakgrid.engine.looks import settle_sweep
from leakgrid.processes import children
from leakgrid.runs import coordinator, reuse
from leakgrid.spec import inputs
from leakgrid.store.database import open_ledger
from plain_loop import LocalRunner

START_FOR_REAL = inputs._start
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        *("leakgrid.cli", "leakgrid.terminal.runs", "leakgrid.terminal.plans", "leakgrid.terminal.theory"),
        *(
            "leakgrid.service.query",
            "leakgrid.service.theory",
            "leakgrid.tracking.publisher",
            "leakgrid.tracking.withdrawal",
            "scipy.stats",
        ),
        *("mlflow.store.tracking.sqlalchemy_store", "leakgrid_dashboards.catalogue", "leakgrid_dashboards.report"),
        *(
            "leakgrid_workers.networks.own.trial",
            "leakgrid_workers.families.neural.stack",
            "leakgrid_workers.families.black_box.estimator",
            "forks",
        ),
        "torch._dynamo",  # which counting a trial batch's operations imports
    ]
)


class Forked(psutil.Process):
    """With the `poll` and `returncode` of a `Popen`. `function` must be importable."""

    def __init__(self, function, arguments, folder, environment, out, err, context=_SERVER):
        self._child = context.Process(target=_run, args=(function, arguments, folder, environment, out, err))
        self._child.start()
        super().__init__(self._child.pid)

    @property
    def returncode(self):
        return self._child.exitcode

    def poll(self):
        return self.returncode

    def join(self, seconds=None):
        self._child.join(seconds)
        return self


def _run(function, arguments, folder, environment, out, err):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((sys.stdout, out), (sys.stderr, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    function(*arguments)


def trial_batch(request, context=_SERVER):
    """Stands in for `leakgrid.spec.inputs._start`."""
    from leakgrid_workers.user_code.apart import main

    log = request.with_name("log")
    return Forked(main, [request], request.parent, {**os.environ}, log, log, context).join().returncode, log.read_text()


def train_again(target, log, settings, **arguments):
    """Stands in for the child that `leakgrid.runs.reuse` starts."""
    with ProcessPoolExecutor(1, _SERVER) as pool:
        return pool.submit(_train_again, Path.cwd(), {**os.environ}, arguments).result()


def _train_again(folder, environment, arguments):
    os.chdir(folder)
    os.environ.update(environment)
    sent = []
    reuse.train_again(SimpleNamespace(send=sent.append), **arguments)
    return sent


def command(words, uses_ray):
    from leakgrid.cli import main

    def child(target, arguments, log, settings):
        if not uses_ray and target.endswith(":drive_sweep"):
            return _Thread("forks:drive_without_ray", arguments)
        if target.endswith((":publish", ":sync", ":withdraw", ":sample_jobs")):
            return _Thread(target, arguments)
        return process(target, arguments, log, settings)

    process, children.Child, coordinator.Child = children.Child, child, child
    inputs._start = lambda request: trial_batch(request, multiprocessing.get_context("fork"))
    sys.argv = words
    main()


def drive_without_ray(link, plan, home, tries_forks=False):
    with open_ledger(home) as ledger:
        for event in settle_sweep(plan, home, ledger, link.stopping, lambda _: LocalRunner(plan.cargo)):
            link.send(event)


class _Thread:
    """Stands in for a `Child`."""

    def __init__(self, target, arguments):
        self.connection, theirs = multiprocessing.Pipe()
        self.link = children.Link(threading.Event(), Path(tempfile.mkdtemp()), theirs)
        self.thread = threading.Thread(target=self._work, args=(*target.split(":"), arguments), daemon=True)
        self.start, self.receive, self.ask_to_stop = self.thread.start, self.connection.recv, self.link.stopping.set

    def _work(self, module, function, arguments):
        ended = children.Ended(LeakgridError("The thread crashed."))
        try:
            getattr(importlib.import_module(module), function)(self.link, **arguments)
            ended = children.Ended()
        except LeakgridError as error:
            ended = children.Ended(error)
        finally:
            self.link.send(ended)

    def end(self):
        self.ask_to_stop()
        self.thread.join(60)
        shutil.rmtree(self.link.scratch)
