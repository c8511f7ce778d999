"""The first pass over the input: check every value, and learn which rows exist and are equal.

The driver keeps a few bytes about each row. Where the rows are too many for that, it keeps them
about a bottom-k sample: the rows whose seeded hashes are lowest. Those are the very rows that a fit
would draw from the whole input, so the result does not depend on which of the two it keeps.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dmvc.data.views import Matrix, View, is_sparse, row_bytes, stack_rows
from dmvc.errors import DataWarning
from dmvc.preprocessing.blocks import Block, InputBlocks
from dmvc.preprocessing.hashing import first_places, row_hashes, seeded_priority, stable_order
from dmvc.preprocessing.prepared import RawRows
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Combined, Source, ViewSource

#: However rare a view is, this many of its rows are among those that the driver reads.
ROWS_OF_EVERY_VIEW = 256
#: Starts a digest, which is a sum over the rows.
DIGEST_PREFIX = "sum:"

_ROUND_BYTES = 2**24
_HIGHEST_PRIORITY = np.uint64(2**64 - 1)


class BottomK(NamedTuple):
    """Asks a scan for the `k` rows of lowest priority; if `distinct`, without their repeats."""

    k: int
    seed: int
    distinct: bool


class Repeats(NamedTuple):
    """The input row that has most copies, and at least how many there are."""

    row: int
    n_copies: int


@dataclass(frozen=True)
class ScannedRows:
    """What a scan keeps of some input rows; see `InputScan`."""

    priority: np.ndarray
    row: np.ndarray
    mask: np.ndarray
    view_hashes: np.ndarray
    batch: np.ndarray
    counts: np.ndarray

    def take(self, at: np.ndarray) -> "ScannedRows":
        """Return some of them."""
        return ScannedRows(*(each[at] for each in vars(self).values()))

    @classmethod
    def stack(cls, parts: list["ScannedRows"]) -> "ScannedRows":
        """Join several."""
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    @classmethod
    def of(cls, block: Block, priority: np.ndarray) -> "ScannedRows":
        """Return all rows of a block."""
        numbers = block.start + np.arange(len(priority))
        once = np.ones(len(priority), np.int32)
        return cls(priority, numbers, block.mask, block.view_hashes, block.batch, once)

    def lowest(self, keep: BottomK | None, limit: np.uint64 = _HIGHEST_PRIORITY) -> "ScannedRows":
        """Return the rows of lowest priority up to a limit, and the lowest few of each view."""
        if keep is None:
            return self
        by_row = np.argsort(self.row)
        order = by_row[stable_order(self.priority[by_row])]
        order = order[self.mask[order].any(axis=1)]
        counts = self.counts[order]
        if keep.distinct:
            firsts = first_places(self.priority[order])
            order = order[firsts]
            counts = np.add.reduceat(counts, firsts, dtype=np.int32)
        kept = (np.arange(len(order)) < keep.k) & (self.priority[order] <= limit)
        for present in self.mask.T:
            kept[np.flatnonzero(present[order])[:ROWS_OF_EVERY_VIEW]] = True
        return replace(self.take(order[kept]), counts=counts[kept])


@dataclass(frozen=True)
class InputScan:
    """The input's views, and the few bytes per row that the driver keeps about them."""

    names: list[str]
    views: list[View]
    #: Whether workers can read `views` themselves.
    shared: bool
    mask: np.ndarray
    #: A hash per row and view, 0 where the view is missing.
    view_hashes: np.ndarray
    #: Each row's batch as a number, or -1.
    batch: np.ndarray
    #: The input rows that each stands for: 1, unless a bottom-k sample has left out its repeats.
    counts: np.ndarray
    #: Of a bottom-k sample, its rows in the input, ascending. None if the scan has every row.
    origin: np.ndarray | None
    #: A fingerprint of every value that a result can depend on, in row order.
    digest: str
    #: The input rows with a view that are not in a bottom-k sample, since it was full.
    n_left_out: int
    repeats: Repeats
    has_empty_cells: bool

    def input_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows of the input that some rows of the scan are."""
        return rows if self.origin is None else self.origin[rows]

    def rows_of(self, input_rows: np.ndarray) -> np.ndarray:
        """Return the rows of the scan that some of its input rows are."""
        return input_rows if self.origin is None else np.searchsorted(self.origin, input_rows)

    def including(self, more: ScannedRows) -> "InputScan":
        """Return the scan with some more rows of the input, if it lacks them."""
        if self.origin is None:
            return self
        origin, places = np.unique(np.concatenate([self.origin, more.row]), return_index=True)
        facts: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(more, name)])[places]
            for name in ("mask", "view_hashes", "batch", "counts")
        }
        n_left_out = self.n_left_out - (len(origin) - len(self.origin))
        return replace(self, origin=origin, n_left_out=n_left_out, **facts)

    def only(self, used: list[int]) -> "InputScan":
        """Return the scan of some of the views."""
        if len(used) == len(self.views):
            return self
        return replace(
            self,
            names=[self.names[v] for v in used],
            views=[self.views[v] for v in used],
            mask=np.take(self.mask, used, axis=1),
            view_hashes=np.take(self.view_hashes, used, axis=1),
        )

    def hashes(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return a hash per row, equal for rows that no solver could tell apart."""
        return row_hashes(self.view_hashes[rows], self.batch[rows])

    def source(self, rows: np.ndarray) -> Source:
        """Return the source of these ascending rows, which a task gets as `RawRows`."""
        values = ViewSource(self.views, self.input_rows(rows), self.shared)
        facts = map(ArraySource, (self.mask[rows], self.batch[rows], self.hashes(rows)))
        return Combined(RawRows, [values, *facts])

    def read(self, engine: Engine, rows: np.ndarray) -> RawRows:
        """Bring distinct rows to the driver, in the order given."""
        order = np.argsort(rows)
        reads = {"views": ViewSource(self.views, self.input_rows(rows[order]), self.shared)}
        slots = engine.executor.slots()
        if self.origin is not None:  # The rows lie far apart, so all workers share the reading.
            rows_each = max(-(-len(rows) // slots), 1)
            engine = replace(engine, block_rows=min(engine.block_rows, rows_each))
        views: list[Matrix] = [
            [] if is_sparse(view) else np.empty((len(rows), view.shape[1]), view.dtype)
            for view in self.views
        ]
        # Dense rows go to their places after each round of blocks, so that none is held twice.
        step = max(engine.block_rows * slots, _ROUND_BYTES // sum(map(row_bytes, self.views)))
        done = 0
        while done < len(rows):
            span = range(done, min(done + step, len(rows)))
            for block in engine.run("reading a sample", _keep, None, span, reads)["blocks"]:
                places = order[done : done + block[0].shape[0]]
                done += len(places)
                for view, piece in zip(views, block, strict=True):
                    if isinstance(view, list):
                        view.append(piece)
                    else:
                        view[places] = piece
        for v, view in enumerate(views):
            if isinstance(view, list):
                views[v] = stack_rows(view)
                view.clear()
                views[v] = views[v][np.argsort(order)]
        return RawRows(views, self.mask[rows], self.batch[rows], self.hashes(rows))


def scan_input(engine: Engine, blocks: InputBlocks, keep: BottomK | None = None) -> InputScan:
    """Read the whole input once, and keep what was learned of every row, or of a bottom-k sample.

    Values that cannot be used are refused here.
    """
    engine = blocks.with_large_blocks(engine)
    reads = {"block": blocks.source}
    for limit in _priority_limits(keep, blocks.n_rows):
        sums = engine.run("checking values", _scan, (keep, limit), range(blocks.n_rows), reads)
        kept = sums["kept"].rows()
        is_full = keep is not None and np.sum(kept.priority <= limit) >= keep.k
        if is_full:
            break
    warn_of_empty_cells(blocks.names, sums["empty_cells"])
    if keep:
        kept = kept.take(np.argsort(kept.row))
    return InputScan(
        names=blocks.names,
        views=blocks.views,
        shared=blocks.shared,
        mask=kept.mask,
        view_hashes=kept.view_hashes,
        batch=kept.batch,
        counts=kept.counts,
        origin=kept.row if keep else None,
        digest=DIGEST_PREFIX + "".join(f"{each:016x}" for each in sums["digest"]),
        n_left_out=sums["n_with_a_view"] - len(kept.row) if is_full else 0,
        repeats=_most_repeated(sums["copies"], sums["copied"]),
        has_empty_cells=bool(sums["empty_cells"].any()),
    )


def warn_of_empty_cells(names: list[str], counts: np.ndarray) -> None:
    """Warn about each view that has any."""
    for name, count in zip(names, counts, strict=True):
        if count:
            message = f"view {name!r} has {count} empty cells, which are estimated or left out"
            warnings.warn(message, DataWarning, stacklevel=3)


def lowest_rows(
    engine: Engine, blocks: InputBlocks, stage: str, priority: Callable[[Block], np.ndarray], k: int
) -> ScannedRows:
    """Return, ascending, up to k input rows of distinct and lowest priority, never the highest."""
    engine = blocks.with_large_blocks(engine)
    shared = (priority, BottomK(k, 0, distinct=True))
    sums = engine.run(stage, _lowest, shared, range(blocks.n_rows), {"block": blocks.source})
    kept = sums["kept"].rows()
    return kept.take(np.argsort(kept.row[:k]))


def _lowest(shared: tuple[Callable, BottomK], block: Block) -> tuple[dict, PartialSums]:
    priority, keep = shared
    rows = ScannedRows.of(block, priority(block))
    wanted = rows.take(np.flatnonzero(rows.priority < _HIGHEST_PRIORITY))
    return {}, {"kept": _KeptRows(keep, [wanted])}


def _priority_limits(keep: BottomK | None, n_rows: int) -> list[np.uint64]:
    """Return the highest priority that a task sends to the driver, in each try.

    Priorities are uniform, so a little more than the wanted share is enough, unless rows repeat.
    """
    share = (1.1 * keep.k + 200) / n_rows if keep else 1
    if share >= 1:
        return [_HIGHEST_PRIORITY]
    return [np.uint64(share * 2**64), _HIGHEST_PRIORITY]


@dataclass(frozen=True)
class _KeptRows:
    """A partial sum of rows. A bottom-k sample stays small, however many of them meet."""

    keep: BottomK | None
    parts: list[ScannedRows]

    def __add__(self, other: "_KeptRows") -> "_KeptRows":
        both = _KeptRows(self.keep, self.parts + other.parts)
        n_rows = sum(len(part.row) for part in both.parts) if self.keep else 0
        if self.keep and n_rows >= 1.5 * self.keep.k + 2**14:
            return _KeptRows(self.keep, [both.rows()])
        return both

    def rows(self) -> ScannedRows:
        return ScannedRows.stack(self.parts).lowest(self.keep)


def _scan(shared: tuple[BottomK | None, np.uint64], block: Block) -> tuple[dict, PartialSums]:
    keep, limit = shared
    hashes = row_hashes(block.view_hashes, block.batch)
    rows = ScannedRows.of(block, seeded_priority(hashes, keep.seed if keep else 0))
    numbers = rows.row
    with_place = hashes ^ seeded_priority(numbers.astype(np.uint64), 0)
    has_view = block.mask.any(axis=1)
    # Each block names its most repeated row. One that is common overall leads in most blocks.
    keys, firsts, counts = np.unique(hashes[has_view], return_index=True, return_counts=True)
    commonest = [counts.argmax()] if counts.max(initial=0) > 1 else []
    return {}, {
        "kept": _KeptRows(keep, [rows.lowest(keep, limit)]),
        "digest": np.array([seeded_priority(with_place, salt).sum() for salt in (1, 2)]),
        "n_with_a_view": int(has_view.sum()),
        "empty_cells": block.empty_cells,
        "copies": Counter({int(keys[at]): int(counts[at]) for at in commonest}),
        "copied": [(int(keys[at]), int(numbers[has_view][firsts[at]])) for at in commonest],
    }


def _most_repeated(copies: Counter, copied: list[tuple[int, int]]) -> Repeats:
    if not copies:
        return Repeats(0, 0)
    key, count = copies.most_common(1)[0]
    return Repeats(next(row for own, row in copied if own == key), count)


def _keep(_: None, views: list[Matrix]) -> tuple[dict, PartialSums]:
    return {}, {"blocks": [views]}
