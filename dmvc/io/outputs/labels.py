"""Cluster labels and other tables of users' text, as CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from dmvc.data.views import View, iter_pieces, to_dense
from dmvc.errors import InputError
from dmvc.runtime.urls import Place, as_place, file_system
from dmvc.storage.local import atomic_file
from dmvc.storage.ownership import Kind, first_bytes

#: Some consecutive rows of a table with a row per sample, by column.
Piece = dict[str, np.ndarray]

COLUMNS = ["id", "cluster", "confidence"]
_ANNOTATION = re.compile(r"level_\d+|duplicate_of|outlier_score|mismatch_score|x|y")
_ROWS_AT_A_TIME = 2**15
# What a spreadsheet would run: all that starts like a formula, except a signed number or a lone
# sign. Leading apostrophes count too, so that adding one can be undone.
_FORMULA = re.compile(
    r"'*\s*(?:[=@]|[+-](?!(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)?\Z))"
)


def is_labels(columns: Sequence[str]) -> bool:
    """Tell whether these are the columns of dmvc's labels."""
    return list(columns) in (COLUMNS, [*COLUMNS, "novelty"])


def is_annotations(columns: Sequence[str]) -> bool:
    """Tell whether these are the columns of dmvc's annotations."""
    return list(columns[:2]) == ["id", "level_0"] and all(map(_ANNOTATION.fullmatch, columns[1:]))


def csv_kind(what: str, has_own_columns: Callable[[Sequence[str]], bool]) -> Kind:
    """Return the kind of a CSV file that dmvc tells by its first line."""

    def is_own(place: Place) -> bool:
        lines = first_bytes(place, 1000).decode(errors="replace").splitlines()
        return not lines or has_own_columns(lines[0].split(","))

    return Kind(what, is_own)


CSV_LABELS = csv_kind("labels from dmvc", is_labels)


def pieces_of(columns: Mapping[str, Any]) -> Iterator[Piece]:
    """Yield the rows of some columns, which are read a slice at a time."""
    for start in range(0, len(columns["id"]), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        yield {name: np.asarray(column[rows]) for name, column in columns.items()}


def write_csv(path: Path, pieces: Iterable[Piece]) -> list[str]:
    """Write a table with a row per sample, and return a note if it had to change any ids.

    Text that a spreadsheet would run as a formula, such as ``=1+1``, gets a leading apostrophe,
    which `read_labels` removes. The file appears only once it is complete.
    """
    n_quoted = 0
    example = None
    with _csv_file(path) as lines:
        writer = csv.writer(lines)
        for number, piece in enumerate(pieces):
            if number == 0:
                writer.writerow(piece)
            cells = {name: _cells(values) for name, values in piece.items()}
            writer.writerows(zip(*cells.values(), strict=True))
            if piece["id"].dtype.kind not in "iu":
                pairs = zip(piece["id"].tolist(), cells["id"], strict=True)
                quoted = [key for key, cell in pairs if key != cell]
                n_quoted += len(quoted)
                example = example or next(iter(quoted), None)
    if not n_quoted:
        return []
    return [
        f"{path.name} has an apostrophe before {n_quoted:,} id(s), such as {example!r}, so that a "
        "spreadsheet does not run them as formulas; output as Parquet keeps them as they are"
    ]


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype.kind == "f":
        return values.astype(float).round(6).tolist()
    return values.tolist() if values.dtype.kind in "iu" else _as_text(values)


def read_pieces(place: Place) -> Iterator[Piece]:
    """Yield the rows of a table that `write_csv` wrote. Its ids are text."""
    system, path = file_system(place)
    text = dict.fromkeys(("id", "duplicate_of"), as_typed)
    try:
        with system.open(path, "rb") as file:
            # Pandas would take an id such as NA for an empty cell, even after its converter.
            empty = {name: ["", "nan"] for name in pd.read_csv(file, nrows=0) if name not in text}
            file.seek(0)
            for table in pd.read_csv(
                file,
                converters=text,
                keep_default_na=False,
                na_values=empty,
                chunksize=_ROWS_AT_A_TIME,
            ):
                yield {name: table[name].to_numpy() for name in table}
    except ValueError as error:
        raise InputError(f"{place} is not as dmvc wrote it: {error}") from error


def read_labels(path: str | os.PathLike) -> pd.DataFrame:
    """Read labels.csv, as the columns ``id`` (text), ``cluster``, ``confidence``."""
    system, name = file_system(as_place(path))
    try:
        with system.open(name, "rb") as file:
            table = pd.read_csv(
                file,
                usecols=COLUMNS,
                dtype={"id": str, "cluster": np.int64, "confidence": float},
                keep_default_na=False,
                na_values={"confidence": ["", "nan"]},
            )
    except ValueError as error:
        raise InputError(f"{path} is not a table of {','.join(COLUMNS)}: {error}") from error
    quoted = table["id"].str.startswith("'")
    table.loc[quoted, "id"] = list(map(as_typed, table.loc[quoted, "id"]))
    return table


def as_typed(cell: str) -> str:
    """Return a cell that dmvc wrote, without the apostrophe that kept it from running."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(path: str | os.PathLike, table: pd.DataFrame, *, index: bool = False) -> None:
    """Write a table as CSV in which no cell or column name runs as a spreadsheet formula.

    Parameters
    ----------
    path : path
        The file appears only once it is complete.
    table : DataFrame
    index : bool
        Write the index as the first columns.
    """
    table = table.reset_index(allow_duplicates=True) if index else table
    safe = table.set_axis(range(table.shape[1]), axis=1)
    for column, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe[column] = _as_text(safe[column])
    with _csv_file(path) as lines:
        header = _as_text(table.columns.map(str))
        safe.to_csv(lines, header=header, index=False, lineterminator="\r\n")


def write_view(path: Path, view: View, ids: np.ndarray, features: Sequence[str] | None) -> None:
    """Write a view's rows under their ids, a piece at a time. pandas is quadratic in the width."""
    with _csv_file(path) as lines:
        writer = csv.writer(lines)
        names = range(view.shape[1]) if features is None else features
        writer.writerow(["id", *_as_text(map(str, names))])
        for start, piece in iter_pieces(view):
            keys = _as_text(ids[start : start + piece.shape[0]])
            for key, row in zip(keys, to_dense(piece), strict=True):
                cells = row.astype(object)
                cells[np.isnan(row)] = ""
                writer.writerow([key, *cells])


@contextmanager
def _csv_file(path: str | os.PathLike) -> Iterator[Any]:
    with atomic_file(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield _UnixLines(file)


def _as_text(values: Iterable[Any]) -> list[Any]:
    cells = values.tolist() if isinstance(values, np.ndarray) else values
    return [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells]


class _UnixLines:
    """Ends lines with LF. The writer keeps CRLF, or it would not quote a cell with a lone CR."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line[:-2] + "\n")

    def __iter__(self) -> Iterator[str]:  # pandas asks this of a file
        return iter(self._file)
