"""Putting a user's own ids and class names back in the place of row and class numbers."""

import numpy as np

from leakgrid.ledger import CellRecord, Ledger
from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.data.own.names import Names

_LAST: dict[str, Arrays] = {}


def named(ledger: Ledger, cell: CellRecord, column: str, numbers: Array) -> Array:
    """`numbers` as they are, unless `column` is `example_id` or `label` and the data have names for it."""
    if not (cell.audit and (key := cell.audit.get("names"))):
        return numbers
    if (lookup := _LAST.get(key)) is None:  # a key is a hash of the content, so this can't be stale
        names = Names.unpacked(ledger.load("names", key))
        lists = {"example_id": names.ids, "label": names.classes}
        lookup = {
            name: np.array(each, object if isinstance(each[0], str) else np.int64)
            for name, each in lists.items()
            if each
        }
        _LAST.clear()
        _LAST[key] = lookup
    return lookup[column][numbers] if column in lookup else numbers
