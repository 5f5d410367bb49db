"""The lines that figures draw: a sweep's own curves, the theory's, and the residuals between the two."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leakgrid.plans.predictions import MEMBERSHIP, measurements, model_of
from leakgrid.results.examples import example_columns, named
from leakgrid.results.subgroups import POOLED, subgroups_of
from leakgrid.store.ledger import Ledger
from leakgrid.store.records import CellRecord
from leakgrid_dashboards.contents import split
from leakgrid_theory import overlay, tables
from leakgrid_workers.audit.attacks import ATTACKS, distinct_rankings
from leakgrid_workers.data.subgroups import BY_LABEL
from leakgrid_workers.signals import IRFIL

_JUDGED = ["prediction", "standard_error", "residual", "limit", "verdict", "note"]


def history_table(cells: list[CellRecord]) -> pd.DataFrame:
    """A row per cell and audit epoch."""
    return pd.DataFrame([cell.axes | row for cell in cells if cell.audit for row in cell.audit.history])


def decile_table(cells: list[CellRecord]) -> pd.DataFrame:
    """A row per cell and η decile."""
    return pd.DataFrame([cell.axes | row for cell in cells if cell.audit for row in cell.audit.deciles])


def irfil_table(cells: list[CellRecord]) -> pd.DataFrame:
    """A row per distinct reweighting and update. Cells that differ only in their release or audit share one."""
    tables: dict[str, pd.DataFrame] = {}
    for cell in cells:
        axes = {axis: value for axis, value in cell.axes.items() if not axis.startswith(("release.", "audit."))}
        if cell.audit and f"{IRFIL}mean" in (curves := cell.audit.curves):
            history = {name: curves[IRFIL + name] for name in ("mean", "std", "max")}
            tables[repr(axes)] = pd.DataFrame({**axes, "update": range(len(history["mean"])), **history})
    return _joined(list(tables.values()))


def fil_histograms(ledger: Ledger, cells: list[CellRecord], bins: int = 40) -> pd.DataFrame:
    """The share of each class's members in each bin of exact η, for cells with up to ten classes and no IRFIL."""
    tables = []
    for cell in cells:
        plain = cell.facts["fil_kind"] == "exact" and not cell.settings.get("train.irfil")
        if not (
            plain and cell.audit and "fil_mean" in cell.audit.metrics and (columns := example_columns(ledger, cell))
        ):
            continue
        eta, labels = (columns[name][columns["member"]] for name in ("fil", "label"))
        if labels.dtype.kind != "f" and len(classes := np.unique(labels)) <= 10 and np.ptp(eta) > 1e-9 * eta.max():
            edges = np.histogram_bin_edges(eta, bins)
            names = np.array(named(ledger, cell, "label", classes), object)[np.searchsorted(classes, labels)]
            if cell.is_confidential:
                shown = {each.group for each in subgroups_of(cell) if each.by == BY_LABEL}
                names[~np.isin(names.astype(str), list(shown))] = POOLED
            for name in dict.fromkeys(names[np.argsort(labels)]):
                shares = np.histogram(eta[names == name], edges)[0] / (names == name).sum()
                tables.append(pd.DataFrame({**cell.axes, "label": name, "fil": edges, "share": [*shares, shares[-1]]}))
    return _joined(tables)


def image_table(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """A row per image. Like the per-example rows, these are left out with `audit.example_repeats: 0`."""
    rows = []
    for cell in cells:
        details = ledger.details(cell.audit) if cell.settings["audit.example_repeats"] else None
        images = {name: named(ledger, cell, name, values) for name, values in details.images.items()} if details else {}
        for index in range(count := len(images.get("fil", ()))):
            place = {"end": "most" if index < count // 2 else "least", "rank": index % (count // 2) + 1}
            rows.append(cell.axes | place | {name: values[index] for name, values in images.items()})
    return pd.DataFrame(rows)


def roc_table(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """One curve per cell and way of ranking."""
    curves = []
    for cell in cells:
        if details := ledger.details(cell.audit):
            attacks = [
                name for name in cell.settings["audit.attacks"] if name in details.roc and ATTACKS[name].has_curve
            ]
            for name in dict.fromkeys(distinct_rankings(attacks).values()):
                curves.append({**cell.axes, "attack": name, "fpr": details.roc["fpr"], "tpr": details.roc[name]})
    return _joined([pd.DataFrame(curve) for curve in curves])


def fil_quantiles(ledger: Ledger, cells: list[CellRecord]) -> pd.DataFrame:
    """Of the members in each cell's per-example rows."""
    shares, curves = np.linspace(0, 1, 51), []
    for cell in cells:
        if cell.audit and "fil_mean" in cell.audit.metrics and (columns := example_columns(ledger, cell)):
            quantiles = np.quantile(columns["fil"][columns["member"]], shares)
            curves.append(pd.DataFrame({**cell.axes, "share": shares, "fil": quantiles}))
    return _joined(curves)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def curve_table(model: tables.Model, n: ArrayLike, radii: Sequence[float], metrics: Sequence[str]) -> pd.DataFrame:
    """A row per metric, ε and n, with a column for standard training and for each estimator."""
    found = {
        (each.metric, each.estimator, each.epsilon): each.values for each in tables.curves(model, n, radii, metrics)
    }
    parts = []
    for metric, epsilon in product(dict.fromkeys(metrics), dict.fromkeys(radii)):
        place = {"metric": metric, "epsilon": epsilon, "n": np.asarray(n), "standard": found[metric, "standard", 0]}
        parts.append(pd.DataFrame(place | {name: found[metric, name, epsilon] for name in ("robust_exact", "hayes")}))
    return _joined(parts)


def sweep_curves(cells: list[CellRecord], results: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """Over the sweep's range of n, for each panel that the figures have."""
    predicted, drawn = results.dropna(subset=["theory_loss_gap", "loss_gap"]), []
    low, high = predicted["n"].min(), predicted["n"].max()
    for panel in split(predicted, axes)[0]:
        model, radii = model_of(cells[panel.rows.index[0]].settings), [panel.where["epsilon"]]
        assert model is not None
        margin = max(round(low / 25), 1) if low == high else 0  # a single n still gets a stroke of each curve
        whole = tables.whole_sizes(max(low - margin, 1), high + margin, 25)
        smooth = whole if model.label_noise else np.geomspace(whole[0], whole[-1], 80)
        for n, metrics in ((smooth, ["loss_gap"]), (whole, MEMBERSHIP)):
            drawn.append(curve_table(model, n, radii, metrics).assign(**panel.where))
    return _joined(drawn)


def residual_table(cells: list[CellRecord]) -> tuple[pd.DataFrame, str]:
    """A row per finished cell and predicted metric, and the verdict on them all as a sentence."""
    axes, found = {cell.name: cell.axes for cell in cells}, overlay(measurements(cells))
    rows = [
        {**axes[point.measurement.label], "metric": point.measurement.metric, "value": point.measurement.value}
        | {name: getattr(point, name) for name in _JUDGED}
        | {"tolerance": point.measurement.tolerance, "note": point.note or None}
        for point in found.points
    ]
    table = pd.DataFrame(rows, columns=[*cells[0].axes, "metric", "value", *_JUDGED[:4], "tolerance", *_JUDGED[4:]])
    kinds = dict.fromkeys(_JUDGED[:4], "float64") | {"note": "string"}
    return table.astype(kinds), f"{found.verdict.capitalize()}. {found.summary}"
