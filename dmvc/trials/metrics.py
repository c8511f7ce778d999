"""Agreement between clusters and known classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics import cluster

from dmvc.errors import InputError

METRICS = ("acc", "nmi", "ari", "purity")
ALL_METRICS = (*METRICS, "fscore", "precision", "recall", "ami")


def score(labels_true: Any, labels_pred: Any, metrics: Sequence[str] = METRICS) -> dict[str, float]:
    """Return scores of a clustering, by default ACC, NMI, ARI and purity; 1 is perfect.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        Known classes, as numbers or text. Samples with None or NaN are left out.
    labels_pred : array of shape (n_samples,)
        Clusters. A sample in cluster -1, None or NaN was not placed. It is wrong for ACC and
        purity, and for the others it is alone in a cluster, so it agrees with no other sample.
    metrics : list of str
        Any of `ALL_METRICS`.

    Returns
    -------
    dict
        ``acc`` (under the best one-to-one matching of clusters to classes), ``nmi`` (normalised
        by the arithmetic mean), ``ari`` (a little under 0 when worse than chance) and ``purity``;
        ``precision``, ``recall`` and their harmonic mean ``fscore``, over the pairs of samples that
        share a cluster or a class; and ``ami``, the NMI adjusted for chance.
    """
    classes, clusters = _vector(labels_true), _vector(labels_pred)
    if classes.ndim != 1 or classes.shape != clusters.shape:
        raise InputError(
            f"scores need one class and one cluster per sample, not shapes {classes.shape} "
            f"and {clusters.shape}"
        )
    known = ~pd.isna(classes)
    if not known.any():
        raise InputError("no sample has a known class, so there is nothing to score")
    classes, clusters = class_codes(classes[known]), cluster_codes(clusters[known])
    placed = clusters >= 0
    clusters[~placed] = len(clusters) + np.arange((~placed).sum())
    table = (
        cluster.contingency_matrix(classes[placed], clusters[placed], sparse=True)
        if placed.any()
        else (1, 1)
    )
    table = sparse.csr_array(table, dtype=np.int64)
    both, same_cluster = _pairs(table.data), _pairs(table.sum(axis=0))
    same_class = _pairs(np.bincount(classes))
    scores = {
        "acc": lambda: best_matching(table) / len(classes),
        "nmi": lambda: cluster.normalized_mutual_info_score(classes, clusters),
        "ari": lambda: cluster.adjusted_rand_score(classes, clusters),
        "purity": lambda: table.max(axis=0).sum() / len(classes),
        "fscore": lambda: 2 * both / max(same_cluster + same_class, 1),
        "precision": lambda: both / max(same_cluster, 1),
        "recall": lambda: both / max(same_class, 1),
        "ami": lambda: cluster.adjusted_mutual_info_score(classes, clusters),
    }
    return {name: float(scores[name]()) for name in metrics}


def cluster_codes(labels: np.ndarray) -> np.ndarray:
    """Number the clusters from 0 in order of appearance, with -1 for a sample not placed."""
    placed = ~pd.isna(labels)
    placed[placed] = labels[placed] != -1
    codes = np.full(len(labels), -1)
    codes[placed] = class_codes(labels[placed])
    return codes


def class_codes(labels: np.ndarray) -> np.ndarray:
    """Number the classes from 0 in order of appearance, with -1 where the class is unknown."""
    return pd.factorize(labels)[0]


def best_matching(table: sparse.csr_array) -> int:
    """Return the largest sum of a one-to-one matching, without a dense classes x clusters table."""
    # Every class must be matched, so each gets a spare cluster. Every pair counts one more.
    raised = sparse.csr_array((table.data + 1.0, table.indices, table.indptr), table.shape)
    offers = sparse.hstack([raised, sparse.eye_array(table.shape[0])], format="csr")
    pairs = min_weight_full_bipartite_matching(offers, maximize=True)
    return round(offers[pairs].sum()) - table.shape[0]


def _pairs(counts: np.ndarray) -> int:
    return int(np.sum(counts * (counts - 1)) // 2)


def _vector(labels: Any) -> np.ndarray:
    # NumPy would turn the NaN in a list of names into the class "nan".
    return np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
