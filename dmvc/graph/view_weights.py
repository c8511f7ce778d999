"""Let a sample of the rows show how to weigh the views, and how to measure within each."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.matrices import unit_rows
from dmvc.errors import InputError
from dmvc.graph.agreement import view_reliability
from dmvc.graph.lists import NeighbourLists
from dmvc.graph.metric import flattening, nuisance_directions
from dmvc.graph.neighbours import TILE_ROWS, fused_neighbours
from dmvc.graph.similarity import mutual_similarities
from dmvc.parameters import seed_of, whole
from dmvc.preprocessing.preparation import CENTRED, damp
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.preprocessing.sizing import calibration_rows

_FUSION = 0.65
_CLEAR_GAP = 0.08


def weigh_views(
    prepared: PreparedViews,
    n_clusters: int = 8,
    *,
    weigh: bool = True,
    learn_metric: bool = True,
    random_state: Any = 0,
) -> PreparedViews:
    """Weigh each view by how well it bears out the others, and learn a metric within it.

    Parameters
    ----------
    prepared : PreparedViews
        From `dmvc.preprocess`.
    n_clusters : int
        About how many clusters there are. It sets the size of the neighbourhoods.
    weigh : bool
        If False, every weight is 1.
    learn_metric, random_state
        As in `dmvc.TCGL`.

    Returns
    -------
    PreparedViews
        The same samples in the learned metric, with their ``view_weights``.
    """
    if not isinstance(prepared, PreparedViews):
        raise InputError("weigh_views takes what dmvc.preprocess returns")
    c, order = whole("n_clusters", n_clusters, 1), prepared.shuffled_rows(seed_of(random_state))
    views, preparations = list(prepared.views), list(prepared.preprocessing.preparations)
    # Only rows with several views can test one by another.
    rows = order[np.argsort(prepared.mask[order].sum(axis=1) < 2, kind="stable")]
    sample = prepared[rows[: calibration_rows(len(views))]]
    k, mask = int(np.clip(len(sample) // c, 6, 20)), sample.mask
    weigh &= len(views) > 1
    damped = [
        v
        for v, each in enumerate(preparations if learn_metric else ())
        if each.kind in CENTRED and not len(each.nuisance) and mask[:, v].sum() >= 2 * k
    ]
    if len(sample) < 3 * k or not (weigh or damped):
        return prepared
    for v in damped:
        if (factor := flattening(sample.views[v][mask[:, v]])) > 1:
            total = factor * preparations[v].flattening
            preparations[v] = replace(preparations[v], flattening=total)
            views[v] = unit_rows(np.column_stack([views[v][:, :-1], factor * views[v][:, -1]]))
            sample.views[v] = views[v][rows[: len(sample)]]
    K, weights = mutual_similarities(sample.views, mask), np.ones(len(views))
    if weigh:
        weights, independent = view_reliability(sample.views, K, mask, k, c)
        # Views that agree may still show too few clusters, and an independent one the rest.
        if independent.any() and c < len(sample):
            choices = (weights, np.where(independent, 1, weights))
            without, gap = (_eigengap(_graph(K, mask, w, k), c) for w in choices)
            weights = choices[1] if gap > max(_CLEAR_GAP, 3 * without) else weights
    S: Any = _graph(K, mask, weights, k) if damped else None
    for v in damped:
        directions = nuisance_directions(sample.views[v][has := mask[:, v]], S[has][:, has])
        preparations[v] = replace(preparations[v], nuisance=directions)
        views[v] = damp(views[v], directions)
    learned: dict = {"preparations": preparations, "view_weights": weights.astype(np.float32)}
    return replace(prepared, views=views, preprocessing=replace(prepared.preprocessing, **learned))


def _graph(K: np.ndarray, mask: np.ndarray, weights: np.ndarray, k: int) -> sparse.csr_array:
    weights, present = weights.astype(np.float32), np.ascontiguousarray(mask.T, np.float32)
    itself = np.arange(len(mask), dtype=np.int32)
    tiles = (slice(start, start + TILE_ROWS) for start in range(0, len(mask), TILE_ROWS))
    rows = np.ascontiguousarray(mask * weights)
    lists = [
        fused_neighbours(K[:, t].copy(), rows[t], present, itself[t], _FUSION, (k, k))
        for t in tiles
    ]
    return NeighbourLists.stack(lists).mean(len(mask), weights)


def _eigengap(S: sparse.csr_array, n_clusters: int) -> float:
    W = (S + S.T).toarray()
    root = np.maximum(W.sum(axis=1), 1e-12) ** -0.5
    values = np.linalg.eigvalsh(root[:, None] * W * root)
    return float(values[-n_clusters] - values[-n_clusters - 1])
