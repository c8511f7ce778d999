"""Weighted t-SVD shrinkage of a tall tensor, one block of rows at a time.

The FFT along the columns turns the n x V x m tensor into m frontal slices of n x V. A slice's
right singular vectors are those of its V x V Gram matrix, which is a sum over rows, and shrinking
its singular values is a product with a V x V filter. Real input needs only m // 2 + 1 slices.
Here m is the length of the FFT, which may add zero columns to the graphs.

Arrays called planes hold a V x V complex matrix per slice as (2, V, V, slices): real and
imaginary parts apart, slices last, so that loops over slices vectorise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from dmvc.compiled import kernel

#: Rows whose products are summed in registers before they are added to a Gram matrix.
_ROWS_AT_ONCE = 4


@dataclass(frozen=True)
class Shrinkage:
    """The filters that shrink every slice, as planes, and the weighted norm of the result."""

    filters: np.ndarray
    norm: float


def slice_shrinkage(gram: np.ndarray, m: int, threshold: float, weights: np.ndarray) -> Shrinkage:
    """Return filters that lower each slice's j-th singular value by ``threshold weights[j]``."""
    squares, R = np.linalg.eigh(_matrices(gram))
    singular = np.sqrt(np.maximum(squares, 0))
    shrunk = np.maximum(singular - threshold * weights[::-1], 0)
    kept = np.divide(shrunk, singular, out=np.zeros_like(shrunk), where=singular > 0)
    filters = (R * kept[:, None, :]) @ R.conj().transpose(0, 2, 1)
    planes = np.stack([filters.real, filters.imag]).transpose(0, 2, 3, 1)
    norm = _multiplicity(m) @ shrunk @ weights[::-1]
    return Shrinkage(np.ascontiguousarray(planes, np.float32), float(norm))


def shrinkage_gap(
    gram: np.ndarray, cross: np.ndarray, filters: np.ndarray, squares: float, m: int
) -> float:
    """Return ``|Z - J|`` for ``FFT(J) = T filter``, from T'T, FFT(Z)'T and ``|Z|^2``."""
    f = _matrices(filters.astype(np.float64))
    shrunk = np.einsum("fuw,fuv,fvw->f", f.conj(), _matrices(gram), f, optimize=True).real
    overlap = np.einsum("fuv,fvu->f", _matrices(cross), f).real
    return float(np.sqrt(max(squares + _multiplicity(m) @ (shrunk - 2 * overlap) / m, 0)))


def typical_singular_value(correlation: np.ndarray) -> float:
    """Return the median over slices of the top singular value, given `lag_correlation`."""
    gram = fft.rfft(correlation).transpose(2, 0, 1)
    return float(np.median(np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[:, -1], 0))))


@kernel
def lag_correlation(columns: np.ndarray, weights: np.ndarray, m: int) -> np.ndarray:
    """Return the circular cross-correlations of sparse graphs, whose FFT is the slices' Gram."""
    n_rows, n_views, k = columns.shape
    correlation = np.zeros((n_views, n_views, m))
    for i in range(n_rows):
        for u in range(n_views):
            for v in range(n_views):
                if weights[i, u, 0] == 0 or weights[i, v, 0] == 0:
                    continue
                for p in range(k):
                    first = np.float64(weights[i, u, p])
                    for q in range(k):
                        # A negative lag indexes from the end, which is the wrap-around.
                        lag = columns[i, v, q] - columns[i, u, p]
                        correlation[u, v, lag] += first * weights[i, v, q]
    return correlation


