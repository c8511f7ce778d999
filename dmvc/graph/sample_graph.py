"""The graph between all samples, from every pair or from an index, built out of core.

The passes learn the cells, route each sample to its cells, sort the samples by cell into shards,
and search shard by shard. Only the sort moves rows between blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.views import csr_from_counts
from dmvc.graph.index import Index, Leaves, LinkRule, probe_count
from dmvc.graph.neighbours import NeighbourLists
from dmvc.graph.quantisers import Cells, Coder, Space
from dmvc.graph.search import NeighbourSearch
from dmvc.preprocessing.hashing import stable_order
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.exchange import Shuffled, relayed
from dmvc.runtime.sources import ArraySource, Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: A sample keeps as many links as this many views can give it.
_LISTED_VIEWS = 3


@dataclass(frozen=True)
class SampleGraph:
    """A graph whose rows sum to 1. Its samples are numbered by position, not by row.

    The positions follow the samples' values and the seed alone, and with an index they keep
    similar samples close.
    """

    #: Has the fields "indices" and "weights", with a fixed number of links per sample.
    group: ArrayGroup
    #: The row that is at each position.
    rows: np.ndarray
    index: Index | None = None
    #: With an index, has the field "codes".
    shards: ArrayGroup | None = None

    def source(self, engine: Engine) -> Source:
        """Return the source of its rows, as sparse matrices."""
        fields: list[Source] = [engine.field(self.group, name) for name in ("indices", "weights")]
        return Combined(partial(unpadded, width=len(self.rows)), fields)

    def load(self, engine: Engine) -> sparse.csr_array:
        """Return all of it in memory."""
        return self.source(engine).cut(0, len(self.rows))()


def link_slots(n_views: int, wide: int) -> int:
    """Return the most links that a sample has."""
    return min(n_views, _LISTED_VIEWS) * wide


def link_fields(n_views: int, wide: int) -> dict[str, Field]:
    """Return how `padded` links are stored."""
    slots = link_slots(n_views, wide)
    return {"indices": Field([slots], "int32"), "weights": Field([slots])}


def padded(lists: NeighbourLists, view_weights: np.ndarray, width: int) -> dict[str, np.ndarray]:
    """Return the weighted mean of the views' lists, as `link_slots` heaviest links per row."""
    S = lists.mean(width, view_weights)
    slots = link_slots(*lists.indices.shape[1:])
    used = np.arange(max(np.diff(S.indptr).max(initial=0), slots)) < np.diff(S.indptr)[:, None]
    indices = np.zeros(used.shape, np.int32)
    weights = np.zeros(used.shape, np.float32)
    indices[used] = S.indices
    weights[used] = S.data
    over = np.flatnonzero(used[:, slots:].any(axis=1))
    if len(over):
        kept = np.sort(np.argsort(-weights[over], axis=1, kind="stable")[:, :slots], axis=1)
        for array in (indices, weights):
            array[over, :slots] = np.take_along_axis(array[over], kept, axis=1)
        weights[over] /= weights[over, :slots].sum(axis=1, keepdims=True)
    return {"indices": indices[:, :slots], "weights": weights[:, :slots]}


def unpadded(indices: np.ndarray, weights: np.ndarray, width: int) -> sparse.csr_array:
    """Return `padded` links as a sparse matrix."""
    used = weights > 0
    return csr_from_counts(used.sum(axis=1), indices[used], weights[used], width)


def exact_graph(
    engine: Engine, search: NeighbourSearch, preprocessing: Preprocessing, rows: np.ndarray
) -> SampleGraph:
    """Link the anchors, which are these rows, to each other by comparing every pair."""
    n = len(rows)
    fields = link_fields(len(preprocessing.views), search.slots)
    reads = {"positions": ArraySource(np.arange(n, dtype=np.int32))}
    group = engine.committed_group("links", n, fields)
    engine.run_committed("finding neighbours", _compare_all, (search, preprocessing), reads, group)
    return SampleGraph(group, rows)


