"""A user's rows as their model takes them: a DataFrame, an array, a sparse matrix, a tensor or a list."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.outputs import as_numpy, count_rows

SIDES = ("train", "test")


def read_pair(side: str, pair: Any) -> tuple[Any, Any]:
    """Check one side's (X, y), and return them in forms that rows can be taken from."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{side} must be a pair (X, y), not a {type(pair).__name__}.")
    x, y = (each.to_pandas() if hasattr(each, "to_pandas") else each for each in pair)
    if not all(isinstance(each, list | tuple) or len(getattr(each, "shape", ())) for each in (x, y)):
        raise InputError(f"{side} must hold rows and their labels, not a {type(x).__name__} and a {type(y).__name__}.")
    if count_rows(x) != count_rows(y):
        raise InputError(f"{side}: X has {count_rows(x):,} rows and y has {count_rows(y):,} labels.")
    if are_misaligned(x, y):
        raise InputError(f"{side}: X and y have the same index in different orders, so their rows don't line up.")
    return x.tocsr() if sparse.issparse(x) else list(x) if isinstance(x, tuple) else x, y


def are_misaligned(x: Any, values: Any) -> bool:
    """Whether both have the same index in different orders. An index that was reset says nothing of the rows."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (x, values)):
        return False
    first, second = x.index, values.index
    is_reset = any(each.equals(pd.RangeIndex(len(each))) for each in (first, second))
    return not is_reset and not first.equals(second) and bool(first.isin(second).all())


def labels_of(side: str, y: Any) -> Array:
    labels = as_numpy(y)
    if labels.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{side}: y must have one label a row, not the shape {labels.shape}. If it is one-hot, use argmax."
        )
    if (missing := pd.isna(labels.ravel())).any():
        raise InputError(f"{side}: the label of row {missing.argmax()} is missing.")
    return labels.ravel()


def joined(train: Any, test: Any) -> Any:
    """Return the training rows and then the test rows, in the form that they came in."""
    if type(train) is not type(test) and not (sparse.issparse(train) and sparse.issparse(test)):
        raise InputError(f"train has a {type(train).__name__} where test has a {type(test).__name__}. Give both alike.")
    if isinstance(train, pd.DataFrame):
        if odd := [name for name in (*train, *test) if name not in train or name not in test]:
            raise InputError(f"train and test must have the same columns, and only one has {odd[0]!r}.")
        # Categories that differ would be joined as text.
        categories = {
            name: "category" for name, kind in train.dtypes.items() if kind == "category" and kind != test[name].dtype
        }
        return pd.concat([train, test]).astype(categories)
    if isinstance(train, pd.Series):
        return pd.concat([train, test])
    if isinstance(train, list):
        return train + test
    if train.shape[1:] != test.shape[1:]:
        raise InputError(
            f"A training row has the shape {tuple(train.shape[1:])}, and a test row {tuple(test.shape[1:])}."
        )
    if sparse.issparse(train):
        return sparse.vstack([train, test], format="csr")
    if hasattr(train, "detach"):
        import torch

        return torch.cat([train, test]).detach().cpu()
    return np.concatenate([train, test])


def take(rows: Any, positions: Array) -> Any:
    """An index that tells all rows apart is kept, since a user's `fit` may look their weights up by it."""
    if isinstance(rows, list):
        return [rows[position] for position in positions]
    if not hasattr(rows, "iloc"):
        return rows[positions]
    return rows.iloc[positions] if rows.index.is_unique else rows.iloc[positions].reset_index(drop=True)


def as_table(rows: Any) -> Any:
    """Return the rows with two axes: as a DataFrame if they are not all numbers, and else as a matrix."""
    if isinstance(rows, pd.DataFrame | pd.Series):
        rows = rows.reset_index(drop=True)
    if isinstance(rows, pd.DataFrame) or sparse.issparse(rows):
        return rows
    if isinstance(rows, list | pd.Series) and not isinstance(next(iter(rows)), np.ndarray):
        return pd.DataFrame(rows)
    values = as_numpy(rows).reshape(count_rows(rows), -1)
    return values if values.dtype.kind in "fiub" else pd.DataFrame(values).infer_objects()
