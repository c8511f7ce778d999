"""Recognise columns that are components already, and find how much each should count."""

import numpy as np

from dmvc.data.matrices import unit_rows

#: The rows whose neighbours show which whitened components hold structure.
PROBED_ROWS = 2000
_FEWEST_ROWS, _FEWEST_COLUMNS, _MOST_COLUMNS, _NEIGHBOURS = 500, 20, 200, 10
#: Chance gives the mean of several columns a few hundredths.
_CLEAR_CORRELATION = 0.15


def falls(values: np.ndarray) -> bool:
    """Tell whether values fall from the first to the last, by rank and to half or less."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    ordered = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] <= -0.8
    return bool(ordered and values[:3].max() >= 2 * values[-1])


def are_uncorrelated(Z: np.ndarray) -> bool:
    """Tell whether the mean squared correlation of z-scores (n, d) is under 2 / n + 0.005.

    By chance alone it is 1 / n. Heavy tails and corrections of batches add a little.
    """
    (n, d), correlation = Z.shape, Z.T @ Z / len(Z)
    return bool(np.sum(correlation**2) - d < (2 / n + 0.005) * d * (d - 1))


def whitened_relevance(Z: np.ndarray) -> np.ndarray | None:
    """Return a weight per column of z-scores Z (n, d), or None unless they are whitened components.

    LSI is usually stored with every component scaled to variance 1, so that the last ones, which
    are noise, count as much as the first. Components are uncorrelated but not independent: a
    sample's neighbours by the odd ones predict the even ones that hold structure, and the reverse.
    The correlation with that prediction, which must fall along the columns, becomes the column's
    variance.
    """
    n, d = Z.shape
    if n < _FEWEST_ROWS or not _FEWEST_COLUMNS <= d <= _MOST_COLUMNS:
        return None
    if not are_uncorrelated(Z):
        return None
    weights = np.zeros(d)
    for half in (0, 1):
        U, others = unit_rows(Z[:, half::2].copy()), Z[:, 1 - half :: 2]
        predicted = np.empty_like(others)
        for start in range(0, n, 256):
            cosines = U[start : start + 256] @ U.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            nearest = np.argpartition(-cosines, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
            predicted[start : start + 256] = others[nearest].mean(axis=1)
        weights[1 - half :: 2] = (others * predicted).mean(axis=0) / (predicted.std(axis=0) + 1e-12)
    first, last = weights[: d // 4].mean(), weights[-(d // 4) :].mean()
    return np.sqrt(weights.clip(0)) if first > max(2 * last, _CLEAR_CORRELATION) else None
