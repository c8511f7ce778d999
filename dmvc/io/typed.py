"""Tables whose columns have types: Parquet, and frames of pandas, Polars and pyarrow.

A `TypedTable` gives access to the columns, wherever they lie. The rules for ids, orientation and
class columns are those of text tables, which see it through its `layout`.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmvc.data.encoding import as_text, has_no_value
from dmvc.data.ids import as_ids, id_form
from dmvc.data.limits import MAX_TABLE_COLUMNS, check_count
from dmvc.data.views import Matrix, View, iter_pieces, to_dense, working_dtype
from dmvc.errors import InputError
from dmvc.io.files import require
from dmvc.io.names import JUDGED_COLUMNS, names_ids, names_key
from dmvc.io.on_disk import Scratch
from dmvc.io.text.grids import Grid, Row
from dmvc.io.text.layout import Layout

#: What pandas calls an index without a name, when it stores one.
UNNAMED_INDEX = "__index_level_0__"
#: The fields of a vector of Spark ML.
SPARK_FIELDS = {"type", "size", "indices", "values"}
HEAD_ROWS = 200

_UNNAMED = re.compile(r"__index_level_\d+__|__null_dask_index__")
#: In fewer rows than this, a column of categories or counts may be all distinct by chance.
_FEWEST_TELLING_ROWS = 21


class ColumnType(Enum):
    """What a column holds."""

    INTEGER = auto()
    FLOAT = auto()
    #: Also dates, bytes and whatever else has a spelling.
    TEXT = auto()
    CATEGORY = auto()
    FLOAT_LIST = auto()
    INTEGER_LIST = auto()
    SPARK_VECTOR = auto()
    #: Any other list or record.
    NESTED = auto()


NUMBERS = (ColumnType.INTEGER, ColumnType.FLOAT)
SCALARS = (*NUMBERS, ColumnType.TEXT, ColumnType.CATEGORY)
LISTS = (ColumnType.FLOAT_LIST, ColumnType.INTEGER_LIST)


class TypedTable:
    """A table's columns, which are addressed by their position."""

    #: The table, for messages.
    source: str
    names: list[str]
    types: list[ColumnType]
    #: The columns that are the index of pandas. Its default index is no column.
    index: list[int]
    #: The files that hold it, if it is not in memory.
    files: Sequence[Any] = ()
    #: Whether it came as a frame, which may be just a few new samples to label.
    is_frame = False
    has_column_names = True
    #: Whether pandas described an index for it that no longer fits its rows.
    has_lost_index = False

    def cells(self, columns: Sequence[int], limit: int | None = None) -> list[pd.Series]:
        """Return some columns, or their first `limit` rows."""
        raise NotImplementedError

    def last_cell(self, column: int) -> Any:
        """Return the last cell of a column."""
        raise NotImplementedError

    def numbers(self, columns: Sequence[int], scratch: Scratch) -> View:
        """Return columns of numbers as a matrix. A null is NaN."""
        raise NotImplementedError

    def number_pieces(self, columns: Sequence[int]) -> Iterator[Matrix]:
        """Yield the rows of that matrix, some at a time."""
        return (rows for _, rows in iter_pieces(self.numbers(columns, Scratch())))

    def list_length(self, column: int) -> int:
        """Return the length of the first list in a column, or 0 if none holds anything."""
        raise NotImplementedError

    def vectors(self, column: int, length: int, scratch: Scratch) -> View:
        """Return a column of lists as a matrix. A null list is a row of NaN."""
        raise NotImplementedError

    def check_parts(self, views: Sequence[Sequence[int]], is_picked: bool) -> None:
        """Refuse a table whose parts differ in the columns of these views.

        Unless the columns are `is_picked` by name, one more in a later part is a difference too.
        """

    def scratch(self, usual: Scratch) -> Scratch:
        """Return where the values go if this process reads them."""
        return usual

    @cached_property
    def lists(self) -> list[int]:
        """The columns that hold lists of numbers."""
        return [at for at, kind in enumerate(self.types) if kind in LISTS]

    @cached_property
    def layout(self) -> Layout:
        """The table as the rules for text tables see it."""
        check_count(len(self.names), MAX_TABLE_COLUMNS, "columns", self.source)
        # pandas gives this name to the row names of a CSV file that it has read.
        names = ["" if re.fullmatch(r"Unnamed: \d+", name) else name for name in self.names]
        categorical = [
            names[at] for at, kind in enumerate(self.types) if kind is ColumnType.CATEGORY
        ]
        index = [names[at] for at in self.index]
        grid = Grid(self.source, self._rows, index=index, categorical=categorical)
        return Layout(grid, 1, names, True, self._head(names))

    def is_unnamed_index(self, column: int | None) -> bool:
        """Tell whether a column is an index without a name, as pandas leaves after a filter."""
        return column in self.index and bool(_UNNAMED.fullmatch(self.names[column]))

    def _head(self, names: list[str]) -> np.ndarray:
        """Return the first cells of the columns that may hold ids. The others are blank."""
        judged = [at for at, name in enumerate(names) if self._may_hold_ids(at, name)]
        columns = self.cells(judged, HEAD_ROWS) if judged else []
        n_rows = len(columns[0]) if columns else 0
        head = np.full((n_rows, len(names)), "", object)
        is_telling = n_rows >= _FEWEST_TELLING_ROWS or not self.is_frame
        for at, cells in zip(judged, columns, strict=True):
            is_declared = at in self.index or names_key(names[at])
            is_named = names_ids(names[at])
            # Beside lists, text that repeats is what was embedded.
            may_be_guessed = is_telling and (is_named or not self.lists or cells.is_unique)
            if is_declared or may_be_guessed or (at == 0 and is_named):
                head[:, at] = cells.to_numpy(object)
        return head

    def _may_hold_ids(self, at: int, name: str) -> bool:
        kind = self.types[at]
        if kind not in SCALARS:
            return False
        is_near_edge = at < JUDGED_COLUMNS or at == len(self.names) - 1
        if at in self.index or not name:
            return True
        if (is_near_edge or name[-2:].lower() == "id") and names_ids(name):
            return True
        # Beside lists, whole numbers are not clustered, so there is nothing to warn of.
        is_guessed = kind is ColumnType.TEXT or (kind is ColumnType.INTEGER and not self.lists)
        return is_near_edge and is_guessed

    def _rows(self) -> Iterator[Row]:
        """Yield the header and the rows, for readers of long tables, turned tables and sheets."""
        yield 0, list(self.layout.names)
        # Whole numbers may be ids, which a matrix of floats would round.
        plain = [
            at
            for at, kind in enumerate(self.types)
            if kind is ColumnType.FLOAT or (kind is ColumnType.INTEGER and at >= JUDGED_COLUMNS)
        ]
        plain = [at for at in plain if at not in self.index and not names_ids(self.names[at])]
        others = sorted(set(range(len(self.names))).difference(plain))
        columns = [_plain_cells(cells) for cells in self.cells(others)] if others else []
        pieces = self.number_pieces(plain) if plain else [np.empty((len(columns[0]), 0))]
        start = 0
        for numbers in pieces:
            rows = np.empty((numbers.shape[0], len(self.names)), object)
            rows[:, plain] = to_dense(numbers)
            for at, cells in zip(others, columns, strict=True):
                rows[:, at] = cells[start : start + len(rows)]
            for line, row in enumerate(rows, start + 1):
                yield line, row.tolist()
            start += len(rows)


