"""Arguments and options that several commands share, and the sweep that they name."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, say_next

if TYPE_CHECKING:
    from leakgrid.reports.sweep import Sweep
    from leakgrid.service.query import RemoteSweep

SummaryFormat = StrEnum("SummaryFormat", ["table", "json"])
ResultsFormat = StrEnum("ResultsFormat", ["table", "csv", "json", "parquet"])
VerdictFormat = StrEnum("VerdictFormat", ["table", "csv", "json", "parquet", "markdown", "latex"])

SummaryOption = Annotated[SummaryFormat, typer.Option("--format", case_sensitive=False)]
FormatOption = Annotated[ResultsFormat, typer.Option("--format", case_sensitive=False)]
HomeOption = Annotated[
    Path | None, typer.Option("--home", help="Where results are kept. Default: LEAKGRID_HOME, or ./.leakgrid")
]
NameArgument = Annotated[str, typer.Argument(help="The name in the spec, for its latest sweep, or a sweep's id.")]
SpecArgument = Annotated[str, typer.Argument(help="A YAML or JSON file, or the name of a bundled spec.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as train.epochs=5. May be repeated."),
]
DataOption = Annotated[
    Path | None, typer.Option("--data-dir", help="Where data sets are read from. Default: LEAKGRID_DATA_DIR")
]
AddressOption = Annotated[
    str | None, typer.Option(help="A cluster's dashboard, such as http://HOST:8265. Default: LEAKGRID_ADDRESS")
]
HeadOption = Annotated[
    str | None,
    typer.Option(help="HOST:PORT of a cluster that this machine is a node of, or local. Default: RAY_ADDRESS"),
]
TokenOption = Annotated[
    Path | None, typer.Option("--token-file", help="A file with the cluster's token. Default: RAY_AUTH_TOKEN")
]


def named_sweep(name: str, home: Path | None, address: str | None, token_file: Path | None) -> "Sweep | RemoteSweep":
    from leakgrid.cluster.addresses import job_server, remote_address
    from leakgrid.reports.sweep import find_sweep, reading_cautions
    from leakgrid.service.query import RemoteSweep, connect

    if remote_address(address, home):
        server = job_server(home, address, token_file)
        print(f"From the cluster at {server.url}", file=sys.stderr)
        return RemoteSweep(connect(server), name)
    sweep = find_sweep(name, place := Home.locate(home))
    for caution in reading_cautions(place, name, sweep.id):
        print(caution, file=sys.stderr)
    return sweep


def suggest(home: Path | None, address: str | None, output_format: str, *arguments: str) -> None:
    """Name the next useful command, on the same results, unless the output is for a program."""
    from leakgrid.cluster.addresses import remote_address

    if output_format == "table":
        place = None if remote_address(address, home) else Home.locate(home)
        say_next(command(place, *arguments, *(["--address", address] if address else [])))
