"""Pass rows of tables from task to task through shared storage, in the levels of `strides`.

A task sorts its rows by key, and writes them as one file of a few *pieces*, each with the rows of
one key or one group of keys. It tells the driver where they lie. The driver has the groups cut
finer until each piece has one key, and hands every reader the list of its pieces.

A task that runs twice writes the same bytes. The order of one key's rows depends on how the work
was cut up, so no result may.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dmvc.errors import RunError
from dmvc.runtime.exchange import strides
from dmvc.runtime.stores import make_folder, remove_tree, store_errors
from dmvc.runtime.urls import file_system, put_bytes

#: ``run_pass(label, task, shared, jobs)`` yields ``task(shared, job)`` for each job, in order.
Pass = Callable[[str, Callable, Any, list], Any]

#: The bytes ``start:stop`` of a file hold the rows of `stride` keys, from `key` on.
PIECE = np.dtype([(name, np.int64) for name in ("stride", "file", "key", "start", "stop")])
#: The column in which rows carry their key between the levels.
_KEY = "$key"


@dataclass(frozen=True)
class Exchange:
    """Rows on their way to the readers of the keys from 0 to `n_keys` - 1."""

    #: Each level has a folder, whose name starts with this.
    url: str
    n_keys: int
    #: The rows that a task handles at once take about this much.
    task_bytes: int
    strides: list[int]

    @classmethod
    def at(cls, url: str, n_keys: int, task_bytes: int) -> "Exchange":
        """Plan an exchange, and make its folders."""
        exchange = cls(url, n_keys, task_bytes, strides(n_keys, task_bytes, url))
        with store_errors(url):
            for stride in exchange.strides:
                make_folder(exchange._folder(stride))
        return exchange

    def send(self, file: int, rows: pa.RecordBatch, keys: np.ndarray) -> np.ndarray:
        """Write rows as the file of this number, which no other sender has. Return its pieces."""
        if not len(keys):
            return np.zeros(0, PIECE)
        keys = keys.astype(np.int64, copy=False)
        stride = self._stride_for(int(keys.max() - keys.min()) + 1)
        if stride > 1:
            rows = rows.append_column(_KEY, pa.array(keys))
        lowest = keys.min() // stride
        groups = keys // stride - lowest
        groups = groups.astype(np.min_scalar_type(groups.max()))  # few bits sort by radix
        if (groups[1:] < groups[:-1]).any():
            rows = rows.take(np.argsort(groups, kind="stable"))
        counts = np.bincount(groups)
        used = np.flatnonzero(counts)
        ends = counts.cumsum()
        content, offsets = _packed([rows.slice(ends[at] - counts[at], counts[at]) for at in used])
        with store_errors(self.url):
            put_bytes(f"{self._folder(stride)}/{file}", content)
        pieces = np.zeros(len(used), PIECE)
        pieces["stride"] = stride
        pieces["file"] = file
        pieces["key"] = (lowest + used) * stride
        pieces["start"] = offsets[:-1]
        pieces["stop"] = offsets[1:]
        return pieces

    def deliver(self, sent: Iterable[np.ndarray], run_pass: Pass) -> list[np.ndarray]:
        """Run the levels between the senders and the readers, and return each key's pieces."""
        pieces = np.concatenate([np.zeros(0, PIECE), *sent])
        for stride in self.strides[:-1]:
            is_due = pieces["stride"] == stride
            if is_due.any():
                jobs = list(enumerate(self._loads(pieces[is_due]), pieces["file"].max() + 1))
                relayed = run_pass("exchanging rows", _relay, self, jobs)
                pieces = np.concatenate([pieces[~is_due], *relayed])
                remove_tree(self._folder(stride))
        pieces = pieces[np.argsort(pieces["key"], kind="stable")]
        return np.split(pieces, np.searchsorted(pieces["key"], np.arange(1, self.n_keys)))

    def receive(self, pieces: np.ndarray) -> list[pa.RecordBatch]:
        """Return the rows of some pieces."""
        if not len(pieces):
            return []
        system, root = file_system(self._folder(pieces["stride"][0]))
        paths = [f"{root}/{file}" for file in pieces["file"]]
        with store_errors(self.url):
            parts = system.cat_ranges(paths, pieces["start"].tolist(), pieces["stop"].tolist())
            for path, part, piece in zip(paths, parts, pieces, strict=True):
                if isinstance(part, Exception):
                    raise part
                if len(part) != piece["stop"] - piece["start"]:
                    raise RunError(f"{path} is cut short; start again")
        return [pa.ipc.open_stream(part).read_next_batch() for part in parts]

    def _folder(self, stride: int) -> str:
        return f"{self.url}-{stride}"

    def _stride_for(self, n_keys: int) -> int:
        """Return the finest stride at which so many adjacent keys make few enough pieces."""
        finer = zip(self.strides, self.strides[1:], strict=False)
        return min((own for above, own in finer if n_keys <= above), default=self.strides[0])

    def _loads(self, pieces: np.ndarray) -> list[np.ndarray]:
        """Share pieces out among tasks, each of which gets those of one group of keys."""
        pieces = pieces[np.argsort(pieces["key"], kind="stable")]
        loads = []
        for own in np.split(pieces, np.flatnonzero(np.diff(pieces["key"])) + 1):
            sizes = own["stop"] - own["start"]
            task = (sizes.cumsum() - sizes) // self.task_bytes
            loads += np.split(own, np.flatnonzero(np.diff(task)) + 1)
        return loads


def as_arrow(values: np.ndarray) -> pa.Array:
    """Return numbers, or text with None, as a column that can be exchanged."""
    return pa.array(values, pa.large_string() if values.dtype.kind == "O" else None)


def _relay(exchange: Exchange, job: tuple[int, np.ndarray]) -> np.ndarray:
    file, pieces = job
    [rows] = pa.Table.from_batches(exchange.receive(pieces)).combine_chunks().to_batches()
    return exchange.send(file, rows.drop_columns(_KEY), rows[_KEY].to_numpy())


def _packed(parts: list[pa.RecordBatch]) -> tuple[pa.Buffer, list[int]]:
    """Return batches as streams that follow each other, and the offsets at which those meet."""
    measure = pa.MockOutputStream()
    offsets = [0]
    for part in parts:
        _write(measure, part)
        offsets.append(measure.size())
    content = pa.allocate_buffer(offsets[-1])
    sink = pa.FixedSizeBufferWriter(content)
    for part in parts:
        _write(sink, part)
    return content, offsets


def _write(sink: pa.NativeFile, rows: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_batch(rows)
