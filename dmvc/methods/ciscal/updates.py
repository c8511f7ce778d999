"""CISCAL's updates of the shared coefficients, one row at a time.

Gram matrices come stacked as (rows, views + 1, columns): one per view, and then their total.
"""

import numpy as np

from dmvc.compiled import kernel
from dmvc.methods.ciscal.link_sums import gather
from dmvc.methods.ciscal.terms import fit_corrections

_MOST_SWEEPS = 200
_MOST_REWEIGHTINGS = 30
#: A row starts from its neighbours' mean, less the coefficients under this share of the largest.
_SMALLEST_START = 0.02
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
    tol: float,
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
    tol : float
        A row is solved once no coefficient moves by more than this share of the largest.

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
    H, weighed = np.empty((m, m), np.float32), np.full(n_views, -1.0)
    # Rows with the same views follow each other, and so share H.
    patterns = (observed * np.sqrt(np.arange(n_views) + np.pi)).sum(axis=1)
    for i in np.argsort(patterns):
        z, e = Z[i], E[i]
        degree = gather(columns[i], weights[i], hubs, pull)
        gather(columns[i], weights[i], places, place)
        cost[:] = gamma
        length = np.sqrt(_dot(place, place)) + 1e-30
        for p in range(len(place)):
            _add(cost, -gamma * place[p] / length, atoms_t[p])
        least = _SMALLEST_START * max(float(pull.max()), 0.0)
        share = np.float32(1 / max(degree, 1e-30))
        for j in range(m):
            z[j] = pull[j] * share if pull[j] > least else 0
        for v in range(n_views):
            w[v], moments[0, v] = observed[i, v], squares[i, v]
        for _ in range(_MOST_REWEIGHTINGS):
            for j in range(m):
                slope[j] = np.float32(beta) * pull[j] - np.float32(0.5) * cost[j]
            for v in range(n_views):
                _add(slope, w[v] * (1 - e[v]), K[i, v])
            _weigh(grams, w, H, weighed)
            quadratic = _descend(z, slope, H, np.float32(beta * degree), tol, scratch)
            for v in range(n_views):
                moments[1, v], last_e[v], last_w[v] = _dot(z, K[i, v]), e[v], w[v]
                if costs[2] > 0 and observed[i, v]:
                    moments[2, v] = _quadratic(z, grams, v)
            values[i] = fit_corrections(moments, observed[i], costs, e, w) + quadratic
            moved = 0.0
            for v in range(n_views):
                moved = max(moved, abs(e[v] - last_e[v]), abs(w[v] - last_w[v]))
                values[i] += (w[v] - last_w[v]) * moments[2, v]
            if moved <= tol:
                break
        values[i] += _dot(z, cost)
    return Z, E, values


@kernel
def _weigh(grams: np.ndarray, w: np.ndarray, H: np.ndarray, weighed: np.ndarray) -> None:
    """Make H the sum of w_v G_v, unless it was last `weighed` with these very weights."""
    changed = False
    for v in range(len(w)):
        changed |= w[v] != weighed[v]
        weighed[v] = w[v]
    if changed:
        H[:] = 0
        for j in range(len(H)):
            for v in range(len(w)):
                _add(H[j], w[v], grams[j, v])


@kernel
def _descend(
    z: np.ndarray,
    target: np.ndarray,
    H: np.ndarray,
    ridge: np.float32,
    tol: float,
    slope: np.ndarray,
) -> float:
    """Minimise z (H + ridge I) z' - 2 z.target over z >= 0, and return the first term.

    This is coordinate descent from the given z. `slope` is room for target - z H.
    """
    m, zero = len(z), np.float32(0)
    for p in range(m):
        slope[p] = target[p]
    for j in range(m):
        value = z[j]
        if value > 0:
            for p in range(m):
                slope[p] -= value * H[j, p]
    for _ in range(_MOST_SWEEPS):
        largest = moved = zero
        for j in range(m):
            value = z[j]
            if value > 0 or slope[j] > 0:
                change = (slope[j] - ridge * value) / max(H[j, j] + ridge, np.float32(1e-6))
                change = max(change, -value)
                z[j] = value + change
                for p in range(m):
                    slope[p] -= change * H[j, p]
                largest, moved = max(largest, value + change), max(moved, abs(change))
        if moved <= tol * largest:
            break
    return _dot(z, target) - _dot(z, slope) + np.float64(ridge) * _dot(z, z)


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
