"""The commands and their options. Each imports what it needs when called, to keep `--help` quick."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import leakgrid
from leakgrid.cli import theory_commands
from leakgrid.cli.options import FormatOption, HomeOption, NameArgument, ResultsFormat
from leakgrid.home import Home
from leakgrid_workers.errors import InputError

app = typer.Typer(
    help="Measure how much a model leaks about its training data. Start with: leakgrid demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(theory_commands.app, name="theory")

SpecArgument = Annotated[str, typer.Argument(help="A YAML or JSON file, or the name of a bundled spec.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as train.epochs=5. May be repeated."),
]
DataOption = Annotated[
    Path | None, typer.Option("--data-dir", help="Where data sets are read from. Default: LEAKGRID_DATA_DIR")
]
MetricOption = Annotated[
    str, typer.Option(help="What is compared: a column such as membership_accuracy or mia_lira_auc.")
]


class PlanFormat(StrEnum):
    table = "table"
    json = "json"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"leakgrid {leakgrid.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(home: HomeOption = None) -> None:
    """Run two small sweeps that need no download."""
    from leakgrid.cli.running import run_demo

    raise typer.Exit(run_demo(Home.locate(home)))


@app.command()
def examples(name: Annotated[str | None, typer.Argument(help="The spec to print.")] = None) -> None:
    """List the bundled specs, or print one."""
    from leakgrid.spec.loading import bundled_specs, no_such_spec

    specs = bundled_specs()
    if name is None:
        for each, text in specs.items():
            print(f"{each:<{max(map(len, specs))}}  {text.splitlines()[0].lstrip('# ')}")
    elif name in specs:
        print(specs[name], end="")
    else:
        raise no_such_spec(name, f"There is no bundled spec {name!r}.")


@app.command()
def plan(
    spec: SpecArgument,
    overrides: SetOption = None,
    output_format: Annotated[PlanFormat, typer.Option("--format", case_sensitive=False)] = PlanFormat.table,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Check a spec, and count its cells and models."""
    from leakgrid.cli.planning import print_plan, summarise
    from leakgrid.plan import make_plan

    place = Home.locate(home, data_dir)
    summary = summarise(make_plan(spec, place, overrides or ()), place)
    if output_format is PlanFormat.json:
        print(json.dumps(summary, indent=2))
    else:
        print_plan(summary)


@app.command()
def run(spec: SpecArgument, overrides: SetOption = None, home: HomeOption = None, data_dir: DataOption = None) -> None:
    """Run a sweep, or resume it. Finished models are never trained again."""
    from leakgrid.cli.running import run_spec

    raise typer.Exit(run_spec(spec, Home.locate(home, data_dir), overrides or ()))


@app.command()
def results(
    name: NameArgument,
    per_example: Annotated[bool, typer.Option("--per-example", help="A row per example, not per cell.")] = False,
    most_exposed: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="Each cell's K most exposed members, by id.")
    ] = None,
    output_format: FormatOption = ResultsFormat.table,
    home: HomeOption = None,
) -> None:
    """Print a sweep's results. The table is a summary; the other formats have every column."""
    from leakgrid.cli.tables import print_cells, print_examples, show
    from leakgrid.results import find_sweep

    if per_example and most_exposed:
        raise InputError("Choose one of --per-example and --most-exposed.")
    sweep = find_sweep(name, Home.locate(home))
    if per_example or most_exposed:
        show(sweep.most_exposed(most_exposed) if most_exposed else sweep.examples(), output_format, print_examples)
    else:
        show(sweep.results(), output_format, print_cells)


@app.command()
def compare(
    name: NameArgument,
    metric: MetricOption = "membership_auc",
    output_format: FormatOption = ResultsFormat.table,
    home: HomeOption = None,
) -> None:
    """Say whether each method leaks more or less than standard training, and by how much."""
    from leakgrid.cli.comparing import print_comparison
    from leakgrid.cli.tables import show
    from leakgrid.results import find_sweep

    show(find_sweep(name, Home.locate(home)).comparison(metric), output_format, print_comparison)


@app.command()
def report(
    name: NameArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder, or an .html file for the report alone. Default: the sweep's."),
    ] = None,
    metric: MetricOption = "membership_auc",
    home: HomeOption = None,
) -> None:
    """Write the offline HTML report, with every figure as PNG and PDF, and print its path."""
    from leakgrid.results import find_sweep

    print(find_sweep(name, Home.locate(home)).report(output, metric))


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    home: HomeOption = None,
) -> None:
    """Serve the MLflow UI on this machine, with its telemetry off, until Ctrl-C."""
    from leakgrid.cli.serving import serve_ui

    serve_ui(Home.locate(home), port)
