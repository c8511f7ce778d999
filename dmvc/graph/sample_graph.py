"""The graph between all samples, built by passes over row blocks and kept in the run's store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.matrices import csr_from_counts
from dmvc.graph.cells import Cells, Space
from dmvc.graph.codes import Coder
from dmvc.graph.index import Index, Leaves, LinkRule, probed_cells
from dmvc.graph.lists import NeighbourLists
from dmvc.graph.search import NeighbourSearch
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.shuffle import Shuffled
from dmvc.runtime.sources import ArraySource, Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: Up to this many samples, every pair is compared.
MOST_EXACT_ROWS = 5000
#: A sample keeps as many links as this many views can give it.
_LISTED_VIEWS = 3
_SHARD_BYTES, _SHARD_ROWS = 2**23, (2048, 16384)
_TRAINING_STEPS = 4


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


def padded(lists: NeighbourLists, view_weights: np.ndarray, width: int) -> dict[str, np.ndarray]:
    """Return the weighted mean of the views' lists, as `link_slots` heaviest links per row."""
    S, slots = lists.mean(width, view_weights), link_slots(*lists.indices.shape[1:])
    used = np.arange(max(np.diff(S.indptr).max(initial=0), slots)) < np.diff(S.indptr)[:, None]
    indices, weights = np.zeros(used.shape, np.int32), np.zeros(used.shape, np.float32)
    indices[used], weights[used] = S.indices, S.data
    if len(over := np.flatnonzero(used[:, slots:].any(axis=1))):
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
    n, fields = len(rows), _link_fields(len(preprocessing.views), search.slots)
    reads = {"positions": ArraySource(np.arange(n, dtype=np.int32))}
    group = engine.committed_group("links", n, fields)
    engine.run_committed("finding neighbours", _compare_all, (search, preprocessing), reads, group)
    return SampleGraph(group, rows)


def shard_rows(n_rows: int, code_bytes: int) -> int:
    """Return the rows per shard. The graph depends on them, so the memory budget may not."""
    most = int(np.clip(_SHARD_BYTES // code_bytes, *_SHARD_ROWS))
    return -(-n_rows // -(-n_rows // most))


def cell_count(n_rows: int, n_clusters: int) -> int:
    """Return the number of cells. With two to a cluster, few cells mix clusters."""
    return max(min(max(min(n_rows // 96, 1024), 2 * n_clusters, n_rows // 2**14), n_rows // 8), 1)


def training_rows(n_rows: int, n_cells: int) -> int:
    """Return the number of samples that the cells are learned from."""
    return min(n_rows, max(24 * min(n_cells, 2048), 10 * n_cells))


def indexed_graph(
    engine: Engine,
    read: Callable[[np.ndarray], Source],
    priority: np.ndarray,
    coder: Coder,
    rule: LinkRule,
    n_cells: int,
    seed: int,
) -> SampleGraph:
    """Link every sample to the nearest that an index finds.

    Parameters
    ----------
    read : callable
        Returns the source of some ascending rows, as `PreparedViews`.
    priority : array of shape (n,)
        Sorting by it shuffles the rows by their values.
    """
    n, train = len(priority), partial(_train, engine, read, priority, coder, rule, n_cells, seed)
    cells = engine.checkpoint("cells", Cells, train)
    fields = {
        "codes": Field([coder.width], "int16"),
        "probes": Field([probed_cells(n, len(cells))], "int32"),
    }
    routed = engine.committed_group("routed", n, fields)
    by_shard = replace(engine, block_rows=shard_rows(n, 2 * coder.width))

    def sort() -> SampleGraph:
        reads = {"samples": read(np.arange(n)), "priority": ArraySource(priority)}
        shared = (cells, fields["probes"].row_shape[0])
        found = engine.run_committed("routing", _route, shared, reads, routed)
        rows = (
            np.concatenate(found["order"]) + np.arange(n) // routed.block_rows * routed.block_rows
        )
        order = np.lexsort((priority[rows], np.concatenate(found["cell"])))
        places, rows = _inverse(order), rows[order].astype(np.int32)
        del found, order
        shards = by_shard.new_group("shards", n, fields)
        reads = {name: Shuffled(engine.field(routed, name), places) for name in fields}
        reads["rows"] = ArraySource(rows)
        found = by_shard.run("sorting", _sort, cells, range(n), reads, shards)
        index = Index(cells, Leaves.stack(found["leaves"]), rule, shards.block_rows)
        links = by_shard.new_group("links", n, _link_fields(len(coder.columns), rule.wide))
        return SampleGraph(links, np.concatenate(found["rows"]), index, shards)

    graph = engine.checkpoint("index", SampleGraph, sort)
    engine.drop(routed)
    assert graph.shards is not None
    reads: dict[str, Source] = {name: engine.field(graph.shards, name) for name in fields}
    reads["positions"] = ArraySource(np.arange(n, dtype=np.int32))

    def search() -> dict:
        assert graph.shards is not None
        shared = (graph.index, engine.block_reader(graph.shards, "codes"), n)
        return engine.run_committed("finding neighbours", _search, shared, reads, graph.group)

    engine.checkpoint("searched", dict, search)
    engine.drop(graph.shards, "probes")
    return graph


def _train(
    engine: Engine,
    read: Callable[[np.ndarray], Source],
    priority: np.ndarray,
    coder: Coder,
    rule: LinkRule,
    n_cells: int,
    seed: int,
) -> Cells:
    count = training_rows(len(priority), n_cells)
    rows = np.sort(np.argpartition(priority, count - 1)[:count])
    found = engine.run("sampling", _encode, coder, range(count), {"samples": read(rows)})
    codes = np.concatenate(found.pop("codes"))[np.argsort(priority[rows], kind="stable")]
    space = Space.of(coder, rule.view_weights, codes)

    def assign(cells: Cells) -> np.ndarray:
        found = engine.run(
            "learning cells", _assign, cells, range(count), {"codes": ArraySource(codes)}
        )
        return np.concatenate(found["cell"])

    return Cells(
        space, space.k_means(space.points(codes), n_cells, _TRAINING_STEPS, assign)
    ).ordered(seed)


def _link_fields(n_views: int, wide: int) -> dict[str, Field]:
    slots = link_slots(n_views, wide)
    return {"indices": Field([slots], "int32"), "weights": Field([slots])}


def _inverse(order: np.ndarray) -> np.ndarray:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def _compare_all(
    shared: tuple[NeighbourSearch, Preprocessing], positions: np.ndarray
) -> tuple[dict, PartialSums]:
    search, preprocessing = shared
    lists = search.find(search.anchors.as_samples(positions, preprocessing), positions)
    return padded(lists, preprocessing.view_weights, len(search.anchors)), {}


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
