"""A run's big arrays in zarr, under a path or URL."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import zarr

from dmvc.data.chunks import CutChunkError, RowChunks, create_plain
from dmvc.data.stored import store_at
from dmvc.data.views import Matrix, csr_from_counts
from dmvc.errors import RunError
from dmvc.runtime.stores import ArrayGroup, remove_tree, store_errors

_SPARSE_CHUNK = 2**18
_BROKEN = "the state is damaged, so delete it and start the run afresh"


@dataclass(frozen=True)
class ZarrStore:
    """Keeps each field as a zarr array with one chunk per block, under a path or URL.

    A sparse field is a count per row, and a row of indices and of values per block, of which
    only the chunks in use exist.
    """

    url: str
    shared: bool = True

    def create(self, group: ArrayGroup) -> None:
        """Write the metadata of a group's arrays."""
        with store_errors(self.url):
            self._create(group)

    def write(self, group: ArrayGroup, start: int, arrays: dict[str, Matrix]) -> None:
        """Write every field of one block."""
        with store_errors(self.url):
            self._write(group, start, arrays)

    def read_block(self, group: ArrayGroup, field: str, start: int) -> Matrix:
        """Read one field of one block, and refuse it if a chunk is gone."""
        path = f"{group.name}/{field}"
        runs = np.array([[start, min(start + group.block_rows, group.n_rows)]])
        if not group.fields[field].sparse:
            return self._read_runs(path, runs)
        counts = self._read_runs(f"{path}/counts", runs)
        entries = (start // group.block_rows, slice(0, int(counts.sum())))
        indices = self._read_entries(f"{path}/indices", entries)
        values = self._read_entries(f"{path}/values", entries)
        return csr_from_counts(counts, indices, values, group.fields[field].row_shape[0])

    def read_runs(self, group: ArrayGroup, field: str, runs: np.ndarray) -> np.ndarray:
        """Read and join runs of a dense field's rows."""
        return self._read_runs(f"{group.name}/{field}", runs)

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Delete these fields."""
        for field in fields:
            remove_tree(f"{self.url}/{group.name}/{field}")

    def _create(self, group: ArrayGroup) -> None:
        node = zarr.open_group(store_at(self.url, writable=True), path=group.name, mode="a")
        n = group.n_rows
        rows = group.block_rows
        for name, field in group.fields.items():
            if not field.sparse:
                create_plain(node, name, (n, *field.row_shape), rows, np.dtype(field.dtype))
                continue
            parts = node.create_group(name)
            create_plain(parts, "counts", (n,), rows, np.dtype(np.int32))
            most_entries = rows * field.row_shape[0]
            chunk = min(_SPARSE_CHUNK, -(-most_entries // 4))
            layout: Any = {"shape": (-(-n // rows), most_entries + chunk), "chunks": (1, chunk)}
            # No task writes these fill values, so a lost chunk shows.
            parts.create_array("indices", dtype="int32", fill_value=-1, compressors=None, **layout)
            parts.create_array(
                "values", dtype=field.dtype, fill_value=np.nan, compressors=None, **layout
            )

    def _write(self, group: ArrayGroup, start: int, arrays: dict[str, Matrix]) -> None:
        for name in group.fields:
            path = f"{group.name}/{name}"
            rows = arrays[name]
            if isinstance(rows, np.ndarray):
                _chunks(self.url, path).write(start, rows)
                continue
            _chunks(self.url, f"{path}/counts").write(start, np.diff(rows.indptr))
            for part, entries in (("indices", rows.indices), ("values", rows.data)):
                array = _open(self.url, f"{path}/{part}")
                # Whole chunks spare zarr from reading the old ones first.
                padded = np.pad(entries, (0, -len(entries) % array.chunks[1]))
                array[start // group.block_rows, : len(padded)] = padded

    def _read_runs(self, path: str, runs: np.ndarray) -> np.ndarray:
        with store_errors(self.url):
            try:
                rows, is_absent = _chunks(self.url, path).read(runs)
            except CutChunkError as error:
                raise RunError(f"a chunk of {self.url}/{path} is cut short: {_BROKEN}") from error
        if is_absent.any():
            raise RunError(f"a chunk of {self.url}/{path} is gone: {_BROKEN}")
        return rows

    def _read_entries(self, path: str, selection: tuple) -> np.ndarray:
        with store_errors(self.url):
            array = _open(self.url, path)
            try:
                values = np.asarray(array[selection])
            except ValueError as error:
                raise RunError(f"a chunk of {self.url}/{path} is cut short: {_BROKEN}") from error
        # zarr reads a lost chunk as the fill value, so one cell of each chunk tells.
        first_cells = values[:: array.chunks[1]]
        if np.isin(first_cells, array.fill_value).any() or np.isnan(first_cells).any():
            raise RunError(f"a chunk of {self.url}/{path} is gone: {_BROKEN}")
        return values


@lru_cache(maxsize=64)
def _chunks(url: str, path: str) -> RowChunks:
    return RowChunks(_open(url, path))


@lru_cache(maxsize=64)
def _open(url: str, path: str) -> zarr.Array:
    """Open an array once per process: group names are never reused, so it cannot go stale."""
    try:
        return open_for_writing(url, path)
    except FileNotFoundError as error:
        raise RunError(f"{url}/{path} is gone: {_BROKEN}") from error


def open_for_writing(url: str, path: str) -> zarr.Array:
    """Open an array so that every chunk is stored, even one that holds only the fill value."""
    found = zarr.open_array(store_at(url, writable=True), path=path, mode="r+")
    # Otherwise zarr compares every cell with the fill value before each write.
    config = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(found.metadata, found.store_path, config))  # type: ignore[call-overload]
