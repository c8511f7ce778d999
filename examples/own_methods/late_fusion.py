"""A method as a plain function, which `dmvc trials` calls in its own process."""

import numpy as np
from sklearn.cluster import KMeans


def cluster(views, mask, n_clusters, seed):
    """Cluster each view alone, and then the samples by their memberships."""
    kmeans = KMeans(n_clusters, n_init=5, random_state=seed)
    memberships = []
    for X, observed in zip(views, mask.T, strict=True):
        found = np.eye(n_clusters)[kmeans.fit_predict(X[observed])]
        memberships.append(np.tile(found.mean(axis=0), (len(X), 1)))
        memberships[-1][observed] = found
    return kmeans.fit_predict(np.hstack(memberships))
