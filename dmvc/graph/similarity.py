"""Similarity of samples to the columns of a graph, one view at a time."""

import numpy as np

from dmvc.compiled import kernel
from dmvc.data.matrices import Matrix, to_dense, transposed

_SMALLEST_DEVIATION = 1e-5
#: Keeps one view's near-duplicates from outvoting what the other views say.
_FLOOR = 0.3


def cosines(rows: Matrix, columns_t: Matrix) -> np.ndarray:
    """Return the cosines of unit rows with transposed unit columns.

    BLAS rounds differently for different block shapes. In float64 that difference vanishes when
    the result is rounded to float32, so that neighbours do not depend on the blocks.
    """
    if getattr(rows, "format", None) == getattr(columns_t, "format", None) == "csr":
        left, right = ((each.indptr, each.indices, each.data) for each in (rows, columns_t))
        return _sparse_product(*left, *right, columns_t.shape[1])
    return to_dense(rows @ columns_t)


@kernel
def _sparse_product(
    indptr: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    indptr_t: np.ndarray,
    columns_t: np.ndarray,
    values_t: np.ndarray,
    width: int,
) -> np.ndarray:
    product = np.zeros((len(indptr) - 1, width))
    for i in range(len(product)):
        row = product[i]
        for at in range(indptr[i], indptr[i + 1]):
            first, last, value = indptr_t[features[at]], indptr_t[features[at] + 1], values[at]
            for other in range(np.uint64(first), np.uint64(last)):
                row[np.uint32(columns_t[other])] += value * values_t[other]
    return product


def mutual_similarities(views: list[Matrix], mask: np.ndarray) -> np.ndarray:
    """Return the standardised similarities of all pairs of some rows, as (views, rows, rows).

    The views are prepared, with zero rows where they are missing.
    """
    K = np.zeros((len(views), len(mask), len(mask)), np.float32)
    for v, view in enumerate(views):
        places, present = np.flatnonzero(mask[:, v]), mask[:, v].astype(np.float32)
        distance = log_distances(cosines(view[places], transposed(view)))
        by_column = np.zeros((2, len(mask)), np.float32)
        by_column[:, places] = moments = row_moments(distance, present, places.astype(np.int32))
        standardise(distance, moments, by_column, present, places, K[v])
    return K


def log_distances(cosine: np.ndarray) -> np.ndarray:
    """Return ``ln(1 - cosine + 0.3)`` in float32: the negative of the similarity K."""
    distance = _floored_distances(cosine)
    return np.log(distance, out=distance)


@kernel
def _floored_distances(cosine: np.ndarray) -> np.ndarray:
    distance = np.empty(cosine.shape, np.float32)
    for i in range(len(cosine)):
        for j in range(cosine.shape[1]):
            distance[i, j] = max(1 - cosine[i, j], 0) + _FLOOR
    return distance


@kernel
def row_moments(distance: np.ndarray, present: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return each row's mean and inverse deviation over the present columns but its own."""
    moments = np.zeros((2, len(distance)), np.float32)
    n_present = present.sum()
    for i in range(len(distance)):
        count, total, squares = n_present, 0.0, 0.0
        for j in range(distance.shape[1]):
            value = np.float64(distance[i, j] * present[j])
            total += value
            squares += value * value
        if own[i] >= 0:
            value = np.float64(distance[i, own[i]])
            count, total, squares = count - 1, total - value, squares - value * value
        mean = total / max(count, 1)
        deviation = np.sqrt(max(squares / max(count, 1) - mean * mean, 0))
        moments[0, i] = mean
        moments[1, i] = 1 / deviation if deviation > _SMALLEST_DEVIATION else 0
    return moments


@kernel
def standardise(
    distance: np.ndarray,
    row: np.ndarray,
    column: np.ndarray,
    present: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to ``out[places]`` the mean of K's z-scores by row and by column; 0 where absent.

    `row` and `column` are the `row_moments` of the samples and of the columns' own rows.
    """
    half = np.float32(0.5)
    for i in range(len(distance)):
        mean, inverse, target = row[0, i], row[1, i], out[places[i]]
        for j in range(distance.shape[1]):
            by_column = (column[0, j] - distance[i, j]) * column[1, j]
            target[j] = half * present[j] * ((mean - distance[i, j]) * inverse + by_column)
