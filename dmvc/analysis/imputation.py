"""Estimate missing views from the learned graph.

A missing row is its view's mean plus a mix of three averages of other samples' deviations from
it: over those that a walk on the graph reaches in one, two and four steps. A plain average of
neighbours is worse than the mean where features are noisy, so each view's mix is learned from
refits in which some observed rows are hidden.
"""

import io
import operator
import os
import re
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from dmvc.analysis.neighbour_imputation import STEPS, ObservedAnchors, RandomWalk
from dmvc.analysis.refits import refit
from dmvc.analysis.subset import (
    MOST_PAIRED_ROWS,
    Subset,
    batch_codes,
    column_bands,
    fitted_data,
    memory_budget,
    open_subset,
    used_views,
)
from dmvc.data.dataset import Dataset
from dmvc.data.encoding import listed
from dmvc.data.views import PIECE_BYTES, LazyView, Matrix, View, is_in_memory, rows_of, to_dense
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.io.outputs.labels import as_typed, write_table, write_view
from dmvc.methods.base import MultiViewClustering
from dmvc.parameters import seed_of
from dmvc.runtime.engine import Progress
from dmvc.runtime.urls import Place, inside, read_bytes
from dmvc.storage.output import writing
from dmvc.storage.ownership import Kind

#: Each refit hides one view of this share of the samples that have several.
_HIDDEN_SHARE = 0.25
#: Refits go on until every view has enough hidden rows, or up to their limit.
_ENOUGH_TRIED = 100
_MOST_REFITS = 8
#: With fewer hidden rows than this, a view gets its means.
_FEWEST_TRIED = 5
_CELLS_AT_ONCE = 2**19
#: A completed view of more bytes than this is computed as its rows are read.
_MOST_HELD_BYTES = 2**28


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
        Per view: ``n_imputed``, and ``relative_error``, the squared error on ``n_tried`` hidden
        rows over that of the column means, with z-scored columns counted in their deviations. Near
        1, the other views say little about this one.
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

    Estimates are averages: they vary less than measurements do, and they follow the clusters. Do
    not use them to test whether the clusters differ.

    Parameters
    ----------
    model : TCGL or CISCAL
        A fitted estimator.
    X, mask
        What it was fitted on.
    views : list of str, optional
        The views to complete. The default is all.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Returns
    -------
    Imputation
    """
    data = fitted_data(model, X, mask)
    if getattr(model, "affinity_", None) is None:
        raise InputError("impute needs a model with its graph, affinity_")
    names = data.view_names if views is None else [views] if isinstance(views, str) else views
    wanted = sorted({_position(data, name) for name in names})
    batch = batch_codes(model, data)
    progress = progress or (lambda *_: None)
    with open_subset(model, data, MOST_PAIRED_ROWS) as subset:
        products, n_tried = _try_hidden_rows(model, subset.thinned(), wanted, progress)
    room = min(_MOST_HELD_BYTES, memory_budget(model) // (8 * max(len(wanted), 1)))
    walk = RandomWalk(model)
    completed = list(data.views)
    placed = model.labels_ >= 0
    imputed = np.zeros(model.mask_.shape, bool)
    quality = []
    for v in wanted:
        name = data.view_names[v]
        view = data.views[v]
        observed = model.mask_[:, v]
        if not observed.any():
            warnings.warn(f"no sample has view {name!r}: it stays empty", DataWarning, stacklevel=2)
            continue
        imputed[:, v] = placed & ~observed
        mix = np.zeros(len(STEPS))
        error = np.nan
        if n_tried[v] >= _FEWEST_TRIED and products[v, -1, -1] > 0:
            mix, error = _best_mix(products[v])
        elif imputed[:, v].any() and model.preprocess_[v]:
            message = f"too few samples link view {name!r} to another: it is filled with its means"
            warnings.warn(message, DataWarning, stacklevel=2)
        lazy = _Completed(
            view,
            observed,
            placed,
            walk,
            mix,
            ObservedAnchors(view, observed, batch, walk.anchors, room),
        )
        held = is_in_memory(view) and 8 * lazy.shape[0] * lazy.shape[1] <= room
        completed[v] = lazy[:] if held else lazy
        quality.append((name, int(imputed[:, v].sum()), int(n_tried[v]), error))
    return Imputation(
        data.replace(views=completed, mask=model.mask_ | imputed),
        imputed,
        pd.DataFrame(quality, columns=["view", "n_imputed", "n_tried", "relative_error"]),
    )


class _Completed(LazyView):
    """A view whose missing rows and empty cells are estimated as they are read."""

    def __init__(
        self,
        view: View,
        observed: np.ndarray,
        placed: np.ndarray,
        walk: RandomWalk,
        mix: np.ndarray,
        anchors: ObservedAnchors,
    ) -> None:
        self._view = view
        self._observed = observed
        self._placed = placed
        self._walk = walk
        self._mix = mix
        self._anchors = anchors
        self.shape = view.shape
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> Matrix:
        values = np.empty((stop - start, self.shape[1]))
        step = max(PIECE_BYTES // (8 * max(self.shape[1], self._walk.width)), 16)
        for first in range(start, stop, step):
            rows = np.arange(first, min(first + step, stop))
            piece = values[first - start : first - start + len(rows)]
            piece[:] = to_dense(rows_of(self._view, rows))
            piece[~self._observed[rows]] = np.nan
            gaps = np.isnan(piece).any(axis=1) & self._placed[rows]
            if gaps.any():
                estimate = self._estimate(rows[gaps])
                piece[gaps] = np.where(np.isnan(piece[gaps]), estimate, piece[gaps])
        return values

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        anchors = self._anchors
        means = anchors.means[anchors.batch[rows]]
        by_steps = self._walk.probabilities(rows, anchors.anchor_index)
        weights = sum(map(operator.mul, by_steps, self._mix))
        return np.clip(means + anchors.deviations(weights), *anchors.bounds)


def _try_hidden_rows(
    model: MultiViewClustering, subset: Subset, wanted: list[int], progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return per view the sum of `_products` over several refits, and the rows hidden in them."""
    data = subset.data
    used = used_views(model)
    seed = seed_of(model.random_state)
    random = np.random.default_rng(seed)
    can_hide = data.mask & np.isin(np.arange(data.n_views), np.intersect1d(wanted, used))
    can_hide &= data.mask[:, used].sum(axis=1, keepdims=True) > 1
    products = np.zeros((data.n_views, len(STEPS) + 1, len(STEPS) + 1))
    n_tried = np.zeros(data.n_views, int)
    for done in range(_MOST_REFITS):
        if not can_hide[:, n_tried < _ENOUGH_TRIED].any():
            break
        progress("trying hidden rows", done, _MOST_REFITS)
        pool = subset.order[can_hide[subset.order].any(axis=1)]
        # No view may lose so many rows that the refit says nothing of the fit.
        quota = np.ceil(_HIDDEN_SHARE * data.mask.sum(axis=0))
        hidden = np.zeros_like(can_hide)
        for row in random.permutation(pool)[: int(np.ceil(_HIDDEN_SHARE * data.n_samples))]:
            options = np.flatnonzero(can_hide[row] & (quota > 0))
            if len(options):
                v = int(random.choice(options))
                hidden[row, v] = True
                quota[v] -= 1
        can_hide &= ~hidden
        rest = data.replace(mask=data.mask & ~hidden)
        again = refit(model, subset.n_clusters, rest, used, seed)
        if again is None:
            continue
        walk = RandomWalk(again)
        for v in np.flatnonzero(hidden.any(axis=0) & (data.mask & ~hidden).any(axis=0)).tolist():
            standardise = model.preprocess_[v] in ("continuous", "counts")
            products[v] += _products(subset, v, hidden[:, v], walk, standardise)
            n_tried[v] += hidden[:, v].sum()
        del again, walk  # before the next refit needs their memory
    return products, n_tried


