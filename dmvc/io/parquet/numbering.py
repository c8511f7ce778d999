"""The outer join on ids, on workers: give each row of each table the number of its sample.

Samples are numbered in order of first appearance, as `dmvc.io.join` numbers them, so the result
does not depend on how the work is cut up. A row's *position* counts through all tables in turn.

1. Each piece sends its ids and their positions to buckets, by a hash of the id.
2. Each bucket finds repeats, and each id's first position, and tells the piece that has it.
3. Each piece numbers the ids that are new in it, and tells the pieces that have them too.

Each step is an `Exchange`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dmvc.io.join import repeated_id, unequal_lengths
from dmvc.io.parquet.exchange import Exchange, Pass, as_arrow
from dmvc.io.parquet.reading import Span
from dmvc.io.parquet.table import TableReader
from dmvc.io.schema import OTHER_IDS


class UnlinkedError(Exception):
    """A table shares no id with the others."""

    def __init__(self, table: int) -> None:
        self.table = table


@dataclass(frozen=True)
class Pieces:
    """All tables, cut into pieces, and the folder through which their tasks exchange rows."""

    tables: list[TableReader]
    #: The table of each piece.
    owners: np.ndarray
    #: The position of each piece's first row, and last the number of rows in all.
    starts: np.ndarray
    folder: str
    #: The rows that a task handles at once take about this much.
    task_bytes: int

    def exchange(self, name: str, n_keys: int) -> Exchange:
        """Return a new exchange between the tasks."""
        return Exchange.at(f"{self.folder}/{name}", n_keys, self.task_bytes)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the piece of each position."""
        return np.searchsorted(self.starts, positions, "right") - 1

    @cached_property
    def table_starts(self) -> np.ndarray:
        """The position of each table's first row, and last the number of rows in all."""
        return self.starts[np.searchsorted(self.owners, np.arange(len(self.tables) + 1))]

    def keys(self, piece: int, spans: list[Span]) -> list[np.ndarray | None]:
        """Return the ids and the known classes of a piece."""
        found = zip(*map(self.tables[self.owners[piece]].keys, spans), strict=True)
        return [None if parts[0] is None else np.concatenate(parts) for parts in found]


@dataclass(frozen=True)
class Numbering:
    """The number of each row's sample."""

    pieces: Pieces
    n_samples: int
    #: Whether some row's class is null.
    lacks_labels: bool = True
    #: That of the third step, or None if no row needs to be told its number.
    exchange: Exchange | None = None

    def of(self, piece: int, told: np.ndarray) -> np.ndarray:
        """Return the numbers for the rows of one piece, from what the third step has sent it."""
        pieces = self.pieces
        table = pieces.owners[piece]
        start, stop = pieces.starts[piece : piece + 2]
        if self.exchange is None or table == 0:
            return np.arange(start, stop) - pieces.table_starts[table]
        numbers = np.full(stop - start, -1)
        for rows in self.exchange.receive(told):
            numbers[rows["position"].to_numpy() - start] = rows["number"].to_numpy()
        return numbers


def number_rows(
    pieces: Pieces, spans: list[list[Span]], n_buckets: int, run_pass: Pass
) -> tuple[Numbering, list[np.ndarray]]:
    """Join the tables on their ids, or if they have none by the order of their rows.

    Also return what `Numbering.of` needs for each piece.
    """
    tables = pieces.tables
    nothing = [np.zeros(0)] * len(spans)
    if tables[0].id_column is None:
        lengths = np.diff(pieces.table_starts).tolist()
        if len(set(lengths)) > 1:
            raise unequal_lengths([table.source for table in tables], lengths)
        return Numbering(pieces, lengths[0]), nothing

    ids = pieces.exchange("ids", n_buckets)
    jobs: list[Any] = list(enumerate(spans))
    sent, has_nulls = zip(*run_pass("reading ids", _send_ids, (pieces, ids), jobs), strict=True)

    firsts = pieces.exchange("firsts", len(spans))
    n_new = np.zeros(len(spans), np.int64)
    is_linked = np.zeros(len(tables), bool)
    sent_firsts = []
    jobs = list(enumerate(ids.deliver(sent, run_pass)))
    for found in run_pass("joining ids", _find_firsts, (pieces, ids, firsts), jobs):
        n_new += found.n_new
        is_linked |= found.is_linked
        sent_firsts.append(found.sent)
    n_samples = int(n_new.sum())
    if len(tables) == 1:
        return Numbering(pieces, n_samples, any(has_nulls)), nothing
    if not is_linked.all():
        raise UnlinkedError(int(is_linked.argmin()))

    numbers = pieces.exchange("numbers", len(spans))
    n_before = (n_new.cumsum() - n_new).tolist()
    jobs = list(enumerate(zip(n_before, firsts.deliver(sent_firsts, run_pass), strict=True)))
    numbered = run_pass("numbering samples", _send_numbers, (pieces, firsts, numbers), jobs)
    told = numbers.deliver(numbered, run_pass)
    return Numbering(pieces, n_samples, any(has_nulls), numbers), told


