"""The J and Q updates of TCGL: weighted t-SVD shrinkage, one block of rows at a time.

The FFT along the columns turns the n x V x m tensor into m frontal slices of n x V. A slice's
right singular vectors are those of its V x V Gram matrix, which is a sum over rows, and shrinking
its singular values is a product with a V x V filter. Real input needs only m // 2 + 1 slices.
Here m is the length of the FFT, which may add zero columns to the graphs.

Arrays called planes hold complex numbers with the real and imaginary parts apart and the slices
last, so that loops over slices vectorise: (rows, 2, V, slices) for rows of a transformed tensor,
and (2, V, V, slices) for a matrix per slice. In the FFT's own arrays the parts alternate, as pairs.
"""

import numpy as np
from scipy import fft

from dmvc.compiled import kernel

#: Rows whose products are summed in registers before they are added to a Gram matrix.
ROWS_AT_ONCE = 4


def add_transform(X: np.ndarray, Y: np.ndarray, out: np.ndarray) -> None:
    """Write FFT(X) + Y, for a float32 (rows, V, m) tensor X and planes Y and `out`."""
    _add_pairs(fft.rfft(X).view(np.float32), Y, out)


def inverse_of_difference(X: np.ndarray, Y: np.ndarray, m: int) -> np.ndarray:
    """Return the (rows, V, m) tensor whose FFT is X - Y, for planes X and Y."""
    spectrum = np.empty(X[:, 0].shape, np.complex64)
    _subtract_as_pairs(X, Y, spectrum.view(np.float32))
    return fft.irfft(spectrum, m)


def shrinkage_filters(
    gram: np.ndarray, m: int, threshold: float, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return filters that lower each slice's j-th singular value by ``threshold weights[j]``.

    With a slice's Gram matrix R diag(s^2) R', its filter is R diag(max(1 - threshold w / s, 0)) R'.
    Also returns the weighted sum of the singular values that are left.
    """
    squares, R = np.linalg.eigh(_matrices(gram))
    singular = np.sqrt(np.maximum(squares, 0))
    shrunk = np.maximum(singular - threshold * weights[::-1], 0)
    kept = np.divide(shrunk, singular, out=np.zeros_like(shrunk), where=singular > 0)
    filters = (R * kept[:, None, :]) @ R.conj().transpose(0, 2, 1)
    planes = np.stack([filters.real, filters.imag]).transpose(0, 2, 3, 1)
    norm = _multiplicity(m) @ shrunk @ weights[::-1]
    return np.ascontiguousarray(planes, np.float32), float(norm)


@kernel
def update_J(T: np.ndarray, filters: np.ndarray, J: np.ndarray) -> None:
    """Write FFT(J) = T filter: the slices of T = FFT(Z + Q / rho), shrunk. All are planes."""
    n_rows, _, n_views, n_slices = T.shape
    for i in range(n_rows):
        for v in range(n_views):
            for f in range(n_slices):
                J[i, 0, v, f] = J[i, 1, v, f] = 0
            for u in range(n_views):
                for f in range(n_slices):
                    a, b = T[i, 0, u, f], T[i, 1, u, f]
                    c, d = filters[0, u, v, f], filters[1, u, v, f]
                    J[i, 0, v, f] += a * c - b * d
                    J[i, 1, v, f] += a * d + b * c


@kernel
def update_Q(T: np.ndarray, J: np.ndarray, growth: float, Q: np.ndarray) -> None:
    """Write the next FFT(Q / rho), which is (T - J) / growth.

    That follows from Q <- Q + rho (Z - J) and rho <- growth rho.
    """
    decay = np.float32(1 / growth)
    for at in range(T.size):
        Q.flat[at] = (T.flat[at] - J.flat[at]) * decay


def add_gram(X: np.ndarray, Y: np.ndarray, total: np.ndarray) -> None:
    """Add each slice's X'Y to `total`, in its precision. If X is Y, only below the diagonal."""
    hermitian = X is Y
    if spare := -len(X) % ROWS_AT_ONCE:
        X, Y = (np.pad(each, ((0, spare), (0, 0), (0, 0), (0, 0))) for each in (X, Y))
    _add_products(X, Y, hermitian, total)


def shrinkage_gap(
    gram: np.ndarray, cross: np.ndarray, filters: np.ndarray, squares: float, m: int
) -> float:
    """Return ``|Z - J|`` for ``FFT(J) = T filter``, from T'T, FFT(Q / rho)'T and ``|Z|^2``."""
    f, lower = _matrices(filters.astype(np.float64)), _matrices(gram)
    TT = lower + np.tril(lower, -1).conj().transpose(0, 2, 1)
    TZ = TT - _matrices(cross).conj().transpose(0, 2, 1)
    gaps = (f.conj() * (TT @ f - 2 * TZ)).real
    return float(np.sqrt(max(squares + _multiplicity(m) @ gaps.sum(axis=(1, 2)) / m, 0)))


def typical_singular_value(gram: np.ndarray) -> float:
    """Return the median over slices of the top singular value."""
    return float(np.median(np.sqrt(np.maximum(np.linalg.eigvalsh(_matrices(gram))[:, -1], 0))))


@kernel
def _add_pairs(pairs: np.ndarray, Y: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(pairs)):
        for v in range(pairs.shape[1]):
            for f in range(Y.shape[3]):
                out[i, 0, v, f] = pairs[i, v, np.uint64(2 * f)] + Y[i, 0, v, f]
                out[i, 1, v, f] = pairs[i, v, np.uint64(2 * f + 1)] + Y[i, 1, v, f]


@kernel
def _subtract_as_pairs(X: np.ndarray, Y: np.ndarray, pairs: np.ndarray) -> None:
    for i in range(len(pairs)):
        for v in range(pairs.shape[1]):
            for f in range(X.shape[3]):
                pairs[i, v, np.uint64(2 * f)] = X[i, 0, v, f] - Y[i, 0, v, f]
                pairs[i, v, np.uint64(2 * f + 1)] = X[i, 1, v, f] - Y[i, 1, v, f]


@kernel
def _add_products(X: np.ndarray, Y: np.ndarray, hermitian: bool, total: np.ndarray) -> None:
    (n_rows, _, n_views, n_slices), number = X.shape, total.dtype.type
    for first in range(0, n_rows, ROWS_AT_ONCE):
        x, y = X[first:], Y[first:]
        for u in range(n_views):
            for v in range(u + 1 if hermitian else n_views):
                real, imaginary = total[0, u, v], total[1, u, v]
                for f in range(n_slices):
                    re, im = real[f], imaginary[f]
                    for r in range(ROWS_AT_ONCE):
                        a, b = number(x[r, 0, u, f]), number(x[r, 1, u, f])
                        c, d = number(y[r, 0, v, f]), number(y[r, 1, v, f])
                        re += a * c + b * d
                        im += a * d - b * c
                    real[f], imaginary[f] = re, im


def _matrices(planes: np.ndarray) -> np.ndarray:
    return (planes[0] + 1j * planes[1]).transpose(2, 0, 1)


def _multiplicity(m: int) -> np.ndarray:
    """Return how many of the m slices each stored slice stands for."""
    frequency = np.arange(m // 2 + 1)
    return np.where((frequency == 0) | (2 * frequency == m), 1.0, 2.0)
