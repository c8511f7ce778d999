"""Say how an estimator would treat a data set, without fitting it."""

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.views import row_bytes, take_rows
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.preparation import learn_preparation, looks_like_raw_counts

_MOST_ROWS, _MOST_BYTES = 4096, 2**26
_WORDS = {
    "continuous": "continuous (z-scores)",
    "components": "components (one scale for all)",
    "counts": "counts (depth-normalised, logged)",
    "tfidf": "tfidf (sparse counts)",
    "none": "none (sparse, signed)",
}


def treatments(data: Dataset) -> list[str]:
    """Return, per view, the preparation that ``preprocess="auto"`` picks, from a sample of rows."""
    found = []
    for view, present in zip(data.views, data.mask.T, strict=True):
        observed = np.flatnonzero(present)
        most = min(_MOST_ROWS, max(_MOST_BYTES // row_bytes(view), 64))
        rows = take_rows(view, observed[:: max(-(-len(observed) // most), 1)])
        if not len(varying_columns(rows)):
            found.append("ignored (nothing varies)")
            continue
        kind = learn_preparation(rows, "auto", np.full(rows.shape[0], -1)).kind
        raw = kind == "continuous" and looks_like_raw_counts(rows)
        found.append(_WORDS[kind] + ("; looks like raw counts" if raw else ""))
    return found
