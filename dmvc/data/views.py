"""Views of any kind, dense, sparse or made of other views, read by rows without loading them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

#: Rows in memory: an ndarray or a csr_array. SciPy has no types, so a union would check nothing.
Matrix: TypeAlias = Any


def to_dense(rows: Matrix) -> np.ndarray:
    """Return rows as a NumPy array."""
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def transposed(rows: Matrix) -> Matrix:
    """Return the transpose, stored row by row."""
    return sparse.csr_array(rows.T) if sparse.issparse(rows) else np.ascontiguousarray(rows.T)


def scale_rows(rows: Matrix, factors: np.ndarray) -> Matrix:
    """Multiply each row by its factor, in place."""
    if isinstance(rows, np.ndarray):
        rows *= factors[:, None]
    else:
        rows.data *= np.repeat(factors, np.diff(rows.indptr))
    return rows


def row_lengths(rows: Matrix) -> np.ndarray:
    """Return each row's Euclidean length."""
    return np.sqrt(np.vecdot(rows, rows) if isinstance(rows, np.ndarray) else (rows**2).sum(axis=1))


def are_nearly_parallel(rows: np.ndarray) -> bool:
    """Tell whether dense rows have a mean cosine over 0.98, so that rounding would blur them."""
    return bool(np.linalg.norm(rows.sum(axis=0)) > 0.99 * row_lengths(rows).sum())


def unit_rows(rows: Matrix) -> Matrix:
    """Scale rows to length 1, in place. Zero rows stay zero."""
    dense = isinstance(rows, np.ndarray)
    length = np.sqrt(np.einsum("ij,ij->i", rows, rows) if dense else (rows * rows).sum(axis=1))
    return scale_rows(rows, 1 / np.where(length > 0, length, 1))


def spread_rows(rows: Matrix, present: np.ndarray) -> Matrix:
    """Return a matrix with `rows` where `present` is True, and zero rows elsewhere."""
    shape = (len(present), *rows.shape[1:])
    if isinstance(rows, np.ndarray):
        spread = np.zeros(shape, rows.dtype)
        spread[present] = rows
        return spread
    indptr = rows.indptr[np.concatenate([[0], np.cumsum(present)])]
    return sparse.csr_array((rows.data, rows.indices, indptr), shape=shape)


def membership(labels: np.ndarray, n_clusters: int) -> sparse.csr_array:
    """Return the clusters x samples indicator matrix Y' of some labels."""
    n = len(labels)
    return sparse.csr_array((np.ones(n), (labels, np.arange(n))), shape=(n_clusters, n))


def csr_from_counts(
    counts: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int
) -> sparse.csr_array:
    """Build a CSR matrix from each row's number of entries, without copying the entries."""
    indptr = np.zeros(len(counts) + 1, np.int32 if len(values) < 2**31 else np.int64)
    np.cumsum(counts, out=indptr[1:])
    return sparse.csr_array((values, indices, indptr), shape=(len(counts), width))


