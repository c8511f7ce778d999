"""TCGL's parameters in the model's own symbols, and the memory and disk that it needs."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len

from dmvc.graph.neighbours import TILE_ROWS
from dmvc.methods.contract import GRAPH_METHOD
from dmvc.preprocessing.sizing import Shape
from dmvc.runtime.planning import Needs

#: The shrinkage of iteration 1 reaches Z in iteration 2, and S in iteration 3.
FEWEST_ITERATIONS = 3
#: A Ward tree needs memory for every pair, so it is built on at most this many rows.
MOST_WARD_ROWS = 4096


@dataclass(frozen=True)
class Settings:
    """See `dmvc.TCGL`."""

    #: None where the data's shape decides.
    k: int | None
    wide: int | None
    graph: str
    theta: float
    order: str
    beta: float
    #: One weight per singular value of a slice, from the largest down.
    singular_weights: np.ndarray
    kappa: float
    lambda1: float
    lambda2: float
    rho: float
    mu: float
    max_iter: int
    tol: float
    safeguards: bool
    cluster_sizes: str = "even"

    def neighbours(self, shape: Shape) -> tuple[int, int]:
        """Return the numbers of near neighbours, and of all, per row and view."""
        if self.k is not None:
            return self.k, max(self.wide or 0, self.k)
        if shape.m < shape.n:
            # Each anchor stands for many samples, so a few of them reach far already.
            return 6, max(self.wide or 0, 6)
        per_cluster = shape.n / shape.n_clusters
        k = int(np.clip(per_cluster, 6, 20))
        # Among few clusters one may be far above the mean size. Among many, such links only blur.
        reach = 1 + min(10 / shape.n_clusters, 1)
        wide = int(min(reach * per_cluster, 60))
        return k, max(wide if self.wide is None else self.wide, k)


def search_rows(m: int) -> int:
    """Return how many rows to compare with m anchors at once.

    With few anchors, a small tile spends much of its time between the kernels. A larger one is
    still part of one block, and fits in the bytes that `needs` gives each of the block's rows.
    """
    return TILE_ROWS * min(max(1024 // m, 1), 4)


def needs(shape: Shape, settings: Settings) -> Needs:
    """Predict the bytes that a run takes."""
    n = shape.n
    m = shape.m
    V = shape.n_views
    c = shape.n_clusters
    k, wide = settings.neighbours(shape)
    tensor_row = 4 * V * (2 * next_fast_len(m, real=True) + 2)
    graph_row = 8 * V * min(3 * k if settings.graph == "heat" else wide, m)
    # A row of S spreads over about one cluster's anchors.
    S_row = 8 * min(2 * m // c + 32, m)
    F_row = 4 * (2 * c + 2)
    slice_sums = 32 * V * V * (m // 2 + 1)
    embedding_sum = 8 * m * m if m < n else 8 * m * (3 * c + 16)
    step = m * 2 * F_row + slice_sums // 4
    eigensolver = (
        8 * embedding_sum if m == n else 3 * embedding_sum + shape.subsample_rows * 2 * S_row
    )
    # Two generations of Z and T coexist, but the last iterations write less.
    tensors = min(settings.max_iter, 4) if settings.max_iter > 2 else 1
    return Needs(
        n_rows=n,
        per_row=max(3 * (tensor_row + S_row + graph_row + F_row), shape.reading_bytes),
        per_task=4 * (slice_sums + embedding_sum) + TILE_ROWS * m * (16 + 4 * V),
        shared=shape.completed_anchor_bytes + (settings.max_iter + 1) * step,
        driver=shape.driver_bytes
        + max(eigensolver, 8 * min(m, MOST_WARD_ROWS) ** 2, shape.calibration_bytes),
        state=n * (tensors * tensor_row // 2 + 2 * S_row + 2 * graph_row)
        + shape.n_input * (S_row + F_row),
        advice=f"lower n_anchors{' or max_fit_rows' * (m < n)}, or use {GRAPH_METHOD}",
    )
