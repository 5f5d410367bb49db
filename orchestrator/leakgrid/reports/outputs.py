"""The files in a sweep's folder: its report, tables, resolved spec, versions and figures."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from leakgrid.plans.winner import winner_name
from leakgrid.results import briefs, curves, defences, given_words, subgroups, verdict_words
from leakgrid.results.cells import as_shown, attacks_of, frontier_table, idle_settings, lack_details, results_table
from leakgrid.results.comparison import (
    DEFAULT_METRIC,
    HOW_JUDGED,
    comparison_table,
    flag_notes,
    has_verdict,
    known_metric,
    qualified,
    sentences,
)
from leakgrid.results.examples import exposed_table
from leakgrid.results.export import csv_text
from leakgrid.results.release_words import evened_attribute, release_findings
from leakgrid.results.upgrading import upgraded
from leakgrid.results.verdicts import verdict_table
from leakgrid.spec.model import Question, Search
from leakgrid.store.files import is_page, write_report_files
from leakgrid.store.ledger import CellRecord, Ledger, SweepRecord
from leakgrid_dashboards.contents import MAX_ROWS, Brief, Contents, drawn_cells
from leakgrid_workers.audit.attacks import distinct_rankings
from leakgrid_workers.audit.metrics import FLAGS, METRICS
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.text import printable
from leakgrid_workers.settings.methods import METHODS, Method

_MOST_EXPOSED = 10
_NOTES = "notes.txt"
_Parts = tuple[str, dict[str, dict[str, Any]], Iterable[tuple[str, str]]]
"""The page, the figures, and the text files by name."""


def outdated(name: str) -> str:
    return (
        f"{name} was audited by an earlier leakgrid, which kept no comparison, ROC curves or attack scores. "
        "Run its spec again to add them. The spec.yaml in its folder under the home trains nothing."
    )


def write_outputs(ledger: Ledger, sweep_id: str, folder: Path) -> None:
    """Bring the sweep's own folder up to date, unless it is."""
    texts = {"results.csv": csv_text(results_table(recorded_cells(ledger, sweep_id))), _NOTES: _notes(ledger, sweep_id)}
    is_whole = all((folder / name).exists() for name in ("figures", "report.html", *texts))
    if not is_whole or any((folder / name).read_text("utf-8") != text for name, text in texts.items()):
        write_report(ledger, sweep_id, folder, DEFAULT_METRIC, is_own=True)


def _notes(ledger: Ledger, sweep_id: str) -> str:
    return "".join(f"{printable(note)}\n" for note in ledger.notes(sweep_id))


def write_report(ledger: Ledger, sweep_id: str, output: Path, metric: str, is_own: bool) -> Path:
    """`output` is a folder for all the files, or an HTML file for the report alone. `is_own` is the sweep's folder."""
    sweep, cells = ledger.sweep(sweep_id), recorded_cells(ledger, sweep_id)
    if "search" in sweep.spec:
        page, figures, texts = _search_parts(ledger, sweep, cells)
    elif sweep.is_audit:
        page, figures, texts = _audit_parts(ledger, sweep, cells)
    else:
        page, figures, texts = _parts(ledger, sweep, cells, metric)
    files = {"report.html": page.encode()}
    if is_own or not is_page(output):
        from leakgrid_dashboards.catalogue import export

        files |= export(figures) | {name: text.encode() for name, text in ((_NOTES, _notes(ledger, sweep_id)), *texts)}
    return write_report_files(output, files, is_own)


def recorded_cells(ledger: Ledger, sweep_id: str) -> list[CellRecord]:
    if not (cells := [upgraded(ledger, cell) for cell in ledger.cells(sweep_id)]):
        raise InputError(f"The search {ledger.sweep(sweep_id).name} has not picked any cell yet.")
    return cells


def _parts(ledger: Ledger, sweep: SweepRecord, cells: list[CellRecord], metric: str) -> _Parts:
    metric = known_metric(metric, cells)
    if not has_verdict(metric):
        raise InputError(f"{metric} is not an attack's score, so it gives no verdict for a report to lead with.")
    contents = _contents(ledger, sweep, cells, metric)

    # Slow to import, and a repeated run has no use for them.
    from leakgrid_dashboards.catalogue import figure_specs
    from leakgrid_dashboards.report import render

    figures = figure_specs(contents)
    return render(contents, figures), figures, _texts(contents)


