"""Estimate the views that fitted or new samples lack, and their empty cells."""

import io
import os
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from dmvc.analysis.neighbour_imputation import (
    FEWEST_TRIED,
    Scale,
    ViewDonors,
    ViewEstimator,
    learn_estimator,
)
from dmvc.analysis.subset import batch_codes, memory_budget
from dmvc.data.dataset import Dataset
from dmvc.data.encoding import listed
from dmvc.data.views import (
    PIECE_BYTES,
    LazyView,
    Matrix,
    View,
    is_in_memory,
    is_sparse,
    iter_pieces,
    row_bytes,
    rows_at,
    rows_of,
    to_dense,
)
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.graph.anchors import anchor_moments
from dmvc.graph.completion import Completion
from dmvc.graph.neighbours import ABSENT
from dmvc.io.coerce import as_dataset
from dmvc.io.outputs.labels import as_typed, write_table, write_view
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.predicting import open_passes, scan_new
from dmvc.methods.query_check import warn_if_unlike
from dmvc.preprocessing.columns import column_means
from dmvc.preprocessing.hashing import hash_rows, row_hashes
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing, RawRows
from dmvc.runtime.engine import Progress
from dmvc.runtime.memmap import join_dense, join_sparse
from dmvc.runtime.resources import passing_store
from dmvc.runtime.urls import Place, inside, read_bytes
from dmvc.storage.output import writing
from dmvc.storage.ownership import Kind

#: A completed view of more bytes than this is computed as its rows are read.
_MOST_HELD_BYTES = 2**28
#: What a row's weights of its donors take.
_LINK_BYTES = 4096


