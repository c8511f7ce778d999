"""Read columns of a Parquet file as arrays, in bounded memory and in few requests."""

import tempfile
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmvc.data.chunks import stored_dtype
from dmvc.errors import InputError
from dmvc.io.parquet.files import File
from dmvc.io.typed import SPARK_FIELDS, UNNAMED_INDEX, ColumnType, lost_index, ragged_list

_BATCH_BYTES = 2**24
#: Lists are decoded this much at a time, which stays in the processor's cache.
_LIST_BATCH_BYTES = 2**20
_BAND_BYTES = 2**25
#: Columns are turned into rows this many at a time, which stay in the processor's cache.
_TURNED_AT_ONCE = 64


class Span(NamedTuple):
    """Consecutive row groups of a file."""

    file: File
    groups: range
    #: The number of the file's rows that come before these.
    start: int
    n_rows: int


class Allowance(NamedTuple):
    """What one reader of a table with many columns may use."""

    #: The bytes of values that it may hold.
    room: int
    #: Where more than that waits. None means the system's folder for temporary files.
    folder: Any = None
    #: Whether it may decode columns side by side, since there are cores that no task uses.
    use_threads: bool = False


def column_type(declared: pa.DataType) -> ColumnType:
    """Return what a column holds. One of nothing but nulls counts as floats."""
    types = pa.types
    if types.is_dictionary(declared):
        return ColumnType.CATEGORY
    stored = _storage_type(declared)
    if types.is_integer(stored) or types.is_boolean(stored):
        return ColumnType.INTEGER
    if types.is_floating(stored) or types.is_decimal(stored) or types.is_null(stored):
        return ColumnType.FLOAT
    if types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored):
        lists = {
            ColumnType.FLOAT: ColumnType.FLOAT_LIST,
            ColumnType.INTEGER: ColumnType.INTEGER_LIST,
        }
        return lists.get(column_type(stored.value_type), ColumnType.NESTED)
    if types.is_struct(stored) and {field.name for field in stored} == SPARK_FIELDS:
        return ColumnType.SPARK_VECTOR
    return ColumnType.NESTED if types.is_nested(stored) else ColumnType.TEXT


def narrow_dtype(declared: Sequence[pa.DataType]) -> np.dtype:
    """Return the smallest type that holds the numbers in columns of these types."""
    stored = {_storage_type(kind) for kind in set(declared)}
    values = {_storage_type(getattr(kind, "value_type", kind)) for kind in stored} - {pa.null()}
    if any(kind != pa.float32() and kind.bit_width > 16 for kind in values):
        return np.dtype(np.float64)
    return np.result_type(bool, *(stored_dtype(kind.to_pandas_dtype()) for kind in values))


