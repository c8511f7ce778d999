"""What the papers' figures need of one fit, cut down to a size that can be drawn.

The classes only arrange and score what the estimator has found without them.
"""

import io
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.manifold import TSNE

from dmvc.data.dataset import Dataset
from dmvc.data.views import take_rows
from dmvc.errors import InputError
from dmvc.trials.baselines import as_dense, concatenated
from dmvc.trials.metrics import score

_MAPPED_SAMPLES = 2000
_REFITS = 10
_PIXELS = 200
_REBUILT_SAMPLES, _REBUILT_FEATURES = 30, 128 * 128


def details_of(estimator: Any, data: Dataset, classes: np.ndarray) -> bytes:
    """Return an ``.npz`` file of the arrays that `dmvc.report.fit_figures` draws."""
    arrays = _maps(estimator, data, classes) | _by_iteration(estimator, data, classes)
    if hasattr(estimator, "correction_matrices"):
        arrays |= _coefficients(estimator, classes) | _rebuilt(estimator, data, classes)
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _maps(estimator: Any, data: Dataset, classes: np.ndarray) -> dict[str, Any]:
    able = np.flatnonzero(data.mask.any(axis=1))
    rows = np.sort(np.random.default_rng(0).permutation(able)[:_MAPPED_SAMPLES])
    some = data.take(rows)
    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, random_state=0)
    raw = as_dense(concatenated(some.views, some.mask))
    return {
        "map_classes": classes[rows],
        "map_raw": tsne.fit_transform(raw),
        "map_learned": tsne.fit_transform(np.asarray(take_rows(estimator.embedding_, rows))),
    }


def _by_iteration(estimator: Any, data: Dataset, classes: np.ndarray) -> dict[str, Any]:
    """Fit again with ever more iterations allowed, so that no solver has to report labels."""
    last = min(getattr(estimator, "max_iter", 0), getattr(estimator, "n_iter_", 0))
    if not last:
        return {}
    spaced = np.geomspace(1, last, _REFITS).round() if last > _REFITS else np.arange(last) + 1
    acc = {last: score(classes, estimator.labels_)["acc"]}
    for count in {0, *map(int, spaced)} - {last}:
        try:
            labels = clone(estimator).set_params(max_iter=count).fit_predict(data)
        except InputError:
            if count:
                raise
            continue  # this solver has no labels before its first iteration
        acc[count] = score(classes, labels)["acc"]
    return {"iterations": sorted(acc), "iterations_acc": [acc[count] for count in sorted(acc)]}


def _coefficients(estimator: Any, classes: np.ndarray) -> dict[str, Any]:
    rows, anchors = _averaging(classes), _averaging(classes[estimator.anchor_indices_])
    corrections = estimator.correction_matrices()
    return {
        "shared": (rows @ abs(sparse.csr_array(estimator.affinity_)) @ anchors.T).toarray(),
        "corrections": np.stack([(rows @ abs(E) @ rows.T).toarray() for E in corrections.values()]),
        "correction_views": list(corrections),
    }


def _averaging(classes: np.ndarray) -> sparse.csr_array:
    """Return the matrix that sorts by class, and averages runs of samples into pixels."""
    pixel = np.arange(len(classes)) * min(len(classes), _PIXELS) // len(classes)
    weights = (1 / np.bincount(pixel)[pixel]).astype(np.float32)
    return sparse.csr_array((weights, (pixel, np.argsort(classes, kind="stable"))))


def _rebuilt(estimator: Any, data: Dataset, classes: np.ndarray) -> dict[str, Any]:
    """Rebuild a few samples of each view, spread over the classes."""
    arrays: dict[str, Any] = {}
    by_class = np.argsort(classes, kind="stable")
    for v, name in enumerate(data.view_names):
        rows = by_class[data.mask[by_class, v]]
        if not len(rows) or data.views[v].shape[1] > _REBUILT_FEATURES:
            continue
        some = data.take(
            rows[np.unique(np.linspace(0, len(rows) - 1, _REBUILT_SAMPLES, dtype=int))]
        )
        parts = [estimator.reconstruct(some, part=p) for p in ("shared", "specific", "residual")]
        if name in parts[0]:
            arrays[f"rebuilt_{len(arrays)}"] = name, np.stack([part[name] for part in parts])
    names = [name for name, _ in arrays.values()]
    return {key: parts for key, (_, parts) in arrays.items()} | {"rebuilt_views": names}
