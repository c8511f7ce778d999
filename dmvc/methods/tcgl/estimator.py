"""The TCGL estimator."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning, InputError
from dmvc.graph.sample import FitSample
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.choosing import CLUSTER_SIZES
from dmvc.methods.contract import GRAPH_METHOD, Solution
from dmvc.methods.tcgl.iteration import TCGLModel
from dmvc.methods.tcgl.settings import FEWEST_ITERATIONS, Settings, needs
from dmvc.methods.tcgl.solver import Solver
from dmvc.parameters import choice, number, whole
from dmvc.preprocessing.sizing import Sampling, Shape
from dmvc.runtime.planning import Needs

#: Past these, users hear of the graph method.
_LARGE_ROWS, _LARGE_ANCHORS = 50_000, 2048
#: The parameters that first reach the consensus graph in iterations 1, 2 and 3.
_USED_FROM = (
    ("ridge_weight", "cluster_weight", "tol"),
    ("fidelity_weight", "penalty"),
    ("low_rank_weight", "singular_value_weights", "penalty_growth", "order"),
)


@dataclass(eq=False, repr=False, kw_only=True)
class TCGL(MultiViewClustering):
    """Tensorised consensus graph learning, for multi-view data with missing views.

    Each view gives a neighbour graph. The solver completes these graphs, ties them together by a
    low-rank tensor term, and learns one consensus graph, which is clustered spectrally.

    Parameters
    ----------
    n_clusters : int, "auto" or list of int
        The number of clusters. "auto" chooses it from the data, and a list or range chooses among
        its numbers.
    n_neighbors : int or "auto"
        Near neighbours per sample and view. "auto" is n / n_clusters, kept between 6 and 20, or
        6 with anchors.
    n_wide_neighbors : int or "auto"
        Half of a sample's weight is spread over this many neighbours, which holds large clusters
        together. "auto" is n / n_clusters times 1 + min(10 / n_clusters, 1), up to 60. With
        anchors, or if `n_neighbors` is a number, it is 0, for none.
    n_anchors : int, "auto" or "all"
        The samples that every sample is compared with. Time and state grow with n x n_anchors.
        "auto" is every sample up to 3,000, and then max(1024, 10 n_clusters).
    min_anchor_views : int
        Use only samples with at least this many views as anchors. 2 helps when few samples link
        the views, and costs accuracy otherwise.
    max_fit_rows : int or None
        Past this many samples the solver works on a random subset, and `predict` labels the rest.
    preprocess : str, list or dict
        "auto", "continuous", "components", "counts", "tfidf", "binary", "none", "embedding",
        "bits", "categories", "distances", "similarities", "rna", "adt", "atac", "lsi" or "pca": one
        for all views, one per view, or some by view name.
    max_features : int, list or dict, optional
        Keep only this many features, those that vary most: of each view, or by view likewise.
    weigh_views : bool
        Weigh each view, before the graphs are built, by how well it bears out the others.
    learn_metric : bool
        In each centred view, damp the directions in which neighbours differ most.
    graph : {"fused", "heat"}
        "heat" is the paper's graph, exp(-distance^2 / 2) on symmetric neighbours.
    fusion : float
        From 0 to 1: how far a view's neighbours are chosen by the similarity of all views.
    order : {"learned", "given"}
        The order of the samples that the FFT runs along. "given" is the order of the rows, so
        rows sorted by class hand their classes to the solver. It warns.
    low_rank_weight : float
        Weight of the tensor nuclear norm (beta).
    singular_value_weights : array of shape (n_views,), optional
        Weights of each slice's singular values, largest first. They may not fall.
    fidelity_weight : float
        How firmly a completed graph keeps to its observed part (kappa).
    ridge_weight : float
        Weight of the consensus graph's squared norm (lambda1).
    cluster_weight : float
        Weight of the Laplacian rank term, which cuts edges between clusters (lambda2).
    penalty, penalty_growth : float
        The first penalty of the augmented Lagrangian (rho), and its factor per iteration (mu).
    max_iter : int
        The most iterations. The last ends after its consensus step. 0 clusters the input graphs.
    tol : float
        Stop, from the third iteration on, once a smaller share of the labels changes.
    cluster_sizes : {"auto", "even", "uneven"}
        "uneven" keeps a large cluster whole beside small ones: k-means finds twice as many, and
        those with the widest borders are merged. "auto" takes it for single cells, as
        `dmvc.GraphClustering` does. It is not used for more than 200 clusters.
    safeguards : bool
        Clip outlying cells, fit repeats and near-duplicates once, take placeholders for missing
        views, and keep k-means from giving up a very small cluster to split a large one.
    random_state : int or None
        The seed.
    executor : str
        "auto" uses the current `distributed.Client` if there is one, "local" uses threads of
        this process, and anything else is a scheduler's address.
    memory : str or int, optional
        The budget for arrays, such as "2GB", of this process or of each worker. The default is
        half of its memory.
    store : str or path, optional
        A folder or fsspec URL for the working state. Without one the state stays in memory if it
        fits, and goes to a temporary folder if not.
    resume : bool
        Go on with the unfinished run in `store`, if there is one.
    n_threads : int, optional
        Threads for work in this process. The default is one per core.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters, numbered by falling size; -1 for a sample with no view.
    levels_ : ndarray of shape (n_samples, n_levels)
        Up to six nested clusterings, from coarse to fine. See `cut` for any other number.
    level_ : int
        The recommended level: the column of `levels_` that is `labels_`.
    level_evidence_ : list of dict
        Per level: "n_clusters", "modularity", "links_inside" (the share of the links that stay in
        their cluster) and "score" (1 for the best).
    n_clusters_ : int
        The number of clusters, as given or as chosen.
    candidates_ : list of dict
        If it was chosen, per candidate: "n_clusters", "score" (1 for the best), "separation",
        "modularity" and "eigengap".
    choices_ : dict
        Each automatic choice, such as the preparations and the numbers of neighbours.
    confidence_ : ndarray of shape (n_samples,)
        1 - (distance to the cluster's centre) / (distance to the nearest other), as the geometric
        mean over `embedding_` and the embedding of the input graphs; 0 if those disagree.
    duplicate_of_ : ndarray of shape (n_samples,)
        For a repeat or a near-duplicate, the index of the sample that was fitted for it, or -1.
    outlier_scores_ : ndarray of shape (n_samples,)
        Each sample's `novelty` among the others. Over 1 is unusual.
    mismatch_scores_ : ndarray of shape (n_samples,)
        From 0, if a sample's views point to the same clusters, to 1, if one points to others than
        the rest do, as after a swap. NaN for a sample with one view.
    embedding_ : ndarray of shape (n_samples, 2 n_clusters + 2)
        The unit vectors that k-means clustered.
    affinity_ : scipy.sparse.csr_array of shape (n_samples, n_anchors)
        The consensus graph; rows sum to 1. Like `embedding_`, it is memory-mapped from a
        temporary file if it does not fit the budget.
    anchor_indices_ : ndarray of shape (n_anchors,)
        The samples that its columns stand for, ascending.
    view_weights_ : ndarray of shape (n_views,)
        The learned weights, which sum to 1.
    history_ : list of dict
        Per iteration: "iteration", "objective", "residual" (the norm of Z - J), "labels_changed"
        and "penalty". The objective need not fall, since the steps for the embedding and the
        view weights are not exact minimisers.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` ended the loop while more than `tol` of the labels still changed.
    mask_ : ndarray of shape (n_samples, n_views)
        True where a sample has a view.
    view_names_, preprocess_ : list of str
        Each view's name, and the preparation that it got (None if it was ignored).
    silent_views_ : list of str
        Views that say nothing about the clusters. A sample with no other has confidence 0.
    matching_ : dict or None
        With ``match``, the clusters that are kept, new, gone, split or merged.
    checks_ : dict
        Adjusted mutual information of the clusters with the pattern of missing views or of empty
        cells ("pattern_information"), and with the batches, if any ("batch_information").

    Examples
    --------
    >>> import numpy as np
    >>> from dmvc import TCGL
    >>> random = np.random.default_rng(0)
    >>> group = np.repeat([0, 1], [60, 40])
    >>> views = [random.normal(size=(100, 5)) + 4 * group[:, None] for _ in range(2)]
    >>> views[1][::4] = np.nan
    >>> bool((TCGL(n_clusters=2).fit_predict(views) == group).all())
    True
    """

    NAME: ClassVar[str] = "tcgl"
    model_type = TCGLModel
    PAPER: ClassVar[dict[str, Any]] = {
        "order": "given",
        "n_anchors": "all",
        "max_fit_rows": None,
        "n_neighbors": 13,
        "fusion": 0.0,
        "weigh_views": False,
        "learn_metric": False,
        "low_rank_weight": 4.0,
        "ridge_weight": 0.01,
        "cluster_weight": 0.01,
        "max_iter": 8,
        "tol": 0.0,
        "cluster_sizes": "even",
        "safeguards": False,
    }

    n_neighbors: int | str = "auto"
    n_wide_neighbors: int | str = "auto"
    weigh_views: bool = True
    learn_metric: bool = True
    graph: str = "fused"
    fusion: float = 0.5
    order: str = "learned"
    low_rank_weight: float = 2.0
    singular_value_weights: Any = None
    fidelity_weight: float = 1.0
    ridge_weight: float = 0.3
    cluster_weight: float = 3.0
    penalty: float = 2.0
    penalty_growth: float = 1.5
    max_iter: int = 3
    tol: float = 0.005
    cluster_sizes: str = "auto"

    @classmethod
    def paper(cls, n_clusters: int = 8, **parameters: Any) -> Self:
        """Return an estimator with the settings that reproduce the paper's scores.

        Those scores come from rows that are sorted by class, and collapse on shuffled rows. Use
        this to study the paper, not to cluster. Keyword arguments override the settings.
        """
        return cls(n_clusters, **(cls.PAPER | parameters))

    def sampling(self, data: Dataset, chosen: int | None = None) -> Sampling:
        """Add whether to learn the views' weights and metrics."""
        return replace(
            super().sampling(data, chosen),
            weigh_views=choice("weigh_views", self.weigh_views, (True, False)),
            learn_metric=choice("learn_metric", self.learn_metric, (True, False)),
        )

    def needs(self, shape: Shape) -> Needs:
        """Check the parameters, and predict the bytes of a fit."""
        return needs(shape, self.settings(shape))

    def ignored_parameters(self, shape: Shape) -> dict[str, str]:
        """Return the parameters that this graph, or so few iterations, never use."""
        unused = [name for names in _USED_FROM[self.max_iter :] for name in names]
        heat = ["fusion", "n_wide_neighbors"] * (self.graph == "heat")
        ignored = dict.fromkeys(unused, f"with max_iter={self.max_iter}")
        return ignored | dict.fromkeys(heat, "with graph='heat'")

    def solve(self, sample: FitSample) -> Solution:
        """Build the views' graphs, refine their consensus, and cluster it."""
        if self.order == "given":
            warnings.warn(
                "order='given' makes the result depend on the order of the rows: if they are "
                "sorted by class, the solver sees the classes and its scores are inflated",
                DataWarning,
                stacklevel=2,
            )
        shape = sample.shape
        if shape.n_input > _LARGE_ROWS or _LARGE_ANCHORS < shape.m < shape.n:
            warnings.warn(
                f"TCGL sees these {shape.n_input:,} samples through {shape.m:,} anchors, and can "
                f"miss rare groups; {GRAPH_METHOD} links them all, in less time and memory",
                DataWarning,
                stacklevel=2,
            )
        solution = Solver(sample, self.settings(sample.shape)).solve()
        # The default is a fixed schedule, which converged_ and run.json report on.
        if not solution.converged and self.tol and self.max_iter != FEWEST_ITERATIONS:
            changed = solution.history[-1]["labels_changed"]
            message = f"the solver used up max_iter while {changed:.1%} of the labels still changed"
            warnings.warn(message, DataWarning, stacklevel=2)
        return solution

    def settings(self, shape: Shape) -> Settings:
        """Return the checked parameters in the model's own symbols."""
        k = whole("n_neighbors", self.n_neighbors, 1, ("auto", None))
        wide = whole("n_wide_neighbors", self.n_wide_neighbors, 0, ("auto",))
        return Settings(
            k=None if k == "auto" else k,
            wide=None if wide == "auto" else wide,
            graph=choice("graph", self.graph, ("fused", "heat")),
            theta=number("fusion", self.fusion, 0, 1),
            order=choice("order", self.order, ("learned", "given")),
            beta=number("low_rank_weight", self.low_rank_weight),
            singular_weights=self._singular_weights(shape.n_views),
            kappa=number("fidelity_weight", self.fidelity_weight),
            lambda1=number("ridge_weight", self.ridge_weight),
            lambda2=number("cluster_weight", self.cluster_weight),
            rho=number("penalty", self.penalty, 1e-6),
            mu=number("penalty_growth", self.penalty_growth, 1, 100),
            max_iter=whole("max_iter", self.max_iter, 0),
            tol=number("tol", self.tol, 0, 1),
            safeguards=self.safeguards,
            cluster_sizes=choice("cluster_sizes", self.cluster_sizes, CLUSTER_SIZES),
        )

    def _singular_weights(self, n_views: int) -> np.ndarray:
        given = self.singular_value_weights
        if given is None:
            return np.ones(n_views)
        weights = np.array([number("singular_value_weights", each) for each in np.ravel(given)])
        # With falling weights, shrinking each value by its own is not the minimiser.
        if len(weights) < n_views or (np.diff(weights) < 0).any():
            raise InputError(
                f"singular_value_weights must be {n_views} numbers, one per view, that do not fall"
            )
        return weights[:n_views]