@kernel
def split_spectrum(
    T: np.ndarray, filters: np.ndarray, growth: float, target: np.ndarray, multiplier: np.ndarray
) -> None:
    """From T = FFT(Z + Q / rho), write the next FFT(J - Q / rho) and FFT(Q / rho).

    FFT(J) is ``T filter``, and the multiplier's update makes the next FFT(Q / rho) equal to
    ``(T - FFT(J)) / growth``. `T` and `target` are complex, seen as float32 pairs;
    `multiplier` has shape (rows, 2, views, slices).
    """
    n_views, n_slices = filters.shape[2:]
    t = np.empty((2, n_views, n_slices), np.float32)
    real, imaginary = np.empty(n_slices, np.float32), np.empty(n_slices, np.float32)
    decay = np.float32(1 / growth)
    for i in range(len(T)):
        for v in range(n_views):
            _deinterleave(T[i, v], t[0, v], t[1, v])
        for v in range(n_views):
            real[:], imaginary[:] = 0, 0
            for u in range(n_views):
                for f in range(n_slices):
                    real[f] += t[0, u, f] * filters[0, u, v, f] - t[1, u, f] * filters[1, u, v, f]
                for f in range(n_slices):
                    imaginary[f] += (
                        t[0, u, f] * filters[1, u, v, f] + t[1, u, f] * filters[0, u, v, f]
                    )
            for f in range(n_slices):
                multiplier[i, 0, v, f] = (t[0, v, f] - real[f]) * decay
                real[f] -= multiplier[i, 0, v, f]
            for f in range(n_slices):
                multiplier[i, 1, v, f] = (t[1, v, f] - imaginary[f]) * decay
                imaginary[f] -= multiplier[i, 1, v, f]
            _interleave(real, imaginary, target[i, v])


@kernel
def join_spectrum(
    spectrum: np.ndarray, multiplier: np.ndarray, T: np.ndarray, gram: np.ndarray, cross: np.ndarray
) -> None:
    """Write T = FFT(Z) + FFT(Q / rho), and add the rows' shares of T'T and FFT(Z)'T as planes.

    `gram` is float64, so that its sum does not depend on the blocks, and only its lower triangle
    is filled: `complete_gram` mirrors it. `cross` is only reported, so float32 will do.
    """
    n_views, n_slices = gram.shape[2:]
    z = np.empty((n_views, 2, _ROWS_AT_ONCE, n_slices), np.float32)
    t = np.empty((n_views, 2, _ROWS_AT_ONCE, n_slices), np.float32)
    for first in range(0, len(T), _ROWS_AT_ONCE):
        for r in range(_ROWS_AT_ONCE):
            i = first + r
            if i >= len(T):
                z[:, :, r], t[:, :, r] = 0, 0
                continue
            for v in range(n_views):
                _deinterleave(spectrum[i, v], z[v, 0, r], z[v, 1, r])
                for part in range(2):
                    for f in range(n_slices):
                        t[v, part, r, f] = z[v, part, r, f] + multiplier[i, part, v, f]
                _interleave(t[v, 0, r], t[v, 1, r], T[i, v])
        for u in range(n_views):
            for v in range(n_views):
                _add_products(z[u], t[v], cross[0, u, v], cross[1, u, v])
                if v <= u:
                    _add_products(t[u], t[v], gram[0, u, v], gram[1, u, v])


def complete_gram(lower: np.ndarray) -> np.ndarray:
    """Return Hermitian planes from their lower triangle."""
    above = np.triu(np.ones(lower.shape[1:3]), 1)[:, :, None]
    return lower + np.array([1, -1]).reshape(2, 1, 1, 1) * above * lower.transpose(0, 2, 1, 3)


@kernel
def _add_products(x: np.ndarray, y: np.ndarray, real: np.ndarray, imaginary: np.ndarray) -> None:
    """Add conj(x) y, summed over a few rows, in the precision of the sums."""
    number = real.dtype.type
    for f in range(len(real)):
        re, im = real[f], imaginary[f]
        for r in range(_ROWS_AT_ONCE):
            a, b = number(x[0, r, f]), number(x[1, r, f])
            c, d = number(y[0, r, f]), number(y[1, r, f])
            re += a * c + b * d
            im += a * d - b * c
        real[f], imaginary[f] = re, im


@kernel
def _deinterleave(pairs: np.ndarray, real: np.ndarray, imaginary: np.ndarray) -> None:
    for f in range(len(real)):
        real[f], imaginary[f] = pairs[np.uint64(2 * f)], pairs[np.uint64(2 * f + 1)]


@kernel
def _interleave(real: np.ndarray, imaginary: np.ndarray, pairs: np.ndarray) -> None:
    for f in range(len(real)):
        pairs[np.uint64(2 * f)], pairs[np.uint64(2 * f + 1)] = real[f], imaginary[f]


def _matrices(planes: np.ndarray) -> np.ndarray:
    return (planes[0] + 1j * planes[1]).transpose(2, 0, 1)


def _multiplicity(m: int) -> np.ndarray:
    """Return how many of the m slices each stored slice stands for."""
    frequency = np.arange(m // 2 + 1)
    return np.where((frequency == 0) | (2 * frequency == m), 1.0, 2.0)
