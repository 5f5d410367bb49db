"""The files in a sweep's folder: its report, tables, resolved spec, versions and figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from leakgrid.findings.judge import judge
from leakgrid.findings.values import Findings
from leakgrid.results import curves
from leakgrid.results.cells import as_shown, attacks_of, flags_of, idle_settings, results_table, table_for_users
from leakgrid.results.defences import defence_table
from leakgrid.results.examples import exposed_table
from leakgrid.results.export import csv_text
from leakgrid.results.shareable import shareable, shareable_notes
from leakgrid.results.stored import Results
from leakgrid.results.subgroups import subgroup_table, worst_first
from leakgrid.results.verdicts import OF_BASELINE, verdict_table
from leakgrid.spec.model import Question, Search
from leakgrid.store.files import is_page, write_confidential, write_report_files
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import RECORD_VERSION, CellRecord
from leakgrid.words import answer, defences, leak, markup, sections, texts, threats
from leakgrid.words import verdicts as verdict_words
from leakgrid.words.terms import terms_for
from leakgrid_dashboards.contents import MAX_ROWS, Brief, Contents, drawn_cells
from leakgrid_workers.audit.attacks import ATTACKS, THRESHOLDS, ForSweeps, by_reputation
from leakgrid_workers.audit.flags import FLAGS, Effect, with_effect
from leakgrid_workers.audit.metrics import all_metrics
from leakgrid_workers.base.text import printable
from leakgrid_workers.settings.methods import METHODS, Method

_MOST_EXPOSED = 10
_Parts = tuple[str, dict[str, dict[str, Any]], dict[str, pd.DataFrame]]
"""The page, the figures, and the tables that only this kind of report has."""


@dataclass(frozen=True)
class Answered:
    """A stored sweep, judged and put into words."""

    results: Results
    verdicts: pd.DataFrame
    findings: Findings
    brief: Brief
    notes: list[str]
    """On the data and the model."""
    with_rows: bool
    """Whether it may show the rows of a user's own data. Those of a public data set are always shown."""

    @classmethod
    def of(cls, ledger: Ledger, sweep_id: str, question: Question | None = None, with_rows: bool = False) -> Self:
        results, notes = Results.read(ledger, sweep_id), ledger.notes(sweep_id)
        if not with_rows:
            results, notes = shareable(results), shareable_notes(ledger, sweep_id)
        # Verdicts hold only for cells that were chosen before their results were seen.
        cells = results.cells[:1] if results.sweep.kind == "search" else results.cells
        verdicts = verdict_table(ledger, cells, question or results.question)
        findings = judge(results, verdicts)
        return cls(results, verdicts, findings, answer.brief(results, findings, verdicts), notes, with_rows)

    def may_name_rows(self, cells: list[CellRecord]) -> list[CellRecord]:
        """Return those of these cells whose rows may be shown."""
        return [cell for cell in cells if self.with_rows or not cell.is_confidential]


def write_outputs(ledger: Ledger, sweep_id: str, folder: Path) -> None:
    """Bring the sweep's own folder up to date, unless it is. Figure files take seconds, and wait to be asked for."""
    summaries = _summaries(answered := Answered.of(ledger, sweep_id))
    is_whole = all((folder / name).exists() for name in ("report.html", *summaries))
    if not is_whole or any((folder / name).read_text("utf-8") != text for name, text in summaries.items()):
        write_report(ledger, answered, folder, is_own=True, with_figures=False)


def _summaries(answered: Answered) -> dict[str, str]:
    return {
        "versions.json": json.dumps(_versions(answered.results), indent=2),
        "notes.txt": "".join(f"{printable(note)}\n" for note in answered.notes),
        "summary.md": markup.brief_markdown(answered.brief, answered.notes),
        "results.csv": csv_text(table_for_users(answered.results.cells)),  # last, since it marks the folder as whole
    }


def _versions(results: Results) -> dict[str, Any]:
    """`report` changes with each upgrade that changes what a report may say, so that older ones are written again."""
    audits = [cell.audit for cell in results.cells if cell.audit]
    trained_on = {json.dumps(each): each for audit in audits for each in audit.environments}
    data = list(dict.fromkeys(audit.data for audit in audits if audit.data))
    return {**results.sweep.versions, "trained_on": list(trained_on.values()), "data": data, "report": RECORD_VERSION}


