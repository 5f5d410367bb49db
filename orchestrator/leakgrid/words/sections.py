"""The sentence that each of a sweep report's descriptive sections opens with."""

import pandas as pd

from leakgrid.findings.values import Findings, Trend
from leakgrid.words import release
from leakgrid_dashboards.contents import of_one_fil_kind
from leakgrid_dashboards.labels import cell_label, fil_name


def openings(found: Findings, results: pd.DataFrame, history: pd.DataFrame) -> dict[str, str]:
    finished, noisy = results[results["status"] == "finished"], found.release
    return {
        "sizes": _sizes(found.trend),
        "training": _training(history, found.axes),
        "fil": _fil(of_one_fil_kind(finished), found.axes),
        "cells": _cells(finished, len(results)),
        "noise": f"{release.noise(noisy)} {release.bound(noisy)}".strip() if noisy else "",
        "irfil": release.irfil(noisy) if noisy else "",
        "deciles": release.deciles(noisy) if noisy else "",
    }


def _span(values: "pd.Series[float]", form: str) -> str:
    low, high = format(values.min(), form), format(values.max(), form)
    return f"is {low}" if low == high else f"runs from {low} to {high}"


def _sizes(trend: Trend) -> str:
    rows, left_out = pd.DataFrame(trend.rows, columns=["n", "leakage_auc"]), ""
    if trend.inflated_from:
        left_out = f"From n = {trend.inflated_from:,}, too few non-members inflate the leakage, so read no trend there."
    if rows.empty or (left_out and rows["n"].nunique() == 1):
        return left_out or "No cell has a leakage AUC."
    if rows["n"].nunique() == 1:
        return f"Only n = {rows['n'].iloc[0]:,} was tried, where the leakage AUC {_span(rows['leakage_auc'], '.3f')}."
    text = "There is too little evidence to tell whether leakage differs between the smallest n and the largest"
    if trend.falls or trend.rises:
        text = "With more training rows, leakage " + " and ".join(
            way + f" for {count} of {trend.lines} ways of training" * (count < trend.lines)
            for way, count in (("falls", trend.falls), ("rises", trend.rises))
            if count
        )
    at = [f"{_span(rows['leakage_auc'][rows['n'] == n], '.3f')} at n = {n:,}" for n in rows["n"].agg(["min", "max"])]
    return f"{text}: the leakage AUC {at[0]}, and {at[1]}. {left_out}".strip()


def _training(history: pd.DataFrame, axes: list[str]) -> str:
    if history.empty or "membership_accuracy" not in history:
        return "These were measured as training went on."
    by_cell = history.sort_values("epoch").groupby(axes, dropna=False)["membership_accuracy"]
    return (
        f"Over the cells, membership accuracy {_span(by_cell.first(), '.3f')} at the first epoch that was measured, "
        f"and {_span(by_cell.last(), '.3f')} at the last."
    )


def _fil(rows: pd.DataFrame, axes: list[str]) -> str:
    if rows.empty:
        return ""
    ratios = (rows["fil_max"] / rows["fil_mean"]).fillna(1)
    row = rows.iloc[int(ratios.argmax())].to_dict()
    return (
        f"For {cell_label(row, axes)}, a model's worst-off row has {ratios.max():.1f} times the η of its average row. "
        f"A model's largest {fil_name(row)} is {row['fil_max']:.3g} there, and its mean is {row['fil_mean']:.3g}. "
        "Both are averaged over the repeats, so a single row can be higher."
    )


def _cells(finished: pd.DataFrame, total: int) -> str:
    found = f"{len(finished):,} of {total:,} cells finished."
    for metric, title, form in (("test_accuracy", "accuracy", ".1%"), ("test_mse", "MSE", ".3g")):
        if metric in finished and finished[metric].notna().any():
            return f"{found} Their test {title} {_span(finished[metric], form)}."
    return found
