"""The samples that a graph's columns stand for, which every row is compared with."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix
from dmvc.preprocessing.preparation import Preparation


@dataclass(frozen=True)
class Anchors:
    """The columns' prepared views, in a shuffled order, and how to prepare other rows alike."""

    #: The input's views that are in use. The other lists follow this one.
    views: list[int]
    preparations: list[Preparation]
    #: Per view, features x m, with zeros for the columns that lack it.
    features_t: list[Matrix]
    #: Views x m, 1 where a column has the view.
    present: np.ndarray
    #: Each view's weight, of which the largest is 1.
    trust: np.ndarray
    hashes: np.ndarray
    #: The columns' rows in the data that was fitted.
    rows: np.ndarray

    def prepare(self, views: list[Matrix], mask: np.ndarray, batch: np.ndarray) -> list[Matrix]:
        """Return, per view, the prepared rows of the samples that have it."""
        return [
            preparation.apply(rows[present], batch[present])
            for preparation, rows, present in zip(self.preparations, views, mask.T, strict=True)
        ]

    def own_rows(self, v: int, own: np.ndarray) -> Matrix:
        """Return the prepared rows of these columns in one view."""
        rows = self.features_t[v][:, own].T
        return sparse.csr_array(rows) if sparse.issparse(rows) else rows

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Return the column that each row is a copy of, or -1."""
        order = np.argsort(self.hashes, kind="stable")
        nearest = order[np.searchsorted(self.hashes[order], hashes) % len(order)]
        return np.where(self.hashes[nearest] == hashes, nearest, -1).astype(np.int32)
