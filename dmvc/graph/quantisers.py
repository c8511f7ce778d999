"""The index's two quantisers: rows as short whole numbers, and k-means with missing views.

A unit vector becomes whole numbers of length `SCALE`. Sums of their products stay under 2^24, so
float32 matrix products are exact, and no result depends on how rows are put into blocks.

A sample's distance to a centroid runs over the views that the sample has. So samples with
different views are routed alike, which an index per view, or of mean-filled rows, does not do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage

from dmvc.compiled import kernel
from dmvc.data.views import Matrix, row_lengths, scale_rows, to_dense, unit_rows
from dmvc.graph.anchors import FLOOR, PAIR_FACTORS, Anchors, relative_log
from dmvc.graph.completion import Completion
from dmvc.graph.neighbours import ABSENT, keep_largest
from dmvc.graph.worth_completing import pays
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.serialization import stored_as

SCALE = 3000
#: A view with more columns than this is projected on its leading singular vectors.
WIDEST_CODE = 1024
PROJECTED_WIDTH = 256
#: Each sample's mean and deviation of distance are taken to this many fixed samples.
REFERENCE_ROWS = 512
_TILE_ROWS = 128


@stored_as("projections edges reference completion")
@dataclass(frozen=True)
class Coder:
    """Turns prepared samples into codes: int16 rows of their views' values, and of `statistics`."""

    #: Per view, features x width; None if the view is used as it is.
    projections: list[np.ndarray | None]
    #: View v has the columns from ``edges[v]`` to ``edges[v + 1]``.
    edges: list[int]
    reference: np.ndarray
    #: Estimates the missing views, once they are projected.
    completion: Completion | None = None

    @classmethod
    def learn(cls, sample: PreparedViews, seed: int) -> "Coder":
        """Learn from a shuffled sample."""
        projections = [
            _projection(view[has], seed) if view.shape[1] > WIDEST_CODE else None
            for view, has in zip(sample.views, sample.mask.T, strict=True)
        ]
        widths = [
            (v if p is None else p).shape[1] for v, p in zip(sample.views, projections, strict=True)
        ]
        coder = cls(projections, np.cumsum([0, *widths]).tolist(), np.zeros(0))
        # However rare a view is, some of the reference has it.
        early = (np.cumsum(sample.mask, axis=0) <= REFERENCE_ROWS // 8) & sample.mask
        rows = np.argsort(~early.any(axis=1), kind="stable")[:REFERENCE_ROWS]
        return replace(coder, reference=coder.encode(sample[rows]))

    def completing(
        self, donors: PreparedViews, doubts: bool, sample: PreparedViews, mask: np.ndarray
    ) -> "Coder":
        """Return the coder that completes samples from some shuffled ones, if that pays.

        That is tested on a fair `sample` of all, whose `mask` is given.
        """
        if len(donors.views) < 2:
            return self
        donors = self.project(donors)
        completion = Completion.of(donors, doubts)
        tested = Anchors.of(self.project(sample), np.arange(len(sample)))
        if not pays(completion, tested, sample.preprocessing, mask):
            return self
        return replace(self, completion=completion.sparing_rare_kinds(donors))

    @staticmethod
    def projects(widths: list[int]) -> bool:
        """Tell whether any view of these widths is projected."""
        return max(widths) > WIDEST_CODE

    @property
    def width(self) -> int:
        """The length of a code."""
        return self.edges[-1] + 6 * len(self.projections)

    @property
    def columns(self) -> list[slice]:
        """The columns of each view."""
        return list(map(slice, self.edges, self.edges[1:]))

    def values(self, codes: np.ndarray) -> np.ndarray:
        """Return all views' values in float32, as (rows, edges[-1]); 0 for a missing view."""
        return codes[:, : self.edges[-1]].astype(np.float32)

    def statistics(self, codes: np.ndarray) -> np.ndarray:
        """Return (3, views, rows): half the squared length, the mean and 1 / the deviation.

        The first is negative for an estimate, and the others are of the log distances to the
        reference. All are 0 for a missing view that has no estimate.
        """
        tail = np.ascontiguousarray(codes[:, self.edges[-1] :]).view("<f4")
        return tail.T.copy().reshape(3, len(self.projections), len(codes))

    def project(self, samples: PreparedViews) -> PreparedViews:
        """Return the samples with their wide views projected. Each row keeps its length."""
        views = [
            view if P is None else scale_rows(unit_rows(view @ P), row_lengths(view))
            for view, P in zip(samples.views, self.projections, strict=True)
        ]
        return replace(samples, views=views)

    def encode(self, samples: PreparedViews) -> np.ndarray:
        """Return the codes of some samples, as (rows, width)."""
        samples = self.project(samples)
        if self.completion:
            samples = self.completion.complete(samples)
        codes = np.zeros((len(samples), self.width), "<i2")
        statistics = np.zeros((len(samples), 3, len(self.projections)), "<f4")
        for v, view in enumerate(samples.views):
            has = np.flatnonzero(samples.mask[:, v] | (row_lengths(view) > 0))
            is_estimate = ~samples.mask[has, v]
            rows = np.rint(SCALE * to_dense(view[has])).astype(np.float32)
            codes[has, self.columns[v]] = rows
            # What an estimate lacks of length 1, or a row that lies wholly outside the projection,
            # is equally far from all others.
            squares = np.einsum("ij,ij->i", rows, rows)
            halves = np.where(is_estimate | (squares == 0), SCALE**2, squares) / 2
            statistics[has, 0, v] = np.where(is_estimate, -halves, halves)
            if len(self.reference):
                moments = self._moments(rows, halves, v)
                moments[is_estimate, 1] *= np.sqrt(squares[is_estimate]) / SCALE
                statistics[has, 1:, v] = moments
        codes[:, self.edges[-1] :] = statistics.reshape(len(samples), -1).view("<i2")
        return codes

    def decode(self, codes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each view's unit rows, with zeros where it was not measured, and the mask."""
        mask = self.statistics(codes)[0].T > 0
        factors = mask / np.float32(SCALE)
        return [codes[:, at] * factors[:, [v]] for v, at in enumerate(self.columns)], mask

    def _moments(self, rows: np.ndarray, halves: np.ndarray, v: int) -> np.ndarray:
        others = self.statistics(self.reference)[0, v]
        values = self.values(self.reference)[others > 0, self.columns[v]]
        others = others[others > 0]
        moments = np.zeros((len(rows), 2), np.float32)
        for start in range(0, len(rows) if len(others) else 0, _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            _moments(rows[tile] @ values.T, halves[tile], others, moments[tile])
        return moments


def _projection(rows: Matrix, seed: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd  # workers need not wait for scikit-learn

    width = min(PROJECTED_WIDTH, rows.shape[0])
    vectors = randomized_svd(rows.astype(np.float32), width, n_iter=3, random_state=seed)[2]
    return np.ascontiguousarray(vectors.T)


@kernel
def _log_distance(product: np.float32, half: np.float32, other: np.float32) -> np.float32:
    """Return ln(1 - cosine + FLOOR), less a constant."""
    return relative_log(((half - product) + other) * np.float32(1 / SCALE**2) + np.float32(FLOOR))


@kernel
def _moments(products: np.ndarray, halves: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    m = len(others)
    for i in range(len(products)):
        total = np.float32(0)
        squares = np.float32(0)
        half = halves[i]
        for j in range(m):
            products[i, j] = _log_distance(products[i, j], half, others[j])
            total += products[i, j]
        out[i, 0] = mean = total / np.float32(m)
        for j in range(m):
            squares += (products[i, j] - mean) * (products[i, j] - mean)
        out[i, 1] = (m / squares) ** 0.5 if squares > 1e-10 * m else 0


@kernel
def standardise_products(
    K: np.ndarray, rows: np.ndarray, own: np.ndarray, other: np.ndarray
) -> None:
    """Turn products of codes, (views, len(rows), m), into the K of `standardise`, in place.

    `own` has the `statistics` of the samples that `rows` picks from, and `other` those of the m.
    In each view, the products of the rows that have it come first, with no gaps.
    """
    m = K.shape[2]
    d = np.empty(m, np.float32)
    # Half of K's factor for a row's estimate, and for its measured view.
    factors = np.empty((2, m), np.float32)
    for v in range(len(K)):
        for j in range(m):
            half = 0.5 * (other[0, v, j] != 0)
            is_measured = np.uint32(other[0, v, j] > 0)
            factors[0, j] = half * PAIR_FACTORS[0, is_measured]
            factors[1, j] = half * PAIR_FACTORS[1, is_measured]
        at = 0
        for row in rows:
            at += own[0, v, row] != 0
        for i in range(len(rows) - 1, -1, -1):
            length = own[0, v, rows[i]]
            mean = own[1, v, rows[i]]
            inverse = own[2, v, rows[i]]
            if length != 0:
                at -= 1
                kind = np.uint32(length > 0)
                for j in range(m):
                    d[j] = _log_distance(K[v, at, j], abs(length), abs(other[0, v, j]))
                for j in range(m):
                    both = (mean - d[j]) * inverse + (other[1, v, j] - d[j]) * other[2, v, j]
                    K[v, i, j] = both * factors[kind, j]


_TILE_POINTS = 256
_TILE_CELLS = 1024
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
        counts = np.maximum((halves != 0).sum(axis=1), 1)
        widths = np.diff(coder.edges)
        # This is the slope of K against the cosine.
        slopes = view_weights * (inverse * np.exp(-mean)).sum(axis=1) / counts + 1e-9
        scales = np.repeat(np.sqrt(slopes / slopes.sum()), widths).astype(np.float32)
        totals = codes[:, : coder.edges[-1]].sum(axis=0, dtype=np.int64)
        return cls(coder, scales, scales * totals / np.repeat(counts, widths))

    def points(self, codes: np.ndarray) -> np.ndarray:
        """Return (rows, d + views): the scaled values, and a 1 for each view that a row has."""
        points = np.empty((len(codes), len(self.scales) + len(self.coder.columns)), np.float32)
        _scale(np.ascontiguousarray(codes), self.scales, points)
        points[:, len(self.scales) :] = self.coder.statistics(codes)[0].T != 0
        return points

    def measured_points(self, views: list[Matrix], mask: np.ndarray) -> np.ndarray:
        """Return the `points` of projected unit rows, with no estimates and at little cost."""
        points = np.empty((len(mask), len(self.scales) + mask.shape[1]), np.float32)
        for view, columns in zip(views, self.coder.columns, strict=True):
            points[:, columns] = to_dense(view) * (SCALE * self.scales[columns])
        points[:, len(self.scales) :] = mask
        return np.rint(points, out=points)

    def targets(self, centroids: np.ndarray) -> np.ndarray:
        """Return rows whose product with a point is the larger, the nearer their centroid is."""
        values = centroids.astype(np.float32)
        squares = np.add.reduceat(values * values, self.coder.edges[:-1], axis=1)
        return np.hstack([values, -np.rint(squares / 2)])

    def centroids(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the int16 mean of each label in use, per view over the members that have it."""
        labels = np.unique(labels, return_inverse=True)[1]
        d = len(self.scales)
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
        where = np.zeros(best.shape, np.int32)
        rows = np.arange(len(points), dtype=np.int32)
        for start in range(0, len(points), _TILE_POINTS):
            tile = slice(start, start + _TILE_POINTS)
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
