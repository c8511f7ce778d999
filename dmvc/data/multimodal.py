"""AnnData and MuData objects as data sets."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.categories import listed
from dmvc.data.checks import empty_rows
from dmvc.data.composed import rearranged
from dmvc.data.dataset import Dataset
from dmvc.data.frames import index_ids
from dmvc.data.join import Part, join
from dmvc.data.modalities import Cells, Modality, choose_views
from dmvc.data.views import is_dask
from dmvc.errors import DataWarning, InputError

_FEW_ZERO_ROWS = 0.01


def from_anndata(
    data: Any,
    views: Sequence[str] = (),
    *,
    batch: str | None = None,
    labels: str | None = None,
    zero_rows_missing: bool | None = None,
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
    zero_rows_missing : bool, optional
        Whether a cell with only zeros in a view lacks that view, as after an outer
        ``anndata.concat``. By default such rows are data, with a warning if they are many.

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
    if zero_rows_missing is not False:
        joined = _with_zero_rows(joined, bool(zero_rows_missing))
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


def _with_zero_rows(dataset: Dataset, are_missing: bool) -> Dataset:
    """Mask the rows of zeros, or else warn of a view that has many."""
    if not are_missing and (dataset.n_views == 1 or any(map(is_dask, dataset.views))):
        return dataset
    zero = np.column_stack([empty_rows(view)[0] for view in dataset.views])
    zero &= True if dataset.declared_mask is None else dataset.declared_mask
    if are_missing:
        return dataset.replace(mask=dataset.mask & ~zero)
    for name, view, count in zip(dataset.view_names, dataset.views, zero.sum(axis=0), strict=True):
        if view.shape[1] > 1 and count > _FEW_ZERO_ROWS * dataset.n_samples:
            warnings.warn(
                f"{count:,} cells have only zeros in view {name!r}, which count as data; if they "
                "lack that view, use dmvc.from_anndata(..., zero_rows_missing=True)",
                DataWarning,
                stacklevel=3,
            )
    return dataset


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
