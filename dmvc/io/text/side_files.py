"""Small files that go with the views: tables of text, and lists of labels, ids or names."""

import itertools
import re
import shlex
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dmvc.data.encoding import as_text
from dmvc.errors import DataWarning, InputError
from dmvc.io.files import TABLES, format_of, reading, require, split_name
from dmvc.io.names import counts_up, has_fractions, names_ids
from dmvc.io.options import ReadOptions
from dmvc.io.text.grids import Grid, is_remark, read_grids, text_lines
from dmvc.io.text.header import is_marked
from dmvc.io.text.layout import find_layout, is_blank

_ID_LIST = re.compile(
    r"(?i)(.*[_.-])?(ids?|barcodes?|cells?|(sample|cell|row|col|obs)[_.-]?(id|name)s?|rows|cols)"
)


def side_grid(path: str, options: ReadOptions) -> Grid:
    """Return the table in a file: of a workbook, the sheet about samples, or the first table."""
    kind = format_of(path)
    if kind not in TABLES:
        raise InputError(f"{path} is no table; give a CSV, TSV, Excel or Parquet file")
    if kind == "parquet":
        require("pyarrow.parquet", "parquet", path)
        from dmvc.io.parquet.table import parquet_grid  # needs pyarrow

        return parquet_grid(path)
    grids = read_grids(path, kind, options.for_side_files())
    if len(grids) == 1:
        return grids[0]
    wide = [grid for grid in grids if any(not is_blank(cells[1:]) for _, cells in grid.rows())]
    about_samples = [grid for grid in wide if re.search("sample|meta|label", str(grid.sheet), re.I)]
    return (about_samples or [grid for grid in wide if not is_remark(grid)] or grids)[0]


def read_columns(
    path: str, options: ReadOptions, header: bool | None = None, only: str | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return a table's column names (empty without a header), and its columns as text.

    With `only`, they are just the column of that name, and those that may hold ids.
    """
    layout = find_layout(side_grid(path, options), header)
    kept = [
        at
        for at, name in enumerate(layout.names)
        if only in (None, name) or not has_fractions(layout.column(at)) or names_ids(name)
    ]
    columns: list[list[str]] = [[] for _ in kept]
    for _, cells in layout.blocks():
        filled = cells[[not is_blank(row) for row in cells]]
        for column, at in zip(columns, kept, strict=True):
            column.extend(map(as_text, filled[:, at]))
    return [layout.names[at] for at in kept], columns


def read_list(path: str, length: int, what: str, options: ReadOptions) -> list[str] | None:
    """Return the `length` entries of a file with one column or one row, or None for a table.

    Parameters
    ----------
    path : str
        It may have a header, which its length gives away.
    length : int
    what : str
        What there are `length` of, for the message.
    options : ReadOptions
    """
    kind = format_of(path)
    rows = _array_rows(path) if kind == "npy" else _list_rows(path, length, options)
    if len(rows) == 1:
        rows = [[cell] for cell in rows[0]]
    if any(not is_blank(cells[1:]) for cells in rows):
        return None
    if len(rows) - length not in (0, 1) or (kind == "npy" and len(rows) != length):
        raise InputError(f"{path} has {len(rows):,} entries, but there are {length:,} {what}")
    return [as_text(cells[0]) for cells in rows[-length:]]


def _array_rows(path: str) -> list[list[Any]]:
    with reading(path, "a NumPy array without pickles"):
        array = np.squeeze(np.load(path))
    if array.ndim >= 2:
        return array.tolist()
    if array.dtype.kind == "S":
        array = array.astype(str)
    return [[cell] for cell in array.flat]


def _list_rows(path: str, length: int, options: ReadOptions) -> list[list[Any]]:
    grid = side_grid(path, options)
    rows = [cells for _, cells in grid.rows() if cells == [""] or not is_blank(cells)]
    # Only the count can tell remarks from entries such as #1.
    unmarked = [cells for cells in rows if not is_marked(cells)]
    is_table = min(map(len, unmarked), default=0) > 1
    has_remarks = len(rows) > len(unmarked) and (len(unmarked) >= length or is_table)
    if has_remarks:
        rows = unmarked
    is_list = len(rows) > 1 and 1 in map(len, rows) and len(rows) - length in (0, 1)
    if grid.separator is None or not is_list:
        return rows
    # Not a table, so a comma or a space is part of an entry.
    lines = filter(str.strip, text_lines(path, options))
    if has_remarks:
        lines = filter(lambda line: not is_marked([line]), lines)
    return [cells if len(cells) == 1 else [line] for cells, line in zip(rows, lines, strict=False)]


def read_names(path: str, length: int, what: str, options: ReadOptions) -> list[str]:
    """Return a list of names: a file's one column or row, or the first of several columns."""
    names = read_list(path, length, what, options)
    if names is not None:
        return names
    columns = read_columns(path, options, header=False)[1]
    if len(columns[0]) - length not in (0, 1):
        raise InputError(f"{path} has {len(columns[0]):,} rows, but there are {length:,} {what}")
    first = columns[0][-length:]
    return columns[1][-length:] if counts_up(first) else first


def question_ids_beside(path: str, n_samples: int, used: Collection[str]) -> None:
    """Warn of a file beside a matrix without ids that seems to list them, unless it is `used`."""
    taken = {Path(each).resolve() for each in used}
    stem = split_name(path)[0]
    # The list with the matrix's own stem comes first.
    for file in sorted(Path(path).parent.iterdir(), key=lambda f: (not f.name.startswith(stem), f)):
        name, suffix, _ = split_name(file.name)
        if not _ID_LIST.fullmatch(name) or file.resolve() in taken:
            continue
        if _count_entries(str(file), suffix, n_samples + 2) - n_samples in (0, 1):
            warnings.warn(
                f"{path} has no ids, so its samples are taken in their order; if {file.name} "
                f"lists them, say --ids {shlex.quote(f'{stem}={file}')}",
                DataWarning,
                stacklevel=2,
            )
            return


def _count_entries(path: str, suffix: str, most: int) -> int:
    """Return the length of a list, or 0 for a file that is none or cannot be read."""
    try:
        if suffix == ".npy":
            with reading(path, "a NumPy array"):
                return np.load(path, mmap_mode="r").size
        if format_of(path) == "text":
            return sum(1 for _ in itertools.islice(text_lines(path, ReadOptions()), most))
    except InputError:
        pass  # The user did not ask for this file.
    return 0
