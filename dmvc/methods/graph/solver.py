"""Graph clustering's steps: link the samples, cut their tree, polish, and keep what predicts."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.views import membership, stack_rows
from dmvc.graph.completion import donor_rows
from dmvc.graph.quantisers import Coder
from dmvc.graph.sample import FitSample, rows_by_index
from dmvc.graph.sample_graph import SampleGraph, exact_graph
from dmvc.graph.search import NeighbourSearch
from dmvc.methods.choosing import cluster_sizes_for
from dmvc.methods.contract import Solution
from dmvc.methods.donors import read_prepared
from dmvc.methods.graph.results import Finished, Partition, finish, stratified_sample
from dmvc.methods.graph.settings import EMBEDDED_CLUSTERS, Settings, most_donors, polished_rows
from dmvc.partition.assignment import vote
from dmvc.partition.coarsening import CoarseGraph, coarsen
from dmvc.partition.cutting import Goal, partition
from dmvc.partition.polish import MOST_POLISHED_CLUSTERS, LinearScores, pays, polish_rows
from dmvc.partition.spectral import embed_square, sparse_product
from dmvc.partition.tree import tree_around
from dmvc.partition.whole_graph import Nodes, polish
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Combined, Source

_VOTES = 2
_TILE_ROWS = 1024


def solve(sample: FitSample, settings: Settings) -> Solution:
    """Cluster the sample's rows, or resume from the last finished step."""
    engine = sample.engine
    linking = settings.linking
    sizes = cluster_sizes_for(
        settings.cluster_sizes, sample.preprocessing, sample.scan.names, linking.n_clusters
    )
    goal = Goal(settings.counts, settings.resolution, sizes, sample.seed)
    search = None
    if linking.is_exact:
        search = linking.exact_search(
            engine, sample.anchors, sample.preprocessing, settings.safeguards
        )

    graph = engine.checkpoint("graph", SampleGraph, partial(_link, sample, settings, search))
    # The polish goes without the views that were set aside as contradicted.
    trusted = replace(sample, anchors=search.anchors) if search else sample
    found = engine.checkpoint(
        "clusters", Partition, partial(_partition, trusted, graph, goal, settings)
    )
    done = engine.checkpoint("results", Finished, partial(finish, sample, graph, found, search))
    for group in (graph.group, graph.shards):
        if group:
            engine.drop(group)

    # The graph numbers its samples by position, and the tree of a solution by row of the scan.
    leaves = np.full(sample.shape.n_input, -1, np.int32)
    leaves[sample.rows[graph.rows]] = done.leaves
    completer = graph.index.cells.space.coder if graph.index else search
    return Solution(
        done.model,
        done.stored_rows(engine, sample.rows),
        anchor_rows=np.arange(sample.shape.n_input, dtype=np.int32),
        tree=replace(found.tree, leaves=leaves),
        n_clusters=linking.n_clusters or int(found.labels.max()) + 1,
        choices={
            "search": "exact" if linking.is_exact else "index",
            "completed": completer is not None and completer.completion is not None,
            "n_neighbors": linking.k,
            "n_wide_neighbors": linking.wide,
            "cluster_sizes": sizes,
            "n_nodes": len(found.F),
            "n_polished": found.n_polished,
        },
        attributes={"resolution_": settings.resolution},
    )


def _link(sample: FitSample, settings: Settings, search: NeighbourSearch | None) -> SampleGraph:
    engine = sample.engine
    scan = sample.scan
    learned = sample.preprocessing
    if search:
        return exact_graph(engine, search, learned, rows_by_index(sample.anchor_index))

    return settings.linking.indexed_graph(
        engine,
        lambda rows: Combined(learned.apply, [scan.source(sample.rows[rows])]),
        scan.hashes(sample.rows),
        engine.checkpoint("coder", Coder, partial(_learn_coder, sample, settings)),
        learned,
        sample.seed,
        sample.odd_rows,
    )


def _learn_coder(sample: FitSample, settings: Settings) -> Coder:
    scan = sample.scan
    anchors = sample.anchors.as_samples(np.arange(sample.shape.m), sample.preprocessing)
    rows = sample.rows[sample.subsample[: sample.shape.sample_rows]]
    # Only a projection needs more rows than the anchors.
    projects = Coder.projects([view.shape[1] for view in anchors.views])
    coder = Coder.learn(read_prepared(sample, rows) if projects else anchors, sample.seed)
    if not settings.linking.fusion:
        return coder
    mask = scan.mask[sample.rows]
    # The anchors also lack the views in which they have a placeholder.
    if scan.mask[rows].all() and anchors.mask.all():
        return coder.completing(anchors, settings.safeguards, anchors, mask)
    donors = read_prepared(sample, rows[donor_rows(scan.mask[rows], most_donors(sample.shape))])
    # The first rows are no fair sample: they make sure that every view occurs.
    tested = read_prepared(sample, rows[-len(anchors) :])
    return coder.completing(donors, settings.safeguards, tested, mask)


