"""k-means on the embedding of the watched rows."""

import warnings
from typing import Any

import numpy as np
from scipy import linalg

from dmvc.partition.assignment import assign


def find_centres(F: np.ndarray, n_clusters: int, seed: int, starts: int = 10) -> np.ndarray:
    """Return the best centres of several random starts."""
    return _fit(F, min(n_clusters, len(F)), n_init=starts, random_state=seed)


def pivot_centres(F: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the centres that k-means reaches from the most nearly orthogonal rows.

    Unlike a random start, this gives a small cluster as good a chance as a large one.
    """
    pivots = linalg.qr(F[:, :n_clusters].T, mode="r", pivoting=True)[1][:n_clusters]
    return _fit(F, len(pivots), init=F[pivots], n_init=1)


def follow_labels(F: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and centres that k-means reaches in a new embedding from the old labels."""
    present = np.unique(labels)
    start = np.stack([F[labels == label].mean(axis=0, dtype=np.float64) for label in present])
    centres = _fit(F, len(present), init=start, n_init=1)
    return present[assign(F, centres)[0]], centres


def _fit(F: np.ndarray, n_clusters: int, **options: Any) -> np.ndarray:
    # Workers load this module with their tasks, and never need scikit-learn's second of imports.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Too few distinct points are reported once, about the final labels.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(n_clusters, **options).fit(F.astype(np.float64)).cluster_centers_
