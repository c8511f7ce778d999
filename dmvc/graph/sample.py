"""The rows that a method fits, with all that is learned before its own work starts."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from dmvc.data.views import is_sparse
from dmvc.errors import DataWarning
from dmvc.graph.anchors import Anchors, choose_anchors
from dmvc.graph.view_weights import weigh_views
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.preprocessing.sample import prepare_sample, rank_rows
from dmvc.preprocessing.scan import InputScan
from dmvc.preprocessing.sizing import Sampling, Shape
from dmvc.runtime.engine import Engine
from dmvc.runtime.sources import ArraySource, Source


@dataclass(frozen=True, repr=False)
class FitSample:
    """What a method's ``solve`` is given: the distinct rows, up to ``max_fit_rows`` of them.

    A method for data that fits in memory needs only `load`, `n_clusters` and `seed`.

    Attributes
    ----------
    engine : Engine
        Runs passes over row blocks, and keeps checkpoints.
    rows : ndarray of shape (n,)
        The fit's row i is row ``rows[i]`` of the scan. They ascend. The scan's rows are those of
        the input or, of a huge one, of its bottom-k sample: ``scan.input_rows`` tells which.
    anchor_index, subsample_index : int32 arrays of shape (n,)
        The anchor that each row is, and its place in the shuffled subsample that the driver
        follows; or -1.
    n_distinct : int
        The distinct input rows that have a view, fitted or not.
    odd_rows : int array
        The fit's rows that are no random draw, but were added since they are unlike the others.
    """

    engine: Engine
    scan: InputScan
    shape: Shape
    seed: int
    preprocessing: Preprocessing
    anchors: Anchors
    rows: np.ndarray
    anchor_index: np.ndarray
    subsample_index: np.ndarray
    n_distinct: int
    odd_rows: np.ndarray

    @property
    def n_clusters(self) -> int:
        """The number of clusters, as given or as chosen."""
        return self.shape.n_clusters

    def with_n_clusters(self, n_clusters: int) -> "FitSample":
        """Return the sample with the number of clusters that a solver has found."""
        return replace(self, shape=replace(self.shape, n_clusters=n_clusters))

    @property
    def subsample(self) -> np.ndarray:
        """The rows of the subsample, in its order."""
        return rows_by_index(self.subsample_index)

    def load(self) -> PreparedViews:
        """Return all the rows in memory, prepared and weighted."""
        return self.preprocessing.apply(self.scan.read(self.engine, self.rows))

    def sources(self, *names: str) -> dict[str, Source]:
        """Return a pass's sources of any of "raw", "anchor_index" and "subsample_index"."""
        return {
            name: self.scan.source(self.rows) if name == "raw" else ArraySource(getattr(self, name))
            for name in names
        }


@dataclass(frozen=True)
class _Learned:
    preprocessing: Preprocessing
    anchors: Anchors
    #: The rows that the driver read, shuffled.
    rows: np.ndarray
    warnings: list[str]


def draw_fit_sample(engine: Engine, scan: InputScan, sampling: Sampling) -> FitSample:
    """Preprocess, weigh the views and choose the anchors, or resume from an earlier attempt."""
    learned = engine.checkpoint("anchors", _Learned, lambda: _learn(engine, scan, sampling))
    for message in learned.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    used = learned.preprocessing.views
    ranking, shape = rank_rows(scan, sampling, used, learned.preprocessing.duplicates)
    rows = np.sort(ranking[: shape.n])
    subsample = np.concatenate([learned.rows, ranking[len(learned.rows) : shape.subsample_rows]])
    widths = {
        v: learned.anchors.features_t[v].shape[0]
        for v, each in enumerate(learned.preprocessing.preparations)
        if each.projection and not is_sparse(scan.views[used[v]])
    }
    return FitSample(
        engine=engine,
        scan=scan.only(used),
        shape=replace(shape, m=len(learned.anchors)).projected(widths),
        seed=sampling.seed,
        preprocessing=learned.preprocessing,
        anchors=learned.anchors,
        rows=rows,
        anchor_index=_places_in(rows, learned.anchors.rows),
        subsample_index=_places_in(rows, subsample),
        n_distinct=len(ranking) + scan.n_left_out,
        odd_rows=rows[:0],
    )


def rows_by_index(index: np.ndarray) -> np.ndarray:
    """Return the rows whose index, such as the anchor that they are, is not -1, in its order."""
    rows = np.flatnonzero(index >= 0)
    return rows[np.argsort(index[rows])]


def _places_in(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return each of the ascending rows' place among the chosen ones, or -1."""
    index = np.full(len(rows), -1, np.int32)
    index[np.searchsorted(rows, chosen)] = np.arange(len(chosen))
    return index


def _learn(engine: Engine, scan: InputScan, sampling: Sampling) -> _Learned:
    prepared, rows, shape, messages = prepare_sample(engine, scan, sampling)
    order = prepared.shuffled_rows(sampling.seed)
    prepared = weigh_views(
        prepared,
        shape.n_clusters,
        weigh=sampling.weigh_views,
        learn_metric=sampling.learn_metric,
        random_state=sampling.seed,
    )
    names = [scan.names[v] for v in prepared.preprocessing.views]
    chosen = choose_anchors(prepared, order, shape.m, sampling.min_anchor_views, names)
    anchors = Anchors.of(prepared[chosen], rows[chosen])
    return _Learned(prepared.preprocessing, anchors, rows[order], messages)
