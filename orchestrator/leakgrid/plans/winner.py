"""Measuring a search's winner again. It won partly by luck, so the numbers that it won with flatter it."""

from dataclasses import replace

from leakgrid.plans.plan import Plan, cells_of, digest
from leakgrid_workers.settings.methods import METHODS

_LEAST_REPEATS = 4


def winner_name(name: str, search_id: str) -> str:
    """Name the winner's sweep. The name has the search's id, so that it is never taken for another's winner."""
    suffix = f" winner {search_id[:8]}"
    return name[: 60 - len(suffix)].rstrip() + suffix


def fresh_seed(search: Plan, seed: int) -> int:
    return (seed + 1 + int(digest(search.sweep_id)[:12], 16)) % 2**63


def winner_plan(plan: Plan, position: int) -> Plan:
    """An ordinary sweep of that one cell, with a seed that is this search's own."""
    cell, search = plan.cells[position], plan.spec.search
    assert search is not None
    old = cell.variant
    fresh = {
        "seed": fresh_seed(plan, old.seed),
        "repeats": search.fresh_repeats or max(2 * old.repeats, _LEAST_REPEATS),
        "epsilon": (cell.axes["epsilon"] if METHODS[cell.axes["method"]].USES_EPSILON else cell.scoring.epsilon,),
        "audit": old.audit.model_copy(update={"epsilon": cell.scoring.epsilon}),
    }
    name = winner_name(plan.spec.name, plan.sweep_id)
    alone = {"name": name, "n": (cell.axes["n"],), "method": (cell.axes["method"],)}
    spec = plan.spec.model_copy(update=alone | {"variants": (old.model_copy(update=fresh),), "search": None})
    return replace(plan, spec=spec, cells=cells_of(spec, plan.sources.__getitem__))
