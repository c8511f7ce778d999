"""Label a sample by the nearest mean of a branch of the cluster tree, where that is beyond doubt.

A sample's margin is 1 - (distance to the nearest mean) / (distance to the nearest of another
cluster), over the views that it has. Held-out fitted samples show from which margin on the nearest
mean gives the fit's own label. Any sample under it is left to the vote of its neighbours.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmvc.compiled import kernel
from dmvc.graph.quantisers import Cells, Space
from dmvc.partition.tree import ClusterTree
from dmvc.runtime.serialization import stored_as

#: With more branches than the second, comparing with all is no quicker than searching the index.
_BRANCHES = (512, 4096)
_MOST_HELD_OUT = 4096
#: A margin is sure if about this share of the samples there, at most, get another label than the
#: fit's. The lowest margins, of as large a share, never are: too few samples speak for them.
_MOST_WRONG = 0.015
#: A margin is trusted once so many held-out samples above it bear it out.
_FEWEST_SURE = 200
_CONFIDENCE_STEPS = 8
_TILE_ROWS = 256


class Guess(NamedTuple):
    """What the means say of the samples that they are sure of."""

    is_sure: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    #: A fitted sample of the branch, as a row of the input.
    rows: np.ndarray


@stored_as("means labels rows margins confidences")
@dataclass(frozen=True)
class Prototypes:
    """The branches' means, with each one's cluster and one of its samples."""

    means: Cells
    labels: np.ndarray
    rows: np.ndarray
    #: Rising margins, from the least that is sure, and the vote's mean confidence at each.
    margins: np.ndarray
    confidences: np.ndarray

    @classmethod
    def learn(
        cls,
        space: Space,
        codes: np.ndarray,
        tree: ClusterTree,
        labels: np.ndarray,
        leaves: np.ndarray,
        confidence: np.ndarray,
        rows: np.ndarray,
    ) -> "Prototypes | None":
        """Learn from shuffled fitted samples. None is never sure."""
        count = max(_BRANCHES[0], 2 * (labels.max() + 1), tree.evidence[-1]["n_clusters"])
        n_held = min(len(codes) // 4, _MOST_HELD_OUT)
        if count > _BRANCHES[1]:
            return None
        branches = tree.dendrogram.cut(count)[leaves[n_held:]]
        firsts = n_held + np.unique(branches, return_index=True)[1]
        points = space.measured_points(*space.coder.decode(codes))
        means = Cells(space, space.centroids(points[n_held:], branches))
        nearest, margins = _nearest(means, labels[firsts], points[:n_held])
        order = np.argsort(-margins, kind="stable")
        order = order[: int((1 - _MOST_WRONG) * n_held)]
        is_wrong = labels[firsts][nearest[order]] != labels[order]
        n_sure = np.cumsum(np.r_[0, _MOST_WRONG - is_wrong]).argmax()
        if n_sure < _FEWEST_SURE:
            return None
        steps = np.array_split(order[:n_sure][::-1], _CONFIDENCE_STEPS)
        confidences = np.maximum.accumulate([confidence[step].mean() for step in steps])
        lowest = margins[[step[0] for step in steps]]
        return cls(means, labels[firsts], rows[firsts], lowest, confidences)

    def guess(self, points: np.ndarray) -> Guess:
        """Return the results of those of some points that are sure."""
        nearest, margins = _nearest(self.means, self.labels, points)
        is_sure = margins > self.margins[0]
        confidence = np.interp(margins[is_sure], self.margins, self.confidences)
        return Guess(
            is_sure, self.labels[nearest[is_sure]], confidence, self.rows[nearest[is_sure]]
        )


def _nearest(means: Cells, labels: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest mean, and its margin."""
    nearest = np.empty(len(points), np.intp)
    scores = np.empty((2, len(points)), np.float32)
    labels = labels.astype(np.int32)
    for start in range(0, len(points), _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        products = points[tile] @ means.targets.T
        nearest[tile] = best = products.argmax(axis=1)
        scores[0, tile] = products[np.arange(len(best)), best]
        _best_of_others(products, labels, labels[best], scores[1, tile])
    values = points[:, : means.centroids.shape[1]]
    own, rival = np.maximum(np.vecdot(values, values) - 2 * scores.astype(np.float64), 1)
    return nearest, 1 - np.sqrt(own / rival)


@kernel
def _best_of_others(
    products: np.ndarray, labels: np.ndarray, own: np.ndarray, best: np.ndarray
) -> None:
    for i in range(len(products)):
        # The products are whole numbers, whose maximum vectorises where that of floats does not.
        top = np.int32(-(2**30))
        for j in range(len(labels)):
            top = max(top, np.int32(products[i, j]) if labels[j] != own[i] else np.int32(-(2**30)))
        best[i] = top
