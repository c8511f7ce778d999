"""The CISCAL estimator."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from dmvc.data.dataset import Dataset
from dmvc.data.views import spread_rows
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.graph.sample import FitSample
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.ciscal import alm, anchored, gradient
from dmvc.methods.ciscal.model import PARTS, CISCALModel, reconstruct
from dmvc.methods.ciscal.settings import Settings, Terms, needs
from dmvc.methods.contract import Solution
from dmvc.methods.fitting import Fit
from dmvc.methods.predicting import open_passes, scan_new
from dmvc.parameters import choice, number, whole
from dmvc.preprocessing.scan import scan_input
from dmvc.preprocessing.sizing import Sampling, Shape
from dmvc.runtime.planning import Needs, format_bytes
from dmvc.runtime.resources import passing_store

#: Up to this many samples, ``n_anchors="auto"`` rebuilds each from all the others.
_ALL_UP_TO = 1000
#: With anchors, neighbours are sought among this many samples, or this many per anchor.
_LANDMARKS = 2048
_LANDMARKS_PER_ANCHOR = 4
_MOST_HOPS = 10
_MOST_NEIGHBOURS = 1000


@dataclass(eq=False, repr=False, kw_only=True)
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
    labels_, confidence_, n_clusters_, candidates_, n_iter_, converged_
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

    NAME: ClassVar[str] = "ciscal"
    model_type = CISCALModel
    PAPER: ClassVar[dict[str, Any]] = {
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

    solver: str = "gradient"
    loss: str = "frobenius"
    loss_scale: float = 1.0
    corrections: bool = True
    correction_weight: float = 1.0
    correction_norms: str = "both"
    graph_weight: float = 5.0
    cluster_weight: float = 0.1
    n_neighbors: int = 10
    n_hops: int = 1
    graph: str = "weighted"
    fusion: float = 0.5
    n_rounds: int = 4
    penalty: float = 1.0
    penalty_growth: float = 1.2
    max_iter: int = 300
    tol: float | str = "auto"
    learn_metric: bool = False

    @classmethod
    def paper(cls, n_clusters: int | str | Sequence[int] = 8, **parameters: Any) -> Self:
        """Return an estimator of the published model, for up to 4,000 samples.

        The paper tunes the weights and `loss_scale` on each data set's labels, and names no
        defaults. Those set here suit its 3sources data. Keyword arguments override them.
        """
        return cls(n_clusters, **(cls.PAPER | parameters))

    def correction_matrices(self) -> dict[str, sparse.csr_array]:
        """Return each view's correction E_v, samples x samples, by the view's name.

        Row i adds to sample i's shared coefficients in that view. The gradient solver's
        corrections are diagonal, as are those of samples that "alm" did not fit.
        """
        check_is_fitted(self, "predictor")
        rows = self.predictor.model.search.anchors.rows
        tensor = self.predictor.model.tensor
        diagonals = self.corrections_.T.copy()
        shape = (len(self.labels_),) * 2
        if tensor is not None:
            diagonals[:, rows] = 0
        matrices = [sparse.diags_array(diagonal, format="csr") for diagonal in diagonals]
        used = self.predictor.preprocessing.views
        for v, E in zip(used, map(sparse.coo_array, tensor or ()), strict=False):
            matrices[v] += sparse.csr_array((E.data, rows[[E.row, E.col],]), shape)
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
        check_is_fitted(self, "predictor")
        preprocessing = self.predictor.preprocessing
        part = choice("part", part, PARTS)
        data, places = self.predictor.match(X, mask)
        size = (
            4 * data.n_samples * sum(self.predictor.schema.widths[v] for v in preprocessing.views)
        )
        schema = self.predictor.schema.with_batches_of(data)
        with (
            passing_store(self.store) as store,
            open_passes(self, data, places, store=store, schema=schema) as passes,
        ):
            resources, engine, blocks = passes
            if size > resources.budget:
                raise ResourceError(
                    f"the reconstructed views take {format_bytes(size)}, and the budget is "
                    f"{format_bytes(resources.budget)}: pass fewer samples, or raise memory"
                )
            if schema != self.predictor.schema:
                preprocessing = scan_new(self.predictor, engine, blocks, schema)[1]
            scan = scan_input(engine, blocks).only(preprocessing.views)
            views = reconstruct(engine, scan, preprocessing, self.predictor.model, part)
        return dict(zip(scan.names, views, strict=True))

    def sampling(self, data: Dataset, chosen: int | None = None) -> Sampling:
        """Ask for the landmarks, which CISCAL's own anchors are then made from."""
        learns = choice("learn_metric", self.learn_metric, (True, False))
        sampling = replace(super().sampling(data, chosen), weigh_views=False, learn_metric=learns)
        if sampling.n_anchors is None or self.solver == "alm":
            return replace(sampling, n_anchors=None)
        auto = self.n_anchors == "auto"
        anchors = _auto_anchors(sampling.n_clusters) if auto else sampling.n_anchors
        landmarks = max(_LANDMARKS, _LANDMARKS_PER_ANCHOR * anchors)
        return replace(sampling, n_anchors=landmarks, all_up_to=_ALL_UP_TO * auto)

    def needs(self, shape: Shape) -> Needs:
        """Check the parameters, and predict the bytes of a fit."""
        return needs(shape, self.settings(shape))

    def ignored_parameters(self, shape: Shape) -> dict[str, str]:
        """Return the parameters of the other solver, and of terms that are switched off."""
        rules = [
            ("solver", "gradient", ["penalty", "penalty_growth"]),
            ("solver", "alm", ["n_rounds", "min_anchor_views"]),
            ("cluster_weight", 0, ["n_rounds"]),
            ("loss", "frobenius", ["loss_scale"]),
            ("corrections", False, ["correction_weight", "correction_norms"]),
        ]
        return {
            name: f"with {setting}={value!r}"
            for setting, value, names in rules
            if getattr(self, setting) == value
            for name in names
        }

    def solve(self, sample: FitSample) -> Solution:
        """Find the shared coefficients, and cluster them."""
        settings = self.settings(sample.shape)
        form = alm if settings.solver == "alm" else anchored if settings.anchors else gradient
        solution = form.Solver(sample, settings).solve()
        if settings.tol and not solution.converged:
            reached = max(solution.history[-1].get(key, 0) for key in ("residual", "change"))
            message = f"the solver used up max_iter with a residual of {reached:.2g}, above tol"
            warnings.warn(message, DataWarning, stacklevel=2)
        choices = {"n_anchors": settings.anchors or "all", "tol": settings.tol}
        return replace(solution, linked_rows=sample.anchors.rows, choices=choices)

    def adopt(self, result: Fit) -> None:
        """Give every view its column of ``corrections_``, and check the coefficients."""
        super().adopt(result)
        used = np.array([kind is not None for kind in result.preprocess_])
        self.corrections_: np.ndarray = spread_rows(result.more["corrections_"].T, used).T.copy()
        if result.affinity_ is None:  # A huge run may have left it out.
            return
        count = np.sum((np.diff(result.affinity_.indptr) == 0) & (result.labels_ >= 0))
        if count:
            warnings.warn(
                f"no shared coefficient is left for {count} of the samples, so their labels "
                "mean nothing; if many, raise correction_weight or lower cluster_weight",
                DataWarning,
                stacklevel=2,
            )

    def settings(self, shape: Shape) -> Settings:
        """Return the checked parameters in the model's own symbols."""
        solver = choice("solver", self.solver, ("gradient", "alm"))
        terms = self._terms()
        if solver == "alm" and terms.loss == "sample":
            raise InputError("loss='sample' needs solver='gradient'")
        if solver == "alm" and (self.n_anchors not in ("auto", "all", None) or shape.m < shape.n):
            raise InputError("solver='alm' has no anchors: leave n_anchors and min_anchor_views")
        rounds = whole("n_rounds", self.n_rounds, 1)
        anchors = None if solver == "alm" else self._anchor_count(shape)
        tol = (1e-2 if anchors else 1e-3) if self.tol == "auto" else self.tol
        k = whole("n_neighbors", self.n_neighbors, 1)
        hops = whole("n_hops", self.n_hops, 1)
        return Settings(
            solver=solver,
            anchors=anchors,
            terms=terms,
            k=int(number("n_neighbors", k, 1, _MOST_NEIGHBOURS)),
            binary=choice("graph", self.graph, ("weighted", "binary")) == "binary",
            fusion=number("fusion", self.fusion, 0, 1),
            hops=int(number("n_hops", hops, 1, _MOST_HOPS)),
            rounds=rounds if terms.gamma else 1,
            mu=number("penalty", self.penalty, 1e-6),
            kappa=number("penalty_growth", self.penalty_growth, 1, 100),
            max_iter=whole("max_iter", self.max_iter, 1),
            tol=number("tol", tol, 0, 1),
        )

    def _anchor_count(self, shape: Shape) -> int | None:
        """Return the number of anchors, or None if every sample is rebuilt from the others."""
        wanted = shape.n if self.n_anchors in ("all", None) else self.n_anchors
        if wanted == "auto":
            few = shape.m == shape.n <= _ALL_UP_TO
            wanted = shape.n if few else _auto_anchors(shape.n_clusters)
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


def _auto_anchors(n_clusters: int) -> int:
    return max(128, 3 * n_clusters)