def _compare_all(
    shared: tuple[NeighbourSearch, Preprocessing], positions: np.ndarray
) -> tuple[dict, PartialSums]:
    search, preprocessing = shared
    lists = search.find(search.anchors.as_samples(positions, preprocessing), positions)
    return padded(lists, preprocessing.view_weights, len(search.anchors)), {}


_SHARD_BYTES = 2**23
_SHARD_ROWS = (2048, 16384)
_TRAINING_STEPS = 4
_ODD_ROWS_PER_CELL = 96


def shard_rows(n_rows: int, code_bytes: int) -> int:
    """Return the rows per shard. The graph depends on them, so the memory budget may not."""
    most = int(np.clip(_SHARD_BYTES // code_bytes, *_SHARD_ROWS))
    return -(-n_rows // -(-n_rows // most))


def cell_count(n_rows: int, n_clusters: int) -> int:
    """Return the number of cells. With two to a cluster, few cells mix clusters."""
    by_size = max(min(n_rows // 96, int(2.5 * n_rows**0.5), 1024), n_rows // 2**14)
    return max(min(max(by_size, 2 * n_clusters), n_rows // 8), 1)


def training_rows(n_rows: int, n_cells: int) -> int:
    """Return the number of samples that the cells are learned from."""
    return min(n_rows, max(24 * min(n_cells, 2048), 10 * n_cells))


@dataclass(frozen=True)
class Indexing:
    """The samples to link, and how."""

    engine: Engine
    #: Returns the source of some ascending rows, as `PreparedViews`.
    read: Callable[[np.ndarray], Source]
    #: A number per row. Sorting by it shuffles the rows by their values.
    priority: np.ndarray
    coder: Coder
    rule: LinkRule
    n_cells: int
    seed: int
    #: Ascending rows among which rare groups lie. Without cells of its own, such a group would be
    #: strewn over those of the large clusters, and its samples would not find each other.
    odd_rows: np.ndarray

    def graph(self) -> SampleGraph:
        """Link every sample to the nearest that the index finds, or resume doing so."""
        engine = self.engine
        n = len(self.priority)
        cells = engine.checkpoint("cells", Cells, self._learn_cells)
        probes = Field([probe_count(n, len(cells))], "int32")
        fields = {"codes": Field([self.coder.width], "int16"), "probes": probes}
        routed = engine.committed_group("routed", n, fields)
        places, rows = self._route(cells, routed)
        routed, places = relayed(engine, routed, places, shard_rows(n, 2 * self.coder.width))
        sort = partial(self._sort, cells, routed, places, rows)
        graph = engine.checkpoint("index", SampleGraph, sort)
        engine.drop(routed)
        assert graph.shards is not None
        engine.checkpoint("searched", dict, partial(self._search, graph, graph.shards))
        engine.drop(graph.shards, "probes")
        return graph

    def _learn_cells(self) -> Cells:
        count = training_rows(len(self.priority), self.n_cells)
        codes = self._shuffled_codes(np.sort(np.argpartition(self.priority, count - 1)[:count]))
        space = Space.of(self.coder, self.rule.view_weights, codes)
        centroids = [self._centroids(space, codes, self.n_cells)]
        if len(self.odd_rows) >= _ODD_ROWS_PER_CELL:
            codes = self._shuffled_codes(self.odd_rows)
            centroids.append(self._centroids(space, codes, len(codes) // _ODD_ROWS_PER_CELL))
        return Cells(space, np.concatenate(centroids)).ordered(self.seed)

    def _shuffled_codes(self, rows: np.ndarray) -> np.ndarray:
        reads = {"samples": self.read(rows)}
        found = self.engine.run("sampling", _encode, self.coder, range(len(rows)), reads)
        return np.concatenate(found.pop("codes"))[np.argsort(self.priority[rows], kind="stable")]

    def _centroids(self, space: Space, codes: np.ndarray, count: int) -> np.ndarray:
        reads = {"codes": ArraySource(codes)}

        def assign(cells: Cells) -> np.ndarray:
            found = self.engine.run("learning cells", _assign, cells, range(len(codes)), reads)
            return np.concatenate(found["cell"])

        return space.k_means(space.points(codes), count, _TRAINING_STEPS, assign)

    def _route(self, cells: Cells, routed: ArrayGroup) -> tuple[np.ndarray, np.ndarray]:
        """Store the codes, and return each stored row's place by cell, and each place's row."""
        n = routed.n_rows
        step = routed.block_rows
        reads = {"samples": self.read(np.arange(n)), "priority": ArraySource(self.priority)}
        shared = (cells, routed.fields["probes"].row_shape[0])
        found = self.engine.run_committed("routing", _route, shared, reads, routed)
        rows = np.concatenate([order + at * step for at, order in enumerate(found["order"])])
        order = stable_order(self.priority[rows], np.concatenate(found["cell"]))
        places = np.empty(n, np.int32)
        places[order] = np.arange(n, dtype=np.int32)
        return places, rows[order]

    def _sort(
        self, cells: Cells, routed: ArrayGroup, places: np.ndarray, rows: np.ndarray
    ) -> SampleGraph:
        n = routed.n_rows
        engine = replace(self.engine, block_rows=shard_rows(n, 2 * self.coder.width))
        shards = engine.new_group("shards", n, routed.fields)
        reads: dict[str, Source] = {"rows": ArraySource(rows)}
        reads |= {name: Shuffled(engine.field(routed, name), places) for name in routed.fields}
        found = engine.run("sorting", _sort, cells, range(n), reads, shards)
        index = Index(cells, Leaves.stack(found["leaves"]), self.rule, shards.block_rows)
        links = engine.new_group("links", n, link_fields(len(self.coder.columns), self.rule.wide))
        return SampleGraph(links, np.concatenate(found["rows"]), index, shards)

    def _search(self, graph: SampleGraph, shards: ArrayGroup) -> PartialSums:
        engine = self.engine
        n = shards.n_rows
        reads: dict[str, Source] = {name: engine.field(shards, name) for name in shards.fields}
        reads["positions"] = ArraySource(np.arange(n, dtype=np.int32))
        shared = (graph.index, engine.block_reader(shards, "codes"), n)
        return engine.run_committed("finding neighbours", _search, shared, reads, graph.group)


def _encode(coder: Coder, samples: PreparedViews) -> tuple[dict, PartialSums]:
    return {}, {"codes": [coder.encode(samples)]}


def _assign(cells: Cells, codes: np.ndarray) -> tuple[dict, PartialSums]:
    return {}, {"cell": [cells.nearest(cells.space.points(codes), 1)[:, 0]]}


def _route(
    shared: tuple[Cells, int], samples: PreparedViews, priority: np.ndarray
) -> tuple[dict, PartialSums]:
    cells, count = shared
    codes = cells.space.coder.encode(samples)
    probes = cells.nearest(cells.space.points(codes), count)
    order = np.lexsort((priority, probes[:, 0])).astype(np.int32)
    arrays = {"codes": codes[order], "probes": probes[order]}
    return arrays, {"order": [order], "cell": [probes[order, 0]]}


def _sort(
    cells: Cells, codes: np.ndarray, probes: np.ndarray, rows: np.ndarray
) -> tuple[dict, PartialSums]:
    leaves, order = Leaves.split(cells, codes, probes[:, 0])
    arrays = {"codes": codes[order], "probes": probes[order]}
    return arrays, {"leaves": [leaves], "rows": [rows[order]]}


def _search(
    shared: tuple[Index, Callable, int],
    codes: np.ndarray,
    probes: np.ndarray,
    positions: np.ndarray,
) -> tuple[dict, PartialSums]:
    index, shard, n = shared
    return padded(index.search(codes, probes, positions, shard), index.rule.view_weights, n), {}
