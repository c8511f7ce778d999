"""TCGL's work before the loop: the views' graphs, their embedding, and the order of the FFT.

The anchors are numbered here, once, by their place in the FFT. All later steps use that number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.fft import next_fast_len

from dmvc.data.views import Matrix, stack_rows
from dmvc.graph.neighbours import NeighbourLists
from dmvc.graph.sample import FitSample, rows_by_index
from dmvc.graph.search import NeighbourSearch
from dmvc.methods.tcgl.iteration import Problem
from dmvc.methods.tcgl.settings import MOST_WARD_ROWS, Settings, search_rows
from dmvc.methods.tcgl.tsvd import add_gram, add_transform, typical_singular_value
from dmvc.methods.tcgl.updates import SharedNeighbours, start_Z
from dmvc.partition.assignment import assign
from dmvc.partition.spectral import (
    Spectrum,
    embed_anchored,
    embed_square,
    pivot_centres,
    symmetric_product,
    upper_gram,
)
from dmvc.preprocessing.prepared import Preprocessing, RawRows
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

_FEWEST_WARD_ROWS = 768
_ROWS_PER_DIMENSION = 8
_ROWS_AT_ONCE = 512


def ward_order(F: np.ndarray) -> np.ndarray:
    """Sort shuffled rows by the leaves of a Ward tree. Rows left out follow their nearest."""
    count = np.clip(_ROWS_PER_DIMENSION * F.shape[1], _FEWEST_WARD_ROWS, MOST_WARD_ROWS)
    leaves = F[:count].astype(np.float64)
    rank = np.argsort(leaves_list(linkage(leaves, "ward")))
    others = range(len(leaves), len(F), _ROWS_AT_ONCE)
    ranks = [rank, *(rank[assign(F[at : at + _ROWS_AT_ONCE], leaves)[0]] for at in others)]
    return np.argsort(np.concatenate(ranks), kind="stable")


def graph_sums(S: sparse.csr_array, subsample_index: np.ndarray, square: bool) -> PartialSums:
    """Return a block's share of what `embed_stored` needs. The rows of S have sorted columns."""
    sums = {"entries": S.nnz, "column_sums": np.bincount(S.indices, S.data, S.shape[1])}
    if square:
        return sums | {"row_sums": [S @ np.ones(S.shape[1])]}
    return sums | {"graph_gram": upper_gram(S), "subsample": [S[subsample_index >= 0]]}


def embed_stored(
    sample: FitSample,
    group: ArrayGroup,
    sums: PartialSums,
    start: np.ndarray | None = None,
    rough: bool = False,
) -> tuple[Spectrum, np.ndarray]:
    """Embed the field "S" of a group, and return its spectrum and the subsample's embedding.

    `sums` is the total of its blocks' `graph_sums`, and `start` a similar graph's eigenvectors.
    """
    c = sample.n_clusters
    index = sample.anchor_index
    subsample = sample.subsample
    if "row_sums" in sums:
        multiply = _symmetric_operator(sample, group, sums["entries"])
        degrees = (sums["column_sums"] + np.concatenate(sums["row_sums"])[rows_by_index(index)]) / 2
        spectrum = embed_square(multiply, degrees, c, start, rough)
        return spectrum, spectrum.embedding.anchors[index[subsample]]
    S = stack_rows(sums["subsample"])
    ascending = np.sort(subsample)
    anchor_rows = S[rows_by_index(index[ascending])]
    spectrum = embed_anchored(sums["graph_gram"], sums["column_sums"], anchor_rows, c, start)
    F = spectrum.embedding.of_rows(S, index[ascending])
    return spectrum, F[np.searchsorted(ascending, subsample)]


