"""Fitted models as zarr folders: JSON and plain arrays, with no pickle."""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from dmvc import __version__
from dmvc.data.limits import is_huge
from dmvc.data.stored import QUICK_CODEC, absent_chunks, open_view, store_at, write_pieces
from dmvc.data.views import Matrix, is_sparse, iter_pieces
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.graph.anchors import Anchors
from dmvc.methods.contract import method_name
from dmvc.methods.donors import Donors
from dmvc.methods.labelling import LARGE_FIELDS
from dmvc.methods.migration import migrated
from dmvc.methods.novelty import Reference
from dmvc.methods.predicting import FittedMethod, Predictor
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.prepared import Preprocessing
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import Shape
from dmvc.runtime.columns import Uncollected, store_uncollected
from dmvc.runtime.memmap import join_dense, join_sparse, release_pages, released_pieces
from dmvc.runtime.planning import format_bytes, parse_memory
from dmvc.runtime.serialization import pack, unpack
from dmvc.runtime.stores import store_errors
from dmvc.runtime.urls import Place, absolute, as_place, file_system
from dmvc.storage.output import writing
from dmvc.storage.ownership import Kind, is_zarr_file, zarr_attributes

MODEL_FORMAT = 3
#: Names how rows are prepared and linked. A change in what the stored values mean gets a new
#: number, and the old arithmetic stays for old models.
RECIPE = {"preparation": 2, "graph": 1}

_PARTS: dict[str, Any] = {
    "schema": Schema,
    "shape": Shape,
    "preprocessing": Preprocessing,
    "cluster_numbers": Any,
    "anchors": Anchors,
    "tree": ClusterTree,
    "fitted_reference": Reference,
    "donors": Donors,
}
_MOST_LOADED_BYTES = 2**27
LARGE_ATTRIBUTES = [f"{name}_" for name in LARGE_FIELDS]


def _own_files(place: Place, names: list[str]) -> list[str]:
    return list(filter(is_zarr_file, names)) if "dmvc_model" in zarr_attributes(place) else []


SAVED_MODEL = Kind("saved model", own_files=_own_files)


def save_model(
    model: FittedMethod, place: str | os.PathLike, overwrite: bool, samples: bool | None
) -> None:
    """Write a fitted estimator to a path or URL, whole or not at all."""
    if samples is None and is_huge(len(model.levels_)):
        samples = False
        message = "the model is saved without each sample's embedding and graph (see samples=)"
        warnings.warn(message, DataWarning, stacklevel=3)
    with writing(place, SAVED_MODEL, overwrite) as folder:
        write_model(model, folder, samples is None or bool(samples))


def write_model(model: FittedMethod, folder: Place, samples: bool) -> None:
    """Write a fitted estimator into a draft."""
    if samples and not all(hasattr(model, name) for name in LARGE_ATTRIBUTES):
        raise InputError(
            "this model was loaded with samples=False, so it lacks its embedding and its graph; "
            "load it whole to save it, or save it with samples=False"
        )
    fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and k not in LARGE_ATTRIBUTES}
    parts = {name: getattr(model.predictor, name) for name in (*_PARTS, "model")}
    parts["fitted"] = fitted
    large = [name for name in LARGE_ATTRIBUTES if samples and getattr(model, name) is not None]
    arrays: dict[str, Any] = {}
    tree = pack(parts, arrays)
    group = zarr.create_group(store_at(str(folder), writable=True))
    uncollected = {name: each for name, each in arrays.items() if isinstance(each, Uncollected)}
    store_uncollected(absolute(folder), uncollected)
    for name, array in arrays.items():
        if name not in uncollected:
            _write_array(group, name, array)
    for name in large:
        matrix = getattr(model, name)
        pieces = _released_pieces(matrix)
        write_pieces(group, name, pieces, matrix.shape[1], matrix.dtype, is_sparse(matrix))
    group.attrs["dmvc_model"] = {
        "format": MODEL_FORMAT,
        "written_by": __version__,
        "recipe": RECIPE,
        "method": method_name(type(model)),
        "parameters": model.result_parameters(),
        "data_digest": model.predictor.data_digest,
        "large": large,
        "parts": tree,
    }


