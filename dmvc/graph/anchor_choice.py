"""Choose anchors that lie all over the data and have as many views as they can."""

import numpy as np

from dmvc.data.matrices import Matrix, transposed
from dmvc.graph.similarity import cosines, log_distances

_SEEDS_AT_ONCE = 128


def choose_anchors(views: list[Matrix], mask: np.ndarray, m: int) -> np.ndarray:
    """Return m rows of a shuffled pool of prepared rows, with zero rows for missing views.

    The first m rows are random seeds. Each gives way to the unused row with most views among
    its nearest, if that has more. Taking the rows with most views outright would leave out every
    class that lacks a view; random rows alone link the views too weakly at high missing rates.
    """
    n_views = mask.sum(axis=1)
    chosen, used = np.arange(m), np.arange(len(mask)) < m
    reach = min(max(2 * len(mask) // m, 2), len(mask) - 1)
    improvable = np.flatnonzero(n_views[:m] < n_views.max())
    views_t = [transposed(view) for view in views] if len(improvable) else []
    for first in range(0, len(improvable), _SEEDS_AT_ONCE):
        seeds = improvable[first : first + _SEEDS_AT_ONCE]
        for seed, near in zip(seeds, _nearest(views, views_t, mask, seeds, reach), strict=True):
            free = near[~used[near]]
            if len(free) and n_views[best := free[n_views[free].argmax()]] > n_views[seed]:
                chosen[seed], used[best] = best, True
    return _covering_every_view(chosen, mask)


def _nearest(
    views: list[Matrix], views_t: list[Matrix], mask: np.ndarray, seeds: np.ndarray, reach: int
) -> list[np.ndarray]:
    total, shared = np.zeros((2, len(seeds), len(mask)), np.float32)
    for view, view_t, present in zip(views, views_t, mask.T, strict=True):
        has = present[seeds]
        total[has] += log_distances(cosines(view[seeds[has]], view_t)) * present
        shared[has] += present
    distance = np.divide(total, shared, out=np.full_like(total, np.inf), where=shared > 0)
    nearest = np.argpartition(distance, reach, axis=1)[:, : reach + 1]
    return [
        near[np.argsort(row[near], kind="stable")][: np.isfinite(row[near]).sum()]
        for row, near in zip(distance, nearest, strict=True)
    ]


def _covering_every_view(chosen: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Give each view a fair number of anchors, however rare it is, in place of the last ones."""
    fair = max(len(chosen) // (2 * mask.shape[1]), 2)
    candidates = np.concatenate([chosen, np.setdiff1d(np.arange(len(mask)), chosen)])
    needed = np.zeros(len(candidates), bool)
    for present in mask[candidates].T:
        needed[np.flatnonzero(present)[:fair]] = True
    count = max(len(chosen), needed.sum())
    return np.sort(candidates[np.argsort(~needed, kind="stable")[:count]])
