"""What `leakgrid theory` prints and draws."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from leakgrid.reports.sweep import Sweep
from leakgrid.results.curves import curve_table
from leakgrid.store.files import write_beside_others
from leakgrid.terminal.tables import number, print_notes, print_rows, show
from leakgrid_dashboards.labels import model_label
from leakgrid_theory import bayes_accuracy, tables
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import Number, Whole

Parameters = tuple[int, float, float, float, float]

_SIZES: list[float] = [1, 2, 3, 5, 10, 20, 50, 100]
_ROWS_SHOWN = 24
_WORST_FIRST = ["differs", "within tolerance", "agrees", "untested"]
_ESTIMATORS = "Adversarial training converges to robust_exact. hayes is the estimator of the paper's Eq. 13."
_LANDMARKS = {
    "crossover_n": "robust training has the larger gap above this n",
    "threshold_n": "the gap rises with ε above this n (Prop. 5 and 6)",
    "root_n": "the hayes gap turns negative here (Prop. 4)",
    "root_n_low": "the paper's lower bound on that",
    "root_n_high": "and its upper bound",
    "minimum_n": "the hayes gap is least here",
    "minimum_gap": "and is then",
    "n_for_max_gap": "the gap stays within --max-gap from this n on",
    "generalisation_peak_n": "robust training costs the most test loss here",
    "generalisation_hayes_n": "the paper's estimate of that (Eq. 74 and 79)",
    "generalisation_chen_n": "and that of Chen et al. (Eq. 75)",
}


def show_curves(
    parameters: Parameters,
    sizes: list[str] | None,
    radii: list[str] | None,
    metrics: list[str],
    output_format: str,
    output: Path | None,
) -> None:
    with _named_options():
        model, n = tables.Model(*parameters), _numbers("n", Whole, sizes) or _SIZES
        chosen = _radii(model, radii)
        table = curve_table(model, n, chosen, metrics)

    def summarise(table: pd.DataFrame) -> None:
        rows = table.rename(columns={"epsilon": "ε"}).to_dict("records")
        print_rows([{str(name): number(value, "z.5g") for name, value in row.items()} for row in rows])
        notes = [f"{model_label(vars(model))}. {_ESTIMATORS}"]
        if table.isna().any(axis=None):
            notes.append("Empty: the Fisher bound needs clean labels, and membership a smaller mu / sigma.")
        print_notes(notes)

    if output:
        _draw(model, n, chosen, metrics, output.expanduser())
        print(f"Figures: {output / 'figures'}", file=sys.stderr)
    show(table, output_format, summarise)


def _draw(model: tables.Model, sizes: list[float], radii: list[float], metrics: list[str], folder: Path) -> None:
    from leakgrid_dashboards.catalogue import export
    from leakgrid_dashboards.theory_figures import curves_figure, map_figure

    largest = max(*sizes, 2)
    n = tables.whole_sizes(min(sizes) if len(set(sizes)) > 1 else 1, largest, 60)
    table, label = curve_table(model, n, radii, metrics), model_label(vars(model))
    figures: dict[str, Any] = {metric: curves_figure(table, metric, [], label) for metric in metrics}
    figures["map"] = map_figure(vars(tables.gap_map(model, largest, max(2.5 * model.mu, *radii), 60)), label)
    try:
        write_beside_others(folder, export(figures) | {"curves.csv": table.to_csv(index=False).encode()})
    except OSError as error:
        raise InputError(f"Can't write the figures to {folder}: {error.strerror}.") from error


def show_regimes(parameters: Parameters, radii: list[str] | None, max_gap: float | None, output_format: str) -> None:
    with _named_options():
        model = tables.Model(*parameters)
        if max_gap is not None and model.label_noise:
            raise InputError("--max-gap needs clean labels. Under label noise, read n off `leakgrid theory`.")
        table = pd.DataFrame(tables.regime_rows(model, _radii(model, radii), max_gap))

    def summarise(table: pd.DataFrame) -> None:
        rows = []
        for name in [name for name in _LANDMARKS if name in table and np.isfinite(table[name]).any()]:
            by_estimator = table.pivot(index="estimator", columns="epsilon", values=name)
            kept = ["robust_exact", "hayes"] if name == "n_for_max_gap" else ["hayes"]
            for estimator, values in by_estimator.loc[kept].iterrows():
                form = ",.0f" if len(kept) > 1 else ".5g"
                shown = {
                    f"ε = {radius:.12g}": number(value, form).replace("inf", "never")
                    for radius, value in values.items()
                }
                meaning = f"{_LANDMARKS[name]} ({estimator})" if len(kept) > 1 else _LANDMARKS[name]
                rows.append({"landmark": name, **shown, "": f" {meaning}"})
        if rows:
            print_rows(rows)
        best = bayes_accuracy(model.d, model.mu, model.sigma, label_noise=model.label_noise)
        notes = [f"{model_label(vars(model))}. The Bayes accuracy is {best:.6g}."]
        notes.append(tables.NOISY_REGIMES if model.label_noise else "Landmarks that never come at any ε are left out.")
        print_notes([" ".join(notes)])

    show(table, output_format, summarise)


def show_overlay(sweep: Sweep, output_format: str) -> None:
    table = sweep.theory()

    def summarise(table: pd.DataFrame) -> None:
        ranks = {
            "verdict": table["verdict"].map(_WORST_FIRST.index),
            "share": -table["residual"].abs() / table["limit"],
        }
        worst = table.loc[pd.DataFrame(ranks).sort_values(list(ranks)).index[:_ROWS_SHOWN]].sort_index()
        rows = worst.drop(columns=["note", "limit"]).rename(columns={"epsilon": "ε"}).to_dict("records")
        print_rows([{str(name): number(value, "z.4g") for name, value in row.items()} for row in rows])
        notes = [table.attrs["summary"] + " Residuals are in standard errors."]
        if len(table) > _ROWS_SHOWN:
            notes.append(
                f"These are {_ROWS_SHOWN} of {len(table):,}, with the worst fits among them. For all, use --format csv."
            )
        print_notes([*notes, *table["note"].dropna().unique()])

    show(table, output_format, summarise)


def _radii(model: tables.Model, given: list[str] | None) -> list[float]:
    return _numbers("epsilon", Number, given) or [model.mu * share for share in (0.5, 1, 2, 4)]


def _numbers(name: str, kind: Any, given: list[str] | None) -> list[float]:
    try:
        parts = [part for text in given or () for part in text.split(",")]
        return list(dict.fromkeys(TypeAdapter(kind).validate_python(part) for part in parts))
    except ValidationError as invalid:
        raise ValueError(f"{name} {invalid.errors()[0]['ctx']['error']}") from None


@contextmanager
def _named_options() -> Iterator[None]:
    """The library's errors begin with the argument's name."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        name, _, rest = str(error).partition(" ")
        raise InputError(f"--{name.replace('_', '-')} {rest}.") from None
