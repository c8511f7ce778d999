"""The leading right singular vectors of a matrix."""

import numpy as np

from dmvc.data.views import Matrix, is_sparse

#: With up to this many columns for each axis, decomposing their Gram matrix is quickest.
_COLUMNS_PER_AXIS = 4
_POWER_STEPS = 3


def leading_axes(X: Matrix, count: int, mean: np.ndarray | None = None) -> np.ndarray:
    """Return (d, up to count): about the leading directions of X - mean, for float32 X (n, d)."""
    d = X.shape[1]
    if mean is None:
        mean = np.zeros(d, np.float32)
    if d <= _COLUMNS_PER_AXIS * count and not is_sparse(X):
        centred = X - mean
        return _falling_eigenvectors(centred.T @ centred)[:, :count]
    basis = np.random.default_rng(0).standard_normal((d, min(count, d)), np.float32)
    for _ in range(_POWER_STEPS):
        basis = _orthonormal(X.T @ (X @ basis - mean @ basis))
    scores = X @ basis - mean @ basis
    return basis @ _falling_eigenvectors(scores.T @ scores)


def _falling_eigenvectors(gram: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(gram.astype(np.float64))[1][:, ::-1].astype(np.float32)


def _orthonormal(B: np.ndarray) -> np.ndarray:
    """Return a basis of a tall matrix's columns. Its Gram matrix gives one far sooner than QR."""
    B = B.astype(np.float64)
    squares, rotation = np.linalg.eigh(B.T @ B)
    floor = max(1e-12 * squares[-1], 1e-30)
    return (B @ (rotation / np.sqrt(np.maximum(squares, floor)))).astype(np.float32)
