"""The commands and their options. Each imports what it needs when called, to keep `--help` quick."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import leakgrid
from leakgrid.cli import audit_commands, service_commands, theory_commands
from leakgrid.cli.options import (
    AddressOption,
    DataOption,
    FormatOption,
    HeadOption,
    HomeOption,
    NameArgument,
    ResultsFormat,
    SetOption,
    SpecArgument,
    SummaryFormat,
    SummaryOption,
    TokenOption,
    VerdictFormat,
    named_sweep,
    suggest,
)
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, near, say_next
from leakgrid.tracking import UI_PORT
from leakgrid_workers.base.errors import InputError

app = typer.Typer(
    help="Measure how much a model leaks about its training data. Start with: leakgrid demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(theory_commands.app, name="theory")
app.add_typer(audit_commands.app)
app.add_typer(service_commands.app)

MetricOption = Annotated[str | None, typer.Option(help="What verdicts compare. Default: the spec's, or leakage_auc.")]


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
    from leakgrid.terminal.runs import run_demo

    raise typer.Exit(run_demo(Home.locate(home)))


@app.command()
def examples(name: Annotated[str | None, typer.Argument(help="The spec to print.")] = None) -> None:
    """List the bundled specs, or print one."""
    from leakgrid.spec.sources import bundled_specs, no_such_spec

    specs = bundled_specs()
    if name is None:
        for each, text in specs.items():
            start = f"{each:<{max(map(len, specs))}}  "
            about = text.splitlines()[0].lstrip("# ")
            wrapped = textwrap.fill(about, 80, initial_indent=start, subsequent_indent=" " * len(start))
            print(wrapped if sys.stdout.isatty() else start + about)  # a program reads one spec a line
        say_next(command(None, "examples", "demo-digits"))
    elif name in specs:
        print(specs[name], end="")
        say_next(command(None, "plan", name))
    else:
        raise no_such_spec(name, f"There is no bundled spec {name!r}.")


@app.command()
def init(
    data: Annotated[Path, typer.Argument(metavar="FILE", help="A table, an npz file, or a folder of images.")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="What to predict: a name, or with no header a position from 1."),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the spec to this new file.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.KEY=VALUE", help="A setting of the data, such as data.sheet=2024."),
    ] = None,
) -> None:
    """Look at your data, and write a spec that runs on them."""
    from leakgrid.terminal.plans import show_draft

    show_draft(data.expanduser(), label or [], out, overrides or [])


@app.command()
def schema() -> None:
    """Print the spec's JSON Schema, with which editors complete and check a spec."""
    from leakgrid.spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=2))
    say_next(
        "save this as leakgrid.schema.json, and start a spec with # yaml-language-server: $schema=leakgrid.schema.json"
    )


@app.command()
def plan(
    spec: SpecArgument,
    overrides: SetOption = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and predict the sweep's duration and disk use.")
    ] = False,
    output_format: SummaryOption = SummaryFormat.table,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Check a spec, and count its cells and models."""
    from leakgrid.cluster.precision import THIS_MACHINE, with_precision
    from leakgrid.plans.plan import make_plan
    from leakgrid.plans.rehearsal import rehearsed
    from leakgrid.terminal.plans import print_plan, summarise

    place = Home.locate(home, data_dir)
    found = with_precision(rehearsed(make_plan(spec, place, overrides or ()), place), place, THIS_MACHINE)
    summary = summarise(found, place, estimate)
    if output_format is SummaryFormat.json:
        print(json.dumps(summary, indent=2))
    else:
        print_plan(summary)
        given = [*(f"--set={each}" for each in overrides or ()), *([f"--data-dir={data_dir}"] if data_dir else [])]
        say_next(command(place, "search" if found.spec.search else "run", spec, *given))


@app.command()
def run(
    spec: SpecArgument,
    overrides: SetOption = None,
    address: HeadOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Run a sweep, or resume it. Finished models are never trained again."""
    from leakgrid.cluster.addresses import driver_settings
    from leakgrid.runs.coordinator import prepare
    from leakgrid.runs.progress import Display
    from leakgrid.terminal.runs import run_and_show

    place = Home.locate(home, data_dir)
    cluster = driver_settings(place, address, token_file)
    found = prepare(spec, place, cluster, overrides or (), wants_search=False)
    raise typer.Exit(run_and_show(found, place, Display(), cluster))


