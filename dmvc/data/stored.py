"""Dense and sparse matrices as chunked zarr arrays, and the stores that lie behind them."""

import asyncio
import io
import math
import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import PicklingError
from typing import Any, cast

import cloudpickle
import numpy as np
import zarr
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from scipy import sparse
from zarr.codecs import BloscCodec
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ObjectStore, StorePath

from dmvc.data.chunks import GAPS, DenseWriter, StoredDense, is_plain, narrowest_dtype, stored_dtype
from dmvc.data.views import (
    PIECE_BYTES,
    Matrix,
    View,
    given_dtype,
    is_dask,
    is_in_memory,
    is_sparse,
    iter_pieces,
    regrouped,
)
from dmvc.errors import InputError
from dmvc.redaction import without_secrets

#: Shuffled bytes shrink small whole numbers to a third, at several times the speed of zstd.
QUICK_CODEC = BloscCodec(cname="lz4", clevel=1, shuffle="shuffle")
_SPARSE_CHUNK = 2**18
#: Chunks that are written side by side, which hides an object store's latency.
_CHUNKS_AT_ONCE = 2


class StoredSparse:
    """A CSR matrix in a zarr group. Slicing its rows gives a `scipy.sparse.csr_array`."""

    ndim = 2

    def __init__(self, group: zarr.Group) -> None:
        self._indptr, self._indices, self._data = (
            zarr.open_array(group.store_path / name, mode="r")
            for name in ("indptr", "indices", "data")
        )
        self.store_path = group.store_path
        self.shape = tuple(group.attrs["shape"])  # type: ignore[arg-type]
        self.dtype = self._data.dtype
        self.nnz = self._data.shape[0]

    def __getitem__(self, rows: slice) -> sparse.csr_array:
        start, stop, _ = rows.indices(self._indptr.shape[0] - 1)
        indptr = self._read(self._indptr, start, max(start, stop) + 1)
        indices = self._read(self._indices, indptr[0], indptr[-1])
        data = np.asarray(self._data[indptr[0] : indptr[-1]])
        # Zeros are never written, so one can only be the fill value of a lost chunk.
        if not data.all():
            raise self._damaged()
        shape = (len(indptr) - 1, self.shape[1])
        return sparse.csr_array((data, indices, indptr - indptr[0]), shape=shape)

    def _read(self, array: zarr.Array, start: int, stop: int) -> np.ndarray:
        values = np.asarray(array[start:stop])
        if (values < 0).any():
            raise self._damaged()
        return values

    def _damaged(self) -> InputError:
        return InputError(f"{self.store_path} is damaged: a chunk of it is missing")


def write_view(
    parent: zarr.Group, name: str, view: View, pieces: Iterable[Matrix] | None = None
) -> View:
    """Copy a view into ``parent[name]`` one piece at a time, and return the copy.

    `pieces` are its rows, if some of them are to be blanked. Dense values stay as narrow as they
    are.
    """
    n_rows, width = view.shape
    pieces = pieces or (piece for _, piece in iter_pieces(view))
    if is_sparse(view):
        return write_pieces(parent, name, pieces, width, view.dtype, as_sparse=True)
    # A Dask array is computed only once, so its type has to tell.
    dtype = stored_dtype(given_dtype(view)) if is_dask(view) else narrowest_dtype(view)
    height = min(chunk_rows(width), n_rows)
    writer = DenseWriter(parent, name, view.shape, height, dtype)
    step = min(_CHUNKS_AT_ONCE * height, n_rows)
    for at, rows in enumerate(regrouped(map(writer.encode, pieces), step)):
        writer.write(at * step, rows)
    return open_view(parent, name)


