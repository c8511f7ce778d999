"""Hashes of a row's content, which stand in for its position wherever an order is needed."""

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel

_CELLS_AT_ONCE = 2**15
_FACTORS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
_WITHOUT_SIGN = np.uint64(2**63 - 1)
_INFINITY = np.float64(np.inf).view(np.uint64)
_NAN = np.float64(np.nan).view(np.uint64)


def hash_rows(
    rows: np.ndarray | sparse.csr_array, salt: int, chosen: np.ndarray | None = None
) -> np.ndarray:
    """Return a 64-bit hash per row, the same for any numeric type, dense or sparse.

    With a mask, only the `chosen` rows get one.
    """
    key = _mix(np.array([salt + 1], np.uint64))
    if isinstance(rows, np.ndarray):
        column_keys = _mix(key + np.arange(rows.shape[1], dtype=np.uint64))
        places = np.arange(len(rows)) if chosen is None else np.flatnonzero(chosen)
        sums = key.repeat(len(places))
        if rows.dtype == np.float32 and rows.flags.c_contiguous:
            _add_cells(rows, places, column_keys, sums)
            return _mix(sums)
        step = max(_CELLS_AT_ONCE // max(rows.shape[1], 1), 1)
        for start in range(0, len(places), step):
            span = slice(start, start + step)
            piece = np.ascontiguousarray(rows[places[span]], np.float64)
            _add_cells(piece, np.arange(len(piece)), column_keys, sums[span])
        return _mix(sums)
    if chosen is not None and not chosen.all():
        rows = rows[chosen]
    running = np.zeros(rows.nnz + 1, np.uint64)
    for start in range(0, rows.nnz, _CELLS_AT_ONCE):
        span = slice(start, min(start + _CELLS_AT_ONCE, rows.nnz))
        column_keys = _mix(key + rows.indices[span].astype(np.uint64))
        running[1:][span] = _hash_cells(rows.data[span], column_keys)
    return _mix(key + np.diff(running.cumsum(out=running)[rows.indptr]))


def row_hashes(view_hashes: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return one hash per row, from its hashes in the views, (rows, views), and its batch."""
    # Batches are few, and einsum adds a few columns far sooner than sum does.
    of_batches = seeded_priority(np.arange(-1, batch.max(initial=-1) + 1).astype(np.uint64), 0)
    return np.einsum("ij->i", view_hashes) + of_batches[batch + 1]


def seeded_priority(hashes: np.ndarray, seed: int) -> np.ndarray:
    """Return a pseudo-random key per hash: sorting by it shuffles rows by their content."""
    return _mix(hashes ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))


def stable_order(hashes: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Return the stable order of some hashes or priorities, within their `groups` from 0.

    They seldom tie, and without ties the far quicker unstable sort gives the same.
    """
    order = np.argsort(hashes)
    if not np.diff(hashes[order]).all():
        order = np.argsort(hashes, kind="stable")
    if groups is None:
        return order
    narrow = groups.astype(np.min_scalar_type(groups.max(initial=0)))  # few bits sort by radix
    return order[np.argsort(narrow[order], kind="stable")]


def first_places(hashes: np.ndarray) -> np.ndarray:
    """Return the first place of each distinct hash, from the lowest to the highest."""
    order = stable_order(hashes)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.diff(hashes[order]) != 0
    return order[is_first]


def place_of(hashes: np.ndarray, known: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Return the first place of each hash among the known ones, or -1. `order` sorts those."""
    if order is None:
        order = stable_order(known)
    nearest = order[np.searchsorted(known, hashes, sorter=order) % len(order)]
    return np.where(known[nearest] == hashes, nearest, -1).astype(np.int32)


@kernel
def _add_cells(
    rows: np.ndarray, places: np.ndarray, column_keys: np.ndarray, sums: np.ndarray
) -> None:
    """Add `_hash_cells` of the rows at some places, in one sweep."""
    for i in range(len(places)):
        row = rows[places[i]]
        total = np.uint64(0)
        for j in range(len(column_keys)):
            bits = np.float64(row[j]).view(np.uint64)
            size = bits & _WITHOUT_SIGN
            x = (_NAN if size > _INFINITY else bits) ^ column_keys[j]
            x = (x ^ (x >> np.uint64(30))) * _FACTORS[0]
            x = (x ^ (x >> np.uint64(27))) * _FACTORS[1]
            total += x ^ (x >> np.uint64(31)) if size else np.uint64(0)
        sums[i] += total


def _hash_cells(values: np.ndarray, column_keys: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    values[np.isnan(values)] = np.nan  # one of its many bit patterns
    return _mix(values.view(np.uint64) ^ column_keys) * (values != 0)


def _mix(x: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finaliser, in place."""
    for shift, factor in zip((30, 27), _FACTORS, strict=True):
        x ^= x >> np.uint64(shift)
        x *= factor
    x ^= x >> np.uint64(31)
    return x
