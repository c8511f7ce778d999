"""Join large Parquet tables into a zarr group, on the workers that can reach both.

By now the tables are understood, by the rules that hold for all. What is decided here is only
who reads the values, and where they go.
"""

import hashlib
import json
import os
import secrets
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dmvc import __version__
from dmvc.data.chunks import stored_dtype
from dmvc.data.dataset import Dataset, stored_column
from dmvc.data.ids import common_id_dtype, id_dtype
from dmvc.data.limits import MAX_SAMPLES, MAX_VIEWS, check_count, is_huge
from dmvc.data.stored import open_view, store_at
from dmvc.errors import DataWarning, ResourceError, RunError
from dmvc.io.frames import TypedView
from dmvc.io.join import no_shared_id, warn_of_near_misses
from dmvc.io.names import names_totals, read_totals
from dmvc.io.options import Joining, Outline
from dmvc.io.parquet.exchange import Pass
from dmvc.io.parquet.files import INPUT_FOLDER, File
from dmvc.io.parquet.numbering import Pieces, UnlinkedError, number_rows
from dmvc.io.parquet.placing import ROW_BYTES, place_rows
from dmvc.io.parquet.reading import Allowance
from dmvc.io.parquet.table import Footer, ParquetTable, TableReader, ViewReader, cut_pieces
from dmvc.io.schema import Schema
from dmvc.redaction import without_secrets
from dmvc.runtime.checkpoints import local_folder
from dmvc.runtime.engine import Progress
from dmvc.runtime.executors import DaskExecutor, Executor, map_in_shares
from dmvc.runtime.planning import format_bytes, parse_memory
from dmvc.runtime.resources import Resources, open_resources
from dmvc.runtime.stores import make_folder, remove_tree, store_errors
from dmvc.runtime.urls import put_bytes, read_bytes
from dmvc.runtime.visibility import shared_store

#: The folder, inside the group, through which tasks exchange rows until the join is done.
EXCHANGE = "exchange"
#: Names the finished join in its folder.
_MARKER = "done.json"
#: Tables that take no more than this, and an eighth of the memory budget, are simply loaded.
LOADED_BYTES = 2**25
#: The rows that a task handles at once take this much at most.
_TASK_BYTES = 2**26
#: A task makes about so many copies of them.
_COPIES = 8
#: Work is not cut finer than this merely to keep every worker busy.
_LEAST_BYTES = 2**23
_TASKS_PER_SLOT = 6
_FOOTERS_PER_TASK = 64
#: Where views share no id, so many ids of each are compared to say why.
_COMPARED_IDS = 1_000_000


@dataclass(frozen=True)
class Lake:
    """Parquet tables that workers can join, with the files and the schema of each."""

    tables: list[TableReader]
    files: list[list[File]]
    schemas: list[Schema]
    notes: list[str]

    @property
    def views(self) -> list[ViewReader]:
        """The views of all tables, in the order of the data set."""
        views = [view for table in self.tables for view in table.views]
        return sorted(views, key=lambda view: view.position)

    def fingerprint(self) -> str:
        """Return what differs if a file, or how it is read, has changed."""
        read = [(table.id_column, table.label_column, table.views) for table in self.tables]
        return hashlib.sha256(repr((__version__, read, self.files)).encode()).hexdigest()[:16]

    def outline(self, n_samples: int) -> Outline:
        """Return the shape of the data set, if it has this many samples."""
        views = self.views
        return Outline(
            n_samples,
            [view.name for view in views],
            [view.width for view in views],
            [np.result_type(view.dtype, np.float32) for view in views],
            [view.kind for view in views],
        )


