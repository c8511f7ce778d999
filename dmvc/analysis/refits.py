"""Fit again on part of the samples or of the views, and see what stays of the clusters."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from dmvc.analysis.subset import Subset, part_of
from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.methods.base import MultiViewClustering
from dmvc.parameters import seed_of
from dmvc.preprocessing.sample import feature_limits
from dmvc.runtime.engine import Progress

#: The share of the samples in each resample.
RESAMPLED_SHARE = 0.8


@dataclass(frozen=True)
class Stability:
    """What the refits on resamples agree on. NaN marks what no refit has seen."""

    #: Per refit, its adjusted Rand index with the clusters.
    ari: np.ndarray
    #: Per cluster, the mean Jaccard index of the refit's cluster that is most like it.
    clusters: np.ndarray
    #: Per sample of the subset, the share of its refits in which it stays in its cluster.
    samples: np.ndarray


def resample(
    model: MultiViewClustering, subset: Subset, count: int, progress: Progress
) -> Stability:
    """Refit on `count` random parts of the samples, each with a seed of its own."""
    random = np.random.default_rng(seed_of(model.random_state))
    n, c, used = len(subset.labels), len(subset.clusters), used_views(model)
    size = min(max(round(RESAMPLED_SHARE * n), c), n)
    ari = np.full(count, np.nan)
    jaccard, stays = np.full((c, count), np.nan), np.full((n, count), np.nan)
    for at in range(count):
        progress("resampling", at, count)
        rows = np.sort(random.choice(subset.order, size, replace=False))
        found = _labels(model, c, part_of(subset.data, rows), used, int(random.integers(2**32)))
        rows, found = rows[found >= 0], found[found >= 0]
        if not len(rows):
            continue
        labels = subset.labels[rows]
        both = np.bincount(labels * c + found, minlength=c * c).reshape(c, c)
        either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
        seen = both.any(axis=1)
        ari[at] = adjusted_rand_score(labels, found)
        jaccard[seen, at] = (both[seen] / either[seen]).max(axis=1)
        stays[rows, at] = linear_sum_assignment(both, maximize=True)[1][labels] == found
    means = (pd.DataFrame(each).mean(axis=1).to_numpy() for each in (jaccard, stays))
    return Stability(ari, *means)


def leave_views_out(model: MultiViewClustering, subset: Subset, progress: Progress) -> pd.DataFrame:
    """Return, per view, the ARI of the clusters with a fit without it, and with one on it alone.

    Samples that are left without a view do not count; ``n_only`` says how many have only this one.
    """
    used, seed, scores = used_views(model), seed_of(model.random_state), {}

    def ari(views: tuple[int, ...]) -> float:
        if views not in scores:
            found = _labels(model, len(subset.clusters), subset.data, views, seed)
            labels, found = subset.labels[found >= 0], found[found >= 0]
            scores[views] = adjusted_rand_score(labels, found) if len(found) else np.nan
        return scores[views]

    table = np.full((subset.data.n_views, 2), np.nan)
    for at, v in enumerate(used if len(used) > 1 else ()):
        progress("leaving views out", at, len(used))
        table[v] = ari(tuple(other for other in used if other != v)), ari((v,))
    only = model.mask_[model.mask_[:, used].sum(axis=1) == 1].sum(axis=0)
    only *= np.isin(np.arange(len(only)), used)
    return pd.DataFrame({"ari_without": table[:, 0], "ari_alone": table[:, 1], "n_only": only})


def refit(
    model: MultiViewClustering, n_clusters: int, data: Dataset, views: Sequence[int], seed: int
) -> MultiViewClustering | None:
    """Fit a copy of the model on some of the views, or return None if they hold too little."""
    data = data.replace(
        views=[data.views[v] for v in views],
        mask=data.mask[:, views],
        view_names=[data.view_names[v] for v in views],
        feature_names=None,
    )
    limits = feature_limits(model.max_features, model.view_names_)
    again = clone(model).set_params(
        n_clusters=n_clusters,
        preprocess=[model.preprocess_[v] for v in views],
        max_features=[limits[v] for v in views],
        min_anchor_views=min(model.min_anchor_views, len(views)),
        random_state=seed,
        executor="local",
        store=None,
        resume=False,
    )
    if getattr(again, "resolution", None):
        again.set_params(resolution=None)  # a part of the samples is cut into as many clusters
    if data.mask.any(axis=1).sum() < n_clusters:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        try:
            return again.fit(data)
        except ResourceError:
            raise
        except InputError:
            return None


def used_views(model: MultiViewClustering) -> list[int]:
    """Return the views that the fit did not ignore."""
    return [v for v, kind in enumerate(model.preprocess_) if kind]


def _labels(
    model: MultiViewClustering, n_clusters: int, data: Dataset, views: Sequence[int], seed: int
) -> np.ndarray:
    again = refit(model, n_clusters, data, views, seed)
    return np.full(data.n_samples, -1) if again is None else again.labels_
