"""The use of each column of a typed table: its ids, its known classes, and the views it makes."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dmvc.data.encoding import distinct_names, listed
from dmvc.data.ids import IdForm, as_ids, id_form
from dmvc.errors import InputError
from dmvc.io.names import JUDGED_COLUMNS, names_key
from dmvc.io.options import ReadOptions
from dmvc.io.typed import HEAD_ROWS, LISTS, SCALARS, ColumnType, TypedTable, lost_index

_TOKENS = re.compile(r"(.*_)?(ids|tokens|mask)", re.IGNORECASE)
#: What to add to the error for an id that a typed table repeats.
OTHER_IDS = "; --id-column names another column of ids, or none"


@dataclass(frozen=True)
class ViewColumns:
    """The columns that make one view: a column of lists, or any number of others."""

    name: str
    columns: list[int]
    #: The length of the lists, if the view is a column of them.
    list_length: int | None = None
    #: An entry of `Dataset.kinds`.
    kind: str | None = None
    #: The entry of ``--views`` that asks for it.
    asked_as: str = ""

    @property
    def width(self) -> int:
        """The number of features, before any categories are encoded."""
        return self.list_length or len(self.columns)


@dataclass(eq=False)
class Schema:
    """The use of each column of a typed table."""

    name: str
    table: TypedTable
    id_column: int | None
    label_column: int | None
    #: The columns that the options, or the rules for all tables, leave out.
    left_out: Collection[int]
    views: list[ViewColumns] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Whether the default index of a frame stands in for ids.
    is_numbered: bool = False
    #: Whether the options name the columns to read, so that no others matter.
    is_picked: bool = False

    @cached_property
    def id_form(self) -> IdForm | None:
        """How its ids are kept, if it has a column of them."""
        if self.id_column is None:
            return None
        return id_form(self.table.cells([self.id_column], HEAD_ROWS)[0])

    @property
    def id_name(self) -> str:
        """The name of the id column, which is empty for an index without one."""
        if self.id_column is None or self.table.is_unnamed_index(self.id_column):
            return ""
        return self.table.layout.names[self.id_column]

    def check_parts(self) -> None:
        """Refuse a table whose files differ in the columns that matter."""
        self.table.check_parts([view.columns for view in self.views], self.is_picked)

    def ids(self, limit: int | None = None) -> np.ndarray:
        """Read the ids of a table that has a column of them, or the first `limit`."""
        assert self.id_column is not None and self.id_form is not None
        [cells] = self.table.cells([self.id_column], limit)
        return as_ids(cells, self.id_form, self.table.source)

    def column_names(self, view: ViewColumns) -> list[str]:
        """Return the names of a view's columns, which ``--keep-columns`` may have changed."""
        names = self.table.layout.names
        return [names[at] or f"column{at + 1}" for at in view.columns]

    def feature_names(self, view: ViewColumns) -> list[str] | None:
        """Return the names of a view's features, before any categories are encoded."""
        if view.list_length or not self.table.has_column_names:
            return None
        return distinct_names(self.column_names(view))


def find_schema(
    name: str,
    table: TypedTable,
    id_column: int | None,
    left_out: Collection[int],
    options: ReadOptions,
) -> Schema:
    """Return a table's schema, still without its views, given what the shared rules found."""
    layout = table.layout
    if id_column is not None and table.types[id_column] not in SCALARS:
        if options.of("id_column", name) is not None:
            raise InputError(f"the column {table.names[id_column]!r} of {table.source} has no ids")
        id_column = None
    if id_column is None and table.has_lost_index and not _is_told_of_ids(name, options):
        raise InputError(lost_index(table.source) + ", or say --id-column none")
    label = None if options.class_column is None else layout.find(options.class_column)
    dropped = {layout.find(column) for column in options.drop_columns} - {None}
    return Schema(name, table, id_column, label, {*left_out, *dropped})  # type: ignore[arg-type]


def view_choices(name: str, table: TypedTable) -> list[str]:
    """Return the entries of ``--views`` that pick from a table."""
    columns = [table.names[at] for at in table.lists]
    return [name, *columns, *(f"{name}.{column}" for column in columns)]


