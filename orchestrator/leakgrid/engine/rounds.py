"""A search's rounds of trials. Which cells come next depends only on the results so far, so it repeats and resumes."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from leakgrid.plans.description import new_cells
from leakgrid.plans.plan import Cell, Plan
from leakgrid.results.trials import frontier_table
from leakgrid.store.ledger import Ledger
from leakgrid_workers.base.arrays import Array

_RANDOM_TRIALS = 8


class Rounds:
    """A round is chosen only once the last is complete, so that which trial ends first decides nothing."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        assert plan.spec.search is not None
        self._plan, self._search, self._ledger = plan, plan.spec.search, ledger
        self._lattice = Lattice(plan.cells)

    def unsettled(self) -> list[int]:
        """The positions to run now, starting a new round if need be. Empty once the search is over."""
        plan, sweep_id = self._plan, self._plan.sweep_id
        while True:
            cells = list(self._ledger.cells(sweep_id))
            pending = [cell.position for cell in cells if not (cell.audit or cell.error)]
            if pending or len(cells) >= plan.cells_to_run:
                return pending
            if plan.cells_to_run == len(plan.cells):
                chosen = list(range(len(plan.cells)))
            else:
                ranked = frontier_table(cells, self._search).index.tolist() if cells else []
                count = min(self._search.parallel, plan.cells_to_run - len(cells))
                chosen = self._lattice.propose(ranked, count, plan.spec.variants[0].seed)
            self._ledger.add_cells(sweep_id, new_cells(plan, chosen))

    def settled(self) -> int:
        return len(self._ledger.settled_positions(self._plan.sweep_id))

    def give_up(self, position: int, cause: str) -> None:
        self._ledger.fail_cell(self._plan.sweep_id, position, cause)


class Lattice:
    """The grid's cells as points. A numeric axis counts steps through its sorted values, and any other is unordered."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._axes: dict[str, BaseDistribution] = {}
        columns = []
        for axis in cells[0].axes:
            values = [cell.axes[axis] for cell in cells]
            levels: list[Any] = list(dict.fromkeys(values))
            is_numeric = all(isinstance(level, int | float) for level in levels)
            steps = {level: step for step, level in enumerate(sorted(levels) if is_numeric else levels)}
            columns.append([steps[value] for value in values])
            last = len(levels) - 1
            self._axes[axis] = IntDistribution(0, last) if is_numeric else CategoricalDistribution(range(last + 1))
        self._points = np.array(columns).T
        self._is_ordered = np.array([isinstance(each, IntDistribution) for each in self._axes.values()])

    def propose(self, ranked: list[int], count: int, seed: int) -> list[int]:
        """`ranked` has the positions that were tried, best first.

        Optuna's TPE sampler explores. After its random start, three trials in four close in on the best cell instead.
        """
        taken = np.isin(np.arange(len(self._points)), ranked)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        own_seed = int(np.random.SeedSequence([seed, len(ranked)]).generate_state(1)[0])
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed)
        study = optuna.create_study(sampler=sampler)
        for rank, position in enumerate(ranked):  # TPE looks only at the order
            point = dict(zip(self._axes, self._points[position].tolist(), strict=True))
            study.add_trial(optuna.trial.create_trial(params=point, distributions=self._axes, value=rank))

        closer = self._around(ranked[0], taken) if len(ranked) >= _RANDOM_TRIALS else []
        np.random.default_rng(own_seed).shuffle(closer)
        proposed: list[int] = []
        for trial in range(len(ranked), len(ranked) + count):
            closer = [position for position in closer if not taken[position]]
            if closer and trial % 4 != 3:
                proposed.append(closer[0])
            else:
                asked = study.ask(self._axes).params
                proposed.append(int(self._distances(np.array([asked[axis] for axis in self._axes]), taken).argmin()))
            taken[proposed[-1]] = True
        return proposed

    def _around(self, best: int, taken: Array) -> list[int]:
        """Cells that differ from the best in one axis: halfway to the next tried one, or any other unordered value."""
        offsets, found = self._points - self._points[best], []
        for axis, is_ordered in enumerate(self._is_ordered):
            line = np.flatnonzero(~np.delete(offsets, axis, axis=1).any(axis=1))
            if not is_ordered:
                found += line[~taken[line]].tolist()
                continue
            for direction in (1, -1):
                steps = direction * offsets[line, axis]
                ahead = line[steps > 0][np.argsort(steps[steps > 0])].tolist()
                gap = list(takewhile(lambda position: not taken[position], ahead))
                found += gap[(len(gap) - 1) // 2 :][:1]
        # Standard training has no ε, so it is two steps from any other method.
        return found or np.flatnonzero(self._distances(self._points[best], taken) <= 2).tolist()

    def _distances(self, point: Array, taken: Array) -> Array:
        steps = np.where(self._is_ordered, np.abs(self._points - point), self._points != point).sum(axis=1)
        return np.where(taken, np.inf, steps)
