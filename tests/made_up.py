"""Stored results with chosen numbers, for tests of what is concluded from them."""

from dataclasses import replace

from leakgrid.reports.sweep import Sweep
from leakgrid.results.stored import Results
from leakgrid.store.database import open_ledger
from leakgrid.store.records import AuditRecord, CellRecord, SweepRecord
from leakgrid_workers.audit.intervals import Estimate
from leakgrid_workers.audit.subgroups import Subgroup

SPECS = {
    "sweep": {"model": {"kind": "mlp"}, "grid": {}},
    "search": {"model": {"kind": "mlp"}, "grid": {}, "search": {"min_test_accuracy": 0.5}},
    "audit": {"model": {"kind": "given", "description": "a model"}, "grid": {}},
}


def around(name, value, reach):
    ends = {} if reach is None else {f"{name}_low": max(value - reach, 0), f"{name}_high": min(value + reach, 1)}
    return {name: value} | ends


def made_up_subgroup(name, auc, error):
    return Subgroup(
        "site", name, 50, "malt_median", around("leakage_auc", auc, 2 * error), Estimate(auc, error, 60), 500
    )


def made_up_cell(n, auc, reach, flags=(), subgroups=(), status="finished", references=8, repeats=6, **more):
    """A metric that is given as None is left out."""
    metrics = around("leakage_auc", auc, reach) | around("membership_auc", auc, reach) | {"train_loss": auc}
    metrics |= around("test_accuracy", 0.8, 0.02) | {"train_accuracy": 0.9}
    metrics |= (around("mia_rmia_auc", auc, reach) if references else {}) | more
    audit = AuditRecord(
        metrics={name: value for name, value in metrics.items() if value is not None},
        flags=list(flags),
        subgroups=list(subgroups),
        leakage_attacks={"leakage_auc": "malt_median"},
        signals=[f"models{n}/target/0+1/3"],
    )
    settings = {"data.kind": "digits", "model.kind": "mlp", "audit.example_repeats": 0, "audit.references": references}
    settings["audit.attacks"] = ["malt_median", *["rmia"] * bool(references)]
    axes, facts = (
        {"n": n, "epsilon": 0.0, "method": "standard"},
        {"repeats": repeats, "eval_epsilon": 0, "fil_kind": None},
    )
    error = "diverged" if status == "failed" else None
    return CellRecord(0, f"n={n}", axes, settings, facts, error, audit if status == "finished" else None, 0, f"cell{n}")


def made_up_results(cells, kind="sweep", name="made-up"):
    numbered = [replace(cell, position=position) for position, cell in enumerate(cells)]
    return Results(SweepRecord(f"id-of-{name}", name, SPECS[kind], {}, "finished"), numbered)


def store(home, results):
    with open_ledger(home, create=True) as ledger:
        keys = [results.sweep.id + cell.key for cell in results.cells]
        bodies = [
            {name: getattr(cell, name) for name in ("name", "axes", "settings", "facts")} for cell in results.cells
        ]
        ledger.begin_sweep(results.sweep, zip(range(len(keys)), keys, bodies, strict=True))
        for key, cell in zip(keys, results.cells, strict=True):
            if cell.audit:
                ledger.save_audit(key, cell.audit)
    return Sweep(results.sweep.name, results.sweep.id, home)
