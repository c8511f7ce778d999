"""Score some fixed samples, the donors, by how near they are to a sample in its other views.

    score_ij = sum_u w_u K_u(i, j) / sqrt(sum_u w_u),

over the views u that both have, with the standardised similarity K of the neighbour graph.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.views import csr_from_counts
from dmvc.graph.neighbours import ABSENT, largest, weighted_lists

#: The numbers of near donors, and of all. Each set has half of the weight.
DONOR_COUNTS = (5, 10)


@dataclass(frozen=True)
class Comparison:
    """A tile of samples, compared with the donors in each view."""

    #: Views x samples x donors; see `similarities`.
    K: np.ndarray
    mask: np.ndarray
    #: The donor that each sample is, or -1.
    own: np.ndarray
    #: Views x donors, 1 where a donor has the view.
    present: np.ndarray
    view_weights: np.ndarray

    def scores(
        self, v: int, rows: np.ndarray, and_v: bool = False, wanted: np.ndarray | None = None
    ) -> np.ndarray:
        """Return some rows' scores of the donors that have view v, or of those `wanted`.

        View v itself counts in them only with `and_v`.
        """
        weights = self.mask[rows] * self.view_weights.astype(np.float32)
        weights[:, v] *= and_v
        scores = np.empty((len(rows), self.K.shape[2]), np.float32)
        can_give = self.present[v] if wanted is None else wanted
        _fuse(self.K, rows, weights, self.present, can_give, self.own[rows], scores)
        return scores


def donor_weights(scores: np.ndarray, counts: tuple[int, int] = DONOR_COUNTS) -> sparse.csr_array:
    """Return the weights of each row's best donors, in the shape of their scores."""
    indices, weights = best_donors(scores, counts)
    used = weights > 0
    return csr_from_counts(used.sum(axis=1), indices[used], weights[used], scores.shape[1])


def best_donors(
    scores: np.ndarray, counts: tuple[int, int] = DONOR_COUNTS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of each row's highest scores, and their weights."""
    lists = weighted_lists(*largest(scores, counts[1] + 1), 1, counts)
    return lists.indices[:, 0], lists.weights[:, 0]


@kernel
def _fuse(
    K: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    present: np.ndarray,
    wanted: np.ndarray,
    own: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the score of every `wanted` donor that shares a view."""
    m = scores.shape[1]
    shared = np.empty(m, np.float32)
    for i in range(len(rows)):
        at = rows[i]
        for j in range(m):
            scores[i, j] = shared[j] = 0
        for v in range(len(K)):
            weight = weights[i, v]
            for j in range(m if weight > 0 else 0):
                scores[i, j] += weight * present[v, j] * K[v, at, j]
                shared[j] += weight * present[v, j]
        for j in range(m):
            can_give = shared[j] * wanted[j] > 0
            scores[i, j] = scores[i, j] / np.sqrt(shared[j]) if can_give else ABSENT
        if own[i] >= 0:
            scores[i, own[i]] = ABSENT
