"""What run.json says about a fitted estimator."""

from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np

from dmvc import __version__
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.registry import method_name
from dmvc.parameters import plain

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


def run_record(model: MultiViewClustering, about: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a fit as plain data, with `about` added."""
    views = zip(
        model.view_names_, model.mask_.T, model.preprocess_, model.view_weights_, strict=True
    )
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
            {"name": name, "n_observed": present.sum(), "preprocess": kind, "weight": weight}
            for name, present, kind, weight in views
        ],
        "cluster_sizes": np.bincount(model.labels_ + 1)[1:],
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "history": model.history_,
        "checks": model.checks_,
    }
    return plain(record | about)
