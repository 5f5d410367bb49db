"""The usual way to run a grid: a Ray Tune trial per cell, logged by MLflowLoggerCallback. Started as a `Child`."""

from typing import Any

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback

from leakgrid.cluster.session import open_cluster
from leakgrid.plans import description
from leakgrid.plans.plan import Plan, make_plan
from leakgrid.processes.children import Link
from leakgrid.store.home import Home
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.base.arrays import unpack
from leakgrid_workers.jobs.job import execute
from leakgrid_workers.signals import Signals


def _trial(config: dict[str, Any], plan: Plan) -> dict[str, float]:
    """The same models and metrics as leakgrid's cell. It stores no weights and no per-example table."""
    cell = plan.cells[config["position"]]
    outcomes = [execute(unit.job, plan.sources[cell.variant.data]) for unit in cell.units()]
    signals = Signals.join([Signals.unflatten(unpack(outcome.signals)) for outcome in outcomes])
    return audit(signals, cell.variant.repeats, cell.attacks, labels=cell.variant.data.labels).metrics


def run(link: Link, spec: dict[str, Any], home: Home) -> None:
    home.create()
    plan = make_plan(spec, home)
    space = description.settings(plan.cells[0]) | {"position": tune.grid_search(range(len(plan.cells)))}
    logger = MLflowLoggerCallback(home.tracking_uri, experiment_name=plan.spec.name)
    with open_cluster(link, home, plan.spec.resources, card_share=0):
        results = tune.Tuner(
            tune.with_parameters(_trial, plan=plan),
            param_space=space,
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(link.scratch), callbacks=[logger], verbose=0),
        ).fit()
    assert (len(results), results.num_errors) == (len(plan.cells), 0)
