"""`leakgrid run` and `leakgrid demo`."""

import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from leakgrid.cli.comparing import print_comparison
from leakgrid.cli.tables import print_cells
from leakgrid.engine.coordinator import Finished, prepare, run_plan
from leakgrid.engine.progress import Display
from leakgrid.home import Home

_ROWS_SHOWN = 60


def run_spec(spec: str, home: Home, overrides: Sequence[str]) -> int:
    finished = _run(spec, home, overrides)
    table = finished.sweep.results()
    print_cells(table.head(_ROWS_SHOWN))
    if len(table) > _ROWS_SHOWN:
        print(f"These are {_ROWS_SHOWN} of {len(table):,} cells. All: {command(home, 'results', finished.sweep.name)}")
    _compare(finished, home)
    return _conclude([finished], home)


def run_demo(home: Home) -> int:
    gaussian, digits = (_run(spec, home, ()) for spec in ("demo-gaussian", "demo-digits"))
    table = gaussian.sweep.results()
    print("\nHayes's Gaussian model at n = 5: the measured loss gap beside its analytic value")
    print_cells(table[table["n"] == 5])
    print(f"The other sizes: {command(home, 'results', gaussian.sweep.name)}")
    print("\nA small network on handwritten digits")
    print_cells(digits.sweep.results())
    _compare(digits, home)
    return _conclude([gaussian, digits], home)


def _run(spec: str, home: Home, overrides: Sequence[str]) -> Finished:
    started = time.monotonic()
    try:
        plan = prepare(spec, home, overrides)
        finished = run_plan(plan, home, Display())
    except KeyboardInterrupt:
        print("Stopped. Finished models are kept: run the same command again to resume.", file=sys.stderr)
        raise
    reused = "" if finished.failures else f" and reused {sum(plan.models.values()) - finished.models_trained:,}"
    seconds = time.monotonic() - started
    print(
        f"{plan.spec.name}: trained {finished.models_trained:,} models{reused}, in {seconds:.0f} s.",
        file=sys.stderr,
    )
    return finished


def _compare(finished: Finished, home: Home) -> None:
    table = finished.sweep.comparison()
    if len(table):
        print()
        print_comparison(table.head(_ROWS_SHOWN))
    if len(table) > _ROWS_SHOWN:
        print(f"These are {_ROWS_SHOWN} of {len(table):,}. All: {command(home, 'compare', finished.sweep.name)}")


def _conclude(runs: list[Finished], home: Home) -> int:
    print()
    for finished in runs:
        print(f"Report: {_near(finished.sweep.folder / 'report.html')}")
        print(f"Figures: {_near(finished.sweep.folder / 'figures')}")
    uri = home.tracking_uri
    served = uri.startswith(("http", "databricks"))
    print("The runs are on your MLflow server." if served else f"Open the MLflow UI: {command(home, 'ui')}")
    failed = sum(len(finished.failures) for finished in runs)
    if failed:
        print(f"Failed cells: {failed}. Running the spec again retries only those.", file=sys.stderr)
    return 1 if failed else 0


def command(home: Home, *arguments: str) -> str:
    """A command line that works as it stands, even from a virtual environment that is not active."""
    script, on_path = Path(sys.argv[0]), shutil.which("leakgrid")
    if script.name != "leakgrid":
        program = [sys.executable, "-m", "leakgrid"]
    elif on_path and Path(on_path).resolve() == script.resolve():
        program = ["leakgrid"]
    else:
        program = [_near(script.absolute()) if script.absolute().parent != Path.cwd() else "./leakgrid"]
    is_default = home.path == Path(".leakgrid").resolve() == Home.locate().path
    return shlex.join([*program, *arguments, *([] if is_default else ["--home", _near(home.path)])])


def _near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
