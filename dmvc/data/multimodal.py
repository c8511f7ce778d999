"""AnnData and MuData objects as data sets."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.categories import listed
from dmvc.data.composed import rearranged
from dmvc.data.dataset import Dataset
from dmvc.data.frames import index_ids
from dmvc.data.join import Part, join
from dmvc.data.modalities import Cells, Modality, choose_views
from dmvc.errors import InputError


def from_anndata(
    data: Any, views: Sequence[str] = (), *, batch: str | None = None, labels: str | None = None
) -> Dataset:
    """Return an AnnData or a MuData as a data set, which is what ``fit`` makes of one.

    Parameters
    ----------
    data : AnnData or MuData
    views : list of str, optional
        Modalities, feature types, layers or ``obsm`` entries, as in `dmvc.load`. The default is
        each ``X``, split by feature type, and antibodies in the ``obsm`` of an AnnData.
    batch, labels : str, optional
        The columns of ``obs`` with each cell's batch, and with known types for scoring.

    Returns
    -------
    Dataset
        The cells in the order of ``obs``.

    Examples
    --------
    >>> from_anndata(mdata, ["rna/obsm/X_pca", "adt"], batch="donor")  # doctest: +SKIP
    """
    if not hasattr(data, "obs_names"):
        raise InputError(f"expected an AnnData or a MuData, not {type(data).__name__}")
    cells = _cells(data, views.split(",") if isinstance(views, str) else views, "X")
    joined = join(cells.parts, lambda: "modalities are joined on their obs_names")
    dataset = with_obs(joined, cells.obs.set_axis(index_ids(cells.obs.index, cells.source)))
    return dataset.replace(
        notes=cells.notes + dataset.notes,
        batches=None if batch is None else obs_column(dataset, batch, cells.source),
        labels=None if labels is None else obs_column(dataset, labels, cells.source),
    )


def anndata_part(adata: Any, name: str) -> Part:
    """Return an AnnData that is one of a list or dict of views."""
    parts = _cells(adata, (), name).parts
    if len(parts) > 1:
        raise InputError(
            f"view {name!r} holds several views, {listed(part.name for part in parts)}; give it "
            "to fit alone, or choose among them with dmvc.from_anndata"
        )
    parts[0].name, parts[0].source = name, f"view {name!r}"
    return parts[0]


def with_obs(dataset: Dataset, obs: pd.DataFrame) -> Dataset:
    """Return a joined data set with a table about its samples, and in that table's order."""
    obs = obs[~obs.index.duplicated()]
    rows = pd.Index(dataset.ids).get_indexer(obs.index)
    if len(rows := rows[rows >= 0]) == dataset.n_samples:
        dataset = dataset.replace(
            views=[rearranged(view, rows) for view in dataset.views],
            mask=None if dataset.declared_mask is None else dataset.declared_mask[rows],
            ids=dataset.ids[rows],
        )
    return dataset.replace(obs=obs.reindex(dataset.ids))


def obs_column(dataset: Dataset, name: str, source: str) -> np.ndarray:
    """Return a column of a data set's ``obs``, with None where it has no value."""
    if name not in dataset.obs:
        held = listed(dataset.obs.columns) or "none"
        raise InputError(f"the obs of {source} has no column {name!r}; it has {held}")
    return dataset.obs[name].astype(object).to_numpy(object, na_value=None)


def _cells(data: Any, views: Sequence[str], name: str) -> Cells:
    if not hasattr(data, "mod"):
        return choose_views([_modality(None, "the AnnData", data)], views, name, "the AnnData")
    modalities = [_modality(key, f"modality {key!r}", each) for key, each in data.mod.items()]
    return choose_views(modalities, views, name, "the MuData", data.obs)


def _modality(name: str | None, source: str, adata: Any) -> Modality:
    matrices = {} if adata.X is None else {"X": partial(_loaded, adata.X)}
    for slot in ("layers", "obsm"):
        held = getattr(adata, slot)
        # Newer versions of anndata list X as the layer None.
        matrices |= {f"{slot}/{k}": partial(held.__getitem__, k) for k in held if k is not None}
    return Modality(name, source, adata.obs, adata.var, dict(matrices))


def _loaded(X: Any) -> Any:
    """Return the X of a backed object, whose open file no worker could read, in memory."""
    if hasattr(X, "to_memory"):
        return X.to_memory()
    return X[:] if type(X).__module__.startswith("h5py") else X
