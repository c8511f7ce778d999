"""Estimate a row's empty cells from its other cells, in all views.

With a column's mean in them, the rows that lack the same block are alike in it, and form a cluster.
The best estimate has that fault too, since it varies less than a measurement. So a block gets the
estimate and the scatter that is left around it, and rows with and without it look the same. Cells
that are lost one by one make no rows alike, and get the estimate alone.

Values are replaced by the normal scores z of their ranks, which frees the model from units and
from the kind of view. The scores follow a factor model, z = W f + e with e ~ N(0, diag(noise)),
that EM fits to the measured cells. An empty cell's score is (W E[f | measured cells] + e)_j, and
its value is the column's quantile at that score. The draw e is seeded by the row's own ranks.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from dmvc.data.views import (
    LazyView,
    Matrix,
    View,
    csr_from_counts,
    is_sparse,
    row_bytes,
    rows_at,
    rows_of,
    spread_rows,
    stack_rows,
    to_dense,
    unit_rows,
)
from dmvc.preprocessing.columns import columns_at, pieces_of, varying_columns
from dmvc.preprocessing.hashing import hash_rows, seeded_priority
from dmvc.preprocessing.reduction import principal_axes
from dmvc.runtime.serialization import stored_as

#: Ranks are counted in so many steps, twice which fits a byte.
_QUANTILES = 64
_NORMAL_SCORES = ndtri(np.arange(1, 2 * _QUANTILES + 2) / (2 * _QUANTILES + 2))
_MOST_FACTORS = 16
#: The columns, of all views together, that a row's factors are read from.
_MOST_PREDICTORS = 512
_ROUNDS = 8
#: No column is trusted to follow the factors more closely than this variance.
_LEAST_NOISE = 0.05
#: A row shares its empty cells if their pattern has such a cosine with the fifth nearest of so many
#: rows' patterns. Cells that are lost one by one among 40 columns come to the first.
_SHARED_COSINES = (0.4, 0.7)
_NEIGHBOURS = 5
_COMPARED_ROWS = 1024
#: The cells, and the entries of small normal equations, that are held at once.
_CELLS_AT_ONCE = 2**19


@stored_as("columns quantiles centres scales loadings noise")
@dataclass(frozen=True)
class ColumnModel:
    """The model of some columns of one view. Every array has a row per column."""

    columns: np.ndarray
    #: Measured values, evenly spaced by rank.
    quantiles: np.ndarray
    #: What makes z-scores of the normal scores, which ties leave off centre.
    centres: np.ndarray
    scales: np.ndarray
    loadings: np.ndarray
    #: The variance around the factors: of a column to fill, only as much as its cells are given.
    noise: np.ndarray

    @classmethod
    def of(cls, cells: Matrix, columns: np.ndarray) -> "ColumnModel":
        """Return the quantiles and scales of the cells of columns that vary, with no factors."""
        cells = to_dense(cells)
        values = np.sort(cells.T, axis=1)
        counts = np.sum(~np.isnan(values), axis=1, keepdims=True)
        places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES * counts
        quantiles = np.take_along_axis(values, places.astype(int), axis=1)
        ones = np.ones(len(columns))
        plain = cls(columns, quantiles, 0 * ones, ones, np.zeros((len(columns), 0)), ones)
        scores = plain.scores(cells)
        scales = 1 / np.maximum(np.nanstd(scores, axis=0), 0.1)
        return replace(plain, centres=np.nanmean(scores, axis=0), scales=scales)

    def cells(self, rows: Matrix) -> np.ndarray:
        """Return these columns of a view's rows."""
        return to_dense(columns_at(rows, self.columns))

    def scores(self, cells: np.ndarray) -> np.ndarray:
        """Return the float32 z-scores of the cells' normal scores, or NaN."""
        # Twice a cell's mean rank among the quantiles.
        ranks = np.zeros(cells.shape, np.uint8)
        for quantile in np.ascontiguousarray(self.quantiles.T):
            ranks += cells > quantile
            ranks += cells >= quantile
        scores = (_NORMAL_SCORES[ranks] - self.centres) * self.scales
        return np.where(np.isnan(cells), np.nan, scores).astype(np.float32)

    def estimates(self, rows: Matrix, factors: np.ndarray, seeds: np.ndarray) -> sparse.csr_array:
        """Return an entry, even of 0, for each empty cell of rows with these factors and seeds."""
        is_empty = np.isnan(self.cells(rows))
        at, column = is_empty.nonzero()
        keys = seeded_priority(seeds[at] + seeded_priority(column.astype(np.uint64), 0), 0)
        draws = ndtri(((keys >> np.uint64(32)) + 0.5) / 2**32)
        scores = (factors @ self.loadings.T)[at, column] + np.sqrt(self.noise[column]) * draws
        place = np.minimum(ndtr(scores) * _QUANTILES, _QUANTILES - 1).astype(int)
        values = self.quantiles[column, place]
        return csr_from_counts(is_empty.sum(axis=1), self.columns[column], values, rows.shape[1])


