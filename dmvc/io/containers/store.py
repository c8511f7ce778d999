"""The zarr store that `dmvc convert` writes: a whole data set, which opens without loading it.

Format 1 is a group with ``views/0``, ``views/1`` ... (see `dmvc.data.stored`), ``mask``, and where
the data has them ``ids``, ``labels``, ``batches``, ``features/0`` ... and their other names
``features/0-0`` .... Its attribute ``dmvc`` holds the format, the view names, and the number and
size of each array's chunks. It comes last. Format 2 adds views of whole numbers, with their
``views/0-gaps`` (see `dmvc.data.chunks`). A store without any is written as format 1.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from dmvc import __version__
from dmvc.data.checks import observed_rows
from dmvc.data.chunks import GAPS
from dmvc.data.dataset import Dataset, stored_column
from dmvc.data.stored import open_view, store_at, write_view
from dmvc.data.views import Matrix, is_sparse, iter_pieces
from dmvc.errors import InputError
from dmvc.io.files import reading
from dmvc.io.names import FeatureNames, spellings
from dmvc.runtime.urls import Place, file_system, files_under
from dmvc.storage.output import open_entry, recover
from dmvc.storage.ownership import Kind, is_zarr_file, zarr_attributes
from dmvc.storage.remote import failing_as

FORMAT = 2
Progress = Callable[[str, int, int], None]
#: ``fill(group, its path or URL)`` writes the arrays, and returns the views' names, feature names
#: and kinds.
Filler = Callable[[zarr.Group, str], tuple[list, list, list]]

_CHUNK_ROWS = 2**16
_MEMBER = re.compile(r"((views|features)/(\d+(-gaps|-\d+)?/|zarr)|(mask|ids|labels|batches)/|zarr)")
_LAZY = ("mask", "ids", "labels")
#: A killed conversion of Parquet may leave these in an unfinished store.
_EXCHANGED = re.compile(r"exchange/((ids|firsts|numbers|rows)-[-/0-9]+|\.probe-[-0-9a-f]+)")
_CHUNK_FILE = re.compile(r"(.*)/c(/\d+)+")


def open_node(path: str) -> zarr.Array | zarr.Group:
    """Open any zarr store for reading."""
    filesystem, root = file_system(path)
    with reading(path, "a zarr store"):
        if not path.startswith("http") and not filesystem.exists(f"{root}/zarr.json"):
            recover(path)  # It may be half replaced.
    try:
        return zarr.open(store_at(path), mode="r")
    except Exception as error:
        with reading(path, "a zarr store"):
            if not filesystem.exists(root):
                raise InputError(f"{path} does not exist") from error
            if isinstance(error, FileNotFoundError):
                raise InputError(f"{path} is no zarr store, or has lost its zarr.json") from error
            raise


def is_own(node: zarr.Array | zarr.Group) -> bool:
    """Tell whether dmvc wrote a store."""
    return isinstance(node, zarr.Group) and "dmvc" in node.attrs


def open_store(path: str, root: Any) -> Dataset:
    """Return the data set in a store that `write_store` wrote. Its views stay there."""
    about = root.attrs["dmvc"]
    if not isinstance(about, dict) or about.get("kind") != "dataset":
        raise InputError(f"{path} was written by dmvc, but holds no data set")
    if about["format"] > FORMAT:
        raise InputError(f"{path} has format {about['format']}, from a newer dmvc; upgrade")
    if "chunks" not in about:
        remedy = f"use {path.rstrip('/')}{about['draft']}, or " if "draft" in about else ""
        raise InputError(
            f"{path} is unfinished: its conversion was interrupted; {remedy}convert again"
        )
    with reading(path, "a dmvc store"):
        _check_chunks(path, about["chunks"])
        found = {
            name: stored_column(root[name], name == "labels") if name in _LAZY else root[name][:]
            for name in about["chunks"]
            if not name.startswith("views/")
        }
        views = [open_view(root, f"views/{at}") for at in range(len(about["view_names"]))]
    return Dataset(
        views,
        mask=found["mask"],
        ids=found.get("ids"),
        labels=found.get("labels"),
        batches=_with_unknowns(found.get("batches")),
        view_names=about["view_names"],
        kinds=about.get("kinds"),
        feature_names=[_feature_names(found, at) for at in range(len(views))],
    )


def _feature_names(arrays: dict[str, Any], at: int) -> list[str] | None:
    name = f"features/{at}"
    if name not in arrays:
        return None
    n_aliases = sum(other.startswith(f"{name}-") for other in arrays)
    aliases = [arrays[f"{name}-{number}"].tolist() for number in range(n_aliases)]
    return FeatureNames(arrays[name].tolist(), aliases)


def _own_files(place: Place, names: list[str]) -> list[str]:
    about = zarr_attributes(place).get("dmvc")
    if not isinstance(about, dict) or about.get("kind") != "dataset":
        return []
    return [
        name
        for name in names
        if (is_zarr_file(name) and _MEMBER.match(name)) or _EXCHANGED.fullmatch(name)
    ]


STORE = Kind("store from dmvc convert", own_files=_own_files)


def write_store(
    dataset: Dataset, target: str, *, overwrite: bool = False, progress: Progress | None = None
) -> None:
    """Write a data set as a store, a piece at a time. The store appears whole or not at all."""
    fill_store(partial(_fill, dataset, progress), target, overwrite)


def fill_store(fill: Filler, target: str, overwrite: bool) -> None:
    """Make a store whose arrays `fill` writes. It appears whole or not at all."""
    with (
        failing_as(target, "written"),
        open_entry(target, STORE, overwrite) as (output, name),
        output.large_draft(name) as draft,
    ):
        _write(fill, str(draft))


def _write(fill: Filler, place: str) -> None:
    about: dict[str, Any] = {"kind": "dataset", "format": 1, "written_by": __version__}
    root = zarr.create_group(store_at(place, writable=True), attributes={"dmvc": about})
    root.create_group("views")
    view_names, feature_names, kinds = fill(root, place)
    if any(kinds):
        about["kinds"] = kinds
    for at, names in enumerate(feature_names):
        if names is not None:
            _write_list(root, f"features/{at}", np.array(names, object))
            for number, aliases in enumerate(spellings(names)[1:]):
                _write_list(root, f"features/{at}-{number}", np.array(aliases, object))
    if any(f"views/{at}{GAPS}" in root for at in range(len(view_names))):
        about["format"] = FORMAT
    root.attrs["dmvc"] = about | {"view_names": view_names, "chunks": _chunks(place)}


def _fill(
    dataset: Dataset, progress: Progress | None, root: Any, _: str
) -> tuple[list, list, list]:
    mask = np.empty((dataset.n_samples, dataset.n_views), bool)
    views = root["views"]
    for at, view in enumerate(dataset.views):
        pieces = _checked_pieces(dataset, at, mask[:, at], progress)
        write_view(views, str(at), view, pieces)
    _write_list(root, "mask", mask)
    if not (dataset.ids.dtype.kind in "iu" and (dataset.ids == np.arange(len(mask))).all()):
        _write_list(root, "ids", dataset.ids)
    for name, values in (("labels", dataset.labels), ("batches", dataset.batches)):
        if values is not None:
            _write_list(root, name, values)
    return dataset.view_names, dataset.feature_names, dataset.kinds


def _checked_pieces(
    dataset: Dataset, at: int, observed: np.ndarray, progress: Progress | None
) -> Iterator[Matrix]:
    """Yield a view with its missing rows blanked, and fill in `observed` on the way."""
    name = dataset.view_names[at]
    declared = dataset.declared_mask
    for start, rows in iter_pieces(dataset.views[at]):
        span = slice(start, start + rows.shape[0])
        wanted = None if declared is None else declared[span, at]
        observed[span] = seen = observed_rows(rows, wanted, name, dataset.ids[span])
        if seen.all():
            yield rows
        elif is_sparse(rows):
            kept = sparse.csr_array(rows, copy=True)
            kept.data[~np.repeat(seen, np.diff(kept.indptr))] = 0
            yield kept
        else:
            yield np.where(seen[:, None], rows, np.nan)
        if progress:
            progress(f"writing {name}", span.stop, dataset.n_samples)


def _write_list(root: zarr.Group, name: str, values: np.ndarray) -> None:
    is_text = values.dtype.kind not in "biuf"
    array = root.create_array(
        name,
        shape=values.shape,
        chunks=(min(len(values), _CHUNK_ROWS), *values.shape[1:]),
        dtype=str if is_text else values.dtype,
        config={"write_empty_chunks": True},
    )
    for start in range(0, len(values), _CHUNK_ROWS):
        piece = values[start : start + _CHUNK_ROWS]
        if is_text:
            piece = np.array([*map(str, np.where(pd.isna(piece), "", piece.astype(object)))], "T")
        array[start : start + _CHUNK_ROWS] = piece


def _with_unknowns(values: np.ndarray | None) -> np.ndarray | None:
    if values is None or values.dtype.kind in "biuf":
        return values
    return np.where(values == "", None, values.astype(object))  # type: ignore[call-overload]


def _chunks(place: str) -> dict[str, list[int]]:
    """Return the number of chunks and their bytes for each array of a store."""
    totals: dict[str, list[int]] = {}
    for name, facts in files_under(place).items():
        chunk = _CHUNK_FILE.fullmatch(name)
        if chunk:
            count, size = totals.get(chunk[1], (0, 0))
            totals[chunk[1]] = [count + 1, size + facts["size"]]
    return totals


def _check_chunks(path: str, expected: dict[str, list[int]]) -> None:
    """Refuse a damaged store at once: zarr would read a lost chunk as its fill value."""
    if path.startswith(("http://", "https://")):
        return  # A web server has no listing. The mask still gives away a lost chunk of a view.
    found = _chunks(path)
    for name, (count, size) in expected.items():
        now, now_size = found.get(name, (0, 0))
        if now < count:
            raise InputError(
                f"{path} is damaged: {count - now} of the {count} chunks of {name!r} is missing"
            )
        if now_size != size:
            raise InputError(f"{path} is damaged: a chunk of {name!r} is cut off or was changed")
