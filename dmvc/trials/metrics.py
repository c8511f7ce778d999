"""Agreement between clusters and known classes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from dmvc.errors import InputError

METRICS = ("acc", "nmi", "ari", "purity")


def score(labels_true: Any, labels_pred: Any) -> dict[str, float]:
    """Return the ACC, NMI, ARI and purity of a clustering; 1 is perfect.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        Known classes, as numbers or text. Samples with None or NaN are left out.
    labels_pred : array of shape (n_samples,)
        Clusters. A sample in cluster -1, None or NaN was not placed. It is wrong for ACC and
        purity, and for NMI and ARI it is alone in a cluster, so it agrees with no other sample.

    Returns
    -------
    dict
        ``acc`` (under the best one-to-one matching of clusters to classes), ``nmi`` (normalised
        by the arithmetic mean), ``ari`` (a little under 0 when worse than chance) and ``purity``.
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
    classes, clusters = class_codes(classes[known]), clusters[known]
    placed = ~pd.isna(clusters)
    placed[placed] = clusters[placed] != -1
    clusters = class_codes(clusters)
    clusters[~placed] = len(clusters) + np.arange((~placed).sum())
    table = contingency_matrix(classes[placed], clusters[placed])
    return {
        "acc": float(table[linear_sum_assignment(table, maximize=True)].sum() / len(classes)),
        "nmi": float(normalized_mutual_info_score(classes, clusters)),
        "ari": float(adjusted_rand_score(classes, clusters)),
        "purity": float(table.max(axis=0, initial=0).sum() / len(classes)),
    }


def class_codes(labels: np.ndarray) -> np.ndarray:
    """Number the classes from 0 in order of appearance, with -1 where the class is unknown."""
    return pd.factorize(labels)[0]


def _vector(labels: Any) -> np.ndarray:
    # NumPy would turn the NaN in a list of names into the class "nan".
    return np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
