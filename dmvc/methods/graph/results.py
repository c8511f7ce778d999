"""From a partition of the graph to each sample's results and view weights, and to the model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.views import unit_rows
from dmvc.graph.index import IndexedSamples
from dmvc.graph.quantisers import Coder
from dmvc.graph.sample import FitSample
from dmvc.graph.sample_graph import SampleGraph, unpadded
from dmvc.graph.search import NeighbourSearch
from dmvc.methods.contract import StoredRows
from dmvc.methods.graph.model import ClusterMeans, FittedLabels, GraphModel
from dmvc.methods.graph.prototypes import Prototypes
from dmvc.methods.graph.settings import reference_rows
from dmvc.partition.assignment import Labelling, Links, vote
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.hashing import seeded_priority, stable_order
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.exchange import Shuffled, relayed
from dmvc.runtime.sources import ArraySource, Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field


def weigh_samples(
    engine: Engine,
    sample: FitSample,
    graph: SampleGraph,
    labels: np.ndarray,
    chosen: np.ndarray,
    priority: np.ndarray,
) -> tuple[ClusterMeans, Source]:
    """Return the clusters' means, and the source of every sample's weights, by position.

    With an index, the means are of the `chosen` samples, which `priority` shuffles.
    """
    overall = sample.preprocessing.view_weights
    n = len(labels)
    if graph.index is None or graph.shards is None:
        views = [view.T for view in sample.anchors.features_t]
        mask = sample.anchors.present.T > 0
        views = [view if isinstance(view, np.ndarray) else view.tocsr() for view in views]
        means = ClusterMeans.learn(views, mask, labels, overall)
        return means, ArraySource(means.weights(views, mask, labels, np.ones(n, bool)))
    coder = graph.index.cells.space.coder
    codes = engine.field(graph.shards, "codes")
    reads: dict[str, Source] = {"codes": codes, "chosen": ArraySource(chosen)}
    found = np.concatenate(engine.run("weighing votes", _take, None, range(n), reads)["codes"])
    order = np.argsort(priority[chosen], kind="stable")
    means = ClusterMeans.learn(*coder.decode(found[order]), labels[chosen][order], overall)
    return means, Combined(partial(_weights, coder, means), [codes, ArraySource(labels)])


def _take(_: None, codes: np.ndarray, chosen: np.ndarray) -> tuple[dict, PartialSums]:
    return {}, {"codes": [codes[chosen]]}


def _weights(
    coder: Coder, means: ClusterMeans, codes: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    tiles = [slice(start, start + 1024) for start in range(0, len(codes), 1024)]
    strangers = np.zeros(len(codes), bool)
    parts = [means.weights(*coder.decode(codes[t]), labels[t], strangers[t]) for t in tiles]
    return np.concatenate(parts)


#: The model keeps this many samples of a small cluster, unless clusters are very many.
_KEPT_OF_EACH = 64
#: With an index, the clusters' means are of about this many samples.
_MEAN_ROWS = 8192


@dataclass(frozen=True)
class Partition:
    """By position: each sample's label, and the node of the partitioned graph that it is in."""

    labels: np.ndarray
    node: np.ndarray
    #: The nodes' embedding.
    F: np.ndarray
    tree: ClusterTree
    #: The samples that the polish has moved.
    n_polished: int


@dataclass(frozen=True)
class Finished:
    """The model, and a record per fitted sample: its labelling and its links.

    One array holds them all, as 32-bit words, so that sorting them back takes few reads.
    """

    model: GraphModel
    records: ArrayGroup
    #: The fit's row that each record belongs to. They ascend within each block.
    rows: np.ndarray
    #: By position, now also of the samples that had left their group.
    leaves: np.ndarray

    def stored_rows(self, engine: Engine, rows: np.ndarray) -> StoredRows:
        """Return what reads the records in the order of the fit's `rows` in the input."""
        width = self.model.embedding.shape[1]
        n_views = len(self.model.means.means)
        unpack = partial(_unpack, width=width, n_views=n_views, n_input=self.model.n_input)
        source = Shuffled(engine.field(self.records, "records"), self.rows)
        return StoredRows(unpack, {"records": source, "rows": ArraySource(rows)})