def index_entries(schema: pa.Schema) -> list[Any]:
    """Return what pandas had as the index: names of columns, or the description of a range."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def noted_range(schema: pa.Schema) -> dict[str, Any] | None:
    """Return the range that pandas had as the index. It notes one and stores no column."""
    return next((entry for entry in index_entries(schema) if isinstance(entry, dict)), None)


def range_name(noted: dict[str, Any]) -> str:
    """Return the name of the column that stands for such a range."""
    return UNNAMED_INDEX if noted["name"] is None else str(noted["name"])


def range_values(noted: dict[str, Any]) -> range:
    """Return the ids that such a range stands for."""
    return range(noted["start"], noted["stop"], noted["step"])


def read_cells(span: Span, names: Sequence[str], limit: int | None = None) -> list[pd.Series]:
    """Return some columns of a span, or their first `limit` rows."""
    n_rows = min(span.n_rows, limit or span.n_rows)
    with span.file.open(whole_chunks=limit is None) as opened:
        schema = opened.schema_arrow
        stored = [name for name in names if schema.get_field_index(name) >= 0]
        if limit is None:
            table = opened.read_row_groups(span.groups, stored, use_threads=False)
        else:
            table = _first_rows(opened, span, stored, n_rows)
        return [
            _as_series(table[name]) if name in stored else _range_cells(opened, span, name, n_rows)
            for name in names
        ]


def read_numbers(
    span: Span, names: Sequence[str], dtype: np.dtype, allowance: Allowance
) -> Iterator[np.ndarray]:
    """Yield columns of numbers as matrices of consecutive rows.

    pyarrow holds a page and a dictionary of every column that it is reading, which for a wide
    table is most of a row group. So the columns are read in bands, each in one request. If there
    is no room for the whole span, the bands wait in a temporary file.
    """
    room = allowance.room
    column_bytes = span.n_rows * dtype.itemsize
    band_width = max(min(room // 2, _BAND_BYTES) // column_bytes, 1)
    firsts = range(0, len(names), band_width)
    bands = [names[first : first + band_width] for first in firsts]
    matrices = _read_bands(span, bands, dtype, allowance.use_threads)
    if len(names) * column_bytes <= room:
        rows = np.empty((span.n_rows, len(names)), dtype)
        for first, matrix in zip(firsts, matrices, strict=True):
            rows[:, first : first + band_width] = matrix
        yield rows
        return
    step = max(min(room, _BATCH_BYTES) // (len(names) * dtype.itemsize), 1)
    with tempfile.TemporaryFile(dir=allowance.folder) as waiting:
        for matrix in matrices:
            waiting.write(matrix.data)
        for start in range(0, span.n_rows, step):
            rows = np.empty((min(step, span.n_rows - start), len(names)), dtype)
            for first, band in zip(firsts, bands, strict=True):
                waiting.seek(first * column_bytes + start * len(band) * dtype.itemsize)
                values = np.frombuffer(waiting.read(len(rows) * len(band) * dtype.itemsize), dtype)
                rows[:, first : first + len(band)] = values.reshape(len(rows), len(band))
            yield rows


def read_vectors(span: Span, name: str, length: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield a column of lists as matrices of consecutive rows. A null becomes NaN."""
    step = max(_LIST_BATCH_BYTES // (length * dtype.itemsize), 64)
    start = span.start
    with span.file.open(request_bytes=_BATCH_BYTES // 2) as opened:
        for batch in opened.iter_batches(step, span.groups, [name], use_threads=False):
            lists = _storage(batch.column(0))
            if lists.null_count == len(lists):
                yield np.full((len(lists), length), np.nan, dtype)
            else:
                lengths = pc.fill_null(pc.list_value_length(lists), length).to_numpy()
                for row in np.flatnonzero(lengths != length)[:1]:
                    raise ragged_list(span.file.name, name, start + row, lengths[row], length)
                yield _as_matrix(lists, length, dtype)
            start += len(lists)


def first_list_length(file: File, name: str) -> int:
    """Return the length of the first list with anything in it, or 0 if a file has none."""
    with file.open() as opened:
        for batch in opened.iter_batches(256, columns=[name], use_threads=False):
            lists = _storage(batch.column(0)).drop_null()
            lengths = pc.list_value_length(lists).to_pylist() if len(lists) else []
            if any(lengths):
                return next(filter(None, lengths))
    return 0


def _first_rows(opened: Any, span: Span, names: list[str], n_rows: int) -> pa.Table | None:
    batches: list[pa.RecordBatch] = []
    if not names:
        return None
    for batch in opened.iter_batches(n_rows, span.groups, names, use_threads=False):
        batches.append(batch)
        if sum(map(len, batches)) >= n_rows:
            break
    return pa.Table.from_batches(batches).slice(0, n_rows)


def _range_cells(opened: Any, span: Span, name: str, n_rows: int) -> pd.Series:
    noted = noted_range(opened.schema_arrow)
    if noted is None or range_name(noted) != name:
        raise InputError(f"{span.file.name} has no column {name!r}, unlike its table's first file")
    if len(range_values(noted)) != opened.metadata.num_rows:
        raise InputError(lost_index(span.file.name))
    own = range_values(noted)[span.start : span.start + n_rows]
    return pd.Series(np.arange(own.start, own.stop, own.step))


def _read_bands(
    span: Span, bands: Sequence[Sequence[str]], dtype: np.dtype, use_threads: bool
) -> Iterator[np.ndarray]:
    with span.file.open(whole_chunks=True) as opened:
        for names in bands:
            table = opened.read_row_groups(span.groups, names, use_threads=use_threads)
            columns = table.select(names).columns
            rows = np.empty((span.n_rows, len(names)), dtype)
            for at in range(0, len(names), _TURNED_AT_ONCE):
                some = columns[at : at + _TURNED_AT_ONCE]
                rows[:, at : at + len(some)] = np.array([_as_floats(c, dtype) for c in some]).T
            yield rows


def _as_matrix(lists: pa.Array, length: int, dtype: np.dtype) -> np.ndarray:
    rows = _as_floats(lists.flatten(), dtype).reshape(-1, length)
    if not lists.null_count:
        return rows
    spread = np.full((len(lists), length), np.nan, dtype)
    spread[lists.is_valid().to_numpy(zero_copy_only=False)] = rows
    return spread


def _as_floats(cells: Any, dtype: np.dtype) -> np.ndarray:
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False).astype(dtype, copy=False)


def _as_series(cells: pa.ChunkedArray) -> pd.Series:
    stored = _storage_type(cells.type)
    series = cells.cast(stored).to_pandas()
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        return series.map(lambda cell: str(uuid.UUID(bytes=cell)), na_action="ignore")
    return series


def _storage(cells: pa.Array) -> pa.Array:
    return getattr(cells, "storage", cells)


def _storage_type(declared: pa.DataType) -> pa.DataType:
    """Return the type in which values are stored, under a dictionary or an extension type."""
    stored = getattr(declared, "storage_type", declared)
    return stored.value_type if pa.types.is_dictionary(stored) else stored