def _partition(sample: FitSample, graph: SampleGraph, goal: Goal, settings: Settings) -> Partition:
    """Cut the tree of the graph, which is coarsened if it is large, and refine that by sample."""
    engine = replace(sample.engine, block_rows=graph.group.block_rows)
    coarse = coarsen(engine, graph, settings.most_clusters)
    engine.report("finding communities", 0, 1)
    nodes = Nodes.of(coarse.S, n_samples=len(graph.rows) - coarse.left_out.sum())
    found = partition(nodes.W, goal)
    # A sample without links joins the first node, whose links are the most.
    node = nodes.node.clip(0)[coarse.group]
    cut = found.labels.astype(np.int32)[node]
    is_coarse = coarse.S.shape[0] < len(graph.rows)

    labels = _freed_from_groups(engine, graph, coarse, cut) if is_coarse else cut
    before = labels
    # Linear models even out the sizes, and a resolution asks for Leiden's own communities.
    if goal.cluster_sizes == "even" and not goal.resolution:
        labels = _polish(engine, sample, graph, coarse, labels)

    node_labels = found.labels if is_coarse else labels[nodes.rows]
    tree = tree_around(nodes.W, node_labels, goal.cluster_sizes)
    # A sample that has left its group's cluster is placed by its neighbours later.
    leaves = np.where((node_labels[node] == labels) & ~coarse.left_out, tree.leaves[node], -1)
    F = _embedding(nodes.W, node_labels, min(int(labels.max()) + 1, EMBEDDED_CLUSTERS))
    tree = replace(tree, leaves=leaves.astype(np.int32), candidates=found.candidates)
    return Partition(labels, node, F, tree, _n_moved(before, labels))


def _embedding(W: sparse.csr_array, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the nodes' unit rows in about the leading eigenvectors, for maps.

    Exact ones would each lie on one detached cluster, and leave nothing for any further ones.
    """
    multiply = partial(sparse_product, 2 * W, order=np.argsort(labels, kind="stable"))
    degrees = np.maximum(W.sum(axis=1), 1e-12)
    return embed_square(multiply, degrees, n_clusters, rough=True).embedding.anchors


def _n_moved(before: np.ndarray, after: np.ndarray) -> int:
    """Count the samples that have changed their cluster, whatever the clusters' numbers."""
    table = membership(before, before.max() + 1) @ membership(after, after.max() + 1).T
    return int(len(before) - table.max(axis=1).sum())


def _freed_from_groups(
    engine: Engine, graph: SampleGraph, coarse: CoarseGraph, by_group: np.ndarray
) -> np.ndarray:
    """Let each sample's neighbours vote. A cluster that would lose every sample keeps its own."""
    labels = np.where(coarse.left_out, -1, by_group)
    reads = {"S": graph.source(engine)}
    for _ in range(_VOTES):
        sums = engine.run("voting", _vote, labels, range(len(labels)), reads)
        voted = np.concatenate(sums["labels"])
        labels = _keeping_every_cluster(labels, np.where(voted < 0, labels, voted))
    return np.where(labels < 0, by_group, labels)


def _keeping_every_cluster(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    while True:
        is_lost = np.bincount(after + 1, minlength=before.max() + 2)[1:] == 0
        if not is_lost.any():
            return after
        after = np.where(is_lost[before] & (before >= 0), before, after)


def _vote(labels: np.ndarray, S: sparse.csr_array) -> tuple[dict, PartialSums]:
    """Count the votes of the neighbours that have a label."""
    voters = sparse.csr_array((S.data * (labels[S.indices] >= 0), S.indices, S.indptr), S.shape)
    return {}, {"labels": [vote(voters, labels)[0]]}


def _polish(
    engine: Engine, sample: FitSample, graph: SampleGraph, coarse: CoarseGraph, labels: np.ndarray
) -> np.ndarray:
    """Polish the labels of as many samples as the driver has room for, and then all the others."""
    n = len(labels)
    if graph.index is None or graph.shards is None:
        everyone = sample.anchors.as_samples(np.arange(n), sample.preprocessing)
        polished = polish(everyone, coarse.S, labels)
        return np.where(polished < 0, 0, polished).astype(np.int32)
    if not 0 < labels.max() < MOST_POLISHED_CLUSTERS:
        return labels
    coder = graph.index.cells.space.coder
    priority = seeded_priority(sample.scan.hashes(sample.rows[graph.rows]), sample.seed)
    chosen = stratified_sample(labels, priority, polished_rows(n, coder.width))
    rows = np.flatnonzero(chosen)
    reads: dict[str, Source] = {
        "S": graph.source(engine),
        "codes": engine.field(graph.shards, "codes"),
    }
    sums = engine.run("polishing", _take, None, range(n), reads | {"chosen": ArraySource(chosen)})
    S = stack_rows(sums.pop("S"))
    if len(rows) == n:
        S = S + S.T
    if not pays(S, rows, labels):
        return labels
    views, mask = coder.decode(np.concatenate(sums.pop("codes")))
    polished, scores = polish_rows(views, mask, sample.preprocessing.view_weights, S, rows, labels)
    if len(rows) == n:
        return polished
    reads["own"] = ArraySource(labels)
    sums = engine.run("polishing", _score, (coder, scores, polished), range(n), reads)
    return np.where(chosen, polished, np.concatenate(sums["labels"])).astype(np.int32)


def _take(
    _: None, S: sparse.csr_array, codes: np.ndarray, chosen: np.ndarray
) -> tuple[dict, PartialSums]:
    return {}, {"S": [S[chosen]], "codes": [codes[chosen]]}


def _score(
    shared: tuple[Coder, LinearScores, np.ndarray],
    S: sparse.csr_array,
    codes: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    coder, scores, labels = shared
    shape = (len(own), len(scores.shares))
    votes = sparse.csr_array((S.data, labels[S.indices], S.indptr), shape)
    parts = []
    for start in range(0, len(own), _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        parts.append(scores.label(*coder.decode(codes[tile]), votes[tile].toarray(), own[tile]))
    return {}, {"labels": parts}
