"""The S and Z updates of TCGL, and its objective. Each needs one row at a time.

Tensors are float32 (rows, views, columns), and S is (rows, m). Z, G and J may have zero columns
after the first m, which pad the FFT. Products are entrywise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.graph.lists import NeighbourLists
from dmvc.methods.tcgl.simplex import solve_row
from dmvc.runtime.serialization import stored_as

#: The least confidence in a pair. Without it, pairs that share no neighbour would be free.
CONFIDENCE_FLOOR = np.float32(0.5)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@stored_as("listers most near")
@dataclass(frozen=True)
class SharedNeighbours:
    """For each view and anchor, the anchors that list it as a near neighbour.

    Counting through these lists gives a row's H in about k^2 steps, so H is never stored.
    """

    #: Row ``v * m + j`` belongs to view v and anchor j.
    listers: sparse.csr_array
    #: For each view, the most neighbours that a pair can share.
    most: np.ndarray
    #: Only this many of a row's nearest neighbours count.
    near: int

    @classmethod
    def of(cls, G: NeighbourLists, near: int) -> "SharedNeighbours":
        """Index the anchors' own neighbours."""
        G = NeighbourLists(G.indices[:, :, :near], G.weights[:, :, :near])
        m, n_views, _ = G.indices.shape
        listers = sparse.vstack([G.view(v, m).T for v in range(n_views)], format="csr")
        most = np.maximum((G.weights > 0).sum(axis=2).max(axis=0), 1)
        return cls(listers.astype(bool), most.astype(np.float32), near)

    def confidence(self, G: NeighbourLists) -> np.ndarray:
        """Return W = H^2 + 0.5, where H is the share of near neighbours that a pair shares."""
        W = np.zeros((*G.indices.shape[:2], self.listers.shape[1]), np.float32)
        listers = (self.listers.indptr, self.listers.indices)
        _confidence(G.indices, G.weights, self.near, listers, self.most, W)
        return W


def dense_graphs(G: NeighbourLists, length: int) -> np.ndarray:
    """Return the views' graphs as a tensor."""
    dense = np.zeros((*G.indices.shape[:2], length), np.float32)
    _scatter(G.indices, G.weights, dense)
    return dense


@kernel
def squared_distances(F: np.ndarray, anchors_t: np.ndarray, E: np.ndarray) -> None:
    """Write E_ij = |F_i - F_j|^2 = 2 - 2 F_i . F_j, for unit rows F and transposed unit anchors."""
    for i in range(len(F)):
        for j in range(E.shape[1]):
            E[i, j] = 2
        for p in range(F.shape[1]):
            twice = F[i, p] + F[i, p]
            for j in range(E.shape[1]):
                E[i, j] -= twice * anchors_t[p, j]


@kernel
def update_S(
    W: np.ndarray,
    Z: np.ndarray,
    E: np.ndarray,
    alpha: np.ndarray,
    lambda1: np.float32,
    lambda2: np.float32,
    anchor_index: np.ndarray,
    S: np.ndarray,
) -> None:
    """Write the S that minimises the following, over rows in the simplex.

        sum_v alpha_v <W_v, (S - Z_v)^2> + lambda1 |S|^2 + lambda2 <E, S> / 2

    That is `solve_row` with a = sum_v alpha_v W_v Z_v - lambda2 E / 4 and
    d = sum_v alpha_v W_v + lambda1.
    """
    n_rows, n_views, m = W.shape
    a, d = np.empty(m, np.float32), np.empty(m, np.float32)
    for i in range(n_rows):
        for j in range(m):
            a[j], d[j] = -_HALF * _HALF * lambda2 * E[i, j], lambda1
        for v in range(n_views):
            share = alpha[v]
            for j in range(m):
                a[j] += share * W[i, v, j] * Z[i, v, j]
                d[j] += share * W[i, v, j]
        solve_row(a, d, anchor_index[i], S[i])


@kernel
def update_Z(
    W: np.ndarray,
    S: np.ndarray,
    G: np.ndarray,
    kappa_O: tuple,
    target: np.ndarray,
    alpha: np.ndarray,
    rho: np.float32,
    anchor_index: np.ndarray,
    Z: np.ndarray,
) -> None:
    """Write each Z_v that minimises the following, over rows in the simplex.

        alpha_v <W_v, (S - Z_v)^2> + kappa <O_v, (Z_v - G_v)^2> + rho |Z_v - target_v|^2 / 2

    That is `solve_row` with a = alpha_v W_v S + kappa G_v + rho target_v / 2 and
    d = alpha_v W_v + kappa O_v + rho / 2. `target` is J - Q / rho, and `kappa_O` holds the two
    factors of kappa O: (rows, views) and (views, m).
    """
    (n_rows, n_views, m), (ties, present) = W.shape, kappa_O
    a, d = np.empty(m, np.float32), np.empty(m, np.float32)
    for i in range(n_rows):
        for v in range(n_views):
            share, kappa = alpha[v], ties[i, v]
            for j in range(m):
                weight = share * W[i, v, j]
                a[j] = weight * S[i, j] + kappa * G[i, v, j] + _HALF * rho * target[i, v, j]
                d[j] = weight + kappa * present[v, j] + _HALF * rho
            solve_row(a, d, anchor_index[i], Z[i, v])


@kernel
def objective_terms(
    W: np.ndarray, S: np.ndarray, Z: np.ndarray, G: np.ndarray, present: np.ndarray, out: np.ndarray
) -> None:
    """Write to (3, rows, views): <W_v, (S - Z_v)^2>, <present_v, (Z_v - G_v)^2> and |Z_v|^2."""
    n_rows, n_views, m = W.shape
    for i in range(n_rows):
        for v in range(n_views):
            disagreement, misfit, squares = _ZERO, _ZERO, _ZERO
            for j in range(m):
                z = Z[i, v, j]
                disagreement += W[i, v, j] * (S[i, j] - z) * (S[i, j] - z)
                misfit += present[v, j] * (z - G[i, v, j]) * (z - G[i, v, j])
                squares += z * z
            out[0, i, v], out[1, i, v], out[2, i, v] = disagreement, misfit, squares


@kernel
def _confidence(
    indices: np.ndarray,
    weights: np.ndarray,
    near: int,
    listers: tuple,
    most: np.ndarray,
    W: np.ndarray,
) -> None:
    (n_rows, n_views, m), (indptr, anchors) = W.shape, listers
    for i in range(n_rows):
        for v in range(n_views):
            row, scale = W[i, v], _ONE / (most[v] * most[v])
            for slot in range(near):
                if weights[i, v, slot] > 0:
                    listed = v * m + indices[i, v, slot]
                    for at in range(indptr[listed], indptr[listed + 1]):
                        row[np.uint32(anchors[np.uint32(at)])] += _ONE
            for j in range(m):
                row[j] = row[j] * row[j] * scale + CONFIDENCE_FLOOR


@kernel
def _scatter(indices: np.ndarray, weights: np.ndarray, dense: np.ndarray) -> None:
    for i in range(len(dense)):
        for v in range(dense.shape[1]):
            for slot in range(indices.shape[2]):
                dense[i, v, indices[i, v, slot]] += weights[i, v, slot]
