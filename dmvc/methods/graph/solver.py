"""Graph clustering's steps: link the samples, partition the graph, and let neighbours vote."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.matrices import unit_rows
from dmvc.graph.codes import Coder
from dmvc.graph.index import IndexedSamples, Leaves, LinkRule
from dmvc.graph.near_copies import NearCopies
from dmvc.graph.sample import FitSample, rows_by_index
from dmvc.graph.sample_graph import SampleGraph, cell_count, exact_graph, indexed_graph, unpadded
from dmvc.graph.search import NeighbourSearch
from dmvc.methods.contract import Solution, StoredRows
from dmvc.methods.graph.model import FittedLabels, GraphModel
from dmvc.methods.graph.settings import EMBEDDED_CLUSTERS, Settings, reference_rows
from dmvc.methods.graph.weighing import weigh_samples
from dmvc.partition import linkage
from dmvc.partition.assignment import Labelling
from dmvc.partition.coarsening import coarsen
from dmvc.partition.leiden import communities
from dmvc.partition.spectral import embed_square
from dmvc.partition.voting import vote
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.shuffle import Shuffled
from dmvc.runtime.sources import ArraySource, Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

_VOTES = 2
#: With an index, the clusters' means are of about this many samples.
_MEAN_ROWS = 8192


@dataclass(frozen=True)
class Partition:
    """By position: each sample's label, and the node of the partitioned graph that it is in."""

    labels: np.ndarray
    node: np.ndarray
    #: The nodes' embedding.
    F: np.ndarray
    resolution: float | None


@dataclass(frozen=True)
class Finished:
    """The model, and the fit's results as one record per sample, each block sorted by row."""

    model: GraphModel
    records: ArrayGroup
    rows: np.ndarray


def solve(sample: FitSample, settings: Settings) -> Solution:
    """Cluster the sample's rows, or resume from the last finished step."""
    engine = sample.engine
    search = _exact_search(sample, settings) if settings.exact else None
    graph = engine.checkpoint("graph", SampleGraph, partial(_link, sample, settings, search))
    found = engine.checkpoint("partition", Partition, partial(_partition, sample, graph, settings))
    done = engine.checkpoint("model", Finished, partial(_finish, sample, graph, found, search))
    for group in (graph.group, graph.shards):
        if group:
            engine.drop(group)
    reads: dict[str, Source] = {
        "records": Shuffled(engine.field(done.records, "records"), done.rows)
    }
    return Solution(
        done.model,
        StoredRows(
            partial(
                _unpack,
                width=found.F.shape[1],
                n_views=sample.shape.n_views,
                n_input=sample.shape.n_input,
            ),
            reads,
        ),
        anchor_rows=np.arange(sample.shape.n_input, dtype=np.int32),
        n_clusters=settings.n_clusters or int(found.labels.max()) + 1,
        attributes={"resolution_": found.resolution},
    )


def _exact_search(sample: FitSample, settings: Settings) -> NeighbourSearch:
    engine, anchors = sample.engine, sample.anchors
    search = NeighbourSearch(anchors, "fused", settings.k, settings.wide, settings.fusion)
    moments = engine.checkpoint("moments", np.ndarray, lambda: search.calibrated(engine).statistics)
    copies = NearCopies.of(anchors, sample.n_clusters) if settings.safeguards else None
    return replace(search, statistics=moments, copies=copies)


def _link(sample: FitSample, settings: Settings, search: NeighbourSearch | None) -> SampleGraph:
    engine, scan, learned, seed = sample.engine, sample.scan, sample.preprocessing, sample.seed
    if search:
        return exact_graph(engine, search, learned, rows_by_index(sample.anchor_index))

    def learn() -> Coder:
        # Only a projection needs more rows than the anchors.
        if not Coder.projects([view.shape[0] for view in sample.anchors.features_t]):
            return Coder.learn(sample.anchors.as_samples(np.arange(sample.shape.m), learned), seed)
        rows = sample.rows[sample.subsample[: sample.shape.sample_rows]]
        return Coder.learn(learned.apply(scan.read(engine, rows)), seed)

    return indexed_graph(
        engine,
        lambda rows: Combined(learned.apply, [scan.source(sample.rows[rows])]),
        seeded_priority(scan.hashes(sample.rows), seed),
        engine.checkpoint("coder", Coder, learn),
        LinkRule(settings.k, settings.wide, settings.fusion, learned.view_weights),
        cell_count(sample.shape.n, settings.most_clusters(sample.shape.n)),
        seed,
    )


def _partition(sample: FitSample, graph: SampleGraph, settings: Settings) -> Partition:
    engine, seed, n = sample.engine, sample.seed, len(graph.rows)
    coarse = coarsen(engine, graph, settings.most_clusters(n))
    engine.report("finding communities", 0, 1)
    if _are_uneven(sample, settings):
        labels, resolution = linkage.uneven_communities(coarse.W, settings.n_clusters, seed)
    else:
        labels, resolution = communities(coarse.W, settings.n_clusters, settings.resolution, seed)
    W, c = coarse.W, int(labels.max()) + 1
    degrees = np.maximum(W.sum(axis=1), 1e-12)
    spectrum = embed_square((2 * W).__matmul__, degrees, min(c, EMBEDDED_CLUSTERS), rough=True)
    labels = labels.astype(np.int32)[coarse.group]
    for _ in range(_VOTES if W.shape[0] < n else 0):
        labels = _revote(engine, graph, labels)
    return Partition(labels, coarse.group, spectrum.embedding.anchors, resolution)


