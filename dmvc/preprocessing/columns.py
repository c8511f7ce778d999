"""Statistics of a view's columns, gathered a piece of rows at a time so that nothing is copied."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from dmvc.data.views import Matrix, View, iter_pieces

#: So many cells are enough to show a view's unit.
_PROBED_CELLS = 2**17


def pieces_of(rows: View, convert: Callable[[Matrix], Matrix]) -> Iterator[Matrix]:
    """Yield converted pieces of rows."""
    return (convert(piece) for _, piece in iter_pieces(rows))


def varying_columns(rows: View) -> np.ndarray:
    """Return the columns that hold more than one value, empty cells aside."""
    if rows.shape[0] == 0:
        return np.zeros(0, np.int64)
    low, high = reduce(
        lambda a, b: (np.fmin(a[0], b[0]), np.fmax(a[1], b[1])), pieces_of(rows, extremes)
    )
    return np.flatnonzero(high > low)


def extremes(rows: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's lowest and highest value, empty cells aside."""
    if isinstance(rows, np.ndarray):
        return np.fmin.reduce(rows), np.fmax.reduce(rows)
    rows = rows.astype(np.float64)
    return rows.nanmin(axis=0).toarray(), rows.nanmax(axis=0).toarray()


def column_means(rows: View) -> np.ndarray:
    """Return each column's mean, empty cells aside; NaN if it has no others."""
    totals, counts = sum(pieces_of(rows, _totals_and_counts), np.zeros((2, rows.shape[1])))
    return np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0)


def moments(rows: View, convert: Callable[[Matrix], Matrix]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each column of the converted rows."""
    n = rows.shape[0]
    mean = sum(piece.sum(axis=0) for piece in pieces_of(rows, convert)) / n
    squares = np.zeros_like(mean)
    for piece in pieces_of(rows, convert):
        if isinstance(piece, np.ndarray):
            squares += np.square(piece - mean).sum(axis=0)
        else:
            squares += (piece * piece).sum(axis=0) - piece.shape[0] * mean**2
    return mean, squares / n


def nonzero_sizes(rows: View, columns: np.ndarray) -> np.ndarray:
    """Return the absolute values of the first cells of some columns that are not 0 or empty."""
    found = []
    for _, piece in iter_pieces(rows):
        found.append(_sizes(piece[:, columns]))
        if sum(map(len, found)) >= _PROBED_CELLS:
            break
    return np.concatenate(found)[:_PROBED_CELLS]


def step_of(sizes: np.ndarray) -> float | None:
    """Return the step of positive values that are counts times some number, or None."""
    levels = np.unique(sizes)
    step = np.diff(levels, prepend=0).min()
    # Rounding blurs the multiples of a step that is far below the values.
    counts = levels[levels < 1000 * step] / step
    if len(counts) >= min(len(levels), 20) and np.abs(counts - counts.round()).max() < 0.01:
        return float(step)
    return 1.0 if np.array_equal(levels, levels.round()) else None


def unit_of(sizes: np.ndarray) -> float:
    """Return what stands for a count of 1 among positive values: their step, or a small one."""
    return step_of(sizes) or float(np.quantile(sizes, 0.05))


def columns_at(rows: Matrix, columns: np.ndarray) -> Matrix:
    """Return some ascending columns, without a copy if they are all."""
    if len(columns) == rows.shape[1]:
        return rows
    return rows.take(columns, axis=1) if isinstance(rows, np.ndarray) else rows[:, columns]


def with_fill(rows: Matrix, fill: np.ndarray) -> Matrix:
    """Return a float64 copy with `fill` in the empty cells."""
    if isinstance(rows, np.ndarray):
        values = rows.astype(np.float64, order="C")
        np.copyto(values, fill, where=np.isnan(values))
        return values
    values = rows.astype(np.float64)
    empty = np.isnan(values.data)
    values.data[empty] = fill[values.indices[empty]]
    return values


def _sizes(rows: Matrix) -> np.ndarray:
    cells = rows.ravel() if isinstance(rows, np.ndarray) else rows.sorted_indices().data
    sizes = np.abs(cells.astype(np.float64))
    return sizes[sizes > 0]


def _totals_and_counts(rows: Matrix) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return np.stack([np.nansum(rows, axis=0, dtype=np.float64), (~np.isnan(rows)).sum(axis=0)])
    empty = np.isnan(rows.data)
    (n, width) = rows.shape
    totals = np.bincount(rows.indices, np.where(empty, 0, rows.data), width)
    return np.stack([totals, n - np.bincount(rows.indices[empty], minlength=width)])
