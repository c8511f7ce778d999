"""What a data set holds: its views, its missing pattern and the overlap of its views."""

from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.dataset import Dataset
from dmvc.data.views import View, is_sparse, iter_pieces
from dmvc.preprocessing.describe import treatments

_MOST_PATTERNS = 12
_EXAMPLES = 3


def summarize(dataset: Dataset, **preparing: Any) -> dict[str, Any]:
    """Return facts about a data set as plain lists and dicts. It streams through the views.

    `preparing` may hold an estimator's ``preprocess`` and ``max_features``.
    """
    mask, labels = dataset.mask, dataset.labels
    views = [
        {
            "name": name,
            "n_features": view.shape[1],
            "n_observed": int(observed.sum()),
            "sparse": is_sparse(view),
            "treatment": treatment,
            "first_features": None if features is None else list(features[:_EXAMPLES]),
            **_oddities(view, observed),
        }
        for name, view, observed, features, treatment in zip(
            dataset.view_names,
            dataset.views,
            mask.T,
            dataset.feature_names,
            treatments(dataset, **preparing),
            strict=True,
        )
    ]
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    _, firsts, counts = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True
    )
    patterns = mask[firsts]
    return {
        "n_samples": dataset.n_samples,
        "first_ids": [str(key) for key in dataset.ids[:_EXAMPLES]],
        "n_complete": int(counts[patterns.all(axis=1)].sum()),
        "n_without_views": int(counts[~patterns.any(axis=1)].sum()),
        "n_labelled": 0 if labels is None else int(pd.notna(labels).sum()),
        "n_classes": None if labels is None else len(pd.factorize(labels)[1]),
        "views": views,
        "overlap": ((patterns.T * counts.astype(float)) @ patterns).astype(int).tolist(),
        "n_patterns": len(counts),
        "patterns": [
            {"observed": patterns[at].tolist(), "n_samples": int(counts[at])}
            for at in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
        ],
        "notes": dataset.notes,
    }


def _oddities(view: View, observed: np.ndarray) -> dict[str, int]:
    """Count what is empty or constant among the observed rows."""
    low, high = np.full((2, view.shape[1]), np.nan)
    filled = np.zeros(view.shape[1], np.int64)
    empty_cells = zero_rows = 0
    for start, piece in iter_pieces(view):
        rows = piece[observed[start : start + piece.shape[0]]].astype(float)
        zero_rows += int(((rows != 0).sum(axis=1) == 0).sum())
        if is_sparse(rows):
            empty_cells += int(np.isnan(rows.data).sum())
            np.fmin.at(low, rows.indices, rows.data)
            np.fmax.at(high, rows.indices, rows.data)
            np.add.at(filled, rows.indices, 1)
        elif len(rows):
            empty_cells += int(np.isnan(rows).sum())
            low, high = np.fmin(low, np.fmin.reduce(rows)), np.fmax(high, np.fmax.reduce(rows))
    if is_sparse(view):
        zeros = np.where(filled < observed.sum(), 0, np.nan)
        low, high = np.fmin(low, zeros), np.fmax(high, zeros)
    return {
        "n_empty_cells": empty_cells,
        "n_constant_features": int((~(low < high)).sum()),
        "n_zero_rows": zero_rows,
    }
