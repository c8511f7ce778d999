"""Files of cells, which know their ids and features: Cell Ranger's, AnnData and MuData.

anndata reads all of the last two but their large matrices.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.dataset import Dataset
from dmvc.data.encoding import as_text, fold, listed
from dmvc.data.limits import check_memory
from dmvc.data.views import with_columns
from dmvc.errors import InputError
from dmvc.io.assembly import assemble
from dmvc.io.containers import arrays, tenx
from dmvc.io.containers.modalities import Cells, Modality, choose_views, obs_column, with_obs
from dmvc.io.containers.runs import combined
from dmvc.io.files import reading, require, split_name
from dmvc.io.frames import index_ids
from dmvc.io.ids import IdRule
from dmvc.io.join import Part
from dmvc.io.names import FeatureNames, spellings
from dmvc.io.on_disk import Hdf5Array, Scratch, SparseRows, transposed
from dmvc.io.options import ReadOptions
from dmvc.io.text.sheet import typed_column

_WHAT = {"h5mu": "a MuData file", "h5ad": "an AnnData file", "zarr": "a zarr store", "h5": "HDF5"}


def holds_cells(path: str, kind: str) -> bool:
    """Tell whether an input of this format is read here."""
    if kind == "zarr":
        from dmvc.io.containers.store import open_node  # zarr is slow to import

        node = open_node(path)
        with reading(path, _WHAT[kind]):
            return _is_annotated(node)
    if kind == "mtx":
        return tenx.has_names_beside(Path(path))
    return kind in (*_WHAT, "tenx")


def cells_dataset(
    inputs: Sequence[tuple[str | None, str]],
    kinds: Sequence[str],
    label: str | None,
    options: ReadOptions,
    scratch: Scratch,
) -> Dataset:
    """Return files of cells as one data set, with their ``obs``.

    Files with views of one name are runs, which are stacked. Others are joined on their ids.
    """
    # With several files, a plain name in --views picks among all of their views.
    is_per_file = len(inputs) == 1 or any(set(view) & set("/=") for view in options.views)
    files = [
        read_cells(path, kind, name, options.views, options, scratch, strict=is_per_file)
        for (name, path), kind in zip(inputs, kinds, strict=True)
    ]
    _refuse_idle_options(files, options)
    cells = combined(inputs, files)
    if options.views and not is_per_file:
        known = {part.name: part for part in cells.parts}
        for name in options.views:
            if name not in known:
                raise InputError(f"--views names {name!r}, but there are {listed(known)}")
        cells.parts = [known[name] for name in options.views]
    options.check_view_names(part.name for part in cells.parts)

    rule = IdRule(options, [part.ids for part in cells.parts])
    obs = cells.obs.set_axis(rule(cells.obs.index)) if rule.flag else cells.obs
    for part in cells.parts:
        if not np.array_equal(part.ids, obs.index):  # type: ignore[arg-type]
            part.view = scratch.shuffleable(part.view, part.source)
    dataset = with_obs(assemble(cells.parts, rule, options, scratch), obs)
    dataset = dataset.replace(notes=cells.notes + dataset.notes)
    if label is None:
        return dataset
    known_types = obs_column(dataset, label, cells.source)
    return dataset.replace(labels=typed_column([as_text(cell) for cell in known_types]))


def read_cells(
    path: str,
    kind: str,
    name: str | None,
    views: Sequence[str],
    options: ReadOptions,
    scratch: Scratch,
    strict: bool = True,
) -> Cells:
    """Return one file's views.

    `name` is for a lone ``X``. Unless `strict`, the `views` only add to the file's usual ones.
    """
    own_name = name or split_name(path)[0]

    def chosen(modalities: list[Modality], obs: pd.DataFrame | None = None) -> Cells:
        return choose_views(modalities, views, own_name, path, obs, scratch.shuffleable, strict)

    with reading(path, _WHAT.get(kind, "a Cell Ranger matrix")):
        if kind == "zarr":
            from dmvc.io.containers import store  # zarr is slow to import

            root = store.open_node(path)
            arrays.checked_arrays(path, root)
            cells = chosen(*_read_annotated(root, path, options, scratch))
        elif kind in _WHAT:
            import h5py

            with h5py.File(path, "r") as file:
                if kind == "h5" and not _is_annotated(file):
                    cells = chosen([tenx.read_h5(file, path, scratch)])
                else:
                    cells = chosen(*_read_annotated(file, path, options, scratch))
        else:
            cells = chosen([tenx.read_folder(path, options.of("samples_in", own_name), scratch)])
    cells.obs = cells.obs.set_axis(index_ids(cells.obs.index, path))
    for part in cells.parts:
        view = name if name and len(cells.parts) == 1 else part.name
        if kind in ("h5mu", "h5ad", "zarr") and options.of("samples_in", view) == "columns":
            raise InputError(f"{path} always has its samples in rows; see --samples-in")
        _select_features(part, view, cells, options, scratch)
    return cells


def _select_features(
    part: Part, view: str, cells: Cells, options: ReadOptions, scratch: Scratch
) -> None:
    """Apply ``--keep-columns`` and ``--drop-column`` to a view, and record what they found."""
    pattern = options.of("keep_columns", view)
    if pattern is None and not options.drop_columns:
        return
    names = FeatureNames.at(part.features or [], range(len(part.features or [])))
    kept = np.ones(len(names), bool)
    for wanted in options.drop_columns:
        found = np.zeros(len(names), bool)
        for spelling in spellings(names):
            found |= np.array([fold(name) == fold(wanted) for name in spelling], bool)
        if wanted in names:  # Genes such as CD4 and Cd4 differ only in case.
            found = np.array([name == wanted for name in names])
        if found.any():
            cells.dropped.add(wanted)
            kept &= ~found
    if pattern is not None:
        matches = [re.search(pattern, name) for name in names]
        if any(matches):
            cells.fits_pattern = True
            kept &= np.array(list(map(bool, matches)))
            for at, match in enumerate(matches):
                if match and match.re.groups and match[1]:
                    names[at] = match[1]
        elif isinstance(options.keep_columns, Mapping) and view in options.keep_columns:
            raise InputError(f"no feature of view {view!r} of {part.source} fits {pattern!r}")
        else:
            cells.notes.append(f"view {view!r}: --keep-columns fits no feature; all are kept")
    if not len(names):
        return
    if not kept.any():
        raise InputError(f"no feature of view {view!r} is left; leave the view out with --views")
    columns = np.flatnonzero(kept)
    part.features = FeatureNames.at(names, columns)
    if not kept.all():
        part.view = scratch.shuffleable(with_columns(part.view, columns), part.source)
        cells.notes.append(f"view {view!r}: kept {len(columns):,} of {len(names):,} features")


def _refuse_idle_options(files: Sequence[Cells], options: ReadOptions) -> None:
    for name in options.drop_columns:
        if not any(name in cells.dropped for cells in files):
            raise InputError(f"no view has the feature {name!r} that --drop-column names")
    if options.keep_columns is not None and not any(cells.fits_pattern for cells in files):
        raise InputError(f"no feature of any view fits --keep-columns {options.keep_columns!r}")


def _is_annotated(root: Any) -> bool:
    """Tell whether an HDF5 or zarr node is an AnnData or a MuData."""
    return not hasattr(root, "shape") and "obs" in root and "var" in root


def _read_annotated(
    root: Any, path: str, options: ReadOptions, scratch: Scratch
) -> tuple[list[Modality], pd.DataFrame | None]:
    """Return the modalities of an open file or store, and a MuData's own ``obs``."""
    require("anndata.io", "mudata", path)
    if "mod" in root:
        group = root["mod"]
        order = [str(name) for name in group.attrs.get("mod-order", ()) if name in group]
        modalities = [
            _modality(group[name], name, f"{path} ({name})", options, scratch)
            for name in order + sorted(set(group) - set(order))
        ]
        return modalities, _element(root["obs"])
    if not hasattr(root["obs"], "shape"):
        return [_modality(root, None, path, options, scratch)], None
    # Before anndata 0.7, obs and var were record arrays, which only its own reader knows.
    if hasattr(root, "store_path"):
        raise InputError(f"{path} is from before anndata 0.7; write it again with a newer one")
    check_memory(3 * Path(path).stat().st_size, path, "write it again with a newer anndata")
    with warnings.catch_warnings(action="ignore"):
        old = require("anndata", "mudata", path).read_h5ad(path)
    return [Modality(None, path, old.obs, old.var, {"X": lambda: old.X})], None


