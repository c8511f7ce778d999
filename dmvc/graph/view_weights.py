"""Let a sample of the rows show how to weigh the views and how to measure within each."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix
from dmvc.graph.agreement import nuisance_directions, view_reliability
from dmvc.graph.neighbours import Graphs, fused_neighbours
from dmvc.graph.similarity import mutual_similarities
from dmvc.preprocessing.preparation import CENTRED, Preparation, damp
from dmvc.preprocessing.sizing import Sampling, Shape

_FUSION = 0.65
_CLEAR_GAP = 0.08


def calibrate(
    preparations: list[Preparation],
    prepared: list[Matrix],
    mask: np.ndarray,
    order: np.ndarray,
    shape: Shape,
    sampling: Sampling,
) -> np.ndarray:
    """Return the views' weights, and bring their learned metrics into the first two arguments.

    `prepared` has zero rows for missing views, and `order` shuffles its rows.
    """
    weights = np.ones(len(prepared))
    centred = [v for v, each in enumerate(preparations) if each.kind in CENTRED]
    damped = centred if sampling.learn_metric else []
    weighs = sampling.weigh_views and len(prepared) > 1
    # Only rows with several views can test one by another.
    rows = order[np.argsort(mask[order].sum(axis=1) < 2, kind="stable")][: shape.calibrating]
    k = int(np.clip(len(rows) // shape.n_clusters, 6, 20))
    if len(rows) < 3 * k or not (weighs or damped):
        return weights
    views, mask = [view[rows] for view in prepared], mask[rows]
    K = mutual_similarities(views, mask)
    if weighs:
        weights, independent = view_reliability(views, K, mask, k, shape.n_clusters)
        # Views that agree may still show too few clusters, and an independent one the rest.
        if independent.any() and shape.n_clusters < len(rows):
            choices = (weights, np.where(independent, 1, weights))
            without, gap = (_eigengap(_graph(K, mask, w, k), shape.n_clusters) for w in choices)
            weights = choices[1] if gap > max(_CLEAR_GAP, 3 * without) else weights
    if damped:
        S = _graph(K, mask, weights, k)
    for v in damped:
        if (has := mask[:, v]).sum() >= 2 * k:
            directions = nuisance_directions(views[v][has], S[has][:, has])
            preparations[v] = replace(preparations[v], nuisance=directions)
            prepared[v] = damp(prepared[v], directions)
    return weights


def _graph(K: np.ndarray, mask: np.ndarray, weights: np.ndarray, k: int) -> sparse.csr_array:
    G, trust = Graphs.empty(len(mask), len(K), k), weights.astype(np.float32)
    present, own = np.ascontiguousarray(mask.T, np.float32), np.arange(len(mask), dtype=np.int32)
    fused_neighbours(K, mask, present, own, trust, _FUSION, k, G.columns, G.weights)
    return G.mean(len(mask), trust)


def _eigengap(S: sparse.csr_array, n_clusters: int) -> float:
    W = (S + S.T).toarray()
    root = np.maximum(W.sum(axis=1), 1e-12) ** -0.5
    values = np.linalg.eigvalsh(root[:, None] * W * root)
    return float(values[-n_clusters] - values[-n_clusters - 1])
