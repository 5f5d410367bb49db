"""The comparison, for the terminal."""

import pandas as pd

from leakgrid.cli.tables import number, print_notes, print_rows
from leakgrid.tables import verdicts
from leakgrid_dashboards.labels import difference_text, metric_title, p_text


def print_comparison(table: pd.DataFrame) -> None:
    if table.empty:
        print(verdicts.NOTHING)
        return
    axes = table.columns[: list(table.columns).index("metric")]
    for metric, rows in table.groupby("metric", sort=False):
        print(f"Each method minus standard training, in {metric_title(str(metric))}")
        print_rows(
            [
                {
                    **{"ε" if axis == "epsilon" else axis: number(row[axis], ".4g") for axis in axes},
                    "standard": number(row["standard"], ".3f"),
                    "difference": difference_text(row),
                    "Holm p": p_text(row["p_holm"]),
                    "verdict": verdicts.qualified(row),
                }
                for row in rows.to_dict("records")
            ]
        )
    print_notes([verdicts.METHOD, *verdicts.flag_notes(table)])
