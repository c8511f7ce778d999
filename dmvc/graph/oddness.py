"""How much farther a sample is from some exemplars than samples usually are.

With nearest_v its cosine with a near exemplar, over the views v that it has,

    oddness = sum_v w_v (median_v - nearest_v) / spread_v / sqrt(sum_v w_v^2).
"""

from collections.abc import Callable, Sequence

import numpy as np

from dmvc.data.views import Matrix
from dmvc.preprocessing.prepared import PreparedViews

_TILE_ROWS = 256


def nearest_cosines(
    compare: Sequence[Callable[[Matrix], np.ndarray]], samples: PreparedViews, rank: int = 1
) -> np.ndarray:
    """Return rows x views: the highest cosine with an exemplar, or that of a later rank, or -1.

    ``compare[v]`` gives rows' cosines with the exemplars of view v.
    """
    nearest = np.full(samples.mask.shape, -1.0)
    for v, view in enumerate(samples.views):
        rows = np.flatnonzero(samples.mask[:, v])
        for start in range(0, len(rows), _TILE_ROWS):
            tile = rows[start : start + _TILE_ROWS]
            cosine = compare[v](view[tile])
            for _ in range(min(rank - 1, cosine.shape[1])):
                cosine[np.arange(len(tile)), cosine.argmax(axis=1)] = -1
            nearest[tile, v] = cosine.max(axis=1, initial=-1)
    return nearest


def usual_nearness(nearest: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return (2, views): the median of `nearest` (rows, views), and its spread to the low tenth."""
    quantiles = [
        np.quantile(cosine[has], [0.1, 0.5]) if has.any() else [-2, 0]
        for cosine, has in zip(nearest.T, mask.T, strict=True)
    ]
    low, medians = np.array(quantiles).T
    return np.stack([medians, np.maximum(medians - low, 1e-4)])


def oddness_of(
    nearest: np.ndarray, mask: np.ndarray, view_weights: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Return each row's oddness, from `nearest` (rows, views) and the `usual_nearness`."""
    medians, spreads = usual
    weights = mask * view_weights.astype(float)
    return np.vecdot(weights, (medians - nearest) / spreads) / np.linalg.norm(weights, axis=1)
