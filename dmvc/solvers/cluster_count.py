"""The evidence that neighbour graphs hold for each number of clusters.

Each measure misleads alone. The eigengap is erratic and likes two clusters; so does the
separation, since any cloud splits cleanly in a space of two eigenvectors; modularity gives two
clusters at most a half, and hardly falls when a true cluster is cut up. The score is their
product, which is high only where all three are.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from dmvc.kernels.assignment import assign
from dmvc.kernels.eigen import leading_eigenpairs
from dmvc.kernels.matrices import unit_rows

#: Every number up to this one is a candidate. Past it, one is taken from each band of 10%.
_EVERY_UP_TO, _BAND = 30, 1.1
_LLOYD_STEPS = 10


def weigh_candidates(
    graphs: Sequence[sparse.csr_array], candidates: Sequence[int], thin: bool
) -> list[dict]:
    """Return each candidate's eigengap, separation, modularity and score.

    Parameters
    ----------
    graphs : list of square matrices
        Graphs of the same samples. Each measure is averaged over them.
    candidates : list of int
        Ascending, and below the number of samples.
    thin : bool
        Among large candidates, keep only those with the widest eigengap of their band.
    """
    symmetric = [sparse.csr_array(S + S.T, dtype=np.float64) for S in graphs]
    spectra = [_spectrum(W, candidates[-1] + 1) for W in symmetric]
    gaps = np.mean([-np.diff(values) for values, _ in spectra], axis=0).clip(0)
    rows = []
    for k in _thinned(candidates, gaps) if thin else candidates:
        measures = [_measure(W, U[:, :k]) for W, (_, U) in zip(symmetric, spectra, strict=True)]
        separation, modularity = np.mean(measures, axis=0).tolist()
        gap = float(gaps[k - 1])
        # The root gives the gap, which varies a hundredfold, no more say than the others.
        score = separation * max(modularity, 0) * gap**0.5
        evidence = {"eigengap": gap, "separation": separation, "modularity": modularity}
        rows.append({"n_clusters": int(k), "score": score} | evidence)
    best = max(row["score"] for row in rows) or 1
    return [row | {"score": row["score"] / best} for row in rows]


def _spectrum(W: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    root = sparse.diags_array(np.maximum(W.sum(axis=1), 1e-12) ** -0.5)
    normalised = sparse.csr_array(root @ W @ root)
    values, vectors = leading_eigenpairs(normalised.__matmul__, W.shape[0], count, -1.0)
    return values[:count], vectors[:, :count]


def _thinned(candidates: Sequence[int], gaps: np.ndarray) -> list[int]:
    bands: dict[int, list[int]] = {}
    for k in candidates:
        band = -k if k <= _EVERY_UP_TO else int(np.log(k / _EVERY_UP_TO) / np.log(_BAND))
        bands.setdefault(band, []).append(k)
    return [max(band, key=lambda k: gaps[k - 1]) for band in bands.values()]


def _measure(W: sparse.csr_array, vectors: np.ndarray) -> tuple[float, float]:
    """Cluster by k eigenvectors, and return the mean confidence and the modularity."""
    (n, k), F = vectors.shape, unit_rows(vectors.copy())
    # Pivoting picks one sample from each cluster, so k-means needs no random starts.
    centres = F[linalg.qr(vectors.T, mode="r", pivoting=True)[1][:k]]
    for _ in range(_LLOYD_STEPS):
        labels = (F @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = sparse.csr_array((np.ones(n), (labels, np.arange(n))), shape=(k, n))
        centres = members @ F / np.maximum(members.sum(axis=1), 1)[:, None]
    between = (members @ W @ members.T).toarray() / W.sum()
    modularity = np.trace(between) - (between.sum(axis=1) ** 2).sum()
    return float(assign(F, centres)[1].mean()), float(modularity)
