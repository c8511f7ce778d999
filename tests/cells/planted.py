"""Cells of known types, with counts as shallow as real ones."""

import numpy as np
from scipy import sparse


def cells(n=600, n_types=4, seed=0, batch=None, types=None):
    """Return counts of genes, antibodies and peaks by name, and each cell's type.

    The types' profiles do not depend on the seed. A batch loses part of each gene's counts.
    """
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    types = random.integers(n_types, size=n) if types is None else types
    views = {}
    for name, width, spread, share, depth in (
        ("rna", 400, 2.0, 0.15, 250),
        ("adt", 12, 1.0, 0.4, 2000),
        ("atac", 1500, 0.5, 0.1, 90),
    ):
        rates = fixed.lognormal(0, spread, width)
        rates = (rates * np.where(fixed.random((n_types, width)) < share, 8, 1))[types]
        effects = fixed.lognormal(0, 1, (8, width))
        rates = rates if batch is None else rates * effects[batch]
        depths = depth * random.lognormal(0, 0.5, (len(types), 1))
        counts = random.poisson(depths * rates / rates.sum(axis=1, keepdims=True))
        views[name] = counts if name == "adt" else sparse.csr_array(counts)
    return views, types


def neighbours(rows, k=10):
    """Return the nearest others of prepared unit rows."""
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -np.inf)
    return np.argpartition(-cosines, k, axis=1)[:, :k]


def purity(rows, types):
    return np.mean(types[neighbours(rows)] == types[:, None])
