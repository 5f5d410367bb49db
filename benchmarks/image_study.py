"""The image study as the manual reports it: its sweeps, their tables, and its figure. It resumes if it is stopped."""

import argparse
from importlib import resources
from pathlib import Path
from typing import Any

import altair as alt
import pandas as pd
import yaml

import leakgrid
from leakgrid_dashboards.catalogue import as_png
from leakgrid_dashboards.contents import Panel
from leakgrid_dashboards.panels import BARS, SERIES, finish, measured, size_axis
from leakgrid_dashboards.specs import Spec, layered

_STUDY = yaml.safe_load(resources.files("leakgrid").joinpath("examples/cifar10-study.yaml").read_text())
_PANELS = {
    "leakage_auc": ("The strongest attack", "leakage AUC", [0.5, 1]),
    "membership_accuracy": ("Hayes's threshold attack", "membership accuracy", [0.5, 1]),
    "loss_gap": ("The loss gap", "test loss − train loss", [0, 3.5]),
}
_CELLS = ["n", "method", "leakage_attack", *_PANELS, "train_accuracy", "test_accuracy", "robust_accuracy"]
_ATTACKS = ["mia_lira_auc", "mia_rmia_augmented_auc"]
_VERDICTS = ["n", "method", "verdict", "difference", "difference_low", "difference_high", "confidence", "flags"]


_TWO = _STUDY | {"name": "cifar10-two", "audit": {"references": 2}}
_WITH_PGD = _STUDY["grid"] | {"n": 500, "method": ["standard", "n_fgsm", "pgd"]}
SWEEPS = [_STUDY, _TWO, _TWO | {"name": "cifar10-pgd", "repeats": 4, "grid": _WITH_PGD}]


def figure(cells: pd.DataFrame) -> Spec:
    styles: dict[str, Any] = {"standard": SERIES[0], "n_fgsm": SERIES[1]}
    x = size_axis(list(cells["n"]))
    rows, charts = Panel([], {}, cells.copy().assign(weak=False)), []
    for metric, (title, axis, span) in _PANELS.items():
        y = alt.Y("value:Q", title=axis, scale=alt.Scale(domain=span))
        charts.append(layered(measured(rows, metric, y, x, styles, joined=True), title, width=220, height=220))
    remark = f"{BARS} Each axis starts where nothing leaks. The strongest attack has 4 references."
    return finish({"hconcat": charts}, "Standard and robust training on CIFAR-10", [remark])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", help="a folder with all 60,000 images of CIFAR-10")
    parser.add_argument("figure", type=Path, help="the PNG to write")
    given, tables = parser.parse_args(), []
    for spec in SWEEPS:
        sweep = leakgrid.run(spec, data_dir=given.data_dir)
        tables.append(sweep.results())
        for table in (tables[-1].filter(_CELLS + _ATTACKS), sweep.verdicts()[_VERDICTS]):
            print(table.round(3).to_string(index=False))
    given.figure.write_bytes(as_png(figure(tables[0])))
