"""One iteration of TCGL on a block of rows: its J, Q, S and Z updates, in that order."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.data.matrices import csr_from_counts
from dmvc.graph.lists import NeighbourLists, positive_entries
from dmvc.methods.tcgl.tsvd import (
    ROWS_AT_ONCE,
    add_gram,
    inverse_transform,
    transform,
    update_J,
    update_Q,
)
from dmvc.methods.tcgl.updates import (
    SharedNeighbours,
    dense_graphs,
    objective_terms,
    squared_distances,
    update_S,
    update_Z,
)
from dmvc.partition.spectral import Embedding
from dmvc.runtime.serialization import stored_as

#: Tensor cells that go through a whole iteration together, while they are in the cache.
TILE_CELLS = 2**16


@stored_as("length present view_weights shared_neighbours lambda1 lambda2 kappa mu")
@dataclass(frozen=True)
class Problem:
    """What all iterations share."""

    #: The length of the FFT: the m anchors, and zero columns after them.
    length: int
    #: Views x m, 1 where an anchor has the view.
    present: np.ndarray
    view_weights: np.ndarray
    shared_neighbours: SharedNeighbours
    lambda1: float
    #: Scaled by c / m already.
    lambda2: float
    kappa: float
    mu: float

    def first_S(self, G: NeighbourLists) -> sparse.csr_array:
        """Return the S that the solver starts from: the weighted mean of the views' graphs."""
        return G.mean(self.present.shape[1], self.view_weights)


@stored_as("alpha rho embedding filters final")
@dataclass(frozen=True)
class Step:
    """What the driver hands to one iteration."""

    alpha: np.ndarray
    rho: float
    #: The embedding of the last S.
    embedding: Embedding
    #: Turn the last T into FFT(J). None in the first iteration, where J = Z and Q = 0.
    filters: np.ndarray | None
    #: Whether it ends after its S update, since no later S would use its Z.
    final: bool


@dataclass(frozen=True)
class State:
    """Rows of S, of Z (rows, V, length) and of T = FFT(Z + Q / rho) (rows, 2, V, slices)."""

    S: sparse.csr_array
    Z: np.ndarray | None = None
    T: np.ndarray | None = None


def iterate_rows(
    problem: Problem, step: Step, lists: NeighbourLists, anchor_index: np.ndarray, last: State
) -> tuple[State, dict[str, np.ndarray]]:
    """Return the rows' next state, and their shares of the sums that the driver needs.

    J and Q belong to the iteration before, but have had to wait for the driver's filters.
    """
    (n, V, _), m, length = lists.indices.shape, problem.present.shape[1], problem.length
    alpha, rho = step.alpha.astype(np.float32), np.float32(step.rho)
    lambda1, lambda2 = np.float32(problem.lambda1), np.float32(problem.lambda2)
    F, F_anchors = step.embedding.of_rows(last.S, anchor_index), step.embedding.anchors.T.copy()
    observed, slices = lists.observed, length // 2 + 1
    ties = np.float32(problem.kappa) * observed
    new_S, new_Z = [], np.empty((0 if step.final else n, V, length), np.float32)
    new_T = np.empty((len(new_Z), 2, V, slices), np.float32)
    # The Gram matrices are float64, so that their sums do not depend on the blocks.
    gram, cross = np.zeros((2, V, V, slices)), np.zeros((2, V, V, slices), np.float32)
    terms, consensus = [], np.zeros(2)

    for start in range(0, n, size := ROWS_AT_ONCE * max(TILE_CELLS // (ROWS_AT_ONCE * V * m), 1)):
        rows = slice(start, start + size)
        G, W = dense_graphs(lists[rows], length), problem.shared_neighbours.confidence(lists[rows])
        Z = _first_Z(G, observed[rows], problem.view_weights) if last.Z is None else last.Z[rows]
        S, E = np.empty((2, len(G), m), np.float32)
        squared_distances(F[rows], F_anchors, E)
        update_S(W, Z, E, alpha, lambda1, lambda2, anchor_index[rows], S)
        if not step.final:
            target, Q = Z, None
            if last.T is not None and step.filters is not None:
                J = update_J(last.T[rows], step.filters)
                Q = update_Q(last.T[rows], J, problem.mu)
                target = inverse_transform(np.subtract(J, Q, out=J), length)
            kappa_O = (ties[rows], problem.present)
            update_Z(W, S, G, kappa_O, target, alpha, rho, anchor_index[rows], Z := new_Z[rows])
            spectrum = transform(Z)
            T = np.add(spectrum, 0 if Q is None else Q, out=new_T[rows])
            add_gram(T, T, gram)
            if Q is not None:
                add_gram(Q, T, cross)
        terms.append(np.empty((3, len(G), V), np.float32))
        objective_terms(W, S, Z, G, problem.present, terms[-1])
        consensus += np.vecdot(S, S).sum(dtype=float), np.vecdot(E, S).sum(dtype=float)
        new_S.append(positive_entries(S))

    disagreement, misfit, squares = np.concatenate(terms, axis=1, dtype=float)
    sums = {
        "gram": gram,
        "cross": cross.astype(np.float64),
        "observed": observed.sum(axis=0),
        "observed_disagreement": (disagreement * observed).sum(axis=0),
        "squares": squares.sum(),
        "objective": step.alpha @ disagreement.sum(axis=0)
        + problem.kappa * misfit[observed].sum()
        + consensus @ [problem.lambda1, problem.lambda2 / 2],
    }
    counts, indices, values = map(np.concatenate, zip(*new_S, strict=True))
    return State(
        csr_from_counts(counts, indices, values, m), *(() if step.final else (new_Z, new_T))
    ), sums


def _first_Z(G: np.ndarray, observed: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
    """Return each view's own graph, and the weighted mean of the others where it is missing."""
    shares = observed * view_weights
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-30)
    Z, (i, v) = G.copy(), np.nonzero(~observed)
    Z[i, v] = (shares[:, None] @ G)[i, 0]
    return Z
