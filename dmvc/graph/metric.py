"""Learn, without labels, how to measure distances within one centred view."""

import numpy as np
from scipy import sparse

_MOST_DAMPED = 32
#: A direction is shrunk to 0.7 where neighbours vary by this share of their typical variance.
_DAMPING_ONSET = 0.5
#: A fall of the variance by these factors, after one or two components, starts and ends the
#: change from angles to distances. Views of images and text fall by up to about 3.
_CLIFF = (3.5, 6.0)


def flattening(X: np.ndarray) -> float:
    """Return a factor for the constant last column of unit rows X (rows, d), or 1 to leave it.

    Unit rows keep only the direction from the mean. Clusters along a line or in a plane, such as
    doses or stages, differ in their distance from it too. A constant of twice the rows' length
    makes cosines follow Euclidean distances.
    """
    if min(X.shape) < 8:
        return 1.0
    Z = X[:, :-1] / X[:, -1:]
    basis = Z.T @ np.random.default_rng(0).standard_normal((len(Z), 6))
    for _ in range(3):
        basis = np.linalg.qr(Z.T @ (Z @ basis))[0]
    variances = np.linalg.svd(Z @ basis, compute_uv=False) ** 2
    cliff = np.max(variances[:2] / np.maximum(variances[1:3], 1e-9 * variances[0]))
    length = np.sqrt(np.vdot(Z, Z) / len(Z))
    return float(np.float32(np.interp(cliff, _CLIFF, [1, max(2 * length, 1)])))


def nuisance_directions(X: np.ndarray, S: sparse.csr_array) -> np.ndarray:
    """Return B such that ``x - B'B x`` damps the directions in which neighbours in S differ most.

    Such directions, like lighting in photographs of faces, swamp the distances although they do
    not tell clusters apart. This partly whitens the scatter of the neighbours' differences.
    """
    W = (S + S.T).astype(np.float64)
    differences = W.sum(axis=1)[:, None] * X - W @ X
    trace = np.vdot(X, differences)
    if trace <= 1e-9 * len(X):
        return np.zeros((0, X.shape[1]))
    width = min(_MOST_DAMPED + 8, *X.shape)
    basis = X.T @ np.random.default_rng(0).standard_normal((len(X), width))
    for _ in range(2):
        basis = np.linalg.qr(X.T @ (differences @ basis))[0]
    variances, rotation = np.linalg.eigh((X @ basis).T @ (differences @ basis))
    variances = np.maximum(variances[::-1], 0)[: _MOST_DAMPED + 1]
    onset = _DAMPING_ONSET * (variances @ variances) / trace
    kept = np.sqrt((variances[-1] + onset) / (variances[:-1] + onset))
    return np.ascontiguousarray((basis @ rotation[:, ::-1][:, : len(kept)] * np.sqrt(1 - kept)).T)
