"""Let a sample of the rows show how to weigh the views, and how to measure within each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy import sparse
from scipy.sparse import issparse
from scipy.sparse.csgraph import connected_components

from dmvc.data.views import Matrix, unit_rows
from dmvc.errors import InputError
from dmvc.graph.anchors import mutual_similarities
from dmvc.graph.neighbours import ABSENT, TILE_ROWS, NeighbourLists, fused_neighbours, largest
from dmvc.parameters import seed_of, whole
from dmvc.preprocessing.kinds import CENTRED
from dmvc.preprocessing.preparation import damp
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.preprocessing.sizing import calibration_rows

_MOST_DAMPED = 32
#: A direction is shrunk to 0.7 where neighbours vary by this share of their typical variance.
_DAMPING_ONSET = 0.5
#: A fall of the variance by these factors, after one or two components, starts and ends the
#: change from angles to distances. Views of images and text fall by up to about 3.
_CLIFF = (3.5, 6.0)


def flattening(X: np.ndarray) -> float:
    """Return a factor for the constant last column of unit rows X (rows, d), or 1 to leave it.

    Unit rows keep only the direction from the mean. Clusters along a line or in a plane, such as
    doses or stages, differ in their distance from it too. A constant of twice the rows' length
    makes cosines follow Euclidean distances.
    """
    if min(X.shape) < 8:
        return 1.0
    Z = X[:, :-1] / X[:, -1:]
    basis = Z.T @ np.random.default_rng(0).standard_normal((len(Z), 6))
    for _ in range(3):
        basis = np.linalg.qr(Z.T @ (Z @ basis))[0]
    variances = np.linalg.svd(Z @ basis, compute_uv=False) ** 2
    cliff = np.max(variances[:2] / np.maximum(variances[1:3], 1e-9 * variances[0]))
    length = np.sqrt(np.vdot(Z, Z) / len(Z))
    return float(np.float32(np.interp(cliff, _CLIFF, [1, max(2 * length, 1)])))


def nuisance_directions(X: np.ndarray, S: sparse.csr_array) -> np.ndarray:
    """Return B such that ``x - B'B x`` damps the directions in which neighbours in S differ most.

    Such directions, like lighting in photographs of faces, swamp the distances although they do
    not tell clusters apart. This partly whitens the scatter of the neighbours' differences.
    """
    W = (S + S.T).astype(np.float64)
    differences = W.sum(axis=1)[:, None] * X - W @ X
    trace = np.vdot(X, differences)
    if trace <= 1e-9 * len(X):
        return np.zeros((0, X.shape[1]))
    width = min(_MOST_DAMPED + 8, *X.shape)
    basis = X.T @ np.random.default_rng(0).standard_normal((len(X), width))
    for _ in range(2):
        basis = np.linalg.qr(X.T @ (differences @ basis))[0]
    variances, rotation = np.linalg.eigh((X @ basis).T @ (differences @ basis))
    variances = np.maximum(variances[::-1], 0)[: _MOST_DAMPED + 1]
    onset = _DAMPING_ONSET * (variances @ variances) / trace
    kept = np.sqrt((variances[-1] + onset) / (variances[:-1] + onset))
    return np.ascontiguousarray((basis @ rotation[:, ::-1][:, : len(kept)] * np.sqrt(1 - kept)).T)


#: The least weight, which still lets a sample be placed by its only view.
_LEAST_WEIGHT = 0.01
#: Independent views agree to within 0.05 of zero, and related ones by 0.3 or more.
_LEAST_AGREEMENT = 0.15
#: Under this, on so many rows, views are as unrelated as if the rows of one had been shuffled.
_CHANCE_AGREEMENT = 0.08
_FEWEST_TESTS = 50
#: A view is taken to be as good as the best on this many samples besides those that test it.
_BENEFIT_OF_DOUBT = 1
#: Under this weight a view is either poor or about something else.
_DOUBTED_WEIGHT = 0.4
#: With this many clusters, coarse agreement counts as much as agreement on neighbours.
_COARSE_CLUSTERS = 4
#: Copies correlate this well over all pairs, and among each row's nearest. Views that only show
#: the same clusters pass the first test, but their noise within a cluster is their own.
_COPY_CORRELATION = 0.9
_LOCAL_CORRELATION = 0.6
#: This much in both tests shows that a sparse view has part of another's entries, as a paper's
#: references are among its links. A shared entry is far above chance, and would win all the weight.
_PART_CORRELATION = 0.3
#: Past this, views say the same, whatever little noise is their own.
_SAME_CORRELATION = 0.98


class Reliability(NamedTuple):
    """What the views show about each other. Every array has an entry per view."""

    #: The largest is 1.
    weights: np.ndarray
    #: The views that the others do not bear out, but that have structure of their own.
    independent: np.ndarray
    #: The views with structure of their own that agree with the others no more than by chance.
    unrelated: np.ndarray


def view_reliability(
    views: list[Matrix], K: np.ndarray, mask: np.ndarray, tied: np.ndarray, k: int, n_clusters: int
) -> Reliability:
    """Weigh each view by how near it finds the neighbours that the other views choose.

    A view can agree on neighbours and still impose a coarse split of its own. So the weight also
    has a power of the correlation of all its similarities with the others'. The power falls with
    the number of clusters, since coarse splits decide only where clusters are few. Copies of
    one view cannot bear each other out: they are tested as one view, and share its weight.

    Parameters
    ----------
    views : list of matrices
        Prepared rows, with zero rows for missing views.
    K : float32 array (views, rows, rows)
        Their `mutual_similarities`.
    mask : bool array (rows, views)
    tied : bool array (views,)
        The views that some rows lack because they have a placeholder there.
    k : int
        Neighbours per row.
    n_clusters : int
    """
    group = _copies(K, mask, np.array(list(map(issparse, views))))
    sizes = np.bincount(group)
    if len(sizes) in (1, len(views)):
        return _reliability(views, K, mask, tied, k, n_clusters)
    fullest = [np.argmax(mask.sum(axis=0) * (group == each)) for each in range(len(sizes))]
    some = ([views[v] for v in fullest], K[fullest], mask[:, fullest], tied[fullest])
    weights, independent, unrelated = _reliability(*some, k, n_clusters)
    weights = (weights / np.sqrt(sizes))[group]
    weights = np.maximum(weights / weights.max(), _LEAST_WEIGHT)
    return Reliability(weights, independent[group], unrelated[group])


def _copies(K: np.ndarray, mask: np.ndarray, is_sparse: np.ndarray) -> np.ndarray:
    """Return a group per view, which it shares with the views that repeat it."""
    present = mask.astype(np.float32)
    itself = np.arange(len(mask))
    # A row is no pair with itself. Copying K is slow, so its diagonals are set aside for a while.
    diagonals = K[:, itself, itself]
    K[:, itself, itself] = 0
    flat = K.reshape(len(K), -1)
    # squares[u, v] sums K_u^2 over the pairs that v has too.
    squares = np.stack([((each * each) @ present * present).sum(axis=0) for each in K])
    correlation = flat @ flat.T / np.sqrt(np.maximum(squares * squares.T, 1e-30))
    K[:, itself, itself] = diagonals
    are_sparse = np.outer(is_sparse, is_sparse)
    np.fill_diagonal(correlation, 0)
    alike = correlation > np.where(are_sparse, _PART_CORRELATION, _COPY_CORRELATION)
    copies = np.zeros(correlation.shape, bool)
    # Testing each view against the first that is like it, and the likest, keeps this linear.
    pairs = {*enumerate(alike.argmax(axis=1)), *enumerate(correlation.argmax(axis=1))}
    for u, v in {(min(pair), max(pair)) for pair in pairs}:
        both = np.flatnonzero(mask[:, u] & mask[:, v])
        if alike[v, u] and len(both) > 30:
            nearest = both[largest(K[u][both].take(both, axis=1), 11)[1][:, 1:]]
            a, b = (K[w][both[:, None], nearest] for w in (u, v))
            a = a - a.mean(axis=1, keepdims=True)
            b = b - b.mean(axis=1, keepdims=True)
            least = _PART_CORRELATION if are_sparse[u, v] else _LOCAL_CORRELATION
            locally = np.vdot(a, b) > least * norm(a) * norm(b)
            copies[u, v] = locally or correlation[u, v] > _SAME_CORRELATION
    return connected_components(copies, directed=False)[1]


def _reliability(
    views: list[Matrix], K: np.ndarray, mask: np.ndarray, tied: np.ndarray, k: int, n_clusters: int
) -> Reliability:
    totals, counts = _agreement(K, mask, k)
    unrelated = (counts >= _FEWEST_TESTS) & (totals < _CHANCE_AGREEMENT * counts)
    apart = (totals <= _LEAST_AGREEMENT * counts).all()
    if apart:
        # No view bears out another, so the halves of each must bear out each other.
        halves = [_self_agreement(view, mask[:, v], tied[v], k) for v, view in enumerate(views)]
        totals, counts = np.transpose(halves)
        unrelated &= totals > _LEAST_AGREEMENT * counts
        # Beside views of noise, a good view has nothing to agree with.
        unrelated &= unrelated.sum() > 1
    best = np.max(totals / (counts + _BENEFIT_OF_DOUBT))
    if best <= _LEAST_AGREEMENT:
        return Reliability(np.ones(len(views)), *np.zeros((2, len(views)), bool))
    weights = (totals + _BENEFIT_OF_DOUBT * best) / (counts + _BENEFIT_OF_DOUBT)
    weights = np.maximum(weights / weights.max(), _LEAST_WEIGHT)
    independent = (weights < _DOUBTED_WEIGHT) & (not apart)
    for v in np.flatnonzero(independent):
        total, count = _self_agreement(views[v], mask[:, v], tied[v], k)
        independent[v] = total >= _LEAST_AGREEMENT * count
    if not apart:
        unrelated &= independent
    if not apart and len(views) > 2:
        correlations = _correlations(K, mask, weights.astype(np.float32))
        correlations[counts == 0] = correlations.max()
        weights *= np.maximum(correlations, 1e-3) ** min(_COARSE_CLUSTERS / n_clusters, 2)
    return Reliability(np.maximum(weights / weights.max(), _LEAST_WEIGHT), independent, unrelated)


def _self_agreement(view: Matrix, present: np.ndarray, tied: bool, k: int) -> tuple[float, float]:
    """Return `_agreement` between two halves of a view. Its last column is the constant one.

    In a `tied` view, the rows with a placeholder count as tests that have shown nothing.
    """
    n_tied = np.sum(~present) if tied else 0
    last = view.shape[1] - 1
    mask = np.column_stack([present, present])
    # The indicators of one category exclude each other, which is no evidence: they stay together.
    high = (view[:, :last] > 0).astype(np.float32)
    variable = np.r_[0, np.cumsum((high[:, 1:] * high[:, :-1]).sum(axis=0) > 0)]
    if variable[-1] == 0:
        return 0.0, n_tied
    # Each half goes without the rows' common scale, which would tie it to the other.
    halves = [
        unit_rows(view[:, np.r_[np.flatnonzero(variable % 2 == odd), last]]) for odd in (0, 1)
    ]
    totals, counts = _agreement(mutual_similarities(halves, mask), mask, k)
    return totals.mean(), counts.mean() + n_tied


def _agreement(K: np.ndarray, mask: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Sum, per view, each row's mean K to its neighbours by the other views; count those rows."""
    totals, counts = np.zeros((2, len(K)))
    for v, rows, others, shared in _other_views(K, mask, np.ones(len(K), np.float32)):
        best, where = largest(np.where(shared, others, ABSENT), k + 1)
        # With few candidates the nearest are no choice at all.
        chosen = (best[:, k] > ABSENT) & (best[:, 0] > best[:, k])
        excess = best[chosen, :k] - best[chosen, k:]
        own = K[v, rows[chosen, None], where[chosen, :k]]
        totals[v] += ((excess * own).sum(axis=1) / excess.sum(axis=1)).sum(dtype=float)
        counts[v] += chosen.sum()
    return totals, counts


