"""The spectral embedding of a graph whose rows are samples and whose columns are some of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.matrices import unit_rows
from dmvc.partition.eigen import leading_eigenpairs


@dataclass(frozen=True)
class Embedding:
    """What embeds any row of a graph, one row at a time."""

    #: The embedding of the columns' own samples.
    columns: np.ndarray
    #: A row's embedding is its product with this. None when every sample is a column.
    projector: np.ndarray | None

    def of_rows(self, S: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """Return the unit embedding of graph rows whose own columns are `own`, or -1."""
        if self.projector is not None:
            return unit_rows(S @ self.projector)
        F = self.columns[own]
        if (new := own < 0).any():
            F[new] = unit_rows(S[new] @ self.columns)
        return F

    def reordered(self, order: np.ndarray) -> "Embedding":
        """Return the embedding of the same graph with its columns in this order."""
        projector = None if self.projector is None else self.projector[order]
        return Embedding(self.columns[order], projector)


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenvalues of a normalised graph, and vectors to start the next solve from."""

    values: np.ndarray
    vectors: np.ndarray


def embed_square(
    multiply: Callable[[np.ndarray], np.ndarray],
    column_sums: np.ndarray,
    row_sums: np.ndarray,
    n_clusters: int,
    start: np.ndarray | None,
    rough: bool = False,
) -> tuple[Embedding, Spectrum]:
    """Embed a square graph S, given `multiply`, which applies ``S + S'``.

    A `rough` embedding takes fewer products, and is good enough to guide the next iteration.
    """
    root = _inverse_root((column_sums + row_sums) / 2)[:, None]
    half_root, effort = root / 2, (2e-2, 6) if rough else (3e-3, 8)
    values, vectors = leading_eigenpairs(
        lambda X: half_root * multiply(root * X),
        len(root),
        2 * n_clusters + 2,
        -1.0,
        start,
        *effort,
    )
    weights = _eigenvector_weights(values, n_clusters)
    F = unit_rows(vectors[:, : len(weights)] * weights).astype(np.float32)
    return Embedding(F, None), Spectrum(values, vectors)


def embed_anchored(
    gram: np.ndarray,
    column_sums: np.ndarray,
    anchor_rows: sparse.csr_array,
    n_clusters: int,
    start: np.ndarray | None,
) -> tuple[Embedding, Spectrum]:
    """Embed an n x m graph S from the upper triangle of ``S'S`` and the anchors' rows of S."""
    root = _inverse_root(column_sums)[:, None]
    normalised = (gram + np.triu(gram, 1).T) * root * root.T
    values, vectors = leading_eigenpairs(
        normalised.__matmul__, len(root), 2 * n_clusters + 2, 0.0, start
    )
    weights = _eigenvector_weights(values, n_clusters)
    lengths = np.sqrt(np.maximum(values[: len(weights)], 1e-30))
    projector = (root * vectors[:, : len(weights)] * (weights / lengths)).astype(np.float32)
    return Embedding(unit_rows(anchor_rows @ projector), projector), Spectrum(values, vectors)


def _inverse_root(degrees: np.ndarray) -> np.ndarray:
    # Raising the degrees keeps small loose groups from taking the leading eigenvectors.
    return 1 / np.sqrt(degrees + degrees.mean() / 10)


def _eigenvector_weights(values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Weight 2c + 2 eigenvectors by a power of their eigenvalue that gives number c + 1 a third.

    A hard cut after c vectors flips whole clusters when eigenvalues c and c + 1 are close.
    """
    ratios = np.clip(values[: 2 * n_clusters + 2] / values[0], 0, 1)
    ratios[ratios < 1e-9] = 0
    if len(ratios) <= n_clusters or ratios[n_clusters] == 0:
        # With so few samples, the first c vectors are needed whatever their eigenvalues' sign.
        first = np.arange(len(ratios)) < n_clusters
        return (first & (np.abs(values[: len(ratios)]) > 1e-9 * values[0])).astype(float)
    return ratios ** (np.log(3) / max(-np.log(ratios[n_clusters]), 1e-6))


@kernel
def add_symmetric_product(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    X: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the share of ``(S + S') X`` of the CSR rows whose own columns are `own`."""
    width = X.shape[1]
    total, mine = np.empty(width), np.empty(width)
    for i in range(len(own)):
        for p in range(width):
            total[p], mine[p] = 0, X[own[i], p]
        for at in range(indptr[i], indptr[i + 1]):
            j, value = np.uint32(indices[np.uint32(at)]), np.float64(values[np.uint32(at)])
            for p in range(width):
                total[p] += value * X[j, p]
                out[j, p] += value * mine[p]
        for p in range(width):
            out[own[i], p] += total[p]


@kernel
def upper_gram(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, m: int) -> np.ndarray:
    """Return the upper triangle of ``S'S`` in float64, for CSR rows with sorted columns."""
    gram, row = np.zeros((m, m)), np.zeros(m)
    # Rows of one cluster add to the same part of the sum, which then stays in the cache.
    for i in np.argsort(np.append(indices, 0)[(indptr[:-1] + indptr[1:]) // 2]):
        columns = indices[indptr[i] : indptr[i + 1]]
        weights = values[indptr[i] : indptr[i + 1]]
        for p in range(len(columns)):
            row[columns[p]] = weights[p]
        for p in range(len(columns)):
            j, end = columns[p], columns[-1] + 1
            value = row[j]
            # In the learned order a row's weights lie close together, and a dense run vectorises.
            if end - j < 3 * (len(columns) - p):
                target, source = gram[j, j:end], row[j:end]
                for q in range(end - j):
                    target[q] += value * source[q]
            else:
                later, later_weights = columns[p:], weights[p:]
                for q in range(len(later)):
                    gram[j, np.uint32(later[q])] += value * later_weights[q]
        for p in range(len(columns)):
            row[columns[p]] = 0
    return gram
