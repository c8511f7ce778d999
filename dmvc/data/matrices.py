"""Small operations that treat dense and sparse rows alike."""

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