def finish(
    sample: FitSample, graph: SampleGraph, found: Partition, search: NeighbourSearch | None
) -> Finished:
    """Store the records, and gather the samples that the model keeps."""
    n = len(graph.rows)
    links = graph.group
    engine = replace(sample.engine, block_rows=links.block_rows)
    inputs = sample.rows[graph.rows].astype(np.int32)
    hashes = sample.scan.hashes(inputs)
    kept = np.ones(n, bool)
    priority = seeded_priority(hashes, sample.seed)
    c = found.labels.max() + 1
    reads: dict[str, Source] = {name: engine.field(links, name) for name in links.fields}
    if graph.shards:
        code_bytes = 2 * graph.shards.fields["codes"].row_shape[0]
        kept = stratified_sample(found.labels, priority, reference_rows(n, c, code_bytes))
        reads["codes"] = engine.field(graph.shards, "codes")
    reads |= {"span": ArraySource(range(n)), "kept": ArraySource(kept)}
    chosen = stratified_sample(found.labels, priority, min(max(_MEAN_ROWS, 12 * c), n))
    means, reads["shares"] = weigh_samples(engine, sample, graph, found.labels, chosen, priority)
    width = 2 + found.F.shape[1] + sample.shape.n_views + 2 * links.fields["weights"].row_shape[0]
    records = engine.new_group("records", n, {"records": Field([width], "int32")})
    sums = engine.run("weighing votes", _record, (found, inputs), range(n), reads, records)
    parts = {name: np.concatenate(sums.pop(name)) for name in list(sums)}

    positions = np.flatnonzero(kept)
    F = parts["F"]
    indexed = None
    prototypes = None
    if graph.index:
        mixed = np.argsort(priority[positions], kind="stable")
        facts = [each[positions[mixed]] for each in (parts["leaves"], parts["confidence"], inputs)]
        space = graph.index.cells.space
        prototypes = Prototypes.learn(
            space, parts["codes"][mixed], found.tree, found.labels[positions[mixed]], *facts
        )
        index, order = graph.index.of_some(positions, parts["codes"])
        positions = positions[order]
        F = F[order]
        indexed = IndexedSamples(index, parts["codes"][order], hashes[positions])
    order = stable_order(hashes)
    fitted = FittedLabels(
        hashes[order], found.labels[order], parts["confidence"][order], inputs[order]
    )
    reference = (inputs[positions], sample.shape.n_input, found.labels[positions], F)
    rows = np.searchsorted(sample.rows, parts["rows"]).astype(np.int32)
    if sample.scan.origin is None:  # Those of a bottom-k sample are never read in bulk.
        records, rows = relayed(engine, records, rows)
    model = GraphModel(search, indexed, *reference, fitted, means, prototypes)
    return Finished(model, records, rows, parts["leaves"])


def stratified_sample(labels: np.ndarray, priority: np.ndarray, count: int) -> np.ndarray:
    """Choose about `count` samples: the same share of each cluster, but enough of a small one."""
    sizes = np.bincount(labels)
    quota = np.maximum(sizes * (count / len(labels)), min(count / len(sizes), _KEPT_OF_EACH))
    order = stable_order(priority, labels)
    kept = np.zeros(len(labels), bool)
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
    (found, inputs) = shared
    own = slice(span.start, span.stop)
    S = unpadded(indices, weights, len(inputs))
    F = found.F[found.node[own]]
    labels, confidence = vote(S, found.labels, found.labels[own])
    if len(found.F) < len(inputs):
        # The samples of a group differ by their neighbours.
        by_node = sparse.csr_array(
            (S.data, found.node[S.indices], S.indptr), (len(F), len(found.F))
        )
        F = unit_rows(by_node @ found.F + np.float32(1e-3) * F)
    leaves = found.tree.leaves[own].copy()
    is_loose = leaves < 0
    leaves[is_loose] = found.tree.place(Links(S[is_loose]), labels[is_loose])
    floats = np.column_stack([confidence, F, shares, weights]).view(np.int32)
    order = np.argsort(inputs[own])
    sums = {"rows": inputs[own][order], "confidence": confidence, "leaves": leaves, "F": F[kept]}
    sums |= {} if codes is None else {"codes": codes[kept]}
    records = np.column_stack([labels, floats, inputs[indices]])[order]
    return {"records": records}, {name: [part] for name, part in sums.items()}


def _unpack(
    records: np.ndarray, rows: np.ndarray, width: int, n_views: int, n_input: int
) -> Labelling:
    slots = (records.shape[1] - 2 - width - n_views) // 2
    floats = records[:, 1:-slots].copy().view(np.float32)
    S = unpadded(records[:, -slots:], floats[:, -slots:], n_input)
    S.sort_indices()
    more = {"sample_view_weights": floats[:, 1 + width : -slots]}
    return Labelling(records[:, 0], floats[:, 0], floats[:, 1 : 1 + width], S, more, Links(S, rows))