def _modality(
    group: Any, name: str | None, source: str, options: ReadOptions, scratch: Scratch
) -> Modality:
    keys = []
    # Some releases of anndata store an absent X as a null.
    if "X" in group and group["X"].attrs.get("encoding-type") != "null":
        keys.append("X")
    for slot in ("layers", "obsm", "obsp"):
        if slot in group:
            keys += [f"{slot}/{key}" for key in sorted(group[slot])]
    matrices: dict = {key: partial(_matrix, group[key], source, options, scratch) for key in keys}
    return Modality(name, source, _element(group["obs"]), _element(group["var"]), matrices)


def _element(node: Any) -> Any:
    from anndata.io import read_elem

    with warnings.catch_warnings(action="ignore"):  # of the encodings of older versions
        return read_elem(node)


def _matrix(node: Any, source: str, options: ReadOptions, scratch: Scratch) -> Any:
    def array(node: Any) -> Any:
        if not hasattr(node, "store_path"):
            return Hdf5Array(node)
        return arrays.check_chunks(source, node.path, node, options)

    if hasattr(node, "shape"):
        return scratch.settle(array(node), source)
    layout = node.attrs.get("encoding-type")
    if layout not in ("csr_matrix", "csc_matrix"):
        return _element(node)
    by_rows = layout == "csr_matrix"
    width = int(node.attrs["shape"][1 if by_rows else 0])
    indptr, indices, data = (array(node[key]) for key in ("indptr", "indices", "data"))
    rows = SparseRows(indptr[:], indices, data, width, source)
    return scratch.settle(rows if by_rows else transposed(rows), source)
