"""Embed a stored graph: what each task adds up, and what the driver makes of the sum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.data.views import stack_rows
from dmvc.graph.sample import FitSample, rows_by_place
from dmvc.partition.spectral import (
    Embedding,
    add_symmetric_product,
    embed_anchored,
    embed_square,
    upper_gram,
)
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup


@dataclass(frozen=True)
class Embedded:
    """A graph's embedding, that of the watched rows, and vectors to start the next solve from."""

    embedding: Embedding
    watched: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    def reordered(self, order: np.ndarray) -> "Embedded":
        """Return the same for the graph with its columns in this order."""
        embedding = self.embedding.reordered(order)
        return Embedded(embedding, self.watched, self.eigenvalues, self.eigenvectors[order])


def graph_tally(S: sparse.csr_array, watch: np.ndarray, square: bool) -> PartialSums:
    """Return a block's share of what `embed` needs. The rows of S have sorted columns."""
    tally: PartialSums = {
        "entries": S.nnz,
        "column_sums": np.bincount(S.indices, S.data, S.shape[1]),
    }
    if square:
        return tally | {"row_sums": [S @ np.ones(S.shape[1])]}
    gram = upper_gram(S.indptr, S.indices, S.data, S.shape[1])
    return tally | {"graph_gram": gram, "watched_rows": [S[watch >= 0]]}


def embed(
    engine: Engine,
    survey: FitSample,
    group: ArrayGroup,
    own: np.ndarray,
    tally: PartialSums,
    start: np.ndarray | None = None,
    rough: bool = False,
) -> Embedded:
    """Embed the field "S" of a group, given the sum of its blocks' `graph_tally`.

    `own` is each row's own column in S, and `start` the eigenvectors of a similar graph.
    """
    c, watched = survey.shape.n_clusters, survey.watched
    if "row_sums" in tally:
        multiply = _symmetric_operator(engine, group, own, tally["entries"])
        row_sums = np.concatenate(tally["row_sums"])[rows_by_place(own)]
        embedding, spectrum = embed_square(
            multiply, tally["column_sums"], row_sums, c, start, rough
        )
        F = embedding.columns[own[watched]]
    else:
        S = stack_rows(tally["watched_rows"])
        in_row_order = np.sort(watched)
        anchor_rows = S[rows_by_place(own[in_row_order])]
        embedding, spectrum = embed_anchored(
            tally["graph_gram"], tally["column_sums"], anchor_rows, c, start
        )
        F = embedding.of_rows(S, own[in_row_order])[np.searchsorted(in_row_order, watched)]
    return Embedded(embedding, F, spectrum.values, spectrum.vectors)


def _symmetric_operator(
    engine: Engine, group: ArrayGroup, own: np.ndarray, entries: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return X -> (S + S') X: from a copy of S on the driver if it fits, else as a pass."""
    if 16 * entries <= engine.spare_bytes:
        S = stack_rows(list(engine.blocks(group, "S")))
        return lambda X: _product(X, S, own)[1]["product"]
    reads: dict[str, Source] = {"S": engine.field(group, "S"), "own": ArraySource(own)}
    return lambda X: engine.run("embedding", _product, X, range(len(own)), reads)["product"]


def _product(X: np.ndarray, S: sparse.csr_array, own: np.ndarray) -> tuple[dict, PartialSums]:
    product = np.zeros(X.shape)
    add_symmetric_product(S.indptr, S.indices, S.data, own, np.ascontiguousarray(X), product)
    return {}, {"product": product}
