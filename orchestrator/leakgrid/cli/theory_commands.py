"""`leakgrid theory` and its subcommands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from leakgrid.cli.options import FormatOption, HomeOption, NameArgument, ResultsFormat, suggest
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, say_next
from leakgrid_workers.base.errors import InputError

app = typer.Typer()

Radii = Annotated[
    list[str] | None,
    typer.Option("--epsilon", metavar="LIST", help="Radii, such as 0.5,1. Default: μ/2, μ, 2μ and 4μ."),
]
Dimension = Annotated[int, typer.Option("--d", help="The number of coordinates.")]
Mean = Annotated[float, typer.Option(help="The mean of each coordinate, times the label.")]
Spread = Annotated[float, typer.Option(help="The standard deviation of each coordinate.")]
Bound = Annotated[float, typer.Option(help="The bound on each weight.")]
Noise = Annotated[float, typer.Option(help="The share of labels flipped.")]
CurveMetric = StrEnum(
    "CurveMetric", ["loss_gap", "generalisation_gap", "membership_accuracy", "membership_auc", "fisher_bound"]
)


def _suggest(output_format: str, *arguments: str) -> None:
    if output_format == "table":
        say_next(command(None, *arguments))


@app.callback(invoke_without_command=True)
def theory(
    context: typer.Context,
    n: Annotated[
        list[str] | None, typer.Option("--n", metavar="LIST", help="Sizes, such as 1,10,100. Default: 1 to 100.")
    ] = None,
    epsilon: Radii = None,
    metric: Annotated[list[CurveMetric] | None, typer.Option(help="May be repeated. Default: loss_gap")] = None,
    d: Dimension = 100,
    mu: Mean = 1.0,
    sigma: Spread = 1.0,
    gamma: Bound = 1.0,
    label_noise: Noise = 0.0,
    output_format: FormatOption = ResultsFormat.table,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder to write figures to, as PNG and PDF.")
    ] = None,
) -> None:
    """Print or plot the analytic curves of Hayes's Gaussian model."""
    if context.invoked_subcommand:
        if any(context.get_parameter_source(name).name != "DEFAULT" for name in context.params):  # type: ignore[union-attr]
            raise InputError(f"Put the options after {context.invoked_subcommand}.")
        return
    from leakgrid.terminal.theory import show_curves

    metrics = [each.value for each in metric or [CurveMetric.loss_gap]]
    show_curves((d, mu, sigma, gamma, label_noise), n, epsilon, metrics, output_format, output)
    _suggest(output_format, "theory", "serve")


@app.command()
def regimes(
    epsilon: Radii = None,
    max_gap: Annotated[float | None, typer.Option(help="Also find from what n on the gap stays below this.")] = None,
    d: Dimension = 100,
    mu: Mean = 1.0,
    sigma: Spread = 1.0,
    gamma: Bound = 1.0,
    label_noise: Noise = 0.0,
    output_format: FormatOption = ResultsFormat.table,
) -> None:
    """Print the sizes at which robust training starts to leak more, and the other landmarks."""
    from leakgrid.terminal.theory import show_regimes

    show_regimes((d, mu, sigma, gamma, label_noise), epsilon, max_gap, output_format)
    _suggest(output_format, "run", "demo-gaussian")


@app.command()
def overlay(name: NameArgument, output_format: FormatOption = ResultsFormat.table, home: HomeOption = None) -> None:
    """Set a Gaussian sweep's measurements against their predictions."""
    from leakgrid.reports.sweep import find_sweep
    from leakgrid.terminal.theory import show_overlay

    show_overlay(find_sweep(name, Home.locate(home)), output_format)
    suggest(home, None, output_format, "report", name)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs LEAKGRID_THEORY_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8700,
    home: HomeOption = None,
) -> None:
    """Serve the explorer page and the HTTP API, until Ctrl-C."""
    from leakgrid.cli.servers import serve_theory

    serve_theory(Home.locate(home), host, port)
