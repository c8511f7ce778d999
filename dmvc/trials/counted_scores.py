"""The scores of `dmvc.trials.metrics.score`, for more samples than the driver should hold."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from dmvc.errors import InputError
from dmvc.runtime.columns import Columns

_BLOCK_ROWS = 2**19


def counted_score(columns: Columns) -> dict[str, float]:
    """Return ACC, NMI, ARI and purity from workers' counts of "class" and "cluster"."""
    reads = {"classes": columns.sources["class"], "clusters": columns.sources["cluster"]}
    sums = columns.in_blocks_of(_BLOCK_ROWS).run(
        "scoring", _count, None, range(columns.n_rows), reads
    )
    if not sums["pairs"]:
        raise InputError("no sample has a known class, so there is nothing to score")
    counts = pd.Series(sums["pairs"]).unstack(fill_value=0).astype(float)
    table, classes = counts.drop(columns=-1, errors="ignore").to_numpy(), counts.sum(axis=1)
    n, clusters = classes.sum(), table.sum(axis=0)
    both, same_cluster, same_class = (np.sum(x * (x - 1)) / 2 for x in (table, clusters, classes))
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
        "acc": float(table[linear_sum_assignment(table, maximize=True)].sum() / n),
        "nmi": float(information / mean) if mean > 0 else 1.0,
        "ari": float((both - chance) / (most - chance)) if most != chance else 1.0,
        "purity": float(table.max(axis=0, initial=0).sum() / n),
    }


def _count(_: None, classes: np.ndarray, clusters: np.ndarray) -> tuple[dict, dict]:
    pairs = pd.DataFrame({"class": classes, "cluster": clusters}).value_counts(sort=False)
    return {}, {"pairs": Counter(pairs.to_dict())}
