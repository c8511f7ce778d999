"""The data of a fit, and the bounded part of it that an explanation works on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dmvc.data.coerce import as_dataset
from dmvc.data.dataset import Dataset
from dmvc.data.views import row_bytes
from dmvc.errors import InputError
from dmvc.methods.base import MultiViewClustering

_MOST_ROWS, _FEWEST_ROWS, _ROWS_PER_CLUSTER = 3000, 1000, 10
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class Subset:
    """Clustered samples in memory, in the order of the input."""

    data: Dataset
    #: Their rows in the input.
    rows: np.ndarray
    labels: np.ndarray
    #: Each sample's batch as a number, or -1.
    batch: np.ndarray
    #: An order of them that does not depend on the order of the input.
    order: np.ndarray


def fitted_data(model: MultiViewClustering, X: Any, mask: Any) -> Dataset:
    """Return `X` as a data set, or refuse it if it is not what the model was fitted on."""
    check_is_fitted(model, "labels_")
    data = as_dataset(X, mask)
    if data.n_samples != len(model.labels_):
        raise InputError(
            f"the model was fitted on {len(model.labels_):,} samples, not {data.n_samples:,}; "
            "give the data of the fit"
        )
    if not model.was_fitted_on(data):
        raise InputError(
            "these are not the data that the model was fitted on; give the same views and samples "
            "in the same order, with the same mask"
            + " and batches"
            * bool(model.predictor.schema.batches)
        )
    return data.replace(view_names=model.view_names_)


def take_subset(model: MultiViewClustering, data: Dataset) -> Subset:
    """Return all clustered samples or, of many, an even spread over clusters and confidence."""
    placed = np.flatnonzero(model.labels_ >= 0)
    fitting = min(_MOST_ROWS, _MOST_BYTES // sum(map(row_bytes, data.views)))
    size = min(max(fitting, _FEWEST_ROWS, _ROWS_PER_CLUSTER * model.n_clusters_), len(placed))
    ranked = placed[np.lexsort((model.confidence_[placed], model.labels_[placed]))]
    chosen = ranked[(2 * np.arange(size) + 1) * len(placed) // (2 * size)]
    rows = np.sort(chosen)
    taken = data.take(rows).replace(mask=model.mask_[rows], labels=None)
    batch = model.predictor.schema.batch_codes(taken)
    return Subset(taken, rows, model.labels_[rows], batch, np.searchsorted(rows, chosen))


def feature_names(data: Dataset, v: int, columns: np.ndarray) -> list[str]:
    """Return the names of some of a view's features, or their numbers from 0 if it has none."""
    names = data.feature_names[v]
    return [str(column if names is None else names[column]) for column in columns]
