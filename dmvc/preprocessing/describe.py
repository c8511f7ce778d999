"""Say how an estimator would treat a data set, without fitting it."""

from typing import Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.matrices import Matrix
from dmvc.data.views import row_bytes, take_rows
from dmvc.errors import InputError
from dmvc.preprocessing.assays import resolve_assays
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.preparation import learn_preparation, looks_like_raw_counts
from dmvc.preprocessing.sample import feature_limits, preparations_of
from dmvc.preprocessing.schema import Schema

_MOST_ROWS, _MOST_BYTES = 4096, 2**26
_WORDS = {
    "continuous": "continuous (z-scores)",
    "components": "components (one scale for all)",
    "counts": "counts (depth-normalised, logged)",
    "tfidf": "tfidf (sparse counts)",
    "none": "none (sparse, signed)",
    "binary": "binary (present or absent)",
    "rna": "rna (depth-normalised, logged, PCA)",
    "adt": "adt (centred log ratio, PCA)",
    "atac": "atac (tf-idf, LSI less the depth)",
    "lsi": "lsi (tf-idf, LSI)",
    "pca": "pca (z-scores, PCA)",
}


def treatments(data: Dataset, preprocess: Any = "auto", max_features: Any = None) -> list[str]:
    """Return, per view, the preparation that a fit with these parameters uses, from some rows."""
    names, samples = data.view_names, []
    for view, present in zip(data.views, data.mask.T, strict=True):
        observed = np.flatnonzero(present)
        count = min(_MOST_ROWS, max(_MOST_BYTES // row_bytes(view), 64), len(observed))
        rows = take_rows(view, observed[np.arange(count) * len(observed) // max(count, 1)])
        # Files are often sorted by class, and some tests look at the first rows only.
        samples.append(rows[np.random.default_rng(0).permutation(rows.shape[0])])
    kinds = resolve_assays(
        samples, data.mask.sum(axis=0), names, preparations_of(preprocess, names)
    )
    n_batches, limits = len(Schema.of(data).batches), feature_limits(max_features, names)
    return [_treatment(*each, n_batches) for each in zip(samples, kinds, limits, strict=True)]


def _treatment(rows: Matrix, kind: str, limit: int | None, n_batches: int) -> str:
    if not len(varying_columns(rows)):
        return "ignored (nothing varies)"
    try:
        learned = learn_preparation(rows, kind, np.full(rows.shape[0], -1), n_batches, limit)
    except InputError as error:
        return f"refused ({error})"
    text = "none (as it is)" if kind == "none" else _WORDS[learned.kind]
    if learned.reduction:
        if learned.kind == "rna" and learned.reduction.normalisation.recipe == "given":
            text = "rna (logged already, PCA)"
        elif learned.kind == "counts":
            text = _WORDS["rna"].replace("rna", "counts")
    if len(learned.selected) < len(learned.varying):
        text += f"; {len(learned.selected):,} features"
    raw = kind == "auto" and learned.kind == "continuous" and looks_like_raw_counts(rows)
    return text + "; looks like raw counts" * raw