def write_report(ledger: Ledger, answered: Answered, output: Path, is_own: bool, with_figures: bool = True) -> Path:
    """`output` is a folder for all the files, or an HTML file for the report alone. `is_own` is the sweep's folder."""
    kind, heading = answered.findings.kind, _heading(ledger, answered)
    page, figures, tables = _parts(ledger, answered, heading)
    if answered.with_rows:
        return write_confidential(output, page.encode())
    files = {"report.html": page.encode()}
    if is_own or not is_page(output):
        tables |= {"subgroups": heading["subgroups"].sort_index(), "most_exposed": heading["exposed"]}
        kept = [name for name, table in tables.items() if len(table) or (kind, name) == ("audit", "subgroups")]
        written = {f"{name}.csv": csv_text(tables[name]) for name in kept}
        written |= {} if kind == "audit" or answered.results.sweep.study else {"spec.yaml": heading["spec"]}
        written |= {"verdicts.md": markup.markdown(answered.verdicts)} if len(answered.verdicts) else {}
        if with_figures:
            from leakgrid_dashboards.catalogue import export

            files |= export(figures)
        files |= {name: text.encode() for name, text in (written | _summaries(answered)).items()}
    return write_report_files(output, files, is_own)


def for_a_notebook(ledger: Ledger, answered: Answered) -> str:
    from leakgrid_dashboards.notebook import render_answer

    figures, sweep = _parts(ledger, answered, _heading(ledger, answered))[1], answered.results.sweep
    return render_answer(sweep.name, answered.brief, figures, sweep.kind == "sweep" and not sweep.study)


def figure_against_n(answered: Answered) -> bytes | None:
    """Draw the leakage against n as a PNG, if the sweep has it for several sizes."""
    found, cells = answered.findings, answered.results.cells
    if found.kind != "sweep" or len({row["n"] for row in found.judged if "leakage_auc" in row}) < 2:
        return None
    from leakgrid_dashboards.catalogue import as_png
    from leakgrid_dashboards.figures import leakage_figure

    styles = {row["method"]: METHODS.get(row["method"], Method).STYLE for row in found.judged}
    return as_png(leakage_figure(_marked(results_table(cells)), found.axes[3:], styles, found.has_leak))


def _parts(ledger: Ledger, answered: Answered, heading: dict[str, Any]) -> _Parts:
    sweep = answered.results.sweep
    if sweep.study or sweep.spec.get("search", {}).get("max_leakage_auc"):
        from leakgrid.reports.studies import of_a_limit, of_sizes  # slow to import

        return (of_a_limit if sweep.kind == "search" else of_sizes)(answered.results, answered.findings, heading)
    kinds = {"sweep": _of_sweep, "search": _of_search, "audit": _of_audit}
    return kinds[answered.findings.kind](ledger, answered, heading)


def _of_search(ledger: Ledger, answered: Answered, heading: dict[str, Any]) -> _Parts:
    from leakgrid_dashboards.search_report import SearchContents, render_search, search_figures

    results, search = answered.results, Search(**answered.results.sweep.spec["search"])
    trials, axes = results.frontier(), answered.findings.axes
    contents = SearchContents(**heading, axes=axes, metric=search.minimise, floors=search.floors, trials=trials)
    return render_search(contents, figures := search_figures(contents)), figures, {"frontier": trials}


def _of_audit(ledger: Ledger, answered: Answered, heading: dict[str, Any]) -> _Parts:
    from leakgrid_dashboards.audit_report import AuditContents, audit_figures, render_audit

    cells, (row,) = answered.results.cells, answered.findings.cells
    tested = threats.threat_rows(answered.findings, cells[0]) if cells[0].audit else []
    contents = AuditContents(
        **heading,
        threats=tested,
        is_of_texts=answered.findings.is_of_texts,
        secrets=texts.secret_rows(row),
        secrets_in_short=texts.secrets(row),
        threats_in_short=threats.summary(tested),
        record=threats.record(answered.findings, cells[0]),
        quality=leak.quality(row) if answered.findings.size else "",
        about_fil=[
            FLAGS[flag].text for flag in with_effect(flags_of(row), Effect.ABOUT_FIL) if not FLAGS[flag].is_obvious
        ],
        result=results_table(cells).iloc[0].to_dict(),
        roc=curves.roc_table(ledger, cells),
    )
    return render_audit(contents, figures := audit_figures(contents)), figures, {"threats": pd.DataFrame(tested)}