@app.command()
def search(
    spec: SpecArgument,
    overrides: SetOption = None,
    output_format: SummaryOption = SummaryFormat.table,
    address: HeadOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Look through a grid for the least leakage that keeps accuracy above the spec's floors."""
    from leakgrid.cluster.addresses import driver_settings
    from leakgrid.runs.coordinator import prepare
    from leakgrid.runs.progress import Display
    from leakgrid.terminal.runs import search_and_show

    place = Home.locate(home, data_dir)
    cluster = driver_settings(place, address, token_file)
    found = prepare(spec, place, cluster, overrides or (), wants_search=True)
    raise typer.Exit(search_and_show(found, place, Display(), cluster, output_format is SummaryFormat.json))


@app.command()
def results(
    name: NameArgument,
    per_example: Annotated[bool, typer.Option("--per-example", help="A row per example, not per cell.")] = False,
    most_exposed: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="Each cell's K most exposed members, by id.")
    ] = None,
    output_format: FormatOption = ResultsFormat.table,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Print a sweep's results. The table is a summary; the other formats have every column."""
    from leakgrid.findings.judge import judge
    from leakgrid.results.cells import results_table
    from leakgrid.terminal.tables import print_cells, print_examples, print_headline, show

    if per_example and most_exposed:
        raise InputError("Choose one of --per-example and --most-exposed.")
    sweep = named_sweep(name, home, address, token_file)
    if per_example or most_exposed:
        show(sweep.most_exposed(most_exposed) if most_exposed else sweep.examples(), output_format, print_examples)
        suggest(home, address, output_format, "subgroups", name)
    elif output_format != "table":
        show(sweep.results(), output_format, print)
    else:
        print_headline(found := judge(stored := sweep._stored()))
        print()
        print_cells(table := results_table(stored.cells), found)
        suggest(home, address, output_format, "verdict" if table["method"].nunique() > 1 else "report", name)


@app.command()
def verdict(
    name: NameArgument,
    metric: MetricOption = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS=VALUE", help="What cells are compared with. Default: the spec's, or method=standard."
        ),
    ] = None,
    margin: Annotated[
        float | None, typer.Option(help="The largest difference that is about the same. Default: the spec's, or 0.02.")
    ] = None,
    output_format: Annotated[VerdictFormat, typer.Option("--format", case_sensitive=False)] = VerdictFormat.table,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Say whether each cell leaks more than its baseline, less, or about the same, by the strongest attack."""
    from leakgrid.terminal.verdicts import read_axes, show_verdicts

    chosen = read_axes("--baseline", baseline) if baseline else None
    show_verdicts(named_sweep(name, home, address, token_file).verdicts(metric, chosen, margin), output_format)
    suggest(home, address, output_format, "report", name)


@app.command()
def report(
    name: NameArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder, or an .html file for the report alone. Default: the sweep's."),
    ] = None,
    metric: MetricOption = None,
    with_rows: Annotated[
        bool, typer.Option("--with-rows", help="Write a separate, confidential file that names the most exposed rows.")
    ] = False,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Write the offline HTML report, with every figure as PNG and PDF, and print its path."""
    print(page := named_sweep(name, home, address, token_file).report(output, metric, with_rows=with_rows))
    then = ". It says who was trained on, so keep it to yourself." if with_rows else ", or send it on."
    say_next(f"open {near(page)} in a browser{then} It needs no other file.")


@app.command()
def ui(
    name: Annotated[str | None, typer.Argument(help="The sweep to print links to. Default: the latest.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help=f"Default: that of `up`, or {UI_PORT}")] = None,
    home: HomeOption = None,
) -> None:
    """Print links to a sweep in MLflow. Unless `up` has started MLflow, serve it until Ctrl-C."""
    from leakgrid.cli.servers import serve_ui

    serve_ui(Home.locate(home), port, name)
