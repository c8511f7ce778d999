"""Mean ranks over data sets, with Friedman's test and Nemenyi's critical difference."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from dmvc.trials.statistics import ALPHA

_CASE = ["mechanism", "order", "rate"]
_COLUMNS = ["metric", "method", "mean_rank", "label_tuned", "n_datasets"]
_TEST = ["friedman", "p", "critical_difference"]


def mean_ranks(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Rank the methods that have a score on every data set of a case, from 1 for the best."""
    rows = []
    for case, part in summary.dropna(subset=f"{metric}_mean").groupby(_CASE, sort=False):
        scores = part.pivot(index="dataset", columns="method", values=f"{metric}_mean")
        scores = scores[list(dict.fromkeys(part["method"]))].dropna(axis=1)
        n_datasets, n_methods = scores.shape
        if n_datasets < 2 or n_methods < 2:
            continue
        ranks = stats.rankdata(-scores.to_numpy().round(12), axis=1)
        test = *friedman(ranks), critical_difference(n_methods, n_datasets)
        tuned = set(part.loc[part["label_tuned"], "method"])
        for method, rank in zip(scores, ranks.mean(axis=0), strict=True):
            rows.append((*case, metric, method, rank, method in tuned, n_datasets, *test))
    return pd.DataFrame(rows, columns=[*_CASE, *_COLUMNS, *_TEST])


def friedman(ranks: np.ndarray) -> tuple[float, float]:
    """Return the chi-squared statistic and p-value of ranks, data sets x methods.

    It is SciPy's, with the same correction for ties, but also takes two methods.
    """
    k = ranks.shape[1]
    centred = ranks - (k + 1) / 2
    total = np.sum(centred**2)
    statistic = (k - 1) * np.sum(centred.sum(axis=0) ** 2) / total if total else 0.0
    return float(statistic), float(stats.chi2.sf(statistic, k - 1))


def critical_difference(n_methods: int, n_datasets: int) -> float:
    """Return the least gap between two mean ranks that Nemenyi's test finds significant."""
    return _range_quantile(n_methods) * np.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets))


@cache
def _range_quantile(n_methods: int) -> float:
    return float(stats.studentized_range.ppf(1 - ALPHA, n_methods, np.inf))
