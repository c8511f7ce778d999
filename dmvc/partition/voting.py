"""Labels, and how sure they are, from the weighted votes of a sample's neighbours."""

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.matrices import csr_parts


def vote(
    S: sparse.csr_array, labels: np.ndarray, own: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label, and its share of the row's weight less that of the next.

    `S` is (rows, m), and `labels` has the labels of its m columns. A row gets the label with most
    weight, unless `own` gives it one. A row with no link gets -1 and 0.
    """
    chosen = np.full(S.shape[0], -1, np.int32) if own is None else own.astype(np.int32)
    margin, (indptr, indices, values) = np.zeros(S.shape[0], np.float32), csr_parts(S)
    voted = labels[indices].clip(0).astype(np.int32)
    tally = np.zeros(max(voted.max(initial=0), chosen.max(initial=0)) + 1)
    _count(indptr.astype(np.int64), voted, values.astype(np.float64), tally, chosen, margin)
    return chosen, margin


@kernel
def _count(
    indptr: np.ndarray,
    voted: np.ndarray,
    weights: np.ndarray,
    tally: np.ndarray,
    chosen: np.ndarray,
    margin: np.ndarray,
) -> None:
    for i in range(len(chosen)):
        total, best, rival = 0.0, chosen[i], 0.0
        for at in range(indptr[i], indptr[i + 1]):
            tally[voted[at]] += weights[at]
            total += weights[at]
        for at in range(indptr[i], indptr[i + 1] if chosen[i] < 0 else 0):
            if best < 0 or tally[voted[at]] > tally[best]:
                best = voted[at]
        for at in range(indptr[i], indptr[i + 1]):
            if voted[at] != best and tally[voted[at]] > rival:
                rival = tally[voted[at]]
        if total > 0:
            chosen[i], margin[i] = best, max(tally[best] - rival, 0.0) / total
        for at in range(indptr[i], indptr[i + 1]):
            tally[voted[at]] = 0
