"""An inverted index with two levels, which finds most of a sample's neighbours among very many.

The indexed samples are sorted by their nearest cell, and a large cell is split into leaves. A
search takes the nearest cells, then their nearest leaves, and scores those leaves' members as the
exact search does. So its cost hardly grows with the number of samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dmvc.compiled import kernel
from dmvc.data.views import csr_from_counts
from dmvc.graph.neighbours import ABSENT, NeighbourLists, keep_largest, mix_scores, weighted_lists
from dmvc.graph.quantisers import Cells, standardise_products
from dmvc.preprocessing.hashing import place_of, stable_order
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.serialization import stored_as

_LEAF_ROWS = 128
#: A sample is compared with about this many others, in large data and in small.
_CANDIDATES = (700, 2048)
_FEWEST_PROBES = 6
_MOST_PROBES = 40
#: A search reads at most this many shards, those that its samples ask for most.
_MOST_SHARDS = 64
_TILE_CELLS = 2**16


def probe_count(n_rows: int, n_parts: int) -> int:
    """Return how many of the cells, or of the leaves, a sample searches.

    The more samples there are, the less it matters that their neighbours are the very nearest.
    """
    candidates = np.clip(_CANDIDATES[1] * 15_000 / n_rows, *_CANDIDATES)
    return int(min(np.clip(candidates * n_parts / n_rows, _FEWEST_PROBES, _MOST_PROBES), n_parts))


@stored_as("k wide fusion view_weights")
@dataclass(frozen=True)
class LinkRule:
    """How many neighbours are near, how many in all, and how views mix; see `fused_neighbours`."""

    k: int
    wide: int
    fusion: float
    view_weights: np.ndarray


@stored_as("centroids cell sizes")
@dataclass(frozen=True)
class Leaves:
    """Runs of the sorted samples: each one's centroid, its cell, and its length."""

    centroids: np.ndarray
    cell: np.ndarray
    sizes: np.ndarray

    @classmethod
    def split(
        cls, cells: Cells, codes: np.ndarray, cell: np.ndarray
    ) -> tuple["Leaves", np.ndarray]:
        """Return the leaves of samples that are sorted by cell, and their order by leaf."""
        space = cells.space
        leaf = np.zeros(len(codes), np.int64)
        points = space.points(codes)
        edges = np.flatnonzero(np.diff(cell, prepend=-1, append=-1))
        for start, stop in pairwise(edges):
            leaf[start:stop] = start
            count = round((stop - start) / _LEAF_ROWS)
            if count > 1:
                parts = Cells(space, space.k_means(points[start:stop], count, 2))
                leaf[start:stop] += parts.nearest(points[start:stop], 1)[:, 0]
        firsts, sizes = np.unique(leaf, return_counts=True)
        leaves = cls(space.centroids(points, leaf), cell[firsts], sizes)
        return leaves, np.argsort(leaf, kind="stable")

    @classmethod
    def stack(cls, parts: list["Leaves"]) -> "Leaves":
        """Join the leaves of successive shards."""
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


