"""Finding test rows that are no strangers to the model: copies of training rows, and other rows of the same people."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtrc, pdtrc

from leakgrid_workers.audit.intervals import SURE_AT
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.likeness import as_numbers
from leakgrid_workers.outputs.containers import take

_TWINS_EXPECTED = (0.3, 1e-3)
"""Rows that would have fewer twins than this, were their columns independent, are judged together."""
_NEVER_BY_CHANCE = 1e-12
REPEATED_FROM = 0.02
_COPIES_DIFFER = 0.05
"""In their labels, as a share of how often any two rows do."""
_QUANTITY_FROM, _FEWEST_QUANTITIES = 20, 4
_NEIGHBOURS, _ROWS_ASKED = 20, 1000
_ROWS_SEARCHED = (10_000, 300)
"""The smaller sample is for people who have so many rows that all of a row's neighbours would be their own."""
_NEAR_BY_CHANCE, _NEAR_FROM = 0.1, 0.25


def strangers(member: Array, people: Array | None, is_copy: Array) -> tuple[Array, dict[str, str]]:
    """Return the positions of the rows to audit, and a flag that counts the test rows which are left out."""
    is_known = ~member & ~is_copy & (False if people is None else np.isin(people, people[member]))
    counts = {"copy a training row": is_copy.sum(), "are of people who have training rows too": is_known.sum()}
    total, kept = (~member).sum(), ~is_copy & ~is_known
    said = " ".join(f"Test rows that {what}: {count:,} of {total:,}." for what, count in counts.items() if count)
    if (kept & ~member).sum() < 2:
        raise InputError(f"{said} That leaves too few to audit. Give test rows of people whom the model never saw.")
    return np.flatnonzero(kept), {"test_rows_left_out": said} if said else {}


def copies(table: Any, y: Array, member: Array) -> Array:
    """Mark the test rows that copy a training row and its label, unless two people could well have that row.

    Where rows can take only a few values, twins are what the population is like. Training rows then have them as often,
    and they differ in their labels as other rows do. Copies are too many to be luck, and agree in their labels.
    """
    _, first, kinds = np.unique(row_hashes(table), return_index=True, return_inverse=True)
    whole = pd.Series(kinds * len(y) + pd.factorize(y)[0])
    is_copy, twins = ~member & np.isin(whole, whole[member]), whole[member].duplicated(keep=False).mean()
    # Twins come in clusters, which adds to the binomial's variance, and so the test is a strict one.
    if not is_copy.any() or bdtrc(is_copy.sum() - 1, (~member).sum(), twins) < SURE_AT**2:
        return is_copy
    expected = np.exp(_log_chances(take(table, first)))[kinds] * len(np.unique(kinds[member]))
    twins_label = pd.Series(y[member]).groupby(kinds[member]).first().reindex(kinds).to_numpy()
    any_differ = 1 - np.square(pd.Series(y).value_counts(normalize=True)).sum()
    for most in _TWINS_EXPECTED:
        has_twin = (is_rare := ~member & (expected < most)) & ~np.isnan(twins_label)
        are_too_many = has_twin.any() and pdtrc(has_twin.sum() - 1, 3 * expected[is_rare].sum()) < SURE_AT
        if are_too_many and (twins_label != y)[has_twin].mean() <= _COPIES_DIFFER * any_differ:
            return is_copy & is_rare
    return is_copy & (expected < _NEVER_BY_CHANCE)


def repeated_rows(table: Any, y: Array, member: Array) -> Array | None:
    """If many training rows are copies, as after oversampling, return for each row its first copy on its own side.

    A row that two people could well have is its own first.
    """
    kinds, own = pd.DataFrame({"x": row_hashes(table), "y": y, "member": member}), np.flatnonzero(member)
    if kinds[member].duplicated().mean() < REPEATED_FROM:
        return None
    # In one half, only the copies of rows in the other can be seen, and those are about half of them.
    are_copies = copies(take(table, own), y[own], np.random.default_rng(0).random(len(own)) < 0.5)
    if 2 * are_copies.mean() < REPEATED_FROM:
        return None
    _, first, of_row = np.unique(kinds["x"], return_index=True, return_inverse=True)
    is_rare = np.exp(_log_chances(take(table, first)))[of_row] * len(first) < _TWINS_EXPECTED[0]
    rare = kinds[is_rare & member]
    if rare.duplicated().sum() < (1 - _COPIES_DIFFER) * rare["x"].duplicated().sum():
        return None  # they differ in their labels, as the customers of one shop do
    firsts = kinds.reset_index().groupby(list(kinds))["index"].transform("first")
    return np.where(is_rare, firsts, np.arange(len(y)))


