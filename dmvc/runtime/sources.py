"""What a task reads: a field of a group, rows of the input, or a slice of a driver's array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from dmvc.data.matrices import Matrix
from dmvc.data.views import View, take_rows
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
    """One field of a group. `among` lists the pass's rows that the group holds, if not all."""

    store: Store
    group: ArrayGroup
    field: str
    among: np.ndarray | None = None

    @property
    def shared(self) -> bool:
        """Whether workers see the store."""
        return self.store.shared

    def cut(self, start: int, stop: int) -> Callable[[], Matrix]:
        """Return a function that reads these rows."""
        if self.among is not None:
            start, stop = map(int, np.searchsorted(self.among, [start, stop]))
        return partial(read_range, self.store, self.group, self.field, start, stop)


@dataclass(frozen=True)
class ArraySource:
    """A narrow array with one entry per row, which the driver holds."""

    values: np.ndarray
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        """Return these entries."""
        return Held(self.values[start:stop])


@dataclass(frozen=True)
class ViewSource:
    """The input's views, for a pass whose row i is input row ``rows[i]``, ascending.

    Rows where `wanted` is False are not read.
    """

    views: list[View]
    rows: np.ndarray
    shared: bool
    wanted: np.ndarray | None = None

    def cut(self, start: int, stop: int) -> Callable[[], list[Matrix]]:
        """Return a function that reads these rows of every view."""
        rows = self.rows[start:stop]
        if self.wanted is not None:
            rows = rows[self.wanted[start:stop]]
        return partial(_take_from_each, self.views, rows)


def _take_from_each(views: list[View], rows: np.ndarray) -> list[Matrix]:
    return [take_rows(view, rows) for view in views]
