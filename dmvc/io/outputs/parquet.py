"""A row per sample as Parquet: one file or, for very many samples, a folder of parts."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from dmvc.io.files import require
from dmvc.io.outputs.labels import Piece, is_annotations, is_labels
from dmvc.runtime.columns import Columns
from dmvc.runtime.sources import Held
from dmvc.runtime.stores import make_folder, store_errors
from dmvc.runtime.urls import Place, absolute, file_system, files_under, inside, put_bytes
from dmvc.runtime.visibility import writers_of
from dmvc.storage.ownership import Kind

PART_ROWS = 2**19
_SIGNATURE = b"dmvc labels 1"
_OWN_NAME = re.compile(r"part-\d+\.parquet|_SUCCESS|\.[0-9a-f]{32}\.partial")


def is_parquet(place: str | os.PathLike) -> bool:
    """Tell whether an output's name asks for Parquet."""
    return str(place).rstrip("/").lower().endswith((".parquet", ".pq"))


def write_file(place: Place, **columns: Any) -> None:
    """Write ``id`` and other columns as one file. Integer ids stay integers."""
    parquet = require("pyarrow.parquet", "parquet", str(place))
    import pyarrow as pa

    arrays = {name: _arrow_column(name, np.asarray(values)) for name, values in columns.items()}
    clusters = [name for name in arrays if _is_cluster_numbers(name)]
    sink = pa.BufferOutputStream()
    table = pa.table(arrays, metadata={"dmvc": _SIGNATURE})
    parquet.write_table(table, sink, use_dictionary=clusters)
    with store_errors(str(place)):
        put_bytes(place, sink.getvalue())


def write_parts(place: Place, columns: Columns) -> None:
    """Write a new folder of files, whose names sort in the order of the rows.

    The workers write them if they can reach it. Otherwise this process does, a part at a time.
    """
    url = absolute(place)
    with writers_of(columns.in_blocks_of(PART_ROWS), url) as engine:
        make_folder(url)
        reads = columns.sources | {"number": _PartNumber()}
        engine.run("writing labels", _write_part, url, range(columns.n_rows), reads)
    _mark_as_whole(url)


def write_pieces_as_parts(place: Place, pieces: Iterable[Piece]) -> None:
    """Write a new folder of files from this process, as `write_parts` does."""
    url = absolute(place)
    make_folder(url)
    numbers = count()
    waiting: list[Piece] = []
    for piece in pieces:
        if sum(len(each["id"]) for each in waiting) >= PART_ROWS:
            _write_part(url, next(numbers), **joined(waiting))
            waiting = []
        waiting.append(piece)
    _write_part(url, next(numbers), **joined(waiting))
    _mark_as_whole(url)


def joined(pieces: Sequence[Piece]) -> Piece:
    """Return consecutive pieces as one."""
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def read_pieces(place: Place) -> Iterator[Piece]:
    """Yield the rows of a file, or of a folder of parts, that dmvc wrote."""
    parquet = require("pyarrow.parquet", "parquet", str(place))
    system, root = file_system(place)
    parts = [f"{root}/{name}" for name in files_under(place) if name.endswith(".parquet")]
    for path in parts or [root]:
        with system.open(path, "rb") as file:
            for batch in parquet.ParquetFile(file).iter_batches():
                yield {name: _numpy_column(batch[name]) for name in batch.schema.names}


def _is_cluster_numbers(name: str) -> bool:
    return name == "cluster" or name.startswith("level_")


def _arrow_column(name: str, values: np.ndarray) -> Any:
    import pyarrow as pa

    if _is_cluster_numbers(name):
        return values.astype(np.int32)
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind == "f" and name != "id":
        return values.astype(np.float32)
    return pa.array([None if cell is None else str(cell) for cell in values.tolist()], pa.string())


def _numpy_column(column: Any) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


class _PartNumber:
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        return Held(start // PART_ROWS)


def _write_part(url: str, number: int, **columns: Any) -> tuple[dict, dict]:
    write_file(f"{url}/part-{number:05}.parquet", **columns)
    return {}, {}


def _mark_as_whole(url: str) -> None:
    with store_errors(url):
        # Polars takes any file of a folder for a part, unless it is empty.
        put_bytes(f"{url}/_SUCCESS", b"")


def parquet_kind(what: str, has_own_columns: Callable[[Sequence[str]], bool]) -> Kind:
    """Return the kind of a table that dmvc tells by its signature and its columns."""

    def is_own_file(place: Place) -> bool:
        parquet = require("pyarrow.parquet", "parquet", str(place))
        from pyarrow import ArrowException

        system, path = file_system(place)
        with system.open(path, "rb") as file:
            # dmvc 0.1 wrote CSV under any name.
            if file.read(21) in (b"", b"id,cluster,confidence"):
                return True
            with suppress(ArrowException):
                schema = parquet.read_schema(file)
                # pyarrow keeps a table's signature when a user adds columns to it.
                return b"dmvc" in (schema.metadata or {}) and has_own_columns(schema.names)
        return False

    def own_parts(folder: Place, names: list[str]) -> list[str]:
        first = "part-00000.parquet"
        if first not in names or not is_own_file(inside(folder, first)):
            return []
        return list(filter(_OWN_NAME.fullmatch, names))

    return Kind(what, is_own_file, own_parts)


PARQUET_LABELS = parquet_kind("labels from dmvc", is_labels)
PARQUET_ANNOTATIONS = parquet_kind("annotations from dmvc", is_annotations)
