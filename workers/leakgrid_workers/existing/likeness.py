"""Checking that the test rows are like the training rows, so that they can stand for non-members."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leakgrid_workers.audit.intervals import SURE_AT, share_interval
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.outputs.containers import take

_ROWS_A_SIDE = 4_000
_MOST_COLUMNS = 256
LEAST_SHIFT = 0.53


def shift(table: Any, y: Array, sides: Sides) -> dict[str, str]:
    """Flag the test rows if a small forest can tell them from the training rows, among people that it has not seen."""
    from sklearn.ensemble import RandomForestClassifier  # slow to import

    rng = np.random.default_rng(0)
    chosen = np.concatenate([rng.permutation(np.flatnonzero(side))[:_ROWS_A_SIDE] for side in sides.both])
    x, names = as_numbers(take(table, chosen), rng)
    # Ranks, since the forest works in single precision, and would miss steps that are tiny or on a large offset.
    x, sample = pd.DataFrame(np.column_stack([x, y[chosen]])).rank().to_numpy(), sides.of_rows(chosen)
    is_fitted = rng.random(len(chosen)) < 0.5
    is_fitted = is_fitted if sample.people is None else is_fitted[sample.people]
    if not all((side & part).any() for side in sample.both for part in (is_fitted, ~is_fitted)):
        return {}
    forest = RandomForestClassifier(
        40, min_samples_leaf=5, max_features=0.3 if x.shape[1] < 50 else "sqrt", random_state=0
    )
    forest.fit(x[is_fitted], sample.member[is_fitted])
    held_out = sample.of_rows(~is_fitted)
    found, trials = held_out.auc(Standing.of(forest.predict_proba(x[~is_fitted])[:, 1], held_out.member))
    if found.mean < LEAST_SHIFT or (share_interval(found, trials, 2 * SURE_AT) or (0, 1))[0] <= 0.5:
        return {}
    most = [*names, "the label"][forest.feature_importances_.argmax()]
    return {"test_rows_differ": f"A small forest tells the two apart with an AUC of {found.mean:.2f}, most by {most}."}


def as_numbers(table: Any, rng: np.random.Generator, with_categories: bool = True) -> tuple[Array, list[str]]:
    """Return a matrix, and what each column of it is. Many columns are mixed at random into fewer."""
    if isinstance(table, pd.DataFrame):
        table = table if with_categories else table.select_dtypes("number")
        names = [f"the column {name!r}" for name in table.columns]
        table = np.array([_column_as_numbers(column) for _, column in table.items()]).reshape(-1, len(table)).T
    else:
        names = [f"column {position}" for position in range(min(table.shape[1], _MOST_COLUMNS))]
    if table.shape[1] > _MOST_COLUMNS:
        places = np.arange(table.shape[1]), rng.integers(_MOST_COLUMNS, size=table.shape[1])
        mixing = sparse.csr_array((rng.standard_normal(table.shape[1]), places), (table.shape[1], _MOST_COLUMNS))
        table, names = table @ mixing, ["their many columns together"] * _MOST_COLUMNS
    dense = table.toarray() if sparse.issparse(table) else table
    return dense.astype(np.float64).clip(-1e30, 1e30), names


def _column_as_numbers(column: "pd.Series[Any]") -> Array:
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return column.rank().to_numpy()
    # Codes in the order of appearance would give the side away.
    return (pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy() % 2**20).astype(np.float64)
