"""Leading eigenpairs of a symmetric operator that multiplies blocks of vectors."""

import warnings
from collections.abc import Callable

import numpy as np

from dmvc.errors import DataWarning

_DENSE_SIZE = 256
_MOST_ROUNDS = 40
#: A filter may favour the first eigenvector by e^16; more would drown the last in rounding.
_MOST_GAIN = 16.0


def leading_eigenpairs(
    multiply: Callable[[np.ndarray], np.ndarray],
    size: int,
    count: int,
    lowest: float,
    start: np.ndarray | None = None,
    tolerance: float = 1e-3,
    degree: int = 10,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues, falling, and their vectors, with a few spare ones.

    This is subspace iteration with a Chebyshev filter. Unlike Lanczos it starts warm, finds
    repeated eigenvalues, and needs few products, each of which may be a pass over a store.

    Parameters
    ----------
    multiply : callable
        The operator's product with a (size, width) float64 array.
    size, count : int
        The operator's size, and the number of pairs that must converge.
    lowest : float
        A lower bound of the spectrum.
    start : ndarray, optional
        The vectors that an earlier call returned for a nearby operator.
    tolerance : float
        The largest residual, relative to the first eigenvalue.
    degree : int
        The most products between two tests of the residual.
    """
    width = min(size, 8 * ((count + max(6, count // 5) + 7) // 8))
    if size <= max(_DENSE_SIZE, 3 * width):
        values, vectors = np.linalg.eigh(multiply(np.eye(size)))
        return values[::-1][:width], _signed(vectors[:, ::-1][:, :width])
    X = np.random.default_rng(0).standard_normal((size, width)) if start is None else start
    for _ in range(_MOST_ROUNDS):
        X = np.ascontiguousarray(np.linalg.qr(X)[0])
        AX = multiply(X)
        values, rotation = np.linalg.eigh(X.T @ AX)
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        vectors, AX = X @ rotation, AX @ rotation
        residuals = np.linalg.norm((AX - vectors * values)[:, :count], axis=0)
        if residuals.max() <= tolerance * values[0]:
            break
        X = _filtered(multiply, vectors, AX, lowest, values, degree)
    else:
        message = f"the eigensolver stopped after {_MOST_ROUNDS} rounds, short of its tolerance"
        warnings.warn(message, DataWarning, stacklevel=2)
    return values, _signed(vectors)


def _filtered(
    multiply: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    AX: np.ndarray,
    lowest: float,
    values: np.ndarray,
    degree: int,
) -> np.ndarray:
    """Apply a polynomial that is small below the last of `values` and grows fast above it."""
    radius = max(values[-1] - lowest, 1e-3) / 2
    centre = lowest + radius
    # Both operators in use have no eigenvalue above 1.
    gain = np.arccosh(max((1 - centre) / radius, 1.01))
    previous, current = X, (AX - centre * X) / radius
    for _ in range(min(degree, int(_MOST_GAIN / gain)) - 1):
        following = multiply(current)
        following -= centre * current
        following *= 2 / radius
        following -= previous
        previous, current = current, following
    return current


def _signed(vectors: np.ndarray) -> np.ndarray:
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.ascontiguousarray(vectors * np.sign(largest))
