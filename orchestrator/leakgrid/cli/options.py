"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class ResultsFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


FormatOption = Annotated[ResultsFormat, typer.Option("--format", case_sensitive=False)]
HomeOption = Annotated[
    Path | None, typer.Option("--home", help="Where results are kept. Default: LEAKGRID_HOME, or ./.leakgrid")
]
NameArgument = Annotated[str, typer.Argument(help="The name in the spec. Its latest sweep is used.")]
