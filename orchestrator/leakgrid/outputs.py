"""The files in a sweep's folder: its report, tables, resolved spec, versions and figures."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from leakgrid.folders import write_beside_others, write_own
from leakgrid.ledger import CellRecord, Ledger
from leakgrid.tables import curves, theory, verdicts
from leakgrid.tables.cells import attacks_of, lack_details, results_table
from leakgrid.tables.comparison import DEFAULT_METRIC, WITHOUT_VERDICT, comparison_table, known_metric
from leakgrid.tables.examples import exposed_table
from leakgrid.tables.export import csv_text
from leakgrid_dashboards.contents import Contents, drawn_cells
from leakgrid_workers.audit.attacks import distinct_rankings
from leakgrid_workers.audit.flags import FLAGS
from leakgrid_workers.errors import InputError

_MOST_EXPOSED = 10


def outdated(name: str) -> str:
    return (
        f"{name} was audited by an earlier leakgrid, which kept no comparison, ROC curves or attack scores. "
        "Run its spec again to add them. The spec.yaml in its folder under the home trains nothing."
    )


def write_outputs(ledger: Ledger, sweep_id: str, folder: Path) -> None:
    """Bring the sweep's own folder up to date, unless it is."""
    table, text = folder / "results.csv", csv_text(results_table(list(ledger.cells(sweep_id))))
    if not all((folder / name).exists() for name in ("figures", "report.html", table.name)) or (
        table.read_text("utf-8") != text
    ):
        write_report(ledger, sweep_id, folder, DEFAULT_METRIC, is_own=True)


def write_report(ledger: Ledger, sweep_id: str, output: Path, metric: str, is_own: bool) -> Path:
    """`output` is a folder for all the files, or an HTML file for the report alone. `is_own` is the sweep's folder."""
    cells = list(ledger.cells(sweep_id))
    metric = known_metric(metric, cells)
    if metric in WITHOUT_VERDICT:
        raise InputError(f"{metric} is not an attack's score, so it gives no verdict for a report to lead with.")
    contents = _contents(ledger, sweep_id, cells, metric)

    # Slow to import, and a repeated run has no use for them.
    from leakgrid_dashboards.catalogue import export, figure_specs
    from leakgrid_dashboards.report import render

    figures = figure_specs(contents)
    page = render(contents, figures).encode()
    try:
        if output.suffix.lower() in (".html", ".htm") and not (is_own or output.is_dir()):
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_bytes(page)
            return output
        files = {"report.html": page, **export(figures), **{name: text.encode() for name, text in _texts(contents)}}
        (write_own if is_own else write_beside_others)(output, files)
    except OSError as error:
        raise InputError(f"Can't write the report to {output}: {error.strerror}.") from error
    return output / "report.html"


def _texts(contents: Contents) -> Iterator[tuple[str, str]]:
    yield "spec.yaml", contents.spec
    yield "versions.json", json.dumps(contents.versions, indent=2)
    if len(contents.comparison):
        yield "comparison.csv", csv_text(contents.comparison.drop(columns="remark"))
    if contents.sentences:
        yield "verdicts.md", verdicts.markdown(contents.leading, contents.metric)
    if len(contents.residuals):
        yield "theory.csv", csv_text(contents.residuals)
    if len(contents.deciles):
        yield "deciles.csv", csv_text(contents.deciles)
    if len(contents.exposed):
        yield "most_exposed.csv", csv_text(contents.exposed)
    yield "results.csv", csv_text(contents.results)  # last, since it marks the folder as complete


def _contents(ledger: Ledger, sweep_id: str, cells: list[CellRecord], metric: str) -> Contents:
    sweep, results, old = ledger.sweep(sweep_id), results_table(cells), lack_details(cells)
    axes = list(cells[0].axes)[3:]
    comparison = comparison_table(ledger, cells)
    if old:
        comparison = comparison.head(0)
    comparison["remark"] = pd.array([verdicts.qualified(row) for row in comparison.to_dict("records")], "string")
    leading = comparison[comparison["metric"] == metric]
    drawn = [cells[position] for position in drawn_cells(results, axes)]
    residuals, theory_verdict = theory.residual_table(cells)
    return Contents(
        name=sweep.name,
        id=sweep.id,
        spec=yaml.safe_dump(sweep.spec, sort_keys=False, default_flow_style=None, allow_unicode=True),
        versions={**sweep.versions, "trained_on": _environments(cells), "data": _data(cells)},
        axes=axes,
        rankings=distinct_rankings(attacks_of(cells)),
        metric=metric,
        results=results,
        comparison=comparison,
        sentences=verdicts.sentences(leading),
        comparison_notes=(
            [*verdicts.flag_notes(leading), verdicts.METHOD]
            if len(leading)
            else [outdated(sweep.name) if old else verdicts.NOTHING]
        ),
        flags=FLAGS,
        theory=theory.sweep_curves(cells, results, axes),
        residuals=residuals,
        theory_verdict=theory_verdict,
        history=curves.history_table(drawn),
        roc=curves.roc_table(ledger, drawn),
        fil=curves.fil_quantiles(ledger, drawn),
        histograms=curves.fil_histograms(ledger, drawn),
        images=curves.image_table(ledger, drawn),
        irfil=curves.irfil_table(cells),
        deciles=curves.decile_table(cells),
        # Generated rows are nobody's records.
        exposed=_exposed(ledger, [cell for cell in cells if cell.settings["data.kind"] != "gaussian"]),
    )


def _exposed(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    return exposed_table(ledger, cells, _MOST_EXPOSED) if cells else pd.DataFrame()


def _environments(cells: list[CellRecord]) -> list[dict[str, Any]]:
    trained_on = [environment for cell in cells if cell.audit for environment in cell.audit["environments"]]
    return list({json.dumps(environment): environment for environment in trained_on}.values())


def _data(cells: list[CellRecord]) -> list[str]:
    return list(dict.fromkeys(cell.audit["data"] for cell in cells if cell.audit and "data" in cell.audit))
