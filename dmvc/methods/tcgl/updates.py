"""The S and Z updates of TCGL, which need one row at a time."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.graph.neighbours import Graphs
from dmvc.methods.tcgl.simplex import solve_row

#: The least confidence in a pair. Without it, pairs that share no neighbour would be free.
CONFIDENCE_FLOOR = np.float32(0.5)

#: Rows of the `sums` that `update_rows` adds to, each with one entry per view.
DISAGREEMENT, OBSERVED_DISAGREEMENT, INFIDELITY, COMPLETED_SQUARES, CONSENSUS_SQUARES, SPREAD = (
    range(6)
)
N_SUMS = 6


@dataclass(frozen=True)
class CoNeighbours:
    """For each view and column, the columns that list it as a neighbour.

    Counting through these lists gives a row's confidence H in about k^2 steps, so H is never
    stored. Row ``v * m + j`` of `listers` belongs to view v and column j.
    """

    listers: sparse.csr_array
    #: For each view, the most neighbours that a pair can share.
    most: np.ndarray
    #: Only this many of a row's nearest neighbours count.
    near: int

    @classmethod
    def of(cls, graphs: Graphs, near: int) -> "CoNeighbours":
        """Index the graphs of the columns' own rows, given in column order."""
        graphs = Graphs(graphs.columns[:, :, :near], graphs.weights[:, :, :near])
        m, n_views, _ = graphs.columns.shape
        listers = sparse.vstack([graphs.view(v, m).T for v in range(n_views)], format="csr")
        most = np.maximum((graphs.weights > 0).sum(axis=2).max(axis=0), 1)
        return cls(listers.astype(bool), most.astype(np.float32), near)


@kernel
def _confidence(
    columns: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    listers: np.ndarray,
    most: float,
    W: np.ndarray,
) -> None:
    W[:] = 0
    for slot in range(len(columns)):
        if weights[slot] > 0:
            for at in range(indptr[columns[slot]], indptr[columns[slot] + 1]):
                W[np.uint32(listers[np.uint32(at)])] += np.float32(1)
    scale = np.float32(1 / most**2)
    for j in range(len(W)):
        W[j] = W[j] * W[j] * scale + CONFIDENCE_FLOOR


@kernel
def start_rows(columns: np.ndarray, weights: np.ndarray, trust: np.ndarray, Z: np.ndarray) -> None:
    """Write the starting Z: a view's own graph, or the mean of the others where it is missing."""
    Z[:] = 0
    for i in range(len(Z)):
        total = ((weights[i, :, 0] > 0) * trust).sum()
        for v in range(Z.shape[1]):
            for slot in range(columns.shape[2]):
                j, weight = columns[i, v, slot], weights[i, v, slot]
                Z[i, v, j] += weight
                for u in range(Z.shape[1]):
                    if weights[i, u, 0] == 0:
                        Z[i, u, j] += weight * trust[v] / total


@kernel
def update_rows(
    columns: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    F: np.ndarray,
    Z_old: np.ndarray,
    target: np.ndarray,
    with_Z: bool,
    F_columns_t: np.ndarray,
    present: np.ndarray,
    indptr: np.ndarray,
    listers: np.ndarray,
    most: np.ndarray,
    near: int,
    alpha: np.ndarray,
    constants: np.ndarray,
    S: np.ndarray,
    Z: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Minimise over S and then over each Z_v, exactly, for a tile of rows.

    Parameters
    ----------
    columns, weights, own
        The rows' graphs G, and each row's own column or -1.
    F, F_columns_t
        The embedding of the rows, and that of the columns, transposed.
    Z_old, target : arrays (rows, views, m or more)
        The last Z, and ``J - Q / rho``.
    with_Z : bool
        If False, Z is neither solved for nor written, and the sums are those of the last Z.
    present : array (views, m)
        1 where a column has the view.
    indptr, listers, most, near
        The parts of a `CoNeighbours`.
    alpha : array (views,)
    constants : array
        lambda1, lambda2', kappa and rho.
    S, Z
        The results. Anchors of Z past m are zero.
    sums : float64 array (N_SUMS, views)
        The objective's terms are added to it. Those of S alone go to the first view.
    """
    (n_rows, n_views, _), m = Z_old.shape, S.shape[1]
    lambda1, lambda2, kappa = constants[0], constants[1], constants[2]
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    half_rho = half * constants[3]
    W = np.empty((n_views, m), np.float32)
    a, d, closeness = np.empty(m, np.float32), np.empty(m, np.float32), np.empty(m, np.float32)
    for i in range(n_rows):
        closeness[:] = 0
        for p in range(F.shape[1]):
            coordinate = F[i, p]
            for j in range(m):
                closeness[j] += coordinate * F_columns_t[p, j]
        # E = 2 - 2 closeness, and a constant added to `a` does not move the minimiser.
        for j in range(m):
            a[j], d[j] = half * lambda2 * closeness[j], lambda1
        for v in range(n_views):
            _confidence(
                columns[i, v, :near], weights[i, v], indptr[v * m :], listers, most[v], W[v]
            )
            share = alpha[v]
            for j in range(m):
                a[j] += share * W[v, j] * Z_old[i, v, j]
                d[j] += share * W[v, j]
        for j in range(m):
            d[j] = one / d[j]
        s = S[i]
        solve_row(a, d, own[i], s)
        squares, spread = zero, zero
        for j in range(m):
            squares += s[j] * s[j]
            spread += s[j] * (one - closeness[j])
        sums[CONSENSUS_SQUARES, 0] += squares
        sums[SPREAD, 0] += spread

        for v in range(n_views):
            observed = weights[i, v, 0] > 0
            tie, share = kappa if observed else zero, alpha[v]
            z = Z[i, v] if with_Z else Z_old[i, v]
            if with_Z:
                z[m:] = 0
                for j in range(m):
                    a[j] = share * W[v, j] * s[j] + half_rho * target[i, v, j]
                    d[j] = one / (share * W[v, j] + tie * present[v, j] + half_rho)
                for slot in range(columns.shape[2]):
                    a[columns[i, v, slot]] += tie * weights[i, v, slot]
                solve_row(a, d, own[i], z)
            gap, squares, infidelity = zero, zero, zero
            for j in range(m):
                gap += W[v, j] * (s[j] - z[j]) * (s[j] - z[j])
                squares += z[j] * z[j]
                infidelity += present[v, j] * z[j] * z[j]
            sums[DISAGREEMENT, v] += gap
            sums[COMPLETED_SQUARES, v] += squares
            if observed:
                for slot in range(columns.shape[2]):
                    g = weights[i, v, slot]
                    infidelity += g * (g - z[columns[i, v, slot]] - z[columns[i, v, slot]])
                sums[OBSERVED_DISAGREEMENT, v] += gap
                sums[INFIDELITY, v] += infidelity
