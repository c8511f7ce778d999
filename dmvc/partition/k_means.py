"""Weighted k-means on the unit rows of a graph's leading eigenvectors."""

from typing import NamedTuple

import numpy as np

from dmvc.compiled import kernel
from dmvc.data.views import unit_rows
from dmvc.partition.communities import renumbered
from dmvc.partition.spectral import pivot_rows

_ROWS_PER_CLUSTER = 2
#: The steps end once one moves under this share of the rows.
_SETTLED = 0.001
_TILE_CELLS = 2**16
_FARTHEST = np.float32(1e30).view(np.int32)


class Means(NamedTuple):
    """The clusters that k-means has reached."""

    labels: np.ndarray
    #: The mean squared distance to the centre.
    spread: float
    #: The mean of 1 - (distance to the centre) / (distance to the next).
    separation: float


def best_means(
    F: np.ndarray, weights: np.ndarray, start: np.ndarray, steps: int, n_restarts: int = 0
) -> Means:
    """Return the best k-means of unit rows F (n, d): from labels, from pivots or at random."""
    k = start.max() + 1
    seeds = [F[pivot_rows(F[:, :k])]]
    if n_restarts:
        from sklearn.cluster import kmeans_plusplus  # Workers need not wait for scikit-learn.

        seeds += [kmeans_plusplus(F, k, random_state=seed)[0] for seed in range(n_restarts)]
    starts = [start, *(_nearest(F, each)[0] for each in seeds)]
    found = [_lloyd(F, weights, labels, steps) for labels in starts]
    return min(found, key=lambda each: (-each.labels.max(), each.spread))


def finer_means(F: np.ndarray, weights: np.ndarray, coarser: np.ndarray, steps: int) -> Means:
    """Return k-means of unit rows F (n, k), from the labels of fewer clusters and eigenvectors.

    Finding pivots among all rows would take most of the time. They are found among the old means,
    the pivots of the added eigenvectors, which part the new clusters from the old, and a few rows.
    """
    centres = unit_rows(_centres(F, weights, coarser))
    some = F[:: max(len(F) // (_ROWS_PER_CLUSTER * F.shape[1]), 1)]
    pool = np.vstack([centres, F[pivot_rows(F[:, len(centres) :])], some])
    return _lloyd(F, weights, _nearest(F, pool[pivot_rows(pool)])[0], steps)


def extended(
    means: Means, some: tuple[np.ndarray, np.ndarray], F: np.ndarray, weights: np.ndarray
) -> Means:
    """Return for all rows the k-means of `some`, which are a part of F and its weights."""
    if len(means.labels) == len(F):
        return means
    return _measured(*_nearest(F, _centres(*some, means.labels)), weights)


def _lloyd(F: np.ndarray, weights: np.ndarray, labels: np.ndarray, steps: int) -> Means:
    """Move each row to the nearest mean, up to `steps` times."""
    for _ in range(steps):
        before = labels
        centres = _centres(F, weights, labels)
        found = _nearest(F, centres)
        labels = found[0]
        if np.mean(labels != before) < _SETTLED:
            break
    return _measured(*found, weights)


def _measured(labels: np.ndarray, squares: np.ndarray, weights: np.ndarray) -> Means:
    nearest, second = squares
    ratios = np.sqrt(nearest / second.clip(1e-12))
    spread, separation = np.average([nearest, 1 - ratios], axis=1, weights=weights).tolist()
    return Means(renumbered(labels), spread, separation)


def _centres(F: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels, weights).astype(np.float32)
    sums = np.zeros((len(sizes), F.shape[1]), np.float32)
    _add_rows(F, weights.astype(np.float32), labels.astype(np.int32, copy=False), sums)
    return sums[sizes > 0] / sizes[sizes > 0, None]


def _nearest(F: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest centre, and (2, n): its squared distances from the nearest two."""
    labels = np.empty(len(F), np.int32)
    squares = np.empty((len(F), 2), np.int32)
    offsets = 1 + np.vecdot(centres, centres)
    targets = -2 * centres.T
    step = max(_TILE_CELLS // len(centres), 256)
    for start in range(0, len(F), step):
        tile = slice(start, start + step)
        _two_least(F[tile] @ targets, offsets, labels[tile], squares[tile])
    return labels, squares.view(np.float32).clip(0).T


@kernel
def _add_rows(F: np.ndarray, weights: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(F)):
        k = np.uint32(labels[i])
        weight = weights[i]
        for p in range(F.shape[1]):
            sums[k, p] += weight * F[i, p]


@kernel
def _two_least(
    products: np.ndarray, offsets: np.ndarray, labels: np.ndarray, squares: np.ndarray
) -> None:
    """Find the least two of each row's ``products + offsets``, as the bits of their float32.

    Positive floats rise as their bits do, and only the minimum of whole numbers vectorises.
    """
    k = len(offsets)
    bits = np.empty(k, np.int32)
    for i in range(len(products)):
        least = second = _FARTHEST
        best = np.int32(k)
        for j in range(k):
            bits[j] = np.float32(products[i, j] + offsets[j]).view(np.int32)
            least = min(least, bits[j])
        for j in range(k):
            best = min(best, np.int32(j) if bits[j] == least else np.int32(k))
        for j in range(k):
            second = min(second, bits[j] if np.int32(j) != best else _FARTHEST)
        labels[i] = best
        squares[i, 0] = least
        squares[i, 1] = second