def read_model(
    path: str | os.PathLike,
    class_named: Callable[[str], Any],
    samples: bool,
    memory: str | int | None,
) -> Any:
    """Return a saved estimator, whose class `class_named` finds. See `dmvc.load_model`."""
    folder = str(as_place(path))
    system, root = file_system(folder)
    with store_errors(folder):
        if system.exists(f"{root}/model.zarr/zarr.json"):
            folder += "/model.zarr"
    try:
        group = zarr.open_group(store_at(folder), mode="r")
        about: Any = group.attrs["dmvc_model"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} holds no saved model") from error
    if about["format"] > MODEL_FORMAT or any(about["recipe"][k] > RECIPE[k] for k in RECIPE):
        raise InputError(f"{path} was written by dmvc {about['written_by']}: upgrade to read it")

    model = class_named(about["method"])(**about["parameters"]).set_params(memory=memory)
    room = _MOST_LOADED_BYTES if memory is None else _room(group, parse_memory(memory), folder)
    try:
        read = cache(partial(_read_array, group))
        parts = unpack(dict, about["parts"], read)
        parts = migrated(parts, about["format"])
        kinds = _PARTS | {"model": model.model_type}
        learned = {name: unpack(kind, parts[name], read) for name, kind in kinds.items()}
        model.__dict__.update(
            parts["fitted"], predictor=Predictor(**learned, data_digest=about["data_digest"])
        )
        for name in LARGE_ATTRIBUTES if samples else ():
            stored = name in about.get("large", LARGE_ATTRIBUTES)
            setattr(model, name, _read_large(group, name, room) if stored else None)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the model in {folder} is damaged: {error}") from error
    return model


def _room(group: zarr.Group, budget: int, folder: str) -> int:
    """Return the bytes that each large attribute may take, or refuse a model over the budget."""
    held = sum(
        array.nbytes
        for name, array in group.arrays()
        if name not in LARGE_ATTRIBUTES and not _is_mapped(name, array)
    )
    if held > budget:
        raise ResourceError(
            f"the model in {folder} needs at least {format_bytes(held)} of memory, and the budget "
            f"is {format_bytes(budget)}: raise memory"
        )
    return min((budget - held) // 8, _MOST_LOADED_BYTES)


def _write_array(group: zarr.Group, name: str, array: np.ndarray) -> None:
    rows = max(len(next(released_pieces(array), ())), 1)
    chunks = tuple(max(size, 1) for size in (min(rows, len(array)), *array.shape[1:]))
    layout: Any = {"shape": array.shape, "dtype": array.dtype, "chunks": chunks}
    if array.ndim and _is_mapped(name, array):
        layout["compressors"] = QUICK_CODEC  # The driver alone writes these, for every sample.
    stored = group.create_array(name, **layout, config={"write_empty_chunks": True})
    for at, piece in enumerate(released_pieces(array)):
        stored[at * rows : at * rows + len(piece)] = piece


def _read_array(group: zarr.Group, name: str) -> np.ndarray:
    array = _whole(group[name])
    if not _is_mapped(name, array):
        return np.asarray(array[...])
    step = array.chunks[0]
    return join_dense(
        (np.asarray(array[at : at + step]) for at in range(0, array.shape[0], step)), 0
    )


def _is_mapped(name: str, array: zarr.Array | np.ndarray) -> bool:
    return name.startswith("fitted.") and is_huge(array.shape[0])


def _read_large(group: zarr.Group, name: str, room: int) -> np.ndarray | sparse.csr_array:
    view = open_view(group, name)
    pieces = (piece for _, piece in iter_pieces(view if is_sparse(view) else _whole(group[name])))
    return (join_sparse if is_sparse(view) else join_dense)(pieces, room)


def _whole(array: Any) -> zarr.Array:
    if array.size and absent_chunks(array)[0]:
        raise ValueError(f"a chunk of {array.basename} is missing")
    return array


def _released_pieces(matrix: Matrix) -> Iterator[Matrix]:
    for _, piece in iter_pieces(matrix):
        yield piece
        release_pages(matrix)
