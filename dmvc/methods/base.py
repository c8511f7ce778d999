"""The base of every method: the shared parameters, and the scikit-learn face."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from dmvc.data import limits
from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.graph.sample import FitSample
from dmvc.io.coerce import as_dataset
from dmvc.io.parquet.frames import joined_frames
from dmvc.methods import choosing, transfer
from dmvc.methods.contract import GRAPH_METHOD, Model, Solution
from dmvc.methods.fitting import Fit, data_needs, fit, open_job
from dmvc.methods.predicting import Predictor, label_new, open_passes
from dmvc.parameters import choice, plain, seed_of, whole
from dmvc.preprocessing.sample import feature_limits, preparations_for
from dmvc.preprocessing.scan import DIGEST_PREFIX, BottomK, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import MOST_ANCHORS, Sampling, Shape
from dmvc.runtime.columns import Columns, Uncollected
from dmvc.runtime.engine import Progress
from dmvc.runtime.memmap import join_dense, released_pieces
from dmvc.runtime.planning import Needs, Plan
from dmvc.runtime.resources import open_resources, passing_store

#: These say where and how a fit runs, and never change its result.
PLACEMENT_PARAMETERS = ("executor", "memory", "store", "resume", "n_threads")
MOST_VIEWS = 256


@dataclass(eq=False, repr=False)
class MultiViewClustering(ClusterMixin, BaseEstimator):
    """The base of dmvc's methods, and of yours.

    A subclass sets `model_type` and implements `solve`. It then reads any input, chooses the
    number of clusters, predicts, saves, loads and joins sweeps. To add parameters, make it a
    dataclass too. The shared parameters and the fitted attributes are those of `dmvc.TCGL`.
    """

    #: The dataclass of the models that `solve` returns, which a saved model is read back into.
    model_type: ClassVar[type]
    most_clusters: ClassVar[int] = 2000

    n_clusters: int | str | Sequence[int] = 8
    _: KW_ONLY
    n_anchors: int | str | None = "auto"
    min_anchor_views: int = 1
    max_fit_rows: int | str | None = 200_000
    preprocess: Any = "auto"
    max_features: Any = None
    safeguards: bool = True
    random_state: Any = 0
    executor: str = "auto"
    memory: str | int | None = None
    store: str | os.PathLike | None = None
    resume: bool = False
    n_threads: int | None = None

    @property
    def finds_n_clusters(self) -> bool:
        """Whether `solve` itself decides on the number of clusters."""
        return False

    def solve(self, sample: FitSample) -> Solution:
        """Learn a model from the prepared and weighted rows. Every method implements this."""
        raise NotImplementedError

    def needs(self, shape: Shape) -> Needs:
        """Check the method's own parameters, and predict its bytes.

        The default suits a method that loads the fit's rows, and keeps them in its model.
        """
        return shape.in_memory_needs()

    def ignored_parameters(self, shape: Shape) -> dict[str, str]:
        """Return the parameters that the other settings leave without effect, each with why."""
        return {}

    def sampling(self, data: Dataset, chosen: int | None = None) -> Sampling:
        """Check the shared parameters, and return how they have the rows sampled and prepared."""
        c = chosen or choosing.fewest_clusters(self.n_clusters, data.n_samples)
        if c > data.n_samples:
            raise InputError(f"n_clusters is {c}, more than the {data.n_samples} samples")
        if c > self.most_clusters:
            hint = f"; {GRAPH_METHOD} takes up to 100,000" if c <= 100_000 else ""
            raise InputError(f"n_clusters is {c}, more than the limit, {self.most_clusters}{hint}")
        if data.n_views > MOST_VIEWS:
            raise InputError(
                f"there are {data.n_views} views, and the limit is {MOST_VIEWS}; "
                "pass a list of matrices, not a list of rows"
            )
        anchors = whole("n_anchors", self.n_anchors, max(c, 2), ("auto", "all", None))
        rows = whole("max_fit_rows", self.max_fit_rows, max(c, 2 * data.n_views), ("auto", None))
        return Sampling(
            n_clusters=c,
            n_anchors={"auto": max(1024, 10 * c), "all": None}.get(anchors, anchors),
            all_up_to=MOST_ANCHORS if anchors == "auto" else 0,
            min_anchor_views=whole("min_anchor_views", self.min_anchor_views, 1),
            max_fit_rows=max(limits.HUGE_SAMPLES, 100 * c) if rows == "auto" else rows,
            preparations=preparations_for(self.preprocess, data),
            max_features=feature_limits(self.max_features, data.view_names),
            n_batches=len(Schema.of(data).batches),
            safeguards=choice("safeguards", self.safeguards, (True, False)),
            seed=seed_of(self.random_state),
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        mask: Any = None,
        progress: Progress | None = None,
        match: Any = None,
    ) -> Self:
        """Cluster the samples.

        Parameters
        ----------
        X : Dataset, or list or dict of views
            NumPy, SciPy sparse, pandas, zarr or Dask arrays with samples in rows. An all-NaN row
            is a missing view. DataFrames, of pandas or Dask, are joined on their ids.
        y : ignored
        mask : array of shape (n_samples, n_views), optional
            True where a sample has a view.
        progress : callable, optional
            Called as ``progress(stage, done, total)``.
        match : fitted estimator, optional
            An earlier fit of the same views. Clusters keep its numbers, and ``matching_`` tells
            which are new, gone, split or merged.

        Returns
        -------
        self
        """
        with (
            joined_frames(X, self, progress) as joined,
            open_job(self, as_dataset(joined, mask), progress, match) as job,
        ):
            self.adopt(fit(self, job))
        return self

    @contextmanager
    def fitting(
        self,
        data: Dataset,
        progress: Progress | None = None,
        match: Any = None,
        samples: bool | None = True,
        collect: bool = True,
    ) -> Iterator[Columns]:
        """Fit, and keep the job resumable until the block, which may write the result, ends.

        If `samples` is False, a huge fit need not give each sample its embedding and its links.
        Without `collect`, the results per sample other than ``labels_`` stay in the store, from
        which workers can save them, and they end with the block.
        The columns are "cluster", "confidence" and those of `Fit.annotations`.
        """
        with open_job(self, data, progress, match, bool(samples)) as job:
            result = fit(self, replace(job, collects=collect))
            self.adopt(result)
            sources = result.columns.sources | result.annotations.sources
            yield result.columns._replace(sources=sources)
        self.__dict__ = {k: v for k, v in vars(self).items() if not isinstance(v, Uncollected)}

    def adopt(self, result: Fit) -> None:
        """Take a fit's result as the fitted attributes."""
        self.predictor: Predictor = result.predictor
        self.silent_views_ = result.silent_views_
        self.levels_ = result.levels_
        self.level_ = result.level_
        self.leaves_ = result.leaves_
        self.__dict__.update(result.attributes())

    def predict(
        self,
        X: Any,
        *,
        mask: Any = None,
        return_confidence: bool = False,
        types: Any = None,
        level: int | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """Label new samples, each by itself. A sample of the fit gets its fitted label.

        If a `Dataset` names batches that the fit did not have, each is first corrected against
        the fit. Only then does a sample's result depend on others: those of its batch.

        Parameters
        ----------
        X : Dataset, or list or dict of views
            Any subset of the fit's views: a dict by name, or a list with None for those absent.
        mask : array of shape (n_samples, n_views), optional
            True where a sample has a view.
        return_confidence : bool
            Whether to return the confidence too.
        types : array of shape (n_fitted,), optional
            What is known of the fitted samples, such as a reference's cell types; None or NaN
            where unknown. A new sample then gets the type that most of its neighbours among them
            have, in place of a cluster. It gets None if they have none, or if its `novelty` is over
            1, or a little more where they agree. A Series is matched by its index, if the fitted
            samples had ids.
        level : int, optional
            The column of ``levels_`` whose clusters to give. The confidence is always that of the
            recommended level, which is the default.
        progress : callable, optional
            Called as ``progress(stage, done, total)``.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for a sample with no view.
        confidence : ndarray of shape (n_samples,)
            Only with `return_confidence`.
        """
        check_is_fitted(self, "predictor")
        if types is not None and level is not None:
            raise InputError("give types or level, not both: types take the place of the clusters")
        voter = None if types is None else transfer.voter(self, types)
        names = ["labels", "confidence"]
        if voter:
            found = self._label(X, mask, progress, [*names, "novelty"], voter)
            labels, confidence = voter.types(*found)
        else:
            labels, confidence = self._label(X, mask, progress, names, level=level)
        return (labels, confidence) if return_confidence else labels

    def cut(self, n_clusters: int) -> np.ndarray:
        """Label the fitted samples at another number of clusters, from the tree, with no refit.

        Parameters
        ----------
        n_clusters : int
            From 1 to the number of the tree's leaves. Fewer than ``n_clusters_`` merge clusters of
            ``labels_``, and more split them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Clusters, numbered by falling size; -1 for a sample with no view. At a level's number
            of clusters, they are that level's.
        """
        check_is_fitted(self, "predictor")
        table = self.predictor.numbered_tree.cut_table(n_clusters)
        pieces = (table[leaves] for leaves in released_pieces(self.leaves_))
        return join_dense(pieces, 0 if limits.is_huge(len(self.leaves_)) else 2**62)

    def transform(
        self, X: Any, *, mask: Any = None, progress: Progress | None = None
    ) -> np.ndarray:
        """Place new samples, each by itself, in the space of ``embedding_``.

        Parameters
        ----------
        X, mask, progress
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_dimensions)
            Zeros for a sample with no view.
        """
        return self._label(X, mask, progress, ["embedding"])[0]

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        """Fit, and return ``embedding_``."""
        return vars(self.fit(X, **options))["embedding_"]

    def novelty(self, X: Any, *, mask: Any = None, progress: Progress | None = None) -> np.ndarray:
        """Score how unlike the fitted samples each new one is, which confidence does not show.

        Parameters
        ----------
        X, mask, progress
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Over 1 for a sample that is farther from the fitted samples than 95% of those are when
            held out, or on another scale in any of its views. NaN without a view.
        """
        return self._label(X, mask, progress, ["novelty"])[0]

    def plan(self, X: Any) -> Plan:
        """Predict the memory and disk that fitting `X` takes, from its shape alone.

        Returns
        -------
        Plan
            With ``memory_bytes``, ``state_bytes``, ``budget`` and ``fits_in_memory``.

        Raises
        ------
        ResourceError
            If the fit cannot stay within the memory budget.
        """
        needs = data_needs(self, as_dataset(X))
        with open_resources(self.executor, self.memory, self.n_threads) as resources:
            return resources.plan(needs)

    def save(
        self, path: str | os.PathLike, *, overwrite: bool = False, samples: bool | None = None
    ) -> None:
        """Write the fitted model as a zarr folder, for `dmvc.load_model`.

        Parameters
        ----------
        path : path or URL
        overwrite : bool
            Replace a saved model.
        samples : bool, optional
            Whether to write ``embedding_`` and ``affinity_``, which `predict` does not need. By
            default they are left out, with a warning, from a million samples on.
        """
        from dmvc.methods.saving import save_model  # a fit in memory need not wait for zarr

        check_is_fitted(self, "predictor")
        save_model(self, path, overwrite, samples)

    def was_fitted_on(self, data: Dataset) -> bool:
        """Tell whether the data has the very values of the fit."""
        predictor = self.predictor
        if [view.shape[1] for view in data.views] != predictor.schema.widths:
            return False
        is_sum = predictor.data_digest.startswith(DIGEST_PREFIX)
        with passing_store(self.store) as store, open_passes(self, data, store=store) as passes:
            scan = scan_input(passes.engine, passes.blocks, BottomK(1, 0, True) if is_sum else None)
        # Models of formats 1 and 2 can hold the SHA-256 of the rows' hashes instead.
        digest = scan.digest if is_sum else hashlib.sha256(scan.hashes().data).hexdigest()
        return digest == predictor.data_digest

    def result_parameters(self) -> dict[str, Any]:
        """Return the parameters that the result depends on, as JSON data."""
        return plain({k: v for k, v in self.get_params().items() if k not in PLACEMENT_PARAMETERS})

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, also the shared ones that a subclass's constructor leaves out."""
        shared = MultiViewClustering.__dataclass_fields__.keys() & parameters.keys()
        self.__dict__.update({name: parameters.pop(name) for name in shared})
        return super().set_params(**parameters)

    def _label(
        self,
        X: Any,
        mask: Any,
        progress: Progress | None,
        names: list[str],
        model: Model | None = None,
        level: int | None = None,
    ) -> list[np.ndarray]:
        """Return the named results of new samples."""
        check_is_fitted(self, "predictor")
        with (
            joined_frames(X, self, progress) as joined,
            passing_store(self.store) as store,
            label_new(self, joined, mask, names, progress, store, model, level) as labelled,
        ):
            return [labelled.collect(name) for name in names]
