"""A search's trials, run by Ray Tune. A trial settles one cell, with the same tasks and ledger as a sweep."""

import logging
import os
import threading
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any, Self

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from leakgrid.cluster.patches import keep_trial_processes
from leakgrid.cluster.scheduler import ATTEMPTS, Cargo, RayRunner
from leakgrid.cluster.session import Request
from leakgrid.engine.backlog import Backlog
from leakgrid.engine.rounds import Rounds
from leakgrid.plans.plan import Plan
from leakgrid.processes.children import Link, Notice, Progress
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import LeakgridError

_STEP_SECONDS = 1
_HELD_SECONDS = 0.1
"""A step of a trial that has settled, but that the scheduler has not ended yet."""
# The ledger and the publisher keep the record, and the coordinator handles Ctrl-C.
_SETTINGS = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}


def tune_rounds(link: Link, plan: Plan, home: Home, request: Request, rounds: Rounds) -> None:
    assert plan.spec.search is not None
    at_once = min(plan.spec.search.parallel, request.workers or plan.spec.search.parallel)
    os.environ.update(_SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(at_once))
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it would complain of the loggers' missing files
    shared = {
        "plan": replace(plan, sources={}, readings={}, attachments={}),
        "cargo": {key: ray.put(value) for key, value in plan.cargo.items()},
        "home": home,
        "request": replace(request, workers=request.workers and request.workers // at_once),
    }
    # A trial only directs tasks, so it takes no CPU. It writes to the ledger, so it stays on this node.
    here = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    watcher = _Watcher(link, plan, rounds)
    tune.Tuner(
        tune.with_resources(tune.with_parameters(_Trial, **shared), here),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(rounds, at_once),
            scheduler=_Scheduler(at_once),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: plan.cells[trial.config["position"]].name,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=str(link.scratch),
            callbacks=[watcher],
            stop=_Stopper(link.stopping, watcher),
            failure_config=tune.FailureConfig(max_failures=ATTEMPTS - 1),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    if watcher.error:
        raise watcher.error
    if not link.stopping.is_set() and rounds.unsettled():
        raise LeakgridError("Ray Tune stopped before the search was over. Run it again to resume.")


class _Trial(tune.Trainable):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._shared = shared
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events = _settle(new_config["position"], **self._shared)
        return True

    def step(self) -> dict[str, Any]:
        events, until = [], time.monotonic() + _STEP_SECONDS
        try:
            for event in self._events:
                events.append(event)
                if time.monotonic() > until:
                    return {"events": events, "settled": False}
        except LeakgridError as error:  # such as a full disk, which no other trial would survive either
            return {"events": events, "settled": True, "fault": error}
        if not events:
            time.sleep(_HELD_SECONDS)
        return {"events": events, "settled": True}


def _settle(
    position: int, plan: Plan, cargo: dict[Any, Any], home: Home, request: Request
) -> Generator[Notice | Progress]:
    data, never = plan.cells[position].variant.data, threading.Event()
    plan.sources[data] = ray.get(cargo[data])
    with open_ledger(home) as ledger:
        cells = {position: plan.cells[position]}
        yield from Backlog(plan, home, ledger, never).settle(cells, lambda _: RayRunner(request, Cargo(cargo), never))


class _Unsaved:
    """Tune saves its parts now and then. These need no saving, since a search resumes from the ledger."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Searcher(_Unsaved, Searcher):
    def __init__(self, rounds: Rounds, at_once: int) -> None:
        super().__init__()
        self._rounds, self._at_once = rounds, at_once
        self._queue: list[int] = []
        self._running: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if not (self._queue or self._running):
            self._queue = self._rounds.unsettled()
            if not self._queue:
                return Searcher.FINISHED
        if not self._queue or len(self._running) >= self._at_once:
            return None
        self._running[trial_id] = self._queue.pop(0)
        return {"position": self._running[trial_id]}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        position = self._running.pop(trial_id)
        if error:
            self._rounds.give_up(position, f"its trial was lost {ATTEMPTS} times. The driver's log has the cause.")

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since a search resumes from the ledger."""


class _Scheduler(FIFOScheduler):
    """Ends a trial once it has settled, and keeps its process for the next, since each takes seconds to start."""

    def __init__(self, at_once: int) -> None:
        super().__init__()
        self._to_keep = at_once

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        keep_trial_processes(tune_controller, trial.placement_group_factory, self._to_keep)
        self._to_keep = 0

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        # Tune would hand this process to a trial whose own is still starting, and throw that one away.
        is_one_starting = any(each.status == trial.PENDING for each in tune_controller.get_live_trials())
        return self.STOP if result["settled"] and not is_one_starting else self.CONTINUE


class _Watcher(_Unsaved, tune.Callback):
    """Adds up the trials' progress for the coordinator."""

    def __init__(self, link: Link, plan: Plan, rounds: Rounds) -> None:
        self._link, self._cells, self._rounds = link, plan.cells_to_run, rounds
        self._latest: dict[str, Progress] = {}
        self._running: set[str] = set()
        self._started, self._settled_before = 0.0, rounds.settled()
        self.error: LeakgridError | None = None

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        lost = self._latest.pop(trial.trial_id, Progress())
        self._latest[f"{trial.trial_id} {trial.num_failures}"] = replace(lost, retries=lost.retries + 1)
        self._link.send(Notice(f"{trial} is being retried: its trial was lost.", warning=True))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._started = self._started or time.monotonic()  # the trials' processes start only once
        self.error = self.error or result.get("fault")
        for event in result["events"]:
            if isinstance(event, Progress):
                self._latest[trial.trial_id] = event
            else:
                self._link.send(event)
        (self._running.discard if result["settled"] else self._running.add)(trial.trial_id)

        settled, latest = self._rounds.settled(), self._latest
        done = min(settled + sum(latest[each].share for each in self._running & latest.keys()), self._cells)
        pace = (time.monotonic() - self._started + 1) / max(done - self._settled_before, 0.25)
        totals = [
            sum(getattr(each, name) for each in latest.values()) for name in ("models_trained", "images", "retries")
        ]
        self._link.send(Progress(done / self._cells, pace * (self._cells - done), settled, len(self._running), *totals))


class _Stopper(_Unsaved, tune.Stopper):
    def __init__(self, stopping: threading.Event, watcher: _Watcher) -> None:
        self._stopping, self._watcher = stopping, watcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stopping.is_set() or self._watcher.error is not None
