"""Move the rows of the tables to their samples' places in a zarr group, on workers.

Each piece sends its rows to the blocks of the store that they belong in, and each block is then
written by one task. Rows that are in order already go straight into their chunks.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import zarr

from dmvc.data.checks import observed_rows
from dmvc.data.chunks import DenseWriter
from dmvc.data.encoding import as_text
from dmvc.data.stored import store_at
from dmvc.data.views import regrouped
from dmvc.io.join import merged_labels
from dmvc.io.parquet.exchange import Exchange, Pass, as_arrow
from dmvc.io.parquet.numbering import Numbering
from dmvc.io.parquet.reading import Allowance, Span
from dmvc.io.parquet.table import ViewReader
from dmvc.io.typed import NUMBERS, ColumnType
from dmvc.runtime.stores import store_errors

_MOST_COLUMN_ROWS = 2**16
#: Larger chunks take fewer requests, but more of a piece's rows lie in those that it shares.
_CHUNK_BYTES = 2**23
#: What a row takes in a task apart from its features.
ROW_BYTES = 96


@dataclass(frozen=True)
class _Job:
    numbering: Numbering
    url: str
    #: A power of two, as is the height of every chunk, so that a block is made of whole chunks.
    block_rows: int
    allowance: Allowance
    label_dtype: np.dtype | None
    #: By the position of the view.
    writers: list[DenseWriter]
    exchanges: list[Exchange]
    #: The mask, and if there are any the ids and the known classes.
    columns: dict[str, zarr.Array]


def place_rows(
    numbering: Numbering,
    told: list[np.ndarray],
    spans: list[list[Span]],
    url: str,
    allowance: Allowance,
    run_pass: Pass,
) -> None:
    """Write ``views/0``, ``views/1`` ..., ``mask``, and if there are any ``ids`` and ``labels``."""
    pieces = numbering.pieces
    n = numbering.n_samples
    views = [view for table in pieces.tables for view in table.views]
    views.sort(key=lambda view: view.position)
    widest = max(view.row_bytes for view in views)
    block_rows = _power_of_two(pieces.task_bytes // (widest + ROW_BYTES))
    n_blocks = -(-n // block_rows)
    label_dtype = _label_dtype(numbering)
    with store_errors(url):
        root = zarr.open_group(store_at(url, writable=True), mode="a")
        writers = [_create_view(root, view, n, block_rows) for view in views]
        columns = _create_columns(root, numbering, block_rows, label_dtype)
    exchanges = [pieces.exchange(f"rows-{view.position}", n_blocks) for view in views]
    job = _Job(numbering, url, block_rows, allowance, label_dtype, writers, exchanges, columns)

    sent: list[list[np.ndarray]] = [[] for _ in views]
    jobs = list(enumerate(zip(spans, told, strict=True)))
    for of_piece in run_pass("reading views", _send_rows, job, jobs):
        for position, own in of_piece.items():
            sent[position] += own
    received = [each.deliver(own, run_pass) for each, own in zip(exchanges, sent, strict=True)]
    blocks = list(enumerate(zip(*received, strict=True)))
    for _ in run_pass("storing views", _write_block, job, blocks):
        pass


def _power_of_two(most: int) -> int:
    return 1 << (max(int(most), 1).bit_length() - 1)


def _label_dtype(numbering: Numbering) -> np.dtype | None:
    """Return the type of the known classes. Whole numbers need floats if any may be unknown."""
    types = {table.label_type for table in numbering.pieces.tables}
    if types == {None}:
        return None
    if not types <= {None, *NUMBERS}:
        return np.dtype(object)
    is_whole = types == {ColumnType.INTEGER} and not numbering.lacks_labels
    return np.dtype(np.int64 if is_whole else np.float64)


def _create_view(root: zarr.Group, view: ViewReader, n: int, block_rows: int) -> DenseWriter:
    height = min(_power_of_two(_CHUNK_BYTES // view.row_bytes), block_rows, n)
    return DenseWriter(root, f"views/{view.position}", (n, view.width), height, view.dtype)


def _create_columns(
    root: zarr.Group, numbering: Numbering, block_rows: int, label_dtype: np.dtype | None
) -> dict[str, zarr.Array]:
    tables = numbering.pieces.tables
    n_views = sum(len(table.views) for table in tables)
    kinds = {"mask": (np.dtype(bool), [n_views])}
    if tables[0].id_form and tables[0].id_dtype is not None:
        kinds["ids"] = tables[0].id_dtype, []
    if label_dtype is not None:
        kinds["labels"] = label_dtype, []
    return {
        name: root.create_array(
            name,
            shape=(numbering.n_samples, *row_shape),
            chunks=(min(block_rows, _MOST_COLUMN_ROWS), *row_shape),
            dtype=str if dtype.kind == "O" else dtype,
            config={"write_empty_chunks": True},
        )
        for name, (dtype, row_shape) in kinds.items()
    }


def _send_rows(
    job: _Job, piece: tuple[int, tuple[list[Span], np.ndarray]]
) -> dict[int, list[np.ndarray]]:
    """Send a piece's rows to their blocks, and return what was sent by the position of its view."""
    number, (spans, told) = piece
    pieces = job.numbering.pieces
    table = pieces.tables[pieces.owners[number]]
    numbers = job.numbering.of(number, told)
    ids, labels = pieces.keys(number, spans)
    # The ids and the known classes travel with the table's first view.
    keys = {} if ids is None else {"id": as_arrow(ids)}
    if labels is not None:
        keys["label"] = _label_column(labels, job.label_dtype)
    sent: dict[int, list[np.ndarray]] = {}
    for view in table.views:
        sent[view.position] = []
        writer = job.writers[view.position]
        parts = (part for span in spans for part in view.values(span, job.allowance))
        step = max(pieces.task_bytes // (view.row_bytes + ROW_BYTES), 1)
        start = 0
        for values in regrouped(parts, min(step, len(numbers))):
            rows = slice(start, start + len(values))
            start = rows.stop
            names = (numbers if ids is None else ids)[rows]
            observed = observed_rows(values, None, view.name, names, view.features)
            encoded = writer.encode(values)
            is_stored = np.zeros(len(values), bool)
            with store_errors(job.url):
                is_stored[_store_whole_chunks(writer, numbers[rows], encoded)] = True
            columns = {
                "number": numbers[rows],
                "observed": observed,
                "stored": is_stored,
                "values": _as_bytes(encoded, ~is_stored),
                **{name: cells[rows] for name, cells in keys.items()},
            }
            position = pieces.starts[number] + rows.start
            blocks = numbers[rows] // job.block_rows
            own = job.exchanges[view.position].send(position, pa.record_batch(columns), blocks)
            sent[view.position].append(own)
        keys = {}
    return sent


def _label_column(labels: np.ndarray, dtype: np.dtype | None) -> pa.Array:
    if dtype is not None and dtype.kind == "O":
        if labels.dtype.kind != "O":
            labels = np.array([as_text(label) or None for label in labels], object)
        return as_arrow(labels)
    return as_arrow(labels.astype(dtype))


def _store_whole_chunks(writer: DenseWriter, numbers: np.ndarray, encoded: np.ndarray) -> slice:
    """Write the chunks that consecutive rows fill, and return which of the rows those are."""
    if (np.diff(numbers) != 1).any():
        return slice(0)
    first = int(numbers[0])
    height = writer.height
    start = -(-first // height) * height
    stop = (first + len(encoded)) // height * height
    if start >= stop:
        return slice(0)
    writer.write(start, encoded[start - first : stop - first])
    return slice(start - first, stop - first)


def _as_bytes(values: np.ndarray, wanted: np.ndarray) -> pa.Array:
    """Return each wanted row as a string of bytes, and each other as an empty one."""
    offsets = np.concatenate([[0], wanted.cumsum()]) * values[0].nbytes
    buffers = [
        None,
        pa.py_buffer(offsets),
        pa.py_buffer(values if wanted.all() else values[wanted]),
    ]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def _write_block(job: _Job, work: tuple[int, tuple[np.ndarray, ...]]) -> None:
    block, received = work
    pieces = job.numbering.pieces
    start = block * job.block_rows
    size = min(job.block_rows, job.numbering.n_samples - start)
    mask = np.zeros((size, len(received)), bool)
    has_ids = pieces.tables[0].id_form is not None
    ids = np.empty(size, pieces.tables[0].id_dtype) if has_ids else np.arange(start, start + size)
    labels = np.full(size, None if job.label_dtype == np.dtype(object) else np.nan)
    for table in pieces.tables:
        for view in table.views:
            parts = job.exchanges[view.position].receive(received[view.position])
            if not parts:
                continue
            with store_errors(job.url):
                _write_view(job.writers[view.position], start, size, parts)
            rows = pa.Table.from_batches([part.drop_columns("values") for part in parts])
            places = rows["number"].to_numpy() - start
            mask[places, view.position] = rows["observed"].to_numpy()
            if "id" in rows.column_names:
                ids[places] = rows["id"].to_numpy()
            if "label" in rows.column_names:
                own = rows["label"].to_numpy()
                labels[places] = merged_labels(labels[places], own, table.source, ids[places])
    columns: dict[str, np.ndarray] = {"mask": mask}
    if has_ids:
        columns["ids"] = ids
    if job.label_dtype is not None:
        is_text = job.label_dtype.kind == "O"
        columns["labels"] = np.where(pd.isna(labels), "", labels) if is_text else labels
    with store_errors(job.url):
        for name, values in columns.items():
            is_text = values.dtype.kind == "O"
            job.columns[name][start : start + size] = values.astype("T") if is_text else values


def _write_view(writer: DenseWriter, start: int, size: int, parts: list[pa.RecordBatch]) -> None:
    """Write the chunks of one block that no piece has written.

    A chunk whose samples all lack the view is left out, since it reads as NaN.
    """
    missing = writer.missing_row()
    encoded = np.empty((size, len(missing)), np.uint8)
    is_sent = np.zeros(size, bool)
    for part in parts:
        places = part["number"].to_numpy()[~part["stored"].to_numpy(zero_copy_only=False)] - start
        if len(places):
            _, offsets, data = part["values"].buffers()
            first = int(np.frombuffer(offsets, np.int64, 1)[0])
            rows = np.frombuffer(data, np.uint8, len(places) * len(missing), first)
            encoded[places] = rows.reshape(len(places), -1)
            is_sent[places] = True
    for first in range(0, size, writer.height):
        chunk = slice(first, first + writer.height)
        if is_sent[chunk].any():
            encoded[chunk][~is_sent[chunk]] = missing
            writer.write(start + first, encoded[chunk])
