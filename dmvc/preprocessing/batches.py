"""Remove batch effects from components, kind of sample by kind of sample.

Centring each batch is wrong where batches differ in their mix of cell types, and cannot undo an
effect that differs by type. As in Harmony (Korsunsky et al. 2019), samples are softly assigned to
small groups, and a batch's offset is measured within each group. Here the offsets shrink towards
the batch's common offset and not towards zero, and the result is a function of one sample, so
that new samples are corrected exactly as fitted ones were.
"""

from dataclasses import dataclass

import numpy as np

from dmvc.data.views import membership, unit_rows
from dmvc.runtime.serialization import stored_as

#: The mean of fewer samples says more about them than about their batch.
FEWEST_IN_BATCH = 5

_MOST_GROUPS = 100
_ROWS_PER_GROUP = 30
_STEPS = 2
#: A group's share of a sample falls by e when their cosine falls by this.
_SOFTNESS = 0.04
#: Groups start wide, so that they span the gap between batches even where that is large.
_SOFTNESS_BY_ROUND = (0.3, 0.18, 0.11, 0.07, *[_SOFTNESS] * 6)
#: A batch needs this many samples in a group for half of its own offset there to count.
PRIOR_SAMPLES = 5.0
#: Under this share of its due in a group, a batch probably lacks that kind of sample.
_SCARCE = 0.3


@stored_as("centroids common local")
@dataclass(frozen=True)
class BatchCorrection:
    """Corrects z of batch b to ``z - common[b] - sum_k r_k local[b, k]``.

    The shares r_k are proportional to ``exp(cos(z', centroids[k]) / 0.04)``,
    where z' is the result of the step before.
    """

    #: Groups x components, of length 1.
    centroids: np.ndarray
    #: Batches x components.
    common: np.ndarray
    #: Batches x groups x components.
    local: np.ndarray

    def apply(self, Z: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Correct Z (n, d) in place. Rows whose batch is -1 stay as they are."""
        for b in np.unique(batch[batch >= 0]).tolist():
            Z[batch == b] = self.corrected(Z[batch == b], b)[0]
        return Z

    def corrected(
        self, Z: np.ndarray, b: int, softness: float = _SOFTNESS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return rows (n, d) of one batch corrected, and their shares (n, groups)."""
        result = shifted = Z - self.common[b]
        for _ in range(_STEPS):
            R = (unit_rows(result.copy()) @ self.centroids.T - 1) / softness
            R /= np.exp(R, out=R).sum(axis=1, keepdims=True)
            result = shifted - R @ self.local[b]
        return result, R


def without_tiny_batches(batch: np.ndarray) -> np.ndarray:
    """Return the rows' batches, with -1 for those that are too small to measure an offset."""
    sizes = np.bincount(batch + 1)
    return np.where(sizes[batch + 1] < FEWEST_IN_BATCH, -1, batch)


def group_count(n_rows: int) -> int:
    """Return the number of groups that so many samples are divided into."""
    return min(n_rows // _ROWS_PER_GROUP + 1, _MOST_GROUPS)


def learn_correction(Z: np.ndarray, batch: np.ndarray, n_batches: int) -> BatchCorrection:
    """Learn the correction from centred, shuffled components Z (n, d) and batches (n,) or -1."""
    batch = without_tiny_batches(batch)
    parts = [Z[batch == b] for b in range(n_batches)]
    sizes = np.array(list(map(len, parts)))
    k = group_count(len(Z))
    common = np.array([part.sum(axis=0) / (len(part) + PRIOR_SAMPLES) for part in parts])
    start = unit_rows(Z - np.vstack([common, np.zeros(Z.shape[1])])[batch])
    zeros = np.zeros((n_batches, k, Z.shape[1]))
    learned = BatchCorrection(spread_centroids(start, k), common, zeros)
    for softness in _SOFTNESS_BY_ROUND:
        counts = np.zeros((n_batches, k))
        sums = zeros.copy()
        centroids = zeros[0].copy()
        for b in np.flatnonzero(sizes).tolist():
            corrected, R = learned.corrected(parts[b], b, softness)
            counts[b] = R.sum(axis=0)
            sums[b] = R.T @ parts[b]
            centroids += R.T @ unit_rows(corrected)
        learned = BatchCorrection(unit_rows(centroids), *_offsets(counts, sums))
    return learned


def _offsets(counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit ``mean[b, k] = centre[k] + common[b] + local[b, k]``, with a ridge on both offsets.

    `counts` is (batches, groups) and `sums` (batches, groups, d). With `local` eliminated, a mean
    of n samples has weight n / (n + prior). So a large type counts no more than its number of
    groups, and a group that only one batch has says nothing about any offset. The weight falls
    further where a batch is scarce, since its samples there are strays of another type.
    """
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    weights = counts**2 / (counts * (counts + PRIOR_SAMPLES) + (_SCARCE * expected) ** 2 + 1e-12)
    means = sums / np.maximum(counts, 1e-12)[:, :, None]
    shares = weights / np.maximum(weights.sum(axis=0), 1e-12)
    deviations = means - np.einsum("bk,bkd->kd", shares, means)
    normal = np.diag(weights.sum(axis=1) + 1e-2) - weights @ shares.T
    common = np.linalg.solve(normal, np.einsum("bk,bkd->bd", weights, deviations))
    return common, weights[:, :, None] * (deviations - common[:, None] + shares.T @ common)


def spread_centroids(U: np.ndarray, k: int) -> np.ndarray:
    """Return k centroids of shuffled unit rows: k-means++ seeds, after a few steps of k-means."""
    random = np.random.default_rng(0)
    chosen = [0]
    gap = np.full(len(U), np.inf)
    for _ in range(k - 1):
        gap = np.minimum(gap, np.maximum(1 - U @ U[chosen[-1]], 1e-12))
        chosen.append(int(np.searchsorted(np.cumsum(gap**2), random.random() * (gap @ gap))))
    centroids = U[np.minimum(chosen, len(U) - 1)]
    for _ in range(3):
        nearest = (U @ centroids.T).argmax(axis=1)
        centroids = unit_rows(centroids + membership(nearest, k) @ U)
    return centroids
