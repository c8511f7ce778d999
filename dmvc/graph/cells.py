"""k-means with missing views, whose clusters are the cells of the index.

A sample's distance to a centroid runs over the views that the sample has. So samples with
different views are routed alike, which an index per view, or of mean-filled rows, does not do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage

from dmvc.compiled import kernel
from dmvc.graph.codes import Coder
from dmvc.graph.neighbours import ABSENT, keep_largest
from dmvc.runtime.serialization import stored_as

_TILE_ROWS, _TILE_CELLS = 256, 1024
_MOST_ORDERED = 1024


@stored_as("coder scales means")
@dataclass(frozen=True)
class Space:
    """All views side by side, each scaled by its weight and its sharpness, in whole numbers."""

    coder: Coder
    #: Per column: its factor, and the value of a centroid none of whose members has the view.
    scales: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, coder: Coder, view_weights: np.ndarray, codes: np.ndarray) -> "Space":
        """Scale the views so that distances follow the fused similarity of these codes."""
        halves, mean, inverse = coder.statistics(codes).astype(np.float64)
        counts, widths = np.maximum((halves > 0).sum(axis=1), 1), np.diff(coder.edges)
        # This is the slope of K against the cosine.
        slopes = view_weights * (inverse * np.exp(-mean)).sum(axis=1) / counts + 1e-9
        scales = np.repeat(np.sqrt(slopes / slopes.sum()), widths).astype(np.float32)
        totals = codes[:, : coder.edges[-1]].sum(axis=0, dtype=np.int64)
        return cls(coder, scales, scales * totals / np.repeat(counts, widths))

    def points(self, codes: np.ndarray) -> np.ndarray:
        """Return (rows, d + views): the scaled values, and a 1 for each view that a row has."""
        points = np.empty((len(codes), len(self.scales) + len(self.coder.columns)), np.float32)
        _scale(np.ascontiguousarray(codes), self.scales, points)
        points[:, len(self.scales) :] = self.coder.statistics(codes)[0].T > 0
        return points

    def targets(self, centroids: np.ndarray) -> np.ndarray:
        """Return rows whose product with a point is the larger, the nearer their centroid is."""
        values = centroids.astype(np.float32)
        squares = np.add.reduceat(values * values, self.coder.edges[:-1], axis=1)
        return np.hstack([values, -np.rint(squares / 2)])

    def centroids(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the int16 mean of each label in use, per view over the members that have it."""
        labels, d = np.unique(labels, return_inverse=True)[1], len(self.scales)
        members = sparse.csc_array(
            (np.ones(len(labels), np.float32), labels, np.arange(len(labels) + 1))
        )
        sums = members @ points
        counts = np.repeat(sums[:, d:], np.diff(self.coder.edges), axis=1)
        return np.rint(np.where(counts > 0, sums[:, :d] / counts.clip(1), self.means)).astype("i2")

    def k_means(
        self, points: np.ndarray, count: int, steps: int, assign: Callable | None = None
    ) -> np.ndarray:
        """Return up to `count` centroids of shuffled points.

        ``assign(cells)`` may stand in for finding each point's nearest cell.
        """
        # Seeds with many views tie the views together. Only the first rows compete, so that a
        # class which always lacks a view still gets some.
        n_views = points[: 2 * count, len(self.scales) :].sum(axis=1)
        seeds = np.argsort(-n_views, kind="stable")[:count]
        centroids = self.centroids(points[seeds], np.arange(len(seeds)))
        for _ in range(steps):
            cells = Cells(self, centroids)
            nearest = assign(cells) if assign else cells.nearest(points, 1)[:, 0]
            centroids = self.centroids(points, nearest)
        return centroids


@stored_as("space centroids")
@dataclass(frozen=True)
class Cells:
    """Centroids, of shape (cells, d), in a `Space`."""

    space: Space
    centroids: np.ndarray

    def __len__(self) -> int:
        return len(self.centroids)

    @cached_property
    def targets(self) -> np.ndarray:
        """See `Space.targets`."""
        return self.space.targets(self.centroids)

    def nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return each point's `count` nearest cells, nearest first."""
        best = np.full((len(points), min(count, len(self))), ABSENT)
        where, rows = np.zeros(best.shape, np.int32), np.arange(len(points), dtype=np.int32)
        for start in range(0, len(points), _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            for first in range(0, len(self), _TILE_CELLS):
                scores = points[tile] @ self.targets[first : first + _TILE_CELLS].T
                keep_largest(scores, rows[tile], first, best, where)
        return where

    def ordered(self, seed: int) -> "Cells":
        """Return the same cells with similar ones in a row, so that they share a shard."""
        if len(self) < 3:
            return self
        picked = np.random.default_rng(seed).permutation(len(self))[:_MOST_ORDERED]
        some = Cells(self.space, self.centroids[picked])
        rank = np.argsort(leaves_list(linkage(some.centroids.astype(float), "ward")))
        points = self.targets.copy()
        points[:, self.centroids.shape[1] :] = 1
        order = np.argsort(rank[some.nearest(points, 1)[:, 0]], kind="stable")
        return Cells(self.space, self.centroids[order])


@kernel
def _scale(codes: np.ndarray, scales: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(codes)):
        for j in range(len(scales)):
            points[i, j] = np.rint(np.float32(codes[i, j]) * scales[j])
