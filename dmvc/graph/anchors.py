"""Anchors: the samples that every other is compared with, their similarity, and their choice."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.views import (
    Matrix,
    are_nearly_parallel,
    csr_parts,
    row_lengths,
    to_dense,
    transposed,
)
from dmvc.errors import InputError
from dmvc.graph.neighbours import TILE_ROWS
from dmvc.preprocessing.hashing import place_of
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.runtime.serialization import stored_as

_SMALLEST_DEVIATION = 1e-5
#: Keeps one view's near-duplicates from outvoting what the other views say.
FLOOR = 0.3
_CENTRE = np.float32(0.83)
_LOG_CENTRE = np.log(_CENTRE)
_SERIES = tuple(np.float32(2 / power) for power in range(15, 0, -2))
#: An estimate lacks the noise that makes some measured pairs look closest, so it would seldom be
#: linked to one. This factor on such a pair's similarity gives it about its due share.
_MIXED_PAIR = 1.1
#: By whether each of the two is measured.
PAIR_FACTORS = np.array([[1, _MIXED_PAIR], [_MIXED_PAIR, 1]], np.float32)
#: From this width on, rows are rounded to so many steps. Their float32 products are then exact,
#: twice as quick, and within 0.0003 of the cosine. In few columns near rows differ by less.
_WIDE = 64
_STEPS = 4000


def cosines(rows: Matrix, anchors_t: Matrix) -> np.ndarray:
    """Return the cosines of unit rows with transposed unit anchors.

    BLAS rounds differently for different block shapes. In float64 that difference vanishes when
    the result is rounded to float32, so that neighbours do not depend on the blocks.
    """
    if getattr(rows, "format", None) == getattr(anchors_t, "format", None) == "csr":
        product = np.zeros((rows.shape[0], anchors_t.shape[1]))
        _add_sparse_product(csr_parts(rows), csr_parts(anchors_t), product)
        return product
    return to_dense(rows @ anchors_t)


def cosines_with(anchors_t: Matrix) -> Callable[[Matrix], np.ndarray]:
    """Return the quickest function that gives rows' `cosines` with these, the same in any block."""
    if sparse.issparse(anchors_t) or anchors_t.shape[0] < _WIDE or are_nearly_parallel(anchors_t.T):
        return partial(cosines, anchors_t=anchors_t)
    return partial(_rounded_cosines, _whole(anchors_t))


def _rounded_cosines(whole_t: np.ndarray, rows: Matrix) -> np.ndarray:
    products = _whole(rows) @ whole_t
    products *= np.float32(_STEPS**-2)
    return products


def _whole(rows: Matrix) -> np.ndarray:
    return np.rint(to_dense(rows) * _STEPS).astype(np.float32)


def log_distances(cosine: np.ndarray) -> np.ndarray:
    """Return ``ln(1 - cosine + 0.3)`` in float32: the negative of the similarity."""
    distance = np.empty(cosine.shape, np.float32)
    _log_distances(np.ascontiguousarray(cosine).ravel(), distance.ravel())
    return distance


@kernel
def relative_log(x: np.float32) -> np.float32:
    """Return ln(x / 0.83) for x from 0.3 to 2.3, by the series of 2 artanh, to within 1e-6.

    Unlike a call of the logarithm it vectorises.
    """
    z = (x - _CENTRE) / (x + _CENTRE)
    total = np.float32(0)
    for coefficient in _SERIES:
        total = total * (z * z) + coefficient
    return z * total


def row_moments(distance: np.ndarray, present: np.ndarray, anchor_index: np.ndarray) -> np.ndarray:
    """Return (2, rows): each row's mean and 1 / deviation over the other present anchors."""
    moments = np.zeros((2, len(distance)), np.float32)
    _row_moments(distance, present, present.sum(dtype=float), anchor_index, moments)
    return moments


def mutual_similarities(views: list[Matrix], mask: np.ndarray) -> np.ndarray:
    """Return K of all pairs of some prepared rows, as (views, rows, rows); see `standardise`."""
    K = np.zeros((len(views), len(mask), len(mask)), np.float32)
    for v, view in enumerate(views):
        places = np.flatnonzero(mask[:, v])
        present = mask[:, v].astype(np.float32)
        distance = log_distances(cosines(view[places], transposed(view)))
        by_column = np.zeros((2, len(mask)), np.float32)
        by_column[:, places] = moments = row_moments(distance, present, places.astype(np.int32))
        standardise(distance, moments, by_column, present, places, K[v])
    return K