def _products(
    subset: Subset, v: int, hidden: np.ndarray, walk: RandomWalk, standardise: bool
) -> np.ndarray:
    """Return the inner products of the walks' deviations from the mean and, last, the true ones."""
    has = subset.data.mask[:, v]
    rows = np.flatnonzero(hidden)
    shares = walk.probabilities(rows, np.flatnonzero((has & ~hidden)[walk.anchors]))
    products = np.zeros((len(STEPS) + 1, len(STEPS) + 1))
    step = max(_CELLS_AT_ONCE // len(has), 1)
    for _, band in column_bands(subset.data.views[v], np.arange(len(has)), step):
        anchors = ObservedAnchors(band, has & ~hidden, subset.batch, walk.anchors)
        true = to_dense(band[rows]) - anchors.means[subset.batch[rows]]
        terms = np.stack([*map(anchors.deviations, shares), true])
        terms[:, np.isnan(true)] = 0
        if standardise:
            known = np.ma.masked_invalid(to_dense(band)[has])
            varies = np.ma.filled(known.max(axis=0) > known.min(axis=0), False)
            terms /= np.where(varies, np.ma.filled(known.astype(float).std(axis=0), 0), np.inf)
        products += np.tensordot(terms, terms, ([1, 2], [1, 2]))
    return products


def _best_mix(products: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the non-negative mix with the least squared error, and that over the mean's."""
    values, vectors = np.linalg.eigh(products / products[-1, -1])
    root = (vectors * np.sqrt(values.clip(0))).T
    mix, residual = nnls(root[:, :-1], root[:, -1])
    return mix, residual**2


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
