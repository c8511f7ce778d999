"""MuData's .h5mu and AnnData's .h5ad files. Only the X of each modality is a view."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.categories import distinct_names, listed
from dmvc.data.cells import as_text
from dmvc.data.checks import as_view
from dmvc.data.dataset import Dataset
from dmvc.data.frames import index_ids
from dmvc.data.join import Part
from dmvc.data.limits import check_memory
from dmvc.data.multimodal import in_order
from dmvc.errors import InputError
from dmvc.io.assembly import assemble
from dmvc.io.files import reading, require
from dmvc.io.ids import IdRule
from dmvc.io.on_disk import Hdf5Array, SparseRows, transposed
from dmvc.io.options import ReadOptions
from dmvc.io.scratch import Scratch
from dmvc.io.tables.sheet import typed_column


def read_h5mu(path: str, label: str | None, options: ReadOptions, scratch: Scratch) -> Dataset:
    """Return the modalities as views, with the samples in the order of the file's ``obs``."""
    import h5py

    anndata = require("anndata.io", "mudata", path)
    with reading(path, "a MuData file"), h5py.File(path, "r") as file:
        group = file["mod"]
        names = [str(name) for name in group.attrs.get("mod-order", list(group))]
        if unknown := [name for name in options.views if name not in names]:
            raise InputError(f"{path} has no modality {unknown[0]!r}; it has {listed(names)}")
        obs = anndata.read_elem(file["obs"])
        own = None if label in obs else label
        parts = [
            _part(group[name], name, f"{path} ({name})", own, scratch)
            for name in options.views or names
        ]
    options.check_view_names(part.name for part in parts)
    rule = IdRule(options, [part.ids for part in parts])
    ids = np.array(rule(index_ids(obs.index, path)), object)
    for part in parts:
        if not np.array_equal(part.ids, ids):  # type: ignore[arg-type]
            part.view = scratch.shuffleable(part.view, part.source)
    dataset = assemble(parts, rule, options, scratch)
    dataset = in_order(dataset, ids[pd.Index(ids).isin(dataset.ids)])
    if label in obs:
        known = obs[label].set_axis(ids)
        labels = _labels(known[~known.index.duplicated()].reindex(dataset.ids))
        return dataset.replace(labels=labels)
    if label is not None and dataset.labels is None:
        raise InputError(f"the obs of {path} has no column {label!r}; it has {listed(obs.columns)}")
    return dataset


def read_h5ad(path: str, name: str, label: str | None, scratch: Scratch) -> Part:
    """Return the ``X`` of an AnnData file as one view."""
    import h5py

    require("anndata.io", "mudata", path)
    with reading(path, "an AnnData file"), h5py.File(path, "r") as file:
        if not hasattr(file["obs"], "shape"):
            return _part(file, name, path, label, scratch)
        # Before anndata 0.7, obs and var were record arrays, which only its own reader knows.
        check_memory(3 * Path(path).stat().st_size, path, "write it again with a newer anndata")
        with warnings.catch_warnings(action="ignore"):
            old = require("anndata", "mudata", path).read_h5ad(path)
    ids, features = index_ids(old.obs_names, path), distinct_names(map(str, old.var_names))
    labels = _labels(old.obs[label]) if label in old.obs else None
    return Part(name, path, as_view(old.X, name), ids, features, labels)


def _part(group: Any, name: str, source: str, label: str | None, scratch: Scratch) -> Part:
    from anndata.io import read_elem

    notes, layers = [], list(group.get("layers", ()))
    if "X" in group:
        node = group["X"]
    elif len(layers) == 1:
        node = group["layers"][layers[0]]
        notes.append(f"{source} has no X, so its only layer, {layers[0]!r}, is the view")
    else:
        held = [f"{k}[{name!r}]" for k in ("layers", "obsm") for name in group.get(k, ())]
        remedy = f"copy one of {', '.join(held)} to X" if held else "it holds no other matrix"
        raise InputError(
            f"{source} has no X; {remedy}"
            + "; or choose other modalities with --views" * (group.name != "/")
        )
    with warnings.catch_warnings(action="ignore"):  # of the encodings of older versions
        obs: Any = read_elem(group["obs"])
        var: Any = read_elem(group["var"])
    if hasattr(node, "shape"):
        view: Any = Hdf5Array(node)
    else:
        by_rows = node.attrs["encoding-type"] == "csr_matrix"
        cells = Hdf5Array(node["indices"]), Hdf5Array(node["data"])
        rows = SparseRows(node["indptr"][:], *cells, int(node.attrs["shape"][int(by_rows)]), source)
        view = rows if by_rows else transposed(rows)
    return Part(
        name,
        source,
        as_view(scratch.settle(view, source), name),
        index_ids(obs.index, source),
        distinct_names(map(str, var.index)),
        _labels(obs[label]) if label in obs else None,
        notes=notes,
    )


def _labels(column: pd.Series) -> np.ndarray:
    return typed_column([as_text(cell) for cell in column])
