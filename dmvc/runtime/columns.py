"""Arrays with one entry per sample, as tasks read them: from the driver, or from a store."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmvc.data.dataset import LazyColumn, RowNumbers, StoredColumn
from dmvc.data.stored import carries_credentials
from dmvc.errors import RunError
from dmvc.runtime.engine import Engine
from dmvc.runtime.executors import DaskExecutor
from dmvc.runtime.sources import ArraySource, Held, Source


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

    def sliced(self, name: str) -> LazyColumn:
        """Return one column for the driver to read a slice at a time."""
        return _Sliced(self.sources[name], self.n_rows)

    def in_blocks_of(self, rows: int) -> Engine:
        """Return the engine, for a pass whose rows are so light that blocks can be larger."""
        return replace(self.engine, block_rows=rows)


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


class _Sliced(LazyColumn):
    def __init__(self, source: Source, n_rows: int) -> None:
        self._source = source
        self.shape = (n_rows,)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._source.cut(*rows.indices(len(self))[:2])()


def _see_column(column: Any) -> None:
    import zarr

    # zarr reads the chunks of an array that is not there as fill values, but does not open it.
    if zarr.open_array(column.array.store_path, mode="r").shape != column.array.shape:
        raise RunError("it does not see the driver's input")
