"""Dense matrices in uncompressed zarr chunks of whole rows, which are read as ranges of bytes.

zarr reads a whole chunk for any row of it, and copies it twice. Here rows go straight from their
file into the result, and only the wanted ones are read.
"""

import asyncio
import math
from collections.abc import Awaitable, Iterable
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

from dmvc.data.views import PIECE_BYTES, LazyView, View, iter_pieces, least_read_bytes
from dmvc.errors import InputError

#: Added to the name of a matrix of whole numbers, this names the bits that mark its empty cells.
GAPS = "-gaps"
#: The types that are stored as they are, although they are used as float32.
_NARROW = tuple(map(np.dtype, ("int8", "uint8", "float16")))
_REQUESTS_AT_ONCE = 32


class CutChunkError(InputError):
    """A chunk's file is shorter than its rows."""


class RowChunks:
    """The chunks of an array for which `is_plain` holds."""

    def __init__(self, array: zarr.Array) -> None:
        self._place = array.store_path
        self.shape = array.shape
        self.dtype = array.dtype.newbyteorder("<")
        self.fill_value = array.fill_value
        self.height = array.chunks[0]
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        self.is_local = isinstance(array.store, LocalStore)

    def read(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of some runs ``(start, stop)``, each within one chunk, joined.

        Also return which of these rows lie in an absent chunk. They have the fill value.
        """
        counts = runs[:, 1] - runs[:, 0]
        rows = np.empty((counts.sum(), *self.shape[1:]), self.dtype)
        chunks, offsets = np.divmod(runs[:, 0], self.height)
        targets = np.split(_bytes_of(rows), counts.cumsum()[:-1] * self.row_bytes)
        reads = zip(chunks.tolist(), (offsets * self.row_bytes).tolist(), targets, strict=False)
        if self.is_local:
            found = [self._read_file(*read) for read in reads]
        else:
            found = sync(_gathered(self._request(*read) for read in reads))
        is_absent = np.repeat(np.logical_not(found), counts)
        rows[is_absent] = self.fill_value
        return rows, is_absent

    def write(self, start: int, rows: np.ndarray) -> None:
        """Write rows from the start of a chunk to the end of one, or to the end of the array."""
        rows = np.ascontiguousarray(rows, self.dtype)
        firsts = range(0, len(rows), self.height)
        chunks = (((start + at) // self.height, rows[at : at + self.height]) for at in firsts)
        sync(_gathered(self._put(*chunk) for chunk in chunks))

    def _key(self, chunk: int) -> str:
        return f"{self._place.path}/c/{chunk}".lstrip("/") + "/0" * (len(self.shape) - 1)

    def _read_file(self, chunk: int, offset: int, target: Any) -> bool:
        path = self._place.store.root / self._key(chunk)  # type: ignore[attr-defined]
        try:
            with path.open("rb") as file:
                file.seek(offset)
                self._check_length(chunk, file.readinto(target), len(target))
        except FileNotFoundError:
            return False
        return True

    async def _request(self, chunk: int, offset: int, target: np.ndarray) -> bool:
        wanted = RangeByteRequest(offset, offset + len(target))
        answer = await self._place.store.get(self._key(chunk), default_buffer_prototype(), wanted)
        if answer is None:
            return False
        content = answer.as_numpy_array()
        if len(content) == self.height * self.row_bytes:  # A web server may ignore the range.
            content = content[wanted.start : wanted.end]
        self._check_length(chunk, len(content), len(target))
        target[:] = content
        return True

    def _check_length(self, chunk: int, found: int, wanted: int) -> None:
        if found != wanted:
            raise CutChunkError(f"{self._place} is damaged: its chunk {chunk} is cut short")

    async def _put(self, chunk: int, rows: np.ndarray) -> None:
        if len(rows) < self.height:
            rest = (self.height - len(rows), *self.shape[1:])
            rows = np.concatenate([rows, np.full(rest, self.fill_value, self.dtype)])
        content = default_buffer_prototype().buffer.from_bytes(_bytes_of(rows).data)  # type: ignore[arg-type]
        await self._place.store.set(self._key(chunk), content)


class StoredDense(LazyView):
    """A dense view in a store, which is read as float32 or float64 however narrow it is there.

    Whole numbers have no NaN, so a second array has a bit for each cell that is empty. Of that
    array, only the chunks with such a cell need to exist.
    """

    def __init__(self, values: zarr.Array, gaps: zarr.Array | None) -> None:
        self._values = RowChunks(values)
        self._gaps = None if gaps is None else RowChunks(gaps)
        self.shape = values.shape
        self.dtype = np.result_type(values.dtype, np.float32)
        # Part of a tall chunk is as cheap to read as a short chunk.
        piece = max(PIECE_BYTES // (8 * self.shape[1]), 1)
        height = values.chunks[0]
        self.chunks = (height >> (height // (piece + 1)).bit_length(), self.shape[1])

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return rows ``start:stop``."""
        return self._read(chunk_runs(start, stop, self._values.height))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows with these ascending indices, skipping the long stretches between."""
        values = self._values
        if not len(rows):
            return self.read(0, 0)
        if rows[-1] - rows[0] + 1 == len(rows):
            return self.read(int(rows[0]), int(rows[-1]) + 1)
        rows = rows.astype(np.int64)
        is_far = np.diff(rows) * values.row_bytes > least_read_bytes(values.is_local)
        is_first = np.r_[True, is_far | (np.diff(rows // values.height) > 0)]
        runs = np.column_stack([rows[is_first], rows[np.r_[is_first[1:], True]] + 1])
        counts = runs[:, 1] - runs[:, 0]
        before = counts.cumsum() - counts
        run_of = is_first.cumsum() - 1
        places = before[run_of] + rows - runs[run_of, 0]
        # The rows between the wanted ones are read too, so only a few runs are held at once.
        batch_of = (before * values.row_bytes // PIECE_BYTES)[run_of]
        taken = np.empty((len(rows), self.shape[1]), self.dtype)
        for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(batch_of)) + 1):
            found = self._read(runs[run_of[own[0]] : run_of[own[-1]] + 1])
            taken[own[0] : own[-1] + 1] = found[places[own] - places[own[0]]]
        return taken

    def _read(self, runs: np.ndarray) -> np.ndarray:
        stored, is_absent = self._values.read(runs)
        rows = stored.astype(self.dtype, copy=False)
        if self._gaps:
            gaps = self._gaps.read(runs)[0]
            if gaps.any():
                rows[np.unpackbits(gaps, axis=1, count=self.shape[1]).view(bool)] = np.nan
            rows[is_absent] = np.nan
        return rows


class DenseWriter:
    """Makes the arrays of a `StoredDense`. Any process can then write whole chunks of them."""

    def __init__(
        self, parent: zarr.Group, name: str, shape: tuple[int, ...], height: int, dtype: np.dtype
    ) -> None:
        self.height = height
        self.dtype = dtype
        self._width = shape[1]
        self._values = create_plain(parent, name, shape, height, dtype)
        self._gaps = None
        if dtype.kind != "f":
            bits = (shape[0], -(-shape[1] // 8))
            self._gaps = create_plain(parent, name + GAPS, bits, height, np.dtype(np.uint8))

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Return each row as the bytes that `write` takes. The stored type must hold its values."""
        if not self._gaps:
            return np.ascontiguousarray(rows, self.dtype).view(np.uint8)
        is_gap = np.isnan(rows)
        whole = np.where(is_gap, 0, rows).astype(self.dtype).view(np.uint8)
        return np.ascontiguousarray(np.hstack([whole, np.packbits(is_gap, axis=1)]))

    def missing_row(self) -> np.ndarray:
        """Return the bytes of a sample that lacks the view."""
        return self.encode(np.full((1, self._width), np.nan))[0]

    def write(self, start: int, encoded: np.ndarray) -> None:
        """Write rows from the start of a chunk to the end of one, or to the end of the view."""
        self._values.write(start, encoded[:, : self._values.row_bytes].view(self.dtype))
        for at in range(0, len(encoded), self.height) if self._gaps else ():
            gaps = encoded[at : at + self.height, self._width :]
            if self._gaps and gaps.any():
                self._gaps.write(start + at, gaps)


def create_plain(
    parent: zarr.Group, name: str, shape: tuple[int, ...], height: int, dtype: np.dtype
) -> RowChunks:
    """Make an array that is cut into uncompressed chunks of this many rows."""
    array = parent.create_array(
        name,
        shape=shape,
        chunks=(height, *shape[1:]),
        dtype=dtype,
        fill_value=np.nan if dtype.kind == "f" else 0,
        compressors=None,
    )
    return RowChunks(array)


def is_plain(array: zarr.Array) -> bool:
    """Tell whether an array of dmvc's is laid out as `create_plain` does it."""
    return not array.compressors and not array.shards and array.chunks[1:] == array.shape[1:]


def chunk_runs(start: int, stop: int, height: int) -> np.ndarray:
    """Return rows ``start:stop`` as runs ``(start, stop)``, each within one chunk."""
    cuts = [start, *range(start - start % height + height, stop, height), stop]
    runs = np.column_stack([cuts[:-1], cuts[1:]])
    return runs if stop > start else runs[:0]


def stored_dtype(dtype: Any) -> np.dtype:
    """Return the type in which a dense view of some type is stored."""
    dtype = np.result_type(dtype, np.uint8) if dtype == np.bool_ else np.dtype(dtype)
    return dtype if dtype in _NARROW else np.result_type(dtype, np.float32)


def narrowest_dtype(view: View) -> np.dtype:
    """Return the narrowest type that stores every value of a dense view exactly.

    Readers and joins widen float16 and int8, so the values have to tell. Those of any other view
    do so in its first piece.
    """
    if stored_dtype(view.dtype) != np.float32:
        return stored_dtype(view.dtype)
    fitting = list(_NARROW)
    for _, rows in iter_pieces(view):
        fitting = [dtype for dtype in fitting if _holds(dtype, rows[:1]) and _holds(dtype, rows)]
        if not fitting:
            return np.dtype(np.float32)
    return fitting[0]


def _holds(dtype: np.dtype, rows: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(((rows.astype(dtype) == rows) | np.isnan(rows)).all())


def _bytes_of(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1).view(np.uint8)


async def _gathered(requests: Iterable[Awaitable]) -> list:
    turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def in_turn(request: Awaitable) -> Any:
        async with turns:
            return await request

    # Every request ends before an error is raised, so none writes after the clearing up.
    answers = await asyncio.gather(*map(in_turn, requests), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return answers
