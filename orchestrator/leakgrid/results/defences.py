"""A sweep of defences: a row for each distinct way of training."""

from collections import defaultdict

import pandas as pd

from leakgrid.results.cells import Row, cell_row, idle_settings, is_inflated, leak_size
from leakgrid.spec.model import Question
from leakgrid.store.records import CellRecord
from leakgrid_dashboards.labels import setting_label
from leakgrid_workers.audit.attacks import strong_attacks_in
from leakgrid_workers.audit.metrics import CANARY_METRICS
from leakgrid_workers.settings.methods import METHODS, Method

_OF_TRAINING = ("train.", "model.", "release.")
MEASURED = ("leakage_auc", "leakage_tpr_at_1pct", *CANARY_METRICS, "test_accuracy", "robust_accuracy")
_BOUNDS = ("dp_epsilon", "dp_delta", "epsilon_lower_bound", "mse_bound_min")
_COLUMNS = [
    *("setting", "defence", "method", "is_baseline"),
    *(name + end for name in MEASURED for end in ("", "_low", "_high")),
    *(*_BOUNDS, "flags"),
]


def defence_table(cells: list[CellRecord], question: Question) -> pd.DataFrame:
    """Return no rows unless the sweep is of defences. Rows of one `setting` were measured on the same data.

    The settings that were measured best are first: with references, with enough non-members, and at the largest n.
    Within a setting, the least leakage is first.
    """
    baseline = dict(question.baseline)
    is_of_defences = any(axis.startswith(_OF_TRAINING) for axis in baseline) or any(
        METHODS.get(cell.axes["method"], Method).IS_DEFENCE or "audit.canaries" in cell.settings for cell in cells
    )
    alike = defaultdict(list)  # a setting that only one method has gives the others the same cell again
    for cell in cells if is_of_defences else ():
        if cell.audit and {"leakage_auc", "test_accuracy"} <= cell.audit.metrics.keys():
            alike[cell.key].append(cell)
    rows = [
        cell_row(same[0]) | _names(same) | {"is_baseline": any(baseline.items() <= each.axes.items() for each in same)}
        for same in alike.values()
    ]
    untried = {row["setting"] for row in rows if not strong_attacks_in(row)}
    inflated = {row["setting"] for row in rows if is_inflated(row)}
    rows.sort(key=lambda row: (-row["n"], row["setting"], leak_size(row)))
    rows.sort(key=lambda row: (row["setting"] in untried, row["setting"] in inflated))
    for_people = ["person_dp_epsilon"] * any("person_dp_epsilon" in row for row in rows)
    return pd.DataFrame(rows, columns=[*_COLUMNS, *for_people]).astype({"flags": "string"})


def _names(same: list[CellRecord]) -> Row:
    """Name the data and the defence, by those axes that made a difference to these cells."""
    axes = same[0].axes
    unnamed = {"method", *idle_settings().get(axes["method"], ())}
    telling = [axis for axis in axes if all(each.axes[axis] == axes[axis] for each in same) and axis not in unnamed]
    of_defence = [axis for axis in telling if axis.startswith(_OF_TRAINING) or (axis == "epsilon" and axes[axis])]
    settings = ", ".join(setting_label(axes, of_defence)).replace("train.", "").replace("model.params.", "")
    return {
        "setting": ", ".join(setting_label(axes, [axis for axis in telling if axis not in (*of_defence, "epsilon")])),
        "defence": f"{axes['method']} ({settings})" if settings else axes["method"],
    }
