"""One TCGL iteration on a block of rows, and the model that replays all of them on new rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, sparse

from dmvc.data.matrices import Matrix, csr_from_counts, positive_entries
from dmvc.data.views import stack_rows
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs
from dmvc.graph.search import GraphRecipe
from dmvc.methods.tcgl.tsvd import join_spectrum, split_spectrum
from dmvc.methods.tcgl.updates import N_SUMS, CoNeighbours, start_rows, update_rows
from dmvc.partition.spectral import Embedding

#: Tensor cells that go through a whole iteration together, while they are in the cache.
_TILE_CELLS = 2**16


@dataclass(frozen=True)
class Problem:
    """What all iterations share. Anchors are in the order that the FFT runs along."""

    order: np.ndarray
    #: The length of the FFT: the m columns, and zero columns after them.
    length: int
    present: np.ndarray
    trust: np.ndarray
    co_neighbours: CoNeighbours
    lambda1: float
    #: lambda2', which is already scaled by c / m.
    lambda2: float
    kappa: float
    mu: float


@dataclass(frozen=True)
class Step:
    """What the driver hands to one iteration."""

    alpha: np.ndarray
    rho: float
    #: The embedding of the last S.
    embedding: Embedding
    #: Turn the last T into FFT(J). None in the first iteration, where J = Z and Q = 0.
    filters: np.ndarray | None
    #: Whether it ends after its S step, since no later S would use its Z.
    final: bool


@dataclass(frozen=True)
class Rows:
    """The state of a block of rows: S, Z, and T = FFT(Z + Q / rho) as float32 pairs."""

    S: sparse.csr_array
    Z: np.ndarray | None = None
    T: np.ndarray | None = None


def placed(own: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return own columns as numbered in `order`; -1 stays."""
    return np.where(own >= 0, np.argsort(order)[own], -1).astype(np.int32)


def advance(
    problem: Problem, step: Step, G: Graphs, own: np.ndarray, last: Rows
) -> tuple[Rows, dict[str, np.ndarray]]:
    """Run the J, Q, S and Z updates on some rows.

    J and Q belong to the iteration before, but wait for the driver's filters. Returns the new
    rows, and their shares of the sums that the driver needs.
    """
    (n, n_views, _), m = G.columns.shape, len(problem.order)
    length, slices = problem.length, problem.length // 2 + 1
    # The FFT and the Gram sums both take four rows at a time.
    tile = min(4 * max(_TILE_CELLS // (4 * n_views * m), 1), n)
    Z = np.empty((0 if step.final else n, n_views, length), np.float32)
    T = np.empty((len(Z), n_views, 2 * slices), np.float32)
    S, spectrum = np.empty((tile, m), np.float32), np.empty((tile, n_views, 2 * slices), np.float32)
    multiplier = np.zeros((tile, 2, n_views, slices), np.float32)
    gram = np.zeros((2, n_views, n_views, slices))
    cross = np.zeros(gram.shape, np.float32)
    sums, entries = np.zeros((N_SUMS, n_views)), []
    F = step.embedding.of_rows(last.S, own)
    listers = problem.co_neighbours.listers
    fixed: tuple = (
        not step.final,
        np.ascontiguousarray(step.embedding.columns.T),
        problem.present,
        listers.indptr,
        listers.indices,
        problem.co_neighbours.most,
        problem.co_neighbours.near,
        step.alpha.astype(np.float32),
        np.array([problem.lambda1, problem.lambda2, problem.kappa, step.rho], np.float32),
    )
    for start in range(0, n, tile):
        rows, size = slice(start, start + tile), min(tile, n - start)
        if last.Z is None:
            Z_old = target = np.empty((size, n_views, length), np.float32)
            start_rows(G.columns[rows], G.weights[rows], problem.trust, Z_old)
        else:
            Z_old = target = last.Z[rows]
        if last.T is not None and step.filters is not None and not step.final:
            split_spectrum(last.T[rows], step.filters, problem.mu, spectrum, multiplier)
            target = fft.irfft(spectrum[:size].view(np.complex64), length)
        inputs = (G.columns[rows], G.weights[rows], own[rows], F[rows], Z_old, target)
        results = (S, Z[rows], sums)
        update_rows(*inputs + fixed + results)
        if not step.final:
            join_spectrum(fft.rfft(Z[rows]).view(np.float32), multiplier, T[rows], gram, cross)
        entries.append(positive_entries(S[:size]))
    counts, indices, values = map(np.concatenate, zip(*entries, strict=True))
    consensus = csr_from_counts(counts, indices, values, m)
    new = Rows(consensus) if step.final else Rows(consensus, Z, T)
    return new, {"sums": sums, "gram": gram, "cross": cross.astype(np.float64)}


@dataclass(frozen=True)
class TCGLModel:
    """Every iteration's small results. Replaying them on a fitted row gives its very result."""

    recipe: GraphRecipe
    problem: Problem
    steps: list[Step]
    embedding: Embedding

    @property
    def order(self) -> np.ndarray:
        """The columns in the order of the FFT."""
        return self.problem.order

    @cached_property
    def _rank(self) -> np.ndarray:
        return np.argsort(self.order)

    def affinity(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> sparse.csr_array:
        """Return the rows of S that these samples would have had in the fit."""
        return self.graphs(columns, prepared, mask, own)[1]

    def graphs(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return their rows of the first S, with the columns as in `columns`, and of the last."""
        G, m = self.recipe.build(columns, prepared, mask, own), len(self.order)
        first = G.mean(m, self.problem.trust)
        G, own = G.renumbered(self._rank), placed(own, self.order)
        at_once = max(16 * _TILE_CELLS // (mask.shape[1] * m), 16)
        parts = []
        for start in range(0, len(own), at_once):
            rows = slice(start, start + at_once)
            state = Rows(G[rows].mean(m, self.problem.trust))
            for step in self.steps:
                state, _ = advance(self.problem, step, G[rows], own[rows], state)
            parts.append(state.S)
        return first, stack_rows(parts)

    def embed(self, S: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """Return the final embedding of rows of S."""
        return self.embedding.of_rows(S, placed(own, self.order))