def choose_views(schemas: Sequence[Schema], others: Collection[str], options: ReadOptions) -> None:
    """Give each table its views. `others` are the names of the inputs that are not typed."""
    _question_ids(schemas, len({*others, *(schema.name for schema in schemas)}) > 1, options)
    owners = {(s.name, s.table.names[at]) for s in schemas for at in s.table.lists}
    counts = Counter(column for _, column in owners)
    taken = {*others, *(schema.name for schema in schemas)}
    taken.update(column for column, count in counts.items() if count > 1)
    for schema in schemas:
        _choose_views(schema, taken, options)


def _choose_views(schema: Schema, taken: Collection[str], options: ReadOptions) -> None:
    """Each list of floats is a view. Beside lists, other columns are one more only on request."""
    table = schema.table
    aside = {schema.id_column, schema.label_column, *schema.left_out, *table.index}
    free = [at for at in range(len(table.names)) if at not in aside]
    has_lists = any(table.types[at] in LISTS for at in free)
    views = _picked_lists(schema, taken, options)
    is_whole = schema.name in options.views or not options.views
    if is_whole:
        picked = {view.columns[0] for view in views}
        requested = _requested(schema, free, options) if has_lists else free
        _refuse_records(table, free, requested)
        lists = _usable_lists(table, free, requested) if has_lists else {}
        scalars = [at for at in requested if table.types[at] in SCALARS]
        is_alone = len(lists) == 1 and not scalars
        for at, length in lists.items():
            if at not in picked:
                name = schema.name if is_alone else _list_name(schema, at, taken)
                views.append(_list_view(table, at, length, name, schema.name))
        if scalars:
            views.append(ViewColumns(schema.name, scalars, asked_as=schema.name))
    if not views:
        raise InputError(f"{table.source} has no column of data, only {listed(table.names)}")
    schema.views = views
    schema.is_picked = not is_whole or options.of("keep_columns", schema.name) is not None
    schema.notes = [*table.layout.notes, *_notes(schema, free)]


def _picked_lists(
    schema: Schema, taken: Collection[str], options: ReadOptions
) -> list[ViewColumns]:
    """Return the columns of lists that ``--views`` names."""
    table = schema.table
    views = []
    for at in table.lists:
        column = table.names[at]
        spellings = (column, f"{schema.name}.{column}")
        entries = [each for each in options.views if each in spellings and each != schema.name]
        if entries:
            length = table.list_length(at)
            if not length:
                raise InputError(f"the column {column!r} of {table.source} has no numbers")
            views.append(_list_view(table, at, length, _list_name(schema, at, taken), entries[0]))
    return views


def _requested(schema: Schema, free: list[int], options: ReadOptions) -> list[int]:
    """Return the columns that ``--keep-columns`` or ``--categorical`` asks for."""
    table = schema.table
    keep = options.of("keep_columns", schema.name)
    named = {table.layout.find(column) for column in options.categorical}
    return [at for at in free if at in named or (keep and re.search(keep, table.names[at]))]


def _usable_lists(table: TypedTable, free: list[int], requested: list[int]) -> dict[int, int]:
    """Return the columns of lists that are views, with their lengths."""
    wanted = [at for at in free if table.types[at] is ColumnType.FLOAT_LIST or at in requested]
    lengths = {at: table.list_length(at) for at in wanted if table.types[at] in LISTS}
    lengths = {at: length for at, length in lengths.items() if length}
    if lengths:
        return lengths
    # One list of whole numbers may be a quantised embedding, or counts. Several are tokens.
    whole = [at for at in free if table.types[at] is ColumnType.INTEGER_LIST]
    names = [table.names[at] for at in whole]
    if len(whole) > 1 or any(map(_TOKENS.fullmatch, names)):
        raise InputError(
            f"{table.source} has no list of floats, and its lists of whole numbers "
            f"({listed(names)}) may be tokens; pick those that are features with --views"
        )
    lengths = {at: table.list_length(at) for at in whole}
    if not any(lengths.values()):
        empty = listed(table.names[at] for at in free if table.types[at] in LISTS)
        raise InputError(
            f"the lists in {empty} of {table.source} are all null or empty; to cluster its other "
            "columns, name them with --keep-columns"
        )
    return lengths


def _refuse_records(table: TypedTable, free: list[int], requested: list[int]) -> None:
    for at in free:
        where = f"the column {table.names[at]!r} of {table.source}"
        way_out = f"leave it out with --drop-column {shlex.quote(table.names[at])}"
        if table.types[at] is ColumnType.SPARK_VECTOR:
            raise InputError(
                f"{where} holds vectors of Spark ML; write them as lists with "
                f"pyspark.ml.functions.vector_to_array, or {way_out}"
            )
        if table.types[at] is ColumnType.NESTED and at in requested:
            raise InputError(f"{where} holds records, or lists that are not of numbers; {way_out}")


