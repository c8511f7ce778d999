"""CISCAL's updates of the shared coefficients, one row at a time.

Gram matrices come stacked as (rows, views + 1, columns): one per view, and then their total.
"""

import numpy as np

from dmvc.compiled import kernel
from dmvc.methods.ciscal.terms import fit_corrections

_MOST_SWEEPS = 200
_MOST_REWEIGHTINGS = 30
#: A row starts from its neighbours' mean, less the coefficients under this share of the largest.
_SMALLEST_START = 0.02
_STRIP = 16


@kernel
def project_rows(
    B: np.ndarray, first: int, C: np.ndarray, Y: np.ndarray, momentum: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Project rows of the whole matrix B: symmetric, non-negative, with a zero diagonal.

    C and Y are the last iterate and look-ahead point, for the rows from `first` on. Returns the
    new ones, and per row the squared step from Y and its product with the change in C.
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
            step, change = Y[i, j] - target[j], target[j] - C[i, j]
            squares += step * step
            uphill += step * change
            ahead[i, j] = target[j] + np.float32(momentum) * change
        sums[i, 0], sums[i, 1] = squares, uphill
    return new, ahead, sums


@kernel
def correct_rows(
    Y: np.ndarray,
    grams: np.ndarray,
    first: int,
    rebuilt: np.ndarray,
    observed: np.ndarray,
    costs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply `fit_corrections` to the rows of Y from `first` on. `rebuilt` holds their y.y."""
    e, w, values = np.empty(observed.shape), np.empty(observed.shape), np.empty(len(Y))
    moments = np.empty((3, observed.shape[1]))
    for i in range(len(Y)):
        for v in range(observed.shape[1]):
            row = grams[first + i, v]
            moments[0, v], moments[1, v] = row[first + i], _dot(Y[i], row)
            moments[2, v] = rebuilt[i, v]
        values[i] = fit_corrections(moments, observed[i], costs, e[i], w[i])
    return e, w, values


@kernel
def descend_rows(
    Y: np.ndarray,
    product: np.ndarray,
    grams: np.ndarray,
    pulls: np.ndarray,
    closeness: np.ndarray,
    gamma: float,
    rate: float,
    out: np.ndarray,
) -> np.ndarray:
    """Write Y - rate x gradient, and return each row's quadratic and block terms.

    The gradient is 2 (product - sum_v pulls_v grams_v) + gamma (1 - closeness), for these rows.
    """
    values = np.empty(len(Y))
    g, step = np.float32(gamma), np.float32(rate)
    for i in range(len(Y)):
        value, target = np.float32(0), out[i]
        for j in range(len(target)):
            cost = g - g * closeness[i, j]
            value += Y[i, j] * (product[i, j] + cost)
            target[j] = Y[i, j] - step * (product[i, j] + product[i, j] + cost)
        for v in range(pulls.shape[1]):
            _add(target, 2 * rate * pulls[i, v], grams[i, v])
        values[i] = value
    return values


def solve_rows(
    K: np.ndarray,
    squares: np.ndarray,
    grams: np.ndarray,
    graph: tuple[np.ndarray, np.ndarray, float],
    cost: np.ndarray,
    costs: np.ndarray,
    tol: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each sample's coefficients z >= 0 and corrections e, given those of its neighbours.

    This minimises the loss and the norms of `fit_corrections`, plus
    beta (degree |z|^2 - 2 z . pull) + z . cost, by turns in z and in e.

    Parameters
    ----------
    K, squares : float32 arrays (rows, views, m), (rows, views)
        The samples' products with the m atoms and with themselves; 0 where they lack the view.
    grams : float32 array (m, views + 1, m)
    graph : (pull, degree, beta)
        B U (rows, m) and B 1 (rows,), for the samples' links B to landmarks with coefficients U.
    cost : float32 array (rows, m)
    costs : array (3,)
        As `fit_corrections` takes them.
    tol : float
        A row is solved once no coefficient moves by more than this share of the largest.

    Returns
    -------
    Z, e, values
        `values` is each row's minimum, less its term in the pull.
    """
    (pull, degree, beta), observed = graph, squares > 0
    start = pull > _SMALLEST_START * pull.max(axis=1, keepdims=True, initial=0)
    Z = start * pull * (1 / np.maximum(degree, 1e-30))[:, None].astype(np.float32)
    linear = (np.float32(beta) * pull - cost / 2, (beta * degree).astype(np.float32))
    # Rows with the same views follow each other, and so share H.
    order = np.argsort(observed @ np.sqrt(np.arange(K.shape[1]) + np.pi))
    results = (Z, np.zeros(squares.shape), np.empty(len(K)))
    _alternate((K, squares, observed), grams, linear, costs, tol, order, results)
    return Z, results[1], results[2] + np.vecdot(Z, cost)


@kernel
def _alternate(
    samples: tuple,
    grams: np.ndarray,
    linear: tuple,
    costs: np.ndarray,
    tol: float,
    order: np.ndarray,
    results: tuple,
) -> None:
    (K, squares, observed), (drift, ridge), (Z, E, values) = samples, linear, results
    _, n_views, m = K.shape
    target, slope, H = (
        np.empty(m, np.float32),
        np.empty(m, np.float32),
        np.empty((m, m), np.float32),
    )
    w, last_e, last_w, weighed = (
        np.empty(n_views),
        np.empty(n_views),
        np.empty(n_views),
        np.empty(n_views),
    )
    moments = np.empty((3, n_views))
    for v in range(n_views):
        moments[2, v], weighed[v] = 0, -1
    for i in order:
        z, e = Z[i], E[i]
        for v in range(n_views):
            w[v], moments[0, v] = observed[i, v], squares[i, v]
        for _ in range(_MOST_REWEIGHTINGS):
            for j in range(m):
                target[j] = drift[i, j]
            for v in range(n_views):
                _add(target, w[v] * (1 - e[v]), K[i, v])
            _weigh(grams, w, H, weighed)
            quadratic = _descend(z, target, H, ridge[i], tol, slope)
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


@kernel
def _weigh(grams: np.ndarray, w: np.ndarray, H: np.ndarray, weighed: np.ndarray) -> None:
    """Make H the sum of w_v G_v, unless it was last `weighed` with these very weights."""
    changed = False
    for v in range(len(w)):
        changed |= w[v] != weighed[v]
        weighed[v] = w[v]
    if changed:
        for j in range(len(H)):
            for p in range(len(H)):
                H[j, p] = 0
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