def _symmetric_operator(
    sample: FitSample, group: ArrayGroup, entries: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return X -> (S + S') X: from a copy of S on the driver if it fits, else as a pass."""
    engine = sample.engine
    if 16 * entries <= engine.spare_bytes:
        S = stack_rows(list(engine.blocks(group, "S")))
        return lambda X: symmetric_product(S, sample.anchor_index, X)
    reads = sample.sources("anchor_index") | {"S": engine.field(group, "S")}
    return lambda X: engine.run("embedding", _product, X, range(group.n_rows), reads)["product"]


def _product(X: np.ndarray, S: sparse.csr_array, anchor_index: np.ndarray) -> tuple[dict, dict]:
    return {}, {"product": symmetric_product(S, anchor_index, X)}


#: The rows of the subsample that the scale is estimated from.
_SCALING_ROWS = 256


@dataclass(frozen=True)
class Start:
    """The views' graphs, and what the first iteration needs of them."""

    search: NeighbourSearch
    #: Holds the `NeighbourLists`, as they were before the anchors got their numbers.
    group: ArrayGroup
    #: The spectrum of their mean, and the subsample's embedding and labels in it.
    spectrum: Spectrum
    F: np.ndarray
    labels: np.ndarray
    problem: Problem
    #: The typical top singular value of G's slices, the unit that beta is given in.
    scale: float

    def graphs(self, engine: Engine) -> Source:
        """Return the source of the views' graphs G."""
        renumber = partial(NeighbourLists.renumbered, numbers=self.search.numbers)
        return Combined(renumber, [NeighbourLists.source(engine, self.group)])


def make_start(sample: FitSample, settings: Settings) -> Start:
    """Build and embed the graphs, and put the anchors in order."""
    engine = sample.engine
    shape = sample.shape
    anchors = sample.anchors
    k, wide = (min(count, shape.m - 1) for count in settings.neighbours(shape))
    search = NeighbourSearch(anchors, settings.graph, k, wide, settings.theta)
    search = search.calibrated(engine).completed(engine, sample.preprocessing, settings.safeguards)
    fields = NeighbourLists.fields(shape.n_views, search.slots) | {
        "S": Field([shape.m], sparse=True)
    }
    group = engine.new_group("graphs", shape.n, fields)
    shared = (sample.preprocessing, search, shape.m == shape.n)
    reads = sample.sources("raw", "anchor_index", "subsample_index")
    sums = engine.run("building graphs", _graphs, shared, range(shape.n), reads, group)
    spectrum, F = embed_stored(sample, group, sums, rough=settings.max_iter > 0)
    engine.drop(group, "S")

    learned = settings.order == "learned"
    order = ward_order(spectrum.embedding.anchors) if learned else np.argsort(anchors.rows)
    numbers = np.argsort(order).astype(np.int32)
    of_anchors, of_some = (
        NeighbourLists.stack(sums[key]).renumbered(numbers) for key in ("anchors", "scaling")
    )
    of_anchors = of_anchors[np.argsort(numbers[sample.anchor_index[sample.anchor_index >= 0]])]
    problem = Problem(
        # An FFT of prime length takes several times as long. A given order may be a true cycle.
        length=next_fast_len(shape.m, real=True) if learned else shape.m,
        present=np.take(search.anchors.filled, order, axis=1),
        view_weights=sample.preprocessing.view_weights,
        shared_neighbours=SharedNeighbours.of(of_anchors, search.near),
        lambda1=settings.lambda1,
        lambda2=settings.lambda2 * shape.n_clusters / shape.m,
        kappa=settings.kappa,
        mu=settings.mu,
    )
    labels = assign(F, pivot_centres(F, shape.n_clusters))[0]
    scale = _scale(of_some, problem.length, shape.n)
    search = replace(search, numbers=numbers)
    return Start(search, group, spectrum.reordered(order), F, labels, problem, scale)


def _graphs(
    shared: tuple[Preprocessing, NeighbourSearch, bool],
    raw: RawRows,
    anchor_index: np.ndarray,
    subsample_index: np.ndarray,
) -> tuple[dict[str, Matrix], PartialSums]:
    preprocessing, search, square = shared
    G = search.find(preprocessing.apply(raw), anchor_index, search_rows(len(search.anchors)))
    S = G.mean(len(search.anchors), preprocessing.view_weights)
    scaling = (subsample_index >= 0) & (subsample_index < _SCALING_ROWS)
    kept = {"anchors": [G[anchor_index >= 0]], "scaling": [G[scaling]]}
    return vars(G) | {"S": S}, graph_sums(S, subsample_index, square) | kept


def _scale(G: NeighbourLists, length: int, n: int) -> float:
    """Estimate the typical top singular value of the slices of n rows from some of them."""
    n_rows, V, _ = G.indices.shape
    gram = np.zeros((2, V, V, length // 2 + 1))
    for start in range(0, n_rows, 16):
        part = G[start : start + 16]
        dense = np.empty((len(part.indices), V, length), np.float32)
        T = np.zeros((len(dense), 2, V, length // 2 + 1), np.float32)
        # With no shares, the rows of a missing view stay zero.
        start_Z((part.indices, part.weights), np.zeros((len(dense), V), np.float32), dense)
        add_transform(dense, T, T)
        add_gram(T, T, gram)
    return typical_singular_value(gram * n / n_rows)
