"""Learn, without labels, how reliable each view is, and which of its directions are nuisance."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix, unit_rows
from dmvc.graph.neighbours import ABSENT, TILE_ROWS, largest
from dmvc.graph.similarity import mutual_similarities

#: The least weight, which still lets a sample be placed by its only view.
_LEAST_WEIGHT = 0.01
#: Independent views agree to within 0.05 of zero, and related ones by 0.3 or more.
_LEAST_AGREEMENT = 0.15
#: A view is taken to be as good as the best on this many samples besides those that test it.
_BENEFIT_OF_DOUBT = 1
#: Under this weight a view is either poor or about something else.
_DOUBTED_WEIGHT = 0.4
#: With this many clusters, coarse agreement counts as much as agreement on neighbours.
_COARSE_CLUSTERS = 4
_MOST_DAMPED = 32
#: A direction is shrunk to 0.7 where neighbours vary by this share of their typical variance.
_DAMPING_ONSET = 0.5


def view_reliability(
    views: list[Matrix], K: np.ndarray, mask: np.ndarray, k: int, n_clusters: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh each view by how near it finds the neighbours that the other views choose.

    A view can agree on neighbours and still impose a coarse split of its own. So the weight also
    has a power of the correlation of all its similarities with the others'. The power falls with
    the number of clusters, since coarse splits decide only where clusters are few.

    Parameters
    ----------
    views : list of matrices
        Prepared rows, with zero rows for missing views.
    K : float32 array (views, rows, rows)
        Their `mutual_similarities`.
    mask : bool array (rows, views)
    k : int
        Neighbours per row.
    n_clusters : int

    Returns
    -------
    weights : ndarray
        One per view. The largest is 1.
    independent : ndarray of bool
        The views that the others do not bear out, but that have structure of their own.
    """
    totals, counts = _agreement(K, mask, k)
    if apart := (totals <= _LEAST_AGREEMENT * counts).all():
        # No view bears out another, so the halves of each must bear out each other.
        halves = [_self_agreement(view, has, k) for view, has in zip(views, mask.T, strict=True)]
        totals, counts = np.transpose(halves)
    best = np.max(totals / (counts + _BENEFIT_OF_DOUBT))
    if best <= _LEAST_AGREEMENT:
        return np.ones(len(views)), np.zeros(len(views), bool)
    weights = (totals + _BENEFIT_OF_DOUBT * best) / (counts + _BENEFIT_OF_DOUBT)
    weights = np.maximum(weights / weights.max(), _LEAST_WEIGHT)
    independent = (weights < _DOUBTED_WEIGHT) & (not apart)
    for v in np.flatnonzero(independent):
        total, count = _self_agreement(views[v], mask[:, v], k)
        independent[v] = total >= _LEAST_AGREEMENT * count
    if not apart and len(views) > 2:
        correlations = _correlations(K, mask, weights.astype(np.float32))
        correlations[counts == 0] = correlations.max()
        weights *= np.maximum(correlations, 1e-3) ** min(_COARSE_CLUSTERS / n_clusters, 2)
    return np.maximum(weights / weights.max(), _LEAST_WEIGHT), independent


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


def _self_agreement(view: Matrix, present: np.ndarray, k: int) -> tuple[float, float]:
    """Return `_agreement` between two halves of a view. Its last column is the constant one."""
    last, mask = view.shape[1] - 1, np.column_stack([present, present])
    # The indicators of one category exclude each other, which is no evidence: they stay together.
    high = (view[:, :last] > 0).astype(np.float32)
    variable = np.r_[0, np.cumsum((high[:, 1:] * high[:, :-1]).sum(axis=0) > 0)]
    if variable[-1] == 0:
        return 0.0, 0.0
    # Each half goes without the rows' common scale, which would tie it to the other.
    halves = [
        unit_rows(view[:, np.r_[np.flatnonzero(variable % 2 == odd), last]]) for odd in (0, 1)
    ]
    totals, counts = _agreement(mutual_similarities(halves, mask), mask, k)
    return totals.mean(), counts.mean()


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
        own, others = K[v, rows] * shared, others * shared
        pairs = ((own, others), (own, own), (others, others))
        sums[:, v] += [np.vecdot(a, b).sum(dtype=float) for a, b in pairs]
    return sums[0] / np.sqrt(np.maximum(sums[1] * sums[2], 1e-30))


def _other_views(K: np.ndarray, mask: np.ndarray, weights: np.ndarray) -> Iterator[tuple]:
    """Yield a view, rows that have it, their fused K without it, and where that is defined."""
    present, tiny = mask.astype(np.float32), np.float32(_LEAST_WEIGHT / 2)
    for start in range(0, len(mask), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        fused, shared = np.tensordot(weights, K[:, tile], 1), present[tile] * weights @ present.T
        for v, weight in enumerate(weights):
            rows = start + np.flatnonzero(has := mask[tile, v])
            rest = shared[has] - weight
            others = (fused[has] - weight * K[v, rows]) / np.sqrt(np.maximum(rest, tiny))
            counted = (rest > tiny) & mask[:, v]
            counted[np.arange(len(rows)), rows] = False
            yield v, rows, others, counted
