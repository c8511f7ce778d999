"""Arrays with one entry per sample, as tasks read them: from the driver, or from a store."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import zarr

from dmvc.data.dataset import LazyColumn, RowNumbers, StoredColumn
from dmvc.data.stored import QUICK_CODEC, carries_credentials, store_at
from dmvc.errors import RunError
from dmvc.runtime.engine import Engine
from dmvc.runtime.executors import DaskExecutor
from dmvc.runtime.sources import ArraySource, Held, Source
from dmvc.runtime.stores import store_errors
from dmvc.runtime.visibility import writers_of

_STORED_ROWS = 2**18


class Columns(NamedTuple):
    """Some results for every sample by name, and the engine whose tasks can read them."""

    engine: Engine
    n_rows: int
    sources: dict[str, Source]

    @classmethod
    def of(cls, engine: Engine, **arrays: Any) -> "Columns":
        """Return columns that the driver holds."""
        sources: dict[str, Source] = {name: ArraySource(each) for name, each in arrays.items()}
        return cls(engine, len(next(iter(arrays.values()))), sources)

    def with_column(self, name: str, values: Any) -> "Columns":
        """Return these columns and one more, from an array or a `LazyColumn`."""
        return self._replace(sources=self.sources | {name: column_source(self.engine, values)})

    def only(self, *names: str) -> "Columns":
        """Return some of these columns."""
        return self._replace(sources={name: self.sources[name] for name in names})

    def sliced(self, name: str) -> "Uncollected":
        """Return one column for the driver to read a slice at a time."""
        return Uncollected(self.engine, self.sources[name], self.n_rows)

    def in_blocks_of(self, rows: int) -> Engine:
        """Return the engine, for a pass whose rows are so light that blocks can be larger."""
        return replace(self.engine, block_rows=rows)


class Uncollected(LazyColumn):
    """A result that stays where tasks read it. The driver can slice it while the engine is open."""

    def __init__(self, engine: Engine, source: Source, n_rows: int) -> None:
        self.engine = engine
        self.source = source
        first = np.asarray(source.cut(0, 1)())
        self.shape = (n_rows, *first.shape[1:])
        self.dtype = first.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.source.cut(*rows.indices(len(self))[:2])()


def store_uncollected(url: str, columns: dict[str, Uncollected]) -> None:
    """Have the workers write some results of one pass as arrays of the zarr group at `url`."""
    if not columns:
        return
    group = zarr.open_group(store_at(url, writable=True), mode="a")
    first = next(iter(columns.values()))
    rows = min(_STORED_ROWS, len(first))
    arrays = {
        name: group.create_array(
            name,
            shape=column.shape,
            chunks=(rows, *column.shape[1:]),
            dtype=column.dtype,
            compressors=QUICK_CODEC,
            config={"write_empty_chunks": True},
        )
        for name, column in columns.items()
    }
    reads = {name: column.source for name, column in columns.items()}
    reads["span"] = ArraySource(range(len(first)))
    with writers_of(replace(first.engine, block_rows=rows), url) as engine:
        engine.run("writing", _store, (url, arrays), range(len(first)), reads)


def _store(shared: tuple[str, dict], span: range, **columns: np.ndarray) -> tuple[dict, dict]:
    url, arrays = shared
    with store_errors(url):
        for name, values in columns.items():
            arrays[name][span.start : span.stop] = values
    return {}, {}


def column_source(engine: Engine, values: Any) -> Source:
    """Return the source of an array or a `LazyColumn`, which workers read if they can."""
    if not isinstance(values, LazyColumn):
        return ArraySource(values)
    executor = engine.executor
    shared = True
    if isinstance(executor, DaskExecutor) and not isinstance(values, RowNumbers):
        shared = isinstance(values, StoredColumn) and not carries_credentials(values)
        shared = shared and not executor.require(partial(_see_column, values))
    return _ColumnSource(values, shared)


def for_messages(source: Source) -> Source:
    """Return a source whose rows a task reads only if it looks one up, as for an error."""
    return _Deferred(source) if isinstance(source, _ColumnSource) and source.shared else source


@dataclass(frozen=True)
class _Deferred:
    source: Source
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        return Held(_Unread(self.source.cut(start, stop)))


@dataclass(frozen=True)
class _Unread:
    read: Callable[[], Any]

    def __getitem__(self, row: int) -> Any:
        return self.read()[row]


@dataclass(frozen=True)
class _ColumnSource:
    column: LazyColumn
    shared: bool

    def cut(self, start: int, stop: int) -> Callable[[], Any]:
        return partial(operator.getitem, self.column, slice(start, stop))


def _see_column(column: Any) -> None:
    # zarr reads the chunks of an array that is not there as fill values, but does not open it.
    if zarr.open_array(column.array.store_path, mode="r").shape != column.array.shape:
        raise RunError("it does not see the driver's input")