def _log_chances(table: Any) -> Array:
    """Return the log of each row's chance, were the columns independent."""
    rows = table.shape[0]
    if sparse.issparse(table):
        cells = table.tocoo()
        alike = pd.Series(cells.data).groupby([cells.col, cells.data], dropna=False).transform("size").to_numpy()
        zeros = (rows - np.bincount(cells.col, minlength=table.shape[1])).clip(1)
        return np.log(zeros / rows).sum() + np.bincount(cells.row, np.log(alike / zeros[cells.col]), rows)
    found = np.zeros(rows)
    for _, column in pd.DataFrame(table).items():
        codes = pd.factorize(column.astype(str) if column.dtype == object else column, use_na_sentinel=False)[0]
        found += np.log(np.bincount(codes)[codes] / rows)
    return found


def row_hashes(table: Any) -> Array:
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


def unnamed_people(table: Any, y: Array, member: Array, people: Array | None) -> dict[str, str]:
    """Flag near-copies across the two sides, or else between any two people, which a split by person leaves."""
    if across := near_copies(table, y, member):
        return across
    is_searched = np.random.default_rng(0).random(len(y)) < 0.8
    among = near_copies(table, y, is_searched if people is None else is_searched[people])
    return {"rows_in_clusters": among["near_copies"]} if among else {}


def share_labels(y: Array, one: Array, other: Array, rival: Array, nearer: float = 0.75) -> bool:
    """Whether the rows at `one` are surely much nearer in their labels to those at `other` than to those at `rival`."""
    gaps = [np.abs(y[one] - y[each]) if y.dtype.kind == "f" else y[one] != y[each] for each in (other, rival)]
    wins, losses = (gaps[0] < gaps[1]).sum(), (gaps[0] > gaps[1]).sum()
    return bool(gaps[0].sum() < nearer * gaps[1].sum() and bdtrc(wins - 1, wins + losses, 0.5) < SURE_AT)


def near_copies(table: Any, y: Array, member: Array) -> dict[str, str]:
    """Flag the test rows if many lie far nearer to a training row than chance allows, as a person's visits do.

    If rows are spread evenly in d dimensions, (r₁ / r₂₀)^d × 20 is under 0.1 for a tenth of them, where r is the
    distance to each neighbour. d is read off the further neighbours. Categories would make clusters, so only
    quantities count. Rows that are near in those and not in their labels, as a town's people are, hide no leak.
    """
    from sklearn.neighbors import NearestNeighbors  # slow to import

    rng = np.random.default_rng(0)
    seen, unseen = (rng.permutation(np.flatnonzero(side)) for side in (member, ~member))
    seen, unseen = seen[: _ROWS_SEARCHED[0]], unseen[:_ROWS_ASKED]
    x = as_numbers(take(table, np.r_[seen, unseen]), rng, with_categories=False)[0]
    x = np.where(np.isnan(x), np.nan_to_num(pd.DataFrame(x).median().to_numpy()), x)
    counts = [np.unique(column, return_counts=True)[1] for column in x.T]
    x = x[:, [len(each) >= _QUANTITY_FROM and 5 * each.max() < len(x) for each in counts]]
    if x.shape[1] < _FEWEST_QUANTITIES or len(seen) < 2 * _NEIGHBOURS or not len(unseen):
        return {}
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for size in dict.fromkeys(min(each, len(seen)) for each in _ROWS_SEARCHED):
        distances, places = NearestNeighbors(n_neighbors=2 * _NEIGHBOURS).fit(x[:size]).kneighbors(x[len(seen) :])
        nearest, middle, furthest = distances[:, [0, _NEIGHBOURS - 1, -1]].T + 1e-12
        dimensions = np.log(2) / max(np.median(np.log(furthest / middle)), 1e-3)
        is_near = (_NEIGHBOURS * (nearest / middle) ** dimensions < _NEAR_BY_CHANCE) & (2 * nearest < middle)
        are_many = is_near.mean() >= _NEAR_FROM and bdtrc(is_near.sum() - 1, len(is_near), _NEAR_BY_CHANCE) < SURE_AT
        if are_many and share_labels(y, unseen[is_near], *seen[places[is_near][:, [0, -1]]].T):
            return {"near_copies": f"That is so for about {is_near.mean():.0%} of them."}
    return {}