def _are_uneven(sample: FitSample, settings: Settings) -> bool:
    if settings.resolution or (settings.n_clusters or 0) > linkage.MOST_CLUSTERS:
        return False
    kinds = {each.kind for each in sample.preprocessing.preparations}
    are_cells = bool(kinds & {"rna", "adt", "atac"}) or kinds == {"components"}
    return are_cells if settings.cluster_sizes == "auto" else settings.cluster_sizes == "uneven"


def _revote(engine: Engine, graph: SampleGraph, labels: np.ndarray) -> np.ndarray:
    """Free each sample from its group. A cluster that would lose every sample keeps its own."""
    by_shard, reads = (
        replace(engine, block_rows=graph.group.block_rows),
        {"S": graph.source(engine)},
    )
    voted = np.concatenate(
        by_shard.run("voting", _vote, labels, range(len(labels)), reads)["labels"]
    )
    voted = np.where(voted < 0, labels, voted)
    while (lost := np.bincount(voted, minlength=labels.max() + 1) == 0).any():
        voted = np.where(lost[labels], labels, voted)
    return voted


def _vote(labels: np.ndarray, S: sparse.csr_array) -> tuple[dict, PartialSums]:
    return {}, {"labels": [vote(S, labels)[0]]}


def _finish(
    sample: FitSample, graph: SampleGraph, found: Partition, search: NeighbourSearch | None
) -> Finished:
    engine, n = replace(sample.engine, block_rows=graph.group.block_rows), len(graph.rows)
    inputs = sample.rows[graph.rows].astype(np.int32)
    hashes, kept = sample.scan.hashes(inputs), np.ones(n, bool)
    reads: dict[str, Source] = {
        name: engine.field(graph.group, name) for name in graph.group.fields
    }
    if graph.shards:
        count = reference_rows(
            n, found.labels.max() + 1, 2 * graph.shards.fields["codes"].row_shape[0]
        )
        kept = _reference(found.labels, seeded_priority(hashes, sample.seed), count)
        reads["codes"] = engine.field(graph.shards, "codes")
    reads |= {"span": ArraySource(range(n)), "kept": ArraySource(kept)}
    priority, c = seeded_priority(hashes, sample.seed), found.labels.max() + 1
    chosen = _reference(found.labels, priority, min(max(_MEAN_ROWS, 12 * c), n))
    means, reads["shares"] = weigh_samples(engine, sample, graph, found.labels, chosen, priority)
    width = (
        2 + found.F.shape[1] + sample.shape.n_views + 2 * graph.group.fields["weights"].row_shape[0]
    )
    records = engine.new_group("records", n, {"records": Field([width], "int32")})
    sums = engine.run("weighing votes", _record, (found, inputs), range(n), reads, records)
    parts = {name: np.concatenate(sums.pop(name)) for name in list(sums)}
    positions, indexed = np.flatnonzero(kept), None
    if index := graph.index:
        cell = np.repeat(index.leaves.cell, index.leaves.sizes)[positions]
        leaves, order = Leaves.split(index.cells, parts["codes"], cell)
        index, positions = replace(index, leaves=leaves, shard_rows=len(order)), positions[order]
        indexed, parts["F"] = (
            IndexedSamples(index, parts["codes"][order], hashes[positions]),
            parts["F"][order],
        )
    order = np.argsort(hashes, kind="stable")
    fitted = FittedLabels(hashes[order], found.labels[order], parts["confidence"][order])
    reference = (inputs[positions], sample.shape.n_input, found.labels[positions], parts["F"])
    rows = np.searchsorted(sample.rows, parts["rows"]).astype(np.int32)
    return Finished(GraphModel(search, indexed, *reference, fitted, means), records, rows)


def _reference(labels: np.ndarray, priority: np.ndarray, count: int) -> np.ndarray:
    """Choose about `count` samples: the same share of each cluster, but enough of a small one."""
    sizes = np.bincount(labels)
    quota = np.maximum(sizes * (count / len(labels)), min(count / len(sizes), 64))
    order, kept = np.lexsort((priority, labels)), np.zeros(len(labels), bool)
    kept[order] = np.arange(len(labels)) < np.repeat(np.cumsum(sizes) - sizes + quota, sizes)
    return kept | (count == len(labels))


def _record(
    shared: tuple[Partition, np.ndarray],
    indices: np.ndarray,
    weights: np.ndarray,
    span: range,
    kept: np.ndarray,
    shares: np.ndarray,
    codes: np.ndarray | None = None,
) -> tuple[dict, PartialSums]:
    (found, inputs), own = shared, slice(span.start, span.stop)
    S, F = unpadded(indices, weights, len(inputs)), found.F[found.node[own]]
    labels, confidence = vote(S, found.labels, found.labels[own])
    if len(found.F) < len(inputs):
        # The samples of a group differ by their neighbours.
        by_node = sparse.csr_array(
            (S.data, found.node[S.indices], S.indptr), (len(F), len(found.F))
        )
        F = unit_rows(by_node @ found.F + np.float32(1e-3) * F)
    floats = np.column_stack([confidence, F, shares, weights]).view(np.int32)
    order = np.argsort(inputs[own])
    sums = {"rows": inputs[own][order], "confidence": confidence, "F": F[kept]}
    sums |= {} if codes is None else {"codes": codes[kept]}
    records = np.column_stack([labels, floats, inputs[indices]])[order]
    return {"records": records}, {name: [part] for name, part in sums.items()}


def _unpack(records: np.ndarray, width: int, n_views: int, n_input: int) -> Labelling:
    slots = (records.shape[1] - 2 - width - n_views) // 2
    floats = records[:, 1:-slots].copy().view(np.float32)
    S = unpadded(records[:, -slots:], floats[:, -slots:], n_input)
    S.sort_indices()
    more = {"sample_view_weights": floats[:, 1 + width : -slots]}
    return Labelling(records[:, 0], floats[:, 0], floats[:, 1 : 1 + width], S, more)