@stored_as("cells leaves rule shard_rows")
@dataclass(frozen=True)
class Index:
    """What finds neighbours among sorted codes, which lie in shards of `shard_rows`."""

    cells: Cells
    leaves: Leaves
    rule: LinkRule
    shard_rows: int

    def search(
        self, codes: np.ndarray, probes: np.ndarray, own: np.ndarray, shard: Callable
    ) -> NeighbourLists:
        """Return the neighbours of some samples, by their positions among the sorted codes.

        Parameters
        ----------
        codes : int16 array (rows, width)
        probes : int32 array (rows, count)
            Each sample's nearest cells.
        own : int32 array (rows,)
            Each sample's own position, which it may not link to, or -1.
        shard : callable
            Returns the shard that starts at a position.
        """
        coder = self.cells.space.coder
        rule = self.rule
        statistics = coder.statistics(codes)
        columns = coder.columns
        (n_views, n) = statistics.shape[1:]
        views = [codes[:, c].astype("f4") for c in columns]
        filled = statistics[0] != 0
        weights = np.ascontiguousarray(filled.T * rule.view_weights)
        asking = (statistics, weights, own, np.float32(rule.fusion))
        # The list of view v and row i is row v n + i of `best`.
        best = np.full((n_views * n, rule.wide + 1), ABSENT)
        where = np.zeros(best.shape, np.int32)
        for first, members, askers in self._visits(codes, probes, shard):
            others = coder.values(members).T
            of_others = coder.statistics(members)
            step = max(_TILE_CELLS // (n_views * len(members)), 32)
            for start in range(0, len(askers), step):
                rows = askers[start : start + step]
                K = np.empty((n_views, len(rows), len(members)), np.float32)
                for v, has in enumerate(filled.take(rows, axis=1)):
                    tile = views[v].take(rows[has], axis=0)
                    np.matmul(tile, others[columns[v]], out=K[v, : len(tile)])
                _keep_nearest(K, rows, asking, first, of_others, best, where)
        return weighted_lists(best, where, n_views, (rule.k, rule.wide))

    def of_some(self, positions: np.ndarray, codes: np.ndarray) -> tuple["Index", np.ndarray]:
        """Return an index of the samples at some ascending positions, and their order in it."""
        cell = self.leaves.cell[np.cumsum(self.leaves.sizes).searchsorted(positions, "right")]
        leaves, order = Leaves.split(self.cells, codes, cell)
        return replace(self, leaves=leaves, shard_rows=len(order)), order

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.cells.space.targets(self.leaves.centroids)

    def _visits(
        self, codes: np.ndarray, probes: np.ndarray, shard: Callable
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each leaf that is searched: its first position, its codes, and who searches it."""
        sizes = self.leaves.sizes
        held = -1
        firsts = np.cumsum(sizes) - sizes
        for leaf, asking in _askers(self._nearest_leaves(codes, probes, firsts), len(sizes)):
            first = int(firsts[leaf])
            at = first % self.shard_rows
            if first - at != held:
                held = first - at
                members = shard(held)
            yield first, members[at : at + sizes[leaf]], asking

    def _nearest_leaves(
        self, codes: np.ndarray, probes: np.ndarray, firsts: np.ndarray
    ) -> np.ndarray:
        space = self.cells.space
        leaves = self.leaves
        shards = firsts // self.shard_rows
        edges = np.searchsorted(leaves.cell, np.arange(len(self.cells) + 1))
        asked = np.bincount(probes.ravel(), minlength=len(self.cells)).astype(float)
        asked += probes.size * np.bincount(probes[:, 0], minlength=len(self.cells))
        ranking = np.argsort(-np.bincount(shards, asked[leaves.cell]), kind="stable")
        unread = (np.argsort(ranking) >= _MOST_SHARDS)[shards]
        count = probe_count(int(leaves.sizes.sum()), len(leaves.sizes))
        best = np.full((len(codes), count), ABSENT)
        where = np.full((len(codes), count), -1, "i4")
        points = space.points(codes)
        for cell, asking in _askers(probes, len(self.cells)):
            own = slice(edges[cell], edges[cell + 1])
            if not unread[own].all():
                scores = points.take(asking, axis=0) @ self._targets[own].T
                scores[:, unread[own]] = ABSENT
                keep_largest(scores, asking, int(own.start), best, where)
        return where


@stored_as("index codes hashes")
@dataclass(frozen=True)
class IndexedSamples:
    """Samples in memory with their index, as one shard."""

    index: Index
    codes: np.ndarray
    hashes: np.ndarray

    def find_new(self, samples: PreparedViews) -> tuple[NeighbourLists, np.ndarray]:
        """Return the neighbours of any samples, and the one here that each is a copy of, or -1."""
        cells = self.index.cells
        own = place_of(samples.hashes, self.hashes, self._by_hash)
        codes = cells.space.coder.encode(samples)
        probes = cells.nearest(cells.space.points(codes), probe_count(len(self.codes), len(cells)))
        return self.index.search(codes, probes, own, lambda _: self.codes), own

    @cached_property
    def _by_hash(self) -> np.ndarray:
        return stable_order(self.hashes)


@kernel
def _keep_nearest(
    K: np.ndarray,
    rows: np.ndarray,
    asking: tuple,
    first: int,
    of_members: np.ndarray,
    best: np.ndarray,
    where: np.ndarray,
) -> None:
    """Merge a leaf's members into the lists of some rows, given their codes' products K.

    `asking` has all rows' statistics, view weights and own positions, and the fusion.
    """
    statistics, all_weights, own, fusion = asking
    n_views, n_rows, m = K.shape
    present = np.empty((n_views, m), np.float32)
    weights = np.empty((n_rows, n_views), np.float32)
    itself = np.empty(n_rows, np.int32)
    lists = np.empty((n_views, n_rows), np.int32)
    for v in range(n_views):
        for j in range(m):
            present[v, j] = of_members[0, v, j] != 0
    for i in range(n_rows):
        row = rows[i]
        itself[i] = own[row] - first if own[row] < first + m else -1
        for v in range(n_views):
            weights[i, v] = all_weights[row, v]
            # An estimate has no list of its own.
            lists[v, i] = v * len(own) + row if statistics[0, v, row] > 0 else -1
    standardise_products(K, rows, statistics, of_members)
    mix_scores(K, weights, present, itself, fusion)
    for v in range(n_views):
        keep_largest(K[v], lists[v], first, best, where)


def _askers(choices: np.ndarray, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each number that some row has chosen, in order, with those rows. -1 is no choice."""
    made = choices >= 0
    ones = np.ones(made.sum(), np.int8)
    by_choice = csr_from_counts(made.sum(axis=1), choices[made], ones, count).tocsc()
    edges = by_choice.indptr
    rows = by_choice.indices.astype(np.int32, copy=False)
    for choice in np.flatnonzero(np.diff(edges)).tolist():
        yield choice, rows[edges[choice] : edges[choice + 1]]
