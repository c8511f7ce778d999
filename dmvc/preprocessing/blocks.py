"""The input as tasks read it: blocks of rows, whose values are checked and hashed on the way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.checks import checked_rows
from dmvc.data.dataset import Dataset
from dmvc.data.views import Matrix, View, read_rows, row_bytes
from dmvc.preprocessing.hashing import hash_rows, row_hashes
from dmvc.preprocessing.prepared import RawRows
from dmvc.preprocessing.schema import Schema
from dmvc.runtime.columns import column_source, for_messages
from dmvc.runtime.engine import Engine
from dmvc.runtime.sources import ArraySource, Combined, Held, Source
from dmvc.runtime.visibility import stage_views

_BLOCK_BYTES = 2**25
_MOST_BLOCK_ROWS = 2**14
#: Every thread gets this many blocks at least, so that none waits long for the last.
_BLOCKS_PER_SLOT = 2


@dataclass(frozen=True)
class Block:
    """Consecutive rows of the input, from row `start` on."""

    start: int
    views: list[Matrix]
    mask: np.ndarray
    #: A hash per row and view, 0 where the view is missing.
    view_hashes: np.ndarray
    #: Each row's batch as a number, or -1.
    batch: np.ndarray
    #: Per view, the number of NaN in its observed rows.
    empty_cells: np.ndarray

    def take(self, rows: np.ndarray, used: list[int]) -> RawRows:
        """Return some ascending rows of the block, in the views that are in use."""
        cells = np.ix_(rows, np.array(used))
        is_run = len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
        views = [self.views[v][slice(rows[0], rows[-1] + 1) if is_run else rows] for v in used]
        hashes = row_hashes(self.view_hashes[cells], self.batch[rows])
        return RawRows(views, self.mask[cells], self.batch[rows], hashes)

    def fingerprints(self) -> np.ndarray:
        """Return (rows, views + 1): the views' hashes and the batch, as a scan needs them."""
        return np.column_stack([self.view_hashes, self.batch.astype(np.uint64)])


@dataclass(frozen=True)
class InputBlocks:
    """An input that is ready for passes, with its views in the order of a schema."""

    data: Dataset
    names: list[str]
    views: list[View]
    #: Whether workers can read `views` themselves.
    shared: bool
    #: Gives a task its `Block`.
    source: Source

    @classmethod
    def of(
        cls, engine: Engine, data: Dataset, schema: Schema, places: list[int] | None = None
    ) -> "InputBlocks":
        """Stage the views. The data's view i is the schema's ``places[i]``; others are absent."""
        if places is None:
            places = list(range(data.n_views))
        given, shared = stage_views(engine, data.views)
        views = [
            given[places.index(v)] if v in places else _AbsentView((data.n_samples, width))
            for v, width in enumerate(schema.widths)
        ]
        declared = data.per_sample("declared_mask")
        parts: list[Source] = [
            ArraySource(range(data.n_samples)),
            _ViewRows(views, shared),
            for_messages(column_source(engine, data.per_sample("ids"))),
            _Nothing() if declared is None else column_source(engine, declared),
            ArraySource(schema.batch_codes(data)) if schema.batches else _Nothing(),
        ]
        source = Combined(partial(_checked_block, schema.names, places), parts)
        return cls(data, schema.names, views, shared, source)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.data.n_samples

    def id_of(self, row: int) -> Any:
        """Return one row's id, for a message, without loading the others."""
        return self.data.per_sample("ids")[np.array([row])][0]

    def from_fingerprints(self, mask: Source, fingerprints: Source) -> "InputBlocks":
        """Return blocks without values, from what a pass has stored, for a scan to read."""
        parts = [ArraySource(range(self.n_rows)), mask, fingerprints]
        return replace(self, source=Combined(_block_without_values, parts))

    def with_large_blocks(self, engine: Engine) -> Engine:
        """Return the engine for a pass that holds little more of a block than its raw rows."""
        slots = engine.executor.slots()
        room = min(_BLOCK_BYTES, engine.spare_bytes // slots)
        rows = min(
            room // sum(map(row_bytes, self.data.views)),
            self.n_rows // (_BLOCKS_PER_SLOT * slots),
            _MOST_BLOCK_ROWS,
        )
        # Powers of two line up with the chunks of a store.
        rows = 2 ** int(np.log2(max(rows, 1)))
        return replace(engine, block_rows=max(rows, engine.block_rows))


def _checked_block(
    names: list[str],
    places: list[int],
    rows: range,
    views: list[Matrix],
    ids: np.ndarray,
    declared: np.ndarray | None,
    batch: np.ndarray | None,
) -> Block:
    """Find which views each row has, and hash them. Values that cannot be used are refused."""
    mask = np.zeros((len(rows), len(names)), bool)
    hashes = np.zeros(mask.shape, np.uint64)
    empty_cells = np.zeros(len(names), np.int64)
    for given, v in enumerate(places):
        wanted = None if declared is None else declared[:, given]
        mask[:, v], empty_cells[v] = checked_rows(views[v], wanted, names[v], ids)
        hashes[mask[:, v], v] = hash_rows(views[v], v, mask[:, v])
    if batch is None:
        batch = np.full(len(rows), -1, np.int32)
    return Block(rows.start, views, mask, hashes, batch, empty_cells)


def _block_without_values(rows: range, mask: np.ndarray, fingerprints: np.ndarray) -> Block:
    batch = fingerprints[:, -1].astype(np.int32)
    return Block(rows.start, [], mask, fingerprints[:, :-1], batch, np.zeros(mask.shape[1], int))


class _AbsentView:
    """A view that new samples lack. Its rows are empty, and masked."""

    nnz = 0
    dtype = np.dtype(np.float32)

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape

    def __getitem__(self, rows: slice) -> sparse.csr_array:
        height = len(range(*rows.indices(self.shape[0])))
        return sparse.csr_array((height, self.shape[1]), dtype=self.dtype)


@dataclass(frozen=True)
class _ViewRows:
    views: list[View]
    shared: bool

    def cut(self, start: int, stop: int) -> Callable[[], list[Matrix]]:
        return partial(_read_views, self.views, start, stop)


class _Nothing:
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        return Held(None)


def _read_views(views: list[View], start: int, stop: int) -> list[Matrix]:
    return [read_rows(view, start, stop) for view in views]
