"""CISCAL's updates of the shared coefficients, one row at a time.

Gram matrices come stacked as (rows, views + 1, columns): one per view, and then their total.
"""

import numpy as np

from dmvc.kernels.ciscal_links import gather
from dmvc.kernels.ciscal_terms import fit_corrections
from dmvc.kernels.compiled import kernel

_MOST_SWEEPS = 200
_MOST_REWEIGHTINGS = 30
#: A row is solved once no coefficient moves by more than this share of the largest.
_ROW_TOLERANCE = 1e-3
_STRIP = 16


@kernel
def project_rows(
    B: np.ndarray, first: int, C: np.ndarray, Z: np.ndarray, momentum: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Project rows of the whole matrix B: symmetric, non-negative, with a zero diagonal.

    C and Z are the last iterate and look-ahead point, for the rows from `first` on. Returns the
    new ones, and per row the squared step from Z and its product with the change in C.
    """
    new, ahead, sums = np.empty_like(C), np.empty_like(C), np.zeros((len(C), 2))
    for top in range(0, len(C), _STRIP):
        for j in range(len(B)):
            for i in range(top, min(top + _STRIP, len(C))):
                new[i, j] = B[j, first + i]
    for i in range(len(C)):
        row, target = B[first + i], new[i]
        for j in range(len(row)):
            target[j] = max(np.float32(0.5) * (row[j] + target[j]), np.float32(0))
        target[first + i] = 0
        squares = uphill = np.float32(0)
        for j in range(len(row)):
            step, change = Z[i, j] - target[j], target[j] - C[i, j]
            squares += step * step
            uphill += step * change
            ahead[i, j] = target[j] + np.float32(momentum) * change
        sums[i, 0], sums[i, 1] = squares, uphill
    return new, ahead, sums


@kernel
def correct_rows(
    Z: np.ndarray,
    grams: np.ndarray,
    first: int,
    rebuilt: np.ndarray,
    observed: np.ndarray,
    costs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply `fit_corrections` to the rows of Z from `first` on. `rebuilt` holds their y.y."""
    e, w, values = np.empty(observed.shape), np.empty(observed.shape), np.empty(len(Z))
    moments = np.empty((3, observed.shape[1]))
    for i in range(len(Z)):
        for v in range(observed.shape[1]):
            row = grams[first + i, v]
            moments[0, v], moments[1, v] = row[first + i], _dot(Z[i], row)
            moments[2, v] = rebuilt[i, v]
        values[i] = fit_corrections(moments, observed[i], costs, e[i], w[i])
    return e, w, values


@kernel
def descend_rows(
    Z: np.ndarray,
    product: np.ndarray,
    grams: np.ndarray,
    pulls: np.ndarray,
    closeness: np.ndarray,
    gamma: float,
    step: float,
    out: np.ndarray,
) -> np.ndarray:
    """Write Z - step x gradient, and return each row's quadratic and block terms.

    The gradient is 2 (product - sum_v pulls_v grams_v) + gamma (1 - closeness), for these rows.
    """
    values = np.empty(len(Z))
    g, rate = np.float32(gamma), np.float32(step)
    for i in range(len(Z)):
        value, target = np.float32(0), out[i]
        for j in range(len(target)):
            cost = g - g * closeness[i, j]
            value += Z[i, j] * (product[i, j] + cost)
            target[j] = Z[i, j] - rate * (product[i, j] + product[i, j] + cost)
        for v in range(pulls.shape[1]):
            _add(target, 2 * step * pulls[i, v], grams[i, v])
        values[i] = value
    return values


@kernel
def solve_rows(
    K: np.ndarray,
    squares: np.ndarray,
    observed: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    grams: np.ndarray,
    hubs: np.ndarray,
    places: np.ndarray,
    atoms_t: np.ndarray,
    beta: float,
    gamma: float,
    costs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each sample's coefficients z >= 0 and corrections, given those of its neighbours.

    This minimises the loss and the norms of `fit_corrections`, plus beta sum_a weights_a
    |z - hubs_a|^2, plus gamma z.(1 - p atoms_t), where p is the neighbours' mean place.

    Parameters
    ----------
    K, squares, observed : arrays (rows, views, m), (rows, views), (rows, views)
        The samples' products with the atoms and with themselves, and the views that they have.
    columns, weights : arrays (rows, slots)
        Their neighbours in all views.
    grams : array (m, views + 1, m)
    hubs, places : arrays (columns, m), (columns, k)
        The coefficients and the embedding of each possible neighbour.
    atoms_t : array (k, m)
        The embedding of the atoms.

    Returns
    -------
    Z, e, values
        `values` is each row's minimum, less its terms in `hubs`.
    """
    n_rows, n_views, m = K.shape
    Z, E, values = np.empty((n_rows, m), np.float32), np.zeros(observed.shape), np.empty(n_rows)
    pull, cost, slope, scratch = np.empty((4, m), np.float32)
    place, moments = np.empty(places.shape[1], np.float32), np.zeros((3, n_views))
    w, last_e, last_w = np.empty((3, n_views))
    for i in range(n_rows):
        z, e = Z[i], E[i]
        degree = gather(columns[i], weights[i], hubs, pull)
        gather(columns[i], weights[i], places, place)
        cost[:] = gamma
        length = np.sqrt(_dot(place, place)) + 1e-30
        for p in range(len(place)):
            _add(cost, -gamma * place[p] / length, atoms_t[p])
        for j in range(m):
            z[j] = max(pull[j], np.float32(0)) * np.float32(1 / max(degree, 1e-30))
        for v in range(n_views):
            w[v], moments[0, v] = observed[i, v], squares[i, v]
        for _ in range(_MOST_REWEIGHTINGS):
            for j in range(m):
                slope[j] = np.float32(beta) * pull[j] - np.float32(0.5) * cost[j]
            for v in range(n_views):
                _add(slope, w[v] * (1 - e[v]), K[i, v])
            quadratic = _descend(z, slope, grams, w, beta * degree, scratch)
            for v in range(n_views):
                moments[1, v], last_e[v], last_w[v] = _dot(z, K[i, v]), e[v], w[v]
                if costs[2] > 0 and observed[i, v]:
                    moments[2, v] = _quadratic(z, grams, v)
            values[i] = fit_corrections(moments, observed[i], costs, e, w) + quadratic
            moved = 0.0
            for v in range(n_views):
                moved = max(moved, abs(e[v] - last_e[v]), abs(w[v] - last_w[v]))
                values[i] += (w[v] - last_w[v]) * moments[2, v]
            if moved < _ROW_TOLERANCE:
                break
        values[i] += _dot(z, cost)
    return Z, E, values


@kernel
def _descend(
    z: np.ndarray,
    target: np.ndarray,
    grams: np.ndarray,
    w: np.ndarray,
    ridge: float,
    slope: np.ndarray,
) -> float:
    """Minimise z H z' - 2 z.target over z >= 0 by coordinates, and return z H z'.

    H is ridge I + sum_v w_v G_v, taken as the total plus the views whose weight is not 1.
    """
    m, total = len(z), len(w)
    for j in range(m):
        slope[j] = target[j] - np.float32(ridge) * z[j]
    for j in range(m):
        if z[j] > 0:
            _move(slope, z[j], grams, j, w)
    for _ in range(_MOST_SWEEPS):
        largest = moved = np.float32(0)
        for j in range(m):
            if z[j] == 0 and slope[j] <= 0:
                continue
            curvature = ridge + grams[j, total, j]
            for v in range(total):
                curvature += (w[v] - 1) * grams[j, v, j]
            change = max(slope[j] * np.float32(1 / max(curvature, 1e-4)), -z[j])
            z[j] += change
            slope[j] -= np.float32(ridge) * change
            _move(slope, change, grams, j, w)
            largest, moved = max(largest, z[j]), max(moved, abs(change))
        if moved <= _ROW_TOLERANCE * largest:
            break
    return _dot(z, target) - _dot(z, slope)


@kernel
def _move(slope: np.ndarray, change: float, grams: np.ndarray, j: int, w: np.ndarray) -> None:
    total, factor = len(w), np.float32(change)
    for p in range(len(slope)):
        slope[p] -= factor * grams[j, total, p]
    for v in range(total):
        if w[v] != 1:
            factor = np.float32(change * (w[v] - 1))
            for p in range(len(slope)):
                slope[p] -= factor * grams[j, v, p]


@kernel
def _quadratic(z: np.ndarray, grams: np.ndarray, v: int) -> float:
    total = 0.0
    for j in range(len(z)):
        if z[j] > 0:
            total += z[j] * _dot(z, grams[j, v])
    return total


@kernel
def _add(target: np.ndarray, factor: float, row: np.ndarray) -> None:
    single = np.float32(factor)
    for j in range(len(target)):
        target[j] += single * row[j]


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = np.float32(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return np.float64(total)
