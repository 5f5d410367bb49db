"""Progress on standard error: a live bar on a terminal, and a line now and then anywhere else."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from leakgrid.processes.children import Event, Notice, Progress, Published

_LINE_SECONDS = 10
_WARNINGS_SHOWN = 20
MARK = "leakgrid progress: "
"""In a job's log, which is its one way to a client, this starts a line that has a `Status` as JSON."""


@dataclass(frozen=True)
class Status:
    name: str
    sweep_id: str
    cells_done: int
    cells: int
    published: int
    stage: str
    mlflow_run: tuple[str, str] | None = None
    """Its experiment's id, and its own."""


class Display:
    def __init__(self, quiet: bool = False, is_job: bool = False) -> None:
        """A job's log gets every warning, and at each change of stage a line and a `Status`."""
        self._is_job = is_job
        self._console = Console(stderr=True, highlight=False, markup=False)
        self._quiet = quiet
        self._live = not quiet and self._console.is_interactive
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.BarColumn(bar_width=15),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._live,
        )
        self._task = self._bar.add_task("", total=1)
        self._reset("", "", 0)

    def _reset(self, name: str, sweep_id: str, cells: int) -> None:
        self._name, self._sweep_id, self._cells = name, sweep_id, cells
        self._stage = "starting"
        self._stage_shown: str | None = None
        self._cells_done = self._published = self._warnings = self.models_trained = self._trained_before = 0
        self.parent_run: tuple[str, str] | None = None
        self._share, self._last_line = 0.0, time.monotonic()
        self._finish_at: float | None = None

    @contextmanager
    def showing(self, name: str, sweep_id: str, cells: int) -> Iterator[None]:
        """An audit has no `cells` to count."""
        self._reset(name, sweep_id, cells)
        with self._bar if self._live else nullcontext():
            self.tick()
            yield

    @contextmanager
    def counting(self, what: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show work that is done in this process. Yield a function to call with each amount that is done."""
        done, self._last_line = 0, time.monotonic()
        first: tuple[float, int] | None = None

        def advance(amount: int) -> None:
            nonlocal done, first
            done, now, left = done + amount, time.monotonic(), ""
            if first is None or now - first[0] < 1:  # what was saved earlier comes at once, and says nothing of speed
                first = now if first is None else first[0], done
            elif done > first[1]:
                left = f", about {timedelta(seconds=round((total - done) * (now - first[0]) / (done - first[1])))} left"
            self._draw(done / total, f"{what}: {done / total:.0%}{left}")

        with self._bar if self._live else nullcontext():
            self._draw(0, what)
            yield advance

    def _draw(self, share: float, text: str) -> None:
        self._bar.update(self._task, completed=min(share, 0.999), description=text)
        if time.monotonic() - self._last_line >= _LINE_SECONDS and not self._live and not self._quiet:
            self._last_line = time.monotonic()
            self._console.print(text, soft_wrap=True)

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            if event.is_for_sweeps and not self._cells:
                return
            self._stage = event.stage or self._stage
            self._warnings += event.warning and not self._is_job
            if self._warnings <= _WARNINGS_SHOWN if event.warning else not self._quiet:
                self._console.print(event.text, style="yellow" if event.warning else None, soft_wrap=True)
        elif isinstance(event, Published):
            if event.parent_run and not self.parent_run:
                self._stage_shown = None  # a job's client is waiting for the link
            self._published, self.parent_run = event.cells, event.parent_run
        elif isinstance(event, Progress):
            self._share, self._cells_done = event.share, event.cells_done
            self.models_trained = self._trained_before + event.models_trained
            if event.seconds_left is not None:
                self._stage, self._finish_at = "", time.monotonic() + event.seconds_left
            elif event.cells_running and self._stage.startswith(("starting", "waiting for the cluster")):
                self._stage = "training"

    def keep_count(self) -> None:
        """Call this before another process takes over, since it counts its models from zero."""
        self._trained_before = self.models_trained

    def set_stage(self, stage: str) -> None:
        self._stage = stage
        if stage != "stopping":
            self._share, self._cells_done = 1.0, self._cells
        self.tick()

    def tick(self) -> None:
        now, stage = time.monotonic(), self._stage
        if not stage and self._finish_at is not None:
            stage = f"about {timedelta(seconds=max(1, round(self._finish_at - now)))} left"
        counts = f"{self._cells_done}/{self._cells} cells, {self._published} in MLflow, " if self._cells else ""
        text = f"{self._share:.0%}, {counts}{stage}"
        self._bar.update(self._task, completed=min(self._share, 0.999), description=text)
        is_due = now - self._last_line >= _LINE_SECONDS or (self._is_job and self._stage != self._stage_shown)
        if is_due and not self._live and not self._quiet:
            self._last_line, self._stage_shown = now, self._stage
            self._console.print(f"{self._name}: {text}", soft_wrap=True)
            if self._is_job:
                done = self._cells_done, self._cells, self._published
                status = Status(self._name, self._sweep_id[:8], *done, stage, self.parent_run)
                print(MARK + json.dumps(asdict(status)), flush=True)