class _Firsts(NamedTuple):
    """What one bucket of ids shows."""

    #: For each piece, how many of the ids appear there first.
    n_new: np.ndarray
    #: For each table, whether it shares one of them with another.
    is_linked: np.ndarray
    sent: np.ndarray


def _send_ids(
    shared: tuple[Pieces, Exchange], job: tuple[int, list[Span]]
) -> tuple[np.ndarray, bool]:
    """Send a piece's ids, and tell whether the class of any of its rows is unknown."""
    pieces, exchange = shared
    piece, spans = job
    ids, labels = pieces.keys(piece, spans)
    assert ids is not None
    buckets = pd.util.hash_array(ids, categorize=False) % np.uint64(exchange.n_keys)
    positions = np.arange(*pieces.starts[piece : piece + 2])
    rows = pa.record_batch({"id": as_arrow(ids), "position": positions})
    return exchange.send(piece, rows, buckets), labels is not None and bool(pd.isna(labels).any())


def _find_firsts(shared: tuple[Pieces, Exchange, Exchange], job: tuple[int, np.ndarray]) -> _Firsts:
    pieces, ids, firsts = shared
    bucket, received = job
    is_linked = np.zeros(len(pieces.tables), bool)
    if not len(received):
        return _Firsts(np.zeros(len(pieces.owners), np.int64), is_linked, received)
    rows = pa.Table.from_batches(ids.receive(received))
    encoded = rows["id"].combine_chunks().dictionary_encode()
    positions = rows["position"].to_numpy()
    order = np.argsort(positions, kind="stable")  # quick, since they come in a few ascending runs
    positions = positions[order]
    codes = encoded.indices.to_numpy()[order]

    # Positions ascend, so each table's rows lie together.
    edges = np.searchsorted(positions, pieces.table_starts)
    is_shared = np.bincount(codes) > 1
    for at, own in enumerate(np.split(codes, edges[1:-1])):
        counts = np.bincount(own, minlength=1)
        if counts.max() > 1:
            key = encoded.dictionary[int(counts.argmax())]
            raise repeated_id(pieces.tables[at].source, key, OTHER_IDS)
        is_linked[at] = is_shared[own].any()

    first = np.full(len(is_shared), pieces.starts[-1])
    np.minimum.at(first, codes, positions)
    # The first table's rows are numbered by their positions, so only later ones need an answer.
    later = slice(edges[1], None)
    first_of_later = first[codes[later]]
    told = pa.record_batch({"first": first_of_later, "position": positions[later]})
    sent = firsts.send(bucket, told, pieces.at(first_of_later))
    return _Firsts(np.bincount(pieces.at(first), minlength=len(pieces.owners)), is_linked, sent)


def _send_numbers(
    shared: tuple[Pieces, Exchange, Exchange], job: tuple[int, tuple[int, np.ndarray]]
) -> np.ndarray:
    pieces, firsts, numbers = shared
    piece, (n_before, received) = job
    if not len(received):
        return received
    rows = pa.Table.from_batches(firsts.receive(received))
    start, stop = pieces.starts[piece : piece + 2]
    first = rows["first"].to_numpy() - start
    positions = rows["position"].to_numpy()
    is_new = np.full(stop - start, pieces.owners[piece] == 0)
    is_new[first] = True
    told = pa.record_batch({"position": positions, "number": n_before + is_new.cumsum()[first] - 1})
    return numbers.send(piece, told, pieces.at(positions))