@kernel
def standardise(
    distance: np.ndarray,
    row: np.ndarray,
    column: np.ndarray,
    present: np.ndarray,
    places: np.ndarray,
    K: np.ndarray,
) -> None:
    """Write ``K[places]``: K_ij = ((mean_i - d_ij) / sd_i + (mean_j - d_ij) / sd_j) / 2.

    `distance` is (rows, m), and `row` and `column` are the `row_moments` of the samples and of
    the anchors. K is multiplied by each anchor's entry in `present`, which is 0 without the view.
    """
    half = np.float32(0.5)
    for i in range(len(distance)):
        mean = row[0, i]
        inverse = row[1, i]
        at = places[i]
        for j in range(distance.shape[1]):
            by_column = (column[0, j] - distance[i, j]) * column[1, j]
            K[at, j] = half * present[j] * ((mean - distance[i, j]) * inverse + by_column)


@kernel
def _add_sparse_product(left: tuple, right: tuple, product: np.ndarray) -> None:
    (indptr, features, values) = left
    (indptr_t, anchors_t, values_t) = right
    for i in range(len(product)):
        row = product[i]
        for at in range(indptr[i], indptr[i + 1]):
            first = indptr_t[features[at]]
            last = indptr_t[features[at] + 1]
            value = values[at]
            for other in range(np.uint64(first), np.uint64(last)):
                row[np.uint32(anchors_t[other])] += value * values_t[other]


@kernel
def _log_distances(cosine: np.ndarray, distance: np.ndarray) -> None:
    for j in range(len(cosine)):
        x = np.float32(1 - cosine[j]) if cosine[j] < 1 else np.float32(0)
        distance[j] = relative_log(x + np.float32(FLOOR)) + _LOG_CENTRE


@kernel
def _row_moments(
    distance: np.ndarray, present: np.ndarray, n: float, anchor_index: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(distance)):
        count = n
        total = 0.0
        squares = 0.0
        for j in range(distance.shape[1]):
            value = np.float64(distance[i, j] * present[j])
            total += value
            squares += value * value
        if anchor_index[i] >= 0 and present[anchor_index[i]] > 0:
            value = np.float64(distance[i, anchor_index[i]])
            count = count - 1
            total = total - value
            squares = squares - value * value
        if count > 0:
            out[0, i] = mean = total / count
            variance = squares / count - mean * mean
            out[1, i] = 1 / math.sqrt(variance) if variance > _SMALLEST_DEVIATION**2 else 0


_SEEDS_AT_ONCE = 128
#: So many anchors show an anchor's mean distance to within 3% of its deviation.
_MOMENT_ROWS = 1024


@stored_as("features_t present hashes rows is_completed")
@dataclass(frozen=True)
class Anchors:
    """The m anchors' prepared views, in a shuffled order."""

    #: Per view, features x m, with zeros for the anchors that lack it.
    features_t: list[Matrix]
    #: Views x m, 1 where an anchor has the view.
    present: np.ndarray
    hashes: np.ndarray
    #: Their rows in the data that was fitted.
    rows: np.ndarray
    #: Whether `features_t` has estimates in place of the zeros.
    is_completed: bool = False

    @classmethod
    def of(cls, prepared: PreparedViews, rows: np.ndarray) -> "Anchors":
        """Return these prepared samples, which have these rows in the input, as anchors."""
        present = np.ascontiguousarray(prepared.mask.T, np.float32)
        features_t = list(map(transposed, prepared.views))
        return cls(features_t, present, prepared.hashes, rows, prepared.is_completed)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def filled(self) -> np.ndarray:
        """Views x m, 1 where an anchor has a view or an estimate of it."""
        return np.ones_like(self.present) if self.is_completed else self.present

    @cached_property
    def _cosines(self) -> list[Callable[[Matrix], np.ndarray]]:
        return list(map(cosines_with, self.features_t))

    def cosines(self, rows: Matrix, v: int) -> np.ndarray:
        """Return the cosines of unit rows with all anchors in one view, the same in any block."""
        return self._cosines[v](rows)

    def first_of(self, v: int, count: int) -> tuple["Anchors", np.ndarray]:
        """Return up to the first `count` that have view v, in it alone, and each anchor's place."""
        index = np.flatnonzero(self.present[v])[:count]
        places = np.full(len(self), -1, np.int32)
        places[index] = np.arange(len(index))
        features_t = [transposed(self.view_rows(v, index))]
        present = np.ones((1, len(index)), np.float32)
        return Anchors(features_t, present, self.hashes[index], self.rows[index]), places

    def view_rows(self, v: int, index: np.ndarray) -> Matrix:
        """Return some anchors as prepared rows of one view."""
        rows = self.features_t[v][:, index].T
        return sparse.csr_array(rows) if sparse.issparse(rows) else rows

    def as_samples(self, index: np.ndarray, preprocessing: Preprocessing) -> PreparedViews:
        """Return some anchors as prepared samples."""
        views = [self.view_rows(v, index) for v in range(len(self.present))]
        mask = self.present.T[index] > 0
        return PreparedViews(views, mask, self.hashes[index], preprocessing, self.is_completed)

    def index_of(self, hashes: np.ndarray) -> np.ndarray:
        """Return the anchor that each row is a copy of, or -1."""
        return place_of(hashes, self.hashes)


