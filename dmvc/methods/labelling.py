"""The pass that labels every row of an input, whether it was fitted or is new.

Its results stay in the run's store, under the model's own cluster numbers. Workers read them from
there to write files, and the driver to make attributes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.limits import is_huge
from dmvc.data.views import Matrix, spread_rows, stack_rows
from dmvc.errors import InputError
from dmvc.methods import diagnostics
from dmvc.methods.contract import Model, StoredRows, label_only
from dmvc.methods.novelty import Reference
from dmvc.partition.assignment import Labelling
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.blocks import Block, InputBlocks
from dmvc.preprocessing.prepared import Preprocessing
from dmvc.preprocessing.scan import BottomK, InputScan, scan_input, warn_of_empty_cells
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.executors import LocalExecutor
from dmvc.runtime.memmap import join_dense, join_sparse
from dmvc.runtime.sources import Among, ArraySource, Combined, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: What every method gives a sample.
BASIC_FIELDS = {"labels": Field([], "int32"), "confidence": Field([])}
#: A sample's leaf in the cluster tree, from which its cluster at every level follows.
LEAF_FIELDS = {"leaves": Field([], "int32")}
#: Results that grow with n x something, and are memory-mapped if they do not fit.
LARGE_FIELDS = ("embedding", "affinity")

#: The driver reads this many blocks at once, which hides an object store's latency.
_READERS = 4
#: A result of more values per row than this needs the small blocks that were planned for it.
_LIGHT_VALUES = 64
#: The results that are not 0 for a row with no view.
_WITHOUT_A_VIEW = {
    "labels": -1,
    "leaves": -1,
    "duplicate_of": -1,
    "novelty": np.nan,
    "mismatch": np.nan,
}
_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Originals:
    """The fitted samples that may stand for others: their ascending hashes, and input rows."""

    hashes: np.ndarray
    rows: np.ndarray

    def of(self, hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the row that stands for each of some input rows, or -1."""
        if not len(self.hashes):
            return np.full(len(rows), -1)
        places = np.searchsorted(self.hashes, hashes) % len(self.hashes)
        is_copy = (self.hashes[places] == hashes) & (self.rows[places] != rows)
        return np.where(is_copy, self.rows[places], -1)


@dataclass(frozen=True)
class Labeller:
    """What a task needs to label rows."""

    preprocessing: Preprocessing
    model: Model
    #: The arrays of the model's `Labelling` to store.
    fields: dict[str, Field]
    #: The stored column of each of the model's columns of the affinity.
    columns: np.ndarray | None = None
    #: With one, each row's `scores` are stored too.
    reference: Reference | None = None
    #: Places the rows, if `fields` has "leaves".
    tree: ClusterTree | None = None
    #: With them, each row's "duplicate_of" is stored too.
    originals: Originals | None = None
    #: Whether no scan has gone before, so that each row's "fingerprints" are stored for one.
    is_first_pass: bool = False

    @property
    def scores(self) -> dict[str, Field]:
        """What is stored of each row besides what the model says."""
        scores = {}
        if self.reference:
            scores["novelty"] = Field([])
            if self.reference.clusters is not None:
                scores["mismatch"] = Field([])
        if self.originals:
            scores["duplicate_of"] = Field([], "int64")
        return scores


@dataclass(frozen=True)
class Solved:
    """The ascending input rows whose results a solver has stored."""

    stored: StoredRows
    rows: np.ndarray


