"""Each sample's neighbours among the hubs, and the graph that these make of the hubs.

The hubs are the survey's columns: every sample, or with anchors a few thousand.
"""

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs
from dmvc.graph.search import TILE_ROWS
from dmvc.graph.similarity import cosines
from dmvc.methods.ciscal.link_sums import list_neighbours, standardise_rows
from dmvc.methods.ciscal.settings import GraphSettings
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource


def link(
    graph: GraphSettings,
    columns: Anchors,
    prepared: list[Matrix],
    mask: np.ndarray,
    own: np.ndarray,
) -> Graphs:
    """Return the neighbours of rows that `Anchors.prepare` has prepared."""
    n_hubs = len(columns.rows)
    shape = (*mask.shape, min(graph.k, n_hubs))
    links = Graphs(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    scores = np.empty((mask.shape[1], min(TILE_ROWS, len(mask)), n_hubs), np.float32)
    used = np.zeros(mask.shape[1], int)
    for start in range(0, len(mask), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        has, out = np.ascontiguousarray(mask[tile]), links[tile]
        for v, present in enumerate(columns.present):
            places = np.flatnonzero(has[:, v])
            cosine = cosines(prepared[v][used[v] : used[v] + len(places)], columns.features_t[v])
            standardise_rows(cosine, present, own[tile][places], places, scores[v])
            used[v] += len(places)
        options = (graph.fusion, graph.binary, out.columns, out.weights)
        list_neighbours(scores, has, columns.present, own[tile], *options)
    return links


def link_hubs(engine: Engine, columns: Anchors, graph: GraphSettings) -> Graphs:
    """Return the hubs' own neighbours."""
    hubs = np.arange(len(columns.rows), dtype=np.int32)
    shared, reads = (graph, columns), {"own": ArraySource(hubs)}
    tally = engine.run("building graphs", _link_hubs, shared, range(len(hubs)), reads)
    return Graphs(np.concatenate(tally["columns"]), np.concatenate(tally["weights"]))


def _link_hubs(shared: tuple[GraphSettings, Anchors], own: np.ndarray) -> tuple[dict, PartialSums]:
    graph, columns = shared
    mask = columns.present.T[own] > 0
    prepared = [columns.own_rows(v, own[has]) for v, has in enumerate(mask.T)]
    links = link(graph, columns, prepared, mask, own)
    return {}, {"columns": [links.columns], "weights": [links.weights]}


def flat(links: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the weights with all views' lists joined, one list per row."""
    shape = (len(links.columns), links.columns.shape[1] * links.columns.shape[2])
    return links.columns.reshape(shape), links.weights.reshape(shape)


def walk_of(hubs: Graphs) -> sparse.csr_array:
    """Return the chances of one step along the hubs' links in any view."""
    total: Matrix = sum(hubs.view(v, len(hubs.columns)) for v in range(hubs.columns.shape[1]))
    degrees = np.maximum(total.sum(axis=1), 1e-30)
    return sparse.csr_array(sparse.diags_array(1 / degrees) @ total)


def spread(walk: Matrix, hops: int, table: Matrix) -> Matrix:
    """Return the mean of ``walk^h table`` for h below `hops`.

    A link to a hub then also reaches that hub's neighbours, up to `hops` links from the sample.
    """
    total = term = table
    for _ in range(hops - 1):
        term = walk @ term
        total = total + term
    return total / hops if hops > 1 else total


def adjacency(hubs: Graphs, graph: GraphSettings, hops: int) -> sparse.csr_array:
    """Return the symmetric graph A of the hubs, summed over the views."""
    views = [hubs.view(v, len(hubs.columns)).astype(float) for v in range(hubs.columns.shape[1])]
    total: Matrix = sum(N.maximum(N.T) if graph.binary else N for N in views)
    if hops > 1:
        total = spread(walk_of(hubs).T, hops, total.T)
    return sparse.csr_array((total + total.T) / 2)


def laplacian(A: sparse.csr_array) -> sparse.csr_array:
    """Return Diag(A 1) - A."""
    return sparse.csr_array(sparse.diags_array(A.sum(axis=1)) - A)
