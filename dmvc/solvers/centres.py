"""k-means on the embedding of the watched rows."""

import warnings

import numpy as np
from scipy import linalg
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from dmvc.kernels.assignment import assign


def find_centres(F: np.ndarray, n_clusters: int, seed: int, starts: int = 10) -> np.ndarray:
    """Return the best centres of several random starts."""
    return _fit(KMeans(min(n_clusters, len(F)), n_init=starts, random_state=seed), F)


def pivot_centres(F: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the centres that k-means reaches from the most nearly orthogonal rows.

    Unlike a random start, this gives a small cluster as good a chance as a large one.
    """
    pivots = linalg.qr(F[:, :n_clusters].T, mode="r", pivoting=True)[1][:n_clusters]
    return _fit(KMeans(len(pivots), init=F[pivots], n_init=1), F)


def follow_labels(F: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and centres that k-means reaches in a new embedding from the old labels."""
    present = np.unique(labels)
    start = np.stack([F[labels == label].mean(axis=0, dtype=np.float64) for label in present])
    centres = _fit(KMeans(len(present), init=start, n_init=1), F)
    return present[assign(F, centres)[0]], centres


def _fit(kmeans: KMeans, F: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # Too few distinct points are reported once, about the final labels.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return kmeans.fit(F.astype(np.float64)).cluster_centers_
