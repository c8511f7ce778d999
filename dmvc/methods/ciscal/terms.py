"""CISCAL's adaptive loss and group norms: their values, weights and proximal steps."""

import math
from typing import Any

import numpy as np

from dmvc.compiled import kernel

_MOST_STEPS = 50
_CLOSE = 1e-6


@kernel
def adaptive_loss(r: Any, sigma: float) -> Any:
    """Return h(r) = (1 + sigma) r^2 / (r + sigma), which lies between r and r^2."""
    return (1 + sigma) * r * r / (r + sigma)


@kernel
def adaptive_weight(r: Any, sigma: float) -> Any:
    """Return w(r) = h'(r) / 2r. The IRLS majoriser w r^2 + constant touches h at r."""
    return (1 + sigma) * (r + 2 * sigma) / (2 * (r + sigma) * (r + sigma))


def shrink(groups: np.ndarray, threshold: float, axis: int) -> np.ndarray:
    """Shorten each vector along `axis` by `threshold`: the proximal step of its length."""
    length = np.sqrt(np.square(groups).sum(axis=axis, keepdims=True))
    return groups * (np.maximum(length - threshold, 0) / np.where(length > 0, length, 1))


@kernel
def fit_corrections(
    moments: np.ndarray, observed: np.ndarray, costs: np.ndarray, e: np.ndarray, w: np.ndarray
) -> float:
    """Find one sample's diagonal corrections `e` and loss weights `w`, one of each per view.

    With y the sample's reconstruction, this minimises the sum over observed views of
    loss(|(1 - e) x - y|), plus ``costs[0]`` |e|_2 + ``costs[1]`` |e|_1.

    Parameters
    ----------
    moments : array (3, views)
        x.x, x.y and y.y. The last is read only under the adaptive loss.
    observed : bool array (views,)
    costs : array (3,)
        The weights of the two norms, negative for no corrections, and sigma, or 0 for the
        squared loss.
    e, w : arrays (views,)
        The result.

    Returns
    -------
    float
        The minimum, less the sum of w y.y.
    """
    xx, xy, yy = moments[0], moments[1], moments[2]
    sigma = costs[2]
    for v in range(len(e)):
        e[v] = 0
    moved = 1.0
    for step in range(_MOST_STEPS + 1):
        value = curvature = 0.0
        for v in range(len(e)):
            w[v] = 1.0 if observed[v] else 0.0
            part = (1 - e[v]) * ((1 - e[v]) * xx[v] - 2 * xy[v])
            if observed[v] and sigma > 0:
                r = math.sqrt(max(part + yy[v], 0.0))
                w[v] = adaptive_weight(r, sigma)
                value += adaptive_loss(r, sigma) - w[v] * yy[v]
            else:
                value += w[v] * part
            curvature = max(curvature, w[v] * xx[v])
        if costs[0] < 0 or curvature == 0:
            return value
        if moved < _CLOSE or step == _MOST_STEPS:
            break
        moved = _proximal_step(xx, xy, w, costs, curvature, e)
    squares = 0.0
    for v in range(len(e)):
        value += costs[1] * abs(e[v])
        squares += e[v] * e[v]
    return value + costs[0] * math.sqrt(squares)


@kernel
def _proximal_step(
    xx: np.ndarray,
    xy: np.ndarray,
    w: np.ndarray,
    costs: np.ndarray,
    curvature: float,
    e: np.ndarray,
) -> float:
    """Step `e` in place, and return how far it moved. With equal curvatures one step is exact."""
    across, within = costs[0] / (2 * curvature), costs[1] / (2 * curvature)
    squares = moved = 0.0
    for v in range(len(e)):
        squares += _soft(e[v] + w[v] * ((1 - e[v]) * xx[v] - xy[v]) / curvature, within) ** 2
    factor = max(1 - across / math.sqrt(squares), 0.0) if squares > 0 else 0.0
    for v in range(len(e)):
        new = factor * _soft(e[v] + w[v] * ((1 - e[v]) * xx[v] - xy[v]) / curvature, within)
        moved, e[v] = max(moved, abs(new - e[v])), new
    return moved


@kernel
def _soft(value: float, threshold: float) -> float:
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)