@dataclass(frozen=True)
class Labelled:
    """Every row's results, and what the tasks counted."""

    engine: Engine
    blocks: InputBlocks
    group: ArrayGroup
    #: The source of each result, by name.
    sources: dict[str, Source]
    #: The number of rows in each cluster, and in each leaf.
    sizes: np.ndarray
    leaf_sizes: np.ndarray
    #: The labels of the rows that the driver asked for.
    watched: np.ndarray
    #: The rows that have no view in use, of which the first few are listed.
    n_empty: int
    empty: list[int]
    #: Per view.
    empty_cells: np.ndarray

    def scan(self, keep: BottomK) -> InputScan:
        """Return the scan that a first pass has spared, without reading the values again."""
        warn_of_empty_cells(self.blocks.names, self.empty_cells)
        blocks = self.blocks.from_fingerprints(self.sources["mask"], self.sources["fingerprints"])
        return scan_input(replace(self.engine, block_rows=self.group.block_rows), blocks, keep)

    def with_source(self, name: str, combine: Callable, *parts: str) -> "Labelled":
        """Return the results with one more, or a changed one, that is a function of others."""
        source = Combined(combine, [self.sources[part] for part in parts])
        return replace(self, sources=self.sources | {name: source})

    def numbered(self, numbers: np.ndarray) -> "Labelled":
        """Return the results with cluster k called ``numbers[k]``. The last number is -1."""
        return self.with_source("labels", partial(np.take, numbers), "labels")

    def with_level(self, name: str, table: np.ndarray) -> "Labelled":
        """Return the results with one more: what a table has in the row of each sample's leaf."""
        return self.with_source(name, partial(np.take, table, axis=0), "leaves")

    def without_confidence_in(self, uninformative: list[str], used: list[int]) -> "Labelled":
        """Give confidence 0 to the samples that have only uninformative views, and warn of them."""
        if not uninformative:
            return self
        is_used = np.isin(np.arange(len(self.blocks.names)), used)
        is_informative = is_used & ~np.isin(self.blocks.names, uninformative)
        find = partial(_has_only_others, is_used, is_informative)
        found = self.with_source("guessed", find, "mask")
        rows = range(self.group.n_rows)
        reads = {"guessed": found.sources["guessed"], "span": ArraySource(rows)}
        engine = replace(self.engine, block_rows=self.group.block_rows)
        sums = engine.run("checking labels", _count_guessed, None, rows, reads)
        if sums["count"]:
            example = self.blocks.id_of(sums["first"][0])
            diagnostics.warn_of_guesses(sums["count"], example, uninformative)
        return found.with_source("confidence", _zero_where, "confidence", "guessed")

    def warn_of_empty_rows(self) -> None:
        """Warn about samples that have no view."""
        if self.n_empty:
            diagnostics.warn_of_empty_rows(self.n_empty, self.blocks.id_of(self.empty[0]))

    def columns(self, **names: str) -> Columns:
        """Return some results for the workers to read, as ``column="result"``."""
        sources = {column: self.sources[name] for column, name in names.items()}
        return Columns(self.engine, self.group.n_rows, sources)

    def uncollected(self, name: str) -> Any:
        """Return one result as `collect` does, but leave it in the store if it is dense."""
        if name in self.group.fields and self.group.fields[name].sparse:
            return self.collect(name)
        return self.columns(values=name).sliced("values")

    def collect(self, name: str) -> Matrix:
        """Bring one result to the driver. A large one is mapped from a temporary file."""
        n = self.group.n_rows
        step = self.group.block_rows
        spans = (range(start, min(start + step, n)) for start in range(0, n, step))
        pieces = LocalExecutor(_READERS).map("collecting", _read, self.sources[name], spans)
        room = self.engine.spare_bytes if name in LARGE_FIELDS else 2**62
        if is_huge(n):
            room = 0
        is_sparse = name in self.group.fields and self.group.fields[name].sparse
        return join_sparse(pieces, room) if is_sparse else join_dense(pieces, room)