def large_lake(views: Sequence[TypedView], memory: str | int | None) -> Lake | None:
    """Return views of Parquet tables as a `Lake`, if they are large and workers can join them."""
    if any(view.text_columns for view in views):
        return None
    if len({view.schema.id_column is None for view in views}) > 1:
        return None
    lake = _lake_of(views)
    room = LOADED_BYTES if memory is None else min(LOADED_BYTES, parse_memory(memory) // 8)
    if lake is None or not _is_large(lake, room) or any(map(_has_totals, views)):
        return None
    for view in views:
        view.question_features(view.schema.feature_names(view.view))
    return lake


def join_tables(lake: Lake, url: str, resources: Resources, joining: Joining) -> None:
    """Write the tables, joined, as the arrays of a converted store in the group at `url`."""
    check_count(len(lake.views), MAX_VIEWS, "views", "the input")
    exchange = f"{url}/{EXCHANGE}"
    with ExitStack() as stack:
        with store_errors(url):
            make_folder(exchange)
        stack.callback(remove_tree, exchange)
        executor = resources.executor()
        if isinstance(executor, DaskExecutor):
            problem = stack.enter_context(shared_store(executor, exchange))
            problem = problem or _cannot_read(executor, lake)
            if problem:
                message = f"this process reads and joins the tables alone, since {problem}"
                warnings.warn(message, DataWarning, stacklevel=2)
                resources = stack.enter_context(open_resources("local", None, None))
                executor = resources.executor()
        run_pass = partial(_run_pass, executor, joining.progress)
        _join(lake, url, resources, run_pass, joining.before_join or (lambda _: None))
        _delete_on_workers(exchange, resources)


def joined_dataset(lake: Lake, folder: str, joining: Joining) -> Dataset:
    """Return the joined tables from a store under `folder`, which an earlier call may have made."""
    folder = f"{folder}/{lake.fingerprint()}"
    marker = f"{folder}/{_MARKER}"
    try:
        with store_errors(folder):
            done = read_bytes(marker)
            if done is None:
                remove_tree(folder)
                # Tasks of a killed driver may still be writing under the name that it gave them.
                name = f"{secrets.token_hex(4)}.zarr"
                with joining.resources() as resources:
                    join_tables(lake, f"{folder}/{name}", resources, joining)
                done = json.dumps(name).encode()
                put_bytes(marker, done)
            root = zarr.open_group(store_at(f"{folder}/{json.loads(done)}"), mode="r")
            views = lake.views
            dataset = Dataset(
                [open_view(root, f"views/{view.position}") for view in views],
                mask=stored_column(root["mask"]),
                ids=stored_column(root["ids"]) if "ids" in root else None,
                labels=stored_column(root["labels"], True) if "labels" in root else None,
                view_names=[view.name for view in views],
                feature_names=[view.features for view in views],
                kinds=[view.kind for view in views],
                notes=lake.notes,
            )
    except OSError as error:
        raise RunError(f"the joined tables cannot be kept in {folder}: {error}") from error
    warn_of_near_misses(dataset)
    return dataset


def discard_joined(folder: str, joining: Joining) -> None:
    """Have the workers delete the bulk of what `joined_dataset` has stored for a run's input."""
    local = local_folder(folder)
    markers = list(local.glob(f"{INPUT_FOLDER}/*/{_MARKER}")) if local else []
    for marker in markers:
        marker.unlink()  # first, so that no later run takes the rest for whole
    if markers:
        with joining.resources() as resources:
            _delete_on_workers(folder, resources)


def _delete_on_workers(url: str, resources: Resources) -> None:
    """Spare the driver, since a file system takes time for every byte that it frees."""
    folder = local_folder(url)
    if folder is None or resources.client is None:
        return
    paths = [f"{inner}/{name}" for inner, _, names in os.walk(folder) for name in names]
    executor = resources.executor()
    # One round of tasks will do, since their work is alike and short.
    slots = executor.slots()
    list(executor.map("clearing away", _unlink, None, [paths[at::slots] for at in range(slots)]))


def _unlink(_: None, paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError):  # The driver removes what is left.
            Path(path).unlink()


def _lake_of(views: Sequence[TypedView]) -> Lake | None:
    """Return the tables, of which those with one name are one, or None if such tables differ."""
    positions = {name: at for at, name in enumerate(dict.fromkeys(view.name for view in views))}
    schemas = list(dict.fromkeys(view.schema for view in views))
    lake = Lake([], [], [], without_secrets([note for each in schemas for note in each.notes]))
    for schema in schemas:
        table = schema.table
        if not isinstance(table, ParquetTable):
            return None
        reader = table.reader(schema, positions)
        earlier = [at for at, each in enumerate(lake.schemas) if each.name == schema.name]
        if not earlier:
            lake.tables.append(reader)
            lake.files.append(list(table.files))
            lake.schemas.append(schema)
        elif lake.tables[earlier[0]] == reader:
            lake.files[earlier[0]].extend(table.files)
        else:
            return None
    return lake


def _is_large(lake: Lake, room: int) -> bool:
    """Tell whether the tables take more than `room` bytes, opening only a few small files."""
    files = [file for own in lake.files for file in own]
    if sum(file.size for file in files) > room or len(files) > _FOOTERS_PER_TASK:
        return True
    lengths = [
        sum(sum(table.expected.footer(file).group_rows) for file in own)
        for table, own in zip(lake.tables, lake.files, strict=True)
    ]
    sizes = [sum(view.row_bytes for view in table.views) + ROW_BYTES for table in lake.tables]
    return is_huge(sum(lengths)) or np.dot(lengths, sizes) > room


def _has_totals(view: TypedView) -> bool:
    """Tell whether a view may have a row or columns of totals, which only the driver removes."""
    schema = view.schema
    if view.view.list_length:
        return False
    if read_totals(schema.column_names(view.view)):
        return True
    if schema.id_column is None or schema.id_form != "text":
        return False
    return names_totals(str(schema.table.last_cell(schema.id_column)))


def _join(
    lake: Lake, url: str, resources: Resources, run_pass: Pass, check: Callable[[Outline], None]
) -> None:
    footers = _read_footers(lake, run_pass)
    lake = _with_common_types(lake, footers)
    lengths = np.array([sum(sum(each.group_rows) for each in own) for own in footers])
    check(lake.outline(int(lengths.max())))

    # A task takes the views of its rows one after another, so the widest sets its size.
    widest = np.array([max(view.row_bytes for view in table.views) for table in lake.tables])
    sizes = widest + ROW_BYTES
    room = resources.budget // (resources.threads * _COPIES)
    even = max(int(lengths @ sizes) // (_TASKS_PER_SLOT * resources.slots), _LEAST_BYTES)
    task_bytes = min(room, even, _TASK_BYTES)
    cut = [
        cut_pieces(files, own, max(task_bytes // size, 1))
        for files, own, size in zip(lake.files, footers, sizes, strict=True)
    ]
    spans = [piece for own in cut for piece in own]
    owners = np.repeat(np.arange(len(cut)), list(map(len, cut)))
    starts = np.cumsum([0, *(sum(span.n_rows for span in piece) for piece in spans)])
    pieces = Pieces(lake.tables, owners, starts, f"{url}/{EXCHANGE}", task_bytes)

    n_buckets = -(-int(starts[-1]) * ROW_BYTES // task_bytes)
    try:
        numbering, told = number_rows(pieces, spans, n_buckets, run_pass)
    except UnlinkedError as error:
        sources = [table.source for table in lake.tables]
        id_lists = [schema.ids(_COMPARED_IDS) for schema in lake.schemas]
        raise no_shared_id(sources, id_lists, error.table) from None
    check_count(numbering.n_samples, MAX_SAMPLES, "samples", "the input")
    check(lake.outline(numbering.n_samples))
    _check_disk(lake, url, numbering.n_samples, lengths)
    has_idle_cores = resources.client is None and len(spans) < resources.slots
    allowance = Allowance(room, local_folder(pieces.folder), has_idle_cores)
    place_rows(numbering, told, spans, url, allowance, run_pass)


def _with_common_types(lake: Lake, footers: list[list[Footer]]) -> Lake:
    """Return the lake with one type for all ids, and one for all files of each view."""
    ids = common_id_dtype(id_dtype(table.id_form or "int64") for table in lake.tables)
    tables = []
    for table, own in zip(lake.tables, footers, strict=True):
        dtypes = zip(*(footer.dtypes for footer in own), strict=True)
        views = [
            replace(view, dtype=stored_dtype(np.result_type(*set(found))))
            for view, found in zip(table.views, dtypes, strict=True)
        ]
        tables.append(replace(table, id_dtype=ids, views=views))
    return replace(lake, tables=tables)


def _read_footers(lake: Lake, run_pass: Pass) -> list[list[Footer]]:
    jobs = [
        (at, files[start : start + _FOOTERS_PER_TASK])
        for at, files in enumerate(lake.files)
        for start in range(0, len(files), _FOOTERS_PER_TASK)
    ]
    footers: list[list[Footer]] = [[] for _ in lake.tables]
    found = run_pass("reading footers", _footers, lake.tables, jobs)
    for (at, _), some in zip(jobs, found, strict=True):
        footers[at] += some
    return footers


def _footers(tables: list[TableReader], job: tuple[int, list[File]]) -> list[Footer]:
    at, files = job
    return list(map(tables[at].expected.footer, files))


def _run_pass(
    executor: Executor,
    progress: Progress | None,
    label: str,
    task: Callable,
    shared: Any,
    jobs: Sequence,
) -> Iterator:
    progress = progress or (lambda *_: None)
    progress(label, 0, len(jobs))
    for done, result in enumerate(map_in_shares(executor, label, task, shared, jobs), 1):
        progress(label, done, len(jobs))
        yield result


def _cannot_read(executor: DaskExecutor, lake: Lake) -> str:
    if any(without_secrets(file.url) != file.url for files in lake.files for file in files):
        return "a URL holds a secret, which is never sent to workers"
    return executor.require(partial(_see_files, [files[0] for files in lake.files]))


def _see_files(files: list[File]) -> None:
    for file in files:
        if not file.is_unchanged():
            raise RunError(f"it does not see {file.url}")


def _check_disk(lake: Lake, url: str, n_samples: int, lengths: np.ndarray) -> None:
    # The first table goes straight to its place, and the others wait in the exchange.
    rows = n_samples + np.r_[0, lengths[1:]]
    sizes = [sum(view.width * view.dtype.itemsize + 16 for view in t.views) for t in lake.tables]
    needed = int(rows @ sizes)
    folder = local_folder(url)
    free = shutil.disk_usage(folder).free if folder else needed
    if needed > free:
        raise ResourceError(
            f"joining the tables needs {format_bytes(needed)} of disk, and {folder} has "
            f"{format_bytes(free)} free"
        )
