"""k-means on the embedding of the watched rows."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from dmvc.kernels.assignment import assign

_STARTS = 10


def find_centres(F: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Return the best centres of several starts."""
    return _fit(KMeans(min(n_clusters, len(F)), n_init=_STARTS, random_state=seed), F)


def follow_labels(F: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the labels that k-means settles on in a new embedding, starting from the old ones."""
    present = np.unique(labels)
    start = np.stack([F[labels == label].mean(axis=0, dtype=np.float64) for label in present])
    return present[assign(F, _fit(KMeans(len(present), init=start, n_init=1), F))[0]]


def _fit(kmeans: KMeans, F: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # Too few distinct points are reported once, about the final labels.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return kmeans.fit(F.astype(np.float64)).cluster_centers_
