"""The scores of `dmvc.trials.metrics.score`, for more samples than the driver should hold."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from dmvc.errors import InputError
from dmvc.runtime.columns import Columns
from dmvc.trials.metrics import best_matching

_BLOCK_ROWS = 2**19


def counted_score(columns: Columns) -> dict[str, float]:
    """Return ACC, NMI, ARI and purity from workers' counts of "class" and "cluster"."""
    reads = {"classes": columns.sources["class"], "clusters": columns.sources["cluster"]}
    sums = columns.in_blocks_of(_BLOCK_ROWS).run(
        "scoring", _count, None, range(columns.n_rows), reads
    )
    if not sums["pairs"]:
        raise InputError("no sample has a known class, so there is nothing to score")
    counts = pd.Series(sums["pairs"], dtype=float)
    (rows, _), found = (
        pd.factorize(counts.index.get_level_values(0)),
        counts.index.get_level_values(1),
    )
    classes, placed = np.bincount(rows, counts), np.asarray(found != -1)
    # With thousands of clusters a dense table would take gigabytes.
    cells = (counts[placed].to_numpy(), (rows[placed], pd.factorize(found[placed])[0]))
    table = sparse.csr_array(cells, (len(classes), max(found[placed].nunique(), 1)))
    n, clusters = classes.sum(), table.sum(axis=0)
    sizes = (table.data, clusters, classes)
    both, same_cluster, same_class = (np.sum(x * (x - 1)) / 2 for x in sizes)
    chance = same_cluster * same_class / max(n * (n - 1) / 2, 1)
    most = (same_cluster + same_class) / 2
    # A sample that was not placed is a cluster of its own, which tells its class for certain.
    alone = n - table.sum()
    of_clusters = (-np.sum(clusters * np.log(clusters / n)) + alone * np.log(n)) / n
    doubt = entropy(table.sum(axis=1)) - mutual_info_score(None, None, contingency=table)
    information, mean = (
        entropy(classes) - doubt * (1 - alone / n),
        (entropy(classes) + of_clusters) / 2,
    )
    return {
        "acc": float(best_matching(table) / n),
        "nmi": float(information / mean) if mean > 0 else 1.0,
        "ari": float((both - chance) / (most - chance)) if most != chance else 1.0,
        "purity": float(table.max(axis=0).sum() / n),
    }


def _count(_: None, classes: np.ndarray, clusters: np.ndarray) -> tuple[dict, dict]:
    pairs = pd.DataFrame({"class": classes, "cluster": clusters}).value_counts(sort=False)
    return {}, {"pairs": Counter(pairs.to_dict())}
