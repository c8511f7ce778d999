"""The neighbour graph between all samples: how it is built, in a fit or as a stage of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.views import renumber_columns, spread_rows
from dmvc.errors import InputError
from dmvc.graph.anchors import Anchors
from dmvc.graph.completion import donor_count, donor_rows
from dmvc.graph.index import LinkRule
from dmvc.graph.quantisers import Coder
from dmvc.graph.sample_graph import Indexing, SampleGraph, cell_count, exact_graph
from dmvc.graph.search import NeighbourSearch
from dmvc.parameters import choice, number, seed_of, whole
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.preprocessing.sizing import INDEX_ANCHORS, MOST_EXACT_ROWS, SUBSAMPLE_ROWS
from dmvc.runtime.engine import Engine, local_engine
from dmvc.runtime.sources import ArraySource, Source

SEARCHES = ("auto", "exact", "index")

#: An index needs a few inverted lists.
_FEWEST_INDEXED_ROWS = 64
#: With no number of clusters given, the index allows for up to this many.
_CLUSTERS_ALLOWED_FOR = 1024


@dataclass(frozen=True)
class Linking:
    """How n samples are linked to each other, with every automatic choice made."""

    n: int
    #: None where it is not known.
    n_clusters: int | None
    #: The numbers of near neighbours, and of all, per sample and view.
    k: int
    wide: int
    fusion: float
    is_exact: bool

    @classmethod
    def of(
        cls,
        n: int,
        n_clusters: int | None,
        n_neighbors: Any = "auto",
        n_wide_neighbors: Any = "auto",
        fusion: Any = 0.5,
        search: Any = "auto",
    ) -> "Linking":
        """Check the parameters of `dmvc.GraphClustering`, and fill in those that are "auto"."""
        k, wide = _default_neighbours(n, n_clusters)
        if whole("n_neighbors", n_neighbors, 1, ("auto",)) != "auto":
            k = int(n_neighbors)
            wide = 0
        if whole("n_wide_neighbors", n_wide_neighbors, 0, ("auto",)) != "auto":
            wide = int(n_wide_neighbors)
        others = max(n - 1, 1)
        most_exact = {"auto": MOST_EXACT_ROWS, "exact": n, "index": _FEWEST_INDEXED_ROWS - 1}
        return cls(
            n=n,
            n_clusters=n_clusters,
            k=min(k, others),
            wide=min(max(k, wide), others),
            fusion=number("fusion", fusion, 0, 1),
            is_exact=n <= most_exact[choice("search", search, SEARCHES)],
        )

    @property
    def most_clusters(self) -> int:
        """The number of clusters to size things for."""
        return self.n_clusters or max(min(_CLUSTERS_ALLOWED_FOR, self.n // 128), 1)

    def exact_search(
        self, engine: Engine, anchors: Anchors, preprocessing: Preprocessing, safeguards: bool
    ) -> NeighbourSearch:
        """Return the search that compares a sample with all the samples, which are the anchors."""
        search = NeighbourSearch(anchors, "fused", self.k, self.wide, self.fusion)
        moments = engine.checkpoint(
            "moments", np.ndarray, lambda: search.calibrated(engine).statistics
        )
        search = replace(search, statistics=moments)
        return search.completed(engine, preprocessing, safeguards)

    def indexed_graph(
        self,
        engine: Engine,
        read: Callable[[np.ndarray], Source],
        hashes: np.ndarray,
        coder: Coder,
        preprocessing: Preprocessing,
        seed: int,
        odd_rows: np.ndarray,
    ) -> SampleGraph:
        """Link the samples through an index. `read` gives the source of some, prepared."""
        rule = LinkRule(self.k, self.wide, self.fusion, preprocessing.view_weights)
        n_lists = cell_count(self.n, self.n_clusters or self.most_clusters // 2)
        priority = seeded_priority(hashes, seed)
        return Indexing(engine, read, priority, coder, rule, n_lists, seed, odd_rows).graph()


def neighbor_graph(
    prepared: PreparedViews,
    n_neighbors: int | str = 15,
    *,
    n_clusters: int | None = None,
    n_wide_neighbors: int | str = "auto",
    fusion: float = 0.5,
    search: str = "auto",
    random_state: Any = 0,
) -> sparse.csr_array:
    """Link each sample to its nearest others, once its missing views are estimated.

    Parameters
    ----------
    prepared : PreparedViews
        From `dmvc.preprocess`, `dmvc.weigh_views` or `dmvc.complete_views`. That last stage is
        run here if it has not been.
    n_neighbors : int or "auto"
        Near neighbours per sample and view.
    n_clusters : int, optional
        The number of clusters, if it is known. It sets the "auto" numbers of neighbours.
    n_wide_neighbors, fusion, search, random_state
        As in `dmvc.GraphClustering`.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_samples)
        The mean of the views' graphs, by their weights. A row sums to 1, or is empty if its
        sample has no view. A repeat of an earlier sample has its links, and is nobody's neighbour.
    """
    if not isinstance(prepared, PreparedViews):
        raise InputError("neighbor_graph takes what dmvc.preprocess returns")
    seed = seed_of(random_state)
    rows = prepared.shuffled_rows(seed, distinct=True)
    c = whole("n_clusters", n_clusters, 1, (None,))
    linking = Linking.of(len(rows), c, n_neighbors, n_wide_neighbors, fusion, search)
    samples = prepared[rows]
    engine = local_engine()
    if linking.is_exact:
        exact = linking.exact_search(
            engine, Anchors.of(samples, rows), prepared.preprocessing, safeguards=True
        )
        graph = exact_graph(engine, exact, prepared.preprocessing, np.arange(len(rows)))
    else:
        coder = Coder.learn(samples[:SUBSAMPLE_ROWS], seed)
        if linking.fusion and not samples.is_completed:
            donors = samples[donor_rows(samples.mask[:SUBSAMPLE_ROWS], donor_count(len(rows)))]
            coder = coder.completing(donors, True, samples[:INDEX_ANCHORS], samples.mask)
        graph = linking.indexed_graph(
            engine,
            lambda some: ArraySource(samples[some]),
            samples.hashes,
            coder,
            prepared.preprocessing,
            seed,
            odd_rows=rows[:0],
        )
    rows = rows[graph.rows]
    has_view = prepared.mask.sum(axis=1) > 0
    by_hash = np.argsort(prepared.hashes[rows])
    positions = by_hash[np.searchsorted(prepared.hashes[rows][by_hash], prepared.hashes[has_view])]
    S = spread_rows(graph.load(engine)[positions], has_view)
    S.resize((len(prepared), len(prepared)))
    return renumber_columns(S, rows)


def _default_neighbours(n: int, n_clusters: int | None) -> tuple[int, int]:
    """Return the numbers of near neighbours, and of all, per sample and view."""
    if n > MOST_EXACT_ROWS:
        k = int(np.clip(n / (n_clusters or 1), 6, 15))
        return k, k
    if n_clusters is None:
        k = int(np.clip(n / 20, 6, 15))
        return k, 2 * k
    # Among few clusters one may be far above the mean size. Among many, such links only blur.
    reach = 1 + min(10 / n_clusters, 1)
    return int(np.clip(n / n_clusters, 6, 20)), int(min(reach * n / n_clusters, 60))
