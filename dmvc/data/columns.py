"""One value per sample, such as its id, that stays in its store until it is asked for."""

from typing import Any

import numpy as np

from dmvc.data.limits import is_huge


class LazyColumn:
    """An array with one entry or row per sample, read by a slice or by ascending indices."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]


class RowNumbers(LazyColumn):
    """The ids of samples that have none."""

    def __init__(self, n_samples: int) -> None:
        self.shape, self.dtype = (n_samples,), np.dtype(np.int64)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.array(rows)


class StoredColumn(LazyColumn):
    """A zarr array, whose text comes as objects.

    Parameters
    ----------
    array : zarr.Array
    empty_is_unknown : bool
        Read empty text as None.
    kept : list of int, optional
        The columns to take, of an array that has some.
    """

    def __init__(
        self, array: Any, empty_is_unknown: bool = False, kept: list[int] | None = None
    ) -> None:
        self.array, self._empty_is_unknown, self._kept = array, empty_is_unknown, kept
        self.shape = array.shape if kept is None else (array.shape[0], len(kept))
        self.dtype = array.dtype if array.dtype.kind in "biuf" else np.dtype(object)

    def only(self, kept: list[int]) -> "StoredColumn":
        """Return some of the array's columns."""
        return StoredColumn(self.array, self._empty_is_unknown, kept)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            parts = np.split(rows, np.flatnonzero(np.diff(rows // self.array.chunks[0])) + 1)
            found = [self[part[0] : part[-1] + 1][part - part[0]] for part in parts if len(part)]
            return np.concatenate(found) if found else self[:0]
        values = np.asarray(self.array[rows]).astype(self.dtype, copy=False)
        if self._empty_is_unknown and self.dtype.kind == "O":
            values[values == ""] = None
        return values if self._kept is None else values[:, self._kept]


def stored_column(array: Any, empty_is_unknown: bool = False) -> Any:
    """Return the values of a zarr array or, if they are very many, a `StoredColumn`."""
    column = StoredColumn(array, empty_is_unknown)
    return column if is_huge(len(column)) else column[:]
