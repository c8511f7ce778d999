"""Where a run keeps its big arrays: in this process, or in zarr."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
import zarr
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dmvc.data.matrices import Matrix, csr_from_counts
from dmvc.data.views import stack_rows
from dmvc.errors import InputError, RunError

_SPARSE_CHUNK = 2**18
_BROKEN = "the state is damaged, so delete it and start the run afresh"


@dataclass(frozen=True)
class Field:
    """One array of a group: the shape of a row, its type, and whether rows are sparse."""

    row_shape: list[int]
    dtype: str = "float32"
    sparse: bool = False


@dataclass(frozen=True)
class ArrayGroup:
    """The arrays that one pass writes. One task writes each block, which never changes."""

    name: str
    n_rows: int
    block_rows: int
    fields: dict[str, Field]


class Store(Protocol):
    """Holds groups."""

    @property
    def shared(self) -> bool:
        """Whether the workers can use a copy of this object."""

    def create(self, group: ArrayGroup) -> None:
        """Make room for a group."""

    def write(self, group: ArrayGroup, start: int, arrays: dict[str, Matrix]) -> None:
        """Write every field of the block that begins at row `start`."""

    def read_block(self, group: ArrayGroup, field: str, start: int) -> Matrix:
        """Read one field of the block that begins at row `start`."""

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Free these fields, if they still exist."""


def read_range(store: Store, group: ArrayGroup, field: str, start: int, stop: int) -> Matrix:
    """Read any rows of a field. The caller must not change the result."""
    start = min(start, group.n_rows)
    first = min(start, group.n_rows - 1) // group.block_rows * group.block_rows
    parts = []
    for begin in range(first, max(stop, first + 1), group.block_rows):
        block = store.read_block(group, field, begin)
        whole = start <= begin and begin + block.shape[0] <= stop
        parts.append(block if whole else block[max(start - begin, 0) : stop - begin])
    return stack_rows(parts)


class MemoryStore:
    """Keeps the very arrays that tasks return."""

    shared = False

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str], dict[int, Matrix]] = {}

    def create(self, group: ArrayGroup) -> None:
        """Make room for a group."""
        self._blocks.update({(group.name, field): {} for field in group.fields})

    def write(self, group: ArrayGroup, start: int, arrays: dict[str, Matrix]) -> None:
        """Keep every field of one block."""
        for name, field in group.fields.items():
            # Rounded as zarr would, so that a result does not depend on the kind of store.
            self._blocks[group.name, name][start] = arrays[name].astype(field.dtype, copy=False)

    def read_block(self, group: ArrayGroup, field: str, start: int) -> Matrix:
        """Return one field of one block."""
        return self._blocks[group.name, field][start]

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Free these fields."""
        for field in fields:
            self._blocks.pop((group.name, field), None)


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
        path, rows = f"{group.name}/{field}", slice(start, start + group.block_rows)
        if not group.fields[field].sparse:
            return self._read(path, rows)
        counts = self._read(f"{path}/counts", rows)
        entries = (start // group.block_rows, slice(0, int(counts.sum())))
        indices, values = (self._read(f"{path}/{part}", entries) for part in ("indices", "values"))
        return csr_from_counts(counts, indices, values, group.fields[field].row_shape[0])

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Delete these fields."""
        for field in fields:
            remove_tree(f"{self.url}/{group.name}/{field}")

    def _create(self, group: ArrayGroup) -> None:
        node = zarr.open_group(self.url, path=group.name, mode="a")
        n, rows = group.n_rows, group.block_rows
        for name, field in group.fields.items():
            if not field.sparse:
                _create(node, name, (n, *field.row_shape), (rows, *field.row_shape), field.dtype)
                continue
            parts = node.create_group(name)
            shape = (-(-n // rows), rows * field.row_shape[0])
            chunks = (1, min(_SPARSE_CHUNK, -(-shape[1] // 4)))
            _create(parts, "counts", (n,), (rows,), "int32")
            _create(parts, "indices", (shape[0], shape[1] + chunks[1]), chunks, "int32")
            _create(parts, "values", (shape[0], shape[1] + chunks[1]), chunks, field.dtype)

    def _write(self, group: ArrayGroup, start: int, arrays: dict[str, Matrix]) -> None:
        for name in group.fields:
            path, rows = f"{group.name}/{name}", arrays[name]
            if isinstance(rows, np.ndarray):
                _open(self.url, path)[start : start + len(rows)] = rows
                continue
            _open(self.url, f"{path}/counts")[start : start + rows.shape[0]] = np.diff(rows.indptr)
            for part, entries in (("indices", rows.indices), ("values", rows.data)):
                array = _open(self.url, f"{path}/{part}")
                # Whole chunks spare zarr from reading the old ones first.
                padded = np.pad(entries, (0, -len(entries) % array.chunks[1]))
                array[start // group.block_rows, : len(padded)] = padded

    def _read(self, path: str, selection: slice | tuple) -> np.ndarray:
        with store_errors(self.url):
            array = _open(self.url, path)
            try:
                values = np.asarray(array[selection])
            except ValueError as error:
                raise RunError(f"a chunk of {self.url}/{path} is cut short: {_BROKEN}") from error
        # zarr reads a lost chunk as the fill value, so one cell of each chunk tells.
        first_cells = values.reshape(-1)[:: int(np.prod(array.chunks))]
        whole = values.dtype.kind in "iu"
        if (first_cells == array.fill_value if whole else np.isnan(first_cells)).any():
            raise RunError(f"a chunk of {self.url}/{path} is gone: {_BROKEN}")
        return values


@contextmanager
def store_errors(url: str) -> Iterator[None]:
    """Raise the failures of a remote file system, each of which has its own kinds, as OSError."""
    try:
        yield
    except (OSError, InputError, RunError, MemoryError):
        raise
    except Exception as error:
        if "://" not in url:
            raise
        raise OSError(f"{type(error).__name__}: {error}") from error


def make_folder(url: str) -> None:
    """Make a folder where the file system has them. A mistyped bucket is not made."""
    system, path = url_to_fs(url)
    if Path(path).anchor:
        system.makedirs(path, exist_ok=True)


def remove_tree(url: str) -> None:
    """Delete a folder or prefix, if it exists."""
    system, path = url_to_fs(url)
    system.invalidate_cache()
    with store_errors(url), suppress(FileNotFoundError):
        if isinstance(system, LocalFileSystem):
            # A task that has run twice, or lost its driver, may still be adding a file.
            shutil.rmtree(path, ignore_errors=True)
        else:
            system.rm(path, recursive=True)


def _create(node: zarr.Group, name: str, shape: tuple, chunks: tuple, dtype: str) -> None:
    kind = np.dtype(dtype).kind
    fill = np.iinfo(dtype).min if kind == "i" else np.iinfo(dtype).max if kind == "u" else np.nan
    node.create_array(
        name, shape=shape, chunks=chunks, dtype=dtype, fill_value=fill, compressors=None
    )


@lru_cache(maxsize=64)
def _open(url: str, path: str) -> zarr.Array:
    """Open an array once per process: group names are never reused, so it cannot go stale."""
    try:
        found = zarr.open_array(url, path=path, mode="r+")
    except FileNotFoundError as error:
        raise RunError(f"{url}/{path} is gone: {_BROKEN}") from error
    # Otherwise zarr compares every cell with the fill value before each write.
    config = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(found.metadata, found.store_path, config))  # type: ignore[call-overload]
