"""Labels and their confidence, and how they follow from an embedding and cluster centres."""

from dataclasses import dataclass, field

import numpy as np

from dmvc.data.matrices import Matrix


@dataclass(frozen=True)
class Labelling:
    """The clusters of some samples, with whatever else a method can say about each.

    Attributes
    ----------
    labels : int array of shape (n_samples,)
        From 0.
    confidence : array of shape (n_samples,)
        From 0 to 1.
    embedding : array of shape (n_samples, n_dimensions), optional
    affinity : scipy.sparse.csr_array of shape (n_samples, n_anchors), optional
        The samples' rows of a graph.
    more : dict of arrays
        Other arrays with a row per sample. The key "x" becomes the fitted attribute ``x_``.
    """

    labels: np.ndarray
    confidence: np.ndarray
    embedding: np.ndarray | None = None
    affinity: Matrix = None
    more: dict[str, np.ndarray] = field(default_factory=dict)

    def arrays(self) -> dict[str, Matrix]:
        """Return every array that it has, by name."""
        named = {name: rows for name, rows in vars(self).items() if name != "more"} | self.more
        return {name: rows for name, rows in named.items() if rows is not None}


def assign(
    F: np.ndarray, centres: np.ndarray, clusters: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest cluster, and 1 - (distance to it) / (distance to the second).

    `F` is (rows, d), and `centres` (k, d). Each centre is a cluster, unless `clusters` (k,) says
    which one it belongs to. A cluster is then as near as its nearest centre.
    """
    F = F.astype(np.float64)
    squares = (F * F).sum(axis=1)[:, None] - 2 * F @ centres.T + (centres * centres).sum(axis=1)
    if clusters is not None:
        squares = np.column_stack(
            [squares[:, clusters == k].min(axis=1) for k in range(clusters.max() + 1)]
        )
    labels = squares.argmin(axis=1).astype(np.int32)
    if squares.shape[1] == 1:
        return labels, np.ones(len(F), np.float32)
    nearest, second = np.sqrt(np.maximum(np.partition(squares, 1, axis=1)[:, :2], 0)).T
    ratio = np.divide(nearest, second, out=np.ones(len(F)), where=second > 0)
    return labels, (1 - ratio).astype(np.float32)