def _of_sweep(ledger: Ledger, answered: Answered, heading: dict[str, Any]) -> _Parts:
    # Slow to import, and a repeated run has no use for them.
    from leakgrid_dashboards.catalogue import figure_specs
    from leakgrid_dashboards.report import render

    cells, found, verdicts = answered.results.cells, answered.findings, answered.verdicts
    results, axes, ranked = results_table(cells), found.axes[3:], defence_table(cells, answered.results.question)
    drawn = [cells[position] for position in drawn_cells(results, axes)]
    (residuals, theory_verdict), history = curves.residual_table(cells), curves.history_table(drawn)
    remarks = pd.array([verdict_words.qualified(row) for row in verdicts.to_dict("records")], "string")
    columns = "membership_accuracy", f"mia_{THRESHOLDS[1]}_accuracy"
    contents = Contents(
        **heading,
        axes=axes,
        thresholds={column: ATTACKS[name].label for column, name in zip(columns, THRESHOLDS, strict=True)},
        results=_marked(results),
        defences=_marked(ranked),
        defence_rows=defences.shown_rows(ranked.head(MAX_ROWS)),
        defence_answer=[*map(defences.least, found.defences), *filter(None, [defences.on_canaries(found)])],
        defence_notes=defences.proved_and_measured(ranked, cells[0].has_pixels),
        verdicts=_marked(verdicts).assign(remark=remarks),
        verdict_metric=next(iter(verdicts["metric"]), answered.results.question.metric),
        verdict_rows=verdict_words.shown_rows(verdicts.head(MAX_ROWS)),
        verdict_count=len(as_shown(verdicts)),
        answer=verdict_words.answer(verdicts),
        verdict_notes=verdict_words.notes(verdicts) if len(verdicts) else [],
        flags={name: flag.text for name, flag in FLAGS.items() if not flag.is_obvious},
        theory=curves.sweep_curves(cells, results, axes),
        residuals=residuals,
        theory_verdict=theory_verdict,
        history=history,
        roc=curves.roc_table(ledger, drawn),
        fil=curves.fil_quantiles(ledger, drawn),
        histograms=curves.fil_histograms(ledger, drawn),
        images=curves.image_table(ledger, answered.may_name_rows(drawn)),
        irfil=curves.irfil_table(cells),
        deciles=curves.decile_table(cells),
        openings=sections.openings(found, as_shown(results), as_shown(history)),
        attribute=found.release.evened if found.release else None,
    )
    tables = {"verdicts": verdicts, "theory": residuals, "deciles": contents.deciles, "defences": ranked}
    return render(contents, figures := figure_specs(contents)), figures, tables


def _marked(table: pd.DataFrame) -> pd.DataFrame:
    flags = ([flag.removeprefix(OF_BASELINE) for flag in text.split()] for text in table["flags"].fillna(""))
    return table.copy().assign(weak=[bool(with_effect(each, Effect.WEAK_MODEL)) for each in flags])


def _heading(ledger: Ledger, answered: Answered) -> dict[str, Any]:
    """Return the fields of `Heading`."""
    sweep, cells, found = answered.results.sweep, answered.results.cells, answered.findings
    attacks, methods = attacks_of(cells), dict.fromkeys(cell.axes["method"] for cell in cells)
    people = [cell for cell in (answered.results.fresh if found.kind == "search" else cells) if cell.is_of_people]
    named = [] if found.kind == "search" or sweep.study else answered.may_name_rows(people)
    return {
        "name": sweep.name,
        "id": sweep.id,
        "brief": answered.brief,
        "idle": idle_settings(),
        "subgroups": worst_first(subgroup_table(people, found.axes, answered.with_rows)),
        "worst_off": leak.worst_off(found),
        "by_column": leak.by_column(found),
        "label_name": found.label_name,
        "subgroup_note": leak.HOW_SUBGROUPS_ARE_JUDGED,
        "exposed": exposed_table(ledger, named, _MOST_EXPOSED) if named else pd.DataFrame(),
        "with_rows": answered.with_rows,
        "withholds_rows": len(answered.may_name_rows(cells)) < len(cells) and not sweep.study,
        "exposure_scores": [name for name in by_reputation(attacks) if ATTACKS[name].compares_models],
        "notes": answered.notes,
        "spec": yaml.safe_dump(sweep.spec, sort_keys=False, default_flow_style=None, allow_unicode=True),
        "versions": _versions(answered.results),
        "titles": {name: metric.label for name, metric in all_metrics().items()},
        "attacks": {name: ATTACKS[name].label for name in attacks},
        "terms": terms_for(methods, dict.fromkeys([*ForSweeps(), *attacks])),
        "styles": {name: METHODS.get(name, Method).STYLE for name in methods},
    }
