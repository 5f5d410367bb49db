"""The report on a model that the user already has, and its figures."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

from leakgrid_dashboards.contents import Heading
from leakgrid_dashboards.labels import fil_remarks, interval_text
from leakgrid_dashboards.page import Table, exposed_rows, number, render_page, subgroup_rows
from leakgrid_dashboards.panels import (
    BARS,
    GUESSING,
    LINE,
    around,
    baseline,
    finish,
    interval,
    names_axis,
    series_style,
)
from leakgrid_dashboards.specs import Spec, Specs, layered, unit

_SUBGROUPS_DRAWN = 25


@dataclass(frozen=True)
class AuditContents(Heading):
    quality: str
    about_fil: list[str]
    result: dict[Any, Any]
    roc: pd.DataFrame
    threats: list[dict[str, str]]
    threats_in_short: str
    is_of_texts: bool
    secrets: list[dict[str, str]]
    secrets_in_short: str
    record: dict[str, str]
    """What was audited and when, each by its heading."""


def audit_figures(contents: AuditContents) -> Specs:
    drawn = {"roc": (contents.roc, _roc_figure), "subgroups": (contents.subgroups, _subgroup_figure)}
    return {name: draw(contents) for name, (table, draw) in drawn.items() if len(table)}


def _roc_figure(contents: AuditContents) -> Spec:
    floor = float(min(contents.roc["fpr"].min(), 0.1))
    rows = contents.roc.loc[contents.roc["tpr"] >= floor, ["attack", "fpr", "tpr"]].replace(
        {"attack": contents.attacks}
    )
    scale = alt.Scale(type="log", domain=[floor, 1], nice=False)
    axis = alt.Axis(values=[10.0**-power for power in range(8) if 10.0**-power >= floor], format="~%")
    x = alt.X("fpr:Q", title="unseen rows wrongly accused", scale=scale, axis=axis)
    y = alt.Y("tpr:Q", title="training rows named", scale=scale, axis=axis)
    chance = pd.DataFrame({"fpr": [floor], "tpr": [floor], "end": [1]})
    style = series_style("attack", list(rows["attack"].unique()), None)
    layers = [
        unit(chance, GUESSING, x=x, y=y, x2="end:Q", y2="end:Q"),
        unit(rows, LINE | {"strokeWidth": 1.6, "interpolate": "step-after"}, x=x, y=y, **style),
    ]
    subtitle = ["The dashed grey line is guessing. The higher a curve is above it, the more leaks."]
    return finish(layered(layers, width=300, height=240), "How many training rows each attack names", subtitle)


def _subgroup_figure(contents: AuditContents) -> Spec:
    shown = contents.named_subgroups.head(_SUBGROUPS_DRAWN)
    rows = pd.DataFrame({"name": shown["by"] + " = " + shown["group"], **interval(shown, "leakage_auc")})
    x = alt.X("value:Q", title="leakage AUC", scale=around(0.5, rows))
    y, height = names_axis("name", list(rows["name"]))
    bars = rows.assign(value=rows["low"]).dropna(subset=["low"])
    layers = [
        baseline(0.5, x=x),
        unit(pd.DataFrame({"value": [contents.result["leakage_auc"]]}), {"type": "rule", "color": "#0072B2"}, x=x),
        *([unit(bars, {"type": "rule", "strokeWidth": 1.4}, x=x, x2="high:Q", y=y)] if len(bars) else []),
        unit(rows, {"type": "point", "filled": True, "size": 42, "opacity": 1, "color": "#333333"}, x=x, y=y),
    ]
    subtitle = [f"{BARS} The blue line is all rows, and the dashed one guessing."]
    if len(contents.subgroups) > len(shown):
        subtitle.append(f"These are the worst {len(shown)} of {len(contents.subgroups):,}.")
    return finish(layered(layers, width=300, height=height), "Leakage by subgroup", subtitle)


def render_audit(contents: AuditContents, figures: Specs) -> str:
    result = contents.result
    kinds = {"auc": ("AUC", ".3f"), "tpr_at_1pct": ("named at 1% accused", ".2%"), "tpr_at_0p1pct": ("at 0.1%", ".2%")}
    attacks = [
        {"attack": title}
        | {column: interval_text(result, f"mia_{name}_{kind}", form) for kind, (column, form) in kinds.items()}
        for name, title in contents.attacks.items()
    ]
    return render_page(
        "audit.html",
        contents=contents,
        figures=figures,
        attacks=Table(attacks if result["status"] == "finished" else [], len(attacks), "results.csv"),
        secrets=Table(contents.secrets, len(contents.secrets), "results.csv"),
        subgroups=subgroup_rows(contents.named_subgroups, []),
        exposed={"": exposed_rows(contents, contents.exposed, result)} if len(contents.exposed) else {},
        lead=next(iter(figures), None),
        fil=[number(result[name], ".3g") for name in ("fil_mean", "fil_max") if not pd.isna(result[name])],
        fil_remarks=fil_remarks([result]),
    )