class FrameTable(TypedTable):
    """A pandas DataFrame. An index other than the default one is its last column."""

    is_frame = True

    def __init__(self, frame: pd.DataFrame, source: str) -> None:
        if 0 in frame.shape:
            raise InputError(f"{source} is empty: its shape is {frame.shape}")
        self._frame = frame
        self.source = source
        self.names = list(map(as_text, frame.columns))
        self.has_column_names = not is_default_index(frame.columns)
        self.types = [
            _number_type(dtype) or _column_type(frame.iloc[:, at])
            for at, dtype in enumerate(frame.dtypes)
        ]
        self.index = []
        if not is_default_index(frame.index):
            name = UNNAMED_INDEX if frame.index.name is None else str(frame.index.name)
            self.index = [len(self.names)]
            self.names.append(f"{name} (index)" if name in self.names else name)
            self.types.append(_number_type(frame.index.dtype) or ColumnType.TEXT)

    def cells(self, columns: Sequence[int], limit: int | None = None) -> list[pd.Series]:
        """Return some columns, or their first `limit` rows."""
        frame = self._frame.iloc[:limit]
        return [
            pd.Series(frame.index.to_flat_index()) if at in self.index else frame.iloc[:, at]
            for at in columns
        ]

    def last_cell(self, column: int) -> Any:
        """Return the last cell of a column."""
        return self.cells([column])[0].iloc[-1]

    def numbers(self, columns: Sequence[int], scratch: Scratch) -> View:
        """Return columns of numbers as a matrix, which is sparse if they all are."""
        is_whole = len(columns) == self._frame.shape[1]
        frame = self._frame if is_whole else self._frame.iloc[:, list(columns)]
        dtypes = set(frame.dtypes)
        if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
            return sparse.csr_array(frame.sparse.to_coo())  # type: ignore[attr-defined]
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return frame.to_numpy(working_dtype(np.result_type(*dtypes)))
        return frame.to_numpy(float, na_value=np.nan)

    def list_length(self, column: int) -> int:
        """Return the length of the first list in a column, or 0 if none holds anything."""
        cells = self._frame.iloc[:, column].dropna()
        return next(filter(None, map(np.size, cells)), 0)

    def vectors(self, column: int, length: int, scratch: Scratch) -> View:
        """Return a column of lists as a matrix. A null list is a row of NaN."""
        cells = self._frame.iloc[:, column]
        rows = np.flatnonzero(cells.notna().to_numpy())
        lists = [np.asarray(cell) for cell in cells.iloc[rows]]
        dtypes = {np.dtype(float) if each.dtype.kind == "O" else each.dtype for each in lists}
        vectors = np.full((len(cells), length), np.nan, np.result_type(np.float32, *dtypes))
        for row, values in zip(rows.tolist(), lists, strict=True):
            if values.shape != (length,):
                raise ragged_list(self.source, self.names[column], row, values.size, length)
            vectors[row] = values
        return vectors