def label_input(
    engine: Engine,
    blocks: InputBlocks,
    labeller: Labeller,
    n_clusters: int = 0,
    solved: Solved | None = None,
    watched: np.ndarray = _NO_ROWS,
) -> Labelled:
    """Label every row, in steps that a resumed run skips. A row with no view gets -1 and zeros.

    Rows that a solver has left out, as repeats or past its limit, go through the model as new
    samples do. The tasks count the rows of the first `n_clusters` clusters, and hand the driver the
    labels of the ascending rows that are `watched`.
    """
    n = blocks.n_rows
    fields = labeller.fields | labeller.scores | {"mask": Field([len(blocks.names)], "uint8")}
    if labeller.is_first_pass:
        fields["fingerprints"] = Field([len(blocks.names) + 1], "uint64")
    reads: dict[str, Source] = {
        "span": ArraySource(range(n)),
        "block": blocks.source,
        "watched": Among(ArraySource(watched), watched),
    }
    if solved:
        reads["solved"] = Among(ArraySource(solved.rows), solved.rows)
        reads |= {name: Among(each, solved.rows) for name, each in solved.stored.reads.items()}
    task = _Task(labeller, solved.stored.label if solved else None, n_clusters, engine.block_rows)
    is_light = not solved and all(map(_is_light, fields.values()))
    if is_light:
        engine = blocks.with_large_blocks(engine)
    group = engine.committed_group("result", n, fields, is_light and blocks.source.shared)
    on_resume = partial(_refuse_other_rows, engine, blocks, group)
    sums = engine.run_committed("labelling", _label_block, task, reads, group, on_resume)

    sources: dict[str, Source] = {name: engine.field(group, name) for name in fields}
    labels = np.concatenate(sums["watched"])
    sizes = (sums["sizes"], sums["leaf_sizes"])
    empty = (sums["n_empty"], sums["empty"], sums["empty_cells"])
    found = Labelled(engine, blocks, group, sources, *sizes, labels, *empty)
    return found.with_source("mask", _is_positive, "mask")


def _refuse_other_rows(engine: Engine, blocks: InputBlocks, group: ArrayGroup, rows: range) -> None:
    """Check that the rows which an earlier attempt has labelled are still the input's."""
    if engine.checkpoints and "fingerprints" in group.fields:
        reads = {"block": blocks.source, "stored": engine.field(group, "fingerprints")}
        if engine.run("checking values", _count_changes, None, rows, reads)["count"]:
            raise engine.checkpoints.other_data()


def _count_changes(_: None, block: Block, stored: np.ndarray) -> tuple[dict, PartialSums]:
    return {}, {"count": np.count_nonzero(block.fingerprints() != stored)}


def fields_of(labelling: Labelling) -> dict[str, Field]:
    """Return which arrays a method gives, and their shapes, from its `Labelling` of one sample."""
    return {
        name: Field([int(size) for size in rows.shape[1:]], rows.dtype.name, sparse.issparse(rows))
        for name, rows in checked_arrays(labelling, 1).items()
    }


@dataclass(frozen=True)
class _Task:
    labeller: Labeller
    label_solved: Callable[..., Labelling] | None
    n_clusters: int
    #: The rows that the model labels at a time.
    step: int


def _label_block(
    task: _Task,
    span: range,
    block: Block,
    watched: np.ndarray,
    solved: np.ndarray = _NO_ROWS,
    **stored: Any,
) -> tuple[dict[str, Matrix], PartialSums]:
    labeller = task.labeller
    used = labeller.preprocessing.views
    mask = block.mask
    has_view = mask[:, used].sum(axis=1) > 0
    solved = solved - span.start
    new = np.setdiff1d(np.flatnonzero(has_view), solved, assume_unique=True)

    parts = []
    if task.label_solved and len(solved):
        parts.append(_kept_arrays(labeller, task.label_solved(**stored), len(solved)))
    scores = []
    rows = np.flatnonzero(has_view)
    for start in range(0, len(rows), task.step):
        some = rows[start : start + task.step]
        samples = labeller.preprocessing.apply(block.take(some, used))
        found = labeller.reference.scores(samples) if labeller.reference else {}
        if labeller.originals:
            found["duplicate_of"] = labeller.originals.of(samples.hashes, span.start + some)
        scores.append(found)
        is_new = np.isin(some, new)
        if labeller.fields and is_new.any():
            samples = samples if is_new.all() else samples[np.flatnonzero(is_new)]
            found_labels = label_only(labeller.model, samples, labeller.fields)
            parts.append(_kept_arrays(labeller, found_labels, len(samples)))

    arrays = _in_row_order(labeller.fields, parts, np.concatenate([solved, new]), has_view)
    arrays |= _in_row_order(labeller.scores, scores, rows, has_view)
    arrays["mask"] = mask.astype(np.uint8)
    if labeller.is_first_pass:
        arrays["fingerprints"] = block.fingerprints()
    labels = arrays.get("labels", np.full(len(span), -1))
    leaves = arrays.get("leaves", np.zeros(0, int))
    n_leaves = len(labeller.tree.leaf_sizes) if labeller.tree else 0
    empty = span.start + np.flatnonzero(~has_view)
    return arrays, {
        "sizes": np.bincount(labels[labels >= 0], minlength=task.n_clusters)[: task.n_clusters],
        "leaf_sizes": np.bincount(leaves[leaves >= 0], minlength=n_leaves),
        "watched": [labels[watched - span.start]],
        "n_empty": len(empty),
        "empty": empty[:1].tolist(),
        "empty_cells": block.empty_cells,
    }


