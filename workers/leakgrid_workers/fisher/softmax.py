"""η_i = ‖dW/dz_i‖₂ for a softmax layer on features z, at unit noise.

With r = p − onehot and S = diag(p) − ppᵀ, dvec(W)/dz = −H⁻¹M, where M = r ⊗ I + (I ⊗ z) S W and
H = Σ S_i ⊗ z_i z_iᵀ + nλI. η² is the top eigenvalue of MᵀH⁻²M.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.special import softmax

from leakgrid_workers.arrays import Array
from leakgrid_workers.models.softmax import fit_softmax

MAX_HESSIAN_SIDE = 5_500
_CHUNK_ENTRIES = 4_000_000

Formula = Callable[[Array, Array, Array, float], Array]


def is_tractable(n: int, features: int, classes: int) -> bool:
    """Whether the Hessian is small enough to invert."""
    return (classes - 1) * (min(n + classes, features) + 1) <= MAX_HESSIAN_SIDE


def with_constant(z: Array) -> Array:
    return np.column_stack([z, np.ones(len(z))])


def head_eta(z: Array, y: Array, classes: int, l2: float, formula: Formula) -> Array:
    """The proxy for a network: scale its features into the unit ball, and refit its last layer."""
    z = z.astype(np.float64)
    z /= linalg.norm(z, axis=1).max() or 1.0
    return formula(z, y, fit_softmax(with_constant(z), y, classes, l2), l2)


def softmax_eta(z: Array, y: Array, weights: Array, l2: float) -> Array:
    """If `weights` has one column more than `z`, that is the intercept, which is not the example's data."""
    (n, d), classes = z.shape, len(weights)
    slopes, intercept = weights[:, :d], weights[:, d:]
    p = softmax(z @ slopes.T + intercept.sum(axis=1), axis=1)
    residuals = p - np.eye(classes)[y]

    floor = np.zeros(n)
    if n + classes < d:
        # Off the span of the rows and the weights, H is nλI and M is r ⊗ I.
        basis = linalg.qr(np.vstack([z, slopes]).T, mode="economic")[0]
        z, slopes = z @ basis, slopes @ basis
        floor = linalg.norm(residuals, axis=1) / (n * l2)

    # Shifting all logits alike changes nothing. Dropping that direction also conditions H better.
    contrasts = linalg.helmert(classes)
    spread = p[:, :, None] * (np.eye(classes) - p[:, None, :])
    spread = contrasts @ spread @ contrasts.T
    rows = with_constant(z) if intercept.size else z
    squared_inverse = _squared_inverse_hessian(rows, spread, n * l2)
    squares = _top_eigenvalues(squared_inverse, rows, residuals @ contrasts.T, spread, contrasts @ slopes)
    return np.maximum(np.sqrt(np.maximum(squares, 0)), floor)


def _squared_inverse_hessian(rows: Array, spread: Array, ridge: float) -> Array:
    """H⁻², indexed [class, column, class, column]."""
    k, columns = spread.shape[1], rows.shape[1]
    blocks = np.empty((k, columns, k, columns))
    for a in range(k):
        for b in range(a + 1):
            blocks[a, :, b] = blocks[b, :, a] = (rows.T * spread[:, a, b]) @ rows
    matrix = blocks.reshape(k * columns, -1)
    matrix[np.diag_indices_from(matrix)] += ridge
    inverse = linalg.cho_solve(linalg.cho_factor(matrix), np.eye(len(matrix)))
    return (inverse @ inverse.T).reshape(blocks.shape)


def _top_eigenvalues(g: Array, rows: Array, residuals: Array, spread: Array, slopes: Array) -> Array:
    """Expand MᵀGM into four terms, so that the work on G is two matrix products per chunk."""
    (k, d), columns = slopes.shape, rows.shape[1]
    by_class_pair = g[:, :d, :, :d].transpose(0, 2, 1, 3).reshape(k * k, d * d)
    by_column = g.transpose(1, 0, 2, 3).reshape(columns, -1)
    top = np.empty(len(rows))
    step = max(1, _CHUNK_ENTRIES // (columns * max(columns, k * k)))
    for start in range(0, len(rows), step):
        chunk = slice(start, start + step)
        r, z, c = residuals[chunk], rows[chunk], spread[chunk] @ slopes
        gram = ((r[:, :, None] * r[:, None, :]).reshape(len(r), -1) @ by_class_pair).reshape(-1, d, d)
        applied = (z @ by_column).reshape(-1, k, k, columns)
        mixed = np.einsum("iabj,ib->iaj", applied[..., :d], r) + np.einsum("iabj,ij->iab", applied, z) @ c / 2
        cross = c.transpose(0, 2, 1) @ mixed
        top[chunk] = np.linalg.eigvalsh(gram + cross + cross.transpose(0, 2, 1))[:, -1]
    return top
