"""What a task reads: a field of a group, rows of the input, or a driver's array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from dmvc.data.views import Matrix, View, rows_of
from dmvc.runtime.stores import ArrayGroup, Store, read_range


class Source(Protocol):
    """Something that a pass cuts into row blocks."""

    @property
    def shared(self) -> bool:
        """Whether a worker can run the reader. If not, the driver reads and sends the rows."""

    def cut(self, start: int, stop: int) -> Callable[[], Any]:
        """Return a function that reads these rows."""


@dataclass(frozen=True)
class Held:
    """A reader whose rows are already in hand."""

    value: Any

    def __call__(self) -> Any:
        """Return the rows."""
        return self.value


@dataclass(frozen=True)
class FieldSource:
    """One field of a group."""

    store: Store
    group: ArrayGroup
    field: str

    @property
    def shared(self) -> bool:
        """Whether workers see the store."""
        return self.store.shared

    def cut(self, start: int, stop: int) -> Callable[[], Matrix]:
        """Return a function that reads these rows."""
        return partial(read_range, self.store, self.group, self.field, start, stop)


@dataclass(frozen=True)
class ArraySource:
    """A narrow array with one entry per row, which the driver holds."""

    values: Any
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        """Return these entries."""
        return Held(self.values[start:stop])


@dataclass(frozen=True)
class Among:
    """A source that holds only some of a pass's rows: its row i is row ``rows[i]``, ascending."""

    source: Source
    rows: np.ndarray

    @property
    def shared(self) -> bool:
        """Whether workers can read the source."""
        return self.source.shared

    def cut(self, start: int, stop: int) -> Callable[[], Any]:
        """Return a function that reads those of these rows that the source holds."""
        return self.source.cut(*map(int, np.searchsorted(self.rows, [start, stop])))


@dataclass(frozen=True)
class Combined:
    """Several sources of the same rows, which a task gets as ``combine(*parts)``."""

    combine: Callable
    sources: list[Source]

    @property
    def shared(self) -> bool:
        """Whether workers can read all of them."""
        return all(source.shared for source in self.sources)

    def cut(self, start: int, stop: int) -> Callable[[], Any]:
        """Return a function that reads these rows of each."""
        return partial(_combined, self.combine, [each.cut(start, stop) for each in self.sources])


@dataclass(frozen=True)
class ViewSource:
    """The input's views, for a pass whose row i is input row ``rows[i]``, ascending."""

    views: list[View]
    rows: np.ndarray
    shared: bool

    def cut(self, start: int, stop: int) -> Callable[[], list[Matrix]]:
        """Return a function that reads these rows of every view."""
        return partial(_take_from_each, self.views, self.rows[start:stop])


def _combined(combine: Callable, readers: list[Callable]) -> Any:
    return combine(*(read() for read in readers))


def _take_from_each(views: list[View], rows: np.ndarray) -> list[Matrix]:
    return [rows_of(view, rows) for view in views]
