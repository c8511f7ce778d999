"""Parquet files as one typed table, cut into spans that this process or a worker can read."""

import itertools
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dmvc.data.encoding import listed
from dmvc.data.ids import IdForm, as_ids, with_id_dtype
from dmvc.data.views import View
from dmvc.errors import DataWarning, InputError
from dmvc.io.on_disk import Scratch
from dmvc.io.options import ReadOptions
from dmvc.io.parquet import reading
from dmvc.io.parquet.files import File, may_be_parquet, parquet_files
from dmvc.io.parquet.reading import Allowance, Span, column_type, narrow_dtype
from dmvc.io.schema import Schema, find_schema
from dmvc.io.text.grids import Grid
from dmvc.io.text.selection import id_columns
from dmvc.io.typed import LISTS, NUMBERS, ColumnType, TypedTable, as_labels, is_range_of_ids

#: A column of nothing but nulls has no type, so up to this many files are searched for one.
_MOST_UNTYPED_FILES = 100
#: What this process reads at a time, where it reads a table itself.
_ROOM = 2**24
#: Files of more bytes than this are then read into a temporary file.
_MOST_LOADED_BYTES = 2**25
_FLOAT32 = np.dtype(np.float32)


class Footer(NamedTuple):
    """What a file says of itself."""

    group_rows: list[int]
    #: The smallest type that each matrix of an `Expected` needs.
    dtypes: list[np.dtype]


@dataclass(frozen=True)
class Expected:
    """The columns that every file of a table must have."""

    source: str
    #: For each matrix to be read: its columns, and whether they are one column of lists.
    matrices: list[tuple[list[str], bool]]
    #: If given, any other column that would be clustered is an error.
    known: Collection[str] | None = None

    def footer(self, file: File) -> Footer:
        """Read a file's footer, and refuse a file whose columns are not those of the table."""
        with file.open() as opened:
            schema = opened.schema_arrow
            about = opened.metadata
        if not about.num_rows:
            return Footer([], [narrow_dtype([])] * len(self.matrices))
        declared = dict(zip(schema.names, schema.types, strict=True))
        odd = [
            name
            for names, is_list in self.matrices
            for name in names
            if name not in declared or not _holds_numbers(declared[name], is_list)
        ]
        odd += self._unexpected(schema)
        if odd:
            raise InputError(
                f"{file.name} and the first file of {self.source} differ in {listed(odd)}; "
                "--keep-columns picks the columns to read"
            )
        rows = [about.row_group(at).num_rows for at in range(about.num_row_groups)]
        dtypes = [narrow_dtype([declared[name] for name in names]) for names, _ in self.matrices]
        return Footer(rows, dtypes)

    def _unexpected(self, schema: pa.Schema) -> list[str]:
        if self.known is None:
            return []
        others = [each for each in schema if each.name not in self.known]
        if any(is_list for _, is_list in self.matrices):
            others = [each for each in others if column_type(each.type) is ColumnType.FLOAT_LIST]
        index = reading.index_entries(schema) if others else []
        return [each.name for each in others if each.name not in index]


@dataclass(frozen=True)
class ViewReader:
    """What a worker needs to read one view of a table."""

    #: Among the views of the data set.
    position: int
    name: str
    columns: list[str]
    list_length: int | None
    features: list[str] | None
    kind: str | None
    #: The type in the store, once all footers have been read.
    dtype: np.dtype = _FLOAT32

    @property
    def width(self) -> int:
        """The number of features."""
        return self.list_length or len(self.columns)

    @property
    def row_bytes(self) -> int:
        """The size of one sample's values, as they are read."""
        return self.width * self._read_dtype.itemsize

    @property
    def _read_dtype(self) -> np.dtype:
        return self.dtype if self.dtype.kind == "f" else _FLOAT32  # Nulls need NaN.

    def values(self, span: Span, allowance: Allowance) -> Iterator[np.ndarray]:
        """Yield the rows of a span, some at a time."""
        if self.list_length:
            return reading.read_vectors(span, self.columns[0], self.list_length, self._read_dtype)
        return reading.read_numbers(span, self.columns, self._read_dtype, allowance)