def _search_parts(ledger: Ledger, sweep: SweepRecord, cells: list[CellRecord]) -> _Parts:
    """It has no verdicts, which hold only for cells that were chosen before their results were seen."""
    from leakgrid_dashboards.search_report import SearchContents, render_search, search_figures

    search, name = Search(**sweep.spec["search"]), winner_name(sweep.name, sweep.id)
    fresh = [cell for cell in ledger.cells(ledger.latest_sweeps().get(name, "")) if cell.audit]
    trials, by_subgroup = frontier_table(cells, search), subgroups.subgroup_table(ledger, fresh, list(cells[0].axes))
    brief = briefs.search_brief(cells, search, trials, next(iter(fresh), None), by_subgroup, name)
    contents = SearchContents(
        **_heading(ledger, sweep, cells, brief, by_subgroup),
        axes=list(cells[0].axes),
        metric=search.minimise,
        floors=search.floors,
        trials=trials,
    )
    figures = search_figures(contents)
    texts = {
        "spec.yaml": contents.spec,
        "versions.json": json.dumps(contents.versions, indent=2),
        "summary.md": verdict_words.brief_markdown(brief, contents.notes),
        "frontier.csv": csv_text(contents.trials),
        "results.csv": csv_text(results_table(cells)),
    }
    return render_search(contents, figures), figures, texts.items()


def _audit_parts(ledger: Ledger, sweep: SweepRecord, cells: list[CellRecord]) -> _Parts:
    from leakgrid_dashboards.audit_report import AuditContents, audit_figures, render_audit

    found, results = given_words.summary(ledger, cells), results_table(cells)
    contents = AuditContents(
        **_heading(ledger, sweep, cells, briefs.audit_brief(sweep, cells[0], found), found.subgroups),
        answer=[text for text in found.answer if text != subgroups.worst_off(found.subgroups)],
        about_fil=found.about_fil,
        result=results.iloc[0].to_dict(),
        attacks={name: given_words.ATTACK_NAMES[name].removeprefix("the ") for name in attacks_of(cells)},
        roc=curves.roc_table(ledger, cells),
        exposed=_exposed(ledger, cells),
    )
    texts = {
        "versions.json": json.dumps(contents.versions, indent=2),
        "summary.md": verdict_words.brief_markdown(contents.brief, contents.notes),
        "subgroups.csv": csv_text(found.subgroups),
        "most_exposed.csv": csv_text(contents.exposed),
        "results.csv": csv_text(results),
    }
    figures = audit_figures(contents)
    return render_audit(contents, figures), figures, texts.items()


def _texts(contents: Contents) -> Iterator[tuple[str, str]]:
    yield "spec.yaml", contents.spec
    yield "versions.json", json.dumps(contents.versions, indent=2)
    if len(contents.comparison):
        yield "comparison.csv", csv_text(contents.comparison.drop(columns="remark"))
    if len(contents.verdicts):
        yield "verdicts.csv", csv_text(contents.verdicts.drop(columns="remark"))
        yield "verdicts.md", verdict_words.markdown(contents.verdicts)
    yield "summary.md", verdict_words.brief_markdown(contents.brief, contents.notes)
    tables = {"theory.csv": contents.residuals, "deciles.csv": contents.deciles, "most_exposed.csv": contents.exposed}
    tables |= {"subgroups.csv": contents.subgroups.sort_index(), "defences.csv": contents.defences}
    yield from ((name, csv_text(table)) for name, table in tables.items() if len(table))
    yield "results.csv", csv_text(contents.results)  # last, since it marks the folder as complete


def brief_of(ledger: Ledger, sweep_id: str) -> Brief:
    """Return the answer of a sweep that is neither a search nor an audit."""
    sweep, cells = ledger.sweep(sweep_id), recorded_cells(ledger, sweep_id)
    question = Question(**sweep.spec.get("verdict", {}))
    tables = verdict_table(ledger, cells, question), _subgroups(ledger, cells), defences.defence_table(cells, question)
    return briefs.sweep_brief(ledger, sweep, cells, *tables, release_findings(cells, results_table(cells)))


def _of_people(cells: list[CellRecord]) -> list[CellRecord]:
    """Generated rows are nobody's records."""
    return [cell for cell in cells if cell.settings["data.kind"] != "gaussian"]


