"""Let a sample of the rows show how to weigh the views and how to measure within each."""

from dataclasses import replace

import numpy as np

from dmvc.kernels.calibration import nuisance_directions, view_reliability
from dmvc.kernels.matrices import Matrix
from dmvc.kernels.neighbours import Graphs, fused_neighbours
from dmvc.kernels.preparation import CENTRED, Preparation, damp
from dmvc.kernels.similarity import mutual_similarities
from dmvc.solvers.sizing import Sampling, Shape

_FUSION = 0.65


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
        weights = view_reliability(views, K, mask, k, shape.n_clusters)
    if damped:
        G = Graphs.empty(len(rows), len(views), k)
        present, own = np.ascontiguousarray(mask.T, np.float32), np.arange(len(rows), dtype="int32")
        trust = weights.astype(np.float32)
        fused_neighbours(K, mask, present, own, trust, _FUSION, k, G.columns, G.weights)
        S = G.mean(len(rows), trust)
    for v in damped:
        if (has := mask[:, v]).sum() >= 2 * k:
            directions = nuisance_directions(views[v][has], S[has][:, has])
            preparations[v] = replace(preparations[v], nuisance=directions)
            prepared[v] = damp(prepared[v], directions)
    return weights
