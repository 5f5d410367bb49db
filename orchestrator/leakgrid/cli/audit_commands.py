"""The commands that audit saved predictions, hold results to limits, and keep the home tidy."""

import math
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leakgrid.cli.options import (
    AddressOption,
    FormatOption,
    HomeOption,
    NameArgument,
    ResultsFormat,
    TokenOption,
    named_sweep,
    suggest,
)
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, say_next
from leakgrid_workers.base.errors import InputError

if TYPE_CHECKING:
    from leakgrid_workers.data.own.config import FileData

app = typer.Typer()
BREACH = 3


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text)


def _columns(text: str) -> Any:
    return typer.Option(metavar="COL,COL,...", help=text)


def _of_the_file(text: str) -> Any:
    return typer.Option(help=f"{text} Only needed if it isn't found.", rich_help_panel="How the file is written")


def _of_texts(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a language model")


def _split(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


TableArgument = Annotated[
    Path, typer.Argument(help="A CSV, Parquet, xlsx or npz file, or a folder of Spark's, with a row for each example.")
]
_MEMBER = "Whether the row was trained on: true or false, 1 or 0, train or test."
GroupOption = Annotated[str | None, _column("Whose the row is, if a person can have several.")]
IdOption = Annotated[str | None, typer.Option("--id", metavar="COL", help="What the row is called.")]
DelimiterOption = Annotated[str | None, _of_the_file("What separates the columns.")]
EncodingOption = Annotated[str | None, _of_the_file("Such as cp1250.")]
HeaderOption = Annotated[str | None, _of_the_file("The header's row from 1, or false.")]
FooterOption = Annotated[int | None, _of_the_file("How many rows at its end to leave out.")]
SheetOption = Annotated[str | None, _of_the_file("A workbook's sheet.")]


def _file(table: Path, known_column: str, **written: Any) -> "FileData":
    """The header is found by the name of a column that it must have."""
    from pydantic import ValidationError

    from leakgrid.spec.sections import explain
    from leakgrid_workers.data.own.config import FileData

    try:
        return FileData.model_validate({"path": table, "label": known_column, **written})
    except ValidationError as invalid:
        raise InputError(f"--{invalid.errors()[0]['loc'][0]} {explain(invalid.errors()[0], [])}") from None


@app.command()
def audit(
    source: Annotated[
        Path,
        typer.Argument(
            help="A table of saved predictions: a CSV, Parquet, xlsx or npz file, or a folder of Spark's. With --train "
            "and --test, it is a language model's folder or name."
        ),
    ],
    member: Annotated[str | None, _column(_MEMBER)] = None,
    label: Annotated[str | None, _columns("The row's true class, or its number. A row may have several.")] = None,
    probabilities: Annotated[
        list[str] | None, _columns("Each class's probability, or a vector of them. A lone one is the second of two.")
    ] = None,
    logits: Annotated[list[str] | None, _columns("Each class's logit, in place of its probability.")] = None,
    predictions: Annotated[
        list[str] | None, _columns("The predicted number, or the class if there are no scores.")
    ] = None,
    loss: Annotated[str | None, _column("The row's loss, in place of any of those. It needs no label.")] = None,
    references: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A reference model's table, with the same columns, or a folder of such."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="The label of each of those columns.")
    ] = None,
    by: Annotated[list[str] | None, _columns("Columns whose subgroups get their own leakage.")] = None,
    group: GroupOption = None,
    id_column: IdOption = None,
    max_leakage: Annotated[
        float | None, typer.Option(help="Your limit on the leakage AUC, for the report. `leakgrid check` is the gate.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to store the audit as. Default: the file's name.")] = None,
    train: Annotated[
        Path | None, _of_texts("FILE", "The texts that it was tuned on: JSON Lines, CSV or Parquet.")
    ] = None,
    test: Annotated[Path | None, _of_texts("FILE", "Texts from the same source that it never saw.")] = None,
    base: Annotated[
        str | None,
        _of_texts("MODEL", "The folder or name of the model that tuning started from. An adapter needs none."),
    ] = None,
    text: Annotated[
        list[str] | None,
        _of_texts("COL[,COL]", "The column with the texts, or those with the prompts and the answers."),
    ] = None,
    secrets: Annotated[Path | None, _of_texts("FILE", "Strings that it should not have learnt, one a line.")] = None,
    delimiter: DelimiterOption = None,
    decimal: Annotated[str | None, _of_the_file("The decimal mark: point or comma.")] = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    footer: FooterOption = None,
    sheet: SheetOption = None,
    home: HomeOption = None,
) -> None:
    """Audit a model from its saved predictions, whichever language made them, or a fine-tuned language model."""
    from leakgrid.plans.existing import References
    from leakgrid.reports.checks import checked_limit
    from leakgrid.runs.audits import audit_texts, checked_name, default_name, run_audit, with_limit
    from leakgrid.runs.progress import Display
    from leakgrid.store.attempts import Attempt
    from leakgrid.terminal.audits import print_audit
    from leakgrid_workers.existing.language.files import language_in_files
    from leakgrid_workers.existing.language.request import describe_language_model
    from leakgrid_workers.existing.saved import read_saved
    from leakgrid_workers.existing.saved_columns import Layout

    is_language = any([train, test, base, text, secrets]) or any(source.glob("*config.json"))
    what = describe_language_model(source) if is_language else f"predictions in {source.name}"
    stem = source.resolve().name if is_language else Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", source.name)).stem
    name, place = checked_name(name) if name else default_name(stem), Home.locate(home)
    outputs = {"probabilities": probabilities, "logits": logits, "predictions": predictions, "loss": loss}
    written = {"delimiter": delimiter, "decimal": decimal, "encoding": encoding, "header": header, "sheet": sheet}
    display = Display()
    with Attempt(place, name, what) as attempt:
        limit = None if max_leakage is None else checked_limit("--max-leakage", max_leakage)
        if is_language:
            of_tables = {
                "member": member,
                "label": label,
                "references": references,
                "classes": classes,
                "footer": footer,
            }
            if idle := [option for option, value in (of_tables | outputs | written).items() if value]:
                raise InputError(f"--{idle[0]} is for saved predictions, and doesn't apply to a language model.")
            language = language_in_files(source, base, train, test, secrets, _split(text))
            language = replace(language, by=_split(by), group=group, id_column=id_column)
            sweep = audit_texts(attempt, language, limit, display)
        else:
            if not member:
                raise InputError("--member is missing. Name the column that says whether each row was trained on.")
            kind, columns = _outputs(outputs, label)
            settings = _file(source, label if label and "," not in label else member, footer=footer, **written)
            layout = Layout(member, label, kind, columns, _split(classes), _split(by), group, id_column)
            scored, signals, notes = read_saved(settings, layout, references or ())
            scored = with_limit(scored, limit, label=label)
            sweep = run_audit(attempt, scored, References.of_the_users(signals), display, notes)
    print_audit(sweep, place, display)


def _outputs(options: dict[str, Any], label: str | None) -> tuple[Any, list[str]]:
    """Return what kind of outputs were saved, and their columns."""
    given = {
        "probabilities": _split(options["probabilities"]),
        "logits": _split(options["logits"]),
        "values": _split(options["predictions"]),
        "losses": [options["loss"]] if options["loss"] else [],
    }
    if len(kinds := [kind for kind in given if given[kind]]) != 1:
        raise InputError(
            "Name the model's outputs with exactly one of --probabilities, --logits, --predictions and --loss."
        )
    if not (label or options["loss"]):
        raise InputError("--label is missing. Name the column with each row's true class, or its number.")
    return kinds[0], given[kinds[0]]


@app.command()
def splits(
    table: TableArgument,
    member: Annotated[str, _column(_MEMBER)],
    references: Annotated[int, typer.Option(min=2, max=1024, help="How many reference models you will train.")] = 16,
    group: GroupOption = None,
    id_column: IdOption = None,
    output: Annotated[Path | None, typer.Option(help="The CSV file to write. Default: standard output.")] = None,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    header: HeaderOption = None,
    footer: FooterOption = None,
    sheet: SheetOption = None,
) -> None:
    """Write which rows to train each reference model on, for a model that leakgrid can't train."""
    from leakgrid.results.export import csv_text
    from leakgrid_workers.existing.saved import read_splits
    from leakgrid_workers.existing.saved_columns import Layout

    settings = _file(table, member, delimiter=delimiter, encoding=encoding, header=header, footer=footer, sheet=sheet)
    if output and output.resolve() == table.resolve():
        raise InputError(f"--output would replace {table}. Choose another file.")
    text = csv_text(read_splits(settings, Layout(member, group=group, id=id_column), references))
    if output:
        output.write_text(text, "utf-8")
    else:
        sys.stdout.write(text)
    say_next(
        f"train a model for each of the {references} columns, on the rows where it is True. Save its predictions for "
        f"all rows as you saved your model's, with that column as {member!r}. Then give their folder to "
        "`leakgrid audit` as --references."
    )


@app.command()
def subgroups(
    name: NameArgument,
    output_format: FormatOption = ResultsFormat.table,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Say who is worst off: the leakage of each class, and of each subgroup in audit.by."""
    from leakgrid.findings.judge import judge
    from leakgrid.terminal.audits import print_subgroups
    from leakgrid.terminal.tables import show

    sweep = named_sweep(name, home, address, token_file)
    show(sweep.subgroups(), output_format, lambda table: print_subgroups(table, judge(sweep._stored())))
    suggest(home, address, output_format, "results", name, "--most-exposed", "10")


@app.command()
def check(
    name: NameArgument,
    most: Annotated[
        list[str] | None, typer.Option("--max", metavar="METRIC=LIMIT", help="Such as leakage_auc=0.6.")
    ] = None,
    least: Annotated[
        list[str] | None, typer.Option("--min", metavar="METRIC=LIMIT", help="Such as test_accuracy=0.8.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="OTHER", help="A sweep or audit that it may not leak more than.")
    ] = None,
    margin: Annotated[
        float, typer.Option(min=0, max=1, help="How much higher than OTHER's its leakage_auc may be.")
    ] = 0.02,
    where: Annotated[
        list[str] | None, typer.Option(metavar="AXIS=VALUE", help="Check only such cells. Default: all.")
    ] = None,
    output_format: FormatOption = ResultsFormat.table,
    address: AddressOption = None,
    token_file: TokenOption = None,
    home: HomeOption = None,
) -> None:
    """Hold results to limits, by the worse end of each interval. Exits with 3 on a breach or a missing metric."""
    from leakgrid.reports import checks
    from leakgrid.terminal.audits import print_checks
    from leakgrid.terminal.tables import print_paragraphs, show
    from leakgrid.terminal.verdicts import read_axes

    limits = _limits("--max", most, min), _limits("--min", least, max)
    if against == "":
        raise InputError("--against is empty. Give it the name of a sweep or an audit.")
    attempts = named_sweep(name, home, address, token_file)._attempts()
    other = named_sweep(against, home, address, token_file)._stored() if against else None
    checked = checks.check(attempts, *limits, other, margin, read_axes("--where", where or []))
    show(checked.table, output_format, lambda _: print_checks(checked))
    print_paragraphs(checked.judged * (output_format != "table"), sys.stderr)
    print_paragraphs([f"Caution: {text}" for text in checked.cautions], sys.stderr)
    suggest(home, address, output_format, "report", name)
    raise typer.Exit(0 if checked.table["passed"].all() else BREACH)


def _limits(flag: str, options: list[str] | None, stricter: Any) -> dict[str, float]:
    limits: dict[str, float] = {}
    for option in options or ():
        metric, _, text = (part.strip() for part in option.partition("="))
        try:
            limit = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            limit = math.nan
        if not math.isfinite(limit):
            raise InputError(f"{flag} takes METRIC=LIMIT, such as leakage_auc=0.6, not {option!r}. Repeat it for each.")
        limits[metric] = stricter(limit, limits.get(metric, limit))
    return limits


@app.command("list")
def list_sweeps(output_format: FormatOption = ResultsFormat.table, home: HomeOption = None) -> None:
    """List the sweeps, searches and audits in the home, the latest first."""
    from leakgrid.service.inventory import sweep_list
    from leakgrid.terminal.audits import print_sweeps
    from leakgrid.terminal.tables import show

    show(table := sweep_list(Home.locate(home)), output_format, print_sweeps)
    suggest(home, None, output_format, *(["results", table["name"][0]] if len(table) else ["demo"]))


@app.command()
def delete(
    name: Annotated[str, typer.Argument(help="A sweep's name or id.")],
    every: Annotated[bool, typer.Option("--all", help="Delete every sweep of this name.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first. Only a terminal is asked.")] = False,
    home: HomeOption = None,
) -> None:
    """Delete a sweep or an audit, with its files, its MLflow runs, and the models that no other sweep uses."""
    from leakgrid.service import inventory

    sweeps = inventory.to_delete(place := Home.locate(home), name, every)
    if sys.stdin.isatty() and not yes:
        doomed = ", ".join(f"{sweep.name} {sweep.id[:8]}" for sweep in sweeps) or name
        typer.confirm(f"Delete {doomed} for good?", abort=True)
    for line in inventory.delete(place, sweeps) if sweeps else inventory.delete_unfinished(place, name):
        print(line)
    say_next(command(place, "list"))
