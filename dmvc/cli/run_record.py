"""What run.json says about a fitted estimator."""

from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np

from dmvc import __version__
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.registry import method_name
from dmvc.parameters import plain
from dmvc.runtime.memmap import cluster_sizes, released_pieces

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


def run_record(model: MultiViewClustering, about: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a fit as plain data, with `about` added."""
    observed = np.sum([piece.sum(axis=0) for piece in released_pieces(model.mask_)], axis=0)
    views = zip(model.view_names_, observed, model.preprocess_, model.view_weights_, strict=True)
    record = {
        "method": method_name(type(model)).rpartition(":")[2].lower(),
        "parameters": model.result_parameters(),
        "versions": {"dmvc": __version__, "python": python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "n_samples": len(model.labels_),
        "n_clusters": model.n_clusters_,
        "resolution": getattr(model, "resolution_", None),
        "candidates": model.candidates_,
        "n_anchors": len(model.anchor_indices_),
        "views": [
            {"name": name, "n_observed": count, "preprocess": kind, "weight": weight}
            for name, count, kind, weight in views
        ],
        "cluster_sizes": cluster_sizes(model.labels_),
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "history": model.history_,
        "checks": model.checks_,
    }
    return plain(record | ({"matching": model.matching_} if model.matching_ else {}) | about)
