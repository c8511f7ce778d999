"""What the estimators share: everything around a method's own solver."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from dmvc.data.coerce import as_dataset
from dmvc.data.dataset import Dataset
from dmvc.data.views import is_dask
from dmvc.errors import InputError
from dmvc.graph.sample import FitSample, take_survey
from dmvc.methods import choosing, diagnostics
from dmvc.methods.labelling import Predictor, Solution, predict, read_out
from dmvc.methods.parameters import choice, plain, preparations_of, seed_of, whole
from dmvc.methods.schema import Schema
from dmvc.preprocessing.scan import scan_input
from dmvc.preprocessing.sizing import Sampling, Shape, shape_of
from dmvc.runtime.engine import Engine, Progress
from dmvc.runtime.memmap import join_dense, join_sparse
from dmvc.runtime.planning import Needs, Plan
from dmvc.runtime.resources import Resources, adopt, open_engine, open_resources

#: These say where and how a fit runs, and never change its result.
PLACEMENT_PARAMETERS = ("executor", "memory", "store", "resume", "n_threads")
MOST_VIEWS = 256
MOST_CLUSTERS = 2000


class MultiViewClustering(ClusterMixin, BaseEstimator):
    """The base of `dmvc.TCGL` and `dmvc.CISCAL`."""

    #: The dataclass of the method's `RowModel`, which a saved model is read back into.
    _model_type: ClassVar[type]
    #: With ``n_anchors="auto"``, every sample is a column up to this many.
    _all_columns_up_to: ClassVar[int]

    n_clusters: int | str | Sequence[int]
    n_anchors: int | str | None
    min_anchor_views: int
    max_fit_rows: int | None
    preprocess: Any
    max_features: int | None
    safeguards: bool
    random_state: Any
    executor: str
    memory: str | int | None
    store: str | os.PathLike | None
    resume: bool
    n_threads: int | None

    def fit(
        self, X: Any, y: Any = None, *, mask: Any = None, progress: Progress | None = None
    ) -> Self:
        """Cluster the samples.

        Parameters
        ----------
        X : Dataset, or list or dict of views
            NumPy, SciPy sparse, pandas, zarr or Dask arrays with samples in rows. An all-NaN row
            is a missing view.
        y : ignored
        mask : array of shape (n_samples, n_views), optional
            True where a sample has a view.
        progress : callable, optional
            Called as ``progress(stage, done, total)``.

        Returns
        -------
        self
        """
        with self._fitting(as_dataset(X, mask), progress):
            return self

    def predict(
        self,
        X: Any,
        *,
        mask: Any = None,
        return_confidence: bool = False,
        progress: Progress | None = None,
    ) -> Any:
        """Label new samples, each by itself. A sample of the fit gets its fitted label.

        Parameters
        ----------
        X : Dataset, or list or dict of views
            Any subset of the fit's views: a dict by name, or a list with None for those absent.
        mask : array of shape (n_samples, n_views), optional
            True where a sample has a view.
        return_confidence : bool
            Whether to return the confidence too.
        progress : callable, optional
            Called as ``progress(stage, done, total)``.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for a sample with no view.
        confidence : ndarray of shape (n_samples,)
            Only with `return_confidence`.
        """
        check_is_fitted(self, "_predictor")
        data = self._schema.match(X, mask)
        with self._site() as site, self._streaming(site, data, progress) as engine:
            census = scan_input(engine, data, self._schema.batch_codes(data))
            census = census.only(self._predictor.columns.views)
            diagnostics.warn_about_empty_rows(census.mask, data.ids)
            labels, confidence = predict(engine, census, self._predictor)
        return (labels, confidence) if return_confidence else labels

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
        data = as_dataset(X)
        with self._site() as site:
            return site.plan(self._data_needs(data))

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model as a zarr folder, for `dmvc.load_model`."""
        from dmvc.methods.saving import save_model

        check_is_fitted(self, "_predictor")
        save_model(self, Path(path), overwrite)

    def _needs(self, shape: Shape) -> Needs:
        """Check the method's own parameters, and predict the bytes that it takes."""
        raise NotImplementedError

    def _solve(self, engine: Engine, survey: FitSample, seed: int) -> Solution:
        """Run the method's solver."""
        raise NotImplementedError

    def _auto_anchors(self, n_clusters: int) -> int:
        return max(1024, 10 * n_clusters)

    @contextmanager
    def _fitting(self, data: Dataset, progress: Progress | None) -> Iterator[None]:
        """Fit, and keep the run resumable until the caller has done with the result."""
        schema = Schema.of(data)
        sampling = self._sampling(data, schema)
        needs = self._data_needs(data)
        identity = self._result_parameters() | {"method": type(self).__name__}
        identity |= {"random_state": sampling.seed, "preprocess": sampling.preparations}
        store = self.store if self.store is None or isinstance(self.store, str) else str(self.store)
        resume = choice("resume", self.resume, (True, False))
        with (
            self._site() as site,
            open_engine(site, needs, store, identity, resume, progress) as engine,
        ):
            census = scan_input(engine, data, schema.batch_codes(data))
            digest = census.digest()
            if engine.checkpoints:
                engine.checkpoints.bind_data(digest)
            candidates: list[dict] = []
            if choosing.is_chosen(self.n_clusters):
                gather = partial(choosing.gather_evidence, self, engine, data, census, sampling)
                candidates = engine.checkpoint("candidates", list, gather)
                best = choosing.best_candidate(candidates, self.n_clusters)
                sampling = replace(self._sampling(data, schema, best), seed=sampling.seed)
            survey = take_survey(engine, census, sampling)
            adopt(engine, site.plan(self._needs(survey.shape)))
            diagnostics.warn_about_rows(survey, data.ids)
            solution = self._solve(engine, survey, sampling.seed)
            self._set_fitted(engine, survey, solution, schema, census.mask)
            self.n_clusters_, self.candidates_ = sampling.n_clusters, candidates
            self._data_digest = digest
            yield

    def _set_fitted(
        self,
        engine: Engine,
        survey: FitSample,
        solution: Solution,
        schema: Schema,
        mask: np.ndarray,
    ) -> None:
        result = read_out(engine, survey, solution)
        labels = np.concatenate(list(engine.blocks(result, "labels")))
        sizes = np.bincount(labels + 1, minlength=len(solution.centres) + 1)[1:]
        # Rounding can renumber k-means' clusters, so equal sizes go by their first watched row.
        first = np.full(len(sizes), len(labels))
        found, places = np.unique(labels[survey.rows[survey.watched]], return_index=True)
        first[found] = places
        by_size = np.lexsort((first, -sizes))
        self.labels_ = np.append(np.argsort(by_size), -1).astype(np.int32)[labels]
        self.confidence_ = np.concatenate(list(engine.blocks(result, "confidence")))
        self.embedding_ = join_dense(engine.blocks(result, "F"), engine.spare_bytes)
        self.affinity_ = join_sparse(engine.blocks(result, "S"), engine.spare_bytes)
        self.anchor_indices_ = np.sort(survey.columns.rows[solution.model.order])
        self.view_weights_ = np.zeros(len(schema.names))
        self.view_weights_[survey.columns.views] = solution.view_weights
        self.history_ = solution.history
        self.n_iter_ = len(solution.history)
        self.mask_ = mask
        self.view_names_ = list(schema.names)
        kinds = dict(zip(survey.columns.views, survey.columns.preparations, strict=True))
        self.preprocess_ = [kinds[v].kind if v in kinds else None for v in range(len(schema.names))]
        self.checks_ = diagnostics.check_labels(survey, self.labels_)
        self._schema, self._shape = schema, survey.shape
        self._predictor = Predictor(
            survey.columns, solution.model, solution.centres, solution.unsharpened
        ).reordered(by_size)

    def _was_fitted_on(self, data: Dataset) -> bool:
        """Tell whether the data has the very values of the fit."""
        with self._site() as site, self._streaming(site, data, None) as engine:
            census = scan_input(engine, data, Schema.of(data).batch_codes(data))
        return census.digest() == self._data_digest

    def _result_parameters(self) -> dict[str, Any]:
        """Return the parameters that the result depends on, as JSON data."""
        parameters = self.get_params()
        return plain({k: v for k, v in parameters.items() if k not in PLACEMENT_PARAMETERS})

    def _sampling(self, data: Dataset, schema: Schema, chosen: int | None = None) -> Sampling:
        c = chosen or choosing.fewest_clusters(self.n_clusters, data.n_samples)
        if c > min(data.n_samples, MOST_CLUSTERS):
            limit = f"{data.n_samples} samples" if c > data.n_samples else f"limit, {MOST_CLUSTERS}"
            raise InputError(f"n_clusters is {c}, more than the {limit}")
        if data.n_views > MOST_VIEWS:
            raise InputError(
                f"there are {data.n_views} views, and the limit is {MOST_VIEWS}; "
                "pass a list of matrices, not a list of rows"
            )
        anchors = whole("n_anchors", self.n_anchors, max(c, 2), ("auto", "all", None))
        return Sampling(
            n_clusters=c,
            n_anchors={"auto": self._auto_anchors(c), "all": None}.get(anchors, anchors),
            all_up_to=self._all_columns_up_to if anchors == "auto" else 0,
            min_anchor_views=whole("min_anchor_views", self.min_anchor_views, 1),
            max_fit_rows=whole(
                "max_fit_rows", self.max_fit_rows, max(c, 2 * data.n_views), (None,)
            ),
            preparations=preparations_of(self.preprocess, data.view_names),
            max_features=whole("max_features", self.max_features, 1, (None,)),
            n_batches=len(schema.batches),
            safeguards=choice("safeguards", self.safeguards, (True, False)),
            seed=seed_of(self.random_state),
        )

    def _data_needs(self, data: Dataset) -> Needs:
        """Check every parameter against the data's shape, and predict the bytes of a fit."""
        needs = self._needs(shape_of(data.views, self._sampling(data, Schema.of(data))))
        return replace(needs, state=needs.state + _computed_bytes(data))

    def _site(self) -> Any:
        if not isinstance(self.executor, str):
            raise InputError("executor must be 'auto', 'local' or a scheduler's address")
        return open_resources(
            self.executor, self.memory, whole("n_threads", self.n_threads, 1, (None,))
        )

    def _streaming(self, site: Resources, data: Dataset, progress: Progress | None) -> Any:
        """Open an engine for one pass over new samples, which keeps no state."""
        n = data.n_samples
        shape = replace(self._shape, n_input=n)
        needs = self._needs(shape)
        needs = replace(needs, n_rows=n, driver=shape.census_bytes, state=_computed_bytes(data))
        return open_engine(site, needs, None, {}, progress=progress)


def _computed_bytes(data: Dataset) -> int:
    return sum(view.nbytes for view in data.views if is_dask(view))
