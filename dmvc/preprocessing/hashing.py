"""Hashes of a row's content, which stand in for its position wherever an order is needed."""

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel

_NAN_BITS = np.uint64(0x7FF8000000000000)


def hash_rows(rows: np.ndarray | sparse.csr_array, salt: int) -> np.ndarray:
    """Return a 64-bit hash per row, the same for any numeric type, dense or sparse."""
    key = np.uint64(salt + 1)
    if isinstance(rows, np.ndarray):
        return _hash_dense(np.ascontiguousarray(rows, np.float64), key)
    indptr, indices = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
    return _hash_sparse(indptr, indices, rows.data.astype(np.float64), key)


def seeded_priority(hashes: np.ndarray, seed: int) -> np.ndarray:
    """Return a pseudo-random key per hash: sorting by it shuffles rows by their content."""
    return _mix_all(hashes ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))


@kernel
def _mix(x: np.uint64) -> np.uint64:
    # The SplitMix64 finaliser.
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _mix_all(values: np.ndarray) -> np.ndarray:
    for i in range(len(values)):
        values[i] = _mix(values[i])
    return values


@kernel
def _cell(value: float, bits: np.uint64, column: int, key: np.uint64) -> np.uint64:
    mixed = _mix((bits if value == value else _NAN_BITS) ^ _mix(key + np.uint64(column)))
    return mixed if value != 0 else np.uint64(0)


@kernel
def _hash_dense(values: np.ndarray, salt: np.uint64) -> np.ndarray:
    bits, key = values.view(np.uint64), _mix(salt)
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        total = key
        for j in range(values.shape[1]):
            total += _cell(values[i, j], bits[i, j], j, key)
        hashes[i] = _mix(total)
    return hashes


@kernel
def _hash_sparse(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, salt: np.uint64
) -> np.ndarray:
    bits, key = values.view(np.uint64), _mix(salt)
    hashes = np.empty(len(indptr) - 1, np.uint64)
    for i in range(len(hashes)):
        total = key
        for at in range(indptr[i], indptr[i + 1]):
            total += _cell(values[at], bits[at], indices[at], key)
        hashes[i] = _mix(total)
    return hashes
