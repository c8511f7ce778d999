"""Keep near-duplicates, such as reprints of one text, from being each other's only neighbours.

A few of them would form a detached group, which takes a cluster for itself. They differ from a
rare cluster in where they lie: far closer to each other than neighbours are, and yet no farther
from the other samples than any sample is.
"""

from dataclasses import dataclass

import numpy as np

from dmvc.compiled import kernel
from dmvc.graph.anchors import Anchors
from dmvc.graph.similarity import FLOOR, cosines
from dmvc.runtime.serialization import stored_as

#: In units of the usual distance: copies lie within the first, and the next sample within the
#: second. It is also this many times as far as they are.
_COPY, _NEXT, _GAP = 0.5, 1.2, 1.6
_USUAL_RANK, _PROBED_ROWS, _MOST_COPIES = 10, 128, 100


@stored_as("usual most")
@dataclass(frozen=True)
class NearCopies:
    """Per view the usual 1 - cosine to a near anchor, and the most copies of one sample."""

    usual: np.ndarray
    most: int

    @classmethod
    def of(cls, anchors: Anchors, n_clusters: int) -> "NearCopies":
        """Measure some anchors. A group with a quarter of a mean cluster's size is left alone."""
        usual = np.zeros(len(anchors.present), np.float32)
        for v, has in enumerate(anchors.present > 0):
            if has.sum() > 2 * _USUAL_RANK:
                rows = anchors.view_rows(v, np.flatnonzero(has)[:_PROBED_ROWS])
                distances = 1 - cosines(rows, anchors.features_t[v])[:, has]
                usual[v] = np.median(np.partition(distances, _USUAL_RANK)[:, _USUAL_RANK])
        return cls(np.maximum(usual, 1e-9), min(len(anchors) // (4 * n_clusters), _MOST_COPIES))

    def find(
        self,
        distances: list[np.ndarray],
        mask: np.ndarray,
        present: np.ndarray,
        anchor_index: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and anchors of the pairs that are copies in all views that they share.

        `distances` has each view's `log_distances`, for the rows that have it by `mask`.
        """
        suspect, limits = np.ones(len(mask), bool), np.log(_COPY * self.usual + np.float32(FLOOR))
        for distance, has, limit in zip(distances, mask.T, limits, strict=True):
            _count_below(distance, limit, counts := np.empty(len(distance), np.int32))
            suspect[has] &= counts > (anchor_index[has] >= 0)
        if not len(rows := np.flatnonzero(suspect)):
            return rows, rows
        far = np.full((len(rows), present.shape[1]), -1, np.float32)
        for v, has in enumerate(mask.T):
            own = np.abs(np.exp(distances[v][suspect[has]]) - np.float32(FLOOR)) / self.usual[v]
            far[has[rows]] = np.maximum(far[has[rows]], np.where(present[v] > 0, own, -1))
        far[far < 0] = np.inf
        far[anchor_index[rows] >= 0, anchor_index[rows][anchor_index[rows] >= 0]] = np.inf
        close = far < _COPY
        last, following = np.where(close, far, 0).max(1), np.where(close, np.inf, far).min(1)
        apart = (close.sum(axis=1) <= self.most) & (_GAP * last < following) & (following < _NEXT)
        found, anchors = np.nonzero(close & apart[:, None])
        return rows[found], anchors


@kernel
def _count_below(distance: np.ndarray, limit: np.float32, counts: np.ndarray) -> None:
    for i in range(len(distance)):
        count = np.float32(0)
        for j in range(distance.shape[1]):
            count += np.float32(distance[i, j] < limit)
        counts[i] = count