def csr_parts(rows: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row pointers, columns and values of a CSR matrix, as kernels take it."""
    return rows.indptr, rows.indices, rows.data


def renumber_columns(rows: sparse.csr_array, new_number: np.ndarray) -> sparse.csr_array:
    """Move column j of a sparse matrix to ``new_number[j]``."""
    parts = (rows.data, new_number.astype(np.int32)[rows.indices], rows.indptr)
    # Transposing twice sorts the columns in linear time.
    return sparse.csr_array(parts, shape=rows.shape).tocsc().tocsr()


#: A `Matrix`, or a zarr array, Dask array or `StoredSparse` that is read by slicing its rows.
View: TypeAlias = Any

#: Bytes that a streaming read or write handles at a time.
PIECE_BYTES = 4 * 2**20
#: Starts the name of a Dask array. Any change to its values gives it another name.
_WIDENED = "dmvc-widened-float16"


def least_read_bytes(is_local: bool) -> int:
    """Return the bytes that cost about as much to move as one more read does to start."""
    return 2**15 if is_local else 2**21


def working_dtype(stored: Any) -> np.dtype:
    """Return the type in which stored numbers are used. SciPy and Numba take no others."""
    dtype = np.dtype(stored)
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")


def is_in_memory(view: View) -> bool:
    """Tell whether a view is a NumPy or SciPy matrix rather than a handle on one."""
    return isinstance(view, np.ndarray) or sparse.issparse(view)


def is_dask(view: View) -> bool:
    """Tell whether a view is a Dask array."""
    return hasattr(view, "__dask_graph__")


def is_dask_frame(view: View) -> bool:
    """Tell whether a view is a Dask DataFrame."""
    return is_dask(view) and hasattr(type(view), "columns")


def is_frame(view: View) -> bool:
    """Tell whether a view is a DataFrame of pandas, Polars or Dask, or a pyarrow Table."""
    kind = type(view)
    is_arrow = hasattr(kind, "to_pandas") and hasattr(kind, "schema")
    return is_arrow or (hasattr(kind, "iloc") and hasattr(kind, "columns"))


def is_sparse(view: View) -> bool:
    """Tell whether a view stores only its non-zero cells."""
    return hasattr(view, "nnz")


def row_bytes(view: View) -> int:
    """Return the bytes that an average row of a view takes in float64."""
    if is_sparse(view):
        return 8 + 12 * view.nnz // max(view.shape[0], 1)
    return 8 * view.shape[1]


def piece_rows(view: View) -> int:
    """Return how many rows to stream at a time: whole chunks, where the view has chunks."""
    rows = max(1, PIECE_BYTES // max(row_bytes(view), 1))
    chunks = getattr(view, "chunksize", None) or getattr(view, "chunks", None)
    return max(rows // chunks[0], 1) * chunks[0] if chunks else rows


def read_rows(view: View, start: int, stop: int) -> Matrix:
    """Return rows ``start:stop`` of a view, dense or sparse as the view is."""
    rows = view[start:stop]
    if is_dask(rows):
        rows = rows.compute()
    return sparse.csr_array(rows) if sparse.issparse(rows) else np.asarray(rows)


def iter_pieces(view: View) -> Iterator[tuple[int, Matrix]]:
    """Yield a whole view as ``(first row, rows)`` pieces of bounded size."""
    step = piece_rows(view)
    for start in range(0, view.shape[0], step):
        yield start, read_rows(view, start, start + step)


def take_rows(view: View, rows: np.ndarray) -> Matrix:
    """Return the rows with the given ascending indices, reading one piece at a time."""
    if len(rows) == 0:
        return read_rows(view, 0, 0)
    if rows[-1] - rows[0] + 1 == len(rows):
        return read_rows(view, int(rows[0]), int(rows[-1]) + 1)
    if is_in_memory(view):
        return view[rows]
    groups = np.split(rows, np.flatnonzero(np.diff(rows // piece_rows(view))) + 1)
    pieces = (read_rows(view, int(g[0]), int(g[-1]) + 1)[g - g[0]] for g in groups)
    return from_pieces(pieces, (len(rows), *view.shape[1:]))


def from_pieces(pieces: Iterable[Matrix], shape: tuple[int, ...]) -> Matrix:
    """Do what `stack_rows` does for at least one piece, without holding dense rows twice."""
    rest = iter(pieces)
    first = next(rest)
    if is_sparse(first):
        return stack_rows([first, *rest])
    rows = np.empty(shape, first.dtype)
    start = 0
    for piece in itertools.chain([first], rest):
        rows[start : start + len(piece)] = piece
        start += len(piece)
    return rows


def regrouped(pieces: Iterable[np.ndarray], step: int) -> Iterator[np.ndarray]:
    """Yield the rows of dense pieces `step` at a time, in a buffer that is used again."""
    buffer = np.empty(0)
    filled = 0
    for piece in pieces:
        if not buffer.size:
            buffer = np.empty((step, piece.shape[1]), piece.dtype)
        while len(piece):
            count = min(len(piece), step - filled)
            buffer[filled : filled + count] = piece[:count]
            piece = piece[count:]
            filled += count
            if filled == step:
                yield buffer
                filled = 0
    if filled:
        yield buffer[:filled]


def stack_rows(parts: list[Matrix]) -> Matrix:
    """Join matrices of one kind, top to bottom."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if is_sparse(parts[0]) else np.concatenate(parts)


class LazyView:
    """A matrix that is read by slicing its rows. Only a sparse one has ``nnz``."""

    ndim = 2
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> Matrix:
        """Return rows ``start:stop``, which are in range."""
        raise NotImplementedError

    def take(self, rows: np.ndarray) -> Matrix:
        """Return the rows with these ascending indices."""
        return take_rows(self, rows)

    def __getitem__(self, rows: Any) -> Matrix:
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(self.shape[0])
            return self.read(start, max(start, stop))
        if isinstance(rows, tuple):
            return self[rows[0]][..., rows[1]]
        wanted = np.arange(self.shape[0])[rows]
        ascending, back = np.unique(wanted, return_inverse=True)
        return self.take(ascending)[back.reshape(wanted.shape)]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if is_sparse(self):
            raise TypeError("a sparse view is not made dense; view[:] gives its csr_array")
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return (
            f"<{'sparse' if is_sparse(self) else 'dense'} {self.shape} {self.dtype} view on disk>"
        )


def in_memory(view: View) -> Matrix:
    """Return a whole view as a NumPy or SciPy matrix."""
    return view if is_in_memory(view) else read_rows(view, 0, view.shape[0])


def rows_of(view: View, rows: np.ndarray) -> Matrix:
    """Return the rows with these ascending indices, in the quickest way that the view has."""
    return view.take(rows) if isinstance(view, LazyView) else take_rows(view, rows)


def rows_at(view: View, rows: np.ndarray) -> View:
    """Return the rows with these ascending indices: at once if they are few, or else lazily."""
    if len(rows) == view.shape[0]:
        return view
    return rows_of(view, rows) if len(rows) <= piece_rows(view) else _Selected(view, rows)


def rearranged(view: View, source: np.ndarray) -> View:
    """Return the view whose row i is row ``source[i]``, or missing where that is -1."""
    if len(source) == view.shape[0] and (source == np.arange(len(source))).all():
        return view
    lazy = _Rearranged(view, source)
    if not is_in_memory(view):
        return lazy
    if is_sparse(view):
        return lazy[:]
    rows = np.empty(lazy.shape, lazy.dtype)
    for start, piece in iter_pieces(lazy):
        rows[start : start + len(piece)] = piece
    return rows


def stacked(views: Sequence[View], axis: int) -> View:
    """Return views put top to bottom (axis 0) or side by side (axis 1)."""
    lazy = _Stacked(views, axis)
    return lazy[:] if all(map(is_in_memory, views)) else lazy


def with_columns(view: View, columns: np.ndarray, factors: np.ndarray | None = None) -> View:
    """Return the view whose column j is column ``columns[j]``, times ``factors[j]`` if given."""
    lazy = _Columns(view, columns, factors)
    return lazy[:] if is_in_memory(view) else lazy


def with_dtype(view: View, dtype: np.dtype) -> View:
    """Return a view whose values have this type."""
    if view.dtype == dtype:
        return view
    if is_dask(view) and view.dtype == np.float16:
        name = f"{_WIDENED}-{dtype}-{view.name}"
        return view.map_blocks(np.asarray, dtype, dtype=dtype, name=name)
    return view.astype(dtype) if is_in_memory(view) or is_dask(view) else _Converted(view, dtype)


def given_dtype(array: View) -> np.dtype:
    """Return the type of a Dask array, or float16 if `with_dtype` has only widened it from that."""
    return np.dtype(np.float16) if array.name.startswith(_WIDENED) else array.dtype


class _Converted(LazyView):
    def __init__(self, view: View, dtype: np.dtype) -> None:
        self._view = view
        self.shape = view.shape
        self.dtype = dtype
        if is_sparse(view):
            self.nnz = view.nnz
        self.chunks = getattr(view, "chunks", None)

    def read(self, start: int, stop: int) -> Matrix:
        return read_rows(self._view, start, stop).astype(self.dtype)

    def take(self, rows: np.ndarray) -> Matrix:
        return rows_of(self._view, rows).astype(self.dtype)


class _Columns(LazyView):
    def __init__(self, view: View, columns: np.ndarray, factors: np.ndarray | None) -> None:
        self._view = view
        self._columns = columns
        self.shape = (view.shape[0], len(columns))
        self.dtype = np.dtype(view.dtype)
        self._factors = None
        if factors is not None and (factors != 1).any():
            self.dtype = np.result_type(view.dtype, np.float32)
            self._factors = factors.astype(self.dtype)
        if is_sparse(view):
            self.nnz = view.nnz
        self.chunks = getattr(view, "chunksize", None) or getattr(view, "chunks", None)

    def read(self, start: int, stop: int) -> Matrix:
        return self._arranged(read_rows(self._view, start, stop))

    def take(self, rows: np.ndarray) -> Matrix:
        return self._arranged(rows_of(self._view, rows))

    def _arranged(self, rows: Matrix) -> Matrix:
        rows = rows[:, self._columns]
        rows = rows if self._factors is None else rows * self._factors
        return sparse.csr_array(rows).sorted_indices() if is_sparse(rows) else rows


class _Selected(LazyView):
    def __init__(self, view: View, rows: np.ndarray) -> None:
        self._view = view
        self._rows = rows
        self.shape = (len(rows), view.shape[1])
        self.dtype = view.dtype
        if is_sparse(view):
            self.nnz = view.nnz * len(rows) // view.shape[0]

    def read(self, start: int, stop: int) -> Matrix:
        return rows_of(self._view, self._rows[start:stop])

    def take(self, rows: np.ndarray) -> Matrix:
        return rows_of(self._view, self._rows[rows])


class _Rearranged(LazyView):
    def __init__(self, view: View, source: np.ndarray) -> None:
        self._view = view
        self._source = source
        self.shape = (len(source), view.shape[1])
        self.dtype = np.result_type(view.dtype, np.float32)
        if is_sparse(view):
            self.nnz = view.nnz
        self.chunks = getattr(view, "chunks", None)

    def read(self, start: int, stop: int) -> Matrix:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Matrix:
        source = self._source[rows]
        present = source >= 0
        ascending, back = np.unique(source[present], return_inverse=True)
        found: Any = rows_of(self._view, ascending)[back]
        shape = (len(source), self.shape[1])
        if is_sparse(found):
            indptr = found.indptr[np.concatenate([[0], np.cumsum(present)])]
            return sparse.csr_array((found.data, found.indices, indptr), shape, self.dtype)
        placed = np.full(shape, np.nan, self.dtype)
        placed[present] = found
        return placed


class _Stacked(LazyView):
    def __init__(self, views: Sequence[View], axis: int) -> None:
        self._views = views
        self._axis = axis
        self._starts = np.cumsum([0, *(view.shape[axis] for view in views)]).tolist()
        length = self._starts[-1]
        across = views[0].shape[1 - axis]
        self.shape = (across, length) if axis else (length, across)
        self.dtype = np.result_type(*(view.dtype for view in views))
        if any(map(is_sparse, views)):
            self.nnz = sum(getattr(view, "nnz", view.shape[0] * view.shape[1]) for view in views)

    def read(self, start: int, stop: int) -> Matrix:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Matrix:
        parts = []
        for view, first in zip(self._views, self._starts, strict=False):
            is_inside = (rows >= first) & (rows < first + view.shape[0])
            part = rows_of(view, rows if self._axis else rows[is_inside] - first)
            parts.append((sparse.csr_array(part) if is_sparse(self) else part).astype(self.dtype))
        if not self._axis:
            return stack_rows(parts)
        return sparse.hstack(parts, format="csr") if is_sparse(self) else np.hstack(parts)