def _list_name(schema: Schema, at: int, taken: Collection[str]) -> str:
    column = schema.table.names[at]
    return f"{schema.name}.{column}" if column in taken else column


def _list_view(table: TypedTable, at: int, length: int, name: str, asked_as: str) -> ViewColumns:
    kind = "embedding" if table.types[at] is ColumnType.FLOAT_LIST else None
    return ViewColumns(name, [at], length, kind, asked_as)


def _notes(schema: Schema, free: list[int]) -> list[str]:
    table = schema.table
    facts = []
    if schema.id_column is not None and schema.id_column not in table.index:
        facts.append(f"the ids are in {table.names[schema.id_column]!r}")
    for view in schema.views:
        if view.list_length:
            column = table.names[view.columns[0]]
            facts.append(f"view {view.name!r} is the {view.width:,} numbers in {column!r}")
    used = {at for view in schema.views for at in view.columns}
    unused = [table.names[at] for at in free if at not in used]
    if unused:
        facts.append(f"left out {listed(unused)} (see --keep-columns and --id-column)")
    return [f"{table.source}: {'; '.join(facts)}"] if facts else []


def _question_ids(schemas: Sequence[Schema], is_joined: bool, options: ReadOptions) -> None:
    """Refuse a join on what may be row numbers, where a table has other ids to offer."""
    open_schemas = [each for each in schemas if not _is_told_of_ids(each.name, options)]
    on_row_numbers = [each for each in open_schemas if _is_row_numbers(each.table, each.id_column)]
    for schema in open_schemas if is_joined else ():
        table = schema.table
        if table.lists:
            _refuse_rival_ids(schema)
        has_row_numbers = any(_is_row_numbers(table, at) for at in table.index)
        if on_row_numbers and has_row_numbers and schema not in on_row_numbers:
            raise InputError(
                f"{on_row_numbers[0].table.source} has only an index without a name for its ids, "
                f"and {table.source} has such an index and the column {schema.id_name!r}; name the "
                "indexes, or say which is meant with --id-column"
            )
    # A frame's default index joins with the indexes of others, such as those of its subsets.
    has_id_columns = any(each.id_column not in (None, *each.table.index) for each in schemas)
    for schema in open_schemas:
        is_bare = schema.table.is_frame and schema.id_column is None and not has_id_columns
        schema.is_numbered = is_bare and not schema.table.index


def _refuse_rival_ids(schema: Schema) -> None:
    """Refuse a column that may as well hold the ids. Beside lists it would go unnoticed."""
    table = schema.table
    chosen = schema.id_column
    is_weak = chosen is None or _is_row_numbers(table, chosen)
    if not is_weak and (chosen in table.index or schema.id_name.lower() == "id"):
        return
    for at in _distinct_columns(schema):
        if at != chosen and (is_weak or names_key(table.names[at])):
            other = "none" if chosen is None else table.names[chosen]
            raise InputError(
                f"it is unclear which column of {table.source} holds the ids; "
                f"say --id-column {shlex.quote(table.names[at])} "
                f"or --id-column {shlex.quote(other)}"
            )


def _is_told_of_ids(name: str, options: ReadOptions) -> bool:
    return options.of("id_column", name) is not None or options.of("ids", name) is not None


def _is_row_numbers(table: TypedTable, at: int | None) -> bool:
    return at is not None and table.is_unnamed_index(at) and table.types[at] is ColumnType.INTEGER


def _distinct_columns(schema: Schema) -> list[int]:
    """Return the columns of whole numbers or short text that differ in every first row."""
    table = schema.table
    aside = {schema.label_column, *schema.left_out, *table.index}
    possible = [
        at
        for at, kind in enumerate(table.types[:JUDGED_COLUMNS])
        if kind in (ColumnType.INTEGER, ColumnType.TEXT) and at not in aside
    ]
    columns = table.cells(possible, HEAD_ROWS) if possible else []
    return [
        at
        for at, cells in zip(possible, columns, strict=True)
        if len(cells) > 1 and cells.is_unique and not any(" " in str(cell) for cell in cells)
    ]
