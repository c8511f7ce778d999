"""Leiden's communities of a symmetric graph: at a resolution, in a given number, or as they come.

The degrees of the graph W are in samples: a sample's degree is about 1, and a node that stands for
many samples has their sum.
"""

from typing import Any

import numpy as np
from graspologic_native import leiden_csr
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dmvc.errors import InputError
from dmvc.parameters import number
from dmvc.partition.normalised_cut import cohesion, contract, merge_down, move_nodes

#: The resolutions that are tried, per cluster asked for. A cluster with a share s of the samples
#: is cut in two from a resolution of about 0.1 / s if it is long, and of 0.6 / s if it is round.
_RESOLUTIONS = (1 / 8, 1 / 4, 1 / 2, 1)
#: Past this many links, the resolutions share one finer partition as their start.
_MOST_DIRECT_LINKS, _FEWEST_NODES_EACH = 400_000, 30
_MOST_SURPLUS = 500
#: A plateau keeps its number of communities, to this share, while the resolution doubles twice.
_PLATEAU = 0.02
#: Without a plateau, a further cluster must add this much cohesion. Halving a ball adds less.
_WORTH = 0.55
_SMALLEST_VOLUME = 5


def checked_resolution(resolution: Any, n_clusters: int | None) -> float | None:
    """Return the parameter, which rules out a number of clusters."""
    if resolution is None:
        return None
    if n_clusters:
        raise InputError("give n_clusters or resolution, not both: one decides the other")
    return number("resolution", resolution, 1e-6, 1e5)


def communities(
    W: sparse.csr_array, n_clusters: int | None, resolution: float | None, seed: int
) -> tuple[np.ndarray, float | None]:
    """Return each node's cluster, and the resolution that was given or chosen, if any."""
    if n_clusters:
        return into_clusters(W, n_clusters, seed), None
    if resolution:
        return leiden(W, resolution, seed, 2), resolution
    labels = leiden(W, resolution := choose_resolution(W, seed), seed, 2)
    # Communities of a few samples join others.
    between = contract(W, labels)
    count = max(np.sum(between.sum(axis=1) >= _SMALLEST_VOLUME), 1)
    return merge_down(between, count, _SMALLEST_VOLUME)[labels], resolution


def leiden(W: sparse.csr_array, resolution: float, seed: int, rounds: int = 1) -> np.ndarray:
    """Return the communities that maximise sum_k (assoc_k - resolution vol_k^2 / vol)."""
    n, loops = W.shape[0], W.diagonal()
    if not W.nnz:
        return np.arange(n)
    if len(looped := np.flatnonzero(loops)):
        # The library leaves loops out of the degrees. A twin that hangs on the node stands in.
        shape = (n, len(looped))
        twins = sparse.csr_array((loops[looped] / 2, (looped, np.arange(len(looped)))), shape)
        W = sparse.block_array([[W - sparse.diags_array(loops), twins], [twins.T, None]]).tocsr()
    parts = (W.indptr.astype(np.int64), W.indices.astype(np.int32), W.data.astype(np.float64))
    found = leiden_csr(*parts, W.shape[0], resolution, iterations=rounds, seed=seed + 1)[1]
    return np.unique([found[node] for node in range(n)], return_inverse=True)[1]


def smallest_volume(n_samples: float, n_clusters: int) -> float:
    """Return tau, under which a detached group is not worth a cluster; see `cohesion`."""
    return float(np.clip(0.04 * n_samples / n_clusters, 2, 15))


def into_clusters(W: sparse.csr_array, n_clusters: int, seed: int) -> np.ndarray:
    """Return exactly `n_clusters` clusters, or one per node if there are fewer nodes.

    Communities of several resolutions are merged down to that number, and the most cohesive
    result wins. Setting the resolution by their count alone would let every small detached group
    take a cluster, and merging the smallest would swallow a rare group.
    """
    if (c := n_clusters) >= W.shape[0]:
        return np.arange(W.shape[0])
    tau, part = smallest_volume(W.sum(), c), connected_components(W, directed=False)[1]
    kept = (np.bincount(part, W.sum(axis=1)) >= tau)[part]
    if kept.all() or kept.sum() < c:
        return _most_cohesive(W, c, tau, seed)
    # Many detached scraps would add up to one flawless cluster, so they join the largest later.
    labels = _most_cohesive(W[kept][:, kept], c, tau, seed)
    whole = np.full(len(kept), np.bincount(labels, W.sum(axis=1)[kept]).argmax())
    whole[kept] = labels
    return whole


def _most_cohesive(W: sparse.csr_array, c: int, tau: float, seed: int) -> np.ndarray:
    fine = np.arange(W.shape[0])
    is_large = W.nnz > _MOST_DIRECT_LINKS and len(fine) > _FEWEST_NODES_EACH * c
    if is_large and (finer := leiden(W, 4 * c, seed)).max() >= c:
        fine = finer
    coarse, starts, offers = contract(W, fine), [], []
    for share in _RESOLUTIONS:
        if (start := leiden(coarse, share * c, seed)).max() + 1 >= c:
            starts.append(start)
        # Finer starts would only be merged back, which takes long if they are many.
        if start.max() + 1 - c > _MOST_SURPLUS:
            break
    for start in starts or [_finer(coarse, c, seed)]:
        between = contract(coarse, start)
        labels = move_nodes(between, merge_down(between, c, tau), tau)[start]
        offers.append(move_nodes(coarse, labels, tau))
    best = max(offers, key=lambda labels: cohesion(coarse, labels, tau))
    return move_nodes(W, best[fine], tau)


def choose_resolution(W: sparse.csr_array, seed: int) -> float:
    """Return a resolution on the finest plateau from 1 up, or else the best one up to 1."""
    # Above the number of nodes nothing is joined, which would look like a plateau.
    highest = max(min(W.sum() / _SMALLEST_VOLUME, W.shape[0]), 1)
    resolutions, counts, worth = 2.0 ** np.arange(int(np.log2(highest)), -6, -1), [], []
    for resolution in resolutions:
        W = contract(W, leiden(W, resolution, seed))
        volume = W.sum(axis=1)
        counts.append(np.sum(volume >= _SMALLEST_VOLUME))
        kept = W.diagonal() / (volume + _SMALLEST_VOLUME)
        worth.append(np.sum((kept - _WORTH)[volume >= _SMALLEST_VOLUME]))
    for at in np.flatnonzero(resolutions >= 1):
        level = counts[at : at + 3]
        if np.ptp(level) <= _PLATEAU * level[0] and level[0] > 1 and worth[at] > 0:
            return float(resolutions[at + 1])
    low = np.flatnonzero(resolutions <= 1)
    return float(resolutions[low[np.argmax(np.take(worth, low))]])


def _finer(W: sparse.csr_array, n_clusters: int, seed: int) -> np.ndarray:
    for share in (2, 4, 16):
        if (labels := leiden(W, share * n_clusters, seed)).max() + 1 >= n_clusters:
            return labels
    return np.arange(W.shape[0])
