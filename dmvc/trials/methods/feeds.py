"""What a method from outside dmvc is given: the views as arrays, scaled as it expects."""

from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler, normalize

from dmvc.data.dataset import Dataset
from dmvc.data.views import View, take_rows
from dmvc.trials.baselines import as_dense, concatenated, scaled

FEEDS = ("views", "scaled", "z-scores", "unit-rows", "concatenated")

# As in the pipelines of iMML's authors. OPIMC is the exception: they give it unit rows, on which
# it puts all the samples of dense benchmark sets in one cluster.
_IMML = {
    **dict.fromkeys(("DAIMC", "IMSCAGL", "IMSR", "PIMVC", "SIMCADC"), "unit-rows"),
    **dict.fromkeys(("EEIMVC", "LFIMVC", "MKKMIK", "MONET", "NEMO"), "z-scores"),
    **dict.fromkeys(("OMVC", "OSLFIMVC", "SUMO"), "z-scores"),
}


def documented_feed(kind: type) -> str | None:
    """Return the feed of one of iMML's classes, or None for any other."""
    return _IMML.get(kind.__name__, "scaled") if kind.__module__.startswith("imml.") else None


def fed(data: Dataset, feed: str) -> Any:
    """Return one mean-filled matrix, or else a list of views with NaN rows for missing ones."""
    if feed == "concatenated":
        return as_dense(concatenated(data.views, data.mask))
    views = []
    for view, observed in zip(data.views, data.mask.T, strict=True):
        rows = _observed_rows(view, observed, feed)
        views.append(np.full((len(observed), rows.shape[1]), np.nan))
        views[-1][observed] = rows
    return views


def _observed_rows(view: View, observed: np.ndarray, feed: str) -> np.ndarray:
    if feed == "scaled" and observed.any():
        return as_dense(scaled(view, observed))
    rows = as_dense(take_rows(view, np.flatnonzero(observed))).astype(float)
    if feed == "views" or not observed.any():
        return rows
    varies = np.fmax.reduce(rows) > np.fmin.reduce(rows)
    rows = rows[:, varies] if varies.any() else rows
    if feed == "z-scores":
        return np.nan_to_num(StandardScaler().fit_transform(rows), copy=False)
    return normalize(np.nan_to_num(rows, copy=False))