def chunk_rows(width: int) -> int:
    """Return the height of the chunks of a dense matrix that is written as a stream."""
    return max(1, PIECE_BYTES // (8 * max(width, 1)))


def write_pieces(
    parent: zarr.Group,
    name: str,
    pieces: Iterable[Matrix],
    width: int,
    dtype: np.dtype,
    as_sparse: bool,
) -> View:
    """Write a stream of row pieces, of any total length, as one matrix, and return it.

    Values become the smallest float type that holds them, so that NaN can mark a missing row.
    """
    dtype = np.result_type(dtype, np.float32)
    if as_sparse:
        return _write_sparse(parent.create_group(name), pieces, width, dtype)
    array = _Growing(parent, name, (chunk_rows(width), width), dtype, np.nan)
    for piece in pieces:
        array.add(np.asarray(piece, dtype))
    return array.finish()


def open_view(parent: zarr.Group, name: str) -> View:
    """Open a matrix that `write_view` or `write_pieces` wrote."""
    node = parent[name]
    if isinstance(node, zarr.Group):
        return StoredSparse(node)
    if not is_plain(node):
        return node
    gaps = None if node.dtype.kind == "f" else cast(zarr.Array, parent[name + GAPS])
    return StoredDense(node, gaps)


def absent_chunks(array: zarr.Array) -> tuple[int, int]:
    """Return how many of an array's chunks, or shards, are not stored, and how many it has.

    zarr's own count is quadratic, and takes a shard at the array's edge for a full one.
    """
    grid = [
        -(-size // step)
        for size, step in zip(array.shape, array.shards or array.chunks, strict=True)
    ]
    prefix = f"{array.path}/".lstrip("/")
    present = 0

    async def listing() -> list[str]:
        return [key async for key in array.store.list_prefix(prefix)]

    for key in sync(listing()):
        name = key.removeprefix(prefix).lstrip("/")
        place = tuple(map(int, re.findall("[0-9]+", name)))[: len(grid)]
        is_inside = len(place) == len(grid) and all(map(operator.lt, place, grid))
        present += is_inside and name == array.metadata.encode_chunk_key(place)
    return math.prod(grid) - present, math.prod(grid)


def _write_sparse(
    group: zarr.Group, pieces: Iterable[Matrix], width: int, dtype: np.dtype
) -> StoredSparse:
    indptr = _Growing(group, "indptr", (_SPARSE_CHUNK // 8,), np.dtype(np.int64), -1)
    indices = _Growing(group, "indices", (_SPARSE_CHUNK,), np.dtype(np.int32), -1, QUICK_CODEC)
    data = _Growing(group, "data", (_SPARSE_CHUNK,), dtype, 0, QUICK_CODEC)
    indptr.add(np.zeros(1, np.int64))
    for piece in pieces:
        rows = sparse.csr_array(piece, dtype=dtype)
        if not (rows.has_canonical_format and rows.data.all()):
            rows = rows.copy()
            rows.sum_duplicates()
            rows.eliminate_zeros()
        indptr.add(rows.indptr[1:].astype(np.int64) + data.length)
        indices.add(rows.indices)
        data.add(rows.data)
    for array in (indptr, indices, data):
        array.finish()
    group.attrs["shape"] = [indptr.length - 1, width]
    return StoredSparse(group)


class _Growing:
    """An array that is appended to in whole chunks, since zarr would rewrite a partial one."""

    def __init__(
        self,
        parent: zarr.Group,
        name: str,
        chunks: tuple[int, ...],
        dtype: np.dtype,
        fill: float,
        compressor: BloscCodec | None = None,
    ) -> None:
        self._array = parent.create_array(
            name,
            shape=(0, *chunks[1:]),
            chunks=chunks,
            dtype=dtype,
            fill_value=fill,
            compressors=compressor,
            config={"write_empty_chunks": True},
        )
        self._waiting: list[np.ndarray] = []
        self.length = 0

    def add(self, values: np.ndarray) -> None:
        self._waiting.append(values)
        self.length += len(values)
        if sum(part.nbytes for part in self._waiting) >= PIECE_BYTES:
            self._write_up_to(self.length - self.length % self._array.chunks[0])

    def finish(self) -> zarr.Array:
        self._write_up_to(self.length)
        return self._array

    def _write_up_to(self, stop: int) -> None:
        count = stop - self._array.shape[0]
        if count:
            values = np.concatenate(self._waiting, dtype=self._array.dtype)
            self._array.append(values[:count])
            self._waiting = [values[count:].copy()]


_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|header|cookie|connection_string")


class _UrlStore(FsspecStore):
    """A store that travels as its URL, and never takes a name with ``[*?`` for a pattern.

    fsspec's own travels with the sender's ``FSSPEC_*`` settings, and deletes by pattern.
    """

    url: str

    def __reduce__(self) -> tuple:
        return store_at, (self.url, not self.read_only)

    async def delete(self, key: str) -> None:
        self._check_writable()
        with suppress(FileNotFoundError):
            await self.fs._rm_file(f"{self.path}/{key}")

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        for path in await self.fs._find(f"{self.path}/{prefix}"):
            await self.fs._rm_file(path)

    async def set(self, key: str, value: Any, byte_range: Any = None) -> None:
        if "sftp" in self.fs.protocol:  # It has real folders.
            await self.fs._makedirs(f"{self.path}/{key}".rpartition("/")[0], exist_ok=True)
        await super().set(key, value, byte_range)


def store_at(url: str, writable: bool = False) -> FsspecStore | Path:
    """Return the zarr store at a path or URL. Each process brings its own keys."""
    if "://" not in url:
        return Path(url).absolute()
    scheme, _, host = url.split("/")[:3]
    if scheme in ("sftp:", "ssh:"):
        system = _sftp_connection(f"{scheme}//{host}")
        store = _UrlStore(system, read_only=not writable, path=system.sync_fs._strip_protocol(url))
    else:
        store = cast(_UrlStore, _UrlStore.from_url(url, read_only=not writable))
    store.url = url
    return store


@cache
def _sftp_connection(server: str) -> AsyncFileSystemWrapper:
    """Return a connection for zarr alone. It can serve only one request at a time."""
    system, _ = url_to_fs(server, skip_instance_cache=True)
    return AsyncFileSystemWrapper(system, asynchronous=True, semaphore=asyncio.Semaphore(1))


def store_urls(view: View) -> list[str]:
    """Return the path or URL of each zarr array or group that a view reads."""
    urls = []
    for place in _held(view, StorePath):
        store = place.store
        if isinstance(store, LocalStore):
            urls.append(str(store.root / place.path))
        elif isinstance(store, _UrlStore):
            urls.append(f"{store.url.rstrip('/')}/{place.path}")
        elif isinstance(store, FsspecStore):
            system = getattr(store.fs, "sync_fs", store.fs)
            urls.append(f"{system.unstrip_protocol(store.path)}/{place.path}")
    return urls


def carries_credentials(view: View) -> bool:
    """Tell whether sending a view to another process could send a secret with it."""
    return any(map(_has_secret, _held(view, (AbstractFileSystem, FsspecStore, ObjectStore))))


def _has_secret(value: Any) -> bool:
    if isinstance(value, ObjectStore):
        return True  # Its settings cannot be read.
    if isinstance(value, FsspecStore):
        parts = [value.url] if isinstance(value, _UrlStore) else [value.path, value.fs]
        return any(map(_has_secret, parts))
    if isinstance(value, AbstractFileSystem):
        # After a host or a wrapped file system, an argument without a name may be a password.
        parts = [*value.storage_args, value.storage_options]
        return len(value.storage_args) > 1 or any(map(_has_secret, parts))
    if isinstance(value, Mapping):
        return any(
            (item is not None and _SECRET_OPTION.search(str(name).lower())) or _has_secret(item)
            for name, item in value.items()
        )
    return isinstance(value, str) and without_secrets(value) != value


def _held(view: View, kinds: Any) -> list[Any]:
    """Return the objects of some kinds that a view holds, at whatever depth."""
    found = []

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, kinds):
                found.append(value)
            elif not isinstance(value, np.ndarray | io.IOBase):
                return None
            return 0

    if not is_in_memory(view):
        # A pickler visits exactly what would travel. Its bytes are thrown away.
        with suppress(TypeError, PicklingError):
            Finder(io.BytesIO()).dump(view)
    return found
