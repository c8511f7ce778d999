"""The GraphClustering estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.graph.sample import FitSample
from dmvc.graph.stage import SEARCHES, Linking
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.choosing import CLUSTER_SIZES, is_chosen
from dmvc.methods.contract import Solution
from dmvc.methods.graph.model import GraphModel
from dmvc.methods.graph.settings import Settings, needs
from dmvc.methods.graph.solver import solve
from dmvc.parameters import choice
from dmvc.partition.whole_graph import checked_resolution, cluster_counts
from dmvc.preprocessing.sizing import (
    INDEX_ANCHORS,
    MOST_EXACT_ROWS,
    USUAL_CLUSTERS,
    Sampling,
    Shape,
)
from dmvc.runtime.planning import Needs

#: A subset grows by at most one row in so many, for the rows that it covers worst.
_ROWS_PER_ODD_ROW = 40


@dataclass(eq=False, repr=False)
class GraphClustering(MultiViewClustering):
    """A cluster tree of the neighbour graph between all samples, with missing views.

    Use it for large data, rare groups and many clusters. Up to a million samples are all in the
    graph, and time and disk grow about linearly with their number.

    Parameters
    ----------
    n_clusters : int, "auto" or list of int
        The number of clusters, up to 100,000. "auto" cuts the tree where it has most evidence,
        and a list or range does so among its numbers.
    resolution : float, optional
        Leiden's resolution, in place of a number of clusters. A higher one gives more clusters.
    n_neighbors : int or "auto"
        Near neighbours per sample and view. "auto" is the mean size of a cluster, kept between
        6 and 15, or 20 up to 5,000 samples.
    n_wide_neighbors : int or "auto"
        Half of a sample's weight is spread over this many neighbours. "auto" is up to 60, as in
        TCGL. Past 5,000 samples, or if `n_neighbors` is a number, it is 0, for none.
    search : {"auto", "exact", "index"}
        Compare every pair of samples, or search an index. "auto" is exact up to 5,000 samples.
    cluster_sizes : {"auto", "even", "uneven"}
        "uneven" keeps a large cluster whole beside small ones, and is not polished. "auto"
        takes it for single cells, whose types are so: if a view is prepared as "rna", "adt" or
        "atac", or has components under such a name. It is not used for more than 200 clusters.
    max_fit_rows : int, "auto" or None
        Past this many samples a random subset is partitioned, with up to 2.5% more samples that
        are least like it, such as rare groups. The others are labelled as new samples are.
        "auto" is a million, or 100 for each cluster if that is more. None
        partitions them all, with about 200 bytes for each in the driver.
    fusion, weigh_views, learn_metric, preprocess, max_features, safeguards, random_state
        As in `dmvc.TCGL`.
    executor, memory, store, resume, n_threads
        As in `dmvc.TCGL`.
    n_anchors, min_anchor_views
        They have no effect, since every sample can be a neighbour.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters, numbered by falling size; -1 for a sample with no view.
    n_clusters_ : int
    resolution_ : float or None
        The parameter.
    confidence_ : ndarray of shape (n_samples,)
        The share of a sample's links that stay in its cluster, less the largest share that goes
        to one other; at least 0.
    embedding_ : ndarray of shape (n_samples, at most 32)
        Unit vectors from the graph's leading eigenvectors, for maps. They do not decide the labels.
    affinity_ : scipy.sparse.csr_array of shape (n_samples, n_samples)
        Row i has the neighbours of sample i, and sums to 1. Like `embedding_`, it is
        memory-mapped from a temporary file if it does not fit the budget.
    sample_view_weights_ : ndarray of shape (n_samples, n_views)
        Each view's weight, times the chance that this view alone gives the sample's cluster. A
        row sums to 1, with 0 for a missing view. They explain the labels, and do not change them.
    levels_, level_, level_evidence_, candidates_, choices_
        As in `dmvc.TCGL`.
    view_weights_, silent_views_, mask_, view_names_, preprocess_, checks_
        As in `dmvc.TCGL`.

    Examples
    --------
    >>> import numpy as np
    >>> from dmvc import GraphClustering
    >>> random = np.random.default_rng(0)
    >>> group = np.repeat([0, 1], [60, 40])
    >>> views = [random.normal(size=(100, 5)) + 4 * group[:, None] for _ in range(2)]
    >>> views[1][::4] = np.nan
    >>> bool((GraphClustering(n_clusters=2).fit_predict(views) == group).all())
    True
    """

    NAME: ClassVar[str] = "graph"
    model_type = GraphModel
    most_clusters = 100_000

    n_clusters: int | str | Sequence[int] = "auto"
    _: KW_ONLY
    max_fit_rows: int | str | None = "auto"
    resolution: float | None = None
    n_neighbors: int | str = "auto"
    n_wide_neighbors: int | str = "auto"
    search: str = "auto"
    cluster_sizes: str = "auto"
    fusion: float = 0.5
    weigh_views: bool = True
    learn_metric: bool = True

    @property
    def finds_n_clusters(self) -> bool:
        """Whether the graph decides on the number of clusters."""
        return self.n_clusters is None or is_chosen(self.n_clusters)

    def sampling(self, data: Dataset, chosen: int | None = None) -> Sampling:
        """Make every sample an anchor for the exact search, and a few for the index."""
        if self.finds_n_clusters:
            chosen = min(USUAL_CLUSTERS, data.n_samples)
        search = choice("search", self.search, SEARCHES)
        shared = super().sampling(data, chosen)
        return replace(
            shared,
            most_odd_rows=(shared.max_fit_rows or 0) // _ROWS_PER_ODD_ROW,
            n_anchors=None if search == "exact" else INDEX_ANCHORS,
            all_up_to=MOST_EXACT_ROWS if search == "auto" else 0,
            min_anchor_views=1,
            weigh_views=choice("weigh_views", self.weigh_views, (True, False)),
            learn_metric=choice("learn_metric", self.learn_metric, (True, False)),
        )

    def needs(self, shape: Shape) -> Needs:
        """Check the parameters, and predict the bytes of a fit."""
        return needs(shape, self.settings(shape))

    def ignored_parameters(self, shape: Shape) -> dict[str, str]:
        """Return the shared parameters about anchors."""
        reason = "in graph clustering, where every sample can be a neighbour"
        return dict.fromkeys(("n_anchors", "min_anchor_views"), reason)

    def solve(self, sample: FitSample) -> Solution:
        """Link the samples, and partition their graph."""
        return solve(sample, self.settings(sample.shape))

    def settings(self, shape: Shape) -> Settings:
        """Return the checked parameters, with "auto" filled in."""
        counts = None if self.n_clusters is None else cluster_counts(self.n_clusters)
        if counts and counts[0] > shape.n_input:
            raise InputError(f"n_clusters lists {counts[0]}, more than the {shape.n_input} samples")
        linking = Linking.of(
            shape.n,
            None if self.finds_n_clusters else shape.n_clusters,
            self.n_neighbors,
            self.n_wide_neighbors,
            self.fusion,
            self.search,
        )
        return Settings(
            linking=linking,
            counts=counts,
            resolution=checked_resolution(self.resolution, counts),
            safeguards=self.safeguards,
            cluster_sizes=choice("cluster_sizes", self.cluster_sizes, CLUSTER_SIZES),
        )