class _Filled(LazyView):
    """A view with the entries of `estimates` in its empty cells. A copy would double its memory."""

    def __init__(self, view: View, estimates: sparse.csr_array) -> None:
        self._view = view
        self._estimates = estimates
        self.shape = view.shape
        self.dtype = view.dtype
        if is_sparse(view):
            self.nnz = view.nnz

    def read(self, start: int, stop: int) -> Matrix:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Matrix:
        piece = rows_of(self._view, rows).copy()
        entries = self._estimates[rows].tocoo()
        if entries.nnz:
            piece[entries.row, entries.col] = entries.data
        return piece


@stored_as("predictors targets")
@dataclass(frozen=True)
class EmptyCells:
    """Per view, the columns that tell a row's factors, and those that had empty cells."""

    predictors: list[ColumnModel]
    targets: list[ColumnModel]

    def filled(self, views: Sequence[View], mask: np.ndarray) -> list[View]:
        """Return the views with estimates in the rows that have them by `mask` (rows, views)."""
        is_gappy = np.zeros(mask.shape, bool)
        for v, each in enumerate(self.targets):
            if len(each.columns):
                is_gappy[:, v] = mask[:, v] & (count_empty(views[v]) > 0)
        rows = np.flatnonzero(is_gappy.any(axis=1))
        if not len(rows):
            return list(views)
        loadings = np.vstack([each.loadings for each in self.predictors])
        noise = np.concatenate([each.noise for each in self.predictors])
        n_targets = sum(len(each.columns) for each in self.targets)
        width = max(len(noise), loadings.shape[1] ** 2, n_targets, sum(map(row_bytes, views)) // 8)
        parts: list[list[sparse.csr_array]] = [[] for _ in views]
        for some in np.array_split(rows, min(len(rows) * width // _CELLS_AT_ONCE + 1, len(rows))):
            pieces = [rows_of(view, some) for view in views]
            Z = _scores(self.predictors, pieces, mask[some])
            factors = _posterior(Z, loadings, noise)[0]
            seeds = hash_rows(Z.round(2), 0)
            for v, each in enumerate(self.targets):
                has = is_gappy[some, v]
                own = seeded_priority(seeds[has], v)
                parts[v].append(each.estimates(pieces[v][has], factors[has], own))
        return [
            _Filled(view, spread_rows(stack_rows(own), has)) if has.any() else view
            for view, has, own in zip(views, is_gappy.T, parts, strict=True)
        ]


def count_empty(view: View, axis: int = 1) -> np.ndarray:
    """Return the number of empty cells in each row of a view or, along axis 0, in each column."""

    def count(rows: Matrix) -> np.ndarray:
        if not is_sparse(rows):
            return np.isnan(rows).sum(axis=axis)
        cells = np.flatnonzero(np.isnan(rows.data))
        owners = np.searchsorted(rows.indptr, cells, "right") - 1 if axis else rows.indices[cells]
        return np.bincount(owners, minlength=rows.shape[1 - axis])

    counts = pieces_of(view, count)
    if axis:
        return np.concatenate([np.zeros(0, int), *counts])
    return sum(counts, np.zeros(view.shape[1], int))


def learn_empty_cells(
    views: Sequence[Matrix], mask: np.ndarray, wanted: Sequence[bool]
) -> EmptyCells | None:
    """Learn from shuffled rows to estimate the `wanted` views' empty cells, if they have any."""
    observed = [rows_at(view, np.flatnonzero(has)) for view, has in zip(views, mask.T, strict=True)]
    targets = [_gappy_columns(rows, ask) for rows, ask in zip(observed, wanted, strict=True)]
    if not any(map(len, targets)):
        return None

    predictors = []
    for view, rows, has in zip(views, observed, mask.T, strict=True):
        columns = _fullest_columns(rows, _MOST_PREDICTORS // len(views))
        predictors.append(ColumnModel.of(view[:, columns][has], columns))
    Z = _scores(predictors, views, mask)
    loadings, noise = _first_factors(Z)
    for _ in range(_ROUNDS):
        loadings, noise = _regression(Z, *_posterior(Z, loadings, noise))
    factors, moments = _posterior(Z, loadings, noise)

    learned = EmptyCells([], [])
    for v, has in enumerate(mask.T):
        known = (views[v], has, factors[has], moments[has])
        learned.predictors.append(_with_factors(*known, predictors[v].columns))
        sharing = _sharing(views[v], has, targets[v])
        learned.targets.append(_with_factors(*known, targets[v], sharing))
    return learned


def _gappy_columns(rows: View, is_wanted: bool) -> np.ndarray:
    """Return the columns that vary and have empty cells."""
    columns = np.flatnonzero(count_empty(rows, axis=0) * is_wanted)
    return np.intersect1d(columns, varying_columns(rows)) if len(columns) else columns


def _fullest_columns(rows: View, count: int) -> np.ndarray:
    """Return, ascending, the columns that vary and have most cells that are not 0 or empty."""
    columns = varying_columns(rows)
    n_full = sum(pieces_of(rows, lambda x: (abs(x) > 0).sum(axis=0)), np.zeros(rows.shape[1]))
    return np.sort(columns[np.argsort(-n_full[columns], kind="stable")[:count]])


def _with_factors(
    view: Matrix,
    has: np.ndarray,
    factors: np.ndarray,
    moments: np.ndarray,
    columns: np.ndarray,
    sharing: np.ndarray | None = None,
) -> ColumnModel:
    """Model some columns of the rows that have a view, a band at a time.

    Given the rows' `sharing`, a column keeps as much of its scatter as its empty cells need.
    """
    n_bands = len(columns) * max(moments.shape) // _CELLS_AT_ONCE + 1
    bands = []
    for band in np.array_split(columns, n_bands):
        cells = to_dense(view[:, band][has])
        plain = ColumnModel.of(cells, band)
        loadings, noise = _regression(plain.scores(cells), factors, moments)
        if sharing is not None:
            noise *= sharing @ np.isnan(cells) / np.isnan(cells).sum(axis=0)
        bands.append(astuple(replace(plain, loadings=loadings, noise=noise)))
    return ColumnModel(*map(np.concatenate, zip(*bands, strict=True)))


def _sharing(view: Matrix, has: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return, from 0 to 1 per row that has the view, how far others lack the same `columns`."""
    if not len(columns):
        return np.zeros(has.sum())
    is_empty = np.isnan(to_dense(view[:, columns[:: len(columns) // _MOST_PREDICTORS + 1]][has]))
    patterns = unit_rows((is_empty - is_empty.mean(axis=0)).astype(np.float32))
    # Sorted by their patterns, the rows that are compared do not depend on the input's order.
    compared = patterns[np.argsort(hash_rows(is_empty, 0))[:: len(patterns) // _COMPARED_ROWS + 1]]
    rank = min(_NEIGHBOURS, len(compared))
    cosines = np.partition(patterns @ compared.T, -rank, axis=1)[:, -rank]
    return np.interp(cosines, _SHARED_COSINES, [0, 1])


def _scores(predictors: list[ColumnModel], views: Sequence[Matrix], mask: np.ndarray) -> np.ndarray:
    """Return the scores of all views side by side, with NaN for the views that a row lacks."""
    parts = [
        np.where(has[:, None], each.scores(each.cells(view)), np.float32(np.nan))
        for each, view, has in zip(predictors, views, mask.T, strict=True)
    ]
    return np.hstack(parts)


def _first_factors(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Start from the principal components that are larger than any of pure noise would be."""
    n, d = Z.shape
    # Each column gets variance 1 with zeros in its empty cells, and that of few rows is noisier.
    share = np.mean(~np.isnan(Z), axis=0)
    X = (np.nan_to_num(Z) / np.sqrt(share)).astype(np.float32)
    axes, variances = principal_axes(X, np.zeros(d), _MOST_FACTORS, np.zeros(d))
    is_real = variances > (1 + np.sqrt(d / n)) ** 2
    loadings = axes[:, is_real] * np.sqrt(variances[is_real] - 1)
    return loadings, np.maximum(1 - np.square(loadings).sum(axis=1), _LEAST_NOISE)


def _posterior(
    Z: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[f] (n, r) and E[f f'] (n, r r), given the measured scores in Z (n, d).

    The covariance of f is C = (I + W' W / noise)^-1, and its mean C W' z / noise, with the rows of
    W that were measured.
    """
    d, r = loadings.shape
    weighted = loadings / noise[:, None]
    products = (weighted[:, :, None] * loadings[:, None]).reshape(d, r * r)
    covariances = np.linalg.inv((~np.isnan(Z) @ products).reshape(len(Z), r, r) + np.eye(r))
    factors = np.einsum("nij,nj->ni", covariances, np.nan_to_num(Z) @ weighted)
    moments = covariances + factors[:, :, None] * factors[:, None]
    return factors, moments.reshape(len(Z), r * r)


def _regression(
    Z: np.ndarray, factors: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings (d, r) and the noise (d,) that fit each column's measured scores."""
    r = factors.shape[1]
    is_measured = ~np.isnan(Z)
    Z = np.nan_to_num(Z)
    # As if r more rows had shown no relation, which guards a column that few rows have.
    normal = (is_measured.T @ moments).reshape(Z.shape[1], r, r) + r * np.eye(r)
    covariances = Z.T @ factors
    loadings = np.linalg.solve(normal, covariances[:, :, None])[:, :, 0]
    explained = np.vecdot(loadings, covariances) / is_measured.sum(axis=0)
    return loadings, np.maximum(1 - explained, _LEAST_NOISE)
