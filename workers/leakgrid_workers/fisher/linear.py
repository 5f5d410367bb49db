"""Exact η_i = ‖J_i‖₂ for linear scores, at unit noise, without forming any Jacobian J_i.

With r and c the loss's first and second derivatives in the score, J_i holds
dw/dx_i = −H⁻¹(r_i I + c_i x_i wᵀ) and dw/dy_i = H⁻¹x_i side by side. See docs/fisher.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import expit

from leakgrid_workers.arrays import Array
from leakgrid_workers.errors import NumericalError
from leakgrid_workers.models.binary import hessian, invert, kkt_slack

_CHUNK_ENTRIES = 500_000
_NEWTON_STEPS = 200


@dataclass(frozen=True)
class Eta:
    with_label: Array
    features_only: Array


def least_squares_eta(x: Array, y: Array, w: Array, l2: float, private: Array) -> Eta:
    """`private` marks the columns that count as the example's data."""
    return _eta(x, x, w, x @ w - y, np.ones(len(x)), l2, private)


def at_kink(x: Array, y: Array, w: Array, radii: Array) -> bool:
    """Whether a zero weight is on the point of turning on, so that w has no derivative in the data."""
    return kkt_slack(x, y, w, radii) < 1e-9


def logistic_eta(x: Array, y: Array, w: Array, l2: float, private: Array, radii: Array) -> Eta:
    """On the support of w, robust logistic regression is the ordinary one on shifted rows."""
    if at_kink(x, y, w, radii):
        raise NumericalError("A weight is about to leave zero, where FIL is undefined. Change ε slightly.")
    active = (w != 0) | (radii == 0)
    if not active.any():
        return Eta(np.zeros(len(x)), np.zeros(len(x)))
    x, w, shift = x[:, active], w[active], (radii * np.sign(w))[active]
    signs = 2 * y - 1
    shifted = x - signs[:, None] * shift
    margins = signs * (shifted @ w)
    scores, reach = (x @ w)[:, None], shift @ w
    label_rows = expit(reach - scores) * (x - shift) + expit(reach + scores) * (x + shift)
    errors = expit(-margins)
    return _eta(shifted, label_rows, w, -signs * errors, errors * expit(margins), l2, private[active])


def _eta(x: Array, label_rows: Array, w: Array, r: Array, c: Array, l2: float, private: Array) -> Eta:
    """J Jᵀ = r²B + u uᵀ + v vᵀ, and B is shared: diagonalise it once, then update by rank two."""
    inverse = invert(hessian(x, c, l2))
    w = w * private
    length = linalg.norm(w)
    direction = w / length if length else w
    half = inverse * private - np.outer(inverse @ direction, direction)
    values, vectors = linalg.eigh(half @ half.T)
    top, rotate = max(values[-1], 0.0), inverse @ vectors

    squares = np.empty((2, len(x)))
    step = max(1, _CHUNK_ENTRIES // len(w))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        u = (c[rows, None] * length * x[rows] + r[rows, None] * direction) @ rotate
        v = label_rows[rows] @ rotate
        gaps = r[rows, None] ** 2 * (values[-1] - values)
        squares[:, rows] = _rise(gaps, u, v), _rise(gaps, u, np.zeros_like(u))
    with_label, features_only = np.sqrt(squares + r**2 * top)
    return Eta(with_label, features_only)


def _rise(gaps: Array, u: Array, v: Array) -> Array:
    """For each row, the top eigenvalue t of diag(−gaps) + u uᵀ + v vᵀ.

    It solves f(t) = 1, with f the larger eigenvalue of Σ_j (u_j, v_j)ᵀ(u_j, v_j)/(gaps_j + t).
    1/f is concave and rising, so Newton's method on it climbs to the root from below.
    """
    scale = gaps.max(axis=1) + (u * u + v * v).sum(axis=1)
    safe = np.where(scale > 0, scale, 1.0)[:, None]
    terms, gaps = np.stack([u * u, v * v, u * v]) / safe, gaps / safe
    t = np.maximum((terms[0] + terms[1] - gaps).max(axis=1), 1e-30)

    live = np.arange(len(t))
    for _ in range(_NEWTON_STEPS):
        poles = 1 / (gaps + t[live, None])
        uu, vv, uv = np.einsum("kij,ij->ki", terms, poles)
        f = (uu + vv) / 2 + np.hypot((uu - vv) / 2, uv)
        going = f > 1 + 1e-14
        if not going.any():
            return t * scale
        angle = np.arctan2(2 * uv, uu - vv) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        duu, dvv, duv = np.einsum("kij,ij->ki", terms, poles * poles)
        slope = cos * cos * duu + sin * sin * dvv + 2 * cos * sin * duv
        live, terms, gaps = live[going], terms[:, going], gaps[going]
        t[live] += (f * (f - 1))[going] / slope[going]
    raise NumericalError("The largest singular value of an example's Jacobian did not converge.")
