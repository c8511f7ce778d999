"""The exact minimiser of a separable quadratic over the simplex."""

import numpy as np

from dmvc.compiled import kernel

_ZERO = np.float32(0)


@kernel
def solve_row(a: np.ndarray, inverse_d: np.ndarray, own: int, x: np.ndarray) -> None:
    """Write the x >= 0 with sum 1 and ``x[own] = 0`` that minimises ``sum(d x^2 - 2 a x)``.

    The solution is ``max(a - level, 0) / d``. Newton's method finds the level: solve for it on
    the active entries, drop those that fall below it, and repeat. `a` and `inverse_d` are
    changed at `own`, which may be -1 for no entry.
    """
    if own >= 0:
        a[own], inverse_d[own] = -1e30, 0
    level, active = np.float32(-1e29), np.float32(len(a) + 1)
    while True:
        count, mass, slope = _ZERO, _ZERO, _ZERO
        for j in range(len(a)):
            inside = np.float32(a[j] > level)
            count += inside
            slope += inside * inverse_d[j]
            mass += inside * inverse_d[j] * a[j]
        # Rounding can make the set grow again, so anything but a drop ends the search.
        if count >= active or count == 0:
            break
        level, active = (mass - np.float32(1)) / slope, count
    for j in range(len(a)):
        x[j] = max(a[j] - level, _ZERO) * inverse_d[j]
