"""Whether a search's winner, on its fresh repeats, does what the search asked for."""

from leakgrid.findings.gate import Cause, Check
from leakgrid.findings.values import Demand
from leakgrid.results.cells import Row
from leakgrid.spec.model import Search
from leakgrid_workers.audit.metrics import DEFAULT_METRIC


def demands_on(row: Row, search: Search, of_the_limit: list[Check]) -> dict[str, Demand]:
    """Judge each floor on accuracy, and the limit on leakage if the gate has checked one."""
    found = {
        metric: _demand(row.get(f"{metric}_low", 0) >= floor, row.get(f"{metric}_high", 1) < floor)
        for metric, floor in search.floors.items()
    }
    if of_the_limit:
        found[DEFAULT_METRIC] = _demand(all(each.passed for each in of_the_limit), any(map(_is_over, of_the_limit)))
    return found


def stands(demands: dict[str, Demand]) -> bool:
    """A floor gets the benefit of the doubt, and a limit on leakage doesn't."""
    return Demand.MISSED not in demands.values() and demands.get(DEFAULT_METRIC, Demand.MET) == Demand.MET


def _is_over(check: Check) -> bool:
    in_a_subgroup = check.why is not None and check.why.cause == Cause.IN_A_SUBGROUP
    return in_a_subgroup or check.cell.get(f"{check.metric}_low", 0) > check.limit


def _demand(is_met: bool, is_missed: bool) -> Demand:
    return Demand.MET if is_met else Demand.MISSED if is_missed else Demand.INCONCLUSIVE
