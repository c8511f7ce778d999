"""Spectral clustering: the embedding of a graph between samples and anchors, and k-means on it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from dmvc.compiled import kernel
from dmvc.data.views import csr_parts, membership, unit_rows
from dmvc.errors import DataWarning
from dmvc.partition.assignment import assign
from dmvc.runtime.serialization import stored_as

_DENSE_SIZE = 256
_MOST_ROUNDS = 40
#: A filter may favour the first eigenvector by e^16; more would drown the last in rounding.
_MOST_GAIN = 16.0


def leading_eigenpairs(
    multiply: Callable[[np.ndarray], np.ndarray],
    size: int,
    count: int,
    lowest: float,
    start: np.ndarray | None = None,
    tolerance: float = 1e-3,
    degree: int = 10,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues, falling, and their vectors, with a few spare ones.

    This is subspace iteration with a Chebyshev filter. Unlike Lanczos it starts warm, finds
    repeated eigenvalues, and needs few products, each of which may be a pass over a store.

    Parameters
    ----------
    multiply : callable
        The operator's product with a (size, width) float64 array.
    size, count : int
        The operator's size, and the number of pairs that must converge.
    lowest : float
        A lower bound of the spectrum.
    start : ndarray, optional
        The vectors that an earlier call returned for a nearby operator.
    tolerance : float
        The largest residual, relative to the first eigenvalue.
    degree : int
        The most products between two tests of the residual.
    """
    width = min(size, 8 * ((count + max(6, count // 5) + 7) // 8))
    if size <= max(_DENSE_SIZE, 3 * width):
        values, vectors = np.linalg.eigh(multiply(np.eye(size)))
        return values[::-1][:width], _signed(vectors[:, ::-1][:, :width])
    X = np.random.default_rng(0).standard_normal((size, width)) if start is None else start
    for _ in range(_MOST_ROUNDS):
        X = np.ascontiguousarray(np.linalg.qr(X)[0])
        AX = multiply(X)
        values, rotation = np.linalg.eigh(X.T @ AX)
        values = values[::-1]
        rotation = np.ascontiguousarray(rotation[:, ::-1])
        vectors = X @ rotation
        AX = AX @ rotation
        residuals = np.linalg.norm((AX - vectors * values)[:, :count], axis=0)
        if residuals.max() <= tolerance * values[0]:
            break
        X = _filtered(multiply, vectors, AX, lowest, values, degree)
    else:
        message = f"the eigensolver stopped after {_MOST_ROUNDS} rounds, short of its tolerance"
        warnings.warn(message, DataWarning, stacklevel=2)
    return values, _signed(vectors)


def _filtered(
    multiply: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    AX: np.ndarray,
    lowest: float,
    values: np.ndarray,
    degree: int,
) -> np.ndarray:
    """Apply a polynomial that is small below the last of `values` and grows fast above it."""
    radius = max(values[-1] - lowest, 1e-3) / 2
    centre = lowest + radius
    # Both operators in use have no eigenvalue above 1.
    gain = np.arccosh(max((1 - centre) / radius, 1.01))
    previous = X
    current = (AX - centre * X) / radius
    for _ in range(min(degree, int(_MOST_GAIN / gain)) - 1):
        following = multiply(current)
        following -= centre * current
        following *= 2 / radius
        following -= previous
        previous = current
        current = following
    return current


def _signed(vectors: np.ndarray) -> np.ndarray:
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.ascontiguousarray(vectors * np.sign(largest))


@stored_as("anchors projector")
@dataclass(frozen=True)
class Embedding:
    """What embeds any row of a graph, one row at a time."""

    #: The embedding of the anchors.
    anchors: np.ndarray
    #: A row's embedding is its product with this. None when every sample is an anchor.
    projector: np.ndarray | None

    def of_rows(self, S: sparse.csr_array, anchor_index: np.ndarray) -> np.ndarray:
        """Return the unit embedding of graph rows, given the anchor that each is, or -1."""
        if self.projector is not None:
            return unit_rows(S @ self.projector)
        F = self.anchors[anchor_index]
        if (new := anchor_index < 0).any():
            F[new] = unit_rows(S[new] @ self.anchors)
        return F


@dataclass(frozen=True)
class Spectrum:
    """A graph's embedding, and its eigenvectors, from which the next solve can start."""

    embedding: Embedding
    vectors: np.ndarray

    def reordered(self, order: np.ndarray) -> "Spectrum":
        """Return the spectrum of the same graph with its anchors in this order."""
        anchors = self.embedding.anchors
        projector = self.embedding.projector
        embedding = Embedding(anchors[order], None if projector is None else projector[order])
        return Spectrum(embedding, self.vectors[order])


def embed_square(
    multiply: Callable[[np.ndarray], np.ndarray],
    degrees: np.ndarray,
    n_clusters: int,
    start: np.ndarray | None = None,
    rough: bool = False,
) -> Spectrum:
    """Embed a square graph S by the eigenvectors of D^-1/2 W D^-1/2, where W = (S + S') / 2.

    `multiply` applies ``S + S'``, and `degrees` are W's. A `rough` embedding takes fewer products,
    and is good enough to guide the next iteration.
    """
    root = _inverse_root(degrees)[:, None]
    half_root = root / 2
    effort = (2e-2, 6) if rough else (3e-3, 8)
    values, vectors = leading_eigenpairs(
        lambda X: half_root * multiply(root * X), len(root), 2 * n_clusters + 2, -1, start, *effort
    )
    weights = eigenvector_weights(values, n_clusters)
    F = unit_rows(vectors[:, : len(weights)] * weights).astype(np.float32)
    return Spectrum(Embedding(F, None), vectors)


def embed_anchored(
    gram: np.ndarray,
    column_sums: np.ndarray,
    anchor_rows: sparse.csr_array,
    n_clusters: int,
    start: np.ndarray | None,
) -> Spectrum:
    """Embed an n x m graph S by the left singular vectors of S D^-1/2, where D has its column sums.

    `gram` is the upper triangle of ``S'S``, and `anchor_rows` the anchors' anchor_index rows of S.
    """
    root = _inverse_root(column_sums)[:, None]
    normalised = (gram + np.triu(gram, 1).T) * root * root.T
    values, vectors = leading_eigenpairs(
        normalised.__matmul__, len(root), 2 * n_clusters + 2, 0.0, start
    )
    weights = eigenvector_weights(values, n_clusters)
    lengths = np.sqrt(np.maximum(values[: len(weights)], 1e-30))
    projector = (root * vectors[:, : len(weights)] * (weights / lengths)).astype(np.float32)
    return Spectrum(Embedding(unit_rows(anchor_rows @ projector), projector), vectors)


def symmetric_product(S: sparse.csr_array, anchor_index: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return some rows' share of ``(S + S') X``, given the anchor that each of them is."""
    product = np.zeros(X.shape)
    _add_symmetric_product(csr_parts(S), anchor_index, np.ascontiguousarray(X), product)
    return product


def sparse_product(S: sparse.csr_array, X: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return S X for a dense X, several times as fast as SciPy does.

    If linked rows follow each other in the `order`, those that they read stay in the cache.
    """
    product = np.zeros((S.shape[0], X.shape[1]), X.dtype)
    parts = (S.indptr, S.indices, S.data.astype(X.dtype, copy=False))
    _add_product(parts, order, np.ascontiguousarray(X), product)
    return product


def upper_gram(S: sparse.csr_array) -> np.ndarray:
    """Return the upper triangle of ``S'S`` in float64, for rows with sorted columns."""
    # Rows of one cluster add to the same part of the sum, which then stays in the cache.
    order = np.argsort(np.append(S.indices, 0)[(S.indptr[:-1] + S.indptr[1:]) // 2])
    gram = np.zeros((S.shape[1],) * 2)
    _add_upper_gram(csr_parts(S), order, np.zeros(len(gram)), gram)
    return gram


def raised_degrees(degrees: np.ndarray) -> np.ndarray:
    """Raise the degrees, which keeps small loose groups from taking the leading eigenvectors."""
    return degrees + degrees.mean() / 10


def _inverse_root(degrees: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(raised_degrees(degrees))


def eigenvector_weights(values: np.ndarray, n_clusters: int) -> np.ndarray:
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
def _add_symmetric_product(
    S: tuple, anchor_index: np.ndarray, X: np.ndarray, out: np.ndarray
) -> None:
    indptr, indices, values = S
    width = X.shape[1]
    total = np.empty(width)
    mine = np.empty(width)
    for i in range(len(anchor_index)):
        for p in range(width):
            total[p] = 0
            mine[p] = X[anchor_index[i], p]
        for at in range(indptr[i], indptr[i + 1]):
            j = np.uint32(indices[np.uint32(at)])
            value = np.float64(values[np.uint32(at)])
            for p in range(width):
                total[p] += value * X[j, p]
                out[j, p] += value * mine[p]
        for p in range(width):
            out[anchor_index[i], p] += total[p]


@kernel
def _add_product(S: tuple, order: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    indptr, indices, values = S
    for i in order:
        total = out[i]
        # Four rows at a time spare three in four of the writes.
        rest = indptr[i + 1] - (indptr[i + 1] - indptr[i]) % 4
        for at in range(indptr[i], rest, 4):
            a, b, c, d = indices[at], indices[at + 1], indices[at + 2], indices[at + 3]
            s, t, u, v = values[at], values[at + 1], values[at + 2], values[at + 3]
            for p in range(len(total)):
                total[p] += s * X[a, p] + t * X[b, p] + u * X[c, p] + v * X[d, p]
        for at in range(rest, indptr[i + 1]):
            a = indices[at]
            s = values[at]
            for p in range(len(total)):
                total[p] += s * X[a, p]


@kernel
def _add_upper_gram(S: tuple, order: np.ndarray, row: np.ndarray, gram: np.ndarray) -> None:
    indptr, indices, values = S
    for i in order:
        columns = indices[indptr[i] : indptr[i + 1]]
        weights = values[indptr[i] : indptr[i + 1]]
        for p in range(len(columns)):
            row[columns[p]] = weights[p]
        for p in range(len(columns)):
            j = columns[p]
            end = columns[-1] + 1
            value = row[j]
            # In the learned order a row's weights lie close together, and a dense run vectorises.
            if end - j < 3 * (len(columns) - p):
                target = gram[j, j:end]
                source = row[j:end]
                for q in range(end - j):
                    target[q] += value * source[q]
            else:
                later = columns[p:]
                later_weights = weights[p:]
                for q in range(len(later)):
                    gram[j, np.uint32(later[q])] += value * later_weights[q]
        for p in range(len(columns)):
            row[columns[p]] = 0


#: Cohesion counts clusters, so clusterings that differ by less than this hold the same ones.
_COHESION_MARGIN = 0.25
_RANDOM_STARTS = 4


def random_centres(F: np.ndarray, n_clusters: int, seed: int, starts: int = 10) -> np.ndarray:
    """Return the best centres of several random starts."""
    return _fit(F, min(n_clusters, len(F)), n_init=starts, random_state=seed)


def pivot_rows(vectors: np.ndarray) -> np.ndarray:
    """Return the c most nearly orthogonal rows of c eigenvectors, which are one of each cluster.

    Unlike a random start, this gives a small cluster as good a chance as a large one.
    """
    return linalg.qr(vectors.T, mode="r", pivoting=True)[1][: vectors.shape[1]]


def pivot_centres(F: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the centres that k-means reaches from the `pivot_rows`."""
    start = F[pivot_rows(F[:, :n_clusters])]
    return _fit(F, len(start), init=start, n_init=1)


def follow_labels(F: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and centres that k-means reaches in a new embedding from the old labels."""
    present = np.unique(labels)
    start = np.stack([F[labels == label].mean(axis=0, dtype=np.float64) for label in present])
    centres = _fit(F, len(present), init=start, n_init=1)
    return present[assign(F, centres)[0]], centres


def candidate_centres(F: np.ndarray, n_clusters: int, seed: int) -> list[np.ndarray]:
    """Return the centres from a few random starts, and from the `pivot_rows`."""
    return [random_centres(F, n_clusters, seed, _RANDOM_STARTS), pivot_centres(F, n_clusters)]


def best_candidate(F: np.ndarray, candidates: list[np.ndarray], flows: np.ndarray) -> int:
    """Return which centres are the tightest among those whose clusters hold together on a graph.

    Tightness alone would merge a very small cluster into another to split a large one, since
    k-means counts samples. `flows` are the candidates' `cluster_flows` C, and their cohesion is
    the sum over clusters of the chance that a two-step walk stays inside:
    sum_k (sum_j C_kj^2 / sum_l C_lj) / sum_j C_kj.
    """
    returning = (flows * flows / np.maximum(flows.sum(axis=1, keepdims=True), 1e-30)).sum(axis=2)
    cohesion = (returning / np.maximum(flows.sum(axis=2), 1e-30)).sum(axis=1)
    spreads = [np.sum((F - centres[assign(F, centres)[0]]) ** 2) for centres in candidates]
    sound = cohesion >= cohesion.max() - _COHESION_MARGIN
    return int(np.where(sound, np.round(spreads, 3), np.inf).argmin())


def cluster_flows(S: sparse.csr_array, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return Y'S, as (candidates, clusters, m), for labels of shape (rows, candidates)."""
    return np.stack([(membership(each, n_clusters) @ S).toarray() for each in labels.T])


def _fit(F: np.ndarray, n_clusters: int, **options: Any) -> np.ndarray:
    # Workers load this module with their tasks, and never need scikit-learn's second of imports.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Too few distinct points are reported once, about the final labels.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(n_clusters, **options).fit(F.astype(np.float64)).cluster_centers_
