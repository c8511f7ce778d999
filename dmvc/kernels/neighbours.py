"""Sparse neighbour graphs from similarities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.kernels.compiled import kernel

_ABSENT = np.float32(-1e30)


@dataclass(frozen=True)
class Graphs:
    """One weighted neighbour list per row and view.

    Both arrays have shape (rows, views, slots). Weights sum to 1 where a row has the view.
    Spare slots, and missing views, have weight 0.
    """

    columns: np.ndarray
    weights: np.ndarray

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

    def mean(self, width: int) -> sparse.csr_array:
        """Return each row's mean over the views that it has."""
        n_views = np.maximum(self.weights.any(axis=2).sum(axis=1), 1).astype(np.float32)
        shares = Graphs(self.columns, self.weights / n_views[:, None, None])
        return sum(shares.view(v, width) for v in range(self.columns.shape[1]))


@kernel
def _largest(scores: np.ndarray, best: np.ndarray, where: np.ndarray) -> int:
    """Fill `best` with the largest scores, falling; earlier columns win ties."""
    last, found = len(best) - 1, 0
    best[:] = _ABSENT
    floor = _ABSENT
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
    fusion: float,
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
    fusion : float
        The share of the fused similarity.
    columns, weights : arrays (rows, views, k)
        The result, zeroed beforehand. A weight is the excess over the first column left out.
    """
    n_views, n_rows, m = K.shape
    k = columns.shape[2]
    fused, shared = np.empty(m, np.float32), np.empty(m, np.float32)
    scores = np.empty(m, np.float32)
    best, where = np.empty(k + 1, np.float32), np.empty(k + 1, np.int32)
    mixed, kept = np.float32(fusion), np.float32(1 - fusion)
    for i in range(n_rows):
        fused[:], shared[:] = 0, 0
        for v in range(n_views):
            if observed[i, v]:
                for j in range(m):
                    fused[j] += K[v, i, j]
                    shared[j] += present[v, j]
        for j in range(m):
            fused[j] *= mixed / np.sqrt(max(shared[j], np.float32(1)))
        for v in range(n_views):
            if not observed[i, v]:
                continue
            for j in range(m):
                score = kept * K[v, i, j] + fused[j]
                scores[j] = score if present[v, j] > 0 else _ABSENT
            if own[i] >= 0:
                scores[own[i]] = _ABSENT
            found = _largest(scores, best, where)
            count = found - 1 if found > 1 else found
            total = np.float32(0)
            for slot in range(count):
                total += best[slot] - best[found - 1]
            for slot in range(count):
                columns[i, v, slot] = where[slot]
                excess = best[slot] - best[found - 1]
                weights[i, v, slot] = excess / total if total > 0 else 1 / count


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
    scores = np.where(present > 0, cosine.astype(np.float32), _ABSENT)
    scores[own >= 0, own[own >= 0]] = _ABSENT
    return scores
