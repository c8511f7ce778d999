"""About the leading eigenvectors of a graph, from those of the graph between its pieces."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from dmvc.partition.communities import contract
from dmvc.partition.spectral import raised_degrees, sparse_product

_STEPS = 6


def smoothed_eigenpairs(
    W: sparse.csr_array, groups: np.ndarray, count: int, smallest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenvalues of D^-1/2 W D^-1/2, and their float32 vectors (n, count).

    They are first found among the functions that are constant on each of the nodes' `groups`, so
    there are no more than those. A few products with W then smooth them, and they are rotated.
    A detached part with a volume under `smallest` gets none.
    """
    volumes = W.sum(axis=1)
    degrees = raised_degrees(volumes)
    # A detached scrap has the eigenvalue 1 however small it is, so its degrees are raised far.
    component = connected_components(W, directed=False)[1]
    degrees[np.bincount(component, volumes)[component] < smallest] *= 100
    root = np.bincount(groups, degrees) ** -0.5
    between = root[:, None] * contract(W, groups).toarray() * root
    coarse = linalg.eigh(between, driver="evd")[1][:, ::-1][:, :count]
    X = (coarse * root[:, None]).astype(np.float32)[groups]
    X *= np.sqrt(degrees).astype(np.float32)[:, None]

    scaling = degrees**-0.5
    weights = W.data * np.repeat(scaling, np.diff(W.indptr)) * scaling[W.indices]
    normalised = sparse.csr_array((weights.astype(np.float32), W.indices, W.indptr), W.shape)
    order = np.argsort(groups)
    smoothing = 2 * normalised + sparse.eye_array(len(X), dtype=np.float32)
    for _ in range(_STEPS):
        X = sparse_product(smoothing, X, order)
    X /= np.maximum(np.sqrt(np.einsum("ij,ij->j", X, X)), 1e-20)
    gram = (X.T @ X).astype(np.float64)
    gram += 1e-5 * np.eye(len(gram))
    product = X.T @ sparse_product(normalised, X, order)
    values, rotation = linalg.eigh(product.astype(np.float64), gram)
    return values[::-1], X @ rotation[:, ::-1].astype(np.float32)
