"""MuData objects: their modalities as views, and cluster labels written back to them."""

from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.categories import distinct_names
from dmvc.data.checks import as_view
from dmvc.data.composed import rearranged
from dmvc.data.dataset import Dataset
from dmvc.data.frames import index_ids
from dmvc.data.join import Part, join
from dmvc.errors import InputError


def mudata_dataset(mudata: Any) -> Dataset:
    """Return the ``X`` of each modality as a view, with the samples in the order of ``obs``."""
    parts = []
    for name, modality in mudata.mod.items():
        source, values = f"modality {name!r}", modality.X
        if values is None:
            raise InputError(f"{source} has no X")
        if hasattr(values, "to_memory"):
            values = values.to_memory()
        elif modality.isbacked:
            values = values[:]
        ids, features = index_ids(modality.obs_names, source), map(str, modality.var_names)
        parts.append(Part(name, source, as_view(values, name), ids, distinct_names(features)))
    joined = join(parts, lambda: "modalities are joined on their obs_names")
    return in_order(joined, index_ids(mudata.obs_names, "the MuData"))


def in_order(dataset: Dataset, ids: np.ndarray) -> Dataset:
    """Return a joined data set with its samples in the order of `ids`, if it has just those."""
    rows = pd.Index(dataset.ids).get_indexer(pd.Index(ids))
    if not np.array_equal(np.sort(rows), np.arange(dataset.n_samples)):
        return dataset
    return dataset.replace(
        views=[rearranged(view, rows) for view in dataset.views],
        mask=None if dataset.declared_mask is None else dataset.declared_mask[rows],
        ids=dataset.ids[rows],
        labels=None if dataset.labels is None else dataset.labels[rows],
    )


def write_obs(mudata: Any, model: Any, *, key: str = "dmvc", overwrite: bool = False) -> None:
    """Add a model's clusters to the ``obs`` of the MuData that it was fitted on.

    Parameters
    ----------
    mudata : MuData
    model : fitted estimator
    key : str
        ``obs[key]`` gets the clusters, as categories (NaN for a sample with no view), and
        ``obs[key + "_confidence"]`` the confidence.
    overwrite : bool
        Replace columns with these names.
    """
    labels, names = np.asarray(model.labels_), [key, f"{key}_confidence"]
    if len(labels) != mudata.n_obs:
        raise InputError(f"the model has {len(labels)} labels, but the MuData {mudata.n_obs} rows")
    present = set().union(*(modality.obs_names for modality in mudata.mod.values()))
    if present != set(mudata.obs_names):
        raise InputError("obs is out of step with the modalities: call update(), and fit again")
    if not overwrite and (taken := [name for name in names if name in mudata.obs]):
        raise InputError(f"obs has a column {taken[0]!r}; pass another key, or overwrite=True")
    clusters = pd.Index([str(cluster) for cluster in range(labels.max() + 1)], dtype=object)
    mudata.obs[names[0]] = pd.Categorical.from_codes(labels, clusters)
    mudata.obs[names[1]] = np.asarray(model.confidence_)