def _subgroups(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    return subgroups.subgroup_table(ledger, _of_people(cells), list(cells[0].axes))


def _contents(ledger: Ledger, sweep: SweepRecord, cells: list[CellRecord], metric: str) -> Contents:
    results, old = results_table(cells), lack_details(cells)
    axes = list(cells[0].axes)[3:]
    question = Question(**sweep.spec.get("verdict", {}))
    comparison, verdicts = comparison_table(ledger, cells), verdict_table(ledger, cells, question)
    if old:
        comparison, verdicts = comparison.head(0), verdicts.head(0)
    for table in (comparison, verdicts):
        table["remark"] = pd.array([qualified(row) for row in table.to_dict("records")], "string")
    leading = comparison[comparison["metric"] == metric]
    drawn = [cells[position] for position in drawn_cells(results, axes)]
    residuals, theory_verdict = curves.residual_table(cells)
    by_subgroup = _subgroups(ledger, cells)
    ranked = defences.defence_table(cells, question)
    release = release_findings(cells, results)
    brief = briefs.sweep_brief(ledger, sweep, cells, verdicts, by_subgroup, ranked, release)
    if old:
        brief = replace(brief, cautions=[outdated(sweep.name), *brief.cautions])
    return Contents(
        **_heading(ledger, sweep, cells, brief, by_subgroup),
        axes=axes,
        rankings=distinct_rankings(attacks_of(cells)),
        metric=metric,
        results=results,
        defences=ranked,
        defence_rows=defences.shown_rows(ranked.head(MAX_ROWS)),
        defence_answer=defences.answer(ranked),
        defence_notes=defences.proved_and_measured(ranked),
        verdicts=verdicts,
        verdict_metric=question.metric,
        verdict_rows=verdict_words.shown_rows(verdicts.head(MAX_ROWS)),
        verdict_count=len(as_shown(verdicts)),
        answer=verdict_words.answer(verdicts),
        verdict_notes=verdict_words.notes(verdicts) if len(verdicts) else [],
        comparison=comparison,
        sentences=sentences(as_shown(leading)),
        comparison_notes=[*flag_notes(leading), HOW_JUDGED] if len(leading) else [],
        flags=FLAGS,
        theory=curves.sweep_curves(cells, results, axes),
        residuals=residuals,
        theory_verdict=theory_verdict,
        history=curves.history_table(drawn),
        roc=curves.roc_table(ledger, drawn),
        fil=curves.fil_quantiles(ledger, drawn),
        histograms=curves.fil_histograms(ledger, drawn),
        images=curves.image_table(ledger, drawn),
        irfil=curves.irfil_table(cells),
        deciles=curves.decile_table(cells),
        exposed=_exposed(ledger, _of_people(cells)),
        release_findings=release | {"noise": f"{release['noise']} {release['bound']}".strip()},
        attribute=evened_attribute(cells),
    )


def _exposed(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    return exposed_table(ledger, cells, _MOST_EXPOSED) if cells else pd.DataFrame()


def _heading(
    ledger: Ledger, sweep: SweepRecord, cells: list[CellRecord], brief: Brief, by_subgroup: pd.DataFrame
) -> dict[str, Any]:
    """Return the fields of `Heading`."""
    audits = [cell.audit for cell in cells if cell.audit]
    trained_on = {json.dumps(each): each for audit in audits for each in audit["environments"]}
    data = dict.fromkeys(audit["data"] for audit in audits if "data" in audit)
    methods = {cell.axes["method"]: METHODS.get(cell.axes["method"], Method) for cell in cells}
    return {
        "name": sweep.name,
        "id": sweep.id,
        "brief": brief,
        "idle": idle_settings(),
        "subgroups": subgroups.worst_first(by_subgroup),
        "worst_off": subgroups.worst_off(by_subgroup),
        "subgroup_note": subgroups.HOW_SUBGROUPS_ARE_JUDGED,
        "notes": ledger.notes(sweep.id),
        "spec": yaml.safe_dump(sweep.spec, sort_keys=False, default_flow_style=None, allow_unicode=True),
        "versions": {**sweep.versions, "trained_on": list(trained_on.values()), "data": list(data)},
        "titles": {name: metric.label for name, metric in METRICS.items()},
        "method_labels": {name: method.LABEL for name, method in methods.items() if not sweep.is_audit},
        "styles": {name: method.STYLE for name, method in methods.items()},
    }
