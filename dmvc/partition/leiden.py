"""Leiden's communities of a symmetric graph, at a resolution or in a given number."""

import numpy as np
from graspologic_native import leiden_csr
from scipy import sparse


def leiden(W: sparse.csr_array, resolution: float, seed: int, rounds: int = 2) -> np.ndarray:
    """Return the communities that maximise sum_k (assoc_k - resolution vol_k^2 / vol)."""
    n, loops = W.shape[0], W.diagonal()
    if len(looped := np.flatnonzero(loops)):
        # The library leaves loops out of the degrees. A twin that hangs on the node stands in.
        shape = (n, len(looped))
        twins = sparse.csr_array((loops[looped] / 2, (looped, np.arange(len(looped)))), shape)
        W = sparse.block_array([[W - sparse.diags_array(loops), twins], [twins.T, None]]).tocsr()
    parts = (W.indptr.astype(np.int64), W.indices.astype(np.int32), W.data.astype(np.float64))
    found = leiden_csr(*parts, W.shape[0], resolution, iterations=rounds, seed=seed + 1)[1]
    return np.unique([found[node] for node in range(n)], return_inverse=True)[1]
