"""The commands of a leakgrid that is left running."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakgrid.cli.options import (
    AddressOption,
    DataOption,
    HomeOption,
    SetOption,
    SpecArgument,
    SummaryFormat,
    SummaryOption,
    TokenOption,
    suggest,
)
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command

if TYPE_CHECKING:
    from leakgrid.cluster.submissions import Submissions

app = typer.Typer()

_PANEL = "Leave it running"
JobArgument = Annotated[str, typer.Argument(help="A sweep's name or id, or the job's id.")]
HostOption = Annotated[
    str | None, typer.Option(help="This machine's address, so that other machines can reach Ray. Default: loopback")
]
CpusOption = Annotated[int | None, typer.Option(min=0, help="How many CPUs Ray may use here. Default: all")]
GpusOption = Annotated[int | None, typer.Option(min=0, help="How many GPUs Ray may use here. Default: all")]
RayPort = Annotated[int | None, typer.Option(min=0, max=65535, help="Where nodes join. Default: 6379")]
DashboardPort = Annotated[int | None, typer.Option(min=0, max=65535, help="Where sweeps are submitted. Default: 8265")]


def _jobs(home: Path | None, address: str | None, token_file: Path | None) -> "Submissions":
    from leakgrid.cluster.addresses import job_server
    from leakgrid.service.query import connect

    return connect(job_server(home, address, token_file))


@app.command(rich_help_panel=_PANEL)
def up(
    ray_port: RayPort = None,
    dashboard_port: DashboardPort = None,
    mlflow_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 5000")] = None,
    theory_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8700")] = None,
    host: HostOption = None,
    cpus: CpusOption = None,
    gpus: GpusOption = None,
    output_format: SummaryOption = SummaryFormat.table,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Start Ray, the MLflow UI and the theory service in the background. A port of 0 means any free one."""
    from leakgrid.cli.servers import print_services
    from leakgrid.service import lifecycle

    place = Home.locate(home, data_dir)
    ports = {"ray": ray_port, "dashboard": dashboard_port, "mlflow": mlflow_port, "theory": theory_port}
    chosen = {name: port for name, port in ports.items() if port is not None}
    services, is_new = lifecycle.up(place, host, chosen, cpus, gpus)
    print_services(place, services, output_format is SummaryFormat.json)
    print(f"{'It is up' if is_new else 'It was up already'}. To stop it: {command(place, 'down')}", file=sys.stderr)


@app.command(rich_help_panel=_PANEL)
def down(home: HomeOption = None) -> None:
    """Stop what `up` started for this home, and nothing else."""
    from leakgrid.service import lifecycle

    place = Home.locate(home)
    interrupted = lifecycle.down(place)
    for name in interrupted or ():
        print(f"{name} was running. Submit it again to resume.", file=sys.stderr)
    print(f"Nothing is up for {place.path}." if interrupted is None else "It is down.", file=sys.stderr)


@app.command(rich_help_panel=_PANEL)
def node(
    address: Annotated[str | None, typer.Option(help="The HOST:PORT of the head to join.")] = None,
    head: Annotated[bool, typer.Option("--head", help="Be the head, with no other service.")] = False,
    host: Annotated[str | None, typer.Option(help="The address at which other nodes reach this one.")] = None,
    cpus: CpusOption = None,
    gpus: GpusOption = None,
    ray_port: RayPort = None,
    dashboard_port: DashboardPort = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Run a Ray node until Ctrl-C, with Ray's telemetry off and its token on."""
    from leakgrid.cli.servers import serve_node
    from leakgrid_workers.base.errors import InputError

    ports = {name: port for name, port in (("ray", ray_port), ("dashboard", dashboard_port)) if port is not None}
    if head == bool(address):
        raise InputError("Give --address to join a cluster, or --head to start one.")
    if ports and not head:
        raise InputError("Only a head has --ray-port and --dashboard-port.")
    serve_node(Home.locate(home, data_dir), address, host, ports, cpus, gpus, token_file)


@app.command(rich_help_panel=_PANEL)
def submit(
    spec: SpecArgument,
    overrides: SetOption = None,
    cluster_files: Annotated[
        bool, typer.Option("--cluster-files", help="The spec's paths are on the cluster's head, and are not sent.")
    ] = False,
    data_dir: Annotated[
        Path | None, typer.Option("--data-dir", help="Where the cluster's head reads data sets from.")
    ] = None,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Start a sweep or a search that outlives this terminal, and print its id."""
    from leakgrid.cli import submissions
    from leakgrid.tracking.addresses import served_at

    jobs, place = _jobs(home, address, token_file), Home.locate(home, data_dir)
    data_dir = place.data_dir if jobs.server.is_own else data_dir
    job = submissions.submit(jobs, spec, overrides or (), data_dir, cluster_files)
    print(job["id"])
    where = [] if jobs.server.is_own else ["--address", jobs.server.url]
    where += ["--token-file", os.fspath(token_file)] if token_file else []
    reference = job["sweep_id"] or job["name"]
    hints = {"Follow it": ["logs", job["id"], "--follow"], "Its results": ["results", reference]}
    for label, arguments in hints.items():
        print(f"{label}: {command(place if jobs.server.is_own else None, *arguments, *where)}", file=sys.stderr)
    # Nobody here knows at what address another machine's MLflow is seen, unless the user has named it.
    if jobs.server.is_own or place.has_tracking_server:
        server, lead = served_at(place, command(place, "ui"))
        if server and (run := submissions.mlflow_run(jobs, job["id"])):
            print(f"{lead} {server}/{run.page()}", file=sys.stderr)


@app.command(rich_help_panel=_PANEL)
def status(
    name: Annotated[str | None, typer.Argument(help="A sweep's name or id. Default: all")] = None,
    output_format: SummaryOption = SummaryFormat.table,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """List the submitted sweeps, and how far they are."""
    from leakgrid.cli import submissions

    cluster = _jobs(home, address, token_file)
    if cluster.server.is_own:
        submissions.print_losses(cluster, Home.locate(home))
    if latest := submissions.status(cluster, name, output_format is SummaryFormat.json):
        suggest(home, address, output_format, "logs", latest)


@app.command(rich_help_panel=_PANEL)
def logs(
    name: JobArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends, and exit as it does.")] = False,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Print what a submitted sweep has printed."""
    from leakgrid.cli import submissions

    raise typer.Exit(submissions.logs(_jobs(home, address, token_file), name, follow))


@app.command(rich_help_panel=_PANEL)
def cancel(
    name: JobArgument, address: AddressOption = None, token_file: TokenOption = None, home: HomeOption = None
) -> None:
    """Stop a submitted sweep. Its models and checkpoints are kept."""
    from leakgrid.cli import submissions

    submissions.cancel(_jobs(home, address, token_file), name)


@app.command(rich_help_panel=_PANEL)
def sync(
    name: Annotated[str | None, typer.Argument(help="Publish the sweeps of this name, whatever MLflow had.")] = None,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Publish to MLflow whatever an outage or a crash left out."""
    from leakgrid.cluster.addresses import remote_address
    from leakgrid.service import query
    from leakgrid.service.sync import publish_missing

    if remote_address(address, home):
        print(query.ask(_jobs(home, address, token_file), "sync", name).decode())
        return
    for line in publish_missing(Home.locate(home), name):
        print(line, flush=True)
    if not Home.locate(home).has_tracking_server:
        suggest(home, None, "table", "ui")
