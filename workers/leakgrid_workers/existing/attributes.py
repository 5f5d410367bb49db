"""Attribute inference on any model: try each value of a column, and guess by prior times the label's likelihood.

A right guess is no leak in itself, since columns go with each other. The leak is how much better the guesses are on
training rows than on test rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from leakgrid_workers.audit.inspection import AttributeGuess
from leakgrid_workers.audit.intervals import LEVEL
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.rows import as_frame
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs.calls import Classes, predict
from leakgrid_workers.outputs.containers import as_numpy, fresh, is_arrow, take
from leakgrid_workers.outputs.values import Outputs

_ROWS_A_SIDE, _MOST_VALUES = 20_000, 100
_MOST_NUMBERS, _BANDS = 12, 10
_MEDIAN_OF_A_SQUARED_NORMAL = 0.455


def columns_of(x: Any, attribute: Any) -> list[Any]:
    """Return the attribute's column, or the columns that it was one-hot encoded into."""
    if isinstance(frame := as_frame(x), pd.DataFrame):
        hot = [
            name for name in frame.columns if str(name).startswith(f"{attribute}_") and frame[name].isin((0, 1)).all()
        ]
        if found := [attribute] if attribute in frame.columns else hot:
            return found
        known = ", ".join(map(str, frame.columns[:40]))
        raise InputError(f"attributes: the model takes no column {attribute!r:.60}. It takes {known}.")
    if len(getattr(x, "shape", ())) != 2 or hasattr(x, "toarray"):
        raise InputError("attributes needs X as a table, or as a dense array or tensor with two axes.")
    if not (isinstance(attribute, int | np.integer) and 0 <= attribute < x.shape[1]):
        raise InputError(
            f"attributes: X has no names, so give positions from 0 to {x.shape[1] - 1}, not {attribute!r:.60}."
        )
    return [attribute]


def guesses(model: Any, x: Any, classes: Classes, scored: Scored, attributes: Sequence[Any]) -> list[AttributeGuess]:
    rng, everyone = np.random.default_rng(0), Sides(scored.member, scored.people)
    chosen = np.sort(np.concatenate([rng.permutation(np.flatnonzero(side))[:_ROWS_A_SIDE] for side in everyone.both]))
    x, y, sides = take(x, chosen), scored.y[chosen], everyone.of_rows(chosen)
    units = _error_variances(scored) if scored.outputs.kind == "values" else None

    def surprise(rows: Any) -> Array:
        outputs = predict(model, rows, classes)
        if units is None:
            return outputs.predictions(y)["loss"]
        return (_squared_errors(outputs, y) / units).sum(axis=1) / 2

    return [_guess(surprise, x, attribute, sides, LEVEL / len(attributes)) for attribute in attributes]


def _squared_errors(outputs: Outputs, y: Array) -> Array:
    return np.square(outputs.values.reshape(len(y), -1) - y.reshape(len(y), -1))


def _error_variances(scored: Scored) -> Array:
    """Return each label's, for a normal likelihood. They are the training rows', since the attacker is after those.

    They come from medians, or a few large errors would leave the attacker only the prior. A tree's are 0.
    """
    usual = np.median(_squared_errors(scored.outputs, scored.y)[scored.member], axis=0) / _MEDIAN_OF_A_SQUARED_NORMAL
    return np.maximum(usual, 1e-12 * scored.y[scored.member].var(axis=0) + 1e-200)


def _guess(surprise: Callable[[Any], Array], x: Any, attribute: Any, sides: Sides, level: float) -> AttributeGuess:
    columns = columns_of(x, attribute)
    frame = as_frame(x)
    codes, examples = _values(frame[columns] if hasattr(frame, "iloc") else pd.DataFrame(as_numpy(x)[:, columns]))
    if len(examples) > _MOST_VALUES:
        raise InputError(f"attributes: {attribute!r} has {len(examples):,} values, and the limit is {_MOST_VALUES}.")
    prior = np.bincount(codes) / len(codes)
    tried = [np.log(share) - surprise(_as_in_row(x, columns, row)) for share, row in zip(prior, examples, strict=True)]
    is_right = (np.argmax(tried, axis=0) == codes).astype(float)
    rates = (float(is_right[side].mean()) for side in sides.both)
    return AttributeGuess(str(attribute), next(rates), next(rates), sides.gap(is_right, level))


def _values(table: pd.DataFrame) -> tuple[Array, Array]:
    """Return each row's value as a code, and a row that has each. A quantity is in tenths, each by its middle row."""
    first = table.iloc[:, 0]
    if table.shape[1] == 1 and first.dtype.kind in "fiu" and first.nunique() > _MOST_NUMBERS:
        order = first.rank().fillna(0).to_numpy()
        table = pd.DataFrame(np.ceil(_BANDS * order / order.max()))
    else:
        order = np.zeros(len(table))
    codes = table.astype(str).fillna("").groupby(list(table.columns)).ngroup().to_numpy()
    ranked, sizes = np.lexsort([order, codes]), np.bincount(codes)
    return codes, ranked[sizes.cumsum() - (sizes + 1) // 2]


def _as_in_row(x: Any, columns: list[Any], row: int) -> Any:
    """Return the rows with that row's values in these columns, and with every dtype as it was."""
    same = np.full(x.shape[0], row)
    if is_arrow(x):
        frame = nw.from_native(x, eager_only=True)
        return frame.with_columns(*(frame[name][same] for name in columns)).to_native()
    changed = fresh(x)
    for name in columns:
        if hasattr(x, "iloc"):
            changed[name] = x[name].iloc[same].set_axis(x.index)
        else:
            changed[:, name] = x[row, name]
    return changed