@dataclass
class Imputation:
    """What `dmvc.impute` returns.

    Attributes
    ----------
    data : Dataset
        The data with its views completed, as dense floats. Observed values are unchanged. A view
        that is on disk or large is computed as its rows are read; ``view[:]`` reads all.
    imputed : ndarray of shape (n_samples, n_views)
        True where a row is an estimate.
    quality : DataFrame
        Per view: ``n_imputed``, and ``relative_error``, the squared error on ``n_tried`` fitted
        rows, each held out, over that of the column means. It is on the prepared scale: of counts'
        logarithms, and of z-scores. Near 1, the other views say little about this one.
    """

    data: Dataset
    imputed: np.ndarray
    quality: pd.DataFrame

    def frame(self, view: str) -> pd.DataFrame:
        """Return one completed view, with the ids as its index and its features' names."""
        v = _position(self.data, view)
        index = pd.Index(self.data.ids, name="id")
        return pd.DataFrame(to_dense(self.data.views[v][:]), index, self.data.feature_names[v])

    def save(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write ``views/NAME.csv`` per completed view, ``imputed.csv`` and ``quality.csv``."""
        _write(Path(folder), self.data, self.imputed, self.quality, overwrite)


def impute(
    model: MultiViewClustering,
    X: Any,
    *,
    mask: Any = None,
    views: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Imputation:
    """Estimate the views that samples lack, and empty cells, in the units of the input.

    Estimates are averages, of logarithms where the fit took those. They vary less than measurements
    do, and they follow the clusters. Do not use them to test whether the clusters differ.

    Parameters
    ----------
    model : estimator
        A fitted one.
    X, mask
        What it was fitted on, or new samples as in ``predict``, which get the fit's features.
    views : list of str, optional
        The views to complete. The default is all.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Returns
    -------
    Imputation
    """
    check_is_fitted(model, "predictor")
    progress = progress or (lambda *_: None)
    given = _fitted_input(model, X, mask) or _new_input(model, X, mask)
    data = given.data
    names = data.view_names if views is None else [views] if isinstance(views, str) else views
    wanted = sorted({_position(data, name) for name in names})
    room = min(_MOST_HELD_BYTES, memory_budget(model) // (8 * max(len(wanted), 1)))
    completion = _completion(model)
    completed = list(data.views)
    imputed = np.zeros(data.mask.shape, bool)
    quality = []
    for done, v in enumerate(wanted):
        progress("estimating views", done, len(wanted))
        name = data.view_names[v]
        is_used = v in given.preprocessing.views
        if not is_used and not data.mask[:, v].any():
            warnings.warn(f"no sample has view {name!r}: it stays empty", DataWarning, stacklevel=2)
            continue
        imputed[:, v] = given.placed & ~data.mask[:, v]
        estimator = _learn(model, given, completion, v, room) if is_used else None
        if estimator and estimator.n_tried < FEWEST_TRIED and imputed[:, v].any():
            message = f"too few samples link view {name!r} to another: it is filled with its means"
            warnings.warn(message, DataWarning, stacklevel=2)
        lazy = _Completed(given, v, estimator)
        held = is_in_memory(data.views[v]) and 8 * lazy.shape[0] * lazy.shape[1] <= room
        completed[v] = lazy[:] if held else lazy
        tested = (estimator.n_tried, estimator.relative_error) if estimator else (0, np.nan)
        quality.append((name, int(imputed[:, v].sum()), *tested))
    return Imputation(
        data.replace(views=completed, mask=data.mask | imputed),
        imputed,
        pd.DataFrame(quality, columns=["view", "n_imputed", "n_tried", "relative_error"]),
    )


@dataclass(frozen=True)
class _Input:
    """Samples with the model's views and features, and how to prepare them."""

    data: Dataset
    preprocessing: Preprocessing
    batch: np.ndarray
    is_fitted: bool

    @cached_property
    def placed(self) -> np.ndarray:
        """Which samples have a view that is in use."""
        return self.data.mask[:, self.preprocessing.views].sum(axis=1) > 0

    def prepared(self, rows: np.ndarray) -> PreparedViews:
        """Return some ascending rows, prepared."""
        used = self.preprocessing.views
        views = [rows_of(self.data.views[v], rows) for v in used]
        mask = self.data.mask[rows][:, used]
        hashes = np.zeros(mask.shape, np.uint64)
        for at, v in enumerate(used):
            hashes[mask[:, at], at] = hash_rows(views[at], v, mask[:, at])
        batch = self.batch[rows]
        return self.preprocessing.apply(RawRows(views, mask, batch, row_hashes(hashes, batch)))


def _fitted_input(model: MultiViewClustering, X: Any, mask: Any) -> _Input | None:
    """Return the input if it is the fit's, with the very same values in the same order."""
    given = X.values() if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else ()
    if any(view is None for view in given):
        return None
    data = as_dataset(X, mask)
    if data.n_samples != len(model.labels_):
        return None
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        if not model.was_fitted_on(data):
            return None
    data = data.replace(view_names=model.view_names_)
    return _Input(data, model.predictor.preprocessing, batch_codes(model, data), True)


def _new_input(model: MultiViewClustering, X: Any, mask: Any) -> _Input:
    """Match new samples to the fit, check them, and correct their new batches."""
    predictor = model.predictor
    if predictor.donors is None:
        raise InputError(
            "these are not the data that the model was fitted on, and it keeps no values to impute "
            "new samples from, since it has one view or was saved by dmvc 0.2 or before; give the "
            "data of the fit, with the same mask and batches, or fit it again"
        )
    data, places = predictor.match(X, mask)
    schema = predictor.schema.with_batches_of(data)
    with (
        passing_store(model.store) as store,
        open_passes(model, data, places, store=store, schema=schema) as (_, engine, blocks),
    ):
        scan, learned = scan_new(predictor, engine, blocks, schema)
        warn_if_unlike(engine, scan, blocks.id_of, predictor.reference, learned)

    views: list[View] = [sparse.csr_array((data.n_samples, width)) for width in schema.widths]
    present = np.zeros((data.n_samples, len(views)), bool)
    for at, v in enumerate(places or range(len(views))):
        views[v] = data.views[at]
        present[:, v] = data.mask[:, at]
    names = {"view_names": schema.names, "feature_names": schema.features}
    data = data.replace(views=views, mask=present, **names)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return _Input(data, learned, schema.batch_codes(data), False)


def _completion(model: MultiViewClustering) -> Completion:
    """Return the stage that scores the model's donors. It sets no measured view aside."""
    predictor = model.predictor
    donors = predictor.donors.samples if predictor.donors else predictor.anchors
    moments = anchor_moments(donors, np.arange(len(donors), dtype=np.int32), donors.present > 0)
    views = np.arange(len(moments))
    weights = predictor.preprocessing.view_weights
    return Completion(donors, moments, weights, np.full(len(views), ABSENT), views)


def _learn(
    model: MultiViewClustering, given: _Input, completion: Completion, v: int, room: int
) -> ViewEstimator:
    """Learn to estimate a view. The fit's own data has the values of all donors, however wide."""
    learned = model.predictor.preprocessing
    at = learned.views.index(v)
    index = np.flatnonzero(completion.donors.present[at])
    if given.is_fitted:
        rows = completion.donors.rows[index]
        followed = getattr(model, "sieved_rows_", None)
        rows = rows if followed is None else followed[rows]
        index = index[np.argsort(rows)]
        view = rows_at(given.data.views[v], np.sort(rows))
        batch = given.batch[np.sort(rows)]
    else:
        kept = model.predictor.donors
        assert kept
        view = kept.values[at]
        index = index[: view.shape[0]]
        batch = kept.batch[index]
    scale = Scale.of(learned.preparations[at])
    join = join_sparse if is_sparse(view) else join_dense
    values = join((scale.forward(piece) for _, piece in iter_pieces(view)), room)
    donors = ViewDonors.of(completion, at, index, view.shape[1])
    samples = completion.donors.as_samples(index, learned)
    return learn_estimator(donors, samples, batch, values, scale)


class _Completed(LazyView):
    """A view whose missing rows and empty cells are estimated as they are read.

    Without an estimator the fit has ignored it, and it gets its means.
    """

    def __init__(self, given: _Input, v: int, estimator: ViewEstimator | None) -> None:
        self._given = given
        self._view = given.data.views[v]
        self._observed = given.data.mask[:, v]
        self._estimator = estimator
        if estimator is None:
            self._means = column_means(rows_at(self._view, np.flatnonzero(self._observed)))
        self.shape = self._view.shape
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> Matrix:
        values = np.empty((stop - start, self.shape[1]))
        widest = max(8 * self.shape[1], sum(map(row_bytes, self._given.data.views)), _LINK_BYTES)
        step = max(PIECE_BYTES // widest, 16)
        for first in range(start, stop, step):
            rows = np.arange(first, min(first + step, stop))
            piece = values[first - start : first - start + len(rows)]
            piece[:] = to_dense(rows_of(self._view, rows))
            observed = self._observed[rows]
            piece[~observed] = np.nan
            has_gaps = np.isnan(piece).any(axis=1) & self._given.placed[rows]
            for has_view in (False, True):
                gaps = has_gaps & (observed == has_view)
                if gaps.any():
                    estimate = self._estimate(rows[gaps], has_view)
                    piece[gaps] = np.where(np.isnan(piece[gaps]), estimate, piece[gaps])
        return values

    def _estimate(self, rows: np.ndarray, has_view: bool) -> np.ndarray:
        if self._estimator is None:
            return self._means
        estimate = self._estimator.cells if has_view else self._estimator.rows
        return estimate(self._given.prepared(rows), self._given.batch[rows])


def _position(data: Dataset, name: str) -> int:
    if name not in data.view_names:
        raise InputError(f"there is no view {name!r}; there are {listed(data.view_names)}")
    return data.view_names.index(name)


VIEWS = "views"
IMPUTED = "imputed.csv"
QUALITY = "quality.csv"
#: The shortest cell is "0.0,", and an estimate has about twenty characters.
_CELL_BYTES = 4
_ESTIMATE_BYTES = 20


def _own_files(folder: Place, names: list[str]) -> list[str]:
    content = io.BytesIO(read_bytes(inside(folder, QUALITY)) or b"")
    try:
        quality = pd.read_csv(
            content, usecols=["view", "n_imputed"], dtype={"view": str}, na_filter=False
        )
    except ValueError:
        return []
    stems = _stems(list(map(as_typed, quality["view"])))
    return [IMPUTED, QUALITY, *(f"{VIEWS}/{stem}.csv" for stem in stems)]


SAVED_IMPUTATION = Kind("imputation, but other files", own_files=_own_files)


def _write(
    folder: Path, data: Dataset, imputed: np.ndarray, quality: pd.DataFrame, overwrite: bool
) -> None:
    """Write the views that `quality` lists, a piece at a time. The folder appears whole."""
    views = [data.view_names.index(name) for name in quality["view"]]
    needed = sum(
        data.views[v].shape[1] * (_CELL_BYTES * data.n_samples + _ESTIMATE_BYTES * int(n_imputed))
        for v, n_imputed in zip(views, quality["n_imputed"], strict=True)
    )
    with writing(folder, SAVED_IMPUTATION, overwrite) as draft:
        draft.mkdir()
        free = shutil.disk_usage(draft).free
        if needed > free:
            raise ResourceError(
                f"the tables need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free; "
                "choose views with --only"
            )
        (draft / VIEWS).mkdir()
        ids = pd.Index(data.ids, name="id")
        for v, stem in zip(views, _stems(quality["view"]), strict=True):
            write_view(
                draft / VIEWS / f"{stem}.csv", data.views[v], data.ids, data.feature_names[v]
            )
        flags = pd.DataFrame(imputed[:, views].astype(int), ids, list(quality["view"]))
        write_table(draft / IMPUTED, flags, index=True)
        write_table(draft / QUALITY, quality.round(4))


def _stems(names: Sequence[str]) -> list[str]:
    """Return file names that stay in their folder, and differ also where case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        stem = base = re.sub(r"[^\w .+-]", "_", name).strip(" .")[:60] or "view"
        copies = 1
        while stem.casefold() in stems:
            copies += 1
            stem = f"{base}-{copies}"
        stems[stem.casefold()] = stem
    return list(stems.values())
