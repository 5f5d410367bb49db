"""Putting a report's page together: its template, its table of contents, its terms and its figures."""

import json
import re
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd
from bs4 import BeautifulSoup, Tag

from leakgrid_dashboards.contents import MAX_ROWS, Heading, Term
from leakgrid_dashboards.labels import axis_value, fil_name, interval_text
from leakgrid_dashboards.specs import Specs, vega_library

_SUBGROUPS_SHOWN = 20
_LABEL = re.compile(r'"(?:title|text|method|attack|series|setting|panel|defence)": (\[[^\]]*\]|"[^"]*")')


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, str]]
    total: int
    file: str
    """Where all of it is."""

    @property
    def columns(self) -> list[str]:
        """Those that have something in them."""
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]


def render_page(template: str, contents: Heading, figures: Specs, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakgrid_dashboards"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    text = templates.get_template(template).render(contents=contents, figures=figures, **values)
    body = BeautifulSoup(text, "html.parser")
    drawn = {str(each["id"]): figures[str(each["id"])] for each in body.select("figure[id]")}
    parts: Any = templates.get_template("parts.html").make_module({"figures": figures})

    unexplained = contents.terms
    for section in body.select("section:not(#reproduce)"):
        if new := _terms_in(section, drawn, unexplained):
            unexplained = [term for term in unexplained if term not in new]
            place = section.select_one(".finding") or section.select(":scope > *")[-1]
            place.insert_after(BeautifulSoup(parts.terms(new), "html.parser"))
    headings = {each["id"]: each.select("h2")[0].text for each in body.select("section:not(#answer)")}
    body.select("#answer")[0].insert_after(BeautifulSoup(parts.contents_list(headings), "html.parser"))

    # A closing tag inside one of the library's strings would end the script.
    library = vega_library().replace("</script", "<\\/script")
    frame = templates.get_template("page.html")
    return frame.render(name=contents.name, with_rows=contents.with_rows, body=body, figures=drawn, library=library)


def _terms_in(section: Tag, figures: Specs, terms: list[Term]) -> list[Term]:
    """Return those that the section uses, in its text or in a figure, and any that their explanations use."""
    charts = [json.dumps(figures[str(each["id"])], ensure_ascii=False) for each in section.select("figure[id]")]
    labels = [label for chart in charts for label in _LABEL.findall(chart)]
    text = " ".join([section.get_text(" "), *set(labels)])
    found = [term for term in terms if term.is_in(text)]
    text += " ".join(f" {term.meaning}" for term in found)
    return [term for term in terms if term.is_in(text)]


def place(row: dict[Any, Any], axes: list[str]) -> dict[str, str]:
    return {"ε" if axis == "epsilon" else axis: axis_value(axis, row[axis]) for axis in axes}


def number(value: float, form: str = ".3f") -> str:
    return "" if pd.isna(value) else format(value, form)


def subgroup_rows(subgroups: pd.DataFrame, axes: list[str]) -> Table:
    varying = [axis for axis in axes if subgroups[axis].nunique(dropna=False) > 1]
    rows = [
        {
            "subgroup": f"{row['by']} = {row['group']}",
            **place(row, varying),
            "leakage AUC [95% interval]": interval_text(row, "leakage_auc"),
            "at least": number(row["leakage_auc_floor"]),
            "training rows per model": f"{round(row['members'], 1):,.10g}",
            "named at 1% accused": interval_text(row, "leakage_tpr_at_1pct", ".1%"),
        }
        for row in subgroups.head(_SUBGROUPS_SHOWN).to_dict("records")
    ]
    return Table(rows, len(subgroups), "subgroups.csv")


def exposed_rows(contents: Heading, exposed: pd.DataFrame, cell: dict[Any, Any]) -> Table:
    """Of one cell, whose row of results is `cell`."""
    attack = exposed["attack"].iloc[0]
    scores = {"score": f"{contents.attacks[attack]} score"}
    scores |= {
        f"mia_{name}_score": f"{contents.attacks[name]} score"
        for name in contents.exposure_scores[:2]
        if name != attack
    }
    scores |= {"loss": "loss", "fil": fil_name(cell)}
    scores = {name: title for name, title in scores.items() if name in exposed and exposed[name].notna().any()}
    names = {"example_id": "id", "person": "person", "label": "label"}
    names = {name: title for name, title in names.items() if name in exposed and exposed[name].notna().any()}
    rows = [
        {title: str(row[name]) for name, title in names.items()}
        | {"unseen rows accused with it": number(row["false_positive_rate"], ".2%")}
        | {title: number(row[name], ".3g") for name, title in scores.items()}
        for row in exposed.head(MAX_ROWS).to_dict("records")
    ]
    return Table(rows, len(exposed), "most_exposed.csv")
