"""pandas DataFrames as views: the index gives the ids, and categories are encoded."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmvc.data.categories import Encoding, TextColumn, distinct_names
from dmvc.data.cells import NumberReader, as_text
from dmvc.data.dataset import Dataset
from dmvc.data.join import Part, names_ids, refuse_repeats
from dmvc.errors import InputError


def frame_part(frame: pd.DataFrame, name: str, source: str) -> Part:
    """Return a DataFrame as a view, with its ids and its feature names."""
    notes = []
    if 0 in frame.shape:
        raise InputError(f"{source} is empty: its shape is {frame.shape}")
    if _is_numbered(frame.index) and (key := _id_column(frame)) is not None:
        frame = frame.set_index(key)
        notes.append(f"view {name!r}: the ids are in the column {key!r}")
    ids = index_ids(frame.index, source)
    columns = distinct_names(map(as_text, frame.columns))
    kinds = set(frame.dtypes)
    view: Any
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        view = sparse.csr_array(frame.sparse.to_coo())  # type: ignore[attr-defined]
    elif all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        view = frame.to_numpy(np.result_type(*kinds))
        _refuse_infinity(view, name, ids, columns)
    else:
        view, encoding = _encoded(frame, name, ids, columns)
        columns = encoding.features
        notes += encoding.note(name)
    features = None if _is_numbered(frame.columns) else columns
    return Part(name, source, view, ids, features, numbered=_is_numbered(frame.index), notes=notes)


def index_ids(index: pd.Index, source: str) -> np.ndarray:
    """Return an index as ids: integers stay integers, and all else becomes text."""
    index = index.to_flat_index()
    if index.hasnans:
        raise InputError(f"row {np.argmax(index.isna())} of {source} has no id in its index")
    if index.dtype.kind in "iu":
        return index.to_numpy(np.int64)
    return np.array([key if isinstance(key, str) else as_text(key) for key in index], object)


def aligned_mask(mask: pd.DataFrame, dataset: Dataset) -> np.ndarray:
    """Return a mask in the order of a data set, matched by ids and view names if it has them."""
    if set(mask.columns) == set(dataset.view_names):
        mask = mask[dataset.view_names]
    ids = index_ids(mask.index, "the mask")
    refuse_repeats(ids, "the mask")
    rows = pd.Index(ids).get_indexer(pd.Index(dataset.ids))
    if (rows >= 0).all():
        return mask.to_numpy()[rows]
    if _is_numbered(mask.index) or _is_numbered(pd.Index(dataset.ids)):
        return mask.to_numpy()
    raise InputError(f"the mask has no row for the id {str(dataset.ids[rows.argmin()])!r}")


def _is_numbered(index: pd.Index) -> bool:
    return (
        index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
    )


def _id_column(frame: pd.DataFrame) -> Any:
    """Return the column that was meant as the index: the first, if it is named like ids."""
    first = frame.columns[0]
    named = isinstance(first, str) and names_ids(first) and frame.columns.is_unique
    return first if named and frame.shape[1] > 1 and frame[first].dtype.kind != "f" else None


def _encoded(
    frame: pd.DataFrame, name: str, ids: np.ndarray, columns: list[str]
) -> tuple[np.ndarray, Encoding]:
    def refuse(column: str, row: int, cell: str) -> InputError:
        return InputError(
            f"view {name!r} has {cell!r} at row {ids[row]}, column {column!r}, not a number; "
            "if the column holds categories, convert it with astype('category')"
        )

    numeric = np.array([kind.kind in "biuf" for kind in frame.dtypes])
    numbers = np.full(frame.shape, np.nan)
    numbers[:, numeric] = frame.loc[:, numeric].to_numpy(float, na_value=np.nan)
    reader, categories = NumberReader(f"view {name!r}", "."), {}
    for at in np.flatnonzero(~numeric).tolist():
        declared = isinstance(frame.dtypes.iloc[at], pd.CategoricalDtype)
        cells = np.array([as_text(cell) for cell in frame.iloc[:, at]], object)
        numbers[:, at], is_text = reader.read(cells)
        if declared or is_text.any():
            if not declared and np.isfinite(numbers[:, at]).sum() >= is_text.sum():
                raise refuse(columns[at], int(is_text.argmax()), cells[is_text.argmax()])
            column = TextColumn(columns[at])
            column.add(cells)
            categories[at] = column.categories(name, declared, partial(refuse, columns[at]))
    encoding = Encoding(columns, categories)
    features = encoding.apply(numbers)
    _refuse_infinity(features, name, ids, encoding.features)
    return features, encoding


def _refuse_infinity(values: np.ndarray, name: str, ids: np.ndarray, columns: list[str]) -> None:
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        row, column = divmod(int(infinite.argmax()), values.shape[1])
        raise InputError(
            f"view {name!r} has an infinite value at row {ids[row]}, column {columns[column]!r}"
        )
