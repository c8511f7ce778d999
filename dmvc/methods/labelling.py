"""From a solved model to every input row's graph row, embedding, label and confidence."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix, renumber_columns, spread_rows
from dmvc.data.views import stack_rows
from dmvc.graph.anchors import Anchors
from dmvc.graph.sample import FitSample
from dmvc.partition.assignment import assign, support
from dmvc.partition.spectral import Embedding
from dmvc.partition.stored_graph import Embedded
from dmvc.preprocessing.scan import InputScan
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: A long read-out commits after this many blocks per slot.
_BLOCKS_PER_COMMIT = 64


class RowModel(Protocol):
    """What a method has learned: enough to treat any sample alone. A dataclass, to be stored."""

    @property
    def order(self) -> np.ndarray:
        """The model's column j is column ``order[j]`` of the `Anchors`. It may leave some out."""

    def affinity(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> sparse.csr_array:
        """Return the graph rows of prepared samples. `own` counts in the `Anchors`' order."""

    def embed(self, S: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """Return the embedding of graph rows."""


@dataclass(frozen=True)
class InputEmbedding:
    """The input graph's embedding, and the centres that the final clusters have in it.

    A solver that cuts the edges between clusters draws doubtful samples as close to a centre as
    typical ones, so its own embedding says little about which labels are wrong. A model that
    comes with this has a method ``graphs``, which returns rows of the input graph and its own.
    """

    embedding: Embedding
    centres: np.ndarray

    @classmethod
    def of(cls, first: Embedded, labels: np.ndarray, n_clusters: int) -> "InputEmbedding":
        """Place the clusters by the final labels of the watched rows."""
        sums = np.zeros((n_clusters, first.watched.shape[1]))
        np.add.at(sums, labels, first.watched)
        sizes = np.bincount(labels, minlength=n_clusters)[:, None]
        # An empty cluster's centre lies far from every unit vector.
        return cls(first.embedding, np.where(sizes > 0, sums / np.maximum(sizes, 1), 9))


@dataclass(frozen=True)
class Solution:
    """What a solver returns."""

    model: RowModel
    #: Its field "S" holds the graph rows of the survey's rows.
    group: ArrayGroup
    centres: np.ndarray
    view_weights: np.ndarray
    history: list[dict]
    unsharpened: InputEmbedding | None = None
    #: With `unsharpened`: its field "S" holds the survey's rows of the input graph.
    first_stage: ArrayGroup | None = None


@dataclass(frozen=True)
class Predictor:
    """Everything that labels a sample."""

    columns: Anchors
    model: RowModel
    centres: np.ndarray
    unsharpened: InputEmbedding | None = None

    def reordered(self, clusters: np.ndarray) -> "Predictor":
        """Return the predictor whose cluster k is this one's ``clusters[k]``."""
        first = self.unsharpened
        first = first and replace(first, centres=first.centres[clusters])
        return replace(self, centres=self.centres[clusters], unsharpened=first)


def read_out(engine: Engine, survey: FitSample, solution: Solution) -> ArrayGroup:
    """Write "S", "F", "labels" and "confidence" for every input row, and return their group.

    Rows that the solver left out, as repeats or past its limit, go through the model as new
    samples do. The columns of S come in the order of their rows in the input.
    """
    census, n = survey.census, survey.shape.n_input
    predictor = Predictor(survey.columns, solution.model, solution.centres, solution.unsharpened)
    fitted = np.zeros(n, bool)
    fitted[survey.rows] = True
    own = survey.columns.find(census.hashes())
    own[survey.rows] = survey.own
    reads = census.sources(np.arange(n), ~fitted & _has_views(census.mask))
    reads |= {
        "own": ArraySource(own),
        "fitted": ArraySource(fitted),
        "S_fitted": engine.field(solution.group, "S", among=survey.rows),
    }
    if solution.first_stage:
        reads["first_fitted"] = engine.field(solution.first_stage, "S", among=survey.rows)
    fields = {
        "S": Field([len(solution.model.order)], sparse=True),
        "F": Field([solution.centres.shape[1]]),
        "labels": Field([], "int32"),
        "confidence": Field([]),
    }
    group = engine.checkpoint("result", ArrayGroup, lambda: engine.new_group("result", n, fields))
    step = group.block_rows * _BLOCKS_PER_COMMIT * engine.executor.slots()
    for start in range(0, n, step):
        rows = range(start, min(start + step, n))
        work = partial(engine.run, "labelling", _read_out, predictor, rows, reads, group)
        engine.checkpoint(f"result-{rows.start}-{rows.stop}", dict, work)
    return group


def predict(
    engine: Engine, census: InputScan, predictor: Predictor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and confidence of new samples, whose views match the predictor's."""
    rows = np.arange(len(census.mask))
    reads: dict[str, Source] = census.sources(rows, _has_views(census.mask))
    reads["own"] = ArraySource(predictor.columns.find(census.hashes()))
    tally = engine.run("labelling", _predict, predictor, range(len(rows)), reads)
    return np.concatenate(tally["labels"]), np.concatenate(tally["confidence"])


def _read_out(
    predictor: Predictor,
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
    fitted: np.ndarray,
    S_fitted: sparse.csr_array,
    first_fitted: sparse.csr_array | None = None,
) -> tuple[dict[str, Matrix], PartialSums]:
    usable = _has_views(mask)
    first, S = first_fitted, S_fitted
    if (new := usable & ~fitted).any():
        first_new, S_new = _new_rows(predictor, views, mask[new], batch[new], own[new])
        order = np.argsort(np.concatenate([np.flatnonzero(fitted), np.flatnonzero(new)]))
        first = None if first is None else stack_rows([first, first_new])[order]
        S = stack_rows([S, S_new])[order]
    results = _labelled(predictor, first, S, own, usable)
    by_row = np.argsort(np.argsort(predictor.columns.rows[predictor.model.order]))
    return results | {"S": spread_rows(renumber_columns(S, by_row), usable)}, {}


def _predict(
    predictor: Predictor, views: list[Matrix], mask: np.ndarray, batch: np.ndarray, own: np.ndarray
) -> tuple[dict, PartialSums]:
    usable = _has_views(mask)
    first, S = None, sparse.csr_array((0, len(predictor.model.order)), dtype=np.float32)
    if usable.any():
        first, S = _new_rows(predictor, views, mask[usable], batch[usable], own[usable])
    results = _labelled(predictor, first, S, own, usable)
    return {}, {"labels": [results["labels"]], "confidence": [results["confidence"]]}


def _has_views(mask: np.ndarray) -> np.ndarray:
    return mask.sum(axis=1) > 0


def _new_rows(
    predictor: Predictor, views: list[Matrix], mask: np.ndarray, batch: np.ndarray, own: np.ndarray
) -> tuple[sparse.csr_array | None, sparse.csr_array]:
    """Return the rows of the input graph, if the confidence needs them, and of the model's."""
    columns, model = predictor.columns, predictor.model
    arguments = (columns, columns.prepare(views, mask, batch), mask, own)
    if predictor.unsharpened:
        return model.graphs(*arguments)  # type: ignore[attr-defined]
    return None, model.affinity(*arguments)


def _labelled(
    predictor: Predictor,
    first: sparse.csr_array | None,
    S: sparse.csr_array,
    own: np.ndarray,
    usable: np.ndarray,
) -> dict[str, Matrix]:
    """Label the usable rows, whose graph rows are S. The others get -1 and zeros."""
    F = predictor.model.embed(S, own[usable])
    labels, confidence = np.full(len(usable), -1, np.int32), np.zeros(len(usable), np.float32)
    labels[usable], confidence[usable] = assign(F, predictor.centres)
    if predictor.unsharpened and first is not None:
        F_first = predictor.unsharpened.embedding.of_rows(first, own[usable])
        before = support(F_first, predictor.unsharpened.centres, labels[usable])
        confidence[usable] = np.sqrt(confidence[usable] * before)
    return {"F": spread_rows(F, usable), "labels": labels, "confidence": confidence}
