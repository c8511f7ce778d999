"""MuData's .h5mu and AnnData's .h5ad files. Only the X of each modality is a view."""

from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.categories import distinct_names, listed
from dmvc.data.cells import as_text
from dmvc.data.checks import as_view
from dmvc.data.dataset import Dataset
from dmvc.data.frames import index_ids
from dmvc.data.join import Part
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
        return _part(file, name, path, label, scratch)


def _part(group: Any, name: str, source: str, label: str | None, scratch: Scratch) -> Part:
    from anndata.io import read_elem

    if "X" not in group:
        raise InputError(f"{source} has no X; choose other modalities with --views")
    node = group["X"]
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
    )


def _labels(column: pd.Series) -> np.ndarray:
    return typed_column([as_text(cell) for cell in column])
