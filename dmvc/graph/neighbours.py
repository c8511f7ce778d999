"""Sparse neighbour graphs from similarities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.matrices import csr_from_counts

ABSENT = np.float32(-1e30)


@dataclass(frozen=True)
class Graphs:
    """One weighted neighbour list per row and view.

    Both arrays have shape (rows, views, slots). Weights sum to 1 where a row has the view.
    Spare slots, and missing views, have weight 0.
    """

    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, n_views: int, slots: int) -> "Graphs":
        """Return graphs with no links."""
        shape = (n_rows, n_views, slots)
        return cls(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    def __getitem__(self, rows: slice | np.ndarray) -> "Graphs":
        return Graphs(self.columns[rows], self.weights[rows])

    def renumbered(self, new_number: np.ndarray) -> "Graphs":
        """Return the same graphs with column j called ``new_number[j]``."""
        return Graphs(new_number.astype(np.int32)[self.columns], self.weights)

    def view(self, v: int, width: int) -> sparse.csr_array:
        """Return one view's graph as a sparse matrix."""
        rows, slots = np.nonzero(self.weights[:, v])
        entries = (
            self.weights[rows, v, slots],
            (rows.astype(np.int32), self.columns[rows, v, slots]),
        )
        return sparse.csr_array(entries, shape=(len(self.columns), width))

    def mean(self, width: int, trust: np.ndarray | None = None) -> sparse.csr_array:
        """Return each row's mean over the views that it has, weighted by `trust`."""
        shares = self.weights.any(axis=2) * (1.0 if trust is None else trust.astype(np.float64))
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-30)
        return csr_from_counts(*_merged(self.columns, self.weights, shares, width), width)


@kernel
def _merged(
    columns: np.ndarray, weights: np.ndarray, shares: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts, row = np.zeros(len(columns), np.int32), np.zeros(width)
    indices, values = np.empty(columns.size + 1, np.int32), np.empty(columns.size + 1, np.float32)
    at = 0
    for i in range(len(columns)):
        for v in range(columns.shape[1]):
            for slot in range(columns.shape[2]):
                row[columns[i, v, slot]] += shares[i, v] * weights[i, v, slot]
        first = at
        for j in range(width):
            if row[j] > 0:
                indices[at], values[at], row[j] = j, row[j], 0
                at += 1
        counts[i] = at - first
    return counts, indices[:at].copy(), values[:at].copy()


@kernel
def largest(scores: np.ndarray, best: np.ndarray, where: np.ndarray) -> int:
    """Fill `best` with the largest scores, falling; earlier columns win ties."""
    last, found = len(best) - 1, 0
    best[:] = ABSENT
    floor = ABSENT
    for j in range(len(scores)):
        if scores[j] > floor:
            at = min(found, last)
            while at > 0 and best[at - 1] < scores[j]:
                best[at], where[at] = best[at - 1], where[at - 1]
                at -= 1
            best[at], where[at] = scores[j], j
            found, floor = found + 1, best[last]
    return min(found, len(best))


@kernel
def fused_neighbours(
    K: np.ndarray,
    observed: np.ndarray,
    present: np.ndarray,
    own: np.ndarray,
    trust: np.ndarray,
    fusion: float,
    k: int,
    columns: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write each view's neighbours, chosen by a mix of its own and the fused similarity.

    Parameters
    ----------
    K : float32 array (views, rows, m)
        Standardised similarities, 0 at absent columns.
    observed : bool array (rows, views)
    present : float32 array (views, m)
        1 where a column has the view.
    own : int array (rows,)
        Each row's own column, or -1.
    trust : float32 array (views,)
        The views' weights, of which the largest is 1.
    fusion : float
        The share of the fused similarity.
    k : int
        The number of near neighbours.
    columns, weights : arrays (rows, views, slots)
        The result, zeroed beforehand, nearest first. A weight is the excess over the first column
        left out. With more slots than `k`, it is the mean of that for `k` and for all slots.
    """
    n_views, n_rows, m = K.shape
    slots = columns.shape[2]
    fused, shared = np.empty(m, np.float32), np.empty(m, np.float32)
    scores = np.empty(m, np.float32)
    best, where = np.empty(slots + 1, np.float32), np.empty(slots + 1, np.int32)
    mixed = np.float32(fusion)
    for i in range(n_rows):
        fused[:], shared[:] = 0, 0
        for v in range(n_views):
            if observed[i, v]:
                share = trust[v]
                for j in range(m):
                    fused[j] += share * K[v, i, j]
                    shared[j] += share * present[v, j]
        for j in range(m):
            fused[j] *= mixed / np.sqrt(max(shared[j], np.float32(1e-6)))
        for v in range(n_views):
            if not observed[i, v]:
                continue
            kept = np.float32(1 - fusion) * trust[v]
            for j in range(m):
                score = kept * K[v, i, j] + fused[j]
                scores[j] = score if present[v, j] > 0 else ABSENT
            if own[i] >= 0:
                scores[own[i]] = ABSENT
            found = largest(scores, best, where)
            for count in (min(k + 1, found), found):
                _add_excess(best[:count], weights[i, v])
            for slot in range(min(found, slots)):
                columns[i, v, slot] = where[slot]


@kernel
def _add_excess(best: np.ndarray, weights: np.ndarray) -> None:
    """Share out a weight of one half among all but the last of some falling scores."""
    count = len(best) - 1 if len(best) > 1 else len(best)
    total = np.float32(0)
    for slot in range(count):
        total += best[slot] - best[-1]
    for slot in range(count):
        weights[slot] += 0.5 * (best[slot] - best[-1]) / total if total > 0 else 0.5 / count


def neighbour_floor(cosine: np.ndarray, present: np.ndarray, own: np.ndarray, k: int) -> np.ndarray:
    """Return each row's cosine with its k-th nearest column."""
    scores = _candidates(cosine, present, own)
    return -np.partition(-scores, min(k, len(present)) - 1, axis=1)[:, min(k, len(present)) - 1]


def heat_neighbours(
    cosine: np.ndarray, present: np.ndarray, own: np.ndarray, floor: np.ndarray, k: int, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and weights of the published graph, for one view.

    A pair is linked when either is among the other's k nearest, with weight exp(-distance^2 / 2).
    `floor` is the `neighbour_floor` of the columns. A row keeps its `slots` nearest links.
    """
    scores = _candidates(cosine, present, own)
    linked = scores >= np.minimum(neighbour_floor(cosine, present, own, k)[:, None], floor)
    heat = np.where(linked, np.exp(scores - 1), 0)
    columns = np.argsort(-heat, axis=1, kind="stable")[:, :slots]
    weights = np.take_along_axis(heat, columns, axis=1)
    return columns, weights / weights.sum(axis=1, keepdims=True)


def _candidates(cosine: np.ndarray, present: np.ndarray, own: np.ndarray) -> np.ndarray:
    scores = np.where(present > 0, cosine.astype(np.float32), ABSENT)
    scores[own >= 0, own[own >= 0]] = ABSENT
    return scores
