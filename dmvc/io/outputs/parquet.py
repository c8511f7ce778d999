"""Cluster labels as Parquet: one file or, for very many samples, parts that the workers write."""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmvc.errors import InputError, RunError
from dmvc.io.files import require
from dmvc.runtime.columns import Columns
from dmvc.runtime.executors import DaskExecutor, LocalExecutor
from dmvc.runtime.ownership import refuse_foreign
from dmvc.runtime.sources import Held
from dmvc.runtime.stores import make_folder, store_errors
from dmvc.runtime.urls import file_system, files_under, put_bytes, read_bytes
from dmvc.runtime.visibility import shared_store

PART_ROWS = 2**19
_MARKER, _SIGNATURE = "_SUCCESS", b"dmvc labels 1"
_OWN_NAME = re.compile(r"part-\d+\.parquet|_SUCCESS|\.[0-9a-f]{32}\.partial")


def is_parquet(place: str | os.PathLike) -> bool:
    """Tell whether an output's name asks for Parquet."""
    return str(place).rstrip("/").lower().endswith((".parquet", ".pq"))


def check_parquet_target(place: Path | str, overwrite: bool) -> bool:
    """Refuse to replace all but dmvc's labels, and those unless asked. Tell if there are any."""
    require("pyarrow.parquet", "parquet", str(place))
    try:
        with store_errors(str(place)):
            if not (names := list(files_under(place))):
                return False
            is_own = _is_own_file(place) if names == [""] else _is_own_folder(place, names)
    except OSError as error:
        raise RunError(f"{place} cannot be read: {error}") from error
    if not is_own:
        raise InputError(
            f"{place} exists and holds no labels from dmvc, so not even --overwrite replaces it; "
            "move it away, or name another output"
        )
    if not overwrite:
        raise InputError(f"{place} exists; use --overwrite, or name another output")
    return True


def write_file(place: Path | str, **columns: Any) -> None:
    """Write ``id``, ``cluster`` and any scores as one file. Integer ids stay integers."""
    parquet = require("pyarrow.parquet", "parquet", str(place))
    import pyarrow as pa

    ids = np.asarray(columns.pop("id"))
    is_whole = ids.dtype.kind in "iu"
    table = {
        "id": pa.array(ids) if is_whole else pa.array(map(str, ids.tolist()), pa.string()),
        "cluster": np.asarray(columns.pop("cluster"), np.int32),
    } | {name: np.asarray(values, np.float32) for name, values in columns.items()}
    sink, signed = pa.BufferOutputStream(), pa.table(table, metadata={"dmvc": _SIGNATURE})
    parquet.write_table(signed, sink, use_dictionary=["cluster"])
    with store_errors(str(place)):
        put_bytes(place, sink.getvalue())


def write_parts(place: Path | str, columns: Columns) -> None:
    """Write a new folder of files, whose names sort in the order of the rows.

    The workers write them if they can reach it. Otherwise this process does, a part at a time.
    """
    url, engine = str(place.absolute() if isinstance(place, Path) else place), columns.engine
    with ExitStack() as stack:
        executor = engine.executor
        if isinstance(executor, DaskExecutor) and stack.enter_context(shared_store(executor, url)):
            engine = replace(engine, executor=LocalExecutor(1))
        make_folder(url)
        reads, rows = columns.sources | {"number": _PartNumber()}, range(columns.n_rows)
        replace(engine, block_rows=PART_ROWS).run("writing labels", _write_part, url, rows, reads)
    with store_errors(url):
        put_bytes(f"{url}/{_MARKER}", _SIGNATURE)


class _PartNumber:
    shared = True

    def cut(self, start: int, stop: int) -> Held:
        return Held(start // PART_ROWS)


def _write_part(url: str, number: int, **columns: Any) -> tuple[dict, dict]:
    write_file(f"{url}/part-{number:05}.parquet", **columns)
    return {}, {}


def _is_own_file(place: Path | str) -> bool:
    from pyarrow import ArrowException, parquet

    system, path = file_system(place)
    if isinstance(place, Path) and not place.is_file():
        return False
    with system.open(path, "rb") as file:
        # dmvc 0.1 wrote CSV under any name.
        if not (start := file.read(21)) or start == b"id,cluster,confidence":
            return True
        with suppress(ArrowException):
            return b"dmvc" in (parquet.read_metadata(file).metadata or {}) and _is_unedited(file)
    return False


def _is_unedited(file: Any) -> bool:
    from pyarrow import parquet

    # pyarrow keeps a table's metadata when a user adds columns to it.
    return set(parquet.read_schema(file).names) <= {"id", "cluster", "confidence", "novelty"}


def _is_own_folder(place: Path | str, names: list[str]) -> bool:
    if read_bytes(f"{place}/{_MARKER}") != _SIGNATURE:
        return False
    refuse_foreign(place, names, _OWN_NAME.fullmatch)
    return True
