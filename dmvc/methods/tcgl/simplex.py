"""The exact minimiser of a separable quadratic over the simplex."""

import numpy as np

from dmvc.compiled import kernel

_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def solve_row(a: np.ndarray, d: np.ndarray, excluded: int, x: np.ndarray) -> None:
    """Write the x >= 0 with sum 1 and ``x[excluded] = 0`` that minimises ``sum(d x^2 - 2 a x)``.

    The solution is ``max(a - level, 0) / d``. Newton's method finds the level: solve for it on
    the active entries, drop those that fall below it, and repeat. `a` and `d` are (m,) and are
    overwritten, entries of `x` past m become 0, and `excluded` may be -1 for no entry.
    """
    m = len(a)
    for j in range(m):
        d[j] = _ONE / d[j]
    if excluded >= 0:
        a[excluded], d[excluded] = -1e30, 0
    level, active = np.float32(-1e29), np.float32(m + 1)
    while True:
        count, mass, slope = _ZERO, _ZERO, _ZERO
        for j in range(m):
            inside = np.float32(a[j] > level)
            count += inside
            slope += inside * d[j]
            mass += inside * d[j] * a[j]
        # Rounding can make the set grow again, so anything but a drop ends the search.
        if count >= active or count == 0:
            break
        level, active = (mass - _ONE) / slope, count
    for j in range(m):
        x[j] = (a[j] - level) * d[j] if a[j] > level else _ZERO
    for j in range(m, len(x)):
        x[j] = 0
