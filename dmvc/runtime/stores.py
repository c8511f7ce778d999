"""Where a run keeps its big arrays: the interface, and the store in this process."""

import glob
import math
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dmvc.data.chunks import chunk_runs
from dmvc.data.views import Matrix, stack_rows
from dmvc.errors import InputError, RunError
from dmvc.runtime.urls import file_system, put_bytes


@dataclass(frozen=True)
class Field:
    """One array of a group: the shape of a row, its type, and whether rows are sparse."""

    row_shape: list[int]
    dtype: str = "float32"
    sparse: bool = False

    @property
    def row_bytes(self) -> int:
        """The size of one row, if it is dense."""
        return np.dtype(self.dtype).itemsize * math.prod(self.row_shape)


@dataclass(frozen=True)
class ArrayGroup:
    """The arrays that one pass writes. One task writes each block, which never changes."""

    name: str
    n_rows: int
    block_rows: int
    fields: dict[str, Field]
    #: A task computes each block in so many equal parts, and stores them as one.
    parts: int = 1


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

    def read_runs(self, group: ArrayGroup, field: str, runs: np.ndarray) -> np.ndarray:
        """Read and join runs ``(start, stop)`` of a dense field's rows, each within one block."""

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Free these fields, if they still exist."""


def read_range(store: Store, group: ArrayGroup, field: str, start: int, stop: int) -> Matrix:
    """Read any rows of a field. The caller must not change the result."""
    start = min(start, group.n_rows)
    stop = min(stop, group.n_rows)
    if start < stop and not group.fields[field].sparse:
        return store.read_runs(group, field, chunk_runs(start, stop, group.block_rows))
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

    def read_runs(self, group: ArrayGroup, field: str, runs: np.ndarray) -> np.ndarray:
        """Return some runs of rows, joined."""
        blocks = self._blocks[group.name, field]
        offsets = runs[:, 0] % group.block_rows
        return stack_rows(
            [blocks[a - at][at : at + b - a] for (a, b), at in zip(runs, offsets, strict=True)]
        )

    def drop(self, group: ArrayGroup, fields: list[str]) -> None:
        """Free these fields."""
        for field in fields:
            self._blocks.pop((group.name, field), None)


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
    system, path = file_system(url)
    if Path(path).anchor:
        system.makedirs(path, exist_ok=True)


def remove_file(url: str) -> None:
    """Delete a file, if it exists."""
    system, path = file_system(url)
    with store_errors(url), suppress(FileNotFoundError):
        system.rm_file(path)


def remove_tree(url: str) -> None:
    """Delete a folder or prefix, if it exists. Its name is never taken for a pattern."""
    system, root = file_system(url)
    if isinstance(system, LocalFileSystem):
        # A task that has run twice, or lost its driver, may still be adding a file.
        shutil.rmtree(root, ignore_errors=True)
        return
    with store_errors(url), suppress(FileNotFoundError):
        # rm deletes a thousand files in one request, but expands patterns and drops errors.
        plain = [path for path in system.find(root) if not glob.has_magic(path)]
        if plain:
            system.rm(plain)
        for path in system.find(root):
            system.rm_file(path)
        if Path(root).anchor:
            for folder in reversed(system.find(root, withdirs=True)):
                with suppress(OSError):
                    system.rmdir(folder)


def check_writable(url: str) -> None:
    """Raise `OSError` unless files can be both made and deleted in a remote folder."""
    name = f".probe-{secrets.token_hex(6)}"
    probe = f"{url}/{name}"
    if not file_system(probe)[1].endswith(name):
        raise InputError(f"{url} cannot name a folder, since its path ends at its ? or #")
    try:
        # Asked before anything is written, so that a refusal leaves nothing behind.
        remove_file(probe)
    except PermissionError as error:
        raise PermissionError(f"dmvc needs the right to delete its drafts ({error})") from error
    with store_errors(url):
        make_folder(url)
        put_bytes(probe, b"")
    remove_file(probe)
