"""Move rows between blocks without every task reading a piece of every other's.

Each writer sorts its rows by their reader, so T writers and T readers need T^2 reads. Where those
would be too small, the rows travel in levels, as in a radix sort. A writer cuts its rows into only
sqrt(T) groups of readers, and tasks in between gather each group's rows and cut them finer. That
makes 2 T sqrt(T) reads. Still more tasks get a third level, and so on.

`strides` plans the levels of every exchange. This module carries out those between the groups of a
store, whose order the driver knows. `dmvc.io.parquet.exchange` does so for the rows of tables,
where it does not.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dmvc.data.views import least_read_bytes
from dmvc.runtime.checkpoints import local_folder
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, FieldSource, Source
from dmvc.runtime.stores import ArrayGroup
from dmvc.runtime.zarr_store import ZarrStore

#: The pieces that a task's rows may be cut into. Fewer would take many levels, and the driver keeps
#: the place of each.
_PIECES = (8, 256)


def strides(n_readers: int, task_bytes: int, url: str) -> list[int]:
    """Return how many readers form a group at each level of an exchange. The last has 1.

    A level copies every row once more, so there are as few as keep the reads worth their cost.
    """
    least = least_read_bytes(local_folder(url) is not None)
    most_pieces = int(np.clip(task_bytes // least, *_PIECES))
    n_levels = 1
    while most_pieces**n_levels < n_readers:
        n_levels += 1
    pieces = math.ceil(n_readers ** (1 / n_levels))
    return [pieces**level for level in reversed(range(n_levels))]


@dataclass(frozen=True)
class Shuffled:
    """A dense field whose stored row i is the pass's row ``places[i]``.

    The pass that wrote it sorted each block by place. So any span of places is one run of rows
    in a block, and each byte is read once. After `relayed`, few blocks have such a run.
    """

    source: FieldSource
    places: np.ndarray

    @property
    def shared(self) -> bool:
        """Whether workers see the store."""
        return self.source.shared

    def cut(self, start: int, stop: int) -> Callable[[], np.ndarray]:
        """Return a function that reads these rows."""
        step = self.source.group.block_rows
        span = np.array([start, stop], self.places.dtype)
        lowest, highest = self._bounds
        firsts = step * np.flatnonzero((lowest < stop) & (highest >= start))
        runs = [at + self.places[at : at + step].searchsorted(span) for at in firsts]
        runs = [run for run in runs if run[1] > run[0]]
        if not runs:
            return self.source.cut(0, 0)
        places = np.concatenate([self.places[first:end] for first, end in runs])
        return partial(_read, self.source, np.array(runs), places)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.arange(0, len(self.places), self.source.group.block_rows)
        return self.places[firsts], np.maximum.reduceat(self.places, firsts)


def relayed(
    engine: Engine, group: ArrayGroup, places: np.ndarray, reader_rows: int = 1
) -> tuple[ArrayGroup, np.ndarray]:
    """Return a group and its places for `Shuffled`, after all levels of the exchange but the last.

    Each level is committed, and the group that it has read is then dropped. `reader_rows` are the
    rows that the last level will read at a time, if they are more than a block.
    """
    if not isinstance(engine.store, ZarrStore):
        return group, places
    rows = max(group.block_rows, reader_rows)
    engine = replace(engine, block_rows=rows)
    block_bytes = group.block_rows * sum(field.row_bytes for field in group.fields.values())
    levels = strides(-(-group.n_rows // rows), block_bytes, engine.store.url)  # type: ignore[attr-defined]
    name = group.name.partition("@")[0]
    for stride in levels[:-1]:
        order = np.argsort(places // (stride * rows), kind="stable")
        step = f"{name}-by-{stride}"
        earlier = group
        relay = partial(_relay, engine, step, earlier, places, order)
        group = engine.checkpoint(step, ArrayGroup, relay)
        engine.drop(earlier)
        places = places[order]
        for start in range(0, len(places), group.block_rows):
            places[start : start + group.block_rows].sort()
    return group, places


def _relay(
    engine: Engine, name: str, group: ArrayGroup, places: np.ndarray, order: np.ndarray
) -> ArrayGroup:
    """Store a group's rows in some order, and then each block by place."""
    between = np.empty_like(places)
    between[order] = np.arange(len(order))
    reads: dict[str, Source] = {"places": ArraySource(places[order])}
    reads |= {field: Shuffled(engine.field(group, field), between) for field in group.fields}
    written = engine.new_group(name, group.n_rows, group.fields)
    engine.run("exchanging rows", _sort_by_place, None, range(group.n_rows), reads, written)
    return written


def _sort_by_place(_: None, places: np.ndarray, **fields: np.ndarray) -> tuple[dict, PartialSums]:
    order = np.argsort(places)
    return {name: rows[order] for name, rows in fields.items()}, {}


def _read(source: FieldSource, runs: np.ndarray, places: np.ndarray) -> np.ndarray:
    return source.store.read_runs(source.group, source.field, runs)[np.argsort(places)]
