"""A `Runner` for tests that don't need Ray."""

from leakgrid.engine.runner import CPU_PACK_SECONDS, Advance, Result, Supplies, pack_items, run_jobs
from leakgrid_workers.base.updates import Update


class LocalRunner:
    """Runs jobs one after another on this process's CPU, with no Ray. `cargo` is `Plan.cargo`."""

    def __init__(self, cargo):
        self._cargo, self._waiting = cargo, []

    def run(self, items, supply):
        for pack in pack_items(items, CPU_PACK_SECONDS, slots=1):
            supplied = {item: supply(item) for item in pack}
            yield from (each for each in supplied.values() if isinstance(each, Result))
            needed = {item: each for item, each in supplied.items() if isinstance(each, Supplies)}
            self._waiting = list(needed)
            for report in run_jobs([(item.unit.job, each) for item, each in needed.items()], self._cargo.get, "cpu"):
                if isinstance(report, Update):
                    yield Advance(self._waiting[0], report)
                else:
                    yield Result(self._waiting.pop(0), *report)

    def abandon(self, is_wanted):
        """Its packs are short, and so are left to finish."""

    def running(self):
        return self._waiting[:1]

    def slots(self, on_gpu):
        return 1