@dataclass(frozen=True)
class TableReader:
    """What a worker needs to read a table. Tables with equal readers can be read as one."""

    source: str = field(compare=False)
    expected: Expected = field(compare=False)
    views: list[ViewReader]
    id_column: str | None
    id_form: IdForm | None
    label_column: str | None
    label_type: ColumnType | None
    #: The type in which the ids of all tables are compared.
    id_dtype: np.dtype | None = None

    def keys(self, span: Span) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the ids and the known classes of some rows, or None for what the table lacks."""
        names = [name for name in (self.id_column, self.label_column) if name is not None]
        cells = reading.read_cells(span, list(dict.fromkeys(names))) if names else []
        ids = None
        if self.id_form is not None and self.id_dtype is not None:
            ids = as_ids(cells[0], self.id_form, span.file.name, span.start)
            ids = with_id_dtype(ids, self.id_dtype, self.source)
        return ids, None if self.label_column is None else as_labels(cells[-1])


class ParquetTable(TypedTable):
    """The rows of some Parquet files, with the columns of the first file that has any."""

    def __init__(self, files: Sequence[File], source: str) -> None:
        self.files = list(files)
        self.source = source
        #: The numbers of row groups and of rows of the files that have been opened.
        self._shapes: dict[File, tuple[int, int]] = {}
        schema, n_rows, declared = self._first_schema()
        if len(declared) < len(schema):
            raise InputError(f"{source} has two columns of one name")
        self.names = list(declared)
        self.types = list(map(column_type, declared.values()))
        self.index = [self.names.index(e) for e in reading.index_entries(schema) if e in self.names]
        noted = reading.noted_range(schema)
        if noted and is_range_of_ids(noted) and reading.range_name(noted) not in self.names:
            self.has_lost_index = len(reading.range_values(noted)) != n_rows
            if not self.has_lost_index:
                self.index = [len(self.names)]
                self.names.append(reading.range_name(noted))
                self.types.append(ColumnType.INTEGER)
        if self._has_restarting_index():
            self.forget_index()

    def forget_index(self) -> None:
        """Drop an index without a name, which has been found to count only the rows."""
        if self.index and self.is_unnamed_index(self.index[0]):
            at = self.index.pop()
            del self.names[at], self.types[at]

    def cells(self, columns: Sequence[int], limit: int | None = None) -> list[pd.Series]:
        """Return some columns, or their first `limit` rows."""
        names = [self.names[at] for at in columns]
        parts: list[list[pd.Series]] = []
        for span in self._whole_files():
            try:
                parts.append(reading.read_cells(span, names, limit))
            except InputError:
                # A column that is only looked at may be absent from later files.
                if limit is None or not parts:
                    raise
                break
            if limit is not None:
                limit -= len(parts[-1][0])
                if not limit:
                    break
        return [_concatenated(own) for own in zip(*parts, strict=True)]

    def last_cell(self, column: int) -> Any:
        """Return the last cell of a column."""
        for file in reversed(self.files):
            footer = Expected(self.source, []).footer(file)
            for spans in cut_pieces([file], [footer], 1)[-1:]:
                return reading.read_cells(spans[-1], [self.names[column]])[0].iloc[-1]
        return None

    def numbers(self, columns: Sequence[int], scratch: Scratch) -> View:
        """Return columns of numbers as a matrix. A null is NaN."""
        return scratch.collect(self.number_pieces(columns), self.source)

    def number_pieces(self, columns: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the rows of that matrix, some at a time."""
        names = [self.names[at] for at in columns]
        spans, dtype = self._spans(names, len(names), is_list=False)
        for span in spans:
            yield from reading.read_numbers(span, names, dtype, Allowance(_ROOM))

    def list_length(self, column: int) -> int:
        """Return the length of the first list in a column, or 0 if none holds anything."""
        lengths = (
            reading.first_list_length(s.file, self.names[column]) for s in self._whole_files()
        )
        return next(filter(None, lengths), 0)

    def vectors(self, column: int, length: int, scratch: Scratch) -> View:
        """Return a column of lists as a matrix. A null list is a row of NaN."""
        name = self.names[column]
        spans, dtype = self._spans([name], length, is_list=True)
        pieces = (reading.read_vectors(span, name, length, dtype) for span in spans)
        return scratch.collect(itertools.chain.from_iterable(pieces), self.source)

    def check_parts(self, views: Sequence[Sequence[int]], is_picked: bool) -> None:
        """Refuse a table whose files differ in the columns of these views."""
        expected = self._expected(views, is_picked)
        for file in self.files if len(self.files) > 1 else ():
            expected.footer(file)

    def scratch(self, usual: Scratch) -> Scratch:
        """Return where the values go if this process reads them: to disk, if they are many."""
        is_large = sum(file.size for file in self.files) > _MOST_LOADED_BYTES
        return Scratch(usual.new_folder()) if is_large else usual

    def reader(self, schema: Schema, positions: dict[str, int]) -> TableReader:
        """Return what a worker needs of a schema. `positions` are those of all views, by name."""
        views = [
            ViewReader(
                positions[view.name],
                view.name,
                [self.names[at] for at in view.columns],
                view.list_length,
                schema.feature_names(view),
                view.kind,
            )
            for view in schema.views
        ]
        ids = schema.id_column
        labels = schema.label_column
        return TableReader(
            self.source,
            self._expected([view.columns for view in schema.views], schema.is_picked),
            views,
            None if ids is None else self.names[ids],
            schema.id_form,
            None if labels is None else self.names[labels],
            None if labels is None else self.types[labels],
        )

    def _expected(self, views: Sequence[Sequence[int]], is_picked: bool) -> Expected:
        matrices = []
        for columns in views:
            names = [self.names[at] for at in columns if self.types[at] in (*NUMBERS, *LISTS)]
            matrices.append((names, self.types[columns[0]] in LISTS))
        return Expected(self.source, matrices, None if is_picked else set(self.names))

    def _spans(self, names: list[str], width: int, is_list: bool) -> tuple[list[Span], np.dtype]:
        footers = list(map(Expected(self.source, [(names, is_list)]).footer, self.files))
        dtype = np.result_type(_FLOAT32, *{footer.dtypes[0] for footer in footers})
        pieces = cut_pieces(self.files, footers, max(_ROOM // (width * dtype.itemsize), 1))
        return [span for spans in pieces for span in spans], dtype

    def _whole_files(self) -> Iterator[Span]:
        for file in self.files:
            if file not in self._shapes:
                with file.open() as opened:
                    self._shapes[file] = opened.num_row_groups, opened.metadata.num_rows
            n_groups, n_rows = self._shapes[file]
            if n_rows:
                yield Span(file, range(n_groups), 0, n_rows)

    def _first_schema(self) -> tuple[pa.Schema, int, dict[str, pa.DataType]]:
        """Return the schema and length of the first file with rows, and each column's type."""
        found = None
        for span in itertools.islice(self._whole_files(), _MOST_UNTYPED_FILES):
            with span.file.open() as opened:
                schema = opened.schema_arrow
            own = dict(zip(schema.names, schema.types, strict=True))
            found = found or (schema, span.n_rows, own)
            declared = found[2]
            untyped = [name for name, kind in declared.items() if pa.types.is_null(kind)]
            declared.update({name: own[name] for name in untyped if name in own})
            if not any(pa.types.is_null(declared[name]) for name in untyped):
                break
        if found is None:
            raise InputError(f"{self.source} has no rows")
        return found

    def _has_restarting_index(self) -> bool:
        """Tell whether the index counts each file's rows from 0, as that of Dask often does."""
        if len(self.index) != 1 or not self.is_unnamed_index(self.index[0]):
            return False
        name = self.names[self.index[0]]
        spans = list(itertools.islice(self._whole_files(), 2))
        if self.types[self.index[0]] is not ColumnType.INTEGER or len(spans) < 2:
            return False
        starts = [reading.read_cells(span, [name], 1)[0].iloc[0] for span in spans]
        return starts == [0, 0]


def read_column(path: str, name: str, options: ReadOptions, view: str) -> pd.Series | None:
    """Return one column of a view's table by its ids, or None if it is no Parquet or has none."""
    files = parquet_files(path) if may_be_parquet(path) else []
    if not files:
        return None
    table = ParquetTable(files, path)
    at = table.layout.find(name)
    if at is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # Reading the view has given them.
        [(id_column, _)] = id_columns([(view, table.layout)], options)
    schema = find_schema(view, table, id_column, (), options)
    [cells] = table.cells([at])
    return cells if schema.id_column is None else cells.set_axis(schema.ids())


def parquet_grid(path: str) -> Grid:
    """Return the cells of a Parquet table that goes with the views, such as a sample sheet."""
    return ParquetTable(parquet_files(path), path).layout.grid


def cut_pieces(files: Sequence[File], footers: Sequence[Footer], rows: int) -> list[list[Span]]:
    """Gather row groups, also of several files, into pieces of up to about this many rows."""
    pieces: list[list[Span]] = []
    room = 0
    for file, footer in zip(files, footers, strict=True):
        start = 0
        for group, count in enumerate(footer.group_rows):
            if count > room or not pieces:
                pieces.append([])
                room = rows
            spans = pieces[-1]
            if spans and group:
                last = spans[-1]
                groups = range(last.groups.start, group + 1)
                spans[-1] = Span(file, groups, last.start, last.n_rows + count)
            else:
                spans.append(Span(file, range(group, group + 1), start, count))
            start += count
            room -= count
    filled = ([span for span in spans if span.n_rows] for spans in pieces)
    return [spans for spans in filled if spans]


def _holds_numbers(declared: pa.DataType, is_list: bool) -> bool:
    return pa.types.is_null(declared) or column_type(declared) in (LISTS if is_list else NUMBERS)


def _concatenated(parts: Sequence[pd.Series]) -> pd.Series:
    """Join the cells of several files. Cells of different types stay what they are."""
    if len({part.dtype for part in parts}) > 1 and any(part.dtype.kind != "i" for part in parts):
        parts = [part.astype(object) for part in parts]
    return pd.concat(parts, ignore_index=True)
