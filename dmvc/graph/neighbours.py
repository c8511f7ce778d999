"""From similarities to each row's weighted nearest anchors, as lists and as sparse rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.views import csr_from_counts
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
    size = np.count_nonzero(rows > 0) + 1
    counts = np.empty(len(rows), np.int32)
    indices = np.empty(size, np.int32)
    values = np.empty(size, np.float32)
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
            indices[at] = j
            values[at] = rows[i, j]
            at += np.uint64(rows[i, j] > 0)
        counts[i] = at - first


ABSENT = np.float32(-1e30)
#: Rows compared with the anchors at once: enough for BLAS, few enough for the cache.
TILE_ROWS = 128
_RUN = 16


def largest(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's `count` largest float32 scores, falling, and their columns.

    Earlier columns win ties. A row with too few scores above `ABSENT` is filled up with that.
    """
    best = np.full((len(scores), count), ABSENT)
    groups = 4 * count
    if count > _RUN and scores.shape[1] >= groups:
        # Entering a long list is slow, so it starts full of a bar that few scores pass. At least
        # `count` groups of columns have a score above the bar, and those push it all out.
        whole = scores[:, : scores.shape[1] // groups * groups]
        tops = whole.reshape(len(scores), whole.shape[1] // groups, groups).max(axis=1)
        bar = np.partition(np.fmax(tops, ABSENT), -count)[:, -count, None]
        np.maximum(best, np.nextafter(bar, -np.inf), out=best)
    where = np.zeros(best.shape, np.int32)
    keep_largest(scores, np.arange(len(scores), dtype=np.int32), 0, best, where)
    return best, where


def fused_neighbours(
    K: np.ndarray,
    weights: np.ndarray,
    present: np.ndarray,
    anchor_index: np.ndarray,
    fusion: float,
    counts: tuple[int, int],
    binary: bool = False,
    listed: np.ndarray | None = None,
) -> NeighbourLists:
    """Return each view's neighbours, chosen by a mix of its own and the fused similarity.

    View v scores a pair by (1 - fusion) w_v K_v + fusion (sum_u w_u K_u) / sqrt(sum_u w_u), with
    the sums over the views that the pair shares.

    Parameters
    ----------
    K : float32 array (views, rows, m)
        Standardised similarities, 0 where a row or an anchor lacks the view. It is overwritten.
    weights : float32 array (rows, views)
        The views' weights w, and 0 where a row lacks the view.
    present : float32 array (views, m)
        1 where an anchor has the view.
    anchor_index : int32 array (rows,)
        The anchor that each row is, and so may not link to, or -1.
    fusion : float
    counts : (int, int)
        The numbers of near neighbours, and of all. Each set shares half of the weight.
    binary : bool
        Give every neighbour weight 1 instead.
    listed : bool array (rows, views), optional
        The views in which a row gets neighbours, if not all that it has.
    """
    mix_scores(K, weights, present, anchor_index, np.float32(fusion))
    if listed is not None:
        K[~listed.T & (weights.T > 0)] = ABSENT
    best, where = largest(K.reshape(weights.size, -1), counts[1] + 1)
    return weighted_lists(best, where, len(K), counts, binary)


def weighted_lists(
    best: np.ndarray, where: np.ndarray, n_views: int, counts: tuple[int, int], binary: bool = False
) -> NeighbourLists:
    """Weigh the best scores, which are (views x rows, counts[1] + 1); see `fused_neighbours`."""
    n = len(best) // n_views
    slots = counts[1]
    shares = np.zeros((len(best), slots), np.float32)
    if binary:
        shares[best[:, :-1] > ABSENT] = 1
    for count in () if binary else counts:
        add_excess(best, count, shares)
    parts = (each.reshape(n_views, n, slots).swapaxes(0, 1) for each in (where[:, :-1], shares))
    return NeighbourLists(*parts)


@kernel
def add_excess(best: np.ndarray, k: int, shares: np.ndarray) -> None:
    """Add one half to each row of `shares`, split among its k best by excess over the next.

    `best` is (rows, k + 1 or more), as `largest` returns it. In a row with fewer scores the last
    one stands in for the next. Where all scores are equal, so are the shares.
    """
    half = np.float32(0.5)
    for i in range(len(best)):
        last = k
        while last >= 0 and best[i, last] <= ABSENT:
            last -= 1
        kept = last + (last == 0)
        total = np.float32(0)
        for slot in range(kept):
            total += best[i, slot] - best[i, last]
        for slot in range(kept):
            excess = best[i, slot] - best[i, last]
            shares[i, slot] += half * excess / total if total > 0 else half / np.float32(kept)


def kth_cosine(
    cosine: np.ndarray, present: np.ndarray, anchor_index: np.ndarray, k: int
) -> np.ndarray:
    """Return each row's cosine with its k-th nearest anchor."""
    return largest(_candidates(cosine, present, anchor_index), k)[0][:, -1]


def heat_neighbours(
    cosine: np.ndarray,
    present: np.ndarray,
    anchor_index: np.ndarray,
    floor: np.ndarray,
    counts: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the anchors and weights of TCGL's published graph, for one view.

    A pair is linked when either is among the other's ``counts[0]`` nearest, with weight
    exp(-distance^2 / 2), and a row keeps its ``counts[1]`` nearest links. `floor` is the
    `kth_cosine` of the anchors.
    """
    scores = _candidates(cosine, present, anchor_index)
    linked = scores >= np.minimum(largest(scores, counts[0])[0][:, -1:], floor)
    heat, where = largest(np.where(linked, np.exp(scores - 1), 0), counts[1])
    return where, heat / heat.sum(axis=1, keepdims=True)


def _candidates(cosine: np.ndarray, present: np.ndarray, anchor_index: np.ndarray) -> np.ndarray:
    scores = np.where(present > 0, cosine.astype(np.float32), ABSENT)
    scores[anchor_index >= 0, anchor_index[anchor_index >= 0]] = ABSENT
    return scores


@kernel
def keep_largest(
    scores: np.ndarray, rows: np.ndarray, first: int, best: np.ndarray, where: np.ndarray
) -> None:
    """Merge row i of the scores into the falling list ``best[rows[i]]``; -1 skips it.

    `where` lists their columns, counted from `first`.
    """
    # Unsigned indices spare Numba its test for negative ones.
    last = best.shape[1] - 1
    m = scores.shape[1]
    one = np.uint64(1)
    for i in range(len(scores)):
        row = np.uint32(max(rows[i], 0))
        floor = best[row, last]
        for start in range(0, m if rows[i] >= 0 else 0, _RUN):
            # Once the list is full, most runs have nothing better, which one vector step shows.
            better = np.int32(start + _RUN > m)
            for j in range(0 if better else _RUN):
                better |= np.int32(scores[i, np.uint32(start + j)] > floor)
            for j in range(start, min(start + _RUN, m) if better else 0):
                score = scores[i, np.uint32(j)]
                if score > floor:
                    at = np.uint64(last)
                    while at > 0 and best[row, at - one] < score:
                        best[row, at] = best[row, at - one]
                        where[row, at] = where[row, at - one]
                        at -= one
                    best[row, at] = score
                    where[row, at] = first + j
                    floor = best[row, last]


@kernel
def mix_scores(
    K: np.ndarray,
    weights: np.ndarray,
    present: np.ndarray,
    anchor_index: np.ndarray,
    fusion: np.float32,
) -> None:
    """Turn K into each view's scores, in place; see `fused_neighbours`."""
    n_views, n_rows, m = K.shape
    fused = np.empty(m, np.float32)
    shared = np.empty(m, np.float32)
    for i in range(n_rows):
        for j in range(m):
            fused[j] = shared[j] = 0
        for v in range(n_views):
            weight = weights[i, v]
            for j in range(m if weight > 0 else 0):
                fused[j] += weight * K[v, i, j]
                shared[j] += weight * present[v, j]
        for j in range(m):
            fused[j] *= fusion / math.sqrt(shared[j]) if shared[j] > 0 else np.float32(0)
        for v in range(n_views):
            own = (np.float32(1) - fusion) * weights[i, v]
            least = np.float32(0 if weights[i, v] > 0 else 1)
            for j in range(m):
                score = own * K[v, i, j] + fused[j]
                K[v, i, j] = score if present[v, j] > least else ABSENT
            if anchor_index[i] >= 0:
                K[v, i, anchor_index[i]] = ABSENT
