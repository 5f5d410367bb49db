"""Gathering the evidence for a sign-off that membership attacks don't give."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leakgrid_workers.audit.inspection import Inspection
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.attributes import columns_of, guesses
from leakgrid_workers.existing.contents import contents_of
from leakgrid_workers.existing.in_memory import Handed, blaming
from leakgrid_workers.existing.overlap import row_hashes
from leakgrid_workers.existing.scored import Scored
from leakgrid_workers.outputs.calls import askable
from leakgrid_workers.outputs.streams import Stream


def checked_attributes(attributes: Any, x: Any) -> list[Any]:
    named = [] if attributes is None else [attributes] if np.isscalar(attributes) else list(dict.fromkeys(attributes))
    if named and (x is None or isinstance(x, Stream)):
        raise InputError("attributes needs X as a table, and not a Dataset.")
    for each in named:
        columns_of(x, each)
    return named


def inspected(model: Any, scored: Scored, handed: Handed, attributes: Sequence[Any]) -> Scored:
    """Add what is inside the model, and what it gives away of the attributes."""
    sketches = handed.table[scored.member] if isinstance(handed.train, Stream) else None
    contents = contents_of(model, handed.train, sketches)
    with blaming("The model fails when a value of one of the attributes is changed"):
        guessed = (
            guesses(askable(model, handed.tokenizer), handed.x, handed.classes, scored, attributes)
            if attributes
            else []
        )
    cautions = dict(scored.cautions)
    if contents and contents.rows:
        cautions["holds_rows"] = f"{contents.place} has {contents.rows:,} of them."
    if leaking := [repr(each.name) for each in guessed if each.leaks]:
        cautions["attribute_leak"] = f"That is so for {', '.join(leaking)}."
    found = replace(fingerprinted(scored, handed.table), contents=contents, attributes=guessed)
    return replace(scored, cautions=cautions, inspection=found)


def fingerprinted(scored: Scored, table: Any = None) -> Inspection:
    """A model's pickle differs from one saving to the next, so it is known by what it says of these rows."""
    rows: list[Any] = [scored.y, scored.member]
    if isinstance(table, pd.DataFrame):
        rows.append(row_hashes(table))
    elif table is not None:
        rows += [table.data, table.indices, table.indptr] if sparse.issparse(table) else [table]
    return Inspection(_sha256([scored.outputs.values]), _sha256(rows))


def _sha256(arrays: list[Any]) -> str:
    digest = hashlib.sha256()
    for each in arrays:
        digest.update(np.ascontiguousarray(each).data)
    return digest.hexdigest()[:32]
