"""Finding test rows that are no strangers to the model: copies of training rows, and other rows of the same people."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtrc

from leakgrid_workers.audit.intervals import SURE_AT
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.likeness import as_numbers
from leakgrid_workers.existing.rows import take

_MOST_COLUMNS = 1000
_BY_CHANCE_FROM = 1e-3
"""How many twins a row must be expected to have, were its columns independent, for one to be a coincidence."""
_QUANTITY_FROM, _FEWEST_QUANTITIES = 20, 4
_NEIGHBOURS, _ROWS_ASKED = 20, 1000
_ROWS_SEARCHED = (10_000, 300)
"""The smaller sample is for people who have so many rows that all of a row's neighbours would be their own."""
_NEAR_BY_CHANCE, _NEAR_FROM = 0.1, 0.25


def strangers(member: Array, people: Array | None, is_copy: Array) -> tuple[Array, dict[str, str]]:
    """Return the positions of the rows to audit, and a flag that counts the test rows which are left out."""
    is_known = ~member & ~is_copy & (False if people is None else np.isin(people, people[member]))
    counts = {"are copies of training rows": is_copy.sum(), "are of people who have training rows too": is_known.sum()}
    said = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    said, kept = f"Of the {(~member).sum():,} test rows, {said}." if said else "", ~is_copy & ~is_known
    if (kept & ~member).sum() < 2:
        raise InputError(f"{said} That leaves too few to audit. Give test rows of people whom the model never saw.")
    return np.flatnonzero(kept), {"test_rows_left_out": said} if said else {}


def copies(table: Any, y: Array, member: Array) -> Array:
    """Mark the test rows that copy a training row and its label, unless two people could well have that row.

    Where rows can take only a few values, twins are what the population is like. Training rows then have them as often.
    """
    hashes = _hashes(table) ^ pd.util.hash_array(y)
    is_copy, twins = ~member & np.isin(hashes, hashes[member]), pd.Series(hashes[member]).duplicated(keep=False).mean()
    # Twins come in clusters, which adds to the binomial's variance, and so the test is a strict one.
    are_too_many = bdtrc(is_copy.sum() - 1, (~member).sum(), twins) < SURE_AT**2
    if not is_copy.any() or are_too_many or sparse.issparse(table) or table.shape[1] > _MOST_COLUMNS:
        return is_copy
    first = np.unique(hashes, return_index=True, return_inverse=True)
    distinct, chance = pd.DataFrame(take(table, first[1])), np.zeros(len(first[1]))
    for _, column in distinct.items():
        codes = pd.factorize(column.astype(str) if column.dtype == object else column, use_na_sentinel=False)[0]
        chance += np.log(np.bincount(codes)[codes] / len(codes))
    return is_copy & (chance[first[2]] + np.log(member.sum()) < np.log(_BY_CHANCE_FROM))


def _hashes(table: Any) -> Array:
    if isinstance(table, pd.DataFrame):
        texts = {name: str for name, kind in table.dtypes.items() if kind == np.dtype(object)}
        return pd.util.hash_pandas_object(table.astype(texts), index=False).to_numpy()
    if not sparse.issparse(table):
        return np.array([hash(row.tobytes()) for row in table]).astype(np.uint64)
    table = table.sorted_indices()
    parts = (np.split(each, table.indptr[1:-1]) for each in (table.indices, table.data))
    return np.array(
        [hash(columns.tobytes() + values.tobytes()) for columns, values in zip(*parts, strict=True)]
    ).astype(np.uint64)


def unnamed_people(table: Any, member: Array) -> dict[str, str]:
    """Flag near-copies across the two sides, or else among all rows, which a split by person leaves within a side."""
    if across := near_copies(table, member):
        return across
    among = near_copies(table, np.random.default_rng(0).random(len(member)) < 0.8)
    return {"rows_in_clusters": among["near_copies"]} if among else {}


def near_copies(table: Any, member: Array) -> dict[str, str]:
    """Flag the test rows if many lie far nearer to a training row than chance allows, as a person's visits do.

    If rows are spread evenly in d dimensions, (r₁ / r₂₀)^d × 20 is under 0.1 for a tenth of them, where r is the
    distance to each neighbour. d is read off the further neighbours. Categories would make clusters, so only
    quantities count.
    """
    from sklearn.neighbors import NearestNeighbors  # slow to import

    rng = np.random.default_rng(0)
    seen, unseen = (rng.permutation(np.flatnonzero(side)) for side in (member, ~member))
    seen, unseen = seen[: _ROWS_SEARCHED[0]], unseen[:_ROWS_ASKED]
    x = as_numbers(take(table, np.r_[seen, unseen]), rng, with_categories=False)[0]
    x = np.where(np.isnan(x), np.nan_to_num(pd.DataFrame(x).median().to_numpy()), x)
    counts = [np.unique(column, return_counts=True)[1] for column in x.T]
    x = x[:, [len(each) >= _QUANTITY_FROM and 5 * each.max() < len(x) for each in counts]]
    if x.shape[1] < _FEWEST_QUANTITIES or len(seen) < 2 * _NEIGHBOURS:
        return {}
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for size in dict.fromkeys(min(each, len(seen)) for each in _ROWS_SEARCHED):
        distances = NearestNeighbors(n_neighbors=2 * _NEIGHBOURS).fit(x[:size]).kneighbors(x[len(seen) :])[0] + 1e-12
        nearest, middle, furthest = distances[:, [0, _NEIGHBOURS - 1, -1]].T
        dimensions = np.log(2) / max(np.median(np.log(furthest / middle)), 1e-3)
        is_near = (_NEIGHBOURS * (nearest / middle) ** dimensions < _NEAR_BY_CHANCE) & (2 * nearest < middle)
        if is_near.mean() >= _NEAR_FROM and bdtrc(is_near.sum() - 1, len(is_near), _NEAR_BY_CHANCE) < SURE_AT:
            return {"near_copies": f"That is so for about {is_near.mean():.0%} of them."}
    return {}
