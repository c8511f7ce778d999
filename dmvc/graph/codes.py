"""Prepared samples as short rows of whole numbers, which an index can sort, store and compare.

A unit vector becomes whole numbers of length `SCALE`. Sums of their products stay under 2^24, so
float32 matrix products are exact, and no result depends on how rows are put into blocks.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmvc.compiled import kernel
from dmvc.data.matrices import Matrix, to_dense, unit_rows
from dmvc.graph.similarity import FLOOR
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.serialization import stored_as

SCALE = 3000
#: A view with more columns than this is projected on so many of its leading singular vectors.
WIDEST_CODE, PROJECTED_WIDTH = 1024, 256
#: Each sample's mean and deviation of distance are taken to this many fixed samples.
REFERENCE_ROWS = 512
_TILE_ROWS = 128
_CENTRE = np.float32(0.83)


@stored_as("projections edges reference")
@dataclass(frozen=True)
class Coder:
    """Turns prepared samples into codes: int16 rows of their views' values, and of `statistics`."""

    #: Per view, features x width; None if the view is used as it is.
    projections: list[np.ndarray | None]
    #: View v has the columns from ``edges[v]`` to ``edges[v + 1]``.
    edges: list[int]
    reference: np.ndarray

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

        The last two are of the log distances to the reference. All are 0 for a missing view.
        """
        tail = np.ascontiguousarray(codes[:, self.edges[-1] :]).view("<f4")
        return np.ascontiguousarray(tail.T).reshape(3, len(self.projections), len(codes))

    def encode(self, samples: PreparedViews) -> np.ndarray:
        """Return the codes of some samples, as (rows, width)."""
        codes = np.zeros((len(samples), self.width), "<i2")
        statistics = np.zeros((len(samples), 3, len(self.projections)), "<f4")
        for v, (view, projection) in enumerate(zip(samples.views, self.projections, strict=True)):
            rows = view[has := np.flatnonzero(samples.mask[:, v])]
            rows = to_dense(rows) if projection is None else unit_rows(rows @ projection)
            codes[has, self.columns[v]] = rows = np.rint(SCALE * rows).astype(np.float32)
            # A row that lies wholly outside the projection is equally far from all others.
            squares = np.einsum("ij,ij->i", rows, rows)
            statistics[has, 0, v] = halves = np.where(squares > 0, squares, SCALE**2) / 2
            if len(self.reference):
                statistics[has, 1:, v] = self._moments(rows, halves, v)
        codes[:, self.edges[-1] :] = statistics.reshape(len(samples), -1).view("<i2")
        return codes

    def _moments(self, rows: np.ndarray, halves: np.ndarray, v: int) -> np.ndarray:
        others = self.statistics(self.reference)[0, v]
        values, others = (
            self.values(self.reference)[others > 0, self.columns[v]],
            others[others > 0],
        )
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
    """Return ln(1 - cosine + FLOOR), less a constant, by the series of 2 artanh.

    Unlike a call of the logarithm it vectorises. On this range it is right to 1e-4.
    """
    x = ((half - product) + other) * np.float32(1 / SCALE**2) + np.float32(FLOOR)
    z = (x - _CENTRE) / (x + _CENTRE)
    y = z * z
    tail = np.float32(2 / 5) + y * (np.float32(2 / 7) + y * np.float32(2 / 9))
    return z * (np.float32(2) + y * (np.float32(2 / 3) + y * tail))


@kernel
def _moments(products: np.ndarray, halves: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    m = len(others)
    for i in range(len(products)):
        total, squares, half = np.float32(0), np.float32(0), halves[i]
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
    zero, half, m = np.float32(0), np.float32(0.5), K.shape[2]
    d = np.empty(m, np.float32)
    for v in range(len(K)):
        at = 0
        for row in rows:
            at += own[0, v, row] > 0
        for i in range(len(rows) - 1, -1, -1):
            length, mean, inverse = own[0, v, rows[i]], own[1, v, rows[i]], own[2, v, rows[i]]
            if length > 0:
                at -= 1
                for j in range(m):
                    d[j] = _log_distance(K[v, at, j], length, other[0, v, j])
                for j in range(m):
                    both = (mean - d[j]) * inverse + (other[1, v, j] - d[j]) * other[2, v, j]
                    K[v, i, j] = half * both if other[0, v, j] > 0 else zero