def frame_table(frame: Any, source: str) -> FrameTable:
    """Return a DataFrame of pandas or Polars, or a pyarrow Table, as a typed table."""
    if isinstance(frame, pd.DataFrame):
        return FrameTable(frame, source)
    require("pyarrow", "parquet", source)
    table = FrameTable(frame.to_pandas(), source)
    # pyarrow falls back on the default index where the range that pandas noted does not fit.
    noted = getattr(frame.schema, "pandas_metadata", None) or {}
    ranges = [entry for entry in noted.get("index_columns", ()) if isinstance(entry, dict)]
    table.has_lost_index = not table.index and any(map(is_range_of_ids, ranges))
    return table


def is_range_of_ids(noted: dict[str, Any]) -> bool:
    """Tell whether the range that pandas noted as a table's index is more than its default."""
    return (noted["name"], noted["start"], noted["step"]) != (None, 0, 1)


def as_labels(cells: pd.Series) -> np.ndarray:
    """Return a column of known classes as integers, floats with NaN, or text with None."""
    if _number_type(cells.dtype) is ColumnType.INTEGER and not cells.hasnans:
        return cells.to_numpy(np.int64)
    if _number_type(cells.dtype):
        return cells.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(cells)
    spellings = [None if has_no_value(cell) else as_text(cell) for cell in distinct]
    return np.array([*spellings, None], object)[codes]


def lost_index(source: str) -> str:
    """Return the message for a table whose pandas index was a range, and has since lost rows."""
    return (
        f"the ids of {source} are lost: pandas noted its index as a range, and rows were added or "
        "removed since. Write it with to_parquet(index=True)"
    )


def ragged_list(source: str, column: str, row: int, found: int, length: int) -> InputError:
    """Return the error for a list that has another length than the first."""
    return InputError(
        f"row {row} of {source} has a list of {found} numbers in the column {column!r}, whose "
        f"first list has {length}; a missing view is a null, and "
        f"--drop-column {shlex.quote(column)} leaves the column out"
    )


def is_default_index(index: pd.Index) -> bool:
    """Tell whether an index, or the columns of a frame, are just 0, 1, 2 and so on."""
    is_unnamed_integers = index.name is None and index.dtype.kind in "iu"
    return is_unnamed_integers and index.equals(pd.RangeIndex(len(index)))


def _number_type(dtype: Any) -> ColumnType | None:
    if dtype.kind in "biu":
        return ColumnType.INTEGER
    return ColumnType.FLOAT if dtype.kind == "f" else None


def _column_type(cells: pd.Series) -> ColumnType:
    """Return the type of a column whose dtype is not one of numbers, by its first cells."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return ColumnType.CATEGORY
    first = cells.dropna()[:HEAD_ROWS].tolist()
    if first and isinstance(first[0], dict):
        return ColumnType.SPARK_VECTOR if set(first[0]) == SPARK_FIELDS else ColumnType.NESTED
    if not first or not isinstance(first[0], list | tuple | np.ndarray):
        return ColumnType.TEXT
    values = [value for cell in first[:20] for value in np.atleast_1d(np.array(cell, object))[:20]]
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held in ("floating", "mixed-integer-float", "decimal", "empty"):
        return ColumnType.FLOAT_LIST
    return ColumnType.INTEGER_LIST if held in ("integer", "boolean") else ColumnType.NESTED


def _plain_cells(cells: pd.Series) -> np.ndarray:
    """Return a column as numbers and text, with "" for a null."""
    is_known = cells.notna().to_numpy()
    plain = np.full(len(cells), "", object)
    if cells.dtype.kind == "O" and id_form(cells[:HEAD_ROWS]) in ("uuid", "hex"):
        plain[is_known] = as_ids(cells[is_known], id_form(cells[:HEAD_ROWS]), "a column of bytes")
    else:
        known = cells[is_known].tolist()
        plain[is_known] = [c if isinstance(c, int | float | str) else str(c) for c in known]
    return plain