def anchor_moments(anchors: Anchors, index: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return (views, 2, rows): some anchors' `row_moments`, where `wanted` (views, rows)."""
    moments = np.zeros((len(wanted), 2, len(index)), np.float32)
    for v, asks in enumerate(wanted):
        asking = np.flatnonzero(asks)
        some, own = anchors.first_of(v, _MOMENT_ROWS)
        for start in range(0, len(asking), TILE_ROWS):
            places = asking[start : start + TILE_ROWS]
            rows = anchors.view_rows(v, index[places])
            moments[v][:, places] = _distances(some, 0, rows, own[index[places]])[1]
    return moments


def similarities(
    anchors: Anchors, moments: np.ndarray, samples: PreparedViews, own: np.ndarray
) -> np.ndarray:
    """Return K as (views, samples, anchors); see `standardise`.

    `moments` are the `anchor_moments` of all, and `own` is the anchor that each sample is, or -1.
    If the anchors are completed, so must the samples be.
    """
    K = np.empty((len(moments), len(samples), len(anchors)), np.float32)
    # K's factor for a row's estimate, and for its measured view.
    factors = PAIR_FACTORS.take((anchors.present > 0).view(np.uint8), axis=1) * anchors.filled
    for v, has in enumerate(samples.mask.T):
        for is_measured in (1, 0) if anchors.is_completed else (1,):
            places = np.flatnonzero(has == is_measured)
            distance, by_row = _distances(anchors, v, samples.views[v][places], own[places])
            standardise(distance, by_row, moments[v], factors[is_measured, v], places, K[v])
    return K


def _distances(
    anchors: Anchors, v: int, rows: Matrix, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    distance = log_distances(anchors.cosines(rows, v))
    moments = row_moments(distance, anchors.present[v], own)
    # A short estimate's distances vary little, and dividing by their deviation would undo that.
    moments[1] *= row_lengths(rows).astype(np.float32)
    return distance, moments


def choose_anchors(
    prepared: PreparedViews, order: np.ndarray, m: int, fewest_views: int, names: list[str]
) -> np.ndarray:
    """Return about m of the shuffled rows in `order`, each with at least `fewest_views` views."""
    pool = order[prepared.mask[order].sum(axis=1) >= fewest_views]
    for name, count in zip(names, prepared.mask[pool].sum(axis=0), strict=True):
        if count < 2:
            raise InputError(
                f"view {name!r} has under 2 samples with {fewest_views} or more views: "
                "lower min_anchor_views"
            )
    return spread_anchors(prepared, pool, m)


def spread_anchors(prepared: PreparedViews, pool: np.ndarray, m: int) -> np.ndarray:
    """Return about m of some shuffled rows, which cover them all and have many views."""
    if m >= len(pool):
        return pool
    return pool[_spread_out(prepared[pool].views, prepared.mask[pool], m)]


def _spread_out(views: list[Matrix], mask: np.ndarray, m: int) -> np.ndarray:
    """Return m rows of a shuffled pool of prepared rows, with zero rows for missing views.

    The first m rows are random seeds. Each gives way to the unused row with most views among
    its nearest, if that has more. Taking the rows with most views outright would leave out every
    class that lacks a view; random rows alone link the views too weakly at high missing rates.
    """
    n_views = mask.sum(axis=1)
    chosen = np.arange(m)
    used = np.arange(len(mask)) < m
    reach = min(max(2 * len(mask) // m, 2), len(mask) - 1)
    improvable = np.flatnonzero(n_views[:m] < n_views.max())
    compare = [cosines_with(transposed(view)) for view in views] if len(improvable) else []
    for first in range(0, len(improvable), _SEEDS_AT_ONCE):
        seeds = improvable[first : first + _SEEDS_AT_ONCE]
        for seed, near in zip(seeds, _nearest(views, compare, mask, seeds, reach), strict=True):
            free = near[~used[near]]
            best = free[n_views[free].argmax()] if len(free) else seed
            if n_views[best] > n_views[seed]:
                chosen[seed] = best
                used[best] = True
    return _covering_every_view(chosen, mask)


def _nearest(
    views: list[Matrix], compare: list[Callable], mask: np.ndarray, seeds: np.ndarray, reach: int
) -> list[np.ndarray]:
    total, shared = np.zeros((2, len(seeds), len(mask)), np.float32)
    for view, with_all, present in zip(views, compare, mask.T, strict=True):
        has = present[seeds]
        total[has] += log_distances(with_all(view[seeds[has]])) * present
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
