"""Checks on the shape and the values of one view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.views import (
    Matrix,
    View,
    is_dask,
    is_dask_frame,
    is_frame,
    is_sparse,
    iter_pieces,
    with_dtype,
    working_dtype,
)
from dmvc.errors import InputError


def as_view(value: Any, name: str) -> View:
    """Return `value` as a numeric matrix with samples in rows, or say why it is none."""
    if is_dask_frame(value) or (is_frame(value) and "id" in _column_names(value)):
        raise InputError(
            f"view {name!r} is a frame with ids, which a Dataset would match by position; give it "
            "to fit, predict or dmvc.load, which join on the ids"
        )
    if sparse.issparse(value):
        view = sparse.csr_array(with_dtype(value, working_dtype(value.dtype)))
        if not view.has_canonical_format:
            view = view.copy()
            view.sum_duplicates()
    elif isinstance(value, np.ma.MaskedArray):
        view = _as_numbers(np.ma.filled(value.astype(object), np.nan), name)
    elif isinstance(value, np.ndarray) or not hasattr(value, "dtype") or hasattr(value, "iloc"):
        view = _as_numbers(value, name)
    else:
        view = value
    if view.ndim != 2:
        raise InputError(
            f"view {name!r} has shape {view.shape}; a view is a matrix with samples in rows"
        )
    if is_dask(view) and np.isnan(view.shape).any():
        view = view.copy().compute_chunk_sizes()  # type: ignore[union-attr]
    if np.dtype(view.dtype).kind not in "biuf":
        raise InputError(f"view {name!r} holds {view.dtype} values, not real numbers")
    if 0 in view.shape:
        raise InputError(f"view {name!r} is empty: its shape is {view.shape}")
    return with_dtype(view, working_dtype(view.dtype))


def empty_rows(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows of a view are all zero, and which all NaN."""
    zero, blank = np.zeros((2, view.shape[0]), bool)
    for start, rows in iter_pieces(view):
        span = slice(start, start + rows.shape[0])
        zero[span] = (rows != 0).sum(axis=1) == 0
        if not is_sparse(rows) and rows.dtype.kind == "f":
            blank[span] = np.isnan(rows).all(axis=1)
    return zero, blank


def observed_rows(
    rows: Matrix,
    declared: np.ndarray | None,
    name: str,
    ids: Sequence[Any] | np.ndarray,
    features: Sequence[str] | None = None,
) -> np.ndarray:
    """Return the mask of `checked_rows`."""
    return checked_rows(rows, declared, name, ids, features)[0]


def checked_rows(
    rows: Matrix,
    declared: np.ndarray | None,
    name: str,
    ids: Sequence[Any] | np.ndarray,
    features: Sequence[str] | None = None,
) -> tuple[np.ndarray, int]:
    """Return which rows of a view are observed, and their empty cells. Refuse unusable values.

    Parameters
    ----------
    rows : ndarray or csr_array
        Consecutive rows of the view.
    declared : ndarray of bool or None
        The user's mask for these rows. Rows that it hides may hold anything.
    name : str
        The view's name, for messages.
    ids : sequence
        The ids of these rows, for messages.
    features : list of str, optional
        The names of the columns, for messages.
    """
    wanted = np.ones(rows.shape[0], bool) if declared is None else declared
    if rows.dtype.kind != "f":
        return wanted, 0
    # A row's sum is finite if all its cells are, and takes a fraction of the time to find.
    with np.errstate(over="ignore", invalid="ignore"):
        sums = rows.sum(axis=1) if is_sparse(rows) else rows @ np.ones(rows.shape[1], rows.dtype)
    doubtful = np.flatnonzero(wanted & ~np.isfinite(sums))
    if not len(doubtful):
        return wanted, 0
    rows = rows[doubtful]
    infinite = _cells(rows, np.isinf)
    if infinite.max():
        places, columns = infinite.nonzero()
        row = doubtful[places[0]]
        column = columns[0] if features is None else repr(features[columns[0]])
        raise InputError(f"view {name!r} has an infinite value at row {ids[row]}, column {column}")
    n_empty = _count(_cells(rows, np.isnan))
    is_blank = n_empty == rows.shape[1]
    if declared is not None and is_blank.any():
        raise InputError(
            f"row {ids[doubtful[is_blank.argmax()]]} of view {name!r} is all NaN, but the mask "
            "says that it is observed (in a zarr store, a missing chunk reads like this)"
        )
    observed = wanted.copy()
    observed[doubtful[is_blank]] = False
    return observed, int(n_empty[~is_blank].sum())


def _column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def _cells(rows: Matrix, test: np.ufunc) -> Matrix:
    if is_sparse(rows):
        return sparse.csr_array((test(rows.data), rows.indices, rows.indptr), shape=rows.shape)
    return test(rows)


def _count(cells: Matrix) -> np.ndarray:
    # Adding bytes is several times as quick as adding truth values.
    return cells.sum(axis=1) if is_sparse(cells) else cells.view(np.uint8).sum(axis=1, dtype="u4")


def _as_numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"view {name!r} has rows of unequal lengths") from error
    if array.dtype.kind not in "OUS":
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        for index, cell in np.ndenumerate(array):
            if array.ndim == 2 and not _is_number(cell):
                where = f"at row {index[0]}, column {index[1]}"
                raise InputError(f"view {name!r} has {cell!r} {where}, not a number") from error
        raise InputError(f"view {name!r} is not a matrix of numbers") from error


def _is_number(cell: Any) -> bool:
    try:
        np.float64(cell)
    except (TypeError, ValueError):
        return False
    return True
