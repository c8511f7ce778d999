"""Passes over an input of so many rows that the driver keeps nothing about each.

Workers check and hash a block whenever they read it. A first pass sieves out the rows that come
first in the seeded order of `dmvc.preprocessing.sample.rank_rows`. They are the ones that a fit
would draw from the whole input, so the driver needs an `InputScan` of those alone.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dmvc.data.checks import observed_rows
from dmvc.data.dataset import Dataset
from dmvc.data.views import View, read_rows, row_bytes
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.sample import ROWS_OF_EVERY_VIEW
from dmvc.preprocessing.scan import InputScan, check_rows, warn_of_empty_cells
from dmvc.preprocessing.schema import Schema
from dmvc.runtime.columns import column_source
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Combined, Source
from dmvc.runtime.staging import stage_views

#: Starts the digest of a streamed input, which is a sum and so differs from `InputScan.digest`.
DIGEST_PREFIX = "sum:"
_BLOCK_BYTES, _MOST_BLOCK_ROWS = 2**25, 2**14


class Block(NamedTuple):
    """Consecutive rows, as a task gets them: their scan, with their values, and their ids."""

    scan: InputScan
    start: int
    ids: np.ndarray
    empty_cells: np.ndarray


@dataclass(frozen=True)
class Sieved:
    """What the first pass learns of the whole input."""

    #: The rows that a fit may draw.
    scan: InputScan
    digest: str
    #: Whether there were as many rows as were asked for, and the number that have a view.
    is_full: bool
    n_usable: int
    #: The row of which most copies were left out, and about how many.
    most_repeated: tuple[int, int]


@dataclass(frozen=True)
class InputStream:
    """The source of an input's blocks, with the views in the order of a schema."""

    engine: Engine
    names: list[str]
    views: list[View]
    shared: bool
    source: Source

    @classmethod
    def of(
        cls, engine: Engine, data: Dataset, schema: Schema, places: list[int] | None = None
    ) -> "InputStream":
        """Stage the views. The data's view i is the schema's ``places[i]``; others are absent."""
        places = list(range(data.n_views)) if places is None else places
        given, shared = stage_views(engine, data.views)
        views = [
            given[places.index(v)] if v in places else _Absent((data.n_samples, width))
            for v, width in enumerate(schema.widths)
        ]
        declared = data.per_sample("declared_mask")
        sources = [
            _Spans(views, shared),
            column_source(engine, data.per_sample("ids")),
            _NOTHING if declared is None else column_source(engine, declared),
            ArraySource(schema.batch_codes(data)) if schema.batches else _NOTHING,
        ]
        # A task holds a large block as it is read, and works on a planned block of it at a time.
        room = min(_BLOCK_BYTES, engine.spare_bytes // engine.executor.slots())
        rows = min(
            1 << max(room // sum(map(row_bytes, given)), 1).bit_length() - 1, _MOST_BLOCK_ROWS
        )
        wide = replace(engine, block_rows=max(rows, engine.block_rows))
        source = Combined(partial(_block, schema.names, places), sources)
        return cls(wide, schema.names, views, shared, source)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.views[0].shape[0]

    def sieve(self, count: int, seed: int, distinct: bool) -> Sieved:
        """Check every value, and find the first `count` rows, or `distinct` rows, of the order."""
        # Priorities are uniform, so those above this share need not travel, unless rows repeat.
        for share in (min((1.1 * count + 200) / self.n_rows, 1), 1):
            limit = np.uint64(min(int(share * 2**64), 2**64 - 1))
            shared, reads = (_Lowest(count, distinct, []), seed, limit), {"block": self.source}
            sums = self.engine.run("checking values", _sieve, shared, range(self.n_rows), reads)
            found = sums["lowest"].rows()
            if share == 1 or np.sum(found.priority <= limit) >= count:
                break
        warn_of_empty_cells(self.names, sums["empty_cells"])
        found = found.take(np.argsort(found.row))
        facts = found.mask, found.view_hashes, found.batch
        scan = InputScan(self.names, self.views, self.shared, *facts, found.row)
        digest = DIGEST_PREFIX + "".join(f"{each:016x}" for each in sums["digest"])
        key, copies = next(iter(sums["copies"].most_common(1)), (0, 0))
        repeated = next((row for own, row in sums["copied"] if own == key), 0), copies * distinct
        return Sieved(scan, digest, len(found.row) >= count, sums["n_usable"], repeated)


class _Rows(NamedTuple):
    priority: np.ndarray
    row: np.ndarray
    mask: np.ndarray
    view_hashes: np.ndarray
    batch: np.ndarray

    def take(self, at: np.ndarray) -> "_Rows":
        return _Rows(*(each[at] for each in self))

    def first(self, count: int, distinct: bool, limit: Any = 2**64 - 1) -> "_Rows":
        """Return the first rows of the order up to a priority, and the first few of each view."""
        order = np.lexsort((self.row, self.priority))
        if distinct:
            order = order[np.unique(self.priority[order], return_index=True)[1]]
        kept = (np.arange(len(order)) < count) & (self.priority[order] <= limit)
        for present in self.mask.T:
            kept[np.flatnonzero(present[order])[:ROWS_OF_EVERY_VIEW]] = True
        return self.take(order[kept])


@dataclass(frozen=True)
class _Lowest:
    """A partial sum that keeps the first rows of the order, and stays small however many meet."""

    count: int
    distinct: bool
    parts: list[_Rows]

    def __add__(self, other: "_Lowest") -> "_Lowest":
        both = replace(self, parts=self.parts + other.parts)
        is_small = sum(len(part.row) for part in both.parts) < 1.5 * self.count + 2**14
        return both if is_small else replace(self, parts=[both.rows()])

    def rows(self) -> _Rows:
        joined = _Rows(*map(np.concatenate, zip(*self.parts, strict=True)))
        return joined.first(self.count, self.distinct)


class _Absent:
    """A view that new samples lack. Its rows are empty, and masked."""

    nnz, dtype = 0, np.dtype(np.float32)

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape

    def __getitem__(self, rows: slice) -> sparse.csr_array:
        height = len(range(*rows.indices(self.shape[0])))
        return sparse.csr_array((height, self.shape[1]), dtype=self.dtype)


@dataclass(frozen=True)
class _Spans:
    views: list[View] | None
    shared: bool = True

    def cut(self, start: int, stop: int) -> Callable[[], Any]:
        return partial(_read_span, self.views, start, stop)


_NOTHING = _Spans(None)


def _read_span(views: list[View] | None, start: int, stop: int) -> Any:
    return views and (start, [read_rows(view, start, stop) for view in views])


def _block(
    names: list[str], places: list[int], span: Any, ids: np.ndarray, declared: Any, batch: Any
) -> Block:
    start, views = span
    mask = np.zeros((len(ids), len(names)), bool)
    if declared is None:
        # Only a declared mask makes an all-NaN row an error.
        for v in places:
            mask[:, v] = observed_rows(views[v], None, names[v], ids)
    else:
        mask[:, places] = declared
    mask, hashes, empty_cells = check_rows(names, views, ids, mask)
    batch = np.full(len(ids), -1, np.int32) if batch is None else batch
    return Block(InputScan(names, views, False, mask, hashes, batch), start, ids, empty_cells)


def _sieve(shared: tuple[_Lowest, int, np.uint64], block: Block) -> tuple[dict, PartialSums]:
    (lowest, seed, limit), scan = shared, block.scan
    hashes, usable = scan.hashes(), np.flatnonzero(scan.mask.any(axis=1))
    numbers = block.start + np.arange(len(hashes))
    rows = _Rows(seeded_priority(hashes, seed), numbers, scan.mask, scan.view_hashes, scan.batch)
    found = rows.take(usable).first(lowest.count, lowest.distinct, limit)
    placed = hashes ^ seeded_priority(numbers.astype(np.uint64), 0)
    keys, firsts, counts = np.unique(hashes[usable], return_index=True, return_counts=True)
    common = [counts.argmax()] if counts.max(initial=0) > 1 else []
    return {}, {
        "lowest": replace(lowest, parts=[found]),
        "digest": np.array([seeded_priority(placed, salt).sum() for salt in (1, 2)]),
        "n_usable": len(usable),
        "empty_cells": block.empty_cells,
        "copies": Counter({int(keys[at]): int(counts[at]) for at in common}),
        "copied": [(int(keys[at]), int(numbers[usable[firsts[at]]])) for at in common],
    }
