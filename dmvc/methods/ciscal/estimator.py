"""The CISCAL estimator."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from dask.utils import format_bytes
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.graph.sample import FitSample
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.ciscal import alm, anchored, gradient, outputs
from dmvc.methods.ciscal.model import CISCALModel
from dmvc.methods.ciscal.settings import GraphSettings, Settings, Terms, needs
from dmvc.methods.labelling import Solution
from dmvc.methods.parameters import choice, number, whole
from dmvc.methods.schema import Schema
from dmvc.preprocessing.scan import scan_input
from dmvc.preprocessing.sizing import Sampling, Shape
from dmvc.runtime.engine import Engine
from dmvc.runtime.planning import Needs

_PAPER: dict[str, Any] = {
    "solver": "alm",
    "n_anchors": "all",
    "max_fit_rows": None,
    "loss": "feature",
    "loss_scale": 9.0,
    "graph": "binary",
    "n_neighbors": 5,
    "fusion": 0.0,
    "graph_weight": 0.1,
    "cluster_weight": 1.0,
    "max_iter": 40,
    "safeguards": False,
}
#: With anchors, neighbours are sought among this many samples, or this many per anchor.
_HUBS, _HUBS_PER_ANCHOR = 2048, 4
_MOST_HOPS, _MOST_NEIGHBOURS = 10, 1000


class CISCAL(MultiViewClustering):
    """Self-representation with coefficients that all views share, and a correction per view.

    Each sample is rebuilt from the others, or from anchors, with the same non-negative
    coefficients in every view. A sparse correction takes up what one view does not share, and
    the shared coefficients are clustered spectrally. The default is a reduced form of the
    published model, and `paper` is that model itself.

    Parameters
    ----------
    n_clusters : int, "auto" or list of int
        The number of clusters, or the numbers to choose among.
    solver : {"gradient", "alm"}
        "gradient" keeps only the diagonal of each correction, and takes up to 10,000 samples
        without anchors. "alm" solves the published model, for up to 4,000 samples.
    n_anchors : int, "auto" or "all"
        The points that samples are rebuilt from. "auto" is every sample up to 1,000, and then
        max(128, 3 n_clusters) centres of a k-means.
    loss : {"frobenius", "sample", "feature"}
        Squared error, or the adaptive loss of each sample's or each feature's error. The paper's
        is "feature"; "sample" resists outlying samples, and needs ``solver="gradient"``.
    loss_scale : float
        The size of error at which the adaptive loss turns from square to linear (sigma).
    corrections : bool
        Whether the views have corrections at all.
    correction_weight : float
        Weight of their norms (alpha). Near 0 they take up everything, and nothing is shared.
    correction_norms : {"both", "entries", "rows"}
        "entries" groups each entry across the views, and "rows" each row within a view.
    graph_weight : float
        Weight of the term that gives neighbours like coefficients (beta). 0 switches it off.
    cluster_weight : float
        Weight of the term that cuts the coefficients into blocks (gamma). 0 switches it off.
    n_neighbors : int
        Neighbours per sample and view.
    n_hops : int
        Neighbours of neighbours count too, up to this many links away.
    graph : {"weighted", "binary"}
        Links weighted by nearness and summing to 1, or links of weight 1.
    fusion : float
        From 0 to 1: how far a view's neighbours are chosen by the similarity of all views.
    n_rounds : int
        Rounds of the gradient solver. Each after the first follows the last one's embedding.
    penalty, penalty_growth : float
        The first penalty of the augmented Lagrangian (mu), and its factor per iteration (kappa).
    max_iter : int
        The most steps of a round, or the most iterations of "alm".
    tol : float or "auto"
        The last round ends once a step is this small beside the very first. "alm" stops once the
        coefficients' change, and their distance from their copy, are this small beside them.
        "auto" is 0.001, or 0.01 with anchors.
    safeguards : bool
        Clip outlying cells, and fit repeated rows once.
    min_anchor_views, max_fit_rows, preprocess, max_features, learn_metric, random_state
        As in `dmvc.TCGL`.
    executor, memory, store, resume, n_threads
        Where the fit runs, as in `dmvc.TCGL`.

    Attributes
    ----------
    affinity_ : scipy.sparse.csr_array of shape (n_samples, n_anchors)
        The shared coefficients. Without anchors they are symmetric, with a zero diagonal.
    anchor_indices_ : ndarray of shape (n_anchors,)
        The samples that its columns stand for, or that lie nearest to the anchors, ascending.
    corrections_ : ndarray of shape (n_samples, n_views)
        The share of a sample's view that is put down to the sample itself. Under "alm", the
        length of its row of that view's correction. See also `correction_matrices`.
    disagreement_ : ndarray of shape (n_samples,)
        0 where all of a sample's views have their neighbours in the same cluster, up to 1 where
        each has them in another. A sample with one view gets 0.
    embedding_ : ndarray of shape (n_samples, n_clusters)
        The unit vectors that k-means clustered.
    history_ : list of dict
        Per step: "iteration", "objective", "residual" (the step's length beside the first's) and
        "round". Under "alm": "iteration", "residual", "change" and "penalty".
    view_weights_ : ndarray of shape (n_views,)
        Equal for all views in use: the model does not weigh them.
    labels_, confidence_, n_clusters_, candidates_, n_iter_
        As in `dmvc.TCGL`.
    mask_, view_names_, preprocess_, checks_
        As in `dmvc.TCGL`.

    Examples
    --------
    >>> import numpy as np
    >>> from dmvc import CISCAL
    >>> random = np.random.default_rng(0)
    >>> group = np.repeat([0, 1], [60, 40])
    >>> views = [random.normal(size=(100, 5)) + 4 * group[:, None] for _ in range(2)]
    >>> views[1][7] += 4
    >>> int(CISCAL(n_clusters=2).fit(views).disagreement_.argmax())
    7
    """

    _model_type = CISCALModel
    _all_columns_up_to = 1000

    def __init__(
        self,
        n_clusters: int | str | Sequence[int] = 8,
        *,
        solver: str = "gradient",
        n_anchors: int | str | None = "auto",
        loss: str = "frobenius",
        loss_scale: float = 1.0,
        corrections: bool = True,
        correction_weight: float = 1.0,
        correction_norms: str = "both",
        graph_weight: float = 5.0,
        cluster_weight: float = 0.1,
        n_neighbors: int = 10,
        n_hops: int = 1,
        graph: str = "weighted",
        fusion: float = 0.5,
        n_rounds: int = 4,
        penalty: float = 1.0,
        penalty_growth: float = 1.2,
        max_iter: int = 300,
        tol: float | str = "auto",
        safeguards: bool = True,
        min_anchor_views: int = 1,
        max_fit_rows: int | None = 200_000,
        preprocess: Any = "auto",
        max_features: int | None = None,
        learn_metric: bool = False,
        random_state: Any = 0,
        executor: str = "auto",
        memory: str | int | None = None,
        store: str | os.PathLike | None = None,
        resume: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.solver = solver
        self.n_anchors = n_anchors
        self.loss = loss
        self.loss_scale = loss_scale
        self.corrections = corrections
        self.correction_weight = correction_weight
        self.correction_norms = correction_norms
        self.graph_weight = graph_weight
        self.cluster_weight = cluster_weight
        self.n_neighbors = n_neighbors
        self.n_hops = n_hops
        self.graph = graph
        self.fusion = fusion
        self.n_rounds = n_rounds
        self.penalty = penalty
        self.penalty_growth = penalty_growth
        self.max_iter = max_iter
        self.tol = tol
        self.safeguards = safeguards
        self.min_anchor_views = min_anchor_views
        self.max_fit_rows = max_fit_rows
        self.preprocess = preprocess
        self.max_features = max_features
        self.learn_metric = learn_metric
        self.random_state = random_state
        self.executor = executor
        self.memory = memory
        self.store = store
        self.resume = resume
        self.n_threads = n_threads

    @classmethod
    def paper(cls, n_clusters: int | str | Sequence[int] = 8, **parameters: Any) -> Self:
        """Return an estimator of the published model, for up to 4,000 samples.

        The paper tunes the weights and `loss_scale` on each data set's labels, and names no
        defaults. Those set here suit its 3sources data. Keyword arguments override them.
        """
        return cls(n_clusters, **(_PAPER | parameters))

    def correction_matrices(self) -> dict[str, sparse.csr_array]:
        """Return each view's correction E_v, samples x samples, by the view's name.

        Row i adds to sample i's shared coefficients in that view. The gradient solver's
        corrections are diagonal, as are those of samples that "alm" did not fit.
        """
        check_is_fitted(self, "_predictor")
        columns, tensor = self._predictor.columns, self._model.tensor
        diagonals, shape = self.corrections_.T.copy(), (len(self.labels_),) * 2
        if tensor is not None:
            diagonals[:, columns.rows] = 0
        matrices = [sparse.diags_array(diagonal, format="csr") for diagonal in diagonals]
        for v, E in zip(columns.views, map(sparse.coo_array, tensor or ()), strict=False):
            matrices[v] += sparse.csr_array((E.data, columns.rows[[E.row, E.col],]), shape)
        return dict(zip(self.view_names_, matrices, strict=True))

    def reconstruct(self, X: Any, *, mask: Any = None, part: str = "all") -> dict[str, np.ndarray]:
        """Rebuild every view of some samples, fitted or new, also the views that they lack.

        Parameters
        ----------
        X, mask
            As in `predict`.
        part : {"all", "shared", "specific", "residual"}
            "shared" comes from the shared coefficients, "specific" from the view's correction,
            and "all" is their sum. "residual" is what that leaves of the prepared view. A missing
            view has only a shared part.

        Returns
        -------
        dict of ndarray
            By name, each view that is in use, in the shape of the input. Values are on the
            prepared scale, where rows have length 1. Features that are not used hold 0, and
            samples with no view NaN.
        """
        check_is_fitted(self, "_predictor")
        part, data = choice("part", part, outputs.PARTS), self._schema.match(X, mask)
        columns = self._predictor.columns
        widths = {self.view_names_[v]: self._schema.widths[v] for v in columns.views}
        with self._site() as site, self._streaming(site, data, None) as engine:
            if (size := 4 * data.n_samples * sum(widths.values())) > site.budget:
                raise ResourceError(
                    f"the reconstructed views take {format_bytes(size)}, and the budget is "
                    f"{format_bytes(site.budget)}: pass fewer samples at a time, or raise memory"
                )
            census = scan_input(engine, data, self._schema.batch_codes(data)).only(columns.views)
            # Sparse views come back dense, so blocks are sized for that.
            engine.block_rows = min(engine.block_rows, max(2**20 // sum(widths.values()), 1))
            views = [np.full((data.n_samples, d), np.nan, np.float32) for d in widths.values()]
            outputs.reconstruct(engine, census, columns, self._model, part, views)
        return dict(zip(widths, views, strict=True))

    @property
    def _model(self) -> Any:
        return self._predictor.model

    def _auto_anchors(self, n_clusters: int) -> int:
        return max(128, 3 * n_clusters)

    def _sampling(self, data: Dataset, schema: Schema, chosen: int | None = None) -> Sampling:
        """Ask the survey for the hubs, which the anchors are then made from."""
        learns = choice("learn_metric", self.learn_metric, (True, False))
        sampling = replace(super()._sampling(data, schema, chosen), learn_metric=learns)
        if sampling.n_anchors is None or self.solver == "alm":
            return replace(sampling, n_anchors=None)
        return replace(sampling, n_anchors=max(_HUBS, _HUBS_PER_ANCHOR * sampling.n_anchors))

    def _needs(self, shape: Shape) -> Needs:
        return needs(shape, self._settings(shape, 0))

    def _solve(self, engine: Engine, survey: FitSample, seed: int) -> Solution:
        settings = self._settings(survey.shape, seed)
        solver = alm if settings.solver == "alm" else anchored if settings.anchors else gradient
        solution = solver.solve(engine, survey, settings)
        if solver is not alm and 0 < settings.tol < (reached := solution.history[-1]["residual"]):
            message = f"the solver used up max_iter with a residual of {reached:.2g}, above tol"
            warnings.warn(message, DataWarning, stacklevel=2)
        return solution

    def _set_fitted(
        self,
        engine: Engine,
        survey: FitSample,
        solution: Solution,
        schema: Schema,
        mask: np.ndarray,
    ) -> None:
        super()._set_fitted(engine, survey, solution, schema, mask)
        found, self.disagreement_ = outputs.sample_scores(
            engine, survey, self._model, solution.group
        )
        self.corrections_ = np.zeros(mask.shape, np.float32)
        self.corrections_[:, survey.columns.views] = found
        unshared = (np.diff(self.affinity_.indptr) == 0) & (self.labels_ >= 0)
        if count := int(unshared.sum()):
            warnings.warn(
                f"no shared coefficient is left for {count} of the samples, so their labels mean "
                "nothing; if they are many, raise correction_weight or lower cluster_weight",
                DataWarning,
                stacklevel=2,
            )

    def _settings(self, shape: Shape, seed: int) -> Settings:
        solver, terms = choice("solver", self.solver, ("gradient", "alm")), self._terms()
        if solver == "alm" and terms.loss == "sample":
            raise InputError("loss='sample' needs solver='gradient'")
        if solver == "alm" and (self.n_anchors not in ("auto", "all", None) or shape.m < shape.n):
            raise InputError("solver='alm' has no anchors: leave n_anchors and min_anchor_views")
        rounds = whole("n_rounds", self.n_rounds, 1)
        anchors = None if solver == "alm" else self._anchor_count(shape)
        tol = (1e-2 if anchors else 1e-3) if self.tol == "auto" else self.tol
        return Settings(
            solver=solver,
            anchors=anchors,
            terms=terms,
            graph=self._graph(),
            rounds=rounds if terms.gamma else 1,
            mu=number("penalty", self.penalty, 1e-6),
            kappa=number("penalty_growth", self.penalty_growth, 1, 100),
            max_iter=whole("max_iter", self.max_iter, 1),
            tol=number("tol", tol, 0, 1),
            seed=seed,
        )

    def _anchor_count(self, shape: Shape) -> int | None:
        """Return the number of anchors, or None if every sample is rebuilt from the others."""
        wanted = shape.n if self.n_anchors in ("all", None) else self.n_anchors
        if wanted == "auto":
            few = shape.m == shape.n <= self._all_columns_up_to
            wanted = shape.n if few else self._auto_anchors(shape.n_clusters)
        return None if shape.m == shape.n <= int(wanted) else min(int(wanted), shape.m)

    def _terms(self) -> Terms:
        alpha = number("correction_weight", self.correction_weight)
        norms = choice("correction_norms", self.correction_norms, ("both", "entries", "rows"))
        return Terms(
            loss=choice("loss", self.loss, ("frobenius", "sample", "feature")),
            sigma=number("loss_scale", self.loss_scale, 1e-3),
            corrections=bool(choice("corrections", self.corrections, (True, False))),
            alpha_entries=0.0 if norms == "rows" else alpha,
            alpha_rows=0.0 if norms == "entries" else alpha,
            beta=number("graph_weight", self.graph_weight),
            gamma=number("cluster_weight", self.cluster_weight),
        )

    def _graph(self) -> GraphSettings:
        k, hops = whole("n_neighbors", self.n_neighbors, 1), whole("n_hops", self.n_hops, 1)
        return GraphSettings(
            k=int(number("n_neighbors", k, 1, _MOST_NEIGHBOURS)),
            binary=choice("graph", self.graph, ("weighted", "binary")) == "binary",
            fusion=number("fusion", self.fusion, 0, 1),
            hops=int(number("n_hops", hops, 1, _MOST_HOPS)),
        )