def _kept_arrays(labeller: Labeller, labelling: Labelling, n_rows: int) -> dict[str, Matrix]:
    """Return the wanted arrays of a `Labelling`, with the affinity's columns as they are stored."""
    arrays = checked_arrays(labelling, n_rows)
    if labeller.tree and "leaves" in labeller.fields:
        arrays["leaves"] = labeller.tree.place(labelling.neighbours(), arrays["labels"])
    arrays = {name: arrays[name] for name in labeller.fields}
    if "affinity" in arrays and labeller.columns is not None:
        graph = arrays["affinity"]
        entries = (graph.data, labeller.columns[graph.indices], graph.indptr)
        shape = (n_rows, labeller.fields["affinity"].row_shape[0])
        arrays["affinity"] = sparse.csr_array(entries, shape).sorted_indices()
    return arrays


def _in_row_order(
    fields: dict[str, Field],
    parts: Sequence[dict[str, Matrix]],
    rows: np.ndarray,
    has_view: np.ndarray,
) -> dict[str, Matrix]:
    """Join the results of some `rows` into those of a block, whose other rows have no view."""
    is_sorted = bool(np.all(rows[1:] > rows[:-1]))
    arrays = {}
    for name, kind in fields.items():
        values = stack_rows([part[name] for part in parts] or [_no_rows(kind)])
        if not is_sorted:
            values = values[np.argsort(rows)]
        arrays[name] = spread_rows(values, has_view)
    for name in fields.keys() & _WITHOUT_A_VIEW.keys():
        arrays[name][~has_view] = _WITHOUT_A_VIEW[name]
    return arrays


def checked_arrays(labelling: Labelling, n_rows: int) -> dict[str, Matrix]:
    """Return the arrays of what a model gave for so many rows, or say what is wrong with it."""
    if not isinstance(labelling, Labelling):
        raise InputError(f"a model's label must return a dmvc.Labelling, not {type(labelling)}")
    arrays = labelling.arrays()
    for name, rows in arrays.items():
        if np.shape(rows)[:1] != (n_rows,):
            raise InputError(f"the method's {name} has shape {np.shape(rows)} for {n_rows} samples")
        convert = sparse.csr_array if sparse.issparse(rows) else np.asarray
        arrays[name] = convert(rows, dtype=np.int32 if name == "labels" else np.float32)
    return arrays


def _is_light(kind: Field) -> bool:
    return not kind.sparse and int(np.prod(kind.row_shape)) <= _LIGHT_VALUES


def _no_rows(kind: Field) -> Matrix:
    rows = np.zeros((0, *kind.row_shape), kind.dtype)
    return sparse.csr_array(rows) if kind.sparse else rows


def _read(source: Source, span: range) -> Matrix:
    return source.cut(span.start, span.stop)()


def _count_guessed(_: None, guessed: np.ndarray, span: range) -> tuple[dict, PartialSums]:
    rows = span.start + np.flatnonzero(guessed)
    return {}, {"count": len(rows), "first": rows[:1].tolist()}


def _has_only_others(is_used: np.ndarray, is_informative: np.ndarray, mask: np.ndarray) -> Any:
    return mask[:, is_used].any(axis=1) & ~mask[:, is_informative].any(axis=1)


def _zero_where(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, np.float32(0), values)


def _is_positive(values: np.ndarray) -> np.ndarray:
    return values > 0
