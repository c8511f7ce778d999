"""Where a run keeps its big arrays: in this process, or in zarr."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import zarr
from fsspec.core import url_to_fs

from dmvc.data.views import stack_rows
from dmvc.errors import RunError
from dmvc.kernels.matrices import Matrix, csr_from_counts

_SPARSE_CHUNK = 2**18
_LOST_INTEGER = np.iinfo(np.int32).min


@dataclass(frozen=True)
class Field:
    """One array of a stage: the shape of a row, its type, and whether rows are sparse."""

    row_shape: list[int]
    dtype: str = "float32"
    sparse: bool = False


@dataclass(frozen=True)
class Stage:
    """The arrays that one pass writes. One task writes each block, which never changes."""

    name: str
    n_rows: int
    block_rows: int
    fields: dict[str, Field]


class Store(Protocol):
    """Holds stages."""

    #: Whether another process can use a copy of this object.
    shared: bool

    def create(self, stage: Stage) -> None:
        """Make room for a stage."""

    def write(self, stage: Stage, start: int, arrays: dict[str, Matrix]) -> None:
        """Write every field of the block that begins at row `start`."""

    def read_block(self, stage: Stage, field: str, start: int) -> Matrix:
        """Read one field of the block that begins at row `start`."""

    def drop(self, stage: Stage, fields: list[str]) -> None:
        """Free these fields, if they still exist."""


def read_range(store: Store, stage: Stage, field: str, start: int, stop: int) -> Matrix:
    """Read any rows of a field. The caller must not change the result."""
    start = min(start, stage.n_rows)
    first = min(start, stage.n_rows - 1) // stage.block_rows * stage.block_rows
    parts = []
    for begin in range(first, max(stop, first + 1), stage.block_rows):
        block = store.read_block(stage, field, begin)
        whole = start <= begin and begin + block.shape[0] <= stop
        parts.append(block if whole else block[max(start - begin, 0) : stop - begin])
    return stack_rows(parts)


class MemoryStore:
    """Keeps the very arrays that tasks return."""

    shared = False

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str], dict[int, Matrix]] = {}

    def create(self, stage: Stage) -> None:
        """Make room for a stage."""
        self._blocks.update({(stage.name, field): {} for field in stage.fields})

    def write(self, stage: Stage, start: int, arrays: dict[str, Matrix]) -> None:
        """Keep every field of one block."""
        for field in stage.fields:
            self._blocks[stage.name, field][start] = arrays[field]

    def read_block(self, stage: Stage, field: str, start: int) -> Matrix:
        """Return one field of one block."""
        return self._blocks[stage.name, field][start]

    def drop(self, stage: Stage, fields: list[str]) -> None:
        """Free these fields."""
        for field in fields:
            self._blocks.pop((stage.name, field), None)


@dataclass(frozen=True)
class ZarrStore:
    """Keeps each field as a zarr array with one chunk per block, under a path or URL.

    A sparse field is a count per row, and a row of indices and of values per block, of which
    only the chunks in use exist.
    """

    url: str
    shared = True

    def create(self, stage: Stage) -> None:
        """Write the metadata of a stage's arrays."""
        group = zarr.open_group(self.url, path=stage.name, mode="a")
        n, rows = stage.n_rows, stage.block_rows
        for name, field in stage.fields.items():
            if not field.sparse:
                _create(group, name, (n, *field.row_shape), (rows, *field.row_shape), field.dtype)
                continue
            parts = group.create_group(name)
            shape = (-(-n // rows), rows * field.row_shape[0])
            chunks = (1, min(_SPARSE_CHUNK, -(-shape[1] // 4)))
            _create(parts, "counts", (n,), (rows,), "int32")
            _create(parts, "indices", (shape[0], shape[1] + chunks[1]), chunks, "int32")
            _create(parts, "values", (shape[0], shape[1] + chunks[1]), chunks, field.dtype)

    def write(self, stage: Stage, start: int, arrays: dict[str, Matrix]) -> None:
        """Write every field of one block."""
        for name in stage.fields:
            path, rows = f"{stage.name}/{name}", arrays[name]
            if isinstance(rows, np.ndarray):
                _open(self.url, path)[start : start + len(rows)] = rows
                continue
            _open(self.url, f"{path}/counts")[start : start + rows.shape[0]] = np.diff(rows.indptr)
            for part, entries in (("indices", rows.indices), ("values", rows.data)):
                array = _open(self.url, f"{path}/{part}")
                # Whole chunks spare zarr from reading the old ones first.
                padded = np.pad(entries, (0, -len(entries) % array.chunks[1]))
                array[start // stage.block_rows, : len(padded)] = padded

    def read_block(self, stage: Stage, field: str, start: int) -> Matrix:
        """Read one field of one block, and refuse it if a chunk is gone."""
        path, rows = f"{stage.name}/{field}", slice(start, start + stage.block_rows)
        if not stage.fields[field].sparse:
            return self._read(path, rows)
        counts = self._read(f"{path}/counts", rows)
        entries = (start // stage.block_rows, slice(0, int(counts.sum())))
        indices, values = (self._read(f"{path}/{part}", entries) for part in ("indices", "values"))
        return csr_from_counts(counts, indices, values, stage.fields[field].row_shape[0])

    def drop(self, stage: Stage, fields: list[str]) -> None:
        """Delete these fields."""
        for field in fields:
            remove_tree(f"{self.url}/{stage.name}/{field}")

    def _read(self, path: str, selection: slice | tuple) -> np.ndarray:
        array = _open(self.url, path)
        values = np.asarray(array[selection])
        # zarr reads a lost chunk as the fill value, so one cell of each chunk tells.
        first_cells = values.reshape(-1)[:: int(np.prod(array.chunks))]
        lost = first_cells == _LOST_INTEGER if values.dtype.kind == "i" else np.isnan(first_cells)
        if lost.any():
            raise RunError(f"a chunk of {self.url}/{path} is gone; start the run afresh")
        return values


def remove_tree(url: str) -> None:
    """Delete a folder or prefix, if it exists."""
    system, path = url_to_fs(url)
    system.invalidate_cache()
    if system.exists(path):
        system.rm(path, recursive=True)


def _create(group: zarr.Group, name: str, shape: tuple, chunks: tuple, dtype: str) -> None:
    fill = _LOST_INTEGER if np.dtype(dtype).kind == "i" else np.nan
    group.create_array(
        name, shape=shape, chunks=chunks, dtype=dtype, fill_value=fill, compressors=None
    )


@lru_cache(maxsize=64)
def _open(url: str, path: str) -> zarr.Array:
    """Open an array once per process: stage names are never reused, so it cannot go stale."""
    try:
        found = zarr.open_array(url, path=path, mode="r+")
    except FileNotFoundError as error:
        raise RunError(f"{url}/{path} is gone; start the run afresh") from error
    # Otherwise zarr compares every cell with the fill value before each write.
    config = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(found.metadata, found.store_path, config))  # type: ignore[call-overload]