def _correlations(K: np.ndarray, mask: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the cosine of each view's K with the other views' fused K, over shared pairs."""
    sums = np.zeros((3, len(K)))
    for v, rows, others, shared in _other_views(K, mask, weights):
        own = K[v, rows] * shared
        others = others * shared
        pairs = ((own, others), (own, own), (others, others))
        sums[:, v] += [np.vecdot(a, b).sum(dtype=float) for a, b in pairs]
    return sums[0] / np.sqrt(np.maximum(sums[1] * sums[2], 1e-30))


def _other_views(K: np.ndarray, mask: np.ndarray, weights: np.ndarray) -> Iterator[tuple]:
    """Yield a view, rows that have it, their fused K without it, and where that is defined."""
    present = mask.astype(np.float32)
    tiny = np.float32(_LEAST_WEIGHT / 2)
    for start in range(0, len(mask), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        fused = np.tensordot(weights, K[:, tile], 1)
        shared = present[tile] * weights @ present.T
        for v, weight in enumerate(weights):
            has = mask[tile, v]
            rows = start + np.flatnonzero(has)
            rest = shared[has] - weight
            others = (fused[has] - weight * K[v, rows]) / np.sqrt(np.maximum(rest, tiny))
            counted = (rest > tiny) & mask[:, v]
            counted[np.arange(len(rows)), rows] = False
            yield v, rows, others, counted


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
    c = whole("n_clusters", n_clusters, 1)
    order = prepared.shuffled_rows(seed_of(random_state), distinct=True)
    views = list(prepared.views)
    preparations = list(prepared.preprocessing.preparations)
    # Only rows with several views can test one by another.
    rows = order[np.argsort(prepared.mask[order].sum(axis=1) < 2, kind="stable")]
    sample = prepared[rows[: calibration_rows(len(views))]]
    k = int(np.clip(len(sample) // c, 6, 20))
    mask = sample.mask
    weigh &= len(views) > 1
    damped = [
        v
        for v, each in enumerate(preparations if learn_metric else ())
        if each.kind in CENTRED and not len(each.nuisance) and mask[:, v].sum() >= 2 * k
    ]
    if len(sample) < 3 * k or not (weigh or damped):
        return prepared
    for v in damped:
        factor = flattening(sample.views[v][mask[:, v]])
        if factor > 1:
            total = factor * preparations[v].flattening
            preparations[v] = replace(preparations[v], flattening=total)
            views[v] = unit_rows(np.column_stack([views[v][:, :-1], factor * views[v][:, -1]]))
            sample.views[v] = views[v][rows[: len(sample)]]
    K = mutual_similarities(sample.views, mask)
    weights = np.ones(len(views))
    unrelated = np.zeros(len(views), bool)
    if weigh:
        tied = np.array([len(each.placeholders) > 0 for each in preparations])
        weights, independent, unrelated = view_reliability(sample.views, K, mask, tied, k, c)
        # Views that agree may still show too few clusters, and an independent one the rest.
        if independent.any() and c < len(sample):
            choices = (weights, np.where(independent, 1, weights))
            without, gap = (_eigengap(_graph(K, mask, w, k), c) for w in choices)
            weights = choices[1] if gap > max(_CLEAR_GAP, 3 * without) else weights
    S: Any = _graph(K, mask, weights, k) if damped else None
    for v in damped:
        has = mask[:, v]
        directions = nuisance_directions(sample.views[v][has], S[has][:, has])
        preparations[v] = replace(preparations[v], nuisance=directions)
        views[v] = damp(views[v], directions)
    learned = replace(
        prepared.preprocessing,
        preparations=preparations,
        view_weights=weights.astype(np.float32),
        unrelated=np.flatnonzero(unrelated).tolist(),
    )
    return replace(prepared, views=views, preprocessing=learned)


def _graph(K: np.ndarray, mask: np.ndarray, weights: np.ndarray, k: int) -> sparse.csr_array:
    weights = weights.astype(np.float32)
    present = np.ascontiguousarray(mask.T, np.float32)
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
