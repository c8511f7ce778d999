"""Each view's graph as a list of neighbours per row, and dense rows as sparse ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.matrices import csr_from_counts
from dmvc.runtime.engine import Engine
from dmvc.runtime.sources import Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

_MOST_TRANSPOSED = 2**18


@dataclass(frozen=True)
class NeighbourLists:
    """One weighted list of anchors per row and view, nearest first.

    Both arrays have shape (rows, views, slots). Spare slots, and missing views, have weight 0.
    """

    indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, n_views: int, slots: int) -> "NeighbourLists":
        """Return lists with no links."""
        shape = (n_rows, n_views, slots)
        return cls(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    @classmethod
    def stack(cls, parts: list["NeighbourLists"]) -> "NeighbourLists":
        """Join the lists of several blocks of rows."""
        return cls(*map(np.concatenate, zip(*((p.indices, p.weights) for p in parts), strict=True)))

    @staticmethod
    def fields(n_views: int, slots: int) -> dict[str, Field]:
        """Return how they are stored."""
        return {"indices": Field([n_views, slots], "int32"), "weights": Field([n_views, slots])}

    @classmethod
    def source(cls, engine: Engine, group: ArrayGroup) -> Source:
        """Return the source of stored lists."""
        return Combined(cls, [engine.field(group, "indices"), engine.field(group, "weights")])

    def __getitem__(self, rows: slice | np.ndarray) -> "NeighbourLists":
        return NeighbourLists(self.indices[rows], self.weights[rows])

    @property
    def observed(self) -> np.ndarray:
        """True, as (rows, views), where a row has neighbours in a view."""
        return self.weights[:, :, 0] > 0

    def renumbered(self, numbers: np.ndarray) -> "NeighbourLists":
        """Return the same lists with anchor j called ``numbers[j]``."""
        return NeighbourLists(numbers[self.indices], self.weights)

    def view(self, v: int, m: int) -> sparse.csr_array:
        """Return one view's graph G_v, rows x m."""
        return NeighbourLists(self.indices[:, [v]], self.weights[:, [v]]).total(m)

    def total(self, m: int) -> sparse.csr_array:
        """Return the sum of the views' graphs, rows x m, with sorted columns."""
        used = self.weights > 0
        total = csr_from_counts(used.sum(axis=(1, 2)), self.indices[used], self.weights[used], m)
        # Transposing twice sorts the columns in time that is linear in the entries and in m.
        total = total.tocsc().tocsr() if m < _MOST_TRANSPOSED else total
        total.sum_duplicates()
        return total

    def view_shares(self, view_weights: np.ndarray) -> np.ndarray:
        """Return, as (rows, views), the weights of the views that a row has, scaled to sum 1."""
        shares = self.observed * view_weights
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-30)

    def mean(self, m: int, view_weights: np.ndarray) -> sparse.csr_array:
        """Return each row's weighted mean of G_v over the views that it has, rows x m."""
        shares = self.view_shares(view_weights.astype(np.float64))
        total = NeighbourLists(self.indices, shares[:, :, None] * self.weights).total(m)
        return total.astype(np.float32)


def positive_part(rows: np.ndarray) -> sparse.csr_array:
    """Return the positive cells of dense rows, in float32, many times faster than SciPy does."""
    return csr_from_counts(*positive_entries(rows), rows.shape[1])


def positive_entries(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the counts, columns and values of the positive cells, for `csr_from_counts`."""
    rows = np.ascontiguousarray(rows, np.float32)
    # One spare slot lets the loop store every cell and advance only past the positive ones.
    size, counts = np.count_nonzero(rows > 0) + 1, np.empty(len(rows), np.int32)
    indices, values = np.empty(size, np.int32), np.empty(size, np.float32)
    _list_positive(rows, counts, indices, values)
    return counts, indices[:-1], values[:-1]


@kernel
def _list_positive(
    rows: np.ndarray, counts: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> None:
    at = np.uint64(0)
    for i in range(len(rows)):
        first = at
        for j in range(rows.shape[1]):
            indices[at], values[at] = j, rows[i, j]
            at += np.uint64(rows[i, j] > 0)
        counts[i] = at - first
